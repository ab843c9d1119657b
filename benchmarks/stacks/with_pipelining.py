"""torch.distributed.pipelining: a stage on each rank, and three micro-batches in an update."""

import torch
import torch.distributed as dist
from common import FEATURES, batches, layers, print_update
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

dist.init_process_group("gloo")
rank, stages = dist.get_rank(), dist.get_world_size()
is_last = rank == stages - 1
part = layers(1 if is_last else FEATURES)
stage = PipelineStage(part, rank, stages, torch.device("cpu"))
schedule = ScheduleGPipe(stage, 3, loss_fn=torch.nn.functional.mse_loss)
optimizer = torch.optim.AdamW(part.parameters())
for batch in batches(shared=True):
    inputs = [batch["x"]] if rank == 0 else []
    schedule.step(*inputs, target=batch["labels"] if is_last else None)
    optimizer.step()
    optimizer.zero_grad()
    print_update(len(batch["x"]), shared=True)
