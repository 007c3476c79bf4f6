"""Reading annotations from source, as a checker does.

Run-time annotations would not do: they lack what is imported under `TYPE_CHECKING`, they have
forgotten their aliases, and each version of Python prints them differently.
"""

import ast
import builtins
import functools
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib.util import resolve_name
from typing import Any, ParamSpec, TypeVar, TypeVarTuple

from typedpipes.core.pipes.base import IterDataPipe, MapDataPipe
from typedpipes.stubgen.syntax import (
    ANY,
    FORM_HOMES,
    Symbol,
    Variable,
    is_form,
    rewritten,
    split,
    substituted,
    symbol_for,
    variables_in,
)

_VARIABLE_KINDS = ("TypeVar", "ParamSpec", "TypeVarTuple")


def statements(body: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    """The statements of a block that a checker sees, also those under `if`, `try` and the like."""
    for node in body:
        test = ast.unparse(node.test) if isinstance(node, ast.If) else ""
        if isinstance(node, ast.If) and test.endswith("TYPE_CHECKING"):
            yield from statements(node.orelse if test.startswith("not ") else node.body)
        elif isinstance(node, ast.If | ast.Try | ast.ExceptHandler | ast.With | ast.For):
            yield from statements(ast.iter_child_nodes(node))
        elif isinstance(node, ast.stmt):
            yield node


class _Module:
    """The top-level names of a module, by how they were bound."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.body = _parsed(name)
        self.imported_names: dict[str, Symbol] = {}
        #: What `import numpy as np` and `import os.path` bind, by the words that reach it.
        self.imported_modules: dict[str, str] = {}
        self.definitions: dict[str, ast.stmt] = {}
        for node in statements(self.body):
            self._note(node)

    def _note(self, node: ast.stmt) -> None:
        match node:
            case ast.Import(names):
                for each in names:
                    self.imported_modules[each.asname or each.name] = each.name
                    if not each.asname:
                        top = each.name.partition(".")[0]
                        self.imported_modules[top] = top
            case ast.ImportFrom(module, names, level):
                package = sys.modules[self.name].__package__
                origin = resolve_name("." * level + (module or ""), package)
                for each in names:
                    name = each.asname or each.name
                    # Of two imports for different Pythons, that one is right for all of them.
                    if name not in self.imported_names or origin == "typing_extensions":
                        self.imported_names[name] = Symbol(origin, each.name)
            case ast.ClassDef(name) | ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                self.definitions[name] = node
            case _ if isinstance(alias := getattr(node, "name", None), ast.Name):  # `type X = ...`
                self.definitions[alias.id] = node


def _parsed(module: str) -> list[ast.stmt]:
    try:
        return ast.parse(inspect.getsource(sys.modules[module])).body
    except KeyError, OSError, TypeError:
        return []


_module = functools.cache(_Module)


@dataclass(frozen=True)
class Scope:
    """A place in a module, where names have a meaning."""

    module: str
    #: The names that enclosing classes and functions add.
    inner: Mapping[str, ast.expr] = field(default_factory=dict)

    @property
    def body(self) -> list[ast.stmt]:
        """The module's statements; none if it has no source."""
        return _module(self.module).body

    def hint(self, annotation: ast.expr | None) -> ast.expr:
        """Resolve an annotation. Whatever is missing, or a stub could not name, is `Any`."""
        return ANY if annotation is None else rewritten(annotation, self._resolved)

    def within(self, definition: ast.stmt) -> Scope:
        """The scope inside a class, a function or a `type` statement."""
        scope, owner = self, f"{self.module}:{definition.lineno}"
        for parameter in type_parameters(definition):
            bound, default = getattr(parameter, "bound", None), vars(parameter).get("default_value")
            constraints = bound.elts if isinstance(bound, ast.Tuple) else []
            options = {"bound": None if constraints else bound, "default": default}
            name, kind = parameter.name, type(parameter).__name__
            scope = scope._with({name: scope._variable(owner, name, kind, constraints, options)})
        if isinstance(definition, ast.ClassDef):
            scope = scope._with(scope._class_names(definition, owner))
        return scope

    def _with(self, names: Mapping[str, ast.expr]) -> Scope:
        return replace(self, inner={**self.inner, **names})

    def _class_names(self, cls: ast.ClassDef, owner: str) -> dict[str, ast.expr]:
        outside = self._named(cls.name)
        names: dict[str, ast.expr] = {
            node.name: ANY if outside == ANY else ast.Attribute(outside, node.name)
            for node in statements(cls.body)
            if isinstance(node, ast.ClassDef)
        }
        for node in (node for base in cls.bases for node in ast.walk(base)):
            if isinstance(node, ast.Name) and isinstance(found := self._named(node.id), Variable):
                names[node.id] = replace(found, scope=owner)
        return names

    def _resolved(self, node: ast.expr) -> ast.expr | None:
        match node:
            case ast.Name(name):
                return self._named(name)
            case ast.Attribute(parent, name):
                if module := _module(self.module).imported_modules.get(ast.unparse(parent)):
                    return _imported(Symbol(module, name))
                return ANY if (outer := self.hint(parent)) == ANY else ast.Attribute(outer, name)
            case ast.Constant(str(text)):
                try:
                    return self.hint(ast.parse(f"({text}\n)", mode="eval").body)
                except SyntaxError, ValueError:
                    return ANY
            case ast.Subscript():
                return self._subscripted(node)
            case ast.Constant() | ast.BinOp(op=ast.BitOr()) | ast.Tuple() | ast.List():
                return None
        return None if isinstance(node, ast.Starred) else ANY

    def _subscripted(self, node: ast.Subscript) -> ast.expr:
        head, arguments = self.hint(node.value), split(node)[1]
        if is_form(head, "Annotated", "InitVar"):
            return self.hint(arguments[0])
        if is_form(head, "Literal"):
            values = [each if is_literal(each) else self.hint(each) for each in arguments]
            return ast.Subscript(head, ast.Tuple(values) if values[1:] else values[0])
        return ANY if head == ANY else ast.Subscript(head, self.hint(node.slice))

    def _named(self, name: str) -> ast.expr:
        module, here = _module(self.module), Symbol(self.module, name)
        if name in self.inner:
            return self.inner[name]
        if name in module.imported_names:
            return _imported(module.imported_names[name])
        if name in module.definitions:
            return self._declared_variable(name) or here
        if here.value() is not None:  # It came with `import *`.
            return _imported(here)
        return Symbol("builtins", name) if hasattr(builtins, name) else ANY

    def _declared_variable(self, name: str) -> Variable | None:
        match _module(self.module).definitions.get(name):
            case ast.Assign(value=ast.Call(function, [_, *constraints], keywords)):
                kind = self.hint(function)
                if isinstance(kind, Symbol) and is_form(kind, *_VARIABLE_KINDS):
                    given = {keyword.arg: keyword.value for keyword in keywords}
                    options = {option: given.get(option) for option in ("bound", "default")}
                    return self._variable(self.module, name, kind.name, constraints, options)
        return None

    def _variable(
        self,
        owner: str,
        name: str,
        kind: str,
        constraints: Iterable[ast.expr],
        options: Mapping[str, ast.expr | None],
    ) -> Variable:
        scope = self._with({name: ANY})  # A bound may mention the variable itself.

        def closed(annotation: ast.expr) -> ast.expr:
            hint = scope.hint(annotation)
            return substituted(hint, dict.fromkeys(variables_in([hint]), ANY))

        given = {option: closed(hint) for option, hint in options.items() if hint}
        default = options["default"] and scope.hint(options["default"])
        return Variable(owner, name, kind, tuple(map(closed, constraints)), given, default)


def _imported(symbol: Symbol) -> ast.expr:
    value = symbol.value()
    if isinstance(value, TypeVar | ParamSpec | TypeVarTuple):
        return Scope(value.__module__)._declared_variable(value.__name__) or symbol
    if value is IterDataPipe or value is MapDataPipe:
        return symbol_for(value)
    if value is not None and symbol.module not in FORM_HOMES:
        # A star import or a compatibility module must not disguise `Literal` or `Iterable`.
        homes = (Symbol(home, symbol.name) for home in FORM_HOMES)
        symbol = next((home for home in homes if home.value() is value), symbol)
    return ANY if is_form(symbol, "Any") else symbol


def type_parameters(definition: ast.stmt) -> list[Any]:
    """The `T` of `class Op[T]`, for any kind of statement."""
    return getattr(definition, "type_params", [])


def is_literal(node: ast.expr) -> bool:
    """Whether this is a constant, or a negative number."""
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


def definitions_of(thing: Any) -> tuple[list[ast.ClassDef | ast.FunctionDef], Scope]:
    """Each statement that defines a class's or function's name, and the scope around them."""
    scope = Scope(thing.__module__)
    body, found = scope.body, list[ast.ClassDef | ast.FunctionDef]()
    for name in thing.__qualname__.replace(".<locals>", "").split("."):
        if found:
            body, scope = found[-1].body, scope.within(found[-1])
        found = [
            node
            for node in statements(body)
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name
        ]
        if not found:
            break
    return found, scope


def unaliased(hint: ast.expr) -> ast.expr:
    """What `hint` stands for if it is an alias from a module that is loaded, or else itself."""
    head, arguments = split(hint)
    if not isinstance(head, Symbol) or head.module.partition(".")[0] in sys.stdlib_module_names:
        return hint
    module, scope = _module(head.module), Scope(head.module)
    if (origin := module.imported_names.get(head.name)) and origin != head:
        moved = rewritten(hint, lambda part: origin if part is head else None)
        return hint if (meaning := unaliased(moved)) is moved else meaning
    definition = module.definitions.get(head.name)
    value = getattr(definition, "value", None)
    if definition is None or value is None or isinstance(value, ast.Call):
        return hint
    scope = scope.within(definition)
    meaning = scope.hint(value)
    own = [scope.inner[each.name] for each in type_parameters(definition)]
    parameters = variables_in(own or [meaning])
    given = dict(zip(parameters, arguments, strict=False))
    return substituted(meaning, dict.fromkeys(parameters, ANY) | given)
