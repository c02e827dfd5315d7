"""Small ONNX models, most of them written as text, and the files that go with them."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

HEAD = '<ir_version: 10, opset_import: ["": 20, "com.microsoft": 1, "local": 1]>\n'
FLOATS = "g (float[4, 16] x) => (float[4, 16] y) "
HALVES = FLOATS.replace("float", "float16")
INTEGERS = FLOATS.replace("float", "int64")


def _name_nodes(graph):
    for node in graph.node:
        node.name = node.output[0]
        for attribute in node.attribute:
            _name_nodes(attribute.g)


def save(text, path="model.onnx", **weights):
    """Each node is named as its first output is."""
    model = onnx.parser.parse_model(HEAD + text)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items())
    _name_nodes(model.graph)
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(model, path)
    return path


def block(path, dtype="float32", epsilon=1e-12, scale=0.25, row=0.0, form="none", **saving):
    """Writes a small transformer block of six nodes; the arguments plant a change in one of them."""
    rng = np.random.default_rng(0)
    first, second = rng.normal(0, 0.02, (2, 16, 16))
    second[3, ::2] += row
    weights = {"first": first, "second": second, "gain": np.ones(16), "factor": np.array(scale)}
    nodes = [
        helper.make_node("MatMul", ["x", "first"], ["a"], "project"),
        helper.make_node("LayerNormalization", ["a", "gain"], ["b"], "norm", epsilon=epsilon),
        helper.make_node("Gelu", ["b"], ["c"], "activation", approximate=form),
        helper.make_node("MatMul", ["c", "second"], ["d"], "mix"),
        helper.make_node("Mul", ["d", "factor"], ["e"], "scale"),
        helper.make_node("Softmax", ["e"], ["y"], "softmax"),
    ]
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (helper.make_tensor_value_info(name, kind, ["batch", 16]) for name in "xy")
    constants = [numpy_helper.from_array(value.astype(dtype), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "block", [x], [y], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), path, **saving)
    return path


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def store(folder, inputs, outputs=(), number=0):
    """Writes one set of ONNX's test-data layout."""
    data_set = Path(folder, f"test_data_set_{number}")
    data_set.mkdir(parents=True)
    for kind, arrays in (("input", inputs), ("output", outputs)):
        for index, array in enumerate(arrays):
            onnx.save_tensor(numpy_helper.from_array(np.asarray(array)), data_set / f"{kind}_{index}.pb")
    return folder


def change_weight(path, name, change):
    """Rewrites the model's file, with the function `change` applied to the values of one weight."""
    model = onnx.load(path)
    weight = next(one for one in model.graph.initializer if one.name == name)
    weight.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(weight)), name))
    onnx.save(model, path)


def culprits(ran):
    return [(culprit["node"], culprit["kind"]) for culprit in ran.data["culprits"]]
