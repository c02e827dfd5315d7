"""Runs test_cuda.py without a GPU, on a device that has CUDA's rules and none of its numerics."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent
STAND_IN = HERE / "cuda_stand_in"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="the stand-in needs g++")
@pytest.mark.skipif(torch.version.cuda is not None, reason="the stand-in needs a build of torch without CUDA")
def test_the_tests_for_a_gpu_pass_on_the_stand_in(tmp_path):
    installed, library = Path(torch.__file__).parent, tmp_path / "device.so"
    paths = [f"-I{installed}/include", f"-L{installed}/lib", f"-Wl,-rpath,{installed}/lib"]
    build = ["g++", "-std=c++20", "-shared", "-fPIC", STAND_IN / "device.cpp", "-o", library]
    subprocess.run([*build, *paths, "-ltorch_cpu", "-lc10"], check=True)
    environment = {**os.environ, "CUDA_STAND_IN": str(library), "PYTHONPATH": str(STAND_IN)}
    command = [sys.executable, "-m", "pytest", "--noconftest", "-p", "no:cacheprovider", HERE / "test_cuda.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed" in done.stdout, "every test was skipped"
