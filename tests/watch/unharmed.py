"""What a job may do that hooks could spoil. Each case trains in a fork, as a rank may."""

import io
import json
import multiprocessing
import signal
import sys

import cloudpickle
import torch
import torch._dynamo
from torch import nn
from torch.utils.data import DataLoader


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 1)

    def forward(self, x):
        return self.layer(x)


def train(forward=None, model=None, after=lambda step: None):
    torch.manual_seed(0)
    model = model or Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step, x in enumerate(DataLoader(torch.rand(60, 4), 2, shuffle=True)):
        optimizer.zero_grad()
        (model if forward is None else forward)(x).square().mean().backward()
        optimizer.step()
        after(step)
    return model


def plain():
    return train().layer.weight.tolist()


def exported():
    class Loader(DataLoader):
        def __iter__(self):
            yield from super().__iter__()

    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    model, saved = train(), io.BytesIO()
    torch.save([model, nn.parallel.DistributedDataParallel(model)], saved)
    torch.jit.script(model)
    saved.write(pickled := cloudpickle.dumps([model, Loader, torch.distributed.all_reduce]))
    copy, kind, _ = cloudpickle.loads(pickled)
    assert copy(next(iter(kind(torch.rand(2, 4))))).shape == (1, 1)
    return b"scalebench" in saved.getvalue()


def compiled():
    graphs, model = [], Net()
    backend = lambda graph, _: graphs.append(graph) or graph.forward  # noqa: E731
    train(torch.compile(model, backend=backend, fullgraph=True), model)
    train(torch.compile(lambda x: model(x) + 1, backend=backend, fullgraph=True), model)
    return len(graphs)


def _breaking(name, replacement):
    def after(step):
        if step == 20:
            setattr(sys.modules["scalebench.rank.script.observer"].Observer, name, replacement)

    return train(after=after).layer.weight.tolist()


def broken(name):
    return _breaking(name, lambda *_: 1 / 0)


def signalled():
    def handler(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, handler)
    try:
        _breaking("backward_ends", lambda *_: signal.raise_signal(signal.SIGALRM))
    except TimeoutError:
        return True
    return False


def in_fork(case, *args):
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: theirs.send(case(*args)))
    child.start()
    child.join()
    return ours.recv() if child.exitcode == 0 else "failed"


HOOKS = ("draw", "forward_begins", "backward_begins", "backward_ends", "optimizer_ends")
results = {case.__name__: in_fork(case) for case in (plain, exported, compiled, signalled)}
print(json.dumps(results | {"broken": [in_fork(broken, name) for name in HOOKS]}))
