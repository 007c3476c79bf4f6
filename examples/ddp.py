"""Train with DistributedDataParallel on a stream of unknown length, with checkpoints.

On one machine:

    torchrun --nproc-per-node=2 examples/ddp.py

On several, run this on each, with its own NODE from 0 up and the first one's address as HOST:

    torchrun --nnodes=2 --node-rank=NODE --nproc-per-node=8 \\
        --master-addr=HOST --master-port=29500 examples/ddp.py

Every machine must see the same data and `checkpoint.pt`. Start the job again after it was killed,
and it goes on with the batch after the last checkpoint.
"""

import os
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from typedpipes import DataLoader2
from typedpipes.iter import IterableWrapper

EPOCHS = 3
CHECKPOINT = Path("checkpoint.pt")


class Point(NamedTuple):
    x: torch.Tensor
    y: torch.Tensor


def point_on_a_line(number: int) -> Point:
    x = torch.tensor([number / 1000])
    return Point(x, 3 * x - 1)


def main() -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    # The filter leaves the ranks with different amounts, which "pad" evens out.
    points = IterableWrapper(range(1000)).filter(lambda n: n % 7 > 0).map(point_on_a_line)
    loader = DataLoader2(points.shuffle(), batch_size=16, num_workers=2, ranks="pad")
    model = DistributedDataParallel(torch.nn.Linear(1, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    first_epoch = 0
    if CHECKPOINT.exists():
        saved = torch.load(CHECKPOINT, map_location=device)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
        first_epoch = saved["loader"]["epoch"]

    for epoch in range(first_epoch, EPOCHS):
        losses = []
        for step, (x, y) in enumerate(loader):
            loss = torch.nn.functional.mse_loss(model(x.to(device)), y.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            if step % 10 == 0 and dist.get_rank() == 0:  # One rank's state resumes them all.
                unfinished = CHECKPOINT.with_suffix(".tmp")
                torch.save({"model": model.state_dict(), "loader": loader.state_dict()}, unfinished)
                unfinished.replace(CHECKPOINT)
        if losses and dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {sum(losses) / len(losses):.4f}")

    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
