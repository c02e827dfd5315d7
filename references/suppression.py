"""Non-maximum suppression, and the test of whether a selection is one that it allows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opdiff import Exact
from opdiff.core.exact import INDEX, Implied
from opdiff.core.tensor import Array

from ._base import Tensor, torch


def iou(boxes: Tensor) -> Tensor:
    """The intersection over union of every pair of boxes, each given by two opposite corners in either order."""
    low, high = torch.minimum(boxes[:, :2], boxes[:, 2:]), torch.maximum(boxes[:, :2], boxes[:, 2:])
    shared = (torch.minimum(high[:, None], high) - torch.maximum(low[:, None], low)).clamp(min=0).prod(-1)
    area = (high - low).prod(-1)
    return torch.where(shared > 0, shared / (area[:, None] + area - shared), 0.0)


@dataclass(frozen=True)
class Greedy:
    """Takes boxes by falling score, and drops each that overlaps a taken one by more than the threshold."""

    overlap: Array
    scores: Array
    limit: int
    iou_threshold: float
    score_threshold: float

    def select(self) -> Array:
        kept: list[int] = []
        for box in np.argsort(-self.scores, kind="stable"):
            wanted = len(kept) < self.limit and self.scores[box] > self.score_threshold
            if wanted and not (self.overlap[box, kept] > self.iou_threshold).any():
                kept.append(int(box))
        return np.array(kept, np.int64)

    def review(self, kept: Array, format_name: str) -> str | Implied:
        """Equal scores may come in any order, and an overlap within rounding of the threshold may go either way."""
        if len(kept) > self.limit:
            return f"{len(kept)} boxes are selected, and the limit is {self.limit}"
        if (outside := kept[(kept < 0) | (kept >= len(self.scores))]).size:
            return f"the index {outside[0]} is not one of the {len(self.scores)} boxes"
        if (repeated := np.flatnonzero(np.bincount(kept) > 1)).size:
            return f"box {repeated[0]} is selected more than once"
        scores = self.scores[kept]
        # ONNX does not say whether a score equal to the threshold stays.
        too_low = scores < self.score_threshold if format_name == "onnx" else scores <= self.score_threshold
        if too_low.any():
            return f"box {kept[too_low][0]} is selected, though its score is not above {self.score_threshold:g}"
        if (rising := np.flatnonzero(scores[1:] > scores[:-1])).size:
            return f"box {kept[rising[0]]} comes before box {kept[rising[0] + 1]}, which has a higher score"
        due = self.scores > (self.score_threshold if len(kept) < self.limit else scores.min(initial=np.inf))
        dropped = np.setdiff1d(np.flatnonzero(due), kept)
        causes = (self.overlap[np.ix_(dropped, kept)] * (scores >= self.scores[dropped, None])).max(axis=1, initial=0.0)
        for box, cause in zip(dropped, causes):
            if cause == 0 or cause == self.iou_threshold:
                return (
                    f"box {box} is dropped, though its largest overlap with a selected box is {cause:g}, "
                    f"which is not above the threshold {self.iou_threshold:g}"
                )
        survived = np.tril(self.overlap[np.ix_(kept, kept)], -1).max(axis=1, initial=0.0)
        deciding = np.concatenate([np.maximum(survived, self.iou_threshold), np.minimum(causes, self.iou_threshold)])
        threshold = np.full(deciding.shape, self.iou_threshold)
        return Implied("overlaps that decided a box", deciding, threshold, np.ones(deciding.shape))


def nms(boxes: Tensor, scores: Tensor, max_output_size: int, iou_threshold: float, score_threshold: float) -> Exact:
    greedy = Greedy(iou(boxes).numpy(), scores.numpy(), max_output_size, iou_threshold, score_threshold)
    return Exact(greedy.select(), dtype=INDEX, review=greedy.review)


def multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    max_per_class: int,
    iou_threshold: float,
    score_threshold: float,
    center_point_box: bool,
) -> Exact:
    """Boxes [batch, box, 4] and scores [batch, class, box] give rows of (batch, class, box)."""
    if center_point_box:
        boxes = torch.cat([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
    overlaps = [iou(image).numpy() for image in boxes]
    groups = {
        (batch, label): Greedy(
            overlaps[batch], scores[batch, label].numpy(), max_per_class, iou_threshold, score_threshold
        )
        for batch, label in np.ndindex(*scores.shape[:2])
    }

    def review(rows: Array, format_name: str) -> str | Implied:
        if rows.shape[1] != 3 or not {(batch, label) for batch, label, _ in rows.tolist()} <= groups.keys():
            return "the rows are not (batch, class, box) of these inputs"
        reviews = []
        for key, greedy in groups.items():
            one = greedy.review(rows[(rows[:, :2] == key).all(1), 2], format_name)
            if isinstance(one, str):
                return f"batch {key[0]}, class {key[1]}: {one}"
            reviews.append((one.got, one.exact, one.scale))
        got, exact, scale = map(np.concatenate, zip(*reviews))
        return Implied("overlaps that decided a box", got, exact, scale)

    rows = [(*key, box) for key, greedy in groups.items() for box in greedy.select()]
    return Exact(np.array(rows, np.int64).reshape(-1, 3), dtype=INDEX, review=review)
