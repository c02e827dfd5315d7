"""tolerances.yaml and known-issues.yaml, as users write them."""

import numpy as np
import pytest
from ruamel.yaml import YAML

import opdiff
from opdiff.config import yaml_file
from opdiff.core.errors import UsageError
from opdiff.ops.settings import Settings

RUN = ("run", "double", "-b", "onnxruntime", "-d", "float32")
SLIGHTLY_OFF = "double.onnx(lambda op, x: op.Mul(x, 2.002))"


@pytest.mark.parametrize(
    "text",
    [
        b"dtypes:\n  float16: {rtol: 1e-5}\n",
        b"dtypes:\r\n  fp16:\r\n    rtol: 0.00001\r\noverrides: []\r\n",
        b"\xef\xbb\xbfdtypes:\n  half: {rtol: 1E-5}\noverrides:\n",
        b"---\nformat: 1\ndtypes:\n  Float16: {rtol: '1e-5'}  # tighter\n",
        "dtypes:\n  torch.float16: {rtol: 1.e-5}\n".encode("utf-16"),
        b"overrides:\n- {op: [gelu, softmax], backend: 't*', dtype: FP16, rtol: 1e-5}",
        b"overrides:\n- &a {op: nms, rtol: 1e-5}\n- {<<: *a, op: gelu}",
    ],
)
def test_spellings_read_as_meant(project, text):
    project("tolerances.yaml", text)
    tolerance = Settings().tolerances.find("gelu", "torch", "float16")
    assert (tolerance.atol, tolerance.rtol) == (6e-8, 1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dtype:\n  float16: {rtol: 1}", r":1: unknown key 'dtype'; did you mean 'dtypes'"),
        ("dtypes:\n  flaot16: {rtol: 1}", r":2: unknown dtype 'flaot16'; did you mean 'float16'"),
        ("dtypes:\n  float16:\n    rtoll: 1", r":3: unknown key 'rtoll'; did you mean 'rtol'"),
        ("dtypes:\n  float16: {rtol: -1e-3}", r":2: rtol must be finite and not negative"),
        ("dtypes:\n  float16: {rtol: .nan}", r":2: rtol must be finite"),
        ("dtypes:\n  float16: {rtol: nan}", r":2: rtol must be finite"),
        ("dtypes:\n  float16: {atol: .inf}", r":2: atol must be finite"),
        ("dtypes:\n  float16: {atol: true}", r":2: atol must be a number"),
        ("dtypes:\n  float16:\n    atol: 0,001", r":3: atol must be a number"),
        ("dtypes:\n  float16: {atol: 1}\n  half: {atol: 2}", r":3: half is float16, which already"),
        ("dtypes:\n  float16: {atol: 1, atol: 2}", r":2: not valid YAML.*duplicate"),
        ("dtypes:\n  int32: {atol: 1}", r":2: int32 always compares exactly"),
        ("dtypes:\n\tfloat16: {atol: 1}", r":2: not valid YAML"),
        ("overrides:\n- {op: gleu, atol: 1}", r":2: unknown op 'gleu'; did you mean 'gelu'"),
        ("overrides:\n- {backend: onxruntime, atol: 1}", r":2: unknown backend .*did you mean 'onnxruntime'"),
        ("overrides:\n- {backend: 'litert:kernel=reference', atol: 1}", r":2: .*did you mean 'kernels'"),
        ("overrides:\n- {op: [], atol: 1}", r":2: the list is empty"),
        ("overrides:\n- {op: gelu}", r":2: the entry sets none"),
        ("overrides:\n- op: *norm\n  atol: 1", r":2: not valid YAML.*quote a glob"),
        ("overrides:\n  op: gelu", r":1: expected a list"),
        ("unknown_op: {noisier_share: 10}", r":1: noisier_share may be 1 at most"),
        ("unknown_op: {largest_in_spreads: 0}", r":1: largest_in_spreads must be 1 at least"),
        ("format: 2", r":1: this opdiff reads format 1"),
        ("#" * 2**20 + "\n", " is larger than the limit"),
    ],
    ids=lambda value: value[:40],
)
def test_mistakes_are_refused_with_their_line(project, text, message):
    project("tolerances.yaml", text)
    with pytest.raises(UsageError, match="^tolerances.yaml" + message):
        _ = Settings().tolerances


def test_later_entries_and_files_win_term_by_term(project):
    project(
        "tolerances.yaml",
        "overrides:\n- {op: gelu, atol: 1, rtol: 2}\n- {backend: 'onnxruntime:optimizer=false', rtol: 3}",
    )
    find = Settings(tolerance_files=[project("more.yaml", "dtypes: {float32: {stol: 4}}")]).tolerances.find
    off, on = find("gelu", "onnxruntime:optimizer=off", "float32"), find("gelu", "onnxruntime", "float32")
    assert (off.atol, off.rtol, off.stol, on.rtol) == (1, 3, 4, 2)
    assert on.source == "more.yaml:1 (dtypes.float32) over tolerances.yaml:2 (override)"


