"""Runs a piece of work in a fresh process, so that its time and peak memory are its own."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def _timed(work, arguments):
    started = time.perf_counter()
    result = work(*arguments)
    seconds = time.perf_counter() - started
    peak = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return {"seconds": seconds, "peak_mb": int(peak[1]) / 1024} | (result or {})


def in_own_process(work, *arguments):
    """`work` may return figures of its own, which take precedence. Linux only."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_timed, work, arguments).result()
