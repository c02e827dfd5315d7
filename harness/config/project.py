"""Finds a project's own files, which layer over the bundled ones."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from ..core.casefiles import is_case_file
from ..core.errors import UsageError
from .yaml_file import BUNDLED, ISSUES_OF_THE_SUITES

STEMS = ("tolerances", "known-issues", "backends")
SUFFIXES = (".yaml", ".yml")


def _folders(start: Path | None) -> list[Path]:
    """The folder and those above it, up to the root of its project.

    Outside a project (no .git or pyproject.toml above) only the folder itself counts, so that a stray file in a
    shared parent, such as the temporary folder, changes no verdict and runs no code.
    """
    start = (start or Path.cwd()).resolve()
    folders = [start, *start.parents]
    for index, folder in enumerate(folders):
        if (folder / ".git").exists() or (folder / "pyproject.toml").exists():
            return folders[: index + 1]
    return [start]


def _nearest(name: str, start: Path | None) -> Path | None:
    """`name` in the folder or the nearest one above it."""
    return next((folder / name for folder in _folders(start) if (folder / name).exists()), None)


def _nearest_files(stem: str, start: Path | None = None) -> list[Path]:
    """The project's file of this stem, for each suffix that it has one with."""
    return [path for suffix in SUFFIXES if (path := _nearest(stem + suffix, start))]


def own_file(stem: str, named: Sequence[Path] = ()) -> Path:
    """The file to write to: the last one that the user named, or the project's, or a new one at its root."""
    if named:
        return named[-1]
    existing = _nearest_files(stem)
    return existing[0] if existing else _folders(None)[-1] / f"{stem}.yaml"


def layers(stem: str, named: Iterable[Path] = (), start: Path | None = None) -> list[Path]:
    """The bundled file, the project's, and those that the user named, in that order and each once."""
    own = _nearest_files(stem, start)
    if len(own) > 1:
        raise UsageError(f"both {own[0]} and {own[1]} exist; keep one")
    paths = [path for path in (BUNDLED / f"{stem}.yaml", *own) if path.exists()] + list(named)
    return list({path.resolve(): path for path in paths}.values())


def known_issues_of_the_suites() -> list[Path]:
    """One bundled file for each runtime."""
    return sorted(ISSUES_OF_THE_SUITES.glob("*.yaml"))


def own_code(start: Path | None = None) -> list[Path]:
    """The files of the project's own cases and backends."""
    folders = [found for name in ("cases", "backends") if (found := _nearest(name, start)) and found.is_dir()]
    return code_in(folders)


def code_in(folders: Iterable[Path]) -> list[Path]:
    files: list[Path] = []
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"{folder} is not a folder")
        files += filter(is_case_file, sorted(folder.rglob("*.py")))
    return files
