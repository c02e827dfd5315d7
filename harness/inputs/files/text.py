"""Tensors that were printed: as lines of numbers, or as the JSON of trtexec's --exportOutput.

Each reader raises ValueError with the cause.
"""

from __future__ import annotations

import csv
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core import dtypes
from ...core.tensor import Array

MAX_BYTES = 512 << 20
_INTEGER = re.compile(r"[+-]?\d+")
_DECIMAL = re.compile(r"[+-]?(\d*)\.?(\d*)(?:[eE][+-]?\d+)?")
_NOT_FINITE = re.compile(r"[+-]?(?:nan(?:\(\w*\))?|inf(?:inity)?)", re.IGNORECASE)
_STRING_OR_NOT_FINITE = re.compile(rf'"(?:[^"\\]|\\.)*"|({_NOT_FINITE.pattern})', re.IGNORECASE)
_BRACKET_OR_COMMENT = re.compile(r"[\[\]]|(?:^|\s)#(?![A-Z/0]+(?:[!?,;]|$)).*")
"""A spreadsheet's #N/A is no comment."""
_WITH_A_DECIMAL_COMMA = re.compile(r"[+-]?\d+(,\d+)?([eE][+-]?\d+)?")
_NO_PAIR_OF_INTEGERS = re.compile(r"-0,|,0\d|,\d+[eE]|\s|^[^,]*$")
_BOOLEANS = {"true": "1", "false": "0"}
_FEWEST_DIGITS = 6
"""C and C++ print this many significant digits, and drop the zeros at their end."""
_SHOW_THE_DIGITS = 8
"""A text that was printed with fewer digits, as by %.3g, shows it by having this many numbers with all of them."""


@dataclass(frozen=True)
class Printed:
    """A tensor read from text, in int64 or float64. Text has no dtype, and shows only some digits of each value."""

    values: Array
    relative_rounding: float
    absolute_rounding: float
    digits: str
    """How many digits the text has, in words."""
    has_shape: bool = False
    as_one_column: Printed | None = None
    """The other reading of two columns of integers, in which the commas are decimal marks."""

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
    numbers = [found for word in words if (found := _DECIMAL.fullmatch(word))]
    decimals = {None if "e" in found[0].lower() else len(found[2]) for found in numbers}
    places = decimals.pop() if len(decimals) == 1 else None
    # One decimal is how Python prints a whole float, and it loses nothing there.
    if places is not None and places > 1:
        return Printed(values, 0.0, 0.5 * 10.0**-places, f"{places} decimals", has_shape)
    significant = _significant_digits(numbers)
    return Printed(values, 5 * 10.0**-significant, 0.0, f"{significant} digits", has_shape)


def _significant_digits(numbers: Sequence[re.Match[str]]) -> int:
    digits = [len((found[1] + found[2]).lstrip("0")) for found in numbers]
    most = max(digits, default=0)
    all_have_exponents = all(found[2] and "e" in found[0].lower() for found in numbers)
    is_shown = most > 2 and digits.count(most) >= _SHOW_THE_DIGITS
    return most if most and (all_have_exponents or is_shown) else max(most, _FEWEST_DIGITS)


def _may_have_decimal_commas(line: str) -> bool:
    return all(_WITH_A_DECIMAL_COMMA.fullmatch(word) or _NOT_FINITE.fullmatch(word) for word in line.split())


def _cells(line: str) -> list[str]:
    """A comma that does not end a cell is a decimal mark."""
    if ";" in line or ("\t" in line and not re.search(r",\s|,$", line)):
        cells = re.split(r"[;\t]", line)
    elif "," not in line:
        cells = line.split()
    else:
        cells = next(csv.reader([line], skipinitialspace=True)) if '"' in line else line.split(",")
    cells = [cell.strip().strip('"').replace(",", ".") for cell in cells]
    cells = [_BOOLEANS.get(cell.lower(), cell) for cell in cells]
    return cells if cells[-1] or len(cells) == 1 else cells[:-1]  # a loop prints its separator after the last value too


def _is_header(first_row: list[str], text: str) -> bool:
    """A header is names, or the numbers by which pandas names the columns of an array of floats."""
    counts_columns = len(first_row) > 1 and first_row == [str(column) for column in range(len(first_row))]
    return (counts_columns and "." in text) or (any(first_row) and not any(map(_is_number, first_row)))


def _data_lines(text: str) -> dict[int, str]:
    """The lines by their numbers, without brackets, `#` comments and a header row."""
    lines: dict[int, str] = {}
    for number, line in enumerate(text.replace("\u2212", "-").splitlines(), 1):
        content = _BRACKET_OR_COMMENT.sub(" ", line).strip()
        if content.strip(",; \t"):
            lines[number] = content
    if lines:
        first = next(iter(lines))
        header = _cells(lines[first])
        if not header[0] and len(header) > 1:
            raise ValueError(
                "its first column has no name, so it looks like an index; save it without, as index=False does"
            )
        if _is_header(header, text):
            del lines[first]
    if not lines:
        raise ValueError("it holds no numbers")
    return lines


def _grid(lines: Mapping[int, str], may_be_wrapped: bool) -> Printed:
    words, widths = [], set()
    for number, line in lines.items():
        row = _cells(line)
        for word in row:
            if not _is_number(word):
                raise ValueError(f"line {number} has {word[:40]!r} where a number should be")
            if word[0] == "0" and word[1:].isdecimal() and f",{word}" in line:
                raise ValueError(f"line {number} has ',{word[:40]}', so some commas are inside numbers; use semicolons")
        words += row
        widths.add(len(row))
    is_grid = not may_be_wrapped and len(lines) > 1 and len(widths) == 1 and widths != {1}
    return _printed(words, (len(lines), widths.pop()) if is_grid else (len(words),))


def table(text: str) -> Printed:
    """Rows of numbers between commas, semicolons or spaces."""
    lines = _data_lines(text)
    may_be_wrapped = "[" in text  # numpy breaks a long row over several lines
    if may_be_wrapped or "," not in text or not all(map(_may_have_decimal_commas, lines.values())):
        return _grid(lines, may_be_wrapped)
    with_points = _grid({number: line.replace(",", ".") for number, line in lines.items()}, may_be_wrapped)
    if any(map(_NO_PAIR_OF_INTEGERS.search, lines.values())):
        return with_points
    return replace(_grid(lines, may_be_wrapped), as_one_column=with_points)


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
