"""Resuming under Lightning, the HF `Trainer`, Accelerate and distributed checkpoints."""

import json
import pickle
import subprocess
import sys
from functools import partial
from itertools import batched, islice
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator, skip_first_batches
from kit import torchrun
from lightning.pytorch.callbacks import OnExceptionCheckpoint
from lightning.pytorch.utilities import CombinedLoader
from loading.framework_job import (
    EPOCHS,
    FRAMEWORKS,
    STEPS,
    STOPS,
    Module,
    Run,
    make_loader,
    stop_and_resume,
    under_hugging_face,
    under_lightning,
)
from torch.utils.data import DataLoader, DistributedSampler

from typedpipes import DataLoader2

pytestmark = [
    pytest.mark.xdist_group("trainers"),
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
]
either_length = pytest.mark.parametrize("has_length", [True, False])


def epochs_of(loader, count=EPOCHS):
    return [batch.tolist() for _ in range(count) for batch in loader]


def assert_exact(whole, resumed):
    assert whole and resumed == dict.fromkeys(resumed, whole)


def assert_each_row_once_an_epoch(*ranks):
    epochs = list(zip(*(batched(steps, STEPS, strict=True) for steps in ranks), strict=True))
    rows = [[row for steps in epoch for batch in steps for row in batch] for epoch in epochs]
    assert list(map(sorted, rows)) == [list(range(2 * STEPS * len(ranks)))] * EPOCHS
    assert len(set(map(tuple, rows))) == EPOCHS


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainers")
    torchrun(2, Path(__file__).with_name("framework_job.py"), folder, cwd=folder)
    return [json.loads((folder / f"{n}.json").read_text()) for n in range(2)]


@either_length
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_two_ranks_resume_exactly(ranks, framework, has_length):
    runs = [rank[f"{framework} {has_length}"] for rank in ranks]
    assert_each_row_once_an_epoch(*(whole for whole, _ in runs))
    for whole, resumed in runs:
        assert resumed == dict.fromkeys(STOPS, whole)


def test_two_ranks_share_torchs_loader_and_a_list(ranks):
    assert len(ranks[0]["steps"]) == 3
    for name in ranks[0]["steps"]:
        assert_each_row_once_an_epoch(*(rank["steps"][name] for rank in ranks))


def test_two_ranks_never_read_the_same_rows_unasked(ranks):
    assert all("choose `ranks=`" in error for rank in ranks for error in rank["no policy"])


def test_two_uneven_ranks_store_a_state_each(ranks):
    assert any("put the rank in the key" in (rank["one key"] or "") for rank in ranks)
    for rank in ranks:
        for whole, resumed in rank["uneven"]:
            assert_exact(whole, resumed)


def test_no_framework_is_imported():
    code = "import sys, typedpipes; list(typedpipes.DataLoader2([1])); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"lightning", "accelerate", "transformers"} & set(modules)


@pytest.mark.parametrize("options", [{}, {"into": torch.Tensor}, {"shuffle": True}], ids=str)
def test_a_loader_can_be_sent_to_a_spawned_rank(options):
    with make_loader(True, num_workers=1, persistent_workers=True, **options) as loader:
        list(loader)
        with pickle.loads(pickle.dumps(loader)) as copy:
            assert epochs_of(copy) == epochs_of(loader)


class Validating(Module):
    def validation_step(self, _):
        pass

    def on_validation_end(self):
        self.save(f"validated{self.global_step}")


class Estimating(Module):
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches
        return super().configure_optimizers()


class Early(Module):
    def on_train_batch_start(self, *_):
        self.save(f"before{self.global_step}")

    def on_train_epoch_start(self):
        self.save(f"start{self.current_epoch}")


class Choosing(Module):
    def on_train_epoch_start(self):
        self.trainer.train_dataloader.set_epoch(self.current_epoch)


