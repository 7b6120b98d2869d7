# The whole pipeline on Kubernetes with KubeRay 1.5.1 or later: `kubectl apply -f jobs/rayjob.yaml`.
# Fill in each YOUR_ name first. No cluster has run this file.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: agefair-run
spec:
  entrypoint: >-
    python /home/ray/agefair/jobs/run_pipeline.py
    --data s3://YOUR_BUCKET/faces --out s3://YOUR_BUCKET/runs/first
  backoffLimit: 2  # a retry resumes from the cached stages and checkpoints
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    authOptions: {mode: token}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      # These tell the job what the autoscaler can add. Keep them equal to the groups below.
      labels:
        agefair/cpu-workers: 16x16cpu
        agefair/gpu-workers: 4x16cpu1gpu
      template:
        spec:
          containers:
            - <<: &container
                image: YOUR_REGISTRY/agefair-ray:0.1.0
                env:
                  - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                  - {name: RAY_USAGE_STATS_REPORT_URL, value: "disabled://none"}
                envFrom:
                  - secretRef: {name: YOUR_STORAGE_SECRET}
              name: ray-head
              resources:
                limits: {cpu: 8, memory: 32Gi}
    workerGroupSpecs:
      - groupName: cpu-workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            containers:
              - <<: *container
                name: ray-worker
                resources:
                  limits: {cpu: 16, memory: 48Gi}
      - groupName: gpu-workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - <<: *container
                name: ray-worker
                resources:
                  limits: {cpu: 16, memory: 48Gi, nvidia.com/gpu: 1}
