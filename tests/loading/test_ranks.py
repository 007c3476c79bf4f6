import json
from pathlib import Path

import pytest
from kit import torchrun

pytestmark = pytest.mark.xdist_group("ranks")

HERE = Path(__file__).parent
ELEMENTS = {"five": range(5), "filtered": [0, 1, 6, 12, 18, 24, 30], "one_shard": range(4)}


@pytest.fixture(scope="module", params=[2, 3])
def ranks(request, tmp_path_factory):
    """What each rank of one job saw."""
    folder = tmp_path_factory.mktemp("ranks")
    torchrun(request.param, HERE / "rank_job.py", folder, cwd=folder)
    return [json.loads((folder / f"{n}.json").read_text()) for n in range(request.param)]


def joined(shares):
    return sorted(element for share in shares for element in share)


def runs(ranks, policy):
    """For each pipe, worker count and epoch: the elements that exist, and each rank's."""
    for key in ranks[0]["policies"]:
        name, its_policy, _ = key.split()
        if its_policy == policy:
            for epoch in (0, 1):
                shares = [rank["policies"][key][epoch] for rank in ranks]
                yield list(ELEMENTS.get(name, range(31))), shares


def test_uneven_gives_each_element_once(ranks):
    for elements, shares in runs(ranks, "uneven"):
        assert joined(shares) == elements


def test_pad_loses_nothing_and_repeats_less_than_a_step(ranks):
    for elements, shares in runs(ranks, "pad"):
        assert set(map(len, shares)) == {-(-len(elements) // len(ranks))}
        assert sorted(set(joined(shares))) == elements


def test_drop_repeats_nothing_and_loses_less_than_a_step(ranks):
    for elements, shares in runs(ranks, "drop"):
        assert set(map(len, shares)) == {len(elements) // len(ranks)}
        assert len(set(joined(shares))) == len(joined(shares))


def test_the_batches_are_the_same_on_any_world_size_also_after_a_resume(ranks):
    for case in zip(*(rank["elastic"] for rank in ranks), strict=True):
        before = [batch for rank in case for batch in rank["before"]]
        rest = [batch for rank in case for batch in rank["rest"]]
        assert (
            sorted(before + rest) == sorted(before + case[0]["alone"]) == sorted(case[0]["whole"])
        )


def test_replicate_gives_each_rank_everything(ranks):
    for elements, shares in runs(ranks, "replicate"):
        assert all(sorted(share) == elements for share in shares)


def test_lengths_are_exact(ranks):
    outcomes = [outcome for rank in ranks for outcome in rank["policies"].values()]
    known = [(length, len(first)) for first, _, length in outcomes if length is not None]
    assert len(known) >= len(outcomes) / 2
    assert all(length == count for length, count in known)


@pytest.mark.parametrize("name", ["shuffled", "marked", "self_shuffling", "map_style"])
def test_ranks_get_new_shares_each_epoch(ranks, name):
    first, second, _ = ranks[0]["policies"][f"{name} uneven {2 * (name == 'shuffled')}"]
    assert set(first) != set(second)


def test_resume(ranks):
    for rank in ranks:
        assert all(rank["resume"]["pad"] + rank["resume"]["drop"] + rank["resume"]["uneven"])
        assert len(rank["resume"]["pad"]) >= 3


def test_ranks_under_torchs_loader(ranks):
    for shares in zip(*(rank["torch"]["shared"] for rank in ranks), strict=True):
        assert joined(shares) == list(range(31))
    for seen in (rank["torch"] for rank in ranks):
        assert all(sorted(whole) == list(range(31)) for whole in seen["whole"])
        assert seen["length"] == len(seen["shared"][0])
        assert seen["shared"][0] != sorted(seen["shared"][0])
        for choice in ("ranks=True", "ranks=False", "apply_sharding"):
            assert choice in seen["bare"]


def test_refusals(ranks):
    first, last = ranks[0]["refusals"], ranks[-1]["refusals"]
    assert all(policy in first["no_policy"] for policy in ("pad", "drop", "uneven", "replicate"))
    assert "The world sizes that work are 1" in first["world_size"]
    assert all("in different splits or ranks" in error for error in first["by_rank"])
    assert first["other_rank"] is None and "saved by another rank" in last["other_rank"]
    assert first["one_fails"].startswith("ZeroDivisionError")
    assert "rank 0 failed" in last["one_fails"]
    assert "num_workers" in first["workers"]
    assert "different places" in first["epochs"]


def test_a_process_group_limits_the_split(ranks):
    assert [rank["subgroup"] for rank in ranks[-2:]] == [[1, 3, 4], [0, 2, 4]]


def test_the_ddp_example(tmp_path):
    output = torchrun(2, HERE.parents[1] / "examples" / "ddp.py", cwd=tmp_path)
    losses = [float(line.split()[-1]) for line in output.splitlines() if "loss" in line]
    assert len(losses) == 3 and losses[-1] < losses[0]
