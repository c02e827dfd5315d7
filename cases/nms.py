"""Non-maximum suppression for one class: the indices of the boxes that stay. torch has no such op."""

from opdiff import Case, Library, Value, Variant, inputs
from opdiff.cases._boxes import CLASSES
from opdiff.cases._shared import with_changed
from opdiff.inputs import tensor
from opdiff.references import suppression

SIX_BOXES = inputs.InputClass(
    "six-boxes",
    inputs.given(
        [[0, 0, 1, 1], [0, 0.1, 1, 1.1], [0, -0.1, 1, 0.9], [0, 10, 1, 11], [0, 10.1, 1, 11.1], [0, 100, 1, 101]]
    ),
    rest=inputs.given([0.9, 0.75, 0.6, 0.95, 0.5, 0.3]),
)


def variant(name: str, count: int, limit: int, iou: float = 0.5, score: float = 0.0) -> Variant:
    boxes, scores = tensor(count, 4), tensor(count)
    return Variant(name, boxes=boxes, scores=scores, max_output_size=limit, iou_threshold=iou, score_threshold=score)


nms = Case(
    "nms",
    suppression.nms,
    [
        variant("six-boxes", 6, limit=100).on(SIX_BOXES),
        variant("no-limit", 6, limit=2**31 - 1).on(SIX_BOXES.but("no-limit")).only("float32"),
        variant("all", 67, limit=67, score=0.25),
        variant("best-five", 67, limit=5, iou=0.25, score=-1.0),
        variant("any-overlap", 67, limit=67, iou=0.0).full(),
        variant("many", 1031, limit=200, iou=0.75).full(),
        variant("one", 1, limit=1).full(),
        variant("empty", 0, limit=5).on(CLASSES[0]).full(),
    ],
    CLASSES,
)
nms.grow("tiles", like="all", boxes=(263, 4), scores=(263,), max_output_size=263)


@nms.onnx
def in_onnx(
    op: Library, boxes: Value, scores: Value, max_output_size: int, iou_threshold: float, score_threshold: float
) -> Value:
    batched = op.Unsqueeze(boxes, [0]), op.Unsqueeze(scores, [0, 1])
    rows = op.NonMaxSuppression(*batched, [max_output_size], [iou_threshold], [score_threshold])
    return op.Gather(rows, 2, axis=1)  # each row is (batch, class, box)


@nms.tensorflow
def in_tensorflow(tf: Library, boxes: Value, scores: Value, **attributes: Value) -> Value:
    return tf.image.non_max_suppression(boxes, scores, **attributes)


@nms.tensorrt
def in_tensorrt(
    network: Library, boxes: Value, scores: Value, max_output_size: int, iou_threshold: float, score_threshold: float
) -> Value:
    batched = network.reshape(boxes, (1, *boxes.shape)), network.reshape(scores, (1, *scores.shape, 1))
    layer = network.add_nms(batched[0], batched[1], network.constant(max_output_size, "int32"))
    layer.set_input(3, network.constant(iou_threshold, "float32"))
    layer.set_input(4, network.constant(score_threshold, "float32"))
    return network.add_gather(layer.get_output(0), network.constant(2, "int32"), 1).get_output(0)


nms.must_hold("an index is one of the boxes", lambda y, variant: (y >= 0) & (y < variant.operands["boxes"].shape[0]))


@nms.fault
def padded_with_zeros(torch: Library, boxes: Value, scores: Value, **attributes: Value) -> Value:
    kept = torch.as_tensor(suppression.nms(boxes, scores, **attributes).value)
    return torch.nn.functional.pad(kept, (0, min(attributes["max_output_size"], 1000) - len(kept)))


nms.faults.update(
    one_added_to_each_side=with_changed(suppression.nms, boxes=lambda boxes: boxes + boxes.new_tensor([0, 0, 1, 1])),
    suppresses_at_the_threshold=with_changed(suppression.nms, iou_threshold=lambda threshold: threshold - 1e-12),
    score_threshold_ignored=with_changed(suppression.nms, score_threshold=float("-inf")),
)
