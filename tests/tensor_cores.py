"""NVIDIA's tensor cores, bit for bit, after Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor Cores"."""

import math
from dataclasses import dataclass

import numba
import numpy as np
import torch

TF32 = "tf32"
LEAST_EXPONENTS = {
    torch.float16: -14,
    torch.bfloat16: -126,
    torch.float32: -126,
    torch.float8_e4m3fn: -6,
    torch.float8_e5m2: -14,
}
NO_EXPONENT = -(2**20)


@dataclass(frozen=True)
class Core:
    block: int
    bits: int
    least_exponent: int = -133


GPUS = {
    "ampere": {"half": Core(8, 24, -132), "tf32": Core(4, 24, -132), "float8": Core(16, 13, -132)},  # float8 is Ada's
    "hopper": {"half": Core(16, 25), "tf32": Core(8, 25), "float8": Core(32, 13)},
    "blackwell": {"half": Core(16, 25), "tf32": Core(8, 25), "float8": Core(32, 25)},
}


def core_for(gpu, dtype):
    return GPUS[gpu][{1: "float8", 2: "half", 4: "tf32"}[dtype.itemsize]]


@numba.njit
def exponent_of(x):
    return max(math.frexp(x)[1] - 1, -126) if x else NO_EXPONENT


@numba.njit
def add_products(sums, a, a_exponents, b, b_exponents, block, bits, least_exponent):
    """Adds a @ b.T to the sums, a block of terms at a time."""
    for row, column in np.ndindex(sums.shape):
        total = sums[row, column]
        for start in range(0, a.shape[1], block):
            terms = range(start, min(start + block, a.shape[1]))
            largest = max(exponent_of(total), least_exponent)
            for term in terms:
                largest = max(largest, a_exponents[row, term] + b_exponents[column, term])
            per_step = math.ldexp(1.0, bits - largest)
            steps = np.trunc(total * per_step)
            for term in terms:
                steps += np.trunc(a[row, term] * b[column, term] * per_step)
            total = steps / per_step
            if total:
                per_step = math.ldexp(1.0, min(bits, 23) - exponent_of(total))
                total = np.trunc(total * per_step) / per_step
        sums[row, column] = total


def with_exponents(factor):
    if factor.dtype == torch.float32:
        factor = (factor.contiguous().view(torch.int32) & -(1 << 13)).view(torch.float32)
    values = factor.double().contiguous()
    exponents = (values.frexp().exponent - 1).clamp(min=LEAST_EXPONENTS[factor.dtype])
    return values.numpy(), exponents.masked_fill(values == 0, NO_EXPONENT).numpy()


def product(gpu, a, b, start=None):
    """start + a @ b in float32, with the sum in the tensor core throughout. Batches broadcast."""
    plain = a.float() @ b.float() + (0 if start is None else start)
    core, batch = core_for(gpu, a.dtype), plain.shape[:-2]
    sums = torch.zeros(plain.shape, dtype=torch.float64) + (0 if start is None else start)
    a, b = a.expand(*batch, -1, -1), b.mT.expand(*batch, -1, -1)
    for one in np.ndindex(batch):
        factors = (*with_exponents(a[one]), *with_exponents(b[one]))
        add_products(sums[one].numpy(), *factors, core.block, core.bits, core.least_exponent)
    return sums.float().where(plain.isfinite(), plain)


def in_parts(gpu, a, b, terms):
    """The products of each so many terms, stacked."""
    starts = range(0, max(a.shape[-1], 1), terms)
    return torch.stack([product(gpu, a[..., at : at + terms], b[..., at : at + terms, :]) for at in starts])


def with_half_sums(gpu, a, b, terms=64):
    total = 0
    for part in in_parts(gpu, a, b, terms):
        total = (total + part).to(a.dtype).float()
    return total


def flash_attention(gpu, q, k, v, keys_at_once=64):
    """The online softmax. Its weights are rounded to the half type, and its sum stays in the tensor core."""
    output = torch.zeros(*q.shape[:-1], v.shape[-1])
    top, total = torch.full((*q.shape[:-1], 1), -math.inf), 0
    for keys, values in zip(k.split(keys_at_once, -2), v.split(keys_at_once, -2)):
        scores = product(gpu, q, keys.mT) * (q.shape[-1] ** -0.5 * math.log2(math.e))
        earlier, top = top, torch.maximum(top, scores.amax(-1, keepdim=True))
        weights, fading = (scores - top).exp2(), (earlier - top).exp2()
        total = total * fading + weights.sum(-1, keepdim=True)
        output = product(gpu, weights.to(q.dtype), values, output * fading)
    return (output / total).to(q.dtype)
