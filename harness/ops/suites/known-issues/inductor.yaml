# Bugs of Inductor that only the borrowed suites find. docs/configuration.md explains the fields.

issues:
  - name: inductor-avg-pool-gradient
    cause: With ceil_mode, the compiled gradient of an average pool divides by the whole window where that overhangs.
    checks: "nn.functional.avg_pool1d/opinfo-*-grad.*/float32/inductor"
    verdict: mismatch
    symptoms: value
    at_most: 1e6
    share: 0.5
    versions: {torch: "==2.13.*"}
    input: "the sum of [1, 2, 3] pooled in windows of 2"
    got: "a gradient of [0.5, 0.5, 0.5]"
    right: "[0.5, 0.5, 1]"

  - name: inductor-max-pool-index
    cause: A window of nothing but minus infinity and padding gets the index of the padding.
    checks: "nn.functional.max_pool1d/opinfo-130.minus-inf/float32/inductor"
    verdict: mismatch
    symptoms: value
    share: 0.5
    versions: {torch: "==2.13.*"}
    input: "[-inf, 1], with a window of 2 and a padding of 1"
    got: "the indices [-1, 1]"
    right: "[0, 1]"

  - name: inductor-floor-divide-infinity
    cause: The compiled floor division of an infinity is not NaN, as it is in eager mode.
    checks: "{div.floor_rounding,floor_divide}/opinfo-*.{inf,minus-inf}/float32/inductor"
    verdict: mismatch
    symptoms: lost-nan
    share: 0.1
    versions: {torch: "==2.13.*"}
    input: inf // 2
    got: "inf"
    right: "nan"

  - name: inductor-numbers-in-tensors
    cause: tensor_split, take, and the gradients of narrow and index_fill do not compile where a tensor holds a number.
    checks:
      - {checks: "index_fill/opinfo-5-grad.*/float32/inductor", message: "PendingUnbackedSymbolNotFound"}
      - "narrow/opinfo-1-grad.*/float32/inductor"
      - "take/opinfo-{2,4}.*/float32/inductor"
      - "tensor_split/opinfo-1.*/float32/inductor"
    verdict: error
    message: "GuardOnDataDependentSymNode"
    versions: {torch: "==2.13.*"}
    input: tensor_split(x, tensor(2))
    got: "an error: GuardOnDataDependentSymNode"
    right: two parts

  - name: inductor-expm1-cancels
    cause: The vector expm1 is exp(x) - 1, which cancels near zero.
    checks:
      - "expm1/opinfo-0-longer.*/float32/inductor"
      - {checks: "expm1/opinfo-0-longer.{tiny,wide}/float32/inductor", at_most: 300, share: 1}
    verdict: mismatch
    symptoms: value
    at_most: 10
    share: 0.1
    versions: {torch: "==2.13.*"}
    input: sixteen times 1e-8
    got: "0"
    right: "1e-8"

  - name: inductor-shapes-from-values
    cause: Some ops whose shape depends on their values are traced with a wrong shape or bound.
    checks:
      - {checks: "combinations/opinfo-15.*/float32/inductor", message: "PendingUnbackedSymbolNotFound"}
      - "masked_select/opinfo-{2,3}.*/float32/inductor"
      - {checks: "unique/opinfo-223.*/float32/inductor", message: "expected size"}
      - {checks: "unique_consecutive/opinfo-115.*/float32/inductor", message: "wrong number of dimensions"}
    verdict: error
    message: "u0 <= "
    versions: {torch: "==2.13.*"}
    input: masked_select of 10 values, under a mask of 10 by 10
    got: "an error: u0 <= 10"
    right: the selected values

  - name: inductor-softshrink-loses-nan
    cause: The compiled softshrink gives 0 for NaN.
    checks: "nn.functional.softshrink/opinfo-*.nan/float32/inductor"
    verdict: mismatch
    symptoms: lost-nan
    share: 0.1
    versions: {torch: "==2.13.*"}
    input: "nan"
    got: "0"
    right: "nan"
