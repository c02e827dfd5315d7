"""`opdiff model --reference`: a change of the function is found and named, and an equivalent rewrite is not."""

import numpy as np
import pytest
from onnx_text import FLOATS, HALVES, INTEGERS, culprits, normal, save

W, V, BIAS = normal(16, 16) / 4, normal(16, 16, seed=1) / 4, normal(16)
NUMBERS = {
    "zero": 0,
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "third": 1 / 3,
    "six": 6,
    "big": 1e3,
    "bigger": 1.1e3,
}
WEIGHTS = {
    **{name: np.float32(number) for name, number in NUMBERS.items()},
    "w": W,
    "wt": W.T,
    "w3": 3 * W,
    "v": V,
    "v3": V / 3,
    "b": BIAS,
    "last": [-1],
    "steps": np.int64(3),
    "go": True,
}


@pytest.fixture
def compare(cli, project):
    def run(original, converted, head=FLOATS):
        save(f"{head} {{ {original} }}", "original.onnx", **WEIGHTS)
        return cli("model", save(f"{head} {{ {converted} }}", **WEIGHTS), "--reference", "original.onnx")

    return run


def branches(condition, then, otherwise):
    return f"""s = ReduceSum<keepdims = 0>(x) {condition}
        y = If(c) <then_branch = t () => (float[4, 16] p) {{ {then[0]} p = {then[1]} }},
                   else_branch = e () => (float[4, 16] q) {{ {otherwise[0]} q = {otherwise[1]} }}>"""


def loop(step):
    return f"""y = Loop(steps, go, x) <body = l (int64 i, bool c, float[4, 16] h) => (bool d, float[4, 16] t) {{
        d = Identity(c) m = MatMul(h, w) {step} }}>"""


NEVER = "m = Mul(big, big) c = Greater(s, m)"
EQUIVALENT = {
    "a product and its bias become one": ("a = MatMul(x, w) y = Add(a, b)", "y = Gemm<transB = 1>(x, wt, b)"),
    "a factor is folded, and the name stays": (
        "a = MatMul(x, w) c = Mul(a, three) y = Tanh(c)",
        "a = MatMul(x, w3) y = Tanh(a)",
    ),
    "a factor moves through a relu": (
        "a = MatMul(x, w) r = Relu(a) y = MatMul(r, v)",
        "a = MatMul(x, w3) r = Relu(a) y = MatMul(r, v3)",
    ),
    "a division becomes a product": ("y = Div(x, three)", "y = Mul(x, third)"),
    "a clip that can never act is removed": (
        "s = Sigmoid(x) c = Clip(s, zero, six) y = MatMul(c, w)",
        "s = Sigmoid(x) y = MatMul(s, w)",
    ),
    "a sigmoid is written out": ("y = Sigmoid(x)", "n = Neg(x) e = Exp(n) d = Add(e, one) y = Div(one, d)"),
    "a shift before a softmax is dropped": (
        "m = ReduceMax(x, last) a = Sub(x, m) y = Softmax(a)",
        "a = Identity(x) y = Softmax(a)",
    ),
    "a product is computed once": (
        "a = MatMul(x, w) c = MatMul(x, w) t = Tanh(c) y = Add(a, t)",
        "a = MatMul(x, w) t = Tanh(a) y = Add(a, t)",
    ),
    "the branches change places": (
        branches(NEVER, ("", "Relu(x)"), ("", "Tanh(x)")),
        branches("m = Mul(big, big) n = Greater(s, m) c = Not(n)", ("", "Tanh(x)"), ("", "Relu(x)")),
    ),
    "a branch is rewritten": (
        branches(NEVER, ("", "Add(x, x)"), ("", "Neg(x)")),
        branches(NEVER, ("", "Mul(x, two)"), ("", "Neg(x)")),
    ),
    "a loop's body is rewritten": (loop("t = Relu(m)"), loop("t = Max(m, zero)")),
}


@pytest.mark.parametrize("rewrite", EQUIVALENT)
def test_an_equivalent_rewrite_passes(compare, rewrite):
    ran = compare(*EQUIVALENT[rewrite])
    assert ran.status == 0, ran.out


