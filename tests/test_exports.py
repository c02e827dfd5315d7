"""An ONNX export against the torch model that it came from."""

import ctypes
from pathlib import Path

import pytest
import torch
from onnx_text import change_weight

import opdiff
from opdiff.core.errors import UsageError

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("project")]
X = torch.linspace(0.1, 2, 24).view(3, 8)


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def traced(model, inputs, **options):
    module = model if isinstance(model, torch.nn.Module) else Calling(model)
    torch.onnx.export(module, inputs, "net.onnx", dynamo=False, **options)
    return "net.onnx"


def layers():
    torch.manual_seed(0)
    block = [torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.LayerNorm(8), torch.nn.Linear(8, 8), torch.nn.Softmax(-1)]
    return torch.nn.Sequential(*block).eval()


ROWS = {"input_names": ["x"], "dynamic_axes": {"x": {0: "rows"}}}


def test_an_honest_export_passes_on_other_values_and_sizes():
    model = layers()
    report = opdiff.model(traced(model, (X,), **ROWS), X, reference=model)
    assert report.passed, report
    assert "5 sets" in str(report)


def test_a_changed_weight_is_named_with_the_module_that_it_came_from():
    model = layers()
    change_weight(traced(model, (X,)), "3.weight", lambda weight: weight.T.copy())
    culprit = opdiff.model("net.onnx", X, reference=model).culprits[0]
    assert (culprit.node, culprit.stage, culprit.origin.module) == ("/3/Gemm", "export", "3")


@pytest.mark.parametrize(
    ("function", "shown_by"),
    [
        (lambda x: x.exp() if x.min() > -50 else x.sin(), "negative values"),
        (lambda x: x / x.abs().max().item(), "other values"),
        (lambda x: x.sum(0) / len(x), "x [6, 8]"),
        (lambda x: x.view(int(x.shape[0]), 2, 4).sum(1), "x [6, 8]"),
        (lambda x: x.exp() if x.shape[0] <= 16 else x.sin(), "x [264, 8]"),
    ],
    ids=["branch", "constant", "size", "shape", "branch on a size"],
)
def test_what_tracing_bakes_in_shows_on_a_later_call(function, shown_by):
    def model(x):
        return function(x)

    report = opdiff.model(traced(model, (X,), **ROWS), X, reference=model)
    assert report.culprits[0].stage == "export", report
    assert shown_by in str(report).splitlines()[-1]


@pytest.mark.parametrize(
    ("right", "wrong", "integers"),
    [
        (lambda x, mask: (x * mask).sum(1) / mask.sum(1), lambda x, mask: (x * mask).mean(1), torch.ones(3, 8).long()),
        (lambda x, n: x[:, : int(n)].sum(1), lambda x, n: x[:, :6].sum(1), torch.tensor(6)),
    ],
    ids=["mask", "length"],
)
def test_integers_get_other_values(right, wrong, integers):
    report = opdiff.model(traced(wrong, (X, integers)), (X, integers), reference=right)
    assert report.culprits[0].stage == "export", report


def test_a_formula_that_is_equal_only_on_paper_fails():
    report = opdiff.model(traced(lambda x: x.exp() - 1, (X / 1e4,)), X / 1e4, reference=lambda x: x.expm1())
    assert "its formula loses precision" in str(report)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.nn.functional.max_pool2d(x.view(1, 2, 3, 4).sin(), 2, return_indices=True),
        lambda x: x[x > 1].sum() / x[x > 1].shape[0],
        lambda x: torch.nn.functional.interpolate(x[None, None], size=(1, 2), mode="bilinear"),
        lambda x: x.long() * 0.5,
        lambda x: (x.sin(), x.cos(), x.exp(), x.tanh()),
    ],
    ids=["indices of a pool", "a shape from the data", "a resize", "a cast", "numbered outputs"],
)
def test_an_honest_export_of_an_awkward_op_passes(function):
    report = opdiff.model(traced(function, (X,)), X, reference=function)
    assert report.passed, report


