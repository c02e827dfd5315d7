"""ONNX's own node tests through `opdiff model`, in one worker: python benchmarks/node_tests.py [BACKEND [NAME...]]."""

from __future__ import annotations

import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from opdiff.cli.arguments import parse
from opdiff.cli.model import request_from
from opdiff.core.errors import UsageError
from opdiff.models.pipeline import ModelExamination
from opdiff.ops.settings import Settings
from opdiff.reports import model as report
from opdiff.worker.process import Limits
from opdiff.worker.session import Session


def write(test: Any, folder: Path) -> None:
    """In the test-data layout. The model is refused before a sequence or an optional would be read."""
    onnx.save(test.model, folder / "model.onnx")
    (folder / "test_data_set_0").mkdir()
    for kind, values in zip(("input", "output"), test.data_sets[0]):
        for index, value in enumerate(values):
            tensor = onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray | np.generic) else value
            if isinstance(tensor, onnx.TensorProto):
                onnx.save_tensor(tensor, folder / "test_data_set_0" / f"{kind}_{index}.pb")


def outcome(folder: Path, session: Session, settings: Settings) -> tuple[str, list[str]]:
    request = request_from(parse(["model", str(folder), "-b", settings.plan.targets[0].label]))
    try:
        found = ModelExamination(request, settings, session, folder).run().found
    except UsageError as error:
        return "refused", [] if "has no type for" in str(error) else [str(error)]
    run = report.as_run(found)
    if not run.checks[0].verdict.ran:
        return str(run.checks[0].verdict), []
    verdict = next((str(result.verdict) for result in run.failures), "pass" if run.passed else "not judged")
    return verdict, [] if run.passed else report.lines_of(found, run)[:3]


def main(backend: str = "onnxruntime", *names: str) -> None:
    settings, counts = Settings([backend]), Counter[str]()
    session = Session(Limits())
    with warnings.catch_warnings(action="ignore"):
        tests = [test for test in collect_testcases() if not names or any(name in test.name for name in names)]
    try:
        for test in tests:
            with tempfile.TemporaryDirectory() as folder:
                write(test, Path(folder))
                verdict, lines = outcome(Path(folder), session, settings)
            counts[verdict] += 1
            if lines:
                print(test.name, *lines, sep="\n  ", flush=True)
    finally:
        session.close()
    print(f"{len(tests)} tests: {dict(counts.most_common())}")


if __name__ == "__main__":
    main(*sys.argv[1:])
