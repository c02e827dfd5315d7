"""The tokens that start Whisper's decoder: the language, the task, and the wish for no timestamps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import takewhile

import transformers as hf

from ..core.errors import UsageError, unknown
from .rules import LANGUAGE, START, TASK, Rules

LONGEST_START = 4


def start_tokens(config: hf.GenerationConfig, rules: Rules, detect: Callable[[Sequence[int]], int]) -> list[int]:
    """`detect` chooses among the languages' tokens, if the rules name no language."""
    settings = rules.settings
    if not hasattr(config, "no_timestamps_token_id"):
        raise UsageError("this Whisper has no generation_config.json with its special tokens; copy the original's")
    if not getattr(config, "is_multilingual", False):
        return [settings[START], config.no_timestamps_token_id]
    languages = {token.strip("<|>"): number for token, number in config.lang_to_id.items()}
    task = settings.get(TASK, "transcribe")
    if str(task) not in config.task_to_id:
        raise unknown(TASK, task, config.task_to_id)
    if LANGUAGE not in settings:
        language = detect(list(languages.values()))
    elif settings[LANGUAGE] in languages:
        language = languages[settings[LANGUAGE]]
    else:
        raise unknown(LANGUAGE, settings[LANGUAGE], languages)
    return [settings[START], language, config.task_to_id[task], config.no_timestamps_token_id]


def written_start(tokens: Sequence[int], first: int, config: hf.GenerationConfig) -> list[int]:
    """The start that an engine left before its generated tokens, if it left one."""
    if not tokens or tokens[0] != first:
        return []
    return list(takewhile(lambda token: first <= token <= config.no_timestamps_token_id, tokens))
