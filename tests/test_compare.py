"""`opdiff compare`, on files that the real libraries wrote."""

import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx_text
import pytest
import safetensors.torch
import torch
from polygraphy.comparator import IterationResult, RunResults

VALUES = torch.linspace(-3, 3, 24).reshape(4, 6)


def as_numpy(tensor):
    return (
        tensor.view(torch.uint16).numpy().view(ml_dtypes.bfloat16) if tensor.dtype == torch.bfloat16 else tensor.numpy()
    )


def save_polygraphy(path, **runners):
    results = RunResults()
    for name, outputs in runners.items():
        results.append((name, [IterationResult(outputs)]))
    results.save(path)


WRITERS = {
    "y.npy": lambda path, y: np.save(path, np.asfortranarray(as_numpy(y))),
    "y.npz": lambda path, y: np.savez_compressed(path, y=as_numpy(y)),
    "y.safetensors": lambda path, y: safetensors.torch.save_file({"y": y}, path),
    "y.pb": lambda path, y: onnx.save_tensor(onnx.numpy_helper.from_array(as_numpy(y), "y"), path),
    "y.pt": lambda path, y: torch.save({"y": y.T.contiguous().T}, path),
    "y.json": lambda path, y: save_polygraphy(path, trt={"y": y if y.dtype == torch.bfloat16 else y.numpy()}),
    "y.bin": lambda path, y: as_numpy(y).tofile(path),
}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", WRITERS)
def test_each_format_is_judged_and_a_truncated_one_is_refused(cli, name, dtype):
    np.savez("expected.npz", y=VALUES.double().numpy())
    words = ("compare", name, "expected.npz", *(["--dtype", dtype, "--shape", "4x6"] if name == "y.bin" else []))
    WRITERS[name](name, VALUES.to(getattr(torch, dtype)))
    ran = cli(*words)
    assert (ran.status, ran.checks["y"]["dtype"]) == (0, dtype)
    WRITERS[name](name, (VALUES * 2).to(getattr(torch, dtype)))
    ran = cli(*words)
    assert ran.status == 1, ran.out
    assert "the exact value times" in ran.out
    whole = Path(name).read_bytes()
    for length in (0, 5, len(whole) // 2, len(whole) - 2):
        Path(name).write_bytes(whole[:length])
        ran = cli(*words)
        assert ran.status == 2, length
        assert f"cannot read {name}" in ran.err, length


def test_a_missing_renamed_or_extra_output_is_a_mismatch(cli):
    y = VALUES.numpy()
    save_polygraphy("both.json", onnxrt={"y": y, "z": y}, trt={"y": y, "zz": y})
    assert "pick one of its runners" in cli("compare", "both.json", "both.json").err
    ran = cli("compare", "both.json:trt", "both.json:onnxrt")
    assert {name: check["verdict"] for name, check in ran.checks.items()} == {
        "y": "pass",
        "z": "mismatch",
        "zz": "mismatch",
    }
    assert "has no such output; it has 'zz' instead" in ran.out
    np.savez("empty.npz")
    assert cli("compare", "empty.npz", "empty.npz").status == 3


class Planted:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_no_file_is_unpickled_into_objects(cli):
    np.save("a.npy", np.array([Planted()], object))
    np.savez("a.npz", y=np.array([Planted()], object))
    torch.save({"y": Planted()}, "a.pt")
    for name in ("a.npy", "a.npz", "a.pt"):
        assert "pickled objects" in cli("compare", name, name).err
    assert not Path("unpickled").exists()


def test_a_header_that_claims_too_much_is_refused(cli, project):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)})
    project("a.npy", header.getvalue())
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.write("a.npy")
    project("a.pb", onnx.TensorProto(dims=[2**40], data_type=1, raw_data=b"1234").SerializeToString())
    entry = b'{"y": {"dtype": "F32", "shape": [1099511627776], "data_offsets": [0, 4398046511104]}}'
    project("a.safetensors", len(entry).to_bytes(8, "little") + entry)
    torch.save(torch.zeros(1).expand(2**40), "a.pt")
    for name in ("a.npy", "a.npz", "a.pb", "a.safetensors", "a.pt"):
        ran = cli("compare", name, name)
        assert ran.status == 2, name
        assert "truncated" in ran.err or "limit" in ran.err


