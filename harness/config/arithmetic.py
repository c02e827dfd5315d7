"""The section `arithmetic` of tolerances.yaml: for each name, what a device does with each float dtype."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ..core import dtypes
from ..core.arithmetic import (
    FORMULAS,
    FUNCTIONS,
    GPUS,
    TF32,
    Arithmetic,
    Factors,
    FunctionAccuracy,
    Sums,
    TensorCore,
    eps_of,
)
from ..core.errors import unknown
from ..core.tolerance import DeviceLimits
from .yaml_file import Item

_FACTS = (
    "computes_in",
    "multiplies_in",
    "sums_in",
    "sum_ulps",
    "casts",
    "subnormals",
    "special_values",
    "functions",
    "tensor_cores",
    "factors",
)
_KINDS_OF_FACTORS = [kind.value for kind in Factors]
_BY_FORMULA = "formula"
_TERMS = ("ulps", "ulps_per_unit", "absolute")


def _choice(item: Item, what: str, valid: Collection[str]) -> str:
    if item.text().lower() not in valid:
        raise unknown(what, item.text(), valid, item.where)
    return item.text().lower()


def _narrow_type(item: Item, dtype: str, valid: Sequence[str] = dtypes.FLOATS) -> str | None:
    """The type that the item names, or None if it is finer than `dtype` and so adds no error."""
    name = TF32 if item.text().lower() == TF32 else dtypes.parse(item.text(), item.where)
    if name not in valid:
        raise unknown("type", item.text(), valid, item.where)
    return name if eps_of(name) >= eps_of(dtype) else None


def _accumulators(item: Item) -> dict[Sums, str]:
    """One type for every sum, or a type for each kind."""
    kinds = [kind.value for kind in Sums]
    by_kind = item.mapping(kinds) if isinstance(item.value, dict) else dict.fromkeys(kinds, item)
    types = {Sums(kind): _narrow_type(one, "float32") for kind, one in by_kind.items()}
    return {kind: name for kind, name in types.items() if name in dtypes.HALVES}  # float32 is what `stol` assumes


def _tensor_core(item: Item) -> TensorCore:
    fields = item.mapping(("block", "bits", "moved_every"), required=("block", "bits"))
    for key, one in fields.items():
        if one.amount(key) < 1:
            raise one.refuse(f"{key} must be 1 at least")
    return TensorCore(**{key: one.amount(key) for key, one in fields.items()})


def _accuracy(function: str, item: Item) -> FunctionAccuracy:
    fields = item.mapping((*_TERMS, "within"))
    ulps, ulps_per_unit, absolute = (fields[term].amount(term) if term in fields else 0.0 for term in _TERMS)
    if "within" not in fields:
        return FunctionAccuracy(function, ulps, ulps_per_unit, absolute)
    try:
        low, high = map(float, fields["within"].texts())
    except ValueError:
        raise fields["within"].refuse("within takes two numbers, such as [0.5, 2]") from None
    if not low < high:
        raise fields["within"].refuse("within takes its lower end first")
    return FunctionAccuracy(function, ulps, ulps_per_unit, absolute, (low, high))


def _with_functions(arithmetic: Arithmetic, item: Item) -> Arithmetic:
    accuracies: list[FunctionAccuracy] = []
    formulas = set()
    for function, stated in item.mapping((*FUNCTIONS, *FORMULAS)).items():
        if function in FORMULAS:
            _choice(stated, f"accuracy of {function}", (_BY_FORMULA,))
            formulas.add(function)
        else:
            ranges = stated.sequence() if isinstance(stated.value, list) else [stated]
            accuracies += [_accuracy(function, one) for one in ranges]
    return replace(
        arithmetic, accuracies=(*accuracies, *arithmetic.accuracies), formulas=arithmetic.formulas | formulas
    )


def _with_facts(arithmetic: Arithmetic, facts: Mapping[str, Item], limits: DeviceLimits) -> Arithmetic:
    dtype = arithmetic.dtype
    if "computes_in" in facts:
        name = _narrow_type(facts["computes_in"], dtype)
        is_plain_float32 = name == dtype == "float32"  # `stol` already allows for those steps
        if name and not is_plain_float32:
            arithmetic = replace(arithmetic, computes_in=name, step_ulps=limits.step_ulps)
    if "multiplies_in" in facts:
        name = _narrow_type(facts["multiplies_in"], dtype, (TF32, *dtypes.FLOATS))
        arithmetic = replace(arithmetic, multiplies_in=name if name and eps_of(name) > eps_of(dtype) else None)
    if "sum_ulps" in facts and "sums_in" not in facts:
        raise facts["sum_ulps"].refuse("sum_ulps has no effect without sums_in beside it")
    if "sums_in" in facts and (accumulators := _accumulators(facts["sums_in"])):
        sums_in = tuple((dict(arithmetic.sums_in) | accumulators).items())
        sum_ulps = facts["sum_ulps"].amount("sum_ulps") if "sum_ulps" in facts else limits.sum_ulps
        arithmetic = replace(arithmetic, sums_in=sums_in, sum_ulps=max(sum_ulps, arithmetic.sum_ulps))
    if "tensor_cores" in facts and dtype != "float64":
        stated = facts["tensor_cores"].mapping(_KINDS_OF_FACTORS)
        cores = dict(arithmetic.tensor_cores) | {Factors(kind): _tensor_core(one) for kind, one in stated.items()}
        arithmetic = replace(arithmetic, tensor_cores=tuple(cores.items()))
    if "factors" in facts:
        arithmetic = replace(
            arithmetic, factors=Factors(_choice(facts["factors"], "kind of factors", _KINDS_OF_FACTORS))
        )
    if "casts" in facts:
        to_nearest = _choice(facts["casts"], "value of casts", ("nearest", "up-or-down")) == "nearest"
        arithmetic = replace(arithmetic, casts_to_nearest=to_nearest)
    if "subnormals" in facts:
        is_flushed = _choice(facts["subnormals"], "value of subnormals", ("flushed", "kept")) == "flushed"
        arithmetic = replace(arithmetic, flushes_subnormals=is_flushed)
    if "special_values" in facts:
        has_them = _choice(facts["special_values"], "value of special_values", ("none", "ieee")) == "ieee"
        arithmetic = replace(arithmetic, has_special_values=has_them)
    return _with_functions(arithmetic, facts["functions"]) if "functions" in facts else arithmetic


class Arithmetics:
    """Every declared arithmetic. An entry in a later file replaces the one of the same name."""

    def __init__(self, sections: Iterable[Item], limits: DeviceLimits) -> None:
        self._limits = limits
        self._entries = {name: item for section in sections for name, item in section.mapping().items()}
        self._found: dict[tuple[tuple[str, ...], str], Arithmetic] = {}
        for name in self._entries:  # so that a mistake stops the run at its start
            for dtype in dtypes.ALL_FLOATS:
                self.find((name,), dtype)

    @property
    def names(self) -> list[str]:
        return list(self._entries)

    def check(self, names: Iterable[str], where: str = "") -> None:
        for name in names:
            if name not in self._entries:
                raise unknown("arithmetic", name, self._entries, where)

    def find(self, names: tuple[str, ...], dtype: str) -> Arithmetic:
        """What the named ones do together to tensors of this dtype. The quantized dtypes have none."""
        if (names, dtype) not in self._found:
            self.check(names)
            arithmetic, in_float32 = self._merged(names, dtype), self._merged(names, "float32")
            if dtype in dtypes.INTEGERS:  # an op on integers may give floats
                arithmetic = replace(
                    arithmetic,
                    has_special_values=in_float32.has_special_values,
                    casts_to_nearest=in_float32.casts_to_nearest,
                )
            if dtype not in dtypes.QUANTIZED:
                arithmetic = replace(arithmetic, holds_float32_in=in_float32.narrows_to)
            self._found[names, dtype] = arithmetic
        return self._found[names, dtype]

    def _merged(self, names: Iterable[str], dtype: str) -> Arithmetic:
        arithmetic = Arithmetic(dtype)
        if dtype not in dtypes.ALL_FLOATS:
            return arithmetic
        for name in sorted(names, key=lambda name: name not in GPUS):  # the others refine a GPU's
            fields = self._entries[name].mapping(("source", *_FACTS, *dtypes.ALL_FLOATS))
            arithmetic = _with_facts(arithmetic, fields, self._limits)
            if dtype in fields:
                arithmetic = _with_facts(arithmetic, fields[dtype].mapping(_FACTS), self._limits)
        return arithmetic
