"""x with more, or fewer, elements at the ends of its axes."""

import math

from opdiff import Case, Library, Value, Variant, inputs
from opdiff.cases._shared import FLOATS_AND_INTEGERS, quick_first, with_changed
from opdiff.inputs import tensor
from opdiff.references import indexing, windows


def variant(name: str, mode: str, starts: list[int], ends: list[int], value: float = 0) -> Variant:
    return Variant(name, x=tensor(2, 3, 5, 7), pads=[0, 0, *starts, 0, 0, *ends], mode=mode, value=value)


pad = Case(
    "pad",
    indexing.pad,
    quick_first(
        variant("constant", "constant", [1, 0], [2, 3], value=3),
        variant("reflect", "reflect", [4, 1], [2, 3]).only("float32", "float16", "int64"),
        variant("edge", "edge", [6, 0], [1, 3]).only("float32").without("tensorflow"),
        variant("wrap", "wrap", [2, 7], [3, 1]).only("float32").without("tensorflow"),
        variant("crop", "constant", [-1, 2], [1, -3]).only("float32").without("tensorflow"),
        variant("minus-infinity", "constant", [1, 1], [1, 1], value=-math.inf).only("float32"),
    ),
    (inputs.normal, inputs.huge, inputs.subnormal, *inputs.SPECIAL, *inputs.INTEGER),
    FLOATS_AND_INTEGERS,
)
pad.grow("tiles", x=(1, 19, 35, 67))


@pad.torch
def in_torch(torch: Library, x: Value, pads: list[int], mode: str, value: float) -> Value:
    name = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return torch.nn.functional.pad(x, windows.last_axis_first(pads)[:4], name, value)


pad.onnx(lambda op, x, pads, mode, value: op.Pad(x, pads, op.constant(value, x.dtype), mode=mode))
pad.tensorflow(lambda tf, x, pads, mode, value: tf.pad(x, list(zip(pads[:4], pads[4:])), mode, value))

pad.faults.update(
    value_ignored=with_changed(indexing.pad, value=0),
    starts_and_ends_swapped=with_changed(indexing.pad, pads=lambda pads: pads[4:] + pads[:4]),
    reflection_repeats_the_edge=with_changed(indexing.pad, mode=lambda mode: mode.replace("reflect", "symmetric")),
)
