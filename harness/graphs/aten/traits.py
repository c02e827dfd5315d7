"""What each ATen op does to rounding: whether it computes, what it adds up, and whether it hides a cancellation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import cache
from itertools import takewhile
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ...core.arithmetic import Sums

Op: TypeAlias = Any
"""An overload of an ATen op, such as `aten.add.Tensor`."""


class Kind(Enum):
    MOVES = auto()
    """Each result is one of the operands' values, its negative or its sign."""
    STORES = auto()
    """It writes values in a dtype, which may round them."""
    QUANTIZES = auto()
    """Its results are steps, so a small error in an operand can tip one."""
    RANKS = auto()
    """It orders values, and may order equal ones in any way."""
    READS_BITS = auto()
    """Its result depends on the operand's dtype, so it cannot run in a wider one."""
    COMPUTES = auto()


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_KINDS = {
    Kind.MOVES: _names(
        "_unsafe_view _unsafe_index abs adaptive_max_pool2d amax amin aminmax block_diag cat channel_shuffle clamp "
        "clamp_max clamp_min clone constant_pad_nd copysign cummax cummin diag_embed diagonal_backward "
        "diagonal_scatter embedding empty empty_like empty_strided flip fmax fmin gather hardtanh im2col index "
        "index_copy index_fill index_select lift_fresh lift_fresh_copy masked_fill masked_scatter masked_select max "
        "max_pool2d_with_indices max_pool3d_with_indices maximum min minimum nan_to_num neg new_empty "
        "new_empty_strided new_ones new_zeros ones ones_like pixel_shuffle pixel_unshuffle reflection_pad1d "
        "reflection_pad2d relu repeat repeat_interleave replication_pad1d replication_pad2d roll rot90 scatter "
        "select_backward select_scatter sign slice_backward slice_scatter split_with_sizes_copy stack take threshold "
        "threshold_backward tril triu unsafe_split upsample_nearest1d upsample_nearest2d where zero zeros zeros_like "
        "upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d "
        "_unique _unique2 unique_consecutive unique_dim unique_dim_consecutive"
    ),
    Kind.STORES: _names("_to_copy arange copy fill full full_like new_full scalar_tensor"),
    Kind.QUANTIZES: _names("ceil floor round trunc"),
    Kind.RANKS: _names("kthvalue median mode nanmedian sort topk"),
    Kind.READS_BITS: _names("hash_tensor nextafter"),
}
_OPENED = _names(
    "_log_softmax _log_softmax_backward_data binary_cross_entropy_with_logits elu gelu gelu_backward glu hardsigmoid "
    "hardswish log_sigmoid_forward logsumexp mish native_group_norm native_group_norm_backward "
    "native_layer_norm native_layer_norm_backward nll_loss2d_forward "
    "nll_loss_backward nll_loss_forward silu silu_backward softplus"
)
_FACTORS = {
    **dict.fromkeys(("mm", "bmm", "_grouped_mm", "_scaled_mm", "_scaled_mm_v2"), ("self", "mat2")),
    **dict.fromkeys(("baddbmm", "addbmm"), ("batch1", "batch2")),
    "addmm": ("mat1", "mat2"),
    "mv": ("self", "vec"),
    "addmv": ("mat", "vec"),
    "dot": ("self", "tensor"),
    "convolution": ("input", "weight"),
    "convolution_backward": ("grad_output", "input", "weight"),
}
_PICKS = _names("argmax argmin kthvalue max median min nanmedian sort topk")
INDEX_ARGUMENTS = ("index", "indices", "target")
"""The names under which ATen's ops take places in another tensor."""
_ARITHMETIC = _names("add addcdiv addcmul div fmod lerp mul reciprocal remainder rsub sqrt sub")
_BATCH_NORMS = _names("batch_norm_update_stats cudnn_batch_norm miopen_batch_norm native_batch_norm")
_SOFTMAXES = _names("_safe_softmax _softmax")
_FUNCTIONS_OF_SCHEMAS = {"reciprocal": "div", "rsqrt": "sqrt"}
_READ_THE_FORWARD_RESULT = _names("_softmax_backward_data sigmoid_backward tanh_backward")


