"""Inputs depend on the check's id and the seed, and on nothing else."""

import os
import subprocess
import sys

import numpy as np
import pytest

from opdiff import inputs
from opdiff.core import dtypes
from opdiff.ops.problem import Problem
from opdiff.ops.settings import Settings

DIGEST = """
import hashlib, sys
from opdiff.ops.problem import Problem
from opdiff.ops.settings import Settings
checks = Settings(backends=["onnxruntime"], seeds=[int(sys.argv[1])]).select(["attention", "nms"])
drawn = {c.id: Problem(c.case, c.variant, c.dtype).inputs(c.input_class, c.seed) for c in checks[:: int(sys.argv[2])]}
data = b"".join(array.tobytes() for _, tensors in sorted(drawn.items()) for array in tensors.values())
print(hashlib.sha256(data).hexdigest())
assert not {"torch", "tensorflow", "onnxruntime"} & set(sys.modules), "importing a case imported a runtime"
"""


def digest(seed, step, hash_seed):
    environment = {**os.environ, "PYTHONHASHSEED": str(hash_seed)}
    return subprocess.check_output([sys.executable, "-c", DIGEST, str(seed), str(step)], env=environment)


def test_order_and_hash_seed_change_nothing_and_the_seed_does():
    assert digest(0, 1, 1) == digest(0, -1, 2) != digest(1, 1, 1)


def test_every_check_has_its_own_id():
    ids = [check.id for check in Settings(suite="full").select([])]
    assert len(ids) == len(set(ids))
    assert "gelu/erf-12x12x96x96.normal/float32/inductor" in ids
    assert not any(check.id.endswith("inductor") for check in Settings().select([]))


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_classes_hold_what_their_names_promise(dtype):
    case = Settings().catalog.cases["gelu"]
    problem, limits = Problem(case, case.variants[0], dtype), dtypes.limits(dtype)

    def drawn(input_class):
        return dtypes.widen(problem.inputs(input_class, 0)["x"]).ravel()

    assert np.isnan(drawn(inputs.nan)).nonzero()[0].tolist() == [0, 520, 1040]
    assert (drawn(inputs.huge).min(), drawn(inputs.huge).max()) == (-limits.max, limits.max)
    assert 0 < np.abs(drawn(inputs.subnormal)).min() < limits.smallest_normal
    zeros = drawn(inputs.zeros)
    assert set(np.signbit(zeros[zeros == 0])) == {True, False}