def test_a_number_that_became_an_input_gets_other_values():
    inputs = (X, 2.5)
    assert opdiff.model(traced(torch.mul, inputs), inputs, reference=lambda x, gain: x * gain)
    baked = traced(lambda x, gain: x * float(gain) + 0 * gain, inputs)
    assert "gain=7.5" in str(opdiff.model(baked, inputs, reference=lambda x, gain: x * gain))


def test_a_reference_in_training_mode_is_named():
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(8))
    report = opdiff.model(traced(model, (X,)), X, reference=model.train())
    assert not report.passed
    assert "left in training mode: 0" in str(report)


def test_inputs_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match=r"takes x \(float32 \[3, 8\]\), which does not fit"):
        opdiff.model(traced(torch.relu, (X,), input_names=["x"]), X[:2], reference=torch.relu)


def test_torchs_own_exporter_takes_a_model_to_an_onnx_backend():
    pytest.importorskip("onnxscript")

    def updating(x, total):
        total.add_(x.sum(0))
        return layers_(x)

    layers_ = layers().requires_grad_(False)
    report = opdiff.model(updating, (X, torch.ones(8)), backend="onnxruntime")
    assert report.passed, report
    assert "output values: 32 judged" in str(report)


class Attention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (torch.nn.Linear(8, 8) for _ in range(3))

    def forward(self, x):
        query, key, value = self.query(x), self.key(x), self.value(x)
        return (9 * query @ key.t()).softmax(-1) @ value


def test_a_wrong_projection_is_named_though_later_ones_still_agree():
    torch.manual_seed(0)
    model, x = Attention().eval(), torch.randn(5, 8)
    change_weight(traced(model, (x,)), "query.weight", lambda _: torch.randn(8, 8).numpy())
    first = opdiff.model("net.onnx", x, reference=model).culprits[0]
    assert (first.node, first.origin.module) == ("/query/Gemm", "query")


@pytest.mark.parametrize(("exported", "passes"), [(torch.nn.functional.relu6, True), (torch.relu, False)])
def test_a_classifier_that_returns_its_class_is_probed(exported, passes):
    def classifier(activation):
        return lambda x: (activation(x / 4) * 2, (activation(x / 4) * 2).argmax(-1))

    report = opdiff.model(traced(classifier(exported), (X,)), X, reference=classifier(torch.nn.functional.relu6))
    assert report.passed == passes, report


@pytest.mark.parametrize(("names", "passes"), [(["a", "b"], True), (["b", "a"], False), (["b", "other"], False)])
def test_outputs_are_paired_by_name(names, passes):
    export = traced(lambda x: (x.sin(), x.cos()), (X,), output_names=names)
    report = opdiff.model(export, X, reference=lambda x: {"b": x.cos(), "a": x.sin()})
    assert report.passed == passes, report


class Cache:
    def __init__(self, keys):
        self.keys, self.window = keys, 128


def test_an_export_may_lack_a_cache_and_is_held_to_one_that_it_has():
    def model(x):
        return x.sin(), Cache(x.cos())

    report = opdiff.model(traced(torch.sin, (X,)), X, reference=model)
    assert report.passed, report
    assert "the export has no output for keys" in str(report)
    assert opdiff.model(traced(lambda x: (x.sin(), x.exp()), (X,)), X, reference=model).culprits


def attention(hide):
    return lambda x, mask: hide(x.sin(), mask).softmax(-1).nan_to_num(0.0) * x


