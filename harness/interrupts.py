"""Work that Ctrl-C must not cut in half."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds back Ctrl-C and SIGTERM until the block ends. Only the main thread gets them."""
    held: list[int] = []
    stops = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = [signal.signal(stop, lambda number, frame: held.append(number)) for stop in stops]
    try:
        yield
    finally:
        for stop, handler in zip(stops, handlers):
            signal.signal(stop, handler)
    if held:
        signal.raise_signal(held[0])


def load_whole(library: str) -> None:
    """A library that is stopped halfway through its import stays broken."""
    if library not in sys.modules:
        with uninterrupted():
            import_module(library)
