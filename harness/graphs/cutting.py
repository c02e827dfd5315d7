"""Parts of a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from .graph import Graph, Node, Trait


def in_graph_order(graph: Graph, nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=graph.places.__getitem__)


def ancestors(graph: Graph, names: Iterable[str], is_known: Callable[[str], bool] = lambda name: False) -> list[Node]:
    """The nodes that compute these tensors from those that are known."""
    found: set[Node] = set()
    pending = list(names)
    while pending:
        node = graph.producers.get(pending.pop())
        if node is not None and node not in found:
            found.add(node)
            pending += [name for name in node.reads if not is_known(name)]
    return in_graph_order(graph, found)


def nearest_ancestors(graph: Graph, node: Node, most: int) -> list[Node]:
    """The node and those just before it."""
    near = [node]
    for known in near:
        for name in known.reads:
            producer = graph.producers.get(name)
            if producer is not None and producer not in near and len(near) < most:
                near.append(producer)
    return in_graph_order(graph, near)


def descendants(nodes: Sequence[Node], names: Iterable[str]) -> list[Node]:
    """Those of the nodes that depend on these tensors."""
    reached = set(names)
    found = []
    for node in nodes:
        if not reached.isdisjoint(node.reads):
            reached.update(node.writes)
            found.append(node)
    return found


def inputs_of(graph: Graph, nodes: Sequence[Node]) -> list[str]:
    """What the nodes take from the rest of the graph, apart from constants."""
    written = {name for node in nodes for name in node.writes}
    read = dict.fromkeys(name for node in nodes for name in node.reads)
    return [name for name in read if name not in written and name not in graph.constants]


def outputs_of(graph: Graph, nodes: Sequence[Node]) -> list[str]:
    """What the nodes give to the rest of the graph, or else their last tensor."""
    inside = set(nodes)
    written = [name for node in nodes for name in node.writes]
    leaving = [
        name for name in written if name in graph.outputs or not inside.issuperset(graph.consumers.get(name, ()))
    ]
    return leaving or written[-1:]


def apart(nodes: Sequence[Node]) -> list[Node]:
    """Copies of the nodes of which none reads from another, so that no runtime can fuse two."""
    read = {name for node in nodes for name in node.reads}

    def renamed(node: Node) -> Node:
        return replace(node, outputs=tuple(f"{name}/alone" if name in read else name for name in node.outputs))

    return [renamed(node) for node in nodes]


def last_uses(nodes: Sequence[Node]) -> dict[str, Node]:
    """For each tensor, the node after which it is no longer needed."""
    return {name: node for node in nodes for name in (*node.writes, *node.reads)}


def windows(
    graph: Graph, element_counts: Mapping[str, int], most: int, hidden: Collection[str]
) -> Iterator[list[Node]]:
    """The nodes in runs whose outputs have about `most` elements. No hidden tensor passes from one run to another."""
    last_use = last_uses(graph.nodes)
    window: list[Node] = []
    held = 0
    alive: set[str] = set()
    for node in graph.nodes:
        size = sum(element_counts.get(name, 0) for name in node.writes)
        if window and held + size > most and not alive:
            yield window
            window, held = [], 0
        window.append(node)
        held += size
        alive.update(name for name in node.writes if name in hidden)
        alive = {name for name in alive if last_use[name] is not node}
    if window:
        yield window


def sizing_tensors(graph: Graph, through_floats: bool) -> set[str]:
    """The tensors whose values decide a shape or a number of steps."""
    found: set[str] = set()
    for node in reversed(graph.nodes):
        found.update(node.inputs[place] for place in node.shape_operands)
        for body in node.bodies.values():
            found.update(sizing_tensors(body, through_floats).intersection(body.captured))
        if not node.has(Trait.READS_SHAPE) and not found.isdisjoint(node.writes):
            found.update(name for name in node.reads if through_floats or not graph.is_float(name))
    return found


def index_limits(graph: Graph) -> dict[str, int | None]:
    """The integer tensors that end up as indices. Each has the length of its shortest table, if that bounds it."""
    limits: dict[str, int | None] = {}

    def note(name: str, limit: int | None) -> None:
        known = [length for length in (limit, limits.get(name)) if length is not None]
        limits[name] = min(known, default=None)

    for node in reversed(graph.nodes):
        for place, length in node.indices.items():
            note(node.inputs[place], length)
        for body in node.bodies.values():
            for name, length in index_limits(body).items():
                if name in body.captured:
                    note(name, length)
        if node.has(Trait.READS_SHAPE | Trait.COMPARES):
            continue
        for output in limits.keys() & node.writes:
            keeps_values = node.has(Trait.MOVES | Trait.CASTS)
            for place, name in enumerate(node.inputs):
                if name and place not in node.shape_operands and place not in node.indices:
                    note(name, limits[output] if keeps_values else None)
    return limits


def entered(graph: Graph, body: Graph) -> Graph:
    """A body as a graph of its own, with the nodes of `graph` that lead up to it."""
    return replace(
        graph,
        inputs=[*graph.inputs, *body.inputs],
        outputs=body.outputs,
        nodes=[*ancestors(graph, body.captured), *body.nodes],
        constants={**graph.constants, **body.constants},
        dtypes={**graph.dtypes, **body.dtypes},
    )
