from pathlib import Path
from typing import Any

import click

from scalebench.cli.config import given_values
from scalebench.cli.options import (
    WithScript,
    as_settings,
    choice,
    option,
    parallel_options,
    run_folder_options,
    workload_options,
)
from scalebench.cli.output import json_option
from scalebench.errors import UsageError


@click.command(
    cls=WithScript,
    epilog="""\b
Examples:
  scalebench run resnet50 --gpus 1,4,8
  scalebench run my_model.py --gpus 1,4,8 --global-batch-size 256 --data DIR
  scalebench run --gpus 1,4,8 -b 64 -- train.py --batch {batch}
""",
)
@click.argument("target", required=False)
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
@option("--nproc-per-node", type=int, metavar="N", help="As in torchrun: the most devices to use.")
@option("--nnodes", type=int, hidden=True)
@option("--node-rank", type=int, hidden=True)
@option("--master-addr", hidden=True)
@option("--master-port", type=int, hidden=True)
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
    _take_torchrun_flags(settings)
    command = with_live_board(
        settings.pop("tensorboard"),
        lambda progress: api.run(resume=resume, progress=progress, **settings),
    )
    return measure(command, as_json, ranks=ranks)


def _take_torchrun_flags(settings: dict[str, Any]) -> None:
    """A one-machine run meets through a file, so it needs no address or port."""
    nodes, rank = settings.pop("nnodes"), settings.pop("node_rank")
    del settings["master_addr"], settings["master_port"]
    if nodes not in (None, 1) or rank:
        raise UsageError("This scalebench measures one machine only.", "Use --nnodes 1.")
