"""The `run(inputs)` of a script that reproduces a fault of torch's. `_scripts` says what it can rely on."""

from __future__ import annotations

import io
from collections.abc import Sequence

import numpy as np

from ..core.tensor import Tensor
from ..worker.backend import Reproduction

_TORCH = """
from contextlib import nullcontext
from math import inf, nan

import torch
from torch import device
from torch.nn.attention import SDPBackend, sdpa_kernel

{model}


def run(inputs):
    import torch.ao.quantization.fx._decomposed  # registers the quantized_decomposed ops

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = OPTIONS.get("tf32") == "on"
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = OPTIONS.get("reduced") == "on"
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = OPTIONS.get("reduced") == "on"
    arrays, dtypes = [*inputs, *load("weights.npz")], [*DTYPES, *{weight_dtypes!r}]
    tensors = [torch.from_numpy(x).view(getattr(torch, dtype)).to({device!r}) for x, dtype in zip(arrays, dtypes)]
    kernel = {{"flash": "FLASH_ATTENTION", "efficient": "EFFICIENT_ATTENTION", "cudnn": "CUDNN_ATTENTION", "math": "MATH"}}.get(OPTIONS.get("sdpa"))
    with torch.no_grad(), sdpa_kernel(getattr(SDPBackend, kernel)) if kernel else nullcontext():
        outputs = {call}(*tensors)
    return [(y.float() if y.dtype == torch.bfloat16 else y).cpu().numpy() for y in outputs]
"""


def reproduction(source: str, call: str, weights: Sequence[Tensor], device: str) -> Reproduction:
    """`source` defines the model. `call` is the code of the function that gets the inputs and then the weights."""
    saved = io.BytesIO()
    np.savez(saved, *(weight.array for weight in weights))
    code = _TORCH.format(model=source, weight_dtypes=[weight.dtype for weight in weights], device=device, call=call)
    return Reproduction({"weights.npz": saved.getvalue()}, code)
