"""From a recorded program to a `Graph`, in which no tensor is ever changed.

A call in place gives a new version of the tensor that owns the memory. A view that is read after that is made anew.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ..graph import Constant, Graph, Node, Port, Trait
from . import node_traits, scales, traits
from .arrays import as_array
from .computation import computation_of, may_round
from .program import Call, Program, Slot, Untraceable, moving_call, real_dtype, real_shape
from .semantics import AtenSemantics, WholeRunSemantics, step_of, through
from .steps import Step, StepOperand, View, mapped
from .traits import Kind, Op

_aten = torch.ops.aten
_SAME_VALUES = (_aten.alias.default, _aten.detach.default, _aten.lift_fresh.default)
_RESHAPES = (_aten.view.default, _aten._unsafe_view.default, _aten._reshape_alias.default)


@dataclass(frozen=True)
class _Alias:
    base: Slot
    views: tuple[View, ...] = ()


def _signature(op: Op) -> list[tuple[str, str]]:
    return [(one.name, str(one.type)) for one in op._schema.arguments]


def _view_op(call: Call) -> Op | None:
    """The op that gives the call's result as a view; None if that is no view."""
    if torch.Tag.inplace_view not in call.op.tags:
        is_a_view = call.op.is_view or traits.name_of(call.op) in ("_unsafe_view", "unsafe_split")
        return call.op if is_a_view else None
    packet = getattr(_aten, traits.name_of(call.op), None)
    overloads = [getattr(packet, name) for name in packet.overloads()] if packet else []
    for op in overloads:
        if op.is_view and _signature(op) == _signature(call.op):
            return op
    raise Untraceable(f"it changes a tensor's memory with {call.op}")


def _view_for(call: Call, op: Op, arguments: Mapping[str, object], index: int, result: Slot) -> View:
    """The way to one of a call's results."""
    if op is _aten.unbind.int:  # or a loop over a tensor's rows would make all of them for each
        return View(_aten.select.int, {"dim": arguments.get("dim", 0), "index": index}, None, result, call)
    return View(op, arguments, index if traits.returns_several(op) else None, result, call)


def _changed_results(call: Call) -> dict[str, Slot | None]:
    """An op in place returns the tensors that it changed. These are its first results, by their arguments' names."""
    returns_them = any(one.alias_info for one in call.op._schema.returns)
    return dict(zip(call.written, call.results)) if returns_them else {}


def _resized(source: Slot, result: Slot, keeps_values: bool) -> Call:
    """Resizing gives a view of a tensor, or new memory where there are no values to keep."""
    op = _aten.as_strided.default if keeps_values and all(source.shape) else _aten.new_empty_strided.default
    return moving_call(op, {"self": source, "size": result.shape, "stride": result.strides}, result)


def _without_resizing(calls: Sequence[Call]) -> Iterator[Call]:
    """Replaces `resize_`, and the resizing that an op does to its `out` arguments."""
    for call in calls:
        if traits.name_of(call.op) in ("resize", "resize_as") and call.results[0] is not None:
            yield _resized(call.arguments["self"], call.results[0], keeps_values=True)
            continue
        resized: dict[str, Slot] = {}
        for name, result in _changed_results(call).items():
            if result and result.shape != call.arguments[name].shape and not _view_op(call):
                resized[name] = replace(result)
                yield _resized(call.arguments[name], resized[name], keeps_values=False)
        yield replace(call, arguments={**call.arguments, **resized}) if resized else call


