"""Rotary position embedding on [batch, heads, sequence, dim], from tables of cosines and sines."""

import numpy as np

from opdiff import Case, Library, Value, Variant, inputs
from opdiff.cases._shared import quick_first, with_changed
from opdiff.inputs import Operand, constant, tensor
from opdiff.references import attention


def table(function: np.ufunc, pairs: int, length: int = 512) -> Operand:
    angles = np.arange(length)[:, None] * 1e4 ** (-np.arange(pairs) / pairs)
    return constant(length, pairs, fill=inputs.given(function(angles)))


def variant(name: str, pairs: int, interleaved: bool) -> Variant:
    positions = tensor(2, 7, fill=inputs.integers(0, 512), dtype="int64")
    return Variant(
        name,
        x=tensor(2, 3, 7, 24),
        cos=table(np.cos, pairs),
        sin=table(np.sin, pairs),
        positions=positions,
        interleaved=interleaved,
    )


rotary_embedding = Case(
    "rotary_embedding",
    attention.rotary_embedding,
    quick_first(
        variant("halves", 12, False), variant("interleaved", 12, True), variant("partial", 4, False).only("float32")
    ),
    (inputs.normal, inputs.offset, inputs.wide, inputs.large, inputs.nan),
)
rotary_embedding.grow(
    "tiles",
    x=(2, 3, 131, 80),
    cos=table(np.cos, 40, 4227),
    sin=table(np.sin, 40, 4227),
    positions=tensor(2, 131, fill=inputs.integers(0, 4227), dtype="int64"),
)
rotary_embedding.grow(
    "widest-head",
    like="interleaved",
    x=(1, 8, 67, 256),
    cos=table(np.cos, 128),
    sin=table(np.sin, 128),
    positions=(1, 67),
)


def rotated(x: Value, cos: Value, sin: Value, interleaved: bool, library: Library) -> Value:
    """In torch or TensorFlow, which spell these steps alike."""
    pairs = cos.shape[-1]
    if interleaved:
        a, b = x[..., 0 : 2 * pairs : 2], x[..., 1 : 2 * pairs : 2]
    else:
        a, b = x[..., :pairs], x[..., pairs : 2 * pairs]
    turned = [a * cos - b * sin, a * sin + b * cos]
    y = library.reshape(library.stack(turned, -1), [*x.shape[:-1], -1]) if interleaved else library.concat(turned, -1)
    return library.concat([y, x[..., 2 * pairs :]], -1) if 2 * pairs < x.shape[-1] else y


rotary_embedding.torch(
    lambda torch, x, cos, sin, positions, interleaved: rotated(
        x, cos[positions][:, None], sin[positions][:, None], interleaved, torch
    )
)
rotary_embedding.onnx(
    lambda op, x, cos, *rest, interleaved: op.RotaryEmbedding(
        x, cos, *rest, interleaved=interleaved, rotary_embedding_dim=2 * cos.shape[-1]
    )
)
rotary_embedding.tensorflow(
    lambda tf, x, cos, sin, positions, interleaved: rotated(
        x, tf.gather(cos, positions)[:, None], tf.gather(sin, positions)[:, None], interleaved, tf
    )
)

rotary_embedding.faults.update(
    always_in_halves=with_changed(attention.rotary_embedding, interleaved=False),
    turned_backwards=with_changed(attention.rotary_embedding, sin=lambda sin: -sin),
    positions_in_bfloat16=with_changed(attention.rotary_embedding, positions=lambda at: at.bfloat16().long() % 512),
)
