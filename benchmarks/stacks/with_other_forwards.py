"""DDP beside forward passes that are no further samples.

with_other_forwards.py teacher|average|checkpointing|gan
"""

import sys

import torch
import torch.distributed as dist
from common import FEATURES, batches, layers, print_update
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel
from torch.utils.checkpoint import checkpoint


class Checkpointed(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = layers(FEATURES)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return checkpoint(self.layers, x, use_reentrant=False)


kind = sys.argv[1]
dist.init_process_group("gloo")
model = DistributedDataParallel(Checkpointed() if kind == "checkpointing" else layers(FEATURES))
optimizer = torch.optim.AdamW(model.parameters())
teacher = layers(FEATURES).requires_grad_(False)
average = AveragedModel(model.module)
critic = DistributedDataParallel(layers())
critic_optimizer = torch.optim.AdamW(critic.parameters())

for batch in batches():
    x = batch["x"]
    if kind == "gan":
        fake = model(torch.randn_like(x))
        critic_optimizer.zero_grad()
        critic(fake.detach()).mean().backward()
        (-critic(x).mean()).backward()
        critic_optimizer.step()
        loss = -critic(fake).mean()
    elif kind == "teacher":
        loss = nn.functional.mse_loss(model(x), teacher(x))
    elif kind == "average":
        with torch.no_grad():
            target = average(x)
        loss = nn.functional.mse_loss(model(x), target + 1)
    else:
        loss = nn.functional.mse_loss(model(x), x)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    average.update_parameters(model.module)
    print_update(len(x))