@cache
def name_of(op: Op) -> str:
    """The op's name, which its form in place shares."""
    return str(op.overloadpacket.__name__).removesuffix("_")


def kind_of(op: Op, arguments: Mapping[str, Any]) -> Kind:
    if op is torch.ops.aten.view.dtype:
        return Kind.READS_BITS
    if op.is_view or torch.Tag.inplace_view in op.tags or arguments.get("stable"):
        return Kind.MOVES
    if name_of(op) == "index_put" and not arguments.get("accumulate"):
        return Kind.MOVES
    if name_of(op) == "abs" and arguments["self"].dtype.is_complex:
        return Kind.COMPUTES
    if arguments.get("decimals"):  # it multiplies before it rounds
        return Kind.COMPUTES
    if arguments.get("reduce") and name_of(op) == "scatter":
        return Kind.COMPUTES
    return next((kind for kind, names in _KINDS.items() if name_of(op) in names), Kind.COMPUTES)


def written_by(op: Op, arguments: Mapping[str, Any]) -> list[str]:
    """The arguments that a call changes in place. The schema of a batch norm does not own up to its statistics."""
    if name_of(op) in _BATCH_NORMS and arguments.get("training", True) and arguments["running_mean"] is not None:
        return ["running_mean", "running_var"]
    return [one.name for one in op._schema.arguments if one.alias_info and one.alias_info.is_write]


def leaves_its_result_unwritten(op: Op) -> bool:
    """opdiff fills such a result with zeros, so that every run gives the same."""
    return op.namespace == "aten" and "empty" in name_of(op).split("_")


@cache
def is_made_of_other_ops(op: Op) -> bool:
    """Whether it has no kernel of its own, on any device."""
    if not torch._C._dispatch_has_kernel(op.name()):
        return False
    keys = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CPU", "CUDA")
    return [key for key in keys if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)] == [keys[0]]


def returns_several(op: Op) -> bool:
    """Whether it returns a tuple or a list, even one of a single tensor."""
    returns = op._schema.returns
    return len(returns) > 1 or any(str(one.type).startswith("List") for one in returns)


def gives_whole_numbers(op: Op, arguments: Mapping[str, Any]) -> bool:
    is_a_floor_division = name_of(op) == "floor_divide" or bool(arguments.get("rounding_mode"))
    return is_a_floor_division or kind_of(op, arguments) is Kind.QUANTIZES


def hides_a_cancellation(op: Op) -> bool:
    """Whether its usual formula errs by more than a rounding of its operands explains, as gelu's 1 + erf does."""
    return str(op.overloadpacket.__name__) in _OPENED


def overwrites_by_index(op: Op, arguments: Mapping[str, Any]) -> bool:
    """Whether its result is undefined where an index comes twice."""
    overwrites = name_of(op) in ("index_put", "index_copy", "scatter") and kind_of(op, arguments) is Kind.MOVES
    return overwrites or unpools(op)


def unpools(op: Op) -> bool:
    return name_of(op).startswith("max_unpool")


