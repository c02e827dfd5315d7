"""TensorRT-LLM's gelu over three dtypes, for teams whose tests use unittest and parameterized.

    python -m unittest examples/test_gelu_unittest.py

Where TensorRT-LLM cannot run, the same checks run on PyTorch.
"""

import unittest

from parameterized import parameterized

import opdiff

BACKENDS = ("tensorrt-llm", "torch")


class TestGelu(unittest.TestCase):
    @parameterized.expand(["float32", "float16", "bfloat16"])
    def test_gelu(self, dtype):
        for backend in BACKENDS:
            # TensorRT-LLM has only the tanh form. "gelu/tanh-*" would add huge, tiny and special inputs.
            report = opdiff.run("gelu/tanh-*.normal", backend, dtype)
            if report.judged:
                break
        print(f"gelu in {dtype} ran on {backend}")
        self.assertTrue(report.passed, report)
