"""Pieces that several cases are made of."""

from __future__ import annotations

from collections.abc import Callable

from opdiff import Library, Value, Variant, dtypes, inputs
from opdiff.inputs import tensor


def elementwise() -> list[Variant]:
    """The shapes for an op on one tensor. 1041 elements leave a tail after any vector width."""
    return [
        Variant("3x347", x=tensor(3, 347)),
        Variant("every-value", x=tensor(2**16)).on(inputs.every_value).only(*dtypes.HALVES).full(),
    ]


def in_float32(tf: Library, function: Callable[..., Value], *tensors: Value) -> Value:
    """For what TensorFlow has no single op for: the steps run in float32, as they do in Keras under half precision."""
    dtype = tensors[0].dtype
    if dtype.size >= 4:
        return function(*tensors)
    return tf.nest.map_structure(lambda y: tf.cast(y, dtype), function(*(tf.cast(x, "float32") for x in tensors)))


def rounded(torch: Library, x: Value, dtype: str) -> Value:
    """For faults: the float64 tensor after a trip through a narrower dtype."""
    return x.to(getattr(torch, dtype)).double()


def running_sum(torch: Library, terms: Value, dim: int, dtype: str) -> Value:
    """For faults: a sum whose accumulator is a half type: the one under test, or else float16."""
    narrow = getattr(torch, dtype if dtype in dtypes.HALVES else "float16")
    total = torch.zeros_like(terms.sum(dim))
    for term in terms.unbind(dim):
        total = (total + term).to(narrow).double()
    return total
