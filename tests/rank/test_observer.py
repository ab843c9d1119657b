import subprocess
import sys

# In a process of its own, as the hooks stay in torch once they are installed.
PROGRAM = """
import sys, torch, torch.distributed as dist
from torch import nn
from scalebench.rank.clock import Facts, HostClock
from scalebench.rank.script.hooks import install_hooks
from scalebench.rank.script.observer import Observer

def train():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
    wrapped = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    loader = torch.utils.data.DataLoader(torch.randn(22, 3), 4, shuffle=True, num_workers=1)
    for _ in range(2):
        model.train()
        for batch in loader:
            wrapped(batch).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
        model.eval()
        with torch.no_grad():
            [model(batch) for batch in torch.utils.data.DataLoader(torch.randn(8, 3), 4)]
    return [*model.state_dict().values(), torch.get_rng_state()]

def on_step(update):
    observer.end_step(Facts("real", observer.counter.epoch, update.samples, 0, 0.0), update)

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
alone, steps = train(), []
observer = Observer(HostClock(steps.append), on_step, lambda: None)
install_hooks(observer)
assert all(map(torch.equal, alone, train()))
assert [step.samples for step in steps] == [4, 4, 4, 4, 4, 2] * 2
assert "scalebench.rank.script.controls" not in sys.modules
"""


def test_the_recording_hooks_alone_leave_the_weights_bit_for_bit_the_same(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
