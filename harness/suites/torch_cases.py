"""A call of a torch function with example tensors, as a case. Its float64 run is the reference."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .. import inputs
from ..backends._torch_exporter import TorchExporter
from ..catalog.borrowed import BorrowedCase, Derivable
from ..catalog.case import Variant
from ..core import dtypes, tensor
from ..core.errors import OutsideDomain
from ..core.exact import Effort, Exact, Leeway
from ..core.numerics import magnitudes
from ..core.tensor import Array
from ..formats.aten.arrays import as_array
from ..formats.aten.derivation import Derivation
from ..formats.aten.program import Program, RecordingFault, Untraceable, real_dtype
from ..formats.aten.recording import Tensors, record
from ..formats.aten.replay import Hooks, OtherPath, Refused, replay, widened
from ..formats.aten.traits import Kind
from ..inputs import Draw, Fill, InputClass, Operand
from ..worker.backend import Spec
from ..worker.borrowed_calls import GradientCall, TorchCall, pickled
from ..worker.torch_tensors import to_torch
from . import hard_inputs, slopes
from .hard_inputs import OpKind

Call = TorchCall | GradientCall
Domain = Callable[[Array], Array]
"""Moves values into the range on which an op is defined."""

_UPPER_QUARTILE = 0.75


def recorded(call: Call, tensors: Sequence[Tensor]) -> Program:
    """Raises `Untraceable`, and `OutsideDomain` if torch refuses the call."""

    def run(given: Tensors) -> Tensors:
        return {str(index): output for index, output in enumerate(call.outputs(list(given.values())))}

    try:
        with warnings.catch_warnings(action="ignore"):
            program = record(run, {f"x{index}": values for index, values in enumerate(tensors)})
    except (Untraceable, RecordingFault):
        raise
    except Exception as error:  # each op has its own ways to refuse
        raise OutsideDomain(str(error).strip().partition("\n")[0]) from None
    returned = [label for label in program.outputs if label.isdecimal()]  # without the inputs that it changed
    return replace(
        program,
        outputs={label: program.outputs[label] for label in returned},
        as_written={label: program.as_written[label] for label in returned},
    )


def kind_of(program: Program) -> OpKind:
    computing = [call.op for call in program.calls if call.kind is Kind.COMPUTES]
    if not computing:
        return OpKind.MOVES
    return OpKind.ELEMENTWISE if all(torch.Tag.pointwise in op.tags for op in computing) else OpKind.COMBINES


def _values_only(program: Program) -> list[Exact]:
    outputs = replay(program, widened(program), Hooks())
    values = {label: dtypes.widen(as_array(output)) for label, output in outputs.items()}
    return [Exact(values[label], values[label], dtype=real_dtype(slot)) for label, slot in program.outputs.items()]


def _objection(derivation: Derivation, label: str, got: Array, format_name: str) -> str | None:
    exact = derivation.expected_of({label: got})[label]
    if got.shape != exact.value.shape:
        return f"shape {got.shape}, expected {exact.value.shape}"
    is_wrong = (got != exact.value) & ~np.any([leeway.where for leeway in exact.leeway], axis=0)
    if not is_wrong.any():
        return None
    return f"{is_wrong.sum()} indices name no value of their rank: got {got[is_wrong][0]}, exact {exact.value[is_wrong][0]}"


def _derived(program: Program, derivable: Derivable) -> list[Exact]:
    derivation = Derivation(program, derivable.limits, derivable.arithmetic, refuses_overflows=False)
    derivation.expected()
    while derivable.effort is Effort.THOROUGH and derivation.look_closer():
        pass
    if derivation.has_other_paths and derivable.effort is Effort.THOROUGH:
        raise OutsideDomain("rounding decides which path the op takes on these values")
    expected = dict(derivation.expected())
    for label in derivation.picked_outputs:
        expected[label] = replace(expected[label], leeway=(), review=partial(_objection, derivation, label))
    return list(expected.values())


def _with_leeway(exact: Exact, has_defined_specials: bool) -> Exact:
    """A result beyond the dtype's range may be NaN. A sum that is not finite is open: its terms' order decides it."""
    if exact.value.dtype.kind != "f" or exact.dtype not in dtypes.ALL_FLOATS:
        return exact
    is_finite = np.isfinite(exact.value)
    overflows = is_finite & (np.abs(exact.value) >= dtypes.overflow(exact.dtype))
    leeway = [Leeway(overflows, np.nan), Leeway(~is_finite & (not has_defined_specials))]
    return replace(exact, leeway=(*exact.leeway, *leeway))


def _with_hidden_terms(exact: Exact) -> Exact:
    """Inside one ATen op, a small result may come from terms of the usual results' size that cancel."""
    if exact.value.dtype.kind != "f" or not exact.value.size or not np.any(exact.scale):
        return exact
    return replace(exact, scale=exact.scale + np.quantile(magnitudes(exact.value), _UPPER_QUARTILE))


