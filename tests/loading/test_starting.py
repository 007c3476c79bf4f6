"""Scripts and notebooks start workers, by default and by each method that a user can choose."""

import subprocess
import sys
import textwrap

import psutil
import pytest
from kit import TESTS, eventually, run_python, run_script

UNGUARDED = """
    import multiprocessing
    from dataclasses import dataclass
    from enum import Enum
    from typing import NamedTuple
    from kit import load
    from typedpipes.iter import IterableWrapper
    from typedpipes.loading.workers import starting

    print("ran")
    multiprocessing.Lock()  # As a progress bar does, which fixes the global start method.

    class Side(Enum):
        LEFT = 1

    @dataclass
    class Point:
        side: Side

    def record_class():
        class Row(NamedTuple):
            n: int
            point: Point
        return Row

    class Refused(Exception):
        pass

    def connect(worker):
        global OFFSET
        OFFSET = 10

    def row(n):
        if n == 2:
            raise Refused
        return ROWS[n](n + OFFSET, Point(Side.LEFT))

    ROWS, OFFSET = [record_class(), record_class()], None
    for starting._DEFAULT_METHOD in (starting._DEFAULT_METHOD, "spawn"):  # That of macOS too.
        rows = iter(load(IterableWrapper(range(3)).map(row), 1, worker_init_fn=connect))
        try:
            for cls, found in zip(ROWS * 2, rows):
                print(found.n, type(found) is cls, found.point == Point(Side.LEFT))
        except Refused:
            print("refused")
"""
EXPECTED = "ran\n" + "10 True True\n11 True True\nrefused\n" * 2


def test_a_script_with_no_main_guard_runs_once_and_gets_its_own_classes_back(tmp_path):
    assert run_script(tmp_path, UNGUARDED) == EXPECTED


def test_so_does_a_script_that_has_no_file():
    source = textwrap.dedent(UNGUARDED)
    result = subprocess.run(
        [sys.executable, "-"], input=source, cwd=TESTS, capture_output=True, text=True, timeout=200
    )
    assert (result.stdout, result.stderr) == (EXPECTED, "")


def test_a_chosen_method_is_used_and_a_missing_guard_is_named(tmp_path):
    (tmp_path / "job.py").write_text(
        textwrap.dedent("""
            import multiprocessing
            from typedpipes import DataLoader2

            multiprocessing.set_start_method("forkserver", force=True)
            multiprocessing.set_forkserver_preload([])
            list(DataLoader2(range(2), num_workers=1))
        """)
    )
    last_line = run_python("job.py", cwd=tmp_path).stderr.splitlines()[-1]
    assert "while it was starting" in last_line
    assert 'if __name__ == "__main__"' in last_line


@pytest.mark.skipif(
    sys.platform != "linux", reason="elsewhere a call that holds the GIL ends first"
)
def test_a_worker_in_a_long_call_ends_with_its_killed_parent(tmp_path):
    script = """
        import os, re, time
        from kit import load
        from typedpipes.iter import IterableWrapper

        def work(n):
            if n < 2:
                return os.getpid()
            os.close(1), os.close(2)
            return time.sleep(600) if n == 2 else re.match("(a*)*b", "a" * 100)

        pids = iter(load(IterableWrapper(range(4)).map(work), 2))
        print(next(pids), next(pids), flush=True)
        time.sleep(0.2)
        os.kill(os.getpid(), 9)
    """
    one, other = map(int, run_python("-c", textwrap.dedent(script), cwd=tmp_path).stdout.split())

    def is_gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    try:
        assert eventually(lambda: is_gone(one) and is_gone(other))
    finally:
        for pid in (one, other):
            if not is_gone(pid):
                psutil.Process(pid).kill()


def test_an_abandoned_branch_below_prefetch_ends_quietly(tmp_path):
    script = """
        import threading
        from typedpipes.iter import IterableWrapper

        def abandoned():
            branches = IterableWrapper(range(100)).prefetch(2).fork(2)
            next(iter(branches[0]))
            return branches

        abandoned()
        print(threading.active_count())
        kept_until_exit = abandoned()
    """
    result = run_python("-c", textwrap.dedent(script), cwd=tmp_path)
    assert (result.stdout, result.stderr) == ("1\n", "")
