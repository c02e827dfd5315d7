"""A run as JSON, format 1."""

from __future__ import annotations

import codecs
import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import UsageError
from ..core.lookalikes import refuse_lookalike
from ..diagnosis.findings import findings_in
from . import failures
from .files import replacing
from .migration import upgraded
from .run import Run

FORMAT = 1


class _Head(msgspec.Struct):
    format: int
    checks: msgspec.Raw = msgspec.Raw()

    def __post_init__(self) -> None:
        if self.format == FORMAT and not self.checks:
            raise ValueError("it has no checks")


def _plain(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)} if is_dataclass(value) else dict(value)


def dumps(value: Any) -> str:
    return json.dumps(value, allow_nan=False, default=_plain)


def write(run: Run, path: Path) -> None:
    head = {"format": FORMAT, **{key: value for key, value in _plain(run).items() if key != "checks"}}
    head["findings"] = [failures.as_json(finding) for finding in findings_in(run.checks)]
    with replacing(path) as file:
        file.write(dumps(head)[:-1] + ', "checks": [')  # one check a line, for grep and for diffs
        for index, result in enumerate(run.checks):
            file.write(("," if index else "") + "\n" + dumps(result))
        file.write("\n]}\n")


def write_document(content: Mapping[str, Any], path: Path) -> None:
    """For the commands whose results are not checks."""
    with replacing(path) as file:
        file.write(dumps({"format": FORMAT, **content}) + "\n")


def read(path: Path) -> Run:
    """Fields that this version does not know are left out, and those that the file lacks get their defaults."""
    try:
        refuse_lookalike(path)
        data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        version = msgspec.json.decode(data, type=_Head).format
        if version != FORMAT:
            raise UsageError(f"{path} is in format {version}, and this opdiff reads format {FORMAT}; upgrade opdiff")
        run = msgspec.json.decode(data, type=Run)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not a run that opdiff saved: {error}") from None
    except RecursionError:
        raise UsageError(f"{path} is not a run that opdiff saved: it is nested too deeply") from None
    return replace(run, checks=[upgraded(result) for result in run.checks])
