# Bugs of the backends. A check that fails in the listed way keeps its verdict and does not fail the run.
# docs/configuration.md explains the fields.

issues:
  - name: litert-nms-zero-padding
    cause: The converted NMS always returns max_output_size indices, and fills the unused ones with zeros.
    checks: nms/*/float32/litert*
    verdict: mismatch
    symptoms: padded
    versions: &litert {ai-edge-litert: "==2.4.*"}
    input: three boxes that survive, max_output_size 100
    got: "[3, 0, 5] and 97 zeros"
    right: "[3, 0, 5]"
    report: https://github.com/tensorflow/tensorflow/issues/84033

  - name: litert-nms-unbounded-output
    cause: Because of the padding, max_output_size 2^31 - 1 makes the interpreter allocate and fill 8 GB per output.
    checks: nms/no-limit/float32/litert*
    verdict: [crash, error]
    message: [ran out of memory, "RuntimeError: (no message)"]
    versions: *litert
    input: six boxes, max_output_size 2147483647
    got: out of memory
    right: "[3, 0, 5]"
    report: https://github.com/tensorflow/tensorflow/issues/84033

  - name: litert-nms-at-threshold
    cause: NMS drops a box whose overlap equals the threshold; TensorFlow drops only those above it.
    checks: ["nms/*.exact-overlaps/float32/litert*", "nms/any-overlap.*/float32/litert*"]
    verdict: mismatch
    symptoms: selection
    message: which is not above the threshold
    versions: *litert
    input: boxes [0, 0, 2, 2] and [0, 0, 2, 1], scores [0.9, 0.8], iou_threshold 0.5, max_output_size 2
    got: "[0, 0]"
    right: "[0, 1]"

  - name: litert-nms-zero-area
    cause: NMS selects a box without area twice.
    checks: nms/*.zero-area/float32/litert*
    verdict: mismatch
    symptoms: selection
    message: is selected more than once
    versions: *litert
    input: boxes [0, 0, 0, 2] and [5, 5, 6, 6], scores [0.9, 0.8], max_output_size 2
    got: "[0, 0]"
    right: "[0, 1]"

  - name: litert-clamps-infinity
    cause: Kernels with a fused activation clamp to the largest finite float even when the activation is none.
    checks:
      - matmul/*.{inf,minus-inf}/float32/litert*
      - rms_norm/*.{inf,minus-inf}/*/litert:kernels=reference
    verdict: mismatch
    symptoms: [lost-inf, lost-nan, value]
    versions: *litert
    input: matmul of [[inf]] and [[1, 2]]
    got: "[[3.4028235e38, 3.4028235e38]]"
    right: "[[inf, inf]]"

  - name: litert-float16-matmul-loses-nan
    cause: XNNPACK's float16 matrix product turns NaN into minus infinity.
    checks: matmul/*.nan/float16/litert
    verdict: mismatch
    symptoms: lost-nan
    versions: *litert
    input: "[[nan, 1]] times the constant [[1], [1]]"
    got: "[[-inf]]"
    right: "[[nan]]"

  - name: openvino-nms-at-threshold
    cause: NMS drops a box whose overlap equals the threshold; ONNX says that it stays.
    checks: ["nms/*.exact-overlaps/float32/openvino", "nms/any-overlap.*/float32/openvino"]
    verdict: mismatch
    symptoms: selection
    message: which is not above the threshold
    versions: &openvino {openvino: "==2026.5.*"}
    input: boxes [0, 0, 2, 2] and [0, 0, 2, 1], scores [0.9, 0.8], iou_threshold 0.5
    got: "[0]"
    right: "[0, 1]"

  - name: openvino-nms-no-boxes
    cause: Compiling an NMS over no boxes kills the process.
    checks: nms/empty.*/float32/openvino
    verdict: crash
    message: signal 8
    versions: *openvino
    input: boxes of shape [1, 0, 4]
    got: SIGFPE
    right: no indices

  - name: openvino-softmax-loses-nan
    cause: In a row with a NaN or +inf, softmax gives 0 for the other elements, so attention can hide the NaN entirely.
    checks: ["softmax/*.{nan,inf}/*/openvino", "attention/*.nan/*/openvino"]
    verdict: mismatch
    symptoms: lost-nan
    versions: *openvino
    input: "[1, nan, 2]"
    got: "[0, nan, 0]"
    right: "[nan, nan, nan]"

  - name: openvino-attention-masked-row
    cause: In bfloat16, a query that may attend to no key gets the mean of the values; ONNX says zeros.
    checks: attention/masked.empty-rows/bfloat16/openvino
    verdict: mismatch
    symptoms: value
    versions: *openvino
    input: q, k and v of [[[[1]]]], mask [[false]]
    got: "1"
    right: "0"

  - name: xla-nms-limit-above-box-count
    cause: NMS does not compile when max_output_size is larger than the number of boxes.
    checks: nms/{six-boxes,no-limit,empty.*}/*/xla
    verdict: error
    message: must be less than or equal to dimension size
    versions: &tensorflow {tensorflow: "==2.22.*"}
    input: six boxes, max_output_size 100
    got: InvalidArgumentError
    right: "[3, 0, 5]"

  - name: xla-nms-float16
    cause: NMS accepts float16 boxes, then builds a module that mixes float16 and float32 and fails its own verifier.
    checks: nms/*/float16/xla
    verdict: error
    message: floating point types of different precisions
    versions: *tensorflow
    input: any float16 boxes
    got: InternalError
    right: the indices
