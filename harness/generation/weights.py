"""The weights that an engine runs on, from a GGUF file or a checkpoint, compared with the original's."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import gguf
import torch
import transformers as hf
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

from ..core.errors import UsageError
from ..core.tolerance import GenerationLimits
from .checkpoint import Checkpoint, ModelKind
from .honest_run import SIGNIFICANT_BITS, IntegerBlocks, Rounding, to_float8
from .steps import Storage

_SMALL_ROW = 0.1
"""A row's error is measured against at least this share of a typical row, since a block's scale can underflow."""
_WIDEST_INTEGERS = 8
_GGUF_SCALE_BITS = 0.5
"""What its block's scale adds to each weight of a GGUF file."""
_FLOAT8_AS_INTEGER_BITS = 6
"""float8 is off by about 3% of each value, as integers of this width in blocks are."""
_BFLOAT16_STEP = 2.0 ** -SIGNIFICANT_BITS["bfloat16"]
_GROUP = 128
_Tensors = Mapping[str, torch.Tensor]
_SMALLEST_GGUF_BLOCK = 32
_GGUF_FLOATS = {"F32": "float16", "F16": "float16", "BF16": "bfloat16"}
"""The narrowest type that each may have passed through. A file of F32 is often made from one of F16."""


@dataclass(frozen=True)
class Weights:
    name: str
    tensors: Mapping[str, torch.Tensor]
    """The quantized weights in float32, under the original's names. A file of floats has none."""
    activations: Mapping[str, Rounding] = field(default_factory=dict)
    """By module, how an engine may round the input of a product with those."""
    storage: Storage | None = None
    dtype: str | None = None
    """The float type in which engines run it, if the file says."""
    fault: str = ""
    """What is wrong with a tensor that is further from the original than its type explains."""
    furthest: str = ""
    """The tensor that is furthest from the original, and how far."""
    moves_scales: bool = False
    """Whether its tensors are not meant to be near the original's, and so were not held to them."""
    is_a_guess: bool = False
    """Whether these are the original's weights, which opdiff quantized to the size of the engine's."""


def _products(model: PreTrainedModel) -> dict[str, torch.nn.Module]:
    return {name: module for name, module in model.named_modules() if isinstance(module, torch.nn.Linear | Conv1D)}


def _relative_error(weight: torch.Tensor, original: torch.Tensor) -> float:
    error = (weight - original).norm() / original.norm().clamp(min=torch.finfo().tiny)
    return float(error.nan_to_num(torch.inf))


def _worst_row(weight: torch.Tensor, original: torch.Tensor) -> tuple[int, float]:
    sizes = original.norm(dim=-1).flatten()
    floor = max(_SMALL_ROW * float(sizes.median()), torch.finfo().tiny)
    errors = (weight - original).norm(dim=-1).flatten() / sizes.clamp(min=floor)
    return int(errors.argmax()), float(errors.max())


def _fault_in(weight: torch.Tensor, original: torch.Tensor, step: float, limits: GenerationLimits) -> str:
    """`step` is the relative size of one step of the weight's type."""
    error, allowed = _relative_error(weight, original), limits.weight_error * step
    if error > allowed:
        return f"is off by {error:.2%}, where its type explains {allowed:.2%}"
    # Rounding has no side. A quantizer that minimizes the error shrinks a tensor, by about that error's square.
    scale = float((weight * original).sum() / original.square().sum().clamp(min=torch.finfo().tiny))
    if error and abs(scale - 1) > limits.weight_scale + 2 * error**2:
        return f"is {scale:.3g} times the original's"
    row, error = _worst_row(weight, original)
    allowed = limits.weight_row_error * step
    return f"is off by {error:.2%} in row {row}, where its type explains {allowed:.2%}" if error > allowed else ""


def _fault(tensors: _Tensors, originals: _Tensors, steps: Mapping[str, float], limits: GenerationLimits) -> str:
    faults = {name: _fault_in(tensors[name], originals[name], step, limits) for name, step in steps.items()}
    wrong = [name for name, fault in faults.items() if fault]
    return f"{wrong[0]} {faults[wrong[0]]}; {len(wrong)} of {len(tensors)} tensors are wrong" if wrong else ""


def _furthest(tensors: _Tensors, originals: _Tensors) -> str:
    errors = {name: _relative_error(tensor, originals[name]) for name, tensor in tensors.items()}
    if not errors:
        return ""
    name = max(errors, key=lambda name: errors[name])
    return f"{name}, by {errors[name]:.1%}"


