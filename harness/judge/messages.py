"""What stays the same in a runtime's error from one check, or one run, to the next."""

from __future__ import annotations

import re

from ..core.outcome import LAST_OUTPUT
from ..core.result import Result

_PATH = r"(?<![\w.])~?(?:/[\w.+@-]+){2,}"
_WITH_A_DIGIT = r"(?<![\w.])[\w.]*\d[\w.]*"
_DTYPE = r"(?:b?float|u?int)\d+\b"
_SHORT_NUMBER = r"(?<!\d[:/-])\d{1,3}(?![\w]|[.:/-]\d)"
_ERROR_CODE = r"(?i:error|code|signal|status|failure):? \d{1,3}\b"
_QUOTED_NAME = r"'[^'\s]*'|\"[^\"\s]*\""
_LIST_OF_NUMBERS = r"\[[^\]\n]*\d[^\]\n]*\]|\{[^}\n]*\d[^}\n]*\}"
_OP_TYPE = r"\b[A-Z]\w*(?= (?:node|op|operator|layer|kernel)\b|\(\d)|(?:(?<=for )|(?<=\bop )|(?<=operator ))[A-Z]\w*"
_HEAD, _TAIL = 80, 200


def as_glob(message: str) -> str:
    """The message as a known issue's `message`, with a `*` for each part that another run may print differently.

    Those are paths, addresses, times and numbered names. Dtypes and short numbers, such as error codes, stay.
    """
    steady, has_last_output, _ = message.strip().partition(LAST_OUTPUT)
    glob = re.sub(rf"{_PATH}|(?!{_DTYPE}|{_SHORT_NUMBER}){_WITH_A_DIGIT}|[\x00-\x1f]", "*", steady)
    reason = glob.rpartition(": ")[2]
    if not re.search(r"\w", reason) and not re.search(_PATH, steady):  # the number is all that it says
        glob = steady
    if len(glob) > _HEAD + _TAIL:
        glob = f"{glob[:_HEAD]}*{glob[-_TAIL:]}"
    glob = re.sub(r"\*[ *,:/-]*\*", "*", glob)
    return glob if has_last_output else f"{glob}$"


def signature(result: Result) -> str:
    """The error without what names the op, the node, the dtype or a shape. Errors of one cause share it."""
    steady = result.message.partition(LAST_OUTPUT)[0]
    op = "_?".join(map(re.escape, result.op.split("_")))
    own_words = rf"\b(?i:{op}|{re.escape(result.dtype)}|Half|Float|Double)\b"
    varying = rf"{_QUOTED_NAME}|{_LIST_OF_NUMBERS}|{_PATH}|{_WITH_A_DIGIT}|{_OP_TYPE}|{own_words}"
    kept = re.sub(rf"({_ERROR_CODE})|{varying}", lambda found: found[1] or "", steady)
    return " ".join(kept.split())
