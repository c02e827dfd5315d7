"""A case: one op's reference, the variants to build, and a builder for each format."""

from __future__ import annotations

import copy
import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np

from .. import inputs
from ..core import dtypes as dtype_names
from ..core.errors import UsageError, unknown
from ..inputs import InputClass, Operand

Library: TypeAlias = Any
"""What a builder is handed first: torch, tf, or the ONNX op builder."""
Value: TypeAlias = Any
"""A tensor of that library."""
Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


def _checked_name(kind: str, name: str) -> str:
    # Names become parts of check ids, which are typed into shells, globs and pytest's -k.
    if not re.fullmatch(r"\w[\w-]*", name):
        raise UsageError(f"the {kind} name {name!r} may hold only letters, digits, '_' and '-'")
    return name


class Variant:
    """One graph to build. Keywords that are operands go to builders by position, and the others by keyword."""

    def __init__(self, name: str, /, **arguments: Any) -> None:
        self.name = _checked_name("variant", name)
        self.operands = {key: value for key, value in arguments.items() if isinstance(value, Operand)}
        self.attributes = {key: value for key, value in arguments.items() if key not in self.operands}
        self.classes: tuple[InputClass, ...] = ()
        self.dtypes: tuple[str, ...] = ()
        self.quick = True
        self.is_a_size = False
        self.lacking: tuple[str, ...] = ()

    def changed(self, **changes: Any) -> Variant:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def full(self) -> Variant:
        """Leave this variant out of the quick suite."""
        return self.changed(quick=False)

    def size(self) -> Variant:
        """Mark it as one that is there for its shapes.

        It has only the case's first input class, and in the quick suite one dtype. A kernel gets it in any suite.
        """
        return self.changed(is_a_size=True)

    def on(self, *classes: InputClass) -> Variant:
        """Run it on these input classes instead of the case's."""
        return self.changed(classes=classes)

    def without(self, *formats: str) -> Variant:
        """Leave it out of formats that cannot express it."""
        return self.changed(lacking=formats)

    def only(self, *dtypes: str) -> Variant:
        """Build it in these dtypes instead of the case's."""
        return self.changed(dtypes=tuple(map(dtype_names.parse, dtypes)))


def _allows(limit: object, value: object) -> bool:
    """A limit is a test of an attribute's value, a list of values, or one value."""
    if callable(limit):
        return bool(limit(value))
    if isinstance(limit, list):
        return value in limit
    return bool(value == limit)


@dataclass(frozen=True)
class Invariant:
    text: str
    holds: Callable[[Any, Variant], Any]
    output: int


