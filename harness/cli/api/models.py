"""`opdiff.model`."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import UsageError
from ...core.model_details import Culprit
from ...graphs.graph import Port
from ...inputs.for_graphs import given_inputs
from ...inputs.for_graphs.given_inputs import InputSet
from ...models.pipeline import ModelExamination
from ...models.request import InAFile, InMemory, ModelRequest, Source
from ...ops.settings import Settings
from ...reports import model as report
from ...reports import repro as repro_folder
from ...reports.run import Run
from ...worker.process import COMPILE_SECONDS, Limits
from ...worker.session import Session, stopping
from .report import save_run


@dataclass(frozen=True, repr=False)
class ModelReport:
    """It is true if it passed, and prints what `opdiff model` prints."""

    _run: Run

    @property
    def passed(self) -> bool:
        return self._run.passed

    @property
    def culprits(self) -> list[Culprit]:
        """Likeliest first."""
        return self._run.culprits

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join(self._run.notes)

    def save(self, *, json: str | Path | None = None, html: str | Path | None = None) -> None:
        save_run(self._run, json, html)


def _source(given: Any, inputs: Any) -> Source:
    if isinstance(given, (str, Path)):
        return InAFile.parse(given)
    if not callable(given):
        raise UsageError(f"a model is a path, a module or a function, and not a {type(given).__name__}")
    if inputs is None:
        raise UsageError("a module or a function needs the arguments of one call, as in opdiff.model(net, (x,))")
    return InMemory(given, inputs)


def _as_a_set(inputs: Any, ports: Sequence[Port], outputs: Sequence[str]) -> list[InputSet]:
    """The inputs of a model in a file, by name or by place."""
    listed = inputs if isinstance(inputs, (tuple, list)) else [inputs]
    if not isinstance(inputs, Mapping) and len(listed) != len(ports):
        raise UsageError(f"the model has {len(ports)} inputs, and {len(listed)} were given")
    named = inputs if isinstance(inputs, Mapping) else dict(zip((port.name for port in ports), listed))
    arrays = {name: np.asarray(values) for name, values in named.items()}
    return [InputSet("the call", given_inputs.checked(ports, arrays, "inputs"))]


def model(
    model: Any,
    inputs: Any = None,
    *,
    backend: str | None = None,
    reference: Any = None,
    grad: bool = False,
    max_error: float | None = None,
    seed: int = 0,
    repro: str | Path | None = None,
    tolerances: str | Path | None = None,
) -> ModelReport:
    """Does what `opdiff model` does.

    Args:
        model: A torch module or function, a TensorFlow function or a Keras model, or what the command takes.
        inputs: The arguments of one call: a tuple, or a dictionary of keywords.
        reference: The original of an export, in any of the same forms.
        repro: A new folder, into which the culprit is written for the vendor.
    """
    request = ModelRequest(_source(model, inputs), None, backend, seed=seed, grad=grad, max_error=max_error)
    if reference is not None:
        request = replace(request, reference=_source(reference, inputs))
    if inputs is not None and not any(isinstance(one, InMemory) for one in (request.model, request.reference)):
        request = replace(request, given_sets=partial(_as_a_set, inputs))
    if repro is not None:
        repro_folder.check_empty(Path(repro))
    settings = Settings(tolerance_files=[Path(tolerances)] if tolerances else [])
    with (
        tempfile.TemporaryDirectory(prefix="opdiff-") as scratch,
        stopping(Session(Limits(COMPILE_SECONDS))) as session,
    ):
        examined = ModelExamination(request, settings, session, Path(scratch)).run()
        run = report.as_run(examined.found)
        lines = report.lines_of(examined.found, run)
        if repro is not None:
            lines += [f"  {line}" for line in report.write_repro(Path(repro), examined.subject, examined.found, lines)]
    return ModelReport(replace(run, notes=lines))
