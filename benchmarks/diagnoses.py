"""How many of the catalogue's seeded faults get a cause from `opdiff explain`, with the seeded-fault hint off.

Each fault is diagnosed on the first check that it fails, in the case's first dtype. With -v it prints every diagnosis.
"""

import sys
from collections.abc import Iterator

from opdiff.core.outcome import Outcome
from opdiff.core.verdicts import Symptom, Verdict
from opdiff.ops.case import Case
from opdiff.ops.causes.checks import diagnosed
from opdiff.ops.causes.explanation import Explainer
from opdiff.ops.expected import problem_of
from opdiff.ops.plan import Check, classes_of, graphs_of
from opdiff.ops.runner import Runner, SharedInputs, Trial
from opdiff.ops.settings import Settings
from opdiff.ops.tuning import faults
from opdiff.ops.verdict import Judge
from opdiff.worker.backend import Backend
from opdiff.worker.target import Target


class Faulty(Backend):
    name = "faulty"
    format = "torch"


class FaultRunner(Runner):
    """Runs a seeded fault in the place of a backend."""

    def __init__(self, fault: str) -> None:
        super().__init__()
        self.fault = fault

    def trial(self, check: Check) -> Trial:
        problem = problem_of(check.case, check.variant, check.dtype)
        sample = SharedInputs(problem, problem.inputs(check.input_class, check.seed))
        return Trial(check, sample, Outcome(faults.faulty_outputs(sample, self.fault) or []))


def diagnoses(case: Case, judge: Judge) -> Iterator[tuple[str, str, list[str]]]:
    dtype, target = case.dtypes[0], Target("faulty", Faulty)
    checks = [
        Check(case, v, one, dtype, target) for v, _ in graphs_of(case, True, [dtype]) for one in classes_of(v, dtype)
    ]
    for name in faults.names(case, dtype):
        runner = FaultRunner(name)
        for trial in map(runner.trial, checks):
            if trial.outcome.outputs and (result := judge(trial)).verdict is Verdict.MISMATCH:
                causes = Explainer(runner, judge, fault_hint=False).causes(
                    trial, diagnosed(trial, judge, fault_hint=False)
                )
                stated = {Symptom.PADDED, Symptom.SELECTION} & set(result.symptoms)
                yield name, trial.check.id, causes or (result.message.splitlines()[:1] if stated else [])
                break


def main() -> None:
    settings = Settings()
    found = [one for case in settings.catalog.cases.values() for one in diagnoses(case, Judge(settings.tolerances))]
    for name, check_id, causes in found if "-v" in sys.argv else ():
        print(f"{name} on {check_id.removesuffix('/faulty')}: {' | '.join(causes)}")
    for title, generic in (("the cases' own faults", False), ("generic faults", True)):
        group = [causes for name, _, causes in found if (name in faults.GENERIC) == generic]
        print(f"{title}: {sum(map(bool, group))} of {len(group)} get a cause")


if __name__ == "__main__":
    main()
