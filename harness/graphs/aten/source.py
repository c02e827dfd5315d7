"""ATen calls as Python source. Every name in it is opdiff's own, and every value a literal."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...core.errors import UsageError
from ...worker.torch_calls import changed_label
from ..graph import Node
from ..model_file import Part
from . import traits
from .graphing import AtenGraph
from .node_traits import ATTENTION, ATTENTION_BACKWARD, CPU_ATTENTION
from .semantics import step_of
from .steps import Step, StepOperand, View, mapped
from .traits import Op, split

IMPORTS = "import torch\nfrom torch import ops\n"
_ATTENDED = ("query", "key", "value")


@dataclass(frozen=True)
class Code:
    """An expression, among literals."""

    text: str


def literal(value: Any) -> str:
    if isinstance(value, Code):
        return value.text
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, torch.device):
        return "DEVICE"
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f"float({str(value)!r})"
    if value is None or isinstance(value, (bool, int, float, complex, str)):
        return repr(value)
    raise UsageError(f"an op has an argument of the type {type(value).__name__}, which opdiff cannot write")


def call_of(op: Op, arguments: Mapping[str, Any]) -> str:
    """The keywords must be those of the op's schema."""
    positional, keywords = split(op, arguments)
    written = [*map(literal, positional), *(f"{name}={literal(value)}" for name, value in keywords.items())]
    return f"ops.{op}({', '.join(written)})"


def _viewed(base: str, views: Sequence[View]) -> str:
    for view in views:
        base = call_of(view.op, {view.op._schema.arguments[0].name: Code(base), **view.arguments})
        base += "" if view.result is None else f"[{view.result}]"
    return base


def _portable_attention(node: Node, step: Step, arguments: Mapping[str, Any]) -> str:
    """The CPU's fused attention or its backward pass, in a form for which each device picks its own kernel."""
    op = torch.ops.aten.scaled_dot_product_attention.default
    own = {one.name: arguments[one.name] for one in op._schema.arguments if one.name in arguments}
    query, key = (step.operands[step.arguments[name].place] for name in ("query", "key"))
    own["enable_gqa"] = query.shape[-3] != key.shape[-3]
    if node.op == ATTENTION_BACKWARD:
        attention = call_of(op, {**own, **{name: Code(name) for name in _ATTENDED}})
        operands = ", ".join(literal(own[name]) for name in _ATTENDED)
        upstream = literal(arguments["grad_out"])
        return f"torch.func.vjp(lambda {', '.join(_ATTENDED)}: {attention}, {operands})[1]({upstream})"
    if not any(node.outputs[1:]):
        return f"{call_of(op, own)}, None"
    on_the_cpu = {name: mapped(value, Code, lambda x: Code(f"{x.text}.cpu()")) for name, value in arguments.items()}
    return f"{call_of(op, own)}, {call_of(step.op, on_the_cpu)}[1].to(DEVICE)"


def _expression(node: Node, step: Step, arguments: Mapping[str, Any]) -> str:
    is_plain_attention = node.op == CPU_ATTENTION and not any(node.outputs[1:])
    if is_plain_attention or node.op in (ATTENTION, ATTENTION_BACKWARD):
        return _portable_attention(node, step, arguments)
    zeroed = ".zero_()" if traits.leaves_its_result_unwritten(step.op) else ""
    return call_of(step.op, arguments) + zeroed


