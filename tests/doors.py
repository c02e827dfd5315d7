"""Honest and faulty candidates for a few ops, and the doors through which each can be sent to opdiff."""

import os
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional


@dataclass(frozen=True)
class Op:
    reference: Callable
    onnx: str
    shapes: dict
    variant: str
    """The catalogue's variant that `opdiff run` takes."""


OPS = {
    "mul": Op(lambda a, b: a * b, "Mul(a, b)", {"a": (64, 67), "b": (64, 67)}, "{3x347,tiles}"),
    "tanh": Op(lambda x: x.tanh(), "Tanh(x)", {"x": (64, 67)}, "{3x347,tiles}"),
    "softmax": Op(lambda x: x.softmax(-1), "Softmax(x)", {"x": (64, 67)}, "{rows,tiles}"),
    "matmul": Op(lambda a, b: a @ b, "MatMul(a, b)", {"a": (19, 1031), "b": (1031, 23)}, "batched"),
}


def truncated(exact, dtype):
    rounded = exact.to(dtype)
    is_above = rounded.isfinite() & (rounded.double().abs() > exact.abs())
    return torch.where(is_above, torch.nextafter(rounded, torch.zeros_like(rounded)), rounded)


def without_its_tail(y):
    return functional.pad(y[..., : y.shape[-1] // 8 * 8], (0, y.shape[-1] % 8))


def in_blocks(a, b):
    starts = range(0, max(a.shape[-1], 1), 64)
    return sum(a[..., at : at + 64].float() @ b[..., at : at + 64, :].float() for at in starts).to(a.dtype)


def with_a_half_accumulator(a, b):
    total = (a[..., :0].float() @ b[..., :0, :].float()).to(a.dtype)
    for at in range(a.shape[-1]):
        total = (total.float() + a[..., at : at + 1].float() * b[..., at : at + 1, :].float()).to(a.dtype)
    return total


def by_exponentials(x):
    exponentials = (x.float() - x.float().amax(-1, keepdim=True)).exp()
    return (exponentials * exponentials.sum(-1, keepdim=True).reciprocal()).to(x.dtype)


@dataclass(frozen=True)
class Candidate:
    op: str
    dtype: str
    function: Callable
    verdict: str = "pass"
    cause: str = ""
    """What every door must say of it."""


CANDIDATES = {
    "rounded once": Candidate("mul", "float16", lambda a, b: (a.double() * b.double()).to(a.dtype)),
    "computed in float32": Candidate("tanh", "float16", lambda x: x.float().tanh().to(x.dtype)),
    "by a reciprocal": Candidate("softmax", "float32", by_exponentials),
    "summed in blocks": Candidate("matmul", "float16", in_blocks),
    "truncated": Candidate(
        "mul", "float16", lambda a, b: truncated(a.double() * b.double(), a.dtype), "mismatch", "as truncation"
    ),
    "one percent high": Candidate("tanh", "float32", lambda x: 1.01 * x.tanh(), "mismatch", "exact value times 1.01"),
    "unsigned": Candidate("tanh", "float32", lambda x: x.tanh().abs(), "mismatch", "is negative"),
    "left out": Candidate("tanh", "float32", lambda x: x.clone(), "mismatch", "the op has no effect"),
    "narrowed": Candidate("tanh", "float32", lambda x: x.half().tanh().float(), "mismatch", "computed in float16"),
    "no tail": Candidate("tanh", "float32", lambda x: without_its_tail(x.tanh()), "mismatch", "only the tail"),
    "zeros": Candidate("softmax", "float32", torch.zeros_like, "mismatch", "every value of the output is 0"),
    "half accumulator": Candidate("matmul", "float16", with_a_half_accumulator, "mismatch", "float16"),
    "in place": Candidate("tanh", "float32", torch.tanh_, "mismatch", "changes"),
    "aborts": Candidate("tanh", "float32", lambda x: os.abort(), "crash", "Aborted"),
}
