"""`opdiff.assert_close`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ...config import project
from ...config import tolerances as tolerance_files
from ...config.tolerances import Tolerances
from ...core import dtypes
from ...core.arithmetic import GPUS, IEEE
from ...core.errors import UsageError
from ...core.tensor import Array, Tensor
from ...core.text import printable
from ...core.tolerance import UnknownOpLimits
from ...core.verdicts import Symptom
from ...diagnosis import patterns, reading
from ...judge import unknown_op, unknown_products
from ...judge.assessment import assess
from ...judge.elements import measure
from ...judge.outputs import Comparison, Context, Defect
from ...worker.torch_tensors import dtype_name, from_torch, to_torch
from .arguments import names_in

_BLOCK = 1 << 16
_COARSEST_GPU = "ampere"
_AS_ON_TENSOR_CORES = (
    "it is too near zero, as a long sum is on a GPU's tensor cores; if it comes from one, name that, "
    "as in arithmetic='hopper'"
)


@lru_cache(maxsize=8)
def _loaded(stamped: tuple[tuple[Path, bytes], ...]) -> Tolerances:
    """Each path comes with its file's contents, so that an edited file is loaded again."""
    return tolerance_files.load(path for path, _ in stamped)


def _tolerances(named: str | Path | None) -> Tolerances:
    paths = project.layers("tolerances", [Path(named)] if named else [])
    return _loaded(tuple((path, path.read_bytes() if path.is_file() else b"") for path in paths))


def _is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _array(tensor: Any) -> Array:
    if _is_torch(tensor):
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
        tensor = tensor.numpy(force=True) if tensor.is_complex() else dtypes.from_wire(from_torch(tensor))
    array = np.asarray(tensor)
    if array.dtype.kind not in "biuc" and not dtypes.is_float(array.dtype.name):
        raise TypeError(f"cannot compare a {type(tensor).__name__} of dtype {array.dtype}")
    return array


def _dtype_name(tensor: Any) -> str:
    return dtype_name(tensor) if _is_torch(tensor) else _array(tensor).dtype.name


def _is_infinite(values: Any) -> Any:
    return values.isinf() if _is_torch(values) else np.isinf(values)


def _holds_only(tensor: Any, test: Callable[[Any], Any]) -> bool:
    """Whether every element meets the test. The first is tried alone, which spares reading most tensors."""
    return bool(test(tensor[(0,) * tensor.ndim])) and bool(test(tensor).all())


def _named_parts(value: Any) -> Any:
    """A dataclass as a dictionary, and anything else as it is."""
    if not is_dataclass(value) or isinstance(value, (type, Mapping)):
        return value
    return {one.name: getattr(value, one.name) for one in fields(value)}


def _is_group(value: Any) -> bool:
    """A list of tensors, as opposed to a tensor written as a list of numbers."""
    return isinstance(value, (list, tuple)) and any(
        item is None or hasattr(item, "dtype") or isinstance(_named_parts(item), Mapping) or _is_group(item)
        for item in value
    )


def _pairs(actual: Any, expected: Any, path: str = "") -> Iterator[tuple[str, Any, Any] | Comparison]:
    """Each two tensors with their label, or what keeps two parts from being paired."""
    own_names, names = (set(getattr(side, "_fields", ())) for side in (actual, expected))
    if names and names == own_names:
        actual, expected = actual._asdict(), expected._asdict()
    actual, expected = _named_parts(actual), _named_parts(expected)
    label, sides = f"{path}: " if path else "", (actual, expected)
    keys: Sequence[Any] = ()
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        keys = list(expected)
        problem = f"outputs {list(actual)}, expected {keys}" if actual.keys() != expected.keys() else ""
    elif all(isinstance(side, (list, tuple)) for side in sides) and any(map(_is_group, sides)):
        keys = range(len(expected))
        problem = f"{len(actual)} outputs, expected {len(expected)}" if len(actual) != len(expected) else ""
    elif any(side is None or isinstance(side, Mapping) or _is_group(side) for side in sides):
        problem = "" if actual is expected else f"a {type(actual).__name__}, expected a {type(expected).__name__}"
    else:
        yield label, actual, expected
        return
    if problem:
        yield Comparison(label, Defect(Symptom.OUTPUTS, problem))
        return
    for key in keys:
        yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")


