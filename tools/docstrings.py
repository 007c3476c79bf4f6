"""A docstring and a signature, as the Markdown of a reference entry."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from typing import NamedTuple, Unpack, get_args, get_origin

from typedpipes.hints import fields_of, written_signature

WIDTH = 96

_ARGS = re.compile(r"^Args:\n((?:(?: +.*)?\n)*)", re.MULTILINE)
_ENTRY = re.compile(r"^\**(\w+): *(.*(?:\n .*)*)", re.MULTILINE)


class Docstring(NamedTuple):
    """A docstring's parts: its first paragraph, the others, and its `Args:` section."""

    summary: str
    paragraphs: list[str]
    meanings: dict[str, str]


def parse(documented: object) -> Docstring:
    """Read a docstring. A class also gets the meanings that its bases give to parameters."""
    text = inspect.cleandoc(documented.__doc__ or "") + "\n"
    meanings: dict[str, str] = {}
    if isinstance(documented, type):
        for base in reversed(documented.__bases__):
            meanings |= parse(base).meanings
    if section := _ARGS.search(text):
        entries = _ENTRY.findall(textwrap.dedent(section[1]))
        meanings |= {name: " ".join(meaning.split()) for name, meaning in entries}
    summary, *paragraphs = _ARGS.sub("", text).strip().split("\n\n")
    return Docstring(summary, paragraphs, meanings)


def parameters_of(function: Callable[..., object]) -> list[inspect.Parameter]:
    """The parameters that a caller passes: no `self`, and no annotations."""
    try:
        parameters = written_signature(function).parameters.values()
    except ValueError:  # A class with a built-in constructor.
        return []
    return [part for each in parameters if each.name != "self" for part in _spelled_out(each)]


def _spelled_out(parameter: inspect.Parameter) -> list[inspect.Parameter]:
    """The keywords that `**options: Unpack[Options]` stands for, or else the parameter."""
    hint = parameter.annotation
    if parameter.kind is not parameter.VAR_KEYWORD or get_origin(hint) is not Unpack:
        return [parameter.replace(annotation=parameter.empty)]
    return [
        inspect.Parameter(name, parameter.KEYWORD_ONLY, default=_Shown("..."))
        for name in fields_of(get_args(hint)[0]) or ()
    ]


class _Shown(str):
    __repr__ = str.__str__


def _default(parameter: inspect.Parameter) -> _Shown:
    value = parameter.default
    text = getattr(value, "__name__", None) or repr(value)
    return _Shown("..." if text.startswith("<") else text)


def call_text(name: str, parameters: list[inspect.Parameter]) -> str:
    """A call with every parameter and default."""
    shown = [p if p.default is p.empty else p.replace(default=_default(p)) for p in parameters]
    text = f"{name}{inspect.Signature(shown)}"
    return textwrap.fill(text, WIDTH, subsequent_indent="    ", break_on_hyphens=False)


def body(docstring: Docstring, parameters: list[inspect.Parameter]) -> Iterator[str]:
    """The blocks that follow an entry's signature: examples, prose, and a table of parameters."""
    for paragraph in docstring.paragraphs:
        yield f"```pycon\n{paragraph}\n```" if paragraph.startswith(">>>") else paragraph
    if parameters:
        rows = (_row(each, docstring.meanings.get(each.name, "")) for each in parameters)
        yield "\n".join(["| Parameter | Default | Meaning |", "|---|---|---|", *rows])


def _row(parameter: inspect.Parameter, meaning: str) -> str:
    name, default = parameter.name, f"`{_default(parameter)}`"
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        name, default = str(parameter), ""
    elif default == "`...`":
        default = "optional"
    elif parameter.default is parameter.empty:
        default = "required"
    cells = (f"`{name}`", default, meaning)
    return f"| {' | '.join(cell.replace('|', r'\|') for cell in cells)} |"


def unexplained(documented: object, parameters: list[inspect.Parameter]) -> list[str]:
    """The parameters that the docstring has no `Args:` entry for."""
    meanings = parse(documented).meanings
    return [each.name for each in parameters if each.name not in meanings]
