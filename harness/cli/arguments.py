"""The commands and their options. It imports nothing heavy, so that `--help` is instant."""

from __future__ import annotations

import argparse
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__
from ..core.check_id import OWN_SUITES, SUITES
from ..core.errors import UsageError, unknown

_EXIT_STATUS = (
    "exit status: 0 nothing wrong, 1 something found, 2 bad usage or input, 3 not judged, 4 a fault of opdiff's own"
)
JOBS = {
    "Check": ("run", "model", "generate", "compare"),
    "Find the cause": ("explain", "placement"),
    "Keep CI green": ("accept", "diff", "merge", "report"),
    "Tune tolerances": ("audit", "tune", "judge"),
    "See what is here": ("list", "doctor"),
}
"""The commands, as `--help` groups them."""
_OVERRULES = {
    "--no-known-issues": ("--known-issues",),
    "--no-shrink": ("--shrink-time",),
    "--from": ("--suite",),
    "--issues": ("--checks", "--backend", "--dtype", "--suite", "--from"),
    "--inputs": ("--dim", "--seed"),
    "--recording": ("--timeout", "--memory-limit"),
    **dict.fromkeys(("--atol", "--rtol", "--stol"), ("--precision", "--tolerances")),
}
"""For an option, those that would have no effect beside it."""
_OVERRULES_IN_TUNE = {**_OVERRULES, "--from": ("--seeds", "--suite", "--timeout", "--memory-limit")}


class _Noted(argparse.Action):
    """Stores an option, and notes its long name in `given`. One whose default is a list collects its values.

    A later number replaces an earlier one, as in any command. A second name or file is refused: the user wants both.
    """

    def __call__(
        self, parser: argparse.ArgumentParser, arguments: argparse.Namespace, value: Any, _: Any = None
    ) -> None:
        before = getattr(arguments, self.dest)
        if self.option_strings:
            flag = self.option_strings[-1]
            if isinstance(self.default, list):
                value = [*before, value]
            elif self.nargs == 0:
                value = True
            elif flag in arguments.given and value != before and not isinstance(value, (int, float)):
                parser.error(f"{flag} is given twice, and takes one value")
            arguments.given = {*arguments.given, flag}
        setattr(arguments, self.dest, value)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **details: Any) -> None:
        super().__init__(**details)
        self.register("action", None, _Noted)
        self.register("action", "store_true", partial(_Noted, nargs=0, default=False))
        self.set_defaults(given=frozenset())

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            raise unknown(action.dest, value, action.choices)


