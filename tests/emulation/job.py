"""A script that checks what its collectives give, and logs which samples each reader reads."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, Dataset, DistributedSampler

mode, log = sys.argv[1:]
dist.init_process_group("gloo")
ranks = dist.get_world_size()


class Samples(Dataset):
    def __len__(self):
        return 4096

    def __getitem__(self, index):
        if mode == "fragile" and dist.get_rank():
            raise OSError("no such shard")
        with open(log, "a") as file:
            file.write(f"{ranks} {dist.get_rank()} {index}\n")
        return torch.full((8,), index / 4096)


def check_collectives():
    assert dist.get_backend() == "gloo"
    assert int(os.environ["LOCAL_WORLD_SIZE"]) == min(ranks, 4)
    count, most = torch.tensor([3]), torch.tensor([3.0], requires_grad=True)
    work = dist.all_reduce(count, async_op=True)
    dist.all_reduce(most, dist.ReduceOp.MAX)
    work.wait()
    assert work.is_completed()
    assert (count.item(), most.item()) == (3 * ranks, 3)
    objects, chosen = [None] * ranks, [{"seed": 7}]
    dist.all_gather_object(objects, "text")
    dist.broadcast_object_list(chosen, src=ranks - 1)
    assert (objects, chosen) == (["text"] * ranks, [{"seed": 7}])
    dist.gather_object(5, objects)
    dist.scatter_object_list(chosen, list(range(ranks)))
    assert (objects, chosen) == ([5] * ranks, [0])
    whole, part = torch.empty(2 * ranks), torch.tensor([1.0, 2.0])
    dist.all_gather_into_tensor(whole, part)
    dist.reduce_scatter_tensor(part, whole)
    assert (whole.tolist(), part.tolist()) == ([1, 2] * ranks, [ranks, 2 * ranks])
    dist.all_to_all_single(whole, torch.arange(2.0 * ranks))
    assert whole.tolist() == [0, 1] * ranks
    pair, _ = dist.new_subgroups(2)
    dist.reduce(count, 0, group=pair)
    assert count.item() == 6 * ranks
    dist.barrier()
    dist.monitored_barrier()


model = nn.Sequential(nn.Linear(8, 250), nn.BatchNorm1d(250), nn.Linear(250, 250))
if mode == "sends" and ranks > 1:
    dist.send(torch.zeros(1), 1)
if mode == "fsdp":
    fully_shard(model)
elif mode != "apart":
    model = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
if mode == "ddp" and ranks > 1:
    check_collectives()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for batch in DataLoader(Samples(), 2, sampler=DistributedSampler(Samples())):
    loss = model(batch).square().mean()
    time.sleep(0.01)
    optimizer.zero_grad()
    loss.backward()
    if mode == "fsdp":
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    assert loss.isfinite()
