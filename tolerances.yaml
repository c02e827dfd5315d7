# An element passes if  |got - exact| <= atol + rtol * (|exact| + stored) + stol * scale.
# docs/numerics.md explains the rule. A failure is never cured by loosening a number: find its cause.

dtypes:
  # atol: results below the smallest normal number may be flushed; float16 keeps its subnormals, so one of those.
  # rtol: one ulp of the dtype.
  # stol: 16 ulps of the type that sums are accumulated in, which is float32 for the half types.
  float32:  {atol: 1.2e-38, rtol: 1.2e-7, stol: 1.9e-6}
  float16:  {atol: 6.0e-8, rtol: 9.8e-4, stol: 1.9e-6}
  bfloat16: {atol: 1.2e-38, rtol: 7.82e-3, stol: 1.9e-6}
  float64:  {atol: 2.3e-308, rtol: 2.3e-16, stol: 3.6e-15}
  # One step is a step of the output's grid plus what a step of every input and weight does to it. Rounding to the
  # nearest costs up to half of that, and fixed-point rescaling and look-up tables cost the rest.
  qint8:    {steps: 2}
  qint16:   {steps: 2}
  float8:   {steps: 2}

# How a device departs from IEEE 754 with sums in float32. A backend names its own; docs/arithmetic.md explains the keys.
# An entry holds only what its source states. An approximation that no source states is a finding.
arithmetic:
  ieee: {}
  flush-to-zero:
    source: >-
      TensorFlow and XNNPACK set the CPU's flush-to-zero and denormals-are-zero modes, and Triton compiles libdevice with
      enable_reflect_ftz. These act on float32 and wider registers, in which a float16 subnormal is a normal number.
    float32: {subnormals: flushed}
    float64: {subnormals: flushed}
    bfloat16: {subnormals: flushed}
  tf32:
    source: PyTorch's notes on numerical accuracy, and kTF32 in NvInfer.h. Tensor cores read 10 bits of each mantissa.
    float32: {multiplies_in: tf32}
  reduced-sums:
    source: >-
      PyTorch's notes on numerical accuracy, and HalfGemmOptions in ONNX Runtime. cuBLAS adds up in float32, and may round
      a few partial sums of a split product to the half type.
    float16: {sums_in: {products: float16}, sum_ulps: 4}
    bfloat16: {sums_in: {products: bfloat16}, sum_ulps: 4}
  half-sums:
    source: >-
      TensorRT's developer guide, "Control of Computational Precision". A matrix product's accumulator is chosen by speed,
      and only the range of the inputs' type is guaranteed.
    float16: {sums_in: {products: float16}}
  ampere:
    source: >-
      Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor Cores", for the A100 and, in float8, for Ada. The PTX ISA,
      "Floating Point Instructions", for ex2.approx, div.full, rsqrt.approx, lg2.approx, sin.approx and cos.approx.
    tensor_cores:
      half: {block: 8, bits: 24}
      tf32: {block: 4, bits: 24}
      float8: {block: 16, bits: 13, moved_every: 128}
    float32: &ptx-float32
      functions:
        exp: {ulps: 2, ulps_per_unit: 0.5}  # ex2 of a rounded product
        div: {ulps: 2}
        sqrt: {ulps: 1.1}
        log: {absolute: 1.66e-7, within: [0.5, 2]}
        sin: [{absolute: 6.75e-7, within: [-6.2832, 6.2832]}, {ulps: 0}]  # further out, a kernel must reduce x itself
        cos: [{absolute: 6.75e-7, within: [-6.2832, 6.2832]}, {ulps: 0}]
  hopper:
    source: The same, for the H100.
    tensor_cores:
      half: {block: 16, bits: 25}
      tf32: {block: 8, bits: 25}
      float8: {block: 32, bits: 13, moved_every: 128}
    float32: *ptx-float32
  blackwell:
    source: The same, for the B200.
    tensor_cores:
      half: {block: 16, bits: 25}
      tf32: {block: 8, bits: 25}
      float8: {block: 32, bits: 25}
    float32: *ptx-float32
  float8-factors:
    source: A user's word that a product runs on the GPU's float8 tensor cores, where no tensor's dtype shows that.
    factors: float8
  float8-sums:
    source: >-
      cuBLAS's fast accumulation, and torch's use_fast_accum. On Ada and Hopper, the sum of a float8 product stays in the
      tensor core, which keeps 13 bits of it.
    tensor_cores:
      float8: {block: 16, bits: 13}
  fast-tanh:
    source: The PTX ISA, on tanh.approx.f32. Its relative error is 2^-11, which is enough to hide one GELU for the other.
    float32: {functions: {tanh: {ulps: 4096}}}
    float16: {functions: {tanh: {ulps: 0.5}}}
    bfloat16: {functions: {tanh: {ulps: 0.0625}}}
  half-steps:
    source: torch's eager mode, in which each op of a formula rounds its result to the tensors' type.
    float16: {computes_in: float16}
    bfloat16: {computes_in: bfloat16}
  qnn-htp:
    source: >-
      Qualcomm's QNN HTP backend guide, "QNN HTP Precision": float32 inputs are converted to float16, and the graph runs in
      float16 math. The Hexagon HVX reference, "HVX floating point": before V79 its format is not IEEE 754, and its
      comparisons did not detect NaN.
    computes_in: float16
    sums_in: {reductions: float16}
    special_values: none
  wgsl:
    source: The WGSL specification, "Differences from IEEE-754" and "Floating Point Accuracy".
    casts: up-or-down
    subnormals: flushed
    special_values: none
    functions:
      div: {ulps: 2.5}
      sqrt: {ulps: 4.5}  # 1 / inverseSqrt(x)
      acosh: formula
      asinh: formula
      atanh: formula
      pow: formula
    float32:
      functions:
        exp: {ulps: 3, ulps_per_unit: 2}
        log: [{absolute: 4.77e-7, within: [0.5, 2]}, {ulps: 3}]
        sin: {absolute: 4.88e-4, within: [-3.1416, 3.1416]}
        cos: {absolute: 4.88e-4, within: [-3.1416, 3.1416]}
        tanh: {absolute: 1.0e-5}
    float16:
      computes_in: float16
      functions:
        exp: {ulps: 1, ulps_per_unit: 2}
        log: [{absolute: 7.81e-3, within: [0.5, 2]}, {ulps: 3}]
        sin: {absolute: 7.81e-3, within: [-3.1416, 3.1416]}
        cos: {absolute: 7.81e-3, within: [-3.1416, 3.1416]}
        tanh: {absolute: 9.8e-4, ulps: 2.5}  # sinh(x) / cosh(x), in which two exponentials near 1 cancel
  onnxruntime-webgpu:
    source: >-
      The provider's shaders. Those of products and reductions add up in the output's type, and those of the norms in f32.
    float16: {sums_in: {products: float16, reductions: float16}}
  litert-gpu:
    source: ML Drift's precision.h. Under F16, all data and all math are float16.
    float16: {sums_in: float16}
  litert-gpu-float16:
    source: The same, for a float32 graph that runs under F16, with the accuracies that WGSL gives for f16.
    float32:
      computes_in: float16
      sums_in: float16
      functions:
        exp: {ulps: 1, ulps_per_unit: 2}
        log: [{absolute: 7.81e-3, within: [0.5, 2]}, {ulps: 3}]
        sin: {absolute: 7.81e-3, within: [-3.1416, 3.1416]}
        cos: {absolute: 7.81e-3, within: [-3.1416, 3.1416]}
        tanh: {absolute: 9.8e-4, ulps: 2.5}
  mlas-arm:
    source: ONNX Runtime's MLAS, whose NEON half-precision kernels compute and add up in float16 registers.
    float16: {computes_in: float16, sums_in: {products: float16}}
  xnnpack-arm:
    source: >-
      XNNPACK's neonfp16arith kernels, which compute and add up in float16 registers, under an FPCR with FZ16 set.
    float16: {computes_in: float16, sums_in: {products: float16}, subnormals: flushed}
  xnnpack-float16:
    source: xnnpack.h, on XNN_FLAG_FORCE_FP16_INFERENCE. Its float16 operators compute in IEEE float16, emulated on x86.
    float16: {computes_in: float16}
  tosa:
    source: >-
      The TOSA specification 1.0.2. "Operator sequence precision requirement": each operator's result is rounded to its
      output type. TANH, "Precision Requirements": its error may be half an ulp of 1.
    float32: {functions: {tanh: {absolute: 5.96e-8}}}
    float16: {computes_in: float16, functions: {tanh: {absolute: 4.88e-4}}}
    bfloat16: {computes_in: bfloat16, functions: {tanh: {absolute: 3.9e-3}}}

