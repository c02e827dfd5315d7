"""The scale of an ATen node's rounding error, and the answers that torch leaves open."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opdiff.references import attention, linear, norms, softmaxes, windows

from ...core.exact import Exact, Leeway
from ..graph import Node, Trait
from . import products, traits
from .computation import computation_of
from .node_traits import ATTENTION, CPU_ATTENTION
from .program import real_dtype
from .steps import Refused, Step, writes_a_place_twice
from .traits import Kind

Run = Callable[[Sequence[Tensor]], list[Tensor | None]]
"""Computes a step's outputs from its operands."""
Given = Mapping[str, Any]
"""A step's arguments by name, with float64 tensors for its operands."""
_NEEDS_NO_SCALE = Trait.MOVES | Trait.COMPARES | Trait.CASTS


def _convolution(given: Given, dtype: str) -> Exact:
    padding = [*given["padding"]] * (given["input"].ndim - 2) if len(given["padding"]) == 1 else [*given["padding"]]
    window = given["stride"], given["dilation"], padding * 2
    return windows.conv(given["input"], given["weight"], given["bias"], *window, given["groups"])


def _gemm(first: str, second: str, given: Given, dtype: str) -> Exact:
    alpha, beta = given.get("alpha", 1), given.get("beta", 1)
    bias = given["self"] if beta else None
    return linear.gemm(given[first], given[second], bias, alpha, beta, False, False)


def _scaled_gemm(given: Given, dtype: str) -> Exact:
    return linear.gemm(*products.scaled_factors(given), given.get("bias"), 1, 1, False, False)


def _grouped_product(given: Given, dtype: str) -> Exact:
    apply, a, b = partial(products.grouped_product, given.get("offs")), given["self"], given["mat2"]
    value = apply(a, b)
    return Exact(value, linear.product_scale(apply, a, b, value, a.shape[-1]))


def _attention(given: Given, dtype: str) -> Exact:
    tensors = given["query"], given["key"], given["value"], given.get("attn_mask")
    return attention.attention(*tensors, given.get("is_causal", False), given.get("scale"))


def _layer_norm(given: Given, dtype: str) -> Exact:
    x, weight, bias = given["input"], given["weight"], given["bias"]
    axes = tuple(range(x.ndim - len(given["normalized_shape"]), x.ndim))
    return norms.standardized(x, axes, x.new_ones(()) if weight is None else weight, bias, given["eps"], dtype)


_REFERENCES: Mapping[str, Callable[[Given, str], Exact]] = {
    **dict.fromkeys(("mm", "bmm"), lambda given, dtype: linear.matmul(given["self"], given["mat2"])),
    **dict.fromkeys((ATTENTION, CPU_ATTENTION), _attention),
    **dict.fromkeys(products.SCALED, _scaled_gemm),
    "_grouped_mm": _grouped_product,
    "_softmax": lambda given, dtype: softmaxes.softmax(given["self"], given["dim"], dtype),
    "addmm": partial(_gemm, "mat1", "mat2"),
    "addmv": partial(_gemm, "mat", "vec"),
    "baddbmm": partial(_gemm, "batch1", "batch2"),
    "dot": lambda given, dtype: linear.matmul(given["self"], given["tensor"]),
    "mv": lambda given, dtype: linear.matmul(given["self"], given["vec"]),
    "convolution": _convolution,
    "native_layer_norm": _layer_norm,
}
"""The catalogue's references, which give an op's first output with its written scale."""


def _has_a_reference(node: Node, step: Step) -> bool:
    if node.op not in _REFERENCES or not step.operands[0].shape:
        return False
    offsets = step.places_of("offs")
    data = [slot for place, slot in enumerate(step.operands) if place not in offsets]
    are_plain = all(slot.dtype.is_floating_point and all(slot.shape) for slot in data)
    gives_only_the_first = not step.written and not any(node.outputs[1:])
    return are_plain and gives_only_the_first and not step.arguments.get("transposed")


def is_written(node: Node, step: Step) -> bool:
    """Whether the node's scale needs no second look."""
    is_whole = traits.gives_whole_numbers(step.op, step.call.arguments)
    return node.has(_NEEDS_NO_SCALE) or is_whole or _has_a_reference(node, step)


