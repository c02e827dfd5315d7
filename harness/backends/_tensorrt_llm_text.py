"""Text generation through TensorRT-LLM's `LLM` class, in a worker. Each request is a little JSON."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from ..core.tensor import Tensor
from ..worker.backend import Node, Program, Unsupported


def _engine_class(api: Any) -> Any:
    """The `LLM` class that runs TensorRT engines, or None. In 0.x it is the public one, which also builds them."""
    if not hasattr(api, "Builder"):
        return None
    module = "tensorrt_llm._tensorrt_engine"
    try:
        return import_module(module).LLM
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        return api.LLM


class Generator(Program):
    def __init__(self, api: Any, given: Mapping[str, Any]) -> None:
        self.api = api
        self.has_encoder = given["has_encoder"]
        self.logits: Any = None
        # Reused blocks leave rows out of the context logits, with only a warning.
        cache = {"enable_block_reuse": False, **({"cross_kv_cache_fraction": 0.5} if self.has_encoder else {})}
        options = {"kv_cache_config": import_module("tensorrt_llm.llmapi").KvCacheConfig(**cache)}
        options |= {"skip_tokenizer_init": True, "trust_remote_code": given["trust_remote_code"]}
        is_built = os.path.exists(os.path.join(given["model"], "rank0.engine"))
        engine_class = _engine_class(api)
        self.is_engine = is_built or engine_class is api.LLM
        if not is_built:
            options["dtype"] = given["dtype"]
        if not self.is_engine:
            self.llm = api.LLM(given["model"], **options)
        elif engine_class:
            self.llm = engine_class(given["model"], gather_generation_logits=True, **options)
        else:
            raise Unsupported("this TensorRT-LLM loads no engines, which went in 1.3; give it the checkpoint")

    def _ask(self, prompt: Sequence[int], **parameters: Any) -> Any:
        fixed = {"top_k": 1, "detokenize": False, "include_stop_str_in_output": True}
        return self.llm.generate(list(prompt), self.api.SamplingParams(**fixed, **parameters), use_tqdm=False)

    def _generate(self, prompt: list[int], ends: Mapping[str, Any], penalties: Mapping[str, Any]) -> list[int]:
        """Generation logits may have the penalties in them, so with any, a second pass gets the raw ones."""
        output = self._ask(prompt, **ends, **penalties, return_generation_logits=not penalties).outputs[0]
        tokens = list(output.token_ids)
        self.logits = None if penalties else output.generation_logits
        if penalties and tokens and not self.has_encoder and not self.is_engine:
            forced = self._ask(prompt + tokens[:-1], max_tokens=1, end_id=ends["end_id"], return_context_logits=True)
            self.logits = forced.context_logits[len(prompt) - 1 :]
        if self.logits is not None and len(self.logits) < len(tokens):
            raise RuntimeError(f"TensorRT-LLM gave {len(self.logits)} rows of logits for {len(tokens)} tokens")
        return tokens

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        request = json.loads(inputs[0].array.tobytes())
        if "rows" not in request:
            return [Tensor.of(np.array([self._generate(**request)], np.int64))]
        start, stop = request["rows"]
        rows = np.zeros((0, 0)) if self.logits is None else self.logits[start:stop].float().cpu().numpy()
        return [Tensor.of(rows[None])]

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        return [Node("the model", "", "cuda")]

    def close(self) -> None:
        self.llm.shutdown()