devices:
  step_ulps: 1                 # The steps of one op in a half type cost this many ulps of its scale together.
  sum_ulps: 16                 # A sum in a half type costs this many ulps of its scale, as one in float32 does by stol.

# opdiff model. A node with a reference of its own is judged as that op is; these numbers are for the rest.
models:
  rounding: 0.3                # One rounding's standard deviation, in ulps. A uniform error has 0.29.
  summing: 0.0625              # That of a sum's error, as a share of stol * scale.
  quantizer_steps: 0.5         # An integer kernel rescales in fixed point, which moves a value by up to this many steps.
  float_quantizer_steps: 0.03  # The same after a float kernel, whose rounding tips only values very near a border.
  runs: 3                      # The float64 runs with random roundings from which a spread is estimated.
  most_runs: 16                # Before a near miss is blamed, there are this many,
  gain: 3                      # the later ones with this many times the noise, to find the decisions that can tip.
  near_miss: 0.25              # A mismatch is a near miss if at most this share of its elements fails, or if it has few.
  spreads: 8                   # An element may be off by this many spreads,
  largest_deviations: 1.5      # or by this many times the most that one of the later runs moved it.
  rms_spreads: 3               # Where that would let zeros pass, the root mean square error may be this many.
  control_spreads: 2           # A spread is at least the rounded run's error divided by this.
  fusion_ulps: 16              # A node that is right alone and this far off in the graph is run with its ancestors.
  repeats: 300                 # The untouched model runs up to this many times,
  repeat_seconds: 1            # within this time,
  race_repeats: 5000           # and longer if a node adds several terms into one place.
  race_seconds: 10
  slight_error: 1.0e-4         # Up to this share of a tensor's largest value, an op's known issue excuses its node.
  change_rtol: 3.0e-7          # Two graphs may differ by two roundings of an attribute, which is always float32.
  compensation: 30             # A difference of this many allowances is no finding if later nodes make up for it.
  quantization_loss: 0.5       # A quantized tensor that is off by more than this share of its size is wrong at any step.
  max_error: 0.1               # A quantized model's outputs may be this far from its original's, relative to their size.
  other_size: 4                # Channels that are this many times smaller than all larger ones are held to that by themselves,
  other_size_chance: 0.01      # if chance would set them apart less often than this. Below its square they can fail.
  least_probability: 0.01      # A class of a softmax or a sigmoid that is typically rarer than this may be rounded to 0.
  likely_probability: 0.25     # Wherever a class is this likely, however rarely,
  likely_keeps: 0.1            # it must keep this share of its probability on average.
  least_bias: 1.0e-3           # A bias below this share of its layer's largest result may be rounded to 0.
  bias_shows: 0.25             # A changed bias counts if this share of the change shows on the real inputs.
  weight_steps: 1              # Each of its weights may be this many steps from the original's.
  little_of_its_range: 0.25    # A quantizer whose inputs span less than this share of its grid is listed.
  smallest_clamp: 1.0e+4       # Converters to float16 replace a constant that it cannot hold by one at least this large.
  stored_atol: 1.0e-7          # What ONNX's test runner allows for the outputs that are stored with a model.
  stored_rtol: 1.0e-3
  few_clipped: 0.01            # Generated inputs are beyond the calibrated range if a quantizer clips more than this share.
  table_steps: 1.5             # A quantized table's row may be this many steps from a straight line through its original.

