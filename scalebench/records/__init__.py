"""What was observed. These types are the run format; docs/run-format.md describes them."""

from scalebench.records.base import Record
from scalebench.records.counting import Candidate, Counted, Layout
from scalebench.records.logs import LogRecord, Meaning, Printed, Source
from scalebench.records.nodes import (
    SHORTEST_GAP_S,
    Ending,
    GpuSample,
    HostSample,
    LostNode,
    Neighbours,
    NodeRecord,
    Paused,
    RankExit,
    Reason,
)
from scalebench.records.own_costs import Hoard, Kept, MemorySample, OwnCost, Place, RankMemory
from scalebench.records.profiling import HostLead, HostWaits, Kernel, Profiled
from scalebench.records.ranks import (
    EXIT_CANNOT_RECORD,
    PHASES,
    READER_GAIN,
    Alive,
    Asked,
    Built,
    Card,
    Emulated,
    Exchanged,
    Expect,
    FailureKind,
    Fingerprint,
    Finished,
    Habit,
    Hardware,
    Listed,
    Loader,
    Measured,
    Note,
    Profiling,
    Queued,
    Raised,
    RankRecord,
    Reading,
    Started,
    Step,
)
from scalebench.records.run import FORMAT, Attempt, Cut, Header, Machine, Node, Setup
from scalebench.records.stages import COPYING, HAND_OVER, PINNING, Stage, Staged
from scalebench.records.target import FirstBatch, GaveUp, StopReason, Validated
from scalebench.records.verifying import (
    COMPARED_UPDATES,
    Compared,
    Contents,
    Draw,
    Evaluated,
    Fetched,
    Held,
    Noise,
    Pass,
    RanOut,
    Rates,
    Slope,
    State,
    Weights,
)
from scalebench.records.windows import CONTROLLED, WINDOW_KINDS, WINDOWS, Sync, Window
from scalebench.records.work import (
    INPUT_STEPS,
    Files,
    Inputs,
    Loaded,
    Module,
    NamedFile,
    Summed,
    same_content,
)
