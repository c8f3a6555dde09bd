"""The `finetune` command: reads the logs and the encoder, and trains a policy into a run folder."""

from collections.abc import Sequence
from pathlib import Path

from ppgeo.core import serialization
from ppgeo.core.files import StrPath, as_paths
from ppgeo.core.options import checked
from ppgeo.datasets.logs.drive import Drive
from ppgeo.datasets.logs.find import read_drives
from ppgeo.finetune.config import FinetuneConfig
from ppgeo.finetune.data.dataset import choose_framing, fingerprint_drives, prepare
from ppgeo.finetune.fit import fit_policy
from ppgeo.finetune.metrics import warn_if_worse_than_constant
from ppgeo.finetune.starting_point import StartingPoint
from ppgeo.training.checkpoint import finished_state
from ppgeo.training.run_folder import open_run_folder, start_accelerator
from ppgeo.viz.curves import save_curves

SUMMARY_NAME = "summary.json"
"""Holds a finished run's result, so that running the command again can return it without training."""


@checked
def run_finetuning(
    logs: StrPath | Sequence[StrPath],
    encoder: StrPath,
    out: StrPath,
    config: FinetuneConfig = FinetuneConfig(),
    overwrite: bool = False,
) -> serialization.Json:
    """Train a policy to imitate the driver in `logs`, or continue an interrupted run.

    Args:
        logs: Labelled drives, or folders of them.
        encoder: A pretraining run, a weights file, `imagenet:NAME` or `random:NAME`. If it is a trained policy,
            training continues from its head too.
        out: The run folder.
        config: The options.
        overwrite: Replace the run in `out` instead of continuing it.

    Returns:
        A summary of the run, with the best model's validation metrics.
    """
    paths = as_paths(logs)
    drives = read_drives(paths, config.columns, state=config.state, exclude=config.exclude)
    start = StartingPoint.load(encoder, config)
    config = start.completed(config)
    settings = start.settings(config) | {"logs": fingerprint_drives(drives)}
    inputs = [*paths, encoder, config.depth]
    with open_run_folder(Path(out), {"policy": settings}, inputs, overwrite) as run:
        folder = run / "policy"
        if finished_state(folder) and (folder / SUMMARY_NAME).exists():
            summary = serialization.unstamped(serialization.read_json(folder / SUMMARY_NAME, "run"))
        else:
            summary = _train(drives, start, config, folder)
    return {"run": str(out), **summary} | warn_if_worse_than_constant(out, summary.get("validation", {}))


def _train(drives: Sequence[Drive], start: StartingPoint, config: FinetuneConfig, folder: Path) -> serialization.Json:
    """Decode the drives and train on them. Write the loss curves and the summary, and return the summary."""
    view = choose_framing(drives, start.encoder, config, start.framing_for(drives))
    data = prepare(drives, view, config, start.depth_network)
    summary, state = fit_policy(data, start.encoder, config, folder, earlier=start.policy)
    if start_accelerator().is_main_process:
        save_curves(state.history, ("loss", "steering_rmse"), folder / "curves.png")
        serialization.write_json(folder / SUMMARY_NAME, "run", summary)
    return summary