# opdiff.check against a torch reference, and a case whose reference gives no scale. docs/kernels.md has the method.
# The first four are also the noise of a torch model's nodes that have no written scale.
kernels:
  rounding: 0.3                # The standard deviation of keeping a value in a dtype, in its ulps. A uniform error has 0.29.
  computing: 0.5               # That of a call's operands and result, in ulps of float32,
  summing: 0.125               # plus this times the root of the number of terms that it adds up.
  approximating: 2             # That of a function such as exp or erf, in ulps of float32.
  runs: 4                      # The float64 runs with random roundings from which a spread is estimated.
  most_runs: 32                # They are doubled up to this many before a near miss is blamed.
  gain: 3                      # They have this many times the noise, to find the decisions that can tip.
  spreads: 8                   # An element may be off by this many spreads,
  largest_deviations: 1.1      # or by this many times the most that a run moved it.
  rms_spreads: 2               # The root mean square of all the errors may be this many.
  control_spreads: 1.5         # A spread is at least the rounded run's error divided by this.
  fewest_calls: 5              # For a small output that is the median over at least this many inputs.
  bias_ulps: 0.25              # In a half type, the mean signed error may be this many ulps. Truncation has 0.5.
  bias_errors: 5               # It is blamed only if it is this many standard errors beyond that.
  gradient_rtol: 1.0e-4        # How far a reference's own gradient may be from its finite differences,
  gradient_atol: 1.0e-8        # plus this share of the outputs' size, for float64's own rounding.
  kink_margin: 10              # At a kink it may be off by this many times the difference of the two sides' slopes. A gradient by differences gets this many rtols.
  fewest_values: 256           # Bias and the root mean square are read from an output of at least this many values.
  fewest_rows: 16              # Bias also needs this many rows, since the values of one may share an error.
  near_miss: 0.05              # A mismatch is a near miss if at most this share of its values fails.
  most_weight_error: 0.01      # The most that attention's weights are taken to be off when a backward pass computes them again.

