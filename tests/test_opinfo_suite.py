"""PyTorch's OpInfo samples as a suite."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from opdiff.config import tolerances
from opdiff.config.yaml_file import BUNDLED
from opdiff.core.exact import Exact
from opdiff.ops.suites import opinfo_samples, torch_leeway
from opdiff.worker.borrowed_calls import GradientCall, Place, TorchCall

LIMITS = tolerances.load([BUNDLED / "tolerances.yaml"]).limits.kernels

pytestmark = pytest.mark.slow  # OpInfo takes seconds to import, in the parent and in each worker
OPINFO = ("--suite", "opinfo")
SPOILT = """
    import torch
    from opdiff.backends.torch import Eager, Torch

    class Spoilt(Torch):
        name = "spoilt"

        def build(self, model, options):
            right = self.eager(model)

            def wrong(*inputs):
                first, *others = right.function(*inputs)
                return CHANGE

            return Eager(wrong, right.dtype, right.device)
"""


@pytest.fixture
def spoilt_torch(project):
    """Writes a backend that is torch, but returns an expression of its outputs `first` and `others`."""
    return lambda change: project("backends/spoilt.py", SPOILT.replace("CHANGE", change))


def verdicts_by_op(ran):
    verdicts = {}
    for check in ran.checks.values():
        verdicts.setdefault(check["op"], set()).add(check["verdict"])
    return verdicts


def test_ops_whose_errors_go_by_a_norm_or_by_their_dtype_raise_no_alarm(cli):
    ops = ["linalg.inv", "fft.rfft2", "nan_to_num", "native_batch_norm", "max_unpool2d", "topk", "polar", "sgn", "half"]
    ran = cli("run", *ops, *OPINFO, "-d", "float32", "--no-known-issues")
    assert ran.status == 0, ran.out
    assert [op for op, verdicts in verdicts_by_op(ran).items() if "pass" not in verdicts] == []


def test_an_error_of_a_thousandth_is_caught_in_values_and_in_gradients(cli, spoilt_torch):
    spoilt_torch("(first * 1.001, *others)")
    ran = cli("run", "cumsum", "softmax", "linalg.inv", "atan2", "conv1d", *OPINFO, "-b", "spoilt", "-d", "float32")
    ordinary = {name: check for name, check in ran.checks.items() if ".normal/" in name and check["elements"] > 4}
    assert any("-grad." in name for name in ordinary)
    assert {name for name, check in ordinary.items() if check["verdict"] != "mismatch"} == set()


def test_indices_that_name_other_values_are_a_wrong_selection(cli, spoilt_torch):
    spoilt_torch("(first, others[0].flip(-1))")
    ran = cli("run", "topk/opinfo-*.normal/float32/spoilt")
    assert ["selection"] in [check["symptoms"] for check in ran.checks.values()]


def test_eager_torch_is_not_compared_with_itself_on_integers(cli):
    on_torch = cli("list", "--checks", "add", *OPINFO, "-d", "int64")
    assert on_torch.status == 0
    assert on_torch.out.strip() == ""
    assert cli("list", "--checks", "add", *OPINFO, "-d", "int64", "-b", "inductor").out.strip()


def test_a_sample_that_the_suite_passes_over_runs_by_its_id(cli):
    usual = {name.split("/")[1].partition(".")[0] for name in cli("list", "--checks", "addmm", *OPINFO).out.split()}
    number = next(number for number in range(100) if f"opinfo-{number}" not in usual)
    assert cli("run", f"addmm/opinfo-{number}.examples/float32/torch").verdicts == {"pass"}


def test_the_chosen_samples_have_every_kind_of_value():
    x = torch.ones(3, 4)
    settings = [(None, False), (None, False), (2, False), (None, True), (3, True)]
    features = {
        number: opinfo_samples.features_of({0: x, "divisor": divisor, "ceil": ceil}, [x])
        for number, (divisor, ceil) in enumerate(settings)
    }
    covered, chosen = set(), []
    for number in opinfo_samples.most_telling_first(features, covered):
        covered.update(features[number])
        chosen.append(number)
    assert chosen == [0, 4]


@pytest.mark.parametrize(("factor", "is_corrected"), [(2.0, False), (1.0, True)])
def test_a_wrong_formula_of_autograds_is_replaced_by_finite_differences(factor, is_corrected):
    x, upstream = torch.tensor([1.0, -3.0]), torch.ones(2)
    call = GradientCall(TorchCall(torch.square, (Place(0),), {}), (0,), (0,))
    (exact,) = torch_leeway.with_true_gradients(call, [x, upstream], [Exact(factor * x.double().numpy())], LIMITS)
    np.testing.assert_allclose(exact.value, [2, -6], rtol=1e-6)
    assert bool(exact.caveat) == is_corrected


def test_a_kink_is_not_taken_for_a_wrong_formula():
    call = GradientCall(TorchCall(torch.relu, (Place(0),), {}), (0,), (0,))
    (exact,) = torch_leeway.with_true_gradients(call, [torch.zeros(3), torch.ones(3)], [Exact(np.zeros(3))], LIMITS)
    assert not exact.caveat


def test_it_finds_that_the_exporter_drops_the_divisor_of_avg_pool2d(cli):
    ran = cli("run", "avg_pool2d", "tanh", *OPINFO, "-b", "onnxruntime", "-d", "float32", "--no-known-issues")
    assert [(finding["ops"], finding["pattern"]) for finding in ran.data["findings"]] == [
        (["nn.functional.avg_pool2d"], "export")
    ]
    assert verdicts_by_op(ran)["tanh"] == {"pass"}


def test_inductor_gets_values_and_gradients(cli):
    ran = cli("run", "sigmoid", *OPINFO, "-b", "inductor", "-d", "float32")
    assert ran.verdicts == {"pass"}, ran.out
    assert any("-grad." in name for name in ran.checks)


def test_a_sample_of_zeros_does_not_stand_for_one_with_values(cli):
    ran = cli("run", "nonzero", *OPINFO, "-b", "torch", "-d", "float32")
    assert max(check["elements"] for check in ran.checks.values()) > 100


def test_a_slow_backend_gets_more_samples_of_an_op_that_is_named(cli):
    named = cli("list", "--checks", "cumsum", *OPINFO, "-b", "inductor").out.split()
    in_a_glob = cli("list", "--checks", "cumsum*", *OPINFO, "-b", "inductor").out.split()
    assert in_a_glob
    assert set(in_a_glob) < set(named)


@pytest.mark.simulator
def test_executorch_takes_an_empty_tensor(cli):
    pytest.importorskip("executorch")
    assert cli("run", "exp/opinfo-1/float32/executorch").verdicts == {"pass"}


def test_a_solver_whose_results_overflow_is_not_judged(cli):
    ran = cli("run", "cholesky_solve/opinfo-7-longer.normal/float32/torch", "--seed", "1")
    assert ran.verdicts == {"not-judged"}, ran.out


def test_backends_that_share_an_export_both_state_the_exporters_version(cli):
    ran = cli("run", "tanh/opinfo-0-longer.normal/float32", "-b", "onnxruntime", "-b", "openvino")
    assert len(ran.checks) == 2
    assert all("onnxscript" in check["versions"] for check in ran.checks.values())


@pytest.mark.parametrize(("change", "status"), [("inputs[0].isnan(), 7", 0), ("inputs[0].abs() < 1, 7", 1)])
def test_a_cast_to_integers_is_open_only_where_the_float_does_not_fit(cli, spoilt_torch, change, status):
    spoilt_torch(f"[first.masked_fill({change})]")
    ran = cli("run", "long/*.nan/float32", *OPINFO, "-b", "spoilt")
    assert ran.status == status, ran.out


@pytest.mark.parametrize(("change", "status"), [("first", 0), ("first * 1.001", 1)])
def test_an_op_that_turns_integers_into_floats_has_the_allowance_of_its_float_kernel(cli, spoilt_torch, change, status):
    spoilt_torch(f"[{change}]")
    ran = cli("run", "special.bessel_y0/*/int64", *OPINFO, "-b", "spoilt")
    assert ran.status == status, ran.out


@pytest.mark.slow
def test_importing_the_table_leaves_torchs_switches_free():
    code = "import torch, opdiff.ops.suites.opinfo_table; assert not torch.backends.flags_frozen()"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
