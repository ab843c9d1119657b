"""Hugging Face's Trainer, which accumulates two batches, validates and saves."""

from typing import Any

from common import BATCH, EPOCHS, Batch, Net, Rows, print_update
from transformers import Trainer, TrainerCallback, TrainingArguments


class Counting(Trainer):
    samples = 0

    def training_step(self, model: Net, inputs: Batch, *args: Any, **kwargs: Any) -> Any:
        Counting.samples += len(inputs["x"])
        return super().training_step(model, inputs, *args, **kwargs)


class Clock(TrainerCallback):
    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        print_update(Counting.samples)
        Counting.samples = 0


settings = TrainingArguments(
    "output",
    per_device_train_batch_size=BATCH,
    gradient_accumulation_steps=2,
    num_train_epochs=EPOCHS,
    eval_strategy="steps",
    eval_steps=15,
    save_steps=15,
    save_total_limit=1,
    use_cpu=True,
    report_to=[],
    ddp_find_unused_parameters=False,
)
Counting(Net(), settings, train_dataset=Rows(), eval_dataset=Rows(20), callbacks=[Clock()]).train()