# opdiff generate: how many times an honest run's error the logits may be off, at one step and on average.
generation:
  half_step: 6                 # In a half type, both runs' errors are mostly the same roundings of tensors.
  half_mean: 2.5
  float32_step: 32             # In float32 they are mostly inside sums, which each library orders in its own way.
  float32_mean: 16
  experts_step: 1.0e+4         # Rounding can choose another expert, so in a half type one step shows only overflows.
  experts_gross: 0.5           # But no four steps in a row may be off by this share of the spread of their logits.
  margins: 4                   # Rounding may overturn a margin of this many times its expected noise.
  pixels_rtol: 1.0e-6          # How far two sides' preprocessed images may differ, as a share of the largest value.
  quantization_kl: 0.1         # What quantized weights may cost: the mean KL divergence from the original, in nats.
  weight_error: 5              # A tensor with n bits a weight may be off by this many times 2^-n of its size,
  weight_row_error: 12         # and one of its rows by this many.
  weight_scale: 0.01           # A tensor may be scaled by this share, beyond what its quantization shrinks it by.
  rope_gain: 1.25              # Another rope base is to blame if it makes a typical step's error this many times smaller.

# assert_close and opdiff compare, which do not know the op and so guess the scale.
unknown_op:
  quantile: 0.75               # The scale is the value itself, or this quantile of the tensor's magnitudes,
  largest_scale: 4             # up to this.
  largest_ordinary: 256        # Values from here up, such as a mask's, have no part in that quantile.
  small_share: 1.0e-3          # A rounding of larger neighbours may cost a group of smaller values up to this share of its size.
  chance: 1.0e-5               # Values are a group of their own if chance would set them apart less often than this.
  bulk: 0.25                   # A tensor has no typical value unless this share of its values is near one.
  floors: 20                   # A tensor whose small elements show the noise of a sum may be off by this many times that,
  sum_ulps: 256                # up to this many ulps of a typical value of its group in its row,
  half_sum_ulps: 4             # or this many in a half type,
  run_share: 0.03              # and this share of the most that the terms of its 16 neighbours can be.
  unseen_noise: 2.4e-6         # A half type's other values need not show a sum's noise up to this share of that quantile, or of 1.
  typical_ulps: 6              # The median error of the larger values may be this many ulps.
  gross_error: 0.25            # In a run or a channel, at least this share of the values must be within this share of themselves.
  printed_rtol: 1.0e-5         # Text can pass a tensor if its last digit is at most this share of a typical value.
  least_in_floor: 0.0625       # Values below this share of their terms have no say in the noise, so that garbage cannot raise it.
  noisier_share: 0.1           # The noise is the error that this share of the other small values exceeds.
  most_correlation: 0.1        # Errors are no noise if those of similar values are correlated by more than this,
  correlation_errors: 3        # plus this many standard errors.
  larger_noise: 1.5            # The noise in a sum's larger values may be this many times that in its smallest,
  smallest_share: 0.1          # which are this share of all.
  shortest_run: 8              # A run or a channel of lost values counts from this length on.
  fewest_elements: 16          # A sum's noise, and a row's own size of terms, are read from at least this many values.
  spread_per_quartile: 3       # A row's terms are this many times the lower quartile of its magnitudes, as for normal values,
  largest_in_spreads: 3        # or a typical row's, as far as its largest value is this many times that.
  least_gap: 4                 # Values are cut off from their row only below a gap of this factor,
  least_fall: 8                # and from their tensor where values get this many times rarer.
  cancelling_share: 0.125      # A zero may be a sum that cancels if its row has other values below this share of their terms.
  term_margin: 4               # The terms of a run or a channel are at most this many times its largest value.
  shortest_channel: 8          # A channel bounds its terms from this length on.
  tipping_from: 0.015625       # A half type's tipped roundings measure the noise in the values from this share of their terms
  tipping_up_to: 0.5           # up to this one. Larger values may have saturated, as those of a tanh do.
  longest_sum: 16384           # On tensor cores a tensor may be too near zero by what their cuts cost a sum of this many terms.
  cut_variation: 0.5           # Each value's cut may differ from the typical one by this share,
  cut_scatter: 5               # and by this many times the cut of the range of its row's middle half.
  least_cut_noise: 0.2         # Errors are no cuts unless they scatter by this share of that,
  least_cut_walk: 0.1          # and by this share of the root of the cut times float32's eps, as so many single cuts do.

