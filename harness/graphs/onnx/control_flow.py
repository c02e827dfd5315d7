"""If, Loop and Scan, given a way to run their bodies."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from ...core.errors import UsageError
from ...core.tensor import Array
from ..graph import Node, NoReference, RunBody, Value
from ..values import is_array

MOST_ITERATIONS = 100_000


def _item(value: Value) -> int:
    if not is_array(value):
        raise ValueError("a condition or a count is not a tensor")
    return int(value.item())


def _stacked(steps: Sequence[Value], axis: int) -> Array:
    return np.stack([np.asarray(step) for step in steps], axis)


def _if(node: Node, operands: Sequence[Value], run: RunBody) -> list[Value]:
    return run(node.bodies["then_branch" if _item(operands[0]) else "else_branch"], [])


def _loop(node: Node, operands: Sequence[Value], run: RunBody) -> list[Value]:
    count, condition, *state = operands
    body = node.bodies["body"]
    is_a_for_loop = condition is None and count is not None
    goes_on: Value = np.array(True) if condition is None else condition
    steps = []
    for index in itertools.count() if count is None else range(_item(count)):
        if not _item(goes_on):
            break
        if index == MOST_ITERATIONS:
            raise UsageError(f"the Loop {node.name} runs for more than the limit of {MOST_ITERATIONS} iterations")
        again, *results = run(body, [np.array(index), goes_on, *state])
        goes_on = goes_on if is_a_for_loop else again
        state, scanned = results[: len(state)], results[len(state) :]
        steps.append(scanned)
    if not steps and len(body.outputs) > 1 + len(state):
        raise NoReference("it has no step that gives its outputs a shape")
    return [*state, *(_stacked(column, 0) for column in zip(*steps))]


def _each(node: Node, key: str) -> Iterable[int]:
    """An attribute of Scan with one number for each input or output, all zero by default."""
    numbers = node.attributes.get(key)
    return numbers if isinstance(numbers, list) else itertools.repeat(0)


def _state_and_rows(node: Node, operands: Sequence[Value]) -> tuple[list[Value], list[Array]]:
    """A Scan's first state, and each scanned input with its steps along the first axis."""
    count = node.attributes["num_scan_inputs"]
    assert isinstance(count, int)
    rows = []
    axes, directions = _each(node, "scan_input_axes"), _each(node, "scan_input_directions")
    for x, axis, backwards in zip(operands[-count:], axes, directions):
        steps = np.moveaxis(np.asarray(x), axis, 0)
        rows.append(steps[::-1] if backwards else steps)
    return list(operands[:-count]), rows


def _scan(node: Node, operands: Sequence[Value], run: RunBody) -> list[Value]:
    if node.definition == "Scan-8":
        raise NoReference("Scan had another form before opset 9")
    state, rows = _state_and_rows(node, operands)
    steps = []
    for row in zip(*rows):
        results = run(node.bodies["body"], [*state, *map(np.asarray, row)])
        state, scanned = results[: len(state)], results[len(state) :]
        steps.append(scanned)
    if not steps and len(node.outputs) > len(state):
        raise NoReference("it has no step that gives its outputs a shape")
    columns = zip(zip(*steps), _each(node, "scan_output_axes"), _each(node, "scan_output_directions"))
    return [*state, *(_stacked(column[::-1] if backwards else column, axis) for column, axis, backwards in columns)]


OPS: Mapping[str, Callable[[Node, Sequence[Value], RunBody], list[Value]]] = {"If": _if, "Loop": _loop, "Scan": _scan}


def first_arguments(node: Node, operands: Sequence[Value]) -> list[Value]:
    if node.op == "Loop":
        return [np.array(0), np.array(True), *operands[2:]]
    if node.op == "Scan":
        state, rows = _state_and_rows(node, operands)
        return [*state, *(np.asarray(steps[0]) for steps in rows if len(steps))]
    return []
