"""Saves a server's replies: on request, and whenever a run ends early."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..core.errors import UsageError
from ..core.outcome import Failure
from ..generation.serving.reply_log import ReplyLog
from ..reports.files import replacing


def _save(log: ReplyLog, path: Path | None) -> Path:
    """Without a path, it makes a new file in the working folder."""
    if path is None:
        with tempfile.NamedTemporaryFile(dir=".", prefix="replies-", suffix=".jsonl", delete=False) as new:
            path = Path(Path(new.name).name)
    with replacing(path) as file:
        file.write(log.as_text())
    return path


@contextmanager
def keeping(log: ReplyLog, path: Path | None) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not log.lines:
            raise
        where = f"what was received is in {_save(log, path)}, for --recording"
        if isinstance(error, Failure):
            raise Failure(error.verdict, f"{error.message}; {where}", error.own_fault) from None
        if isinstance(error, UsageError):
            raise UsageError(f"{error}; {where}") from None
        print(f"opdiff: {where}", file=sys.stderr)
        raise
    if path:
        _save(log, path)
