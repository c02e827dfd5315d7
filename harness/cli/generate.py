"""`opdiff generate`: its arguments and its report. transformers is imported only once the arguments are sound."""

from __future__ import annotations

import logging
import os
from argparse import Namespace
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from ..core import dtypes, hardware
from ..core.errors import UsageError
from ..core.outcome import Failure
from ..core.result import Result
from ..core.text import printable
from ..generation import prompts
from ..judge.known import KnownIssues
from ..reports import generation as report
from ..reports.run import Run
from . import common

_FOLDER_FILES = ("*config*.json", "tokenizer*", "vocab*", "*.safetensors*", "*.bin", "*.model", "*.txt", "*.engine")
_PACKAGES = {name: name for name in ("transformers", "accelerate", "gguf", "scipy", "soundfile", "urllib3")}
_PACKAGES["PIL"] = "pillow"
"""The package that installs each module of the extra `generate`."""


def _prepare_transformers(trust_remote_code: bool) -> None:
    if missing := [package for module, package in _PACKAGES.items() if not find_spec(module)]:
        raise UsageError(f"opdiff generate needs more packages: pip install {' '.join(missing)}")
    # The second would ask the hub, in the background, to convert a checkpoint.
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DISABLE_SAFETENSORS_CONVERSION="1")
    if not trust_remote_code:  # or it downloads and runs kernels for the layers that have any
        os.environ["USE_HUB_KERNELS"] = "NO"
    for name in ("torchao", "torch.utils._pytree"):  # both warn when transformers imports an installed torchao
        logging.getLogger(name).setLevel(logging.ERROR)
    from transformers.utils import logging as transformers_logging

    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()


def _reinterpret_candidate(arguments: Namespace) -> None:
    """A --candidate that is a file of text or of weights is the option for that."""
    suffix = Path(arguments.candidate or "").suffix.lower()
    if suffix in (*prompts.JSON_SUFFIXES, ".txt"):
        if arguments.recording:
            raise UsageError("give one recording")
        arguments.recording, arguments.candidate = Path(arguments.candidate), None
    elif suffix == ".gguf" and not arguments.weights:
        arguments.weights, arguments.candidate = arguments.candidate, None


def _settle(arguments: Namespace) -> None:
    _reinterpret_candidate(arguments)
    if arguments.server and arguments.recording:
        raise UsageError("give a --server or a --recording; --record FILE saves a server's replies")
    if (arguments.server or arguments.recording) and (arguments.candidate or arguments.target or arguments.attention):
        what = "a server" if arguments.server else "a recording"
        raise UsageError(
            f"{what} is the candidate, so it takes no --candidate, --backend or --attention; see --weights"
        )
    if not arguments.server and (arguments.server_model or arguments.record):
        raise UsageError("--server-model and --record have no effect without --server")
    if arguments.bits and (arguments.weights or not (arguments.server or arguments.recording or arguments.candidate)):
        raise UsageError("--bits describes an engine's weights where --weights cannot give them")
    if arguments.bits and not 2 <= arguments.bits <= 8:
        raise UsageError("--bits takes the size of a quantized weight, from 2 to 8")
    if str(arguments.weights).lower().endswith(".gguf") and not Path(arguments.weights).is_file():
        raise UsageError(f"cannot read {arguments.weights}: there is no such file")
    arguments.dtype = arguments.dtype and dtypes.parse(arguments.dtype)
    if arguments.dtype not in (None, *dtypes.FLOATS):
        raise UsageError(
            f"--dtype takes {', '.join(dtypes.FLOATS)}, not {arguments.dtype}; --weights gives quantized weights"
        )


def main(arguments: Namespace) -> int:
    _settle(arguments)
    asked = prompts.read(arguments.prompts)
    if arguments.batch and len(asked) < 2:
        raise UsageError("--batch needs at least two prompts")
    models = [Path(name) for name in (arguments.reference, arguments.candidate, arguments.weights) if name]
    read = [*models, *(file for folder in models for pattern in _FOLDER_FILES for file in folder.glob(pattern))]
    common.check_reports(arguments, [*read, *(prompt.file for prompt in asked if os.path.isfile(prompt.file))])
    settings = common.settings_from(arguments, dtypes=(), backends=(), runs_project_code=False)
    try:
        with common.reporting_if_stopped(arguments), ExitStack() as cleanup:
            _prepare_transformers(arguments.trust_remote_code)
            from ..generation.verdict import compare
            from . import generate_setup

            walker = generate_setup.Setup(arguments, asked, settings.tolerances.limits.generation, cleanup).walker()
            with common.progress(walker.most_steps) as report_progress:
                found = compare(walker, report_progress)
            outcome = walker.candidate.outcome()
    except Failure as failure:
        backend = "server" if arguments.server else generate_setup.target_of(arguments).label
        result = Result("generate", "generate", backend, arguments.dtype or "").failed(failure)
        run = Run([result], rerun=None)
        first, *others = map(printable, failure.message.splitlines() or [""])
        return common.finish_with([f"{failure.verdict.upper()}  {first}", *others], run, arguments)
    run = report.as_run(found, outcome, Path(arguments.reference).name)
    known_issues = KnownIssues(settings.known_issues, hardware.cpu_features())
    run.checks = [known_issues.applied_to(result) for result in run.checks]
    return common.finish_with(report.lines_of(found, run), run, arguments)
