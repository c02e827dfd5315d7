"""An ONNX export in Optimum's layout, fed token by token. Its KV cache stays in the backend's worker."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..core import dtypes
from ..core.errors import UsageError
from ..core.tensor import Array, Tensor
from ..formats.onnx import file as onnx_file
from ..graphs.graph import Graph, Port
from ..running.chain import Chain
from ..running.session import Blueprint
from ..worker.backend import Spec
from .rules import Encoded
from .steps import Decoder

_PAST, _PRESENT, _STATES = "past_key_values.", "present.", "encoder_hidden_states"


def files_in(path: Path, has_encoder: bool) -> dict[str, Path]:
    """The graph for the `first` pass, and those for the `encoder` and for `later` passes if there are any."""
    folder = path.parent if path.is_file() else path if any(path.glob("*.onnx")) else path / "onnx"
    names = (
        ("decoder_model_merged.onnx", "decoder_model.onnx")
        if has_encoder
        else ("model.onnx", "decoder_model_merged.onnx", "decoder_model.onnx")
    )
    every = sorted(folder.glob("*.onnx"))
    usual = [path] if path.is_file() else [*(folder / name for name in names), *(every if len(every) == 1 else [])]
    first = next((file for file in usual if file.is_file()), None)
    if first is None:
        raise UsageError(f"{path} holds none of {', '.join(names)}; name the decoder's file")
    files = {"first": first}
    later = first.with_name(first.name.replace("decoder_model", "decoder_with_past_model"))
    files |= {"later": later} if later != first and later.is_file() else {}
    return files | ({"encoder": folder / "encoder_model.onnx"} if has_encoder else {})


def _empty_past(port: Port, graph: Graph) -> Array:
    dims = [dim if isinstance(dim, int) else None for dim in port.dims or ()]
    shape = [1 if axis == 0 and n is None else n for axis, n in enumerate(dims)]
    if shape.count(None) != 1:
        raise UsageError(f"{graph.name}: cannot tell which axis of {port.name} is the past's length")
    return np.zeros([n or 0 for n in shape], dtypes.numpy_dtype(port.dtype))


class OnnxDecoder(Decoder):
    def __init__(self, files: Mapping[str, Path], chain: Chain, scratch: Path | None) -> None:
        self.chain = chain
        self.models = {role: onnx_file.load(file, scratch and scratch / role) for role, file in files.items()}
        self.graphs = {role: model.graph for role, model in self.models.items()}
        weights = Counter[str]()
        for graph in self.graphs.values():
            for tensor in graph.constants.values():
                weights[tensor.dtype] += tensor.size
        self.dtype = max(dtypes.FLOATS, key=lambda name: weights[name])
        self.is_quantized = weights["int8"] + weights["uint8"] > weights[self.dtype] / 4
        self._weight_bytes = 4 * weights.total()
        self._built = False
        self._tokens: list[int] = []
        self._source: Mapping[str, Array] = {}

    def _build(self) -> None:
        for role, graph in self.graphs.items():
            specs = [Spec(port.name, port.dtype, ()) for port in graph.inputs]
            original = self.models[role].original()
            data, fields = Tensor.of(original.data), {"folder": str(original.folder or "")}
            self.chain.build(role, Blueprint(self.dtype, specs, [data], fields, self._weight_bytes))
        self._built = True

    def _feed(self, graph: Graph, known: Mapping[str, Array], is_first: bool) -> list[Array | str]:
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
        self._tokens, self._source = [], encoded.source
        if not encoded.source:
            return None
        known = {**encoded.source, "attention_mask": np.ones_like(encoded.source.get("input_ids", 1))}
        return dtypes.widen(self.chain.run("encoder", self._feed(self.graphs["encoder"], known, True), {0: _STATES}, 0))

    def advance(self, tokens: Sequence[int], rows: int = 1) -> Array:
        later = self.graphs.get("later", self.graphs["first"])
        is_first = not self._tokens or not any(port.name.startswith(_PAST) for port in later.inputs)
        self._tokens += tokens
        role = "first" if is_first or "later" not in self.graphs else "later"
        graph, total, fed = self.graphs[role], len(self._tokens), self._tokens if is_first else tokens
        positions = np.arange(total - len(fed), total)
        known = {
            **dict.fromkeys(("input_ids", "decoder_input_ids"), np.array([fed])),
            **dict.fromkeys(("attention_mask", "decoder_attention_mask"), np.ones((1, total))),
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