CHANGED = {
    "a bound that only large values meet": (
        "a = MatMul(x, w) y = Relu(a)",
        "a = MatMul(x, w) y = Clip(a, zero, big)",
        "y",
        "it is Clip",
    ),
    "a transposed weight": ("a = MatMul(x, w) y = Tanh(a)", "a = MatMul(x, wt) y = Tanh(a)", "a", "wt is transposed"),
    "a transposed weight beside a fold": (
        "a = MatMul(x, w) c = Mul(a, three) r = Relu(c) d = MatMul(r, w) y = Add(d, b)",
        "a = MatMul(x, w3) r = Relu(a) y = Gemm(r, wt, b)",
        "y",
        "wt is transposed",
    ),
    "a missing node": (
        "a = MatMul(x, w) r = Relu(a) y = MatMul(r, v)",
        "a = MatMul(x, w) y = MatMul(a, v)",
        "y",
        "node r (Relu) is missing",
    ),
    "a missing residual": (
        "a = MatMul(x, w) s = Add(a, x) y = Tanh(s)",
        "a = MatMul(x, w) y = Tanh(a)",
        "y",
        "node s (Add) is missing",
    ),
    "an extra node": ("a = MatMul(x, w) y = Tanh(a)", "a = MatMul(x, w) e = Abs(a) y = Tanh(e)", "e", "is extra"),
    "a scaled weight": ("a = MatMul(x, w) y = Tanh(a)", "a = MatMul(x, w3) y = Tanh(a)", "a", "w3 is 3 times"),
    "a threshold that nothing reaches": (
        "t = Mul(x, half) c = Greater(t, big) y = Where(c, zero, x)",
        "t = Mul(x, half) c = Greater(t, bigger) y = Where(c, zero, x)",
        "c",
        "is 1100, and the reference has 1000",
    ),
    "a branch that is never taken": (
        branches(NEVER, ("r = Relu(x)", "Exp(r)"), ("", "Neg(x)")),
        branches(NEVER, ("r = Abs(x)", "Exp(r)"), ("", "Neg(x)")),
        "r",
        "in the then_branch of y (If)",
    ),
    "a bound inside a loop": (loop("t = Relu(m)"), loop("t = Clip(m, zero, big)"), "t", "in the body of y (Loop)"),
}


@pytest.mark.parametrize("change", CHANGED)
def test_a_change_is_the_conversions_fault_and_is_called_by_its_name(compare, change):
    original, converted, node, words = CHANGED[change]
    ran = compare(original, converted)
    assert ran.status == 1, ran.out
    assert culprits(ran) == [(node, "graph")]
    assert "the conversion's fault" in ran.out.splitlines()[0]
    assert words in ran.out


def test_integers_are_not_only_zero_and_one(compare):
    ran = compare("y = Mul(x, x)", "y = Abs(x)", INTEGERS)
    assert culprits(ran) == [("y", "graph")]


def test_a_row_of_a_table_that_no_input_looks_up_is_found(cli, project):
    text = "g (int64[2] ids) => (float[2, 4] y) { y = Gather(table, ids) }"
    table = normal(5000, 4)
    save(text, "original.onnx", table=table)
    table[1234] = 0
    ran = cli("model", save(text, table=table), "--reference", "original.onnx")
    assert ran.status == 1, ran.out
    assert "all in row 1234" in ran.out


@pytest.mark.parametrize(
    ("op", "original", "converted", "status"),
    [
        ("a = Tanh(x) y = Mul(a, k)", 30000, 10000, 1),  # float16 holds it, so nothing forced the change
        ("a = Tanh(x) c = Div(a, k) y = Mul(c, x)", 1e5, 10000, 1),
        ("a = Relu(x) n = Sign(a) m = Mul(n, k) s = Sub(x, m) y = Softmax(s)", 1e9, 10000, 0),
    ],
)
def test_a_clamped_constant_is_rounding_only_where_it_does_no_harm(cli, project, op, original, converted, status):
    save(f"{FLOATS} {{ {op} }}", "original.onnx", k=np.float32(original))
    ran = cli("model", save(f"{HALVES} {{ {op} }}", k=np.float16(converted)), "--reference", "original.onnx")
    assert ran.status == status, ran.out


def test_a_length_that_the_conversion_baked_in_is_found(cli, project):
    text = "g (float[batch, n] x) => (float[batch, 1, n] y) { y = Reshape(x, shape) }"
    save(text, "original.onnx", shape=[0, 1, -1])
    ran = cli("model", save(text, shape=[2, 1, 16]), "--reference", "original.onnx")
    assert culprits(ran) == [("y", "graph")]
