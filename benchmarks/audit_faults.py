"""The faults that the model audit plants: in a converted graph, and in a runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opdiff.backends.onnxruntime import OnnxRuntime
from opdiff.backends.openvino import OpenVino
from opdiff.worker.backend import Model, Program

_PRODUCTS = ("Conv", "Gemm", "MatMul")
_ACTIVATIONS = {"Erf": "Tanh", "Relu": "Softplus", "Sigmoid": "HardSigmoid", "Tanh": "Erf", "Softmax": "Sigmoid"}
_FACTORS = {"float32": 1.0002, "float16": 1.02}


@dataclass(frozen=True)
class Planted:
    nodes: frozenset[str]
    """The names by which the fault may rightly be called: its node, or for a missing one its neighbours."""
    word: str = ""
    """What the report must say."""


class Site:
    """A model, with the nodes in which a fault can be planted."""

    def __init__(self, model: onnx.ModelProto, dtype: str, seed: int) -> None:
        self.graph = graph = model.graph
        self.dtype = dtype
        self.rng = np.random.default_rng(seed)
        self.tensors = {tensor.name: tensor for tensor in graph.initializer}
        self.tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
        # What the first input's values reach, which leaves out masks and the arithmetic on shapes.
        self.reached = {graph.input[0].name}
        for _ in range(len(graph.node)):  # a converter appends its casts at the end
            before = len(self.reached)
            for node in graph.node:
                if node.op_type != "Shape" and self.reached.intersection(node.input):
                    self.reached.update(node.output)
            if len(self.reached) == before:
                break
        self.nodes = [node for node in graph.node if node.output[0] in self.reached]

    def choose(self, is_fit: Callable[[onnx.NodeProto], bool]) -> onnx.NodeProto | None:
        fit = [node for node in self.nodes if is_fit(node)]
        return fit[self.rng.integers(len(fit))] if fit else None

    def weight(self, node: onnx.NodeProto) -> np.ndarray | None:
        has_one = node.op_type in _PRODUCTS and node.input[1] in self.tensors
        return numpy_helper.to_array(self.tensors[node.input[1]]) if has_one else None

    def set_weight(self, node: onnx.NodeProto, values: np.ndarray) -> None:
        tensor = self.tensors[node.input[1]]
        tensor.CopyFrom(numpy_helper.from_array(np.ascontiguousarray(values), tensor.name))


def _transposed(site: Site) -> Planted | None:
    node = site.choose(lambda node: (w := site.weight(node)) is not None and w.shape[0] == w.shape[1])
    if node is None:
        return None
    site.set_weight(node, site.weight(node).swapaxes(0, 1))
    return Planted(frozenset([node.name]), "transposed")


def _one_row(site: Site) -> Planted | None:
    node = site.choose(lambda node: site.weight(node) is not None)
    weight = site.weight(node).copy()
    weight[site.rng.integers(len(weight))] *= 1.25
    site.set_weight(node, weight)
    return Planted(frozenset([node.name]))


def _scaled_weight(site: Site) -> Planted | None:
    node = site.choose(lambda node: site.weight(node) is not None)
    weight = site.weight(node)
    site.set_weight(node, (weight.astype(np.float64) * _FACTORS[site.dtype]).astype(weight.dtype))
    return Planted(frozenset([node.name]))


def _missing(site: Site) -> Planted | None:
    node = site.choose(lambda node: node.op_type in ("Erf", "LayerNormalization", "Relu", "Sigmoid", "Tanh"))
    if node is None or node.output[0] in (value.name for value in site.graph.output):
        return None
    neighbours = [other for other in site.nodes if node.output[0] in other.input or node.input[0] in other.output]
    for other in neighbours:
        other.input[:] = [node.input[0] if name == node.output[0] else name for name in other.input]
    names = frozenset(other.name for other in neighbours)
    site.graph.node.remove(node)
    return Planted(names, "missing")


def _other_activation(site: Site) -> Planted | None:
    node = site.choose(lambda node: node.op_type in _ACTIVATIONS)
    node.op_type = _ACTIVATIONS[node.op_type]
    del node.attribute[:]
    return Planted(frozenset([node.name]))


def _epsilon(site: Site) -> Planted | None:
    node = site.choose(lambda node: any(attribute.name == "epsilon" for attribute in node.attribute))
    if node is None:
        return None
    next(attribute for attribute in node.attribute if attribute.name == "epsilon").f = 1e-3
    return Planted(frozenset([node.name]))


IN_THE_GRAPH = (_transposed, _missing, _epsilon, _one_row, _other_activation, _scaled_weight)
IN_THE_RUNTIME = ("factor", "offset", "fused")


def plant_in_the_runtime(site: Site, kind: str) -> Planted:
    """Marks a node. The model stays right, and a faulty backend reads the mark."""
    node = site.choose(lambda node: node.op_type in (*_PRODUCTS, *_ACTIVATIONS, "LayerNormalization"))
    node.doc_string = f"{kind} {site.dtype}"
    readers = [other.name for other in site.nodes if node.output[0] in other.input]
    return Planted(frozenset([node.name, *(readers if kind == "fused" else ())]))


def _with_marked_faults(model: Model) -> Model:
    """`factor` scales the result and `offset` shifts it. `fused` halves it, unless it is one of the model's outputs."""
    proto = onnx.load_from_string(model.data)
    outputs = {value.name for value in proto.graph.output}
    nodes = []
    for node in proto.graph.node:
        nodes.append(node)
        kind, _, dtype = node.doc_string.partition(" ")
        if kind in IN_THE_RUNTIME and not (kind == "fused" and node.output[0] in outputs):
            name = node.output[0]
            node.output[0] = f"{name}/right"
            op, number = {
                "factor": ("Mul", _FACTORS[dtype]),
                "offset": ("Add", _FACTORS[dtype] - 1),
                "fused": ("Mul", 0.5),
            }[kind]
            nodes += [
                helper.make_node("Constant", [], [f"{name}/number"], value_float=number),
                helper.make_node("CastLike", [f"{name}/number", f"{name}/right"], [f"{name}/fault"]),
                helper.make_node(op, [f"{name}/right", f"{name}/fault"], [name]),
            ]
    graph = helper.make_graph(nodes, "faulty", proto.graph.input, proto.graph.output, proto.graph.initializer)
    proto.graph.CopyFrom(graph)
    return replace(model, data=proto.SerializeToString())


class FaultyOnnxRuntime(OnnxRuntime):
    name = "faulty-onnxruntime"

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        return super().build(_with_marked_faults(model), options)


class FaultyOpenVino(OpenVino):
    name = "faulty-openvino"

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        return super().build(_with_marked_faults(model), options)
