"""`agefair inspect`, which aligns the faces for later runs, on this job's cluster."""

import sys

from agefair_ray.cli import main

if __name__ == "__main__":
    main(["inspect", "--address", "auto", *sys.argv[1:]])
