import threading
import traceback
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, TypedDict

import pytest
from jaxtyping import Float
from kit import Numbers, load, run_script, show
from torch import Tensor, zeros
from torch.utils.data import DataLoader

from typedpipes import (
    IterDataPipe,
    MapDataPipe,
    Shape,
    ValidationError,
    argument_validation,
    runtime_validation,
    runtime_validation_disabled,
    runtime_validation_enabled,
)
from typedpipes.iter import IterableWrapper
from typedpipes.map import SequenceWrapper


class Checked(IterDataPipe[int | str]):
    def __init__(self, values):
        self.values = values

    @runtime_validation
    def __iter__(self) -> Iterator[int | str]:
        yield from self.values


class CheckedItems(MapDataPipe[int]):
    @runtime_validation
    def __getitem__(self, index) -> int:
        return [1, "2"][index]


class Total(IterDataPipe[int]):
    @argument_validation
    def __init__(self, numbers: IterDataPipe[int], start: int = 0, *more: str) -> None:
        self.numbers, self.start = numbers, start

    def __iter__(self):
        yield self.start + len(list(self.numbers))


BAD = Checked([1, None])


def is_checked(elements):
    try:
        list(elements)
    except ValidationError as error:
        traceback.clear_frames(error.__traceback__)  # Stops torch's workers at once.
        return True
    return False


def test_runtime_validation_checks_each_element():
    assert list(Checked([1, "a"])) == [1, "a"]
    with pytest.raises(ValidationError) as caught:
        list(BAD.batch(2))
    assert str(caught.value).startswith("Expected an instance as subtype of int | str")
    assert isinstance(caught.value, RuntimeError) and isinstance(caught.value, TypeError)
    assert caught.value.stage.startswith("Checked(")
    assert is_checked(Checked([1, "a"]).reinforce_type(int))


def test_runtime_validation_of_items():
    assert CheckedItems()[0] == 1
    with pytest.raises(ValidationError, match=r"index\s+1"):
        CheckedItems()[1]
    with runtime_validation_disabled():
        assert CheckedItems()[1] == "2"


def test_runtime_validation_refuses_other_methods():
    with pytest.raises(TypeError, match="__iter__"):
        runtime_validation(show)


def test_validate_checks_at_every_level():
    with runtime_validation_disabled():
        assert is_checked(IterableWrapper([1, "a"]).validate(int))
        assert is_checked(SequenceWrapper([1, "a"]).validate(int))
    with pytest.raises(TypeError):
        Numbers(1).validate(3)


def test_argument_validation_refuses_at_the_call():
    with pytest.raises(TypeError, match=r"'numbers'.*IterDataPipe\[int\].*IterDataPipe\[str\]"):
        Total(IterableWrapper("ab"))
    with pytest.raises(TypeError, match=r"found MapDataPipe\[int\]"):
        Total(SequenceWrapper(range(2)))
    with pytest.raises(TypeError, match="`numbers`"):
        Total([1, 2])
    with pytest.raises(TypeError, match="`start`"):
        Total(Numbers(1), "0")
    with pytest.raises(TypeError, match="`more`"):
        Total(Numbers(1), 0, "a", 1)
    with runtime_validation_disabled():
        assert list(Total(IterableWrapper("ab"))) == [2]


def test_a_pipe_of_unknown_type_is_checked_as_it_is_read():
    known = IterableWrapper(range(2))
    assert Total(known).numbers is known
    assert list(Total(Numbers(2))) == [2]
    unknown = Total(IterableWrapper([1, "a"]))
    assert is_checked(unknown)
    with runtime_validation_disabled():
        assert list(unknown) == [2]


def test_argument_validation_of_functions():
    @argument_validation
    def lengths(pipes: list[IterDataPipe[int]], lookup: MapDataPipe[str] | None = None):
        return [len(list(pipe)) for pipe in [*pipes, lookup or []]]

    assert lengths([Numbers(2)], SequenceWrapper(["a"])) == [2, 1]
    for arguments in (
        [[IterableWrapper("a")]],
        [[IterableWrapper(["a"])]],
        [[], SequenceWrapper([1])],
    ):
        with pytest.raises(TypeError):
            lengths(*arguments)


def test_switches_nest_restore_and_decorate():
    with runtime_validation_disabled():
        assert not is_checked(BAD)
        with runtime_validation_enabled():
            assert is_checked(BAD)
        assert not is_checked(BAD)
    with pytest.raises(KeyError), runtime_validation_disabled():
        raise KeyError
    assert is_checked(BAD)
    unchecked = runtime_validation_disabled()(is_checked)
    assert [unchecked(BAD), unchecked(BAD), is_checked(BAD)] == [False, False, True]


def test_switches_stay_in_their_thread():
    results = []
    with runtime_validation_disabled():
        thread = threading.Thread(target=lambda: results.append(is_checked(BAD)))
        thread.start()
        thread.join()
    assert results == [True]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda pipe: pipe,
        lambda pipe: pipe.prefetch(),
        lambda pipe: load(pipe),
        lambda pipe: load(pipe, 2),
        lambda pipe: DataLoader(pipe, batch_size=None, num_workers=2),
    ],
)
def test_an_iterator_keeps_the_level_of_its_iter_call(wrap):
    iterable = wrap(IterableWrapper([0]).concat(BAD).sharding_filter())
    with runtime_validation_disabled():
        unchecked = iter(iterable)
    checked = iter(iterable)
    assert not is_checked(unchecked)
    with runtime_validation_disabled():
        assert is_checked(checked)


