"""Takes a torch builder through ExecuTorch's export, quantizer and partitioner, and reads where its ops went.

Only the converter imports this.
"""

from __future__ import annotations

import functools
import io
import warnings
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import executorch.kernels.quantized  # noqa: F401  (registers the ops that quantize outside a delegate)
import numpy as np
import torch
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch._export import utils as export_utils
from torch.export import ExportedProgram, export
from torchao.quantization.pt2e import MinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from ..core.tensor import Tensor
from ..worker import torch_models
from ..worker.backend import ATEN, QUANTIZED, Model, Node, narrowest_float
from ..worker.torch_tensors import dtype_name, from_torch, to_torch, zeros_for
from ._executorch_lowered import PTE, Lowered

_TOSA_PROFILES = {"float32": "FP", "float16": "FP", "bfloat16": "FP+bf16", "qint8": "INT"}
_PROGRAM = """
import operator
from math import inf, nan

import torch


def program(input, constant, tosa):
"""

_DELEGATE_CALL = "executorch_call_delegate"
# Ops that only lay data out or make a constant. They may stay outside a delegate that does the arithmetic.
_LAYOUT = {
    *("_clone_dim_order", "alias_copy", "clone", "detach_copy", "expand_copy", "permute_copy", "select_copy"),
    *("slice_copy", "split_with_sizes_copy", "squeeze_copy", "unsqueeze_copy", "view_copy"),
    *("arange", "full", "full_like", "scalar_tensor"),
}
_CASTS = {"_to_copy", "_to_dim_order_copy"}
_FUSED_ACTIVATIONS = {"clamp", "hardtanh", "relu"}
_QUANTIZERS = {"quantize_per_tensor", "quantize_per_channel"}
_DEQUANTIZERS = {"dequantize_per_tensor", "dequantize_per_channel"}

# torch lists all its composite ops again for each namespace and each pass, which is 40% of the time of a small model.
# No op is registered while a model is lowered, so once for each model is enough.
_list_composite_ops = functools.cache(export_utils._materialize_cpp_cia_ops)
export_utils._materialize_cpp_cia_ops = _list_composite_ops
warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # from each copy of a graph


class BuilderModule(torch.nn.Module):
    """The builder with its constants as parameters or buffers, which is where quantizers and delegates look."""

    def __init__(self, model: Model, buffers: Collection[str] = ()) -> None:
        super().__init__()
        self.model = model
        constants = [operand for operand in model.operands if isinstance(operand, Tensor)]
        self.names = [f"constant_{index}" for index in range(len(constants))]
        for name, constant in zip(self.names, constants):
            if name in buffers:
                self.register_buffer(name, to_torch(constant))
            else:
                self.register_parameter(name, torch.nn.Parameter(to_torch(constant), requires_grad=False))

    def forward(self, *inputs: torch.Tensor) -> tuple[Any, ...]:
        names = iter(self.names)
        return self.model.bind(torch, lambda _: getattr(self, next(names)))(*inputs)


def _running_statistics(exported: ExportedProgram) -> set[str]:
    """The parameters that are a batch norm's mean and variance. Passes expect buffers there, as in torch.nn."""
    parameters = exported.graph_signature.inputs_to_parameters
    norms = exported.graph.find_nodes(op="call_function", target=torch.ops.aten.batch_norm.default)
    statistics = [operand.name for norm in norms for operand in norm.args[3:5] if operand is not None]
    return {parameters[name] for name in statistics if name in parameters}


def _exported(model: Model, delegate: str) -> ExportedProgram:
    examples = tuple(zeros_for(spec) for spec in model.inputs)
    if model.format == ATEN:
        return export(*torch_models.load(model).exportable(examples))
    exported = export(BuilderModule(model), examples)
    if buffers := _running_statistics(exported):
        exported = export(BuilderModule(model, buffers), examples)
    return export(_quantized(exported, model, delegate), examples) if model.dtype in QUANTIZED else exported


