"""Allowances that are derived from a torch function."""

import ctypes

import numpy as np
import pytest
import torch
from kernel_corpus import normal
from torch.nn import functional

import opdiff
from opdiff.graphs.aten import watching
from opdiff.graphs.aten.program import RecordingFault, Untraceable
from opdiff.graphs.aten.recording import record, record_as_run
from opdiff.oracle.aten.rerun import Rerun

X = normal((20, 24))
FLOATS = ["float32", "float16", "bfloat16"]


def check(reference, kernel, dtype="float32", inputs=X):
    return opdiff.check(reference, kernel, dtype, inputs=inputs, without=["sizes", "layouts", "state"])


def assert_mismatches(report):
    assert {result.verdict for result in report.failures} == {"mismatch"}, report


def in_float64(function):
    def kernel(*tensors):
        return function(*(tensor.double() for tensor in tensors)).to(tensors[0].dtype)

    return kernel


def twice_in_place(x):
    y = x.clone()
    y[:, :12].mul_(1.5).add_(1)
    return y.T.exp_().T.log_()


def branching(x):
    return x[x > 0].sum() + x if (x > 0).any() else x


REFERENCES = {
    "gelu": functional.gelu,
    "log_softmax": lambda x: x.log_softmax(-1),
    "norm": lambda x: functional.layer_norm(x, x.shape[-1:]),
    "norm of one value": lambda x: functional.layer_norm(x[..., None], [1])[..., 0] + x,
    "product": lambda x: x @ x.T,
    "mask": lambda x: (x + (1 - torch.ones_like(x).tril()) * torch.finfo(x.dtype).min).softmax(-1),
    "views in place": twice_in_place,
    "a branch and a shape from the data": branching,
    "complex": lambda x: torch.fft.fft(x.to(torch.promote_types(x.dtype, torch.float32))).real.to(x.dtype),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", REFERENCES)
@pytest.mark.slow
def test_the_exact_result_passes_and_one_that_is_slightly_off_fails(name, dtype):
    reference, factor = REFERENCES[name], 1 + max(1e-4, 16 * torch.finfo(getattr(torch, dtype)).eps)
    report = check(reference, in_float64(reference), dtype)
    assert report.passed, report
    assert_mismatches(check(reference, in_float64(lambda x: reference(x) * factor), dtype))


def test_the_references_own_casts_say_what_may_be_rounded():
    def rounded(x):
        return (3.1 * x).float().sub(1).to(x.dtype)

    def precise(x):
        return (3.1 * x.float()).sub(1).to(x.dtype)

    assert check(rounded, rounded, "bfloat16")
    assert check(rounded, precise, "bfloat16")
    assert_mismatches(check(precise, rounded, "bfloat16"))


def test_inputs_on_which_the_reference_overflows_are_left_out_and_counted():
    def in_half(x):
        return x * (x * x).mean(-1, keepdim=True).add(1).rsqrt()

    report = check(in_half, in_half, "float16")
    assert report.passed, report
    assert "where the reference, as it is written, overflows" in str(report)
    assert_mismatches(check(lambda x: in_half(x.float()).half(), in_half, "float16"))
    assert not check(in_half, in_half, "float16", inputs=(1000 * X[0],)).passed


def test_a_tie_may_be_broken_either_way_and_a_wrong_index_may_not():
    def last_of_equals(x):
        return x.shape[-1] - 1 - x.flip(-1).sort(descending=True, stable=True).indices[:, :2]

    assert check(lambda x: x.topk(2).indices, last_of_equals, "bfloat16")
    assert_mismatches(check(lambda x: x.topk(2).indices, lambda x: x.topk(3).indices[:, 1:], "bfloat16"))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_any_of_many_tied_indices_is_right_but_none_twice_and_no_other(dtype):
    def reference(x):
        return x.softmax(-1).topk(2).indices.to(dtype)

    def stable(x):
        return x.sort(descending=True, stable=True).indices[:, :2].to(dtype)

    def first_of_equals_twice(x):
        return torch.where(x.topk(2).values.diff() == 0, stable(x)[:, :1], stable(x))

    def zero_where_tied(x):
        return stable(x) * (x.topk(2).values.diff() != 0)

    wide = normal((131, 197))
    assert check(reference, stable, inputs=wide)
    assert_mismatches(check(reference, first_of_equals_twice, inputs=wide))
    assert_mismatches(check(reference, zero_where_tied, inputs=wide))


@pytest.mark.slow
def test_a_tie_may_send_a_token_to_another_expert():
    def routed(x, logits, pick):
        chosen, y = pick(logits), torch.zeros_like(x)
        for expert in range(logits.shape[1]):
            tokens, _ = torch.where(chosen == expert)
            y.index_add_(0, tokens, x[tokens] * (expert + 1))
        return y

    def reference(x, logits):
        return routed(x, logits, lambda scores: scores.topk(2).indices)

    def kernel(x, logits, first=0):
        return routed(x, logits, lambda scores: scores.argsort(descending=True, stable=True)[:, first : first + 2])

    inputs = normal((122, 4), (122, 8))
    report = check(reference, kernel, inputs=inputs)
    assert report.passed, report
    assert_mismatches(check(reference, lambda x, logits: kernel(x, logits, first=1), inputs=inputs))


def test_a_fault_of_the_recorder_is_not_blamed_on_the_reference(monkeypatch):
    monkeypatch.setattr("opdiff.graphs.aten.traits.terms_of", lambda *_: 1 / 0)
    with pytest.raises(RecordingFault):
        check(torch.exp, torch.exp)


def test_float8_is_rounded_as_the_reference_rounds_it():
    def quantized(x, top=448):
        return (x * (top / x.abs().amax().clamp(min=1e-6))).to(torch.float8_e4m3fn)

    assert check(quantized, quantized)
    assert_mismatches(check(quantized, lambda x: quantized(x, top=440)))


def test_an_allowance_that_zeros_would_pass_is_no_pass():
    def cancelling(x):
        return (x + 1e9 * x.abs()) - 1e9 * x.abs()

    assert not check(cancelling, torch.zeros_like).passed


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        (lambda x: torch.from_numpy(np.exp(x.numpy())), r"with numpy\(\)"),
        (lambda x: torch.tensor(x.tolist()), r"with tolist\(\)"),
        (lambda x: x / x.std().item(), r"as item\(\) does"),
        (torch.nn.Dropout(), "random numbers"),
        (lambda x: x.to_sparse().to_dense(), "sparse"),
        (lambda x: x @ x, "raises RuntimeError"),
    ],
)
def test_a_reference_that_cannot_be_traced_is_refused_with_the_reason(reference, reason):
    with pytest.raises(ValueError, match=reason):
        check(reference, torch.exp)


