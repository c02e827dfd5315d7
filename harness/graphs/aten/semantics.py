"""What a node of ATen means: torch's own op in float64."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from opdiff.references._effort import scales_with

from ...core import tensor
from ...core.exact import Effort, Exact
from ...core.tensor import Array
from ...worker.backend import ATEN
from ...worker.torch_calls import real_view
from ...worker.torch_devices import CPU
from .. import wide_products
from ..graph import Evaluation, Graph, InputsRejected, Node, NoReference, RunBody, Semantics, Shape, Trait, Value
from ..values import as_numpy, in_torch, is_array, widened_array
from . import scales
from .program import Slot, Untraceable, is_float8, real_dtype, real_shape
from .steps import (
    OtherPath,
    Refused,
    Step,
    StepOperand,
    View,
    evaluate,
    float64_by_default,
    mapped,
    wide,
    without_a_workspace,
    writes_a_place_twice,
)
from .traits import Kind, factors_of, overwrites_by_index


def step_of(node: Node) -> Step:
    assert isinstance(node.native, Step)
    return node.native


def as_tensor(array: Array, slot: Slot, dtype: torch.dtype) -> Tensor:
    wire = tensor.Tensor.of(array) if array.dtype.kind == "V" or min(array.strides, default=0) < 0 else None
    with warnings.catch_warnings(action="ignore"):  # that a weight is read-only; no step writes to an operand
        if wire:
            values = torch.from_numpy(wire.array.copy()).view(getattr(torch, wire.dtype))
        else:
            values = torch.from_numpy(array)
    return as_operand(values, slot, dtype)


def as_operand(values: Tensor, slot: Slot, dtype: torch.dtype) -> Tensor:
    """A graph's tensor as an op takes it: with complex numbers for its pairs, and with integers of their own width."""
    if slot.dtype.is_complex:
        return torch.view_as_complex(values.to(dtype.to_real()).contiguous())
    return values if values.dtype is dtype else values.to(dtype)


def through(base: Tensor, views: Sequence[View], widens: bool = True) -> Tensor:
    """The view of `base` to which these calls lead."""
    for view in views:
        arguments = {
            name: mapped(value, torch.dtype, wide) if widens else value for name, value in view.arguments.items()
        }
        returned = evaluate(view.op, {view.op._schema.arguments[0].name: base, **arguments})
        base = returned if view.result is None else returned[view.result]
    return base


def _takes_any_strides(step: Step) -> bool:
    """A view does, unless it reads the memory as another dtype."""
    return step.op.is_view and all(slot.dtype is step.operands[0].dtype for slot in step.results if slot)


class Bound:
    """A step with float64 tensors for its operands."""

    def __init__(
        self, step: Step, tensors: Sequence[Tensor], is_in_a_whole_run: bool = False, is_on_the_cpu: bool = True
    ) -> None:
        """In a whole run it writes through a view as the recorded call did."""
        self.step = step
        self._is_on_the_cpu = is_on_the_cpu
        self._tensors = tensors
        self._is_in_a_whole_run = is_in_a_whole_run
        self._bases: dict[int, Tensor] = {}
        self.arguments = {name: mapped(value, object, self._argument) for name, value in step.arguments.items()}

    def _argument(self, recorded: Any) -> Any:
        if isinstance(recorded, StepOperand):
            return self._tensor(recorded)
        if isinstance(recorded, torch.dtype) and self.step.call.kind is not Kind.READS_BITS:
            return wide(recorded)
        return CPU if isinstance(recorded, torch.device) and self._is_on_the_cpu else recorded

    def _tensor(self, operand: StepOperand) -> Tensor:
        if operand.views is None:
            # A kernel that misreads strides does so in float64 too. A product's weights are too large to copy.
            values = self._tensors[operand.place]
            return values if _takes_any_strides(self.step) or factors_of(self.step.op) else values.contiguous()
        if operand.place not in self._bases:
            self._bases[operand.place] = self._base(operand)
        return through(self._bases[operand.place], operand.views, self.step.call.kind is not Kind.READS_BITS)

    def _base(self, operand: StepOperand) -> Tensor:
        """The tensor with its recorded strides, on which the recorded views rely."""
        values, slot = self._tensors[operand.place], self.step.operands[operand.place]
        if values.shape != slot.shape and not operand.views and operand.place in self.step.written:
            return values.clone()
        if values.shape != slot.shape:
            raise Refused(f"{self.step.op} was recorded on the shape {list(slot.shape)}")
        if self._is_in_a_whole_run and operand.views and values.stride() == slot.strides:
            return values  # or a loop that fills its result row by row would copy all of it each time
        return values.new_empty_strided(slot.shape, slot.strides).copy_(values)

    def outputs(self) -> list[Any]:
        returned = evaluate(self.step.op, dict(self.arguments))
        returned = [returned] if isinstance(returned, Tensor) else tree_leaves(returned)
        results = [
            without_a_workspace(self.step.op, value, slot) if slot else value
            for value, slot in zip(returned, self.step.results)
        ]
        return [*results, *(self._bases[place] for place in self.step.written)]