class Format:
    """Registers a case's builders for one format: `@case.onnx`, or `@case.onnx(mode="linear")` for some variants."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self.builders: list[tuple[Function, Mapping[str, Any]]] = []
        """Each with the limits of its attributes."""

    @overload
    def __call__(self, function: F, /, **limits: Any) -> F: ...
    @overload
    def __call__(self, /, **limits: Any) -> Callable[[F], F]: ...
    def __call__(self, function: Function | None = None, /, **limits: Any) -> Any:
        attributes = {name for variant in self._case.variants for name in variant.attributes}
        for name in limits.keys() - attributes:
            raise unknown("attribute", name, sorted(attributes), self._case.name)

        def register(function: F) -> F:
            self.builders.append((function, limits))
            return function

        return register(function) if function else register


class Case:
    """An op. Each further keyword lists an attribute's values, or maps names to them, and multiplies the variants."""

    def __init__(
        self,
        name: str,
        reference: Function,
        variants: Iterable[Variant],
        classes: Sequence[InputClass] = inputs.ORDINARY,
        dtypes: Sequence[str] = dtype_names.FLOATS,
        **attributes: Sequence[Any] | Mapping[str, Any],
    ) -> None:
        self.name = self._checked(name)
        self.reference = reference
        self.variants = [
            variant.changed(
                classes=variant.classes or tuple(classes[:1] if variant.is_a_size else classes),
                dtypes=variant.dtypes or tuple(map(dtype_names.parse, dtypes)),
            )
            for variant in _multiplied(list(variants), attributes)
        ]
        _refuse_duplicates(f"{name} has two variants", [variant.name for variant in self.variants])
        for variant in self.variants:
            names = [_checked_name("input class", input_class.name) for input_class in variant.classes]
            _refuse_duplicates(f"{name}/{variant.name} has two input classes", names)
        self.formats: dict[str, Format] = {}
        self.torch = self.format("torch")
        self.onnx = self.format("onnx")
        self.tensorflow = self.format("tensorflow")
        self.tensorrt = self.format("tensorrt")
        self.tensorrt_llm = self.format("tensorrt_llm")
        self.tensorrt_llm_torch = self.format("tensorrt_llm_torch")
        self.invariants: list[Invariant] = []
        self.faults: dict[str, Function] = {}
        # Set when the case is found, so that a worker can load the same one.
        self.source = ""
        self.summary = ""

    @staticmethod
    def _checked(name: str) -> str:
        return _checked_name("case", name)

    @property
    def is_bundled(self) -> bool:
        return self.source.startswith("opdiff.cases.")

    @property
    def dtypes(self) -> list[str]:
        return list(dict.fromkeys(dtype for variant in self.variants for dtype in variant.dtypes))

    def format(self, name: str) -> Format:
        return self.formats.setdefault(name, Format(self))

    def builder(self, format_name: str, variant: Variant) -> Function | None:
        """The first builder that covers the variant."""
        if format_name not in self.formats or format_name in variant.lacking:
            return None
        for function, limits in self.formats[format_name].builders:
            if all(_allows(limit, variant.attributes.get(name)) for name, limit in limits.items()):
                return function
        return None

    def variant(self, name: str) -> Variant:
        for variant in self.variants:
            if variant.name == name:
                return variant
        raise unknown(f"variant of {self.name}", name, [variant.name for variant in self.variants])

    def must_hold(self, text: str, holds: Callable[[Any, Variant], Any], output: int = 0) -> None:
        """State what is true of every element of any output. `holds` gets it as a numpy array, and the variant."""
        self.invariants.append(Invariant(text, holds, output))

    def grow(self, name: str, like: str | None = None, on: Sequence[InputClass] = (), **changes: Any) -> None:
        """Add a size: a variant like the named one, or the first. Only the case's first size is in the quick suite.

        Each keyword gives an operand another shape or a new `Operand`, or an attribute another value. `on` has the
        input classes to run besides the first.
        """
        original = self.variant(like) if like else self.variants[0]
        operands, attributes = dict(original.operands), dict(original.attributes)
        for key, value in changes.items():
            if key in operands:
                operands[key] = value if isinstance(value, Operand) else replace(operands[key], shape=tuple(value))
            elif key in attributes:
                attributes[key] = value
            else:
                raise unknown("operand or attribute", key, [*operands, *attributes], self.name)
        grown = original.size().on(original.classes[0], *on)
        is_first = not any(variant.is_a_size for variant in self.variants)
        self.variants.append(
            grown.changed(name=_checked_name("variant", name), operands=operands, attributes=attributes, quick=is_first)
        )
        _refuse_duplicates(f"{self.name} has two variants", [variant.name for variant in self.variants])

    def quantize(self, *names: str) -> None:
        """Also check these variants, or the first, as quantized graphs."""
        for variant in [self.variant(name) for name in names] or self.variants[:1]:
            quantized = variant.on(*inputs.CALIBRATED, inputs.extremes).only(*dtype_names.QUANTIZED).full()
            self.variants.append(quantized.changed(name=f"{variant.name}-quantized"))

    def fault(self, function: F) -> F:
        """Register a mistake that people make in this op, as a torch builder. It gets float64 tensors."""
        self.faults[function.__name__] = function
        return function


def _refuse_duplicates(what: str, names: list[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"{what} named {name!r}")


def _labelled(values: Sequence[Any] | Mapping[str, Any]) -> list[tuple[str, Any]]:
    """An attribute's values, each after the word that stands for it in a variant's name."""
    if isinstance(values, Mapping):
        return list(values.items())
    return [(re.sub(r"\W", "_", str(value)), value) for value in values]


def _multiplied(variants: list[Variant], grid: Mapping[str, Sequence[Any] | Mapping[str, Any]]) -> list[Variant]:
    axes = [_labelled(values) for values in grid.values()]
    return [
        variant.changed(
            name="-".join([*(label for label, _ in choice), variant.name]),
            attributes={**variant.attributes, **{key: value for key, (_, value) in zip(grid, choice)}},
        )
        for choice in itertools.product(*axes)
        for variant in variants
    ]


@lru_cache(maxsize=1024)
def has_parameter(function: Function, name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except ValueError:  # torch's builtins have no signature
        return False


def attributes_in(variant: Variant, dtype: str) -> Mapping[str, Any]:
    """ONNX and TensorFlow store a float attribute as float32. Only float64 can tell, so there it is rounded first."""
    if dtype != "float64":
        return variant.attributes
    return {key: float(np.float32(v)) if isinstance(v, float) else v for key, v in variant.attributes.items()}


def keywords_for(function: Function, variant: Variant, dtype: str) -> Mapping[str, Any]:
    """The variant's attributes, and the name of the dtype under test if the function has a `dtype` parameter."""
    attributes = attributes_in(variant, dtype)
    return {**attributes, "dtype": dtype} if has_parameter(function, "dtype") else attributes
