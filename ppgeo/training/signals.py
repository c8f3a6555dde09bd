"""Deferring Ctrl-C and SIGTERM, so that a training loop can finish its step and save before it stops."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Record Ctrl-C and SIGTERM during the block, instead of acting on them.

    It does nothing outside the main thread, where Python allows no signal handlers.

    Yields:
        A list to which the number of each signal is appended as it arrives.
    """
    received: list[int] = []
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for kind in (signal.SIGINT, signal.SIGTERM):
            previous_handlers[kind] = signal.signal(kind, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        for kind, handler in previous_handlers.items():
            signal.signal(kind, handler)
