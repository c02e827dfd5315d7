"""tolerances.yaml: reading it, layering one file over another, and finding the numbers for a check."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from ..core import dtypes
from ..core.arithmetic import Arithmetic
from ..core.tolerance import (
    TERMS,
    DeviceLimits,
    GenerationLimits,
    KernelLimits,
    ModelLimits,
    SubjectLimits,
    Tolerance,
    UnknownOpLimits,
)
from . import patterns
from .arithmetic import Arithmetics
from .yaml_file import Item, read, sections_of

Labels = str | tuple[str, ...] | None
"""A backend's label. A named backend also has that of the backend which it stands for."""
Limits = TypeVar("Limits", ModelLimits, KernelLimits, GenerationLimits, UnknownOpLimits, DeviceLimits)
_SECTIONS = ("dtypes", "overrides", "arithmetic", "devices", "models", "kernels", "generation", "unknown_op")
_LARGEST = {"runs": 1000, "most_runs": 1000, "quantile": 1, "chance": 1, "noisier_share": 1}
_AT_LEAST_ONE = ("runs", "most_runs", "gain", "spreads", "repeats", "race_repeats", "largest_in_spreads", "least_gap")
_SELECTORS = ("op", "backend", "format", "dtype")


def _each(backend: Labels) -> tuple[str, ...]:
    return (backend,) if isinstance(backend, str) else backend or ()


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
    is_bundled: bool = False
    format: tuple[str, ...] = ()

    def matches(self, op: str | None, backend: Labels, dtype: str) -> bool:
        return (
            self.in_steps == (dtype in dtypes.QUANTIZED)
            and (not self.dtype or patterns.matches(self.dtype, dtype))
            and (not self.op or (op is not None and patterns.matches(self.op, op)))
            and (not self.backend or any(map(self._matches_backend, _each(backend))))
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


@dataclass
class Tolerances:
    """Later entries win, term by term, and every entry of a later file comes after those of an earlier one."""

    entries: Sequence[Entry]
    limits: SubjectLimits
    arithmetics: Arithmetics
    format_of: Callable[[str], str | None] = lambda label: None
    """The format that the backend of a label takes, if that backend is known."""
    _found: dict[tuple[str | None, Labels, str, str | None], Tolerance] = field(default_factory=dict, init=False)

    def bias_limits(self, arithmetic: Arithmetic) -> KernelLimits | None:
        """How far errors may lean to one side. None if the arithmetic lets honest ones do so."""
        return self.limits.kernels if arithmetic.rounds_without_bias else None

    def find(self, op: str | None, backend: Labels, dtype: str, narrowed_from: str | None = None) -> Tolerance:
        """`narrowed_from` is the graph's dtype where the device computes in `dtype` instead.

        The overrides that name both that dtype and the backend itself, without a glob, then apply too.
        """
        key = (op, backend, dtype, narrowed_from)
        if key not in self._found:
            self._found[key] = self._resolve(*key)
        return self._found[key]

    def _resolve(self, op: str | None, backend: Labels, dtype: str, narrowed_from: str | None) -> Tolerance:
        if not dtypes.has_tolerance(dtype):
            return Tolerance(0.0, 0.0, 0.0, "the rule that integers compare exactly")
        if dtype.startswith("float8_"):
            limits = dtypes.limits(dtype)
            return Tolerance(limits.smallest_subnormal / 2, limits.eps / 2, 0.0, "the rule that float8 is rounded once")
        formats = {self.format_of(label) for label in _each(backend)}

        def applies(entry: Entry) -> bool:
            if entry.format and formats.isdisjoint(entry.format):
                return False
            by_name = replace(entry, backend=tuple(one for one in entry.backend if not patterns.is_glob(one)))
            is_for_the_graph = bool(by_name.backend and narrowed_from and by_name.matches(op, backend, narrowed_from))
            return is_for_the_graph or entry.matches(op, backend, dtype)

        matching = list(filter(applies, self.entries))
        tolerance = _layered(matching, dtype)
        bundled = _layered([entry for entry in matching if entry.is_bundled], dtype)
        return replace(tolerance, loosened=any(getattr(tolerance, term) > getattr(bundled, term) for term in TERMS))


def _layered(entries: Sequence[Entry], dtype: str) -> Tolerance:
    setters = {term: entry for entry in entries for term in entry.values}
    used = [entry for entry in reversed(entries) if any(entry is setter for setter in setters.values())]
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
    named_dtypes = [name for name in dtype if not patterns.is_glob(name)]
    terms_fit_dtypes = all((name in dtypes.QUANTIZED) == in_steps for name in named_dtypes)
    if (values and in_steps) or not terms_fit_dtypes:
        raise item.refuse(f"{', '.join(dtypes.QUANTIZED)} take steps, and the other dtypes atol, rtol and stol")
    return Entry(values or {"stol": fields["steps"].amount("steps")}, item.where, dtype, in_steps=in_steps)


def _override(item: Item) -> Entry:
    fields = item.mapping([*_SELECTORS, *TERMS, "steps", "reason"])
    op, backend, formats, dtype = (fields[key].texts() if key in fields else () for key in _SELECTORS)
    dtype = tuple(name.lower() if patterns.is_glob(name) else _tolerant_dtype(name, fields["dtype"]) for name in dtype)
    reason = fields["reason"].text() if "reason" in fields else ""
    return replace(_entry(fields, item, dtype), op=op, backend=backend, format=formats, reason=reason, is_override=True)


def entries_in(document: Item) -> list[Entry]:
    sections = sections_of(document, _SECTIONS)
    rows: dict[str, Entry] = {}
    for name, item in sections["dtypes"].mapping().items():
        dtype = _tolerant_dtype(name, item)
        if dtype in rows:
            raise item.refuse(f"{name} is {dtype}, which already has a row at {rows[dtype].where}")
        rows[dtype] = _entry(item.mapping([*TERMS, "steps"]), item, (dtype,))
    return [*rows.values(), *map(_override, sections["overrides"].sequence())]


def _section(documents: Sequence[Item], name: str, kind: type[Limits]) -> Limits:
    """A section of plain numbers. A later file replaces them one by one."""
    keys = [one.name for one in dataclasses.fields(kind)]
    numbers: dict[str, float] = {}
    for document in documents:
        for key, item in sections_of(document, _SECTIONS)[name].mapping(keys).items():
            numbers[key] = item.amount(key)
            if numbers[key] > _LARGEST.get(key, math.inf):
                raise item.refuse(f"{key} may be {_LARGEST[key]} at most")
            if key in _AT_LEAST_ONE and numbers[key] < 1:
                raise item.refuse(f"{key} must be 1 at least")
    return kind(**numbers)


def load(paths: Iterable[Path]) -> Tolerances:
    """The first path is that of the bundled file."""
    documents = [read(path) for path in paths]
    entries = [replace(entry, is_bundled=True) for entry in entries_in(documents[0])]
    entries += [entry for document in documents[1:] for entry in entries_in(document)]
    limits = SubjectLimits(
        models=_section(documents, "models", ModelLimits),
        kernels=_section(documents, "kernels", KernelLimits),
        generation=_section(documents, "generation", GenerationLimits),
        unknown_op=_section(documents, "unknown_op", UnknownOpLimits),
    )
    declared = [sections_of(document, _SECTIONS)["arithmetic"] for document in documents]
    return Tolerances(entries, limits, Arithmetics(declared, _section(documents, "devices", DeviceLimits)))