CASE = """
    import torch
    from opdiff import Case, Variant, inputs

    variant = Variant("v", a=inputs.tensor(9, 259), b=inputs.tensor(259, 7))
    product = Case("product", {reference}, [variant], [inputs.normal])
    product.torch(lambda torch, a, b: a @ b)
"""


def test_a_case_without_a_scale_gets_a_derived_allowance(project):
    project("cases/product.py", CASE.format(reference="torch.matmul"))
    options = {"without": ["layouts", "state"]}
    assert opdiff.check("product", lambda a, b: sum(a[:, [k]] * b[k] for k in range(259)), **options)
    assert_mismatches(opdiff.check("product", lambda a, b: 1.0001 * (a @ b), **options))


def test_a_case_that_cannot_be_traced_says_why_it_is_strict(project):
    project("cases/product.py", CASE.format(reference="lambda a, b: torch.from_numpy(a.numpy() @ b.numpy())"))
    assert opdiff.check("product", in_float64(torch.matmul))
    assert "it takes values out of torch" in str(opdiff.check("product", lambda a, b: 1.0001 * (a @ b)))


def row_by_row(x):
    y, state = torch.empty_like(x), torch.zeros_like(x[0])
    for index, row in enumerate(x):
        state.mul_(0.5).add_(row)
        y[index] = state
    return y


def copy_before_a_write(x):
    y = x * 2
    earlier, view = y.clone(), y[:5]
    y[:10] += 1
    return torch.cat([earlier, view, y])


def into_an_empty_result(x):
    return torch.mul(x, 3, out=x.new_empty(0))


def in_unsigned_integers(x):
    return x * (x > 0).to(torch.uint64).to(x.dtype)


def filled_with_a_number(x):
    return x * torch.empty_like(x).copy_(0.3)


def complex_from_columns(x):
    return torch.view_as_complex((x.reshape(-1, 2).T * 2).T.to(torch.promote_types(x.dtype, torch.float32))).real.to(x)


