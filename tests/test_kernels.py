"""`opdiff.check`: what it tries, the contract, and what it says."""

import copy
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import tiled_kernels as tiled
import torch
from kernel_corpus import normal
from torch.nn import functional

import opdiff
from opdiff.inputs.for_calls.axes import resized, sizes_in
from opdiff.inputs.for_calls.sample import Arguments

X = normal((20, 24))
SMALL = {"without": "sizes"}


def double(x):
    return 2 * x


def parts(results):
    return {result.check_id.part for result in results}


def patterns(report):
    return {pattern for result in report.failures for pattern in result.patterns or ()}


def symptoms(report):
    return {symptom for result in report.failures for symptom in result.symptoms}


@pytest.mark.slow
def test_sizes_go_past_a_tile_and_the_failure_is_cut_down():
    def one_block(x):
        y = torch.empty_like(x)
        y[:, :128] = 2 * x[:, :128]
        return y

    report = opdiff.check(double, one_block, inputs=X)
    assert patterns(report) == {"unwritten"}
    assert "smallest   x=[1, 129]" in str(report)
    assert "passes at  x.shape[-1] = 128" in str(report)
    assert "x.shape[-2] = 73856" in report.notes[-1]
    assert len(str(report).splitlines()) < 20


@pytest.mark.slow
def test_an_attention_that_writes_nan_from_query_19_on_fails():
    def kernel(q, k, v, mask, is_causal, scale):
        y = tiled.flash_attention(q, k, v, mask, is_causal, scale)
        y[:, :, 19:] = torch.nan
        return y

    assert "tiles.normal" in parts(opdiff.check("attention", kernel, without=["late-positions", "layouts"]).failures)


def attention(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)


@pytest.mark.parametrize(
    ("reference", "shapes", "together"),
    [
        (torch.matmul, [(16, 16), (16, 16)], ["a-2", "a-1 b-2", "b-1"]),
        (
            attention,
            [(1, 8, 16, 16), (1, 2, 16, 16), (1, 2, 16, 16)],
            ["a-2 b-2 c-2", "a-1 b-1 c-1", "a-3", "b-3 c-3", "a-4 b-4 c-4"],
        ),
        (
            attention,
            [(2, 4, 1, 8), (2, 4, 16, 8), (2, 4, 16, 8)],
            ["b-2 c-2", "a-1 b-1 c-1", "a-3 b-3 c-3", "a-4 b-4 c-4"],
        ),
        (functional.conv2d, [(2, 5, 9, 11), (7, 5, 3, 3)], ["a-1", "a-2", "b-4", "a-3 b-3", "a-4"]),
        (lambda x, cos: x * cos.repeat(1, 2), [(10, 32), (10, 16)], ["a-1 b-1", "a-2 b-2"]),
        (
            lambda x, packed, scales: x @ (packed.repeat(1, 2) * scales.repeat_interleave(32, 1)).T,
            [(6, 128), (40, 64), (40, 4)],
            ["a-1 b-1 c-1", "b-2 c-2", "a-2"],
        ),
    ],
)
def test_the_axes_that_belong_together_are_found(reference, shapes, together):
    def is_defined(arguments):
        try:
            reference(*arguments.unpacked()[0])
        except RuntimeError:
            return False
        return True

    sizes, fixed = sizes_in(Arguments.of(dict(zip("abc", normal(*shapes))), {}), is_defined)
    assert [" ".join(f"{axis.argument}{axis.index}" for axis in size.axes) for size in sizes] == together
    assert fixed == []


def test_integers_stay_valid_when_a_size_changes():
    arguments = Arguments.of(
        {"x": torch.zeros(3, 40), "lengths": torch.tensor([40, 1, 20]), "at": torch.arange(40)}, {}
    )
    size = sizes_in(arguments, lambda one: one.values["x"].shape[1] == len(one.values["at"]))[0][0]
    assert resized(arguments, size, 10).values["lengths"].tolist() == [10, 1, 5]
    assert resized(arguments, size, 400).values["lengths"].tolist() == [400, 10, 200]
    assert resized(arguments, size, 400).values["at"].tolist() == list(range(400))


@pytest.mark.parametrize(
    ("given", "longer"), [([0, 3, 8, 20], [0, 30, 80, 200]), ([3, 8, 20], [30, 80, 200]), ([3, 12, 5], [30, 120, 50])]
)
def test_packed_sequences_grow_with_their_borders(given, longer):
    arguments = Arguments.of({"x": torch.zeros(20, 4, 16), "cuts": torch.tensor(given), "max_length": 12}, {})
    packed, *others = sizes_in(arguments, lambda _: True)[0]
    assert list(map(str, others)) == ["x.shape[-1]", "x.shape[-2]"]
    assert resized(arguments, packed, 200).values["cuts"].tolist() == longer
    assert resized(arguments, packed, 200).values["max_length"] == 120
    assert resized(arguments, packed, 2) is None