def test_the_file_is_found_from_a_subfolder_of_a_project_only(project, tmp_path):
    project("tolerances.yaml", "dtypes: {float32: {atol: 1}}")
    below = project("tests/unit/empty", "").parent
    assert Settings(root=below).tolerances.find(None, None, "float32").atol < 1
    project("pyproject.toml", "")
    assert Settings(root=below).tolerances.find(None, None, "float32").atol == 1


def test_an_edit_changes_the_verdict_and_the_failure_names_the_entry(cli, project, double_case):
    double_case(SLIGHTLY_OFF)
    assert "from bundled tolerances.yaml:" in cli(*RUN).out
    project("tolerances.yaml", "overrides:\n- {op: double, rtol: 5e-4}\n- {op: 'conv9*', rtol: 1}")
    ran = cli(*RUN)
    assert ran.status == 1
    assert "from tolerances.yaml:2 (override)" in ran.out
    assert "tolerances.yaml:3: this override matches no check" in ran.out
    project("tolerances.yaml", "overrides:\n- {op: double, rtol: 2e-3}")
    assert cli(*RUN).status == 0


def test_a_project_can_take_away_the_slack_of_sums(project):
    terms = np.random.default_rng(0).standard_normal((32, 32, 4096), np.float32)
    one_by_one, exact = terms.cumsum(-1)[..., -1], terms.sum(-1, dtype=np.float64)
    opdiff.assert_close(one_by_one, exact)
    with pytest.raises(AssertionError, match="outside the tolerance"):
        opdiff.assert_close(one_by_one, exact, tolerances=project("strict.yaml", "unknown_op: {sum_ulps: 0}"))


def test_shipped_entries_give_their_reasons_and_all_apply(project):
    settings = Settings()
    assert all(entry.reason for entry in settings.tolerances.entries if entry.is_override)
    assert settings.notes() == []
    assert all({"input", "got", "right"} <= issue.example.keys() for issue in settings.known_issues)


def test_a_shipped_issue_is_named_without_the_folder_of_the_installation(project):
    files = {issue.where.partition(":")[0] for issue in Settings().known_issues}
    assert "bundled known-issues/torch.yaml" in files
    assert all(file.startswith("bundled ") for file in files)


def known(project, **changes):
    fields = {"name": "off", "cause": "c", "checks": "double/*/float32/onnxruntime", "verdict": "mismatch"}
    fields |= {"symptoms": "value", "versions": "{onnxruntime: '>=1'}", **changes}
    project("known-issues.yaml", "issues:\n- " + "\n  ".join(f"{k}: {v}" for k, v in fields.items() if v))


def test_a_known_issue_keeps_its_verdict_and_goes_stale(cli, project, double_case):
    double_case(SLIGHTLY_OFF)
    known(project)
    ran = cli(*RUN)
    assert (ran.status, ran.verdicts) == (0, {"mismatch"})
    assert {check["known_issue"] for check in ran.checks.values()} == {"off"}
    assert "stale" not in ran.out
    assert cli(*RUN, "--no-known-issues").status == 1
    double_case(name="fixed")
    known(project, checks="fixed/*/float32/onnxruntime")
    assert "known-issues.yaml:2: the known issue off is stale" in cli("run", "fixed", "-b", "onnxruntime").out


@pytest.mark.parametrize(
    "change",
    [
        {"symptoms": "nan"},
        {"verdict": "crash"},
        {"versions": "{onnxruntime: '<1'}"},
        {"versions": "{other: '>=1'}"},
        {"checks": "double/v.tiny/float32/onnxruntime"},
        {"at_most": "2"},
        {"message": "something else"},
        {"cpu_has": "[x86_64, aarch64]"},
    ],
    ids=str,
)
def test_a_known_issue_hides_nothing_else(cli, project, double_case, change):
    double_case(SLIGHTLY_OFF)
    known(project, **change)
    assert cli(*RUN).status == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"checks": "'*/*/*/onnxruntime'"}, "must name its ops"),
        ({"checks": "gleu/*/*/torch"}, "did you mean 'gelu'"),
        ({"symptoms": None}, "needs 'symptoms'"),
        ({"verdict": "error"}, "needs 'message'"),
        ({"versions": "{onnxruntime: 1.30}"}, "expected a version range"),
        ({"versions": None}, "'versions' is missing"),
    ],
)
def test_a_wide_or_misspelt_known_issue_is_refused(project, change, message):
    known(project, **change)
    with pytest.raises(UsageError, match=rf"known-issues.yaml:\d+: .*{message}"):
        _ = Settings().known_issues


@pytest.mark.parametrize("path", sorted(yaml_file.BUNDLED.glob("**/*.yaml")), ids=lambda path: path.name)
def test_the_fast_parser_takes_each_bundled_file_and_reads_it_alike(path):
    fast = YAML().constructor.construct_document(YAML(typ="safe").compose(path.read_bytes()))
    assert fast == YAML().load(path.read_bytes())