@pytest.mark.parametrize(
    "reference",
    [
        row_by_row,
        copy_before_a_write,
        into_an_empty_result,
        in_unsigned_integers,
        filled_with_a_number,
        complex_from_columns,
    ],
)
def test_a_reference_means_what_it_does_in_eager_mode(reference):
    report = check(reference, in_float64(reference), "float16")
    assert report.passed, report
    assert_mismatches(check(reference, lambda x: reference(x) * 1.02, "float16"))


def test_a_write_to_a_tensors_bits_is_followed():
    def without_its_sign(x):
        y = x.clone()
        y.view(torch.int16).bitwise_and_(0x7FFF)
        return y

    report = check(without_its_sign, torch.abs, "float16")
    assert report.passed, report
    assert_mismatches(check(without_its_sign, torch.clone, "float16"))


def test_indices_that_only_rounding_makes_equal_end_no_check():
    def binned(x):
        return torch.zeros(16).to(x).index_put(((x * 3).floor().long(),), x)

    assert not check(binned, lambda x: 2 * binned(x), inputs=(torch.tensor([1 / 3 + 1e-8, 0.1, 2.5]),)).passed


def test_floats_that_are_whole_for_being_large_are_not_added_exactly():
    large = (torch.rand((8, 2048), generator=torch.Generator().manual_seed(0)) + 1) * 1e9
    cancelling = torch.cat([large, -1.0001 * large.flip(1)], 1)

    def share_used(x):
        report = check(lambda x: x.sum(-1), in_float64(lambda x: 1.001 * x.sum(-1)), inputs=(x,))
        return next(result.used for result in report.checks if "examples" in result.id)

    assert share_used(cancelling) == pytest.approx(share_used(cancelling / 2**30), rel=0.1)


def adding_to_overlapping_views(x):
    y = x.clone()
    torch._foreach_add_([y[:3], y[2:]], 1.0)
    return y


def filling_an_expanded_view(x):
    row = x[0].clone()
    row.expand(3, -1).fill_(0.3)
    return x * row


def squeezing_two_axes(x):
    return (2 * x)[:, None, :, None].squeeze_((1, 3))


def with_lengths_in_a_tuple(x):
    scores = x.reshape(10, 2, 24).float().log_softmax(-1)
    return functional.ctc_loss(scores, torch.tensor([[1, 2, 3], [4, 5, 6]]), (10, 10), (3, 2))


def over_its_lengths(x):
    packed = torch.nn.utils.rnn.pack_padded_sequence(x[:, :2], torch.tensor([3, 2]))
    padded, lengths = torch.nn.utils.rnn.pad_packed_sequence(packed)
    return padded / lengths


@pytest.mark.parametrize(
    "reference",
    [
        adding_to_overlapping_views,
        filling_an_expanded_view,
        squeezing_two_axes,
        with_lengths_in_a_tuple,
        over_its_lengths,
    ],
)
def test_the_float64_run_gives_what_the_reference_gives(reference):
    program = record(lambda given: {"y": reference(given["x"])}, {"x": X[0]})
    torch.testing.assert_close(Rerun(program).outputs()["y"].float(), reference(*X))


def in_a_fresh_buffer(x):
    y = torch.zeros(x.shape, dtype=x.dtype)
    y[1] = x[0].sin()
    return y.index_add_(0, torch.tensor([0, 2]), x[:2].cos())


def partly_detached(x):
    return x * x.sin().detach().mul_(2)


@pytest.mark.parametrize("reference", [in_a_fresh_buffer, partly_detached])
def test_finite_differences_hold_constant_only_what_was_detached(reference):
    report = opdiff.check(reference, reference, inputs=X, grad=True, without=["sizes", "layouts", "state"])
    assert report.passed, report


def resized_by_a_call(shape):
    return torch.ones(shape, out=torch.empty(0))


@pytest.mark.parametrize("made", [torch.empty, torch.zeros, torch.ones, resized_by_a_call])
@pytest.mark.parametrize("is_used_first", [False, True])
def test_a_reference_whose_tensor_numpy_changes_is_refused(made, is_used_first):
    def reference(x):
        table = made(x.shape)
        if is_used_first:
            x = x + table.fill_(2)
        table.numpy()[1] = 1.5 if table.numpy()[1, 0] != 1.5 else 2.5
        return x + table

    with pytest.raises(Untraceable, match="code outside torch changes"):
        check(reference, torch.clone)


