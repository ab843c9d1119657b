"""An ordinary DDP script with loss scaling, for any device: any_device.py BACKEND BATCH."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

backend, batch = sys.argv[1], int(sys.argv[2])
device = torch.device("cpu")
if kind := torch.accelerator.current_accelerator(check_available=True):
    index = int(os.environ["LOCAL_RANK"]) % torch.accelerator.device_count()
    device = torch.device(kind.type, index)
    torch.accelerator.set_device_index(index)
dist.init_process_group(backend)
torch.manual_seed(0)
samples = TensorDataset(torch.randn(512, 32), torch.randint(4, (512,)))
sampler = DistributedSampler(samples)
loader = DataLoader(samples, batch, sampler=sampler, num_workers=1, pin_memory=bool(kind))
layers = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 4))
model = nn.parallel.DistributedDataParallel(layers.to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
scaler = torch.amp.GradScaler(device.type, init_scale=8, enabled=bool(kind))
for epoch in range(100):
    sampler.set_epoch(epoch)
    for inputs, labels in loader:
        inputs, labels = inputs.to(device, non_blocking=True), labels.to(device, non_blocking=True)
        with torch.autocast(device.type, enabled=bool(kind)):
            loss = nn.functional.cross_entropy(model(inputs), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
