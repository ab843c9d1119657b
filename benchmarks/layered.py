"""A model whose layers sleep in forward and in backward, so that an exchange can overlap them.

It is a workload file, and a script that trains under DDP. With --log, the script also averages
its loss over the ranks in every step.
"""

import sys
import time

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from scalebench import Context, Workload

# Half a megabyte of gradients in each layer.
LAYERS, WIDTH = 4, 360
FORWARD_S, BACKWARD_S = 0.02, 0.04


class Layer(nn.Linear):
    def forward(self, batch: Tensor) -> Tensor:
        output = super().forward(batch)
        time.sleep(FORWARD_S)
        if output.requires_grad:
            output.register_hook(lambda _: time.sleep(BACKWARD_S))
        return output


def workload(_: Context | None = None) -> Workload:
    return Workload(
        model=nn.Sequential(*(Layer(WIDTH, WIDTH) for _ in range(LAYERS))),
        data=TensorDataset(torch.linspace(0, 1, 20_000)[:, None].expand(-1, WIDTH)),
        loss=lambda model, batch: model(batch[0]).square().mean(),
    )


def main() -> None:
    dist.init_process_group("gloo")
    job = workload()
    model = nn.parallel.DistributedDataParallel(job.model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in DataLoader(job.data, 4, sampler=DistributedSampler(job.data)):
        loss = job.loss(model, batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if "--log" in sys.argv:
            dist.all_reduce(loss.detach() / dist.get_world_size())


if __name__ == "__main__":
    main()
