# Bugs of ONNX Runtime that only the borrowed suites find. docs/configuration.md explains the fields.

issues:
  - name: onnxruntime-attention-short-mask
    cause: Attention refuses a mask that is shorter than the keys, which ONNX pads.
    checks: "attention/onnx-*padded_kv*/{float16,float32}/{onnxruntime,onnxruntime:optimizer=off}"
    verdict: error
    message: "inconsistent total_sequence_length"
    versions: {onnxruntime: "==1.32.*"}
    input: two keys, and a mask for one
    got: an error
    right: the first key's value

  - name: onnxruntime-attention-masked-scores
    cause: Where Attention returns its scores, a masked one is the lowest float.
    checks:
      - "attention/onnx-*qk_matmul*/float16/{onnxruntime,onnxruntime:optimizer=off}"
      - "attention/onnx-*qk_matmul*/float32/{onnxruntime,onnxruntime:optimizer=off}"
    verdict: mismatch
    symptoms: lost-inf
    share: 0.5
    versions: {onnxruntime: "==1.32.*"}
    input: a causal query with two keys, and qk_matmul_output_mode 2
    got: "[1, -3.4e38]"
    right: "[1, -inf]"

  - name: onnxruntime-average-pool-same-dilation
    cause: AveragePool works out SAME padding without the dilation.
    checks:
      - "average_pool/onnx-*dilations_same*/float16/{onnxruntime,onnxruntime:optimizer=off}"
      - "average_pool/onnx-*dilations_same*/float32/{onnxruntime,onnxruntime:optimizer=off}"
    verdict: mismatch
    symptoms: shape
    versions: {onnxruntime: "==1.32.*"}
    input: "[1, 2, 3, 4], with a window of 2, a dilation of 2 and SAME_UPPER"
    got: "[2, 3, 3]"
    right: "[2, 2, 3, 3]"

  - name: onnxruntime-mean-variance-zero
    cause: MeanVarianceNormalization leaves out its epsilon, and divides by a variance of zero.
    checks: "mean_variance_normalization/onnx-mvn_zero_variance.*/float32/{onnxruntime,onnxruntime:optimizer=off}"
    verdict: mismatch
    symptoms: nan
    gross_share: 1
    versions: {onnxruntime: "==1.32.*"}
    input: "[1, 1]"
    got: "[nan, nan]"
    right: "[0, 0]"

  - name: onnxruntime-integer-sums-in-double
    cause: Sums of int64 are taken in float64.
    checks:
      - {checks: "{diagonal,linalg.diagonal}/opinfo-12.past-2e53/int64/{onnxruntime,onnxruntime:optimizer=off}", patterns: narrowed}
      - {checks: "reduce_l1/onnx-*.past-2e53/int64/{onnxruntime,onnxruntime:optimizer=off}", patterns: narrowed, at_most: 300}
      - {checks: "reduce_l1/onnx-{default_axes_keepdims_random-longer,do_not_keepdims_random-longer}.past-2e53/int64/{onnxruntime,onnxruntime:optimizer=off}", at_most: 1000}
      - {checks: "reduce_mean/onnx-*.past-2e53/int64/{onnxruntime,onnxruntime:optimizer=off}", at_most: 5}
      - {checks: "reduce_sum/onnx-{default_axes_keepdims_random-longer,do_not_keepdims_random-longer,keepdims_random-longer,negative_axes_keepdims_random-longer}.past-2e53/int64/{onnxruntime,onnxruntime:optimizer=off}", at_most: 100}
    verdict: mismatch
    symptoms: value
    versions: {onnxruntime: "==1.32.*"}
    input: "ReduceSum of [9007199254740992, 1]"
    got: "9007199254740992"
    right: "9007199254740993"

  - name: onnxruntime-empty-boolean-reduction
    cause: ReduceMax and ReduceMin refuse an empty tensor of booleans.
    checks: "{reduce_max,reduce_min}/onnx-empty_set*/bool/{onnxruntime,onnxruntime:optimizer=off}"
    verdict: error
    message: "is not defined for empty set"
    versions: {onnxruntime: "==1.32.*"}
    input: ReduceMax of no booleans
    got: an error
    right: "false"

  - name: onnxruntime-shrink-float32
    cause: Shrink computes float64 in float32.
    checks:
      - "shrink/onnx-*.huge/float64/{onnxruntime,onnxruntime:optimizer=off}"
      - {checks: "shrink/onnx-*/float64/{onnxruntime,onnxruntime:optimizer=off}", symptoms: value, at_most: 1e9, gross_share: 0.25}
    verdict: mismatch
    symptoms: inf
    gross_share: 1
    versions: {onnxruntime: "==1.32.*"}
    input: float64 1e300
    got: "inf"
    right: "1e300"

  - name: onnxruntime-dft-accuracy
    cause: The DFT of a length that is no power of two loses digits.
    checks:
      - {checks: "{fft.fft,fft.ifft,fft.ihfft,fft.rfft}/opinfo-*/{float32,int64}/{onnxruntime,onnxruntime:optimizer=off}", share: 0.5}
      - checks:
          - "fft.fft2/opinfo-*/float32/{onnxruntime,onnxruntime:optimizer=off}"
          - "fft.ifft2/opinfo-5.{negative,offset}/float32/{onnxruntime,onnxruntime:optimizer=off}"
          - "fft.rfft2/opinfo-{0,5}.*/float32/{onnxruntime,onnxruntime:optimizer=off}"
        at_most: 30
      - "fft.fftn/opinfo-7.*/float32/{onnxruntime,onnxruntime:optimizer=off}"
      - "fft.ifftn/opinfo-7.{negative,offset}/float32/{onnxruntime,onnxruntime:optimizer=off}"
      - {checks: "fft.hfft/opinfo-{3,4}.*/float32/{onnxruntime,onnxruntime:optimizer=off}", at_most: 5, share: 0.25}
      - checks:
          - "fft.hfft2/opinfo-5.{negative,offset}/float32/{onnxruntime,onnxruntime:optimizer=off}"
          - "fft.hfftn/opinfo-7.offset/float32/{onnxruntime,onnxruntime:optimizer=off}"
          - "fft.irfft2/opinfo-5.*/float32/{onnxruntime,onnxruntime:optimizer=off}"
        at_most: 5
      - {checks: "fft.irfft/opinfo-{3,4}.*/float32/{onnxruntime,onnxruntime:optimizer=off}", share: 1}
      - {checks: "fft.irfft2/opinfo-{0,5}.{negative,offset}/float32/{onnxruntime,onnxruntime:optimizer=off}", at_most: 30, share: 0.25}
      - {checks: "fft.irfftn/opinfo-{0,7}.{negative,offset}/float32/{onnxruntime,onnxruntime:optimizer=off}", share: 0.25}
      - {checks: "fft.rfftn/opinfo-{0,7}.*/float32/{onnxruntime,onnxruntime:optimizer=off}", share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 10
    share: 0.1
    versions: {onnxruntime: "==1.32.*", torch: "==2.13.*"}
    input: seven times 100
    got: up to 1.7e-4 beside the first term
    right: "0"

  - name: onnxruntime-conv-transpose-output-padding
    cause: ConvTranspose refuses an output padding that is below the dilation but not below the stride.
    checks: "nn.functional.{conv_transpose2d,conv_transpose3d}/opinfo-2.*/float32/{onnxruntime,onnxruntime:optimizer=off}"
    verdict: error
    message: "may be too large for stride"
    versions: {onnxruntime: "==1.32.*", torch: "==2.13.*"}
    input: one value, with a kernel and a stride of 2, a dilation of 4 and an output padding of 3
    got: an error
    right: "8 values"

  - name: onnxruntime-pad-crops-everything
    cause: Pad with the mode edge fails where its negative pads remove a whole axis.
    checks: "nn.functional.pad.replicate_negative/opinfo-0.*/{float32,int64}/{onnxruntime,onnxruntime:optimizer=off}"
    verdict: error
    message: "zero effective input extent"
    versions: {onnxruntime: "==1.32.*", torch: "==2.13.*"}
    input: "[1, 2], with the pads [-2, 1]"
    got: an error
    right: "[2], as in torch"

  - name: onnxruntime-cast-rounds-twice
    cause: A cast from float64 to float16 goes through float32, and so rounds twice.
    checks: "{cast,cast_like}/onnx-*to_FLOAT16*/float64/{onnxruntime,onnxruntime:optimizer=off}"
    verdict: mismatch
    symptoms: value
    share: 0.005
    gross_share: 0
    versions: {onnxruntime: "==1.32.*"}
    input: 1 + 2^-11 + 2^-30
    got: "1"
    right: "1.000977"