@pytest.mark.parametrize(
    ("value", "expected"), [("0", "False False True"), ("1", "True True True")]
)
def test_the_environment_sets_the_level_and_a_context_wins(tmp_path, value, expected):
    script = """
        from core.test_contracts import *
        undecorated = SequenceWrapper([1]).reinforce_type(str)
        print(is_checked(BAD), is_checked(undecorated[i] for i in [0]), end=" ")
        with runtime_validation_enabled():
            print(is_checked(undecorated))
    """
    assert run_script(tmp_path, script, env={"TYPEDPIPES_VALIDATE": value}).strip() == expected


def test_a_wrong_environment_value_is_refused(monkeypatch):
    monkeypatch.setenv("TYPEDPIPES_VALIDATE", "yes please")
    with pytest.raises(ValueError, match="TYPEDPIPES_VALIDATE must be 0, 1 or unset"):
        list(BAD)


def test_a_checked_argument_keeps_its_attributes_and_is_named():
    assert Total(Numbers(3)).numbers.count == 3
    with pytest.raises(ValidationError, match=r"numbers of Total"):
        list(Total(IterableWrapper(["a"])))


def test_a_parents_contract_is_about_the_parents_type():
    class Texts(Checked):
        def __iter__(self) -> Iterator[str]:
            yield from map(str, super().__iter__())

    assert list(Texts([1, "a"])) == ["1", "a"]
    assert is_checked(Texts([None]))


Matrix = Annotated[Tensor, Shape("n d")]


def test_a_contract_accepts_a_type_that_says_less_and_checks_it_as_it_is_read():
    class Row(TypedDict):
        x: Matrix

    @argument_validation
    def count(tensors: IterDataPipe[Matrix], rows: IterDataPipe[Row]) -> int:
        return len([*tensors, *rows])

    def tensor(rank: int) -> Tensor:
        return zeros([1] * rank)

    def row(x: Tensor) -> dict[str, Any]:
        return {"x": x}

    good, bad = (IterableWrapper([rank]).map(tensor) for rank in (2, 3))
    assert count(good, good.map(row)) == 2
    for arguments in (bad, good.map(row)), (good, bad.map(row)):
        with pytest.raises(ValidationError, match=r"shape \(1, 1, 1\)"):
            count(*arguments)
    with pytest.raises(TypeError, match="'tensors'"):
        count(good.validate(Annotated[Tensor, Shape("n")]), good.map(row))

    class Matrices(IterDataPipe[Matrix]):
        @runtime_validation
        def __iter__(self) -> Iterator[Tensor]:
            yield zeros(1)

    assert is_checked(Matrices())


@pytest.mark.parametrize("matrix", [Matrix, Float[Tensor, "n d"]])
def test_arguments_and_the_result_share_named_sizes(matrix):
    def first(a: matrix, b: matrix, flip: bool = False) -> matrix:
        return a.T if flip else a

    def flipped(a: matrix) -> matrix:
        return a.T

    checked, wide = argument_validation(first), zeros(2, 3)
    assert checked(wide, wide) is wide
    with pytest.raises(ValidationError, match=r"(?s)earlier arguments have n=2, d=3.*`b` of"):
        checked(wide, b=zeros(2, 4))
    with pytest.raises(ValidationError, match="the result of"):
        checked(wide, wide, flip=True)
    with runtime_validation_enabled():
        assert not is_checked(IterableWrapper([(wide, wide)]).map(first, [0, 1]))
        assert is_checked(IterableWrapper([(wide, wide.T)]).map(first, [0, 1]))
        assert not is_checked(IterableWrapper([zeros(2, 2)]).map(flipped))
        assert is_checked(IterableWrapper([wide]).map(flipped))


def test_a_result_that_is_a_type_alias_has_sizes_of_its_own():
    type Image = Annotated[Tensor, Shape("h w")]

    @argument_validation
    def crop(image: Image) -> Image:
        return image[:1]

    with runtime_validation_enabled():
        assert not is_checked(IterableWrapper([zeros(2, 2)]).map(crop))


def test_a_type_variable_is_held_to_its_bound_or_constraints():
    class Values[T: (int, str)](IterDataPipe[T]):
        def __init__(self, values: Iterable[T]) -> None:
            self.values = values

        @runtime_validation
        def __iter__(self) -> Iterator[T]:
            yield from self.values

    @argument_validation
    def read[N: float](numbers: IterDataPipe[N]) -> list[N]:
        return list(numbers)

    assert not is_checked(Values([1]))
    assert is_checked(Values([None]))
    assert is_checked(Values(IterableWrapper([None]).validate(None)))
    with pytest.raises(TypeError, match="can only narrow"):
        Values([]).reinforce_type(float)
    assert read(IterableWrapper([1.5])) == [1.5]
    with pytest.raises(ValidationError):
        read(IterableWrapper(["1.5"]))


def test_a_column_that_the_type_lacks_is_refused_before_any_data():
    class Row(TypedDict):
        label: int

    with pytest.raises(TypeError, match="no field 'lable', only 'label'; write 'label'"):
        Numbers(1).validate(Row).map(int, "lable").check_types()
    with pytest.raises(TypeError, match="no column 2"):
        Numbers(1).validate(tuple[int, int]).filter(bool, 2).check_types()
    Numbers(1).validate(Row | dict[str, int]).map(int, "other").check_types()