@dataclass(frozen=True, eq=False)
class TorchSample:
    op: str
    name: str
    """That of its variant."""
    call: Call
    examples: Mapping[str, Array]
    """One for each tensor that the call takes."""
    kind: OpKind
    refilled: Collection[str]
    weights: Collection[str] = ()
    domain: Domain | None = None
    """That of the first operand."""
    has_an_order: bool = False
    """Whether the second operand is an order or a degree, which is never large."""
    has_true_slopes: bool = False
    """Whether its gradient should be the slope of its outputs, which that of a symmetric matrix is not."""


class TorchCase(BorrowedCase):
    model_format = "torch"
    exporter = TorchExporter

    def __init__(self, sample: TorchSample, dtype: str, variants: Sequence[Variant]) -> None:
        super().__init__(sample.op, variants, dtype, f"torch's {sample.op}")
        self.sample = sample
        self.has_gradients = isinstance(sample.call, GradientCall)
        self.is_eager_torchs_own = not dtypes.is_float(dtype)

    def serialized(self, specs: Sequence[Spec], constants: Mapping[str, Array], opset: int | None) -> bytes:
        return pickled(self.sample.call)

    def exact(self, operands: Mapping[str, Array], derivable: Derivable | None) -> list[Exact]:
        sample = self.sample
        arrays = [dtypes.cast(operands[name], example.dtype.name) for name, example in sample.examples.items()]
        tensors = [to_torch(tensor.Tensor.of(array)) for array in arrays]
        try:
            program = recorded(sample.call, tensors)
            with warnings.catch_warnings(action="ignore"):
                outputs = _derived(program, derivable) if derivable else _values_only(program)
        except (Untraceable, OtherPath, Refused) as error:
            raise OutsideDomain(str(error)) from None
        if isinstance(sample.call, GradientCall) and sample.has_true_slopes:
            outputs = slopes.corrected(sample.call, tensors, outputs)
        if sample.kind is OpKind.COMBINES:
            outputs = list(map(_with_hidden_terms, outputs))
        has_defined_specials = sample.kind is not OpKind.COMBINES and not self.has_gradients
        return [_with_leeway(exact, has_defined_specials) for exact in outputs]


def _is_sorted(values: Array) -> bool:
    return values.ndim > 0 and values.shape[-1] > 2 and bool((np.diff(values) >= 0).all())


def may_be_refilled(example: Array) -> bool:
    """False for floats whose values seem to mean something: masks, boundaries, probabilities and signs."""
    values = dtypes.widen(example)
    if not values.size or not np.isfinite(values).all() or hard_inputs.is_a_mask(values) or _is_sorted(values):
        return False
    return not (((values >= 0) & (values <= 1)).all() or (np.abs(values) == 1).all())


def _positive(fill: Fill, draw: Draw) -> Array:
    return np.asarray(np.abs(fill(draw)))


def _within(domain: Domain, fill: Fill, draw: Draw) -> Array:
    return domain(dtypes.cast(fill(draw), draw.dtype))


def _fitted_to(sample: TorchSample, input_class: InputClass) -> InputClass:
    """An operand after the first that has no negative example, such as a variance, gets no negative value."""
    first, *others = [name for name in sample.examples if name in sample.refilled]
    rest = inputs.normal.fill if sample.has_an_order else input_class.rest or input_class.fill
    fills: dict[str, Fill] = {
        name: partial(_positive, rest) if (dtypes.widen(sample.examples[name]) >= 0).all() else rest for name in others
    }
    if sample.domain:
        fills[first] = partial(_within, sample.domain, input_class.fill)
    return input_class.but(**fills)


def hard_classes(sample: TorchSample, dtype: str) -> list[InputClass]:
    classes = hard_inputs.classes_for(sample.kind, dtype, multiplies=sample.kind is not OpKind.MOVES)
    return [_fitted_to(sample, one) for one in classes] if sample.refilled else []


def examples_of(sample: TorchSample) -> InputClass:
    return hard_inputs.examples({name: sample.examples[name] for name in sample.refilled})


def variant_of(sample: TorchSample, classes: Sequence[InputClass]) -> Variant:
    operands = {
        name: Operand(example.shape)
        if name in sample.refilled
        else Operand(example.shape, inputs.given(example), example.dtype.name, name in sample.weights)
        for name, example in sample.examples.items()
    }
    return Variant(sample.name).changed(operands=operands, attributes={"call": str(sample.call)}).on(*classes)