def as_stored(values: Tensor) -> Tensor:
    """A tensor as a graph holds it: in float64 or int64, and with pairs for its complex numbers."""
    values = real_view(values).resolve_neg()
    if values.is_floating_point():
        return values.double()
    return values if values.dtype in (torch.bool, torch.uint64) else values.long()


def _stored(values: Tensor, slot: Slot, node: Node) -> Tensor:
    """A result as the graph holds it. A cast to fewer bits than float32's is part of the function, so it rounds."""
    is_a_narrow_cast = node.has(Trait.CASTS) and slot.dtype.is_floating_point and slot.dtype.itemsize <= 2
    if is_a_narrow_cast or is_float8(slot.dtype) or step_of(node).call.is_a_meant_cast:
        values = values.to(slot.dtype)
    return as_stored(values)


def _operand_dtype(step: Step, slot: Slot) -> torch.dtype:
    return slot.dtype if step.call.kind is Kind.READS_BITS else wide(slot.dtype)


def _no_reference(error: Refused) -> NoReference:
    kind = NoReference if isinstance(error.__cause__, NotImplementedError) else InputsRejected
    return kind(str(error)[:200])


def _first_of_the_top(arguments: Mapping[str, Any]) -> list[Tensor]:
    dim, is_descending = arguments.get("dim", -1), arguments.get("largest", True)
    in_order = arguments["self"].sort(dim=dim, descending=is_descending, stable=True)
    return [part.narrow(dim, 0, arguments["k"]) for part in in_order]


