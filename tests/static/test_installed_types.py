"""mypy and pyright on a user's project, with typedpipes installed from its wheel."""

import shutil
import sys

import pytest
from static.projects import CHECKERS, HERE, ROOT, disagreements, rejections, run

pytestmark = pytest.mark.xdist_group("static")


@pytest.fixture(scope="module")
def built_in_complaints(installation, tmp_path_factory):
    project = shutil.copytree(HERE / "built_in", tmp_path_factory.mktemp("user") / "project")
    return installation.complaints(project)


@pytest.fixture(scope="module")
def own_ops_project(installation, tmp_path_factory):
    """A project that ran `typedpipes stubs`, and pasted the lines that it printed."""
    project = shutil.copytree(HERE / "own_ops", tmp_path_factory.mktemp("author") / "project")
    done = installation.typedpipes("stubs", "ops", cwd=project)
    assert done.returncode == 0, done.stderr
    settings = [line.split(maxsplit=1) for line in done.stdout.splitlines() if "[tool." in line]
    (project / "pyproject.toml").write_text(
        "".join(f"{table}\n{line}\n" for table, line in settings)
    )
    return project


@pytest.fixture(scope="module")
def own_ops_complaints(installation, own_ops_project):
    return installation.complaints(own_ops_project)


@pytest.mark.parametrize("package", ["typedpipes", "typedpipes_methods"])
def test_the_wheel_is_what_is_checked(installation, tmp_path, package):
    code = f"import {package}; print(*{package}.__path__)"
    found = run(installation.python, "-c", code, cwd=tmp_path).stdout
    assert found.startswith(str(installation.scripts.parent))
    assert str(ROOT) not in run(installation.python, "-m", "site", cwd=tmp_path).stdout.split("'")


@pytest.mark.parametrize("checker", CHECKERS)
def test_built_in_ops(built_in_complaints, checker):
    expected = rejections(HERE / "built_in")
    assert disagreements(checker, built_in_complaints[checker], expected) == []


@pytest.mark.parametrize("checker", CHECKERS)
def test_a_projects_own_ops(own_ops_complaints, checker):
    expected = rejections(HERE / "own_ops")
    assert disagreements(checker, own_ops_complaints[checker], expected) == []


def test_check_fails_once_an_op_changes(installation, own_ops_project, tmp_path):
    project = shutil.copytree(own_ops_project, tmp_path / "project")
    stub = project / "stubs/typedpipes_methods/__init__.pyi"
    before = stub.read_text()
    assert installation.typedpipes("stubs", "ops", "--check", cwd=project).returncode == 0

    ops = project / "ops.py"
    ops.write_text(ops.read_text().replace("size: int = 2", "width: int = 2, size: int = 2"))
    stale = installation.typedpipes("stubs", "ops", "--check", cwd=project)
    assert stale.returncode == 1
    assert "is out of date; run `typedpipes stubs ops`" in stale.stderr
    assert stub.read_text() == before


def test_generated_files_are_current():
    done = run(sys.executable, "tools/generate.py", "--check", cwd=ROOT)
    assert done.returncode == 0, done.stderr
