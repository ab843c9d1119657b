"""Under `watch`, starts a recorder in every Python process of the job that imports torch.

This runs in whatever Python the job uses, and nothing that fails here may reach the job.
"""

import contextlib
import importlib
import json
import os
import sys
from typing import Any

from scalebench_restart import AfterImport, lend  # type: ignore[import-not-found]

WATCH = "SCALEBENCH_WATCH"
# Beside torch.save.
_SAVERS = {
    "safetensors.torch": ("save_file",),
    "torch.distributed.checkpoint.state_dict_saver": ("save", "async_save"),
}


def at_start_up() -> None:
    briefing, recorders = json.loads(os.environ[WATCH]), []

    def on_import(module: Any) -> None:
        try:
            if module.__name__ == "torch":
                lend(briefing["packages"])
                recorder = importlib.import_module("scalebench.rank.watching.recorder")
                recorders.append(recorder.Recorder(briefing["folder"]))
            elif recorders:
                recorders[0].hook_saving(module, *_SAVERS[module.__name__])
        except Exception as error:  # noqa: BLE001
            path = os.path.join(briefing["folder"], "unhooked.txt")
            with contextlib.suppress(OSError), open(path, "x") as file:
                file.write(f"{sys.executable}: {error!r}")

    finders: list = sys.meta_path
    finders.insert(0, AfterImport(dict.fromkeys(["torch", *_SAVERS], on_import)))
