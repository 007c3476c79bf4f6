"""Evaluate string annotations, keeping as much of a hint as can be known."""

import ast
import sys
import warnings
from collections import ChainMap
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Unpack

from typedpipes.hints.model.scopes import (
    Namespace,
    annotated_object,
    is_installed,
    reference_text,
    scope_of,
)
from typedpipes.hints.model.syntax import (
    Hint,
    Recursion,
    annotate,
    join,
    map_children,
    subscript,
)

_UNKNOWN: Any = object()
_warned: set[str] = set()


def resolve(
    hint: Hint, owner: object, localns: Namespace | None = None, *, strict: bool = False
) -> Hint:
    """Evaluate the strings in `hint`, at any depth, where `owner` was defined.

    >>> resolve(list["int | None"], resolve)
    list[int | None]

    `localns` holds the enclosing function's locals. A name that can't be found becomes `Any`, with
    one warning; with `strict=True` it raises `NameError`.
    """
    resolver = Resolver(annotated_object(owner), localns)
    resolved = resolver.resolve(hint)
    resolver.report(strict)
    return resolved


def name_of(owner: object) -> str:
    """What a message calls the function, class or alias that has some annotations."""
    return getattr(owner, "__qualname__", getattr(owner, "__name__", "a hint"))


def warn_unchecked(owner: object, problem: str, fix: str) -> None:
    """Warn, once, that a part of `owner`'s annotations is taken as `Any`."""
    identity = f"{getattr(owner, '__module__', '')}: {problem}"
    if identity not in _warned and not is_installed(owner):  # The user could not fix that.
        warnings.warn(f"{problem}, so that part is not checked. {fix}", stacklevel=4)
        _warned.add(identity)


class Resolver:
    """Resolves hints in one scope, and collects the names that it could not find."""

    def __init__(self, owner: object, localns: Namespace | None = None) -> None:
        self.missing: list[str] = []
        self._owner = owner
        self._localns = localns
        self._scope: Namespace | None = None
        self._open: dict[str, Recursion] = {}

    def resolve(self, hint: Hint) -> Hint:
        """`hint` with every forward reference replaced."""
        text = reference_text(hint)
        if text is None:
            return map_children(hint, self.resolve)
        if text in self._open:
            return self._open[text]
        if self._scope is None:
            self._scope = scope_of(self._owner, self._localns)
        outer = self._scope
        self._scope = self._with_own_names(hint, outer)
        recursion = self._open[text] = Recursion(text)
        try:
            recursion.value = self.resolve(self._evaluate(_parse(text)))
        finally:
            del self._open[text]
            self._scope = outer
        return recursion.value

    def report(self, strict: bool = False) -> None:
        """Raise or warn about the missing names, if any. Each warning is given once."""
        if not self.missing:
            return
        names = ", ".join(map(repr, dict.fromkeys(self.missing)))
        problem = f"Cannot resolve {names} in the annotations of {name_of(self._owner)}"
        fix = "Define or import it at run time, outside `if TYPE_CHECKING`."
        if strict:
            raise NameError(f"{problem}. {fix}", name=self.missing[0])
        warn_unchecked(self._owner, problem, fix)

    def _with_own_names(self, reference: Hint, scope: Namespace) -> Namespace:
        """Add what a `ForwardRef` knows: a TypedDict's inherited fields name their own module."""
        layers: list[Any] = [getattr(reference, "__extra_names__", None) or {}]
        module = getattr(reference, "__forward_module__", None)
        if module in sys.modules and module != getattr(self._owner, "__module__", None):
            layers.append(vars(sys.modules[module]))
        layers.append(scope)
        return ChainMap(*layers)

    def _evaluate(self, node: ast.expr) -> Hint:
        """Evaluate an annotation piece by piece, so that one unknown name spoils only itself."""
        match node:
            case ast.BinOp(left, ast.BitOr(), right):
                return join(self.resolve(self._evaluate(side)) for side in (left, right))
            case ast.List(items):
                return [self._evaluate(item) for item in items]
            case ast.Tuple(items):
                return tuple(self._evaluate(item) for item in items)
            case ast.Starred(inner):
                return subscript(Unpack, [self._evaluate(inner)])
            case ast.Subscript(generic, index):
                return self._subscript(self._value(generic), index)
        value = self._value(node)
        return Any if value is _UNKNOWN else value

    def _subscript(self, generic: Hint, index: ast.expr) -> Hint:
        if generic is _UNKNOWN:
            return Any
        if generic is Literal:
            values = self._value(index)
            return Any if values is _UNKNOWN else generic[values]
        if generic is Annotated and isinstance(index, ast.Tuple):
            first, *metadata = index.elts
            return annotate(self._evaluate(first), self._known(metadata))
        args = self._evaluate(index)
        try:
            return generic[args]
        except TypeError:
            if isinstance(generic, type) and not hasattr(generic, "__class_getitem__"):
                return generic  # Generic only in its stubs.
            raise

    def _known(self, nodes: Iterable[ast.expr]) -> tuple[object, ...]:
        return tuple(value for value in map(self._value, nodes) if value is not _UNKNOWN)

    def _value(self, node: ast.expr) -> Any:
        code = compile(ast.Expression(node), "<annotation>", "eval")
        # As globals, because a lambda inside the annotation can't see the locals of an `eval`.
        scope = self._scope or {}
        names = {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and n.id in scope}
        try:
            return eval(code, {name: scope[name] for name in names})
        except NameError as error:
            self.missing.append(error.name or ast.unparse(node))
        except AttributeError:
            self.missing.append(ast.unparse(node))
        return _UNKNOWN


def _parse(text: str) -> ast.expr:
    """Parse an annotation. Prose parses as a name that nothing defines."""
    try:
        # In a list, so that it may span lines or start with a star.
        match ast.parse(f"[{text}\n]", mode="eval").body:
            case ast.List([node]):
                return node
    except SyntaxError, ValueError:
        pass
    return ast.fix_missing_locations(ast.Name(text, ast.Load()))
