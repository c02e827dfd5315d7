"""A comparison of generated text as a run, and as a few lines that start with the cause."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..core.check_id import CheckId
from ..core.coverage import Coverage
from ..core.exit_status import NOT_JUDGED
from ..core.generation_details import INPUTS, WEIGHTS, Cost, Generation, PromptDetails, Token
from ..core.outcome import Outcome
from ..core.result import Result
from ..core.text import listed, printable, quoted
from ..core.verdicts import Cause, Symptom, Verdict
from ..judge.judgement import fallback_lines
from .failures import Fact, aligned
from .run import Run

_BEFORE, _AFTER = 40, 60
_PATHS = {"cached": "only with the KV cache: one pass over the same tokens is right", "both": "also without the cache"}


def as_run(found: Generation, outcome: Outcome, model: str) -> Run:
    def empty_result(part: str) -> Result:
        check = CheckId.of_model("generate", model, part, found.dtype, found.candidate)
        device = "+".join(sorted({node.device for node in outcome.nodes}))
        return Result(str(check), "generate", found.candidate, found.dtype, device=device, versions=outcome.versions)

    def of_prompt(prompt: PromptDetails) -> Result:
        skipped = prompt.steps if found.why_not_judged else prompt.steps_without_a_budget
        fails = found.fails(prompt.cause)
        coverage = Coverage(outputs=1, elements_judged=prompt.steps - skipped, elements_skipped=skipped)
        # A known issue is bound to the first line, so that line says which fault it is.
        cause = f"{prompt.cause}: {found.reason}" if fails and prompt.cause is found.cause else prompt.cause
        lines = [cause, *(f"{side} {text}" for side, text in _texts(prompt))]
        result = empty_result(Path(prompt.where).name).concluded(coverage, fails, "\n".join(lines))
        symptoms = (Symptom.SELECTION,) if fails else ()
        return replace(result, used=prompt.used, symptoms=symptoms)

    checks = [of_prompt(prompt) for prompt in found.prompts]
    checks += [
        replace(empty_result("placement"), verdict=Verdict.FALLBACK, message=line)
        for line in fallback_lines(outcome.nodes)
    ]
    incomplete = found.noise is None or bool(found.why_not_judged)
    return Run(checks, rerun=None, cause=found.cause, generation=found, incomplete=incomplete)


def _texts(prompt: PromptDetails) -> list[Fact]:
    if prompt.reference_text == prompt.candidate_text:
        return [("both", quoted(prompt.reference_text[: _BEFORE + _AFTER]))]
    shared = len(os.path.commonprefix([prompt.shared_text, prompt.reference_text, prompt.candidate_text]))  # noqa: RUF071
    before = ("..." if shared > _BEFORE else "") + quoted(prompt.shared_text[:shared][-_BEFORE:])
    sides = (("reference", prompt.reference_text), ("candidate", prompt.candidate_text))
    return [(side, f"{before} >>> {quoted(text[shared:][:_AFTER])}") for side, text in sides]


def _top(tokens: Sequence[Token]) -> str:
    return ", ".join(f"{quoted(token.text)} ({token.id}) {token.score:.6g}" for token in tokens)


def _split(prompt: PromptDetails) -> list[Fact]:
    if not (split := prompt.split):
        return []
    gap = "its settings rule out the candidate's token" if split.margin is None else f"{split.margin:.3g}"
    return [
        (
            "split",
            f"at step {split.step}; on the candidate's tokens, {prompt.differing} of {prompt.steps} choices differ",
        ),
        ("top", f"reference: {_top(split.reference_top)}"),
        ("", f"candidate: {_top(split.candidate_top)}" if split.candidate_top else ""),
        ("margin", f"in the reference: {gap}; rounding moves a margin by about {split.noise:.2g}"),
    ]


def _logits(found: Generation) -> str:
    if found.error is None or found.noise is None or found.part == INPUTS:
        return ""
    honest_run = " ".join(filter(None, (f"an honest {found.dtype} run", found.honest_run_note)))
    line = f"off by {found.error:.2g}, where {honest_run} is off by {found.noise:.2g}"
    if found.cause is Cause.MODEL:
        return line
    return f"{line}; the worst step uses {max(one.used for one in found.prompts):.0%} of its budget"


def _cost(cost: Cost | None) -> str:
    if cost is None:
        return ""
    divergence = f"a KL divergence of {cost.kl:.2g} from the original (limit {cost.kl_limit:g})"
    line = f"{cost.weights} has {divergence}, and its top token at {cost.agreement:.1%} of the steps"
    return f"{line}; the furthest tensor is {cost.furthest}" if cost.is_too_high else line


def lines_of(found: Generation, run: Run) -> list[str]:
    prompt = found.prompts[found.shown]
    where = [found.part and f"in the {found.part}", _PATHS.get(found.path, "")]
    parted = sum(one.reference_text != one.candidate_text for one in found.prompts)
    steps = sum(one.steps for one in found.prompts)
    facts = [
        ("so far", found.why_not_judged and found.reason),
        ("tensor" if found.part == WEIGHTS else "module", ": ".join(filter(None, (found.module, found.detail)))),
        ("where", ", ".join(filter(None, where))),
        ("prompt", prompt.where),
        *_texts(prompt),
        *_split(prompt),
        ("logits", _logits(found)),
        ("cost", _cost(found.cost)),
        ("batch", found.batch),
        ("remedy", found.remedy),
        (
            "compared",
            f"{steps} steps on {found.candidate} in {found.dtype}; {parted} of {len(found.prompts)} texts differ",
        ),
        *(("fallback", result.message) for result in run.checks if result.verdict is Verdict.FALLBACK),
        ("known as", listed((result.known_issue for result in run.checks if result.known_issue), 3)),
        *(("note", note) for note in found.notes[:5]),
    ]
    head = "NOT JUDGED" if run.exit_status == NOT_JUDGED else found.cause.upper()
    lines = [f"{head}  {found.why_not_judged or found.reason}", *(f"  {line}" for line in aligned(facts))]
    return [printable(line) for line in lines]
