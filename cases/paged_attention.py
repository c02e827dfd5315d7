"""A decode step over keys and values that lie in pages, which a table gives to each sequence."""

import numpy as np

from opdiff import Case, Library, Value, Variant, inputs
from opdiff.cases._attention import LARGE_SCORES, PEAKED, attend_in_tensorflow, attend_in_tensorrt, attend_in_torch
from opdiff.cases._shared import with_changed
from opdiff.inputs import Draw, tensor
from opdiff.references import attention


def variant(name: str, lengths: tuple[int, ...], page_size: int, dim: int) -> Variant:
    """One page is spare, and the slots past each length hold values like any other."""
    batch, pages_each = len(lengths), -(-max(lengths) // page_size)
    count = batch * pages_each + 1

    def shuffled(draw: Draw) -> Value:
        return draw.rng.permutation(count)[: draw.size].reshape(draw.shape)

    pages = tensor(count, 2, page_size, dim)
    return Variant(
        name,
        q=tensor(batch, 4, 1, dim),
        k_pages=pages,
        v_pages=pages,
        page_table=tensor(batch, pages_each, fill=shuffled, dtype="int32"),
        lengths=tensor(batch, fill=inputs.given(lengths), dtype="int32"),
    )


paged_attention = Case(
    "paged_attention",
    attention.paged_attention,
    [
        variant("decode", (37, 16, 1, 17), page_size=16, dim=16),
        variant("tiles", (263, 128, 131), page_size=32, dim=64).size(),
        variant("many-keys", (4227, 515), page_size=128, dim=64).size().full(),
    ],
    (inputs.normal, inputs.tiny, PEAKED, LARGE_SCORES, inputs.normal.but("offset-values", v_pages=inputs.offset.fill)),
)


def joined_shape(pages: Value, page_table: Value) -> list[int]:
    """That of the keys of all sequences: [batch, head, key, dim]."""
    _, heads, page_size, dim = pages.shape
    return [page_table.shape[0], heads, page_table.shape[1] * page_size, dim]


@paged_attention.torch
def in_torch(torch: Library, q: Value, k_pages: Value, v_pages: Value, page_table: Value, lengths: Value) -> Value:
    k, v = (pages[page_table.long()].transpose(1, 2).flatten(2, 3) for pages in (k_pages, v_pages))
    return attend_in_torch(torch, q, k, v, torch.arange(k.shape[2], device=q.device) < lengths.reshape(-1, 1, 1, 1))


@paged_attention.onnx
def in_onnx(op: Library, q: Value, k_pages: Value, v_pages: Value, page_table: Value, lengths: Value) -> Value:
    shape = joined_shape(k_pages, page_table)
    k, v = (
        op.Reshape(op.Transpose(op.Gather(pages, page_table), perm=[0, 2, 1, 3, 4]), shape)
        for pages in (k_pages, v_pages)
    )
    return op.Attention(q, k, v, op.Less(np.arange(shape[2], dtype="int32"), op.Reshape(lengths, [-1, 1, 1, 1])))


@paged_attention.tensorflow
def in_tensorflow(tf: Library, q: Value, k_pages: Value, v_pages: Value, page_table: Value, lengths: Value) -> Value:
    shape = joined_shape(k_pages, page_table)
    k, v = (
        tf.reshape(tf.transpose(tf.gather(pages, page_table), [0, 2, 1, 3, 4]), shape) for pages in (k_pages, v_pages)
    )
    return attend_in_tensorflow(tf, q, k, v, tf.range(shape[2]) < tf.reshape(lengths, [-1, 1, 1, 1]), False, None)


@paged_attention.tensorrt
def in_tensorrt(network: Library, q: Value, k_pages: Value, v_pages: Value, page_table: Value, lengths: Value) -> Value:
    shape = joined_shape(k_pages, page_table)

    def joined(pages: Value) -> Value:
        layer = network.add_shuffle(network.add_gather(pages, page_table, 0).get_output(0))
        layer.first_transpose, layer.reshape_dims = (0, 2, 1, 3, 4), tuple(shape)
        return layer.get_output(0)

    places = network.constant(np.arange(shape[2]).reshape(1, 1, 1, -1), "int32")
    limits = network.reshape(lengths, (shape[0], 1, 1, 1))
    mask = network.add_elementwise(places, limits, network.trt.ElementWiseOperation.LESS).get_output(0)
    return attend_in_tensorrt(network, q, joined(k_pages), joined(v_pages), mask, False, None)


@paged_attention.fault
def pages_taken_in_order(
    torch: Library, q: Value, k_pages: Value, v_pages: Value, page_table: Value, lengths: Value
) -> Value:
    return in_torch(torch, q, k_pages, v_pages, torch.arange(page_table.numel()).reshape(page_table.shape), lengths)


@paged_attention.fault
def last_page_read_whole(
    torch: Library, q: Value, k_pages: Value, v_pages: Value, page_table: Value, lengths: Value
) -> Value:
    page_size = k_pages.shape[2]
    return in_torch(torch, q, k_pages, v_pages, page_table, (lengths + page_size - 1) // page_size * page_size)


paged_attention.faults.update(newest_key_dropped=with_changed(in_torch, lengths=lambda n: (n - 1).clamp(min=1)))