def test_tolerances_raw_layouts_and_the_input(cli):
    np.save("exact.npy", VALUES.numpy().astype(">f4"))
    VALUES.half().float().numpy().tofile("board.raw")
    assert "needs --dtype" in cli("compare", "board.raw", "exact.npy").err
    assert (
        "the shape (5, 6) needs 120" in cli("compare", "board.raw", "exact.npy", "-d", "fp32", "--shape", "(5, 6)").err
    )
    words = ("compare", "board.raw", "exact.npy", "-d", "fp32")
    assert "narrowed to float16" in cli(*words).out
    assert cli(*words, "--precision", "half").status == 0
    assert cli(*words, "--atol", "1e-2").status == 0
    assert cli(*words, "--atol", "nan").status == 2
    assert "] input " in cli(*words, "--input", "exact.npy").out


@pytest.mark.slow
def test_polygraphys_folders_are_read_as_its_files_are(cli, project):
    onnx_text.save(onnx_text.FLOATS + "{y = Tanh(x)}")
    for inputs, outputs in (("in", "out"), ("in.json", "out.json")):
        words = ["run", "model.onnx", "--onnxrt", "--iters", "2", "--save-inputs", inputs, "--save-outputs", outputs]
        subprocess.run([sys.executable, Path(sys.executable).with_name("polygraphy"), *words], check=True)
    assert cli("compare", "in", "in.json").status == 0
    ran = cli("compare", "out:onnxrt", "out.json")
    assert ran.status == 0, ran.out
    assert list(ran.checks) == ["y", "y#1"]
    ran = cli("model", "model.onnx", "--inputs", "in")
    assert ran.data["model"]["input_sets"] == ["in, iteration 0", "in, iteration 1"]


@pytest.mark.parametrize("dtype", [torch.float8_e8m0fnu, torch.float8_e4m3fn, torch.float8_e5m2])
def test_float8_scales_are_compared_to_the_step(cli, dtype):
    bits = torch.arange(100, 120, dtype=torch.uint8)
    safetensors.torch.save_file({"scale": bits.view(dtype)}, "a.safetensors")
    torch.save({"scale": bits.view(dtype)}, "same.pt")
    safetensors.torch.save_file({"scale": (bits - (bits == 112).byte()).view(dtype)}, "other.safetensors")
    assert cli("compare", "a.safetensors", "same.pt").status == 0
    assert cli("compare", "other.safetensors", "a.safetensors").status == 1


def test_torchs_older_files_are_read_and_run_no_code(cli):
    torch.save({"y": VALUES}, "old.pt", _use_new_zipfile_serialization=False)
    np.savez("new.npz", y=VALUES)
    assert cli("compare", "old.pt", "new.npz").status == 0
    torch.save({"y": Path("x")}, "objects.pt", _use_new_zipfile_serialization=False)
    assert "never loads" in cli("compare", "objects.pt", "new.npz").err
    for length in (3, 20, 200, 400):
        Path("cut.pt").write_bytes(Path("old.pt").read_bytes()[:length])
        assert cli("compare", "cut.pt", "new.npz").status == 2


def test_a_tensor_without_values_or_of_packed_bits_is_named(cli):
    torch.save({"y": torch.empty(3, device="meta")}, "meta.pt")
    assert "'y' is on the meta device" in cli("compare", "meta.pt", "meta.pt").err
    safetensors.torch.save_file({"w": torch.zeros(4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)}, "a.safetensors")
    assert "no type for its tensor 'w', which is F4" in cli("compare", "a.safetensors", "a.safetensors").err
