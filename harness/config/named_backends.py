"""backends.yaml: a name for a backend with its options, and the command that starts its Python."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .yaml_file import Item, read, sections_of


@dataclass(frozen=True)
class NamedBackend:
    name: str
    backend: str
    command: tuple[str, ...]
    """Empty for this environment's Python."""
    convert_command: tuple[str, ...]
    arithmetic: tuple[str, ...] | None
    """None where the entry leaves that to the backend."""
    simulator: str | None
    """What the command starts in the place of the hardware, if anything."""
    where: str


def _command(item: Item | None, folder: Path) -> tuple[str, ...]:
    """Words, never a shell line. A relative path to the program counts from the file."""
    if item is None:
        return ()
    try:
        program, *words = item.texts() if isinstance(item.value, list) else shlex.split(item.text())
    except ValueError as error:
        raise item.refuse(f"cannot read the command: {error}") from None
    return (str(folder / os.path.expanduser(program)) if "/" in program else program, *words)


def _emulator_in(command: Iterable[str]) -> str | None:
    return "qemu" if any(Path(word).name.startswith("qemu-") for word in command) else None


def _entry(name: str, item: Item, folder: Path) -> NamedBackend:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise item.refuse(f"the name {name!r} may hold only letters, digits, '_', '.' and '-'")
    fields = item.mapping(("backend", "command", "convert_command", "arithmetic", "simulator"), required=("backend",))
    command = _command(fields.get("command"), folder)
    return NamedBackend(
        name,
        fields["backend"].text(),
        command=command,
        convert_command=_command(fields.get("convert_command"), folder),
        arithmetic=fields["arithmetic"].texts() if "arithmetic" in fields else None,
        simulator=fields["simulator"].text() if "simulator" in fields else _emulator_in(command),
        where=item.where,
    )


def load(paths: Iterable[Path]) -> dict[str, NamedBackend]:
    named = {}
    for path in paths:
        sections = sections_of(read(path), ("backends",))
        for name, item in sections["backends"].mapping().items():
            named[name] = _entry(name, item, path.absolute().parent)
    return named
