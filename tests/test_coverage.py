"""A pass is earned, by checks of ops too; and the core that says so stands alone."""

import ast
import inspect
import subprocess
import sys
import textwrap

import onnx
import pytest
from onnx.reference.ops import load_op
from processes import pytest_in

from opdiff.core.coverage import Coverage, verdict_of
from opdiff.core.result import Result
from opdiff.graphs.onnx.evaluator import UNREAD

CASE = """
    from opdiff import Case, Exact, Variant, inputs

    double = Case("double", lambda x: Exact(2 * x, SCALE), [Variant("v", x=inputs.tensor(5))], inputs.ORDINARY[:2])
    double.onnx(lambda op, x: op.Add(x, x))
"""


def test_a_result_starts_as_not_judged():
    assert Result("id", "op", "backend", "float32").verdict == "not-judged"
    assert verdict_of(Coverage(), is_wrong=False) == "not-judged"


@pytest.mark.parametrize(
    ("scale", "verdicts", "status"),
    [(0, ["pass", "pass"], 0), (1e5, ["pass", "not-judged"], 0), (1e9, ["not-judged", "not-judged"], 3)],
)
def test_a_check_that_zeros_would_pass_is_not_judged(cli, project, scale, verdicts, status):
    project("cases/double.py", CASE.replace("SCALE", str(scale)))
    ran = cli("run", "double", "-b", "onnxruntime", "-d", "float32")
    assert [check["verdict"] for check in ran.data["checks"]] == verdicts
    assert ran.status == status, ran.out


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "status"), [(1e5, 0), (1e9, 5)])
def test_under_pytest_a_judged_op_does_not_vouch_for_another(project, double_case, tmp_path, scale, status):
    double_case(name="judged")
    project("cases/double.py", CASE.replace("SCALE", str(scale)))
    found, out = pytest_in(tmp_path, "cases/", "--opdiff-backend", "onnxruntime", "--opdiff-dtype", "float32")
    assert found == status, out
    assert ("not judged: double/" in out) == bool(status)


def test_the_core_imports_only_itself_and_numpy():
    code = """
        import pkgutil, sys, importlib, numpy, opdiff.core
        before = set(sys.modules)
        for module in pkgutil.iter_modules(opdiff.core.__path__):
            importlib.import_module(f"opdiff.core.{module.name}")
        new = {name for name in sys.modules.keys() - before if not name.startswith(("opdiff.core.", "numpy."))}
        print(sorted(name for name in new if name.partition(".")[0] not in sys.stdlib_module_names))
    """
    assert subprocess.check_output([sys.executable, "-c", textwrap.dedent(code)], text=True).strip() == "[]"


def names_read_by(implementation):
    classes = [one for one in implementation.__mro__ if one.__module__.startswith("onnx.reference.ops.")]
    nodes = [node for one in classes for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(one))))]
    loaded = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Load)]
    texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
    return texts | {getattr(node, "id", None) or getattr(node, "attr", None) for node in loaded}


def test_every_attribute_that_onnxs_evaluator_ignores_is_refused():
    without_effect = {"LinearAttention": {"chunk_size"}, "SequenceEmpty": {"dtype"}}
    unread = {}
    for schema in onnx.defs.get_all_schemas():
        try:
            implementation = load_op(schema.domain, schema.name, schema.since_version) if not schema.domain else None
        except (RuntimeError, AssertionError):  # it has none, or expands the op's function
            continue
        if implementation and implementation.__module__.startswith("onnx.reference.ops."):
            unread[schema.name] = (
                schema.attributes.keys() - names_read_by(implementation) - without_effect.get(schema.name, set())
            )
    assert {op: names for op, names in unread.items() if names} == {op: set(names) for op, names in UNREAD.items()}
