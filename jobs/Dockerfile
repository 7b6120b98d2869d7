# The image for cluster.yaml and rayjob.yaml. From the project's root:
#     docker build -f jobs/Dockerfile -t YOUR_REGISTRY/agefair-ray:0.1.0 .
FROM rayproject/ray:2.61.0-py314-gpu
COPY --chown=ray pyproject.toml README.md /home/ray/agefair/
COPY --chown=ray agefair_ray /home/ray/agefair/agefair_ray
COPY --chown=ray configs /home/ray/agefair/configs
COPY --chown=ray jobs /home/ray/agefair/jobs
RUN pip install --no-cache-dir /home/ray/agefair \
    && pip install --no-cache-dir --force-reinstall --no-deps opencv-python-headless
