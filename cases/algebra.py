"""Identities of real numbers. Some hold for floats too; the others fail at zero, below it, or at NaN and infinity."""

from collections.abc import Callable

from opdiff import Library, Value, inputs
from opdiff.cases._binary import LANDMARKS
from opdiff.cases._graphs import InTorch, forms, graph_case
from opdiff.inputs import tensor

HOLD: dict[str, Callable[..., Value]] = {
    "neutral-steps": lambda op, x, y: op.Div(op.Mul(op.Sub(op.Add(op.Neg(op.Neg(x)), 0.0), 0.0), 1.0), 1.0),
    "times-a-reciprocal": lambda op, x, y: op.Mul(op.Reciprocal(x), y),
    "chained-constants": lambda op, x, y: op.Add(op.Mul(op.Add(op.Mul(x, 3.0), 1.0), -0.5), 2.0),
}
FAIL: dict[str, Callable[..., Value]] = {
    "times-zero": lambda op, x, y: op.Mul(x, 0.0),
    "minus-itself": lambda op, x, y: op.Sub(x, x),
    "over-itself": lambda op, x, y: op.Div(x, x),
    "zero-minus": lambda op, x, y: op.Sub(0.0, x),
    "one-over": lambda op, x, y: op.Mul(op.Div(1.0, x), y),
    "added-and-subtracted": lambda op, x, y: op.Sub(op.Add(x, y), y),
    "multiplied-and-divided": lambda op, x, y: op.Div(op.Mul(x, y), y),
    "root-of-square": lambda op, x, y: op.Sqrt(op.Mul(x, x)),
    "square-of-root": lambda op, x, y: op.Pow(op.Sqrt(x), 2.0),
    "power-of-power": lambda op, x, y: op.Pow(op.Pow(x, 2.0), 0.5),
    "exp-of-log": lambda op, x, y: op.Exp(op.Log(x)),
    "log-of-square": lambda op, x, y: op.Log(op.Pow(x, 2.0)),
    "product-of-exps": lambda op, x, y: op.Mul(op.Exp(x), op.Exp(y)),
}


def graph(op: Library, x: Value, y: Value, form: str) -> Value:
    return {**HOLD, **FAIL}[form](op, x, y)


algebra = graph_case(
    "algebra", graph, forms(list(HOLD), list(FAIL), x=tensor(3, 347), y=tensor(3, 347)), (inputs.normal, LANDMARKS)
)
algebra.grow("tiles", x=(131, 263), y=(131, 263))

SIMPLIFIED_TO_ZERO = ("times-zero", "minus-itself")
SIMPLIFIED_TO_X = ("zero-minus", "root-of-square", "square-of-root", "exp-of-log")


@algebra.fault
def simplified_as_real_numbers(torch: Library, x: Value, y: Value, form: str) -> Value:
    if form in SIMPLIFIED_TO_ZERO:
        return torch.zeros_like(x)
    if form in SIMPLIFIED_TO_X:
        return x
    return graph(InTorch(torch), x, y, form)
