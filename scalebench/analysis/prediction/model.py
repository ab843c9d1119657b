"""A step at any size, put together from its measured parts. docs/predict.md gives the formulas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from scalebench.analysis.links import exchanged_bytes
from scalebench.analysis.prediction import parts
from scalebench.analysis.prediction.parts import Measured
from scalebench.link_model import GUESSED_BUS, Link, Network
from scalebench.results import Estimate, Report

LIMIT_SHARE = 0.05
_NOISE, _NOISE_PER_DOUBLING = 0.03, 0.02


@dataclass(frozen=True)
class WhatIf:
    per_node: int
    link_speed: Link | None = None
    """A network stands between nodes for a size that spans them, else between devices."""
    batch_size: int | None = None
    global_batch_size: int | None = None
    grad_accum: int | None = None
    reader_fps: float | None = None


class Model:
    """`outlook` is -1 for the cautious end of every uncertain part, and 1 for the hopeful one."""

    def __init__(
        self, report: Report, sizes: Sequence[Measured], solo_s: dict[int, float], is_remote: bool
    ) -> None:
        """`solo_s` is one device's step on cached batches, by its batch."""
        assert report.workload and report.machine and report.plan
        self.first, self.last = sizes[0], sizes[-1]
        self.reader = parts.reader_of(sizes, is_remote)
        self._built, self._cores, self._plan = report.workload, report.machine.cores, report.plan
        self._bytes = exchanged_bytes(report.request, report.workload)
        self._is_strong = report.scaling == "strong"
        linked, is_ring = [size for size in sizes if size.devices > 1], self._plan.backend == "gloo"
        self._within = parts.link_of([s for s in linked if s.nodes == 1], self._bytes, is_ring)
        self._across = parts.link_of([s for s in linked if s.nodes > 1], self._bytes, is_ring)
        self._first_batch = self.first.point.batch_per_device or 1
        self._last_batch = self.last.point.batch_per_device or 1
        phases_s = self.first.point.phases_s or {}
        self._update_s = min(
            (phases_s["optimizer"] or 0) + (phases_s["other"] or 0), self.first.own_s
        )
        self._pass_s = (self.first.own_s - self._update_s) / self._built.passes
        self._backward_share = (phases_s["backward"] or 0) / max(self.first.own_s, 1e-9)
        self.knows_batches = bool(solo_s.keys() - {self._first_batch})
        self._fixed_share = 0.0
        if self.knows_batches and self._pass_s:
            batch = min(solo_s)
            saved_s = (self.first.own_s - solo_s[batch]) / self._built.passes
            varying = saved_s / self._pass_s / (1 - batch / self._first_batch)
            self._fixed_share = 1 - min(1.0, max(0.0, varying))

    def batch_at(self, devices: int, case: WhatIf) -> tuple[float, int]:
        """Per device in one pass, and the passes of one update."""
        passes = case.grad_accum or self._built.passes
        total = case.global_batch_size
        if self._is_strong and not (total or case.batch_size):
            total = self.first.point.global_batch
        return total / devices / passes if total else case.batch_size or self._first_batch, passes

    def network(self, devices: int, case: WhatIf) -> Network:
        # A measurement across nodes has the links within them in it.
        unknown = self._across if devices > case.per_node else None
        inside, between, given = self._within or unknown, self._across, case.link_speed
        if given and given.kind == "network" and devices > case.per_node:
            inside, between = self._within or given, given
        elif given:
            inside = given
        return Network(inside or GUESSED_BUS, between, case.per_node)

    def is_guess(self, devices: int, case: WhatIf) -> bool:
        network = self.network(devices, case)
        return network.is_guess(devices) or (devices > 1 and network.inside is GUESSED_BUS)

    def _work_s(self, batch: float, passes: int, outlook: int = 0) -> float:
        ratio, fixed = batch / self._first_batch, self._fixed_share
        if not self.knows_batches and outlook * (ratio - 1) > 0:
            # One batch size cannot show a pass's fixed cost, which may be half of it.
            fixed = 0.5
        return self._update_s + passes * self._pass_s * (fixed + (1 - fixed) * ratio)

    def _communication_s(self, devices: int, work_s: float, case: WhatIf, outlook: int) -> float:
        if devices == 1:
            return 0.0
        network, last = self.network(devices, case), self.last
        exchange_s = network.seconds("all_reduce", self._bytes, devices, outlook)
        passes = case.grad_accum or self._built.passes
        backward_s = self._backward_share * work_s / passes
        if last.devices == 1:
            return max(exchange_s - backward_s * (1 + outlook) / 2, 0.1 * exchange_s)
        as_run = self.network(last.devices, WhatIf(last.on_node))
        seen_s = as_run.seconds("all_reduce", self._bytes, last.devices)
        # What the link does not explain, such as a hook or a copy, is taken not to grow.
        overhead_s, shown_s = max(0.0, last.exposed_s - seen_s), min(last.exposed_s, seen_s)
        # A shorter backward pass hides less.
        pass_s = self._work_s(self._last_batch, self._built.passes) / self._built.passes
        hidden_s = (seen_s - shown_s) * min(1.0, work_s / passes / max(pass_s, 1e-9))
        if seen_s > 2 * shown_s and outlook >= 0:
            # Most of it hid behind the backward pass, which may have room for more.
            hidden_s = max(hidden_s, backward_s)
        tail_s = shown_s * min(1.0, exchange_s / seen_s) if seen_s else 0.0
        return overhead_s + max(exchange_s - hidden_s, tail_s)

    def _contention(self, on_node: int, outlook: int) -> float:
        """As a share of the work. Beyond what was measured it may stay, or grow with each rank."""
        first, last = self.first, self.last
        alone_s = self._work_s(self._last_batch, self._built.passes)
        share = max(0.0, last.own_s / alone_s - 1) if alone_s else 0.0
        if "contention" in last.point.unresolved and outlook >= 0:
            # It widens the range, and no more.
            share = 0.0
        if last.on_node <= first.on_node:
            return share if on_node >= first.on_node else 0.0
        more = max(0, on_node - first.on_node) / (last.on_node - first.on_node)
        return share * (more if more <= 1 else more ** (0.5 - 0.5 * outlook))

    def terms_s(self, devices: int, case: WhatIf, outlook: int = 0) -> dict[str, float]:
        """The seconds of a step, by what they go to."""
        last, (batch, passes) = self.last, self.batch_at(devices, case)
        on_node, nodes = min(devices, case.per_node), math.ceil(devices / case.per_node)
        work_s = self._work_s(batch, passes, outlook)
        scale = work_s / max(self._work_s(self._last_batch, self._built.passes), 1e-9)
        rare = 1 + 0.1 * max(0.0, math.log2(devices / len(last.jitter_s))) * (1 - outlook)
        terms = {
            "work": work_s,
            "contention": work_s * self._contention(on_node, outlook),
            "straggler": parts.slowest_s(last, devices) * scale * rare,
            "communication": self._communication_s(devices, work_s, case, outlook),
        }
        host = last.point.host
        if self._plan.device == "cpu" and host.cpu_busy_cores:
            # CPU ranks compute on the cores, and can do no more than those allow.
            busy = min(
                host.cpu_busy_cores - (host.other_load_cores or 0),
                last.on_node * self._plan.threads,
            )
            cores_s = busy * last.cached_s * scale * on_node / last.on_node / self._cores
            terms["contention"] += max(0.0, cores_s - sum(terms.values()))
        ceiling_fps = case.reader_fps or self.reader.ceiling_fps(devices, nodes)
        read_s = batch * passes * devices / ceiling_fps
        if not self._built.loader.workers and last.point.reader_ceiling_fps:
            # With no workers, nothing is read while the device computes.
            return {**terms, "reader": read_s}
        seen_s = (last.point.global_batch or 0) / (last.ceiling_fps or math.inf)
        rest_s = max(0.0, last.step_s - max(last.cached_s, seen_s)) * scale
        if "reader" in last.point.unresolved and outlook >= 0:
            rest_s = 0.0
        return {**terms, "reader": max(0.0, read_s - sum(terms.values())) + rest_s}

    def fps(self, devices: int, case: WhatIf, outlook: int = 0) -> float:
        batch, passes = self.batch_at(devices, case)
        return batch * passes * devices / sum(self.terms_s(devices, case, outlook).values())

    def limit(self, devices: int, case: WhatIf, fps: float) -> str | None:
        """`fps` is the estimate, whose step also holds the time that no term explains."""
        terms = self.terms_s(devices, case)
        batch, passes = self.batch_at(devices, case)
        whole, _ = self.batch_at(self.first.devices, case)
        step_s = max(sum(terms.values()), batch * passes * devices / fps)
        work_s = terms.pop("work")
        terms["small_batch"] = work_s - self._work_s(whole, passes) * batch / whole
        if devices <= self.first.devices:
            # The baseline loses nothing to scaling, but it may wait for its reader.
            terms = {"reader": terms["reader"]}
        elif devices <= self.last.devices:
            # The reader may cost every size alike, which is no share of lost linearity.
            terms |= dict.fromkeys(terms.keys() & set(self.last.point.unresolved) - {"reader"}, 0.0)
        cause = max(terms, key=lambda cause: terms[cause])
        return cause if terms[cause] >= LIMIT_SHARE * step_s else None

    def estimate(self, devices: int, case: WhatIf, as_run: WhatIf) -> Estimate:
        def corrected(devices: int, outlook: int) -> float:
            # The model's own error at the nearest measured end is taken out.
            near = self.first if devices <= self.first.devices else self.last
            return (
                self.fps(devices, case, outlook)
                * (near.point.fps or 0)
                / self.fps(near.devices, as_run)
            )

        fps, *ends = (corrected(devices, outlook) for outlook in (0, -1, 1))
        doublings = abs(math.log2(devices / self.last.devices))
        bounds = self.last.point.fps_interval
        noise = min(0.25, bounds[1] / (self.last.point.fps or 1) - 1) if bounds else _NOISE
        noise = 1 + max(noise, _NOISE) + _NOISE_PER_DOUBLING * doublings
        low, high = min(fps, *ends) / noise, max(fps, *ends) * noise
        ideal = corrected(self.first.devices, 0) * devices / self.first.devices
        return Estimate(
            devices=devices,
            predicted=True,
            fps=fps,
            fps_interval=(low, high),
            linearity=fps / ideal,
            linearity_interval=(low / ideal, high / ideal),
            nodes=math.ceil(devices / case.per_node),
            limit=self.limit(devices, case, fps),
            guess=self.is_guess(devices, case),
        )
