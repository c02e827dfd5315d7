"""`opdiff placement`."""

import re

import pytest

OLD = """\
[W] [TRT] concat 1: DLA only supports concatenation on the C dimension.
[W] [TRT] Default DLA is enabled but layer concat 1 is not supported on DLA, falling back to GPU.
[W] [TRT] Default DLA is enabled but layer (Unnamed Layer* 4) [TopK] is not running on DLA, falling back to GPU.
[I] [TRT]
[I] [TRT] --------------- Layers running on DLA:
[I] [TRT] {conv1,relu1}, {conv2},
[I] [TRT] --------------- Layers running on GPU:
[I] [TRT] concat 1, (Unnamed Layer* 4) [TopK], x copy,
[W] [TRT] No implementation of layer concat 1 obeys the requested constraints, using the fastest implementation.
[I] [TRT] Detected 1 inputs and 1 output network tensors.
[W] [TRT] Default DLA is enabled but layer concat 1 is not supported on DLA, falling back to GPU.
[I] [TRT] --------------- Layers running on DLA:
[I] [TRT] --------------- Layers running on GPU:
[I] [TRT] concat 1,
"""
ON_DLA = """\
[03/04/2025-10:00:01] [I] [TRT] ---------- Layers Running on DLA ----------
[03/04/2025-10:00:01] [I] [TRT] [DlaLayer] {ForeignNode[/stem/Conv.../head/Relu]}
[03/04/2025-10:00:01] [I] [TRT] ---------- Layers Running on GPU ----------
"""
BUILT = "[03/04/2025-10:00:02] [I] [TRT] Detected 1 inputs and 1 output network tensors.\n"
NEW = f"""\
[TRT] [W] Layer '/pool' (REDUCE): Unsupported on DLA. Switching this layer's device type to GPU.
{ON_DLA}\
[03/04/2025-10:00:01] [I] [TRT] [GpuLayer] REDUCE: /pool
[03/04/2025-10:00:01] [I] [TRT] [GpuLayer] SOFTMAX: /soft
"""


OWN_PREFIX = r"(\[([\d/:-]+|[IW]|TRT)\] ?)+"


def behind(prefix, text):
    return "".join(prefix.format(n=n % 10) + line for n, line in enumerate(text.splitlines(keepends=True))).encode()


def layers(ran):
    return [(layer["engine"], layer["name"], layer["device"], layer["fallback"]) for layer in ran.data["layers"]]


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda t: t.replace("\n", " ").encode(),
        lambda t: t.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda t: t.replace(" ", "\xa0").encode(),
        lambda t: behind("2025-03-04T10:00:0{n}.1234567Z ", t),
        lambda t: behind("trt-1  | ", t),
        lambda t: behind("2025-03-04 10:00:01,{n}23 - build - INFO - ", re.sub(OWN_PREFIX, "", t)),
        lambda t: behind("I0304 10:00:01.00{n} 77 logging.cc:4{n}] ", re.sub(OWN_PREFIX, "", t)),
    ],
    ids=["clean", "pasted", "windows", "web page", "CI server", "container", "python logging", "glog"],
)
def test_old_and_new_wording(cli, project, saved):
    old = cli("placement", project("old.log", saved(OLD)))
    assert layers(old) == [
        (1, "concat 1", "gpu", True),
        (1, "(Unnamed Layer* 4) [TopK]", "gpu", True),
        (1, "{conv1,relu1}", "dla", False),
        (1, "{conv2}", "dla", False),
        (1, "x copy", "gpu", False),
        (2, "concat 1", "gpu", True),
    ]
    assert old.status == 1
    assert "DLA only supports concatenation on the C dimension: concat 1" in old.out
    assert "2 engines, 2 layers on the DLA, 3 fallback warnings for 2 layer names, 1 ignored precision" in old.out
    assert layers(cli("placement", project("new.log", saved(NEW)))) == [
        (1, "/pool", "gpu", True),
        (1, "{ForeignNode[/stem/Conv.../head/Relu]}", "dla", False),
        (1, "/soft", "gpu", True),
    ]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (ON_DLA + BUILT, 0),
        ("[I] [TRT] ---------- Layers Running on GPU ----------\n[I] [TRT] [GpuLayer] RELU: a\n" + BUILT, 0),
        (ON_DLA, 3),
        (ON_DLA + BUILT + ON_DLA.splitlines()[0], 3),
        ("&&&& RUNNING TensorRT.trtexec\n" + ON_DLA + BUILT, 3),
        ("&&&& RUNNING TensorRT.trtexec\n" + ON_DLA + BUILT + "&&&& PASSED TensorRT.trtexec", 0),
        (ON_DLA + "[E] Error[2]: a tactic ran out of memory\n" + BUILT, 0),
        (ON_DLA + "[E] Error[10]: Could not find any implementation for node a", 1),
        (ON_DLA + "[E] Error[10]: no implementation\n" + ON_DLA + BUILT, 1),
        (ON_DLA + BUILT + "build.sh: line 3: 4242 Killed python build.py", 1),
        (ON_DLA + BUILT + "[rank0]: Traceback (most recent call last):", 1),
        (ON_DLA + BUILT + "&&&& FAILED TensorRT.trtexec", 1),
        ("[W] [TRT] setDefaultDeviceType was called but no layer in the network can run on DLA.", 1),
        ("[I] [TRT] Detected 1 inputs and 1 output network tensors.", 3),
        ("", 3),
    ],
)
def test_exit_status(cli, project, text, status):
    assert cli("placement", project("build.log", text)).status == status