@pytest.mark.parametrize(
    ("right", "wrong", "shown_by"),
    [
        (lambda x, mask: x.nan_to_num(0.0).tanh() * mask, lambda x, mask: x.tanh() * mask, "the class nan"),
        (
            lambda x, mask: x * (mask.cumsum(-1) - 1) * mask,
            lambda x, mask: x * torch.arange(8) * mask,
            "padded at the start",
        ),
        (
            attention(lambda x, mask: x.masked_fill(mask == 0, -torch.inf)),
            attention(lambda x, mask: x + (1 - mask) * -1e4),
            "with an empty row",
        ),
        (
            attention(lambda x, mask: x.masked_fill(mask == 0, -torch.inf)),
            attention(lambda x, mask: x + (1 - mask) * torch.finfo(x.dtype).min),
            "with an empty row",
        ),
    ],
    ids=["nan", "left padding", "empty row", "empty row under the lowest number"],
)
def test_an_export_that_differs_only_on_rare_inputs_fails(right, wrong, shown_by):
    inputs = X, torch.ones(3, 8).long()
    reference = lambda x, attention_mask: right(x, attention_mask)  # noqa: E731
    honest = opdiff.model(traced(right, inputs), inputs, reference=reference)
    assert honest.passed, honest
    report = opdiff.model(traced(wrong, inputs), inputs, reference=reference)
    assert report.culprits, report
    assert shown_by in str(report)


@pytest.mark.parametrize("order", [lambda x: x.topk(3)[1], lambda x: x.argsort(-1)], ids=["top-k", "sort"])
@pytest.mark.parametrize(("exported", "passes"), [(torch.nn.functional.relu6, True), (torch.relu, False)])
def test_a_model_that_uses_the_indices_of_a_ranking_is_probed(order, exported, passes):
    def router(activation):
        return lambda x: activation(x / 4).gather(-1, order(x.round()))

    report = opdiff.model(traced(router(exported), (X,)), X, reference=router(torch.nn.functional.relu6))
    assert report.passed == passes, report


def test_a_probe_on_which_the_reference_may_branch_otherwise_is_no_pass():
    def branching(activation):
        return lambda x: activation(x / 400) * (2 if x.abs().sum() > 0 else 1)

    reference = branching(torch.nn.functional.relu6)
    assert opdiff.model(traced(reference, (X,)), X, reference=reference).passed
    report = opdiff.model(traced(branching(torch.relu), (X,)), X, reference=reference)
    assert not report.passed
    assert "the reference may take another path" in str(report)


