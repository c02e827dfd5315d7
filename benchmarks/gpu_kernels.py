"""`opdiff.check` on released GPU kernels: python benchmarks/gpu_kernels.py [NAME ...]

It needs a CUDA GPU, and `pip install liger-kernel fla-core`. Each kernel is also checked with a planted fault.
"""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import opdiff

EPS = 1e-6


@dataclass(frozen=True)
class Subject:
    reference: Callable[..., Any]
    kernel: Callable[..., Any]
    examples: tuple[Any, ...]
    keywords: Mapping[str, Any] = field(default_factory=dict)


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape).to("cuda", dtype)


def liger(name: str, *constants: Any) -> Callable[..., Any]:
    function = getattr(import_module("liger_kernel.transformers.functional"), f"liger_{name}")
    return lambda *tensors: function(*tensors, *constants)


def fla(module: str, name: str, *constants: Any, **keywords: Any) -> Callable[..., Any]:
    function = getattr(import_module(f"fla.{module}"), name)
    return lambda *tensors: function(*tensors, *constants, **keywords)


def normalized(x: Tensor) -> Tensor:
    return x.float() * (x.float().square().mean(-1, keepdim=True) + EPS).rsqrt()


def llama_rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return normalized(x).to(x.dtype) * weight


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], weight, EPS)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:], weight, bias, EPS)


def l2_norm(x: Tensor) -> Tensor:
    return (x.float() * (x.float().square().sum(-1, keepdim=True) + EPS).rsqrt()).to(x.dtype)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def geglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.gelu(gate, approximate="tanh") * up


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def dynamic_tanh(x: Tensor, alpha: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return (gamma.float() * torch.tanh(alpha.float() * x.float()) + beta.float()).to(x.dtype)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels)


def product(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def float32_product(a: Tensor, b: Tensor) -> Tensor:
    return a.float() @ b.float()


def convolution(x: Tensor, weight: Tensor) -> Tensor:
    return functional.conv2d(x, weight, padding=1)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def attention_by_position(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)).transpose(1, 2)


def fused_attention(backend: SDPBackend, grad: bool = False) -> Subject:
    def kernel(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(backend), warnings.catch_warnings(action="ignore"):
            try:
                return attention(q, k, v)
            except RuntimeError as error:
                if "No available kernel" in str(error):
                    raise NotImplementedError from error
                raise

    return Subject(attention, kernel, tuple(normal(2, 3, 48, 64) for _ in "qkv"), {"grad": grad, "without": "shifted"})


def rows() -> Tensor:
    return normal(12, 96)


def factors() -> tuple[Tensor, Tensor]:
    return normal(32, 64, dtype=torch.float16), normal(64, 48, dtype=torch.float16)


AUTOTUNED = {"without": "sizes"}
"""Such a kernel compiles and times dozens of variants for each new size."""
TRAINED = {"grad": True, "overwrites": ["upstream"]}
SUBJECTS: dict[str, Callable[[], Subject]] = {
    "liger-rms-norm": lambda: Subject(llama_rms_norm, liger("rms_norm", EPS), (rows(), normal(96))),
    "liger-rms-norm-grad": lambda: Subject(llama_rms_norm, liger("rms_norm", EPS), (rows(), normal(96)), TRAINED),
    "liger-layer-norm": lambda: Subject(layer_norm, liger("layer_norm", EPS), (rows(), normal(96), normal(96))),
    "liger-swiglu": lambda: Subject(swiglu, liger("swiglu"), (rows(), rows())),
    "liger-geglu": lambda: Subject(geglu, liger("geglu"), (rows(), rows())),
    "liger-softmax": lambda: Subject(softmax, liger("softmax"), (rows(),)),
    "liger-dyt": lambda: Subject(dynamic_tanh, liger("dyt"), (rows(), normal(1), normal(96), normal(96)), AUTOTUNED),
    "liger-cross-entropy": lambda: Subject(
        cross_entropy, liger("cross_entropy"), (rows(), torch.randint(96, (12,)).cuda())
    ),
    "fla-rms-norm": lambda: Subject(
        rms_norm, fla("modules.norm.layernorm", "rms_norm", None, eps=EPS), (rows(), normal(96)), AUTOTUNED
    ),
    "fla-layer-norm": lambda: Subject(
        layer_norm, fla("modules.norm.layernorm", "layer_norm", eps=EPS), (rows(), normal(96), normal(96)), AUTOTUNED
    ),
    "fla-l2-norm": lambda: Subject(l2_norm, fla("modules.norm.l2norm", "l2norm", EPS), (rows(),), AUTOTUNED),
    "fla-swiglu": lambda: Subject(swiglu, fla("modules.activations", "swiglu"), (rows(), rows()), AUTOTUNED),
    "fla-attention": lambda: Subject(
        attention_by_position, fla("ops.attn", "parallel_attn"), tuple(normal(2, 48, 3, 64) for _ in "qkv"), AUTOTUNED
    ),
    "cublas": lambda: Subject(product, product, factors()),
    "cublas-float32-result": lambda: Subject(float32_product, lambda a, b: torch.mm(a, b, torch.float32), factors()),
    "cudnn-convolution": lambda: Subject(convolution, convolution, (normal(2, 16, 12, 14), normal(24, 16, 3, 3))),
    "flash-attention": lambda: fused_attention(SDPBackend.FLASH_ATTENTION),
    "flash-attention-grad": lambda: fused_attention(SDPBackend.FLASH_ATTENTION, grad=True),
    "efficient-attention": lambda: fused_attention(SDPBackend.EFFICIENT_ATTENTION),
    "cudnn-attention": lambda: fused_attention(SDPBackend.CUDNN_ATTENTION),
}


def two_percent_high(kernel: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *tensors: kernel(*tensors) * 1.02


def measure(name: str) -> bool:
    """Prints the kernel's report, and returns whether the planted fault was caught."""
    torch.manual_seed(0)
    subject = SUBJECTS[name]()
    arguments = {"inputs": subject.examples, **subject.keywords}
    start = time.perf_counter()
    report = opdiff.check(subject.reference, subject.kernel, name=name, **arguments)
    print(f"{report}\n{name}: {time.perf_counter() - start:.0f} s")
    arguments["without"] = ["sizes", "layouts"]
    planted = opdiff.check(subject.reference, two_percent_high(subject.kernel), **arguments)
    wrong = sum(check.verdict == "mismatch" for check in planted.checks)
    print(f"{name}, 2% high: {wrong} of {len(planted.checks)} checks are mismatches\n")
    return wrong > 0


if __name__ == "__main__":
    missed = [name for name in sys.argv[1:] or SUBJECTS if not measure(name)]
    sys.exit(f"the planted fault passed in {missed}" if missed else 0)