class AtenSemantics(Semantics):
    format = ATEN

    def __init__(self, breaks_ties_by_place: bool = False) -> None:
        """torch's top-k may take any of several equal values. Other formats take the first."""
        self.breaks_ties_by_place = breaks_ties_by_place

    def _outputs(self, step: Step, tensors: Sequence[Tensor]) -> list[Any]:
        bound = Bound(step, tensors)
        if self.breaks_ties_by_place and step.op is torch.ops.aten.topk.default and tensors[0].ndim:
            return _first_of_the_top(bound.arguments)
        return bound.outputs()

    def _exact(self, node: Node, operands: Sequence[Value], effort: Effort) -> list[Exact | None]:
        step = step_of(node)
        tensors = [
            as_tensor(np.asarray(array), slot, _operand_dtype(step, slot))
            for array, slot in zip(operands, step.operands)
        ]

        def run(given: Sequence[Tensor]) -> list[Tensor | None]:
            outputs = zip(self._outputs(step, given), step.outputs, node.outputs)
            return [_stored(values, slot, node) if slot and name else None for values, slot, name in outputs]

        # With few keys, torch's own kernel gives zeros for a row of NaN, in float64 too.
        would_lose_nan = node.case == "attention" and any(tensor.isnan().any() for tensor in tensors)
        if effort is Effort.NONE and not would_lose_nan:
            return [None if values is None else Exact(values) for values in run(tensors)]
        return scales.with_scales(node, step, Bound(step, tensors).arguments, tensors, run)

    def _in_blocks(self, node: Node, operands: Sequence[Value], effort: Effort) -> list[Exact | None]:
        *biases, x, weight = operands
        assert is_array(weight)
        blocks = [
            self._exact(node, [*bias, x, block], effort)[0]
            for block, bias in wide_products.column_blocks(weight, biases)
        ]
        return [wide_products.joined([block for block in blocks if block])]

    def evaluate(self, graph: Graph, node: Node, operands: Sequence[Value], effort: Effort, run: RunBody) -> Evaluation:
        step = step_of(node)
        table, indices = [*operands, None, None][:2]
        if node.op == "embedding" and is_array(table) and is_array(indices) and _are_within(indices, len(table)):
            return Evaluation([Exact(widened_array(table[indices]), dtype=graph.dtypes[node.inputs[0]])])
        is_wide = node.op in ("mm", "addmm") and wide_products.is_a_large_matrix(operands[-1])
        try:
            with torch.no_grad(), float64_by_default(), scales_with(effort):
                exacts = (self._in_blocks if is_wide else self._exact)(node, operands, effort)
        except Refused as error:
            raise _no_reference(error) from error
        outputs = [
            as_numpy(replace(exact, dtype=real_dtype(slot)), "float32") if exact and slot else Exact(np.zeros(()))
            for exact, slot in zip(exacts, step.outputs)
        ]
        return Evaluation(outputs, guessed=() if scales.is_written(node, step) else range(len(outputs)))

    def shapes(self, graph: Graph, node: Node, shapes: Mapping[str, Shape], known: Mapping[str, Array]) -> list[Shape]:
        return [real_shape(slot) for slot, name in zip(step_of(node).outputs, node.outputs) if slot and name]


class WholeRunSemantics(AtenSemantics):
    """For a graph that is only run from start to end: on torch's own tensors, wherever they are, and without scales."""

    def __init__(self, is_on_the_cpu: bool) -> None:
        """Otherwise each tensor is on the device on which it was recorded."""
        super().__init__()
        self.is_on_the_cpu = is_on_the_cpu

    def evaluate(self, graph: Graph, node: Node, operands: Sequence[Value], effort: Effort, run: RunBody) -> Evaluation:
        """Also raises `OtherPath` and `Untraceable`, which hold for the whole program."""
        step = step_of(node)
        tensors = [
            as_operand(in_torch(x), slot, _operand_dtype(step, slot)) for x, slot in zip(operands, step.operands)
        ]
        try:
            bound = Bound(step, tensors, is_in_a_whole_run=True, is_on_the_cpu=self.is_on_the_cpu)
            if overwrites_by_index(step.op, bound.arguments) and writes_a_place_twice(step.op, bound.arguments):
                raise OtherPath("the reference writes to one index twice")
            returned = bound.outputs()
        except Refused as error:
            raise _no_reference(error) from error
        if isinstance(step.call.number, int) and returned != [step.call.number]:
            raise OtherPath("the branch that it takes depends on rounding")
        outputs = []
        for values, slot, name in zip(returned, step.outputs, node.outputs):
            if slot and name and values.dtype != _operand_dtype(step, slot):
                raise Untraceable(f"{step.op} gives {values.dtype} for float64 operands")
            outputs.append(Exact(_stored(values, slot, node), dtype=real_dtype(slot)) if slot and name else Exact(None))
        return Evaluation(outputs)


def _are_within(indices: Array, length: int) -> bool:
    """An embedding table is not worth widening, so numpy looks up what is sure to be in it."""
    return bool(indices.ndim and indices.min(initial=0) >= 0 and indices.max(initial=0) < length)
