"""The files in `stored/` are of format 1, as opdiff 0.1 wrote or shipped them. Never write them again."""

import json
import shutil
from pathlib import Path

import pytest

from opdiff.planning.settings import Settings

STORED = Path(__file__).parent / "stored" / "format-1"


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
    else:
        assert new == old, path


@pytest.mark.parametrize("name", ["run.json", "against.json", "model.json"])
def test_a_saved_run_opens_whole(cli, name):
    ran = cli("report", STORED / name, "--html", "page.html", "--junit", "junit.xml")
    assert_holds(ran.data, json.loads((STORED / name).read_text()))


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


def test_a_cause_that_was_not_tested_is_not_repeated(cli):
    assert "computed in float16" in (STORED / "run.json").read_text()
    assert "computed in float16" not in cli("report", STORED / "run.json").out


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
