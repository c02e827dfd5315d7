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
      - {checks: "{_native_batch_norm_legit,native_batch_norm}/opinfo-0.tiny/float32/*", at_most: 1e10}
      - {checks: "nn.functional.batch_norm/opinfo-{0,5}.*/float32/*", at_most: 1e7}
    verdict: mismatch
    symptoms: value
    patterns: export
    at_most: 1e8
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
    gross_share: 0.75
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: "1 and 5, into a 0"
    got: "5"
    right: "2"

  - name: exporter-integer-division
    cause: Division of integers with a rounding mode is exported as a division in float32.
    checks: "{div.floor_rounding,div.trunc_rounding}/opinfo-1-longer.{past-2e24,past-2e31,past-2e53}/int64/*"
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
      - {checks: "remainder/opinfo-1-longer.huge/float32/*", symptoms: value, at_most: 1e31, share: 0.25}
    verdict: mismatch
    symptoms: nan
    patterns: export
    share: 0.1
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
    share: 0.5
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
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: a fill of -0.73110702370588
    got: "-0.73110699653625"
    right: that value

  - name: exporter-signbit-of-zero
    cause: signbit is exported as x < 0, which misses -0.
    checks: "signbit/opinfo-0-longer.zeros/float32/*"
    verdict: mismatch
    symptoms: value
    patterns: export
    gross_share: 1
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: "-0.0"
    got: "false"
    right: "true"

  - name: exporter-angle-of-integers
    cause: The exported angle of an integer is an integer.
    checks: "angle/opinfo-0-longer.*/int64/*"
    verdict: mismatch
    symptoms: [dtype, value]
    patterns: export
    at_most: 100000
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: "-1"
    got: "3"
    right: "3.1416"

  - name: exporter-nonzero-of-a-scalar
    cause: nonzero of a tensor without axes is exported with a column too many.
    checks:
      - "argwhere/opinfo-5.*/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}"
      - "nonzero/opinfo-0.*/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}"
    verdict: mismatch
    symptoms: shape
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: nonzero(1.0)
    got: "the shape [1, 1]"
    right: "[1, 0]"

  - name: exporter-invalid-graphs
    cause: Some calls are exported as graphs that no runtime may take.
    checks:
      - {checks: "nn.functional.dropout/opinfo-4.*/float32/{onnxruntime,onnxruntime:optimizer=off}", message: "ratio must be in the range"}
      - {checks: "nn.functional.linear_cross_entropy/opinfo-45.*/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", message: ["Invalid position of 0", "out of the tensor rank range"]}
      - "scatter_add/opinfo-6.*/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}"
    verdict: error
    message: ["is not in valid range", "do not support scalar input"]
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: scatter_add on tensors without axes
    got: "an error: axis 0 is not in valid range"
    right: their sum

  - name: exporter-textbook-formulas
    cause: Ops that ONNX lacks are exported as their textbook formulas, which cancel or overflow.
    checks:
      - {checks: "erfc/opinfo-*/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", at_most: 10000}
      - {checks: "log1p/opinfo-0-longer.{inf,nan,tiny,wide,zeros}/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", at_most: 10000}
      - {checks: "erfc/opinfo-0-longer.*/{float32,int64}/*", patterns: export, at_most: 1e6, gross_share: 0.5}
      - checks:
          - "expm1/opinfo-0-longer.*/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}"
          - "special.log_ndtr/opinfo-0-longer.*/float32/openvino"
          - "special.xlog1py/opinfo-5.*/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}"
        at_most: 10
        share: 0.1
      - {checks: "expm1/opinfo-0-longer.{tiny,wide}/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", at_most: 300}
      - {checks: "nn.functional.multilabel_soft_margin_loss/opinfo-2.cancelling/float32/{onnxruntime,onnxruntime:optimizer=off}", at_most: 300}
      - {checks: "{logaddexp,logaddexp2,masked.logaddexp}/opinfo-*.{huge,large,offset}/float32/*", symptoms: inf, patterns: export, gross_share: 1}
      - {checks: "logaddexp/opinfo-{1-longer,5}.*/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", symptoms: [inf, value], at_most: 10, share: 0.1}
      - {checks: "logaddexp2/opinfo-0.offset/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", symptoms: inf, gross_share: 1}
      - {checks: "nn.functional.soft_margin_loss/opinfo-1.negative/float32/{onnxruntime,onnxruntime:optimizer=off}", symptoms: inf, gross_share: 1}
      - {checks: "logaddexp2/opinfo-0.wide/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", at_most: 5, share: 0.1}
      - {checks: "logcumsumexp/opinfo-1.wide/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", symptoms: [inf, value], at_most: 30, share: 0.1}
      - {checks: "masked.logaddexp/opinfo-{1,2}.{tiny,wide}/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", symptoms: [inf, value], at_most: 10}
      - checks:
          - "nn.functional.binary_cross_entropy_with_logits/opinfo-{23,6}.negative/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}"
          - "nn.functional.binary_cross_entropy_with_logits/opinfo-{23,6}.{cancelling,wide}/float32/{onnxruntime,onnxruntime:optimizer=off}"
          - "nn.functional.multilabel_soft_margin_loss/opinfo-*.{negative,wide}/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}"
        symptoms: [inf, nan]
        gross_share: 1
      - {checks: "nn.functional.logsigmoid/opinfo-0-longer.{huge,large,wide}/float32/*", symptoms: [inf, value], patterns: export, at_most: 1e6, gross_share: 1}
      - {checks: "nn.functional.multilabel_soft_margin_loss/opinfo-*.offset/float32/*", symptoms: nan, patterns: export, gross_share: 1}
      - {checks: "nn.functional.{binary_cross_entropy_with_logits,multilabel_soft_margin_loss}/opinfo-*/float32/{onnxruntime,onnxruntime:optimizer=off}", at_most: 30}
      - {checks: "round.decimals_3/opinfo-*.huge/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", symptoms: inf, share: 0.5, gross_share: 0.5}
      - {checks: "sinc/opinfo-0-longer.huge/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", symptoms: nan, share: 0.1, gross_share: 1}
      - {checks: "sinc/opinfo-2.*/int64/*", patterns: export, at_most: 1e15, gross_share: 1}
      - {checks: "special.erfcx/opinfo-0-longer.*/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", at_most: 300, share: 0.1}
      - {checks: "special.erfcx/opinfo-0-longer.ties/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", at_most: 100000}
      - {checks: "special.erfcx/opinfo-0-longer.{huge,inf,large,offset,wide}/float32/*", symptoms: [nan, value], patterns: export, at_most: 1e6, gross_share: 1}
      - {checks: "special.erfcx/opinfo-2.*/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", patterns: [none, zeros], at_most: 1e6, gross_share: 1}
      - {checks: "special.log_ndtr/opinfo-*/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", at_most: 100}
      - {checks: "special.log_ndtr/opinfo-*/{float32,int64}/*", symptoms: [inf, nan, value], patterns: export, at_most: 1e6, gross_share: 1}
    verdict: mismatch
    symptoms: value
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: expm1(1e-8); logsigmoid(-100)
    got: "0; -inf"
    right: "1e-8; -100"

  - name: exporter-average-pool-overhang
    cause: With ceil_mode, ONNX leaves open whether a window's overhang counts. The exporter relies on it not to, and OpenVINO counts it.
    checks:
      - "nn.functional.avg_pool1d/opinfo-2.*/float32/openvino"
      - {checks: "nn.functional.avg_pool3d/opinfo-6.*/float32/openvino", share: 1}
    verdict: mismatch
    symptoms: value
    at_most: 1e6
    share: 0.5
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: nine ones, with a window of 6, a stride of 3 and a padding of 2
    got: "0.333 last"
    right: "0.5"

  - name: exporter-nan-and-infinity
    cause: The exporter does not keep torch's NaN or infinity where ONNX leaves them open or defines them otherwise.
    checks:
      - "{aminmax,masked.amax,masked.amin,max.reduction_with_dim,min.reduction_with_dim,nn.functional.adaptive_max_pool1d,nn.functional.adaptive_max_pool2d,nn.functional.max_pool1d,nn.functional.max_pool2d,nn.functional.max_pool3d}/opinfo-*.nan/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}"
      - {checks: "{angle,atan2,div.floor_rounding,floor_divide,logit}/opinfo-*.{inf,minus-inf,nan}/float32/*", patterns: export, share: 0.1}
      - {checks: "{clamp,max.binary,maximum,min.binary,minimum,nn.functional.celu,nn.functional.hardsigmoid,nn.functional.hardtanh,nn.functional.relu,nn.functional.relu6}/opinfo-*.nan/float32/openvino", share: 0.1}
      - {checks: "{clamp_max,clamp_min,nn.functional.hinge_embedding_loss}/opinfo-*.{inf,minus-inf}/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", symptoms: lost-inf}
      - {checks: "heaviside/opinfo-1-longer.nan/float32/*", symptoms: value, patterns: export, at_most: 1e39, share: 0.1}
      - {checks: "{masked.amax,masked.amin}/opinfo-{27,36}.*/float32/openvino", symptoms: [lost-inf, lost-nan]}
      - {checks: "masked.argmax/opinfo-18.*/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", symptoms: value, at_most: 1e8, share: 0.5, gross_share: 0.5}
      - {checks: "masked.argmin/opinfo-18.*/float32/{onnxruntime,onnxruntime:optimizer=off}", symptoms: value, at_most: 1e7, share: 0.5, gross_share: 0.75}
      - {checks: "msort/opinfo-*.nan/float32/openvino", symptoms: [lost-nan, nan, value], at_most: 1e8}
      - {checks: "nn.functional.hinge_embedding_loss/opinfo-0.nan/float32/openvino", patterns: [none, zeros], gross_share: 1}
      - {checks: "{sgn,sign}/opinfo-*.nan/float32/{onnxruntime,onnxruntime:optimizer=off,openvino}", symptoms: nan, share: 0.1}
      - {checks: "topk/opinfo-{2,5}.nan/float32/openvino", symptoms: [lost-nan, selection, value], at_most: 1e8, share: 0.25}
    verdict: mismatch
    symptoms: lost-nan
    versions: {torch: "==2.13.*", onnxscript: "==0.7.*"}
    input: "max_pool1d of [1, nan]"
    got: "1"
    right: "nan"
