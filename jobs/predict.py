"""`agefair predict`, with the same arguments, on this job's cluster."""

import sys

from agefair_ray.cli import main

if __name__ == "__main__":
    main(["predict", "--address", "auto", *sys.argv[1:]])
