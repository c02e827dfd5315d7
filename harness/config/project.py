"""Finds a project's own files, which layer over the bundled ones."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from ..errors import UsageError
from .yaml_file import BUNDLED


def nearest(name: str, start: Path | None = None) -> Path | None:
    """`name` in the folder or the nearest one above it, up to the root of its project.

    Outside a project (no .git or pyproject.toml above) only the folder itself counts, so that a stray file in a
    shared parent, such as the temporary folder, changes no verdict and runs no code.
    """
    start = (start or Path.cwd()).resolve()
    folders = [start, *start.parents]
    roots = (
        i for i, folder in enumerate(folders) if (folder / ".git").exists() or (folder / "pyproject.toml").exists()
    )
    return next((folder / name for folder in folders[: next(roots, 0) + 1] if (folder / name).exists()), None)


def layers(stem: str, named: Iterable[Path] = (), start: Path | None = None) -> list[Path]:
    """The bundled file, the project's, and those that the user named, in that order and each once."""
    own = [path for suffix in (".yaml", ".yml") if (path := nearest(stem + suffix, start))]
    if len(own) > 1:
        raise UsageError(f"both {own[0]} and {own[1]} exist; keep one")
    paths = [path for path in (BUNDLED / f"{stem}.yaml", *own) if path.exists()] + list(named)
    return list({path.resolve(): path for path in paths}.values())


def code_folders(named: Iterable[Path] = (), start: Path | None = None) -> list[Path]:
    """The folders in which to look for the user's cases and backends."""
    named = list(named)
    for folder in named:
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder")
    own = [found for name in ("cases", "backends") if (found := nearest(name, start)) and found.is_dir()]
    return own + named
