"""An ONNX export in Optimum's layout, fed token by token. Its KV cache stays in the backend's worker."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path

import numpy as np

from ..core import dtypes
from ..core.errors import UsageError
from ..core.tensor import Array, Tensor
from ..graphs.graph import Graph, Port
from ..graphs.onnx import file as onnx_file
from ..worker.backend import Spec
from ..worker.chain import Chain
from ..worker.session import Blueprint
from .rules import Encoded
from .steps import Decoder

_PAST = "past_key_values."
_PRESENT = "present."
_STATES = "encoder_hidden_states"
_DECODER_FILES = ("decoder_model_merged.onnx", "decoder_model.onnx")


class PortRole(StrEnum):
    """What one graph of an export is for."""

    FIRST = "first"
    """It does the decoder's first pass, and the later ones too if there is no graph for those."""
    LATER = "later"
    ENCODER = "encoder"


def _first_decoder(path: Path, has_encoder: bool) -> Path:
    if path.is_file():
        return path
    folder = path if any(path.glob("*.onnx")) else path / "onnx"
    names = _DECODER_FILES if has_encoder else ("model.onnx", *_DECODER_FILES)
    for name in names:
        if (folder / name).is_file():
            return folder / name
    others = list(folder.glob("*.onnx"))
    if len(others) != 1:
        raise UsageError(f"{path} holds none of {', '.join(names)}; name the decoder's file")
    return others[0]


def files_in(path: Path, has_encoder: bool) -> dict[PortRole, Path]:
    first = _first_decoder(path, has_encoder)
    files = {PortRole.FIRST: first}
    later = first.with_name(first.name.replace("decoder_model", "decoder_with_past_model"))
    if later != first and later.is_file():
        files[PortRole.LATER] = later
    if has_encoder:
        files[PortRole.ENCODER] = first.with_name("encoder_model.onnx")
    return files


def _empty_past(port: Port, graph: Graph) -> Array:
    """A cache of no tokens, for a batch of one."""
    dims = list(port.dims or ())
    if dims and isinstance(dims[0], str):
        dims[0] = 1
    if sum(isinstance(dim, str) for dim in dims) != 1:
        raise UsageError(f"{graph.name}: cannot tell which axis of {port.name} is the past's length")
    return np.zeros([dim if isinstance(dim, int) else 0 for dim in dims], dtypes.numpy_dtype(port.dtype))


class OnnxDecoder(Decoder):
    def __init__(self, files: Mapping[PortRole, Path], chain: Chain, scratch: Path | None) -> None:
        self.chain = chain
        self.models = {role: onnx_file.load(file, scratch / role if scratch else None) for role, file in files.items()}
        self.graphs = {role: model.graph for role, model in self.models.items()}
        weights = Counter[str]()
        for graph in self.graphs.values():
            for tensor in graph.constants.values():
                weights[tensor.dtype] += tensor.size
        self.dtype = max(dtypes.FLOATS, key=lambda name: weights[name])
        is_quantized = weights["int8"] + weights["uint8"] > weights[self.dtype] / 4
        nodes = [node for graph in self.graphs.values() for node in graph.nodes]
        packed = [int(str(node.attributes.get("bits", 4))) for node in nodes if node.op == "MatMulNBits"]
        self.bits = min(packed, default=8) if is_quantized or packed else None
        """The size of a quantized weight, if it has such."""
        self._weight_bytes = 4 * weights.total()
        self._built = False
        self._fed = 0
        self._source: Mapping[str, Array] = {}

    def _build(self) -> None:
        for role, graph in self.graphs.items():
            specs = [Spec(port.name, port.dtype, ()) for port in graph.inputs]
            original = self.models[role].as_given()
            data, fields = Tensor.of(original.data), {"folder": str(original.folder or "")}
            self.chain.build(role, Blueprint(self.dtype, specs, [data], fields, self._weight_bytes))
        self._built = True

    def _feed(self, graph: Graph, known: Mapping[str, Array], is_first: bool) -> list[Array | str]:
        """Each input as an array, or as the name under which the worker holds it."""
        feed: list[Array | str] = []
        for port in graph.inputs:
            if port.name in known:
                feed.append(dtypes.cast(known[port.name], port.dtype))
            elif port.name.startswith(_PAST) and is_first:
                feed.append(_empty_past(port, graph))
            elif port.name.startswith(_PAST) or (port.name == _STATES and self._source):
                feed.append(port.name)
            else:
                raise UsageError(f"{graph.name} takes {port.name!r}, which is no input in Optimum's layout")
        return feed

    def begin(self, encoded: Encoded) -> Array | None:
        if not self._built:
            self._build()
        self._fed, self._source = 0, encoded.source
        if not encoded.source:
            return None
        known = {**encoded.source, "attention_mask": np.ones_like(encoded.source.get("input_ids", 1))}
        feed = self._feed(self.graphs[PortRole.ENCODER], known, is_first=True)
        return dtypes.widen(self.chain.run(PortRole.ENCODER, feed, {0: _STATES}, 0))

    def advance(self, prefix: Sequence[int], rows: int = 1) -> Array:
        later = self.graphs.get(PortRole.LATER, self.graphs[PortRole.FIRST])
        has_a_cache = any(port.name.startswith(_PAST) for port in later.inputs)
        is_first = not self._fed or not has_a_cache
        role = PortRole.LATER if PortRole.LATER in self.graphs and not is_first else PortRole.FIRST
        graph = self.graphs[role]
        positions = np.arange(0 if is_first else self._fed, len(prefix))
        self._fed = len(prefix)
        known = {
            **dict.fromkeys(("input_ids", "decoder_input_ids"), np.array([prefix])[:, positions]),
            **dict.fromkeys(("attention_mask", "decoder_attention_mask"), np.ones((1, len(prefix)))),
            "position_ids": positions[None],
            "cache_position": positions,
            "use_cache_branch": np.array([not is_first]),
            "encoder_attention_mask": np.ones_like(self._source.get("input_ids", 1)),
        }
        # After the first pass, a merged decoder gives only placeholders for the encoder's keys and values.
        keep = {
            index: name.replace(_PRESENT, _PAST, 1)
            for index, name in enumerate(graph.outputs)
            if name.startswith(_PRESENT) and (is_first or ".encoder." not in name)
        }
        if "logits" not in graph.outputs:
            raise UsageError(f"{graph.name} has no output named logits; export the model with its head")
        logits = self.chain.run(role, self._feed(graph, known, is_first), keep, graph.outputs.index("logits"), rows)
        return dtypes.cast(logits[0], "float32")
