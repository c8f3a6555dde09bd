"""The names of the files that ppgeo writes in each kind of output folder.

`--overwrite` replaces and removes only files that match the folder's layout, so it is safe for users to keep their own
files there. When a command starts to write a new file, add its name here.
"""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ppgeo.core import serialization


@dataclass(frozen=True)
class Layout:
    """The files that make up one kind of output folder."""

    marker: str
    """The name of the JSON file whose format stamp proves that ppgeo made the folder."""
    stored_kind: str
    """The kind of file that the marker is stamped as: `shards` or `run`."""
    pattern: Callable[[Path], str]
    """Given a folder, returns a regular expression for the relative paths of its other files, with `/` separators."""

    def own_files(self, folder: Path) -> list[str]:
        """Return the relative paths of the files that ppgeo wrote in `folder`, without the marker."""
        pattern = re.compile(self.pattern(folder))
        return [name for name in files_under(folder) if pattern.fullmatch(name)]


def files_under(folder: Path) -> Iterator[str]:
    """Yield the relative path of every file below `folder`, with `/` separators. Links to folders are not followed."""
    for parent, _, names in os.walk(folder):
        prefix = Path(parent).relative_to(folder)
        for name in names:
            yield (prefix / name).as_posix()


def stage_files(*stages: str) -> str:
    """Return the regular expression for the files of these stages of a run."""
    models = r"(best|last)\.safetensors|\.tmp[A-Za-z0-9]{6}"  # The second is what a killed safetensors write leaves.
    reports = r"metrics\.jsonl|summary\.json|curves\.png|depth\.png|tensorboard/events\.out\.tfevents\.[^/]+"
    return f"({'|'.join(stages)})/(fitting/)?({models}|{reports})"


_RECORDING_ID = "[0-9a-f]{16}"
_RECORDING_FILES = r"(index|timeline|signatures)\.npy|mask\.png|frames\.jpg|recording\.json"


def recording_files(identifier: str = _RECORDING_ID) -> str:
    """Return the regular expression for the files of one recording in a shards folder, or by default of all."""
    return rf"{identifier}-\d{{4}}\.tar|recordings/{identifier}/({_RECORDING_FILES})"


_SHARDS_FILES = rf"report\.html|{recording_files()}"
_RUN_FILES = rf"run\.json|\.lock|{stage_files(*serialization.STAGES)}"
_STUDY_RUN = r"runs/[0-9a-f]{8}-[a-z0-9.+-]+-\d+"
_STUDY_FILES = rf"results\.csv|report\.html|{_STUDY_RUN}/(result\.json|saliency\.jpg|{_RUN_FILES})"
_DEMO_FILES = (
    r"(drive|unseen)\.(mp4|csv)|depth\.png|replay\.mp4|encoder\.safetensors"
    rf"|shards/(manifest\.json|\.lock|{_SHARDS_FILES})|(run|policy)/({_RUN_FILES})"
)

SHARDS = Layout("manifest.json", "shards", lambda folder: _SHARDS_FILES)
"""The output of `ppgeo ingest`."""
STUDY = Layout("study.json", "run", lambda folder: _STUDY_FILES)
"""The output of `ppgeo compare`."""
DEMO = Layout("demo.json", "run", lambda folder: _DEMO_FILES)
"""The output of `ppgeo demo`."""


def run_layout(*stages: str) -> Layout:
    """Return the layout of a run folder in which only `stages` are to be replaced."""
    return Layout(serialization.RUN_NAME, "run", lambda folder: stage_files(*stages))
