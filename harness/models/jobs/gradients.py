"""Holds the gradients that autograd gives for a torch model against the slopes of its outputs."""

from __future__ import annotations

from dataclasses import replace

from ...core.model_details import Culprit, CulpritKind
from ...core.numerics import HUGE
from ...core.tolerance import KernelLimits
from ...core.verdicts import Symptom
from ...graphs.aten.file import TorchFile
from ...graphs.graph import Node, Trait
from ...oracle.aten.gradients import disagreements, has_a_wrong_gradient
from ...oracle.aten.rerun import NOT_RERUN
from ...oracle.trace import Trace
from ..subject import Subject
from .job import Observations

_OWN_BACKWARD = "no op of torch's has a wrong gradient; look at the model's own backward functions"


def _first_wrong_node(forward: TorchFile, limits: KernelLimits) -> Node | None:
    """A model repeats its ops, so only the first node of each op and set of attributes is tried."""
    trace, tried = Trace(forward.graph, forward.inputs), set()
    for node in forward.graph.nodes:
        form = node.definition, repr(node.attributes)
        if form in tried or node.has(Trait.MOVES):  # a choice among equal values has no one slope
            continue
        tried.add(form)
        values = trace.values(node.inputs)
        operands = [values.get(name) for name in node.inputs]
        if values.keys() == set(node.inputs) and has_a_wrong_gradient(node, operands, limits):
            return node
    return None


def cross_checked(file: TorchFile, subject: Subject) -> Observations:
    """The finding, or a note on why there is no telling."""
    call, limits = file.call, subject.tolerances.limits.kernels
    forward = TorchFile(file.model, replace(call, gradients=(), changed=()))
    groups = {name: [name] for name in call.gradients if name in call.names}
    if parameters := [name for name in call.gradients if name not in call.names]:
        groups["the parameters"] = parameters
    try:
        lines = list(disagreements(forward.program, file.program, groups, 0, limits))
    except NOT_RERUN as error:
        return Observations(notes=[f"the gradients were not held against finite differences: {error}"])
    if not lines:
        return Observations()
    node = _first_wrong_node(forward, limits)
    name, op = (node.name, node.op) if node else ("the backward pass", "autograd")
    culprit = Culprit(name, op, CulpritKind.GRADIENT, HUGE, f"the {lines[0]}", origin=node.origin if node else None)
    finding = subject.finding(culprit, Symptom.REFERENCE)
    causes = () if node else (_OWN_BACKWARD,)
    return Observations([replace(finding, result=replace(finding.result, causes=causes))])
