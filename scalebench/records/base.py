"""What every record is."""

from msgspec import Struct


class Record(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    """One line of a .jsonl file. Times named `at_s` or `end_s` are on the host's own clock.

    Every subclass writes its tag out, so that renaming it cannot break stored runs.
    """
