"""Trains under each framework, with and without a stop. `torchrun` runs it, and tests import it.

Each `under_` function trains a tiny model, and returns the rows of each step and the checkpoints
that it saved, each with the number of steps before it.
"""

import json
import logging
import pickle
import sys
import warnings
from functools import partial
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import transformers
from accelerate import Accelerator
from torch.utils.data import DataLoader

from typedpipes import DataLoader2
from typedpipes.iter import IterableWrapper

STEPS, EPOCHS = 3, 3
#: Inside the first epoch, inside a later one, on an epoch's last step, and after it.
STOPS = ("step1", "step4", "step6", "epoch1")


def world_size():
    return dist.get_world_size() if dist.is_initialized() else 1


def make_loader(has_length, **options):
    """Each rank has STEPS batches an epoch. There is no seed, so only a checkpoint knows it."""
    pipe = IterableWrapper(range(2 * STEPS * world_size())).shuffle()
    if world_size() > 1:
        options = {"num_workers": 1, "persistent_workers": True, "ranks": "pad"} | options
    return DataLoader2(pipe if has_length else pipe.filter(lambda n: n >= 0), 2, **options)


class Run:
    def __init__(self, folder, stops=STOPS):
        self.folder, self.stops, self.seen, self.saved = Path(folder), stops, [], {}

    def path_for(self, name):
        """Where to save the checkpoint of this name, if it is wanted."""
        if name in self.stops:
            self.saved[name] = str(self.folder / name), len(self.seen)
            return self.saved[name][0]
        return None

    def train(self, model, batch):
        self.seen.append(batch.tolist())
        return model(batch.float()[:, None]).mean()


class Module(lightning.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.layer, self.run = torch.nn.Linear(1, 1), run

    def training_step(self, batch):
        return self.run.train(self.layer, batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.001)

    def save(self, name):
        if path := self.run.path_for(name):
            self.trainer.save_checkpoint(path)

    def on_train_batch_end(self, *_):
        self.save(f"step{self.global_step}")

    def on_train_epoch_end(self):
        self.save(f"epoch{self.current_epoch}")


def under_lightning(run, loader, checkpoint=None, module=Module, validation=None, **options):
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=world_size(),
        strategy="ddp" if world_size() > 1 else "auto",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **{"max_epochs": EPOCHS, "enable_checkpointing": False} | options,
    )
    trainer.fit(module(run), loader, validation, ckpt_path=checkpoint)
    return trainer