def test_an_export_that_keeps_both_branches_passes():
    pytest.importorskip("onnxscript")

    def model(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    torch.onnx.export(Calling(model), (X,), "net.onnx", dynamo=True)
    report = opdiff.model("net.onnx", X, reference=lambda x: x.sin() if x.sum() > 0 else x.cos())
    assert report.passed, report


KEPT = torch.arange(8) < 5


@pytest.mark.parametrize(
    ("model", "exported"),
    [
        (lambda x: x.tanh(), lambda x: torch.where(x.isnan(), 0.0, x).tanh()),
        (lambda x: torch.where(KEPT, x.tanh(), 0.0), lambda x: x.tanh() * KEPT),
        (lambda x: x.tanh() * KEPT, lambda x: torch.where(KEPT, x.tanh(), 0.0)),
        (lambda x: torch.where(KEPT, x, 0.0).sum(-1), lambda x: (x * KEPT).sum(-1)),
    ],
    ids=["an added guard", "a mask that leaks", "a mask that no longer leaks", "a mask that leaks into a sum"],
)
def test_an_export_that_differs_only_in_where_it_gives_nan_fails(model, exported):
    assert opdiff.model(traced(model, (X,)), X, reference=model).passed
    report = opdiff.model(traced(exported, (X,)), X, reference=model)
    assert not report.passed
    assert "values of the class nan" in str(report)


@pytest.mark.parametrize("guard", [torch.nan_to_num, lambda p: torch.where(p != p, 0.0, p)])
def test_a_guard_that_is_lost_before_a_product_is_found(guard):
    def guarded(x):
        return (guard(x.softmax(-1)) * (x > 0)) @ x.T

    assert opdiff.model(traced(guarded, (X,)), X, reference=guarded).passed
    assert not opdiff.model(traced(lambda x: (x.softmax(-1) * (x > 0)) @ x.T, (X,)), X, reference=guarded).passed


def test_a_masked_sum_that_becomes_a_product_leaks_nan():
    def pooled(x, mask):
        return torch.where(mask[..., None] > 0, x.tanh(), 0.0).sum(1, keepdim=True)

    inputs = (torch.linspace(-1, 1, 96).view(2, 6, 8), (torch.arange(6) < torch.tensor([[6], [3]])).float())
    assert opdiff.model(traced(pooled, inputs), inputs, reference=pooled).passed
    report = opdiff.model(
        traced(lambda x, mask: (mask[:, None] > 0).float() @ x.tanh(), inputs), inputs, reference=pooled
    )
    assert not report.passed
    assert "values of the class nan" in str(report)


@pytest.mark.parametrize("weights", [lambda x: KEPT * x[:1].sigmoid(), lambda x: KEPT[None].float()])
def test_a_mask_that_is_lost_before_a_product_with_zeros_in_its_place_leaks_nan(weights):
    def masked(x, values):
        return weights(x) @ torch.where(KEPT[:, None], values, 0.0)

    inputs = (X, torch.linspace(-1, 1, 32).view(8, 4))
    assert opdiff.model(traced(masked, inputs), inputs, reference=masked).passed
    assert not opdiff.model(traced(lambda x, values: weights(x) @ values, inputs), inputs, reference=masked).passed


def with_a_nan(x):
    return x.index_put((torch.tensor(1), torch.tensor(3)), torch.tensor(torch.nan))


def test_an_answer_that_onnx_leaves_to_the_runtime_is_held_against_the_original():
    def model(x):
        return x.sign()

    on_numbers = opdiff.model(traced(model, (X,), input_names=["x"], output_names=["y"]), X, reference=model)
    assert on_numbers.passed, on_numbers
    assert "y has 1 NaN, and 0 in the reference: the format leaves the result of /Sign (Sign)" in str(on_numbers)
    on_a_nan = opdiff.model("net.onnx", with_a_nan(X), reference=model)
    assert not on_a_nan.passed
    assert on_a_nan.culprits[0].op == "Sign"
    assert "y[1, 3] is nan, and 0 in the reference" in str(on_a_nan)


def test_an_answer_that_the_original_leaves_open_too_is_no_finding():
    traced(lambda x: x.sign(), (X,))
    assert opdiff.model("net.onnx", with_a_nan(X), reference="net.onnx").passed


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_nan_in_a_resized_image_reaches_only_its_neighbours(mode, aligned):
    def model(x):
        return torch.nn.functional.interpolate(x[None, None], size=(13, 15), mode=mode, align_corners=aligned)

    image = with_a_nan(torch.linspace(0, 1, 56).view(7, 8))
    assert opdiff.model(traced(model, (image,)), image).passed


def test_a_nan_that_is_lost_in_a_part_of_a_rewritten_pooling_is_found():
    def model(x):
        return torch.nn.functional.avg_pool1d(x, 2)

    def exported(x):
        pairs = torch.where(KEPT & x.isnan(), 0.0, x).view(3, 4, 2)
        return pairs @ torch.full((2,), 0.5)

    report = opdiff.model(traced(exported, (X,)), X, reference=model)
    assert not report.passed
    assert "values of the class nan" in str(report)


def test_a_pooling_that_becomes_a_dense_product_leaks_nan():
    pairs = torch.eye(4).repeat_interleave(2, 0) / 2
    report = opdiff.model(traced(lambda x: x @ pairs, (X,)), X, reference=lambda x: torch.avg_pool1d(x, 2))
    assert not report.passed
    assert "values of the class nan" in str(report)


def test_an_infinity_that_is_dropped_before_a_resize_is_found():
    def model(x):
        return torch.nn.functional.interpolate(x[None, None], scale_factor=2.0, mode="bilinear")

    image = X.index_put((torch.tensor(1), torch.tensor(3)), torch.tensor(torch.inf))
    Path(traced(model, (X,))).rename("original.onnx")
    assert opdiff.model("original.onnx", image).passed
    traced(lambda x: model(torch.where(x.isinf(), 0.0, x)), (X,))
    assert not opdiff.model("net.onnx", image, reference="original.onnx").passed
    assert "values of the class inf" in str(opdiff.model("net.onnx", X, reference=model))


@pytest.mark.parametrize("last", [torch.sign, torch.Tensor.long])
def test_a_guard_that_is_lost_before_an_op_without_a_rule_for_nan_is_found(last):
    def guarded(x):
        return last(torch.where(x.isnan(), 0.0, x - 1))

    assert opdiff.model(traced(guarded, (X,)), X, reference=guarded).passed
    report = opdiff.model(traced(lambda x: last(x - 1), (X,)), X, reference=guarded)
    assert not report.passed
    assert report.culprits[0].op in ("Sign", "Cast")


def test_an_honest_export_of_causal_attention_over_few_keys_passes():
    def model(x):
        heads = x[None, None]
        return torch.nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)

    report = opdiff.model(traced(model, (X,)), X, reference=model)
    assert report.passed, report


