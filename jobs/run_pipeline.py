"""`agefair run`, with the same arguments, on the cluster that this job was submitted to."""

import sys

from agefair_ray.cli import main

if __name__ == "__main__":
    main(["run", "--address", "auto", *sys.argv[1:]])
