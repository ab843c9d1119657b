"""A training job for `watch`. Sleeps stand in for work, and it prints its own account as JSON."""

import argparse
import hashlib
import json
import os
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

parser = argparse.ArgumentParser()
for name, default in {"epochs": 2, "steps": 40, "slow-rank": -1, "hang-rank": -1}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
for name in ("step-s", "late-read-s", "eval-s", "save-s", "stall-s", "hang-s"):
    parser.add_argument(f"--{name}", type=float, default=0.0)
parser.add_argument("--until", help="It evaluates at the end until this file exists.")
parser.add_argument("--fail-once", help="It fails in its second epoch unless this file exists.")
parser.add_argument("--save")
BATCH = 4


class Rows(Dataset):
    read_s = 0.0

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(self.read_s / BATCH)
        return torch.rand(8) + index % 7


class Net(nn.Module):
    def __init__(self, step_s):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 1))
        self.step_s = step_s

    def forward(self, x):
        time.sleep(self.step_s)
        return self.layers(x)


class SlowToSave(float):
    def __reduce__(self):
        time.sleep(self)
        return float, (float(self),)


def main(args):
    is_shared = "RANK" in os.environ
    if is_shared:
        dist.init_process_group("gloo")
    rank, size = (dist.get_rank(), dist.get_world_size()) if is_shared else (0, 1)
    torch.manual_seed(rank)
    net = Net(args.step_s * (3 if rank == args.slow_rank else 1))
    model = nn.parallel.DistributedDataParallel(net) if is_shared else net
    optimizer = torch.optim.AdamW(model.parameters())
    rows = Rows(args.steps * BATCH * size)
    loader = DataLoader(rows, BATCH, sampler=DistributedSampler(rows, size, rank))
    for epoch in range(1, args.epochs + 1):
        rows.read_s = args.late_read_s if epoch > 1 else 0.0
        for step, x in enumerate(loader):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
            if (epoch, step) == (1, args.steps // 2):
                time.sleep(args.stall_s)
                if rank == args.hang_rank:
                    time.sleep(args.hang_s)  # the hang
        if args.fail_once and rank == size - 1 and not os.path.exists(args.fail_once):
            time.sleep(1.5)
            open(args.fail_once, "x").close()
            raise RuntimeError("the planted failure")
        if rank == 0 and args.eval_s:
            net.eval()
            with torch.no_grad():
                for x in DataLoader(Rows(BATCH), BATCH):
                    time.sleep(args.eval_s)
                    net(x)
            net.train()
        if rank == 0 and args.save:
            torch.save({"model": net, "wait": SlowToSave(args.save_s)}, args.save)
    net.eval()
    while args.until and not os.path.exists(args.until):
        # Evaluating is no hang, however long it takes.
        with torch.no_grad():
            net(torch.zeros(1, 8))
        time.sleep(0.05)
    state = [p.tolist() for p in net.parameters()], torch.rand(1).item()
    if rank == 0:
        print(json.dumps({"weights": hashlib.sha256(repr(state).encode()).hexdigest()}))
    if is_shared:
        dist.barrier()


if __name__ == "__main__":
    main(parser.parse_args())
