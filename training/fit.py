"""Train one model of a recipe: ``python training/fit.py RECIPE MODEL``, or under ``torchrun``."""

import sys

if __name__ == "__main__":
    from wayword.workflows.cli import main

    main(["fit", *sys.argv[1:]])
