"""From the dtype under test to another."""

import numpy as np

from opdiff import Case, Library, Value, Variant, dtypes, inputs
from opdiff.cases._shared import EVERY_CLASS, NEAR_STEPS, quick_first
from opdiff.inputs import InputClass, tensor
from opdiff.references import scalar


def to(dtype: str, *sources: str) -> Variant:
    return Variant(f"to-{dtype}", x=tensor(3, 347), to=dtype).only(*sources)


cast = Case(
    "cast",
    scalar.cast,
    quick_first(
        to("float16", "float32", "bfloat16", "int32", "int64"),
        to("bfloat16", "float32", "float16"),
        to("float32", "float64", "int64", "int32", "uint8"),
        Variant("every-value", x=tensor(2**16), to="float32").on(inputs.every_value).only(*dtypes.HALVES),
        to("int32", "float32", "float16", "float64", "int64"),
        to("int64", "float32", "int32"),
        to("int8", "float32", "int32", "uint8"),
        to("uint8", "float32", "int32", "int8"),
        to("bool", "float32", "float16", "int32", "int64"),
    ),
    (
        *EVERY_CLASS,
        NEAR_STEPS,
        InputClass(
            "multiples-of-256", lambda draw: 256 * draw.rng.integers(-4, 5, draw.shape), dtypes=("int32", "int64")
        ),
    ),
)
cast.grow("tiles", x=(131, 263))

cast.torch(lambda torch, x, to: x.to(getattr(torch, to)))
cast.onnx(lambda op, x, to: op.cast(x, to))
cast.tensorflow(lambda tf, x, to: tf.cast(x, to))


@cast.fault
def rounds_the_other_way(torch: Library, x: Value, to: str) -> Value:
    """Towards zero into a float, and to the nearest into an integer."""
    if not dtypes.is_float(to):
        return scalar.cast(x.round(), to).value
    return scalar.cast(x * (1 - dtypes.limits(to).eps / 2), to).value


@cast.fault
def saturates(torch: Library, x: Value, to: str) -> Value:
    top: float
    if dtypes.is_float(to):
        top = dtypes.limits(to).max
    elif to == "bool":
        top = 1
    else:
        top = np.iinfo(to).max
    saturated = x.clamp(-top, top) if x.is_floating_point() else x.clamp(max=min(int(top), 2**62))
    return scalar.cast(saturated, to).value
