"""The text that the generator writes for ops in unusual styles, and the command's errors."""

import ast
import importlib
import textwrap
import uuid

import pytest

from typedpipes import IterDataPipe
from typedpipes.cli.stubs import write_stubs
from typedpipes.core.pipes.registry import Method
from typedpipes.stubgen.text import stub_text

pytestmark = pytest.mark.xdist_group("static")

PRELUDE = """\
from collections.abc import Callable, Iterable, Iterator
from typing import *
from typedpipes import IterDataPipe
from typedpipes.iter import Mapper
T = TypeVar("T")
U = TypeVar("U")
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.fixture
def stub_for(project):
    """Gives the stub for the `op` that a module defines, with the module called `ops`."""

    def stub(source):
        name = f"ops_{uuid.uuid4().hex}"
        (project / f"{name}.py").write_text(PRELUDE + textwrap.dedent(source), "utf-8")
        importlib.invalidate_caches()
        op = importlib.import_module(name).op
        return stub_text({Method(IterDataPipe, "op"): op}, "generate").replace(name, "ops")

    return stub


def methods_in(stub):
    return [node for node in ast.walk(ast.parse(stub)) if isinstance(node, ast.FunctionDef)]


def signatures_in(stub):
    return [
        f"({ast.unparse(method.args)}) -> {ast.unparse(method.returns)}"
        for method in methods_in(stub.replace("IterDataPipe", "P"))
    ]


STYLES = {
    "no annotations": (
        "def op(source, n=-1, key=len, *rest, on=True, **options): ...",
        "(self: P[Any], n: Any=-1, key: Any=..., *rest: Any, on: Any=True, **options: Any) -> Any",
    ),
    "strings, metadata and unknown names": (
        """def op(source: "Iterable[Annotated[int, print(1)]]", /, a: Literal["int", -1],
                  b: "not a type", c: "Missing[int]") -> "IterDataPipe['str']": ...""",
        "(self: P[int], a: Literal['int', -1], b: Any, c: Any) -> P[str]",
    ),
    "a source that is a generic alias in a union": (
        """
        Pairs = Iterable[tuple[str, T]]
        def op(source: Optional[Pairs[int]], n: int, /) -> Mapper: ...
        """,
        "(self: P[tuple[str, int]], n: int, /) -> P[Any]",
    ),
    "any number of sources": (
        "def op(*sources: IterDataPipe[T], key: Callable[[T], U]) -> IterDataPipe[U]: ...",
        "(self: P[T], *sources: P[T_2], key: Callable[[T | T_2], U]) -> P[U]",
    ),
    "a variable that nothing solves": (
        """
        class op(IterDataPipe[list[T]]):
            def __init__(self, source): ...
        """,
        "(self: P[Any]) -> P[list[Any]]",
    ),
    "only the loop is annotated": (
        """
        class op(IterDataPipe):
            def __init__(self, source: Iterable[bytes]): ...
            def __iter__(self) -> Iterator[str]: ...
        """,
        "(self: P[bytes]) -> P[str]",
    ),
    "a subclass that uses its parent's variable for something else": (
        """
        class Base(IterDataPipe[tuple[int, U]], Generic[U]):
            def __init__(self, source: Iterable[T], fn: Callable[[T], U]): ...
        class op(Base[list[T]]): ...
        """,
        "(self: P[T], fn: Callable[[T], list[T_2]]) -> P[tuple[int, list[T_2]]]",
    ),
    "__new__": (
        """
        class op(IterDataPipe[T]):
            def __new__(cls, source: Iterable[T]) -> tuple[Self, "op[int]"]: ...
        """,
        "(self: P[T]) -> tuple[P[T], P[int]]",
    ),
    "a nested class": (
        """
        class op(IterDataPipe[int]):
            class Mode: ...
            def __init__(self, source: Iterable[int], mode: Mode): ...
        """,
        "(self: P[int], mode: op_2.Mode) -> P[int]",
    ),
    "defined in a function": (
        """
        def make():
            class Local: ...
            def op(source: Iterable[T], a: Local) -> IterDataPipe[T]: ...
            return op
        op = make()
        """,
        "(self: P[T], a: Any) -> P[T]",
    ),
    "a name that is defined twice": (
        """
        def _(source: Iterable[int]) -> int: ...
        op = _
        def _(source: Iterable[str]) -> str: ...
        """,
        "(self: P[int]) -> int",
    ),
    "no source text": (
        "op = eval('lambda source, n, *, step=1: source')",
        "(self: P[Any], n: Any, *, step: Any=...) -> Any",
    ),
}


@pytest.mark.parametrize(("source", "expected"), STYLES.values(), ids=STYLES)
def test_signature(stub_for, source, expected):
    assert signatures_in(stub_for(source)) == [expected]


def test_type_parameter_syntax(stub_for):
    stub = stub_for("""
        type Rows[V, K] = Iterable[dict[K, V]]
        class Base[K: (str, bytes), V: float](IterDataPipe[tuple[K, V]]):
            def __init__[W, **P](self, source: Rows[W, K], fn: Callable[Concatenate[W, P], V]): ...
        class op[N: int](Base[str, N]): ...
    """)
    assert signatures_in(stub) == [
        "(self: P[dict[str, W]], fn: Callable[Concatenate[W, P], N]) -> P[tuple[str, N]]"
    ]
    assert 'N = TypeVar("N", bound=int)\nP = ParamSpec("P")\n' in stub


def test_imports_follow_the_ops_module(stub_for):
    stub = stub_for("""
        import os.path, numpy as np
        if TYPE_CHECKING:
            from never_installed import Path as Remote
        else:
            Remote = None
        from pathlib import Path
        def op(source, a: Remote, b: Path, c: os.PathLike, d: np.random.Generator): ...
    """)
    assert signatures_in(stub) == [
        "(self: P[Any], a: Path, b: Path_2, c: PathLike, d: random.Generator) -> Any"
    ]
    assert {
        "from never_installed import Path",
        "from pathlib import Path as Path_2",
        "from os import PathLike",
        "from numpy import random",
    } <= set(stub.splitlines())


def test_an_op_that_takes_no_source_gets_no_method(stub_for):
    assert methods_in(stub_for("def op(*, size: int): ...")) == []


@pytest.mark.parametrize(
    "text",
    [
        '"""\nimport os\n"""',
        'ends with a quote"',
        'four """" and five """""',
        "a\\",
        "\\N{x} \\u12 \x00 \r \x0c \u2028 \ud800 é",
        "first\n# mypy: disallow-any-expr",
    ],
)
def test_a_docstring_stays_text(stub_for, text):
    stub = stub_for(f"def op(source, sep={text!a}): ...\nop.__doc__ = {text!a}")
    [method] = methods_in(stub.encode().decode())
    assert len(method.body) == 1
    assert ast.get_docstring(method).rstrip() == text
    assert method.args.defaults[0].value == text
    assert "\n# mypy: disallow" not in stub


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([], "name at least one module"),
        (["src/ops.py"], "'src/ops.py' is not a module name"),
        (["absent.ops"], "no module named 'absent.ops'"),
        (["broken"], "importing broken raised ModuleNotFoundError: No module named 'absent'"),
    ],
)
def test_a_wrong_module_is_named(project, capsys, modules, message):
    (project / "broken.py").write_text("import absent")
    assert write_stubs(modules, project / "stubs", check=False) == 2
    assert message in capsys.readouterr().err
    assert not (project / "stubs").exists()


def test_check_reports_a_missing_stub(project, capsys):
    assert write_stubs(["json"], project / "stubs", check=True) == 1
    assert "is missing; run `typedpipes stubs json" in capsys.readouterr().err
    assert not (project / "stubs").exists()


def test_a_folder_that_cannot_be_made_is_named(project, capsys):
    (project / "stubs").touch()
    assert write_stubs(["json"], project / "stubs", check=False) == 2
    assert "cannot write" in capsys.readouterr().err
