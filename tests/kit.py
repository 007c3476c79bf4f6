"""Small pipes and functions that many tests use. Spawned workers can import them from here."""

import io
import os
import socket
import subprocess
import sys
import tarfile
import textwrap
import threading
import time
import traceback
from pathlib import Path

import psutil
import pytest

from typedpipes import DataLoader2, IterDataPipe

TESTS = Path(__file__).parent


def same(element):
    return element


def show(number: int) -> str:
    return str(number)


def shout(text: str) -> str:
    return text.upper()


class Numbers(IterDataPipe):
    """A user's source, with no annotations and no length."""

    def __init__(self, count):
        self.count = count

    def __iter__(self):
        yield from range(self.count)


class Doubler(IterDataPipe):
    """A user's op."""

    def __init__(self, source):
        self.source = source

    def __iter__(self):
        for number in self.source:
            yield 2 * number


def load(pipe, workers=0, **options):
    """A loader that yields the elements as they are."""
    return DataLoader2(pipe, None, collate_fn=same, num_workers=workers, **options)


def failure_of(iterable, kind=Exception):
    """The error that reading `iterable` must raise."""
    with pytest.raises(kind) as caught:
        list(iterable)
    # Left to the collector, each worker of torch's loader takes five seconds to stop.
    traceback.clear_frames(caught.tb)
    return caught.value


def write_tar(path, members):
    with tarfile.open(path, "w") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return str(path)


def run_python(*arguments, cwd, env=None, timeout=200):
    env = {**os.environ, "PYTHONPATH": str(TESTS), **(env or {})}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=env, capture_output=True, text=True, timeout=timeout
    )


def run_script(folder, source, *arguments, name="script.py", env=None):
    """Run a script that must succeed, and return what it prints."""
    (folder / name).write_text(textwrap.dedent(source))
    result = run_python(name, *arguments, cwd=folder, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def resources():
    """The threads, descriptors and child processes that this process has."""
    process = psutil.Process()
    return threading.active_count(), process.num_fds(), len(process.children())


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def torchrun(ranks, script, *arguments, cwd):
    """Run a script that must succeed on `ranks` processes of this machine."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    result = run_python(*launch, script, *arguments, cwd=cwd, env=loopback)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
