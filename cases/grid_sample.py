"""An image read at the points of a grid. TensorFlow has no such op."""

from opdiff import Case, Library, Value, Variant, dtypes, inputs
from opdiff.cases._shared import quick_first, with_changed
from opdiff.inputs import tensor
from opdiff.references import resampling


def variant(mode: str, padding_mode: str, align_corners: bool) -> Variant:
    name = f"{mode}-{padding_mode}{'-corners' if align_corners else ''}"
    side = 9 if align_corners else 8  # so that the grid's eighths fall exactly on and between the pixels
    return Variant(
        name,
        x=tensor(2, 3, side, side),
        grid=tensor(2, 5, 7, 2),
        mode=mode,
        padding_mode=padding_mode,
        align_corners=align_corners,
    ).only("float32")


grid_sample = Case(
    "grid_sample",
    resampling.grid_sample,
    quick_first(
        variant("linear", "zeros", False).only(*dtypes.ALL_FLOATS),
        variant("linear", "border", True),
        variant("linear", "reflection", False),
        variant("nearest", "zeros", False),
        variant("nearest", "reflection", True),
        variant("cubic", "zeros", True),
        variant("cubic", "border", False),
        variant("cubic", "reflection", False),
    ),
    (
        inputs.normal.but("inside", grid=inputs.uniform(-1, 1)),
        inputs.normal.but("outside", grid=inputs.uniform(-3.5, 3.5)),
        inputs.normal.but("half-steps", grid=lambda draw: draw.rng.integers(-10, 11, draw.shape) / 8),
        inputs.offset.but(grid=inputs.uniform(-1.2, 1.2)),
    ),
)
grid_sample.grow("tiles", x=(1, 19, 32, 32), grid=(1, 35, 37, 2))


@grid_sample.torch
def in_torch(torch: Library, x: Value, grid: Value, mode: str, padding_mode: str, align_corners: bool) -> Value:
    return torch.nn.functional.grid_sample(
        x, grid, mode if mode == "nearest" else f"bi{mode}", padding_mode, align_corners
    )


grid_sample.onnx(lambda op, x, grid, **attributes: op.GridSample(x, grid, **attributes))

grid_sample.faults.update(
    corners_always_aligned=with_changed(resampling.grid_sample, align_corners=True),
    always_the_border=with_changed(resampling.grid_sample, padding_mode="border"),
    x_and_y_swapped=with_changed(in_torch, grid=lambda grid: grid.flip(-1)),
)
