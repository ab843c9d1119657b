"""What was observed. These types are the run format; docs/run-format.md describes them."""

from scalebench.records.base import Record
from scalebench.records.logs import LogRecord, Meaning, Printed, Source
from scalebench.records.nodes import (
    Ending,
    GpuSample,
    HostSample,
    LostNode,
    Neighbours,
    NodeRecord,
    RankExit,
    Reason,
)
from scalebench.records.ranks import (
    EXIT_CANNOT_RECORD,
    PHASES,
    READER_GAIN,
    WINDOWS,
    Alive,
    Asked,
    Built,
    Card,
    Exchanged,
    Expect,
    FailureKind,
    Finished,
    Habit,
    Hardware,
    Listed,
    Loader,
    Note,
    Raised,
    RankRecord,
    Reading,
    Started,
    Step,
    Window,
    bus_factor,
)
from scalebench.records.run import FORMAT, Attempt, Cut, Header, Machine, Node, Setup
from scalebench.records.verifying import Compared, Contents, Fetched, Pass, Weights
