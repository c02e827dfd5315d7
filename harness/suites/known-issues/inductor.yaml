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
    checks: "nn.functional.max_pool1d/opinfo-*.minus-inf/float32/inductor"
    verdict: mismatch
    symptoms: value
    share: 0.5
    versions: {torch: "==2.13.*"}
    input: "[-inf, 1], with a window of 2 and a padding of 1"
    got: "the indices [-1, 1]"
    right: "[0, 1]"

  - name: inductor-split-by-a-tensor
    cause: tensor_split does not compile where a tensor holds its sections.
    checks: "tensor_split/opinfo-1.*/float32/inductor"
    verdict: error
    message: "GuardOnDataDependentSymNode"
    versions: {torch: "==2.13.*"}
    input: tensor_split(x, tensor(2))
    got: "an error: GuardOnDataDependentSymNode"
    right: two parts

  - name: inductor-expm1-cancels
    cause: The vector expm1 is exp(x) - 1, which cancels near zero.
    checks: "expm1/opinfo-*/float32/inductor"
    verdict: mismatch
    symptoms: value
    at_most: 1000
    versions: {torch: "==2.13.*"}
    input: sixteen times 1e-8
    got: "0"
    right: "1e-8"
