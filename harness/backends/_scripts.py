"""For each runtime, the `run(inputs)` of a script that reproduces a fault. NAMES, DTYPES and OPTIONS come from its
about.json, and bfloat16 goes in and out as uint16 bits."""

SOFTWARE_VULKAN = """
def use_software_vulkan():
    '''Selects this environment's software driver, if it has one and the fault was seen on one.'''
    import ctypes
    import glob

    folder = os.path.join(sys.prefix, "software-vulkan")
    drivers = glob.glob(os.path.join(glob.escape(folder), "share/vulkan/icd.d/lvp_icd*.json"))
    if drivers and {"gpu", "simulator"} <= ABOUT["versions"].keys():
        os.environ.setdefault("VK_DRIVER_FILES", drivers[0])
        ctypes.CDLL(os.path.join(folder, "lib/libvulkan.so.1"), ctypes.RTLD_GLOBAL)

"""

ONNXRUNTIME = """
def run(inputs):
    import contextlib
    import ctypes
    import importlib

    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    settings = ort.SessionOptions()
    if OPTIONS["optimizer"] == "off":
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    with open("providers.json") as file:
        how = json.load(file)
    names, options = map(list, zip(*how["providers"]))
    for axis, length in how["fixed_axes"].items():
        settings.add_free_dimension_override_by_name(axis, length)
    if how["is_a_plugin"]:
        use_software_vulkan()
        os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
        library = importlib.import_module(how["package"]).get_library_path() if how["package"] else OPTIONS["provider"]
        ort.register_execution_provider_library(names[0], os.path.expanduser(library.replace("<python>", sys.prefix)))
        devices = [device for device in ort.get_ep_devices() if device.ep_name == names[0]]
        best = min(devices, key=lambda device: ("NPU", "GPU", "CPU").index(device.device.type.name))
        settings.add_provider_for_devices([best], options[0])
        session = ort.InferenceSession("model.onnx", settings, enable_fallback=0)
    else:
        if "TensorrtExecutionProvider" in names:
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
            with contextlib.suppress(ImportError):
                importlib.import_module("tensorrt")  # loads libnvinfer from its wheel
        if "CUDAExecutionProvider" in names and hasattr(ort, "preload_dlls"):
            ort.preload_dlls()
        session = ort.InferenceSession("model.onnx", settings, providers=names, provider_options=options)
    session.disable_fallback()
    if names[0] not in session.get_providers():
        print(names[0], "did not load, so the model would run on the CPU")
        sys.exit(2)
    feed = {
        name: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(x, 16) if dtype == "bfloat16" else ort.OrtValue.ortvalue_from_numpy(x)
        for name, dtype, x in zip(NAMES, DTYPES, inputs)
    }
    return [
        np.frombuffer(ctypes.string_at(y.data_ptr(), 2 * int(np.prod(y.shape()))), np.uint16).reshape(y.shape())
        if "bfloat16" in y.data_type()
        else y.numpy().copy()
        for y in session.run_with_ort_values(None, feed)
    ]
"""

OPENVINO = """
def run(inputs):
    sys.modules["openvino_telemetry"] = None  # no usage data
    import openvino as ov

    compiled = ov.Core().compile_model("model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    request = compiled.create_infer_request()
    for place, port in enumerate(compiled.inputs):
        x = inputs[next((index for index, name in enumerate(NAMES) if name in port.get_names()), place)]
        tensor = ov.Tensor(port.get_element_type(), ov.Shape(x.shape))
        if x.size:
            tensor.data[...] = x.view(tensor.data.dtype)
        request.set_tensor(port, tensor)
    request.infer()
    return [np.array(request.get_output_tensor(index).data) for index in range(len(compiled.outputs))]
"""

LITERT = """
def run(inputs):
    from ai_edge_litert import interpreter as litert

    delegates = [litert.load_delegate(os.path.expanduser(OPTIONS["delegate"]))] if OPTIONS["delegate"] else []
    kernels = "builtin" if delegates else OPTIONS["kernels"]
    resolver = {"builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "reference": "BUILTIN_REF"}.get(kernels, "AUTO")
    interpreter = litert.Interpreter(
        "model.tflite", experimental_delegates=delegates, experimental_op_resolver_type=litert.OpResolverType[resolver]
    )
    interpreter.allocate_tensors()
    for details, x in zip(interpreter.get_input_details(), inputs):
        interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
"""

LITERT_GPU = """
def run(inputs):
    use_software_vulkan()
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.options import GpuOptions, HardwareAccelerator, Options

    accelerators = HardwareAccelerator.GPU | HardwareAccelerator.CPU
    options = Options(accelerators, gpu_options=GpuOptions(enforce_f32=not IN_FLOAT16))
    model = CompiledModel.from_file("model.tflite", options=options)
    given, results = model.create_input_buffers(0), model.create_output_buffers(0)
    for buffer, x in zip(given, inputs):
        buffer.write(x.astype(buffer.get_tensor_details()["dtype"]))
    model.run_by_index(0, given, results)
    details = [buffer.get_tensor_details() for buffer in results]
    return [y.read(int(np.prod(d["shape"])), d["dtype"]).reshape(d["shape"]) for y, d in zip(results, details)]
"""