VALIDATED = {"module": Validating, "validation": [0]}
BY_STEPS = {"max_epochs": -1, "max_steps": 9}
SETTINGS = {
    "max_steps": (BY_STEPS, STOPS),
    "validation": (VALIDATED, (*STOPS, "validated3")),
    "validation and max_steps": (VALIDATED | BY_STEPS, ("epoch0", "validated3")),
    "validation inside": (VALIDATED | {"val_check_interval": 2}, ("validated5",)),
    "estimated_stepping_batches": ({"module": Estimating}, STOPS),
    "before a step": ({"module": Early}, ("before3", "before4", "before5")),
    "before an epoch": ({"module": Early} | BY_STEPS, ("start1",)),
    "set_epoch": ({"module": Choosing}, STOPS),
    "limit": ({"limit_train_batches": 2}, ("step3", "step4", "epoch0")),
    "accumulation": ({"accumulate_grad_batches": 2}, ("step1", "step2", "step3")),
    "reload": ({"reload_dataloaders_every_n_epochs": 1}, STOPS),
}


@either_length
@pytest.mark.parametrize(("options", "stops"), SETTINGS.values(), ids=SETTINGS)
def test_lightning_settings(tmp_path, has_length, options, stops):
    fresh = partial(make_loader, has_length)
    assert_exact(*stop_and_resume(under_lightning, fresh, tmp_path, stops, **options))


def test_no_batch_is_skipped_where_lightning_counts_an_epoch_twice(tmp_path):
    def resumed(fresh):
        options = VALIDATED | {"max_steps": 9}
        whole, runs = stop_and_resume(under_lightning, fresh, tmp_path, ["epoch0"], **options)
        return whole, runs["epoch0"]

    _, with_torch = resumed(partial(DataLoader, range(6), 2))
    whole, found = resumed(partial(make_loader, True))
    assert found == whole[: len(with_torch)]


@either_length
@pytest.mark.parametrize("steps", [2, 3])
def test_lightning_goes_on_after_max_steps(tmp_path, has_length, steps):
    run = Run(tmp_path, ())
    trainer = under_lightning(run, make_loader(has_length, seed=0), max_epochs=-1, max_steps=steps)
    trainer.save_checkpoint(path := tmp_path / "last")
    under_lightning(run, make_loader(has_length), path, max_epochs=-1, max_steps=9)
    assert run.seen == epochs_of(make_loader(has_length, seed=0))


@either_length
def test_lightning_is_stopped_at_every_step_in_turn(tmp_path, has_length):
    seen, path = [], None
    for step in range(1, 9):
        run = Run(tmp_path, [f"step{step}"])
        loader = make_loader(has_length, seed=step)
        under_lightning(run, loader, path, max_epochs=-1, max_steps=step)
        seen, path = seen + run.seen, run.saved[f"step{step}"][0]
    assert seen == epochs_of(make_loader(has_length, seed=1))[:8]


def test_lightning_counts_the_epochs_of_loaders_that_it_makes_anew(tmp_path):
    class Reloading(Module):
        def train_dataloader(self):
            return make_loader(False, seed=0)

    run = Run(tmp_path, ())
    under_lightning(run, None, module=Reloading, reload_dataloaders_every_n_epochs=1)
    assert run.seen == epochs_of(make_loader(False, seed=0))


def test_lightning_with_a_sampler_and_a_shorter_loader_that_cycles(tmp_path):
    class Joining(Module):
        def training_step(self, batch):
            return super().training_step(torch.cat(batch))

    def fresh():
        sampler = DistributedSampler(range(4), num_replicas=1, rank=0)
        short = DataLoader2(range(4), 2, sampler=sampler)
        return CombinedLoader([make_loader(True), short], "max_size_cycle")

    assert_exact(*stop_and_resume(under_lightning, fresh, tmp_path, module=Joining))


@either_length
def test_lightning_redoes_the_step_that_failed(tmp_path, has_length):
    class Failing(Module):
        def training_step(self, batch):
            return 1 / 0 if self.global_step == 5 else super().training_step(batch)

    run, saver = Run(tmp_path, ()), OnExceptionCheckpoint(tmp_path)
    with pytest.raises(ZeroDivisionError):
        loader = make_loader(has_length, seed=0)
        under_lightning(
            run,
            loader,
            module=Failing,
            callbacks=saver,
            enable_checkpointing=True,
            default_root_dir=tmp_path,
        )
    under_lightning(run, make_loader(has_length), saver.ckpt_path)
    assert run.seen == epochs_of(make_loader(has_length, seed=0))


