"""A double of TensorRT-LLM 1.2's functional API, with its signatures and meanings, evaluated in torch."""

import contextlib
import json
import math
import sys
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

from opdiff.backends import _cuda
from opdiff.backends.tensorrt_llm import TensorRtLlm
from opdiff.backends.torch import Torch

OPEN_NETWORKS = []


def install(torch):
    nn = torch.nn.functional

    class Tensor:
        def __init__(self, name=None, dtype=None, shape=None, compute=None):
            assert OPEN_NETWORKS, "tensors exist only under net_guard"
            self.dtype, self.shape, self.compute = dtype, tuple(shape), compute or (lambda feed: feed[name])

        def mark_output(self, name=None, dtype=None):
            OPEN_NETWORKS[-1].outputs[name] = self

        def __add__(self, other):
            return apply(torch.add, self, other)

        def __mul__(self, other):
            return apply(torch.mul, self, other)

    def apply(function, *operands):
        floats = {x.dtype for x in operands if isinstance(x, Tensor) and x.dtype.is_floating_point}
        assert len(floats) <= 1, "a strongly typed network does not mix float types"

        def compute(value_of):
            given = [value_of(x) if isinstance(x, Tensor) else x for x in operands]
            y = function(*(x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in given))
            return y.to(*floats) if y.dtype == torch.float64 else y

        sample = compute(lambda x: torch.zeros(x.shape, dtype=x.dtype))
        return Tensor(None, sample.dtype, sample.shape, lambda feed: compute(lambda x: x.compute(feed)))

    def chunk(tensor, chunks, dim=0):
        return [apply(lambda x, index=index: x.chunk(chunks, dim)[index], tensor) for index in range(chunks)]

    def topk(input, k, dim, largest=True, prefer_plugin=True):
        return apply(lambda x: x.topk(k, dim, largest)[0], input), apply(
            lambda x: x.topk(k, dim, largest)[1].int(), input
        )

    def layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-5, use_diff_of_squares=True):
        return apply(lambda x, w, b: nn.layer_norm(x, (normalized_shape,), w, b, eps), input, weight, bias)

    def rms_norm(input, normalized_shape, num_groups=1, weight=None, eps=1e-6):
        return apply(lambda x, w: nn.rms_norm(x, (normalized_shape,), w, eps), input, weight)

    def matmul(input, mat2, transa=False, transb=False, use_fp32_acc=True):
        return apply(lambda a, b: (a.mT if transa else a) @ (b.mT if transb else b), input, mat2)

    def cast(input, dtype):
        to = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        return Tensor(None, to, input.shape, lambda feed: input.compute(feed).to(to))

    functional = SimpleNamespace(
        **{function.__name__: function for function in (chunk, topk, layer_norm, rms_norm, matmul, cast)},
        gelu=lambda x: apply(lambda x: nn.gelu(x, approximate="tanh"), x),
        tanh=lambda input: apply(torch.tanh, input),
        embedding=lambda input, weight: apply(lambda ids, table: table[ids], input, weight),
        silu=lambda input: apply(nn.silu, input),
        swiglu=lambda input: apply(lambda x: nn.silu(x.chunk(2, -1)[1]) * x.chunk(2, -1)[0], input),
        softmax=lambda input, dim=None: apply(lambda x: x.softmax(dim), input),
        concat=lambda inputs, dim=0: apply(lambda *parts: torch.cat(parts, dim), *inputs),
        where=lambda condition, left, right: apply(torch.where, condition, left, right),
        repeat_interleave=lambda tensor, repeats, dim: apply(lambda x: x.repeat_interleave(repeats, dim), tensor),
        constant=lambda ndarray: Tensor(
            None, torch.tensor(ndarray).dtype, ndarray.shape, lambda _: torch.tensor(ndarray)
        ),
    )

    @contextlib.contextmanager
    def net_guard(network):
        OPEN_NETWORKS.append(network)
        yield
        OPEN_NETWORKS.pop()

    class Builder:
        def create_network(self):
            return SimpleNamespace(outputs={})

        def create_builder_config(self, precision, profiling_verbosity):
            flags = {"TF32"}
            return SimpleNamespace(flags=flags, trt_builder_config=SimpleNamespace(clear_flag=flags.remove))

        def build_engine(self, network, builder_config):
            return None if builder_config.flags else network

    def info(name, dtype, shape):
        return SimpleNamespace(name=name, dtype=dtype, shape=shape)

    class Session:
        @staticmethod
        def from_serialized_engine(engine):
            session = Session()
            layers = json.dumps({"Layers": [{"Name": name, "LayerType": "kgen"} for name in engine.outputs]})
            inspector = SimpleNamespace(get_engine_information=lambda format: layers)
            session.outputs, session.engine = engine.outputs, SimpleNamespace(create_engine_inspector=lambda: inspector)
            return session

        def infer_shapes(self, inputs):
            self.inputs = inputs
            return [info(name, output.dtype, output.shape) for name, output in self.outputs.items()]

        def run(self, inputs, outputs, stream):
            if not all(tensor.data_ptr() for tensor in (*inputs.values(), *outputs.values())):
                return False
            feed = {one.name: inputs[one.name].flatten()[: math.prod(one.shape)].view(one.shape) for one in self.inputs}
            for name, output in self.outputs.items():
                outputs[name].flatten()[: math.prod(output.shape)] = output.compute(feed).flatten()
            return True

    @torch.library.custom_op("trtllm::silu_and_mul", mutates_args=())
    def silu_and_mul(x: torch.Tensor) -> torch.Tensor:
        gate, up = x.double().chunk(2, -1)
        return (nn.silu(gate) * up).to(x.dtype)

    @torch.library.custom_op("trtllm::flashinfer_gelu_tanh_and_mul", mutates_args=())
    def gelu_tanh_and_mul(x: torch.Tensor) -> torch.Tensor:
        assert x.shape[-1] * x.element_size() % 32 == 0, "each half must be a multiple of 16 bytes"
        gate, up = x.double().chunk(2, -1)
        return (nn.gelu(gate, approximate="tanh") * up).to(x.dtype)

    types = SimpleNamespace(str_dtype_to_trt=lambda name: getattr(torch, name), trt_dtype_to_torch=lambda dtype: dtype)
    parts = {"functional": functional, "_utils": types, "runtime": SimpleNamespace(Session=Session, TensorInfo=info)}
    sys.modules |= {f"tensorrt_llm.{name}": part for name, part in {**parts, "_torch.custom_ops": types}.items()}
    flags, formats = SimpleNamespace(TF32="TF32"), SimpleNamespace(JSON=1)
    sys.modules["tensorrt"] = SimpleNamespace(
        BuilderFlag=flags, LayerInformationFormat=formats, __spec__=ModuleSpec("tensorrt", None)
    )
    sys.modules["tensorrt_llm._tensorrt_engine"] = SimpleNamespace(LLM=None)
    sys.modules["tensorrt_llm.llmapi"] = SimpleNamespace(KvCacheConfig=dict)
    return SimpleNamespace(Builder=Builder, net_guard=net_guard, Tensor=Tensor, LLM=Llm, SamplingParams=SamplingParams)