def _matching(name: str, loaded: PreTrainedModel, original: PreTrainedModel) -> dict[str, torch.Tensor]:
    """The loaded model's tensor for each of the original's weights."""
    state, tensors = loaded.state_dict(), {}
    for key, weight in original.named_parameters(remove_duplicate=False):
        tensor = state.get(key)
        if tensor is not None and type(tensor) is not torch.Tensor:  # torchao keeps its integers in a subclass
            tensor = tensor.dequantize()
        if tensor is None or tensor.shape != weight.shape or not tensor.is_floating_point():
            raise UsageError(f"{name} gives no float tensor like the reference's {key}; is it of this model?")
        tensors[key] = tensor.float()
    return tensors


def _relative_step(stored: gguf.GGMLQuantizationType) -> float:
    """About how far apart the type's values are, as a share of a tensor's size."""
    block, block_bytes = gguf.GGML_QUANT_SIZES[stored]
    bits = SIGNIFICANT_BITS[_GGUF_FLOATS[stored.name]] if stored.name in _GGUF_FLOATS else 8 * block_bytes / block
    return float(2.0**-bits)


class _GgufHeader:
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
        self._types = {tensor.name: tensor.tensor_type for tensor in reader.tensors}
        self._coarsest = max(self._types.values(), key=_relative_step)
        size = sum(tensor.n_bytes for tensor in reader.tensors)
        count = sum(tensor.n_elements for tensor in reader.tensors)
        self.storage = Storage(8 * size / count, is_gguf=True)
        has_bfloat16 = any(stored.name == "BF16" for stored in self._types.values())
        self.dtype = "bfloat16" if has_bfloat16 else "float16"  # llama.cpp's KV cache is float16 for any file

    def type_of(self, weight: str) -> gguf.GGMLQuantizationType:
        """The type of the tensor that transformers calls so, or the coarsest if the file arranges it otherwise."""
        name = self._names.get_name(weight, try_suffixes=(".weight", ".bias"))
        if name == "output.weight" and name not in self._types:  # the head is tied to the embeddings
            name = "token_embd.weight"
        return self._types.get(name or "", self._coarsest)


def _gguf_model(path: Path, checkpoint: Checkpoint) -> PreTrainedModel:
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


def _from_gguf(path: Path, checkpoint: Checkpoint, original: PreTrainedModel, limits: GenerationLimits) -> Weights:
    header = _GgufHeader(path)
    tensors = _matching(str(path), _gguf_model(path, checkpoint), original)
    originals = original.state_dict()
    types = {name: header.type_of(name) for name in tensors}
    fault = _fault(tensors, originals, {name: _relative_step(stored) for name, stored in types.items()}, limits)
    quantized = {name: tensor for name, tensor in tensors.items() if types[name].name not in _GGUF_FLOATS}
    # llama.cpp rounds the activations to 8 bits, in blocks of as many as the weights that share a scale.
    activations = {
        name: IntegerBlocks(_WIDEST_INTEGERS, gguf.GGML_QUANT_SIZES[types[f"{name}.weight"]][0])
        for name in _products(original)
        if f"{name}.weight" in quantized
    }
    furthest = _furthest(quantized, originals)
    return Weights(path.name, quantized, activations, header.storage, header.dtype, fault, furthest)


def _activation_rounding(scheme: Mapping[str, Any]) -> Rounding | None:
    """How a checkpoint's quantization_config tells an engine to round the inputs of its products."""
    if scheme.get("quant_method") in ("fp8", "fbgemm_fp8"):
        return to_float8
    if scheme.get("load_in_8bit"):
        return IntegerBlocks(_WIDEST_INTEGERS, None)
    for group in (scheme.get("config_groups") or {}).values():
        if inputs := group.get("input_activations"):
            is_float8 = inputs["type"] == "float" and inputs["num_bits"] == 8
            return to_float8 if is_float8 else IntegerBlocks(inputs["num_bits"], inputs.get("group_size"))
    return None


def _dequantized(checkpoint: Checkpoint) -> PreTrainedModel:
    scheme = checkpoint.quantization
    config_class = AUTO_QUANTIZATION_CONFIG_MAPPING.get(scheme.get("quant_method"))
    if config_class and "dequantize" in inspect.signature(config_class).parameters:
        with checkpoint.loading("quantization config"):
            request = config_class.from_dict({**scheme, "dequantize": True})
        return checkpoint.model("float32", quantization_config=request)
    model = checkpoint.model("float32")
    if scheme and scheme.get("quant_method") != "torchao":
        with checkpoint.loading("dequantized weights"):
            model.dequantize()
    return model


