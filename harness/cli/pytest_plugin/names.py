"""How the parts of the plugin recognise a case file and a check."""

from __future__ import annotations

import re
from pathlib import Path

CHECK_ID = re.compile(r"::(?P<graph>[^/:\[]+/[^/.]+)[^/]*/(?P<dtype>[^/]+)/(?P<backend>[^/:]+)")
"""Finds a check's parts in its node id."""


def cases_folder(path: Path, root: Path) -> Path | None:
    """The folder named `cases` that holds the file; those above the project do not count."""
    return next((folder for folder in path.parents if folder.name == "cases" and folder not in root.parents), None)