class _Writer:
    """A call stays in place, as the user wrote it, unless the part still needs the values that it would overwrite."""

    def __init__(self, source: AtenGraph, part: Part, weights: Sequence[str]) -> None:
        self.part = part
        self.lines: list[str] = []
        self.variables = {name: f"x{index}" for index, name in enumerate(part.inputs)}
        self.variables |= {name: f"w{index}" for index, name in enumerate(weights)}
        self.parameters = list(self.variables.values())
        self._memory = {name: name for name in self.variables}
        """For each tensor, the first one in the same memory."""
        self._last_reads = {name: place for place, node in enumerate(part.nodes) for name in node.inputs}
        self._last_reads |= dict.fromkeys((*part.outputs, *weights), len(part.nodes))
        pairs = [variable for name, variable in self.variables.items() if source.slots[name].dtype.is_complex]
        self.lines += [f"{variable} = torch.view_as_complex({variable})" for variable in pairs]

    def _new_variable(self) -> str:
        return f"v{len(self.lines)}"

    def _may_overwrite(self, name: str, place: int) -> bool:
        sharing = [other for other, memory in self._memory.items() if memory == self._memory[name]]
        return all(self._last_reads.get(other, 0) <= place for other in sharing)

    def _base(self, node: Node, operand: StepOperand, place: int) -> str:
        """The variable of a base whose memory the call needs: the tensor itself, or a copy with its strides."""
        step, name = step_of(node), node.inputs[operand.place]
        slot = step.operands[operand.place]
        is_contiguous = slot.strides == torch.empty(slot.shape, device="meta").stride()
        if operand.place in step.written and self._may_overwrite(name, place) and (is_contiguous or not operand.views):
            if operand.views and name not in self.part.inputs:
                self.lines.append(f"{self.variables[name]} = {self.variables[name]}.contiguous()")
            return self.variables[name]
        copy, given = self._new_variable(), self.variables[name]
        self.lines.append(
            f"{copy} = {given}.new_empty_strided({list(slot.shape)}, {list(slot.strides)}).copy_({given})"
        )
        return copy

    def add(self, node: Node, place: int) -> None:
        step = step_of(node)
        bases: dict[int, str] = {}
        uses_a_gpu = not all(slot.is_cpu for slot in step.operands)

        def code(operand: StepOperand) -> Code:
            if operand.views is None:
                stays_on_the_host = uses_a_gpu and step.operands[operand.place].is_cpu
                return Code(self.variables[node.inputs[operand.place]] + (".cpu()" if stays_on_the_host else ""))
            if operand.place not in bases:
                bases[operand.place] = self._base(node, operand, place)
            return Code(_viewed(bases[operand.place], operand.views))

        arguments = {name: mapped(value, StepOperand, code) for name, value in step.arguments.items()}
        expression = _expression(node, step, arguments)
        variable = self._new_variable()
        self.lines.append(f"{variable} = {expression}" if any(step.results) else expression)
        has_several = traits.returns_several(step.op)
        for index, name in enumerate(node.outputs[: len(step.results)]):
            self.variables[name] = f"{variable}[{index}]" if has_several else variable
            self._memory[name] = self._memory[node.inputs[0]] if step.op.is_view else name
        for name, written in zip(node.outputs[len(step.results) :], step.written):
            before = node.inputs[written]
            self.variables[name] = bases[written]
            self._memory[name] = self._memory[before] if bases[written] == self.variables[before] else name


def source_of(source: AtenGraph, part: Part, weights: Sequence[str]) -> str:
    """It defines `model`, and `call`, which gives the part's outputs: what `model` returns, or changes in place."""
    writer = _Writer(source, part, weights)
    for place, node in enumerate(part.nodes):
        writer.add(node, place)
    slots = {new: slot for node in part.nodes for new, slot in zip(node.outputs, step_of(node).outputs) if slot}
    returned, outputs = list[str](), []
    for name in part.outputs:
        variable = writer.variables[name]
        is_returned = name in source.graph.outputs and not name.startswith(changed_label(""))
        if variable in writer.parameters and not is_returned:
            outputs.append(variable)
        else:
            outputs.append(f"returned[{len(returned)}]")
            returned.append(
                f"torch.view_as_real({variable}.resolve_conj())" if slots[name].dtype.is_complex else variable
            )
    parameters = ", ".join(writer.parameters)
    body = "".join(f"    {line}\n" for line in (*writer.lines, f"return [{', '.join(returned)}]"))
    call = f"    returned = model({parameters})\n    return [{', '.join(outputs)}]\n"
    return f"{IMPORTS}\n\ndef model({parameters}):\n{body}\n\ndef call(model, {parameters}):\n{call}"
