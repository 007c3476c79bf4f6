import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import Numbers

from typedpipes.iter import IterableWrapper
from typedpipes.map import SequenceWrapper


def initial(text):
    return text[0]


def test_an_evicted_group_has_its_own_key():
    groups = IterableWrapper(["a1", "a2", "b1", "c1"]).groupby(
        initial, keep_key=True, buffer_size=3
    )
    assert list(groups) == [("a", ["a1", "a2"]), ("b", ["b1"]), ("c", ["c1"])]


def test_a_group_is_never_split_silently():
    with pytest.raises(RuntimeError, match="buffer_size"):
        list(Numbers(12_000).groupby(lambda n: n % 3))
    assert len(list(Numbers(12_000).groupby(lambda n: n % 3, buffer_size=None))) == 3
    assert len(list(Numbers(30_000).groupby(lambda n: n // 2))) == 15_000


def test_an_incomplete_group_of_files_is_an_error():
    files = IterableWrapper([("a.png", 0), ("a.cls", 1), ("b.png", 2)]).group_by_key(group_size=2)
    with pytest.raises(RuntimeError, match="'b' is incomplete, with 1 of 2"):
        list(files)


@given(st.lists(st.integers(), max_size=40), st.integers(1, 4), st.integers(1, 3), st.booleans())
def test_bucketbatch_keeps_every_element(numbers, size, buckets, in_batch):
    pipe = IterableWrapper(numbers).bucketbatch(size, False, 2, buckets, sorted, in_batch)
    assert sorted(pipe.unbatch()) == sorted(numbers)
    assert len(pipe) == len(list(pipe))


def test_a_sort_key_that_loses_elements_is_an_error():
    with pytest.raises(ValueError, match="sort_key"):
        list(IterableWrapper(["ab", "c", "d"]).bucketbatch(2, sort_key=max))


@given(st.lists(st.text("a", max_size=6)), st.integers(1, 5), st.booleans())
def test_token_batches_stay_within_the_count(texts, buffer_size, padding):
    pipe = IterableWrapper(texts).max_token_bucketize(8, len, 0, None, buffer_size, padding)
    assert sorted(pipe.unbatch()) == sorted(texts)
    for lengths in ([len(text) for text in batch] for batch in pipe):
        assert (max(lengths) * len(lengths) if padding else sum(lengths)) <= 8


def test_a_text_that_fits_no_batch_is_dropped_only_on_request():
    texts = IterableWrapper(["a", "toolong"])
    with pytest.raises(ValueError, match="max_len=3"):
        list(texts.max_token_bucketize(3))
    assert list(texts.max_token_bucketize(3, max_len=3)) == [["a"]]


@given(st.lists(st.lists(st.integers(), max_size=9)), st.integers(1, 4))
def test_pack_keeps_every_token(sequences, length):
    source = IterableWrapper(sequences)
    assert list(source.pack(length)) == list(source.unbatch().batch(length))
    assert list(source.pack(length, drop_last=True)) == list(source.unbatch().batch(length, True))


def test_unbatch_of_a_non_batch_is_an_error():
    for element in (1, "text"):
        with pytest.raises(IndexError, match="unbatch_level"):
            list(IterableWrapper([element]).unbatch())


def test_rows2columnar():
    assert list(IterableWrapper([[(1, 2), (3, 4)]]).rows2columnar(["a", "b"])) == [
        {"a": [1, 3], "b": [2, 4]}
    ]
    with pytest.raises(ValueError, match="must have the columns"):
        list(IterableWrapper([[{"a": 1}, {"a": 2, "b": 3}]]).rows2columnar())


def test_paragraphs_end_with_their_file():
    lines = IterableWrapper([("f", "a"), ("g", "b"), ("g", ""), ("g", ""), ("g", "c")])
    assert list(lines.lines_to_paragraphs()) == [("f", "a"), ("g", "b"), ("g", "c")]


def test_joining_by_key():
    left, right = IterableWrapper(["a1", "b1"]), IterableWrapper(["b2", "a2"])
    merged = left.zip_with_iter(right, initial, keep_key=True, merge_fn=lambda a, b: a + b)
    assert list(merged) == [("a", "a1a2"), ("b", "b1b2")]
    with pytest.raises(BufferError, match="no match for the key"):
        list(left.zip_with_iter(right.header(1), initial))
    with pytest.raises(ValueError, match="twice"):
        list(left.zip_with_iter(right.repeat(2), initial))
    with pytest.raises(KeyError):
        list(left.zip_with_map(SequenceWrapper({"a": 1}), initial))


def test_a_batch_has_the_methods_of_torchs():
    (batch,) = Numbers(2).batch(2)
    assert (batch.as_str("> "), list(batch.raw_iterator())) == ("> [0, 1]", [0, 1])
