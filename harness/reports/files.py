"""Writes a report so that a reader sees the old file or the whole new one, never a part."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from ..config import project
from ..core.errors import UsageError
from ..core.interrupts import uninterrupted
from ..inputs.files.loading import DUMP_SUFFIXES

_MODEL_SUFFIXES = (".onnx", ".pt2", ".tflite", ".engine", ".gguf")
_INPUT_SUFFIXES = {".py", ".toml", *project.SUFFIXES, *_MODEL_SUFFIXES, *DUMP_SUFFIXES} - {".json", ".txt"}
"""A report may well end in .json or .txt."""


def check_report_path(path: Path) -> None:
    """A report must be writable, and replace neither a file of the project nor one of a kind that no report is."""
    check_writable(path)
    is_configuration = path.stem in project.STEMS and path.suffix in project.SUFFIXES
    is_other_kind = path.is_file() and {path.suffix.lower(), path.resolve().suffix.lower()} & _INPUT_SUFFIXES
    in_use = path.resolve() in [layer.resolve() for stem in project.STEMS for layer in project.layers(stem)]
    if is_configuration or is_other_kind or in_use:
        raise UsageError(f"{path} is an input, or a file of that kind; write the report to another file")


def check_writable(path: Path) -> None:
    """Fails before a long run rather than after it."""
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if not folder.is_dir() or not os.access(path if path.exists() else folder, os.W_OK):
        raise UsageError(f"cannot write {path}: {folder} does not allow it")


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


def append(text: str, path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write(f"\n{text}" if path.is_file() and path.stat().st_size else text)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def adding_to(folder: Path) -> Iterator[Path]:
    """Gives a draft folder. Its files move into `folder` only once all of them are written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".opdiff-", dir=folder) as draft:
            yield Path(draft)
            with uninterrupted():
                for file in Path(draft).iterdir():
                    file.replace(folder / file.name)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
