"""The work of scaling.c in PyTorch: DistributedDataParallel on Gloo, started by the same mpirun."""

import os
import sys
import time

import torch
import torch.distributed as dist
import torchvision
from torch import nn


def main() -> None:
    store, batch, warmup, steps = sys.argv[1], *map(int, sys.argv[2:])
    rank, size = int(os.environ["OMPI_COMM_WORLD_RANK"]), int(os.environ["OMPI_COMM_WORLD_SIZE"])
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=size)
    net = torchvision.models.resnet18(num_classes=10)
    net.conv1, net.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    net = net.to(memory_format=torch.channels_last)
    if size > 1:
        net = nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9)
    x, y = torch.randn(batch, 3, 32, 32).contiguous(memory_format=torch.channels_last), torch.randint(10, (batch,))

    start = time.perf_counter()
    for step in range(-warmup, steps):
        if step == 0:
            dist.barrier()
            start = time.perf_counter()
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(net(x), y))
        optimizer.step()
    dist.barrier()
    if rank == 0:
        print(steps * batch * size / (time.perf_counter() - start))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
