"""Real architectures with their trained weights, exported for the audit. Transformers keep their first two layers."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers as hf

_LAYERS = 2
_WHISPER_FRAMES = 100


@dataclass(frozen=True)
class Architecture:
    name: str
    load: Callable[[], Any]
    examples: dict[str, torch.Tensor]
    is_held_out: bool
    """No number in tolerances.yaml was chosen with a look at it."""


class FirstOutput(torch.nn.Module):
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(self.names, inputs)))[0]


def pretrained(name: str, kind: Any = hf.AutoModel, **settings: Any) -> Callable[[], Any]:
    return lambda: kind.from_pretrained(name, attn_implementation="eager", dtype=torch.float32, **settings)


def _whisper_encoder() -> Any:
    encoder = pretrained("openai/whisper-tiny", encoder_layers=_LAYERS)().encoder
    positions = encoder.config.max_source_positions = _WHISPER_FRAMES // 2
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:positions])
    return encoder


_TEXT = {"input_ids": torch.ones(2, 16, dtype=torch.int64), "attention_mask": torch.ones(2, 16, dtype=torch.int64)}
_SHALLOW = {"num_hidden_layers": _LAYERS}
ARCHITECTURES = (
    Architecture("minilm", pretrained("sentence-transformers/all-MiniLM-L6-v2", **_SHALLOW), _TEXT, False),
    Architecture("resnet", pretrained("microsoft/resnet-18"), {"pixel_values": torch.ones(1, 3, 64, 64)}, False),
    Architecture("whisper", _whisper_encoder, {"input_features": torch.ones(1, 80, _WHISPER_FRAMES)}, False),
    Architecture("t5", pretrained("google/flan-t5-small", hf.T5EncoderModel, num_layers=_LAYERS), _TEXT, False),
    Architecture("gpt2", pretrained("distilbert/distilgpt2", n_layer=_LAYERS, use_cache=False), _TEXT, True),
    Architecture(
        "dinov2", pretrained("facebook/dinov2-small", **_SHALLOW), {"pixel_values": torch.ones(1, 3, 70, 70)}, True
    ),
    Architecture("llama", pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", use_cache=False, **_SHALLOW), _TEXT, True),
    Architecture(
        "wav2vec2", pretrained("facebook/wav2vec2-base-960h", **_SHALLOW), {"input_values": torch.ones(1, 2000)}, True
    ),
)


def _in_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    """As people convert: a norm that is written out step by step stays in float32, since its squares overflow."""
    from onnxruntime.transformers.onnx_model import OnnxModel

    has_steps = {node.name.rpartition("/")[0] for node in model.graph.node if node.op_type == "ReduceMean"}
    kept = [node.name for node in model.graph.node if node.name.rpartition("/")[0] in has_steps]
    converted = OnnxModel(model)
    converted.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True, node_block_list=kept)
    converted.remove_cascaded_cast_nodes()  # or the squares pass through float16 between two of those steps
    return converted.model


def export(architecture: Architecture, folder: Path) -> None:
    """Writes the original, and its plain and its optimized copy in each dtype."""
    import onnxslim

    folder.mkdir(parents=True)
    original, names = folder / "original.onnx", list(architecture.examples)
    with warnings.catch_warnings(action="ignore"):
        module = FirstOutput(architecture.load(), names).eval()
        examples = tuple(architecture.examples.values())
        torch.onnx.export(module, examples, original, input_names=names, opset_version=17, dynamo=False)
    for form, model in (("plain", onnx.load(original)), ("optimized", onnxslim.slim(str(original)))):
        onnx.save(model, folder / f"{form}-float32.onnx")
        onnx.save(_in_float16(model), folder / f"{form}-float16.onnx")