def test_tidl_artifacts(cli, project, tmp_path):
    project("artifacts/allowedNode.txt", "2\n1\n0\n1\n2\n")
    assert "the number of nodes is unknown" in cli("placement", "artifacts").err
    project("artifacts/onnxrtMetaData.txt", "numGraphNodes=3\n")
    project(
        "artifacts/tempDir/graphvizInfo.txt", "3\n1 top TopK outputAdjNodes 1 2 diagInfo Only K <= 8 is supported\n"
    )
    ran = cli("placement", "artifacts")
    assert (ran.status, [layer["device"] for layer in ran.data["layers"]]) == (1, ["tidl", "cpu", "tidl"])
    assert "Only K <= 8 is supported: top (TopK)" in ran.out
    project("artifacts/allowedNode.txt", "1\n3\n0\n1\n2\n")
    assert cli("placement", "artifacts").status == 0
    project("artifacts/allowedNode.txt", "1\n3\n0\n")
    assert cli("placement", "artifacts").status == 2
    assert (cli("placement", tmp_path).status, cli("placement", "missing").status) == (3, 2)


def kernel_event(name, op, provider, dtype, index=0):
    args = {"op_name": op, "provider": provider, "node_index": str(index), "input_type_shape": [{dtype: [1]}]}
    return {"cat": "Node", "name": f"{name}_kernel_time", "args": args}


def test_onnx_runtime_keeps_work_on_shapes_on_the_cpu_by_design():
    from opdiff.backends.onnxruntime import CPU, placed_nodes

    log = (
        "[I:onnxruntime:, fallback_cpu_capability.cc:89 operator()] ORT optimization- Force fallback to CPU execution "
        "for node: {} because the CPU execution path is deemed faster than overhead involved\n"
    )
    events = [kernel_event("scale", "Sqrt", CPU, "float"), kernel_event("Not_3", "Not", CPU, "bool", 3)]
    events += [kernel_event("erf", "Erf", CPU, "float"), kernel_event("add", "Add", "CUDAExecutionProvider", "float")]

    def fallen(text):
        return [node.name for node in placed_nodes(events, text, "CUDAExecutionProvider", False) if node.fallback]

    assert fallen("") == ["scale", "Not_3", "erf"]
    assert fallen(log.format("scale") + log.format("")) == ["erf"]
    events = [kernel_event("mod", "Mod", CPU, "int64")]
    assert fallen("") == ["mod"]
