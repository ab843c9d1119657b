"""A 20 ms step that takes turns with and without `watch`'s hooks. watching.py runs it.

Two forks of one process alternate in blocks, on one core. One of them drops the import hook.
"""

import json
import os
import sys
import time
from collections.abc import Iterator

BLOCK, STEP_S = 10, 0.02


def steps() -> Iterator[float]:
    """After each step, the time slept so far. torch is imported here, after the fork."""
    import torch
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    class Net(nn.Linear):
        slept_s = 0.0

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            began_s = time.perf_counter()
            time.sleep(STEP_S)
            # How long a sleep overruns is noise, and none of the hooks' doing.
            Net.slept_s += time.perf_counter() - began_s
            return super().forward(x)

    torch.set_num_threads(1)
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    model = nn.parallel.DistributedDataParallel(Net(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = DataLoader(TensorDataset(torch.rand(4000, 8), torch.rand(4000, 1)), 4)
    while True:
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()
            yield Net.slept_s


def take_turns(rounds: int, mine: int, other: int) -> dict[str, object]:
    """Each block's seconds per step beside the sleep, and the CPU time of all threads."""
    loop, blocks = steps(), []
    for _ in range(2 * BLOCK):
        next(loop)
    others_s = time.process_time() - time.thread_time()
    for _ in range(rounds):
        os.read(mine, 1)
        slept_s, began_s = next(loop), time.perf_counter()
        for _ in range(BLOCK):
            latest_s = next(loop)
        blocks.append((time.perf_counter() - began_s - (latest_s - slept_s)) / BLOCK)
        os.write(other, b".")
    others_s = time.process_time() - time.thread_time() - others_s
    return {"blocks_s": blocks, "threads_s": others_s / (rounds * (BLOCK + 1))}


def main(rounds: int) -> None:
    (watched_in, watched_out), (bare_in, bare_out) = os.pipe(), os.pipe()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    os.write(bare_out, b".")
    if child := os.fork():
        print(json.dumps({"watched": take_turns(rounds, watched_in, bare_out)}), flush=True)
        os.waitpid(child, 0)
    else:
        sys.meta_path[:] = [f for f in sys.meta_path if type(f).__name__ != "AfterImport"]
        print(json.dumps({"bare": take_turns(rounds, bare_in, watched_out)}), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
