"""`opdiff model` on .tflite files and on TensorFlow functions."""

from pathlib import Path

import numpy as np
import pytest

import opdiff
from opdiff.backends._vulkan import SOFTWARE_VULKAN

tf = pytest.importorskip("tensorflow")
schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("project")]

RNG = np.random.default_rng(0)
IMAGE = RNG.standard_normal((1, 9, 11, 4)).astype(np.float32)
FIRST, DEPTHWISE, SECOND, DENSE = (
    (RNG.standard_normal(shape) / 5).astype(np.float32)
    for shape in ((3, 3, 4, 32), (3, 3, 32, 1), (3, 3, 32, 32), (32, 40))
)


def network(image):
    x = tf.nn.relu6(tf.nn.conv2d(image, FIRST, 2, "SAME") + 0.1)
    x = tf.nn.relu(tf.nn.depthwise_conv2d(x, DEPTHWISE, [1, 1, 1, 1], "SAME"))
    x = tf.nn.conv2d(x, SECOND / 3, 1, "VALID", name="second")
    return tf.reduce_mean(x, [1, 2]) @ DENSE


def assorted(x, rows):
    flat = tf.reshape(x, [9, 44])
    up = tf.nn.conv2d_transpose(x, FIRST[:, :, :, :4], [1, 18, 22, 4], 2, "SAME")
    pooled = tf.nn.avg_pool2d(x, 3, 2, "SAME") - tf.nn.max_pool2d(x, 2, 2, "SAME")
    return (
        tf.nn.softmax(tf.matmul(x[0], x[0], transpose_b=True)),
        tf.image.resize(up, [7, 30]) + tf.image.resize(up, [7, 30], "nearest"),
        tf.concat(tf.split(tf.nn.gelu(pooled), [1, 3], -1)[::-1], -1)[:, ::-1, 1::2],
        tf.gather(tf.math.cumsum(flat, 1), rows) * tf.math.rsqrt(tf.reduce_sum(flat**2)),
        tf.where(flat > 0, tf.tanh(flat), tf.nn.leaky_relu(flat)),
        tf.pad(tf.nn.space_to_depth(up, 2), [[0, 0], [1, 2], [2, 0], [0, 0]], "REFLECT"),
        tf.argmax(flat, 1),
    )


def converted(function, inputs, dtype="float32"):
    traced = tf.function(function).get_concrete_function(*map(tf.constant, inputs))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())
    converter.optimizations = [] if dtype == "float32" else [tf.lite.Optimize.DEFAULT]
    if dtype == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if dtype == "int8":
        converter.representative_dataset = lambda: [inputs]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    Path("net.tflite").write_bytes(converter.convert())
    return "net.tflite"


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "weights in int8"])
def test_an_honest_conversion_passes_against_its_function(dtype):
    report = opdiff.model(converted(network, [IMAGE], dtype), IMAGE, reference=network)
    assert report.passed, report
    assert ("signal to noise" in str(report)) == ("int8" in dtype)


@pytest.mark.parametrize("backend", ["litert", "litert:kernels=reference"])
def test_many_ops_pass_with_their_inputs_and_outputs_in_the_functions_order(backend):
    inputs = IMAGE, np.array([8, 0, 3], np.int32)
    report = opdiff.model(converted(assorted, inputs), inputs, reference=assorted, backend=backend)
    assert report.passed, report


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_changed_weight_is_named(dtype):
    from opdiff.graphs.tflite.file import packed

    model = schema.ModelT.InitFromPackedBuf(Path(converted(network, [IMAGE], dtype)).read_bytes(), 0)
    weight = next(one for one in model.subgraphs[0].tensors if list(one.shape) == [32, 3, 3, 32])
    buffer = model.buffers[weight.buffer]
    transposed = buffer.data.view(dtype).reshape(weight.shape).swapaxes(1, 2)
    buffer.data = transposed.ravel().view(np.uint8)
    Path("net.tflite").write_bytes(packed(model))
    report = opdiff.model("net.tflite", IMAGE, reference=network)
    assert report.culprits[0].node.startswith("second"), report
    assert dtype == "float32" or "is transposed" in str(report)


FAULTY = """
    from opdiff.backends.litert import LiteRt
    from opdiff.graphs.tflite.file import packed, parsed
    from dataclasses import replace


    class Faulty(LiteRt):
        name = "no-relu6"
        by_default = ()

        def build(self, model, options):
            changed = parsed(model.data)
            for operator in changed.subgraphs[0].operators:
                if getattr(operator.builtinOptions, "fusedActivationFunction", 0) == 3:
                    operator.builtinOptions.fusedActivationFunction = 2
            return super().build(replace(model, data=packed(changed)), options)
"""


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_wrong_kernel_is_named(cli, project, dtype):
    project("backends/faulty.py", FAULTY)
    ran = cli("model", converted(network, [IMAGE], dtype), "-b", "no-relu6", "--repro", "out")
    assert "(CONV_2D) on no-relu6: the runtime's fault" in ran.out.splitlines()[0], ran.out + ran.err
    assert "stage      kernel" in ran.out
    assert cli("model", "out/model.tflite").status == 0


@pytest.mark.parametrize("backend", ["tensorflow", "xla", "litert"])
@pytest.mark.slow
def test_a_function_runs_on_each_of_its_backends(backend):
    report = opdiff.model(network, IMAGE, backend=backend)
    assert report.passed, report


