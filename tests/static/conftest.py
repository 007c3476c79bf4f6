"""An environment where typedpipes is installed from its wheel, as a user has it."""

import functools
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from static.projects import ROOT, Installation

collect_ignore = ["built_in", "own_ops"]


@pytest.fixture(scope="session")
def installation(tmp_path_factory):
    return _installed(tmp_path_factory.getbasetemp() / "installed")


@functools.cache  # A folder that imports the fixture shares the installation, and mypy's cache.
def _installed(home):
    venv.create(home / "env", symlinks=sys.platform != "win32")
    paths = sysconfig.get_paths("venv", {"base": home / "env", "platbase": home / "env"})
    installation = Installation(Path(paths["scripts"]), home / "mypy_cache")

    build = ["build", "--wheel", "--no-isolation", "--outdir", home, ROOT]
    subprocess.run([sys.executable, "-m", *build], check=True)
    [wheel] = home.glob("*.whl")
    install = ["pip", "--python", installation.python, "install", "--no-deps", "--no-index", wheel]
    subprocess.run([sys.executable, "-m", *install, "--no-compile"], check=True)

    # This lends torch. Python does not read the .pth files of a folder that is added in this way,
    # so the editable install stays hidden.
    libraries = [entry for entry in sys.path if entry.endswith("-packages")]
    Path(paths["purelib"], "borrowed.pth").write_text("\n".join(libraries))
    return installation
