"""Files that are not what their names say, as Windows and git leave them."""

from __future__ import annotations

import re
from pathlib import Path

from .errors import UsageError

_LFS_POINTER = b"version https://git-lfs"
_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff")
_ASCII_IN_UTF_16 = re.compile(rb"\0?(?:[\t\n\r -~]\0){4}")


def _head(path: Path) -> bytes:
    if not path.is_file():  # a pipe can be read only once, and the reader reports a missing file
        return b""
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER))


def refuse_lfs_pointer(path: Path) -> None:
    if _head(path) == _LFS_POINTER:
        raise UsageError(f"{path} is a git-lfs pointer, not the file itself; git lfs pull fetches that")


def refuse_lookalike(path: Path, any_bytes: bool = False) -> None:
    """Refuses a git-lfs pointer, and text in UTF-16. A file of `any_bytes` is taken for that only on more evidence."""
    refuse_lfs_pointer(path)
    head = _head(path)
    has_mark = head.startswith(_BYTE_ORDER_MARKS)
    has_text = _ASCII_IN_UTF_16.match(head, 2 if has_mark else 0) is not None
    is_utf_16 = (has_mark and has_text) if any_bytes else (has_mark or has_text)
    if is_utf_16:
        raise UsageError(f"{path} is in UTF-16, as PowerShell's > writes it; save it as UTF-8")