def test_a_nan_that_leaks_into_other_rows_is_found():
    weight = torch.linspace(-1, 1, 64).view(8, 8)
    report = opdiff.model(traced(lambda x: x @ weight + 0 * x.sum(), (X,)), X, reference=lambda x: x @ weight)
    assert not report.passed
    assert report.culprits[0].op == "Add"


ATTEND = torch.nn.functional.scaled_dot_product_attention
HEADS = tuple(torch.linspace(-start, 2, 320).sin().view(1, 2, 20, 8) for start in (1, 5, 9))
LONG_ROWS = (torch.linspace(-2, 2, 192).sin().view(3, 64),)
LARGEST = torch.finfo(torch.float32).max


def without_nan(x):
    return torch.where(x.isnan(), 0.0, x)


def scores(q, k):
    return q @ k.transpose(-1, -2) / 8**0.5


def resized(x):
    return torch.nn.functional.interpolate(x, scale_factor=2.0, mode="bilinear")


@pytest.mark.parametrize(
    ("model", "exported", "inputs"),
    [
        (lambda x: x.softmax(-1), lambda x: (x - x.max()).softmax(-1), LONG_ROWS),
        (ATTEND, lambda q, k, v: (scores(q, k) - scores(q, k).max()).softmax(-1) @ v, HEADS),
        (ATTEND, lambda q, k, v: (scores(q, k) - scores(q, k).amax((2, 3), True)).softmax(-1) @ v, HEADS),
        (resized, lambda x: resized(x) + 0 * x.sum(), HEADS[:1]),
        (ATTEND, lambda q, k, v: ATTEND(without_nan(q), k, v), HEADS),
        (ATTEND, lambda q, k, v: without_nan(ATTEND(q, k, v)), HEADS),
        (
            lambda q, k, v: scores(q, k).softmax(-1) @ v,
            lambda q, k, v: without_nan(scores(q, k).softmax(-1)) @ v,
            HEADS,
        ),
        (lambda x: 2 * x, lambda x: (2 * x).clamp(-LARGEST, LARGEST), LONG_ROWS),
        (lambda x: (2 * x).clamp(-LARGEST, LARGEST), lambda x: 2 * x, LONG_ROWS),
        (torch.relu, lambda x: x * (x > 0), LONG_ROWS),
        (lambda x: x.logsumexp(-1), lambda x: (x - x.amax(-1, True)).exp().sum(-1).log() + x.amax(-1), LONG_ROWS),
    ],
    ids=[
        "a maximum of all rows",
        "a maximum of all heads",
        "a maximum of one head",
        "a leak into other planes",
        "a guard before attention",
        "a guard after attention",
        "a guard after a plain softmax",
        "an added clip",
        "a lost clip",
        "zero times infinity",
        "an empty row less its maximum",
    ],
)
def test_an_export_that_treats_one_special_value_otherwise_fails(model, exported, inputs):
    assert opdiff.model(traced(model, inputs), inputs, reference=model).passed
    report = opdiff.model(traced(exported, inputs), inputs, reference=model)
    assert not report.passed
    assert "the model's inputs do not show it" in str(report)


