"""A run as one page that works offline. Its data is JSON, and its script puts every string in as text."""

from __future__ import annotations

import base64
import hashlib
from importlib.resources import files
from pathlib import Path
from typing import Any

from ..core.result import Result
from ..core.text import printable, shortened
from ..diagnosis.findings import findings_in
from . import failures, terminal
from .files import replacing
from .json_file import dumps
from .remarks import remarks, simulators
from .run import Run


def _check(result: Result, run: Run) -> list[Any]:
    """A check as the row that page.js unpacks. A page holds tens of thousands, so only a failure has its details."""
    state = "known" if result.known_issue else result.verdict.value
    row: list[Any] = [
        printable(result.id),
        result.op,
        result.backend,
        result.dtype,
        state,
        float(f"{min(result.used, 1e300):.3g}"),
        result.other_precision,
    ]
    if result.verdict.wrong:
        command = "" if run.rerun is None else printable(failures.next_command(result, run.rerun))
        return [*row, failures.details(result, None), command, result.picture]
    return [*row, [printable(shortened(result.message, 300))] if result.message else []]


def _example(result: Result) -> str:
    """A mismatch says the most in its first line, and an error at its end."""
    message = result.message.partition("\n")[0] if result.symptoms else " ".join(result.message.split())
    return printable(f"{result.id}: {shortened(message, 180)}")


def _findings(run: Run) -> list[dict[str, Any]]:
    """Each names its checks by their places in the run."""
    places = {id(result): index for index, result in enumerate(run.checks)}
    return [
        {
            "title": failures.title(finding),
            "subtitle": failures.subtitle(finding),
            "example": _example(finding.example),
            "checks": [places[id(result)] for result in finding.results],
        }
        for finding in findings_in(run.checks)
    ]


def _texts(run: Run) -> list[dict[str, Any]]:
    """Each prompt's two texts, as pairs of a token's text and its share of the budget."""
    prompts = run.generation.prompts if run.generation else []
    return [
        {
            "where": printable(prompt.where),
            "cause": prompt.cause.value,
            "split": prompt.split and prompt.split.step,
            "reference": [(piece.text, piece.used) for piece in prompt.reference_pieces],
            "candidate": [(piece.text, piece.used) for piece in prompt.candidate_pieces],
        }
        for prompt in prompts
        if prompt.candidate_pieces
    ]


def write(run: Run, path: Path) -> None:
    versions = {f"{name} {version}": None for result in run.checks for name, version in result.versions.items()}
    data = {
        "summary": terminal.summary(run),
        "about": [*(str(run.environment.get(key, "")) for key in ("date", "cpu")), *versions],
        "notes": [*map(printable, (*simulators(run.checks), *remarks(run.checks), *run.notes, *run.problems))],
        "nodes": run.model.nodes if run.model else [],
        "culprits": [culprit.node for culprit in run.culprits],
        "texts": _texts(run),
        "findings": _findings(run),
        "checks": [_check(result, run) for result in run.checks],
    }
    page, script = ((files(__package__) / name).read_text("utf-8") for name in ("page.html", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = page.replace("SCRIPT_HASH", digest).replace("/* script */", script)
    with replacing(path) as file:
        file.write(page.replace("/* data */", dumps(data).replace("<", "\\u003c")))
