# Bugs of torch's ONNX exporter that only the borrowed suites find. docs/configuration.md explains the fields.

issues:
  - name: exporter-avg-pool-divisor
    cause: The exporter drops divisor_override from an average pool.
    checks: "nn.functional.{avg_pool2d,avg_pool3d}/opinfo-*/float32/*"
    verdict: mismatch
    symptoms: value
    patterns: export
    at_most: 1e6
    gross_share: 1
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: "[[1, 2], [3, 4]], with a window of 2 and divisor_override=1"
    got: "2.5"
    right: "10"

  - name: exporter-batch-norm-training
    cause: In training, an exported batch_norm uses the running statistics.
    checks:
      - "{_native_batch_norm_legit,native_batch_norm}/opinfo-0.*/float32/*"
      - {checks: "nn.functional.batch_norm/opinfo-{0,5}.*/float32/*", at_most: 1e7}
    verdict: mismatch
    symptoms: value
    patterns: export
    at_most: 1e10
    gross_share: 1
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: "a batch of [1, 3], with a running mean of 0 and variance of 1"
    got: "[1, 3]"
    right: "[-1, 1]"

  - name: exporter-antialias-corners
    cause: An exported resize with antialias and align_corners has other weights than torch.
    checks: "_upsample_bilinear2d_aa/opinfo-{3,5}.*/float32/*"
    verdict: mismatch
    symptoms: value
    patterns: export
    at_most: 1e6
    gross_share: 1
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: "[0, 0, 0, 8], to 2 values"
    got: "[0, 5.33]"
    right: "[1, 5.33]"

  - name: exporter-scatter-mean
    cause: An exported scatter_reduce with mean keeps the last value.
    checks: "scatter_reduce.mean/opinfo-4.*/float32/*"
    verdict: mismatch
    symptoms: value
    patterns: export
    at_most: 1e7
    gross_share: 1
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: "1 and 5, into a 0"
    got: "5"
    right: "2"

  - name: exporter-integer-division
    cause: Division of integers with a rounding mode is exported as a division in float32.
    checks: "{div.floor_rounding,div.trunc_rounding}/opinfo-*.{past-2e24,past-2e31,past-2e53}/int64/*"
    verdict: mismatch
    symptoms: value
    patterns: export
    at_most: 1e17
    gross_share: 1
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: "16777217 divided by 1, truncated"
    got: "16777216"
    right: "16777217"

  - name: exporter-remainder-by-division
    cause: remainder is exported as a - b * floor(a / b).
    checks:
      - "__rmod__/opinfo-*.{inf,minus-inf}/float32/*"
      - {checks: "remainder/opinfo-*.huge/float32/*", symptoms: value, at_most: 1e31}
    verdict: mismatch
    symptoms: nan
    patterns: export
    gross_share: 1
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: remainder(1, inf)
    got: "nan"
    right: "1"

  - name: exporter-diagonal-by-mask
    cause: diagonal is exported as a sum under a mask, so a NaN or an infinity off the diagonal spoils it.
    checks: "{diagonal,linalg.diagonal}/opinfo-*.{inf,minus-inf,nan}/float32/*"
    verdict: mismatch
    symptoms: nan
    patterns: export
    gross_share: 1
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: "[[1, inf], [2, 3]]"
    got: "[1, nan]"
    right: "[1, 3]"

  - name: exporter-fill-in-float32
    cause: The value of a float64 full_like or new_full is exported as a float32.
    checks: "{full_like,new_full}/opinfo-4.*/float32/*"
    verdict: mismatch
    symptoms: value
    patterns: export
    at_most: 1e9
    gross_share: 1
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: a fill of -0.73110702370588
    got: "-0.73110699653625"
    right: that value

  - name: exporter-signs
    cause: signbit misses -0, and angle gives an integer for an integer.
    checks:
      - {checks: "angle/opinfo-0-longer.*/int64/*", at_most: 100000}
      - {checks: "signbit/opinfo-*.zeros/float32/*", symptoms: value}
    verdict: mismatch
    symptoms: [dtype, value]
    patterns: export
    gross_share: 1
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: signbit(-0.0)
    got: "false"
    right: "true"

  - name: exporter-nonzero-of-a-scalar
    cause: nonzero of a tensor without axes is exported with a column too many.
    checks:
      - "argwhere/opinfo-5.*/float32/*"
      - "nonzero/opinfo-0.*/float32/*"
    verdict: mismatch
    symptoms: shape
    share: 0.1
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: nonzero(1.0)
    got: "the shape [1, 1]"
    right: "[1, 0]"

  - name: exporter-invalid-graphs
    cause: Some calls are exported as graphs that no runtime may take.
    checks:
      - "nn.functional.dropout/opinfo-4.*/float32/*"
      - {checks: "nn.functional.linear_cross_entropy/opinfo-45.*/float32/*", message: ["Invalid position of 0", "Conversion is failed"]}
      - {checks: "scatter_add/opinfo-6.*/float32/*", message: ["is not in valid range", "do not support scalar input"]}
    verdict: error
    message: "ratio must be in the range"
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: scatter_add on tensors without axes
    got: "an error: axis 0 is not in valid range"
    right: their sum

  - name: exporter-textbook-formulas
    cause: Ops that ONNX lacks are exported as their textbook formulas, which cancel or overflow.
    checks:
      - {checks: "{erfc,log1p}/opinfo-*/float32/*", at_most: 10000, gross_share: 0.25}
      - {checks: "erfc/opinfo-*/{float32,int64}/*", patterns: export, at_most: 1e6}
      - {checks: "{expm1,nn.functional.multilabel_soft_margin_loss}/opinfo-*/float32/*", at_most: 1000, gross_share: 0.25}
      - {checks: "{logaddexp,logaddexp2,masked.logaddexp}/opinfo-*/float32/*", symptoms: inf, patterns: export}
      - {checks: "{logaddexp,masked.logaddexp}/opinfo-*/float32/*", symptoms: [inf, value], at_most: 10, gross_share: 0.25}
      - {checks: "logaddexp2/opinfo-*.wide/float32/*", at_most: 10, share: 0.1, gross_share: 0.25}
      - {checks: "logaddexp2/opinfo-0.offset/float32/*", symptoms: inf}
      - {checks: "logcumsumexp/opinfo-*.wide/float32/*", symptoms: [inf, value], at_most: 100, share: 0.1, gross_share: 0.25}
      - {checks: "{nn.functional.binary_cross_entropy_with_logits,special.log_ndtr}/opinfo-*/float32/*", at_most: 100, gross_share: 0.25}
      - {checks: "nn.functional.binary_cross_entropy_with_logits/opinfo-{23,6}.{cancelling,negative,wide}/float32/*", symptoms: [inf, nan]}
      - {checks: "nn.functional.logsigmoid/opinfo-*/float32/*", symptoms: [inf, value], patterns: export, at_most: 1e6}
      - {checks: "nn.functional.multilabel_soft_margin_loss/opinfo-*.offset/float32/*", symptoms: nan, patterns: export}
      - {checks: "nn.functional.multilabel_soft_margin_loss/opinfo-*.{negative,wide}/float32/*", symptoms: [inf, nan]}
      - {checks: "nn.functional.soft_margin_loss/opinfo-1.negative/float32/*", symptoms: inf}
      - {checks: "round.decimals_3/opinfo-*.huge/float32/*", symptoms: inf, share: 0.5, gross_share: 0.5}
      - {checks: "sinc/opinfo-*/int64/*", patterns: export, at_most: 1e15}
      - {checks: "sinc/opinfo-0-longer.huge/float32/*", symptoms: nan, share: 0.1}
      - {checks: "special.erfcx/opinfo-*/float32/*", at_most: 100000, gross_share: 0.25}
      - {checks: "special.erfcx/opinfo-*/float32/*", symptoms: [nan, value], patterns: export, at_most: 1e6}
      - {checks: "special.erfcx/opinfo-2.*/float32/*", patterns: [none, zeros], at_most: 1e6}
      - {checks: "special.log_ndtr/opinfo-*/{float32,int64}/*", symptoms: [inf, nan, value], patterns: export, at_most: 1e6}
      - {checks: "special.xlog1py/opinfo-*/float32/*", at_most: 10, share: 0.1, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    gross_share: 1
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: expm1(1e-8); logsigmoid(-100)
    got: "0; -inf"
    right: "1e-8; -100"

  - name: exporter-nan-and-infinity
    cause: The exporter does not keep torch's NaN or infinity where ONNX leaves them open or defines them otherwise.
    checks:
      - "{aminmax,clamp,max.binary,max.reduction_with_dim,maximum,min.binary,min.reduction_with_dim,minimum,nn.functional.adaptive_max_pool1d,nn.functional.adaptive_max_pool2d,nn.functional.celu,nn.functional.hardsigmoid}/opinfo-*.nan/float32/*"
      - {checks: "{angle,atan2,div.floor_rounding,floor_divide,logit}/opinfo-*.{inf,minus-inf,nan}/float32/*", patterns: export, gross_share: 1}
      - {checks: "{clamp_max,clamp_min,nn.functional.hinge_embedding_loss}/opinfo-*.{inf,minus-inf}/float32/*", symptoms: lost-inf}
      - {checks: "heaviside/opinfo-*.nan/float32/*", symptoms: value, patterns: export, at_most: 1e39, gross_share: 1}
      - {checks: "{masked.amax,masked.amin}/opinfo-*/float32/*", symptoms: [lost-inf, lost-nan]}
      - {checks: "masked.argmax/opinfo-18.*/float32/*", symptoms: value, at_most: 1e8, share: 0.5, gross_share: 0.5}
      - {checks: "masked.argmin/opinfo-18.*/float32/*", symptoms: value, at_most: 1e7, share: 0.5, gross_share: 0.75}
      - {checks: "msort/opinfo-*.nan/float32/*", symptoms: [lost-nan, nan, value], at_most: 1e8}
      - {checks: "nn.functional.hinge_embedding_loss/opinfo-0.nan/float32/*", patterns: [none, zeros], gross_share: 1}
      - "nn.functional.{hardtanh,max_pool1d,max_pool2d,max_pool3d,relu,relu6}/opinfo-*.nan/float32/*"
      - {checks: "{sgn,sign}/opinfo-*.nan/float32/*", symptoms: nan, share: 0.1}
      - {checks: "topk/opinfo-*.nan/float32/*", symptoms: [lost-nan, selection, value], at_most: 1e8, share: 0.25}
    verdict: mismatch
    symptoms: lost-nan
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: "max_pool1d of [1, nan]"
    got: "1"
    right: "nan"
