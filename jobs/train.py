"""`agefair run` for one model: `fair`, unless `models=...` names another."""

import sys

from agefair_ray.cli import main

if __name__ == "__main__":
    chosen = any(argument.startswith("models=") for argument in sys.argv)
    main(["run", "--address", "auto", *sys.argv[1:], *([] if chosen else ["models=fair"])])