@pytest.mark.slow
def test_indices_reach_the_end_of_a_table_that_grows():
    def kernel(ids, table):
        return table[ids.short().long()]

    inputs = (torch.tensor([[990, 3, 500], [7, 41, 880]]), *normal((1000, 16)))
    assert "value" in symptoms(opdiff.check(functional.embedding, kernel, inputs=inputs, without="layouts"))


def test_lengths_are_tried_on_a_pages_border_and_indices_at_zero():
    def summed(x, lengths):
        return (x * (torch.arange(x.shape[1]) < lengths[:, None])).sum(1)

    def loses_a_full_page(x, lengths):
        return summed(x, lengths - 16 * (lengths % 16 == 0))

    def skips_row_zero(ids, table):
        return table[ids] * (ids != 0)[:, None]

    paged = opdiff.check(summed, loses_a_full_page, inputs=(*normal((3, 80)), torch.tensor([70, 9, 37])), **SMALL)
    looked_up = opdiff.check(functional.embedding, skips_row_zero, inputs=(torch.tensor([9, 3, 17]), *X), **SMALL)
    assert parts(paged.failures) == {"given.round-integers"}
    assert parts(looked_up.failures) == {"given.round-integers"}


def test_a_mask_may_hide_a_whole_tile():
    def reference(x, mask):
        return x.masked_fill(~mask, -torch.inf).logsumexp(-1)

    def by_tiles(x, mask):
        tiles = x.masked_fill(~mask, -torch.inf).split(16, -1)
        peaks = [tile.amax(-1, keepdim=True) for tile in tiles]
        sums = [peak + (tile - peak).exp().sum(-1, keepdim=True).log() for tile, peak in zip(tiles, peaks)]
        return torch.cat(sums, -1).logsumexp(-1)

    mask = (torch.arange(32) % 3 > 0).expand(20, 32)
    report = opdiff.check(reference, by_tiles, inputs=(*normal((20, 32)), mask), **SMALL)
    assert parts(report.failures) == {"given.late-mask"}


@pytest.mark.parametrize(
    ("reference", "other", "built_in"),
    [(torch.tril, 4, 4), (torch.add, 0.0, 0.0), (lambda x, rows: x[rows], torch.tensor([7, 2, 4, 1]), [7, 2, 4, 1])],
)
def test_a_second_call_changes_integers_and_zeros(reference, other, built_in):
    report = opdiff.check(reference, lambda x, _: reference(x, built_in), inputs=(*X, other), **SMALL)
    assert "stale" in patterns(report)


def test_an_argument_that_the_reference_ignores_keeps_its_value():
    def kernel(x, block):
        assert block == 64
        return 2 * x

    assert opdiff.check(lambda x, block: 2 * x, kernel, inputs=(*X, 64), **SMALL)


def test_an_example_keeps_its_order_in_memory_and_takes_sees_it():
    def kernel(a, b):
        assert b.stride(0) == 1
        return a @ b

    a, b = normal((8, 32), (16, 32))
    report = opdiff.check(torch.matmul, kernel, inputs=(a, b.T), takes=lambda a, b: b.stride(0) == 1, **SMALL)
    assert report.passed, report
    assert "given.sliced-input1" in parts(report.checks)


@pytest.mark.slow
def test_a_kernel_of_one_width_still_gets_every_class_and_layout():
    def kernel(x):
        if x.shape[1] != 4096:
            raise NotImplementedError
        return 2 * x.as_strided(x.shape, (4096, 1)).clamp(-100, 100)

    report = opdiff.check(double, kernel, inputs=normal((300, 4096)))
    assert {"given.large", "given.transposed-x"} <= {part.replace("input0", "x") for part in parts(report.failures)}


def test_the_users_own_shapes_are_tried():
    def kernel(x, dim=-1):
        return x.softmax(dim) * (x.shape[-1] != 777)

    for subject, inputs in (("softmax", None), (lambda x: x.softmax(-1), X)):
        assert opdiff.check(subject, kernel, inputs=inputs, **SMALL)
        assert "value" in symptoms(opdiff.check(subject, kernel, inputs=inputs, shapes={"x": (3, 777)}, **SMALL))


