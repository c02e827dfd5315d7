"""The groups of nodes that an NPU runs as one integer kernel: dequantizers, an op, and a quantizer."""

from __future__ import annotations

from dataclasses import dataclass

from .cutting import in_graph_order
from .graph import Graph, Node, Trait

_CLAMPS = ("relu", "clip")


@dataclass(frozen=True)
class IntegerKernel:
    op: Node
    quantizer: Node
    nodes: tuple[Node, ...]
    """All of them, in the graph's order."""

    def dtype_in(self, graph: Graph) -> str:
        """The quantized dtype as which it is judged."""
        return "qint16" if "16" in graph.dtypes[self.quantizer.outputs[0]] else "qint8"


def _float_producers(graph: Graph, node: Node) -> list[Node | None]:
    """The producer of each float tensor that the node computes with. None stands for an input of the graph."""
    computed = [name for name in node.inputs if name and graph.is_float(name) and name not in graph.constants]
    return [graph.producers.get(name) for name in computed]


def _only_feeds(graph: Graph, node: Node, reader: Node) -> bool:
    readers = [one for name in node.writes for one in graph.consumers.get(name, ())]
    return readers == [reader] and set(node.writes).isdisjoint(graph.outputs)


def _kernel_of(graph: Graph, quantizer: Node) -> IntegerKernel | None:
    chain = [quantizer]
    while (op := graph.producers.get(chain[0].inputs[0])) and _only_feeds(graph, op, chain[0]):
        chain.insert(0, op)
        producers = _float_producers(graph, op)
        dequantizers = [one for one in producers if one and one.has(Trait.DEQUANTIZES)]
        if producers and len(dequantizers) == len(producers):
            return IntegerKernel(op, quantizer, tuple(in_graph_order(graph, {*dequantizers, *chain})))
        if op.case not in _CLAMPS:  # a clamp before the quantizer is part of the kernel
            return None
    return None


def integer_kernels(graph: Graph) -> list[IntegerKernel]:
    quantizers = [node for node in graph.nodes if node.has_a_fixed_grid]
    return [kernel for node in quantizers if (kernel := _kernel_of(graph, node))]


def inner_tensors(graph: Graph, kernels: list[IntegerKernel]) -> set[str]:
    """The float tensors that only these kernels read. To show one, a device would have to run its op in floats."""
    members = {node for kernel in kernels for node in kernel.nodes}
    written = {name for node in members if not node.has(Trait.QUANTIZES) for name in node.writes}
    return {name for name in written - set(graph.outputs) if members.issuperset(graph.consumers.get(name, ()))}
