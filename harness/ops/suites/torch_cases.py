"""A call of a torch function with example tensors, as a case. Its float64 run is the reference."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ... import inputs
from ...backends._torch_exporter import TorchExporter
from ...core import dtypes
from ...core.arithmetic import Arithmetic
from ...core.errors import OutsideDomain
from ...core.exact import Effort, Exact
from ...core.tensor import Array
from ...graphs.aten import traits
from ...graphs.aten.arrays import as_array, as_torch
from ...graphs.aten.program import Program, Untraceable, real_dtype
from ...graphs.aten.recording import Tensors, record
from ...graphs.aten.traits import Kind
from ...inputs import Draw, Fill, InputClass, Operand
from ...oracle.aten.derivation import Derivation
from ...oracle.aten.rerun import NOT_RERUN, Rerun
from ...worker.backend import Spec
from ...worker.borrowed_calls import GradientCall, TorchCall
from ...worker.pickling import pickled
from ..borrowed import BorrowedCase, Derivable
from ..case import Variant
from . import hard_inputs, torch_leeway
from .hard_inputs import OpKind

Call = TorchCall | GradientCall
Domain = Callable[[Array], Array]
"""Moves values into the range on which an op is defined."""

_THROUGH_ONE = ("celu", "erf", "sigmoid")
"""The catalogue too lets these err by ulps of 1, as their usual formulas do."""


def recorded(call: Call, tensors: Sequence[Tensor]) -> Program:
    """Raises `Untraceable`, and `OutsideDomain` if torch refuses the call."""

    def run(given: Tensors) -> Tensors:
        return {str(index): output for index, output in enumerate(call.outputs(list(given.values())))}

    try:
        with warnings.catch_warnings(action="ignore"):
            program = record(run, {f"x{index}": values for index, values in enumerate(tensors)})
    except Untraceable:
        raise
    except (RuntimeError, ValueError, IndexError, AssertionError) as error:  # the ways in which torch's ops refuse
        raise OutsideDomain(str(error).strip().partition("\n")[0]) from None
    returned = [label for label in program.outputs if label.isdecimal()]  # without the inputs that it changed
    return replace(
        program,
        outputs={label: program.outputs[label] for label in returned},
        as_written={label: program.as_written[label] for label in returned},
    )


def kind_of(op: str, program: Program) -> OpKind:
    computing = [call.op for call in program.calls if call.kind is Kind.COMPUTES]
    if not computing:
        return OpKind.MOVES
    if op.endswith(("softmax", "logsumexp", "log_sum_exp")):  # a mask gives these minus infinity
        return OpKind.REDUCES
    return OpKind.ELEMENTWISE if all(torch.Tag.pointwise in one.tags for one in computing) else OpKind.COMBINES


def takes_large_integers(program: Program) -> bool:
    """False if it would round them to floats first, or raise them to a power."""
    gives_floats = any(output.is_floating_point() for output in program.as_written.values())
    return not gives_floats and not any(traits.name_of(call.op) == "pow" for call in program.calls)


def _turns_integers_into_floats(program: Program) -> bool:
    takes_integers = all(slot.dtype is torch.int64 for slot in program.inputs.values())
    return takes_integers and all(slot.dtype is torch.float32 for slot in program.outputs.values())


def _values_only(program: Program) -> list[Exact]:
    outputs = Rerun(program).outputs()
    values = {label: dtypes.widen(as_array(output)) for label, output in outputs.items()}
    return [Exact(values[label], values[label], dtype=real_dtype(slot)) for label, slot in program.outputs.items()]


def _objection(derivation: Derivation, label: str, got: Array, format_name: str) -> str | None:
    exact = derivation.expected_of({label: got})[label]
    if got.shape != exact.value.shape:
        return f"shape {got.shape}, expected {exact.value.shape}"
    is_wrong = (got != exact.value) & ~np.any([leeway.where for leeway in exact.leeway], axis=0)
    if not is_wrong.any():
        return None
    first = f"got {got[is_wrong][0]}, exact {exact.value[is_wrong][0]}"
    return f"{is_wrong.sum()} indices name no value of their rank: {first}"


def _derived(op: str, program: Program, arithmetic: Arithmetic, derivable: Derivable) -> list[Exact]:
    is_an_elu = op.rpartition(".")[2] in ("celu", "elu", "selu")  # those are defined by exp(x) - 1
    through_one = (*_THROUGH_ONE, "expm1") if is_an_elu else _THROUGH_ONE
    derivation = Derivation(program, derivable.limits, arithmetic, refuses_overflows=False, through_one=through_one)
    if derivable.effort is Effort.THOROUGH:
        derivation.look_closest()
    if derivation.has_other_paths and derivable.effort is Effort.THOROUGH:
        raise OutsideDomain("rounding decides which path the op takes on these values")
    expected = dict(derivation.expected())
    for label in derivation.picked_outputs:
        expected[label] = replace(expected[label], leeway=(), review=partial(_objection, derivation, label))
    return list(expected.values())


def _positive(fill: Fill, draw: Draw) -> Array:
    return np.asarray(np.abs(fill(draw)))


def _within(domain: Domain, fill: Fill, draw: Draw) -> Array:
    return domain(dtypes.cast(fill(draw), draw.dtype))


@dataclass(frozen=True, eq=False)
class TorchSample:
    op: str
    name: str
    """The name of its variant."""
    dtype: str
    call: Call
    examples: Mapping[str, Array]
    """One for each tensor that the call takes."""
    kind: OpKind
    refilled: Collection[str]
    weights: Collection[str] = ()
    takes_large_integers: bool = True
    domain: Domain | None = None
    """The domain of the first operand."""
    has_an_order: bool = False
    """Whether the second operand is an order or a degree, which is never large."""
    has_true_slopes: bool = False
    """Whether its gradient should be the slope of its outputs, which that of a symmetric matrix is not."""

    @property
    def own_values(self) -> InputClass:
        return hard_inputs.examples({name: self.examples[name] for name in self.refilled})

    @property
    def hard_classes(self) -> list[InputClass]:
        classes = hard_inputs.classes_for(self.kind, self.dtype, multiplies=self.kind is not OpKind.MOVES)
        if self.dtype in dtypes.INTEGERS and not self.takes_large_integers:
            classes = classes[:1]
        return list(map(self._fitted, classes)) if self.refilled else []

    def _fitted(self, input_class: InputClass) -> InputClass:
        """An operand after the first that has no negative example, such as a variance, gets no negative value."""
        first, *others = [name for name in self.examples if name in self.refilled]
        rest = inputs.normal.fill if self.has_an_order else input_class.rest or input_class.fill
        fills: dict[str, Fill] = {
            name: partial(_positive, rest) if (dtypes.widen(self.examples[name]) >= 0).all() else rest
            for name in others
        }
        if self.domain:
            fills[first] = partial(_within, self.domain, input_class.fill)
        return input_class.but(**fills)

    def operand(self, name: str) -> Operand:
        example = self.examples[name]
        if name in self.refilled:
            return Operand(example.shape)
        return Operand(example.shape, inputs.given(example), example.dtype.name, name in self.weights)


class TorchCase(BorrowedCase):
    model_format = "torch"
    exporter = TorchExporter

    def __init__(self, sample: TorchSample, classes: Sequence[InputClass], is_essential: bool = True) -> None:
        operands = {name: sample.operand(name) for name in sample.examples}
        variant = Variant(sample.name, call=str(sample.call), **operands).on(*classes)
        super().__init__(sample.op, [variant], sample.dtype, f"torch's {sample.op}")
        self.sample = sample
        self.is_essential = is_essential
        self.has_gradients = isinstance(sample.call, GradientCall)
        self.is_checked_by_eager_torch = not dtypes.is_float(sample.dtype)

    def serialized(self, specs: Sequence[Spec], constants: Mapping[str, Array], opset: int | None) -> bytes:
        return pickled(self.sample.call)

    def exact(self, operands: Mapping[str, Array], arithmetic: Arithmetic, derivable: Derivable | None) -> list[Exact]:
        sample = self.sample
        arrays = [dtypes.cast(operands[name], example.dtype.name) for name, example in sample.examples.items()]
        tensors = [as_torch(array) for array in arrays]
        try:
            program = recorded(sample.call, tensors)
            if sample.kind is OpKind.ELEMENTWISE and _turns_integers_into_floats(program):
                # It is the float kernel that runs, and only a float operand gets an allowance for its last digits.
                program = recorded(sample.call, [x.float() if x.dtype is torch.int64 else x for x in tensors])
            with warnings.catch_warnings(action="ignore"):
                outputs = _derived(sample.op, program, arithmetic, derivable) if derivable else _values_only(program)
        except (Untraceable, *NOT_RERUN) as error:
            raise OutsideDomain(str(error)) from None
        if isinstance(sample.call, GradientCall) and sample.has_true_slopes and derivable:
            outputs = torch_leeway.with_true_gradients(sample.call, tensors, outputs, derivable.limits.kernels)
        return torch_leeway.with_what_is_open(outputs, program, arrays[0], sample.kind, self.has_gradients)
