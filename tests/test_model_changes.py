"""`opdiff model --reference`: a change of the function is found and named, and an equivalent rewrite is not."""

import numpy as np
import pytest
from onnx_text import FLOATS, HALVES, INTEGERS, culprits, normal, save

from opdiff.inputs.roles import masks_beside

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
    """Writes an If. The three texts must define `c`, `p` and `q`, in that order; `s` is the sum of `x`."""
    return f"""s = ReduceSum<keepdims = 0>(x) {condition}
        y = If(c) <then_branch = t () => (float[4, 16] p) {{ {then} }},
                   else_branch = e () => (float[4, 16] q) {{ {otherwise} }}>"""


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
    "a mask's infinity becomes the lowest float": (
        "c = Less(b, zero) i = Log(zero) a = Where(c, i, x) y = Softmax(a)",
        "c = Less(b, zero) i = Constant<value_float = -3.4e38>() a = Where(c, i, x) y = Softmax(a)",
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
        branches(NEVER, "p = Relu(x)", "q = Tanh(x)"),
        branches("m = Mul(big, big) n = Greater(s, m) c = Not(n)", "p = Tanh(x)", "q = Relu(x)"),
    ),
    "a branch is rewritten": (
        branches(NEVER, "p = Add(x, x)", "q = Neg(x)"),
        branches(NEVER, "p = Mul(x, two)", "q = Neg(x)"),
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
    "a round trip through float16": (
        "y = Sin(x)",
        "h = Cast<to = 10>(x) f = Cast<to = 1>(h) y = Sin(f)",
        "h",
        "is extra",
    ),
    "a scaled weight": ("a = MatMul(x, w) y = Tanh(a)", "a = MatMul(x, w3) y = Tanh(a)", "a", "w3 is 3 times"),
    "a threshold that nothing reaches": (
        "t = Mul(x, half) c = Greater(t, big) y = Where(c, zero, x)",
        "t = Mul(x, half) c = Greater(t, bigger) y = Where(c, zero, x)",
        "c",
        "is 1100, and the reference has 1000",
    ),
    "a branch that is never taken": (
        branches(NEVER, "r = Relu(x) p = Exp(r)", "q = Neg(x)"),
        branches(NEVER, "r = Abs(x) p = Exp(r)", "q = Neg(x)"),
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


def counting_loop(step):
    return f"""y = Loop(steps, go, x) <body = l (int64 i, bool c, float[4, 16] h) => (bool d, float[4, 16] t) {{
        d = Identity(c) {step} t = Add(h, row) }}>"""


def test_a_change_that_only_a_later_step_of_a_loop_shows_is_found(compare):
    ran = compare(counting_loop("row = Gather(w, i)"), counting_loop("first = Sub(i, i) row = Gather(w, first)"))
    assert ran.status == 1, ran.out


def test_a_loops_state_is_probed_only_with_values_that_it_can_have(compare):
    def summing(state):
        return f"""s = Sigmoid(x) y = Loop(steps, go, s) <body = l (int64 i, bool c, float[4, 16] h)
            => (bool d, float[4, 16] t) {{ d = Identity(c) r = {state} m = MatMul(r, w) t = Sigmoid(m) }}>"""

    ran = compare(summing("Relu(h)"), summing("Identity(h)"))
    assert ran.status == 0, ran.out


def test_a_constant_condition_compares_the_branch_that_runs(compare):
    original, converted = (branches("c = Identity(go)", f"p = {op}(x)", "q = Neg(x)") for op in ("Relu", "Abs"))
    ran = compare(original.replace("If(c)", "If(go)"), converted.replace("If(c)", "If(go)"))
    assert culprits(ran) == [("p", "graph")]


def test_one_tensor_in_the_place_of_two_outputs_is_found(compare):
    head = "g (float[4, 16] x) => (float[4, 16] z, float[4, 16] y)"
    ran = compare("y = Relu(x) z = Abs(x)", "y = Abs(x) z = Identity(y)", head)
    assert ran.status == 1, ran.out


LONG = "g (float[batch, n] x) => (float[batch, m] y)"
OUT_OF_REACH = {
    "an id": ("g (int64[8] ids) => (float[8] y) { e = Gather(t, ids) p = Equal(ids, k) y = Where(p, z, e) }", 77, 78),
    "an end": (f"{LONG} {{ y = Slice(x, start, k, axis) }}", [512], [128]),
    "a bound": (f"{LONG} {{ s = Shape<start = 1>(x) c = Min(s, k) y = Slice(x, start, c, axis) }}", [900], [600]),
}


@pytest.mark.parametrize("constant", OUT_OF_REACH)
def test_an_integer_that_the_usual_inputs_never_meet_is_compared(cli, project, constant):
    text, original, converted = OUT_OF_REACH[constant]
    weights = {"t": normal(5000), "z": np.float32(0), "start": [0], "axis": [1]}
    save(text, "original.onnx", k=original, **weights)
    ran = cli("model", save(text, k=converted, **weights), "--reference", "original.onnx")
    assert ran.status == 1, ran.out


def test_an_input_that_the_conversion_no_longer_reads_is_found(cli, project):
    head = "g (float[1, 16] x, int64[1, 16] position_ids) => (float[1, 16] y)"
    weights = {"t": normal(64), "fixed": np.arange(16)[None]}
    save(f"{head} {{ p = Gather(t, position_ids) y = Add(x, p) }}", "original.onnx", **weights)
    ran = cli(
        "model", save(f"{head} {{ p = Gather(t, fixed) y = Add(x, p) }}", **weights), "--reference", "original.onnx"
    )
    assert ran.status == 1, ran.out


def test_a_quantizer_that_leaves_nothing_of_a_tensor_is_found(compare):
    ran = compare("y = Tanh(x)", "q = QuantizeLinear(x, big) d = DequantizeLinear(q, big) y = Tanh(d)")
    assert ran.status == 1, ran.out


def test_a_constant_that_an_optimizer_folded_in_float32_is_no_change(cli, project):
    angles = np.float32(100) * W[:4]
    save(FLOATS + "{ a = Mul(t, k) s = Sin(a) y = Add(x, s) }", "original.onnx", t=W[:4], k=np.float32(100))
    ran = cli("model", save(FLOATS + "{ y = Add(x, s) }", s=np.sin(angles)), "--reference", "original.onnx")
    assert ran.status == 0, ran.out


def test_rounding_a_table_of_angles_is_no_change_though_it_starts_with_zeros(cli, project):
    angles = np.arange(4)[:, None] * np.linspace(0.1, 9, 64)
    text = "g ({0}[4, 64] x) => ({0}[4, 64] y) {{ s = Sin(angles) y = Mul(x, s) }}"
    save(text.format("float"), "original.onnx", angles=angles.astype("float32"))
    ran = cli("model", save(text.format("float16"), angles=angles.astype("float16")), "--reference", "original.onnx")
    assert ran.status == 0, ran.out


@pytest.mark.parametrize(
    ("original", "converted"),
    [
        ("m = IsNaN(x) a = Where(m, zero, x) y = Tanh(a)", "y = Tanh(x)"),
        ("y = Tanh(x)", "m = IsNaN(x) a = Where(m, zero, x) y = Tanh(a)"),
        ("m = IsInf(x) a = Where(m, zero, x) y = Tanh(a)", "y = Tanh(x)"),
    ],
)
def test_a_copy_that_differs_only_on_special_values_fails(compare, original, converted):
    ran = compare(original, converted)
    assert ran.status == 1, ran.out


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(
    ("original", "converted", "shown_by"),
    [
        ("p = CumSum(mask, axis)", "s = Shape(mask) o = Expand(one, s) p = CumSum(o, axis)", "padded at the start"),
        ("n = ReduceMax(mask, last) p = Identity(n)", "p = Identity(one)", "with an empty row"),
    ],
)
def test_a_copy_that_differs_only_on_an_unusual_mask_fails(cli, original, converted, shown_by, given):
    head, weights = "g (float[4, 16] x, float[4, 16] mask) => (float[4, 16] y)", {**WEIGHTS, "axis": np.int64(1)}
    tail = "q = Sub(p, mask) r = Mul(q, mask) y = Add(x, r)" if "CumSum" in original else "y = Mul(x, p)"
    save(f"{head} {{ {original} {tail} }}", "original.onnx", **weights)
    save(f"{head} {{ {converted} {tail} }}", **weights)
    np.savez("inputs.npz", x=normal(4, 16), mask=np.ones((4, 16), "float32"))
    ran = cli("model", "model.onnx", "--reference", "original.onnx", *(["--inputs", "inputs.npz"] if given else []))
    assert ran.status == 1, ran.out
    assert shown_by in ran.out


def test_a_mask_that_is_padded_at_the_start_gets_an_empty_row_and_no_other_input_changes():
    inputs = {"mask": np.array([[0, 0, 1, 1], [0, 1, 1, 1]]), "token_type_ids": np.zeros((2, 4), int)}
    others = dict(masks_beside(inputs))
    assert list(others) == ["mask padded at the start", "mask with a hole", "mask with an empty row"]
    assert others["mask with a hole"]["mask"].tolist() == [[0, 0, 1, 1], [1, 0, 1, 1]]
    assert others["mask with an empty row"]["mask"].tolist() == [[0, 0, 1, 1], [0, 0, 0, 0]]


def test_a_test_for_nan_that_nothing_reads_any_more_is_lost(cli):
    ports, zero = "g (float[8, 8] x) => (int64[8, 8] y)", np.float32(0)
    save(ports + "{ p = Exp(x) n = IsNaN(p) g = Where(n, zero, p) y = Cast<to=7>(g) }", "original.onnx", zero=zero)
    save(ports + "{ p = Exp(x) n = IsNaN(p) y = Cast<to=7>(p) }", "copy.onnx")
    ran = cli("model", "copy.onnx", "--reference", "original.onnx")
    assert ran.status == 1, ran.out
    assert "node g (Where) is missing" in ran.out


def test_a_resize_does_not_excuse_a_nan_that_the_backend_loses_elsewhere(cli, faulty):
    faulty("np.nan_to_num(y)")
    ports = "g (float[1, 1, 4, 4] x, float[1, 1, 4, 4] z) => (float[1, 1, 4, 4] y, float[1, 1, 8, 8] w)"
    resize, scales = 'w = Resize<mode="linear">(z, "", scales)', np.float32([1, 1, 2, 2])
    save(f"{ports} {{ t = Tanh(x) y = Add(t, t) {resize} }}", "original.onnx", scales=scales)
    save(f"{ports} {{ t = Tanh(x) y = Mul(t, two) {resize} }}", "copy.onnx", scales=scales, two=np.float32(2))
    assert cli("model", "copy.onnx", "--reference", "original.onnx").status == 0
    ran = cli("model", "copy.onnx", "--reference", "original.onnx", "-b", "faulty")
    assert ran.status == 1, ran.out
    assert "should be NaN" in ran.out
