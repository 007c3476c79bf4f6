"""Programs as their users write them: typed from the files to the loop, and guarded by it."""

import ast
import re
import runpy
import traceback

import pytest
from pipelines.mistakes import BEFORE_DATA, MISTAKES, PROGRAMS, RUN, STATIC
from static.projects import CHECKERS

from typedpipes import runtime_validation_enabled
from typedpipes.core.pipes.registry import registered
from typedpipes.graph import list_dps, traverse_dps
from typedpipes.hints import format_hint
from typedpipes.iter import IterableWrapper

pytestmark = pytest.mark.xdist_group("static")

SETTINGS = """
# torchvision and torchaudio are annotated in part, and do not say so.
[tool.mypy]
untyped_calls_exclude = ["torchvision"]

[[tool.mypy.overrides]]
module = ["torchvision.*", "torchaudio.*"]
follow_untyped_imports = true
implicit_reexport = true

# Reading every model and trainer would take minutes.
[[tool.mypy.overrides]]
module = [
  "torchaudio.datasets.*", "torchaudio.models.*", "torchaudio.pipelines.*",
  "torchvision.datasets.*", "torchvision.models.*", "torchvision.ops.*", "transformers.*",
]
follow_imports = "skip"

[[tool.mypy.overrides]]
module = [
  "transformers", "transformers.data", "transformers.data.data_collator", "transformers.models",
  "transformers.models.auto", "transformers.models.auto.tokenization_auto",
  "transformers.tokenization_utils_base", "transformers.tokenization_utils_sentencepiece",
  "transformers.tokenization_utils_tokenizers", "transformers.tokenization_python",
]
follow_imports = "normal"

[tool.pyright]
typeCheckingMode = "strict"
exclude = ["typings"]
reportMissingTypeStubs = false
# Members of torch and transformers have parameters with no annotations.
reportUnknownMemberType = false
"""
#: Leads pyright straight to the real classes, past an `__init__` that imports every model.
SHORTCUT = """
from transformers.data.data_collator import DataCollatorWithPadding
from transformers.models.auto.tokenization_auto import AutoTokenizer
from transformers.tokenization_utils_base import PreTrainedTokenizerBase

__all__ = ["AutoTokenizer", "DataCollatorWithPadding", "PreTrainedTokenizerBase"]
"""
#: What `webdataset()` gives, until `decode` on the next line says what the members are.
UNDECODED = "dict[str, Any]"


def revealing(source):
    """The program with `reveal_type` around each stage and the loop's batch, and their number."""
    names = {method.name for method in registered} - {"into"} | {"FileLister", "DataLoader2"}
    sites = []

    class Revealer(ast.NodeTransformer):
        def visit_Call(self, node):
            self.generic_visit(node)
            callee = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            if callee not in names:
                return node
            sites.append(callee)
            return ast.Call(ast.Name("reveal_type"), [node])

        def visit_For(self, node):
            sites.append("batch")
            node.body.insert(0, ast.parse("reveal_type(batch)").body[0])
            return node

    text = ast.unparse(Revealer().visit(ast.parse(source)))
    # One to a line, because the checkers merge equal notes.
    return "from typing import reveal_type\n" + text.replace(
        "reveal_type(", "reveal_type(\n"
    ), sites


@pytest.fixture(scope="module")
def reports(installation, tmp_path_factory):
    """What each checker says of the programs, their revealing copies and the mistakes."""
    project = tmp_path_factory.mktemp("programs")
    (project / "pyproject.toml").write_text(SETTINGS)
    (project / "typings/transformers").mkdir(parents=True)
    (project / "typings/transformers/__init__.pyi").write_text(SHORTCUT)
    files = PROGRAMS | {f"revealed_{name}": revealing(text)[0] for name, text in PROGRAMS.items()}
    files |= {
        name: mistake.source for name, mistake in MISTAKES.items() if mistake.caught == STATIC
    }
    for name, text in files.items():
        (project / f"{name}.py").write_text(text)
    return installation.reports(project)


def about(name, remarks):
    return [each for each in remarks if each.place.startswith(f"{name}.py:")]


@pytest.mark.parametrize("checker", CHECKERS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_no_static_type_is_any(reports, checker, name):
    assert not re.search(r"\bcast\b|\bAny\b|: ignore", PROGRAMS[name])
    assert about(name, reports[checker].complaints) == []
    types = [each.message for each in about(f"revealed_{name}", reports[checker].revealed)]
    sites = revealing(PROGRAMS[name])[1]
    vague = [text for text in types if re.search(r"\b(Any|Unknown)\b", text)]
    assert len(types) == len(sites)
    assert [UNDECODED in text for text in vague] == [True] * sites.count("webdataset"), vague


def loaded(folder, name, source):
    (path := folder / f"{name}.py").write_text(source)
    return runpy.run_path(str(path))


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_passes_its_debug_run_with_a_type_at_every_stage(data, tmp_path, name):
    program = loaded(tmp_path, name, PROGRAMS[name])
    with runtime_validation_enabled():
        program["train"](data)
    loader = program["loader"](data)
    assert len(list(loader)) > 1
    stages = list_dps(traverse_dps(loader.as_pipe() if loader.batch_size else loader.dataset))
    # The only wrapper is the one inside `FileLister`, around its root.
    types = {format_hint(each.element_type) for each in stages if type(each) is not IterableWrapper}
    assert {text for text in types if "Any" in text} <= {UNDECODED}


def cases(caught):
    return [name for name, mistake in MISTAKES.items() if mistake.caught == caught]


@pytest.mark.parametrize("checker", CHECKERS)
@pytest.mark.parametrize("name", cases(STATIC))
def test_a_checker_catches(reports, checker, name):
    places = [each.place for each in about(name, reports[checker].complaints)]
    mistake = MISTAKES[name]
    # mypy reports an op that does not fit its source at the start of the chain.
    lines = [mistake.line, mistake.line_of("FileLister(") if checker == "mypy" else None]
    assert {f"{name}.py:{line}" for line in lines} & set(places), places


def blames(error, name):
    text = "".join(traceback.format_exception_only(error))
    if MISTAKES[name].blamed == "into=Batch":  # The stage that the loader adds.
        return re.search(r"stage +collate\(into=Batch", text)
    return re.search(rf"{name}\.py:{MISTAKES[name].line}\b", text)


@pytest.mark.parametrize("name", cases(BEFORE_DATA))
def test_check_types_catches(data, tmp_path, name):
    program = loaded(tmp_path, name, MISTAKES[name].source)
    with pytest.raises((TypeError, ValueError)) as caught:
        program["loader"](data).as_pipe().check_types()
    raised_at = [(frame.path.stem, frame.lineno + 1) for frame in caught.traceback]
    assert blames(caught.value, name) or (name, MISTAKES[name].line) in raised_at, caught.value


@pytest.mark.parametrize("name", cases(RUN))
def test_an_ordinary_run_catches(data, tmp_path, name):
    loader = loaded(tmp_path, name, MISTAKES[name].source)["loader"](data)
    loader.as_pipe().check_types()
    with pytest.raises((TypeError, ValueError)) as caught:
        list(loader)
    assert blames(caught.value, name), caught.value
