"""What each server takes beyond OpenAI's API. docs/serving.md says which versions these were read from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_USUAL_SETTINGS = {"repetition_penalty": "repetition_penalty", "min_new_tokens": "min_tokens"}


@dataclass(frozen=True)
class Dialect:
    name: str
    in_completions: Mapping[str, Any] = field(default_factory=dict)
    """The fields that make it give token ids."""
    in_chats: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)
    """Its own name for each of transformers' generation settings that it takes."""
    has_run: bool = False
    """Whether opdiff's tests run the server itself, and not only a double of it."""


_VLLM_IDS = {"return_token_ids": True, "return_tokens_as_token_ids": True}

PLAIN = Dialect("server", settings=_USUAL_SETTINGS, has_run=True)
# Its log-probabilities have ids, and skip a token that ends inside a character. New builds list all under `verbose`.
LLAMA_CPP = Dialect(
    "llama.cpp",
    in_completions={"verbose": True, "return_tokens": True},
    in_chats={"verbose": True, "return_tokens": True},
    settings={"repetition_penalty": "repeat_penalty"},
    has_run=True,
)
VLLM = Dialect("vllm", _VLLM_IDS, _VLLM_IDS, _USUAL_SETTINGS)
SGLANG = Dialect(
    "sglang",
    in_completions={"return_token_ids": True},
    in_chats={"return_token_ids": True, "return_meta_info": True},
    settings=_USUAL_SETTINGS,
)
# It refuses a field that it does not know, and without the second one here it cuts a stop token off the ids.
TRTLLM_SERVE = Dialect(
    "trtllm-serve",
    in_completions={"detokenize": False, "include_stop_str_in_output": True},
    in_chats={"include_stop_str_in_output": True},
    settings=_USUAL_SETTINGS,
)

BY_OWNER = {"llamacpp": LLAMA_CPP, "vllm": VLLM, "sglang": SGLANG, "tensorrt_llm": TRTLLM_SERVE}
"""By the `owned_by` of a server's list of models."""