def test_an_op_without_a_reference_earns_no_pass(cli):
    ran = cli("model", converted(tf.nn.local_response_normalization, [IMAGE]))
    assert ran.status == 3
    assert "no reference for LOCAL_RESPONSE_NORMALIZATION" in ran.out


@pytest.mark.parametrize("length", [0, 6, 200, -200])
def test_a_cut_file_is_refused(cli, length):
    Path("cut.tflite").write_bytes(Path(converted(network, [IMAGE])).read_bytes()[:length])
    ran = cli("model", "cut.tflite")
    assert ran.status == 2
    assert "truncated" in ran.err


@pytest.mark.simulator
@pytest.mark.skipif(
    not SOFTWARE_VULKAN.exists(), reason="software Vulkan is not installed; make simulators installs it"
)
@pytest.mark.parametrize("backend", ["litert-gpu", "litert-gpu:precision=float16"])
def test_a_file_runs_on_the_gpus_shaders(cli, backend):
    ran = cli("model", converted(network, [IMAGE]), "-b", backend)
    assert ran.status == 0, ran.out


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.slow
def test_each_op_of_a_file_runs_alone_on_hard_inputs(cli, dtype):
    ran = cli("run", "conv", "--from", converted(network, [IMAGE], dtype))
    assert ran.verdicts == {"pass"}, ran.out
    assert {check["dtype"] for check in ran.checks.values()} == {"qint8" if dtype == "int8" else dtype}
    assert len({name.partition(".")[0] for name in ran.checks}) == 3


def with_two_signatures(name, second):
    module, spec = tf.Module(), [tf.TensorSpec([4, 8], name="x")]
    module.first = tf.function(lambda x: {"y": tf.sin(x)}, input_signature=spec)
    module.second = tf.function(lambda z: {"y": second(z)}, input_signature=[tf.TensorSpec([2, 3], name="z")])
    tf.saved_model.save(module, name, signatures={"encode": module.first, "infer": module.second})
    Path(f"{name}.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(name).convert())
    return f"{name}.tflite"


@pytest.mark.slow
def test_each_signature_is_judged(cli):
    right, wrong = with_two_signatures("right", tf.cos), with_two_signatures("wrong", tf.exp)
    ran = cli("model", right, "--reference", right)
    assert ran.status == 0, ran.out
    assert "the signature infer passes too" in ran.out
    np.save("x.npy", RNG.standard_normal((4, 8)).astype(np.float32))
    ran = cli("model", wrong, "--reference", right, "--inputs", "x.npy")
    assert ran.status == 1, ran.out
    assert "in the signature infer" in ran.out
    assert {check["op"] for check in cli("run", "--from", wrong).data["checks"]} == {"sin", "exp"}
    report = opdiff.model(right, np.load("x.npy"), reference=tf.sin)
    assert not report.passed
    assert "the signature infer was not judged" in str(report)


def test_a_lost_bias_is_found_in_a_layer_that_shares_its_region():
    weights, biases = RNG.standard_normal((2, 32, 32)).astype("f4") / 6, RNG.standard_normal((2, 32)).astype("f4") / 20
    x = RNG.standard_normal((8, 32)).astype("f4")

    def head(second_bias):
        return lambda x: tf.sigmoid(tf.nn.relu(x @ weights[0] + biases[0]) @ weights[1] + second_bias)

    assert opdiff.model(converted(head(biases[1]), [x], "int8"), x, reference=head(biases[1])).passed
    report = opdiff.model(converted(head(0 * biases[1]), [x], "int8"), x, reference=head(biases[1]))
    assert "it has lost the reference's bias" in str(report)


def test_a_sign_keeps_nan_as_tensorflows_does():
    def shifted_sign(x):
        return tf.sign(x) + 1

    report = opdiff.model(converted(shifted_sign, [IMAGE]), IMAGE, reference=shifted_sign)
    assert report.passed, report


ROWS = RNG.standard_normal((8, 256)).astype(np.float32)


@pytest.mark.slow
def test_a_written_out_norm_passes_with_float16_weights():
    """Its exponent is a tensor, and its epsilon a subnormal of float16."""
    weight = ROWS.T / 16

    def normalized(x):
        centred = x - tf.reduce_mean(x, -1, True)
        return (centred * tf.math.rsqrt(tf.reduce_sum(centred**2, -1, True) / 256 + 1e-5)) @ weight

    report = opdiff.model(converted(normalized, [ROWS], "float16"), ROWS, reference=normalized)
    assert report.passed, report


@pytest.mark.slow
def test_another_epsilon_is_found_though_no_usual_input_shows_it():
    file = converted(lambda x: tf.nn.l2_normalize(x, 1), [ROWS])
    report = opdiff.model(file, ROWS, reference=lambda x: tf.nn.l2_normalize(x, 1, 1e-3))
    assert "as small as its epsilon" in str(report)


@pytest.mark.slow
@pytest.mark.parametrize("scan", ["cumsum", "cumulative_logsumexp"])
def test_a_long_scan_passes(scan):
    report = opdiff.model(tf.function(lambda x: getattr(tf.math, scan)(x, 1)), ROWS.reshape(1, -1))
    assert report.passed, report


@pytest.mark.slow
def test_complex_numbers_are_not_judged():
    report = opdiff.model(tf.function(lambda x: tf.signal.dct(x)), ROWS)
    assert "NOT JUDGED" in str(report)
