"""Finds, in what a job printed, a write that its protection refused."""

import re

# Programs quote the C library's words for an error, mostly with the file's name.
_REFUSED = {
    "overlay": "Read-only file system|Value too large for defined data type"
    "|Invalid cross-device link|Errno 16",
    "landlock": "Permission denied|readonly database",
}
# Native code often gives no reason, and does not see what Python's diverted writes have made.
_NATIVE_FAILURE = (
    r"(?i:error opening|(?:failed to|unable to|cannot|can't|could not) (?:open|create|write))"
    r"|(?<!\[Errno 2\] )No such file or directory"
)
_LONGEST_LINE = 400


def refused_write(kind: str, output: str, has_failed: bool) -> str | None:
    """The last line that tells of one. Lesser signs count only if the launch has failed."""
    # Indented lines are a traceback's source code.
    lines = [line.strip() for line in output.splitlines() if not line.startswith("  ")]
    patterns = [_REFUSED[kind]]
    if has_failed and kind == "landlock":
        patterns.append(_NATIVE_FAILURE)
    for pattern in patterns:
        for line in reversed(lines):
            if re.search(pattern, line):
                return line[:_LONGEST_LINE]
    return None
