"""How a candidate's own preprocessing differs from the reference's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..core import dtypes
from ..core.tensor import Array
from ..core.text import quoted
from ..core.tolerance import GenerationLimits
from ..core.verdicts import Cause
from .prompts import Prompt
from .reference import Reference
from .rules import LANGUAGE, START, TASK, Encoded
from .steps import Transcript

_SHOWN_TOKENS = 8
_CHAT_TEMPLATE = "chat_template"
_TOKENIZER = "tokenizer"
_WHISPER_START = (START, LANGUAGE, TASK, "return_timestamps")
"""The setting that decides each token with which Whisper's decoder starts."""


@dataclass(frozen=True)
class InputDifference:
    reason: str
    setting: str = ""
    cause: Cause = Cause.MODEL


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the start that both have in common."""
    for index, (one, other) in enumerate(zip(first, second)):
        if one != other:
            return index
    return min(len(first), len(second))


def _of_tokens(reference: Reference, prompt: Prompt, expected: list[int], got: list[int]) -> InputDifference | None:
    if got == expected:
        return None
    start = shared_length(expected, got)
    some = slice(start, start + _SHOWN_TOKENS)
    got_text, expected_text = (quoted(reference.text(ids[some])) for ids in (got, expected))
    if prompt.is_chat and reference.text(got) != reference.text(expected):
        reason = f"the chat template differs at token {start}: {got_text}, and the reference has {expected_text}"
        return InputDifference(reason, _CHAT_TEMPLATE)
    sides = f"{got[some]} {got_text}, and the reference has {expected[some]} {expected_text}"
    return InputDifference(f"the token ids differ at position {start}: {sides}", _TOKENIZER)


def _of_lengths(prompt: Prompt, expected: int, got: int) -> InputDifference | None:
    if got == expected:
        return None
    counts = f"the prompt has {got} tokens, and the reference's {expected}"
    if prompt.has_images:
        return InputDifference(f"the chat template or the image's preprocessing differs: {counts}")
    if prompt.is_chat:
        return InputDifference(f"the chat template or the tokenization differs: {counts}", _CHAT_TEMPLATE)
    return InputDifference(f"the tokenization differs: {counts}", _TOKENIZER)


def _of_values(what: str, expected: Array, got: Array, rtol: float) -> InputDifference | None:
    if expected.squeeze().shape != got.squeeze().shape:
        shapes = f"{list(got.shape)}, and the reference's {list(expected.shape)}"
        return InputDifference(f"the {what} have the shape {shapes}")
    error = abs(dtypes.widen(got).squeeze() - expected.squeeze())
    eps = max(dtypes.limits(side.dtype.name).eps for side in (expected, got) if dtypes.is_float(side.dtype.name))
    is_right = error <= max(eps, rtol) * abs(expected).max()
    if is_right.all():
        return None
    return InputDifference(
        f"the {what} differ in {1 - is_right.mean():.1%} of their places, by up to {error.max():.3g}"
    )


def _of_whisper_starts(reference: Reference, expected: Sequence[int], got: Sequence[int]) -> InputDifference | None:
    if list(got) == list(expected):
        return None
    setting = _WHISPER_START[min(shared_length(expected, got), len(_WHISPER_START) - 1)]
    reason = f"the decoder starts with {reference.text(got)}, and the reference's with {reference.text(expected)}"
    return InputDifference(reason, setting, Cause.DECODING)


def find(
    reference: Reference, prompt: Prompt, encoded: Encoded, transcript: Transcript, limits: GenerationLimits
) -> InputDifference | None:
    expected, got = encoded.inputs, transcript.inputs
    found = []
    if "input_ids" in expected and "input_ids" in got:
        found.append(_of_tokens(reference, prompt, expected["input_ids"][0].tolist(), got["input_ids"][0].tolist()))
    if transcript.prompt_length is not None:
        found.append(_of_lengths(prompt, len(encoded.start), transcript.prompt_length))
    if transcript.whisper_start is not None:
        found.append(_of_whisper_starts(reference, encoded.start, transcript.whisper_start))
    for name, what in (("pixel_values", "pixel values"), ("input_features", "audio features")):
        if name in expected and name in got:
            found.append(_of_values(what, expected[name], got[name], limits.pixels_rtol))
    return next(filter(None, found), None)