def _moves_scales(tensors: _Tensors, errors: Mapping[str, float]) -> bool:
    """AWQ, SmoothQuant and rotations move scales between norms and products, so no tensor stays near its own."""
    norms = [name for name, tensor in tensors.items() if tensor.dim() == 1 and name.endswith("weight")]
    return sum(errors[name] > _BFLOAT16_STEP for name in norms) > len(norms) / 2


def _typical_steps(tensors: _Tensors, errors_of_the_quantized: Sequence[float]) -> dict[str, float]:
    """A checkpoint does not say how coarse each matrix is, so each is held to what is typical of the others."""
    step = max(median(errors_of_the_quantized or [0.0]), 2.0**-_FLOAT8_AS_INTEGER_BITS)
    return {name: step if tensor.dim() > 1 else _BFLOAT16_STEP for name, tensor in tensors.items()}


def _from_checkpoint(checkpoint: Checkpoint, original: PreTrainedModel, limits: GenerationLimits) -> Weights:
    label, originals = Path(checkpoint.name).name, original.state_dict()
    tensors = _matching(checkpoint.name, _dequantized(checkpoint), original)
    errors = {name: _relative_error(tensor, originals[name]) for name, tensor in tensors.items()}
    by_module = {module: errors[f"{module}.weight"] for module in _products(original)}
    quantized = {module: error for module, error in by_module.items() if error > _BFLOAT16_STEP}
    holds_floats = not checkpoint.quantization and len(quantized) < len(by_module) / 2
    if holds_floats:
        return Weights(label, {}, fault=_fault(tensors, originals, dict.fromkeys(tensors, _BFLOAT16_STEP), limits))
    steps = _typical_steps(tensors, list(quantized.values()))
    moves_scales = bool(checkpoint.quantization) and _moves_scales(tensors, errors)
    fault = "" if moves_scales else _fault(tensors, originals, steps, limits)
    changed = {name: tensor for name, tensor in tensors.items() if errors[name]}
    rounding = _activation_rounding(checkpoint.quantization)
    activations = dict.fromkeys(quantized, rounding) if rounding else {}
    return Weights(
        label, changed, activations, fault=fault, furthest=_furthest(changed, originals), moves_scales=moves_scales
    )


def load(name: str, checkpoint: Checkpoint, original: PreTrainedModel, limits: GenerationLimits) -> Weights:
    """The weights of a GGUF file or a checkpoint. `original` is the model of `checkpoint`, in float32."""
    if Path(name).is_file():
        return _from_gguf(Path(name), checkpoint, original, limits)
    return _from_checkpoint(Checkpoint(name, checkpoint.trusted), original, limits)


def _bits_of_the_layers(storage: Storage, original: PreTrainedModel) -> int:
    """A GGUF file's mean size includes its embeddings, which often have 8 bits whatever the layers have."""
    embeddings = {original.get_input_embeddings().weight, original.get_output_embeddings().weight}
    share = sum(weight.numel() for weight in embeddings) / original.num_parameters()
    of_the_layers = (storage.bits_per_weight - share * (_WIDEST_INTEGERS + _GGUF_SCALE_BITS)) / (1 - share)
    return max(2, min(round(of_the_layers - _GGUF_SCALE_BITS), _WIDEST_INTEGERS))


def guess(storage: Storage, original: PreTrainedModel) -> Weights:
    """The original's weights, rounded to the nearest in as many bits as the engine's have."""
    activations: Rounding
    if storage.is_gguf:
        rounding = IntegerBlocks(_bits_of_the_layers(storage, original), _SMALLEST_GGUF_BLOCK)
        activations = IntegerBlocks(_WIDEST_INTEGERS, _SMALLEST_GGUF_BLOCK)
    else:  # eight bits may mean float8, for the activations too
        rounding = IntegerBlocks(min(round(storage.bits_per_weight), _FLOAT8_AS_INTEGER_BITS), _GROUP)
        activations = to_float8
    products = _products(original)
    tensors = {f"{name}.weight": rounding(module.get_parameter("weight")) for name, module in products.items()}
    name = f"{storage.bits_per_weight:.2g} bits a weight"
    return Weights(name, tensors, dict.fromkeys(products, activations), storage, is_a_guess=True)
