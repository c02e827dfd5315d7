"""A GGUF file: the types of its tensors, and their values in a transformers model."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import gguf
import torch
import transformers as hf

from ..core.errors import UsageError
from .checkpoint import Checkpoint, ModelKind
from .honest_run import SIGNIFICANT_BITS
from .steps import Storage

SMALLEST_BLOCK = 32
_FLOATS = {"F32": "float16", "F16": "float16", "BF16": "bfloat16"}
"""The narrowest type that each may have passed through. A file of F32 is often made from one of F16."""


@dataclass(frozen=True)
class TensorType:
    name: str
    relative_step: float
    """About how far apart the type's values are, as a share of a tensor's size."""
    block: int
    """How many weights share a scale. llama.cpp rounds their activations to 8 bits, in blocks of the same size."""

    @property
    def is_quantized(self) -> bool:
        return self.name not in _FLOATS

    @classmethod
    def of(cls, stored: gguf.GGMLQuantizationType) -> TensorType:
        block, block_bytes = gguf.GGML_QUANT_SIZES[stored]
        bits = SIGNIFICANT_BITS[_FLOATS[stored.name]] if stored.name in _FLOATS else 8 * block_bytes / block
        return cls(stored.name, 2.0**-bits, block)


class Header:
    def __init__(self, path: Path) -> None:
        try:
            reader = gguf.GGUFReader(path)
            architecture = reader.fields["general.architecture"].contents()
            layers = reader.fields[f"{architecture}.block_count"].contents()
        except (OSError, ValueError, IndexError, KeyError) as error:
            raise UsageError(f"{path} is not a whole GGUF file of a language model: {error}") from None
        if "split.count" in reader.fields and reader.fields["split.count"].contents() > 1:
            raise UsageError(f"{path} is one part of a model; join the parts with llama-gguf-split --merge")
        architectures = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
        if architecture not in architectures or not reader.tensors:
            raise UsageError(f"{path} holds no tensors of an architecture that the gguf package knows: {architecture}")
        self._names = gguf.get_tensor_name_map(architectures[architecture], layers)
        self._types = {tensor.name: TensorType.of(tensor.tensor_type) for tensor in reader.tensors}
        self._coarsest = max(self._types.values(), key=lambda stored: stored.relative_step)
        size = sum(tensor.n_bytes for tensor in reader.tensors)
        count = sum(tensor.n_elements for tensor in reader.tensors)
        self.storage = Storage(8 * size / count, is_gguf=True)
        has_bfloat16 = any(stored.name == "BF16" for stored in self._types.values())
        self.dtype = "bfloat16" if has_bfloat16 else "float16"  # llama.cpp's KV cache is float16 for any file

    def type_of(self, weight: str) -> TensorType:
        """The type of the tensor that transformers calls so, or the coarsest if the file arranges it otherwise."""
        name = self._names.get_name(weight, try_suffixes=(".weight", ".bias"))
        if name == "output.weight" and name not in self._types:  # the head is tied to the embeddings
            name = "token_embd.weight"
        return self._types.get(name or "", self._coarsest)


def load(path: Path, checkpoint: Checkpoint) -> hf.PreTrainedModel:
    """The file's weights under the reference's configuration, so that wrong metadata cannot excuse the engine."""
    if checkpoint.kind not in (ModelKind.DECODER, ModelKind.TEXT_TO_TEXT):
        raise UsageError(f"transformers reads GGUF files only of models that take text, and {checkpoint.name} is none")
    folder = Checkpoint(str(path.absolute().parent), trust_remote_code=False)
    options = {"config": checkpoint.config, "dtype": torch.float32, "output_loading_info": True}
    if hasattr(hf, "GgufConfig"):  # versions that have it would otherwise download kernels, and keep the blocks
        options["quantization_config"] = hf.GgufConfig(dequantize=True)
    with folder.loading(path.name):
        model, report = getattr(hf, checkpoint.kind).from_pretrained(
            folder.name, gguf_file=str(path.absolute()), **options
        )
    if missing := sorted(report["missing_keys"]):
        raise UsageError(f"{path} lacks {len(missing)} of the reference's weights, such as {missing[0]}")
    return model