def _as_pairs_of_reals(array: Array) -> Array:
    return np.stack([array.real, array.imag], -1)


def _in_a_common_dtype(got: Array, wanted: Array, has_typed_tolerance: bool) -> tuple[Array, Array]:
    """For dtypes that may differ. Two floats are judged as the coarser one, unless the user gave the tolerance."""
    floats = [side.dtype.name for side in (got, wanted) if dtypes.is_float(side.dtype.name)]
    if not floats:
        return got.astype(np.int64), wanted.astype(np.int64)
    dtype = "float64" if has_typed_tolerance else max(floats, key=lambda name: dtypes.limits(name).eps)
    return dtypes.cast(dtypes.widen(got), dtype), dtypes.cast(wanted, "float64")


def _are_float_tensors(*sides: Any) -> bool:
    return all(hasattr(side, "shape") and _dtype_name(side) in dtypes.ALL_FLOATS for side in sides)


def _arithmetic_of(tensor: Any, named: tuple[str, ...]) -> tuple[str, ...]:
    if not _is_torch(tensor):
        return named
    from ...worker.torch_devices import arithmetic_on  # it imports torch

    return arithmetic_on(tensor.device, named)


def _in_blocks_of_rows(actual: Any, expected: Any, limits: UnknownOpLimits) -> Iterator[tuple[Array, Array]]:
    """Short rows are taken together, as one."""
    sides = [side.detach().to_dense() if _is_torch(side) else _array(side) for side in (actual, expected)]
    size = math.prod(actual.shape)
    width = actual.shape[-1] if actual.shape and actual.shape[-1] >= limits.fewest_elements else size
    got, wanted = (side.reshape(-1, width) for side in sides)
    rows = max(_BLOCK // width, 1)
    for start in range(0, len(got), rows):
        some = slice(max(min(start, len(got) - rows), 0), start + rows)  # the last block is as long as the others
        yield _array(got[some]), _array(wanted[some])


def _checked_arithmetic(given: str | Iterable[str], tolerances: Tolerances) -> tuple[str, ...]:
    names = names_in(given)
    for name in names:
        each = (tolerances.arithmetics.find((name,), dtype) for dtype in dtypes.FLOATS)
        if name != IEEE and not any(map(unknown_products.changes_products, each)):
            raise UsageError(f"to allow for the arithmetic {name}, opdiff must know the op; give it to opdiff.check")
    return names


@dataclass
class _Closeness:
    """The options of one call of `assert_close`, and the causes that it has found."""

    context: Context
    tolerances: Tolerances
    arithmetic: tuple[str, ...]
    """The names that the user gave."""
    scale: Any
    equal_nan: bool | None
    check_dtype: bool | None
    attributes: Sequence[str]
    """Those in which two torch tensors must agree."""
    allow_subclasses: bool
    causes: list[str] = field(default_factory=list)

    @property
    def limits(self) -> UnknownOpLimits:
        return self.tolerances.limits.unknown_op

    def _unlike(self, actual: Any, expected: Any) -> Defect | None:
        if not self.allow_subclasses and type(actual) is not type(expected):
            return Defect(Symptom.DTYPE, f"a {type(actual).__name__}, expected a {type(expected).__name__}")
        if self.check_dtype and _dtype_name(actual) != _dtype_name(expected):
            return Defect(Symptom.DTYPE, f"dtype {_dtype_name(actual)}, expected {_dtype_name(expected)}")
        if not (_is_torch(actual) and _is_torch(expected)):
            return None
        for name in self.attributes:
            own, wanted = (side.stride() if name == "stride" else getattr(side, name) for side in (actual, expected))
            if own != wanted:
                return Defect(Symptom.OUTPUTS, f"{name} {own}, expected {wanted}")
        return None

    def _with_specials_judged(self, comparison: Comparison, got: Any, wanted: Any) -> Comparison:
        if comparison.defect or not math.prod(wanted.shape):
            return comparison
        if self.equal_nan is False and bool((wanted != wanted).any()):
            return replace(comparison, defect=Defect(Symptom.NAN, "NaN is expected, and equal_nan is False"))
        if self.equal_nan is None and _holds_only(wanted, lambda values: values != values):
            defect = Defect(Symptom.NAN, "nothing but NaN is expected, so no value was compared")
            return replace(comparison, defect=defect)
        has_overflowed = _holds_only(got, _is_infinite) and not _holds_only(wanted, _is_infinite)
        if has_overflowed and comparison.passes(self.context.tolerance_for):
            defect = Defect(Symptom.INF, "every expected value is too large for the dtype, so none was compared")
            return replace(comparison, defect=defect)
        return comparison

    def _on_one_gpu(self, label: str, actual: Any, expected: Any) -> Comparison | None:
        """Large tensors are judged where they are."""
        is_on_one_gpu = all(getattr(side, "is_cuda", False) for side in (actual, expected))
        if not is_on_one_gpu or actual.device != expected.device or not unknown_op.is_large(actual, expected):
            return None
        scale = self.scale
        if scale is not None:
            scale = (scale if _is_torch(scale) else to_torch(Tensor.of(_array(scale)))).detach().to(actual.device)
        return self._large(label, actual, expected, scale)

    def _large(self, label: str, got: Any, wanted: Any, scale: Any) -> Comparison:
        large = unknown_op.Large(got, wanted, self.limits, scale)
        comparison, tolerance = large.compared(self.context, label), self.context.tolerance_for(large.dtype)
        if not comparison.passes(self.context.tolerance_for):
            found = patterns.by_value(patterns.Mismatch(large.sample(tolerance), tolerance))
            if found:
                self.causes.append(f"{label}in a sample of the elements, {found.text}")
        return self._with_specials_judged(comparison, got, wanted)

    def _is_a_product_under(self, names: tuple[str, ...], actual: Any, expected: Any) -> bool:
        dtype = _dtype_name(actual)
        arithmetic = self.tolerances.arithmetics.find(names, dtype)
        if not unknown_products.changes_products(arithmetic):
            return False
        if arithmetic.factors and not arithmetic.tensor_core:
            raise UsageError(f"name the GPU too, as in arithmetic={['hopper', *names]}")
        for got, wanted in _in_blocks_of_rows(actual, expected, self.limits):
            errors = measure(got, unknown_op.standard(got, wanted, self.limits))
            if not unknown_products.fits(errors, self.context.tolerance_for(dtype), arithmetic, self.limits):
                return False
        return True

    def compared(self, label: str, actual: Any, expected: Any) -> Comparison:
        """A tensor that is off by more than one op's rounding may still be right under its device's arithmetic."""
        if defect := self._unlike(actual, expected):
            return Comparison(label, defect)
        known_causes = len(self.causes)
        comparison = self._as_one_op(label, actual, expected)
        if comparison.passes(self.context.tolerance_for) or self.context.has_typed_tolerance:
            return comparison
        has_only_wrong_values = comparison.defect is None or comparison.defect.symptom is Symptom.VALUE
        if not has_only_wrong_values or not _are_float_tensors(actual, expected):
            return comparison
        relies_on_the_scale = self.scale is not None and not self.arithmetic
        names = () if relies_on_the_scale else _arithmetic_of(actual, self.arithmetic)
        if self._is_a_product_under(names, actual, expected):
            del self.causes[known_causes:]
            return Comparison(label)
        if set(names).isdisjoint(GPUS) and self._is_a_product_under((_COARSEST_GPU,), actual, expected):
            self.causes[known_causes:] = [f"{label}{_AS_ON_TENSOR_CORES}"]
        return comparison

    def _as_one_op(self, label: str, actual: Any, expected: Any) -> Comparison:
        if comparison := self._on_one_gpu(label, actual, expected):
            return comparison
        got, wanted = _array(actual), _array(expected)
        scale, moduli = None if self.scale is None else _array(self.scale), None
        if "c" in (got.dtype.kind, wanted.dtype.kind):
            if got.dtype.kind != wanted.dtype.kind and self.check_dtype is not False:
                return Comparison(label, Defect(Symptom.DTYPE, f"dtype {got.dtype.name}, expected {wanted.dtype.name}"))
            moduli = np.abs(wanted)[..., None]
            got, wanted = _as_pairs_of_reals(got), _as_pairs_of_reals(wanted)
            scale = None if scale is None else np.abs(scale)[..., None]
        if self.check_dtype is False and got.dtype != wanted.dtype:
            got, wanted = _in_a_common_dtype(got, wanted, self.context.has_typed_tolerance)
        if moduli is None and unknown_op.is_large(got, wanted):
            if scale is None and unknown_op.plainly_passes(got, wanted, self.context, self.limits):
                return Comparison(label)  # it holds no NaN either
            return self._large(label, got, wanted, scale)
        is_untyped = not hasattr(expected, "dtype") and got.dtype.kind != "b" and wanted.dtype.kind == "i"
        exact = unknown_op.standard(got, wanted, self.limits, scale, any_dtype=is_untyped)
        if moduli is not None:  # each part may be off by as much as the whole number may
            exact = replace(exact, stored=np.nan_to_num(moduli - np.abs(exact.value), posinf=0.0, neginf=0.0))
        comparison = unknown_op.compared(got, exact, self.context, label, self.limits, guesses=scale is None)
        self.causes += reading.of_an_output(got, exact, comparison, self.context).causes
        return self._with_specials_judged(comparison, got, wanted)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool | None = None,
    check_device: bool = False,
    check_dtype: bool | None = None,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
    scale: Any = None,
    stol: float | None = None,
    arithmetic: str | Iterable[str] = (),
    tolerances: str | Path | None = None,
) -> None:
    """Raises AssertionError unless `actual` is `expected` up to the rounding of one op in `actual`'s dtype.

    It takes the keywords of `torch.testing.assert_close`, and numpy, torch and TensorFlow tensors, or lists and
    dictionaries of them. By default `expected` may have a wider float dtype and be on another device, and a NaN meets
    a NaN unless there is nothing else. `scale` is the size of the terms that were added up, for sums that cancel. Any
    of `atol`, `rtol` and `stol` replaces the dtype's whole row in tolerances.yaml, and those left out are 0.
    `arithmetic` says how a matrix product was computed, such as "tf32". A tensor on a GPU gets that GPU's by itself.
    """
    __tracebackhide__ = True
    given, table = {"atol": atol, "rtol": rtol, "stol": stol}, _tolerances(tolerances)
    tolerance_for = unknown_op.rows(table, given, "the call's arguments")
    context = Context("", tolerance_for, has_typed_tolerance=any(value is not None for value in given.values()))
    asked = {"device": check_device, "layout": check_layout, "stride": check_stride}
    attributes = [name for name, is_checked in asked.items() if is_checked]
    names = _checked_arithmetic(arithmetic, table)
    closeness = _Closeness(context, table, names, scale, equal_nan, check_dtype, attributes, allow_subclasses)
    comparisons = [
        pair if isinstance(pair, Comparison) else closeness.compared(*pair) for pair in _pairs(actual, expected)
    ]
    found = assess(comparisons, tolerance_for, "expected")
    if not found.symptoms:
        return
    lines = [*(f"cause      {cause}" for cause in closeness.causes), *found.lines]
    if found.tolerance:
        lines.append(f"tolerance  {found.tolerance}")
    if unknown_op.may_be_several_ops(found, context):
        lines.append(f"next       {unknown_op.OTHER_TOOLS}")
    message = "\n  ".join(["the tensors differ by more than rounding", *map(printable, lines)])
    if callable(msg):
        raise AssertionError(msg(message))
    raise AssertionError(message if msg is None else msg)
