"""Properties of pipelines that are put together at random from the built-in ops."""

from functools import reduce
from itertools import islice

from hypothesis import given, settings
from hypothesis import strategies as st
from kit import Doubler

from typedpipes import IterDataPipe, runtime_validation_enabled
from typedpipes.core.run.settings import Settings, Shard
from typedpipes.core.run.starting import planned, run_with
from typedpipes.iter import IterableWrapper, SampleMultiplexer
from typedpipes.map import SequenceWrapper

LOOKUP = SequenceWrapper(range(7)).shuffle()

# Each takes a pipe of integers and a small number, and gives a pipe of integers.
STEPS = {
    "map": lambda p, k: p.map(lambda n: n * 3 + k),
    "skipping": lambda p, k: p.map(lambda n: n + 0 // (n % (k + 1)), on_error="skip"),
    "threadpool_map": lambda p, k: p.threadpool_map(lambda n: n + 1, scheduled_tasks=k),
    "validate": lambda p, k: p.validate(int),
    "filter": lambda p, k: p.filter(lambda n: n % (k + 1) > 0),
    "flatmap": lambda p, k: p.flatmap(lambda n: IterableWrapper(range(n, n + n % 3)).shuffle()),
    "map_batches": lambda p, k: p.map_batches(reversed, k),
    "shuffle": lambda p, k: p.shuffle(buffer_size=k * k),
    "batch": lambda p, k: p.batch(k).map(list).shuffle(buffer_size=3).in_batch_shuffle().unbatch(),
    "drop_last": lambda p, k: p.batch(k, drop_last=True).map(sum),
    "bucketbatch": lambda p, k: p.bucketbatch(k, batch_num=2, sort_key=sorted).unbatch(),
    "max_token": lambda p, k: p.max_token_bucketize(9, lambda n: n % 5, buffer_size=k).unbatch(),
    "header": lambda p, k: p.header(k * 5),
    "enumerate": lambda p, k: p.enumerate().map(sum),
    "groupby": lambda p, k: p.groupby(lambda n: n % k).map(sum),
    "pack": lambda p, k: p.map(lambda n: [n, n]).pack(k).map(sum),
    "cycle": lambda p, k: p.cycle(2),
    "endless": lambda p, k: p.cycle().header(k * 7),
    "repeat": lambda p, k: p.repeat(2),
    "concat": lambda p, k: p.concat(p.header(k)),
    "zip": lambda p, k: p.zip(p.map(abs)).map(sum),
    "zip_longest": lambda p, k: p.zip_longest(p.header(k), fill_value=0).map(sum),
    "mux": lambda p, k: p.mux(IterableWrapper(range(k * 4))),
    "mux_longest": lambda p, k: p.mux_longest(IterableWrapper(range(k))),
    "mixing": lambda p, k: SampleMultiplexer({p: 1, IterableWrapper(range(k)): 1}),
    "fork": lambda p, k: IterDataPipe.concat(*p.fork(2, buffer_size=-1)),
    "demux": lambda p, k: p.demux(2, lambda n: n % 2)[k % 2],
    "zip_with_map": lambda p, k: p.zip_with_map(LOOKUP, lambda n: n % 7).map(sum),
    "prefetch": lambda p, k: p.prefetch(k),
    "user": lambda p, k: Doubler(p),
}
RANDOM_VALUES = {"random_map": lambda p, k: p.random_map(lambda n, rng: n + int(rng.integers(99)))}
RESUMABLE = ["map", "shuffle", "batch", "prefetch", "threadpool_map", "enumerate", "random_map"]


def recipes(names):
    steps = st.tuples(st.sampled_from(list(names)), st.integers(1, 4))
    return st.tuples(st.integers(0, 30), st.lists(steps, max_size=5))


def build(recipe):
    count, steps = recipe
    every = STEPS | RANDOM_VALUES
    return reduce(lambda p, s: every[s[0]](p, s[1]), steps, IterableWrapper(range(count)))


def shard(number=0, total=1):
    return Settings(seed=7, ranks=Shard(number, total), private=True)


@settings(max_examples=300)
@given(recipes(STEPS), st.integers(1, 4), st.booleans())
def test_shards_together_give_what_one_process_gives(recipe, total, marked):
    pipe = build(recipe).sharding_filter() if marked else build(recipe)
    shares = [list(run_with(pipe, shard(number, total))) for number in range(total)]
    assert sorted(n for share in shares for n in share) == sorted(run_with(pipe, shard()))
    for number, share in enumerate(shares):
        try:
            length = len(planned(pipe, shard(number, total)))
        except TypeError:
            continue
        assert length == len(share)


@settings(max_examples=400)
@given(recipes(STEPS | RANDOM_VALUES) | recipes(RESUMABLE), st.integers(1, 3), st.data())
def test_skipping_gives_the_rest(recipe, total, data):
    pipe = build(recipe)
    pipe = data.draw(st.sampled_from([pipe, pipe.batch(3), pipe.batch(2).shuffle(buffer_size=4)]))
    whole = list(run_with(pipe, shard(total - 1, total)))
    skip = data.draw(st.integers(0, len(whole)))
    assert list(run_with(pipe, shard(total - 1, total), skip)) == whole[skip:]


@settings(max_examples=150)
@given(recipes(STEPS | RANDOM_VALUES), st.integers(1, 2), st.integers(0, 3))
def test_a_debug_run_gives_the_same_elements(recipe, total, skip):
    pipe = build(recipe)
    expected = list(islice(run_with(pipe, shard(0, total)), skip, None))
    with runtime_validation_enabled():
        assert list(run_with(pipe, shard(0, total), skip)) == expected
