"""TensorRT-LLM: its functional graph API (up to 1.2), the PyTorch-side ops that remain from 1.3, and generation."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from ..core.tensor import Tensor
from ..worker.backend import Evidence, Model, Node, Option, Program, Reproduction, Spec, Unsupported, unsupported_if
from ..worker.torch_tensors import from_torch, to_torch
from . import _tensorrt_layers
from .torch import Eager
from .torch_cuda import TorchCuda


def _with_addresses(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """torch gives an empty tensor a null address, which TensorRT refuses. The session takes only the address."""
    return {name: tensor if tensor.numel() else tensor.new_empty(1) for name, tensor in tensors.items()}


class FunctionalGraph(Program):
    """Weights are fed as inputs, since `functional.constant` takes only what numpy can hold."""

    def __init__(self, llm: Any, model: Model, device: str) -> None:
        self.llm = llm
        self.trt = import_module("tensorrt")
        self.types = import_module("tensorrt_llm._utils")
        self.device = device
        self.names = [spec.name for spec in model.inputs]
        self.weights: dict[str, Tensor] = {}
        builder = llm.Builder()
        network = builder.create_network()
        with llm.net_guard(network):
            function = model.bind(import_module("tensorrt_llm.functional"), self._weight)
            outputs = function(*map(self._input, model.inputs))
            self.outputs = [f"output_{index}" for index in range(len(outputs))]
            for name, output in zip(self.outputs, outputs):
                output.mark_output(name, output.dtype)
        config = builder.create_builder_config(precision=model.dtype, profiling_verbosity="detailed")
        config.trt_builder_config.clear_flag(self.trt.BuilderFlag.TF32)
        engine = builder.build_engine(network, config)
        if engine is None:
            raise RuntimeError("TensorRT-LLM could not build the engine")
        self.session = import_module("tensorrt_llm.runtime").Session.from_serialized_engine(engine)

    def _input(self, spec: Spec) -> Any:
        return self.llm.Tensor(name=spec.name, shape=spec.shape, dtype=self.types.str_dtype_to_trt(spec.dtype))

    def _weight(self, tensor: Tensor) -> Any:
        name = f"weight_{len(self.weights)}"
        self.weights[name] = tensor
        return self._input(Spec(name, tensor.dtype, tensor.array.shape))

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        import torch

        given = {**dict(zip(self.names, inputs)), **self.weights}
        tensor_info = import_module("tensorrt_llm.runtime").TensorInfo
        described = [
            tensor_info(name, self.types.str_dtype_to_trt(tensor.dtype), tensor.array.shape)
            for name, tensor in given.items()
        ]
        shapes = self.session.infer_shapes(described)
        outputs = {
            one.name: torch.empty(tuple(one.shape), dtype=self.types.trt_dtype_to_torch(one.dtype), device=self.device)
            for one in shapes
        }
        feed = {name: to_torch(tensor, self.device) for name, tensor in given.items()}
        streams = torch.get_device_module(self.device)
        stream = getattr(streams.current_stream(), "cuda_stream", 0)
        input_buffers, output_buffers = _with_addresses(feed), _with_addresses(outputs)
        if not self.session.run(inputs=input_buffers, outputs=output_buffers, stream=stream):
            raise RuntimeError("TensorRT-LLM could not run the engine")
        streams.synchronize()
        return [from_torch(outputs[name]) for name in self.outputs]

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        inspector = self.session.engine.create_engine_inspector()
        return _tensorrt_layers.nodes(inspector.get_engine_information(self.trt.LayerInformationFormat.JSON), [])


class Ops(Eager):
    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        # The FlashInfer ops are registered only where FlashInfer is installed.
        with unsupported_if(r"'trtllm' object has no attribute 'flashinfer_|failed to dispatch data type"):
            return super().run(inputs)

    def nodes(self, inputs: Sequence[Tensor]) -> list[Node]:
        return [replace(node, fallback=node.device != self.device) for node in super().nodes(inputs)]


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
    """Text generation through the `LLM` class. Each request is a little JSON."""

    placement = (Node("the model", "", "cuda"),)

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

    def close(self) -> None:
        self.llm.shutdown()


class TensorRtLlm(TorchCuda):
    name = "tensorrt-llm"
    format = "tensorrt_llm"
    model_formats = ()
    install = "pip install tensorrt-llm  # in an environment of its own; see docs/remote.md"
    distributions = ("tensorrt-llm", "tensorrt", "torch")
    options = {"route": Option("functional", ("functional", "torch"), "the graph API, or the PyTorch-side ops")}
    evidence = Evidence.DOUBLE
    arithmetic = ("flush-to-zero",)
    memory_gb = 16.0
    rank = 170

    def __init__(self) -> None:
        super().__init__()
        self.llm = import_module("tensorrt_llm")

    @classmethod
    def format_for(cls, options: Mapping[str, str]) -> str:
        return "tensorrt_llm" if options["route"] == "functional" else "tensorrt_llm_torch"

    def reproduction(self, model: Model, options: Mapping[str, str]) -> Reproduction:
        return Reproduction(why_not="a TensorRT-LLM graph is Python code: attach the case's builder")

    def build(self, model: Model, options: Mapping[str, str]) -> Program:
        self.gpu.require(model.dtype)
        if model.dtype not in ("float32", "float16", "bfloat16"):
            raise Unsupported("TensorRT-LLM computes in float32, float16 and bfloat16")
        if model.builder is None:  # a whole model, from opdiff generate
            return Generator(self.llm, json.loads(model.data))
        if options["route"] == "torch":
            import_module("tensorrt_llm._torch.custom_ops")  # registers torch.ops.trtllm
            eager = self.eager(model)
            return Ops(eager.function, eager.dtype, eager.device)
        if not hasattr(self.llm, "Builder"):  # early 1.3 candidates still have it, so the version cannot tell
            raise Unsupported("this TensorRT-LLM has no Builder, which went in 1.3; use tensorrt-llm:route=torch")
        return FunctionalGraph(self.llm, model, self.device)
