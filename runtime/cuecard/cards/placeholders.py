"""`{{...}}` in an instruction. Files are read with the card; the rest is filled in when it runs."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cuecard.cards.files import MAX_FILE_BYTES, Inputs
from cuecard.cards.nodes import Scalar
from cuecard.diagnostics import Diagnostic, Span, did_you_mean, listed, near_miss
from cuecard.errors import CardError

HOME_NAME = ".fast-agent"
MAX_INSTRUCTION = 8 * MAX_FILE_BYTES
NAMES = frozenset(
    (
        *("currentDate", "env", "workspaceRoot", "hostPlatform", "pythonVer"),
        *("agentName", "agentType", "agentCardPath", "agentCardDir"),
        *("serverInstructions", "agentSkills", "agentInternalResources", "agents"),
        *("environmentDir", "environmentAgentCardsDir", "environmentToolCardsDir"),
        *("homeDir", "homeAgentCardsDir", "homeToolCardsDir"),
        *("model_specific", "modelName", "modelProvider", "modelReferences"),
        *(f"executionEnvironment{part}" for part in ("", "Name", "Kind", "Provider", "Shell", "Cwd")),
    )
)
DEFAULT_INSTRUCTION = """\
You are a helpful assistant.

{{serverInstructions}}{{agentSkills}}{{file_silent:AGENTS.md}}

{{env}}

Today is {{currentDate}}."""

_PLACEHOLDER = re.compile(r"\\(\{\{|\}\})|\{\{(?:(file|file_silent|url|internal):([^{}\n]+)|(\w+))\}\}")
_BUNDLED = Path(__file__).with_name("texts")
_BUNDLED_AS = {"smart_agent_cards": "agent_cards"}


@dataclass(frozen=True, slots=True)
class Name:
    name: str


@dataclass(frozen=True, slots=True)
class Url:
    url: str
    at: Span | None


@dataclass(frozen=True, slots=True)
class Template:
    parts: tuple[str | Name | Url, ...]

    @property
    def urls(self) -> list[Url]:
        return [part for part in self.parts if isinstance(part, Url)]

    def render(self, values: Mapping[str, str]) -> str:
        """`values` is keyed by name or URL. What it lacks stays as it was written."""

        def text_of(part: str | Name | Url) -> str:
            if isinstance(part, Name):
                return values.get(part.name, f"{{{{{part.name}}}}}")
            return values.get(part.url, f"{{{{url:{part.url}}}}}") if isinstance(part, Url) else part

        return "".join(map(text_of, self.parts))


@dataclass(frozen=True)
class Includes:
    """Where a card's `{{file:}}` may look."""

    inputs: Inputs
    workspace: Path
    home: Path | None
    card_folder: Path
    source_folder: Path

    def read(self, written: str, at: Span | None) -> str:
        path = Path(written)
        if path.is_absolute() or written.startswith("~"):
            help = "write the path relative to the workspace"
            raise CardError(Diagnostic("absolute-include", f"`{written}` is an absolute path", at, help))
        places = [self.workspace / path, self.card_folder / path]
        if self.home and path.parts[:1] == (HOME_NAME,):
            # Packs name the environment folder by its usual place, wherever `--env` has put it.
            places.insert(0, self.home.joinpath(*path.parts[1:]))
        inside = [place for place in places if self._allows(place)]
        for place in inside:
            if not (file := self.inputs.read(place)).missing:
                return file.readable(at).text
        outside = [place for place in places if place not in inside and os.path.lexists(place)]
        if outside or not inside:
            for link in filter(os.path.islink, outside):
                self.inputs.read(link)  # Only so that the card is read again when the link is replaced.
            message = f"`{written}` leads outside the workspace and the card's folder"
            raise CardError(Diagnostic("include-outside", message, at, "move or copy the file inside"))
        return self.inputs.read(inside[0]).readable(at).text

    def _allows(self, place: Path) -> bool:
        if "\0" in str(place):
            return False
        real = Path(os.path.realpath(place))
        roots = (self.workspace, self.source_folder, self.home)
        return any(real.is_relative_to(os.path.realpath(root)) for root in roots if root)


def parse_template(text: str, written: object, includes: Includes, problems: list[Diagnostic]) -> Template:
    """`written` is the node that the text came from, if it came from a file."""
    parts = tuple(part for part in _parts(text, written, includes, problems) if part)
    if sum(len(part) for part in parts if isinstance(part, str)) > MAX_INSTRUCTION:
        message = "with its includes, the instruction is larger than the limit of 16 MiB"
        at = _Finder(written).span(text[:1])
        problems.append(Diagnostic("file-too-large", message, at, "include less, or let a tool read it"))
    return Template(parts)


def _parts(text: str, written: object, includes: Includes, problems: list[Diagnostic]) -> Iterator[str | Name | Url]:
    finder, done = _Finder(written), 0
    for match in _PLACEHOLDER.finditer(text):
        yield text[done : match.start()]
        done = match.end()
        brace, kind, argument, name = match.groups()
        if brace or name in NAMES:
            yield brace or Name(name)
            continue
        at = finder.span(match[0])
        if name:
            yield match[0]
            if len(name) > 6 and (meant := near_miss(name, NAMES)):
                message = f"`{match[0]}` is not a placeholder, so it stays as it is"
                help = f"did you mean `{{{{{meant}}}}}`?"
                problems.append(Diagnostic("unknown-placeholder", message, at, help, "warning"))
            continue
        try:
            if kind == "internal":
                yield from _parts(_bundled(argument.strip(), at), None, includes, problems)
            else:
                yield _url(argument.strip(), at) if kind == "url" else includes.read(argument.strip(), at)
        except CardError as error:
            problems += _quietened(error) if kind == "file_silent" else error.diagnostics
    yield text[done:]


def _quietened(error: CardError) -> list[Diagnostic]:
    expected = ("missing-file", "absolute-include")
    return [replace(each, severity="warning") for each in error.diagnostics if each.code not in expected]


def _url(url: str, at: Span | None) -> Url:
    if url.startswith("hf://"):
        kind, rest = re.findall(r"hf://(datasets/|spaces/)?(.*)", url)[0]
        owner, _, rest = rest.partition("/")
        repository, _, path = rest.partition("/")
        repository, _, revision = repository.partition("@")
        url = f"https://huggingface.co/{kind}{owner}/{repository}/resolve/{revision or 'main'}/{path}"
    if not url.startswith(("http://", "https://")):
        raise CardError(Diagnostic("bad-value", f"`{url}` is not a web address", at, "start it with `https://`"))
    return Url(url, at)


def _bundled(name: str, at: Span | None) -> str:
    known = [*(path.stem for path in sorted(_BUNDLED.glob("*.md"))), *_BUNDLED_AS]
    if name not in known:
        help = did_you_mean(name, known, f"use one of {listed(known)}")
        raise CardError(Diagnostic("unknown-placeholder", f"no bundled text is named `{name}`", at, help))
    return (_BUNDLED / f"{_BUNDLED_AS.get(name, name)}.md").read_text(encoding="utf-8").strip()


class _Finder:
    """Finds placeholders in the file one after another; YAML folding makes offsets in the value useless."""

    def __init__(self, written: object) -> None:
        self._place = written.place if isinstance(written, Scalar) else None

    def span(self, text: str) -> Span | None:
        if not self._place:
            return None
        file, start, end = self._place
        if (found := file.text.find(text, start, end)) == -1:
            return file.span(start, end)
        self._place = file, found + len(text), end
        return file.span(found, found + len(text))
