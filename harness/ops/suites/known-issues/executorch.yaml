# Bugs of ExecuTorch's portable kernels that only the borrowed suites find. docs/configuration.md explains the fields.

issues:
  - name: executorch-max-pool-backward-unwritten
    cause: The backward kernel of max_pool2d does not clear its output, and adds to what was there.
    checks:
      - "max_pool2d_with_indices_backward/opinfo-*.{negative,offset,wide}/float32/executorch"
      - "max_pool2d_with_indices_backward/opinfo-*/float32/executorch"
      - "max_pool2d_with_indices_backward/opinfo-1165.{offset,wide}/float32/executorch"
    verdict: mismatch
    symptoms: [inf, nan, value]
    at_most: 1.7976931348623157e308
    gross_share: 1
    versions: {executorch: "==1.4.*", torch: "==2.13.*"}
    input: "a window of [[1, 2], [3, 4]], after other ops have used the memory"
    got: "[[7.5, 0], [0, 4.5]]"
    right: "[[0, 0], [0, 4.5]]"

  - name: executorch-integer-remainder-sign
    cause: The remainder of integers has the sign of the dividend. Only the large classes have negative ones.
    checks: "__rmod__/opinfo-1-longer.{past-2e24,past-2e31,past-2e53}/int64/executorch"
    verdict: mismatch
    symptoms: value
    patterns: [constant, none]
    at_most: 1e17
    gross_share: 1
    versions: {executorch: "==1.4.*", torch: "==2.13.*"}
    input: remainder(-1, 3)
    got: "-1"
    right: "2"

  - name: executorch-integers-through-floats
    cause: ceil, floor, trunc and a truncating division take integers through floats.
    checks:
      - {checks: "{ceil,floor,trunc}/opinfo-0-longer.{past-2e24,past-2e31,past-2e53}/int64/executorch", at_most: 300}
      - "div.trunc_rounding/opinfo-1-longer.past-2e53/int64/executorch"
    verdict: mismatch
    symptoms: value
    patterns: narrowed
    versions: {executorch: "==1.4.*", torch: "==2.13.*"}
    input: floor(16777217)
    got: "16777216"
    right: "16777217"

  - name: executorch-nonzero-transposed
    cause: The result of nonzero is written in one memory order and read in another.
    checks:
      - "argwhere/opinfo-1.*/float32/executorch"
      - "nonzero/opinfo-14.*/float32/executorch"
    verdict: mismatch
    symptoms: value
    at_most: 10
    gross_share: 1
    versions: {executorch: "==1.4.*", torch: "==2.13.*"}
    input: "[[0, 1], [0, 1], [1, 0]]"
    got: "[[0, 1], [1, 2], [1, 0]]"
    right: "[[0, 1], [1, 1], [2, 0]]"

  - name: executorch-sign-of-nan
    cause: sign keeps a NaN.
    checks: "{sgn,sign}/opinfo-*.nan/float32/executorch"
    verdict: mismatch
    symptoms: nan
    share: 0.1
    versions: {executorch: "==1.4.*", torch: "==2.13.*"}
    input: "nan"
    got: "nan"
    right: "0, as in eager mode"

  - name: executorch-textbook-formulas
    cause: soft_margin_loss and sinc are lowered to their textbook formulas, which overflow or cancel.
    checks:
      - "nn.functional.soft_margin_loss/opinfo-1.negative/float32/executorch"
      - {checks: "sinc/opinfo-*/{float32,int64}/executorch", symptoms: [nan, value], at_most: 1e15}
    verdict: mismatch
    symptoms: inf
    gross_share: 1
    versions: {executorch: "==1.4.*", torch: "==2.13.*"}
    input: soft_margin_loss of -100, with the target 1
    got: "inf"
    right: "100"

  - name: executorch-dim-orders
    cause: Lowering gives the operand and the result of a kernel different memory orders, which the kernel refuses.
    checks:
      - "{cdouble,cfloat,chalf}/opinfo-4.*/float32/executorch"
      - "{fft.fft,fft.rfft}/opinfo-{0,5}.*/{float32,int64}/executorch"
      - "fft.irfft/opinfo-{0,5}.*/float32/executorch"
      - "{fft.irfft2,fft.rfft2}/opinfo-{3,4}.*/float32/executorch"
      - "{fft.irfftn,fft.rfftn}/opinfo-{5,7}.*/float32/executorch"
      - "nonzero/opinfo-11.*/float32/executorch"
    verdict: error
    message: "have different dim orders"
    versions: {executorch: "==1.4.*", torch: "==2.13.*"}
    input: nonzero of a matrix, with as_tuple=True
    got: "an error: 2 input tensors have different dim orders"
    right: the indices

  - name: executorch-kernels-refuse-arguments
    cause: These calls are lowered without complaint, and their kernels refuse the arguments at run time.
    checks:
      - "{constant_pad_nd,nn.functional.pad.constant}/opinfo-4.*/{float32,int64}/executorch"
      - {checks: "cumsum/opinfo-2.*/float32/executorch", message: "is out of range. Dimension should be"}
      - {checks: "fft.fft/opinfo-{3,4}.*/float32/executorch", message: "onesided=False is not supported"}
      - {checks: "stft/opinfo-8.*/float32/executorch", message: "onesided=False is not supported"}
      - {checks: "gather/opinfo-{1,3}.*/float32/executorch", message: "Expected dtype int64 for index"}
      - {checks: "log_softmax.with_dtype/opinfo-*/{float32,int64}/executorch", message: "aten::_log_softmax.out"}
      - {checks: "masked_select/opinfo-{2,3}.*/float32/executorch", message: "resize a bounded tensor"}
      - checks:
          - "nn.functional.margin_ranking_loss/opinfo-6.*/int64/executorch"
          - "nn.functional.pairwise_distance/opinfo-3.*/int64/executorch"
          - "nn.functional.{triplet_margin_loss,triplet_margin_with_distance_loss}/opinfo-0.*/int64/executorch"
        message: "check_alpha_type"
      - {checks: "nn.functional.{conv3d,conv_transpose3d}/opinfo-*/{float32,int64}/executorch", message: "to be 3-D or 4-D"}
      - {checks: "to/opinfo-*/{float32,int64}/executorch", message: "non_blocking == false"}
    verdict: error
    message: "Padding values must be non-negative"
    versions: {executorch: "==1.4.*", torch: "==2.13.*"}
    input: constant_pad_nd with a pad of -1
    got: "an error: Padding values must be non-negative"
    right: a shorter tensor

  - name: executorch-scalars-abort
    cause: logsumexp of a tensor without axes, and narrow_copy to a length of 0, abort the process.
    checks:
      - "logsumexp/opinfo-0.*/float32/executorch"
      - "narrow_copy/opinfo-3.*/float32/executorch"
    verdict: crash
    message: "signal 6"
    versions: {executorch: "==1.4.*", torch: "==2.13.*"}
    input: logsumexp(tensor(1.0), 0)
    got: SIGABRT
    right: "1"
