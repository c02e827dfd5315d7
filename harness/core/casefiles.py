"""Tells a case file from any other file without running it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

_IMPORTS_OPDIFF = re.compile(rb"^\W*(from|import)\s+opdiff\b", re.MULTILINE)


def is_case_file(path: Path) -> bool:
    """Only files that import opdiff count: a folder named `cases` may belong to something else."""
    ignored = path.name.startswith(("_", ".", "test_", "conftest")) or path.stem.endswith("_test")
    return path.suffix == ".py" and not ignored and path.is_file() and bool(_IMPORTS_OPDIFF.search(path.read_bytes()))


def mentions(path: Path, names: Iterable[str]) -> bool:
    """Whether the file has one of these names in quotes, as one does that defines a backend of that name."""
    source = path.read_bytes().lower()
    return any(re.search(rb"[\"']%s[\"']" % re.escape(name.encode()), source) for name in names)
