"""Small ONNX models, written as text, and the files that go with them."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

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


def culprits(ran):
    return [(culprit["node"], culprit["kind"]) for culprit in ran.data["culprits"]]
