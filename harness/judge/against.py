"""The verdict of a check against another backend. Agreeing with it on a wrong value is no pass."""

from __future__ import annotations

from dataclasses import replace

from ..core.result import Result, Sides
from ..core.verdicts import Verdict


def combined(sides: Sides) -> Result:
    pair, backend, other = sides.pair, sides.backend, sides.other
    if pair.verdict.wrong:
        result = _as_a_difference(sides)
    elif backend.verdict.wrong:
        result = _as_the_backends_fault(sides)
    else:
        result = pair
    # The result has the nodes, so its sides need not repeat them.
    slim = Sides(*(replace(side, nodes=()) for side in (pair, backend, other)))
    return replace(result, blame=_blame(sides) if result.verdict.ran else None, sides=slim)


def wrong_sides(sides: Sides) -> list[Result]:
    """The comparisons that a known issue must explain. A difference between two right sides needs its own."""
    against_reference = [sides.backend, sides.other] if sides.pair.verdict.wrong else [sides.backend]
    return [side for side in against_reference if side.verdict.wrong] or [sides.pair]


def _blame(sides: Sides) -> str:
    if sides.backend.verdict.wrong:
        return "both" if sides.other.verdict.wrong else "backend"
    return "against" if sides.other.verdict.wrong else "neither"


def _as_a_difference(sides: Sides) -> Result:
    pair, backend = sides.pair, sides.backend
    wrong = wrong_sides(sides)
    unexplained = next((side for side in wrong if side.known_issue is None), None)
    result = replace(
        pair,
        known_issue=None if unexplained else wrong[0].known_issue,
        exceeds=unexplained.exceeds if unexplained else None,
        causes=backend.causes,
        patterns=backend.patterns,
        picture=backend.picture,
    )
    if pair.verdict is Verdict.MISMATCH:
        return replace(result, message=f"{pair.message}\n{_reference_verdict(sides)}")
    if backend.verdict is Verdict.MISMATCH:  # the other side failed to run
        return replace(result, message=f"{pair.message}\nby the float64 reference, {backend.message}")
    return result


def _as_the_backends_fault(sides: Sides) -> Result:
    pair = sides.pair
    context = f"it agrees with {pair.against}, but {_reference_verdict(sides)}" if pair.verdict.ran else pair.message
    return replace(
        sides.backend,
        against=pair.against,
        against_runs_as=pair.against_runs_as,
        bit_exact=pair.bit_exact,
        message=f"{sides.backend.message}\n{context}",
    )


def _reference_verdict(sides: Sides) -> str:
    backend, other = sides.backend, sides.other
    same_runtime = backend.labels[-1] == other.labels[-1]  # as a board and its emulator are
    others_error = other.message.partition("\n")[0]
    if backend.verdict.wrong and other.verdict.wrong:
        kind = ", so this is a conversion fault" if same_runtime else ""
        return f"by the float64 reference, both are wrong{kind}: {others_error}"
    states = " and ".join(
        f"{side.backend} is {'wrong' if side.verdict.wrong else 'right'}" for side in (backend, other)
    )
    if other.verdict.wrong:
        return f"by the float64 reference, {states}: {others_error}"
    kind = ", so this is a device-side fault" if same_runtime and backend.verdict.wrong else ""
    return f"by the float64 reference, {states}{kind}"
