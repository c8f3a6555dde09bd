"""Writes a short generated drive to the video file named on the command line."""

import sys
from pathlib import Path

from ppgeo.datasets.synthetic.drive import SyntheticDrive

SyntheticDrive(seconds=16).write(Path(sys.argv[1]))
