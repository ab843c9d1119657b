"""Training loops of many kinds, each run under the hooks in this one process.

It prints what each settled on, as JSON. It is a program because the hooks stay in torch.
"""

import contextlib
import copy
import io
import itertools
import json
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from scalebench.rank.clock import Facts, HostClock
from scalebench.rank.counting.settling import Reading, Stated, settle
from scalebench.rank.script.hooks import install_hooks
from scalebench.rank.script.observer import Observer

STEPS = 10
LOOPS = {}


class Enough(BaseException):
    pass


def loop(function):
    LOOPS[function.__name__] = function
    return function


def trained(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step(*losses):
        for loss in losses:
            loss.mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return model, step


def rows(batch=6, *shape, **settings):
    loader = DataLoader(torch.randn(600, *(shape or [5])), batch, **settings)
    return (each for _ in itertools.count() for each in loader)


def drawn(*shape):
    return (torch.randn(shape) for _ in itertools.count())


def ids(*shape):
    return (torch.randint(9, shape) for _ in itertools.count())


class Recurrent(nn.Module):
    def __init__(self, transposes=False):
        super().__init__()
        self.embed, self.gru, self.transposes = nn.Embedding(9, 4), nn.GRU(4, 4), transposes

    def forward(self, x):
        return self.gru(self.embed(x.T if self.transposes else x))[0]


@loop
def accumulates_with_a_reader():
    model, step = trained(nn.Linear(5, 1))
    for x in drawn(6, 5):
        step(model(x), model(x + 1), model(x + 2))


@loop
def stacked_by_hand():
    model, step = trained(nn.Conv2d(3, 1, 2))
    items = rows(None, 3, 2, 2)
    while True:
        step(model(torch.stack(list(itertools.islice(items, 7)))))


@loop
def batched_by_the_dataset():
    model, step = trained(nn.Linear(5, 1))
    for x in rows(None, 11, 5):
        step(model(x))


@loop
def cut_from_a_block():
    model, step = trained(nn.Linear(300, 1))
    for block in rows(300, 300):
        for x in block.split(4):
            step(model(x))


@loop
def cut_into_micro_batches():
    model, step = trained(nn.Linear(5, 1))
    for x in rows(12):
        step(*(model(part) for part in x.T.T.split(4)))


@loop
def cut_and_transposed():
    model, step = trained(nn.Linear(2, 1))
    for x in rows(12, 7, 2):
        step(*(model(part.transpose(0, 1)) for part in x.split(4)))


@loop
def joined_batches():
    model, step = trained(nn.Linear(5, 1))
    batches = rows()
    for x, y in zip(batches, batches, strict=False):
        step(model(torch.cat([x, y])))


@loop
def summed_losses():
    model, step = trained(nn.Linear(5, 1))
    batches = rows()
    for x, y in zip(batches, batches, strict=False):
        step(model(x) + model(y))


@loop
def skips_batches():
    model, step = trained(nn.Linear(5, 1))
    for x in itertools.islice(rows(), 0, None, 2):
        step(model(x))


@loop
def two_loaders():
    model, step = trained(nn.Linear(5, 1))
    for x, y in zip(rows(6), rows(10), strict=False):
        step(model(x).mean() + model(y).mean())


@loop
def sequence_first_loader():
    model, step = trained(Recurrent())
    for x in DataLoader(torch.randint(9, (600, 20)), 6):
        step(model(x.T))


@loop
def sequence_first_reader():
    model, step = trained(Recurrent())
    for x in ids(3, 6):
        step(model(x))


@loop
def transposed_in_the_model():
    model, step = trained(Recurrent(transposes=True))
    for x in ids(6, 3):
        step(model(x))


@loop
def token_ids():
    model, step = trained(nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9)))
    for x in ids(6, 16):
        step(model(x))


@loop
def sequences_of_unknown_layout():
    model, step = trained(nn.Linear(2, 1))
    for x in drawn(20, 6, 2):
        step(model(x))


@loop
def list_of_images():
    class Detector(nn.Conv2d):
        def forward(self, images):
            return {"loss": sum(nn.Conv2d.forward(self, image).sum() for image in images)}

    model, step = trained(Detector(3, 1, 2))
    for images in rows(6, 3, 4, 4, collate_fn=list):
        step(model(images)["loss"])


@loop
def teacher_and_average():
    model, step = trained(nn.Linear(5, 1))
    teacher, average = nn.Linear(5, 1), copy.deepcopy(model).requires_grad_(False)
    for x in drawn(6, 5):
        with torch.no_grad():
            model(torch.cat([x, x]))
        target = teacher(torch.cat([x, x]))[:6].detach() + average(x)
        model(x + 1)  # For a metric: no backward pass reaches it.
        step(model(x) - target)


