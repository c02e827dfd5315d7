"""Tensors that were printed: as lines of numbers, or as the JSON of trtexec's --exportOutput.

Each reader raises ValueError with the cause.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core import dtypes
from ..core.tensor import Array

MAX_BYTES = 512 << 20
_INTEGER = re.compile(r"[+-]?\d+")
_DECIMAL = re.compile(r"[+-]?(\d*)\.?(\d*)(?:[eE][+-]?\d+)?")
_NOT_FINITE = re.compile(r"[+-]?(?:nan(?:\(\w*\))?|inf(?:inity)?)", re.IGNORECASE)
_STRING_OR_NOT_FINITE = re.compile(rf'"(?:[^"\\]|\\.)*"|({_NOT_FINITE.pattern})', re.IGNORECASE)
_BRACKET_OR_COMMENT = re.compile(r"[\[\]]|(?:^|\s)#(?![A-Z/0]+(?:[!?,;]|$)).*")
"""A spreadsheet's #N/A is no comment."""
_BOOLEANS = {"true": "1", "false": "0"}
_FEWEST_DIGITS = 6
"""C and C++ print this many significant digits, and drop the zeros at their end."""


@dataclass(frozen=True)
class Printed:
    """A tensor read from text, in int64 or float64. Text has no dtype, and shows only some digits of each value."""

    values: Array
    relative_rounding: float
    absolute_rounding: float
    digits: str
    """How many digits the text has, in words."""
    has_shape: bool = False

    def stored_as(self, dtype: str) -> Array:
        cast = dtypes.cast(self.values, dtype)
        if not dtypes.is_float(dtype) and not np.array_equal(cast, self.values):
            raise ValueError(f"it holds {self.values[cast != self.values].flat[0]}, which is no {dtype}")
        return cast

    @property
    def likely_dtype(self) -> str:
        """float32, unless the digits show that the values are not float32 numbers."""
        if self.values.dtype.kind == "i":
            return "int64"
        rounding = self.absolute_rounding + self.relative_rounding * np.abs(self.values)
        with np.errstate(invalid="ignore"):
            moved = np.abs(dtypes.cast(self.values, "float32") - self.values) > 2 * rounding
        return "float64" if moved.any() else "float32"


def _is_number(word: str) -> bool:
    found = _DECIMAL.fullmatch(word)
    return bool(found and (found[1] or found[2])) or bool(_NOT_FINITE.fullmatch(word))


def _printed(words: Sequence[str], shape: Sequence[int], has_shape: bool = False) -> Printed:
    if all(map(_INTEGER.fullmatch, words)):
        integers = [int(word) for word in words]
        if max(map(abs, integers), default=0) < 2**63:
            return Printed(np.array(integers, np.int64).reshape(shape), 0.0, 0.0, "", has_shape)
    values = np.array([float(word.partition("(")[0]) for word in words]).reshape(shape)
    significant, decimals = _FEWEST_DIGITS, set()
    for word in words:
        if found := _DECIMAL.fullmatch(word):
            significant = max(significant, len((found[1] + found[2]).lstrip("0")))
            decimals.add(None if "e" in word.lower() else len(found[2]))
    places = decimals.pop() if len(decimals) == 1 else None
    # One decimal is how Python prints a whole float, and it loses nothing there.
    if places is not None and places > 1:
        return Printed(values, 0.0, 0.5 * 10.0**-places, f"{places} decimals", has_shape)
    return Printed(values, 5 * 10.0**-significant, 0.0, f"{significant} digits", has_shape)


def _cells(line: str) -> list[str]:
    if ";" in line or ("\t" in line and not re.search(r",\s|,$", line)):  # then a comma is a decimal mark
        cells = [cell.replace(",", ".") for cell in re.split(r"[;\t]", line)]
    else:
        cells = line.split(",") if "," in line else line.split()
    cells = [cell.strip().strip('"').replace("\u2212", "-") for cell in cells]
    cells = [_BOOLEANS.get(cell.lower(), cell) for cell in cells]
    return cells if cells[-1] else cells[:-1]  # a loop prints its separator after the last value too


def _is_header(first_row: list[str], text: str) -> bool:
    """A header is names, or the numbers by which pandas names the columns of an array of floats."""
    counts_columns = len(first_row) > 1 and first_row == [str(column) for column in range(len(first_row))]
    return (counts_columns and "." in text) or not any(map(_is_number, first_row))


def table(text: str) -> Printed:
    """Rows of numbers between commas, semicolons or spaces. Brackets, `#` comments and a header row are skipped."""
    rows: dict[int, list[str]] = {}
    for number, line in enumerate(text.splitlines(), 1):
        content = _BRACKET_OR_COMMENT.sub(" ", line).strip()
        if content.strip(",; \t"):
            rows[number] = _cells(content)
    header = next(iter(rows.values()), None)
    if header is not None and _is_header(header, text):
        del rows[next(iter(rows))]
    if header is not None and not header[0]:
        raise ValueError(
            "its first column has no name, so it looks like an index; save it without, as index=False does"
        )
    for number, row in rows.items():
        for word in row:
            if not _is_number(word):
                raise ValueError(f"line {number} has {word[:40]!r} where a number should be")
    if not rows:
        raise ValueError("it holds no numbers")
    words = [word for row in rows.values() for word in row]
    widths = {len(row) for row in rows.values()}
    may_be_wrapped = "[" in text  # numpy breaks a long row over several lines
    is_grid = not may_be_wrapped and len(rows) > 1 and len(widths) == 1 and widths != {1}
    return _printed(words, (len(rows), widths.pop()) if is_grid else (len(words),))


def is_trtexec_output(head: bytes) -> bool:
    return re.match(rb'\W*\[\s*\{\s*"(name|dimensions|values)"\s*:\s*["\[]', head) is not None


def trtexec_output(text: str) -> dict[str, Printed]:
    """trtexec writes nan and inf as C++ prints them, which is not JSON."""
    quoted = _STRING_OR_NOT_FINITE.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], text)
    try:
        entries = json.loads(quoted, parse_float=str, parse_int=str)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is truncated, or not JSON: {error}") from None
    tensors = {}
    try:
        for entry in entries:
            name, words = str(entry["name"]), entry["values"]
            shape = [int(length) for length in re.findall(r"\d+", entry["dimensions"])]
            if name in tensors:
                raise ValueError(f"it has two outputs named {name!r}")
            if math.prod(shape) != len(words) or not all(map(_is_number, words)):
                raise ValueError(f"{name!r} does not hold the {math.prod(shape)} numbers of its dimensions")
            tensors[name] = _printed(words, shape, has_shape=True)
    except (KeyError, TypeError):
        raise ValueError("it is not what trtexec's --exportOutput writes") from None
    return tensors
