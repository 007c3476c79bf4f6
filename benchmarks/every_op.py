"""Every op beside torchdata 0.9's, or beside plain Python, through each way to call it.

Each time includes building the pipe. The figures are the peer's time as a multiple of ours.
"""

import argparse
import importlib
import multiprocessing
import statistics
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

import typedpipes
from benchmarks import racing
from benchmarks.op_cases import CASES, Case, inputs
from benchmarks.racing import OURS, Race, in_order
from typedpipes import DataLoader2, IterDataPipe, MapDataPipe
from typedpipes.core.pipes.registry import registered

# torchdata 0.9 imports this op, which torch has since removed. Its cases have another peer.
vars(torch.utils.data.datapipes.iter).setdefault("RoutedDecoder", None)
datapipes = importlib.import_module("torchdata.datapipes")

SMALL, LARGE = 20, 20_000
INTERFACES = ("method", "class", "DataLoader", "DataLoader2")


class Library:
    """The constructors that a case needs."""

    def __init__(self, package: Any, adapt: Callable[[Any], Any] = lambda pipe: pipe) -> None:
        self._package, self._adapt = package, adapt

    def __call__(self, data: Any) -> Any:
        return self._adapt(self._package.iter.IterableWrapper(data, deepcopy=False))

    def indexed(self, data: Any) -> Any:
        return self._adapt(self._package.map.SequenceWrapper(data, deepcopy=False))

    def mixed(self, weights: dict[Any, float]) -> Any:
        return self._package.iter.SampleMultiplexer({bare(k): v for k, v in weights.items()})

    def sampled(self, pipe: Any) -> Any:
        return self._package.iter.Sampler(bare(pipe))


class ByClass:
    """Turns each method call into a call of the op's class."""

    def __init__(self, pipe: Any) -> None:
        self.pipe = pipe

    def __getattr__(self, name: str) -> Any:
        op = registered[IterDataPipe if isinstance(self.pipe, IterDataPipe) else MapDataPipe, name]

        def call(*args: Any, **kwargs: Any) -> Any:
            made = op(self.pipe, *map(bare, args), **kwargs)
            return list(map(ByClass, made)) if isinstance(made, list) else ByClass(made)

        return call


def bare(value: Any) -> Any:
    return value.pipe if isinstance(value, ByClass) else value


class Plain(torch.utils.data.IterableDataset[Any]):
    def __init__(self, elements: Iterable[Any]) -> None:
        self.elements = elements

    def __iter__(self) -> Iterator[Any]:
        return iter(self.elements)


def race(name: str, case: Case, data: Any, interface: str, repeats: int) -> Race:
    library = Library(typedpipes, ByClass) if interface == "class" else Library(typedpipes)
    theirs = Library(datapipes)
    loaders = {"DataLoader": DataLoader, "DataLoader2": DataLoader2}

    def ours() -> Any:
        pipe = bare(case.build(library, data))
        return loaders[interface](pipe, 8, collate_fn=list) if interface in loaders else pipe

    def peer() -> Any:
        pipe = Plain(case.plain(data)) if case.plain else case.build(theirs, data)
        return DataLoader(pipe, 8, collate_fn=list) if interface in loaders else pipe

    def outcome(elements: Iterable[Any]) -> Any:
        found = in_order(chain.from_iterable(elements) if interface in loaders else elements)
        return sorted(found) if case.unordered else found

    def repeated(start: Callable[[], Any]) -> Callable[[], Iterable[Any]]:
        return lambda: chain.from_iterable(start() for _ in range(repeats))

    return Race(name, repeats, "run", {OURS: repeated(ours), "peer": repeated(peer)}, outcome)


class Quiet(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def serving(folder: str) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.every_op", description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    heads = [f"{interface}, {size}" for size in (SMALL, LARGE) for interface in INTERFACES]
    print(f"| Op | Beside | {' | '.join(heads)} |\n{'|---' * (len(heads) + 2)}|")
    rows: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder, serving(folder) as server:
        sizes = [
            (inputs(Path(folder, str(n)), n, server), 10 if n == SMALL else 1)
            for n in (SMALL, LARGE)
        ]
        for name in args.names:
            case = CASES[name]
            races = [
                race(name, case, data[case.data], each, repeats)
                for data, repeats in sizes
                for each in INTERFACES
            ]
            rows[name] = [racing.run(each, args.rounds).ratio("peer") for each in races]
            ratios = [f"{ratio:.1f}" for ratio in rows[name]]
            beside = "plain Python" if case.plain else "torchdata"
            print(f"| {name} | {beside} | {' | '.join(ratios)} |", flush=True)
    print("\n| Call, elements | Geometric mean | Ops below 1 | The worst |\n|---|---|---|---|")
    for head, column in zip(heads, zip(*rows.values(), strict=True), strict=True):
        worst = ", ".join(
            f"`{name}` {ratio:.2f}" for ratio, name in sorted(zip(column, rows, strict=True))[:3]
        )
        behind = f"{sum(ratio < 1 for ratio in column)} of {len(column)}"
        print(f"| {head} | {statistics.geometric_mean(column):.1f} | {behind} | {worst} |")


if __name__ == "__main__":
    main()
