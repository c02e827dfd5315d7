"""Reads what a runtime's native code prints, where that is its only account of what it did."""

from __future__ import annotations

import io
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from .backend import scratch

_STDERR = 2


@contextmanager
def native_log() -> Iterator[io.StringIO]:
    """Copies the standard error. A process of its own passes that on, so the parent still gets a crash's last words.

    The copy is filled when the block ends, also by an exception.
    """
    log = io.StringIO()
    with tempfile.NamedTemporaryFile(dir=scratch()) as copy:
        original = os.dup(_STDERR)
        tee = subprocess.Popen(["tee", copy.name], stdin=subprocess.PIPE, stdout=original, stderr=original)
        assert tee.stdin
        os.dup2(tee.stdin.fileno(), _STDERR)
        try:
            yield log
        finally:
            os.dup2(original, _STDERR)
            os.close(original)
            tee.communicate()
            log.write(copy.read().decode(errors="replace"))