def test_each_layout_is_tried_and_can_be_declined():
    def kernel(x):
        return 2 * x.as_strided(x.shape, (x.shape[1], 1), 0)

    kinds = {"shifted", "strided", "transposed", "sliced", "broadcast"}
    report = opdiff.check(double, kernel, inputs=X, **SMALL)
    assert parts(report.failures) == {f"given.{kind}-x" for kind in kinds}
    assert patterns(report) == {"layout"}
    declined = opdiff.check(double, kernel, inputs=X, without=["sizes", *kinds])
    assert declined.passed
    assert "left out 5 checks" in str(declined)


def test_a_write_beside_an_input_is_found():
    def kernel(x):
        if x.storage_offset():
            x.as_strided((1,), (1,), x.storage_offset() - 1).zero_()
        return 2 * x

    assert "the memory around x" in str(opdiff.check(double, kernel, inputs=X, **SMALL))
    in_place = opdiff.check(double, lambda x: x.copy_(kernel(x)), inputs=X, overwrites="x", **SMALL)
    assert "the memory around x" in str(in_place)


def test_an_input_may_change_only_if_that_is_declared_or_the_reference_changes_it():
    def in_place(x):
        return x.mul_(2)

    assert symptoms(opdiff.check(double, in_place, inputs=X, **SMALL)) == {"input-changed"}
    assert opdiff.check(double, in_place, inputs=X, overwrites="x", **SMALL)
    assert opdiff.check(in_place, in_place, inputs=X, **SMALL)
    assert "changed x" in str(opdiff.check(in_place, double, inputs=X, **SMALL))
    assert torch.equal(X[0], normal((20, 24))[0])


def test_a_shared_buffer_and_a_cache_are_found():
    assert "overwritten" in symptoms(opdiff.check(double, tiled.shared_output(double), inputs=X, **SMALL))
    reference, inputs = tiled.cached_weight(None), normal((20, 24), (24,))
    report = opdiff.check(reference, tiled.cached_weight("cache by address"), inputs=inputs, **SMALL)
    assert parts(report.failures) == {"given.other-weight"}
    assert patterns(report) == {"stale"}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_truncation_is_a_bias_and_rounding_is_none(dtype):
    assert opdiff.check(functional.gelu, tiled.gelu, dtype, inputs=X, **SMALL)
    truncating = partial(tiled.gelu, bug="truncates")
    by_reference = opdiff.check(functional.gelu, truncating, dtype, inputs=normal((64, 64)), **SMALL)
    as_the_op = opdiff.check("gelu", truncating, dtype, where={"approximate": "none"}, without="erf-many-rows")
    assert "as truncation leaves them" in str(by_reference)
    assert "as truncation leaves them" in str(as_the_op)


def test_the_same_bits_are_asked_for_only_on_request():
    calls = iter(range(10**6))

    def unsteady(x):
        return (2 * x).nextafter(x * (3 if next(calls) % 2 else 2))

    def by_batch(x):
        return (2 * x).nextafter(x * (3 if len(x) > 4 else 2))

    both = {"repeatable": True, "batch_invariant": True, "inputs": X, **SMALL}
    assert opdiff.check(double, unsteady, inputs=X, **SMALL)
    assert opdiff.check(double, double, **both)
    assert "given.repeated" in parts(opdiff.check(double, unsteady, **both).failures)
    assert parts(opdiff.check(double, by_batch, **both).failures) == {"given.batches"}
    assert not opdiff.check(torch.sum, torch.sum, **both).judged


def test_not_implemented_is_unsupported_and_another_exception_shows_its_line():
    def kernel(x, refusal):
        if not x.is_contiguous():
            raise refusal("strides")
        return 2 * x

    report = opdiff.check(double, partial(kernel, refusal=NotImplementedError), inputs=X, **SMALL)
    assert report.passed
    assert "4 unsupported" in str(report)
    raising = opdiff.check(double, partial(kernel, refusal=ValueError), inputs=X, **SMALL)
    assert 'in kernel: raise refusal("strides")' in str(raising)
    assert not opdiff.check(double, lambda x: kernel(x.T, NotImplementedError), inputs=X, without=["sizes"]).passed


def test_sizes_are_rounded_up_to_those_that_the_kernel_takes():
    seen = set()

    def kernel(x):
        seen.add(x.shape[1])
        return 2 * x

    report = opdiff.check(
        double, kernel, inputs=normal((4, 32)), takes=lambda x: x.shape[1] % 32 == 0 and len(x) < 200, isolate=False
    )
    assert report.passed
    assert {64, 160, 2208} <= seen
    assert not any(length % 32 for length in seen)
    assert "refused by takes" in str(report)