def test_lightning_takes_another_loader_only_between_epochs(tmp_path):
    under_lightning(first := Run(tmp_path), make_loader(True))
    other = partial(DataLoader2, range(8), 4, shuffle=True, seed=0)
    under_lightning(rest := Run(tmp_path, ()), other(), first.saved["epoch1"][0])
    assert rest.seen == epochs_of(other())[-2:]
    with pytest.raises(ValueError, match="batch_size was 2"):
        under_lightning(rest, other(), first.saved["step4"][0])


@either_length
def test_the_hf_trainer_with_accumulation(tmp_path, has_length):
    fresh, stops = partial(make_loader, has_length), ("step1", "step2", "step3")
    options = {"gradient_accumulation_steps": 2, "max_steps": 6}
    whole, resumed = stop_and_resume(under_hugging_face, fresh, tmp_path, stops, **options)
    assert_each_row_once_an_epoch(whole)
    assert_exact(whole, resumed)


@either_length
def test_the_hf_trainer_with_a_checkpoint_that_has_no_position(tmp_path, has_length):
    under_hugging_face(whole := Run(tmp_path, ["step4"]), make_loader(has_length, seed=0))
    path = whole.saved["step4"][0]
    state = json.loads((file := Path(path, "trainer_state.json")).read_text())
    del state["stateful_callbacks"]["DataLoader2"]
    file.write_text(json.dumps(state))

    rest = Run(tmp_path, ())
    with pytest.raises(RuntimeError, match="the `seed` of the run that stopped"):
        under_hugging_face(rest, make_loader(has_length), path)
    if has_length:
        under_hugging_face(rest, make_loader(True, seed=0), path)
        assert rest.seen == whole.seen[4:]
    else:
        with pytest.raises(RuntimeError, match=r"in an epoch of 3.*ignore_data_skip"):
            under_hugging_face(rest, make_loader(False, seed=0), path)
        under_hugging_face(rest, make_loader(False, seed=0), path, ignore_data_skip=True)
        assert rest.seen == whole.seen[:5]


def test_the_hf_trainer_takes_another_loader_only_between_epochs_or_if_told(tmp_path):
    under_hugging_face(first := Run(tmp_path), make_loader(True))
    other = partial(DataLoader2, range(9), 3, shuffle=True, seed=0)
    under_hugging_face(rest := Run(tmp_path, ()), other(), first.saved["step6"][0])
    assert rest.seen == epochs_of(other())[6:]
    inside = first.saved["step4"][0]
    with pytest.raises(ValueError, match="batch_size was 2"):
        under_hugging_face(rest, other(), inside)
    under_hugging_face(rest := Run(tmp_path, ()), other(), inside, ignore_data_skip=True)
    assert rest.seen == epochs_of(other())[3:8]


@either_length
@pytest.mark.parametrize("done", [1, 3, 4])
def test_skip_first_batches_after_load_state(tmp_path, has_length, done):
    def prepared(**options):
        accelerator = Accelerator(cpu=True)
        return accelerator, accelerator.prepare(make_loader(has_length, **options))

    accelerator, loader = prepared(seed=0)
    assert type(loader) is DataLoader2 and not isinstance(loader, DataLoader)
    assert loader.device == accelerator.device
    before = list(islice((batch.tolist() for _ in range(EPOCHS) for batch in loader), done))
    accelerator.save_state(tmp_path)

    accelerator, loader = prepared()
    accelerator.load_state(tmp_path)
    rest = epochs_of(accelerator.skip_first_batches(loader, done % STEPS), 1)
    later = epochs_of(loader, EPOCHS - done // STEPS - 1)
    assert before + rest + later == epochs_of(make_loader(has_length, seed=0))


@pytest.mark.parametrize(
    "fresh", [partial(make_loader, True), partial(DataLoader2, range(6), 2, shuffle=True)]
)
def test_skip_first_batches_with_no_state_needs_the_seed_and_the_epoch(fresh):
    loader = fresh(seed=0, num_workers=1)
    with pytest.raises(RuntimeError, match="call `set_epoch`"):
        list(skip_first_batches(loader, 1))
    loader.set_epoch(1)
    rest = skip_first_batches(loader, 1)
    assert len(rest) == STEPS - 1
    assert epochs_of(rest, 1) + epochs_of(loader, 1) == epochs_of(fresh(seed=0))[STEPS + 1 :]
