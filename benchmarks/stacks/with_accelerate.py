"""Accelerate, which accumulates two batches and validates after each epoch."""

import torch
from accelerate import Accelerator
from common import BATCH, EPOCHS, Net, Rows, print_update
from torch.utils.data import DataLoader

accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), Net()
model, optimizer, train, held_out = accelerator.prepare(
    model,
    torch.optim.AdamW(model.parameters()),
    DataLoader(Rows(), BATCH, shuffle=True),
    DataLoader(Rows(20), 5),
)
samples = 0
for _ in range(EPOCHS):
    model.train()
    for batch in train:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
        samples += len(batch["x"])
        if accelerator.sync_gradients:
            print_update(samples)
            samples = 0
    model.eval()
    with torch.no_grad():
        for batch in held_out:
            model(**batch)
