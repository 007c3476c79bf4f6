from kit import Numbers, show

from typedpipes.iter import FileLister, IterableWrapper
from typedpipes.map import SequenceWrapper


def diamond():
    left, right = IterableWrapper(range(3)).fork(2)
    return left.zip(right.map(show)).batch(2)


def test_repr_is_one_line():
    assert repr(IterableWrapper(range(3)).map(show)) == (
        "<IterDataPipe[str]: IterableWrapper(range(0, 3)) -> map(show)>"
    )
    assert repr(diamond()).endswith("-> (3 more) -> zip() -> batch(2)>")


def test_labels_hold_no_secrets():
    class Database(Numbers):
        def __init__(self, password): ...

    urls = IterableWrapper(["x"]).read_from_http(headers={"key": "hunter2"}, auth=("me", "hunter2"))
    for pipe in (
        urls,
        Database("hunter2"),
        IterableWrapper(["x"]).list_files_by_fsspec(key="hunter2"),
    ):
        assert "hunter2" not in repr(pipe) + pipe.explain() + pipe.to_mermaid()


def test_explain_shows_types_branches_and_the_split():
    lines = [" ".join(line.split()[:-1]) for line in diamond().explain().splitlines()]
    assert lines[1:8] == [
        "1 IterableWrapper(range(0, 3)) int",
        "2 fork(2)[0] int",
        "3 fork(2)[1] <- 1 int",
        "4 map(show) str",
        "5 zip() <- 2, 4 tuple[int, str]",
        "-- work is split here",
        "6 batch(2) DataChunk[tuple[int, str]]",
    ]


def test_explain_says_why_workers_would_refuse():
    assert "sharding_filter" in Numbers(3).explain()
    assert "divides the indices" in SequenceWrapper([1]).explain()


def test_mermaid_has_every_edge_and_no_markup_of_the_users():
    arrows = [line.split() for line in diamond().to_mermaid().splitlines() if "-->|" in line]
    assert [line[0] + line[-1] for line in arrows] == [
        "s1s2",
        "s1s3",
        "s3s4",
        "s2s5",
        "s4s5",
        "s5s6",
    ]
    hostile = IterableWrapper([{}]).map(str, input_col='"] --> x["<b>`\n').to_mermaid()
    assert hostile.count("-->") == 2
    assert not any(text in hostile for text in ("<b>", "`", 'x["'))


def test_profile_counts_each_stage():
    result = Numbers(10).filter(lambda n: n < 6).batch(4).profile()
    assert [(s.elements_in, s.elements_out) for s in result.stages] == [(None, 10), (10, 6), (6, 2)]
    assert all(stage.own_seconds > 0 for stage in result.stages)
    assert result.bottleneck.stage in str(result).splitlines()[-1]
    assert SequenceWrapper(range(9)).profile(limit=2).stages[-1].elements_out == 2


def test_a_wrapper_that_an_op_added_is_not_shown(tmp_path):
    pipe = FileLister(tmp_path).open_files()
    assert "IterableWrapper" not in f"{pipe} {pipe.explain()} {pipe.to_mermaid()} {pipe.profile()}"
    assert "open_files()" in pipe.to_mermaid()