def under_hugging_face(run, loader, checkpoint=None, **options):
    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return loader

        def compute_loss(self, model, inputs, **options):
            run.seen.append(inputs.tolist())
            ids = inputs[:, None].repeat(1, 2)
            return super().compute_loss(model, {"input_ids": ids, "labels": ids}, **options)

        def _get_num_items_in_batch(self, *_):
            return None

        def floating_point_ops(self, _):
            return 0

    class Saver(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            self.save(f"step{state.global_step}", state, control)

        def on_epoch_end(self, args, state, control, **_):
            self.save(f"epoch{len(run.seen) // STEPS - 1}", state, control)

        def save(self, name, state, control):
            # Each in a folder of its own, since an epoch's end has the number of its last step.
            if path := run.path_for(name):
                arguments.output_dir, control.should_save = path, True
                run.saved[name] = f"{path}/checkpoint-{state.global_step}", len(run.seen)

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.GPT2Config(vocab_size=16, n_positions=2, n_embd=4, n_layer=1, n_head=1)
    arguments = transformers.TrainingArguments(
        run.folder,
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
        report_to=[],
        seed=1 if checkpoint else 0,
        **{"max_steps": STEPS * EPOCHS} | options,
    )
    trainer = Trainer(transformers.GPT2LMHeadModel(config), arguments, callbacks=[Saver()])
    trainer.train(checkpoint)


def plain_loop(run, loader, model, save):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    for epoch in range(loader.epoch, EPOCHS):
        for batch in loader:
            run.train(model, batch).backward()
            optimizer.step()
            if path := run.path_for(f"step{len(run.seen)}"):
                save(path)
        if path := run.path_for(f"epoch{epoch}"):
            save(path)


def under_accelerate(run, loader, checkpoint=None):
    accelerator = Accelerator(cpu=True)
    model, loader = accelerator.prepare(torch.nn.Linear(1, 1), loader)
    if checkpoint:
        accelerator.load_state(checkpoint)
    plain_loop(run, loader, model, accelerator.save_state)


def under_dcp(run, loader, checkpoint=None, entries=lambda loader: {"loader": loader}):
    model = torch.nn.Linear(1, 1)
    state = {"model": model, **entries(loader)}
    if checkpoint:
        dcp.load(state, checkpoint_id=checkpoint)
    plain_loop(run, loader, model, lambda path: dcp.save(state, checkpoint_id=path))


class PickledByRank:
    """How torchtitan stores a loader."""

    def __init__(self, loader):
        self.loader, self.key = loader, f"dp_rank_{dist.get_rank() if dist.is_initialized() else 0}"

    def state_dict(self):
        return {self.key: pickle.dumps(self.loader.state_dict()), "world_size": world_size()}

    def load_state_dict(self, state):
        self.loader.load_state_dict(pickle.loads(state[self.key]))


def under_torchtitan(run, loader, checkpoint=None):
    under_dcp(run, loader, checkpoint, lambda loader: {"dataloader": PickledByRank(loader)})


FRAMEWORKS = {
    "lightning": under_lightning,
    "hugging_face": under_hugging_face,
    "accelerate": under_accelerate,
    "dcp": under_dcp,
    "torchtitan": under_torchtitan,
}


def stop_and_resume(train, fresh, folder, stops=STOPS, **options):
    """The steps of an uninterrupted run, and of one that was resumed at each of the stops."""
    train(whole := Run(folder, stops), fresh(), **options)
    resumed = {}
    for name in stops:
        if dist.is_initialized():
            dist.barrier()
        path, steps = whole.saved[name]
        train(rest := Run(folder, ()), fresh(), path, **options)
        resumed[name] = whole.seen[:steps] + rest.seen
    return whole.seen, resumed


def refusal(action):
    try:
        action()
    except ValueError as error:
        return str(error)
    return None


def other_set_ups(folder):
    """The steps with torch's own loader, and what is refused among several ranks."""
    pipe, accelerator = IterableWrapper(range(4 * STEPS)).shuffle(), Accelerator(cpu=True)
    forked = {"num_workers": 1, "multiprocessing_context": "fork"}  # Others import this again.
    marked = DataLoader(pipe.sharding_filter(ranks=True), 2, **forked)
    under_lightning(by_lightning := Run(folder, ()), marked)
    prepared = accelerator.prepare(DataLoader(pipe, 2, **forked))

    def uneven(train, name, **options):
        fresh = partial(make_loader, True, ranks="uneven")
        return stop_and_resume(train, fresh, folder / name, ["step4"], **options)

    def listed(**options):
        return DataLoader2(list(range(4 * STEPS)), 2, shuffle=True, **options)

    under_lightning(by_list := Run(folder, ()), listed(ranks="pad"))
    one = make_loader(True, ranks="uneven")
    next(iter(one))
    dcp.save({"loader": one}, checkpoint_id=folder / "one_key")
    return {
        "steps": {
            "lightning DataLoader": by_lightning.seen,
            "accelerate DataLoader": [batch.tolist() for _ in range(EPOCHS) for batch in prepared],
            "lightning list": by_list.seen,
        },
        "uneven": [
            uneven(under_dcp, "dcp", entries=lambda loader: {f"loader{dist.get_rank()}": loader}),
            uneven(under_accelerate, "accelerate"),
        ],
        "one key": refusal(lambda: dcp.load({"loader": one}, checkpoint_id=folder / "one_key")),
        "no policy": [
            refusal(lambda: under_lightning(Run(folder, ()), listed())),
            refusal(lambda: accelerator.prepare(listed())),
        ],
    }


def main(folder):
    warnings.simplefilter("ignore")
    accelerator = Accelerator(cpu=True)
    torch.manual_seed(accelerator.process_index)
    results = {
        f"{name} {has_length}": stop_and_resume(
            train, partial(make_loader, has_length), folder / f"{name}{has_length}"
        )
        for name, train in FRAMEWORKS.items()
        for has_length in (True, False)
    }
    results |= other_set_ups(folder)
    (folder / f"{accelerator.process_index}.json").write_text(json.dumps(results))
    accelerator.wait_for_everyone()
    accelerator.end_training()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
