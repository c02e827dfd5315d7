"""An ATen node of a torch model as cases."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

from ...core import dtypes
from ...core.errors import OutsideDomain
from ...core.tensor import Array
from ...graphs.aten import traits
from ...graphs.aten.arrays import as_array, as_torch
from ...graphs.aten.program import Untraceable
from ...graphs.aten.semantics import step_of, through
from ...graphs.aten.steps import Step, StepOperand, mapped
from ...graphs.aten.traits import split
from ...graphs.graph import Node
from ...worker.borrowed_calls import Place, SameDevice, TorchCall
from ..borrowed import NoCheck
from . import torch_cases
from .model_node import ModelNode
from .torch_cases import TorchCase, TorchSample


def _out_of_place(step: Step) -> traits.Op:
    packet = getattr(torch.ops.aten, traits.name_of(step.op), None)
    is_in_place = step.op.overloadpacket.__name__.endswith("_")
    if is_in_place and packet and step.op._overloadname in packet.overloads():
        return getattr(packet, step.op._overloadname)
    return step.op


class _Operands:
    """The tensors that a node's call takes. Where it writes through a view, that is the view alone."""

    def __init__(self, found: ModelNode) -> None:
        self.found = found
        self.examples: dict[str, Array] = {}
        self.sources: dict[str, str] = {}
        """By operand, the model's tensor that it comes from."""
        self._places: dict[str, Place] = {}

    def place(self, operand: StepOperand) -> Place:
        name, source = f"x{len(self.examples)}", self.found.node.inputs[operand.place]
        values = self.found.values[source]
        if operand.views:
            slot = step_of(self.found.node).operands[operand.place]
            base = torch.empty_strided(slot.shape, slot.strides, dtype=slot.dtype)
            base.copy_(as_torch(values))
            values = as_array(through(base, operand.views, widens=False))
        elif source in self._places:
            return self._places[source]
        else:
            self._places[source] = Place(len(self.examples))
        self.examples[name], self.sources[name] = np.array(values, order="C"), source
        return Place(len(self.examples) - 1)

    def among(self, tensors: Collection[str]) -> list[str]:
        return [name for name, source in self.sources.items() if source in tensors]


def _call(node: Node, operands: _Operands) -> TorchCall:
    step = step_of(node)
    arguments: dict[str, Any] = {
        name: mapped(value, StepOperand, operands.place) for name, value in step.arguments.items()
    }
    if arguments.get("device"):
        arguments["device"] = SameDevice
    positional, keywords = split(step.op, arguments)
    wanted = tuple(place for place, name in enumerate(node.outputs[: len(step.results)]) if name)
    return TorchCall(_out_of_place(step), tuple(positional), keywords, wanted or None)


def cases_of(found: ModelNode, wanted: Sequence[str]) -> list[TorchCase]:
    """Raises `NoCheck`."""
    node, operands, own = found.node, _Operands(found), found.dtype
    if any(slot.dtype.is_complex for slot in step_of(node).operands):
        raise NoCheck("it takes a complex tensor")
    call = _call(node, operands)
    refilled, weights = operands.among(found.refilled), operands.among(found.weights)
    if not refilled and own in dtypes.INTEGERS and torch.Tag.pointwise in step_of(node).op.tags:
        refilled = [name for name in operands.examples if name not in weights][:1]  # a second may be a divisor
        own = operands.examples[refilled[0]].dtype.name

    def case_in(dtype: str) -> TorchCase:
        """Each operand that has the model's own dtype gets the one under test."""
        examples = {name: dtypes.cast(x, dtype) if x.dtype.name == own else x for name, x in operands.examples.items()}
        try:
            program = torch_cases.recorded(call, [as_torch(x) for x in examples.values()])
        except (Untraceable, OutsideDomain):
            raise NoCheck(f"it cannot be run by itself in {dtype}") from None
        kind, takes_large = torch_cases.kind_of(node.case, program), torch_cases.takes_large_integers(program)
        sample = TorchSample(node.case, found.name, dtype, call, examples, kind, refilled, weights, takes_large)
        return TorchCase(sample, [sample.own_values, *sample.hard_classes])

    possible = dtypes.ALL_FLOATS if own in dtypes.ALL_FLOATS else (own,)
    return [case_in(dtype) for dtype in wanted or [own] if dtype in possible]
