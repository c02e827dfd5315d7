"""A run as JSON, format 1."""

from __future__ import annotations

import json
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from .files import replacing
from .run import Run

FORMAT = 1


def _plain(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)} if is_dataclass(value) else dict(value)


def dumps(value: Any) -> str:
    return json.dumps(value, allow_nan=False, default=_plain)


def write(run: Run, path: Path) -> None:
    head = {"format": FORMAT, **{key: value for key, value in _plain(run).items() if key != "checks"}}
    with replacing(path) as file:
        file.write(dumps(head)[:-1] + ', "checks": [')  # one check a line, for grep and for diffs
        for index, result in enumerate(run.checks):
            file.write(("," if index else "") + "\n" + dumps(result))
        file.write("\n]}\n")
