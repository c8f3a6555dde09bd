import subprocess
import sys

import pytest
import torch

from ppgeo.core import hardware
from ppgeo.core.errors import UserError

REPORT_PRECISION = """
import torch
from ppgeo.core.hardware import mixed_precision
torch.cpu._is_avx512_bf16_supported = lambda: True
print("precision:", mixed_precision())
"""


@pytest.fixture(autouse=True)
def plain_cpu(monkeypatch, tmp_path):
    monkeypatch.delenv("PPGEO_PRECISION", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.mark.parametrize(("options", "expected"), [([], "bf16"), (["--mixed_precision", "no"], "no")])
def test_accelerate_launch_keeps_the_fast_default_unless_told_otherwise(tmp_path, options, expected):
    script = tmp_path / "report.py"
    script.write_text(REPORT_PRECISION)
    launch = [sys.executable, "-m", "accelerate.commands.launch", *options, script]
    assert f"precision: {expected}" in subprocess.run(launch, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(("asked", "native", "dtype"), [("bf16", False, torch.bfloat16), ("no", True, torch.float32)])
def test_autocast_follows_accelerate(monkeypatch, asked, native, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", asked)
    with hardware.autocast(torch.device("cpu")):
        assert (torch.eye(2) @ torch.eye(2)).dtype == dtype


@pytest.mark.parametrize("asked", ["fp8", "fp16"])
def test_a_precision_that_cannot_be_followed_is_refused(monkeypatch, asked):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", asked)
    with pytest.raises(UserError, match=f"--mixed_precision {asked}"):
        hardware.mixed_precision()
