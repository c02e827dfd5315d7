"""Which body of a converted graph's If, Loop or Scan is which of its original's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...graphs.graph import Graph, Node, Trait
from .regions import Borders, GraphPair, Region, Side


@dataclass(frozen=True)
class BodyPair:
    node: Node
    twin: Node
    key: str
    body: Graph
    original_body: Graph
    outputs: tuple[tuple[str, str], ...]
    """The outputs to compare, each with its counterpart."""


def _condition(side: Side, node: Node) -> bool | None:
    """The way that a branching node takes in the model's own run."""
    name = node.inputs[0]
    if name in side.static:
        return bool(side.static_value(name).all())
    summary = side.trace.summaries.get(name)
    return bool(summary.sample.all()) if summary else None


def _keys(pair: GraphPair, node: Node, twin: Node, has_the_same_condition: bool) -> list[tuple[str, str]]:
    """The bodies that can run, each with its counterpart. A negated condition swaps the branches."""
    keys = list(zip(node.bodies, twin.bodies))
    if not node.has(Trait.BRANCHES):
        return keys
    taken, original_taken = _condition(pair.converted, node), _condition(pair.original, twin)
    if not has_the_same_condition and {taken, original_taken} == {True, False}:
        keys = list(zip(node.bodies, reversed(list(twin.bodies))))
    if node.inputs[0] in pair.converted.static:
        return keys[:1] if taken else keys[1:]
    return keys


def pairs_in(pair: GraphPair, region: Region) -> Iterator[BodyPair]:
    if region.matching:
        for node, twin in region.matching.twins.items():
            for key, original_key in _keys(pair, node, twin, has_the_same_condition=True):
                body, original_body = node.bodies[key], twin.bodies[original_key]
                yield BodyPair(node, twin, key, body, original_body, tuple(zip(body.outputs, original_body.outputs)))
        return
    # Branches can be compared whatever has become of their condition.
    target, original_target = region.converted.target, region.original.target
    last, last_twin = pair.converted.graph.producers.get(target), pair.original.graph.producers.get(original_target)
    if last and last_twin and last.has(Trait.BRANCHES) and last_twin.has(Trait.BRANCHES):
        for key, original_key in _keys(pair, last, last_twin, has_the_same_condition=False):
            body, original_body = last.bodies[key], last_twin.bodies[original_key]
            outputs = (
                body.outputs[last.outputs.index(target)],
                original_body.outputs[last_twin.outputs.index(original_target)],
            )
            yield BodyPair(last, last_twin, key, body, original_body, (outputs,))


def entered(around: Borders, pair: BodyPair) -> Borders:
    """The borders in the first pass of the bodies, to which both runs are continued on the original's arguments."""
    graphs, body, original_body = around.pair, pair.body, pair.original_body
    values = graphs.original.trace.values(pair.twin.reads)
    arguments = []
    if len(values) == len(pair.twin.reads):
        operands = [values.get(name) for name in pair.twin.inputs]
        arguments = graphs.original.graph.semantics.first_arguments(pair.twin, operands)
    converted = Side(graphs.converted.trace.entering(body, arguments))
    original = Side(graphs.original.trace.entering(original_body, arguments))
    inputs = {
        name: twin for name, twin in around.pairs.items() if name in converted.varying and twin in original.varying
    }
    inputs |= {port.name: other.name for port, other in zip(body.inputs, original_body.inputs)}
    inner = replace(graphs, converted=converted, original=original)
    return Borders(inner, body.nodes, original_body.nodes, inputs, dict(pair.outputs))


def has_a_fixed_course(side: Side, node: Node) -> bool:
    """Whether the node is a loop with a constant count, so that a run of it on probes meets every state that it can."""
    counts = [node.inputs[place] for place in node.shape_operands]
    return bool(counts) and side.static.issuperset(counts)