def test_where_onnx_ranks_a_nan_is_left_to_the_runtime():
    traced(lambda x: x.topk(3), (X,))
    report = opdiff.model("net.onnx", with_a_nan(X), backend="openvino")
    assert report.passed, report


def test_an_infinity_that_the_export_makes_finite_is_found_on_the_users_inputs():
    image = X.index_put((torch.tensor(1), torch.tensor(3)), torch.tensor(torch.inf))
    exported = traced(lambda x: x.clamp(0, LARGEST), (X,))
    assert not opdiff.model(exported, image, reference=torch.relu).passed


def test_a_node_that_only_the_oracle_fails_on_is_not_blamed_on_the_export():
    def model(x):
        return torch.stft(x, 4, 2, window=torch.ones(4), return_complex=False)

    report = opdiff.model(traced(model, (X,)), X, reference=model)
    assert not report.culprits, report
    assert not report.passed


def test_a_softer_mask_than_the_originals_is_found_on_an_empty_row():
    def attended(lowest):
        def model(x, mask):
            heads, added = x[:, None], (1 - mask[:, None, None]) * lowest
            return torch.nn.functional.scaled_dot_product_attention(heads, heads, heads, added)

        return model

    inputs, model = (torch.linspace(-2, 2, 64).sin().view(2, 8, 4), torch.ones(2, 8, dtype=torch.long)), attended(-3e38)
    assert opdiff.model(traced(model, inputs), inputs, reference=model).passed
    report = opdiff.model(traced(attended(-1e4), inputs), inputs, reference=model)
    assert not report.passed
    assert "with an empty row" in str(report)