def lower(model: Model, delegate: str) -> Lowered:
    _list_composite_ops.cache_clear()
    with torch.no_grad():
        exported = _exported(model, delegate)
    # As in both delegates' own tests. Whether an op has a kernel is then for the runtime to say.
    settings = EdgeCompileConfig(_check_ir_validity=False)
    edge = to_edge_transform_and_lower(
        exported, partitioner=_partitioners(delegate, model.dtype), compile_config=settings
    )
    nodes = _placed_nodes(edge.exported_program().graph_module, delegate, model.dtype in QUANTIZED)
    if delegate == "tosa":
        source, files = _as_source(edge.exported_program())
        return Lowered(files, nodes, source)
    return Lowered({PTE: edge.to_executorch().buffer}, nodes)


def _tosa_spec(dtype: str) -> Any:
    from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec

    return TosaCompileSpec(f"TOSA-1.0+{_TOSA_PROFILES.get(dtype, 'INT+FP')}")


def _partitioners(delegate: str, dtype: str) -> list[Any]:
    if delegate == "xnnpack":
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

        return [XnnpackPartitioner()]
    if delegate == "tosa":
        from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

        return [TOSAPartitioner(_tosa_spec(dtype))]
    return []


def _quantizer(delegate: str, dtype: str) -> Any:
    if delegate == "xnnpack":
        from executorch.backends.xnnpack.quantizer import xnnpack_quantizer

        config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
        return xnnpack_quantizer.XNNPACKQuantizer().set_global(_over_whole_range(config))
    from executorch.backends.arm import quantizer as arm_quantizer

    config = arm_quantizer.get_symmetric_quantization_config(is_per_channel=True)
    return arm_quantizer.TOSAQuantizer(_tosa_spec(dtype)).set_global(_over_whole_range(config))


def _over_whole_range(config: Any) -> Any:
    """Both quantizers would cut outliers off by a histogram, but a check's inputs fill all of the calibrated range."""
    usual_observer = config.input_activation.observer_or_fake_quant_ctr()
    observer = MinMaxObserver.with_args(eps=float(usual_observer.eps))
    activation = replace(config.input_activation, observer_or_fake_quant_ctr=observer)
    return replace(config, input_activation=activation, output_activation=activation)


def _quantized(exported: ExportedProgram, model: Model, delegate: str) -> Any:
    observed = prepare_pt2e(exported.module(), _quantizer(delegate, model.dtype))
    for frame in model.calibration:
        observed(*(to_torch(tensor) for tensor in frame))
    return convert_pt2e(observed)


def _placed_nodes(module: Any, delegate: str, is_quantized: bool) -> list[Node]:
    """`module` is the graph module of an edge program after partitioning."""
    host = "torch" if delegate == "tosa" else "cpu"  # what runs the ops outside a delegate
    calls = list(_calls(module, host, delegate))
    is_delegated = any(device == delegate for _, device in calls)
    nodes = []
    for call, device in calls:
        computes = _computes(call, is_quantized)
        precision = _precision(call, is_quantized) if computes else ""
        node = Node(call.name, _op_of(call), device, precision, only_moves=not computes)
        if delegate != "none" and device == host and (computes or not is_delegated):
            node = replace(node, fallback=True)
        elif is_quantized and node.precision == "float32":
            node = replace(node, fallback=True, note="the quantizer left it in float32")
        nodes.append(node)
    if delegate != "none" and not nodes:
        return [Node("the model", "", host, fallback=True)]
    return nodes


def _calls(module: Any, device: str, delegate: str) -> Iterator[tuple[Any, str]]:
    """Each call of an op with its device. A delegate's call stands for the ops that it took."""
    for call in module.graph.nodes:
        if call.op != "call_function":
            continue
        if call.target.__name__ == _DELEGATE_CALL:
            taken = getattr(module, call.args[0].target).original_module
            yield from _calls(taken.graph_module, delegate, delegate)
        elif call.target.__name__ != "getitem":
            yield call, device


def _op_of(call: Any) -> str:
    """`add` for `aten.add.Tensor`."""
    parts: list[str] = call.target.__name__.split(".")
    return parts[-2] if len(parts) > 1 else parts[0]


