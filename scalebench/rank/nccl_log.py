"""Has NCCL log how it connects the ranks, and reads that back."""

import os
import socket
from pathlib import Path

from scalebench.text.nccl_lines import transports_in


class NcclLog:
    """Make it before NCCL's first call, which reads these variables once."""

    def __init__(self, own_file: Path, printed: Path) -> None:
        if os.environ.get("NCCL_DEBUG", "").upper() not in ("INFO", "TRACE"):
            # Inherited subsystems would hide the channels, or log every collective.
            os.environ.update(
                NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,ENV", NCCL_DEBUG_FILE=str(own_file)
            )
            self._path = own_file
            return
        # Someone who has asked for NCCL's log gets all that they chose, where they sent it.
        if (chosen := os.environ.get("NCCL_DEBUG_SUBSYS")) is not None:
            os.environ["NCCL_DEBUG_SUBSYS"] = _with_init(chosen)
        name = os.environ.get("NCCL_DEBUG_FILE", "").replace("%p", str(os.getpid()))
        name = name.replace("%h", socket.gethostname().partition(".")[0])
        # The standard streams go to the file of what the rank prints.
        self._path = Path(name).absolute() if name and not name.startswith("/dev/std") else printed

    def transports(self) -> tuple[str, ...]:
        """NCCL connects lazily, so ask after a collective."""
        try:
            log = self._path.read_text(errors="replace") if self._path.is_file() else ""
        except OSError:
            return ()
        return transports_in(log)


def _with_init(subsystems: str) -> str:
    """A leading ^ makes it a list of those to leave out."""
    names = [name for name in subsystems.removeprefix("^").split(",") if name.upper() != "INIT"]
    if subsystems.startswith("^"):
        return "^" + ",".join(name for name in names if name.upper() != "ALL")
    return ",".join([*names, "INIT"])
