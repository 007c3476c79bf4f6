"""Python source for the type of what was seen."""

import keyword
import re
from itertools import chain, count
from types import NoneType

import numpy as np
import torch

from typedpipes.cli.infer_seen import SCALARS, Arrays, Axis, Seen

_NUMPY_SCALARS = {"str": "str_", "bytes": "bytes_", "bool": "bool_", "float128": "longdouble"}


def source_of(seen: Seen, name: str) -> str:
    """Return a module that defines `name` as the type of the values in `seen`."""
    module = _Module()
    hint = module.hint(seen, name, is_top=True)
    if hint != name:
        module.definitions.append(f"{name}: {module.typing('TypeAlias')} = {hint}")
    return "\n\n\n".join([module.header(), *module.definitions]) + "\n"


class _Module:
    """Collects definitions and imports while hints are written."""

    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._typing: set[str] = set()
        self._standard: set[str] = set()
        self._others: set[str] = set()
        self._classes: set[str] = set()
        self._axis_names: dict[int, str] = {}

    def header(self) -> str:
        standard = [
            *sorted(self._standard),
            f"from typing import {', '.join(sorted(self._typing))}",
        ]
        others = sorted(self._others, key=lambda line: (line.startswith("from"), line))
        return "\n\n".join("\n".join(group) for group in (standard, others) if group)

    def typing(self, name: str) -> str:
        self._typing.add(name)
        return name

    def hint(self, seen: Seen, name: str, is_top: bool = False) -> str:
        """The hint for `seen`. Any record in it gets a class whose name starts with `name`."""
        scalars = set(seen.scalars)
        if float in scalars and not seen.has_large_int:
            scalars.discard(int)
        members = [self._scalar(cls) for cls in SCALARS if cls in scalars - {NoneType}]
        members += [self._array(kind, arrays) for kind, arrays in seen.arrays.items()]
        if seen.items:
            members.append(f"list[{self.hint(seen.items, f'{name}Item')}]")
        for positions in seen.tuples.values():
            items = ", ".join(self.hint(each, f"{name}Item") for each in positions)
            members.append(f"tuple[{items or '()'}]")
        if seen.entries:
            key, value = (self.hint(each, f"{name}Value") for each in seen.entries)
            members.append(f"dict[{key}, {value}]")
        elif seen.fields:
            is_alias = is_top and seen.dict_count < seen.count
            members.append(self._record(seen, f"{name}Dict" if is_alias else name))
        elif seen.dict_count:
            members.append(f"dict[str, {self.typing('Any')}]")
        if object in scalars or not members:  # Nulls alone say nothing of the other values.
            return self.typing("Any")
        return " | ".join(members + ["None"] * (NoneType in scalars))

    def _scalar(self, cls: type) -> str:
        if cls.__module__ == "builtins":
            return cls.__name__
        self._standard.add(f"import {cls.__module__}")
        return f"{cls.__module__}.{cls.__name__}"

    def _array(self, kind: type, arrays: Arrays) -> str:
        dtypes = sorted(arrays.dtypes)
        metadata = []
        if arrays.axes is not None:
            self._others.add("from typedpipes import Shape")
            metadata.append(f'Shape("{self._shape(arrays.axes)}")')
        if kind is torch.Tensor:
            self._others.add("import torch")
            base = "torch.Tensor"
            metadata += [f"torch.{dtypes[0]}"] if len(dtypes) == 1 else []
        else:
            self._others |= {"import numpy as np", "from numpy.typing import NDArray"}
            names = (_NUMPY_SCALARS.get(dtype, dtype) for dtype in dtypes)
            scalars = (name if hasattr(np, name) else "generic" for name in names)
            base = f"NDArray[{' | '.join(f'np.{name}' for name in scalars)}]"
        return f"{self.typing('Annotated')}[{', '.join([base, *metadata])}]" if metadata else base

    def _shape(self, axes: list[Axis]) -> str:
        usual = "chw" if len(axes) == 3 else "n" * len(axes)
        return " ".join(map(self._axis, axes, usual, strict=False))

    def _axis(self, axis: Axis, usual_name: str) -> str:
        if axis.size is not None:
            return str(axis.size)
        if axis.history not in self._axis_names:
            self._axis_names[axis.history] = _unused(usual_name, set(self._axis_names.values()))
        return self._axis_names[axis.history]

    def _record(self, seen: Seen, name: str) -> str:
        name = _unused(name, self._classes)
        self._classes.add(name)
        fields = {}
        for key, values in seen.fields.items():
            words = re.findall("[A-Za-z0-9]+", key[:40]) or ["field"]
            hint = self.hint(values, name + "".join(word[0].upper() + word[1:] for word in words))
            is_optional = values.count < seen.dict_count
            fields[key] = f"{self.typing('NotRequired')}[{hint}]" if is_optional else hint
        base = self.typing("TypedDict")
        # In a class body, a key called `int` would hide the type from a checker.
        used = set(re.findall(r"(?<![.\w])\w+", re.sub('".*?"', "", " ".join(fields.values()))))
        if all(_can_be_attribute(key) and key not in used for key in fields):
            body = "".join(f"\n    {key}: {hint}" for key, hint in fields.items())
            self.definitions.append(f"class {name}({base}):{body}")
        else:
            body = "".join(f"        {_literal(key)}: {hint},\n" for key, hint in fields.items())
            self.definitions.append(f'{name} = {base}(\n    "{name}",\n    {{\n{body}    }},\n)')
        return name


def _unused(name: str, taken: set[str]) -> str:
    names = chain([name], (f"{name}{number}" for number in count(len(taken) + 1)))
    return next(each for each in names if each not in taken)


def _can_be_attribute(key: str) -> bool:
    # Python normalizes names outside ASCII, and mangles those that start with two underscores.
    is_mangled = key.startswith("__") and key != "__key__"
    return key.isascii() and key.isidentifier() and not (keyword.iskeyword(key) or is_mangled)


def _literal(key: str) -> str:
    text = repr(key)
    return text if '"' in text else f'"{text[1:-1]}"'
