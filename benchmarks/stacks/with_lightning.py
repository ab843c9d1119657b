"""Lightning, which accumulates two batches, and validates and saves after each epoch."""

import os
from typing import Any

import lightning
import torch
from common import BATCH, EPOCHS, Batch, Net, Rows, print_update
from torch.utils.data import DataLoader


class Module(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net, self.samples = Net(), 0

    def training_step(self, batch: Batch) -> torch.Tensor:
        self.samples += len(batch["x"])
        return self.net(**batch)["loss"]

    def validation_step(self, batch: Batch) -> None:
        self.net(**batch)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        print_update(self.samples)
        self.samples = 0

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


lightning.Trainer(
    accelerator="cpu",
    devices=int(os.environ["WORLD_SIZE"]),
    accumulate_grad_batches=2,
    max_epochs=EPOCHS,
    logger=False,
).fit(Module(), DataLoader(Rows(), BATCH, shuffle=True), DataLoader(Rows(20), 5))
