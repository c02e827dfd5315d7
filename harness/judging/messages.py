"""What stays the same in a runtime's error from one check, or one run, to the next."""

from __future__ import annotations

import re

from .result import Result

_LAST_WORDS = "; it last printed: "
_PATH = r"(?<![\w.])~?(?:/[\w.+@-]+){2,}"
_NUMBERED = r"(?<![\w.])(?!\d{1,3}(?![\w.:/-]))[\w.]*\d[\w.]*"
"""A word with a digit in it, such as a node's name or an address. A short number, such as an error code, is none."""
_QUOTED = r"'[^'\n]*'|\"[^\"\n]*\"|\[[^\]\n]*\]|\{[^}\n]*\}"
_OP_TYPE = r"(?<=[a-z] )[A-Z]+[a-z]\w*|(?<=[a-z] )[A-Z]{2,4}\b"
_HEAD, _TAIL = 80, 200


def as_glob(message: str) -> str:
    """The message with a `*` for each part that another run may print differently, and for its middle if it is long."""
    steady = message.partition(_LAST_WORDS)[0]
    glob = re.sub(rf"{_PATH}|{_NUMBERED}|[^ -~]", "*", steady)
    if len(glob) > _HEAD + _TAIL:
        glob = f"{glob[:_HEAD]}*{glob[-_TAIL:]}"
    return re.sub(r"\*[ *,:/-]*\*", "*", glob).strip() or "*"


def signature(result: Result) -> str:
    """The error without what names the op, the node, the dtype or a shape. Errors of one cause share it."""
    steady = result.message.partition(_LAST_WORDS)[0]
    own_words = rf"\b(?i:{re.escape(result.op)}|{re.escape(result.dtype)}|Half|Float|Double)\b"
    return " ".join(re.sub(rf"{_QUOTED}|{_PATH}|{_NUMBERED}|{_OP_TYPE}|{own_words}", "", steady).split())
