"""`opdiff model` on real architectures, honest and with planted faults: python benchmarks/model_audit.py [NAME...].

Each architecture runs in float32 and float16, on both runtimes and with five seeds. Odd seeds take the copy that
onnxslim optimized. It downloads the models, and keeps their exports in build/audit.
"""

from __future__ import annotations

import itertools
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import audit_faults
import onnx
from audit_faults import Planted, Site
from audit_models import ARCHITECTURES, export
from measure import header, row

from opdiff.cli.arguments import parse
from opdiff.cli.model import request_from
from opdiff.core.verdicts import Verdict
from opdiff.models.pipeline import ModelExamination
from opdiff.ops.settings import Settings
from opdiff.reports import model as report
from opdiff.reports.run import Run
from opdiff.worker.process import COMPILE_SECONDS, Limits
from opdiff.worker.session import Session

EXPORTS = Path(__file__).parent.parent / "build" / "audit"
DTYPES, BACKENDS, SEEDS = ("float32", "float16"), ("onnxruntime", "openvino"), range(5)


class Audit:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        (scratch / "backends").mkdir()
        for faults in ("audit_faults.py", "torch_faults.py"):
            shutil.copy(Path(__file__).with_name(faults), scratch / "backends")
        self.settings = Settings(case_folders=[scratch / "backends"])
        self.session = Session(Limits(COMPILE_SECONDS))
        self.counts = Counter[tuple[str, str]]()

    def close(self) -> None:
        self.session.close()

    def run(self, backend: str, *words: object) -> tuple[Run, list[str]]:
        request = request_from(parse(["model", *map(str, words), "-b", backend]))
        with tempfile.TemporaryDirectory() as folder:
            found = ModelExamination(request, self.settings, self.session, Path(folder)).run().found
        run = report.as_run(found)
        return run, report.lines_of(found, run)

    def note(self, name: str, kind: str, is_right: bool, where: str, lines: list[str]) -> None:
        self.counts[name, kind] += 1
        self.counts[name, f"{kind}, right"] += is_right
        if not is_right:
            print(f"{name}, {where}, {kind}:", *lines[:4], sep="\n  ", flush=True)

    def faulty(self, name: str, kind: str, where: str, planted: Planted, ran: tuple[Run, list[str]]) -> None:
        run, lines = ran
        first = run.culprits[0] if run.culprits else None
        is_named = first is not None and not planted.nodes.isdisjoint([first.node, *first.nodes[:3]])
        is_blamed_rightly = first is not None and first.kind.is_the_conversions == (kind == "graph")
        is_right = is_named and is_blamed_rightly and planted.word in lines[1]
        self.counts[name, "passed"] += not run.failures
        self.note(name, kind, is_right, f"{where}, planted at {min(planted.nodes)}", lines)

    def architecture(self, name: str) -> None:
        folder, changed = EXPORTS / name, self.scratch / "changed.onnx"
        for number, (dtype, backend, seed) in enumerate(itertools.product(DTYPES, BACKENDS, SEEDS)):
            copy = folder / f"{'optimized' if seed % 2 else 'plain'}-{dtype}.onnx"
            where, against = f"{copy.stem} on {backend}, seed {seed}", ("--reference", folder / "original.onnx")
            run, lines = self.run(backend, copy, *against, "--seed", seed)
            if run.failures and run.failures[0].verdict is not Verdict.MISMATCH:  # the runtime itself says so
                self.counts[name, "does not run"] += 1
                print(f"{name}, {where}, does not run:", *lines[:3], sep="\n  ", flush=True)
                continue
            self.note(name, "honest", run.passed, where, lines)

            model = onnx.load(copy)
            site, kinds = Site(model, dtype, number), audit_faults.IN_THE_GRAPH
            plant, planted = next((plant, one) for plant in (kinds * 2)[number % len(kinds) :] if (one := plant(site)))
            onnx.save(model, changed)
            self.faulty(
                name, "graph", where + plant.__name__, planted, self.run(backend, changed, *against, "--seed", seed)
            )

            model, kind = onnx.load(copy), audit_faults.IN_THE_RUNTIME[number % len(audit_faults.IN_THE_RUNTIME)]
            planted = audit_faults.plant_in_the_runtime(Site(model, dtype, number), kind)
            onnx.save(model, changed)
            self.faulty(
                name, "runtime", f"{where}_{kind}", planted, self.run(f"faulty-{backend}", changed, "--seed", seed)
            )


def main(*names: str) -> None:
    chosen = [one for one in ARCHITECTURES if not names or one.name in names]
    with tempfile.TemporaryDirectory() as scratch, closing(Audit(Path(scratch))) as audit:
        for architecture in chosen:
            if not (EXPORTS / architecture.name).exists():
                export(architecture, EXPORTS / architecture.name)
            audit.architecture(architecture.name)
    header(
        "Model", "Held out", "Honest runs pass", "Graph faults first", "Runtime faults first", "Missed", "Does not run"
    )
    for one in chosen:
        counts = {kind: count for (name, kind), count in audit.counts.items() if name == one.name}
        scores = (f"{counts[f'{kind}, right']} of {counts[kind]}" for kind in ("honest", "graph", "runtime"))
        row(one.name, "yes" if one.is_held_out else "no", *scores, counts["passed"], counts.get("does not run", 0))


if __name__ == "__main__":
    main(*sys.argv[1:])
