"""The command that writes a model as a file for other programs."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import WritingCommand
from ppgeo.commands.wording import next_command
from ppgeo.core.serialization import Json


@dataclass(kw_only=True)
class ExportCommand(WritingCommand):
    """Write the encoder of SOURCE, or the policy if SOURCE is one."""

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
        return ppgeo.export(self.source, self.out, self.gray, self.part, self.size, self.overwrite)

    def summary(self, result: Json) -> Iterator[str]:
        yield f"Wrote the {'depth network' if result['part'] == 'depth' else result['part']} to {self.out}."
        if "difference" in result:
            yield f"It was run in onnxruntime, and matches PyTorch to {result['difference']:.0e}."
        if result["part"] == "encoder":
            colour = "RGB" if result["channels"] == 3 else "gray"
            yield f"It is timm's {result['name']}, for {colour} images in 0..1."
            if "difference" not in result:
                yield f"Elsewhere, normalise by mean {list(result['mean'])} and deviation {list(result['std'])}."
                yield next_command("finetune", "LABELLED_DRIVE", "--encoder", self.out, "--out", "policy")
        if result["part"] == "policy":
            height, width = result["frame_size"]
            yield f"It takes raw {width}x{height} RGB frames, and gives in this order: {', '.join(result['outputs'])}."
            if "state" in result:
                yield f"It also needs the state: {', '.join(result['state'])}."
            if "inputs" in result:
                yield "Its inputs: " + ", ".join(f"{name} {shape}" for name, shape in result["inputs"].items()) + "."
            if result.get("beats_constant") is False:
                yield "It steers no better than a constant. Do not drive with it."
            yield f"Run it with ppgeo.load_policy({str(self.out)!r}).act(frame)."
