"""What each ATen op is to a graph: its traits, and the catalogue's case for it."""

from __future__ import annotations

from functools import cache

from ..graph import Trait, traits_in
from . import traits
from .steps import Step
from .traits import Kind

CPU_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
ATTENTION, ATTENTION_BACKWARD = "fused_attention", "fused_attention_backward"
NAMES_ON_A_GPU = {CPU_ATTENTION: ATTENTION, f"{CPU_ATTENTION}_backward": ATTENTION_BACKWARD}
"""In the graph of a model on a GPU, the CPU's fused attention stands for whichever kernel torch picks there."""
_OPS_BY_TRAIT = {
    Trait.COPIES: "clone",
    Trait.COMPARES: "eq ge gt isinf isnan le lt ne nonzero",
    Trait.FINDS_SPECIALS: "isinf isnan nan_to_num",
    Trait.STEPS: "ceil floor floor_divide fmod remainder round sign trunc",
    Trait.BOUNDS: "clamp clamp_max clamp_min hardtanh maximum minimum",
    Trait.SLICES: "slice",
    Trait.ROUNDS_ONCE: "_to_copy add arange ceil copy floor mul round rsub sub trunc",
    Trait.SUMS: "cumsum histc histogram sum",
    Trait.SCALES: "_native_batch_norm_legit_no_training div mul native_batch_norm",
    Trait.NORMALIZES_BY_CONSTANTS: "_native_batch_norm_legit_no_training native_batch_norm",
    Trait.ACCUMULATES: "index_add scatter_add scatter_reduce",
    Trait.ZEROES_EMPTY_ROWS: "_safe_softmax",
}
_FILLS = ("fill", "full", "full_like", "new_full", "scalar_tensor")
_CASES = {
    **dict.fromkeys(("mm", "bmm"), "matmul"),
    "_log_softmax": "log_softmax",
    "_softmax": "softmax",
    CPU_ATTENTION: "attention",
    "addmm": "gemm",
    "convolution": "conv",
    "native_batch_norm": "batch_norm",
    "native_group_norm": "group_norm",
    "native_layer_norm": "layer_norm",
}


@cache
def _listed_traits(name: str) -> Trait:
    return traits_in(_OPS_BY_TRAIT, name)


def traits_of(step: Step) -> Trait:
    name = traits.name_of(step.op)
    found = _listed_traits(name)
    keeps_its_dtype = len({slot.dtype for slot in (*step.operands, *step.outputs) if slot}) == 1
    is_a_plain_copy = name in ("_to_copy", "copy") and keeps_its_dtype
    if step.call.kind in (Kind.MOVES, Kind.RANKS) or name in _FILLS or is_a_plain_copy:
        return (found & ~Trait.ROUNDS_ONCE) | Trait.MOVES
    if name == "_to_copy":
        found |= Trait.CASTS
    is_attention = "attention" in name
    if traits.factors_of(step.op) or is_attention:
        found |= Trait.MULTIPLIES
    if is_attention:
        found |= Trait.ZEROES_EMPTY_ROWS
    if traits.interpolates(step.op) or is_attention or name.startswith("_fft_"):
        found |= Trait.MAY_SKIP_ZEROS
    return found


def case_of(step: Step) -> str:
    name = traits.name_of(step.op)
    is_complex = any(slot.dtype.is_complex for slot in step.operands)
    return f"complex_{name}" if is_complex else _CASES.get(name, name)
