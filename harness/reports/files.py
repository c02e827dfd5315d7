"""Writes a report so that a reader sees the old file or the whole new one, never a part."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from ..errors import UsageError


def check_writable(path: Path) -> None:
    """Fails before a long run rather than after it."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(path if path.exists() else folder, os.W_OK):
        raise UsageError(f"cannot write {path}: {'it is a folder' if path.is_dir() else f'{folder} does not allow it'}")


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    if path.exists() and not path.is_file():  # a pipe or a device, such as /dev/stdout
        with path.open("w", encoding="utf-8") as stream:
            yield stream
        return
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w", encoding="utf-8", newline="") as file:
            yield file
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if draft.exists():
            draft.unlink()
