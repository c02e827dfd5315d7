# Bugs of OpenVINO that only the borrowed suites find. docs/configuration.md explains the fields.

issues:
  - name: openvino-bit-shift-saturates
    cause: BitShift saturates where it should drop bits, and mishandles shifts past the width.
    checks:
      - "bit_shift/onnx-{left_int32_shift_ge_width,left_int8,left_int8-longer,left_int8_shift_ge_width,right_int8-longer,right_int8_shift_ge_width}.*/{int32,int64,int8,uint8}/openvino"
      - {checks: "bit_shift/onnx-{left_int8-longer,left_int8_overflow,right_int32_negative_shift,right_int32_shift_ge_width,right_int8-longer,right_int8_negative_shift}.*/{int32,int64,int8,uint8}/openvino", at_most: 1e20, gross_share: 1}
    verdict: mismatch
    symptoms: value
    at_most: 1e10
    gross_share: 0.75
    versions: {openvino: "==2026.5.*"}
    input: uint8 3, shifted left by 7
    got: "255"
    right: "128"

  - name: openvino-space-to-depth-ignores-mode
    cause: SpaceToDepth ignores the mode CRD.
    checks:
      - "space_to_depth/onnx-crd*.{huge,past-2e53,ties,wide}/{float32,int64}/openvino"
      - "space_to_depth/onnx-crd*.{huge,ties,wide}/{bfloat16,float16}/openvino"
      - {checks: "space_to_depth/onnx-crd*/{bfloat16,float16}/openvino", symptoms: [inf, lost-inf, lost-nan, nan, value], at_most: 1e6}
      - {checks: "space_to_depth/onnx-crd*/{bool,float32,int32,int64,int8,uint8}/openvino", at_most: 1e8, gross_share: 0.75}
      - {checks: "space_to_depth/onnx-crd*/{float32,int16,int32,int64,int8,uint8}/openvino", symptoms: [inf, lost-inf, lost-nan, nan, value], at_most: 1e11}
    verdict: mismatch
    symptoms: value
    at_most: 1e39
    gross_share: 1
    versions: {openvino: "==2026.5.*"}
    input: "0 to 7 in two channels, with blocks of 2"
    got: "[0, 4, 1, 5, 2, 6, 3, 7]"
    right: "[0, 1, 2, 3, 4, 5, 6, 7]"

  - name: openvino-unique-unsorted
    cause: Unique gives zeros if it is unsorted and has one output.
    checks:
      - "unique/onnx-not_sorted_single_output*.{past-2e31,past-2e53}/int64/openvino"
      - {checks: "unique/onnx-not_sorted_single_output*/{bfloat16,float16}/openvino", at_most: 10000}
      - {checks: "unique/onnx-not_sorted_single_output*/{float32,int16,int32,int64,int8,uint8}/openvino", at_most: 1e8}
    verdict: mismatch
    symptoms: value
    at_most: 1e17
    gross_share: 1
    versions: {openvino: "==2026.5.*"}
    input: "[2, 1, 1, 3]"
    got: "[2, 0, 0]"
    right: "[2, 1, 3]"

  - name: openvino-unique-along-an-axis
    cause: Along an axis, Unique misses equal slices and gives wrong indices.
    checks:
      - {checks: "unique/onnx-*axis*.full-range/{int8,uint8}/openvino", symptoms: value, at_most: 1e10}
      - {checks: "unique/onnx-*axis*.ties/bfloat16/openvino", patterns: [constant, none], share: 0.25}
      - {checks: "unique/onnx-*axis*.{negative,ties}/{bfloat16,float16}/openvino", at_most: 100, gross_share: 0.25}
      - {checks: "unique/onnx-*axis*/bool/openvino", at_most: 100}
      - {checks: "unique/onnx-*axis*/{float32,int16,int32,int64,int8,uint8}/openvino", at_most: 300, gross_share: 0.75}
    verdict: mismatch
    symptoms: [shape, value]
    gross_share: 1
    versions: {openvino: "==2026.5.*"}
    input: "[[1, 1, 1], [1, 2, 2]], unsorted along axis 1"
    got: "3 columns"
    right: "2 columns"

  - name: openvino-half-constants
    cause: AffineGrid and Celu are built with float32 constants, and fail to convert in a half type.
    checks: "{affine_grid,celu}/onnx-*/{bfloat16,float16}/openvino"
    verdict: error
    message: "same element type"
    versions: {openvino: "==2026.5.*"}
    input: "Celu of float16 [1]"
    got: an error
    right: "1"

  - name: openvino-attention-causal-with-past
    cause: With past keys and a mask, Attention ignores is_causal.
    checks:
      - "attention/onnx-*past*mask_causal*.wide/{bfloat16,float16}/openvino"
      - {checks: "attention/onnx-*past*mask_causal*.{cancelling,wide}/float32/openvino", at_most: 1e7}
      - {checks: "attention/onnx-*past*mask_causal*/float32/openvino", at_most: 1e6, gross_share: 0.75}
      - {checks: "attention/onnx-*past*mask_causal*/{bfloat16,float16}/openvino", at_most: 10000, gross_share: 0.75}
    verdict: mismatch
    symptoms: [lost-inf, value]
    at_most: 100000
    gross_share: 0.5
    versions: {openvino: "==2026.5.*"}
    input: "one query, one past and two new keys of equal scores, for the values [1, 1, 3]"
    got: "1.667"
    right: "1"

  - name: openvino-cast-infinity
    cause: A cast to float64 turns an infinity into the largest float32.
    checks:
      - "{cast,cast_like}/onnx-*DOUBLE*/{bfloat16,float16,float32}/openvino"
      - {checks: "{cdouble,double,float_power,log_softmax.with_dtype,to}/opinfo-*.{inf,minus-inf}/float32/openvino", share: 0.25, gross_share: 0.25}
      - {checks: "float_power/opinfo-1-longer.huge/float32/openvino", patterns: [constant, none], share: 0.1, gross_share: 1}
      - {checks: "log_softmax.with_dtype/opinfo-0.minus-inf/float32/openvino", share: 1, gross_share: 1}
    verdict: mismatch
    symptoms: lost-inf
    share: 0.5
    gross_share: 0.5
    versions: {openvino: "==2026.5.*"}
    input: "inf"
    got: "3.4028235e38"
    right: "inf"

  - name: openvino-col2im-two-axes
    cause: Col2Im takes images of two axes only.
    checks: "col2_im/onnx-5d.*/{bfloat16,bool,float16,float32,int16,int32,int64,int8,uint8}/openvino"
    verdict: error
    message: "output_size must be a 1D input"
    versions: {openvino: "==2026.5.*"}
    input: one value, into an image of 1 by 1 by 1
    got: an error
    right: that value

  - name: openvino-dft-ignores-axis
    cause: From opset 20, DFT ignores its axis input.
    checks:
      - "dft/onnx-axis.*/{bfloat16,float16,float32}/openvino"
      - {checks: "{fft.fft2,fft.fftn,fft.ifft2,fft.ifftn}/opinfo-*/float32/openvino", at_most: 1e7}
    verdict: mismatch
    symptoms: value
    at_most: 1e6
    gross_share: 1
    versions: {openvino: "==2026.5.*"}
    input: "[[1, 2], [3, 4]], along the second axis"
    got: "[[4, 6], [-2, -2]]"
    right: "[[3, -1], [7, -1]]"

  - name: openvino-dft-one-sided-shape
    cause: A one-sided DFT keeps an axis too many, and its inverse has the wrong shape.
    checks:
      - "dft/onnx-*rfft*/{bfloat16,float16,float32}/openvino"
      - "{fft.fft,fft.ifft}/opinfo-4.*/float32/openvino"
      - "{fft.hfft,fft.hfft2,fft.hfftn,fft.ihfft,fft.irfft,fft.irfft2,fft.irfftn,fft.rfft}/opinfo-*/{float32,int64}/openvino"
      - "{fft.ihfft2,fft.rfft2}/opinfo-3.*/float32/openvino"
      - "{fft.ihfftn,fft.rfftn}/opinfo-5.*/float32/openvino"
    verdict: mismatch
    symptoms: shape
    versions: {openvino: "==2026.5.*"}
    input: "a real signal of shape [1, 4, 1]"
    got: "the shape [1, 3, 1, 2]"
    right: "[1, 3, 2]"

  - name: openvino-dynamic-quantize-zeros
    cause: DynamicQuantizeLinear gives a scale of 0 for zeros.
    checks: "dynamic_quantize_linear/onnx-zero_input.*/float32/openvino"
    verdict: mismatch
    symptoms: value
    patterns: [none, zeros]
    at_most: 1e6
    gross_share: 1
    versions: {openvino: "==2026.5.*"}
    input: "[0, 0]"
    got: a scale of 0
    right: "1"

  - name: openvino-ignores-new-attributes
    cause: HammingWindow's coefficients, and MeanVarianceNormalization's epsilon, are ignored.
    checks:
      - {checks: "hamming_window/onnx-*/float32/openvino", gross_share: 0.5}
      - {checks: "mean_variance_normalization/onnx-*epsilon*.tiny/float32/openvino", at_most: 1e9}
      - "mean_variance_normalization/onnx-*epsilon*.tiny/{bfloat16,float16}/openvino"
      - "mean_variance_normalization/onnx-*epsilon*/float32/openvino"
      - {checks: "mean_variance_normalization/onnx-*epsilon*.{cancelling,negative,wide}/float32/openvino", at_most: 100000, gross_share: 0.75}
      - {checks: "mean_variance_normalization/onnx-*epsilon*.{cancelling,negative,wide}/{bfloat16,float16}/openvino", at_most: 1000, gross_share: 0.75}
      - {checks: "mean_variance_normalization/onnx-*epsilon*/{bfloat16,float16}/openvino", at_most: 10000}
    verdict: mismatch
    symptoms: value
    at_most: 1e6
    gross_share: 1
    versions: {openvino: "==2026.5.*"}
    input: "MeanVarianceNormalization of [1, 3], with an epsilon of 1"
    got: "[-1, 1]"
    right: "[-0.5, 0.5]"

  - name: openvino-bfloat16-steps
    cause: GlobalLpPool and MeanVarianceNormalization round their steps to bfloat16.
    checks:
      - "global_lp_pool/onnx-1d_p3-longer.{cancelling,negative,offset,tiny,wide}/bfloat16/openvino"
      - {checks: "mean_variance_normalization/onnx-mvn-longer.*/bfloat16/openvino", at_most: 100, gross_share: 0.5}
    verdict: mismatch
    symptoms: value
    at_most: 5
    versions: {openvino: "==2026.5.*"}
    input: "GlobalLpPool of bfloat16 [150], with p = 3"
    got: "147"
    right: "150"

  - name: openvino-greater-nan
    cause: Greater and GreaterOrEqual are true for NaN.
    checks:
      - "{ge,gt}/opinfo-1-longer.nan/float32/openvino"
      - "{greater,greater_or_equal}/onnx-*.nan/{bfloat16,float16}/openvino"
      - "greater/onnx-{bcast-longer,default-longer}.nan/float32/openvino"
      - "greater_or_equal/onnx-{greater_equal-longer,greater_equal_bcast-longer}.nan/float32/openvino"
    verdict: mismatch
    symptoms: value
    share: 0.1
    versions: {openvino: "==2026.5.*"}
    input: sixteen times nan > 1
    got: "true"
    right: "false"

  - name: openvino-lp-normalization-epsilon
    cause: LpNormalization adds an epsilon that ONNX does not have.
    checks:
      - {checks: "lp_normalization/onnx-l2normalization_axis_0-longer.*/float32/openvino", share: 0.1}
      - {checks: "lp_normalization/onnx-l2normalization_axis_0-longer.{tiny,wide}/{bfloat16,float16}/openvino", at_most: 1000}
      - {checks: "lp_normalization/onnx-{default-longer,l2normalization_axis_0-longer,l2normalization_axis_1-longer}.{tiny,wide}/float32/openvino", at_most: 1e6}
    verdict: mismatch
    symptoms: value
    at_most: 5
    versions: {openvino: "==2026.5.*"}
    input: "[3e-4, 4e-4]"
    got: "[0.494, 0.658]"
    right: "[0.6, 0.8]"

  - name: openvino-lstm-ignores-peepholes
    cause: LSTM ignores its peephole weights.
    checks:
      - "lstm/onnx-*peepholes*/float32/openvino"
      - {checks: "lstm/onnx-*peepholes*/{bfloat16,float16}/openvino", at_most: 300, gross_share: 0.75}
    verdict: mismatch
    symptoms: value
    at_most: 100000
    gross_share: 0.5
    versions: {openvino: "==2026.5.*"}
    input: one step of 1, with input and peephole weights of 1
    got: "0.3696"
    right: "0.4176"

  - name: openvino-max-pool-ignores-storage-order
    cause: With storage_order 1, MaxPool transposes its tensor of row-major indices, where it should count them by columns.
    checks:
      - "max_pool/onnx-with_argmax*strides*/float16/openvino"
      - "max_pool/onnx-with_argmax*strides*/{float32,int8,uint8}/openvino"
    verdict: mismatch
    symptoms: [shape, value]
    at_most: 30
    versions: {openvino: "==2026.5.*"}
    input: "[[1, 9], [3, 4]], with storage_order 1"
    got: the index 1
    right: "2"

  - name: openvino-loop-scan-output
    cause: A Loop whose body slices by the iteration number fails to compile.
    checks: "loop/onnx-loop11.*/float32/openvino"
    verdict: error
    message: "to_shape was called on a dynamic shape"
    versions: {openvino: "==2026.5.*"}
    input: ONNX's own test_loop11
    got: an error
    right: its sums

  - name: openvino-pad-crops-too-much
    cause: A negative pad that is longer than its axis, or is followed by a positive one, corrupts the heap.
    checks: "pad/onnx-*negative_pads*/int32/openvino"
    verdict: crash
    message: ["signal 6", "signal 11"]
    versions: {openvino: "==2026.5.*"}
    input: "int32 [1, 2, 3], with the pads [-4, 2] and the constant -1"
    got: a crash
    right: "[-1]"

  - name: openvino-quantize-blocks
    cause: QuantizeLinear in blocks fails to convert without a zero point.
    checks: "quantize_linear/onnx-blocked_symmetric.*/{bfloat16,float16,float32,int32}/openvino"
    verdict: error
    message: "is incompatible with input shape"
    versions: {openvino: "==2026.5.*"}
    input: "2 by 4 values, with 2 by 2 scales"
    got: an error
    right: the quantized values

  - name: openvino-resize-ignores-aspect-ratio
    cause: Resize ignores keep_aspect_ratio_policy.
    checks:
      - "resize/onnx-*not_{larger,smaller}*/{bfloat16,float16,float32}/openvino"
    verdict: mismatch
    symptoms: shape
    versions: {openvino: "==2026.5.*"}
    input: "2 by 2 values, to sizes not larger than 3 by 4"
    got: "3 by 4"
    right: "3 by 3"

  - name: openvino-masks-by-multiplying
    cause: Shrink and ThresholdedRelu multiply by a mask, which turns an infinity into NaN.
    checks:
      - "shrink/onnx-*.{inf,minus-inf}/float16/openvino"
      - "thresholded_relu/onnx-*.minus-inf/float32/openvino"
      - {checks: "shrink/onnx-*.{inf,minus-inf}/float32/openvino", gross_share: 0.5}
      - {checks: "thresholded_relu/onnx-*.minus-inf/{bfloat16,float16}/openvino", gross_share: 0.5}
      - {checks: "thresholded_relu/onnx-example-longer.minus-inf/{bfloat16,float16,float32}/openvino", gross_share: 1}
    verdict: mismatch
    symptoms: nan
    share: 0.1
    gross_share: 0.75
    versions: {openvino: "==2026.5.*"}
    input: ThresholdedRelu of -inf
    got: "nan"
    right: "0"

  - name: openvino-dft-accuracy
    cause: The DFT loses more digits than its sums explain.
    checks:
      - "fft.fft/opinfo-{0,3}.*/float32/openvino"
      - {checks: "fft.ifft/opinfo-3.*/float32/openvino", at_most: 10, share: 0.5}
    verdict: mismatch
    symptoms: value
    at_most: 5
    share: 0.25
    versions: {openvino: "==2026.5.*", torch: "==2.13.*"}
    input: "0, 1, ..., 30"
    got: "-15.499908 as a real part"
    right: "-15.5"

  - name: openvino-dft-longer-than-input
    cause: A one-sided DFT takes the wrong axis, and fails where that is shorter than the signal.
    checks:
      - "{fft.ihfft,fft.ihfftn,fft.rfft}/opinfo-4.*/float32/openvino"
      - "{fft.rfft2,fft.rfftn}/opinfo-*/{float32,int64}/openvino"
    verdict: error
    message: "Signal size greater than input size"
    versions: {openvino: "==2026.5.*", torch: "==2.13.*"}
    input: rfft of 1 by 2 by 3 values, along the last axis
    got: an error
    right: the transform

  - name: openvino-empty-output-shape
    cause: An output without elements that is a constant loses its shape.
    checks:
      - "_batch_norm_with_update/opinfo-*/float32/openvino"
      - "{fill,isreal,new_full,new_ones}/opinfo-1.*/float32/openvino"
      - "linspace.tensor_overload/opinfo-*/{float32,int64}/openvino"
      - "logspace.tensor_overload/opinfo-{3,61}.*/{float32,int64}/openvino"
    verdict: mismatch
    symptoms: shape
    versions: {openvino: "==2026.5.*", torch: "==2.13.*"}
    input: x.new_ones(2, 0)
    got: "the shape []"
    right: "[2, 0]"

  - name: openvino-embedding-bag-loop
    cause: The Loop that an embedding_bag is exported as fails to convert.
    checks: "nn.functional.embedding_bag/opinfo-*/float32/openvino"
    verdict: error
    message: "Conversion is failed for: Loop"
    versions: {openvino: "==2026.5.*", torch: "==2.13.*"}
    input: one bag of two rows
    got: an error
    right: their mean

  - name: openvino-right-shift-truncates
    cause: An exported right shift of a negative integer rounds towards zero.
    checks: "bitwise_right_shift/opinfo-1-longer.*/int64/openvino"
    verdict: mismatch
    symptoms: value
    share: 0.25
    versions: {openvino: "==2026.5.*", torch: "==2.13.*"}
    input: "-3 >> 1"
    got: "-1"
    right: "-2"
