"""The `run(inputs)` of scripts that reproduce a fault of a compiled engine. `_scripts` says what they can rely on."""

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
