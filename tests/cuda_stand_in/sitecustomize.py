"""With this folder on PYTHONPATH, each Python has the device of device.cpp, whose library CUDA_STAND_IN names.

It adds what torch's Python side asks of a GPU, and the fused ops that only a GPU has. Their numerics are the CPU's.
"""

import ctypes
import os

import torch
from torch.utils._python_dispatch import _disable_current_modes

from opdiff.backends import _cuda

ctypes.CDLL(os.environ["CUDA_STAND_IN"]).install()
ANSWERS = {
    "is_available": True,
    "device_count": 1,
    "current_device": 0,
    "get_device_capability": (9, 0),
    "is_current_stream_capturing": False,
    "mem_get_info": (8 << 30, 8 << 30),
    "memory_allocated": 0,
    "memory_reserved": 0,
    "synchronize": None,
    "_lazy_init": None,
    "_exchange_device": 0,
    "_maybe_exchange_device": 0,
}
for question, answer in ANSWERS.items():
    setattr(torch.cuda, question, lambda *_, answer=answer, **__: answer)
_cuda.first_gpu = lambda: _cuda.Gpu("stand-in", (9, 0), "13.0")


def compile_a_kernel(*_):
    raise RuntimeError("the stand-in compiles no CUDA source")


torch._C._cuda_jiterator_compile_and_launch_kernel = compile_a_kernel


def new_storage(cls, *size, **options):
    if torch.device(options.get("device") or "cpu").type != "cuda":
        return torch._C.StorageBase.__new__(cls, *size, **options)
    with _disable_current_modes():
        return torch.empty(size or 0, dtype=torch.uint8, device="cuda").untyped_storage()


torch.UntypedStorage.__new__ = staticmethod(new_storage)
aten = torch.ops.aten


def on_the_host(*tensors):
    return [None if tensor is None else tensor.cpu().contiguous() for tensor in tensors]


def attention(q, k, v, bias, wants_sums, dropout=0.0, is_causal=False, *, scale=None):
    q, k, v, bias = on_the_host(q, k, v, bias)
    output, sums = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0, is_causal, attn_mask=bias, scale=scale)
    return output.cuda(), sums.cuda(), torch.tensor(0), torch.tensor(0)


def attention_backward(upstream, q, k, v, bias, output, sums, seed, offset, dropout, wanted, is_causal=False, **scale):
    *saved, bias = on_the_host(upstream, q, k, v, output, sums, bias)
    gradients = aten._scaled_dot_product_flash_attention_for_cpu_backward(*saved, 0, is_causal, attn_mask=bias, **scale)
    return *(gradient.cuda() for gradient in gradients), None


def rms_norm(x, shape, weight, eps):
    """Without an epsilon, CUDA's kernel takes that of the type in which it adds up."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    squares = wide.square().mean(list(range(-len(shape), 0)), keepdim=True)
    factor = (squares + (torch.finfo(wide.dtype).eps if eps is None else eps)).rsqrt()
    return (wide * factor * (1 if weight is None else weight)).to(x.dtype), factor


KERNELS = torch.library.Library("aten", "IMPL")
KERNELS.impl("_scaled_dot_product_efficient_attention", attention, "CUDA")
KERNELS.impl("_scaled_dot_product_efficient_attention_backward", attention_backward, "CUDA")
KERNELS.impl("_fused_rms_norm", rms_norm, "CUDA")