def test_a_model_that_hooks_itself_on_its_first_call_is_left_as_it_was():
    class Hooking(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = torch.nn.Tanh()

        def forward(self, x):
            if not hasattr(self, "is_hooked"):
                self.is_hooked = self.inner.register_forward_hook(lambda module, inputs, y: 2 * y)
            return self.inner(x)

    model = Hooking()
    assert opdiff.model(traced(Hooking(), (X,)), X, reference=model).passed
    torch.testing.assert_close(model(X), 2 * X.tanh())


@pytest.mark.parametrize(
    "model",
    [
        lambda q, k, v: ATTEND(q, k, v, is_causal=True),
        lambda q, k, v: torch.nn.functional.interpolate(q + k + v, scale_factor=(1.0, 2.0), mode="bilinear"),
        lambda q, k, v: torch.nn.functional.max_pool2d(q + k + v, 2, return_indices=True),
        lambda q, k, v: torch.nn.functional.grid_sample(q + k, v[..., :2], align_corners=False),
    ],
    ids=["causal attention", "a resize of one axis", "the indices of a pool", "a sampled grid"],
)
def test_an_honest_export_passes_where_a_special_value_has_no_one_result(model):
    report = opdiff.model(traced(model, HEADS), HEADS, reference=model)
    assert report.passed, report


def test_a_program_that_replaces_nan_after_a_softmax_is_not_attention():
    guarded = Calling(lambda q, k, v: scores(q, k).softmax(-1).nan_to_num() @ v)
    torch.export.save(torch.export.export(guarded, HEADS), "net.pt2")
    assert opdiff.model("net.pt2", HEADS, reference=Calling(ATTEND)).culprits


@pytest.mark.parametrize(
    ("model", "exported"),
    [
        (torch.nn.functional.logsigmoid, lambda x: x.sigmoid().log()),
        (torch.nn.functional.softplus, lambda x: (1 + x.exp()).log()),
        (lambda x: x.softmax(-1), lambda x: x.exp() / x.exp().sum(-1, keepdim=True)),
    ],
    ids=["log sigmoid", "softplus", "softmax"],
)
def test_a_formula_whose_exponential_overflows_is_a_change(model, exported):
    report = opdiff.model(traced(exported, (X,)), X, reference=model)
    assert [culprit.kind for culprit in report.culprits] == ["graph"], report
    assert "the model's inputs do not show it" in str(report)


def test_the_exporters_guard_in_attention_is_a_change_only_if_it_hides_an_inputs_nan():
    def attention(q, k, v):
        return ATTEND(q, k, v, torch.ones(20, 20).tril().bool())

    def self_attention(x):
        return attention(x, x, x @ torch.linspace(-1, 1, 64).view(8, 8))

    report = opdiff.model(traced(attention, HEADS), HEADS, reference=attention)
    assert [culprit.op for culprit in report.culprits] == ["Where"], report
    report = opdiff.model(traced(self_attention, HEADS[:1]), HEADS[:1], reference=self_attention)
    assert report.passed, report


def test_a_guard_that_is_added_before_an_arg_max_is_a_change():
    def model(x):
        return x.argmax(-1)

    assert opdiff.model(traced(model, (X,)), X, reference=model).passed
    assert opdiff.model(traced(lambda x: model(without_nan(x)), (X,)), X, reference=model).culprits


def test_a_finite_mask_in_the_place_of_an_infinite_one_differs_on_an_empty_row():
    def hidden_by(number):
        return lambda x, mask: x.masked_fill(mask, number).softmax(-1)

    inputs, model = (X, ~KEPT.repeat(3, 1)), hidden_by(-torch.inf)
    assert opdiff.model(traced(model, inputs), inputs, reference=model).passed
    report = opdiff.model(traced(hidden_by(-LARGEST), inputs), inputs, reference=model)
    assert not report.passed
    assert "with an empty row" in str(report)


def test_a_last_layer_may_have_a_bias_of_zeros():
    layer, x = torch.nn.Linear(8, 3), X[None].repeat(2, 1, 1).sin()
    torch.nn.init.zeros_(layer.bias)
    report = opdiff.model(traced(layer, (x,)), x, reference=layer)
    assert report.passed, report


def test_a_runtime_that_takes_another_of_onnxs_answers_than_the_original_is_said_to():
    pool, image = torch.nn.AvgPool2d(3, 2, 1, ceil_mode=True), HEADS[0][:, :, :8]
    report = opdiff.model(traced(pool, (image,), opset_version=19), image, reference=pool, backend="openvino")
    assert not report.passed
    assert "is left to the runtime" in str(report)


def test_an_honest_export_of_a_spectrogram_passes():
    def model(x):
        return torch.stft(x, 32, 16, window=torch.hann_window(32, dtype=x.dtype), return_complex=True).abs()

    report = opdiff.model(Calling(model), LONG_ROWS, backend="onnxruntime")
    assert report.passed, report


def test_an_output_that_is_masked_by_infinity_may_not_become_finite():
    def hidden_by(number):
        return lambda x: x.masked_fill(~KEPT, number)

    model = hidden_by(-torch.inf)
    assert opdiff.model(traced(model, (X,)), X, reference=model).passed
    report = opdiff.model(traced(hidden_by(-LARGEST), (X,)), X, reference=model)
    assert not report.passed
    assert "and -inf in the reference" in str(report)


def zeroed_by_an_extension(tensor):
    ctypes.memset(tensor.untyped_storage().data_ptr(), 0, 8)
    return tensor


@pytest.mark.parametrize(
    "model",
    [
        lambda x: zeroed_by_an_extension(x * 2) + 1,
        lambda x: zeroed_by_an_extension(x) * 2 + 1,
        lambda x: x * 2 + zeroed_by_an_extension(torch.ones(8)),
    ],
    ids=["a result", "an input", "a constant"],
)
def test_an_export_that_lacks_what_an_extension_writes_is_no_pass(model):
    with pytest.raises(UsageError, match="code outside torch changes"):
        opdiff.model(traced(lambda x: x * 2 + 1, (X,)), X, reference=Calling(model))