@pytest.mark.slow
def test_a_failure_names_the_arithmetic_or_the_corner_that_it_fits():
    tf32 = partial(
        opdiff.check, torch.matmul, partial(tiled.matmul, bug="tf32"), inputs=normal((20, 64), (64, 24)), **SMALL
    )
    assert "it would pass with arithmetic='tf32'" in str(tf32())
    assert tf32(arithmetic="tf32")
    other_corner = partial(tiled.flash_attention, corner="bottom-right")
    corner = partial(opdiff.check, "attention", other_corner, without=["late-positions", "many-keys", "layouts"])
    assert "it would pass with causal='bottom-right'" in str(corner())
    assert corner(causal="bottom-right")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"without": "transpose"}, "did you mean 'transposed'"),
        ({"overwrites": "y"}, "unknown tensor 'y'"),
        ({"arithmetic": "tf23"}, "did you mean 'tf32'"),
        ({"shapes": [(3, 4)]}, "dictionaries"),
        ({"shapes": {"x": 3}}, "dictionaries"),
        ({"without": "x"}, "unknown name in without"),
        ({"shapes": {"x": (3,)}}, "x has 2 axes"),
        ({"name": "a/b"}, "only letters"),
        ({"inputs": None}, "needs the arguments"),
        ({"inputs": (1.0,)}, "holds no tensor"),
        ({"causal": "bottom-right"}, "for the op attention"),
    ],
)
def test_a_mistake_in_the_call_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        opdiff.check(double, double, **{"inputs": X, **options})


def test_a_kernel_has_its_own_name_in_both_files(project, cli):
    def off(x):
        return 2.001 * x

    check = partial(opdiff.check, double, off, inputs=X, **SMALL)
    check().save(json="run.json", html="run.html")
    assert json.loads(Path("run.json").read_text())["checks"][0]["id"] == "double/given.examples/float32/user:off"
    project("tolerances.yaml", "overrides: [{op: double, backend: 'user:off', rtol: 1e-3}]")
    assert check()
    assert not check(name="other")
    assert cli("list", "relu").status == 0
    project("tolerances.yaml", "overrides: []")
    assert cli("accept", "run.json").status == 0
    assert check()
    assert not opdiff.check(double, lambda x: 2.1 * x, inputs=X, name="off", **SMALL)


@pytest.mark.parametrize(
    ("body", "options"), [("2 * x.as_strided(x.shape, (x.shape[1], 1))", {}), ("x + x.detach()", {"grad": True})]
)
@pytest.mark.slow
def test_the_reproduction_needs_only_the_kernel(project, monkeypatch, body, options):
    module = project(f"mine{len(options)}.py", f"def kernel(x):\n    return {body}\n")
    monkeypatch.syspath_prepend(".")
    opdiff.check(double, __import__(module.stem).kernel, inputs=X, **options, **SMALL).save(repro="out")
    script = [sys.executable, "-B", "out/repro.py"]
    ran = subprocess.run(script, capture_output=True, text=True)
    assert ran.stdout.endswith("WRONG\n"), ran.stderr
    assert "opdiff" not in Path("out/repro.py").read_text()
    project(module.name, "def kernel(x):\n    return 2 * x  # mended\n")
    assert subprocess.run(script, capture_output=True).returncode == 0


def test_every_inputs_gradient_is_checked():
    def reference(x, weight, bias):
        return functional.layer_norm(x, x.shape[-1:], weight, bias)

    def check(bug, inputs, **options):
        return opdiff.check(
            reference, lambda *tensors: tiled.LayerNorm.apply(*tensors, bug), inputs=inputs, grad=True, **options
        )

    x, weight, bias = normal((20, 24), (24,), (24,))
    assert check(None, (x, weight, bias), **SMALL)
    assert "gradient of bias" in str(check("no bias gradient", (x, weight, bias), **SMALL))
    assert check("no bias gradient", (x, weight, bias), without=["sizes", "gradient:bias"])
    assert check("no bias gradient", (x.requires_grad_(), weight, bias), **SMALL)
    assert "given.transposed-upstream" in parts(
        check("ignores the gradient's strides", (x, weight, bias), **SMALL).failures
    )


def test_with_gradients_an_update_in_place_is_still_compared():
    def reference(x, total):
        total.add_(x.detach())
        return 2 * x

    check = partial(opdiff.check, reference, inputs=normal((20, 24), (20, 24)), grad=True, **SMALL)
    assert check(reference)
    assert "the gradient of total is not checked" in str(check(reference))
    assert "changed total" in str(check(lambda x, total: 2 * x))