def _input_dtypes(call: Any) -> list[str]:
    values = [source.meta.get("val") for source in call.all_input_nodes]
    return [dtype_name(value) for value in values if hasattr(value, "dtype")]


def _computes(call: Any, is_quantized: bool) -> bool:
    op = _op_of(call)
    if op in _CASTS:
        return _input_dtypes(call) != [dtype_name(call.meta["val"])]
    if op in _QUANTIZERS | _DEQUANTIZERS:
        return not is_quantized  # a quantized graph takes and gives float32
    return op not in _LAYOUT


def _precision(call: Any, is_quantized: bool) -> str:
    if is_quantized and _starts_quantized(call) and _ends_quantized(call):
        return "int8"
    return "" if _op_of(call) in _CASTS else narrowest_float(_input_dtypes(call))


def _starts_quantized(call: Any) -> bool:
    """Whether its first operand comes from a dequantizer, perhaps through an op that it is fused with."""
    sources = call.all_input_nodes
    if not sources or sources[0].op != "call_function":
        return False
    op = _op_of(sources[0])
    is_fused = op in _LAYOUT or _op_of(call) in _FUSED_ACTIVATIONS
    return op in _DEQUANTIZERS or (is_fused and _starts_quantized(sources[0]))


def _ends_quantized(call: Any) -> bool:
    """Whether its result goes only to quantizers, perhaps through an op that it is fused with."""
    for user in call.users:
        if user.op != "call_function":
            return False
        op = _op_of(user)
        is_fused = op in _LAYOUT or op in _FUSED_ACTIVATIONS or op == "getitem"
        if op not in _QUANTIZERS and not (is_fused and _ends_quantized(user)):
            return False
    return True


def _as_source(program: Any) -> tuple[str, dict[str, bytes]]:
    """A partitioned edge program as Python, which runs where the program itself cannot, and the files that it reads."""
    user_inputs = list(program.graph_signature.user_inputs)
    stored = {**program.state_dict, **program.constants}
    stored_as = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    lines: list[str] = []
    files: dict[str, bytes] = {}
    for node in program.graph.nodes:
        if node.op == "placeholder" and node.name in user_inputs:
            lines.append(f"{node.name} = input({user_inputs.index(node.name)})")
        elif node.op == "placeholder":
            constant = from_torch(stored[stored_as[node.name]])
            saved = io.BytesIO()
            np.save(saved, constant.array)
            files[f"{node.name}.npy"] = saved.getvalue()
            lines.append(f"{node.name} = constant('{node.name}.npy', {constant.dtype!r})")
        elif node.op == "output":
            lines.append(f"return {_literal(node.args[0])}")
        elif node.op == "call_function" and node.target.__name__ == _DELEGATE_CALL:
            delegate, *operands = node.args
            files[f"{node.name}.tosa"] = getattr(program.graph_module, delegate.target).processed_bytes
            results = [[dtype_name(value), list(value.shape)] for value in node.meta["val"]]
            lines.append(f"{node.name} = tosa('{node.name}.tosa', {_literal(operands)}, {results})")
        elif node.op == "call_function":
            keywords = [f"{key}={_literal(value)}" for key, value in node.kwargs.items()]
            arguments = ", ".join([*map(_literal, node.args), *keywords])
            lines.append(f"{node.name} = {_function_name(node.target)}({arguments})")
    return _PROGRAM + "".join(f"    {line}\n" for line in lines), files


def _function_name(op: Any) -> str:
    """An edge op's name has its namespace, and a plain ATen op's lacks it."""
    name = str(op) if isinstance(op, torch._ops.OpOverload) else op.__name__
    return "operator.getitem" if name == "getitem" else f"torch.ops.{name}"


def _literal(argument: Any) -> str:
    if isinstance(argument, (list, tuple)):
        return f"[{', '.join(map(_literal, argument))}]"
    if isinstance(argument, torch.fx.Node):
        return argument.name
    return repr(str(argument) if isinstance(argument, torch.device) else argument)