# Later entries win. op, backend and dtype each take a name, a list or a glob, and format a name or a list.
overrides:
  - op: [abs, cast, cast_pair, clip, embedding, floor, gather, hardmax, max, max_pool, min, neg, pad, reduce_max,
         reduce_min, relu, round, top_k, where]
    rtol: 0
    reason: Tighter. These ops choose or round values and compute none, so one answer is right and a neighbour is not.

  - op: &attentions [attention, attention_kv_cache, paged_attention, sliding_window_attention, soft_capped_attention,
                     varlen_attention]
    format: onnx
    dtype: float16
    stol: 9.8e-4
    reason: ONNX defines Attention's scale, scores and softmax in the input's type.
  - op: *attentions
    backend: [onnxruntime-qnn, onnxruntime-webgpu]
    dtype: float16
    stol: 1.9e-6
    reason: Tighter. Their arithmetic already allows for those steps.
  - op: *attentions
    backend: openvino
    dtype: bfloat16
    stol: 2.0e-3
    reason: OpenVINO rounds Attention's scale to bfloat16, as ONNX's definition does, and runs the rest in float32.
  - op: attention
    format: onnx
    dtype: float64
    stol: 1.2e-7
    reason: ONNX defines Attention's scale, and its square root, in float32.

  - op: &stepwise [acosh, asinh, atanh, decomposed_gelu, elu, gelu, log_softmax, reduce_log_sum_exp, sigmoid, silu,
                   softmax, softplus, swiglu]
    format: tensorflow
    dtype: float16
    stol: 9.8e-4
    reason: TensorFlow makes these ops of several steps and rounds each to float16; XLA and LiteRT inherit the steps.
  - op: *stepwise
    format: tensorflow
    dtype: bfloat16
    stol: 7.8e-3
    reason: The same steps, each rounded to bfloat16.
  - op: *stepwise
    backend: litert-gpu
    dtype: float16
    stol: 1.9e-6
    reason: Tighter. It converts a float32 graph, and its arithmetic already allows for its own steps.
  - op: softmax
    backend: litert
    dtype: float16
    atol: 6.2e-5
    reason: XNNPACK's float16 exp returns 0 below the smallest normal float16.

  - op: [batch_norm, batch_normalization]
    backend: openvino
    dtype: float16
    stol: 3.9e-3
    reason: OpenVINO folds the statistics into one gain and one shift, and computes those in the model's type.
  - op: [batch_norm, batch_normalization]
    backend: openvino
    dtype: bfloat16
    stol: 3.1e-2
    reason: The same folding, in bfloat16.

  - op: [gelu, softmax]
    backend: litert
    dtype: qint16
    steps: 16
    reason: LiteRT's 16-bit kernels interpolate in a table of 513 entries, and softmax's grid is fixed to [0, 1].

  # These follow from the formats and the vendors' source; none has been measured on a GPU.
  - op: gelu
    backend: tensorrt-llm
    dtype: float16
    stol: 9.8e-4
    reason: Its functional gelu is the tanh formula, step by step in the input's type.
  - op: gelu
    backend: tensorrt-llm
    dtype: bfloat16
    stol: 7.8e-3
    reason: The same steps, in bfloat16.
