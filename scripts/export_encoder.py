"""The same as `ppgeo export`."""

import sys

from ppgeo.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
