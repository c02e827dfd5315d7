"""Attention on sequences of several lengths that are packed end to end, and must not see each other."""

from collections.abc import Sequence

import numpy as np

from opdiff import Case, Library, Value, Variant
from opdiff.cases._attention import FINITE_CLASSES, attend_in_torch, under_a_fixed_mask
from opdiff.cases._shared import quick_first, with_changed
from opdiff.inputs import tensor
from opdiff.references import attention


def variant(name: str, lengths: tuple[int, ...], is_causal: bool, dim: int = 16) -> Variant:
    q, kv = tensor(1, 4, sum(lengths), dim), tensor(1, 2, sum(lengths), dim)
    return Variant(name, q=q, k=kv, v=kv, lengths=lengths, is_causal=is_causal)


varlen_attention = Case(
    "varlen_attention",
    attention.varlen_attention,
    [
        *quick_first(variant("causal", (7, 1, 19), True), variant("both-ways", (5, 0, 9, 3), False)),
        variant("tiles", (131, 3, 64, 67), True, dim=64).size(),
    ],
    FINITE_CLASSES,
)


def packed_mask(queries: int, keys: int, lengths: Sequence[int], is_causal: bool) -> Value:
    # To torch.compile, the length of np.repeat would depend on data.
    sequences = np.concatenate([np.full(length, number) for number, length in enumerate(lengths)])
    is_the_same = sequences[:, None] == sequences
    return is_the_same & np.tri(queries, keys, dtype=bool) if is_causal else is_the_same


under_a_fixed_mask(varlen_attention, packed_mask)

varlen_attention.faults.update(
    sequences_see_each_other=with_changed(attention.varlen_attention, lengths=lambda lengths: [sum(lengths)]),
    border_off_by_one=with_changed(attention.varlen_attention, lengths=lambda n: [n[0] + 1, *n[1:-1], n[-1] - 1]),
)


@varlen_attention.fault
def causal_mask_dropped(torch: Library, q: Value, k: Value, v: Value, lengths: Sequence[int], **_: object) -> Value:
    return attend_in_torch(torch, q, k, v, torch.tensor(packed_mask(q.shape[2], k.shape[2], lengths, is_causal=False)))