def test_a_backward_pass_may_reuse_its_upstream_gradient_if_it_says_so():
    class InPlace(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, upstream: upstream.mul_(2))

    check = partial(opdiff.check, double, InPlace.apply, inputs=X, grad=True, without=["sizes", "broadcast"])
    assert symptoms(check()) == {"input-changed"}
    assert check(overwrites="upstream")


def test_a_wrong_gradient_of_the_reference_itself_is_found():
    class Halved(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, upstream: upstream)

    check = partial(opdiff.check, Halved.apply, Halved.apply, inputs=X, grad=True)
    assert parts(check(**SMALL).failures) == {"finite-differences"}
    assert check(without=["sizes", "finite-differences"])


def test_modules_share_their_weights_and_are_left_as_they_were():
    class NoBias(torch.nn.LayerNorm):
        def forward(self, x):
            return functional.layer_norm(x.float(), x.shape[-1:], self.weight.float()).to(x.dtype)

    reference = torch.nn.LayerNorm(24)
    without_bias = opdiff.check(reference, NoBias(24), "bfloat16", inputs=X, **SMALL)
    assert symptoms(without_bias) == {"value"}  # though its example's bias is zero
    assert opdiff.check(torch.nn.Linear(24, 8), torch.nn.Linear(24, 8), inputs=X, **SMALL).failures
    linear = torch.nn.Linear(24, 8)
    assert opdiff.check(linear, copy.deepcopy(linear), "bfloat16", inputs=X, grad=True, **SMALL)
    assert opdiff.check(
        reference, lambda x: tiled.layer_norm(x, reference.weight, reference.bias), "half", inputs=X, **SMALL
    )
    assert reference.weight.dtype == torch.float32


def test_special_values_are_tried_on_request():
    def kernel(x):
        return 2 * x.nan_to_num(0.0, torch.inf, -torch.inf)

    assert opdiff.check(double, kernel, inputs=X, **SMALL)
    assert symptoms(opdiff.check(double, kernel, inputs=X, special_values=True, **SMALL)) == {"lost-nan"}


def test_positions_restart_and_tokens_crowd_into_one_expert():
    def rotated(x, positions):
        return x * positions[:, None].float().cos()

    def counts_on(x, positions):
        return rotated(x, positions[0] + torch.arange(len(x)))

    def routed(x, experts):
        return x * (experts + 1).sum(1, keepdim=True)

    def drops_past_a_capacity(x, experts):
        return routed(x, experts) * (experts.flatten().bincount().max() < len(x))

    restarted = opdiff.check(rotated, counts_on, inputs=(*X, torch.arange(20)), without=["sizes", "layouts"])
    experts = 3 * torch.arange(40).view(20, 2) % 8
    crowded = opdiff.check(routed, drops_past_a_capacity, inputs=(*X, experts), without=["sizes", "layouts"])
    assert parts(restarted.failures) == {"given.restarted-positions"}
    assert parts(crowded.failures) == {"given.same-rows"}


def test_the_op_attention_gets_an_additive_mask():
    def kernel(q, k, v, mask, is_causal, scale):
        is_additive = mask is not None and mask.dtype is not torch.bool
        return tiled.flash_attention(q, k, v, mask / 2 if is_additive else mask, is_causal, scale)

    report = opdiff.check("attention", kernel, without=["sizes", "layouts", "state"])
    assert "additive-mask.normal" in parts(report.failures)


@pytest.mark.parametrize("unique", [torch.unique, torch.unique_consecutive])
def test_noise_does_not_split_the_ties_of_unique(unique):
    x = torch.tensor([1.0, 2, 2, 3, 1, 5])
    report = opdiff.check(lambda x: unique(x), lambda x: 1.0001 * unique(x), "float32", inputs=(x,), without=["sizes"])
    assert report.checks[0].verdict == "mismatch", report


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("ulps", "passes"), [(0, True), (2.5, False), (-2.5, False)])
def test_a_loss_that_is_a_few_ulps_off_on_every_input_fails(dtype, ulps, passes):
    def kernel(logits, labels):
        loss = torch.nn.functional.cross_entropy(logits.float(), labels)
        return (loss * (1 + ulps * torch.finfo(dtype).eps)).to(dtype)

    def reference(logits, labels):
        return torch.nn.functional.cross_entropy(logits, labels)

    report = opdiff.check(reference, kernel, inputs=(X[0].to(dtype), torch.arange(20)), **SMALL)
    assert report.passed == passes, report


@pytest.mark.slow
def test_misaligned_inputs_come_last_since_they_can_end_a_cuda_context():
    is_shifted = ["shifted" in check.id for check in opdiff.check(double, double, inputs=X).checks]
    assert any(is_shifted)
    assert is_shifted == sorted(is_shifted)
