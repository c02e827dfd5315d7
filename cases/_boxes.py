"""Boxes and scores for the suppression cases. A box is two opposite corners, (y1, x1, y2, x2)."""

from __future__ import annotations

import numpy as np

from opdiff import Value, inputs
from opdiff.inputs import Draw, InputClass


def clustered(draw: Draw) -> Value:
    """Several detections of each of a few objects, as a detector gives them."""
    pair = (*draw.shape[:-1], 2)
    centres = draw.rng.integers(0, 3, pair) * 3.0 + 0.4 * draw.rng.standard_normal(pair)
    halves = draw.rng.uniform(0.7, 1.3, pair)
    return np.concatenate([centres - halves, centres + halves], -1)


def _flipped(draw: Draw) -> Value:
    boxes = clustered(draw)
    return np.where(draw.rng.random((*draw.shape[:-1], 1)) < 0.5, boxes[..., [2, 1, 0, 3]], boxes)


def _on_a_grid(draw: Draw) -> Value:
    """Small whole coordinates: duplicates, boxes that only touch, and overlaps of exactly one half."""
    pair = (*draw.shape[:-1], 2)
    corners = draw.rng.integers(0, 4, pair) * 2
    return np.concatenate([corners, corners + draw.rng.choice([2, 4], pair)], -1)


def _flat(draw: Draw) -> Value:
    boxes = clustered(draw)
    boxes[..., ::3, 2] = boxes[..., ::3, 0]
    return boxes


def _boxes(name: str, boxes: inputs.Fill, scores: inputs.Fill | None = None) -> InputClass:
    return InputClass(name, boxes, rest=scores or inputs.uniform(0, 1))


CLASSES = (
    _boxes("clustered", clustered),
    _boxes("pixels", lambda draw: 200 * clustered(draw)),  # areas that overflow float16
    _boxes("tied-scores", clustered, lambda draw: draw.rng.integers(0, 5, draw.shape) / 4),
    _boxes("negative-scores", clustered, Draw.normal),
    _boxes("flipped-corners", _flipped),
    _boxes("exact-overlaps", _on_a_grid),
    _boxes("zero-area", _flat),
    _boxes("none-above-threshold", clustered, inputs.uniform(-3, -2)),
)
