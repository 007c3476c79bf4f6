"""Running the commands of a user's project, and reading what the type checkers say about it."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CHECKERS = ["mypy", "pyright"]

_ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "MYPYPATH")},
    "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1",  # Or it asks PyPI for a newer version.
}

#: No type here comes from these packages, and reading them would double mypy's time.
_UNREAD = """
[[tool.mypy.overrides]]
module = [
  "cryptography.*", "huggingface_hub.*", "matplotlib.*", "rich.*", "torch._dynamo.*",
  "torch._export.*", "torch._functorch.*", "torch._higher_order_ops.*", "torch._inductor.*",
  "torch._native.*", "torch.ao.*", "torch.distributed.*", "torch.fx.*", "torch.onnx.*",
]
follow_imports = "skip"
"""


class Remark(NamedTuple):
    place: str
    code: str
    message: str


class Report(NamedTuple):
    complaints: list[Remark]
    revealed: list[Remark]


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, env=_ENVIRONMENT, capture_output=True, text=True)


@dataclass
class Installation:
    scripts: Path
    mypy_cache: Path

    @property
    def python(self):
        return shutil.which("python", path=self.scripts)

    def typedpipes(self, *arguments, cwd):
        return run(shutil.which("typedpipes", path=self.scripts), *arguments, cwd=cwd)

    def reports(self, project):
        """What each checker says about a project."""
        with open(project / "pyproject.toml", "a") as settings:
            settings.write(_UNREAD)
        with ThreadPoolExecutor() as pool:
            found = pool.map(lambda check: check(project), [self._mypy, self._pyright])
            return dict(zip(CHECKERS, found, strict=True))

    def complaints(self, project):
        return {checker: report.complaints for checker, report in self.reports(project).items()}

    def _mypy(self, project):
        options = ["--strict", "--python-executable", self.python, "--cache-dir", self.mypy_cache]
        files = sorted(path.name for path in project.glob("*.py"))
        done = run(sys.executable, "-m", "mypy", *options, "--output=json", *files, cwd=project)
        assert done.returncode in (0, 1) and not done.stderr, done.stdout + done.stderr
        report = Report([], [])
        for each in map(json.loads, done.stdout.strip().splitlines()):
            place = f"{Path(each['file']).name}:{each['line']}"
            if each["severity"] == "error":
                report.complaints.append(Remark(place, each["code"], each["message"]))
            elif each["message"].startswith("Revealed type"):
                report.revealed.append(Remark(place, "", each["message"]))
        return report

    def _pyright(self, project):
        options = ["--pythonpath", self.python, "--outputjson"]
        done = run(sys.executable, "-m", "pyright", *options, cwd=project)
        assert done.returncode in (0, 1), done.stdout + done.stderr
        report = Report([], [])
        for each in json.loads(done.stdout)["generalDiagnostics"]:
            place = f"{Path(each['file']).name}:{each['range']['start']['line'] + 1}"
            if each["severity"] == "information":
                report.revealed.append(Remark(place, "", each["message"].rpartition('" is ')[2]))
            else:
                report.complaints.append(Remark(place, each.get("rule"), each["message"]))
        return report


def rejections(project):
    """The lines that are marked `# rejected: code`, with that code."""
    return {
        f"{path.name}:{number}": mark[1]
        for path in sorted(project.glob("*.py"))
        for number, line in enumerate(path.read_text("utf-8").splitlines(), 1)
        if (mark := re.search(r"# rejected: (\S+)$", line))
    }


def disagreements(checker, complaints, expected):
    """Where a checker's verdict is not the one that the marks ask for, as lines of text."""
    unwanted = [each for each in complaints if each.place not in expected]
    missed = [
        f"{place}: not rejected as {code}; found {codes}"
        for place, code in expected.items()
        for codes in [[each.code for each in complaints if each.place == place]]
        if not (code in codes if checker == "mypy" else codes)
    ]
    return [f"{each.place}: {each.message}" for each in unwanted] + missed