class _Builder:
    def __init__(self, program: Program, arguments: Collection[str]) -> None:
        self.nodes: list[Node] = []
        self.weights: dict[str, Tensor] = {}
        self.slots: dict[str, Slot] = {}
        self._aliases: dict[Slot, _Alias] = {}
        self._versions = Counter[Slot]()
        self._names: dict[tuple[Slot, int], str] = {}
        """By a tensor and the version of its base."""
        self._counts = Counter[str]()
        self._is_on_a_gpu = any(tensor.is_cuda for tensor in program.given.values())
        given_names = {slot: name for name, slot in program.inputs.items()}
        for slot, tensor in program.given.items():
            name = self._named(slot, given_names.get(slot))
            if name not in arguments:
                self.weights[name] = tensor
        for call in _without_resizing(program.calls):
            self.add(call)

    def _alias(self, slot: Slot) -> _Alias:
        return self._aliases.get(slot, _Alias(slot))

    def _key(self, slot: Slot) -> tuple[Slot, int]:
        alias = self._alias(slot)
        return alias.views[-1].slot if alias.views else alias.base, self._versions[alias.base]

    def _named(self, slot: Slot, name: str | None = None) -> str:
        name = self._names[self._key(slot)] = name or f"%{len(self.slots)}"
        self.slots[name] = slot
        return name

    def name_of(self, slot: Slot) -> str:
        """The tensor with the slot's present values."""
        if self._key(slot) not in self._names:
            self._add_view(self._alias(slot))
        return self._names[self._key(slot)]

    def _is_folded(self, name: str) -> bool:
        """Whether a view of this tensor is a constant of its own."""
        return name in self.weights

    def _add_view(self, alias: _Alias) -> None:
        *earlier, view = alias.views
        source = earlier[-1].slot if earlier else alias.base
        operand, op, arguments = StepOperand(0), view.op, dict(view.arguments)
        if op is _aten.as_strided.default:
            source, operand = alias.base, StepOperand(0, tuple(earlier))
        elif op in _RESHAPES:  # a graph's tensors have no strides, so a view may have to be a copy
            op, arguments = _aten.reshape.default, {"shape": arguments["size"]}
        name = self.name_of(source)
        if self._is_folded(name) and operand.views is None:
            weight = self.weights[name]
            self.weights[self._named(view.slot, self._unique(name))] = through(weight, [view], widens=False)
            return
        results = [None] * (view.result or 0) + [view.slot]
        arguments = {op._schema.arguments[0].name: operand, **arguments}
        self._add_node(Step(op, arguments, [source], results, (), view.call), [name])

    def _unique(self, name: str) -> str:
        self._counts[name] += 1
        is_new = self._counts[name] == 1 and name not in self.slots
        return name if is_new else f"{name}#{self._counts[name]}"

    def _add_node(self, step: Step, inputs: list[str]) -> None:
        for place in step.written:
            self._versions[step.operands[place]] += 1
        op, origin = step.op.overloadpacket.__name__, step.call.origin
        if self._is_on_a_gpu:
            op = node_traits.NAMES_ON_A_GPU.get(op, op)
        tables = {
            place: step.operands[0].shape[0] if op == "embedding" else None
            for name in traits.INDEX_ARGUMENTS
            for place in step.places_of(name)
            if not step.operands[place].dtype.is_floating_point
        }
        self.nodes.append(
            Node(
                name=self._unique(f"{origin.module}/{op}" if origin and origin.module else op),
                op=op,
                inputs=tuple(inputs),
                outputs=tuple(self._named(slot) if slot else "" for slot in step.outputs),
                attributes={key: value for key, value in step.arguments.items() if not step.places_of(key)},
                definition=str(step.op),
                case=node_traits.case_of(step),
                native=step,
                traits=node_traits.traits_of(step),
                indices=tables,
                origin=origin,
            )
        )

    def _note_views(self, call: Call, op: Op) -> None:
        (_, source), *others = call.arguments.items()
        alias = self._alias(source)
        for index, slot in enumerate(call.results):
            if slot is not None:
                view = _view_for(call, op, dict(others), index, slot)
                self._aliases[slot] = alias if op in _SAME_VALUES else _Alias(alias.base, (*alias.views, view))

    def add(self, call: Call) -> None:
        if op := _view_op(call):
            self._note_views(call, op)
            return
        if any(view.call.kind is Kind.READS_BITS for slot in call.changed for view in self._alias(slot).views):
            call = replace(call, kind=Kind.READS_BITS)  # it changes the bits of a tensor of another dtype
        operands: list[Slot] = []
        written: list[int] = []

        def read(slot: Slot) -> StepOperand:
            operands.append(slot)
            return StepOperand(len(operands) - 1)

        def changed(slot: Slot) -> StepOperand:
            alias = self._alias(slot)
            if alias.base not in [operands[place] for place in written]:
                written.append(read(alias.base).place)
            return StepOperand(next(place for place in written if operands[place] is alias.base), alias.views)

        arguments = {
            name: mapped(value, Slot, changed if name in call.written else read)
            for name, value in call.arguments.items()
        }
        inputs = [self.name_of(slot) for slot in operands]
        self._add_node(Step(call.op, arguments, operands, self._new_results(call), written, call), inputs)

    def _new_results(self, call: Call) -> list[Slot | None]:
        """The call's results, with None for each tensor that it only changed."""
        results = list(call.results)
        for index, (name, result) in enumerate(_changed_results(call).items()):
            if result is not None:
                self._aliases[result], results[index] = self._alias(call.arguments[name]), None
        return results

    def copy_of(self, slot: Slot) -> Slot:
        copy = replace(slot, strides=torch.empty(slot.shape, device="meta").stride())
        self.add(moving_call(_aten.clone.default, {"self": slot}, copy))
        return copy


