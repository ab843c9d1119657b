"""torch.distributed.pipelining: two blocks on one or two ranks, in three micro-batches."""

import torch
import torch.distributed as dist
from common import FEATURES, batches, layers, print_update
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

dist.init_process_group("gloo")
rank, stages = dist.get_rank(), dist.get_world_size()
is_last = rank == stages - 1
blocks = torch.nn.Sequential(layers(FEATURES), layers())
part = blocks[rank * len(blocks) // stages : (rank + 1) * len(blocks) // stages]
stage = PipelineStage(part, rank, stages, torch.device("cpu"))
schedule = ScheduleGPipe(stage, 3, loss_fn=torch.nn.functional.mse_loss)
optimizer = torch.optim.AdamW(part.parameters())
for batch in batches(shared=True):
    inputs = [batch["x"]] if rank == 0 else []
    schedule.step(*inputs, target=batch["labels"] if is_last else None)
    optimizer.step()
    optimizer.zero_grad()
    print_update(len(batch["x"]), shared=True)