@dataclass
class SamplingParams:
    end_id: int
    max_tokens: int = 32
    top_k: int | None = None
    min_tokens: int | None = None
    repetition_penalty: float | None = None
    no_repeat_ngram_size: int | None = None
    bad_token_ids: list | None = None
    stop_token_ids: list | None = None
    ignore_eos: bool = False
    detokenize: bool = True
    include_stop_str_in_output: bool = False
    return_context_logits: bool = False
    return_generation_logits: bool = False


class Llm:
    """transformers behind the interface of `tensorrt_llm.LLM`. Its generation logits have the penalties in them.

    Like the PyTorch backend, it takes a dtype and computes in the checkpoint's.
    """

    def __init__(self, model, skip_tokenizer_init, trust_remote_code, kv_cache_config, dtype="auto"):
        import transformers as hf

        has_encoder = hf.AutoConfig.from_pretrained(model).is_encoder_decoder
        assert has_encoder == ("cross_kv_cache_fraction" in kv_cache_config)
        assert not kv_cache_config["enable_block_reuse"]
        loader = hf.AutoModelForSeq2SeqLM if has_encoder else hf.AutoModelForCausalLM
        self.model = loader.from_pretrained(model).requires_grad_(False)

    def generate(self, prompt, asked, use_tqdm):
        import torch

        assert asked.top_k == 1
        ids = torch.tensor([prompt])
        made = self.model.generate(
            ids,
            max_new_tokens=asked.max_tokens,
            min_new_tokens=asked.min_tokens,
            eos_token_id=[asked.end_id, *(asked.stop_token_ids or ())],
            repetition_penalty=asked.repetition_penalty or 1.0,
            no_repeat_ngram_size=asked.no_repeat_ngram_size or 0,
            suppress_tokens=asked.bad_token_ids,
            output_scores=True,
            return_dict_in_generate=True,
        )
        logits = torch.cat(made.scores) if asked.return_generation_logits else None
        output = SimpleNamespace(token_ids=made.sequences[0, -len(made.scores) :].tolist(), generation_logits=logits)
        context = self.model(ids).logits[0] if asked.return_context_logits else None
        return SimpleNamespace(outputs=[output], context_logits=context)


class TensorRtLlmDouble(TensorRtLlm):
    name, device, gpu = "tensorrt-llm-double", "cpu", _cuda.Gpu("none", (9, 0), "0")

    def __init__(self):
        Torch.__init__(self)
        self.llm = install(self.torch)


class TensorRtLlmWithoutBuilder(TensorRtLlmDouble):
    name = "tensorrt-llm-1.3-double"

    def __init__(self):
        super().__init__()
        del self.llm.Builder
