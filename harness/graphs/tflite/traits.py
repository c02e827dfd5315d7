"""What each of LiteRT's ops does, in the terms of `Trait`, and what its inputs are for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..graph import Trait
from .ops import MOVES

OPS_BY_TRAIT = {
    Trait.MOVES: " ".join(MOVES) + " ABS MAX_POOL_2D MAXIMUM MINIMUM NEG REDUCE_MAX REDUCE_MIN RELU TOPK_V2",
    Trait.CASTS: "CAST",
    Trait.COMPARES: "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL WHERE",
    Trait.STEPS: "CEIL FLOOR FLOOR_DIV FLOOR_MOD ROUND SIGN",
    Trait.BOUNDS: "MAXIMUM MINIMUM",
    Trait.SLICES: "SLICE STRIDED_SLICE",
    Trait.ROUNDS_ONCE: "ADD CAST CEIL FLOOR MUL ROUND SIGN SUB",
    Trait.MULTIPLIES: "BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV",
    Trait.SUMS: "ADD_N CUMSUM RANGE SUM",
    Trait.SCALES: "DIV MUL",
    Trait.READS_SHAPE: "RANK SHAPE",
    Trait.MAY_SKIP_ZEROS: "RESIZE_BILINEAR",
}
_SIZED_BY_THE_SECOND = """ARG_MAX ARG_MIN BROADCAST_TO CUMSUM EXPAND_DIMS MEAN MIRROR_PAD ONE_HOT PAD PADV2 REDUCE_ALL
    REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SUM TILE
    TOPK_V2 TRANSPOSE"""
SIZES: Mapping[str, Sequence[int]] = {
    **dict.fromkeys(_SIZED_BY_THE_SECOND.split(), (1,)),
    **dict.fromkeys(("FILL", "SPLIT", "TRANSPOSE_CONV"), (0,)),
    **dict.fromkeys(("SLICE", "SPLIT_V"), (1, 2)),
    "RANGE": (0, 1, 2),
    "STRIDED_SLICE": (1, 2, 3),
}
"""By op, the places of the inputs that decide a shape."""
TABLES: Mapping[str, tuple[int, int]] = {"EMBEDDING_LOOKUP": (0, 1), "GATHER": (1, 0), "GATHER_ND": (1, 0)}
"""By op, the place of the indices and that of their table."""
CASES = {
    **dict.fromkeys(("BATCH_MATMUL", "FULLY_CONNECTED"), "matmul"),
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), "conv"),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), "resize"),
    "AVERAGE_POOL_2D": "average_pool",
    "LOGISTIC": "sigmoid",
    "MAX_POOL_2D": "max_pool",
    "MEAN": "reduce_mean",
    "SUM": "reduce_sum",
    "TOPK_V2": "top_k",
    "TRANSPOSE_CONV": "conv_transpose",
}
