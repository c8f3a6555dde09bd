"""Lets `python -m ppgeo` run the command line."""

import sys

from ppgeo.cli import main

if __name__ == "__main__":
    sys.exit(main())
