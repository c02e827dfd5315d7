# Bugs of PyTorch's kernels, in eager mode or under inductor, that only the borrowed suites find. docs/configuration.md explains the fields.

issues:
  - name: torch-batch-norm-half-statistics
    cause: In training, batch_norm rounds the mean and the deviation to the half type before it uses them.
    checks:
      - {checks: "_batch_norm_with_update/opinfo-*/{bfloat16,float16}/torch", at_most: 300}
      - {checks: "_batch_norm_with_update/opinfo-{0,3}.{negative,offset}/{bfloat16,float16}/torch", gross_share: 0.5}
      - {checks: "nn.functional.batch_norm/opinfo-{0,11}.{negative,offset}/{bfloat16,float16}/torch", gross_share: 0.5}
      - {checks: "_native_batch_norm_legit/opinfo-9.negative/bfloat16/torch", at_most: 100, gross_share: 1}
      - "_native_batch_norm_legit/opinfo-{0,9}.*/{bfloat16,float16}/torch"
      - {checks: "_native_batch_norm_legit/opinfo-{0,9}.negative/{bfloat16,float16}/torch", at_most: 10000, gross_share: 0.75}
      - {checks: "native_batch_norm/opinfo-{0,9}.*/{bfloat16,float16}/torch", at_most: 30, share: 0.5}
      - {checks: "native_batch_norm/opinfo-{0,9}.{negative,offset,wide}/{bfloat16,float16}/torch", at_most: 10000, gross_share: 0.5}
      - {checks: "nn.functional.batch_norm/opinfo-*/{bfloat16,float16}/torch", at_most: 100, share: 0.5}
    verdict: mismatch
    symptoms: value
    at_most: 1000
    versions: {torch: "==2.13.*"}
    input: "a batch of float16 [100, 100.0625]"
    got: "[0, 1.99]"
    right: "[-0.995, 0.995]"

  - name: torch-half-sums
    cause: Several ops keep a running sum or product in the half type.
    checks:
      - {checks: "_segment_reduce.lengths/opinfo-53.*/{bfloat16,float16}/torch", at_most: 10}
      - {checks: "_segment_reduce.offsets/opinfo-73.*/{bfloat16,float16}/torch", at_most: 5}
      - {checks: "{_unsafe_masked_index_put_accumulate,nn.functional.bilinear}/opinfo-*/{bfloat16,float16}/torch", share: 0.25}
      - {checks: "addbmm/opinfo-*/{bfloat16,float16}/torch", at_most: 300, share: 0.25}
      - {checks: "index_reduce.mean/opinfo-{4,7}.*/{bfloat16,float16}/torch", at_most: 30, share: 0.25}
      - {checks: "prod/opinfo-{1,29}.wide/{bfloat16,float16}/torch", at_most: 30, share: 0.25}
      - {checks: "nn.functional.adaptive_avg_pool3d/opinfo-6.*/{bfloat16,float16}/torch", at_most: 10000}
      - "nn.functional.interpolate.area/opinfo-20.*/{bfloat16,float16}/torch"
    verdict: mismatch
    symptoms: value
    at_most: 100
    share: 0.1
    versions: {torch: "==2.13.*"}
    input: "segment_reduce of float16 [2048, 1, 1] to its sum"
    got: "2048"
    right: "2050"

  - name: torch-half-quotients
    cause: A division that rounds down or towards zero first rounds its quotient to the half type, and is then off by one.
    checks: "{div.floor_rounding,div.trunc_rounding,floor_divide}/opinfo-*/{bfloat16,float16}/torch"
    verdict: mismatch
    symptoms: value
    at_most: 100
    share: 0.17
    versions: {torch: "==2.13.*"}
    input: bfloat16 560 // 3
    got: "187"
    right: "186"

  - name: torch-half-steps
    cause: Several ops round the steps of their formula to the half type, which may then cancel.
    checks:
      - {checks: "addr/opinfo-*/{bfloat16,float16}/torch", at_most: 30, share: 0.25}
      - {checks: "cross/opinfo-*/{bfloat16,float16}/torch", at_most: 300, share: 0.5}
      - {checks: "linalg.cross/opinfo-*.{cancelling,offset}/{bfloat16,float16}/torch", at_most: 300, share: 0.5}
      - {checks: "gradient/opinfo-*.huge/{bfloat16,float16}/torch", symptoms: inf}
      - {checks: "{linalg.cross,logit}/opinfo-*/{bfloat16,float16}/torch", at_most: 100, share: 0.25}
      - {checks: "logit/opinfo-{0-longer,1-longer}.wide/{bfloat16,float16}/torch", at_most: 300}
      - checks:
          - "mvlgamma.mvlgamma_p_1/opinfo-{0-longer,1-longer}.*/{bfloat16,float16}/torch"
          - "mvlgamma.mvlgamma_p_5/opinfo-1-longer.*/{bfloat16,float16}/torch"
          - "mvlgamma.mvlgamma_p_5/opinfo-1-longer.wide/{bfloat16,float16}/torch"
        symptoms: [inf, value]
        at_most: 30
      - {checks: "mvlgamma.mvlgamma_p_3/opinfo-1-longer.*/{bfloat16,float16}/torch", symptoms: [inf, value], at_most: 100}
      - {checks: "rsub/opinfo-10.*/{bfloat16,float16}/torch", at_most: 30}
    verdict: mismatch
    symptoms: value
    share: 0.1
    versions: {torch: "==2.13.*"}
    input: "the cross product of float16 [101, 102, 0] and [103, 104, 0]"
    got: "[0, 0, 0]"
    right: "[0, 0, -2]"

  - name: torch-half-positions
    cause: histc and fractional_max_pool2d compute the place of a bin or a window in the half type.
    checks:
      - "histc/opinfo-48.*/{bfloat16,float16}/torch"
      - {checks: "nn.functional.fractional_max_pool2d/opinfo-36.{cancelling,offset,tiny,wide}/bfloat16/torch", at_most: 100000, share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 1e7
    share: 0.1
    versions: {torch: "==2.13.*"}
    input: "histc of bfloat16 [8.6875], in 100 bins from 0 to 10"
    got: bin 87
    right: bin 86

  - name: torch-ldexp-half-power
    cause: ldexp rounds the power of two to the half type before it multiplies.
    checks: "ldexp/opinfo-5-longer.wide/{bfloat16,float16}/torch"
    verdict: mismatch
    symptoms: [inf, value]
    at_most: 10
    share: 0.1
    versions: {torch: "==2.13.*"}
    input: ldexp of float16 0.5 and 16
    got: "inf"
    right: "32768"

  - name: torch-matrix-exp-half
    cause: matrix_exp takes the half types, and gives garbage for them.
    checks: "matrix_exp/opinfo-*/{bfloat16,float16}/torch"
    verdict: mismatch
    symptoms: [inf, nan, value]
    at_most: 1e32
    gross_share: 1
    versions: {torch: "==2.13.*"}
    input: "float16 [[1, 0], [0, 1]]"
    got: "-20896 on the diagonal"
    right: "2.718"

  - name: torch-as-strided-scatter-gradient
    cause: The gradient for the input of as_strided_scatter goes to the places that were overwritten.
    checks:
      - "as_strided_scatter/opinfo-*-grad.*/float32/inductor"
      - "as_strided_scatter/opinfo-*-grad.*/float32/torch"
      - {checks: "as_strided_scatter/opinfo-*-grad.*/float32/torch", at_most: 1e38, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 10000
    gross_share: 1
    versions: {torch: "==2.13.*"}
    input: the sum of 3 values, of which the first is replaced
    got: "a gradient of [1, 0, 0]"
    right: "[0, 1, 1]"

  - name: torch-remainder-overflow
    cause: The vector fmod and remainder give NaN where the quotient overflows.
    checks:
      - "{fmod,remainder}/opinfo-5-longer.huge/float32/torch"
      - "remainder/opinfo-5-longer.huge/bfloat16/torch"
    verdict: mismatch
    symptoms: nan
    share: 0.1
    gross_share: 1
    versions: {torch: "==2.13.*"}
    input: fmod of sixteen times 3e38 and 0.25
    got: "nan"
    right: "0"

  - name: torch-igammac-cancels
    cause: For a small first argument, igammac loses digits to cancellation.
    checks:
      - "igammac/opinfo-{1-longer,4,5-longer}.*/float32/torch"
      - "igammac/opinfo-{1-longer,4}.*/float32/inductor"
      - {checks: "igammac/opinfo-{1-longer,5-longer}.tiny/float32/torch", at_most: 10000}
    verdict: mismatch
    symptoms: value
    at_most: 100
    share: 0.25
    versions: {torch: "==2.13.*"}
    input: igammac(1e-5, 0.5)
    got: "5.5899e-6"
    right: "5.5978e-6"

  - name: torch-soft-margin-overflow
    cause: soft_margin_loss takes the exponential before the logarithm, and overflows.
    checks:
      - "nn.functional.soft_margin_loss/opinfo-*/{bfloat16,float16}/torch"
      - "nn.functional.soft_margin_loss/opinfo-1.negative/float32/inductor"
      - "nn.functional.soft_margin_loss/opinfo-{1,2}.negative/float32/torch"
      - {checks: "nn.functional.soft_margin_loss/opinfo-3.*/{bfloat16,float16}/torch", share: 0.5, gross_share: 0.5}
    verdict: mismatch
    symptoms: inf
    gross_share: 1
    versions: {torch: "==2.13.*"}
    input: "-100, with the target 1"
    got: "inf"
    right: "100"

  - name: torch-scaled-input-overflows
    cause: round with decimals, sinc and airy_ai scale their input in float32, which overflows. airy_ai also loses digits of its phase.
    checks:
      - "round.decimals_3/opinfo-*.huge/bfloat16/torch"
      - "round.decimals_3/opinfo-*.huge/float32/inductor"
      - "round.decimals_3/opinfo-*.huge/float32/torch"
      - {checks: "{sinc,special.airy_ai}/opinfo-0-longer.huge/float32/inductor", symptoms: nan, share: 1, gross_share: 1}
      - {checks: "{sinc,special.airy_ai}/opinfo-0-longer.huge/float32/torch", symptoms: nan, share: 1, gross_share: 1}
      - {checks: "sinc/opinfo-0-longer.huge/bfloat16/torch", symptoms: nan, share: 0.1, gross_share: 1}
      - {checks: "special.airy_ai/opinfo-0-longer.inf/float32/torch", symptoms: value, at_most: 5, share: 0.1, gross_share: 0.25}
    verdict: mismatch
    symptoms: inf
    share: 0.5
    gross_share: 0.5
    versions: {torch: "==2.13.*"}
    input: round(1e36, decimals=3)
    got: "inf"
    right: "1e36"

  - name: torch-overflows-early
    cause: sinh and the modified Bessel functions overflow with the exponential inside them, before their result does.
    checks:
      - "{i0,sinh,special.i1,special.modified_bessel_i0,special.modified_bessel_i1}/opinfo-*.wide/float32/torch"
      - "{i0,special.i1}/opinfo-*.wide/bfloat16/torch"
      - "{sinh,special.i1,special.modified_bessel_i0,special.modified_bessel_i1}/opinfo-*.wide/float32/inductor"
    verdict: mismatch
    symptoms: inf
    share: 0.1
    versions: {torch: "==2.13.*"}
    input: i0(90)
    got: "inf"
    right: "5.14e37"
