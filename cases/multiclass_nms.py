"""Non-maximum suppression for each image and class. TensorFlow's returns no indices, so only ONNX has it."""

import numpy as np

from opdiff import Case, Library, Value, Variant
from opdiff.cases._boxes import CLASSES, clustered
from opdiff.cases._shared import quick_first, with_changed
from opdiff.inputs import Draw, tensor
from opdiff.references import suppression


def centred(draw: Draw) -> Value:
    boxes = clustered(draw)
    return np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], -1)


def variant(name: str, limit: int, center_point_box: bool = False) -> Variant:
    thresholds = {"iou_threshold": 0.5, "score_threshold": 0.25}
    return Variant(
        name,
        boxes=tensor(2, 37, 4),
        scores=tensor(2, 3, 37),
        max_per_class=limit,
        **thresholds,
        center_point_box=center_point_box,
    )


multiclass_nms = Case(
    "multiclass_nms",
    suppression.multiclass_nms,
    quick_first(
        variant("all", 37), variant("best-three", 3), variant("centres", 37, True).on(CLASSES[0].but(boxes=centred))
    ),
    CLASSES,
    ["float32"],
)
multiclass_nms.grow("tiles", boxes=(1, 263, 4), scores=(1, 3, 263), max_per_class=263)


@multiclass_nms.onnx
def in_onnx(
    op: Library,
    boxes: Value,
    scores: Value,
    max_per_class: int,
    iou_threshold: float,
    score_threshold: float,
    **box_format: bool,
) -> Value:
    return op.NonMaxSuppression(boxes, scores, [max_per_class], [iou_threshold], [score_threshold], **box_format)


multiclass_nms.faults.update(
    box_format_ignored=with_changed(suppression.multiclass_nms, center_point_box=False),
    first_images_boxes_for_all=with_changed(suppression.multiclass_nms, boxes=lambda boxes: boxes[:1].expand_as(boxes)),
)


@multiclass_nms.fault
def limit_for_all_classes_together(torch: Library, boxes: Value, scores: Value, **attributes: Value) -> Value:
    rows = suppression.multiclass_nms(boxes, scores, **attributes).value
    return rows[: attributes["max_per_class"]]
