"""Runs under `torchrun`: the set-ups for Lightning and Accelerate that the manual gives."""

import json
import sys
from pathlib import Path

import lightning
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

from typedpipes import DataLoader2
from typedpipes.iter import IterableWrapper

PIPE = IterableWrapper(range(32)).shuffle()


class Model(lightning.LightningModule):
    def __init__(self, make_loader):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.make_loader = make_loader
        self.seen = [[], []]

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch):
        self.seen[self.current_epoch] += batch.tolist()
        return self.layer(batch.float()[:, None]).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.001)


def with_lightning(make_loader):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, **quiet)
    trainer.fit(model := Model(make_loader))
    return model.seen


def with_accelerate(accelerator, loader):
    model = accelerator.prepare(torch.nn.Linear(1, 1))
    seen = [[], []]
    for epoch in seen:
        for batch in loader:
            accelerator.backward(model(batch.float()[:, None]).sum())
            epoch += batch.tolist()
    return seen


def main():
    accelerator = Accelerator(cpu=True)
    torch.manual_seed(accelerator.process_index)

    def ours():
        return DataLoader2(PIPE, 4, num_workers=2, ranks="pad")

    marked = PIPE.sharding_filter(ranks=True)
    prepared = accelerator.prepare(DataLoader(PIPE, 4, num_workers=2))
    results = {
        "accelerate DataLoader2": with_accelerate(accelerator, ours()),
        "accelerate DataLoader": with_accelerate(accelerator, prepared),
        "lightning DataLoader2": with_lightning(ours),
        "lightning DataLoader": with_lightning(lambda: DataLoader(marked, 4, num_workers=2)),
    }
    Path(sys.argv[1], f"{accelerator.process_index}.json").write_text(json.dumps(results))
    accelerator.wait_for_everyone()
    accelerator.end_training()


if __name__ == "__main__":
    main()