@loop
def checkpointed_layers():
    (first, second), step = trained(nn.ModuleList([nn.Linear(5, 5), nn.Linear(5, 1)]))
    for number, x in enumerate(drawn(6, 5)):
        hidden = checkpoint(first, x, use_reentrant=False)
        step(checkpoint(second, hidden, use_reentrant=bool(number % 2)))


def gan(batches):
    (critic, critic_step), (maker, maker_step) = trained(nn.Linear(5, 1)), trained(nn.Linear(2, 5))
    for x in batches:
        fake = maker(torch.randn(6, 2))
        critic_step(critic(x), -critic(fake.detach()))
        maker_step(critic(fake))


LOOPS["gan_with_a_loader"] = lambda: gan(rows())
LOOPS["gan_with_a_reader"] = lambda: gan(drawn(6, 5))


@loop
def two_views():
    model, step = trained(nn.Linear(5, 1))
    for x in rows():
        step(model(x + 1) * model(x - 1))


@loop
def two_views_in_one_call():
    model, step = trained(nn.Linear(5, 1))
    for x in rows():
        step(model(torch.cat([x + 1, x - 1])))


@loop
def two_views_with_a_reader():
    model, step = trained(nn.Linear(5, 1))
    for x in drawn(6, 5):
        step(model(x + 1) * model(x - 1))


@loop
def closure():
    model = nn.Linear(5, 1)
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.1, max_iter=3)
    for x in drawn(6, 5):

        def evaluate(x=x):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            return loss

        optimizer.step(evaluate)


@loop
def never_called_as_a_module():
    model, step = trained(nn.Linear(5, 1))
    for x in drawn(6, 5):
        step(x @ model.weight.T)


@loop
def keeps_its_iterator():
    class Endless(DataLoader):
        def __init__(self):
            super().__init__(torch.randn(18, 5), batch_sampler=itertools.cycle([range(6)]))
            self.running = super().__iter__()

        def __iter__(self):
            for _ in range(3):
                yield next(self.running)

    (model, step), loader = trained(nn.Linear(5, 1)), Endless()
    while True:
        for x in loader:
            step(model(x))


@loop
def saves_its_model():
    model, step = trained(nn.Linear(5, 1))
    for x in drawn(6, 5):
        step(model(x))
        torch.save(model, io.BytesIO())
        copy.deepcopy(model)(x)


@loop
def scripted():
    model, step = trained(torch.jit.script(nn.Linear(5, 1)))
    for x in drawn(6, 5):
        step(model(x))


def compiled(prepare):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(x).relu()

    model, step = trained(Net(5, 1))
    forward = prepare(model, {"backend": backend, "fullgraph": True})
    for block in rows(24):
        for x in block.split(6):
            step(forward(x.clone()))
            assert len(graphs) == 1


LOOPS["compiled_model"] = lambda: compiled(lambda model, how: torch.compile(model, **how))
LOOPS["compiled_in_place"] = lambda: compiled(lambda model, how: model.compile(**how) or model)
LOOPS["compiled_function"] = lambda: compiled(
    lambda model, how: torch.compile(lambda x: model(x).square(), **how)
)


def watch(name, observer):
    def on_step(update):
        observer.end_step(Facts("real", 1, update.samples, 0, 0.0), update)
        if len(observer.tallies) == STEPS:
            raise Enough

    observer.forwards.end_search()
    observer.__init__(HostClock(lambda step: None), on_step, lambda: None)
    observer.forwards.search()
    with contextlib.suppress(Enough):
        LOOPS[name]()

    def count(stated):
        found = settle(observer.tallies, stated)
        if isinstance(found, Reading):
            return sorted(set(found.samples[1:]))
        return {"candidates": sorted(each.update for each in found)}

    return {
        "alone": count(None),
        "told": {batch: count(Stated(batch, 1, 1, False)) for batch in (5, 6, 12)},
        "tokens": observer.tallies[-1].tokens,
        "epochs": observer.counter.epoch,
    }


def weights_after_training():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
    wrapped, step = trained(nn.parallel.DistributedDataParallel(model))
    loader = DataLoader(torch.randn(22, 3), 4, shuffle=True, num_workers=1)
    for _ in range(2):
        model.train()
        for batch in loader:
            step(wrapped(batch).square())
        model.eval()
        with torch.no_grad():
            [model(batch) for batch in DataLoader(torch.randn(8, 3), 4)]
    return [*model.state_dict().values(), torch.get_rng_state()]


def main():
    def on_step(update):
        observer.end_step(Facts("real", observer.counter.epoch, update.samples, 0, 0.0), update)

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    alone, steps = weights_after_training(), []
    observer = Observer(HostClock(steps.append), on_step, lambda: None)
    install_hooks(observer)
    seen = {
        "same_weights": all(map(torch.equal, alone, weights_after_training())),
        "samples": [step.samples for step in steps],
        "controls_loaded": "scalebench.rank.script.controls" in sys.modules,
    }
    print(json.dumps(seen | {name: watch(name, observer) for name in LOOPS}))


if __name__ == "__main__":
    main()
