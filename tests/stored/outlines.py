"""Model files in an archive of stored outputs are outlines, to keep it small: metadata, and each tensor's shape."""

import json
import shutil

import numpy as np
import torch
from safetensors.torch import save_file


def filled_exactly(name, shape, dtype):
    """Plausible weights from whole-number arithmetic, so that they match their checksum on any machine."""
    places = np.arange(1009) ** 2 * (len(name) + 1) % 1009
    wave = np.resize(((places - 504) / 512).astype(np.float32), shape)
    if name.endswith("exp_avg_sq"):
        values = (wave + 2) / 2**20
    elif name.endswith("exp_avg"):
        values = wave / 2**14
    elif name.endswith(("running_var", "variances")) or (len(shape) == 1 and name.endswith("weight")):
        values = 1 + wave / 4
    else:
        fan_in = max(int(np.prod(shape[1:])), 100)
        values = wave * 2 / 2 ** (fan_in.bit_length() // 2)
    return torch.from_numpy(np.asarray(values)).to(getattr(torch, dtype))


def unpack(archive, folder, fill):
    """Unpacks `archive`, and writes each model file from its outline. Small tensors may have their `values` there."""
    shutil.unpack_archive(archive, folder)
    for path in folder.rglob("*.outline"):
        outline = json.loads(path.read_text())
        tensors = {name: fill(name, *kind) for name, kind in outline["tensors"].items()}
        for name, values in outline.get("values", {}).items():
            tensors[name] = torch.tensor(values, dtype=tensors[name].dtype)
        save_file(tensors, path.with_suffix(""), outline["metadata"])
    return folder
