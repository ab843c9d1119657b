"""Under Landlock, sends Python's own writes to a mirror of the tree, where they are allowed.

This makes jobs run; it is not what keeps files safe. A write that it misses is refused by the
kernel. A command may run any Python, so this package imports only itself and the standard library.
"""

import json
import os

from . import functions, imports, libraries
from .mirror import Mirror

VARIABLE = "SCALEBENCH_MIRROR"


def install() -> None:
    """Does nothing unless this process is under Landlock."""
    if VARIABLE in os.environ and not hasattr(os.stat, "__wrapped__"):
        mirror = Mirror(**json.loads(os.environ[VARIABLE]))
        functions.replace(mirror)
        imports.replace(mirror)
        libraries.replace(mirror)
