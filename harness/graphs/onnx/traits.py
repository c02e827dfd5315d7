"""What each ONNX op does, in the terms of `Trait`, and what its inputs are for."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache

from ..graph import Constant, Trait, traits_in

_OPS_BY_TRAIT = {
    Trait.MOVES: """Abs Clip Compress Concat Constant ConstantOfShape DepthToSpace Dropout Expand Flatten Gather
        GatherElements GatherND GlobalMaxPool Identity Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu Reshape Slice
        SpaceToDepth Split Squeeze Tile TopK Transpose Trilu Unsqueeze Where CenterCropPad EyeLike MaxUnpool OneHot
        OptionalGetElement ReverseSequence TensorScatter Unique""",
    Trait.COPIES: "Identity",
    Trait.CASTS: "Cast CastLike",
    Trait.COMPARES: "Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual NonZero",
    Trait.FINDS_SPECIALS: "IsInf IsNaN",
    Trait.STEPS: "Ceil Floor Hardmax Mod Round Shrink Sign ThresholdedRelu",
    Trait.BOUNDS: "Clip Loop Max Min",
    Trait.SLICES: "Slice",
    Trait.ROUNDS_ONCE: "Add Cast CastLike Ceil Floor Mul Round Sign Sub",
    Trait.MULTIPLIES: "Conv ConvTranspose FusedConv FusedGemm FusedMatMul Gemm MatMul",
    Trait.SUMS: "CumSum Range ReduceSum Sum",
    Trait.SCALES: "BatchNormalization Div Mul",
    Trait.NORMALIZES_BY_CONSTANTS: "BatchNormalization",
    Trait.QUANTIZES: "DynamicQuantizeLinear QuantizeLinear",
    Trait.CALIBRATES: "DynamicQuantizeLinear",
    Trait.DEQUANTIZES: "DequantizeLinear MatMulNBits",
    Trait.READS_SHAPE: "Shape Size",
    Trait.ACCUMULATES: "Col2Im Scatter ScatterElements ScatterND",
    Trait.BRANCHES: "If",
    Trait.MAY_SKIP_ZEROS: """Attention DFT GridSample GroupQueryAttention MultiHeadAttention Resize RoiAlign STFT
        Upsample""",
}
_SIZES: Mapping[str, Sequence[int]] = {
    **dict.fromkeys(("ConstantOfShape", "BlackmanWindow", "HammingWindow", "HannWindow", "Loop"), (0,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "CumSum", "Expand", "OneHot", "Reshape", "Split"), (1,)),
    **dict.fromkeys(("SplitToSequence", "Squeeze", "Tile", "TopK", "Unsqueeze", "Upsample"), (1,)),
    **dict.fromkeys(("Col2Im", "DFT"), (1, 2)),
    **dict.fromkeys(("Pad", "STFT"), (1, 3)),
    **dict.fromkeys(("MaxUnpool", "NonMaxSuppression"), (2,)),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), (4,)),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "ReverseSequence": (1,),
    "Slice": (1, 2, 3, 4),
}
"""By op, the places of the inputs that decide a shape or a number of steps."""
_TABLES: Mapping[str, Mapping[int, int]] = {
    **{op: {1: 0} for op in ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND")},
    **{op: {1: 0} for op in ("NegativeLogLikelihoodLoss", "SequenceAt", "SoftmaxCrossEntropyLoss")},
    "EmbedLayerNormalization": {0: 2, 1: 4, 8: 3},
    "RoiAlign": {2: 0},
    "RotaryEmbedding": {3: 1},
}
"""By op, the place of each input that holds indices, and that of its table."""
_CASES = {"MatMul": "matmul", "RMSNormalization": "rms_norm", "NonMaxSuppression": "nms"}
_WORD_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])")


@cache
def _traits_by_name(op: str) -> Trait:
    return traits_in(_OPS_BY_TRAIT, op)


def traits_of(op: str, attributes: Mapping[str, object]) -> Trait:
    only_overwrites = op.startswith("Scatter") and attributes.get("reduction", "none") == "none"
    return Trait.MOVES if only_overwrites else _traits_by_name(op)


def snake_case(op: str) -> str:
    """The op's name in a borrowed suite."""
    return _WORD_BOUNDARY.sub("_", op.replace("NaN", "Nan").replace("GLU", "glu")).lower()


def case_of(op: str) -> str:
    """The name of the catalogue's case for this op, if there is one."""
    return _CASES.get(op) or snake_case(op).replace("normalization", "norm")


def size_places(op: str, inputs: Sequence[str]) -> list[int]:
    places = (1,) if op.startswith("Reduce") else _SIZES.get(op, ())
    return [place for place in places if place < len(inputs) and inputs[place]]


def index_places(
    op: str, inputs: Sequence[str], attributes: Mapping[str, object], constants: Mapping[str, Constant]
) -> dict[int, int | None]:
    axis = attributes.get("axis", 0)
    lengths: dict[int, int | None] = {}
    for place, table_place in _TABLES.get(op, {}).items():
        if place < len(inputs) and inputs[place]:
            table = constants.get(inputs[table_place]) if table_place < len(inputs) else None
            if table is None or not isinstance(axis, int) or not -len(table.shape) <= axis < len(table.shape):
                lengths[place] = None
            else:
                lengths[place] = min(table.shape) if op.endswith("ND") else table.shape[axis]
    return lengths
