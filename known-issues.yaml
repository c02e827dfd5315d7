# Bugs of the backends. A check that fails in the listed way keeps its verdict and does not fail the run.
# docs/configuration.md explains the fields and the bounds. After a change, `make docs` writes docs/known-issues.md again.

issues:
  - name: torch-conv-transpose-half-sums
    cause: Transposed convolution adds up its overlapping windows in the half type.
    checks:
      - conv_transpose/*/{bfloat16,float16}/torch
      - conv_transpose/upsample.*/{bfloat16,float16}/inductor
      - {checks: "nn.functional.conv_transpose1d/opinfo-*/{bfloat16,float16}/torch", at_most: 5, share: 0.25, gross_share: 0.25}
      - {checks: "nn.functional.conv_transpose2d/opinfo-*/{bfloat16,float16}/torch", at_most: 300, share: 0.1, gross_share: 0.25}
      - {checks: "nn.functional.conv_transpose3d/opinfo-*/{bfloat16,float16}/torch", at_most: 10000, share: 0.25, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 2000
    share: 0.2
    gross_share: 0.03
    versions: {torch: "==2.13.*"}
    input: "conv_transpose1d of float16 [1, 2048, 1] with the kernel [1, 1, 1]"
    got: "2048 in the middle"
    right: "2050"

  - name: torch-grid-sample-half-coordinates
    cause: grid_sample computes its coordinates and weights in the half type.
    checks:
      - grid_sample/linear-zeros.*/{bfloat16,float16}/torch
      - {checks: "grid_sample/tiles.inside/{bfloat16,float16}/torch", at_most: 4600}
      - {checks: "{grid_sampler_2d,nn.functional.grid_sample}/opinfo-*.wide/{bfloat16,float16}/torch", at_most: 1e6, gross_share: 0.25}
      - {checks: "grid_sampler_2d/opinfo-*/{bfloat16,float16}/torch", at_most: 100000, gross_share: 0.25}
      - {checks: "grid_sampler_3d/opinfo-0.{negative,wide}/{bfloat16,float16}/torch", at_most: 5, gross_share: 0.25}
      - {checks: "nn.functional.grid_sample/opinfo-*/{bfloat16,float16}/torch", at_most: 10000, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 2000
    share: 1
    gross_share: 0.2
    versions: {torch: "==2.13.*"}
    input: "bfloat16 image [0, 1000] at the grid point (0.002, 0)"
    got: "500"
    right: "502"

  - name: torch-resize-half-weights
    cause: Linear interpolation rounds its weights to the half type.
    checks:
      - resize/tiles.normal/{bfloat16,float16}/torch
      - {checks: "nn.functional.interpolate.linear/opinfo-2.*/{bfloat16,float16}/torch", at_most: 100, share: 0.25, gross_share: 0.25}
      - {checks: "nn.functional.{interpolate.bicubic,interpolate.trilinear}/opinfo-*/{bfloat16,float16}/torch", at_most: 1000, share: 0.25, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 10
    share: 0.005
    gross_share: 0.001
    versions: {torch: "==2.13.*"}
    input: "float16 [[1000, -1000], [1000, -1000]], resized to 1 by 131"
    got: "-30.28 at index 66"
    right: "-30.53"

  - name: torch-log-sum-exp-half-steps
    cause: logsumexp rounds the logarithm to the half type before it adds the maximum, which may cancel it.
    checks: reduce_log_sum_exp/many-rows.normal/{bfloat16,float16}/torch
    verdict: mismatch
    symptoms: value
    at_most: 10
    share: 0.003
    gross_share: 0.001
    versions: {torch: "==2.13.*"}
    input: "bfloat16 [-1, -1, -1]"
    got: "0.1016"
    right: "0.0986"

  - name: torch-hardswish-overflow
    cause: hardswish multiplies by 6 before it divides, and overflows near the largest float.
    checks:
      - hard_swish/3x347.huge/{bfloat16,float32,float64}/{inductor,torch}
      - hard_swish/every-value/bfloat16/torch
    verdict: mismatch
    symptoms: inf
    share: 0.06
    gross_share: 0.09
    versions: {torch: "==2.13.*"}
    input: "1e38"
    got: "inf"
    right: "1e38"

  - name: torch-instance-norm-half-mean
    cause: instance_norm rounds the mean to the half type before it subtracts it.
    checks:
      - instance_norm/*.{offset,tiny}/{bfloat16,float16}/torch
      - instance_norm/audio.{large,wide}/float16/torch
      - instance_norm/tiles.normal/float16/torch
      - {checks: "nn.functional.instance_norm/opinfo-*/{bfloat16,float16}/torch", at_most: 1000, gross_share: 0.25}
      - {checks: "nn.functional.instance_norm/opinfo-{1,7}.negative/{bfloat16,float16}/torch", at_most: 10000, gross_share: 0.5}
    verdict: mismatch
    symptoms: value
    at_most: 100
    share: 1
    gross_share: 0.2
    versions: {torch: "==2.13.*"}
    input: "float16 [100, 100.0625]"
    got: "[0, 1.99]"
    right: "[-0.995, 0.995]"

  - name: torch-log-softmax-half-sum
    cause: Along the last axis, log_softmax rounds the sum of the exponentials to the half type.
    checks:
      - log_softmax/rows.{cancelling,negative,tiny,wide}/{bfloat16,float16}/torch
      - beam_search_step/small.peaked/float16/torch
      - log_softmax/{longest-rows.late-peak,many-rows.normal,past-a-block.late-peak}/{bfloat16,float16}/torch
      - {checks: "cross_entropy/each-row.late-peak/bfloat16/torch", at_most: 30, share: 0.25, gross_share: 0.25}
      - {checks: "{log_softmax,masked.log_softmax}/opinfo-*/{bfloat16,float16}/torch", at_most: 100, share: 0.5, gross_share: 0.5}
    verdict: mismatch
    symptoms: value
    at_most: 400
    share: 0.3
    gross_share: 0.03
    versions: {torch: "==2.13.*"}
    input: "bfloat16 [0, -5.5]"
    got: "-0.00778 first"
    right: "-0.00408"

  - name: torch-strided-batch-norm
    cause: On an input that is neither contiguous nor channels-last, batch_norm rounds each step to the half type.
    checks: "batch_norm/*.normal/{bfloat16,float16}/torch"
    verdict: mismatch
    symptoms: value
    patterns: layout
    at_most: 2000
    share: 0.2
    gross_share: 0.01
    versions: {torch: "==2.13.*"}
    input: every second of four bfloat16 values of 256, with a mean of -1, a variance of 1 and a bias of -256
    got: "0"
    right: "1, as for a contiguous copy"

  - name: torch-attention-loses-nan
    cause: With fewer keys than a vector holds, attention gives 0 for a query with a NaN.
    checks: attention/grouped-query.nan/{bfloat16,float16,float32}/{inductor,torch}
    verdict: mismatch
    symptoms: lost-nan
    share: 0.08
    gross_share: 0
    versions: {torch: "==2.13.*"}
    cpu_has: avx512f
    input: a query of NaN, with 15 keys and values of 1
    got: "0"
    right: "NaN, as with 16 keys"

  - name: torch-gelu-overflow
    cause: The AVX-512 erf gelu overflows from half the largest float on, and gives NaN for infinity.
    checks:
      - gelu/erf-3x347.{huge,inf}/{bfloat16,float32}/torch
      - gelu/erf-every-value.every-value/bfloat16/torch
      - {checks: "nn.functional.gelu/opinfo-*.{huge,inf}/bfloat16/torch", share: 0.1, gross_share: 0.25}
      - {checks: "nn.functional.gelu/opinfo-*.{huge,inf}/float32/torch", share: 0.1, gross_share: 0.25}
    verdict: mismatch
    symptoms: [inf, nan]
    share: 0.04
    gross_share: 0.06
    versions: {torch: "==2.13.*"}
    cpu_has: avx512f
    input: "[2e38, inf]"
    got: "[inf, nan]"
    right: "[2e38, inf]"

  - name: inductor-acosh-overflow
    cause: The vector acosh squares its input.
    checks:
      - acosh/3x347.huge/{bfloat16,float32,float64}/inductor
      - {checks: "acosh/opinfo-*.huge/float32/inductor", share: 1, gross_share: 0.75}
    verdict: mismatch
    symptoms: inf
    share: 0.9
    gross_share: 1
    versions: {torch: "==2.13.*"}
    input: eight times 1e25
    got: "inf"
    right: "58.2578"
    report: https://github.com/pytorch/pytorch/issues/183768

  - name: inductor-atanh-near-zero
    cause: The vector atanh cancels near zero, where eager mode is exact.
    checks:
      - atanh/3x347.{inf,minus-inf,nan,normal,subnormal,tiny,wide,zeros}/{bfloat16,float32,float64}/inductor
      - {checks: "atanh/3x347.subnormal/{bfloat16,float32,float64}/inductor", patterns: zeros, at_most: 40, share: 0.6, gross_share: 1}
      - atanh/{many-rows.normal,tiles.normal,whole-tiles.normal}/{float32,float64}/inductor
      - {checks: "atanh/opinfo-0-longer.{tiny,wide,zeros}/float32/inductor", at_most: 300, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 200000
    share: 1
    gross_share: 0
    versions: {torch: "==2.13.*"}
    input: eight times 1e-8
    got: "0"
    right: "1e-8"

  - name: inductor-drops-cast-pair
    cause: A cast to a half type and back is left out, unless emulate_precision_casts is set.
    checks:
      - cast_pair/{through-bfloat16,through-float16}.*/{bfloat16,float32}/inductor
      - cast_pair/tiles.normal/float32/inductor
    verdict: mismatch
    symptoms: [lost-inf, value]
    patterns: input-unchanged
    at_most: 3e74
    share: 1
    gross_share: 1
    versions: {torch: "==2.13.*"}
    input: x.half().float() of 2049
    got: "2049"
    right: "2048"

  - name: inductor-remainder-by-division
    cause: The remainder of floats is a - b * floor(a / b), which loses every digit once a / b is large.
    checks:
      - mod/floor-of-floats.{huge,landmarks,large,normal,wide,zeros}/float32/inductor
      - {checks: "__rmod__/opinfo-*.inf/float32/inductor", symptoms: nan, share: 0.1, gross_share: 0.25}
      - {checks: "remainder/opinfo-1-longer.huge/float32/inductor", symptoms: value, at_most: 1e31, share: 0.25, gross_share: 0.25}
    verdict: mismatch
    symptoms: [inf, nan, value]
    share: 0.8
    gross_share: 0.5
    versions: {torch: "==2.13.*"}
    input: "1e8 and 3"
    got: "0"
    right: "1"

  - name: inductor-lstm-bfloat16
    cause: A bfloat16 LSTM is sent to oneDNN on CPUs for which it has no such kernel; eager mode avoids it.
    checks: lstm/forward.*/bfloat16/inductor
    verdict: error
    message: "could not create a primitive descriptor"
    versions: {torch: "==2.13.*"}
    cpu_lacks: avx512_bf16
    input: any bfloat16 torch.lstm
    got: RuntimeError
    right: the states

  - name: inductor-quantize-float16
    cause: quantize_per_tensor takes float16 in eager mode, and its lowering does not.
    checks: quantize_linear/int8.*/float16/inductor
    verdict: error
    message: "Expecting input to have dtype torch.float32"
    versions: {torch: "==2.13.*"}
    input: any float16 tensor
    got: InductorError
    right: the quantized tensor

  - name: inductor-quantize-rounding
    cause: With its scale in a tensor, quantize_per_tensor rounds after the zero point; to int16 it truncates and wraps.
    checks:
      - quantize_linear/{int16,int8}.*/{bfloat16,float32}/inductor
      - {checks: "quantize_linear/int8.huge/{bfloat16,float32}/inductor", patterns: constant, at_most: 600, share: 0.9, gross_share: 1}
      - {checks: "quantize_linear/int16.huge/float32/inductor", patterns: zeros, at_most: 70000, gross_share: 1}
      - quantize_linear/tiles.normal/bfloat16/inductor
    verdict: mismatch
    symptoms: value
    at_most: 200000
    share: 1
    gross_share: 0.6
    versions: {torch: "==2.13.*"}
    input: "2.5 to int8 with the zero point 3, and 0.9 to int16 with the scale 0.5"
    got: "6, and 1"
    right: "5, and 2"

  - name: torch-cuda-cumsum-half-sums
    cause: On a GPU, cumsum keeps its partial sums in the half type.
    checks:
      - cum_sum/rows.*/{bfloat16,float16}/torch-cuda
      - {checks: cum_sum/rows.large/float16/torch-cuda, symptoms: [inf, value], gross_share: 0.11}
    verdict: mismatch
    symptoms: value
    at_most: 600
    share: 0.55
    gross_share: 0.003
    versions: {torch: "==2.11.*"}
    input: float16 [2048, 1, 1]
    got: "2048 last"
    right: "2050"

  - name: torch-cuda-group-norm-half-mean
    cause: On a GPU, group_norm rounds the mean to the half type before it subtracts it.
    checks: group_norm/three-groups.offset/{bfloat16,float16}/torch-cuda
    verdict: mismatch
    symptoms: value
    at_most: 110
    share: 1
    gross_share: 0.04
    versions: {torch: "==2.11.*"}
    input: float16 [1024, 1025]
    got: "[0, 2]"
    right: "[-1, 1]"

  - name: torch-cuda-rms-norm-infinity
    cause: On a GPU, an infinity makes rms_norm's whole row NaN, unless its length is a multiple of 4.
    checks: rms_norm/rows.{inf,minus-inf}/{bfloat16,float16,float32}/torch-cuda
    verdict: mismatch
    symptoms: nan
    share: 0.37
    gross_share: 0.38
    versions: {torch: "==2.11.*"}
    input: "[inf, 1, 1]"
    got: "[nan, nan, nan]"
    right: "[nan, 0, 0]"

  - name: torch-cuda-recurrent-tanh
    cause: cuDNN's LSTM and GRU use the GPU's approximate tanh, which has about five digits, in float32 too.
    checks: "{gru,lstm}/{forward.nan,forward.normal,tiles.normal}/float32/torch-cuda"
    verdict: mismatch
    symptoms: value
    at_most: 1.7
    share: 0.05
    gross_share: 0
    versions: {torch: "==2.11.*"}
    input: a GRU whose new gate is tanh(1)
    got: "0.76160097"
    right: "0.76159416"

  - name: torch-cuda-attention-empty-rows
    cause: cuDNN's attention gives a query whose keys are all masked a mean of the values, where torch's other kernels give 0.
    checks: attention/masked.empty-rows/{bfloat16,float16}/{inductor,torch}-cuda
    verdict: mismatch
    symptoms: value
    at_most: 1.4e38
    share: 0.28
    gross_share: 0
    versions: {torch: "==2.11.*"}
    input: two keys with float16 values of 1, under a mask that is all false
    got: "1"
    right: "0"

  - name: torch-cuda-hardswish-overflow
    cause: hardswish multiplies by 6 before it divides, and overflows near the largest float.
    checks: hard_swish/3x347.huge/{bfloat16,float32}/{inductor,torch}-cuda
    verdict: mismatch
    symptoms: inf
    share: 0.03
    gross_share: 0.05
    versions: {torch: "==2.11.*"}
    input: "1e38"
    got: "inf"
    right: "1e38"

  - name: inductor-cuda-drops-cast-pair
    cause: A cast to a half type and back is left out.
    checks: cast_pair/{through-float16.*,tiles.normal}/{bfloat16,float32}/inductor-cuda
    verdict: mismatch
    symptoms: [lost-inf, value]
    patterns: input-unchanged
    at_most: 2e39
    share: 1
    gross_share: 1
    versions: {torch: "==2.11.*"}
    input: x.half().float() of 2049
    got: "2049"
    right: "2048"

  - name: inductor-cuda-lstm-state-shape
    cause: Compiled, torch.lstm gives its last states an extra axis.
    checks: lstm/{forward.*,tiles.normal}/{bfloat16,float16,float32}/inductor-cuda
    verdict: mismatch
    symptoms: shape
    message: "shape (1, 1, "
    versions: {torch: "==2.11.*"}
    input: one layer, a batch of 3 and a width of 9
    got: the shape [1, 1, 3, 9]
    right: "[1, 3, 9]"

  - name: inductor-cuda-quantize-float16
    cause: quantize_per_tensor takes float16 in eager mode, and its lowering does not.
    checks: quantize_linear/int8.*/float16/inductor-cuda
    verdict: error
    message: "Expecting input to have dtype torch.float32"
    versions: {torch: "==2.11.*"}
    input: any float16 tensor
    got: InductorError
    right: the quantized tensor

  - name: onnxruntime-norm-fusion-ignores-keepdims
    cause: The norm fusions also take means with keepdims=0, which on a square broadcast along the other axis.
    checks: "{decomposed_layer_norm,decomposed_rms_norm}/axes-dropped.*/float32/onnxruntime{,-cuda,-qnn,-tensorrt,-webgpu}"
    verdict: mismatch
    symptoms: [lost-nan, nan, value]
    at_most: 6000000
    share: 1
    gross_share: 0.5
    versions: {onnxruntime: "==1.32.*"}
    input: "the layer norm pattern on [[0, 2], [4, 8]], with keepdims=0"
    got: "-0.9995 first"
    right: "-0.343"
    report: https://github.com/microsoft/onnxruntime/pull/31144

  - name: onnxruntime-norm-fusion-ignores-exponent
    cause: The layer norm fusion does not check that the exponent is 2.
    checks:
      - decomposed_layer_norm/fourth-power.*/float32/onnxruntime{,-cuda,-qnn,-tensorrt,-webgpu}
      - {checks: decomposed_layer_norm/fourth-power.nan/float32/onnxruntime-qnn, patterns: none, at_most: 300}
    verdict: mismatch
    symptoms: value
    patterns: attribute:form
    at_most: 2000000
    share: 1
    gross_share: 0.4
    versions: {onnxruntime: "==1.32.*"}
    input: "the pattern on [[0, 4]], with the exponent 4"
    got: "-0.9999 first"
    right: "-0.5"

  - name: onnxruntime-gelu-float32-constants
    cause: In float64, the tanh form runs ONNX's function body, whose constants are float32.
    checks:
      - gelu/tanh-3x347.{inf,minus-inf,nan,normal,ties,tiny,wide,zeros}/float64/onnxruntime{,-cuda,-tensorrt}{,:*}
      - gelu/tanh-tiles.normal/float64/onnxruntime{,:*}
      - {checks: "gelu/onnx-tanh*/float64/{onnxruntime,onnxruntime:optimizer=off}", at_most: 1e7, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 6000000
    share: 1
    gross_share: 0
    versions: {onnxruntime: "==1.32.*"}
    input: "1"
    got: "0.8411919857864"
    right: "0.8411919906083"

  - name: onnxruntime-group-norm-one-pass
    cause: "GroupNormalization runs ONNX's function body, whose variance E[x^2] - E[x]^2 cancels when the mean is large."
    checks:
      - group_norm/*.offset/{float32,float64}/onnxruntime{,-cuda,-tensorrt,-webgpu}{,:*}
      - {checks: "group_norm/long-groups.offset/float32/onnxruntime{,:*}", symptoms: [nan, value]}
      - {checks: "group_normalization/onnx-{epsilon-longer,example-longer}.{negative,offset}/float32/{onnxruntime,onnxruntime:optimizer=off}", patterns: [none, one-pass-variance], at_most: 300, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    patterns: one-pass-variance
    at_most: 600
    share: 1
    gross_share: 0.6
    versions: {onnxruntime: "==1.32.*"}
    input: "[4096, 4097]"
    got: "[-158.1, 158.1]"
    right: "[-1, 1]"

  - name: onnxruntime-recurrent-loses-nan
    cause: With a bias, LSTM and GRU clip their sums, and that turns NaN into a number.
    checks: "{gru,lstm}/*.nan/{float16,float32}/{onnxruntime,onnxruntime:optimizer=off}"
    verdict: mismatch
    symptoms: lost-nan
    share: 1
    gross_share: 0
    versions: {onnxruntime: "==1.32.*"}
    input: a GRU step on NaN, with weights of 1 and a bias of 0
    got: "0"
    right: "NaN"

  - name: onnxruntime-log-softmax-loses-nan
    cause: In float64, the other elements of a row with a NaN come out positive.
    checks:
      - log_softmax/*.nan/float64/{onnxruntime,onnxruntime:optimizer=off}
      - {checks: "log_softmax/onnx-*.nan/float64/{onnxruntime,onnxruntime:optimizer=off}", share: 1, gross_share: 0.25}
    verdict: mismatch
    symptoms: lost-nan
    share: 0.5
    gross_share: 0
    versions: {onnxruntime: "==1.32.*"}
    input: "[1, nan, 2]"
    got: "[45.05, nan, 46.05]"
    right: "[nan, nan, nan]"

  - name: onnxruntime-int8-pairs-saturate
    cause: Without VNNI, products of uint8 and int8 are added in pairs that saturate at 16 bits.
    checks:
      - conv/*.{extremes,normal}/qint8/onnxruntime
      - matmul_integer/{int8-weights,zero-points}.full-range/uint8/{onnxruntime,onnxruntime:optimizer=off}
    verdict: mismatch
    symptoms: value
    at_most: 200000
    share: 1
    gross_share: 0.2
    versions: {onnxruntime: "==1.32.*"}
    cpu_has: avx2
    cpu_lacks: [avx_vnni, avx512_vnni]
    input: "MatMulInteger of [255, 255] and [127, 127]"
    got: "32767"
    right: "64770"
    report: https://github.com/microsoft/onnxruntime/issues/7524

  - name: onnxruntime-max-pool-same-dilation
    cause: MaxPool and AveragePool work out SAME padding without the dilation.
    checks: "{average_pool,max_pool}/dilated-same.*/float32/onnxruntime{,-cuda,-webgpu}{,:*}"
    verdict: mismatch
    symptoms: shape
    versions: {onnxruntime: "==1.32.*"}
    input: length 4, kernel 2, dilation 2, SAME_UPPER
    got: length 3
    right: length 4

  - name: onnxruntime-max-pool-minus-infinity
    cause: MaxPool starts from the lowest finite float.
    checks:
      - max_pool/{ceil,ceil-into-padding,dilated,padded,same,same-lower}.{minus-inf,only-minus-inf}/float32/onnxruntime
      - max_pool/{ceil-into-padding,padded,same,same-lower}.{minus-inf,only-minus-inf}/float32/onnxruntime:optimizer=off
      - {checks: "max_pool/onnx-*.minus-inf/float32/{onnxruntime,onnxruntime:optimizer=off}", share: 0.1, gross_share: 0.25}
    verdict: mismatch
    symptoms: lost-inf
    share: 1
    gross_share: 0
    versions: {onnxruntime: "==1.32.*"}
    input: a window of -inf
    got: "-3.4028235e38"
    right: "-inf"

  - name: onnxruntime-integer-pow-in-double
    cause: Integer Pow goes through float64.
    checks:
      - pow/integers.past-2e53/int64/{onnxruntime,onnxruntime:optimizer=off}
      - {checks: "pow/onnx-{bcast_array-longer,bcast_scalar-longer,default-longer,example-longer}.past-2e53/int64/{onnxruntime,onnxruntime:optimizer=off}", share: 1, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    patterns: narrowed
    at_most: 500
    share: 0.4
    gross_share: 0
    versions: {onnxruntime: "==1.32.*"}
    input: int64 7 to the power 21
    got: "558545864083284032"
    right: "558545864083284007"

  - name: onnxruntime-log-sum-exp-masked
    cause: When the first element is -inf, ReduceLogSumExp shifts by 0 instead of by the maximum.
    checks: reduce_log_sum_exp/{columns,rows,two-axes}.masked-negative/{float16,float32}/{onnxruntime,onnxruntime:optimizer=off}
    verdict: mismatch
    symptoms: inf
    share: 0.3
    gross_share: 0.3
    versions: {onnxruntime: "==1.32.*"}
    input: "[-inf, -200, -201]"
    got: "-inf"
    right: "-199.687"

  - name: onnxruntime-relu-clip-float64
    cause: The fusion of Relu and Clip throws on float64, so the model does not load.
    checks:
      - relu_clip/pattern.*/float64/onnxruntime{,-cuda,-tensorrt}
      - relu_clip/tiles.normal/float64/onnxruntime{,:*}
    verdict: error
    message: "Unexpected data type for Clip"
    versions: {onnxruntime: "==1.32.*"}
    input: Clip(Relu(x), -1, 1) in float64
    got: an exception
    right: the clipped values
    report: https://github.com/microsoft/onnxruntime/issues/11836

  - name: onnxruntime-relu-dropped-before-float8
    cause: The optimizer drops a Relu before a float8 QuantizeLinear, whose zero point does not clip at zero.
    checks: relu/3x347-quantized.*/float8/onnxruntime
    verdict: mismatch
    symptoms: value
    at_most: 500000
    share: 0.9
    gross_share: 0
    versions: {onnxruntime: "==1.32.*"}
    input: "-1 through Q, DQ, Relu, Q and DQ"
    got: "-1"
    right: "0"

  - name: onnxruntime-quantized-pool-dilations
    cause: The optimizer copies dilations to QLinearAveragePool, which has no such attribute.
    checks: average_pool/valid-quantized.*/qint8/onnxruntime
    verdict: error
    message: "Unrecognized attribute: dilations"
    versions: {onnxruntime: "==1.32.*"}
    input: "an int8 Q/DQ AveragePool with dilations [1, 1]"
    got: InvalidGraph
    right: the means

  - name: onnxruntime-int4-quantizes-activations
    cause: The optimizer fuses DequantizeLinear and MatMul into MatMulNBits, which rounds the float input to int8.
    checks:
      - "int4_matmul/*.late-peak/float16/onnxruntime"
      - {checks: "int4_matmul/*.late-peak/float32/onnxruntime", at_most: 600000}
      - {checks: "int4_matmul/*.wide/float32/onnxruntime", at_most: 50000}
      - {checks: "int4_matmul/*.{cancelling,normal,tiny}/float32/onnxruntime", at_most: 20000}
      - {checks: "int4_matmul/*.{cancelling,tiny}/float16/onnxruntime", at_most: 20}
      - {checks: "int4_matmul/*.{normal,wide}/float16/onnxruntime", at_most: 30}
    verdict: mismatch
    symptoms: value
    at_most: 500
    versions: {onnxruntime: "==1.32.*"}
    input: "[1000, 1, 0, ...] times weights that pick the second value"
    got: "0"
    right: "1"

  - name: openvino-integers-through-float32
    cause: Several integer ops compute in float32.
    checks:
      - mod/floor.past-2e24/{int32,int64}/openvino
      - pow/integers.past-2e24/{int32,int64}/openvino
      - relu/3x347.past-2e24/{int32,int64}/openvino
      - "{div,reduce_max,reduce_min,reduce_sum}/*.past-2e24/{int32,int64}/openvino"
      - checks:
          - "__rmod__/opinfo-1-longer.past-2e24/int64/openvino"
          - "{amax,amin}/opinfo-17.past-2e24/int64/openvino"
          - "masked.amax/opinfo-55.past-2e24/int64/openvino"
        gross_share: 0.25
      - checks:
          - "aminmax/opinfo-2.past-2e24/int64/openvino"
          - "{diagonal,linalg.diagonal}/opinfo-12.past-2e24/int64/openvino"
          - "{floor_divide,nn.functional.relu}/opinfo-1-longer.past-2e24/int64/openvino"
          - "relu/onnx-default-longer.past-2e24/{int32,int64}/openvino"
          - "reverse_sequence/onnx-*.past-2e24/{int32,int64}/openvino"
        patterns: narrowed
        gross_share: 0.25
      - {checks: "bitwise_right_shift/opinfo-1-longer.past-2e24/int64/openvino", at_most: 1e7, gross_share: 0.75}
      - {checks: "cast/onnx-FLOAT_to_DOUBLE-longer.past-2e24/{int32,int64}/openvino", patterns: narrowed, at_most: 1.7976931348623157e308, gross_share: 0.25}
      - {checks: "cast_like/onnx-FLOAT_to_DOUBLE-longer.past-2e24/{int32,int64}/openvino", patterns: narrowed, at_most: 1e9, gross_share: 0.25}
      - {checks: "mod/onnx-*.past-2e24/{int32,int64}/openvino", at_most: 30, gross_share: 0.75}
      - {checks: "mod/onnx-*.past-2e24/{int32,int64}/openvino", patterns: [none, zeros], at_most: 30, gross_share: 1}
      - {checks: "pow/onnx-*.past-2e24/{int32,int64}/openvino", patterns: narrowed, at_most: 1e20, gross_share: 1}
      - {checks: "prelu/onnx-*.past-2e24/{int32,int64}/openvino", at_most: 100, gross_share: 0.25}
      - {checks: "reduce_l1/onnx-*.past-2e24/{int32,int64}/openvino", at_most: 1000, gross_share: 0.25}
      - {checks: "reduce_l1/onnx-default_axes_keepdims_random-longer.past-2e24/int64/openvino", at_most: 1e11, gross_share: 1}
      - {checks: "reduce_max/onnx-bool_inputs-longer.past-2e24/int64/openvino", patterns: [constant, none], gross_share: 1}
      - {checks: "reduce_mean/onnx-*.past-2e24/{int32,int64}/openvino", at_most: 5, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 200
    share: 1
    gross_share: 0.6
    versions: {openvino: "==2026.5.*"}
    input: Relu of int32 16777217
    got: "16777216"
    right: "16777217"

  - name: openvino-int64-as-int32
    cause: int64 tensors are narrowed to int32.
    checks:
      - cast/to-int64.huge/float32/openvino
      - mod/floor.{past-2e31,past-2e53}/int64/openvino
      - pow/integers.past-2e53/int64/openvino
      - scatter_nd/*.past-2e53/int64/openvino
      - "{abs,neg,relu}/3x347.{past-2e31,past-2e53}/int64/openvino"
      - "{add,clip,div,gather,max,min,mul,pad,reduce_max,reduce_min,sub,top_k,where}/*.{past-2e31,past-2e53}/int64/openvino"
      - "{arg_max,arg_min,cum_sum,matmul,reduce_sum}/*.past-2e31/int64/openvino"
      - {checks: "cast/to-int64.huge/float32/openvino", patterns: constant, message: "got -2147483648,", at_most: 1e19, share: 0.05, gross_share: 1}
      - {checks: "mod/floor.past-2e31/int64/openvino", patterns: zeros, at_most: 20, gross_share: 1}
      - {checks: "{reduce_max,reduce_sum}/*.past-2e31/int64/openvino", patterns: [constant, none], message: "got -2147483648,"}
      - checks:
          - "{H,T,__getitem__,__radd__,__rmod__,__rmul__,__ror__,__rsub__,__rxor__,abs,addcmul,amax}/opinfo-*.{past-2e31,past-2e53}/int64/openvino"
          - "{abs,bit_shift,bitwise_and,bitwise_not,bitwise_or,cast_like,center_crop_pad,col2_im,compress,concat,cum_sum,depth_to_space}/onnx-*.{past-2e31,past-2e53}/int64/openvino"
          - "{amin,aminmax,as_strided,as_strided.partial_views,bitwise_left_shift,bitwise_not,bitwise_or,bitwise_xor,block_diag,broadcast_tensors,broadcast_to,cartesian_prod}/opinfo-*.{past-2e31,past-2e53}/int64/openvino"
          - "{cat,chunk,clamp,clamp_max,clamp_min,clone,conj,conj_physical,contiguous,diag_embed,diagflat,diagonal}/opinfo-*.{past-2e31,past-2e53}/int64/openvino"
          - "{diff,dsplit,expand,expand_as,fft.fftshift,fft.ifftshift,flatten,flip,fliplr,flipud,floor_divide,heaviside}/opinfo-*.{past-2e31,past-2e53}/int64/openvino"
          - "{expand,flatten,gather_elements,gather_nd,identity,mod,neg,one_hot,pow,prelu,reduce_l1,reduce_max}/onnx-*.{past-2e31,past-2e53}/int64/openvino"
          - "{hsplit,index_fill,index_put,index_select,kron,linalg.diagonal,long,mH,mT,masked.amax,masked.amin,masked_fill}/opinfo-*.{past-2e31,past-2e53}/int64/openvino"
          - "{masked_scatter,max.binary,maximum,meshgrid.list_of_tensors,meshgrid.variadic_tensors,min.binary,minimum,movedim,nan_to_num,neg,nn.functional.channel_shuffle,nn.functional.feature_alpha_dropout.without_train}/opinfo-*.{past-2e31,past-2e53}/int64/openvino"
          - "{nn.functional.pad.reflect,nn.functional.pad.replicate,nn.functional.pad.replicate_negative,nn.functional.pixel_shuffle,nn.functional.pixel_unshuffle,nn.functional.relu,nn.functional.relu6,nn.functional.threshold,outer,permute,positive,ravel}/opinfo-*.{past-2e31,past-2e53}/int64/openvino"
          - "{real,reshape,reshape_as,resolve_conj,resolve_neg,roll,rot90,rsub,select,select_scatter,sgn,sign}/opinfo-*.{past-2e31,past-2e53}/int64/openvino"
          - "{reduce_max,reduce_min}/onnx-empty_set.*/int64/openvino"
          - "{reduce_mean,reduce_min,reduce_sum,relu,reshape,reverse_sequence,scatter_elements,scatter_nd,sign,slice,space_to_depth,split}/onnx-*.{past-2e31,past-2e53}/int64/openvino"
          - "{slice,split,split.list_args,split_with_sizes,split_with_sizes_copy,squeeze,squeeze.multiple,stack,t,take,take_along_dim,tensor_split}/opinfo-*.{past-2e31,past-2e53}/int64/openvino"
          - "{squeeze,tensor_scatter,tile,transpose,trilu,unique,unsqueeze}/onnx-*.{past-2e31,past-2e53}/int64/openvino"
          - "{transpose,tril,triu,unbind,unflatten,unfold,unique,unique_consecutive,unsafe_chunk,unsafe_split,unsqueeze,view}/opinfo-*.{past-2e31,past-2e53}/int64/openvino"
          - "{view_as,vsplit}/opinfo-*.{past-2e31,past-2e53}/int64/openvino"
        symptoms: value
        at_most: 1e20
      - {checks: "bit_shift/onnx-right_int8-longer.past-2e53/int64/openvino", symptoms: value, patterns: none, at_most: 1e17}
      - {checks: "bitwise_right_shift/opinfo-1-longer.{past-2e31,past-2e53}/int64/openvino", symptoms: value, patterns: none, at_most: 1e16}
      - {checks: "cast/onnx-*.{past-2e31,past-2e53}/int64/openvino", symptoms: value, at_most: 1.7976931348623157e308}
      - {checks: "{eq,isclose}/opinfo-*.past-2e53/int64/openvino", symptoms: value, patterns: none, at_most: 5, share: 0.1, gross_share: 0.25}
      - checks:
          - "{ge,gt,le,lt}/opinfo-1-longer.past-2e31/int64/openvino"
          - "greater/onnx-default-longer.past-2e31/int64/openvino"
          - "greater_or_equal/onnx-greater_equal-longer.past-2e31/int64/openvino"
          - "less/onnx-bcast-longer.past-2e31/int64/openvino"
          - "less_or_equal/onnx-*.past-2e31/int64/openvino"
          - "signbit/opinfo-0-longer.past-2e31/int64/openvino"
        symptoms: value
        patterns: none
      - {checks: "{greater,greater_or_equal,less,less_or_equal}/onnx-*.past-2e31/int64/openvino", symptoms: value, patterns: none, gross_share: 0.75}
      - {checks: "{le,lt,ne}/opinfo-*.past-2e53/int64/openvino", symptoms: value, patterns: none, share: 0.25, gross_share: 0.25}
      - {checks: "mod/onnx-*.past-2e31/int64/openvino", symptoms: value, patterns: [none, zeros], at_most: 30}
    verdict: mismatch
    symptoms: [selection, value]
    patterns: narrowed
    at_most: 8e18
    share: 1
    gross_share: 1
    versions: {openvino: "==2026.5.*"}
    input: "2147483647 + 1"
    got: "-2147483648"
    right: "2147483648"
    report: https://github.com/openvinotoolkit/openvino/issues/35823

  - name: openvino-int8-subtracts-minus-128
    cause: a - b is a + (-b), and -(-128) saturates.
    checks:
      - sub/{3x347,square-row}.full-range/int8/openvino
      - {checks: "sub/onnx-*.full-range/int8/openvino", share: 0.1, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 1
    share: 0.2
    gross_share: 0.03
    versions: {openvino: "==2026.5.*"}
    input: int8 -57 - (-128)
    got: "70"
    right: "71"

  - name: openvino-int8-pairs-saturate
    cause: Without VNNI, 8-bit products are added in pairs that saturate at 16 bits.
    checks:
      - conv/*.{extremes,normal}/qint8/openvino
      - conv_transpose/upsample-quantized.{extremes,normal}/qint8/openvino
      - matmul/batched-quantized.{extremes,normal}/qint8/openvino
    verdict: mismatch
    symptoms: value
    at_most: 70
    share: 0.6
    gross_share: 0.6
    versions: {openvino: "==2026.5.*"}
    cpu_has: avx2
    cpu_lacks: [avx_vnni, avx512_vnni]
    input: "a Q/DQ MatMul of [127, 127] and [127, 127]"
    got: "256"
    right: "32256"

  - name: openvino-exp-loses-nan
    cause: Exp turns NaN into infinity.
    checks:
      - algebra/{exp-of-log,product-of-exps}.*/float32/openvino
      - exp/3x347.nan/{bfloat16,float16,float32}/openvino
      - exp/every-value/float16/openvino
      - reduce_log_sum_exp/{columns,rows,two-axes}.nan/{bfloat16,float16,float32}/openvino
      - checks:
          - "{exp,expm1,logaddexp,logsumexp,masked.logaddexp}/opinfo-*.nan/float32/openvino"
          - "{exp,reduce_log_sum_exp}/onnx-*.nan/{bfloat16,float16,float32}/openvino"
          - "masked.logsumexp/opinfo-*/float32/openvino"
        share: 1
        gross_share: 0.25
      - {checks: "reduce_log_sum_exp/onnx-{do_not_keepdims_random-longer,keepdims_random-longer,negative_axes_keepdims_random-longer}.nan/bfloat16/openvino", symptoms: [lost-nan, value], at_most: 100, share: 0.25, gross_share: 0.25}
    verdict: mismatch
    symptoms: lost-nan
    share: 0.9
    gross_share: 0
    versions: {openvino: "==2026.5.*"}
    input: "NaN"
    got: "inf"
    right: "NaN"
    report: https://github.com/openvinotoolkit/openvino/issues/35685

  - name: openvino-exp-overflows-early
    cause: Exp overflows from 88.38, and float32 holds it up to 88.72.
    checks:
      - exp/3x347.wide/{bfloat16,float32}/openvino
      - exp/every-value/bfloat16/openvino
      - {checks: "exp/onnx-*.wide/bfloat16/openvino", symptoms: inf, share: 0.1, gross_share: 0.25}
    verdict: mismatch
    symptoms: [inf, lost-nan]
    share: 0.02
    gross_share: 0
    versions: {openvino: "==2026.5.*"}
    input: "88.5"
    got: "inf"
    right: "2.72e38"

  - name: openvino-softmax-loses-nan
    cause: In a row with a NaN, softmax gives 0 for the other elements, so attention can hide the NaN entirely.
    checks:
      - attention/{additive-mask,causal,causal-masked,causal-wide,grouped-query,masked}.nan/{bfloat16,float16,float32}/openvino
      - softmax/{middle-axis,rows}.nan/{bfloat16,float16,float32}/openvino
      - "{attention_kv_cache,log_softmax}/*.nan/{bfloat16,float16,float32}/openvino"
      - checks:
          - "{log_softmax.with_dtype,masked.log_softmax,masked.softmax,softmax,softmax.with_dtype}/opinfo-*.nan/float32/openvino"
          - "softmax/onnx-*.nan/{bfloat16,float16,float32}/openvino"
        share: 1
        gross_share: 0.25
    verdict: mismatch
    symptoms: lost-nan
    share: 0.7
    gross_share: 0
    versions: {openvino: "==2026.5.*"}
    input: "[1, nan, 2]"
    got: "[0, nan, 0]"
    right: "[nan, nan, nan]"

  - name: openvino-attention-masked-row
    cause: In bfloat16, a query that may attend to no key gets the mean of the values; ONNX says zeros.
    checks: attention/masked.empty-rows/bfloat16/openvino
    verdict: mismatch
    symptoms: value
    share: 0.4
    gross_share: 0
    versions: {openvino: "==2026.5.*"}
    cpu_lacks: avx512f
    input: "q, k and v of [[[[1]]]], mask [[false]]"
    got: "1"
    right: "0"

  - name: openvino-log-sum-exp-bfloat16-steps
    cause: ReduceLogSumExp and LogSoftmax round the logarithm of the sum to bfloat16 before they use it.
    checks:
      - "{log_softmax,reduce_log_sum_exp}/many-rows.normal/bfloat16/openvino"
      - {checks: "reduce_log_sum_exp/onnx-{do_not_keepdims_random-longer,keepdims_random-longer,negative_axes_keepdims_random-longer}.*/bfloat16/openvino", at_most: 100, share: 0.25, gross_share: 0.25}
      - {checks: "softmax_cross_entropy_loss/onnx-{sce_NCd1d2d3d4d5_mean_weight_log_prob,sce_NCd1d2d3d4d5_none_no_weight,sce_NCd1d2d3d4d5_none_no_weight_log_prob}.*/bfloat16/openvino", share: 0.1, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 10
    share: 0.001
    gross_share: 0.001
    versions: {openvino: "==2026.5.*"}
    input: "ReduceLogSumExp of [-1.1875, -0.859375, -2.375]"
    got: "-0.1992"
    right: "-0.1967"

  - name: openvino-attention-bfloat16-scores
    cause: Attention rounds its scores to bfloat16 before the softmax, so large scores lose their differences.
    checks:
      - "{attention,attention_kv_cache}/*.{large-scores,peaked}/bfloat16/openvino"
      - attention/many-keys.late-peak/bfloat16/openvino
      - {checks: "attention/onnx-{3d,3d_attn_mask,3d_causal,3d_diff_heads_sizes,3d_diff_heads_sizes_attn_mask,3d_diff_heads_sizes_causal,3d_diff_heads_with_past_and_present,3d_gqa,3d_gqa_attn_mask,3d_gqa_causal,3d_gqa_with_past_and_present,3d_scaled,3d_with_past_and_present,3d_with_past_and_present_qk_matmul,3d_with_past_and_present_qk_matmul_bias,3d_with_past_and_present_qk_matmul_softmax,4d_attn_mask_3d-longer,4d_causal-longer,4d_causal_nonpad_batch_prefill-longer,4d_causal_padded_kv_bf16-longer,4d_causal_with_past_and_present-longer,4d_diff_heads_mask4d_padded_kv-longer,4d_diff_heads_with_past_and_present-longer,4d_diff_heads_with_past_and_present_mask3d-longer,4d_gqa_attn_mask-longer,4d_gqa_causal_nonpad_decode-longer,4d_gqa_with_past_and_present-longer,4d_gqa_with_past_and_present_fp16-longer,4d_with_past_and_present_qk_matmul-longer,4d_with_past_and_present_qk_matmul_bias-longer,4d_with_past_and_present_qk_matmul_bias_3d_mask-longer,4d_with_past_and_present_qk_matmul_bias_4d_mask-longer,4d_with_qk_matmul_bias-longer,4d_with_qk_matmul_softmax-longer}.*/bfloat16/openvino", at_most: 10, share: 0.1, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 9
    share: 0.05
    gross_share: 0.04
    versions: {openvino: "==2026.5.*"}
    cpu_has: avx512f
    input: scores of 128.45 and 128, for the values 1 and 0
    got: "0.5"
    right: "0.611"

  - name: openvino-cum-sum-bfloat16
    cause: CumSum keeps its running sum in bfloat16.
    checks:
      - cum_sum/*/bfloat16/openvino
      - {checks: "cum_sum/many-rows.normal/bfloat16/openvino", patterns: [none]}
      - {checks: "cum_sum/onnx-1d_reverse-longer.wide/bfloat16/openvino", patterns: [factor, none], at_most: 10, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    patterns: half-sums
    at_most: 200000
    share: 1
    gross_share: 1
    versions: {openvino: "==2026.5.*"}
    cpu_has: avx512f
    input: "[256, 1, 1]"
    got: "[256, 256, 256]"
    right: "[256, 256, 258]"

  - name: openvino-gelu-overflow
    cause: The AVX-512 erf Gelu overflows from half the largest float on, and gives NaN for infinity.
    checks:
      - gelu/erf-3x347.huge/{bfloat16,float32}/openvino
      - gelu/erf-3x347.inf/{bfloat16,float16,float32}/openvino
      - gelu/erf-every-value.every-value/{bfloat16,float16}/openvino
      - checks:
          - "gelu/onnx-*.{huge,inf}/{bfloat16,float16,float32}/openvino"
          - "nn.functional.gelu/opinfo-*.{huge,inf}/float32/openvino"
        share: 0.1
        gross_share: 0.25
    verdict: mismatch
    symptoms: [inf, nan]
    share: 0.04
    gross_share: 0.06
    versions: {openvino: "==2026.5.*"}
    cpu_has: avx512f
    input: "[2e38, inf]"
    got: "[inf, nan]"
    right: "[2e38, inf]"

  - name: openvino-nan-to-bool
    cause: Cast makes NaN false; ONNX says that only zero is.
    checks:
      - cast/to-bool.nan/{float16,float32}/openvino
      - cast_pair/through-bool.nan/float32/openvino
      - {checks: "bool/opinfo-3-longer.nan/float32/openvino", share: 0.1, gross_share: 0.25}
      - {checks: "logical_and/opinfo-1-longer.nan/float32/openvino", share: 0.1, gross_share: 0.25}
      - {checks: "logical_not/opinfo-0-longer.nan/float32/openvino", at_most: 5, share: 0.1, gross_share: 0.25}
      - {checks: "logical_xor/opinfo-1-longer.nan/float32/openvino", at_most: 5, share: 0.1, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    share: 0.02
    gross_share: 0.03
    versions: {openvino: "==2026.5.*"}
    input: "NaN"
    got: "false"
    right: "true"

  - name: openvino-bfloat16-rounding
    cause: Cast to bfloat16 rounds down whenever the lower neighbour is even, not only on a tie.
    checks:
      - cast/to-bfloat16.*/{float16,float32}/openvino
      - {checks: "cast/onnx-*BFLOAT16*.full-range/int16/openvino", at_most: 1e41, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    share: 0.5
    gross_share: 0
    versions: {openvino: "==2026.5.*"}
    cpu_lacks: avx512f
    input: "1.007"
    got: "1"
    right: "1.0078125"

  - name: openvino-drops-cast-pair
    cause: A cast to a half type and back is left out.
    checks:
      - cast_pair/{through-bfloat16,through-float16}.*/{bfloat16,float16,float32}/openvino
      - cast_pair/tiles.normal/float32/openvino
    verdict: mismatch
    symptoms: [lost-inf, value]
    patterns: fault:pair_removed
    at_most: 3e74
    share: 1
    gross_share: 1
    versions: {openvino: "==2026.5.*"}
    input: "[2049, 70000] through float16"
    got: "[2049, 70000]"
    right: "[2048, inf]"

  - name: openvino-gelu-fusion-loose-constant
    cause: The GELU fusion takes a divisor that is only near the square root of 2.
    checks: decomposed_gelu/erf-root-off.*/float32/openvino
    verdict: mismatch
    symptoms: value
    patterns: attribute:form
    at_most: 500
    share: 1
    gross_share: 0
    versions: {openvino: "==2026.5.*"}
    input: the erf pattern on 1, with the divisor 1.415
    got: "0.841345"
    right: "0.841210"

  - name: openvino-norm-fusion-ignores-keepdims
    cause: The norm fusions also take means with keepdims=0, which on a square broadcast along the other axis.
    checks: "{decomposed_layer_norm,decomposed_rms_norm}/axes-dropped.*/float32/openvino"
    verdict: mismatch
    symptoms: [lost-nan, nan, value]
    at_most: 6000000
    share: 1
    gross_share: 0.5
    versions: {openvino: "==2026.5.*"}
    input: "the layer norm pattern on [[0, 2], [4, 8]], with keepdims=0"
    got: "-0.9995 first"
    right: "-0.343"

  - name: openvino-dequantize-float16-shift
    cause: DequantizeLinear to float16 rounds zero_point * scale first, so the zero point does not give 0.
    checks: dequantize_linear/to-float16.*/int8/openvino
    verdict: mismatch
    symptoms: value
    at_most: 2000
    share: 0.2
    gross_share: 0
    versions: {openvino: "==2026.5.*"}
    input: "7, with the zero point 7 and the scale 0.1"
    got: "0.000122"
    right: "0"

  - name: openvino-div-by-reciprocal
    cause: Div multiplies by the reciprocal, which overflows for a subnormal divisor.
    checks:
      - div/{3x347,column-row,square-row}.subnormal/{bfloat16,float32}/openvino
      - {checks: "div/{3x347,column-row,square-row}.subnormal/{bfloat16,float32}/openvino", share: 1, gross_share: 1}
    verdict: mismatch
    symptoms: inf
    share: 0.8
    gross_share: 0.6
    versions: {openvino: "==2026.5.*"}
    input: "1e-39 / 1e-39"
    got: "inf"
    right: "1"

  - name: openvino-empty-input-crash
    cause: Compiling a Gather with no indices, an NMS with no boxes, or an adaptive pool of an empty batch kills the process.
    checks:
      - gather/none.normal/float32/openvino
      - nms/empty.clustered/float32/openvino
      - "nn.functional.adaptive_avg_pool1d/opinfo-0.*/float32/openvino"
    verdict: crash
    message: "signal 8"
    versions: {openvino: "==2026.5.*"}
    input: "indices of shape [0]"
    got: SIGFPE
    right: an empty tensor

  - name: openvino-ties
    cause: Hardmax and TopK do not give a tie to the lower index.
    checks:
      - hardmax/rows.{negative,normal,offset,ties}/{bfloat16,float16,float32}/openvino
      - hardmax/rows.nan/bfloat16/openvino
      - top_k/{all,one,vocabulary}.*/{float16,float32}/openvino
      - {checks: "hardmax/rows.{negative,ties}/{bfloat16,float16,float32}/openvino", patterns: tie, share: 0.06, gross_share: 1}
      - hardmax/{tiles.normal,whole-tiles.normal}/bfloat16/openvino
      - {checks: "hardmax/onnx-*.{minus-inf,negative,ties}/{bfloat16,float16}/openvino", symptoms: value, at_most: 1e39, share: 0.1, gross_share: 1}
      - {checks: "hardmax/onnx-{axis_2-longer,default_axis-longer,one_hot-longer}.ties/float32/openvino", symptoms: value, at_most: 1e39, share: 0.1, gross_share: 1}
      - {checks: "hardmax/onnx-{axis_2-longer,default_axis-longer,example-longer,negative_axis-longer}.ties/float32/openvino", symptoms: value, at_most: 1e39, share: 0.1, gross_share: 0.75}
      - {checks: "hardmax/onnx-{axis_2-longer,default_axis-longer,example-longer,negative_axis-longer}.{minus-inf,negative,ties,wide}/{bfloat16,float16}/openvino", symptoms: value, at_most: 1e39, share: 0.1, gross_share: 0.75}
    verdict: mismatch
    symptoms: [selection, value]
    share: 0.03
    gross_share: 0.6
    versions: {openvino: "==2026.5.*"}
    input: "20 values, with the maximum at 3 and at 9"
    got: "9"
    right: "3"
    report: https://github.com/openvinotoolkit/openvino/issues/33398

  - name: openvino-quantized-pool-int16
    cause: A 16-bit Q/DQ pair around MaxPool fails to compile.
    checks: max_pool/same-quantized.*/qint16/openvino
    verdict: error
    message: "FQ stripping failed"
    versions: {openvino: "==2026.5.*"}
    input: an int16 Q/DQ MaxPool
    got: an exception
    right: the maxima

  - name: openvino-extremes-start-finite
    cause: MaxPool, ReduceMax and ReduceMin start from the largest finite float.
    checks:
      - max_pool/{ceil,dilated,dilated-same,padded,same,same-lower}.{minus-inf,only-minus-inf}/float32/openvino
      - reduce_max/{columns,no-terms,one-term,rows,two-axes}.{all-minus-inf,masked-negative,minus-inf,normal}/float32/openvino
      - reduce_min/{columns,no-terms,one-term,rows,two-axes}.{all-inf,inf,normal}/float32/openvino
      - checks:
          - "{masked.amax,masked.amin}/opinfo-53.*/float32/openvino"
          - "{max.reduction_no_dim,min.reduction_no_dim,nn.functional.max_pool1d}/opinfo-*.{inf,minus-inf}/float32/openvino"
          - "{reduce_max,reduce_min}/onnx-empty_set.*/float32/openvino"
        gross_share: 0.25
      - {checks: "max_pool/onnx-*.minus-inf/float32/openvino", share: 0.1, gross_share: 0.25}
    verdict: mismatch
    symptoms: lost-inf
    share: 1
    gross_share: 0
    versions: {openvino: "==2026.5.*"}
    input: "ReduceMax of [-inf]"
    got: "-3.4028235e38"
    right: "-inf"

  - name: openvino-bfloat16-extremes-start-finite
    cause: In bfloat16, ReduceMax and ReduceMin start from the largest finite bfloat16.
    checks:
      - reduce_max/{columns,rows}.all-minus-inf/bfloat16/openvino
      - reduce_min/{columns,rows}.all-inf/bfloat16/openvino
      - {checks: "{reduce_max,reduce_min}/onnx-empty_set.*/bfloat16/openvino", share: 1, gross_share: 0.25}
    verdict: mismatch
    symptoms: lost-inf
    share: 0.3
    gross_share: 0
    versions: {openvino: "==2026.5.*"}
    cpu_has: avx512f
    input: "ReduceMax of [-inf, -inf]"
    got: "-3.39e38"
    right: "-inf"

  - name: openvino-max-pool-ceil-window
    cause: With ceil_mode, MaxPool keeps a window that starts in the padding; ONNX says to drop it.
    checks:
      - max_pool/ceil-into-padding.*/float32/openvino
      - "max_pool/onnx-*ceil*/{bfloat16,float16}/openvino"
      - "max_pool/onnx-*ceil*/{float32,int8,uint8}/openvino"
    verdict: mismatch
    symptoms: shape
    versions: {openvino: "==2026.5.*"}
    input: "[1, 2, 3], kernel 2, stride 2, pads 1"
    got: "[1, 3, -3.4e38]"
    right: "[1, 3]"

  - name: openvino-fmod-by-division
    cause: Mod is a - b * trunc(a / b), and ONNX asks for the exact remainder.
    checks:
      - mod/fmod.{huge,landmarks,large,normal,wide,zeros}/{bfloat16,float16,float32}/openvino
      - {checks: "mod/fmod.landmarks/bfloat16/openvino", symptoms: nan, share: 0.3, gross_share: 0.75}
      - mod/tiles.normal/float32/openvino
      - {checks: "fmod/opinfo-1-longer.huge/float32/openvino", symptoms: value, at_most: 1e31, share: 0.25, gross_share: 0.25}
      - {checks: "mod/onnx-*fmod*.huge/bfloat16/openvino", symptoms: [inf, value], at_most: 1e34, share: 1, gross_share: 1}
      - {checks: "mod/onnx-*fmod*.huge/float32/openvino", symptoms: [inf, value], at_most: 1e40, share: 1, gross_share: 1}
      - {checks: "mod/onnx-*fmod*.{huge,large,offset,wide}/{bfloat16,float16}/openvino", symptoms: value, at_most: 10000, share: 0.5, gross_share: 0.25}
      - {checks: "mod/onnx-*fmod*.{large,minus-inf,offset,wide}/float32/openvino", symptoms: value, at_most: 1e8, share: 1, gross_share: 0.25}
      - {checks: "mod/onnx-*fmod*/float32/openvino", symptoms: value, at_most: 1000, share: 0.5, gross_share: 0.25}
    verdict: mismatch
    symptoms: [inf, nan, value]
    share: 0.8
    gross_share: 0.6
    versions: {openvino: "==2026.5.*"}
    input: "[1e8, 1] and [3, inf]"
    got: "[0, nan]"
    right: "[1, 1]"

  - name: openvino-nms-at-threshold
    cause: NMS drops a box whose overlap equals the threshold; ONNX says that it stays.
    checks:
      - multiclass_nms/*.exact-overlaps/float32/openvino
      - nms/{all,any-overlap,best-five}.*/float32/openvino
      - {checks: "nms/any-overlap.{flipped-corners,tied-scores}/float32/openvino", patterns: zeros}
    verdict: mismatch
    symptoms: selection
    message: "which is not above the threshold"
    versions: {openvino: "==2026.5.*"}
    input: "boxes [0, 0, 2, 2] and [0, 0, 2, 1], iou_threshold 0.5"
    got: "[0]"
    right: "[0, 1]"

  - name: openvino-quantize-rounds-after-shift
    cause: QuantizeLinear adds the zero point and the offset of the range before it rounds.
    checks:
      - quantize_linear/{int16,int8,per-axis}.*/{bfloat16,float16,float32}/openvino
      - {checks: "quantize_linear/tiles.normal/{bfloat16,float16}/openvino", at_most: 2}
      - {checks: "quantize_linear/onnx-int16*.offset/float32/openvino", share: 0.1, gross_share: 0.25}
      - {checks: "quantize_linear/onnx-uint16*/{bfloat16,float16,float32,int32}/openvino", share: 1, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 1
    share: 0.9
    gross_share: 0.4
    versions: {openvino: "==2026.5.*"}
    input: "2.5, with the scale 1 and the zero point 3"
    got: "6"
    right: "5"

  - name: openvino-resize-ignores-antialias
    cause: Resize ignores antialias.
    checks:
      - resize/{cubic-antialias,cubic-antialias-edge,linear-antialias}.*/float32/openvino
      - {checks: "resize/{cubic-antialias-edge,linear-antialias}.{normal,wide}/float32/openvino", patterns: "attribute:antialias", at_most: 4000000, gross_share: 1}
      - {checks: "resize/cubic-antialias.{normal,wide}/float32/openvino", at_most: 2000000, gross_share: 0.94}
      - {checks: "_upsample_bilinear2d_aa/opinfo-4.{negative,offset}/float32/openvino", at_most: 10000, gross_share: 0.25}
      - {checks: "_upsample_bilinear2d_aa/opinfo-{0,4}.*/float32/openvino", at_most: 1e6, gross_share: 1}
      - {checks: "resize/onnx-*antialias*/float32/openvino", at_most: 1e6, gross_share: 1}
      - {checks: "resize/onnx-*antialias*.{negative,offset}/{bfloat16,float16}/openvino", at_most: 30, gross_share: 0.25}
      - {checks: "resize/onnx-*antialias*/{bfloat16,float16}/openvino", at_most: 10000, gross_share: 1}
    verdict: mismatch
    symptoms: value
    at_most: 700000
    share: 1
    gross_share: 0.6
    versions: {openvino: "==2026.5.*"}
    input: "[0, 0, 8, 0] to length 2, linear"
    got: "[0, 4]"
    right: "[1, 3]"
    report: https://github.com/openvinotoolkit/openvino/issues/35893

  - name: openvino-resize-ignores-exclude-outside
    cause: Resize ignores exclude_outside.
    checks:
      - resize/cubic-excluding.*/float32/openvino
      - {checks: "resize/onnx-*exclude_outside*/float32/openvino", patterns: none, at_most: 100000, share: 1, gross_share: 0.25}
      - {checks: "resize/onnx-*exclude_outside*/{bfloat16,float16}/openvino", patterns: none, at_most: 300, share: 1, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    patterns: attribute:exclude_outside
    at_most: 50000
    share: 0.9
    gross_share: 0.05
    versions: {openvino: "==2026.5.*"}
    input: "[0, 8] to length 4, cubic"
    got: "-0.844 first"
    right: "-1.091"

  - name: openvino-roi-align-max-from-zero
    cause: RoiAlign's maximum starts from 0.
    checks:
      - roi_align/max.*/float32/openvino
      - {checks: "roi_align/max.below-a-pixel/float32/openvino", share: 1, gross_share: 0.83}
      - {checks: "roi_align/max.negative/float32/openvino", patterns: zeros, share: 1, gross_share: 1}
      - {checks: "roi_align/onnx-mode_max*.negative/float32/openvino", patterns: [none, zeros], at_most: 100000, share: 1, gross_share: 1}
      - {checks: "roi_align/onnx-mode_max*.{negative,wide}/{bfloat16,float16}/openvino", patterns: [none, zeros], at_most: 10000, share: 1, gross_share: 1}
      - {checks: "roi_align/onnx-mode_max*/float32/openvino", at_most: 100000, share: 0.5, gross_share: 0.5}
      - {checks: "roi_align/onnx-mode_max*/{bfloat16,float16}/openvino", at_most: 10000, share: 1, gross_share: 0.75}
    verdict: mismatch
    symptoms: value
    at_most: 200000
    share: 0.8
    gross_share: 0.6
    versions: {openvino: "==2026.5.*"}
    input: a map of -1
    got: "0"
    right: "-1"

  - name: openvino-softplus-tail
    cause: Softplus gives 2^-17 for some inputs far below zero.
    checks:
      - softplus/3x347.{huge,wide}/{bfloat16,float16,float32}/openvino
      - softplus/every-value/{bfloat16,float16}/openvino
      - {checks: "nn.functional.mish/opinfo-0-longer.wide/float32/openvino", at_most: 1e6, share: 0.25, gross_share: 0.25}
      - {checks: "nn.functional.softplus/opinfo-0-longer.*/float32/openvino", at_most: 300, share: 0.25, gross_share: 0.25}
      - {checks: "nn.functional.softplus/opinfo-0-longer.{minus-inf,ties,wide}/float32/openvino", at_most: 1e25, share: 1, gross_share: 0.25}
      - {checks: "softplus/onnx-*.{huge,wide}/{bfloat16,float16}/openvino", at_most: 30, share: 0.1, gross_share: 0.25}
      - {checks: "softplus/onnx-{default-longer,example-longer}.wide/float32/openvino", at_most: 30, share: 0.25, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 50
    share: 0.07
    gross_share: 0.03
    versions: {openvino: "==2026.5.*"}
    input: "-79"
    got: "7.6e-6"
    right: "4.9e-35"

  - name: openvino-attention-ignores-window
    cause: Attention ignores left_window_size and right_window_size.
    checks:
      - "attention/onnx-*window*.cancelling/float32/openvino"
      - "attention/onnx-*window*/float32/openvino"
      - "sliding_window_attention/by-attribute.{large-scores,large-values,normal,offset-values,peaked,tiny}/{bfloat16,float16,float32}/openvino"
      - {checks: "attention/onnx-*window*.{cancelling,wide}/{bfloat16,float16}/openvino", at_most: 1e7}
      - {checks: "attention/onnx-*window*/float32/openvino", patterns: [constant, none], at_most: 1e9, gross_share: 1}
      - {checks: "attention/onnx-*window*/{bfloat16,float16}/openvino", at_most: 1e6, gross_share: 1}
    verdict: mismatch
    symptoms: value
    at_most: 1e8
    gross_share: 0.75
    versions: {openvino: "==2026.5.*"}
    input: "equal scores for the values [1, 2, 6], causal, with a left window of 1"
    got: "3 last"
    right: "4"

  - name: openvino-int4-quantizes-activations
    cause: A product with 4-bit weights rounds the float input to int8 by default.
    checks:
      - "int4_matmul/*.cancelling/float16/openvino"
      - {checks: "int4_matmul/*.late-peak/float32/openvino", at_most: 600000}
      - {checks: "int4_matmul/*.late-peak/{bfloat16,float16}/openvino", at_most: 500}
      - {checks: "int4_matmul/*.tiny/{bfloat16,float16}/openvino", at_most: 20}
      - {checks: "int4_matmul/*.wide/float32/openvino", at_most: 40000}
      - {checks: "int4_matmul/*.{cancelling,normal,tiny}/float32/openvino", at_most: 20000}
      - {checks: "int4_matmul/*.{normal,wide}/{bfloat16,float16}/openvino", at_most: 30}
    verdict: mismatch
    symptoms: value
    at_most: 10
    versions: {openvino: "==2026.5.*"}
    input: "[1000, 1, 0, ...] times weights that pick the second value"
    got: "0"
    right: "1"

  - name: tensorflow-mean-half-count
    cause: reduce_mean divides by the count in float16, which is infinite from 65,520 on.
    checks:
      - {checks: "reduce_mean/longest-rows.normal/float16/tensorflow", patterns: zeros}
      - {checks: "reduce_mean/longest-rows.offset/float16/tensorflow", symptoms: nan}
    verdict: mismatch
    symptoms: value
    gross_share: 1
    versions: {tensorflow: "==2.22.*"}
    input: the mean of 70,000 times 0.001
    got: "0"
    right: "0.001"

  - name: tensorflow-softplus-bfloat16-threshold
    cause: softplus returns x itself from -log(eps) - 2 on, which in bfloat16 is as early as 2.85.
    checks:
      - softplus/3x347.{inf,minus-inf,nan,normal,wide,zeros}/bfloat16/{tensorflow,xla}{,-gpu}
      - softplus/every-value/bfloat16/{tensorflow,xla}{,-gpu}
      - {checks: "softplus/{many-rows.normal,tiles.normal,whole-tiles.normal}/bfloat16/tensorflow", at_most: 2.4}
      - {checks: "softplus/{many-rows.normal,tiles.normal,whole-tiles.normal}/bfloat16/xla", at_most: 2.4}
    verdict: mismatch
    symptoms: value
    at_most: 1.2
    share: 0.02
    gross_share: 0
    versions: {tensorflow: "==2.22.*"}
    input: "bfloat16 2.859"
    got: "2.859"
    right: "2.915"

  - name: tensorflow-half-accumulators
    cause: On the CPU, sums, means, pools and some convolutions accumulate in the half type; they stall and overflow.
    checks:
      - average_pool/{valid,whole}.*/{bfloat16,float16}/tensorflow
      - conv/depthwise.*/{bfloat16,float16}/tensorflow
      - conv_transpose/upsample.*/{bfloat16,float16}/tensorflow
      - cum_sum/*/{bfloat16,float16}/tensorflow
      - decomposed_layer_norm/pattern.{offset,small}/float16/tensorflow
      - pad_window/zeros-then-average.*/{bfloat16,float16}/tensorflow
      - "{reduce_mean,reduce_sum}/{columns,two-axes}.*/float16/tensorflow"
      - {checks: "reduce_l2/*/float16/tensorflow", at_most: 8, share: 0.3}
      - {checks: "{reduce_mean,reduce_sum}/{long,rows}.*/float16/tensorflow", at_most: 400}
      # Sums that overflow, and single sums that cancel, keep no digit.
      - {checks: "{reduce_mean,reduce_sum}/columns.large/float16/tensorflow", at_most: 600, gross_share: 0.92}
      - {checks: "{reduce_mean,reduce_sum}/long.cancelling/float16/tensorflow", symptoms: value, at_most: 200, gross_share: 1}
      - {checks: "reduce_sum/long.large/float16/tensorflow", symptoms: nan, gross_share: 1}
      - {checks: "decomposed_rms_norm/*.offset/float16/tensorflow", patterns: zeros, gross_share: 1}
      - checks:
          - average_pool/{valid,whole}.*/{bfloat16,float16}/tensorflow
          - cum_sum/*/{bfloat16,float16}/tensorflow
          - "{reduce_l2,reduce_mean,reduce_sum}/*/float16/tensorflow"
        patterns: [half-sums, narrowed]
        symptoms: [inf, lost-inf, nan, value]
        at_most: 20000
        gross_share: 1
      - average_pool/tiles.normal/float16/tensorflow
      - conv_transpose/tiles.normal/float16/tensorflow
      - decomposed_layer_norm/tiles.normal/float16/tensorflow
      - pad_window/tiles.normal/float16/tensorflow
      - {checks: "reduce_mean/{many-rows,past-a-block}.normal/float16/tensorflow", patterns: [half-sums, none]}
      - reduce_sum/{longest-rows.normal,many-rows.normal,past-a-block.normal}/float16/tensorflow
      - {checks: "cum_sum/many-rows.normal/bfloat16/tensorflow", at_most: 13000}
    verdict: mismatch
    symptoms: [inf, nan, value]
    at_most: 3000
    share: 1
    gross_share: 0.2
    versions: {tensorflow: "==2.22.*"}
    input: "cumsum of float16 [2048, 1, 1]"
    got: "[2048, 2048, 2048]"
    right: "[2048, 2048, 2050]"

  - name: tensorflow-softmax-loses-nan
    cause: In a row with a NaN or +inf, oneDNN's softmax gives 0 for the other elements.
    checks: softmax/{middle-axis,rows}.{inf,nan}/{bfloat16,float32}/tensorflow
    verdict: mismatch
    symptoms: lost-nan
    share: 0.7
    gross_share: 0
    versions: {tensorflow: "==2.22.*"}
    cpu_has: avx512_vnni
    input: "[1, nan, 2]"
    got: "[0, nan, 0]"
    right: "[nan, nan, nan]"

  - name: tensorflow-erf-float64-nan
    cause: In float64, erf of an infinite or huge value is NaN.
    checks:
      - erf/3x347.{huge,inf,minus-inf}/float64/tensorflow
      - {checks: "erf/3x347.huge/float64/tensorflow", share: 1, gross_share: 1}
    verdict: mismatch
    symptoms: nan
    share: 0.02
    gross_share: 0.03
    versions: {tensorflow: "==2.22.*"}
    input: eight times inf
    got: "NaN"
    right: "1"

  - name: tensorflow-gelu-float32-constants
    cause: gelu's constants pass through float32, also in float64.
    checks: gelu/*.{inf,minus-inf,nan,normal,ties,tiny,wide,zeros}/float64/{tensorflow,xla}{,-gpu}
    verdict: mismatch
    symptoms: value
    at_most: 5000000
    share: 1
    gross_share: 0
    versions: {tensorflow: "==2.22.*"}
    input: "1"
    got: "0.8413447419274"
    right: "0.8413447460685"

  - name: tensorflow-max-pool-minus-infinity
    cause: max_pool starts from the lowest finite value.
    checks: max_pool/{padded,same}.only-minus-inf/{bfloat16,float16,float32,float64}/tensorflow
    verdict: mismatch
    symptoms: lost-inf
    share: 1
    gross_share: 0
    versions: {tensorflow: "==2.22.*"}
    input: a window of -inf
    got: "-3.4028235e38"
    right: "-inf"

  - name: tensorflow-subnormals-half-flushed
    cause: With subnormals flushed, some library routines give neither the exact result nor that for zero.
    checks:
      - log/3x347.subnormal/{bfloat16,float32}/tensorflow
      - mod/floor-of-floats.subnormal/{bfloat16,float32}/{tensorflow,xla}
      - pow/{inverse-root,root}.subnormal/float32/{tensorflow,xla}
      - {checks: "pow/inverse-root.subnormal/float32/xla", at_most: 2e9, gross_share: 0.94}
    verdict: mismatch
    symptoms: value
    at_most: 9e8
    share: 0.8
    gross_share: 0.6
    versions: {tensorflow: "==2.22.*"}
    input: "1e-39 to the power -0.5"
    got: "3.78e22"
    right: "3.16e19, or inf"

  - name: xla-maximum-loses-nan
    cause: maximum, minimum and their reductions drop NaN, which eager TensorFlow keeps.
    checks:
      - "{max,min}/{3x347,column-row,square-row}.landmarks/{bfloat16,float16,float32,float64}/xla"
      - "{reduce_max,reduce_min}/{columns,long,rows,two-axes}.nan/{bfloat16,float16,float32,float64}/xla"
    verdict: mismatch
    symptoms: lost-nan
    share: 1
    gross_share: 0
    versions: {tensorflow: "==2.22.*"}
    input: "reduce_max of [1, nan, 3, 2]"
    got: "3"
    right: "NaN"
    report: https://github.com/tensorflow/tensorflow/issues/119990

  - name: xla-div-by-reciprocal
    cause: A division by a broadcast tensor multiplies by its reciprocal, which underflows or overflows.
    checks:
      - div/{column-row,square-row}.{huge,subnormal}/{bfloat16,float16,float32,float64}/xla{,-gpu}
      - {checks: "div/square-row.subnormal/float16/xla{,-gpu}", symptoms: inf, share: 1, gross_share: 0.91}
    verdict: mismatch
    symptoms: [inf, value]
    share: 0.8
    gross_share: 0.6
    versions: {tensorflow: "==2.22.*"}
    input: "[[1e38], [1e38]] / [2e38]"
    got: "0"
    right: "0.5"

  - name: xla-depthwise-float64-spreads-nan
    cause: A float64 depthwise convolution runs as a dense one with zero weights, so NaN reaches the other channels.
    checks: conv/depthwise.{inf,minus-inf,nan}/float64/xla
    verdict: mismatch
    symptoms: nan
    share: 0.2
    gross_share: 0.2
    versions: {tensorflow: "==2.22.*"}
    input: "one pixel [nan, 1], with a multiplier of 2"
    got: "[nan, nan, nan, nan]"
    right: "[nan, nan, 1, 1]"

  - name: xla-nms-limit-above-box-count
    cause: NMS does not compile when max_output_size is larger than the number of boxes.
    checks:
      - nms/no-limit/float32/xla{,-gpu}
      - nms/six-boxes/{float16,float32}/xla{,-gpu}
    verdict: error
    message: "must be less than or equal to dimension size"
    versions: {tensorflow: "==2.22.*"}
    input: six boxes, max_output_size 100
    got: InvalidArgumentError
    right: "[3, 0, 5]"

  - name: xla-nms-float16
    cause: NMS accepts float16 boxes, then builds a module that mixes float types and fails its own verifier.
    checks:
      - nms/{all,any-overlap,best-five,many,one}.*/float16/xla{,-gpu}
      - nms/tiles.clustered/float16/xla
    verdict: error
    message: "floating point types of different precisions"
    versions: {tensorflow: "==2.22.*"}
    input: any float16 boxes
    got: InternalError
    right: the indices

  - name: litert-nms-zero-padding
    cause: The converted NMS always returns max_output_size indices, and fills the unused ones with zeros.
    checks: nms/*/float32/litert{,:*}
    verdict: mismatch
    symptoms: padded
    versions: {ai-edge-litert: "==2.4.*"}
    input: three boxes that survive, max_output_size 100
    got: "[3, 0, 5] and 97 zeros"
    right: "[3, 0, 5]"
    report: https://github.com/tensorflow/tensorflow/issues/84033

  - name: litert-nms-unbounded-output
    cause: Because of the padding, max_output_size 2^31 - 1 makes the interpreter allocate and fill gigabytes.
    checks: nms/no-limit/float32/litert{,:*}
    verdict: [crash, error]
    message: ["ran out of memory", "RuntimeError: (no message)"]
    versions: {ai-edge-litert: "==2.4.*"}
    input: six boxes, max_output_size 2147483647
    got: out of memory
    right: "[3, 0, 5]"
    report: https://github.com/tensorflow/tensorflow/issues/84033

  - name: litert-nms-at-threshold
    cause: NMS drops a box whose overlap equals the threshold; TensorFlow drops only those above it.
    checks:
      - nms/*.exact-overlaps/float32/litert{,:*}
      - nms/any-overlap.*/float32/litert{,:*}
      - {checks: "nms/any-overlap.{flipped-corners,tied-scores}/float32/{litert,litert:kernels=reference}", patterns: zeros}
    verdict: mismatch
    symptoms: selection
    message: "which is not above the threshold"
    versions: {ai-edge-litert: "==2.4.*"}
    input: "boxes [0, 0, 2, 2] and [0, 0, 2, 1], iou_threshold 0.5, max_output_size 2"
    got: "[0, 0]"
    right: "[0, 1]"

  - name: litert-nms-zero-area
    cause: NMS selects a box without area again and again.
    checks:
      - nms/*.zero-area/float32/litert{,:*}
      - {checks: "nms/{best-five,many}.zero-area/float32/{litert,litert:kernels=reference}", patterns: constant}
    verdict: mismatch
    symptoms: selection
    message: is selected more than once
    versions: {ai-edge-litert: "==2.4.*"}
    input: "boxes [0, 0, 0, 2] and [5, 5, 6, 6], max_output_size 2"
    got: "[0, 0]"
    right: "[0, 1]"

  - name: litert-reference-reductions-float16
    cause: The converter emits float16 reductions that the reference kernels refuse, without saying why.
    checks: "{reduce_max,reduce_mean,reduce_sum}/*/float16/litert:kernels=reference"
    verdict: error
    message: "failed to prepare"
    versions: {ai-edge-litert: "==2.4.*"}
    input: any float16 reduce_sum
    got: RuntimeError
    right: the sum

  - name: litert-converter-clamps-infinite-constants
    cause: The converter replaces an infinite constant by the largest finite one.
    checks:
      - pad/minus-infinity.*/float32/litert{,:*}
      - where/mask.*/{float16,float32}/litert{,:*}
    verdict: mismatch
    symptoms: lost-inf
    share: 1
    gross_share: 0
    versions: {ai-edge-litert: "==2.4.*"}
    input: "[1] padded with -inf"
    got: "[1, -3.4028235e38]"
    right: "[1, -inf]"

  - name: litert-softplus-overflow
    cause: softplus becomes log(1 + exp(x)), which stops at 88.
    checks:
      - softplus/3x347.{huge,inf,large,nan,offset,wide}/float32/litert
      - softplus/3x347.{huge,inf,large,offset,wide}/float32/litert:kernels=reference
      - {checks: "softplus/3x347.offset/float32/{litert,litert:kernels=reference}", patterns: constant, message: got 88., share: 1, gross_share: 1}
      - {checks: "softplus/3x347.{huge,large}/float32/{litert,litert:kernels=reference}", patterns: saturated, at_most: 2000000, share: 0.9, gross_share: 1}
    verdict: mismatch
    symptoms: [lost-inf, lost-nan, value]
    at_most: 600000
    share: 0.04
    gross_share: 0.03
    versions: {ai-edge-litert: "==2.4.*"}
    input: "100"
    got: "88.38"
    right: "100"

  - name: litert-scatter-by-arithmetic
    cause: Scatters become arithmetic with a mask, so a NaN or an infinity that is overwritten stays as NaN.
    checks: scatter_nd/{add,replace}.{inf,minus-inf,nan}/float32/litert{,:*}
    verdict: mismatch
    symptoms: [lost-inf, nan]
    share: 0.04
    gross_share: 0.05
    versions: {ai-edge-litert: "==2.4.*"}
    input: "[[inf, 1], [2, 3]], with the first row set to [5, 6]"
    got: "[[nan, 6], [2, 3]]"
    right: "[[5, 6], [2, 3]]"

  - name: litert-maximum-loses-nan
    cause: maximum, minimum, clip and their reductions drop NaN, which TensorFlow keeps.
    checks:
      - clip/both.nan/float32/litert:kernels=reference
      - max/*.landmarks/{float16,float32}/litert{,:*}
      - min/*.landmarks/float32/litert:kernels=reference
      - min/{3x347,column-row,square-row}.landmarks/float32/litert
      - reduce_max/{columns,long,rows,two-axes}.nan/{float16,float32}/litert
      - reduce_min/{columns,rows,two-axes}.nan/float32/litert
      - "{reduce_max,reduce_min}/{columns,one-term,rows,two-axes}.nan/float32/litert:kernels=reference"
    verdict: mismatch
    symptoms: lost-nan
    share: 1
    gross_share: 0
    versions: {ai-edge-litert: "==2.4.*"}
    input: "reduce_max of [1, nan, 3]"
    got: "3"
    right: "NaN"

  - name: litert-times-zero
    cause: The converter folds x * 0 to 0.
    checks:
      - algebra/times-zero.landmarks/float32/litert{,:*}
      - {checks: "algebra/times-zero.landmarks/float32/{litert,litert:kernels=reference}", patterns: zeros, gross_share: 1}
    verdict: mismatch
    symptoms: lost-nan
    share: 0.6
    gross_share: 0
    versions: {ai-edge-litert: "==2.4.*"}
    input: NaN * 0
    got: "0"
    right: "NaN"

  - name: litert-xnnpack-log
    cause: XNNPACK's log gives about 88 for NaN and infinity, and has an absolute error of 1e-7 near 1.
    checks:
      - log/3x347.{huge,inf,minus-inf,nan,near-one,normal,wide,zeros}/float32/litert
      - {checks: "log/{many-rows.normal,tiles.normal,whole-tiles.normal}/float32/litert", at_most: 500000}
    verdict: mismatch
    symptoms: [lost-inf, lost-nan, value]
    at_most: 300000
    share: 0.8
    gross_share: 0.03
    versions: {ai-edge-litert: "==2.4.*"}
    input: "[nan, inf, 1.0000011]"
    got: "[88.78, 88.38, 1.19e-6]"
    right: "[nan, inf, 1.07e-6]"

  - name: litert-xnnpack-exp-and-log-specials
    cause: XNNPACK's exp gives 0 for NaN. With the faults of its log, that reaches the graphs made of the two.
    checks:
      - algebra/{exp-of-log,log-of-square,product-of-exps}.*/float32/litert
      - exp/3x347.nan/float32/litert
      - reduce_log_sum_exp/*.{all-inf,inf,nan,normal}/float32/litert
      - {checks: "reduce_log_sum_exp/{columns,long,one-term,rows,two-axes}.{all-inf,inf}/float32/litert", symptoms: lost-inf, gross_share: 1}
    verdict: mismatch
    symptoms: [lost-inf, lost-nan]
    share: 1
    gross_share: 0.6
    versions: {ai-edge-litert: "==2.4.*"}
    input: exp of NaN
    got: "0"
    right: "NaN"

  - name: litert-xnnpack-exp-overflows-early
    cause: XNNPACK's exp overflows from 88.38, and float32 holds it up to 88.72.
    checks: exp/3x347.wide/float32/litert
    verdict: mismatch
    symptoms: inf
    share: 0.02
    gross_share: 0
    versions: {ai-edge-litert: "==2.4.*"}
    input: "88.5"
    got: "inf"
    right: "2.72e38"

  - name: litert-xnnpack-log-overflow
    cause: XNNPACK's AVX-512 log is infinite from 2.4e38 on, so softplus, as log(1 + exp(x)), overflows too.
    checks:
      - log/3x347.huge/float32/litert
      - softplus/3x347.{huge,large,offset,wide}/float32/litert
      - {checks: "softplus/3x347.offset/float32/litert", share: 1, gross_share: 1}
      - {checks: "softplus/3x347.{huge,large}/float32/litert", patterns: "fault:exp_overflows", share: 0.9, gross_share: 1}
    verdict: mismatch
    symptoms: inf
    share: 0.04
    gross_share: 0.05
    versions: {ai-edge-litert: "==2.4.*"}
    cpu_has: avx512f
    input: log of 2.5e38, and softplus of 89
    got: inf for both
    right: "88.41, and 89"

  - name: litert-xnnpack-sigmoid-range
    cause: XNNPACK's AVX-512 sigmoid gives NaN for arguments beyond about 1e27.
    checks: "{sigmoid,silu}/3x347.huge/float32/litert"
    verdict: mismatch
    symptoms: nan
    share: 1
    gross_share: 0.8
    versions: {ai-edge-litert: "==2.4.*"}
    cpu_has: avx512f
    input: "1e30"
    got: "NaN"
    right: "1"

  - name: litert-xnnpack-softmax-drops-small-terms
    cause: XNNPACK's float16 softmax takes each exponential below 6e-5 for 0, so thousands of them are missing from its sum.
    checks: softmax/{longest-rows,past-a-block}.late-peak/float16/litert
    verdict: mismatch
    symptoms: value
    at_most: 40
    share: 0.001
    gross_share: 0.01
    versions: {ai-edge-litert: "==2.4.*"}
    input: a 10 and 4,096 zeros
    got: 1 first
    right: "0.843"

  - name: litert-xnnpack-exp-float16-accuracy
    cause: XNNPACK's float16 exp is up to an ulp and a half off, and softmax inherits that.
    checks:
      - exp/{many-rows,tiles,whole-tiles}.normal/float16/litert
      - softmax/many-rows.normal/float16/litert
    verdict: mismatch
    symptoms: value
    at_most: 2
    share: 0.002
    gross_share: 0.001
    versions: {ai-edge-litert: "==2.4.*"}
    input: "exp of -3.291"
    got: "0.037262"
    right: "0.037216"

  - name: litert-xnnpack-exp-float16
    cause: XNNPACK's float16 exp stops at 3.05e-5, and gives that for NaN too.
    checks:
      - exp/3x347.*/float16/litert
      - exp/every-value/float16/litert
    verdict: mismatch
    symptoms: [lost-nan, value]
    at_most: 3000
    share: 0.9
    gross_share: 0.06
    versions: {ai-edge-litert: "==2.4.*"}
    input: "-50"
    got: "3.05e-5"
    right: "0"

  - name: litert-xnnpack-sine-range
    cause: XNNPACK's sine and cosine break down on huge arguments.
    checks: "{cos,sin}/3x347.huge/float32/litert"
    verdict: mismatch
    symptoms: [inf, nan]
    share: 1
    gross_share: 1
    versions: {ai-edge-litert: "==2.4.*"}
    input: sin of 1e20
    got: "NaN"
    right: "0.6566"

  - name: litert-xnnpack-roots
    cause: XNNPACK's square roots are wrong near the largest float, and its rsqrt of 0 is NaN.
    checks:
      - pow/{inverse-root,root}.{huge,subnormal,ties,zeros}/float32/litert
      - sqrt/3x347.huge/float32/litert
      - {checks: "pow/inverse-root.{subnormal,zeros}/float32/litert", symptoms: nan, share: 1, gross_share: 0.95}
    verdict: mismatch
    symptoms: [nan, value]
    at_most: 1000000
    share: 0.2
    gross_share: 0.3
    versions: {ai-edge-litert: "==2.4.*"}
    cpu_has: x86_64
    input: sqrt of 3e38, and 0 to the power -0.5
    got: "2.6e19, and NaN"
    right: "1.73e19, and inf"

  - name: litert-xnnpack-clamp-loses-nan
    cause: XNNPACK's output clamp turns NaN into minus infinity in average pools and float16 products.
    checks:
      - average_pool/{same,valid,whole}.nan/float32/litert
      - gemm/linear.nan/float16/litert
      - matmul/{batched,broadcast,long}.nan/float16/litert
    verdict: mismatch
    symptoms: lost-nan
    share: 1
    gross_share: 0
    versions: {ai-edge-litert: "==2.4.*"}
    cpu_has: x86_64
    input: "the mean of [nan, 1, 1, 1]"
    got: "-inf"
    right: "NaN"

  - name: litert-hard-swish-overflow
    cause: The reference hard swish multiplies by 6 before it divides.
    checks: hard_swish/3x347.huge/float32/litert:kernels=reference
    verdict: mismatch
    symptoms: inf
    share: 0.06
    gross_share: 0.09
    versions: {ai-edge-litert: "==2.4.*"}
    input: "1e38"
    got: "inf"
    right: "1e38"

  - name: litert-resize-int16
    cause: The 16-bit bilinear resize keeps its coordinates in 10 bits.
    checks: resize/linear-quantized.*/qint16/litert{,:*}
    verdict: mismatch
    symptoms: value
    at_most: 300
    share: 1
    gross_share: 0.03
    versions: {ai-edge-litert: "==2.4.*"}
    input: resize/linear-quantized.normal
    got: an error of 0.012
    right: within 0.0003

  - name: litert-clamped-square-in-rms-norm
    cause: The reference multiply clamps the square of infinity, so the rest of its row does not become 0.
    checks: rms_norm/*.{inf,minus-inf}/{float16,float32}/litert:kernels=reference
    verdict: mismatch
    symptoms: [lost-nan, value]
    share: 1
    gross_share: 0
    versions: {ai-edge-litert: "==2.4.*"}
    input: a row with inf
    got: values near 1e-17
    right: "0"

  - name: litert-clamps-infinity
    cause: Kernels with a fused activation clamp to the largest finite float even when the activation is none.
    checks:
      - add/*.{huge,landmarks}/{float16,float32}/litert:kernels=reference
      - algebra/{added-and-subtracted,chained-constants,log-of-square,multiplied-and-divided,one-over,power-of-power,product-of-exps,root-of-square,square-of-root,times-a-reciprocal,zero-minus}.landmarks/{float16,float32}/litert:kernels=reference
      - average_pool/{same,valid,whole}.{inf,minus-inf}/float32/litert:kernels=reference
      - conv/{blocked,depthwise,dilated,dilated-same,grouped,padded,pointwise}.{inf,minus-inf}/float32/litert:kernels=reference
      - conv_transpose/{same,upsample}.{inf,minus-inf}/float32/litert:kernels=reference
      - div/*.{landmarks,ties,zeros}/float32/litert:kernels=reference
      - matmul/outer.{inf,minus-inf}/float32/litert
      - matmul/{long,outer}.{inf,minus-inf}/float32/litert:kernels=reference
      - max_pool/same.{inf,only-minus-inf}/float32/litert:kernels=reference
      - mul/*.{huge,landmarks,large}/{float16,float32}/litert:kernels=reference
      - pow/cube.{huge,inf,minus-inf}/float32/litert
      - pow/{cube,square}.{huge,inf,minus-inf}/float32/litert:kernels=reference
      - reciprocal/3x347.{subnormal,ties,zeros}/float32/litert:kernels=reference
      - reduce_log_sum_exp/*.{all-inf,all-minus-inf,inf,masked-negative,minus-inf,normal}/float32/litert:kernels=reference
      - reduce_max/{columns,no-terms,one-term,rows,two-axes}.{all-minus-inf,masked-negative,minus-inf,normal}/float32/litert:kernels=reference
      - reduce_min/{columns,no-terms,one-term,rows,two-axes}.{all-inf,inf,normal}/float32/litert:kernels=reference
      - sub/*.{huge,landmarks}/float32/litert:kernels=reference
      - "{batch_norm,gemm}/*.{inf,minus-inf}/float32/litert:kernels=reference"
      - "{mish,silu}/3x347.inf/float32/litert:kernels=reference"
    verdict: mismatch
    symptoms: [lost-inf, lost-nan]
    share: 1
    gross_share: 0.5
    versions: {ai-edge-litert: "==2.4.*"}
    input: "matmul of [[inf]] and [[1, 2]]"
    got: "[[3.4028235e38, 3.4028235e38]]"
    right: "[[inf, inf]]"

  - name: executorch-layer-norm-half-moments
    cause: From 256 values on, the optimized layer norm reads a half type as float32 bits for its mean and variance.
    checks: layer_norm/hidden.*/{bfloat16,float16}/executorch
    verdict: mismatch
    symptoms: [inf, lost-nan, nan, value]
    at_most: 30000
    share: 1
    gross_share: 1
    versions: {executorch: "==1.4.*"}
    input: "128 times [1, -1] in float16"
    got: "[318.5, -313.5, ...]"
    right: "[1, -1, ...]"

  - name: executorch-one-pass-variance
    cause: The norms take the variance as E[x^2] - E[x]^2, which cancels when the mean is large.
    checks:
      - "{group_norm,instance_norm,layer_norm}/*.offset/float32/executorch"
      - {checks: "layer_norm/rows.offset/float16/executorch", at_most: 3, share: 0.04, gross_share: 0}
      - checks:
          - "_native_batch_norm_legit/opinfo-9.{negative,offset}/float32/executorch"
          - "nn.functional.group_norm/opinfo-{0,4}.offset/float32/executorch"
          - "nn.functional.layer_norm/opinfo-1.{negative,offset}/float32/executorch"
        at_most: 300
        gross_share: 0.25
      - {checks: "native_batch_norm/opinfo-9.{negative,offset}/float32/executorch", at_most: 1000, gross_share: 0.25}
      - {checks: "native_layer_norm/opinfo-7.{negative,offset}/float32/executorch", at_most: 1000, gross_share: 0.25}
      - {checks: "native_group_norm/opinfo-20.*/float32/executorch", at_most: 10, gross_share: 0.25}
      - {checks: "native_group_norm/opinfo-{0,4}.{negative,offset}/float32/executorch", at_most: 10000, gross_share: 0.5}
      - {checks: "nn.functional.batch_norm/opinfo-11.{negative,offset}/float32/executorch", symptoms: [nan, value], at_most: 300, gross_share: 0.75}
      - {checks: "nn.functional.group_norm/opinfo-*/float32/executorch", at_most: 30, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 500
    share: 1
    gross_share: 0.2
    versions: {executorch: "==1.4.*"}
    input: "layer_norm of [10000, 10001]"
    got: "[-158.1, 158.1]"
    right: "[-1, 1]"

  - name: executorch-instance-norm-half-statistics
    cause: instance_norm keeps its sums, mean and variance in the half type, where they cancel or overflow.
    checks:
      - instance_norm/*.{large,offset,wide}/{bfloat16,float16}/executorch
      - {checks: "instance_norm/*.{cancelling,inf,minus-inf,nan,normal,subnormal,tiny,zeros}/{bfloat16,float16}/executorch", symptoms: value, at_most: 3, share: 0.03, gross_share: 0}
    verdict: mismatch
    symptoms: [nan, value]
    at_most: 60000
    share: 1
    gross_share: 1
    versions: {executorch: "==1.4.*"}
    input: "float16 [100, 101]"
    got: "[-158.1, 158.1]"
    right: "[-1, 1]"

  - name: executorch-half-sums
    cause: The portable kernels add up in the half type.
    checks:
      - {checks: "average_pool/*.large/float16/executorch", symptoms: [inf, value], gross_share: 0.05}
      - {checks: "cum_sum/*.large/float16/executorch", symptoms: [inf, value], at_most: 100, share: 0.5}
      - {checks: "{average_pool,conv,conv_transpose,gemm,pad_window}/*/{bfloat16,float16}/executorch", at_most: 2000, share: 0.4, gross_share: 0.04}
      - {checks: "cum_sum/*/{bfloat16,float16}/executorch", patterns: half-sums, at_most: 3000, share: 0.9}
      - {checks: "{conv_batch_norm,gru,lstm}/*/{bfloat16,float16}/executorch", at_most: 6, share: 0.09, gross_share: 0.003}
      - {checks: "pad_window/*/float16/executorch:delegate=xnnpack", verdict: fallback, at_most: 2, share: 0.005, gross_share: 0}
    verdict: mismatch
    symptoms: value
    at_most: 400
    share: 0.3
    gross_share: 0.3
    versions: {executorch: "==1.4.*"}
    input: "linear of float16 [2048, 1, -2048] with the weights [1, 1, 1]"
    got: "0"
    right: "1"

  - name: executorch-batch-norm-half-steps
    cause: batch_norm rounds each of its steps to the half type.
    checks: batch_norm/*/{bfloat16,float16}/executorch
    verdict: mismatch
    symptoms: value
    at_most: 700
    share: 0.3
    gross_share: 0.005
    versions: {executorch: "==1.4.*"}
    input: "float16 2048, with the mean -1, the variance 1 and the bias -2048"
    got: "0"
    right: "1"

  - name: executorch-log-softmax-half-sum
    cause: Along the last axis, log_softmax rounds the sum of the exponentials to the half type, as PyTorch does.
    checks:
      - log_softmax/rows.*/{bfloat16,float16}/executorch
      - {checks: "cross_entropy/each-row.late-peak/bfloat16/executorch", at_most: 30, share: 0.25, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 200
    share: 0.02
    gross_share: 0.006
    versions: {executorch: "==1.4.*"}
    input: "bfloat16 [0, -5.5]"
    got: "-0.00778 first"
    right: "-0.00408"

  - name: executorch-hardswish-overflow
    cause: hardswish is lowered to a product that is divided by 6 afterwards, and overflows near the largest float.
    checks:
      - hard_swish/*.huge/{bfloat16,float32}/executorch
      - {checks: "hard_swish/*.huge/bfloat16/executorch:delegate=xnnpack", verdict: fallback, share: 0.03, gross_share: 0.04}
      - hard_swish/*.huge/{bfloat16,float32}/executorch:delegate=tosa
    verdict: mismatch
    symptoms: inf
    share: 0.04
    gross_share: 0.05
    versions: {executorch: "==1.4.*"}
    input: "1e38"
    got: "inf"
    right: "1e38"

  - name: executorch-max-pool-loses-nan
    cause: max_pool keeps a NaN only if it comes first in its window.
    checks:
      - max_pool/*.nan/{bfloat16,float16,float32}/executorch
      - {checks: "nn.functional.{max_pool1d,max_pool2d}/opinfo-*.nan/float32/executorch", share: 1, gross_share: 0.25}
    verdict: mismatch
    symptoms: lost-nan
    share: 0.008
    gross_share: 0
    versions: {executorch: "==1.4.*"}
    input: "[1, nan]"
    got: "1"
    right: "nan"

  - name: executorch-quantize-overflow
    cause: quantize_per_tensor converts to int64 before it clamps, so a huge positive value becomes the lowest integer.
    checks: quantize_linear/*.{huge,inf}/{float16,float32}/executorch
    verdict: mismatch
    symptoms: value
    at_most: 400
    share: 0.7
    gross_share: 0.7
    versions: {executorch: "==1.4.*"}
    cpu_has: x86_64
    input: "[1e19, inf] to int8, with the scale 1"
    got: "[-128, -128]"
    right: "[127, 127]"

  - name: executorch-quantize-bfloat16-aborts
    cause: quantize_per_tensor aborts the process on bfloat16, where other kernels return an error.
    checks: quantize_linear/*/bfloat16/executorch{,:delegate=xnnpack}
    verdict: crash
    message: "Unhandled input dtype 15"
    versions: {executorch: "==1.4.*"}
    input: "any bfloat16 tensor"
    got: "SIGABRT"
    right: "the quantized tensor, or an error"

  - name: executorch-xnnpack-gelu-ignores-tanh
    cause: The delegate drops gelu's approximate attribute, and computes the erf form.
    checks: gelu/tanh-*/float32/executorch:delegate=xnnpack
    verdict: mismatch
    symptoms: value
    patterns: fault:the_erf_form
    at_most: 200
    share: 1
    gross_share: 0.007
    versions: {executorch: "==1.4.*"}
    input: "-3 with approximate=tanh"
    got: "-0.00405"
    right: "-0.00364"

  - name: executorch-xnnpack-batch-norm-spreads-nan
    cause: batch_norm becomes a 1x1 depthwise convolution, in which a NaN or an infinity spoils another pixel too.
    checks: batch_norm/*.{inf,minus-inf,nan}/{float16,float32}/executorch:delegate=xnnpack
    verdict: mismatch
    symptoms: [inf, lost-inf, lost-nan, nan]
    share: 0.007
    gross_share: 0.005
    versions: {executorch: "==1.4.*"}
    cpu_has: avx2
    input: "two channels, [1, nan] and [1, 1], with the mean 0 and the variance 1"
    got: "[nan, nan] in the first"
    right: "[1, nan]"

  - name: executorch-xnnpack-loses-nan
    cause: Clamps, maxima and minima drop a NaN, so a kernel that clamps its output gives minus infinity for it.
    checks:
      - "{average_pool,max_pool}/*.nan/{float16,float32}/executorch:delegate=xnnpack"
      - {checks: "{max,min}/*.landmarks/{float16,float32}/executorch:delegate=xnnpack", share: 0.2}
      - {checks: "{clip,relu}/*.nan/float16/executorch:delegate=xnnpack", share: 0.004}
      - {checks: "{conv,conv_transpose,gemm,matmul}/*.nan/float16/executorch:delegate=xnnpack", share: 1}
    verdict: mismatch
    symptoms: lost-nan
    share: 0.02
    gross_share: 0
    versions: {executorch: "==1.4.*"}
    cpu_has: avx2
    input: "linear of float16 [nan, 1] with the weights [1, 1]"
    got: "-inf"
    right: "nan"

  - name: executorch-xnnpack-exp-range
    cause: exp overflows early, gives 0 for NaN, and in float16 gives 0 for some results that are subnormal.
    checks:
      - {checks: "exp/*.wide/{float16,float32}/executorch:delegate=xnnpack", symptoms: [inf, value], at_most: 400, share: 0.05, gross_share: 0.03}
      - exp/*.nan/{float16,float32}/executorch:delegate=xnnpack
      - {checks: "softplus/*.nan/{bfloat16,float16,float32}/executorch:delegate=xnnpack", verdict: fallback}
    verdict: mismatch
    symptoms: lost-nan
    share: 0.004
    gross_share: 0
    versions: {executorch: "==1.4.*"}
    cpu_has: avx2
    input: "[88.5, nan]"
    got: "[inf, 0]"
    right: "[2.72e38, nan]"

  - name: executorch-xnnpack-softmax-flushes
    cause: The float16 softmax gives 0 for a result below the smallest normal number, though its other kernels keep subnormals.
    checks:
      - softmax/rows.*/float16/executorch:delegate=xnnpack
      - {checks: "moe_routing/*.peaked/float16/executorch:delegate=xnnpack", verdict: fallback, symptoms: [selection, value], at_most: 100, share: 0.08, gross_share: 0.08}
    verdict: mismatch
    symptoms: value
    at_most: 200
    share: 0.03
    gross_share: 0.5
    versions: {executorch: "==1.4.*"}
    cpu_has: avx2
    input: "float16 [0, -10]"
    got: "[1, 0]"
    right: "[1, 4.54e-5]"

  - name: executorch-xnnpack-log-accuracy
    cause: log is off by 1e-7 just above 1, however small its result, and from 2.41e38 on gives infinity (AVX-512) or 88.376 (AVX2).
    checks:
      - {checks: "log/*.near-one/float32/executorch:delegate=xnnpack", at_most: 80000, share: 0.6}
      - {checks: "log/*.huge/float32/executorch:delegate=xnnpack", symptoms: [inf, value], at_most: 3000, gross_share: 0.03}
      - {checks: "log/*.inf/float32/executorch:delegate=xnnpack", symptoms: [lost-inf, value], at_most: 30, gross_share: 0.007}
      - {checks: "log/*/float32/executorch:delegate=xnnpack", symptoms: [lost-nan, value], at_most: 200}
      - {checks: "reduce_log_sum_exp/*.{all-inf,inf}/{bfloat16,float16,float32}/executorch:delegate=xnnpack", verdict: fallback, symptoms: lost-inf, share: 1, gross_share: 1}
      - log/tiles.normal/float32/executorch:delegate=xnnpack
    verdict: mismatch
    symptoms: value
    share: 0.02
    gross_share: 0
    versions: {executorch: "==1.4.*"}
    cpu_has: avx2
    input: "[1.0000011, 2.41e38]"
    got: "[1.192e-6, inf]"
    right: "[1.073e-6, 88.38]"

  - name: executorch-xnnpack-sigmoid-huge
    cause: sigmoid gives NaN for huge inputs.
    checks:
      - "{sigmoid,silu}/*.huge/float32/executorch:delegate=xnnpack"
      - {checks: "silu/*.huge/bfloat16/executorch:delegate=xnnpack", verdict: fallback}
    verdict: mismatch
    symptoms: nan
    share: 0.7
    gross_share: 0.9
    versions: {executorch: "==1.4.*"}
    cpu_has: avx512f
    input: "1e28"
    got: "nan"
    right: "1"

  - name: executorch-xnnpack-sin-range-reduction
    cause: sin and cos reduce their argument in the tensor's own type, and leave [-1, 1] for large ones.
    checks:
      - {checks: "{cos,sin}/*.huge/float32/executorch:delegate=xnnpack", symptoms: [inf, nan]}
      - {checks: "{cos,sin}/*.{huge,large}/float16/executorch:delegate=xnnpack", at_most: 300000, share: 0.8, gross_share: 0.2}
      - {checks: "{cos,sin}/*/float16/executorch:delegate=xnnpack", at_most: 9, share: 0.3, gross_share: 0.004}
    verdict: mismatch
    symptoms: value
    share: 1
    gross_share: 1
    versions: {executorch: "==1.4.*"}
    cpu_has: avx2
    input: "sin of 1e10, and of float16 60000"
    got: "-4891 and 16.9"
    right: "-0.4875 and 0.957"

  - name: executorch-xnnpack-sqrt-by-rsqrt
    cause: sqrt multiplies by an estimate of the reciprocal root, which fails near the largest float and at infinity.
    checks: sqrt/*.{huge,inf}/float32/executorch:delegate=xnnpack
    verdict: mismatch
    symptoms: [nan, value]
    at_most: 400000
    share: 0.03
    gross_share: 0.04
    versions: {executorch: "==1.4.*"}
    cpu_has: avx2
    input: "[1e38, inf]"
    got: "[1.5e19, nan]"
    right: "[1e19, inf]"

  - name: executorch-xnnpack-sqrt-float16-signs
    cause: The float16 sqrt gives -0 for a negative number, and NaN for -0 and infinity.
    checks: sqrt/*/float16/executorch:delegate=xnnpack
    verdict: mismatch
    symptoms: [lost-nan, nan]
    share: 0.7
    gross_share: 0.9
    versions: {executorch: "==1.4.*"}
    cpu_has: avx2
    input: "float16 [-1, -0, inf]"
    got: "[-0, nan, nan]"
    right: "[nan, -0, inf]"

  - name: executorch-xnnpack-tanh-float16
    cause: The float16 tanh is an approximation that is off by more than 2 ulps.
    checks: tanh/*/float16/executorch:delegate=xnnpack
    verdict: mismatch
    symptoms: value
    at_most: 2
    share: 0.02
    gross_share: 0
    versions: {executorch: "==1.4.*"}
    cpu_has: avx2
    input: "float16 -0.567"
    got: "-0.5142"
    right: "-0.5131"

  - name: executorch-tosa-round-halves
    cause: round is lowered to floor(x + 0.5), so halves go away from zero, and the sum's own rounding moves whole numbers.
    checks: round/*/{bfloat16,float16,float32}/executorch:delegate=tosa
    verdict: mismatch
    symptoms: value
    share: 0.4
    gross_share: 0.3
    versions: {executorch: "==1.4.*"}
    input: "[0.5, 2.5, 8388609]"
    got: "[1, 3, 8388610]"
    right: "[0, 2, 8388609]"

  - name: executorch-tosa-log-of-softmax
    cause: log_softmax is lowered to the logarithm of a softmax, which underflows.
    checks:
      - log_softmax/*.{cancelling,large,wide}/{bfloat16,float16,float32}/executorch:delegate=tosa
      - {checks: "cross_entropy/*/{bfloat16,float16,float32}/executorch:delegate=tosa", verdict: fallback, symptoms: inf}
      - {checks: "cross_entropy/each-row.*/{bfloat16,float32}/executorch:delegate=tosa", verdict: fallback, at_most: 30, gross_share: 0.5}
    verdict: mismatch
    symptoms: [inf, value]
    at_most: 20000
    share: 1
    gross_share: 1
    versions: {executorch: "==1.4.*"}
    input: "[0, -200]"
    got: "[0, -inf]"
    right: "[0, -200]"

  - name: executorch-tosa-elu-series
    cause: expm1 is lowered to four terms of its series within 0.35 of zero.
    checks: elu/*/float32/executorch:delegate=tosa
    verdict: mismatch
    symptoms: value
    at_most: 50
    share: 0.2
    gross_share: 0
    versions: {executorch: "==1.4.*"}
    input: "elu of -0.34"
    got: "-0.288194"
    right: "-0.288230"

  - name: executorch-tosa-inverse-hyperbolic-formulas
    cause: asinh, atanh and acosh are lowered to their textbook logarithms, which cancel near zero and for negative inputs.
    checks:
      - {checks: "{asinh,atanh}/*.subnormal/{bfloat16,float16,float32}/executorch:delegate=tosa", patterns: [none, zeros], at_most: 700}
      - {checks: "asinh/*.{large,wide}/{bfloat16,float16,float32}/executorch:delegate=tosa", symptoms: [inf, nan, value], at_most: 500000, share: 0.8, gross_share: 0.7}
      - {checks: "{asinh,atanh}/*.{tiny,wide}/{bfloat16,float16,float32}/executorch:delegate=tosa", at_most: 20000}
      - {checks: "{asinh,atanh}/*/{bfloat16,float16,float32}/executorch:delegate=tosa", at_most: 600, share: 0.3, gross_share: 0.02}
      - {checks: "acosh/*.large/{bfloat16,float16,float32}/executorch:delegate=tosa", symptoms: lost-nan, share: 0.7, gross_share: 0}
      - asinh/tiles.normal/float32/executorch:delegate=tosa
      - atanh/tiles.normal/float32/executorch:delegate=tosa
    verdict: mismatch
    symptoms: value
    share: 1
    gross_share: 1
    versions: {executorch: "==1.4.*"}
    input: "asinh of [1e-8, -5000]"
    got: "[0, nan]"
    right: "[1e-8, -9.21]"

  - name: executorch-tosa-half-statistics
    cause: Means and norms are lowered to sums and squares in float16, which overflow or underflow.
    checks:
      - {checks: "{group_norm,layer_norm}/*.{large,offset,subnormal,wide}/float16/executorch:delegate=tosa", at_most: 500}
      - {checks: "reduce_mean/*.large/float16/executorch:delegate=tosa", symptoms: inf, share: 0.4, gross_share: 0.4}
    verdict: mismatch
    symptoms: [inf, nan, value]
    share: 1
    gross_share: 1
    versions: {executorch: "==1.4.*"}
    input: "layer_norm of float16 [300, -300]"
    got: "[0, 0]"
    right: "[1, -1]"

  - name: executorch-tosa-div-by-reciprocal
    cause: div is lowered to a product with the reciprocal, which overflows or is subnormal at the ends of the range.
    checks:
      - div/*.subnormal/{bfloat16,float16,float32}/executorch:delegate=tosa
      - {checks: "div/*.huge/{bfloat16,float16,float32}/executorch:delegate=tosa", symptoms: value, at_most: 2, share: 0.005, gross_share: 0}
    verdict: mismatch
    symptoms: inf
    share: 1
    gross_share: 1
    versions: {executorch: "==1.4.*"}
    input: "1e-40 / 1e-40"
    got: "inf"
    right: "1"

  - name: executorch-tosa-gelu-overflow
    cause: The tanh gelu is lowered to a product that is halved afterwards, and overflows from half the largest float on.
    checks: gelu/tanh-*.huge/{bfloat16,float16,float32}/executorch:delegate=tosa
    verdict: mismatch
    symptoms: inf
    share: 0.07
    gross_share: 0.06
    versions: {executorch: "==1.4.*"}
    input: "2e38"
    got: "inf"
    right: "2e38"

  - name: executorch-tosa-clamps-infinity
    cause: relu and leaky_relu are lowered to a CLAMP whose open end is the largest finite float.
    checks: "{leaky_relu,relu}/*.{inf,minus-inf}/{bfloat16,float16,float32}/executorch:delegate=tosa"
    verdict: mismatch
    symptoms: lost-inf
    share: 0.004
    gross_share: 0.004
    versions: {executorch: "==1.4.*"}
    input: "relu of inf"
    got: "3.4028235e38"
    right: "inf"

  - name: executorch-tosa-conv-transpose-half-sums
    cause: A transposed convolution gets a float16 accumulator, where a convolution gets a float32 one.
    checks: conv_transpose/*/float16/executorch:delegate=tosa
    verdict: mismatch
    symptoms: value
    at_most: 6
    share: 0.05
    gross_share: 0.002
    versions: {executorch: "==1.4.*"}
    input: "three channels of float16, [2048, 1, -2048], with weights of 1"
    got: "0"
    right: "1"

  - name: executorch-tosa-conv-transpose-bfloat16
    cause: A transposed convolution gets a bfloat16 accumulator, which TOSA does not have.
    checks: conv_transpose/*/bfloat16/executorch:delegate=tosa
    verdict: error
    message: "Invalid TOSA graph: *Unsupported operation type or rank"
    versions: {executorch: "==1.4.*"}
    input: "any bfloat16 conv_transpose2d"
    got: "an invalid graph"
    right: "the convolution"

  - name: executorch-tosa-pow-undefined
    cause: sqrt and pow are lowered to POW, with which one negative, infinite or NaN base makes the whole graph's result undefined.
    checks:
      - "{acosh,pow,sqrt}/*/{bfloat16,float16,float32}/executorch:delegate=tosa"
      - asinh/*.{huge,inf,minus-inf,nan}/{bfloat16,float16,float32}/executorch:delegate=tosa
      - asinh/*.{large,wide}/float16/executorch:delegate=tosa
      - "{decomposed_layer_norm,decomposed_rms_norm,reduce_l2}/*.{inf,minus-inf,nan}/{bfloat16,float16,float32}/executorch:delegate=tosa"
      - decomposed_rms_norm/*.offset/float16/executorch:delegate=tosa
    verdict: error
    message: "TOSA_UNPREDICTABLE: OpPow"
    versions: {executorch: "==1.4.*"}
    input: "sqrt of [4, -1]"
    got: "TOSA_UNPREDICTABLE"
    right: "[2, nan]"

  - name: executorch-xnnpack-fallbacks
    cause: The delegate, or its quantizer, does not take these ops or a part of them. It takes nothing in bfloat16.
    checks:
      - "{abs,add,average_pool,batch_norm,clip,conv,conv_batch_norm,conv_transpose}/*/bfloat16/executorch:delegate=xnnpack"
      - "{cos,div,exp,floor,gemm,hard_swish,leaky_relu,log,matmul}/*/bfloat16/executorch:delegate=xnnpack"
      - "{matmul_bias_activation,max,max_pool,min,mul,neg,pad,relu,relu_clip,resize}/*/bfloat16/executorch:delegate=xnnpack"
      - "{sigmoid,sin,softmax,sqrt,sub,tanh}/*/bfloat16/executorch:delegate=xnnpack"
      - "{algebra,gelu,silu,swiglu}/*/{bfloat16,float16}/executorch:delegate=xnnpack"
      - "{acosh,arg_max,arg_min,asinh,atanh,attention,attention_kv_cache}/*/{bfloat16,float16,float32}/executorch:delegate=xnnpack"
      - "{beam_search_step,cum_sum,decomposed_gelu,decomposed_layer_norm}/*/{bfloat16,float16,float32}/executorch:delegate=xnnpack"
      - "{decomposed_rms_norm,elu,erf,gather,grid_sample,group_norm,gru,instance_norm}/*/{bfloat16,float16,float32}/executorch:delegate=xnnpack"
      - "{layer_norm,log_softmax,lstm,mish,mod,moe_routing,pad_window,pow,reciprocal}/*/{bfloat16,float16,float32}/executorch:delegate=xnnpack"
      - "{reduce_l2,reduce_log_sum_exp,reduce_max,reduce_mean,reduce_min,reduce_sum}/*/{bfloat16,float16,float32}/executorch:delegate=xnnpack"
      - "{rms_norm,rotary_embedding,round,scatter_nd,softplus,top_k,where}/*/{bfloat16,float16,float32}/executorch:delegate=xnnpack"
      - cast_pair/*/{bfloat16,float32}/executorch:delegate=xnnpack
      - cast/*/{bfloat16,float32,int32}/executorch:delegate=xnnpack
      - quantize_linear/*/{float16,float32}/executorch:delegate=xnnpack
      - dequantize_linear/*/{int16,int8,uint8}/executorch:delegate=xnnpack
      - "{average_pool,gelu,hard_swish,leaky_relu,matmul,reduce_mean,relu,resize}/*/qint8/executorch:delegate=xnnpack"
      - "{sigmoid,softmax,tanh}/*/qint8/executorch:delegate=xnnpack"
      - conv/depthwise-quantized.*/qint8/executorch:delegate=xnnpack
      - softmax/middle-axis.*/{float16,float32}/executorch:delegate=xnnpack
      - matmul/tiles.normal/float32/executorch:delegate=xnnpack
      - "{add_rms_norm,cross_entropy,embedding,paged_attention,sliding_window_attention,soft_capped_attention,varlen_attention}/*/{bfloat16,float16,float32}/executorch:delegate=xnnpack"
      - {checks: "int4_matmul/*/float32/executorch:delegate=xnnpack", at_most: 0.8}
      - {checks: "int4_matmul/*/{bfloat16,float16}/executorch:delegate=xnnpack", at_most: 0.7}
    verdict: fallback
    versions: {executorch: "==1.4.*"}
    input: erf of any tensor
    got: an op outside the delegate
    right: all of it on XNNPACK

  - name: executorch-tosa-fallbacks
    cause: The TOSA partitioner does not take these ops, or a part of them.
    checks:
      - "{cast,cast_pair}/*/bfloat16/executorch:delegate=tosa"
      - "{arg_max,arg_min,attention_kv_cache,beam_search_step,gather,grid_sample}/*/{bfloat16,float16,float32}/executorch:delegate=tosa"
      - "{instance_norm,mod,moe_routing,quantize_linear,rotary_embedding,scatter_nd}/*/{bfloat16,float16,float32}/executorch:delegate=tosa"
      - top_k/*/{bfloat16,float16,float32}/executorch:delegate=tosa
      - dequantize_linear/*/{int16,int8,uint8}/executorch:delegate=tosa
      - matmul_integer/*/{int8,uint8}/executorch:delegate=tosa
      - attention/{causal,grouped-query}.*/{bfloat16,float16,float32}/executorch:delegate=tosa
      - attention/tiles.normal/float32/executorch:delegate=tosa
      - "{embedding,float8_block_matmul,soft_capped_attention}/*/{bfloat16,float16,float32}/executorch:delegate=tosa"
    verdict: fallback
    versions: {executorch: "==1.4.*"}
    input: topk of any tensor
    got: an op outside the delegate
    right: all of it on TOSA

  - name: executorch-tosa-gather-pages
    cause: Lowering the graph of paged attention fails in a reshape.
    checks: "paged_attention/*/{bfloat16,float16,float32}/executorch:delegate=tosa"
    verdict: error
    message: "is invalid for input of size"
    versions: {executorch: "==1.4.*"}
    input: a tensor of pages, indexed by a table of 4 by 3
    got: "an error: shape '[48]' is invalid"
    right: the pages

  - name: qnn-empty-tensor-crash
    cause: Building a graph with an empty tensor kills the process.
    checks:
      - "{abs,cos,exp,floor,hard_swish,log,mish,neg,reciprocal,relu,round,sigmoid,silu,sin,softplus,sqrt,tanh}/empty.normal/float32/onnxruntime-qnn{,:*}"
      - attention_kv_cache/empty-cache.*/float32/onnxruntime-qnn{,:*}
      - elu/{half-empty,one-empty}.normal/float32/onnxruntime-qnn{,:*}
      - gather/none.normal/float32/onnxruntime-qnn{,:*}
      - gelu/{erf-empty,tanh-empty}.normal/float32/onnxruntime-qnn{,:*}
      - leaky_relu/{gentle-empty,steep-empty}.normal/float32/onnxruntime-qnn{,:*}
      - matmul/empty-sum.normal/{float16,float32}/onnxruntime-qnn{,:*}
      - "{reduce_max,reduce_mean,reduce_min,reduce_sum}/no-terms.normal/float32/onnxruntime-qnn{,:*}"
      - softmax/empty.normal/{float16,float32}/onnxruntime-qnn{,:*}
    verdict: crash
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: Relu of shape (0, 3)
    got: a floating point exception
    right: an empty tensor

  - name: qnn-empty-tensor-error
    cause: A graph with an empty tensor is claimed, and then does not compose.
    checks:
      - nms/empty.clustered/float32/onnxruntime-qnn{,:*}
      - reduce_l2/no-terms.normal/float32/onnxruntime-qnn{,:*}
    verdict: error
    message: EP_FAIL
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: NonMaxSuppression of no boxes
    got: EP_FAIL
    right: no indices

  - name: qnn-claims-then-refuses
    cause: The provider asks for a channels-last copy of a node and then refuses it, so the model does not load.
    checks:
      - average_pool/valid-quantized.{extremes,narrow,normal}/qint16/onnxruntime-qnn{,:*}
      - conv/dilated-same.*/float32/onnxruntime-qnn{,:*}
      - max_pool/same.full-range/{int8,uint8}/onnxruntime-qnn{,:*}
      - resize/nearest-floor.full-range/uint8/onnxruntime-qnn{,:*}
    verdict: error
    message: was inserted using the NHWC format
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: MaxPool of one int8 value
    got: no session
    right: the value, from the CPU

  - name: qnn-exp-range
    cause: exp gives 0, NaN or huge values for arguments far beyond its range, and so do the ops that are made of it.
    checks:
      - log_softmax/{middle-axis,rows}.wide/{float16,float32}/onnxruntime-qnn{,:*}
      - mish/3x347.{huge,large}/{float16,float32}/onnxruntime-qnn{,:*}
      - reduce_log_sum_exp/{columns,rows,two-axes}.large/{float16,float32}/onnxruntime-qnn{,:*}
      - checks:
          - "log_softmax/{middle-axis,rows}.large/{float16,float32}/onnxruntime-qnn{,:*}"
          - "mish/every-value/float16/onnxruntime-qnn{,:*}"
          - "mish/3x347.wide/{float16,float32}/onnxruntime-qnn{,:*}"
          - "reduce_log_sum_exp/{columns,long,rows,two-axes}.wide/{float16,float32}/onnxruntime-qnn{,:*}"
          - "softplus/one.wide/float32/onnxruntime-qnn{,:*}"
        share: 1
        gross_share: 0.3
      - {checks: "exp/3x347.wide/{float16,float32}/onnxruntime-qnn{,:*}", symptoms: [inf, nan, value], at_most: 500, share: 0.06, gross_share: 0.07}
      - {checks: "softplus/3x347.wide/{float16,float32}/onnxruntime-qnn{,:*}", symptoms: [inf, nan, value], at_most: 70, share: 1, gross_share: 0.04}
      - {checks: "exp/every-value/float16/onnxruntime-qnn{,:*}", symptoms: [nan, value], at_most: 2e12, share: 0.3, gross_share: 0.4}
      - {checks: "softplus/every-value/float16/onnxruntime-qnn{,:*}", symptoms: [nan, value], at_most: 6e8, share: 1, gross_share: 0.2}
      - {checks: "reduce_log_sum_exp/rows.wide/float16/onnxruntime-qnn{,:*}", at_most: 2000, share: 1, gross_share: 0.7}
      - {checks: "reduce_log_sum_exp/{columns,rows}.wide/{float16,float32}/onnxruntime-qnn{,:*}", patterns: offset, at_most: 3000, share: 1, gross_share: 0.7}
      - {checks: "beam_search_step/vocabulary.{normal,peaked}/float32/onnxruntime-qnn{,:*}", symptoms: selection, at_most: 200, share: 1, gross_share: 0.92}
      - {checks: "{exp,softplus}/3x347.{huge,large}/{float16,float32}/onnxruntime-qnn{,:*}", symptoms: [inf, lost-inf, nan, value], at_most: 2e12, share: 0.9, gross_share: 1}
      - {checks: "exp/3x347.offset/float16/onnxruntime-qnn{,:*}", patterns: zeros, at_most: 400, share: 1, gross_share: 1}
    verdict: mismatch
    symptoms: value
    at_most: 4000
    share: 0.5
    gross_share: 0.02
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: exp of float16 [100, -50], and mish of -100
    got: "[-0, NaN], and 100"
    right: "[65504 or more, 0], and -0"

  - name: qnn-int8-softmax-zero-point
    cause: An int8 Softmax takes the zero point of its output for -128.
    checks: softmax/rows-quantized.{extremes,narrow,normal}/qint8/onnxruntime-qnn{,:*}
    verdict: mismatch
    symptoms: value
    patterns: offset
    at_most: 200
    share: 1
    gross_share: 1
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: softmax of [-0.62, 0.92, 0.27], with the zero point 0
    got: "[-0.459, -0.005, -0.281]"
    right: "[0.123, 0.577, 0.301]"

  - name: qnn-int16-approximations
    cause: The 16-bit gelu, softmax, hard swish and resize have fewer good bits than their grid.
    checks:
      - gelu/{erf-3x347-quantized,tanh-3x347-quantized}.narrow/qint16/onnxruntime-qnn{,:*}
      - hard_swish/3x347-quantized.{narrow,normal}/qint16/onnxruntime-qnn{,:*}
      - resize/linear-quantized.{narrow,normal}/qint16/onnxruntime-qnn{,:*}
      - softmax/rows-quantized.{narrow,normal}/qint16/onnxruntime-qnn{,:*}
      - checks:
          - "gelu/{erf-3x347-quantized,tanh-3x347-quantized}.{extremes,normal}/qint16/onnxruntime-qnn{,:*}"
          - "hard_swish/3x347-quantized.extremes/qint16/onnxruntime-qnn{,:*}"
          - "resize/linear-quantized.extremes/qint16/onnxruntime-qnn{,:*}"
          - "softmax/rows-quantized.extremes/qint16/onnxruntime-qnn{,:*}"
        at_most: 30
        share: 1
    verdict: [fallback, mismatch]
    symptoms: value
    at_most: 40
    share: 0.4
    gross_share: 0.02
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: "16-bit softmax of [0, 1, 2, 3], with steps of 1/32767"
    got: "0.64364 last"
    right: "0.64391"

  - name: qnn-softplus-approximation
    cause: softplus and mish are approximated by up to 10%, which is not documented.
    checks:
      - mish/3x347.zeros/{float16,float32}/onnxruntime-qnn{,:*}
      - checks:
          - "mish/{3x347,one}.{inf,minus-inf,nan,normal,subnormal,ties,tiny}/{float16,float32}/onnxruntime-qnn{,:*}"
          - "softplus/{3x347,one}.{inf,minus-inf,nan,normal,subnormal,ties,tiny,zeros}/{float16,float32}/onnxruntime-qnn{,:*}"
        at_most: 70
        share: 1
      - {checks: "mish/tiles.normal/float32/onnxruntime-qnn{,:*}", share: 1}
      - {checks: "softplus/tiles.normal/float32/onnxruntime-qnn{,:*}", share: 1}
    verdict: mismatch
    symptoms: value
    at_most: 40
    share: 0.4
    gross_share: 0.02
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: softplus of float16 -2
    got: "0.1354"
    right: "0.1269"

  - name: qnn-sigmoid-approximation
    cause: sigmoid and gelu are approximated beyond what float16 steps cost, which is not documented.
    checks:
      - decomposed_gelu/{sigmoid,sigmoid-of-another}.{broad,nan,normal}/{float16,float32}/onnxruntime-qnn{,:*}
      - gelu/{erf-12x12x96x96,erf-3x347,tanh-12x12x96x96,tanh-3x347}.*/{float16,float32}/onnxruntime-qnn{,:*}
      - matmul_bias_activation/gelu.normal/{float16,float32}/onnxruntime-qnn{,:*}
      - sigmoid/every-value/float16/onnxruntime-qnn{,:*}
      - sigmoid/3x347.*/{float16,float32}/onnxruntime-qnn{,:*}
      - {checks: "matmul_bias_activation/gelu.tiny/{float16,float32}/onnxruntime-qnn{,:*}", at_most: 10, share: 0.8, gross_share: 0.02}
      - {checks: "gelu/{erf-3x347,erf-every-value,tanh-every-value}.{every-value,huge}/float16/onnxruntime-qnn{,:*}", symptoms: [inf, value], at_most: 5, share: 0.02, gross_share: 0.02}
      - gelu/{erf-tiles.normal,tanh-tiles.normal}/float32/onnxruntime-qnn{,:*}
      - sigmoid/tiles.normal/float32/onnxruntime-qnn{,:*}
    verdict: mismatch
    symptoms: value
    at_most: 6
    share: 0.2
    gross_share: 0.03
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: sigmoid of float16 -5, and gelu of -1.368
    got: "0.00635, and -0.1182"
    right: "0.00669, and -0.1172"

  - name: qnn-sine-argument
    cause: sin and cos lose the digits of a large argument, and have an absolute error near their zeros.
    checks:
      - "{cos,sin}/3x347.*/{float16,float32}/onnxruntime-qnn{,:*}"
      - checks:
          - "{cos,sin}/every-value/float16/onnxruntime-qnn{,:*}"
          - "cos/{3x347,one}.{normal,offset}/{float16,float32}/onnxruntime-qnn{,:*}"
          - "sin/3x347.{offset,tiny,wide}/{float16,float32}/onnxruntime-qnn{,:*}"
        at_most: 20000
        share: 1
        gross_share: 0.4
      - checks:
          - "cos/3x347.{huge,large,offset}/{float16,float32}/onnxruntime-qnn{,:*}"
          - "sin/3x347.{huge,large,offset,subnormal}/{float16,float32}/onnxruntime-qnn{,:*}"
        at_most: 20000
        share: 1
        gross_share: 0.92
      - cos/tiles.normal/float32/onnxruntime-qnn{,:*}
      - sin/tiles.normal/float32/onnxruntime-qnn{,:*}
    verdict: mismatch
    symptoms: value
    at_most: 2000
    share: 0.5
    gross_share: 0.02
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: sin of float16 1000, and cos of 1.576
    got: "0.707, and -0.00775"
    right: "0.827, and -0.00537"

  - name: qnn-elu-offset
    cause: Elu is 3.8e-5 too low, also for positive inputs.
    checks:
      - elu/{half-3x347,half-every-value,one-3x347,one-every-value}.*/{float16,float32}/onnxruntime-qnn{,:*}
      - {checks: "elu/{half-3x347,one-3x347}.{subnormal,tiny,zeros}/{float16,float32}/onnxruntime-qnn{,:*}", share: 1, gross_share: 0.03}
      - {checks: "elu/half-3x347.subnormal/float16/onnxruntime-qnn{,:*}", at_most: 500, share: 0.7, gross_share: 0.83}
      - {checks: "elu/{half-3x347,one-3x347}.subnormal/float16/onnxruntime-qnn{,:*}", patterns: offset, at_most: 1000, share: 0.8, gross_share: 0.87}
      - elu/{half-tiles.normal,one-tiles.normal}/float32/onnxruntime-qnn{,:*}
    verdict: mismatch
    symptoms: value
    at_most: 2000
    share: 0.4
    gross_share: 0.05
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: float16 0
    got: "-3.7e-5"
    right: "0"

  - name: qnn-softmax-offset
    cause: Softmax loses the differences between large inputs, as if it scaled them before it subtracted the maximum.
    checks:
      - log_softmax/{middle-axis,rows}.{negative,offset}/{float16,float32}/onnxruntime-qnn{,:*}
      - softmax/{middle-axis,rows}.{offset,wide}/{float16,float32}/onnxruntime-qnn{,:*}
      - {checks: "softmax/{middle-axis,rows}.{negative,offset}/{float16,float32}/onnxruntime-qnn{,:*}", at_most: 200, share: 1, gross_share: 0.2}
      - {checks: "cross_entropy/{each-row,mean}.{late-peak,negative,offset}/{float16,float32}/onnxruntime-qnn{,:*}", at_most: 10, share: 1, gross_share: 0.25}
    verdict: mismatch
    symptoms: value
    at_most: 9
    share: 0.5
    gross_share: 0.02
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: float16 [100, 100.0625, 101]
    got: "[0.2196, 0.2196, 0.5605]"
    right: "[0.2091, 0.2225, 0.5684]"

  - name: qnn-subnormal-steps
    cause: Some kernels lose float16 subnormals, also inside a division whose result is normal.
    checks:
      - div/{3x347,column-row,square-row}.{huge,large}/{float16,float32}/onnxruntime-qnn{,:*}
      - "{hard_swish,reciprocal}/every-value/float16/onnxruntime-qnn{,:*}"
      - hard_swish/3x347.{inf,normal,tiny,wide}/{float16,float32}/onnxruntime-qnn{,:*}
      - reciprocal/3x347.{huge,large}/{float16,float32}/onnxruntime-qnn{,:*}
      - scatter_nd/mul.wide/float32/onnxruntime-qnn{,:*}
      - checks:
          - "div/{3x347,square-row}.{huge,subnormal}/float16/onnxruntime-qnn{,:*}"
          - "hard_swish/3x347.subnormal/float16/onnxruntime-qnn{,:*}"
        share: 1
        gross_share: 0.89
      - hard_swish/tiles.normal/float32/onnxruntime-qnn{,:*}
    verdict: mismatch
    symptoms: value
    at_most: 2000
    share: 0.4
    gross_share: 0.4
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: reciprocal of float16 [21136, -228.4], and hard swish of 1.2e-4
    got: "0 first, and 1e-7"
    right: "4.73e-5, and 6e-5"

  - name: qnn-conv-subnormal-bias
    cause: Conv reads a subnormal float16 bias as if it were normal.
    checks:
      - conv/dead-channels.large/{float16,float32}/onnxruntime-qnn{,:*}
      - {checks: "conv/dead-channels.normal/{float16,float32}/onnxruntime-qnn{,:*}", at_most: 300, share: 1, gross_share: 0.98}
    verdict: mismatch
    symptoms: value
    at_most: 20
    share: 0.05
    gross_share: 0.02
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: a weight of 0, and the bias 2e-5
    got: "4.05e-5"
    right: "2e-5"

  - name: qnn-round-adds-a-half
    cause: Round moves odd whole numbers from 1024 on, as adding a half in float16 would.
    checks:
      - round/every-value/float16/onnxruntime-qnn{,:*}
      - round/3x347.{huge,large,near-steps}/{float16,float32}/onnxruntime-qnn{,:*}
    verdict: mismatch
    symptoms: value
    at_most: 5e7
    share: 0.3
    gross_share: 0.02
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: float16 1025
    got: "1026"
    right: "1025"

  - name: qnn-pow-of-zero
    cause: Pow is wrong for a base of 0.
    checks:
      - algebra/exp-of-log.landmarks/float32/onnxruntime-qnn{,:*}
      - pow/zeroth.ties/{float16,float32}/onnxruntime-qnn{,:*}
      - {checks: "pow/square.{subnormal,zeros}/{float16,float32}/onnxruntime-qnn{,:*}", at_most: 2e8, share: 0.8, gross_share: 0.02}
      - {checks: "algebra/power-of-power.landmarks/float32/onnxruntime-qnn{,:*}", symptoms: inf, at_most: 1}
      - {checks: "pow/3x347.landmarks/{float16,float32}/onnxruntime-qnn{,:*}", symptoms: [inf, nan, value], at_most: 2e8, share: 0.1}
      - {checks: "pow/zeroth.{subnormal,zeros}/{float16,float32}/onnxruntime-qnn{,:*}", at_most: 2000, share: 0.8, gross_share: 0.8}
      - {checks: "pow/root.zeros/{float16,float32}/onnxruntime-qnn{,:*}", symptoms: [inf, nan], share: 0.6, gross_share: 0.85, at_most: 1}
    verdict: mismatch
    symptoms: value
    at_most: 30000
    share: 0.2
    gross_share: 0.2
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: float16 -0 squared, and 0 to the power 0
    got: "-4, and 0"
    right: "0, and 1"

  - name: qnn-squares-saturate
    cause: Squares and running sums are held in float16, where they saturate or turn into NaN.
    checks:
      - cum_sum/rows.large/float16/onnxruntime-qnn{,:*}
      - {checks: "reduce_l2/one-term.tiny/float32/onnxruntime-qnn{,:*}", at_most: 80, share: 0.7}
      - checks:
          - "cum_sum/long.large/float16/onnxruntime-qnn{,:*}"
          - "reduce_l2/{long,rows}.{cancelling,large,offset,wide}/{float16,float32}/onnxruntime-qnn{,:*}"
        at_most: 300
        share: 1
        gross_share: 1
      - {checks: "decomposed_rms_norm/{axes-dropped,epsilon-outside,first-axis,other-numerator,pattern}.offset/float32/onnxruntime-qnn{,:*}", patterns: factor, at_most: 500, share: 1, gross_share: 1}
      - {checks: "decomposed_rms_norm/fourth-power.offset/float32/onnxruntime-qnn{,:*}", patterns: factor, at_most: 800000, share: 1, gross_share: 1}
      - {checks: "cum_sum/long.large/float32/onnxruntime-qnn{,:*}", symptoms: [inf, lost-inf, value], at_most: 30, share: 0.8, gross_share: 0.8}
      - {checks: "reduce_l2/{columns,one-term,rows,two-axes}.{large,offset}/{float16,float32}/onnxruntime-qnn{,:*}", patterns: constant, at_most: 2000, share: 1, gross_share: 1}
    verdict: mismatch
    symptoms: value
    at_most: 20
    share: 0.02
    gross_share: 0.02
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: ReduceL2 of float16 [400, 300]
    got: "362"
    right: "500"

  - name: qnn-pad-unwritten
    cause: In float32, Pad does not write all of the padding of the last axis.
    checks:
      - pad/constant.{huge,inf,minus-inf,nan,normal}/float32/onnxruntime-qnn{,:*}
      - {checks: "pad/{constant,edge}.{inf,minus-inf,nan,normal,subnormal}/float32/onnxruntime-qnn{,:*}", share: 0.5, gross_share: 0.5}
      - pad/tiles.normal/float32/onnxruntime-qnn{,:*}
    verdict: mismatch
    symptoms: [inf, nan, value]
    at_most: 2e16
    share: 0.3
    gross_share: 0.3
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: one value of shape (1, 1, 1, 1), padded with 3 by [1, 0] before and [2, 3] after
    got: "0 or any other value on its right"
    right: "3"

  - name: qnn-top-k-ties
    cause: TopK gives a tie to the higher index; ONNX says the lower.
    checks:
      - top_k/vocabulary.{inf,minus-inf}/float32/onnxruntime-qnn{,:*}
      - {checks: "top_k/{all,five,one,smallest,vocabulary}.*/{float16,float32,int32,int64}/onnxruntime-qnn{,:*}", symptoms: selection, gross_share: 0, share: 1, at_most: 1}
      - {checks: "top_k/{five,smallest}.past-2e24/{int32,int64}/onnxruntime-qnn{,:*}", symptoms: [selection, value], at_most: 1, share: 0.8}
      - {checks: "top_k/all.inf/float32/onnxruntime-qnn{,:*}", symptoms: [inf, value], at_most: 1e8, share: 0.7, gross_share: 0.3}
      - {checks: "top_k/five.past-2e53/int64/onnxruntime-qnn{,:*}", symptoms: [selection, value], patterns: [narrowed, tie], at_most: 3e16, share: 1, gross_share: 1}
      - {checks: "top_k/five.past-2e31/int64/onnxruntime-qnn{,:*}", symptoms: [selection, value], patterns: constant, at_most: 600, share: 1}
      - {checks: "top_k/tiles.normal/float32/onnxruntime-qnn{,:*}", symptoms: [selection]}
    verdict: mismatch
    symptoms: value
    at_most: 3e7
    share: 0.03
    gross_share: 0.02
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: the best 2 of float16 [1, 1, 1, 1]
    got: the indices [3, 2]
    right: "[0, 1]"

  - name: qnn-negative-indices
    cause: Gather of integers, and ScatterND, do not count a negative index from the end.
    checks:
      - scatter_nd/negative/float32/onnxruntime-qnn{,:*}
      - checks:
          - "gather/negative.small/{int32,int64}/onnxruntime-qnn{,:*}"
          - "scatter_nd/negative.normal/float32/onnxruntime-qnn{,:*}"
        at_most: 200000
        gross_share: 0.8
      - checks:
          - "gather/negative.{past-2e24,past-2e31,past-2e53}/{int32,int64}/onnxruntime-qnn{,:*}"
          - "scatter_nd/negative.wide/float32/onnxruntime-qnn{,:*}"
        at_most: 3e16
        gross_share: 1
      - {checks: "scatter_nd/negative.{inf,nan}/float32/onnxruntime-qnn{,:*}", symptoms: [inf, value], at_most: 200000, gross_share: 0.9}
      - {checks: "scatter_nd/negative.minus-inf/float32/onnxruntime-qnn{,:*}", symptoms: [inf, value], at_most: 2e6, gross_share: 0.9}
    verdict: mismatch
    symptoms: value
    at_most: 200
    share: 1
    gross_share: 0.02
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: Gather of int32 [1, 2, 3] at -1
    got: "0"
    right: "3"

  - name: qnn-drops-cast-pair
    cause: A cast to another type and back is left out.
    checks:
      - cast_pair/through-float32.past-2e24/int32/onnxruntime-qnn{,:*}
      - {checks: "cast_pair/through-int32.{large,near-steps}/float32/onnxruntime-qnn{,:*}", at_most: 5e7, share: 0.4, gross_share: 0.05}
      - {checks: "cast_pair/through-int32.{minus-inf,offset,ties,tiny,wide}/float32/onnxruntime-qnn{,:*}", at_most: 5e7, share: 1, gross_share: 0.4}
      - {checks: "cast_pair/through-bool.small/int32/onnxruntime-qnn{,:*}", patterns: [attribute, fault, input-unchanged], at_most: 30, share: 1, gross_share: 0.98}
      - {checks: "cast_pair/{through-bool,through-int32}.{inf,nan,normal,past-2e24,past-2e31,past-2e53,zeros}/{float32,int32,int64}/onnxruntime-qnn{,:*}", patterns: [attribute, fault, input-unchanged], at_most: 3e16, share: 1, gross_share: 1}
    verdict: mismatch
    symptoms: value
    at_most: 1
    share: 0.8
    gross_share: 0.02
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: "1.9 to int32 and back"
    got: "1.9"
    right: "1"

  - name: qnn-integer-casts
    cause: "Casts of integers clamp their input: uint8 to 1 on its way to a float, and negative values to 0."
    checks:
      - cast/to-uint8.multiples-of-256/int32/onnxruntime-qnn{,:*}
      - {checks: "cast/{to-bool,to-uint8}.{multiples-of-256,past-2e24,past-2e31,past-2e53,small}/{int32,int64}/onnxruntime-qnn{,:*}", share: 1, gross_share: 1}
      - {checks: "cast/to-float32.{full-range,small}/uint8/onnxruntime-qnn{,:*}", patterns: saturated, at_most: 2e10, share: 1, gross_share: 1}
    verdict: mismatch
    symptoms: value
    at_most: 800
    share: 0.7
    gross_share: 0.02
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: uint8 9 to float32, and int32 -3 to bool
    got: "1, and false"
    right: "9, and true"

  - name: qnn-integers-through-floats
    cause: Sums, ArgMax and Mod of integers lose digits, as if they were computed in floats.
    checks:
      - arg_max/rows.past-2e24/int32/onnxruntime-qnn{,:*}
      - mod/floor.full-range/int8/onnxruntime-qnn{,:*}
      - checks:
          - "cum_sum/rows.past-2e24/{int32,int64}/onnxruntime-qnn{,:*}"
          - "reduce_sum/{columns,rows}.past-2e24/{int32,int64}/onnxruntime-qnn{,:*}"
          - "scatter_nd/add.past-2e24/{int32,int64}/onnxruntime-qnn{,:*}"
        at_most: 200
        share: 1
        gross_share: 0.02
      - checks:
          - "arg_max/{columns,rows}.past-2e31/int64/onnxruntime-qnn{,:*}"
          - "mod/floor.{past-2e24,past-2e31,past-2e53}/{int32,int64}/onnxruntime-qnn{,:*}"
        at_most: 300
        share: 1
        gross_share: 1
      - {checks: "cum_sum/rows.past-2e31/int64/onnxruntime-qnn{,:*}", at_most: 2e11, share: 1, gross_share: 0.98}
      - checks:
          - "reduce_sum/{columns,rows}.past-2e31/int64/onnxruntime-qnn{,:*}"
          - "scatter_nd/add.past-2e53/int64/onnxruntime-qnn{,:*}"
        patterns: [narrowed, saturated]
        at_most: 3e16
        share: 1
        gross_share: 1
      - {checks: "mod/floor.{full-range,small}/uint8/onnxruntime-qnn{,:*}", patterns: zeros, at_most: 800, share: 1, gross_share: 1}
    verdict: mismatch
    symptoms: value
    at_most: 400
    share: 0.3
    gross_share: 0.3
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: ReduceSum of int32 [16777217, 0], and uint8 5 mod 3
    got: "16777216, and 0"
    right: "16777217, and 2"

  - name: qnn-int64-as-int32
    cause: int64 tensors are narrowed to int32.
    checks:
      - clip/both.past-2e53/int64/onnxruntime-qnn{,:*}
      - checks:
          - "abs/3x347.past-2e31/int64/onnxruntime-qnn{,:*}"
          - "{reduce_max,reduce_min}/{columns,rows}.past-2e31/int64/onnxruntime-qnn{,:*}"
        at_most: 400
        share: 1
        gross_share: 0.02
      - {checks: "clip/both.past-2e31/int64/onnxruntime-qnn{,:*}", patterns: narrowed, share: 1, gross_share: 1}
      - checks:
          - "{add,mul}/{3x347,square-row}.past-2e31/int64/onnxruntime-qnn{,:*}"
          - "sub/{3x347,by-a-constant,square-row}.past-2e31/int64/onnxruntime-qnn{,:*}"
        at_most: 7e10
        share: 1
        gross_share: 1
      - checks:
          - "abs/3x347.past-2e53/int64/onnxruntime-qnn{,:*}"
          - "{add,div,max,min,mul}/{3x347,by-a-constant,square-row}.{past-2e31,past-2e53}/int64/onnxruntime-qnn{,:*}"
          - "clip/no-upper.{past-2e31,past-2e53}/int64/onnxruntime-qnn{,:*}"
          - "gather/embedding.{past-2e31,past-2e53}/int64/onnxruntime-qnn{,:*}"
          - "{reduce_max,reduce_min}/{columns,rows}.past-2e53/int64/onnxruntime-qnn{,:*}"
          - "scatter_nd/replace.past-2e53/int64/onnxruntime-qnn{,:*}"
          - "sub/{3x347,by-a-constant,square-row}.past-2e53/int64/onnxruntime-qnn{,:*}"
          - "where/{3x347,broadcast}.{past-2e31,past-2e53}/int64/onnxruntime-qnn{,:*}"
        patterns: [narrowed, saturated]
        at_most: 3e17
        share: 1
        gross_share: 1
    verdict: mismatch
    symptoms: value
    at_most: 20
    share: 0.07
    gross_share: 0.05
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: Abs of 2147483664
    got: "2147483632"
    right: "2147483664"

  - name: qnn-ceil-mode-pools
    cause: With ceil_mode, pools keep a window that starts in the padding, and read past the input.
    checks:
      - average_pool/{ceil,ceil-into-padding}.*/float32/onnxruntime-qnn{,:*}
      - max_pool/ceil-into-padding.*/float32/onnxruntime-qnn{,:*}
    verdict: mismatch
    symptoms: [inf, nan, shape, value]
    at_most: 3e13
    share: 0.2
    gross_share: 0.2
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: AveragePool of 3 by 3 ones, with a kernel and strides of 2
    got: "[1, 1, 0.5, 0.25]"
    right: "[1, 1, 1, 1]"

  - name: qnn-resize-ignores-attributes
    cause: Resize ignores nearest_mode, exclude_outside and some coordinate transformations.
    checks:
      - resize/{cubic-excluding,nearest-corners,nearest-half-down}.{normal,offset,wide}/float32/onnxruntime-qnn{,:*}
      - {checks: "resize/linear-to-one.{normal,wide}/float32/onnxruntime-qnn{,:*}", patterns: attribute, at_most: 300000, share: 1, gross_share: 0.94}
      - {checks: "resize/{nearest-corners,nearest-half-down}.{normal,wide}/float32/onnxruntime-qnn{,:*}", patterns: [attribute, fault], at_most: 2e9, share: 1, gross_share: 0.99}
    verdict: mismatch
    symptoms: value
    at_most: 50
    share: 0.8
    gross_share: 0.04
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: a nearest resize of [1, 2, 3, 4] to 2 values
    got: "[2, 4]"
    right: "[1, 3]"

  - name: qnn-roi-align-outside
    cause: RoiAlign counts samples that lie more than a pixel outside the image.
    checks:
      - roi_align/{adaptive,average,no-shift}.over-the-edge/{float16,float32}/onnxruntime-qnn{,:*}
      - {checks: "roi_align/average.over-the-edge/float16/onnxruntime-qnn{,:*}", share: 0.8, gross_share: 0.5}
    verdict: mismatch
    symptoms: value
    at_most: 500
    share: 0.3
    gross_share: 0.2
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: one pixel of -1.446, and the box (-1.64, -6.37, 7.67, 7.66) as 3 by 4 bins
    got: "-0.723 in the first bin"
    right: "0"

  - name: qnn-no-kernel
    cause: The provider has no kernel for these ops, variants or dtypes.
    checks:
      - abs/*/int8/onnxruntime-qnn{,:*}
      - "{acosh,asinh,atanh,dequantize_linear,erf,hardmax,matmul_integer,multiclass_nms,quantize_linear}/*/*/onnxruntime-qnn{,:*}"
      - "{add,div,max,min,mul,sub}/{3x347,by-a-constant,square-row}{,.*}/{int8,uint8}/onnxruntime-qnn{,:*}"
      - "{add,div,max,min,mul,sub}/empty{,.*}/float32/onnxruntime-qnn{,:*}"
      - arg_max/{columns,rows}{,.*}/{int8,uint8}/onnxruntime-qnn{,:*}
      - "{arg_max,arg_min}/last-index{,.*}/{float16,float32,int32,int64,int8,uint8}/onnxruntime-qnn{,:*}"
      - arg_min/{columns,rows}{,.*}/{int32,int64,int8,uint8}/onnxruntime-qnn{,:*}
      - attention/causal-masked{,.*}/float32/onnxruntime-qnn{,:*}
      - attention/masked{,.*}/{float16,float32}/onnxruntime-qnn{,:*}
      - average_pool/{dilated,dilated-same}{,.*}/float32/onnxruntime-qnn{,:*}
      - cast/to-bool{,.*}/float16/onnxruntime-qnn{,:*}
      - cast/to-bfloat16{,.*}/{float16,float32}/onnxruntime-qnn{,:*}
      - cast/to-uint8{,.*}/int8/onnxruntime-qnn{,:*}
      - cast/to-int64{,.*}/float32/onnxruntime-qnn{,:*}
      - cast/to-int8{,.*}/{float32,int32,uint8}/onnxruntime-qnn{,:*}
      - cast_pair/through-int8{,.*}/int32/onnxruntime-qnn{,:*}
      - cast_pair/through-bfloat16{,.*}/{float16,float32}/onnxruntime-qnn{,:*}
      - clip/both{,.*}/{int8,uint8}/onnxruntime-qnn{,:*}
      - clip/crossed{,.*}/{float32,int32}/onnxruntime-qnn{,:*}
      - conv_transpose/grouped-dilated{,.*}/float32/onnxruntime-qnn{,:*}
      - cum_sum/exclusive-reverse{,.*}/{float16,float32,int32,int64}/onnxruntime-qnn{,:*}
      - cum_sum/exclusive{,.*}/float32/onnxruntime-qnn{,:*}
      - "{gather,reduce_max,reduce_min,where}/*/{int8,uint8}/onnxruntime-qnn{,:*}"
      - gemm/{no-c,scalar-c}{,.*}/float32/onnxruntime-qnn{,:*}
      - gemm/scaled{,.*}/{float16,float32}/onnxruntime-qnn{,:*}
      - grid_sample/{cubic-border,cubic-reflection,cubic-zeros-corners}{,.*}/float32/onnxruntime-qnn{,:*}
      - "{gru,lstm}/ragged{,.*}/float32/onnxruntime-qnn{,:*}"
      - leaky_relu/*/{qint16,qint8}/onnxruntime-qnn{,:*}
      - "{matmul,pow}/*/{int32,int64}/onnxruntime-qnn{,:*}"
      - max_pool/dilated-same{,.*}/float32/onnxruntime-qnn{,:*}
      - max_pool/dilated{,.*}/{float16,float32}/onnxruntime-qnn{,:*}
      - mod/*/{float16,float32}/onnxruntime-qnn{,:*}
      - neg/*/{int32,int64,int8}/onnxruntime-qnn{,:*}
      - nms/{all,any-overlap,best-five,many,no-limit,one,six-boxes}{,.*}/float32/onnxruntime-qnn{,:*}
      - pad/constant{,.*}/{int32,int64,int8,uint8}/onnxruntime-qnn{,:*}
      - pad/reflect{,.*}/int64/onnxruntime-qnn{,:*}
      - pad/wrap{,.*}/float32/onnxruntime-qnn{,:*}
      - reduce_log_sum_exp/no-terms{,.*}/float32/onnxruntime-qnn{,:*}
      - relu/*/{int32,int8}/onnxruntime-qnn{,:*}
      - relu_clip/below-zero{,.*}/float32/onnxruntime-qnn{,:*}
      - resize/{cubic-antialias,cubic-antialias-edge,linear-antialias,nearest-ceil}{,.*}/float32/onnxruntime-qnn{,:*}
      - roi_align/max{,.*}/float32/onnxruntime-qnn{,:*}
      - scatter_nd/max{,.*}/{float32,int32}/onnxruntime-qnn{,:*}
      - top_k/*/{int64,int8,uint8}/onnxruntime-qnn{,:*}
      - nms/tiles.clustered/float32/onnxruntime-qnn{,:*}
      - "{float8_block_matmul,sliding_window_attention,varlen_attention}/*/{float16,float32}/onnxruntime-qnn{,:*}"
      - {checks: "int4_matmul/*/float16/onnxruntime-qnn{,:*}", at_most: 0.7}
      - {checks: "int4_matmul/*/float32/onnxruntime-qnn{,:*}", at_most: 0.7}
    verdict: fallback
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: Erf of any float16 tensor
    got: the CPU ran it
    right: the NPU

  - name: qnn-paged-attention-fails
    cause: The provider claims the graph of paged attention, and then cannot finalize it.
    checks: "paged_attention/*/{float16,float32}/onnxruntime-qnn{,:*}"
    verdict: error
    message: "Failed to finalize QNN graph"
    versions: {onnxruntime-qnn: "==2.7.*"}
    input: "pages of [13, 2, 16, 16], gathered by a table of 4 by 3"
    got: "an error: QNN_COMMON_ERROR_MEM_ALLOC"
    right: its result, or a fallback

  - name: webgpu-one-pass-variance
    cause: The norms take the variance as E[x^2] - E[x]^2, which cancels when the mean is large.
    checks:
      - layer_norm/long.offset/float32/onnxruntime-webgpu{,:*}
      - checks:
          - "decomposed_layer_norm/{fourth-power,pattern}.offset/float32/onnxruntime-webgpu{,:*}"
          - "instance_norm/{audio,image}.offset/float32/onnxruntime-webgpu{,:*}"
          - "layer_norm/{hidden,rows}.offset/float32/onnxruntime-webgpu{,:*}"
        at_most: 6000
        share: 1
        gross_share: 0.3
      - {checks: "layer_norm/{longest-rows.offset,past-a-block.offset}/float32/onnxruntime-webgpu{,:*}", at_most: 55, share: 0.46}
    verdict: mismatch
    symptoms: value
    at_most: 10
    share: 0.3
    gross_share: 0.02
    versions: {onnxruntime-ep-webgpu: "==0.5.*"}
    input: LayerNormalization of [1000.1, 1000.2, 1000.3, 1000.4]
    got: "47.4 last"
    right: "1.34"

  - name: webgpu-log-sum-exp-overflow
    cause: ReduceLogSumExp does not subtract the maximum.
    checks:
      - reduce_log_sum_exp/{columns,long,rows,two-axes}.{huge,wide}/{float16,float32}/onnxruntime-webgpu{,:*}
      - {checks: "reduce_log_sum_exp/{columns,long,one-term,rows,two-axes}.{cancelling,huge,large,masked-negative,negative,offset,wide}/{float16,float32}/onnxruntime-webgpu{,:*}", gross_share: 1}
      - {checks: "reduce_log_sum_exp/{columns,rows}.wide/float32/onnxruntime-webgpu{,:*}", patterns: fault, gross_share: 0.85}
      - {checks: "reduce_log_sum_exp/{longest-rows.normal,longest-rows.offset,past-a-block.offset}/{float16,float32}/onnxruntime-webgpu{,:*}", gross_share: 1}
    verdict: mismatch
    symptoms: inf
    share: 1
    gross_share: 0.3
    versions: {onnxruntime-ep-webgpu: "==0.5.*"}
    input: "[100, 100]"
    got: "inf"
    right: "100.69"

  - name: webgpu-half-sums-overflow
    cause: Partial sums and squares are held in float16, and overflow where the result is in range.
    checks:
      - average_pool/{padding-counted,valid}.large/float16/onnxruntime-webgpu{,:*}
      - cum_sum/{exclusive-reverse,long,rows}.large/float16/onnxruntime-webgpu{,:*}
      - reduce_l2/{columns,rows}.{large,wide}/float16/onnxruntime-webgpu{,:*}
      - reduce_sum/{columns,rows}.large/float16/onnxruntime-webgpu{,:*}
      - checks:
          - "average_pool/whole.large/float16/onnxruntime-webgpu{,:*}"
          - "reduce_l2/{columns,long,rows}.{cancelling,offset,wide}/float16/onnxruntime-webgpu{,:*}"
          - "reduce_mean/{columns,long,rows}.{large,offset}/float16/onnxruntime-webgpu{,:*}"
          - "reduce_sum/rows.large/float16/onnxruntime-webgpu{,:*}"
        symptoms: [inf, nan]
        patterns: [fault, half-sums, narrowed]
        share: 1
        gross_share: 1
      - {checks: "decomposed_rms_norm/{pattern,times-reciprocal}.offset/float16/onnxruntime-webgpu{,:*}", symptoms: value, patterns: zeros, at_most: 200, share: 1, gross_share: 1}
      - {checks: "reduce_l2/{longest-rows.normal,past-a-block.offset}/float16/onnxruntime-webgpu{,:*}", share: 1, gross_share: 1}
      - {checks: "reduce_mean/{longest-rows.offset,past-a-block.offset}/float16/onnxruntime-webgpu{,:*}", symptoms: [inf, nan], share: 1, gross_share: 1}
    verdict: mismatch
    symptoms: [inf, lost-inf]
    share: 0.5
    gross_share: 0.4
    versions: {onnxruntime-ep-webgpu: "==0.5.*"}
    input: ReduceMean of float16 [40000, 40000]
    got: "inf"
    right: "40000"

  - name: webgpu-erf-float16
    cause: erf is a polynomial that is evaluated in float16, and cancels near zero. gelu inherits that.
    checks:
      - erf/3x347.*/float16/onnxruntime-webgpu{,:*}
      - gelu/{erf-12x12x96x96,erf-3x347,erf-every-value}.*/float16/onnxruntime-webgpu{,:*}
      - checks:
          - "erf/every-value/float16/onnxruntime-webgpu{,:*}"
          - "erf/3x347.wide/float16/onnxruntime-webgpu{,:*}"
        share: 0.7
        gross_share: 0.2
      - {checks: "erf/3x347.{subnormal,tiny}/float16/onnxruntime-webgpu{,:*}", share: 1, gross_share: 1}
      - decomposed_gelu/tiles.normal/float16/onnxruntime-webgpu{,:*}
      - erf/{many-rows.normal,tiles.normal,whole-tiles.normal}/float16/onnxruntime-webgpu{,:*}
      - gelu/{erf-many-rows.normal,erf-tiles.normal,erf-whole-tiles.normal}/float16/onnxruntime-webgpu{,:*}
    verdict: mismatch
    symptoms: value
    at_most: 30
    share: 0.3
    gross_share: 0.03
    versions: {onnxruntime-ep-webgpu: "==0.5.*"}
    input: float16 -0.04636
    got: "-0.0562"
    right: "-0.0523"

  - name: webgpu-integer-pow-in-float
    cause: Integer Pow goes through float32.
    checks: pow/integers.past-2e24/int32/onnxruntime-webgpu{,:*}
    verdict: mismatch
    symptoms: value
    at_most: 5000
    share: 0.6
    gross_share: 0.02
    versions: {onnxruntime-ep-webgpu: "==0.5.*"}
    input: int32 6 to the power 11
    got: "362797568"
    right: "362797056"

  - name: webgpu-empty-matmul-crash
    cause: MatMul with an empty sum kills the process.
    checks: matmul/empty-sum.normal/{float16,float32}/onnxruntime-webgpu{,:*}
    verdict: crash
    versions: {onnxruntime-ep-webgpu: "==0.5.*"}
    input: shapes (2, 0) and (0, 2)
    got: a segmentation fault
    right: zeros

  - name: webgpu-gemm-scalar-crash
    cause: Gemm aborts where C is a scalar.
    checks: gemm/scalar-c.*/float32/onnxruntime-webgpu{,:*}
    verdict: crash
    versions: {onnxruntime-ep-webgpu: "==0.5.*"}
    input: shapes (1, 9) and (9, 1), and a C of shape ()
    got: the process aborts
    right: the product plus C

  - name: webgpu-empty-tensor-error
    cause: Softmax, ReduceMax and ReduceMin fail on an empty tensor.
    checks:
      - "{reduce_max,reduce_min}/no-terms.normal/float32/onnxruntime-webgpu{,:*}"
      - softmax/empty.normal/{float16,float32}/onnxruntime-webgpu{,:*}
    verdict: error
    message: [Invalid dispatch group size, Input tensor cannot be null or empty]
    versions: {onnxruntime-ep-webgpu: "==0.5.*"}
    input: Softmax of shape (0, 3)
    got: an error
    right: an empty tensor

  - name: webgpu-cubic-resize-float16
    cause: A cubic Resize fails in float16.
    checks: resize/cubic.{normal,offset,wide}/float16/onnxruntime-webgpu{,:*}
    verdict: error
    message: "raw_hash_map<>::at"
    versions: {onnxruntime-ep-webgpu: "==0.5.*"}
    input: "2 by 2 float16 ones to 4 by 4"
    got: an error
    right: ones

  - name: webgpu-top-k-lowest-float
    cause: TopK can give the index -1 for the lowest finite float.
    checks: top_k/all.huge/float32/onnxruntime-webgpu{,:*}
    verdict: mismatch
    symptoms: selection
    gross_share: 0
    versions: {onnxruntime-ep-webgpu: "==0.5.*"}
    input: all 33 of a row that holds -3.4028235e38
    got: the index -1
    right: the index of that value

  - name: webgpu-no-kernel
    cause: The provider has no kernel for these ops, variants or dtypes.
    checks:
      - "{abs,neg}/*/{int32,int64,int8}/onnxruntime-webgpu{,:*}"
      - "{add,mul}/*/{int64,int8,qint8,uint8}/onnxruntime-webgpu{,:*}"
      - "{arg_max,arg_min,clip,div,max,min,pad,reduce_max,reduce_min,sub,where}/*/{int64,int8,uint8}/onnxruntime-webgpu{,:*}"
      - "{attention,attention_kv_cache,grid_sample,hardmax,matmul_integer,mod,multiclass_nms,nms,quantize_linear,roi_align,round}/*/*/onnxruntime-webgpu{,:*}"
      - "{average_pool,conv,conv_transpose,gelu,gemm,hard_swish,leaky_relu,reduce_mean,sigmoid,softmax,tanh}/*/qint8/onnxruntime-webgpu{,:*}"
      - "{beam_search_step,log_softmax}/*/float32/onnxruntime-webgpu{,:*}"
      - cast/{to-bool,to-float16,to-float32,to-int32}{,.*}/int64/onnxruntime-webgpu{,:*}
      - cast/to-uint8{,.*}/int8/onnxruntime-webgpu{,:*}
      - cast/to-int8{,.*}/{float32,int32,uint8}/onnxruntime-webgpu{,:*}
      - cast/to-bfloat16{,.*}/{float16,float32}/onnxruntime-webgpu{,:*}
      - cast_pair/through-int8{,.*}/int32/onnxruntime-webgpu{,:*}
      - cast_pair/through-int32{,.*}/int64/onnxruntime-webgpu{,:*}
      - cast_pair/through-bfloat16{,.*}/{float16,float32}/onnxruntime-webgpu{,:*}
      - "{cum_sum,pow,reduce_sum,scatter_nd}/*/int64/onnxruntime-webgpu{,:*}"
      - dequantize_linear/*/int16/onnxruntime-webgpu{,:*}
      - gather/*/{int64,int8}/onnxruntime-webgpu{,:*}
      - "{gru,lstm}/*/float16/onnxruntime-webgpu{,:*}"
      - matmul/*/{int32,int64,qint8}/onnxruntime-webgpu{,:*}
      - max_pool/*/{int8,qint8,uint8}/onnxruntime-webgpu{,:*}
      - relu/*/{int32,int8,qint8}/onnxruntime-webgpu{,:*}
      - resize/*/{qint8,uint8}/onnxruntime-webgpu{,:*}
      - top_k/*/{int32,int64,int8,uint8}/onnxruntime-webgpu{,:*}
      - "{cross_entropy,float8_block_matmul,paged_attention,sliding_window_attention,soft_capped_attention,varlen_attention}/*/{float16,float32}/onnxruntime-webgpu{,:*}"
    verdict: fallback
    versions: {onnxruntime-ep-webgpu: "==0.5.*"}
    input: Hardmax of any tensor
    got: the CPU ran it
    right: the GPU

  - name: litert-gpu-cumsum-attributes
    cause: cumsum returns its input for a negative axis, and ignores exclusive and reverse.
    checks:
      - cum_sum/long.cancelling/float16/litert-gpu
      - {checks: "cum_sum/{long,rows}.*/float16/litert-gpu", patterns: input-unchanged, at_most: 600, share: 1, gross_share: 1}
      - {checks: "cum_sum/exclusive-reverse.{cancelling,large,normal,offset,positive,tiny,wide,zeros}/{float16,float32}/litert-gpu", at_most: 2e43, share: 1, gross_share: 0.96}
      - {checks: "cum_sum/{exclusive,long,rows}.*/float32/litert-gpu", patterns: input-unchanged, at_most: 6e42, share: 1, gross_share: 1}
      - {checks: "cum_sum/exclusive-reverse.{inf,large,minus-inf,nan}/{float16,float32}/litert-gpu", symptoms: [inf, nan, value], at_most: 3e39, share: 1, gross_share: 0.95}
      - {checks: "cum_sum/{longest-rows.normal,longest-rows.offset,many-rows.normal,past-a-block.normal,past-a-block.offset,tiles.normal,whole-tiles.normal}/{float16,float32}/litert-gpu", at_most: 3.0e+06, share: 1, gross_share: 1}
    verdict: mismatch
    symptoms: value
    at_most: 500
    share: 0.1
    gross_share: 0.02
    versions: {ai-edge-litert: "==2.4.*"}
    input: cumsum of [[1, 1, 1]] along the axis -1
    got: "[1, 1, 1]"
    right: "[1, 2, 3]"

  - name: litert-gpu-max-pool-floor
    cause: max_pool starts from -10000.
    checks: max_pool/same.huge/float32/litert-gpu
    verdict: mismatch
    symptoms: value
    at_most: 2e68
    share: 0.05
    gross_share: 0.05
    versions: {ai-edge-litert: "==2.4.*"}
    input: "2 by 2 values of -20000"
    got: "-10000"
    right: "-20000"

  - name: litert-gpu-empty-graph
    cause: Where an output is an input, as after every op was folded away, its buffer is never written.
    checks:
      - algebra/neutral-steps.{landmarks,normal}/float16/litert-gpu
      - cast_pair/{through-bfloat16,through-float32}.subnormal/{float16,float32}/litert-gpu
      - checks:
          - "algebra/neutral-steps.{landmarks,normal}/float32/litert-gpu"
          - "attention_kv_cache/empty-cache.{large-scores,large-values,nan,normal,offset-values,peaked,tiny}/float32/litert-gpu"
          - "cast_pair/{through-bfloat16,through-float32}.*/{float16,float32}/litert-gpu"
        at_most: 9e76
      - {checks: "algebra/tiles.normal/{float16,float32}/litert-gpu", at_most: 940000}
    verdict: mismatch
    symptoms: value
    patterns: zeros
    at_most: 30000
    share: 1
    gross_share: 1
    versions: {ai-edge-litert: "==2.4.*"}
    input: x * 1 + 0 of [1, 2]
    got: "[0, 0]"
    right: "[1, 2]"

  - name: litert-gpu-empty-reduction
    cause: reduce_max and reduce_min of no terms give 0.
    checks: "{reduce_max,reduce_min}/no-terms.normal/float32/litert-gpu"
    verdict: mismatch
    symptoms: value
    patterns: zeros
    at_most: 9e76
    share: 1
    gross_share: 1
    versions: {ai-edge-litert: "==2.4.*"}
    input: reduce_max over an axis of length 0
    got: "0"
    right: "-inf"

  - name: litert-gpu-softmax-masked-float16
    cause: In float16, softmax gives NaN for a row whose first values are all masked.
    checks:
      - attention/masked.*/float16/litert-gpu
      - {checks: "attention/{left-padded.normal,mask-for-each-head.normal}/float16/litert-gpu", share: 1, gross_share: 1}
      - {checks: "sliding_window_attention/chunk.{large-scores,large-values,normal,offset-values,peaked,tiny}/float16/litert-gpu", share: 1, gross_share: 1}
      - {checks: "varlen_attention/causal.{large-scores,large-values,normal,offset-values,peaked,tiny}/float16/litert-gpu", share: 1, gross_share: 1}
    verdict: mismatch
    symptoms: nan
    share: 0.3
    gross_share: 0.3
    versions: {ai-edge-litert: "==2.4.*"}
    input: "[-inf, -inf, -inf, -inf, 1, 1], made by where"
    got: "NaN"
    right: "[0, 0, 0, 0, 0.5, 0.5]"

  - name: litert-gpu-constant-broadcast
    cause: A constant of rank 2 is broadcast along the wrong axes, which breaks causal masks and column biases.
    checks:
      - attention/{causal,grouped-query}.offset-values/float16/litert-gpu
      - attention_kv_cache/chunk.{large-scores,peaked}/{float16,float32}/litert-gpu
      - checks:
          - "attention/{causal,causal-masked,causal-wide,grouped-query}.offset-values/float32/litert-gpu"
          - "attention_kv_cache/chunk.{nan,normal,tiny}/{float16,float32}/litert-gpu"
        share: 1
        gross_share: 0.3
      - {checks: "attention_kv_cache/chunk.peaked/float32/litert-gpu", at_most: 500000, share: 0.5, gross_share: 0.1}
      - checks:
          - "attention_kv_cache/chunk.{nan,normal,offset-values,peaked,tiny}/float32/litert-gpu"
          - "matmul_bias_activation/{column-bias,scaled-by-column}.{tiny,wide}/float32/litert-gpu"
        at_most: 2e7
        share: 1
        gross_share: 0.4
      - checks:
          - "attention/{causal,causal-wide,grouped-query}.{large-scores,large-values,nan,normal,peaked,tiny}/float16/litert-gpu"
          - "attention_kv_cache/chunk.{large-values,offset-values}/float16/litert-gpu"
          - "decomposed_layer_norm/weight-per-row.offset/float32/litert-gpu"
        at_most: 60000
        share: 1
        gross_share: 0.91
      - checks:
          - "attention/{causal,causal-masked,causal-wide,grouped-query}.{large-scores,large-values,nan,normal,peaked,tiny}/float32/litert-gpu"
          - "attention_kv_cache/chunk.{large-values,offset-values}/float32/litert-gpu"
          - "decomposed_layer_norm/weight-per-row.{nan,normal,small}/float32/litert-gpu"
          - "matmul_bias_activation/{column-bias,scaled-by-column}.{normal,wide}/float32/litert-gpu"
        at_most: 4e9
        share: 1
        gross_share: 0.91
      - {checks: "matmul_bias_activation/column-bias.tiny/float32/litert-gpu", patterns: zeros, at_most: 5e6, share: 0.6, gross_share: 1}
      - {checks: "attention/{eight-on-two.normal,eight-on-two.peaked,whole-tiles.large-scores,whole-tiles.normal}/{float16,float32}/litert-gpu", at_most: 1.4e+08, share: 1, gross_share: 0.9665}
      - {checks: "soft_capped_attention/causal.offset-values/float32/litert-gpu", at_most: 300, share: 1, gross_share: 0.25}
      - {checks: "soft_capped_attention/causal.{large-scores,large-values,normal,peaked,tiny}/float16/litert-gpu", at_most: 1000, share: 0.95, gross_share: 0.9}
      - {checks: "soft_capped_attention/causal.{large-scores,large-values,normal,peaked,tiny}/float32/litert-gpu", at_most: 1e8, share: 0.95, gross_share: 0.9}
    verdict: mismatch
    symptoms: value
    at_most: 300000
    share: 0.3
    gross_share: 0.2
    versions: {ai-edge-litert: "==2.4.*"}
    input: ones of shape (2, 2) times the constant [[1], [2]]
    got: "[[1, 1], [1, 1]]"
    right: "[[1, 1], [2, 2]]"

  - name: litert-gpu-top-k-skips-values
    cause: top_k misses values, such as the last three of a row of 67. On many short rows it gives zeros.
    checks:
      - top_k/{all,five,one,vocabulary}.{huge,inf,minus-inf,negative,normal,offset,ties,zeros}/{float16,float32}/litert-gpu
      - {checks: "top_k/{all,five,one}.{huge,zeros}/float32/litert-gpu", share: 0.9, gross_share: 0.8}
      - {checks: "top_k/five.{full-range,small}/uint8/litert-gpu", patterns: zeros, at_most: 3e6, gross_share: 1}
      - top_k/{longest-rows,past-a-block,tiles}.normal/{float16,float32}/litert-gpu
      - {checks: "top_k/many-rows.normal/{float16,float32}/litert-gpu", patterns: zeros, gross_share: 1}
    verdict: mismatch
    symptoms: [inf, nan, selection, value]
    at_most: 3e80
    share: 1
    gross_share: 0.4
    versions: {ai-edge-litert: "==2.4.*"}
    input: the largest of [[0, 1, ..., 66]]
    got: "63"
    right: "66"

  - name: litert-gpu-leaky-relu-steep
    cause: leaky_relu ignores a slope above 1.
    checks:
      - leaky_relu/steep-3x347.{subnormal,zeros}/{float16,float32}/litert-gpu
      - {checks: "leaky_relu/{steep-3x347,steep-every-value}.*/float16/litert-gpu", share: 0.9}
      - {checks: "leaky_relu/steep-3x347.zeros/float32/litert-gpu", at_most: 3e6}
      - {checks: "leaky_relu/steep-3x347.*/float32/litert-gpu", at_most: 3e6, share: 0.9}
      - {checks: "leaky_relu/{steep-many-rows.normal,steep-tiles.normal,steep-whole-tiles.normal}/{float16,float32}/litert-gpu", at_most: 1.6e+06, share: 0.66}
    verdict: mismatch
    symptoms: value
    at_most: 700
    share: 0.3
    gross_share: 0.02
    versions: {ai-edge-litert: "==2.4.*"}
    input: "-2, with alpha 1.5"
    got: "-2"
    right: "-3"

  - name: litert-gpu-pow-negative-base
    cause: pow is the shader's own, which is undefined for a base that is not positive.
    checks:
      - pow/{3x347,inverse}.{normal,subnormal}/float16/litert-gpu
      - checks:
          - "decomposed_layer_norm/fourth-power.{nan,normal,offset,small}/float32/litert-gpu"
          - "decomposed_rms_norm/fourth-power.{nan,normal,small}/float32/litert-gpu"
          - "pow/{3x347,inverse}.{landmarks,subnormal,ties,zeros}/{float16,float32}/litert-gpu"
        symptoms: [nan, value]
        at_most: 2000
        share: 1
        gross_share: 1
      - {checks: "pow/{3x347,inverse}.*/{float16,float32}/litert-gpu", patterns: fault, share: 0.8, gross_share: 0.9}
      - {checks: "pow/3x347.landmarks/float32/litert-gpu", symptoms: [nan, value], at_most: 2e6, share: 0.3, gross_share: 0.7}
      - pow/tiles.normal/float16/litert-gpu
    verdict: mismatch
    symptoms: nan
    share: 0.2
    gross_share: 0.3
    versions: {ai-edge-litert: "==2.4.*"}
    input: "-2 to the power 2"
    got: "NaN"
    right: "4"

  - name: litert-gpu-softplus-overflow
    cause: softplus becomes log(1 + exp(x)), which overflows.
    checks:
      - softplus/every-value/float16/litert-gpu
      - softplus/3x347.wide/{float16,float32}/litert-gpu
      - {checks: "softplus/3x347.{huge,offset}/{float16,float32}/litert-gpu", share: 1, gross_share: 1}
      - {checks: "softplus/3x347.{huge,large}/{float16,float32}/litert-gpu", patterns: fault, share: 0.8, gross_share: 1}
    verdict: mismatch
    symptoms: inf
    share: 0.4
    gross_share: 0.4
    versions: {ai-edge-litert: "==2.4.*"}
    input: "100"
    got: "inf"
    right: "100"

  - name: litert-gpu-log-sum-exp-negative
    cause: reduce_logsumexp goes wrong on a row of very negative values.
    checks: reduce_log_sum_exp/{long,one-term,rows,two-axes}.{huge,large,masked-negative,negative}/{float16,float32}/litert-gpu
    verdict: fallback
    symptoms: nan
    share: 1
    gross_share: 1
    versions: {ai-edge-litert: "==2.4.*"}
    input: "[[-200, -200]]"
    got: "NaN"
    right: "-199.3"

  - name: litert-gpu-one-pass-variance
    cause: The fused layer norm takes the variance in one pass, which cancels when the mean is large.
    checks: decomposed_layer_norm/pattern.offset/float32/litert-gpu
    verdict: mismatch
    symptoms: value
    at_most: 400
    share: 1
    gross_share: 0.06
    versions: {ai-edge-litert: "==2.4.*"}
    input: two rows of four values near 1000
    got: "-0.7083 for one"
    right: "-0.7008"

  - name: litert-gpu-half-sums-overflow
    cause: Partial sums and squares are held in float16, and leave its range where the result does not.
    checks:
      - rms_norm/one.subnormal/float16/litert-gpu
      - checks:
          - "group_norm/two-groups.large/float16/litert-gpu"
          - "instance_norm/audio.large/float16/litert-gpu"
        at_most: 20
        share: 1
        gross_share: 0.8
      - {checks: "layer_norm/{hidden,long}.large/float16/litert-gpu", patterns: fault, at_most: 50, share: 1, gross_share: 0.6}
      - {checks: "layer_norm/hidden.subnormal/float16/litert-gpu", symptoms: [inf, nan], share: 1, gross_share: 1, at_most: 1}
      - checks:
          - "group_norm/three-groups.large/float16/litert-gpu"
          - "instance_norm/image.large/float16/litert-gpu"
          - "layer_norm/rows.large/float16/litert-gpu"
        symptoms: [inf, nan, value]
        at_most: 3e8
        share: 1
        gross_share: 1
      - {checks: "rms_norm/{hidden,one,rows}.large/float16/litert-gpu", patterns: zeros, at_most: 700, share: 1, gross_share: 1}
      - {checks: "add_rms_norm/rows.residual-large/float16/litert-gpu", patterns: [fault, narrowed, none, zeros], at_most: 100, share: 1, gross_share: 1}
    verdict: mismatch
    symptoms: value
    at_most: 5
    share: 0.4
    gross_share: 0.02
    versions: {ai-edge-litert: "==2.4.*"}
    input: layer norm of float16 [300, -300]
    got: "[0, 0]"
    right: "[1, -1]"

  - name: litert-gpu-gelu-float16
    cause: The erf gelu is less exact in float16 than its steps explain.
    checks:
      - gelu/{erf-12x12x96x96,erf-3x347,erf-every-value}.*/float16/litert-gpu
      - gelu/{erf-many-rows.normal,erf-tiles.normal,erf-whole-tiles.normal}/float16/litert-gpu
    verdict: mismatch
    symptoms: value
    at_most: 5
    share: 0.06
    gross_share: 0.02
    versions: {ai-edge-litert: "==2.4.*"}
    input: float16 -2.5
    got: "-0.01587"
    right: "-0.01552"

  - name: litert-gpu-drops-cast-pair
    cause: A cast to a narrower type and back is left out.
    checks:
      - cast_pair/through-float16.subnormal/float32/litert-gpu
      - {checks: "cast_pair/through-float16.zeros/float32/litert-gpu", at_most: 3e35, share: 0.5}
      - {checks: "cast_pair/through-float16.*/float32/litert-gpu", at_most: 2e39, share: 1}
      - {checks: "cast_pair/{through-float16,through-int8}.{huge,near-steps,past-2e24}/{float32,int32}/litert-gpu", patterns: [attribute, fault, input-unchanged], at_most: 5e76, share: 1, gross_share: 1}
      - {checks: "cast_pair/tiles.normal/float32/litert-gpu", at_most: 1.7e+35, share: 1}
    verdict: mismatch
    symptoms: value
    at_most: 30
    share: 0.2
    gross_share: 0.02
    versions: {ai-edge-litert: "==2.4.*"}
    input: "2049 to float16 and back"
    got: "2049"
    right: "2048"

  - name: litert-gpu-integer-casts-saturate
    cause: Casts between integers saturate, where TensorFlow wraps.
    checks:
      - cast/{to-int8,to-uint8}.{full-range,multiples-of-256,small}/{int32,int8}/litert-gpu
      - {checks: "cast/to-int8.past-2e24/int32/litert-gpu", at_most: 400, gross_share: 1}
      - {checks: "cast/to-int8.full-range/uint8/litert-gpu", patterns: fault, share: 0.8, gross_share: 0.8}
      - {checks: "cast/to-uint8.past-2e24/int32/litert-gpu", patterns: constant, gross_share: 0.8}
    verdict: mismatch
    symptoms: value
    at_most: 800
    share: 1
    gross_share: 0.3
    versions: {ai-edge-litert: "==2.4.*"}
    gpu: "llvmpipe*"
    input: int32 261 to int8
    got: "127"
    right: "5"

  - name: litert-gpu-bfloat16-buffer
    cause: A cast to bfloat16 is compiled for the GPU, which has no buffer for its result.
    checks: cast/to-bfloat16.*/{float16,float32}/litert-gpu
    verdict: error
    message: Failed to create custom tensor buffer
    versions: {ai-edge-litert: "==2.4.*"}
    input: any cast to bfloat16
    got: an error
    right: the values

  - name: litert-gpu-conv-transpose-same
    cause: With SAME padding, a transposed convolution is shifted by a pixel.
    checks:
      - conv_transpose/same.tiny/float32/litert-gpu
      - {checks: "conv_transpose/same.{cancelling,normal,offset,wide}/float32/litert-gpu", patterns: attribute, at_most: 6e8, gross_share: 0.99}
      - {checks: "conv_transpose/same.{inf,minus-inf,nan}/float32/litert-gpu", symptoms: [inf, nan, value], patterns: attribute, at_most: 2e7, gross_share: 0.89}
    verdict: mismatch
    symptoms: value
    at_most: 300000
    share: 1
    gross_share: 0.02
    versions: {ai-edge-litert: "==2.4.*"}
    input: one pixel, a kernel of 2 by 3 and strides of 2
    got: the second and third taps
    right: the first and second

  - name: litert-gpu-floor-mod-by-division
    cause: floormod is a - b * floor(a / b), which loses every digit once a / b is large.
    checks:
      - mod/floor-of-floats.{large,normal,subnormal,zeros}/{float16,float32}/litert-gpu
      - {checks: "mod/floor-of-floats.{huge,wide}/float32/litert-gpu", at_most: 5e17, share: 0.8, gross_share: 0.4}
      - {checks: "mod/floor-of-floats.huge/float16/litert-gpu", symptoms: [inf, value], share: 0.5, gross_share: 0.04}
      - {checks: "mod/floor-of-floats.wide/float16/litert-gpu", symptoms: [inf, value], at_most: 70000, share: 0.6, gross_share: 0.3}
    verdict: mismatch
    symptoms: value
    at_most: 4000
    share: 0.4
    gross_share: 0.02
    versions: {ai-edge-litert: "==2.4.*"}
    input: "1e8 and 3"
    got: "0"
    right: "1"

  - name: litert-gpu-integer-pad-crash
    cause: Compiling a pad of integers of rank 4 kills the process.
    checks: pad/constant.{full-range,past-2e24,small}/{int32,uint8}/litert-gpu
    verdict: crash
    versions: {ai-edge-litert: "==2.4.*"}
    input: int32 [[[[5]]]], padded with 3
    got: a segmentation fault
    right: the padded tensor

  - name: litert-gpu-nms-unbounded-output
    cause: NMS falls back to the CPU, where max_output_size 2^31 - 1 makes it allocate gigabytes.
    checks: nms/no-limit/float32/litert-gpu
    verdict: crash
    versions: {ai-edge-litert: "==2.4.*"}
    input: six boxes, max_output_size 2147483647
    got: out of memory
    right: "[3, 0, 5]"

  - name: litert-gpu-scatter-by-arithmetic
    cause: Scatters become arithmetic with a mask, so a NaN or an infinity that is overwritten stays as NaN.
    checks: scatter_nd/replace.{inf,minus-inf,nan}/{float16,float32}/litert-gpu
    verdict: fallback
    symptoms: nan
    share: 0.04
    gross_share: 0.04
    versions: {ai-edge-litert: "==2.4.*"}
    input: "[[inf, 1], [2, 3]], with the first row set to [5, 6]"
    got: "[[nan, 6], [2, 3]]"
    right: "[[5, 6], [2, 3]]"

  - name: litert-gpu-select-without-a-batch
    cause: The shader for a select with a constant condition does not compile when the values have four axes and a batch of 1.
    checks:
      - attention/{late-positions,more-keys,tiles}.normal/{float16,float32}/litert-gpu
      - attention_kv_cache/tiles.normal/{float16,float32}/litert-gpu
      - "soft_capped_attention/tiles.*/float32/litert-gpu"
    verdict: error
    message: Failed to modify graph with delegate
    versions: {ai-edge-litert: "==2.4.*"}
    input: causal attention of [1, 1, 2, 1]
    got: "an error: Unable to parse bc coord for BATCH axis"
    right: its result

  - name: litert-gpu-wide-split
    cause: Building a split of a wide last axis takes gigabytes.
    checks: swiglu/past-a-block.normal/{float16,float32}/litert-gpu
    verdict: crash
    message: ran out of memory
    versions: {ai-edge-litert: "==2.4.*"}
    input: SwiGLU of [3, 28672]
    got: over 2 GB
    right: a build in the memory that its tensors need

  - name: litert-gpu-no-kernel
    cause: The accelerator has no kernel for these ops, variants or dtypes, or for a step of theirs.
    checks:
      - "{add,cast_pair,clip,max,min,mod,mul,neg,pad,reduce_max,reduce_min,reduce_sum,relu,sub}/*/int64/litert-gpu"
      - algebra/{minus-itself,over-itself}{,.*}/float32/litert-gpu
      - "{arg_max,arg_min,beam_search_step,gru,log_softmax,lstm,rotary_embedding}/*/*/litert-gpu"
      - cast/to-int64{,.*}/{float32,int32}/litert-gpu
      - cast/{to-bool,to-float16,to-float32,to-int32}{,.*}/int64/litert-gpu
      - cum_sum/*/{int32,int64}/litert-gpu
      - gather/scalar{,.*}/float32/litert-gpu
      - gather/embedding{,.*}/{float16,float32,int32,int64,int8,uint8}/litert-gpu
      - layer_norm/one{,.*}/{float16,float32}/litert-gpu
      - matmul/broadcast{,.*}/{float16,float32}/litert-gpu
      - nms/{all,any-overlap,best-five,empty,many,one,six-boxes}{,.*}/{float16,float32}/litert-gpu
      - pow/*/int32/litert-gpu
      - reduce_log_sum_exp/*/{float16,float32}/litert-gpu
      - scatter_nd/*/{float16,float32,int32,int64}/litert-gpu
      - top_k/*/{int32,int64,int8}/litert-gpu
      - where/3x347{,.*}/int64/litert-gpu
      - where/broadcast{,.*}/{float32,int64}/litert-gpu
      - gather/tiles.normal/{float16,float32}/litert-gpu
      - nms/tiles.clustered/{float16,float32}/litert-gpu
      - "{cross_entropy,embedding,paged_attention}/*/{float16,float32}/litert-gpu"
      - {checks: "int4_matmul/*/float16/litert-gpu", at_most: 0.4}
      - {checks: "int4_matmul/*/float32/litert-gpu", at_most: 0.9}
    verdict: fallback
    versions: {ai-edge-litert: "==2.4.*"}
    input: log_softmax of any tensor
    got: the CPU ran it
    right: the GPU

  - name: onnxruntime-arm-erf-float16
    cause: The float16 erf is off by 7% near zero, and both forms of gelu lose their left tail.
    checks:
      - decomposed_gelu/erf.{broad,nan,normal,tiny}/float16/onnxruntime{,:optimizer=off}
      - erf/3x347.{minus-inf,nan,ties}/float16/onnxruntime{,:optimizer=off}
      - gelu/{erf-3x347,tanh-3x347}.*/float16/onnxruntime{,:optimizer=off}
      - {checks: "erf/3x347.{inf,minus-inf,nan,normal,wide,zeros}/float16/onnxruntime{,:optimizer=off}", at_most: 50, share: 1, gross_share: 0.2}
      - {checks: "erf/3x347.{subnormal,tiny}/float16/onnxruntime{,:optimizer=off}", at_most: 50, share: 1, gross_share: 1}
    verdict: mismatch
    symptoms: value
    at_most: 40
    share: 0.5
    gross_share: 0.03
    versions: {onnxruntime: "==1.32.*"}
    cpu_has: asimdhp
    input: erf of eight times 0.0615, and the tanh gelu of -3.1
    got: "0.0741, and 0"
    right: "0.0693, and -0.0026"

  - name: onnxruntime-arm-max-pool-minus-infinity
    cause: The float16 MaxPool starts from the lowest finite value.
    checks: max_pool/padded.only-minus-inf/float16/onnxruntime{,:optimizer=off}
    verdict: mismatch
    symptoms: lost-inf
    share: 1
    gross_share: 0
    versions: {onnxruntime: "==1.32.*"}
    cpu_has: asimdhp
    input: "-inf"
    got: "-65504"
    right: "-inf"

  - name: onnxruntime-arm-reciprocal-sign
    cause: Reciprocal of a tiny negative number is plus infinity.
    checks: reciprocal/3x347.subnormal/float32/onnxruntime{,:optimizer=off}
    verdict: mismatch
    symptoms: lost-inf
    share: 1
    gross_share: 0.91
    versions: {onnxruntime: "==1.32.*"}
    cpu_has: aarch64
    input: four times -1e-40
    got: "inf"
    right: "-inf"

  - name: litert-arm-sine-range
    cause: XNNPACK's float16 sine and cosine break down on large arguments.
    checks:
      - cos/3x347.large/float16/litert
      - {checks: "{cos,sin}/3x347.{huge,large}/float16/litert", symptoms: [inf, value], at_most: 3e8}
    verdict: mismatch
    symptoms: value
    at_most: 2e8
    share: 1
    gross_share: 0.9
    versions: {ai-edge-litert: "==2.4.*"}
    cpu_has: asimdhp
    input: sin of 30000
    got: "359"
    right: "-0.803"

  - name: litert-arm-exp-overflows-early
    cause: XNNPACK's float16 exp overflows at 11, and float16 holds it up to 11.09.
    checks: exp/3x347.wide/float16/litert
    verdict: mismatch
    symptoms: [inf, value]
    at_most: 6
    share: 0.03
    gross_share: 0.02
    versions: {ai-edge-litert: "==2.4.*"}
    cpu_has: asimdhp
    input: "11"
    got: "inf"
    right: "59872"
