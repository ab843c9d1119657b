"""Tells the user's own code from libraries, by the path in a stack frame."""

import re

_LIBRARY = re.compile(
    r"^<|/(site|dist)-packages/|/lib(64)?/python3[.\d]*t?/|/scalebench/(rank|launch|workloads)/"
)


def is_users(path: str) -> bool:
    return not _LIBRARY.search(path)
