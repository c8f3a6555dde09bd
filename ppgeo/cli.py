"""The `ppgeo` command: picks a subcommand, parses its options, and reports the result or the mistake."""

import importlib
import json
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.metadata import version

from ppgeo.core.errors import UserError, first_line, require

COMMANDS = {
    "demo": ("demo", "Run the whole flow on a generated drive"),
    "ingest": ("data", "Turn videos and image folders into training shards"),
    "pretrain": ("train", "Learn depth and motion, then the encoder, from shards"),
    "export": ("export", "Write an encoder, a depth network or a policy to a file"),
    "depth": ("predict", "Predict depth for a video or images"),
    "odometry": ("predict", "Predict the camera's motion from frame to frame"),
    "finetune": ("train", "Train a steering policy on labelled drives"),
    "predict": ("predict", "Run a policy on a video or images"),
    "evaluate": ("evaluate", "Score a policy, depth or odometry against the truth"),
    "compare": ("evaluate", "Find out whether pretraining helped"),
    "replay": ("predict", "Make a video of a policy's commands against the driver's"),
    "federate": ("train", "Fine-tune one policy over vehicles that keep their logs"),
    "fleet-keys": ("train", "Make the keys by which a server and its vehicles know each other"),
    "collect": ("data", "Record an expert's drives in a simulator"),
    "drive": ("evaluate", "Let a policy drive in a simulator"),
    "rl": ("train", "Train a policy in a simulator by reinforcement learning"),
    "trial": ("evaluate", "Make a table and a route map from the logs of trials"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    name, *options = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        listing = "\n".join(f"  {command:12}{purpose}" for command, (_, purpose) in COMMANDS.items())
        print(f"usage: ppgeo COMMAND [OPTIONS]\n\n{listing}\n\n`ppgeo COMMAND --help` lists a command's options.")
        return 0
    if name == "--version":
        print(version("ppgeo"))
        return 0
    is_main_rank = os.environ.get("RANK", "0") == "0"
    logging.basicConfig(format="%(message)s", level=logging.ERROR)
    logging.getLogger("ppgeo").setLevel(logging.INFO if is_main_rank else logging.ERROR)
    try:
        require(name in COMMANDS, f"'{name}' is not a command; choose from {', '.join(COMMANDS)}")
        from ppgeo.commands.options import parse

        module = importlib.import_module(f"ppgeo.commands.{COMMANDS[name][0]}")
        command = parse(getattr(module, name.title().replace("-", "") + "Command"), name, options)
        with redirect_stdout(sys.stderr):  # Libraries must not print into the JSON.
            result = command.run()
    except UserError as error:
        return _complain(str(error), 2)
    except OSError as error:
        return _complain(f"{error.filename or name}: {first_line(error)}", 2)
    except MemoryError:
        return _complain(f"{name}: ran out of memory; close other programs, or use a smaller input or batch", 2)
    except KeyboardInterrupt as interruption:
        return _complain(str(interruption) or "interrupted", 130)
    if is_main_rank:
        text = json.dumps(result) if command.json else command.report(result)
        print(text.encode(errors="replace").decode())
    return 0


def _complain(message: str, status: int) -> int:
    print("ppgeo: " + " ".join(message.splitlines()), file=sys.stderr)
    return status
