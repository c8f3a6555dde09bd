"""Imports a checkout of the PPGeo or Monodepth2 reference code that the user supplies."""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

import PIL.Image


def import_reference(folder: Path, *names: str) -> SimpleNamespace:
    """Both projects use the same module names, so the other's are forgotten first. Weights start random."""
    for name in [name for name in sys.modules if name.split(".")[0] in ("networks", "layers", *names)]:
        del sys.modules[name]
    vars(PIL.Image).setdefault("ANTIALIAS", PIL.Image.Resampling.LANCZOS)  # Its name in the Pillow of their day.
    sys.path.insert(0, str(folder))
    try:
        modules = {name: importlib.import_module(name) for name in ("networks", *names)}
    finally:
        sys.path.pop(0)
    encoder = modules["networks"].ResnetEncoder
    construct = encoder.__init__
    encoder.__init__ = lambda self, layers, _, **options: construct(self, layers, False, **options)
    return SimpleNamespace(**modules)
