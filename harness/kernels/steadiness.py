"""Whether a kernel gives the same bits on every call, and for a row whatever its batch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from ..core.coverage import Coverage
from ..core.result import Result
from ..core.tensor import Array
from ..core.verdicts import Symptom
from ..inputs.for_calls.sample import Sample
from .calling import Answer
from .standard import Bench, Expectation

_CALLS = 4


def _concluded(unjudged: Result, objection: str | None) -> Result:
    result = unjudged.concluded(Coverage(outputs=1, rejects_zeros=True), objection is not None, objection or "")
    return replace(result, symptoms=(Symptom.UNSTEADY,) if objection else ())


def repeated(bench: Bench, unjudged: Result, sample: Sample, expectation: Expectation) -> Result:
    first, *others = (bench.answer(sample, expectation, nullcontext) for _ in range(_CALLS))
    if failure := next((answer.failure for answer in (first, *others) if answer.failure), None):
        return unjudged.failed(failure)
    if all(other.has_the_bits_of(first) for other in others):
        return _concluded(unjudged, None)
    return _concluded(unjudged, f"{_CALLS} calls on the same inputs do not give the same bits")


def _first_rows(sample: Sample, rows: int) -> Iterator[Sample]:
    """The sample with only the start of its batch, for each guess at which tensors have the batch's axis."""
    tensors = {name: values for name, values in sample.arguments.given_tensors.items() if values.ndim}
    first = next(iter(tensors.values()))
    as_long = [name for name, values in tensors.items() if len(values) == len(first)]
    of_its_rank = [
        name for name in as_long if tensors[name].ndim == first.ndim or not tensors[name].is_floating_point()
    ]
    for names in dict.fromkeys(map(tuple, (as_long, of_its_rank, as_long[:1]))):
        yield sample.varied("rows", {name: tensors[name][:rows] for name in names})


def _is_the_start_of(whole: Array, part: Array, rows: int) -> bool:
    if not whole.ndim or part.shape != (rows, *whole.shape[1:]) or len(whole) == rows:
        return False
    return bool(np.allclose(whole[:rows], part, rtol=1e-9, atol=1e-12, equal_nan=True))


def _rows_alone(bench: Bench, sample: Sample, whole: Expectation, rows: int) -> Answer:
    """The kernel's outputs on the first rows, where the reference says that the other rows do not matter."""
    for cut in _first_rows(sample, rows):
        own = bench.expectation(cut)
        values = own.values if own else {}
        labels = [label for label, value in values.items() if _is_the_start_of(whole.values[label], value, rows)]
        if own and labels:
            answer = bench.answer(cut, own, nullcontext)
            return replace(answer, outputs={label: x for label, x in answer.outputs.items() if label in labels})
    return Answer()


def in_smaller_batches(bench: Bench, unjudged: Result, sample: Sample, expectation: Expectation) -> Result | None:
    """None if no output has a row for each row of the first input."""
    batch = next((len(values) for values in sample.arguments.tensors.values() if values.ndim), 0)
    together = bench.answer(sample, expectation, nullcontext).outputs
    result = None
    for rows in sorted(size for size in {1, 2, batch // 2} if 0 < size < batch):
        answer = _rows_alone(bench, sample, expectation, rows)
        if answer.failure and answer.failure.verdict.wrong:
            return unjudged.failed(answer.failure)
        for label, alone in answer.outputs.items():
            if label not in together or alone.tobytes() != together[label][:rows].tobytes():
                return _concluded(
                    unjudged, f"a row of {label} has other bits in a batch of {rows} than in one of {batch}"
                )
            result = _concluded(unjudged, None)
    return result
