"""The cache changes no result, and never stands in for a backend."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opdiff.core.tensor import Tensor
from opdiff.worker import cache

WORDS = ["run", "relu", "max_pool", "top_k", "cast", "sub/*/uint8", "-b", "onnxruntime"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPDIFF_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def timeless(ran):
    return [{**check, "seconds": 0} for check in ran.data["checks"]]


@pytest.mark.slow
def test_results_are_the_same_without_it_cold_warm_and_damaged(cli, folder, monkeypatch):
    words = [*WORDS, "--suite", "full"]
    cold, warm = cli(*words), cli(*words)
    entries = sorted(folder.iterdir())
    assert len(entries) > 101
    for index, entry in enumerate(entries):
        data = entry.read_bytes()
        emptied, truncated, one_bit_flipped = b"", data[:-8], data[:-1] + bytes([data[-1] ^ 64])
        entry.write_bytes([emptied, truncated, one_bit_flipped][index % 3])
    damaged = cli(*words)
    monkeypatch.setenv("OPDIFF_CACHE", "off")
    assert timeless(cli(*words)) == timeless(cold) == timeless(warm) == timeless(damaged)


@pytest.mark.slow
def test_a_converted_model_is_reused_only_for_the_same_options(cli, folder):
    words = ["run", "gelu/erf-3x347.normal", "-d", "float32", "-d", "qint8", "-b", "litert"]
    cold = cli(*words)
    models = [entry for entry in folder.iterdir() if b"TFL3" in entry.read_bytes()]
    inodes = [entry.stat().st_ino for entry in models]
    assert models
    assert timeless(cli(*words)) == timeless(cold)
    assert [entry.stat().st_ino for entry in models] == inodes


def test_a_warm_run_needs_no_torch_and_still_runs_the_backend(cli, folder, project):
    project(
        "cases/broken.py",
        """
        from opdiff.backends.onnxruntime import OnnxRuntime
        class Broken(OnnxRuntime):
            name = "broken"
            def build(self, model, options):
                raise RuntimeError("it really ran")
        """,
    )
    words = ["run", "gelu/*.normal", "-d", "float32", "-b", "onnxruntime"]
    assert cli(*words).status == 0
    script = f"import sys; from opdiff.cli.main import main; print(main({words}), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("0 False\n")
    assert cli(*words[:-1], "broken").verdicts == {"error"}


def test_nothing_of_a_users_case_is_cached(cli, folder, double_case):
    double_case()
    assert cli("run", "double", "-b", "onnxruntime").status == 0
    assert not folder.exists()


def test_a_folder_that_cannot_be_made_is_no_error(cli, folder):
    folder.write_text("a file")
    assert cli("run", "relu/*.normal", "-b", "onnxruntime").status == 0


def test_it_drops_the_oldest_of_its_own_files_and_no_others(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 1 << 20)
    store = cache.Cache(folder)
    for index in range(40):
        store.put(f"key{index}", {}, [Tensor.of(np.zeros(10_000))])
        os.utime(folder / f"key{index}.entry", (index, index))
        (folder / "notes.txt").write_text("mine")
    store.trim()
    assert sum(entry.stat().st_size for entry in folder.iterdir()) <= 1 << 20
    assert store.get("key39")
    assert not store.get("key0")
    assert (folder / "notes.txt").exists()


def test_writers_and_readers_of_one_entry_never_see_a_part(folder):
    def turn(index):
        store = cache.Cache(folder)
        store.put("key", {"index": index}, [Tensor.of(np.full(50_000, index))])
        header, (tensor,) = store.get("key")
        return bool((tensor.array == header["index"]).all())

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(turn, range(100)))
