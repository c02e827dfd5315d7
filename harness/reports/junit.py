"""A run as JUnit XML, for CI servers."""

from __future__ import annotations

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..core.exit_status import INTERRUPTED, NOT_JUDGED
from ..core.text import printable
from ..core.verdicts import Verdict
from . import failures
from .files import replacing
from .remarks import simulators
from .run import Run


def write(run: Run, path: Path) -> None:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="opdiff")
    if lines := simulators(run.checks):
        properties = SubElement(suite, "properties")
        for line in lines:
            SubElement(properties, "property", name="simulator", value=printable(line))
    for result in run.checks:
        case = SubElement(
            suite, "testcase", classname=printable(result.op), name=printable(result.id), time=str(result.seconds)
        )
        message = printable(f"{result.verdict}: {result.message}")
        if result.fails:
            tag = "failure" if result.verdict in (Verdict.MISMATCH, Verdict.FALLBACK) else "error"
            SubElement(case, tag, type=result.verdict, message=message).text = failures.describe(result, run.rerun)
        elif result.verdict is not Verdict.PASS:
            known = printable(f"known issue {result.known_issue}: ") if result.known_issue else ""
            SubElement(case, "skipped", message=known + message)
    # A server that reads only this file must not show a cut or empty run as green.
    problems = list(run.problems)
    status = run.exit_status
    if status == INTERRUPTED:
        problems.append("the run was interrupted")
    elif status == NOT_JUDGED and not problems:
        problems.append("the run was not judged in full")
    for problem in problems:
        SubElement(SubElement(suite, "testcase", classname="opdiff", name="run"), "error", message=printable(problem))
    suite.set("tests", str(len(suite.findall("testcase"))))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    indent(root)
    with replacing(path) as file:
        file.write('<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, encoding="unicode") + "\n")
