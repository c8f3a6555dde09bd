"""The `ppgeo` program: picks a command, runs it, and prints its result or the user's mistake."""

import importlib
import json
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NamedTuple

import ppgeo
from ppgeo.core.errors import UserError, first_line, require


class Entry(NamedTuple):
    """One command. It is imported only when it runs, so that `ppgeo --help` is instant."""

    home: str
    """`module.Class`, within `ppgeo.commands`."""
    purpose: str


GROUPS = {
    "The main path, from video to a steering policy": {
        "demo": Entry("demo.DemoCommand", "Try all of it on a generated drive"),
        "ingest": Entry("data.IngestCommand", "Turn videos and image folders into training data (shards)"),
        "pretrain": Entry("train.PretrainCommand", "Train an encoder on shards, without labels"),
        "inspect": Entry("data.InspectCommand", "Show what is read from a driving log, and whether it fits its video"),
        "finetune": Entry("train.FinetuneCommand", "Train a steering policy on labelled drives"),
        "compare": Entry("evaluate.CompareCommand", "Find out whether pretraining helped"),
        "export": Entry("export.ExportCommand", "Write an encoder, a depth network or a policy to a file"),
    },
    "Run and check a model": {
        "depth": Entry("predict.DepthCommand", "Predict depth for a video or images"),
        "odometry": Entry("predict.OdometryCommand", "Predict the camera's motion from frame to frame"),
        "predict": Entry("predict.PredictCommand", "Write a policy's commands for a video or images"),
        "replay": Entry("predict.ReplayCommand", "Make a video of a policy's steering beside the driver's"),
        "evaluate": Entry("evaluate.EvaluateCommand", "Score a policy, depth or odometry against the truth"),
    },
    "Simulators and road trials": {
        "collect": Entry("data.CollectCommand", "Record an expert's drives in a simulator"),
        "drive": Entry("evaluate.DriveCommand", "Let a policy drive in a simulator"),
        "rl": Entry("train.RlCommand", "Train a policy in a simulator by reinforcement learning"),
        "trial": Entry("evaluate.TrialCommand", "Make a table and a route map from the logs of trials"),
    },
    "Fleets": {
        "federate": Entry("train.FederateCommand", "Fine-tune one policy over vehicles that keep their logs"),
        "fleet-keys": Entry(
            "train.FleetKeysCommand", "Make the keys by which a server and its vehicles know each other"
        ),
    },
}
COMMANDS = {name: entry for group in GROUPS.values() for name, entry in group.items()}

_BAD_INPUT_STATUS = 2
_INTERRUPTED_STATUS = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default those of this process, and return its exit status."""
    words = sys.argv[1:] if arguments is None else arguments
    name, *options = words or ["--help"]
    if name in ("-h", "--help"):
        print(_usage())
        return 0
    if name == "--version":
        print(ppgeo.__version__)
        return 0
    # Under `accelerate launch` every process runs the command, but only the first reports.
    is_main_rank = os.environ.get("RANK", "0") == "0"
    logging.basicConfig(format="%(message)s", level=logging.ERROR)
    logging.getLogger("ppgeo").setLevel(logging.INFO if is_main_rank else logging.ERROR)
    try:
        text = _run(name, options)
    except UserError as error:
        return _complain(str(error))
    except OSError as error:
        return _complain(f"{error.filename or name}: {first_line(error)}")
    except MemoryError:
        return _complain(f"{name}: ran out of memory; close other programs, or use a smaller input or batch")
    except KeyboardInterrupt as interruption:
        return _complain(str(interruption) or "interrupted", _INTERRUPTED_STATUS)
    if is_main_rank:
        print(text.encode(errors="replace").decode())  # A file name need not be valid UTF-8.
    return 0


def _usage() -> str:
    lines = ["usage: ppgeo COMMAND [OPTIONS]", ""]
    for title, group in GROUPS.items():
        lines.append(f"{title}:")
        lines += [f"  {name:12}{entry.purpose}" for name, entry in group.items()]
        lines.append("")
    lines.append("`ppgeo COMMAND --help` lists a command's options. `--json` gives its full result.")
    return "\n".join(lines)


def _run(name: str, options: Sequence[str]) -> str:
    """Run one command, and return the text to print."""
    require(name in COMMANDS, f"'{name}' is not a command; choose from {', '.join(COMMANDS)}")
    from ppgeo.commands.options import parse

    module_name, class_name = COMMANDS[name].home.split(".")
    module = importlib.import_module(f"ppgeo.commands.{module_name}")
    command = parse(getattr(module, class_name), name, options)
    with redirect_stdout(sys.stderr):  # Libraries must not print into the JSON.
        result = command.run()
    return json.dumps(result) if command.json else "\n".join(command.summary(result))


def _complain(message: str, status: int = _BAD_INPUT_STATUS) -> int:
    print("ppgeo: " + " ".join(message.splitlines()), file=sys.stderr)
    return status
