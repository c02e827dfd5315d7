"""A model's inputs: those that the user gave, checked, or else sensible ones."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from ..core import dtypes
from ..core.errors import UsageError, unknown
from ..core.tensor import Array
from ..tensors.loading import load
from .graph import Graph, attributes, dtype_of

_PASSES_THROUGH = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


@dataclass(frozen=True)
class Feed:
    inputs: Mapping[str, Array]
    origin: str
    expected: Mapping[str, Array] = field(default_factory=dict)


def _declared(value: onnx.ValueInfoProto, graph: Graph) -> tuple[str, list[int | str] | None]:
    tensor = value.type.tensor_type
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else value.type.WhichOneof("value")
    if dtype not in (*dtypes.NAMES, "uint16", "uint32", "uint64"):
        raise UsageError(
            f"{graph.name}: opdiff has no type for {value.name!r}, which is {'string' if dtype == 'object' else dtype}"
        )
    dims = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param for dim in tensor.shape.dim
    ]
    return dtype, dims if tensor.HasField("shape") else None


def check_types(graph: Graph) -> None:
    for value in (*graph.inputs, *(output for output in graph.model.graph.output if output.type.ByteSize())):
        _declared(value, graph)


def checked(graph: Graph, tensors: Mapping[str, Array], source: str) -> dict[str, Array]:
    names = [value.name for value in graph.inputs]
    if list(tensors) == [""] and len(names) == 1:
        tensors = {names[0]: tensors[""]}
    for name in tensors.keys() - set(names):
        raise unknown("input", name, names, source)
    for value in graph.inputs:
        if value.name not in tensors:
            raise UsageError(f"{source} has no tensor for the input {value.name!r}")
        (dtype, dims), array = _declared(value, graph), tensors[value.name]
        if array.dtype.name != dtype:
            raise UsageError(
                f"{source}: the input {value.name!r} has the dtype {array.dtype.name}, and the model takes {dtype}"
            )
        if dims is not None and (
            len(dims) != array.ndim or any(isinstance(d, int) and d != n for d, n in zip(dims, array.shape))
        ):
            raise UsageError(
                f"{source}: the input {value.name!r} has the shape {list(array.shape)}, and the model takes {dims}"
            )
    return {name: tensors[name] for name in names}


def data_sets(graph: Graph, folder: Path) -> list[Feed]:
    """ONNX's test-data layout: test_data_set_N/input_N.pb and, if there are any, output_N.pb."""

    def numbered(data_set: Path, kind: str, names: list[str]) -> dict[str, Array]:
        paths = sorted(data_set.glob(f"{kind}_*.pb"), key=lambda path: (len(path.name), path.name))
        if len(paths) > len(names):
            raise UsageError(f"{data_set} has {len(paths)} {kind}s, and the model has {len(names)}")
        loaded = [next(iter(load(str(path)).items())) for path in paths]
        return {own if own in names else name: array for name, (own, array) in zip(names, loaded)}

    inputs = [value.name for value in graph.inputs]
    return [
        Feed(
            checked(graph, numbered(one, "input", inputs), str(one)),
            f"from {one.name}",
            numbered(one, "output", graph.outputs),
        )
        for one in sorted(folder.glob("test_data_set_*"))
    ]


def _length(name: str, axis: int, rank: int, is_image: bool) -> int:
    if axis == 0 and rank > 1:
        return 1 if is_image else 2
    if is_image:
        return 3 if axis == 1 else 224
    return 0 if "past" in name and "+" not in name else 16


def _table_size(graph: Graph, name: str) -> int | None:
    """The rows of the smallest constant table that this input indexes."""
    sizes = []
    for node in graph.consumers.get(name, []):
        if node.op_type == "Gather" and node.input[1] == name and node.input[0] in graph.constants:
            sizes.append(graph.constants[node.input[0]].dims[attributes(node).get("axis", 0)])
        elif node.op_type == "EmbedLayerNormalization" and name in node.input[:2]:
            sizes.append(graph.constants[node.input[2 if name == node.input[0] else 4]].dims[0])
        elif node.op_type in _PASSES_THROUGH and node.input[0] == name and (size := _table_size(graph, node.output[0])):
            sizes.append(size)
    return min(sizes, default=None)


def _values(graph: Graph, name: str, dtype: str, shape: tuple[int, ...], rng: np.random.Generator) -> tuple[Array, str]:
    if "mask" in name.lower() and shape:
        mask = np.ones(shape)
        mask[(-1, ...)[len(shape) == 1 :]][..., shape[-1] - shape[-1] // 4 :] = 0
        return mask, "ones with padding"
    if dtypes.is_float(dtype):
        return np.asarray(rng.standard_normal(shape)), "normal"
    if re.search("position", name, re.IGNORECASE) and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape), "positions"
    limit = _table_size(graph, name) or (256 if dtype == "uint8" else 128 if dtype == "int8" else 2)
    return np.asarray(rng.integers(0, limit, shape)), f"below {limit}"


def generated(graph: Graph, lengths: Mapping[str, int], seed: int) -> Feed:
    named = {dim for value in graph.inputs for dim in _declared(value, graph)[1] or () if isinstance(dim, str) and dim}
    for name in lengths.keys() - named:
        raise unknown("dimension", name, sorted(named))
    rng, chosen, inputs, said = np.random.default_rng(seed), dict(lengths), {}, []
    for value in graph.inputs:
        dtype, dims = _declared(value, graph)
        if dims is None:
            raise UsageError(f"{graph.name}: the input {value.name!r} has no shape, so it needs --inputs")
        is_image = len(dims) == 4 and not re.search("past|key|value|mask", value.name)
        shape = tuple(
            dim
            if isinstance(dim, int)
            else chosen.setdefault(dim or f"{value.name}/{axis}", _length(dim, axis, len(dims), is_image))
            for axis, dim in enumerate(dims)
        )
        values, kind = _values(graph, value.name, dtype, shape, rng)
        inputs[value.name] = np.array(dtypes.cast(values, dtype), order="C")
        said.append(f"{value.name} {list(shape)} {kind}")
    return Feed(inputs, "generated: " + ", ".join(said[:4]) + (f" and {len(said) - 4} more" if said[4:] else ""))
