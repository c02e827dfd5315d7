"""The magnitude."""

from opdiff import dtypes
from opdiff.cases._shared import EVERY_CLASS, math_function, rounded
from opdiff.references import scalar

abs = math_function("abs", scalar.absolute, EVERY_CLASS, (*dtypes.ALL_FLOATS, "int8", "int32", "int64"))

abs.faults.update(
    root_of_the_square=lambda torch, x: rounded(torch, x * x, "float32").sqrt(),
)