class _WholeRunBuilder(_Builder):
    """A call that computes into a view works on a copy of it, which then goes back. So only the view is rounded."""

    def _is_folded(self, name: str) -> bool:
        return False

    def _may_overlap(self, slots: Sequence[Slot]) -> bool:
        """Whether two of their elements may lie in one place, which their copies would not."""
        is_expanded = any(0 in slot.strides for slot in slots)
        return is_expanded or len({self._alias(slot).base for slot in slots}) < len(slots)

    def add(self, call: Call) -> None:
        views = [slot for slot in call.changed if self._alias(slot).views]
        if not views or not may_round(call) or self._may_overlap(call.changed):
            super().add(call)
            return
        copies = {view: self.copy_of(view) for view in views}
        changed = {name: mapped(call.arguments[name], Slot, lambda one: copies.get(one, one)) for name in call.written}
        super().add(replace(call, arguments={**call.arguments, **changed}))
        for view, copy in copies.items():
            super().add(moving_call(_aten.copy_.default, {"self": view, "src": copy}, None))
        self._new_results(call)


@dataclass(frozen=True)
class AtenGraph:
    graph: Graph
    weights: Mapping[str, Tensor]
    """The graph's constants, as torch holds them."""
    slots: Mapping[str, Slot]


def graph_of(program: Program, name: str, arguments: Collection[str], labels: Mapping[str, str]) -> AtenGraph:
    """The program's inputs other than the `arguments` are weights. `labels` has a name for each output to keep."""
    builder = _Builder(program, arguments)
    renamed: dict[str, str] = {}
    for label, output_name in labels.items():
        tensor = builder.name_of(program.outputs[label])
        if tensor in renamed or tensor in builder.weights or tensor in arguments:
            tensor = builder.name_of(builder.copy_of(program.outputs[label]))
        renamed[tensor] = output_name
    slots = {renamed.get(tensor, tensor): slot for tensor, slot in builder.slots.items()}
    nodes = [scales.with_its_computation(node, step_of(node)) for node in _needed(builder.nodes, renamed)]
    read = {tensor for node in nodes for tensor in node.inputs}
    weights = {tensor: weight for tensor, weight in builder.weights.items() if tensor in read}
    graph = Graph(
        name=name,
        inputs=[Port(one, real_dtype(slots[one]), real_shape(slots[one])) for one in arguments],
        outputs=list(labels.values()),
        nodes=nodes,
        constants={
            tensor: Constant(real_dtype(slots[tensor]), real_shape(slots[tensor]), partial(as_array, weight))
            for tensor, weight in weights.items()
        },
        dtypes={tensor: real_dtype(slot) for tensor, slot in slots.items()},
        semantics=AtenSemantics(),
        holds_for_any_values=not program.follows_its_floats,
    )
    return AtenGraph(graph, weights, slots)


def whole_graph_of(program: Program, is_on_the_cpu: bool = False) -> AtenGraph:
    """The graph of a kernel's reference. Its inputs are among its weights, and its outputs in the program's order.

    It has no written scales, and no casts: to a kernel a cast is one more rounding, which it may leave out.
    """
    builder = _WholeRunBuilder(program, ())
    outputs = [builder.name_of(slot) for slot in program.outputs.values()]
    checks = {node for node in builder.nodes if node.inputs and not node.writes}
    nodes = [
        replace(node, traits=node.traits & ~Trait.CASTS, computation=computation_of(step_of(node), False))
        for node in _needed(builder.nodes, dict(zip(outputs, outputs)), checks)
    ]
    dtypes = {tensor: real_dtype(slot) for tensor, slot in builder.slots.items()}
    graph = Graph("", (), outputs, nodes, {}, dtypes, WholeRunSemantics(is_on_the_cpu))
    return AtenGraph(graph, builder.weights, builder.slots)


def _needed(nodes: list[Node], outputs: Mapping[str, str], checks: Collection[Node] = ()) -> list[Node]:
    """The nodes that the outputs depend on, with the outputs renamed, and without the results that nothing reads.

    The `checks` give no tensor, and are kept: they raise, or decide a branch.
    """
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if node in checks or not needed.isdisjoint(node.outputs):
            results = tuple(outputs.get(name, name) if name in needed else "" for name in node.outputs)
            kept.append(replace(node, inputs=tuple(outputs.get(name, name) for name in node.inputs), outputs=results))
            needed.update(node.inputs)
    return kept[::-1]
