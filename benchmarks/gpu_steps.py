"""ResNet-18's step rate on batches from workers, as a share of its rate on resident data.

Run it with `python -m benchmarks.gpu_steps`. It needs a GPU and torchvision, and the target is 95%.
"""

import argparse
from collections.abc import Iterable
from itertools import islice, repeat
from time import perf_counter

import torch
from torch.utils.data import DataLoader
from torchvision.models import resnet18

from typedpipes import DataLoader2
from typedpipes.iter import IterableWrapper

WARM_UP = 5


def step_rate(batches: Iterable[list[torch.Tensor]], device: torch.device, steps: int) -> float:
    """Steps a second. A batch that is not on the device yet is moved in the usual way."""
    model = resnet18().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    remaining = iter(batches)

    def train(count: int) -> float:
        for batch in islice(remaining, count):
            images, labels = (each.to(device, non_blocking=True) for each in batch)
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type != "cpu"):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        torch.get_device_module(device).synchronize()
        return perf_counter()

    began = train(WARM_UP)
    return steps / (train(steps) - began)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_steps", description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()
    device, size, workers = args.device, args.batch_size, args.workers

    image = torch.rand(3, 224, 224)
    pipe = IterableWrapper(range(10**9)).map(lambda n: (image, n % 1000))
    resident = [each.to(device) for each in next(iter(DataLoader2(pipe, size)))]
    sources = {
        "Resident data": repeat(resident),
        "DataLoader2(device=...)": DataLoader2(pipe, size, num_workers=workers, device=device),
        "DataLoader(pin_memory=True)": DataLoader(
            pipe, size, num_workers=workers, pin_memory=True, multiprocessing_context="fork"
        ),
    }
    rates = {name: step_rate(batches, device, args.steps) for name, batches in sources.items()}
    print("| Batches | Steps a second | Share of resident |\n|---|---|---|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:.1f} | {rate / rates['Resident data']:.1%} |")


if __name__ == "__main__":
    main()
