"""The cross entropy of logits and labels, without the rows whose label is -100."""

from opdiff import Case, Library, Value, Variant, inputs
from opdiff.cases._shared import MANY, in_float32, with_changed
from opdiff.inputs import Draw, tensor
from opdiff.references import losses

IGNORED = -100


def variant(name: str, rows: int, classes: int, reduction: str) -> Variant:
    def labels(draw: Draw) -> Value:
        return draw.plant(draw.rng.integers(0, classes, draw.shape), [classes - 1, IGNORED, 0, IGNORED])

    return Variant(
        name, logits=tensor(rows, classes), labels=tensor(rows, fill=labels, dtype="int64"), reduction=reduction
    )


cross_entropy = Case(
    "cross_entropy",
    lambda logits, labels, reduction: losses.cross_entropy(logits, labels, None, reduction, IGNORED),
    [
        variant("each-row", 19, 67, "none"),
        variant("mean", 19, 67, "mean"),
        variant("sum", 19, 67, "sum").full(),
        variant("tiles", 131, 263, "none").size(),
        variant("vocabulary", 5, MANY, "none").size().on(inputs.normal, inputs.late_peak).full(),
    ],
    (inputs.normal, inputs.tiny, inputs.offset, inputs.wide, inputs.negative, inputs.late_peak),
)


@cross_entropy.torch
def in_torch(torch: Library, logits: Value, labels: Value, reduction: str) -> Value:
    return torch.nn.functional.cross_entropy(logits, labels, reduction=reduction, ignore_index=IGNORED)


@cross_entropy.onnx
def in_onnx(op: Library, logits: Value, labels: Value, reduction: str) -> Value:
    return op.SoftmaxCrossEntropyLoss(logits, labels, reduction=reduction, ignore_index=IGNORED)


@cross_entropy.tensorflow
def in_tensorflow(tf: Library, logits: Value, labels: Value, reduction: str) -> Value:
    def steps(logits: Value) -> Value:
        counts = tf.cast(labels >= 0, logits.dtype)
        picked = tf.gather(tf.nn.log_softmax(logits), tf.maximum(labels, 0), batch_dims=1)
        if reduction == "none":
            return -picked * counts
        return -tf.reduce_sum(picked * counts) / (tf.reduce_sum(counts) if reduction == "mean" else 1.0)

    return in_float32(tf, steps, logits)


@cross_entropy.fault
def mean_counts_the_ignored_rows(torch: Library, logits: Value, labels: Value, reduction: str) -> Value:
    if reduction == "mean":
        return in_torch(torch, logits, labels, "none").mean()
    return in_torch(torch, logits, labels, reduction)


cross_entropy.faults.update(ignored_rows_get_label_0=with_changed(in_torch, labels=lambda labels: labels.clamp(min=0)))


@cross_entropy.fault
def maximum_not_subtracted(torch: Library, logits: Value, labels: Value, reduction: str) -> Value:
    logs = logits - logits.float().exp().sum(-1, keepdim=True).log()
    return torch.nn.functional.nll_loss(logs, labels, reduction=reduction, ignore_index=IGNORED)