def _positive(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")


def _whole_number(text: str, least: int, most: float, in_words: str) -> int:
    if not text.isdecimal() or not least <= int(text) <= most:
        raise argparse.ArgumentTypeError(f"expected a whole number {in_words}, not {text!r}")
    return int(text)


_count = partial(_whole_number, least=1, most=1000, in_words="from 1 to 1000")
_whole = partial(_whole_number, least=1, most=math.inf, in_words="above 0")
_seed = partial(_whole_number, least=0, most=math.inf, in_words="that is not negative")


def _headroom(text: str) -> float:
    if _positive(text) < 1:
        raise argparse.ArgumentTypeError("it is a factor, so it must be at least 1")
    return float(text)


def _many(parser: argparse.ArgumentParser, *flags: str, **details: Any) -> None:
    parser.add_argument(*flags, default=[], **details)


def _project(parser: argparse.ArgumentParser) -> None:
    _many(parser, "--cases", type=Path, metavar="DIR", help="a folder of more cases and backends")
    _many(parser, "--backends", dest="backend_files", type=Path, metavar="FILE", help="more named backends")


def _selection(
    parser: argparse.ArgumentParser,
    suite: str = "quick",
    backends: str = "every CPU backend",
    suites: Sequence[str] = OWN_SUITES,
) -> None:
    parser.add_argument("ops", nargs="*", metavar="OP", help="an op, a glob, or a check id or its start (default: all)")
    _many(parser, "-b", "--backend", help=f"name or name:key=value,...; repeatable (default: {backends})")
    _many(parser, "-d", "--dtype", help="float32, float16, bfloat16, ...; repeatable (default: all)")
    parser.add_argument("--suite", choices=suites, default=suite, help=f"default: {suite}")
    _project(parser)


def _from_a_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--from", dest="from_model", metavar="MODEL", help="take this model's ops, at its shapes")
    _many(parser, "--dim", metavar="NAME=N", help="with --from: the length of a dynamic dimension")


def _judging(parser: argparse.ArgumentParser) -> None:
    _many(parser, "--tolerances", type=Path, metavar="FILE", help="layer this file over tolerances.yaml")
    _many(parser, "--known-issues", type=Path, metavar="FILE", help="layer this file over known-issues.yaml")
    parser.add_argument("--no-known-issues", action="store_true", help="let known issues fail the run")


def _limits(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--timeout", type=_positive, default=120.0, metavar="S", help="for a build or a run (120)")
    parser.add_argument("--memory-limit", type=_positive, metavar="GB", help="how far a check may grow its worker")


def _inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--against", metavar="BACKEND", help="compare with this backend instead of the reference")
    parser.add_argument("--bit-exact", action="store_true", help="with --against: every bit must be equal")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="draw other inputs (default: 0)")


def _reports(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every result as JSON")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="write JUnit XML")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write one page that works offline")


def _matrix(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--matrix", action="store_true", help="show the table of ops by backends, however large")


def _overview(commands: Mapping[str, argparse.ArgumentParser]) -> str:
    lines = ["Is this difference rounding or a bug, and where?"]
    for job, names in JOBS.items():
        lines += ["", f"{job}:", *(f"  {name:<10} {commands[name].description}" for name in names)]
    return "\n".join(lines)


def parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    as_written = argparse.RawDescriptionHelpFormatter
    parser = _Parser(prog="opdiff", usage="opdiff COMMAND ...", formatter_class=as_written, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"opdiff {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", prog="opdiff", help=argparse.SUPPRESS)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, description=summary, epilog=_EXIT_STATUS, allow_abbrev=False)
        added.set_defaults(command=name)
        return added

    run = command("run", "run op cases on backends and judge them against a float64 reference")
    _selection(run, suites=SUITES)
    _from_a_model(run)
    _many(run, "--require", metavar="BACKEND", help="it must run here, and judge each op and dtype that you name")
    _many(run, "--if-installed", metavar="BACKEND", help="like -b, but the run can pass without this backend")
    run.add_argument("--exit-zero", action="store_true", help="exit with 0 on findings too, and say how to accept them")
    run.add_argument("--shard", metavar="I/N", help="run one of N parts; opdiff merge joins their results")
    for group in (_inputs, _judging, _limits, _reports, _matrix):
        group(run)

    accept = command("accept", "write a saved run's findings into your known-issues.yaml, so that the same run passes")
    accept.add_argument("run", type=Path, metavar="RUN.json", help="a run that --json saved")
    _many(accept, "--tolerances", type=Path, metavar="FILE", help="layer this file (default: those that the run had)")
    _many(accept, "--known-issues", type=Path, metavar="FILE", help="layer this file too; the last one is written")
    _project(accept)

    merge = command("merge", "join the saved shards of a run into one report; exit 1 if one is missing")
    merge.add_argument("shards", nargs="+", type=Path, metavar="SHARD.json", help="each shard, as --json saved it")
    for group in (_project, _reports, _matrix):
        group(merge)

    explain = command("explain", "run one check again, find the cause of its failure, and shrink it")
    explain.add_argument("check", metavar="CHECK_ID", help="as a report shows it")
    explain.add_argument("--repro", type=Path, metavar="DIR", help="write a folder for the runtime's vendor")
    explain.add_argument("--pdb", action="store_true", help="first step through the builder, in this process")
    explain.add_argument("--no-shrink", action="store_true", help="keep the input as it is")
    explain.add_argument("--shrink-time", type=_positive, default=60.0, metavar="S", help="at most this long (60)")
    explain.add_argument("--no-fault-hint", action="store_true", help="do not match the case's seeded faults")
    for group in (_inputs, _from_a_model, _project, _judging, _limits, _reports):
        group(explain)

    compare = command(
        "compare", "judge saved tensors: .npy, .npz, .safetensors, .pb, .pt, .json, text, raw, or folders"
    )
    compare.add_argument("actual", metavar="ACTUAL", help="the file or folder to judge")
    compare.add_argument("expected", metavar="EXPECTED", help="the right values")
    compare.add_argument("--input", metavar="FILE", help="the op's input, for a better diagnosis")
    compare.add_argument("-d", "--dtype", dest="raw_dtype", metavar="DTYPE", help="of a raw or text dump")
    compare.add_argument("--shape", help="of a raw or text dump, as 1x3x224x224 (default: the other tensor's)")
    compare.add_argument("--precision", metavar="DTYPE", help="use this dtype's tolerance, whatever is stored")
    for term in ("atol", "rtol", "stol"):
        compare.add_argument(f"--{term}", type=float, help="any of the three replaces the whole tolerance")
    _many(compare, "--tolerances", type=Path, metavar="FILE", help="layer this file over tolerances.yaml")
    _reports(compare)

    model = command("model", "name the node at which a whole model goes wrong")
    model.add_argument(
        "model",
        type=Path,
        metavar="MODEL",
        help=".onnx, .tflite, .pt2, a folder of ONNX's test data, or FILE.py:NAME that returns a model and its inputs",
    )
    model.add_argument(
        "-b",
        "--backend",
        dest="target",
        metavar="BACKEND",
        help="default, by the model's format: onnxruntime, litert, torch or tensorflow",
    )
    model.add_argument("--reference", type=Path, metavar="MODEL", help="the original of a converted or exported model")
    model.add_argument("--grad", action="store_true", help="judge a torch model's gradients too")
    model.add_argument(
        "--max-error", type=_positive, metavar="X", help="how far a quantized model may be from its reference (0.1)"
    )
    model.add_argument("--inputs", metavar="FILE", help="in a format of opdiff compare (default: generated)")
    model.add_argument("--dtype", dest="raw_dtype", metavar="DTYPE", help="of --inputs, if that is a raw dump")
    model.add_argument("--shape", help="of --inputs, if that is a raw dump")
    _many(model, "--dim", metavar="NAME=N", help="the length of a dynamic dimension in generated inputs")
    model.add_argument("--seed", type=_seed, default=0, metavar="N", help="for generated inputs (0)")
    model.add_argument("--repro", type=Path, metavar="DIR", help="write the culprit as a folder for the vendor")
    model.add_argument(
        "--save-mixed", type=Path, metavar="FILE", help="write the model with the proposed float32 nodes"
    )
    for group in (_judging, _project, _limits, _reports):
        group(model)

    generate = command("generate", "say why an engine's generated text differs from a Hugging Face model's")
    add = generate.add_argument
    add("reference", metavar="REFERENCE", help="a Hugging Face name or folder")
    add(
        "--prompts",
        type=Path,
        required=True,
        metavar="FILE",
        help="plain lines or JSON Lines: texts, chats, images or audio",
    )
    add("--chat", action="store_true", help="send each plain prompt as a user's message, through the chat template")
    add("--server", metavar="URL", help="an OpenAI-compatible server as the candidate; its key is in OPDIFF_API_KEY")
    add("--server-model", metavar="NAME", help="which of the server's models (default: its only one)")
    add("--record", type=Path, metavar="FILE", help="save the server's replies, for --recording")
    add("--weights", metavar="MODEL", help="the quantized weights that the engine runs: a GGUF file or a checkpoint")
    add("--bits", type=_whole, metavar="N", help="the size of the engine's quantized weights, if you lack them")
    add("--batch", action="store_true", help="run the prompts together as well as alone")
    add("--candidate", metavar="MODEL", help="another checkpoint, an ONNX export or an engine (default: REFERENCE)")
    add("--recording", type=Path, metavar="FILE", help="what any engine generated, in the place of a candidate")
    add("-b", "--backend", dest="target", metavar="BACKEND", help="torch, onnxruntime, tensorrt-llm or a GPU form")
    add(
        "-d", "--dtype", help="the candidate's (default: that of its weights, and float32 for REFERENCE or a recording)"
    )
    add("--attention", metavar="NAME", help="the candidate's attn_implementation, such as eager or sdpa")
    add("--max-new-tokens", type=_whole, metavar="N", help="for both sides (64)")
    _many(generate, "--set", metavar="NAME=VALUE", help="a setting that your code passes to the reference's generate()")
    _many(generate, "--candidate-set", metavar="NAME=VALUE", help="the same for the candidate")
    add("--trust-remote-code", action="store_true", help="run the Python code that comes with a model")
    for group in (_judging, _project, _limits, _reports):
        group(generate)

    diff = command("diff", "show what changed between two saved runs; exit 1 on a regression")
    diff.add_argument("old", type=Path, metavar="OLD.json", help="the baseline, as --json saved it")
    diff.add_argument("new", type=Path, metavar="NEW.json", help="the run to compare with it")
    _many(diff, "-b", "--backend", help="give it twice, to compare one backend of OLD with another of NEW")
    diff.add_argument("--markdown", type=Path, metavar="FILE", help="append a summary for a CI job to this file")
    diff.add_argument("--json", type=Path, metavar="FILE", help="write every change as JSON")

    report = command("report", "show a saved run as it was judged, or write it as HTML or JUnit XML")
    report.add_argument("run", type=Path, metavar="RUN.json", help="a run that --json saved")
    _reports(report)
    _matrix(report)

    judge = command("judge", "judge a saved run again under today's tolerances and known issues; needs no backend")
    judge.add_argument("run", type=Path, metavar="RUN.json", help="a run that --json saved")
    for group in (_project, _judging, _reports, _matrix):
        group(judge)

    audit = command("audit", "score the tolerances: seeded faults caught, false alarms, and checks that test nothing")
    _selection(audit, "full", "torch and onnxruntime")
    audit.add_argument("--seeds", type=_count, default=3, metavar="N", help="fresh seeds for the correct kernels (3)")
    audit.add_argument("--min-caught", type=_positive, default=100, metavar="PERCENT", help="exit 1 below this (100)")

    tune = command("tune", "propose the tightest tolerances that the measured errors allow")
    _selection(tune, "full")
    tune.add_argument("--seeds", type=_count, default=10, metavar="N", help="how many seeds to measure (10)")
    _many(tune, "--from", dest="saved", type=Path, metavar="RUN.json", help="measure saved runs instead; repeatable")
    tune.add_argument("--headroom", type=_headroom, default=2.0, metavar="X", help="over the worst error (2)")
    tune.add_argument("--loosen", action="store_true", help="also propose looser values, short of any seeded fault")
    tune.add_argument("--write", action="store_true", help="apply the proposals to your tolerances.yaml")
    for measuring in (audit, tune):
        _judging(measuring)
        _limits(measuring)
        measuring.add_argument("--json", type=Path, metavar="FILE", help="write the figures as JSON")

    listing = command("list", "show the ops and backends, or an op's variants")
    _selection(listing, suites=SUITES)
    _from_a_model(listing)
    listing.add_argument("--checks", action="store_true", help="print the id of each selected check")
    listing.add_argument("--issues", action="store_true", help="print the known issues, as Markdown")

    placement = command("placement", "show where each layer ran, from a TensorRT build log or TIDL artifacts")
    placement.add_argument("log", type=Path, metavar="LOG", help="a log file, or an artifacts folder")
    placement.add_argument("--all", action="store_true", help="name every layer")
    placement.add_argument("--json", type=Path, metavar="FILE", help="write every layer as JSON")

    doctor = command("doctor", "show each backend's version, or why it cannot run and how to install it")
    _many(doctor, "-b", "--backend", help="only this one; a named backend's command runs only if it is given here")
    _project(doctor)
    parser.description = _overview(commands.choices)
    parser.epilog = f"opdiff COMMAND --help shows a command's options.\n{_EXIT_STATUS}"
    return parser, dict(commands.choices)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser, commands = parsers()
    if not argv:
        parser.print_help()
        raise SystemExit(2)
    if argv[0] in commands:
        parser, argv = commands[argv[0]], argv[1:]
        arguments, extra = parser.parse_known_intermixed_args(argv)
    else:
        arguments, extra = parser.parse_known_args(argv)
    for word in extra:
        if word.startswith("-"):
            raise unknown("option", word.partition("=")[0], parser._option_string_actions)
        parser.error(f"unexpected argument {word!r}")
    for option, overruled in (_OVERRULES_IN_TUNE if arguments.command == "tune" else _OVERRULES).items():
        for other in overruled:
            if {option, other} <= arguments.given:
                parser.error(f"{other} has no effect beside {option}; leave one out")
    return arguments
