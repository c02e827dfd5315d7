"""alpha * a @ b + beta * c, where a and b may be transposed."""

from functools import partial

from opdiff import Case, Library, Value, Variant, dtypes
from opdiff.cases._shared import quick_first, with_changed
from opdiff.cases._windows import CLASSES
from opdiff.inputs import ABSENT, constant, tensor
from opdiff.references import linear

variant = partial(Variant, alpha=1, beta=1, trans_a=False, trans_b=False)

gemm = Case(
    "gemm",
    linear.gemm,
    quick_first(
        variant("linear", a=tensor(7, 67), b=constant(19, 67), c=constant(19), trans_b=True),
        variant("scaled", a=tensor(17, 17), b=tensor(17, 17), c=tensor(17, 1), alpha=0.5, beta=-2, trans_a=True),
        variant("no-c", a=tensor(1, 259), b=tensor(259, 5), c=ABSENT, alpha=0.25).only("float32"),
        variant("scalar-c", a=tensor(9, 9), b=constant(9, 9), c=constant(), beta=3).only("float32"),
    ),
    [input_class.first_only() for input_class in CLASSES],
    dtypes.ALL_FLOATS,
)
gemm.grow("tiles", a=(131, 197), b=(163, 197), c=(163,))
gemm.grow("past-a-block", a=(67, 4227), b=(33, 4227), c=(33,))


@gemm.torch
def in_torch(
    torch: Library, a: Value, b: Value, c: Value, alpha: float, beta: float, trans_a: bool, trans_b: bool
) -> Value:
    is_linear_layer = trans_b and not trans_a and alpha == beta == 1
    if is_linear_layer:  # the same kernel in eager mode, and the only form in which delegates take such weights
        return torch.nn.functional.linear(a, b, c)
    return torch.addmm(
        a.new_zeros(()) if c is None else c, a.T if trans_a else a, b.T if trans_b else b, beta=beta, alpha=alpha
    )


gemm.onnx(
    lambda op, *tensors, trans_a, trans_b, **factors: op.Gemm(*tensors, transA=trans_a, transB=trans_b, **factors)
)


@gemm.tensorflow
def in_tensorflow(
    tf: Library, a: Value, b: Value, c: Value, alpha: float, beta: float, trans_a: bool, trans_b: bool
) -> Value:
    product = alpha * tf.matmul(a, b, trans_a, trans_b)
    return product if c is None else product + beta * c


gemm.quantize()

gemm.faults.update(
    beta_ignored=with_changed(linear.gemm, beta=1),
    first_transpose_ignored=with_changed(linear.gemm, trans_a=False),
    alpha_on_c_too=lambda torch, a, b, c, alpha, beta, **rest: linear.gemm(a, b, c, alpha, beta * alpha, **rest).value,
)
