"""Tells a case file from any other file without running it."""

from __future__ import annotations

import re
from pathlib import Path

_IMPORTS_OPDIFF = re.compile(rb"^\W*(from|import)\s+opdiff\b", re.MULTILINE)


def is_case_file(path: Path) -> bool:
    """Only files that import opdiff count: a folder named `cases` may belong to something else."""
    ignored = path.name.startswith(("_", ".", "test_", "conftest")) or path.stem.endswith("_test")
    return path.suffix == ".py" and not ignored and path.is_file() and bool(_IMPORTS_OPDIFF.search(path.read_bytes()))