def _is_one_formula(step: Step) -> bool:
    is_scaled_sum = step.arguments.get("alpha", 1) != 1
    return torch.Tag.pointwise in step.op.tags and len(step.operands) <= 2 and not is_scaled_sum


def with_its_computation(node: Node, step: Step) -> Node:
    """Adds a `Computation` to a model's node that has no written scale. The likes of gelu have one."""
    is_one_formula = _is_one_formula(step)
    if is_written(node, step) or (is_one_formula and traits.hides_a_cancellation(step.op)):
        return node
    return replace(node, computation=computation_of(step, stores_its_steps=not is_one_formula))


def _tied(given: Given, picked: Tensor) -> Tensor:
    """Where the value that was picked comes more than once along the axis."""
    ranked, axis = given["self"], given.get("dim", -1)
    if not ranked.ndim:
        return torch.zeros_like(picked, dtype=torch.bool)
    kept = picked if picked.ndim == ranked.ndim else picked.unsqueeze(axis)
    rows, values = ranked.movedim(axis, -1).sort().values.contiguous(), kept.movedim(axis, -1).contiguous()
    values = values.to(rows.dtype)
    counts = torch.searchsorted(rows, values, right=True) - torch.searchsorted(rows, values)
    return (counts > 1).movedim(-1, axis).reshape(picked.shape)


def _moved(step: Step, given: Given, values: Sequence[Tensor | None]) -> list[Exact | None]:
    exacts = [None if one is None else Exact(one) for one in values]
    is_undefined = traits.overwrites_by_index(step.op, given) and writes_a_place_twice(step.op, given)
    if is_undefined or given.get("sorted") is False:
        return [None if exact is None else replace(exact, leeway=(Leeway(True),)) for exact in exacts]
    if step.call.kind is Kind.RANKS and len(exacts) == 2 and exacts[1]:
        picked, _ = step.op(given["self"], **{name: value for name, value in given.items() if name != "self"})
        exacts[1] = replace(exacts[1], leeway=(Leeway(_tied(given, picked)),))
    return exacts


def _whole_numbers(
    step: Step, tensors: Sequence[Tensor], values: Sequence[Tensor | None], run: Run
) -> list[Exact | None]:
    """A quotient may be rounded to float32 before it is made whole, which can tip it."""
    first, *others = tensors
    divides = step.call.kind is Kind.COMPUTES and first.is_floating_point()
    eps = torch.finfo(torch.promote_types(step.operands[0].dtype, torch.float32)).eps
    tipped = [run([first * (1 + sign * eps), *others]) for sign in (1, -1) if divides]

    def with_its_neighbours(place: int, value: Tensor) -> Exact:
        leeway = tuple(Leeway(other[place] != value, other[place]) for other in tipped)
        return Exact(value, value.double(), leeway=leeway, is_whole=True)

    return [None if one is None else with_its_neighbours(place, one) for place, one in enumerate(values)]


def with_scales(node: Node, step: Step, given: Given, tensors: Sequence[Tensor], run: Run) -> list[Exact | None]:
    """`given` are the step's arguments with these tensors in them, and `run` computes its outputs from any."""
    if _has_a_reference(node, step):
        try:
            return [_REFERENCES[node.op](given, real_dtype(step.operands[0])), *[None] * (len(node.outputs) - 1)]
        except NotImplementedError as error:
            raise Refused(f"opdiff has no reference for {error}") from error
    values = run(tensors)
    if node.has(_NEEDS_NO_SCALE):
        return _moved(step, given, values)
    if traits.gives_whole_numbers(step.op, given):
        return _whole_numbers(step, tensors, values, run)
    if _is_one_formula(step) and traits.hides_a_cancellation(step.op):  # gelu's 1 + erf is multiplied by its operand
        return [None if one is None else Exact(one, one.abs() + tensors[0].abs()) for one in values]
    if traits.is_right_up_to_a_sign(step.op):
        return [None if one is None else Exact(one, leeway=(Leeway(True),)) for one in values]
    return [None if one is None else Exact(one, one if one.is_floating_point() else 0.0) for one in values]
