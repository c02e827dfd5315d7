"""The files in `stored/` are as two releases wrote or shipped them. Never write them again."""

import json
import shutil
from pathlib import Path

import pytest

from opdiff.ops.settings import Settings
from opdiff.reports import json_file
from opdiff.reports.migration import upgraded

STORED = Path(__file__).parent / "stored" / "format-1"
WITH_MORE_KEYS = STORED.with_name("format-1-more-keys")


def assert_holds(new, old, path="run"):
    """The new JSON has all that the old one has, and its objects may have more keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, path
            assert_holds(new[key], value, f"{path}.{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), path
        for index, (new_item, old_item) in enumerate(zip(new, old)):
            assert_holds(new_item, old_item, f"{path}[{index}]")
    elif ".causes[" in path:
        assert new.removesuffix(" (a guess)") == old, path
    elif not (path.endswith(".arithmetic") and old is None):
        assert new == old, path


@pytest.mark.parametrize("name", ["run.json", "against.json", "model.json"])
@pytest.mark.parametrize("folder", [STORED, WITH_MORE_KEYS], ids=lambda folder: folder.name)
def test_a_saved_run_opens_whole(cli, folder, name):
    ran = cli("report", folder / name, "--html", "page.html", "--junit", "junit.xml")
    assert_holds(ran.data, json.loads((folder / name).read_text()))


@pytest.mark.parametrize("name", ["run.json", "against.json"])
def test_a_second_migration_changes_nothing(name):
    checks = json_file.read(STORED / name).checks
    assert [upgraded(result) for result in checks] == checks


@pytest.mark.parametrize(("backend", "verdict"), [("torch", "pass"), ("torch-cuda:tf32=on", "mismatch")])
def test_a_saved_failure_is_judged_anew_only_if_its_arithmetic_is_known(cli, backend, verdict):
    run = json.loads((STORED / "run.json").read_text())
    check = next(one for one in run["checks"] if one["symptoms"] == ["value"] and one["dtype"] == "float32")
    check.update(id=check["id"].removesuffix(check["backend"]) + backend, backend=backend)
    Path("old.json").write_text(json.dumps({**run, "checks": [check]}))
    Path("tolerances.yaml").write_text("dtypes: {float32: {atol: 1000}}")
    assert cli("judge", "old.json").checks[check["id"]]["verdict"] == verdict


def test_a_saved_run_can_be_judged_and_accepted(cli):
    ran = cli("judge", STORED / "run.json")
    assert ran.status == 1
    assert ran.checks["nms/six-boxes/float32/litert"]["known_issue"] == "litert-nms-zero-padding"
    assert "the output is off by a constant factor" in ran.out
    assert cli("accept", STORED / "run.json").status == 0
    assert cli("judge", STORED / "run.json").status == 0


def test_judge_shows_a_saved_model_as_it_was_judged(cli):
    assert cli("judge", STORED / "model.json").status == 1
    assert "has no effect" in cli("judge", STORED / "model.json", "--tolerances", STORED / "tolerances.yaml").err


def test_a_cause_that_was_not_tested_is_called_a_guess():
    causes = [cause for result in json_file.read(STORED / "run.json").checks for cause in result.causes]
    assert {"computed in float16" in cause for cause in causes if cause.endswith("(a guess)")} == {True}


def test_a_saved_pass_of_two_wrong_sides_is_judged_wrong(cli):
    assert cli("report", STORED / "against.json").status == 0
    assert cli("judge", STORED / "against.json").status == 1


def test_the_configuration_files_open_whole(project):
    for path in STORED.glob("*.yaml"):
        shutil.copy(path, path.name)
    settings = Settings()
    own = [issue for issue in settings.known_issues if issue.where.startswith("known-issues.yaml")]
    assert len(own) == 85
    assert settings.tolerances.find("softmax", "litert", "float16").source.startswith("tolerances.yaml")
    assert settings.catalog.named["board"].command == ("ssh", "-o", "BatchMode=yes", "board", "python3")


def test_the_configuration_files_with_more_keys_open_whole(project):
    for path in WITH_MORE_KEYS.glob("*.yaml"):
        shutil.copy(path, path.name)
    settings = Settings()
    own = [issue for issue in settings.known_issues if issue.where.startswith("known-issues.yaml")]
    assert len(own) == (WITH_MORE_KEYS / "known-issues.yaml").read_text().count("\n  - name: ")
    assert settings.tolerances.find("softmax", "litert", "float16").source.startswith("tolerances.yaml")
    assert "arm-litert" in settings.catalog.named
