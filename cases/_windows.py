"""What convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence

from opdiff import Variant, inputs
from opdiff.references.windows import Pads

CLASSES = (inputs.normal, inputs.tiny, inputs.offset, inputs.wide, inputs.cancelling, *inputs.SPECIAL)


def onnx_padding(pads: Pads) -> dict[str, Pads]:
    return {"auto_pad" if isinstance(pads, str) else "pads": pads}


def is_symmetric(pads: Pads) -> bool:
    """The only padding that torch's layers take."""
    return not isinstance(pads, str) and pads[: len(pads) // 2] == pads[len(pads) // 2 :]


def tf_padding(pads: Pads) -> str | list[Sequence[int]]:
    if isinstance(pads, str):
        return {"SAME_UPPER": "SAME", "VALID": "VALID"}[pads]
    return [[0, 0], *map(list, zip(pads[: len(pads) // 2], pads[len(pads) // 2 :])), [0, 0]]


def has_tf_name(pads: Pads) -> bool:
    """Whether the padding is one that TensorFlow calls SAME or VALID."""
    return pads in ("SAME_UPPER", "VALID")


def pooling(
    name: str, pads: Pads, kernel: int = 3, stride: int = 2, dilation: int = 1, ceil_mode: bool = False, **more: bool
) -> Variant:
    window = {"kernel": [kernel] * 2, "strides": [stride] * 2, "dilations": [dilation] * 2}
    return Variant(name, x=inputs.tensor(2, 8, 10, 11), **window, pads=pads, ceil_mode=ceil_mode, **more)
