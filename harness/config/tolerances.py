"""tolerances.yaml: reading it, layering one file over another, and finding the numbers for a check."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from .. import dtypes
from . import patterns
from .yaml_file import Item, read, sections_of

TERMS = ("atol", "rtol", "stol")
Labels = str | tuple[str, ...] | None
"""A backend's label. A named backend also has that of the backend which it stands for."""
_SELECTORS = ("op", "backend", "dtype")


@dataclass(frozen=True)
class Tolerance:
    """|got - exact| <= atol + rtol * |exact| + stol * scale. `source` names the entries that set the numbers."""

    atol: float
    rtol: float
    stol: float
    source: str
    in_steps: bool = False
    """For a quantized dtype, whose scale is one quantization step: `steps` in the file is its stol."""

    def __str__(self) -> str:
        if self.in_steps:
            return f"{self.stol:.3g} steps from {self.source}"
        return f"atol {self.atol:.3g}, rtol {self.rtol:.3g}, stol {self.stol:.3g} from {self.source}"

    def same_numbers(self, other: Tolerance) -> bool:
        return replace(self, source="") == replace(other, source="")

    def __add__(self, other: Tolerance) -> Tolerance:
        """For two results that were both rounded."""
        source = f"twice {self.source}" if self == other else f"{self.source} plus {other.source}"
        return Tolerance(self.atol + other.atol, self.rtol + other.rtol, self.stol + other.stol, source, self.in_steps)


@dataclass(frozen=True)
class Entry:
    """A row of `dtypes`, or an override. An empty selector matches everything."""

    values: Mapping[str, float]
    where: str
    dtype: tuple[str, ...] = ()
    op: tuple[str, ...] = ()
    backend: tuple[str, ...] = ()
    reason: str = ""
    is_override: bool = False
    in_steps: bool = False

    def matches(self, op: str | None, backend: Labels, dtype: str) -> bool:
        labels = (backend,) if isinstance(backend, str) else backend or ()
        return (
            self.in_steps == (dtype in dtypes.QUANTIZED)
            and (not self.dtype or patterns.matches(self.dtype, dtype))
            and (not self.op or (op is not None and patterns.matches(self.op, op)))
            and (not self.backend or any(map(self._matches_backend, labels)))
        )

    def _matches_backend(self, label: str) -> bool:
        """`name` matches the backend with any options, and `name:key=value` where that option is among them."""
        name, _, options = label.partition(":")
        for pattern in self.backend:
            wanted_name, _, wanted = pattern.partition(":")
            has_options = all(
                any(patterns.matches((option,), given) for given in options.split(","))
                for option in wanted.split(",")
                if option
            )
            if patterns.matches((wanted_name,), name) and has_options:
                return True
        return False


class Tolerances:
    """Later entries win, term by term, and every entry of a later file comes after those of an earlier one."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries = list(entries)
        self._found: dict[tuple[str | None, Labels, str], Tolerance] = {}

    def find(self, op: str | None, backend: Labels, dtype: str) -> Tolerance:
        key = (op, backend, dtype)
        if key not in self._found:
            self._found[key] = self._resolve(*key)
        return self._found[key]

    def _resolve(self, op: str | None, backend: Labels, dtype: str) -> Tolerance:
        if not dtypes.has_tolerance(dtype):
            return Tolerance(0.0, 0.0, 0.0, "the rule that integers compare exactly")
        setters = {term: e for e in self.entries if e.matches(op, backend, dtype) for term in e.values}
        used = [entry for entry in reversed(self.entries) if any(entry is setter for setter in setters.values())]
        source = " over ".join(f"{e.where} ({'override' if e.is_override else 'dtypes.' + dtype})" for e in used)
        atol, rtol, stol = (setters[term].values[term] if term in setters else 0.0 for term in TERMS)
        return Tolerance(atol, rtol, stol, source or f"no entry for {dtype}", dtype in dtypes.QUANTIZED)


def _tolerant_dtype(name: str, item: Item) -> str:
    dtype = dtypes.parse(name, item.where)
    if not dtypes.has_tolerance(dtype):
        quantized = f"; the quantized dtype is q{dtype}" if f"q{dtype}" in dtypes.QUANTIZED else ""
        raise item.refuse(f"{dtype} always compares exactly and takes no tolerance{quantized}")
    return dtype


def _entry(fields: Mapping[str, Item], item: Item, dtype: tuple[str, ...]) -> Entry:
    values = {term: fields[term].amount(term) for term in TERMS if term in fields}
    in_steps = "steps" in fields
    if not values and not in_steps:
        raise item.refuse("the entry sets none of atol, rtol, stol and steps")
    if (values and in_steps) or any(
        (name in dtypes.QUANTIZED) != in_steps for name in dtype if not patterns.is_glob(name)
    ):
        raise item.refuse(f"{', '.join(dtypes.QUANTIZED)} take steps, and the other dtypes atol, rtol and stol")
    return Entry(values or {"stol": fields["steps"].amount("steps")}, item.where, dtype, in_steps=in_steps)


def _override(item: Item) -> Entry:
    fields = item.mapping([*_SELECTORS, *TERMS, "steps", "reason"])
    op, backend, dtype = (fields[key].texts() if key in fields else () for key in _SELECTORS)
    dtype = tuple(name.lower() if patterns.is_glob(name) else _tolerant_dtype(name, fields["dtype"]) for name in dtype)
    reason = fields["reason"].text() if "reason" in fields else ""
    return replace(_entry(fields, item, dtype), op=op, backend=backend, reason=reason, is_override=True)


def entries_in(document: Item) -> list[Entry]:
    sections = sections_of(document, ("dtypes", "overrides"))
    rows: dict[str, Entry] = {}
    for name, item in (sections["dtypes"].mapping() if "dtypes" in sections else {}).items():
        dtype = _tolerant_dtype(name, item)
        if dtype in rows:
            raise item.refuse(f"{name} is {dtype}, which already has a row at {rows[dtype].where}")
        rows[dtype] = _entry(item.mapping([*TERMS, "steps"]), item, (dtype,))
    overrides = sections["overrides"].sequence() if "overrides" in sections else []
    return [*rows.values(), *map(_override, overrides)]


def load(paths: Iterable[Path]) -> Tolerances:
    return Tolerances(entry for path in paths for entry in entries_in(read(path)))
