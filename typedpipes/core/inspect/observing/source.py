"""Python source for an inferred type."""

import keyword
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from types import NoneType
from typing import Annotated, Any, Literal, NotRequired, Union, get_args, is_typeddict

import numpy as np
import torch
from annotated_types import Ge, Interval, Len
from numpy.typing import NDArray

from typedpipes.hints import Finite, Hint, origin_of

_WIDTH = 100
_TOKENS = re.compile(r"""[][(),|]|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_FROM_IMPORTS = ("typing", "collections.abc")


def source_of(hint: Hint, name: str, classes: Sequence[type]) -> str:
    """A module that defines `classes`, and then `name` as `hint`."""
    module = _Module(classes)
    definitions = list(map(module.definition, classes))
    if hint not in classes:
        definitions.append(_wrapped(f"type {name} = {module.text(hint)}"))
    return "\n\n\n".join(filter(None, [module.header(), *definitions])) + "\n"


class _Module:
    """Collects imports while hints are written."""

    def __init__(self, classes: Sequence[type]) -> None:
        self._classes = classes
        self._modules: set[str] = set()
        self._names: defaultdict[str, set[str]] = defaultdict(set)

    def header(self) -> str:
        lines = [f"import {module}" for module in sorted(self._modules)]
        for module, names in sorted(self._names.items()):
            lines.append(f"from {module} import {', '.join(sorted(names))}")
        standard = [line for line in lines if re.split("[ .]", line)[1] in sys.stdlib_module_names]
        others = [line for line in lines if line not in standard]
        return "\n\n".join("\n".join(group) for group in (standard, others) if group)

    def definition(self, cls: type) -> str:
        name = cls.__name__
        fields = {key: self.text(hint) for key, hint in cls.__annotations__.items()}
        base = self._imported("typing", "TypedDict" if is_typeddict(cls) else "Protocol")
        closed = ", closed=True" * bool(getattr(cls, "__closed__", False))
        # In a class body, a key called `int` would hide the type from a checker.
        used = set(re.findall(r"(?<![.\w])\w+", re.sub('".*?"', "", " ".join(fields.values()))))
        if base == "Protocol" or all(_can_be_attribute(key) and key not in used for key in fields):
            lines = [_wrapped(f"    {key}: {text}") for key, text in fields.items()]
            return "\n".join([f"class {name}({base}{closed}):", *(lines or ["    pass"])])
        body = "".join(f"        {_literal(key)}: {text},\n" for key, text in fields.items())
        closed = closed.replace(" ", "\n    ")
        return f'{name} = {base}(\n    "{name}",\n    {{\n{body}    }}{closed},\n)'

    def text(self, hint: Hint) -> str:
        origin, args = origin_of(hint), get_args(hint)
        if origin is Union:
            return " | ".join(map(self.text, args))
        if origin is Annotated:
            parts = [self.text(args[0]), *map(self._metadata, args[1:])]
            return f"{self._imported('typing', 'Annotated')}[{', '.join(parts)}]"
        if origin is Literal:
            return f"{self._imported('typing', 'Literal')}[{', '.join(map(_literal, args))}]"
        if origin is NotRequired:
            return f"{self._imported('typing', 'NotRequired')}[{self.text(args[0])}]"
        if origin is NDArray:
            return f"{self._imported('numpy.typing', 'NDArray')}[{self.text(args[0])}]"
        if origin is not None:
            return f"{self.text(origin)}[{', '.join(map(self.text, args)) or '()'}]"
        return {NoneType: "None", ...: "..."}.get(hint) or self._class(hint)

    def _class(self, cls: Any) -> str:
        module, name = cls.__module__, str(cls.__qualname__)
        if cls in self._classes or module == "__main__" or "<locals>" in name:
            return str(cls.__name__)
        if module in _FROM_IMPORTS:
            return self._imported(module, name)
        if module == "numpy" and issubclass(cls, np.generic):
            self._modules.add("numpy as np")
            return f"np.{name}"
        if getattr(sys.modules.get(module), name.partition(".")[0], None) is None:
            return self._imported("typing", "Any")  # It has no name to import, as a generator.
        if module == "builtins":
            return name
        self._modules.add(module)
        return f"{module}.{name}"

    def _metadata(self, item: Any) -> str:
        match item:
            case torch.dtype():
                return repr(item)
            case Interval(ge=low, le=high):
                return f"{self._imported('annotated_types', 'Interval')}(ge={low}, le={high})"
            case Ge(ge=low):
                return f"{self._imported('annotated_types', 'Ge')}({low})"
            case Len(min_length=low, max_length=high):
                return f"{self._imported('annotated_types', 'Len')}({low}, {high})"
        if item is Finite:
            return self._imported("typedpipes", "Finite")
        self._imported("typedpipes", type(item).__name__)
        return repr(item)

    def _imported(self, module: str, name: str) -> str:
        self._names[module].add(name)
        return name


def _wrapped(line: str) -> str:
    """Break a long line inside its last pair of outer brackets, as a formatter would."""
    if len(line) <= _WIDTH:
        return line
    depth, opened, closed, cuts = 0, 0, 0, list[int]()
    for token in _TOKENS.finditer(line):
        depth += (token[0] in "[(") - (token[0] in "])")
        if token[0] == "[" and depth == 1:
            opened, cuts = token.end(), []
        elif token[0] == "]" and not depth:
            closed = token.start()
        elif token[0] in ",|" and depth == 1 and closed < opened:
            cuts.append(token.end() if token[0] == "," else token.start())
    if not closed:
        return line
    indent = " " * (len(line) - len(line.lstrip()))
    parts = [line[opened:closed]]
    if len(indent) + 4 + len(parts[0]) > _WIDTH:
        parts = [line[start:end].strip() for start, end in pairwise([opened, *cuts, closed])]
        parts[-1] += "," * any(part.endswith(",") for part in parts)
    inner = (_wrapped(f"{indent}    {part}") for part in parts)
    return "\n".join([line[:opened], *inner, indent + line[closed:]])


def _can_be_attribute(key: str) -> bool:
    # Python normalizes names outside ASCII, and mangles those that start with two underscores.
    is_mangled = key.startswith("__") and key != "__key__"
    return key.isascii() and key.isidentifier() and not (keyword.iskeyword(key) or is_mangled)


def _literal(key: str) -> str:
    text = repr(key)
    return text if '"' in text else f'"{text[1:-1]}"'
