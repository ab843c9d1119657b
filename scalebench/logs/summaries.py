"""What a job says of itself when it ends. Such a report may span many lines."""

import math
import re
from dataclasses import dataclass, field

from scalebench.logs.format import NUMBER
from scalebench.logs.trainer import TrainerReport
from scalebench.records import Meaning, Printed, Source
from scalebench.text import humanize

NAMES = ("final reports with train_fps_mean", "Hugging Face Trainer")
# A report's other keys lie this near to its rate.
_REACH = 4000
_RATE = re.compile(
    r"""(train_fps_mean|train_samples_per_second)['"]?\s*[:=]\s*['"]?"""
    rf"(\d{{1,3}}(?:,\d{{3}}){{1,4}}(?:\.\d*)?|{NUMBER})"
)
_PAIR = re.compile(rf"""['"](\w{{1,60}})['"]\s*:\s*(?:['"]([^'"\n]{{1,60}})['"]|({NUMBER}))""")
_ACCURACY = re.compile(
    r"acc|hmean|iou|f1|top_?\d|bleu|auc|precision|recall|exact_match|(?:^|_)(?:m?ap|[wc]er)(?![a-z])",
    re.I,
)
_EVALUATED = re.compile(rf"""\b(eval_\w{{1,40}})['"]?\s*[:=]\s*['"]?({NUMBER})""")
_VALIDATED = re.compile(rf"(val\.top\d) : ({NUMBER})")


@dataclass
class Summaries:
    accuracy: dict[str, float] = field(default_factory=dict)
    is_inflated: bool = False
    """The Trainer's rate counts steps from before a resume, and the log does not say how many."""
    _rates: dict[int, tuple[str, float]] = field(default_factory=dict)
    """By position, since the end of one block is searched again with the next."""
    _said: dict[str, str] = field(default_factory=dict)
    _tail: str = ""
    _offset: int = 0
    trainer: TrainerReport = field(default_factory=TrainerReport)

    def feed(self, block: str, has_steps: bool) -> None:
        text = self._tail + block
        if "train_fps_mean" in text or "train_samples_per_second" in text:
            for match in _RATE.finditer(text):
                self._report(text, match)
        if "Summary:" in block:
            self._note_accuracy(_VALIDATED.findall(block))
        if not has_steps:
            self.trainer.feed(block)
        if not has_steps and "eval_" in block:
            self._note_accuracy([p for p in _EVALUATED.findall(block) if _ACCURACY.search(p[0])])
        self._tail = text[-_REACH:]
        self._offset += len(text) - len(self._tail)

    def _report(self, text: str, match: re.Match[str]) -> None:
        rate = float(match[2].replace(",", ""))
        if not 1e-9 < rate < 1e15 or len(self._rates) > 100_000:
            return
        self._rates[self._offset + match.start()] = match[1], rate
        if match[1] == "train_fps_mean":
            before = text[max(0, match.start() - _REACH) : match.start()].rpartition("{")[2]
            after = text[match.end() : match.end() + _REACH].partition("}")[0]
            pairs = _PAIR.findall(f"{before} {after}")
            self._said |= {key: word or number for key, word, number in pairs}
            self._note_accuracy([(k, n) for k, _, n in pairs if n and _ACCURACY.search(k)])

    def _note_accuracy(self, pairs: list[tuple[str, str]]) -> None:
        if len(self.accuracy) < 100:
            self.accuracy |= {key: float(n) for key, n in pairs if math.isfinite(float(n))}

    @property
    def rank(self) -> str | None:
        return self._said.get("local_rank")

    def result(self, file: str, resumed_at: int | None) -> tuple[list[Printed], Source] | None:
        """The speed of the whole run, where it was reported."""
        per_card = [rate for key, rate in self._rates.values() if key == "train_fps_mean"]
        if per_card:
            batch, skipped = self._said.get("batch_size", ""), self._said.get("skip_steps", "")
            took = "train_fps_mean, which is per device and for the whole run"
            if skipped.isdecimal():
                took += f" but its first {humanize.count(int(skipped), 'step')}"
            return [Printed(fps=rate) for rate in per_card], Source(
                files=(file,),
                format="final report",
                took=took,
                meaning=Meaning("per-device", "whole"),
                batch_size=int(batch) if batch.isdecimal() and 0 < int(batch) < 1 << 30 else None,
                model=self._said.get("model"),
                card=self._said.get("device"),
                accuracy=self.accuracy,
            )
        if not self._rates:
            return None
        rates = [rate for _, rate in self._rates.values()]
        reported = self._rates[max(self._rates)][1]
        share = self.trainer.share_trained(resumed_at)
        if share is None:
            self.is_inflated = True
            return None
        notes = []
        if share < 1:
            notes.append(
                f"The Trainer reports {reported:g} in {file}, but counts steps that it did not "
                f"time: the run was resumed or stopped early, and only {humanize.percent(share)} "
                "of them fall within its train_runtime. FPS counts those alone."
            )
        if max(rates) > 1.01 * min(rates):
            notes.append(f"{file} holds several results; the last was taken.")
        return [Printed(fps=reported * share)], Source(
            files=(file,),
            format="Hugging Face Trainer",
            took="train_samples_per_second, which is for all devices and the whole run, with its "
            "warm-up, evaluation and saving",
            meaning=Meaning("total", "whole"),
            accuracy=self.accuracy,
            notes=tuple(notes),
        )
