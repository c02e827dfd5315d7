"""The name of a check, by which known issues, saved runs and the command line refer to it."""

from __future__ import annotations

from dataclasses import dataclass

ONNX_SUITE, OPINFO_SUITE, MODEL_SUITE = "onnx", "opinfo", "model"
"""The suites that are borrowed at run time. The name of each of their variants starts with the suite's and a dash."""
OWN_SUITES = ("quick", "full")
LIBRARY_SUITES = (ONNX_SUITE, OPINFO_SUITE)
"""The borrowed suites whose samples come from another library's tests."""
SUITES = (*OWN_SUITES, *LIBRARY_SUITES)
"""The suites that a user can name."""


def suite_of(inputs: str) -> str | None:
    """The borrowed suite of a variant, or of a glob of variants."""
    name, dash, _ = inputs.partition("-")
    return name if dash and name in (*LIBRARY_SUITES, MODEL_SUITE) else None


@dataclass(frozen=True, slots=True)
class CheckId:
    """A check's id has the form `subject/part/dtype/backend`."""

    subject: str
    """An op, or a command and its model, as in `model:encoder.onnx`."""
    part: str
    """An op's variant and input class, a model's node or output, or a prompt."""
    dtype: str
    backend: str

    @classmethod
    def parse(cls, written: str) -> CheckId | None:
        """Returns None for the name of a result that is no check, such as a tensor of `opdiff compare`."""
        fields = written.split("/", 3)
        return cls(*fields) if len(fields) == 4 else None

    @classmethod
    def of_model(cls, command: str, model: str, part: str, dtype: str, backend: str) -> CheckId:
        """Models and their nodes have slashes in their names, which an id spells as colons."""
        subject = f"{command}:{model}".replace("/", ":")
        return cls(subject, part.strip("/").replace("/", ":"), dtype, backend)

    @property
    def is_of_an_op(self) -> bool:
        return ":" not in self.subject

    @property
    def variant(self) -> str:
        return self.part.partition(".")[0]

    @property
    def input_class(self) -> str:
        return self.part.rpartition(".")[2]

    def __str__(self) -> str:
        return f"{self.subject}/{self.part}/{self.dtype}/{self.backend}"
