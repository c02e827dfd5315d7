"""Reads the causes in results that opdiff 0.1 saved, which have sentences and no patterns."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..core.result import Result
from ..core.verdicts import Pattern

_SENTENCES = {
    Pattern.ZEROS: r"every value of the output is (-?0|False)$",
    Pattern.CONSTANT: r"every value of the output is (?!-?0$)-?\d",
    Pattern.INPUT_UNCHANGED: "the output is the input, unchanged",
    Pattern.LOST_NAN: "NaN is lost",
    Pattern.SPECIAL_INPUTS: "it is wrong only where the input is NaN or infinite",
    Pattern.SUBNORMALS: "subnormal results are flushed",
    Pattern.TIE: "a tie is broken differently",
    Pattern.TAIL: "only the tail is wrong",
    Pattern.FACTOR: "the output is the exact value times",
    Pattern.OFFSET: "the output is off by a constant",
}
_KNOWN = {pattern.value for pattern in Pattern}
"""A later opdiff may save patterns that this one lacks."""
_UNSOUND = re.compile("it was computed in|is narrowed to float16|saturates at|right, but permuted")
"""opdiff 0.1 also said these of outputs that fit them by chance."""


def patterns_of(result: Result) -> Sequence[str]:
    if result.patterns is not None:
        return [pattern for pattern in result.patterns if pattern.partition(":")[0] in _KNOWN]
    return [
        pattern
        for pattern, sentence in _SENTENCES.items()
        if any(re.search(sentence, cause) for cause in result.causes)
    ]


def tested_causes(result: Result) -> Sequence[str]:
    if result.patterns is not None:
        return result.causes
    return [cause for cause in result.causes if not _UNSOUND.search(cause)]
