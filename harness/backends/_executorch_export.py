"""Takes a torch builder through ExecuTorch's export, quantizer and partitioner. Only the converter imports this."""

from __future__ import annotations

import functools
import io
import warnings
from collections.abc import Collection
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
from ..worker.backend import ATEN, QUANTIZED, Model
from ..worker.torch_tensors import dtype_name, from_torch, to_torch, zeros_for
from ._executorch_lowered import PTE, Lowered, LoweredStep
from ._executorch_placement import DELEGATE_CALL, placed_nodes

_TOSA_PROFILES = {"float32": "FP", "float16": "FP", "bfloat16": "FP+bf16", "qint8": "INT"}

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
    nodes = placed_nodes(edge.exported_program().graph_module, delegate, model.dtype in QUANTIZED)
    if delegate == "tosa":
        steps, files = _tosa_steps(edge.exported_program())
        return Lowered(files, nodes, steps)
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


def _tosa_steps(program: Any) -> tuple[list[LoweredStep], dict[str, bytes]]:
    """A partitioned edge program as plain steps, which run where the program itself cannot, and their files."""
    user_inputs = list(program.graph_signature.user_inputs)
    stored = {**program.state_dict, **program.constants}
    stored_as = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    steps: list[LoweredStep] = []
    files: dict[str, bytes] = {}
    for node in program.graph.nodes:
        if node.op == "placeholder" and node.name in user_inputs:
            steps.append(LoweredStep(node.name, "input", [user_inputs.index(node.name)]))
        elif node.op == "placeholder":
            constant = from_torch(stored[stored_as[node.name]])
            saved = io.BytesIO()
            np.save(saved, constant.array)
            files[f"{node.name}.npy"] = saved.getvalue()
            steps.append(LoweredStep(node.name, "constant", [f"{node.name}.npy", constant.dtype]))
        elif node.op == "output":
            steps.append(LoweredStep(node.name, "output", _encoded(node.args[0])))
        elif node.op == "call_function" and node.target.__name__ == DELEGATE_CALL:
            delegate, *operands = node.args
            files[f"{node.name}.tosa"] = getattr(program.graph_module, delegate.target).processed_bytes
            results = [[dtype_name(value), list(value.shape)] for value in node.meta["val"]]
            steps.append(LoweredStep(node.name, "tosa", [f"{node.name}.tosa", _encoded(operands), results]))
        elif node.op == "call_function":
            keywords = {key: _encoded(value) for key, value in node.kwargs.items()}
            steps.append(LoweredStep(node.name, _name_in_torch_ops(node.target), _encoded(node.args), keywords))
    return steps, files


def _name_in_torch_ops(op: Any) -> str:
    """An edge op's name has its namespace, and a plain ATen op's lacks it."""
    return str(op) if isinstance(op, torch._ops.OpOverload) else str(op.__name__)


def _encoded(argument: Any) -> Any:
    if isinstance(argument, (list, tuple)):
        return [_encoded(item) for item in argument]
    if isinstance(argument, torch.fx.Node):
        return {"step": argument.name}
    if isinstance(argument, (torch.dtype, torch.layout, torch.memory_format)):
        return {"torch": str(argument).removeprefix("torch.")}
    return str(argument) if isinstance(argument, torch.device) else argument
