"""An image at another size. A zero weight times NaN has no agreed result, so its inputs are finite."""

from opdiff import Case, Library, Value, Variant, dtypes, inputs
from opdiff.cases._shared import ONLY_ONNX, channels_last, quick_first, with_changed
from opdiff.inputs import tensor
from opdiff.references import resampling


def variant(name: str, sizes: list[int], mode: str, transform: str = "half_pixel", **changes: Value) -> Variant:
    usual = {"rounding": "round_prefer_floor", "cubic_a": -0.75, "antialias": False, "exclude_outside": False}
    attributes = {"sizes": sizes, "mode": mode, "transform": transform, **usual, **changes}
    return Variant(name, x=tensor(1, 3, 8, 12), **attributes).only("float32")


resize = Case(
    "resize",
    resampling.resize,
    quick_first(
        variant("linear", [13, 17], "linear").only(*dtypes.FLOATS),
        variant("linear-down", [3, 5], "linear"),
        variant("linear-corners", [13, 7], "linear", "align_corners"),
        variant("linear-asymmetric", [16, 7], "linear", "asymmetric").without("torch"),
        variant("linear-to-one", [1, 5], "linear", "pytorch_half_pixel").without(*ONLY_ONNX),
        variant("linear-antialias", [3, 5], "linear", antialias=True, exclude_outside=True),
        variant("cubic", [13, 17], "cubic").only(*dtypes.FLOATS).without("tensorflow"),
        variant("cubic-corners", [13, 7], "cubic", "align_corners").without("tensorflow"),
        variant("cubic-excluding", [16, 24], "cubic", cubic_a=-0.5, exclude_outside=True).without("torch"),
        variant("cubic-antialias", [4, 5], "cubic", cubic_a=-0.5, antialias=True, exclude_outside=True),
        variant("cubic-antialias-edge", [8, 6], "cubic", antialias=True).without(*ONLY_ONNX),
        variant("nearest-floor", [13, 24], "nearest", "asymmetric", rounding="floor").only(
            "float32", "float16", "uint8"
        ),
        variant("nearest-half-up", [4, 6], "nearest", rounding="round_prefer_ceil"),
        variant("nearest-half-down", [4, 6], "nearest").without(*ONLY_ONNX),
        variant("nearest-ceil", [16, 7], "nearest", "asymmetric", rounding="ceil").without(*ONLY_ONNX),
        variant("nearest-corners", [15, 23], "nearest", "align_corners").without(*ONLY_ONNX),
    ),
    (inputs.normal, inputs.offset, inputs.wide, inputs.full_range),
)
resize.grow("tiles", x=(1, 3, 35, 67), sizes=[67, 131])


@resize.torch
def in_torch(
    torch: Library, x: Value, sizes: list[int], mode: str, transform: str, antialias: bool, **_: object
) -> Value:
    if mode == "nearest":
        return torch.nn.functional.interpolate(
            x, sizes, mode="nearest" if transform == "asymmetric" else "nearest-exact"
        )
    return torch.nn.functional.interpolate(
        x, sizes, mode=f"bi{mode}", align_corners=transform == "align_corners", antialias=antialias
    )


@resize.onnx
def in_onnx(
    op: Library, x: Value, sizes: list[int], transform: str, rounding: str, cubic_a: float, **rest: Value
) -> Value:
    names = {"coordinate_transformation_mode": transform, "nearest_mode": rounding, "cubic_coeff_a": cubic_a}
    return op.Resize(x, None, None, [*x.shape[:2], *sizes], **names, **rest)


@resize.tensorflow
def in_tensorflow(
    tf: Library, x: Value, sizes: list[int], mode: str, transform: str, antialias: bool, **_: object
) -> Value:
    method = mode if mode == "nearest" else f"bi{mode}"

    def resized(x: Value) -> Value:
        if transform == "half_pixel":
            return tf.image.resize(x, sizes, method, antialias=antialias)
        return tf.compat.v1.image.resize(x, sizes, method, align_corners=transform == "align_corners")

    return tf.cast(channels_last(tf, resized, x), x.dtype)  # its filters always give float32


resize.quantize()

resize.faults.update(
    no_half_pixel_shift=with_changed(resampling.resize, transform="asymmetric"),
    antialias_ignored=with_changed(resampling.resize, antialias=False),
    the_other_cubic_coefficient=with_changed(resampling.resize, cubic_a=-0.5),
    halves_always_go_up=with_changed(resampling.resize, rounding="round_prefer_ceil"),
)