def test_a_write_through_another_tensor_on_the_same_array_is_refused():
    def reference(x):
        array = np.zeros(x.shape, np.float32)
        table = torch.from_numpy(array)
        torch.from_numpy(array).add_(x)
        return x + table

    with pytest.raises(Untraceable, match="code outside torch changes"):
        check(reference, torch.clone)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_loop_that_fills_its_result_slice_by_slice_goes_through_it_only_a_few_times(monkeypatch, axis):
    def filled(given):
        result = torch.empty_like(given["x"])
        for place, values in enumerate(given["x"].unbind(axis)):
            result.select(axis, place).copy_(values * 2)
        return {"y": result}

    x, sizes, fingerprint = torch.ones(40, 40, 1024), [], watching._fingerprint
    monkeypatch.setattr(watching, "_fingerprint", lambda data: sizes.append(len(data)) or fingerprint(data))
    record(filled, {"x": x})
    assert x.nbytes < sum(sizes) <= 20 * x.nbytes


@pytest.mark.parametrize("place", [0, 30622, 30623, 100_000, -1])
@pytest.mark.parametrize("part", [lambda y: y, lambda y: y.view(-1, 100)[:, 0]])
def test_one_changed_value_is_found_anywhere_in_a_large_tensor(place, part):
    def reference(given):
        y = given["x"].clone()
        part(y).add_(1)
        ctypes.memset(y.untyped_storage().data_ptr() + 4 * (place % len(y)), 0, 4)
        return {"y": y}

    with pytest.raises(Untraceable, match="code outside torch changes"):
        record(reference, {"x": torch.ones(200_000)})


def test_what_a_reference_leaves_unwritten_is_zeros():
    torch.full((64, 64), torch.nan)  # its memory is likely to be handed out again
    program = record(lambda given: {"y": torch.empty_like(given["x"])}, {"x": torch.full((64, 64), 3.0)})
    assert not program.as_written["y"].any()


def test_a_write_that_is_read_and_then_undone_is_refused():
    table = torch.zeros(X[0].shape)

    def reference(x):
        table.numpy()[0] = 5
        y = x + table
        table.numpy()[0] = 0
        return y

    with pytest.raises(Untraceable, match="code outside torch changes"):
        check(reference, torch.clone)


def test_an_array_may_change_after_its_last_use():
    def reference(x):
        array = np.ones(x.shape, np.float32)
        y = x + torch.from_numpy(array)
        array[0] = 5
        return y * torch.tensor(array)

    report = check(reference, reference)
    assert report.passed, report


def test_inference_mode_records_the_same_calls():
    model = torch.nn.Sequential(torch.nn.Linear(X[0].shape[1], 4), torch.nn.BatchNorm1d(4), torch.nn.RReLU().eval())

    def ops_under(mode):
        with mode():
            program = record(lambda given: {"y": model(given["x"])}, {"x": X[0]})
        return [call.op for call in program.calls if not call.op.is_view]

    assert ops_under(torch.inference_mode) == ops_under(torch.no_grad)
    assert not model[1].running_mean.any()


@pytest.mark.parametrize("before", [lambda y: y, lambda y: y.sum(), lambda y: y[2:].mul_(2)])
@pytest.mark.parametrize("after", [lambda y: y, lambda y: y.mul_(2), lambda y: y[2:].mul_(2)])
def test_a_reference_whose_result_an_extension_changes_is_refused(before, after):
    def reference(x):
        y = x.clone()
        before(y)
        ctypes.memset(y.untyped_storage().data_ptr(), 0, y[0].nbytes)
        return after(y)

    with pytest.raises(Untraceable, match="code outside torch changes"):
        check(reference, torch.clone)


def test_a_buffer_that_gets_other_memory_is_refused_and_put_back():
    mean = torch.zeros(4)

    def running(tensors):
        tensors["mean"].data = tensors["mean"].data + 1
        return {"y": 2 * tensors["mean"]}

    with pytest.raises(Untraceable, match="other memory"):
        record_as_run(lambda: running({"mean": mean}), {"mean": mean}, None)
    assert not mean.any()


def test_a_count_of_whole_numbers_is_exact_at_the_edges_of_its_range():
    def weighted(x, experts, kept=1.0):
        counts = torch.histc(experts.float(), 16, 0, 15)
        return x * torch.cat([counts[:-1], kept * counts[-1:]])

    options = {"inputs": (torch.linspace(1, 2, 64).view(4, 16), torch.arange(128) % 16), "without": "sizes"}
    assert opdiff.check(weighted, weighted, **options).passed
    assert not opdiff.check(weighted, lambda x, experts: weighted(x, experts, 0.0), **options).passed
