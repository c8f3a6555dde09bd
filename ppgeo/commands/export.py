"""The command that writes a model as a file for other programs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import Writing
from ppgeo.core.serialization import Json


@dataclass(kw_only=True)
class ExportCommand(Writing):
    """Writes the encoder of SOURCE, or the policy if SOURCE is one."""

    source: Positional[str]
    """A run folder, an exported file, another project's checkpoint, imagenet:NAME or random:NAME."""
    out: Path
    """A .safetensors, .pt or .onnx file."""
    gray: bool = False
    """Make the encoder take one channel."""
    part: Literal["encoder", "depth", "policy"] | None = None
    """Export this part instead."""
    size: str | None = None
    """HEIGHTxWIDTH of an ONNX encoder's input. Default: the size it was trained at."""

    def run(self) -> Json:
        return dict(ppgeo.export(self.source, self.out, self.gray, self.part, self.size, self.overwrite))