TENSORFLOW = """
def run(inputs):
    import tensorflow as tf
    from google.protobuf import text_format

    with open("model.pbtxt") as file, open("graph.json") as ends:
        graph, ends = text_format.Parse(file.read(), tf.compat.v1.GraphDef()), json.load(ends)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})  # op by op, as in eager mode
    tf.config.experimental.enable_tensor_float_32_execution(OPTIONS.get("tf32") == "on")

    @tf.function(jit_compile=ends["jit_compile"], autograph=False)
    def model(*tensors):
        return tf.graph_util.import_graph_def(graph, dict(zip(ends["inputs"], tensors)), ends["outputs"])

    with tf.device(ends["device"]):
        tensors = [tf.constant(x.view(tf.as_dtype(dtype).as_numpy_dtype)) for x, dtype in zip(inputs, DTYPES)]
        return [y.numpy() for y in model(*tensors)]
"""

EXECUTORCH = """
def run(inputs):
    import torch
    from executorch.runtime import Runtime
    import executorch.kernels.quantized  # the kernels that quantize outside a delegate

    program = Runtime.get().load_program("model.pte")
    tensors = [torch.from_numpy(x).view(getattr(torch, dtype)) for x, dtype in zip(inputs, DTYPES)]
    outputs = program.load_method("forward").execute(tensors)
    return [(y.float() if y.dtype == torch.bfloat16 else y).numpy() for y in outputs]
"""

TENSORRT = """
def run(inputs):
    import importlib.util

    if "tensorrt-rtx" in ABOUT["versions"]:
        os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
        if not importlib.util.find_spec("tensorrt_rtx"):
            sys.modules["tensorrt_rtx"] = importlib.import_module("tensorrt_rtx_bindings")
    # Polygraphy looks for libcudart on this path, and does not know where the CUDA 13 wheels keep it.
    wheels = filter(os.path.isdir, (os.path.join(entry, "nvidia/cu13/lib") for entry in sys.path))
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *wheels]))
    from polygraphy.backend.trt import EngineFromBytes, TrtRunner

    types = {"FLOAT": "float32", "HALF": "float16", "BF16": "uint16", "FP8": "uint8"}
    with open("model.engine", "rb") as file, open("outputs.json") as names:
        engine, names = file.read(), json.load(names)
    with TrtRunner(EngineFromBytes(engine)) as runner:  # raw bytes, since numpy has no bfloat16
        outputs = runner.infer(dict(zip(NAMES, inputs)), check_inputs=False, return_raw_buffers=True)
        dtypes = [runner.engine.get_tensor_dtype(name).name for name in names]
        return [
            outputs[name].array.copy().view(types.get(dtype, dtype.lower())).reshape(tuple(outputs[name].shape))
            for name, dtype in zip(names, dtypes)
        ]
"""

TIDL = """
def run(inputs):
    import zipfile

    os.environ.setdefault("TIDL_RT_ONNX_VARDIM", "1")  # or some releases pad every output to six dimensions
    import onnxruntime as ort

    zipfile.ZipFile("compiled.zip").extractall("compiled")
    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options = {"artifacts_folder": "compiled/artifacts", "tidl_tools_path": os.environ.get("TIDL_TOOLS_PATH", "")}
    providers = ["TIDLExecutionProvider", "CPUExecutionProvider"]
    session = ort.InferenceSession("compiled/model.onnx", settings, providers=providers, provider_options=[options, {}])
    assert providers[0] in session.get_providers(), "this ONNX Runtime did not load TIDL, so it would run on the CPU"
    session.disable_fallback()
    return session.run(None, dict(zip(NAMES, inputs)))
"""

TOSA = """

import executorch.exir  # registers the ops of ExecuTorch's own
import tosa_reference_model


def constant(file, dtype):
    return torch.from_numpy(np.load(file)).view(getattr(torch, dtype))


def tosa(file, operands, wanted):
    arrays = [(x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).contiguous().numpy() for x in operands]
    with open(file, "rb") as graph:
        outputs, status = tosa_reference_model.run(graph.read(), arrays)
    assert status == tosa_reference_model.GraphStatus.TOSA_VALID, status
    return [
        torch.frombuffer(bytearray(y.tobytes()), dtype=getattr(torch, dtype)).reshape(shape)
        for y, (dtype, shape) in zip(outputs, wanted)
    ]


def run(inputs):
    def input(index):
        return torch.from_numpy(inputs[index]).view(getattr(torch, DTYPES[index]))

    outputs = program(input, constant, tosa)
    return [(y.float() if y.dtype == torch.bfloat16 else y).numpy() for y in outputs]
"""
