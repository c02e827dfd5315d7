"""The honest run: a model that computes in a wider type, and rounds its tensors as an engine would.

No kernel of the candidate's dtype runs in it, so a fault in one cannot widen the budget that the fault is judged by.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from transformers import PreTrainedModel

from .torch_decoder import TorchDecoder

Rounding = Callable[[torch.Tensor], torch.Tensor]

SIGNIFICANT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24}
_BITS_LOST_IN_FLOAT32_SUMS = 2
_FLOAT8_BITS = 4
_LAYOUTS = {torch.float32: (torch.int32, 24), torch.float64: (torch.int64, 53)}
"""For each wide type, the integer of its size and its significant bits."""
_ADDITIONS = (torch.add, torch.Tensor.add, torch.Tensor.add_)


def honest_bits(dtype: str) -> int:
    """The bits that an honest run keeps. A half type adds up in float32, so its sums lose none."""
    return SIGNIFICANT_BITS[dtype] - (_BITS_LOST_IN_FLOAT32_SUMS if dtype == "float32" else 0)


def to_significant_bits(tensor: torch.Tensor, bits: int) -> torch.Tensor:
    """The tensor rounded to this many bits. It keeps its type, and so its range."""
    if tensor.dtype not in _LAYOUTS:
        return tensor
    integer, all_bits = _LAYOUTS[tensor.dtype]
    unit = 1 << (all_bits - bits)
    return ((tensor.view(integer) + unit // 2) & -unit).view(tensor.dtype)


def to_float8(tensor: torch.Tensor) -> torch.Tensor:
    return to_significant_bits(tensor, _FLOAT8_BITS)


@dataclass(frozen=True)
class IntegerBlocks:
    """Rounds to integers that share one scale in each block of the last axis."""

    bits: int
    size: int | None
    """None makes one block of a whole row."""

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        width = tensor.shape[-1]
        size = self.size if self.size and width % self.size == 0 else width
        blocks = tensor.reshape(-1, size)
        largest_integer = 2 ** (self.bits - 1) - 1
        scales = blocks.abs().amax(dim=1, keepdim=True) / largest_integer
        integers = (blocks / scales).nan_to_num().round()
        return torch.mul(integers, scales).reshape(tensor.shape)


def with_weights(model: PreTrainedModel, changed: Mapping[str, torch.Tensor]) -> PreTrainedModel:
    """A copy of the model with these weights. It shares the others with the model."""
    shared = {id(parameter): parameter for parameter in model.parameters()}
    twin = copy.deepcopy(model, shared)
    twin.load_state_dict(changed, strict=False, assign=True)
    return twin.requires_grad_(False)


def rounded_weights(model: PreTrainedModel, dtype: str, left_out: Collection[str]) -> dict[str, torch.Tensor]:
    """The weights that the dtype cannot hold, rounded to it."""
    rounded = {}
    for name, weight in model.named_parameters(remove_duplicate=False):
        if name in left_out:
            continue
        stored = weight.to(getattr(torch, dtype)).to(weight.dtype)
        if not torch.equal(stored, weight):
            rounded[name] = stored
    return rounded


class _RoundedAdditions(TorchFunctionMode):
    """Residual connections and rotary embeddings add tensors between the borders of modules."""

    def __init__(self, rounding: Rounding) -> None:
        super().__init__()
        self.rounding = rounding

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in _ADDITIONS and result.is_floating_point():
            result.copy_(self.rounding(result))
        return result


def _round_inputs(rounding: Rounding, module: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(rounding(one) if isinstance(one, torch.Tensor) else one for one in inputs)


class HonestRun(TorchDecoder):
    def __init__(self, model: PreTrainedModel, dtype: str, activations: Mapping[str, Rounding]) -> None:
        """Hooks the model for good. `activations` says, by module, how a quantized product rounds its input."""
        super().__init__(model)
        self.dtype = dtype
        self.overflows = False
        """Whether a tensor was too large for the dtype."""
        self._rounding = partial(to_significant_bits, bits=honest_bits(dtype))
        self.numerics = partial(_RoundedAdditions, self._rounding)
        for name, module in model.named_modules():
            if next(module.children(), None) is None:
                module.register_forward_pre_hook(partial(_round_inputs, activations.get(name, self._rounding)))
                module.register_forward_hook(self._round_outputs)

    def _round_outputs(self, module: torch.nn.Module, inputs: object, outputs: object) -> object:
        if self.dtype == "float16" and isinstance(outputs, torch.Tensor) and outputs.numel():
            self.overflows |= bool(outputs.abs().max() > torch.finfo(torch.float16).max)
        return tree_map_only(torch.Tensor, self._rounding, outputs)
