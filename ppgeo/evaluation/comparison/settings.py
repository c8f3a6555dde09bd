"""Stores the settings that all runs of a study have in common, so that runs added later stay comparable."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ppgeo.core import serialization
from ppgeo.core.outputs.layouts import STUDY
from ppgeo.datasets.logs.drive import Drive
from ppgeo.depth.network import DepthNet
from ppgeo.encoders.factory import fingerprint
from ppgeo.evaluation.comparison.grid import common_options
from ppgeo.evaluation.config import CompareConfig
from ppgeo.finetune.data.dataset import fingerprint_drives
from ppgeo.imaging.framing import Framing

_UNPINNED_OPTIONS = ("gray", "seed", "size", "crop")
"""Runs may differ in the first two. The others are pinned through the framing that they lead to."""


def study_settings(
    config: CompareConfig,
    drives: Sequence[Drive],
    test_drives: Sequence[Drive],
    framing: Framing,
    depth_network: DepthNet | None,
) -> serialization.Json:
    """Return the options and fingerprints that must be the same for all runs of a study."""
    settings = {key: value for key, value in common_options(config).items() if key not in _UNPINNED_OPTIONS}
    settings["logs"] = fingerprint_drives(drives)
    settings["test"] = fingerprint_drives(test_drives)
    settings["framing"] = asdict(framing)
    if depth_network:
        settings["depth"] = fingerprint(depth_network)
    return settings


def stored_framing(folder: Path) -> Framing | None:
    """Return the crop and input size of the study in `folder`, or None if the study is new."""
    path = folder / STUDY.marker
    if not path.exists():
        return None
    return serialization.load(Framing, serialization.read_json(path, "run").get("framing"), path)


def pin_study_settings(folder: Path, settings: serialization.Json) -> None:
    """Store `settings` in the study `folder`, or raise `UserError` if it was begun with others.

    Runs without depth are not affected by `--depth`, so it may be added later or left out, but not changed.
    """
    path = folder / STUDY.marker
    if path.exists():
        before = serialization.read_json(path, "run")
        settings = settings | {"depth": settings["depth"] or before.get("depth")}
        serialization.require_same(before | {"depth": before.get("depth") or settings["depth"]}, settings, folder)
    serialization.write_json(path, "run", settings)
