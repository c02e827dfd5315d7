"""Cases for graphs that optimizers rewrite. Each is written once, with ONNX's op names, and runs in every format."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import add, matmul, mul, neg, pow, sub, truediv
from typing import Any

from opdiff import Case, Library, Value, Variant, dtypes
from opdiff.cases._shared import channels_last, quick_first
from opdiff.cases._windows import tf_padding
from opdiff.inputs import InputClass
from opdiff.references import propagation
from opdiff.references.windows import last_axis_first

_ONE_TENSOR = ("Abs", "Erf", "Exp", "Log", "Reciprocal", "Sigmoid", "Sqrt", "Tanh")
_PYTHON_OPERATORS = {"Add": add, "Sub": sub, "Mul": mul, "Div": truediv, "Pow": pow, "Neg": neg, "MatMul": matmul}


class _Operators:
    """What torch and TensorFlow spell alike."""

    def __init__(self, library: Library, functions: Library) -> None:
        self.library = library
        self.functions = functions

    def __getattr__(self, op: str) -> Value:
        if op in _PYTHON_OPERATORS:
            return _PYTHON_OPERATORS[op]
        if op not in _ONE_TENSOR:
            raise AttributeError(op)
        return getattr(self.functions, op.lower())


class InTorch(_Operators):
    def __init__(self, torch: Library) -> None:
        super().__init__(library=torch.nn.functional, functions=torch)

    def Relu(self, x: Value) -> Value:
        return x.relu()

    def Clip(self, x: Value, low: float, high: float) -> Value:
        return x.clamp(low, high)

    def ReduceMean(self, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
        return x.mean(axes, keepdims)

    def Transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return x.permute(perm)

    def Conv(self, x: Value, weight: Value, bias: Value, pads: Sequence[int], group: int) -> Value:
        return self.library.conv2d(x, weight, bias, padding=pads[:2], groups=group)

    def BatchNormalization(
        self, x: Value, weight: Value, bias: Value, mean: Value, var: Value, epsilon: float
    ) -> Value:
        return self.library.batch_norm(x, mean, var, weight, bias, eps=epsilon)

    def Pad(self, x: Value, pads: Sequence[int], value: float) -> Value:
        return self.library.pad(x, last_axis_first(pads), value=value)

    def MaxPool(self, x: Value, kernel_shape: Sequence[int]) -> Value:
        return self.library.max_pool2d(x, kernel_shape, 1)

    def AveragePool(self, x: Value, kernel_shape: Sequence[int]) -> Value:
        return self.library.avg_pool2d(x, kernel_shape, 1)


class InTensorFlow(_Operators):
    def __init__(self, tf: Library) -> None:
        super().__init__(library=tf, functions=tf.math)

    def Relu(self, x: Value) -> Value:
        return self.library.nn.relu(x)

    def Clip(self, x: Value, low: float, high: float) -> Value:
        return self.library.clip_by_value(x, low, high)

    def ReduceMean(self, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
        return self.library.reduce_mean(x, axes, keepdims)

    def Transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return self.library.transpose(x, perm)

    def Conv(self, x: Value, weight: Value, bias: Value, pads: Sequence[int], group: int) -> Value:
        tf = self.library
        y = channels_last(tf, lambda x: tf.nn.conv2d(x, tf.transpose(weight, [2, 3, 1, 0]), 1, tf_padding(pads)), x)
        return y if bias is None else y + bias[:, None, None]

    def BatchNormalization(
        self, x: Value, weight: Value, bias: Value, mean: Value, var: Value, epsilon: float
    ) -> Value:
        return self.library.nn.batch_normalization(x, *(v[:, None, None] for v in (mean, var, bias, weight)), epsilon)

    def Pad(self, x: Value, pads: Sequence[int], value: float) -> Value:
        return self.library.pad(x, list(zip(pads[:4], pads[4:])), constant_values=value)

    def MaxPool(self, x: Value, kernel_shape: Sequence[int]) -> Value:
        return channels_last(self.library, lambda x: self.library.nn.max_pool2d(x, kernel_shape, 1, "VALID"), x)

    def AveragePool(self, x: Value, kernel_shape: Sequence[int]) -> Value:
        return channels_last(self.library, lambda x: self.library.nn.avg_pool2d(x, kernel_shape, 1, "VALID"), x)


def graph_case(
    name: str,
    graph: Callable[..., Value],
    variants: Iterable[Variant],
    classes: Sequence[InputClass],
    in_dtypes: Sequence[str] = dtypes.FLOATS,
) -> Case:
    case = Case(name, propagation.of_graph(graph), variants, classes, in_dtypes)
    case.onnx(graph)
    case.torch(lambda torch, *tensors, **attributes: graph(InTorch(torch), *tensors, **attributes))
    case.tensorflow(lambda tf, *tensors, **attributes: graph(InTensorFlow(tf), *tensors, **attributes))
    return case


def forms(patterns: Sequence[str], near_misses: Sequence[str], **operands: Any) -> list[Variant]:
    """The first pattern is in the quick suite. Whether a graph is rewritten seldom depends on its dtype, so the near
    misses come in float32 alone."""
    matching = [Variant(form, **operands, form=form) for form in patterns]
    almost_matching = [Variant(form, **operands, form=form).only("float32") for form in near_misses]
    return quick_first(*matching, *almost_matching)


def rewritten_as(graph: Callable[..., Value], form: str) -> Callable[..., Value]:
    """A fault: the optimizer takes every near miss for this pattern."""
    return lambda torch, *tensors, **_: graph(InTorch(torch), *tensors, form=form)
