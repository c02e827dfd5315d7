"""A TensorRT build log, in the wording of any version from 5 on, with or without its line breaks."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from .engine import Build, Engine

_NAME = r"(?P<name>.{1,2000}?)"
_FALLBACKS = [
    re.compile(pattern)
    for pattern in (
        rf"^Layer '{_NAME}' \(\w+\): (?P<why>.{{0,500}}?)\.? Switching this layer's device type to GPU",
        rf"Default DLA is enabled but layer {_NAME} is (?P<why>not (?:supported|running) on DLA), falling back to GPU",
        rf"(?:^|\. )Switching (?!this layer|to )(?:layer )?{_NAME} device type to GPU(?P<why>)",
        rf"^Validation failed for DLA layer: {_NAME}\. Switching to GPU fallback(?P<why>)",
    )
]
_CONSTANT = re.compile(rf"Layer '{_NAME}' \(CONSTANT\): |layer (?P<unnamed>\(Unnamed Layer\* \d+\) \[Constant\]) is ")
_REASONS = [
    re.compile(rf"^DLA LAYER: (?P<why>.{{1,200}}? for layer {_NAME} exceeds .*)"),
    re.compile(rf"^{_NAME}: (?P<why>DLA (?:only|cores|does|doesn't|supports|requires) .*)"),
]
_PRECISION = re.compile(rf"No implementation (?:of layer {_NAME} )?obeys the requested constraints")
_OUTCOMES = ("using the fastest implementation", "using a higher precision type", "kOBEY_PRECISION_CONSTRAINTS was set")
_LISTING = re.compile(r"^-+ Layers running on (DLA|GPU)[-: ]*", re.IGNORECASE)
_LISTED = re.compile(r"^\[(Dla|Gpu)Layer\] (?:[A-Z_a-z]+: )?(.+?),?$")
_END = re.compile(r"^Detected \d+ inputs and \d+ output network tensors|^Engine generation completed")
_BUILT = re.compile(r"^Engine generation completed|^Engine built in|^Finished engine building|^&&&& PASSED")
_FAILED = re.compile(
    r"^&&&& FAILED|kOBEY_PRECISION_CONSTRAINTS was set|[Ee]ngine (?:could not be created|set up failed|creation failed)"
    r"|Building engine failed|Failed to (?:build|create) (?:the )?engine|Invalid Engine|engine != nullptr"
    # What Python, a shell and a CI server print when the process dies.
    r"|Traceback \(most recent|\b[A-Z]\w+Error: |terminate called|##\[error\]"
    r"|(?:^|\d )(?:Segmentation fault|Killed|Aborted|Bus error)\b"
)
_DLA_ASKED = re.compile(r"no layer in the network can run on DLA|--useDLACore=\d|^Default DLA is enabled|^DLACore: \d")
_ONLY_MOVES_DATA = re.compile(
    r"(?i)reformat|\b(?:to|from) nvm\b| (?:copy|finish)$|^shuffle_between_|^\(Unnamed Layer\* \d+\) \[Constant\]$"
)

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# What trtexec, the samples, Polygraphy and the Python logger put before a message.
_OWN_PREFIX = re.compile(
    r"((?:\[\d[\d/:. -]{7,24}\] ?)?(?:\[(?:[VIWEF]|TRT|TensorRT|TRT-LLM)\] ?)+(?:(?:WARNING|INFO|VERBOSE|ERROR): )?"
    r"|^(?:WARNING|INFO|VERBOSE|ERROR): (?:\[TRT\]: )?)"
)
_KNOWN_START = re.compile(
    r"-{3,} Layers [Rr]unning on|\[(?:Dla|Gpu)Layer\]|Layer '|Default DLA is enabled|Detected \d+ inputs|&&&& [A-Z]"
    r"|No implementation (?:of layer|obeys)|Engine generation completed|Validation failed for DLA|DLA LAYER: "
)
_ERROR_LEVEL = re.compile(r"\[[EF][\]:]|\b(?:ERROR|FATAL|CRITICAL|error)\b|^[EF]\d{4} ")
_LONGEST_PREFIX = 200
_MOST_LOGGERS = 16


def _as_template(prefix: str) -> str:
    """A pattern for this prefix with any time, level, source file or process id in it."""
    template = ""
    for part in re.findall(r"\w+|\s+|.", prefix):
        if re.match(r"\w", part):
            template += r"\w++"
        elif part.isspace():
            template += r"\s*+"
        else:
            template += re.escape(part)
    return template


def _logger_prefixes(lines: list[str]) -> re.Pattern[str]:
    """What a logger, a CI server or a container puts before each line. It shows on the lines that are TensorRT's."""
    templates: set[str] = set()
    for line in lines:
        start = _KNOWN_START.search(line, 0, 2 * _LONGEST_PREFIX)
        if start is None:
            continue
        own = _OWN_PREFIX.search(line, 0, start.start())
        prefix = line[: (own or start).start()]
        if prefix.strip() and len(prefix) <= _LONGEST_PREFIX and len(templates) < _MOST_LOGGERS:
            templates.add(_as_template(prefix))
    return re.compile("|".join([*sorted(templates, key=len, reverse=True), ""]))