def with_defaults_of_its_dtype(op: Op, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments with the numbers that the op would take from its operand's dtype, and so others in float64."""
    if name_of(op) != "nan_to_num" or not arguments["self"].is_floating_point():
        return arguments
    largest = torch.finfo(arguments["self"].dtype).max
    given = {name: value for name, value in arguments.items() if value is not None}
    return {"nan": 0.0, "posinf": largest, "neginf": -largest, **given}


def errs_by_the_norm(op: Op) -> bool:
    """Whether each value's error goes by the whole matrix or signal, as in a factorization or a Fourier transform."""
    name = name_of(op).lstrip("_")
    is_a_sum = "norm" in name or "cross" in name
    return (name.startswith(("linalg_", "fft_", "cholesky")) and not is_a_sum) or name in ("geqrf", "ormqr")


def normalizes_by_the_batch(op: Op, arguments: Mapping[str, Any]) -> bool:
    is_a_batch_norm = "batch_norm" in name_of(op) and not name_of(op).endswith(("backward", "stats"))
    return is_a_batch_norm and bool(arguments.get("training", name_of(op).endswith("with_update")))


def picks_by_value(op: Op) -> bool:
    """Whether it can give the indices of the largest values along an axis, or of those of another rank."""
    return name_of(op) in _PICKS


def is_right_up_to_a_sign(op: Op) -> bool:
    """Whether any of several sets of vectors is a right answer."""
    return name_of(op) in ("_linalg_eigh", "_linalg_svd", "linalg_eig", "linalg_qr")


def is_right_in_any_order(op: Op) -> bool:
    return name_of(op).lstrip("_") in ("linalg_eig", "linalg_eigvals")


def factors_of(op: Op) -> tuple[str, ...]:
    """The arguments that a tensor core would multiply."""
    return _FACTORS.get(name_of(op), ())


def saved_results_of(op: Op) -> tuple[str, ...]:
    """The arguments in which a backward op reads the forward op's result."""
    return ("output",) if name_of(op) in _READ_THE_FORWARD_RESULT else ()


def function_of(op: Op) -> str:
    """The name under which an arithmetic would state the op's accuracy."""
    return _FUNCTIONS_OF_SCHEMAS.get(name_of(op), name_of(op))


def is_a_softmax(op: Op) -> bool:
    return name_of(op) in _SOFTMAXES


def differentiates_a_softmax(op: Op) -> bool:
    return name_of(op) == "_softmax_backward_data"


def interpolates(op: Op) -> bool:
    """Whether it reads its first operand at coordinates that it computes."""
    return name_of(op).lstrip("_").startswith(("upsample_", "grid_sampler_"))


def is_approximated(op: Op) -> bool:
    """Whether libraries compute it by a polynomial, which is less precise than one rounding."""
    return torch.Tag.pointwise in op.tags and name_of(op) not in _ARITHMETIC


def kind_of_sum(op: Op) -> Sums:
    if factors_of(op):
        return Sums.PRODUCTS
    return Sums.NORMS if "_norm" in name_of(op) and "vector" not in name_of(op) else Sums.REDUCTIONS


def terms_of(op: Op, arguments: Mapping[str, Any], results: Sequence[Tensor]) -> int:
    """How many terms its longest sum has. For an op that is not known, this is the most that its shapes suggest."""
    operands = [value for value in arguments.values() if isinstance(value, Tensor) and value.numel()]
    sizes = [result.numel() for result in results if result.numel()]
    if torch.Tag.pointwise in op.tags or not operands or not sizes:
        return 1
    if name_of(op).startswith("convolution"):
        weight, gradient = arguments["weight"], arguments.get("grad_output")
        per_filter = weight.numel() // (weight.shape[1] if arguments["transposed"] else weight.shape[0])
        return int(per_filter if gradient is None else max(per_filter, gradient.numel() // gradient.shape[1]))
    if factors := factors_of(op):
        return int(arguments[factors[0]].shape[-1])
    largest = max(operands, key=Tensor.numel)
    if largest.numel() > max(sizes) or not largest.ndim:
        return max(largest.numel() // min(sizes), 1)
    axis = arguments["dim"] if isinstance(arguments.get("dim"), int) else -1
    return max(largest.numel() // min(sizes), largest.shape[axis % largest.ndim])


@cache
def _positional_names(op: Op) -> list[str]:
    return [declared.name for declared in op._schema.arguments if not declared.kwarg_only]


def split(op: Op, arguments: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The positional arguments and the keywords. One that follows a default which is left out must be a keyword."""
    keywords = dict(arguments)
    return [keywords.pop(name) for name in takewhile(arguments.__contains__, _positional_names(op))], keywords
