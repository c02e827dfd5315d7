"""An ATen node of a torch model as cases."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..catalog.borrowed import NoCheck
from ..core import dtypes, tensor
from ..core.errors import OutsideDomain
from ..core.tensor import Array
from ..formats.aten import traits
from ..formats.aten.program import Untraceable
from ..formats.aten.semantics import step_of
from ..formats.aten.steps import Operand, Step, mapped, split
from ..graphs.graph import Node
from ..worker.borrowed_calls import Place, SameDevice, TorchCall
from ..worker.torch_tensors import to_torch
from . import torch_cases
from .torch_cases import TorchCase, TorchSample


def _out_of_place(step: Step) -> traits.Op:
    packet = getattr(torch.ops.aten, traits.name_of(step.op), None)
    if step.op.overloadpacket.__name__.endswith("_") and step.op._overloadname in (
        packet.overloads() if packet else ()
    ):
        return getattr(packet, step.op._overloadname)
    return step.op


def _place(operand: Operand) -> Place:
    if operand.views:
        raise NoCheck("it writes through a view")
    return Place(operand.place)


def _call(node: Node) -> TorchCall:
    step = step_of(node)
    arguments: dict[str, Any] = {name: mapped(value, Operand, _place) for name, value in step.arguments.items()}
    if arguments.get("device"):
        arguments["device"] = SameDevice
    positional, keywords = split(step.op, arguments)
    wanted = tuple(place for place, name in enumerate(node.outputs[: len(step.results)]) if name)
    return TorchCall(_out_of_place(step), tuple(positional), keywords, wanted or None)


def cases_of(
    node: Node,
    name: str,
    values: Mapping[str, Array],
    refilled: Collection[str],
    weights: Collection[str],
    wanted: Sequence[str],
) -> list[TorchCase]:
    """In another float type, each operand that has the model's own gets that. Raises `NoCheck`."""
    if not node.inputs or any(slot.dtype.is_complex for slot in step_of(node).operands):
        raise NoCheck("it takes no tensor, or a complex one")
    call, tensors = _call(node), {f"x{place}": read for place, read in enumerate(node.inputs)}
    own = values[next(iter(refilled), node.inputs[0])].dtype.name
    cases = []
    for dtype in [one for one in wanted if one == own or {one, own} <= set(dtypes.ALL_FLOATS)] if wanted else [own]:
        examples = {
            operand: np.array(
                dtypes.cast(values[read], dtype) if values[read].dtype.name == own else values[read], order="C"
            )
            for operand, read in tensors.items()
        }
        try:
            program = torch_cases.recorded(call, [to_torch(tensor.Tensor.of(x)) for x in examples.values()])
        except (Untraceable, OutsideDomain):
            raise NoCheck("it cannot be run by itself") from None
        free = [operand for operand, read in tensors.items() if read in refilled]
        stored = [operand for operand, read in tensors.items() if read in weights]
        sample = TorchSample(node.case, name, call, examples, torch_cases.kind_of(program), free, stored)
        classes = [torch_cases.examples_of(sample), *torch_cases.hard_classes(sample, dtype)]
        cases.append(TorchCase(sample, dtype, [torch_cases.variant_of(sample, classes)]))
    return cases
