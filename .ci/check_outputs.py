"""Checks what the installed wheel wrote. The arguments are the shards folder, the run folder and the export."""

import sys
from pathlib import Path

import torch

import ppgeo

shards, run, export = map(Path, sys.argv[1:])

assert Path(ppgeo.__file__).is_relative_to(sys.prefix), f"ppgeo was imported from {ppgeo.__file__}, not the wheel"
assert list(shards.glob("*.tar")), "ingest wrote no shard"
assert "drive.mp4" in (shards / "report.html").read_text(encoding="utf-8"), "the report does not name the drive"
for stage in ("geometry", "motion"):
    assert (run / stage / "curves.png").is_file(), f"the {stage} stage drew no curves"

torch.manual_seed(0)
images = torch.rand(2, 3, 64, 128)
features = ppgeo.load_encoder(export).eval()(images)
assert features.shape == (2, 512, 2, 4), f"the features have the shape {features.shape}"
assert not torch.allclose(features[0], features[1]), "the features do not depend on the image"
torch.testing.assert_close(features, ppgeo.load_encoder(run).eval()(images))