def _messages(log: str) -> Iterator[tuple[str, bool]]:
    """Each message without what was put before it, and whether it is an error.

    TensorRT's prefix starts a message even in the middle of a line, as in a log pasted without its breaks.
    """
    lines = _COLOUR.sub("", log).replace("\xa0", " ").splitlines()  # a web page has non-breaking spaces
    logger_prefix = _logger_prefixes(lines)
    for line in lines:
        found = logger_prefix.match(line)
        assert found  # the last alternative is empty
        first, *rest = _OWN_PREFIX.split(line[found.end() :])
        prefixed = [(found[0], first), *zip(rest[::2], rest[1::2])]
        for prefix, text in prefixed:
            if text.strip():
                yield text.strip(), bool(_ERROR_LEVEL.search(prefix))


def _names(listing: str) -> Iterator[str]:
    """Split at the commas that are outside brackets: `{conv1,relu1}, PWN(a, b), pool,` has three."""
    depth = start = 0
    for index, character in enumerate(listing + ","):
        depth += (character in "{([") - (character in "})]")
        if character == "," and depth <= 0:
            if name := listing[start:index].strip():
                yield name
            start = index + 1


def _first_match(patterns: Iterable[re.Pattern[str]], message: str) -> re.Match[str] | None:
    for pattern in patterns:
        if found := pattern.search(message):
            return found
    return None


class _Reader:
    def __init__(self) -> None:
        self.engines = [Engine()]
        self.reasons: dict[str, list[str]] = {}
        self.listing = ""
        self.listed_gpu = False
        self.dla_asked = False
        self.nothing_on_dla: set[int] = set()
        self.failure: str | None = None
        self.open_error: str | None = None
        """The first error since a build last got further. TensorRT also logs errors from which it recovers."""
        self.in_trtexec = False

    def follow_the_build(self, message: str, is_error: bool) -> None:
        if _FAILED.search(message):
            self.failure = self.failure or self.open_error or message
        elif _END.match(message) or _BUILT.match(message):
            self.open_error = None
        elif is_error:
            self.open_error = self.open_error or message
        if message.startswith("&&&& RUNNING"):
            self.in_trtexec = True
        elif _BUILT.match(message):
            self.in_trtexec = False
            if self.engines[-1].layers:
                self._next_engine()

    def _next_engine(self) -> None:
        self.engines.append(Engine())
        self.reasons, self.listing, self.listed_gpu = {}, "", False

    def read(self, message: str) -> None:
        heading = _LISTING.match(message)
        fallback = _first_match(_FALLBACKS, message) if "GPU" in message else None
        if self.listed_gpu and (fallback or (heading and heading[1].upper() == "DLA")):
            self.failure = self.failure or self.open_error
            self._next_engine()  # a log cut down to its warnings has no closing line
        engine = self.engines[-1]
        self.dla_asked = self.dla_asked or bool(_DLA_ASKED.search(message))
        if "no layer in the network can run on DLA" in message:
            self.nothing_on_dla.add(len(self.engines) - 1)
        if heading:
            self.listing, message = heading[1].lower(), message[heading.end() :]
            self.listed_gpu = self.listing == "gpu"
        if fallback:
            layer = engine.layer(fallback["name"], "gpu")
            layer.fallback = True
            earlier_reasons = "; ".join(self.reasons.pop(layer.name, []))
            layer.reason = earlier_reasons or layer.reason or fallback["why"] or "not on the DLA"
            engine.fallback_warnings.append(layer.name)
        elif precision := _PRECISION.search(message):
            name = precision["name"] or "(a layer that the log does not name)"
            layer = engine.layer(name, "unknown")
            layer.ignored_precision = next((outcome for outcome in _OUTCOMES if outcome in message), "not obeyed")
            engine.precision_warnings.append(name)
        elif listed := _LISTED.match(message):
            engine.layer(listed[2], "").device = listed[1].lower()
        elif self.listing and message.endswith(","):
            for name in _names(message):
                engine.layer(name, "").device = self.listing
        elif "DLA" in message and (reason := _first_match(_REASONS, message)):
            self.reasons.setdefault(reason["name"], []).append(reason["why"].rstrip("."))
        elif message:
            self.listing = ""
        lists_a_dla_layer = (self.listing == "dla" and bool(message)) or message.startswith("[DlaLayer]")
        if self.dla_asked or engine.fallback_warnings or lists_a_dla_layer:
            engine.accelerator = "dla"
        if _END.match(message):
            self._next_engine()


def constants_in(log: Iterable[str]) -> set[str]:
    """The names of the layers that these messages show to be constants."""
    return {found["name"] or found["unnamed"] for found in map(_CONSTANT.search, log) if found}


def _mark_silent_fallbacks(engine: Engine) -> None:
    """Once the DLA is asked for, a layer on the GPU has fallen back, with or without a warning."""
    for layer in engine.layers.values():
        if layer.device == "gpu" and not layer.fallback and not _ONLY_MOVES_DATA.search(layer.name):
            parts = [engine.layers.get(part) for part in layer.name.split(" + ")]
            layer.fallback = not all(part and part.fallback for part in parts)
            layer.reason = "listed on the GPU" if layer.fallback else "fused from layers that fell back"


def parse(text: str) -> Build:
    reader = _Reader()
    for message, is_error in _messages(text):
        reader.read(message)
        reader.follow_the_build(message, is_error)
    is_cut = reader.in_trtexec or bool(reader.engines[-1].layers) or bool(reader.listing)
    for index in reader.nothing_on_dla:
        if not reader.engines[index].layers:
            reader.engines[index].layer("the whole network", "gpu")
    engines = [engine for engine in reader.engines if engine.layers]
    for engine in engines:
        if engine.accelerator:
            _mark_silent_fallbacks(engine)
    return Build(engines, reader.failure or reader.open_error, is_cut)
