"""From failed checks to a short, ranked report that states only tested causes."""

import json
import re
from pathlib import Path

import pytest
import torch
from saved_runs import check, save

import opdiff


def running_sum(terms, dtype):
    total = torch.zeros_like(terms[..., 0], dtype=dtype)
    for term in terms.unbind(-1):
        total = (total.float() + term.float()).to(dtype)
    return total


def products(a, b):
    a, b = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    return a.float().unsqueeze(-2) * b.float().mT.unsqueeze(-3)


def matmul_one_by_one(a, b):
    return running_sum(products(a, b), a.dtype).reshape((a.float() @ b.float()).shape)


def matmul_in_tiles(a, b):
    tiles = torch.stack([tile.sum(-1) for tile in products(a, b).split(16, -1)], -1)
    return running_sum(tiles, a.dtype).reshape((a.float() @ b.float()).shape)


def noisy_matmul(a, b):
    y = a.float() @ b.float()
    amplitude = y.abs().mean() * torch.finfo(a.dtype).eps * 3
    noise = amplitude * torch.cos(torch.arange(y.numel())).view(y.shape)
    return (y + noise).to(a.dtype)


def norm_with(statistics):
    def kernel(x, weight, bias, eps):
        mean, variance = statistics(x.float())
        return ((x.float() - mean) * torch.rsqrt(variance + eps) * weight.float() + bias.float()).to(x.dtype)

    return kernel


def one_pass(x):
    mean = x.mean(-1, keepdim=True)
    return mean, (x * x).mean(-1, keepdim=True) - mean * mean


def patterns_in(report):
    assert report.failures
    return {pattern for result in report.failures for pattern in result.patterns}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kernel", [matmul_one_by_one, matmul_in_tiles])
@pytest.mark.slow
def test_half_precision_sums_are_named_with_their_own_type(kernel, dtype):
    report = opdiff.check("matmul", kernel, dtype)
    assert re.search("sums are kept in half precision|fit arithmetic='reduced-sums'", repr(report))
    assert any(f"it adds up in {dtype}" in cause for result in report.failures for cause in result.causes)
    assert not any("computed in" in cause for result in report.failures for cause in result.causes)


@pytest.mark.slow
def test_noise_of_the_same_size_is_not_called_half_precision_sums():
    assert "half-sums" not in patterns_in(opdiff.check("matmul", noisy_matmul, "bfloat16"))


def test_a_sum_that_is_rounded_once_is_not_called_half_precision_sums():
    def softmax(x, dim):
        powers = (x - x.amax(dim, keepdim=True)).exp()
        return powers / powers.sum(dim, keepdim=True).half().float()

    found = patterns_in(opdiff.check("softmax", softmax))
    assert "narrowed" in found
    assert "half-sums" not in found


def from_sums(x):
    count, total = x.shape[-1], x.sum(-1, keepdim=True)
    return total / count, ((x * x).sum(-1, keepdim=True) - total * total / count) / count


def fused(x):
    mean = x.mean(-1, keepdim=True)
    return mean, ((x * x).mean(-1, keepdim=True).double() - mean.double() ** 2).float()


@pytest.mark.parametrize("statistics", [one_pass, from_sums, fused])
def test_a_variance_in_one_pass_is_named(statistics):
    assert "the variance is taken in one pass" in repr(opdiff.check("layer_norm", norm_with(statistics)))


@pytest.mark.parametrize(
    "statistics",
    [
        lambda x: (x.mean(-1, keepdim=True), x.var(-1, keepdim=True)),
        lambda x: (x.mean(-1, keepdim=True), x.var(-1, keepdim=True, correction=0) + 0.1),
        lambda x: (x.mean(-1, keepdim=True).half().float(), x.var(-1, keepdim=True, correction=0)),
        lambda x: (x.mean(-1, keepdim=True), (x - x.mean(-1, keepdim=True).half()).square().mean(-1, keepdim=True)),
        lambda x: (x.mean(-1, keepdim=True), x[..., :64].var(-1, keepdim=True, correction=0)),
    ],
    ids=["unbiased", "epsilon", "rounded mean", "around a rounded mean", "tail dropped"],
)
@pytest.mark.slow
def test_other_faults_of_a_norm_are_not_called_one_pass(statistics):
    assert "one-pass-variance" not in patterns_in(opdiff.check("layer_norm", norm_with(statistics)))


def test_one_cause_is_one_finding_across_ops_dtypes_and_inputs(cli, faulty):
    faulty("np.zeros_like(y)")
    ran = cli("run", "neg/*.{normal,wide}", "exp/*.{normal,tiny}", "-b", "faulty", "-d", "float32,float16")
    (finding,) = ran.data["findings"]
    assert finding["cause"] == "neg, exp: the output is all zeros"
    assert sorted(finding["checks"]) == sorted(ran.checks)


def mismatch(name, symptom="value", error=1.0):
    witnesses = [{"dtype": name.split("/")[2], "symptom": "value", "points": [[error, 1.0, 1.0]]}]
    return check(name, "mismatch", symptoms=[symptom], message="m", evidence={"firm": [], "witnesses": witnesses})


def test_findings_are_ranked_by_harm_and_the_report_stays_short(cli):
    ops = [f"op{n}" for n in range(300)]
    long_error = "Fail: " + "at a long path " * 60 + "no provider for Op{0} node named 'n_{0}'"
    checks = [
        *(check(f"{op}/v.normal/bfloat16/gpu", "error", message=long_error.format(op[2:])) for op in ops),
        *(check(f"{op}/v.normal/float64/gpu", "fallback", message="on the cpu") for op in ops),
        *(mismatch(f"{op}/v.nan/float32/gpu", "lost-nan") for op in ops),
        *(mismatch(f"{op}/v.normal/float16/gpu", error=0.004) for op in ops),
        mismatch("y_norm/v.offset/float32/gpu"),
        mismatch("z_sum/v.normal/float32/gpu"),
        mismatch("z_sum/v.huge/float32/gpu"),
    ]
    ran = cli("report", save("run.json", *checks))
    found = [(finding["harm"], len(finding["checks"])) for finding in ran.data["findings"]]
    assert found == [
        ("ordinary", 2),
        ("large", 1),
        ("precision", 300),
        ("special", 300),
        ("no-result", 300),
        ("fallback", 300),
    ]
    assert len(ran.out.splitlines()) < 50
    assert "no provider for Op0 node" in ran.out
    assert len(cli("report", "run.json", "--matrix").out.splitlines()) > 300


def test_hundreds_of_causes_still_fit_two_screens_with_the_errors_in_sight(cli):
    checks = [mismatch(f"op{n}/v.normal/float32/gpu") for n in range(400)]
    ran = cli("report", save("run.json", *checks, check("op/v.normal/float32/gpu", "crash", message="it died")))
    assert len(ran.out.splitlines()) < 60
    assert "it died" in ran.out


def test_the_end_of_a_long_error_is_kept(cli):
    message = "\n".join(["Traceback", *["a frame"] * 50, "x" * 3000 + " the reason"])
    assert "the reason" in cli("report", save("run.json", check("a/v/float32/gpu", "error", message=message))).out
    assert json.loads(Path("last-run.json").read_text())["checks"][0]["message"] == message
