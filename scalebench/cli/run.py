from pathlib import Path
from typing import Any

import click

from scalebench.cli.config import given_values
from scalebench.cli.options import (
    WithScript,
    as_settings,
    choice,
    gate_option,
    log_options,
    node_options,
    option,
    parallel_options,
    run_folder_options,
    target_argument,
    workload_options,
)
from scalebench.cli.output import json_option


@click.command(
    cls=WithScript,
    epilog="""\b
Examples:
  scalebench run resnet50 --gpus 1,4,8
  scalebench run my_model.py --gpus 1,4,8 --global-batch-size 256 --data DIR
  scalebench run --gpus 1,4,8 -b 64 -- train.py --batch {batch}
  scalebench run --gpus 1,4,8 --from-log -- bash train.sh {device_ids}
  srun scalebench run resnet50 --gpus 1,8,16
""",
)
@target_argument
@option("--gpus", metavar="1,4,8", help="Device counts. Default: 1, 2, 4... up to all.")
@workload_options
@option("--steps", type=int, metavar="N", help="Measured steps per window.")
@option("--warmup", type=int, metavar="N", help="Steps left out first. Default: until steady.")
@option("--epochs", type=int, metavar="N", help="Measure whole passes, in place of --steps.")
@option("--repeats", type=int, metavar="N", help="Launches per size. Default: 3 if time allows.")
@option(
    "--explain/--no-explain",
    help="Split lost linearity by experiment. Default: on; off for scripts.",
)
@option("--compile", is_flag=True, help="Use torch.compile.")
@parallel_options
@option("--bucket-mb", "--bucket-cap-mb", type=float, metavar="MIB", help="DDP's bucket size.")
@option("--grad-compression", type=choice("fp16", "bf16"), help="Send gradients in 16 bits.")
@option("--broadcast-buffers/--no-broadcast-buffers", help="DDP's broadcast. Default: on.")
@option("--channels-last/--no-channels-last", help="Default: as the workload says.")
@option("--deterministic", is_flag=True, help="Deterministic kernels; no autotuning.")
@option("--from-log", is_flag=True, help="Run any command after --, and read what it prints.")
@log_options
@node_options
@gate_option
@option("--resume", is_flag=True, help="Finish the run in --out, or this target's latest.")
@run_folder_options
@option("--ranks", is_flag=True, help="Also show each rank and its device.")
@option(
    "--tensorboard",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Write curves for TensorBoard while measuring.",
)
@json_option
@click.pass_context
def run(context: click.Context, /, **_: Any) -> int:
    """Measure a model at several device counts and explain its linearity.

    TARGET is a built-in model (see `scalebench models`) or a workload file, FILE.py[:function].
    Or name an unmodified PyTorch script after --; its arguments may hold {gpus}, {device_ids},
    {batch} and {global_batch}.
    """
    from scalebench import api
    from scalebench.cli.exports import with_live_board
    from scalebench.cli.live import measure

    settings = as_settings(context, given_values(context))
    as_json, ranks, resume = (bool(settings.pop(name)) for name in ("as_json", "ranks", "resume"))
    command = with_live_board(
        settings.pop("tensorboard"),
        lambda progress: api.run(resume=resume, progress=progress, **settings),
    )
    return measure(command, as_json, settings, ranks=ranks)
