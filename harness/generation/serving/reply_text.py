"""Whether the text of a server's reply is what its tokens spell."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ..reference import Reference
from .replies import Reply

_MARKERS = r"(?:\s|<\|\w+\|>(?:\w+(?=<\|))?|[<\[◁]/?[\w:]*(?i:think|thought|reason)\w*[>\]▷])*"
"""What a server takes out around the reasoning, such as `</think>` or `<|channel|>final<|message|>`."""
_BROKEN = re.compile("\ufffd+")
"""How a part of a character is decoded. Servers write any number of these for it, or none."""
_CONTEXT = 8


def _spellings(reference: Reference, prompt: Sequence[int], tokens: Sequence[int]) -> Iterator[str]:
    """With and without special tokens; and after the prompt, since a tokenizer may drop the first space of a text."""
    unended = [token for token in tokens if token not in reference.rules.end_tokens]
    for some, special in ((tokens, False), (tokens, True), (unended, True)):
        yield reference.text(some, special)
        context = prompt[-_CONTEXT:]
        yield reference.text([*context, *some], special).removeprefix(reference.text(context, special))


def _has_the_parts(spelt: str, reasoning: str, text: str) -> bool:
    parts = (re.escape(part.strip()) for part in (reasoning, text) if part.strip())
    return re.fullmatch(_MARKERS + _MARKERS.join(parts) + _MARKERS, spelt) is not None


def is_spelt_by(reference: Reference, prompt: Sequence[int], tokens: Sequence[int], reply: Reply) -> bool:
    text, reasoning = (_BROKEN.sub("\ufffd", part) for part in (reply.text, reply.reasoning))
    spellings = set(_spellings(reference, prompt, tokens))
    forms = {_BROKEN.sub(mark, form) for form in spellings for mark in ("\ufffd", "")}
    forms |= {form.removesuffix("\ufffd") for form in forms}  # it may hold back a last character that is not whole
    if reasoning:
        return any(_has_the_parts(form, reasoning, text) for form in forms)
    tokenizer = reference.checkpoint.tokenizer
    if tokenizer.clean_up_tokenization_spaces:
        forms |= set(map(tokenizer.clean_up_tokenization, forms))
    if len(reply.scores) > len(tokens):  # it echoes the prompt
        return text.endswith(tuple(forms))
    if reply.is_a_chat:  # a server's parser of messages trims them, and may drop the reasoning
        return text.strip() in {part.strip() for form in forms for part in (form, form.rpartition("</think>")[2])}
    return text in forms
