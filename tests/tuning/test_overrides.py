"""Settings reach what a script or a workload file builds itself."""

import json
import os

from tests.support import SHAPES

SCRIPT = """
import atexit, gc, json, os, sys
import torch, torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader, IterableDataset

class Threads(torch.utils.data.Dataset):
    def __len__(self): return 14
    def __getitem__(self, index):
        return torch.tensor([index + dist.get_rank() * 9.0]), torch.get_num_threads()

class Stream(IterableDataset):
    def __iter__(self): return iter(range(4))

dist.init_process_group("gloo")
torch.set_num_threads(3)
model = DDP(torch.nn.Linear(1, 1), None, None, 0, True, find_unused_parameters=True)
loader = DataLoader(Threads(), 2, worker_init_fn=lambda _: torch.set_num_threads(4))
stream, syncs = DataLoader(Stream()), []
model.module.register_forward_pre_hook(lambda *_: syncs.append(model.require_backward_grad_sync))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

@atexit.register
def tell():
    print("SEEN", json.dumps({
        "loader": [loader.num_workers, loader.prefetch_factor, loader.persistent_workers],
        "stream": stream.num_workers, "threads": [torch.get_num_threads(), int(threads[0])],
        "ddp": [model.bucket_bytes_cap, model.find_unused_parameters, model.broadcast_buffers,
                model.gradient_as_bucket_view],
        "gc": [gc.get_freeze_count() > 0, gc.get_threshold()[0]], "syncs": syncs[:10],
        "cores": sorted(os.sched_getaffinity(0)), "weight": model.module.weight.item(),
    }))

while True:
    for number, (x, threads) in enumerate(loader, 1):
        model(x).square().mean().backward()
        if number % 3 == 0 or number == len(loader):
            optimizer.step()
            optimizer.zero_grad()
"""


def test_a_script_is_changed_from_outside(sweep, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    loader = {"workers": 2, "prefetch": 3, "persistent_workers": True, "worker_threads": 1}
    ddp = {"bucket_mb": 2, "no_find_unused_parameters": True, "broadcast_buffers": False}
    ddp |= {"bucket_views": True, "no_sync": True}
    host = {"threads": 1, "gc_freeze": True, "gc_threshold": 9000, "cpu_affinity": "split"}
    report = sweep([str(tmp_path / "train.py")], gpus=2, **loader, **ddp, **host)
    assert report.status == "ok"
    logs = sorted((tmp_path / "run0").glob("trials/*/rank-?.log"))
    first, second = (json.loads(log.read_text().split("SEEN")[1].splitlines()[0]) for log in logs)
    assert (first["loader"], first["threads"]) == ([2, 3, True], [1, 1])
    assert (first["ddp"], first["gc"]) == ([2 << 20, False, False, True], [True, 9000])
    assert first["stream"] == 0 and any("keeps num_workers=0" in note for note in report.notes)
    if len(os.sched_getaffinity(0)) > 1:
        assert not set(first["cores"]) & set(second["cores"])
    # The first update shows how many batches there are; the epoch's last one comes early.
    assert first["syncs"][:7] == [True, True, True, False, False, True, False]
    assert first["weight"] == second["weight"]


def test_a_ready_loader_takes_the_workers_that_are_asked_for(sweep):
    report = sweep(f"{SHAPES}:awkward", gpus=1, workers=2, explain=False)
    assert report.workload.loader.workers == 2
