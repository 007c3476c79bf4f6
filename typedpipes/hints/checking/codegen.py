"""Write the Python source of a check, and turn it into a function."""

import contextlib
import itertools
import linecache
import weakref
from collections.abc import Callable, Iterator
from typing import Any

MAX_DEPTH = 200

_serials = itertools.count(1)


class Mismatch(Exception):
    """Leaves the nested loops of an inlined check."""


# Generated code just tries: a missing key or attribute, a tuple of the wrong length and a value
# that a constraint can't be applied to all raise, and all mean that the value does not fit.
REFUSALS = (Mismatch, LookupError, AttributeError, TypeError, ValueError, ArithmeticError)


class Trail:
    """The values met under a recursive hint, so that cyclic and shared ones are checked once."""

    def __init__(self) -> None:
        # Holding each value keeps its id from being reused.
        self._assumed: dict[tuple[object, int], object] = {}
        self._depth = 0

    def assume(self, check: object, value: object) -> None:
        """Take `value` to pass `check` wherever it is met again."""
        self._assumed[check, id(value)] = value

    def visit(self, check: Callable[..., bool], value: object) -> bool:
        """Whether `value` passes `check`, supposing that it does where it contains itself."""
        if (check, id(value)) in self._assumed:
            return True
        if self._depth >= MAX_DEPTH:
            raise RecursionError(
                f"Cannot check a value nested more than {MAX_DEPTH} levels deep; "
                "flatten it, or declare the deep part as Any"
            )
        before = len(self._assumed)
        self.assume(check, value)
        self._depth += 1
        passed = check(value, {}, self)
        self._depth -= 1
        while not passed and len(self._assumed) > before:
            self._assumed.popitem()
        return passed


class Code:
    """The body of one generated function. Users' objects reach it only as bound constants."""

    def __init__(self, fail: str, sizes: str | None = None) -> None:
        self.fail = fail  # The statement that rejects the value.
        self.sizes = sizes  # The dict of named dimensions in scope, if any name is repeated.
        self.uses_trail = False
        self._lines: list[str] = []
        self._indent = 0
        self._variables = itertools.count(1)
        self._constants: dict[str, Any] = {"Mismatch": Mismatch, "REFUSALS": REFUSALS}
        self._constants |= {"dict": dict, "len": len}  # As built-ins they cost a fifth of a check.

    def constant(self, value: object) -> str:
        """The name under which the code can read `value`."""
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def variable(self, expression: str | None = None) -> str:
        """A new local variable, assigned `expression` if there is one."""
        name = f"v{next(self._variables)}"
        if expression is not None:
            self.line(f"{name} = {expression}")
        return name

    def trail(self) -> str:
        """The variable that holds the `Trail`."""
        self.uses_trail = True
        return "trail"

    def line(self, text: str) -> None:
        """Add a statement."""
        self._lines.append("    " * self._indent + text)

    def require(self, condition: str) -> None:
        """Reject the value unless `condition` holds."""
        self.line(f"if not ({condition}): {self.fail}")

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        """Indent what is added under `header`."""
        self.line(f"{header}:")
        start = len(self._lines)
        self._indent += 1
        yield
        if len(self._lines) == start:
            self.line("pass")
        self._indent -= 1

    @contextlib.contextmanager
    def scope(self, names: tuple[str, ...]) -> Iterator[None]:
        """Bind these dimension names afresh. A name that is used once needs no binding."""
        outer = self.sizes
        self.sizes = self.variable("{}") if len(set(names)) < len(names) else None
        yield
        self.sizes = outer

    def build(self, template: str, *, own_trail: bool) -> Any:
        """Define the function in `template`, with the body in place of its `BODY` line."""
        before, _, after = template.partition("BODY")
        body = self._lines or ["pass"]
        if own_trail and self.uses_trail:
            body = [f"trail = {self.constant(Trail)}()", *body]
        newline = "\n" + before.rpartition("\n")[2]
        source = before + newline.join(body) + after
        # A generator is entered once and then reads locals faster than globals.
        source = source.replace("CONSTANTS", ", ".join(f"{c}={c}" for c in self._constants))
        filename = f"<typedpipes check {next(_serials)}>"
        defined: dict[str, Any] = {}
        exec(compile(source, filename, "exec"), self._constants, defined)
        (function,) = defined.values()
        # So that tracebacks can show the generated lines.
        linecache.cache[filename] = len(source), None, source.splitlines(True), filename
        weakref.finalize(function, linecache.cache.pop, filename, None)
        return function
