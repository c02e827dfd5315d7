"""Finds an op by the name that ONNX or torch has for it."""

from __future__ import annotations

import re
from collections.abc import Collection

_NAMESPACES = re.compile(r"^(torch\.)?(ops\.)?(aten(\.|::)|nn\.functional\.|nn\.|F\.)?")
_SAME_OPS = (
    ("attention", "scaled_dot_product_attention"),
    ("average_pool", "avg_pool1d", "avg_pool2d", "avg_pool3d"),
    ("clip", "clamp"),
    ("conv", "conv1d", "conv2d", "conv3d", "convolution"),
    ("conv_transpose", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    ("cross_entropy", "softmax_cross_entropy_loss"),
    ("gemm", "addmm", "linear"),
    ("matmul", "mm", "bmm"),
    ("max", "maximum"),
    ("max_pool", "max_pool1d", "max_pool2d", "max_pool3d"),
    ("min", "minimum"),
    ("mod", "fmod", "remainder"),
    ("nms", "non_max_suppression"),
    ("reduce_log_sum_exp", "logsumexp"),
    ("reduce_max", "amax"),
    ("reduce_mean", "mean"),
    ("reduce_min", "amin"),
    ("reduce_sum", "sum"),
    ("resize", "interpolate"),
    ("silu", "swish"),
)


def _plain(name: str) -> str:
    """The name without what differs between its spellings, as in `LayerNormalization` and `F.layer_norm`."""
    return _NAMESPACES.sub("", name).lower().replace("_", "").replace("normalization", "norm")


def _synonyms(spelling: str) -> set[str]:
    for names in _SAME_OPS:
        spellings = {_plain(name) for name in names}
        if spelling in spellings:
            return spellings
    return set()


def _spelt_as(spellings: Collection[str], ops: Collection[str]) -> list[str]:
    """The ops with their variants, such as `div.floor_rounding` for `div`."""
    return [op for op in ops if _plain(op) in spellings or _plain(op).rsplit(".", 1)[0] in spellings]


def ops_called(name: str, ops: Collection[str]) -> list[str]:
    """The op of that very name; else those of another spelling of it; else those of a synonym."""
    if name in ops:
        return [name]
    return _spelt_as({_plain(name)}, ops) or _spelt_as(_synonyms(_plain(name)), ops)
