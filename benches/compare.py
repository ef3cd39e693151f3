"""Takes each engine through the workloads, one engine at a time, and saves each result as it comes."""

import math
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.lake import Lake

from . import engines
from .checks import scan_seconds
from .engines import ICEWRIGHT, PEERS, Engine
from .inputs import Inputs
from .measure import Trial
from .remote import Remote
from .results import TEN_TIMES, Measurement, Results
from .workloads import Workload

CLEARLY_SLOWER = 1.5
MIN_SCANS, MIN_SCAN_SECONDS = 5, 2


@dataclass
class Comparison:
    inputs: Inputs
    lake: Lake
    remote: Remote | None
    results: Results
    runs: int
    max_warm_ups: int
    cuts_short: bool
    failures: list[str] = field(default_factory=list)

    def time_icewright(self, workload: Workload, *, ten_times: bool = False) -> None:
        """Each workload has its own server, so that the peak memory is its own."""
        inputs = Inputs(self.inputs.scale_factor * 10) if ten_times else self.inputs

        def measure(trial: Trial) -> Measurement:
            measured = trial.measure(1, 0) if ten_times else trial.measure(self.runs, self.max_warm_ups)
            if workload.has_floor and not ten_times:
                trial.add_floor(measured, self.runs)
            if workload.only_cleans and not ten_times:
                trial.add_manifest_reads(measured)
            return measured

        with engines.icewright(self.lake, self._s3([workload]), sorts=workload.sorts) as engine:
            self._record(
                TEN_TIMES if ten_times else ICEWRIGHT, self._trial(engine, workload, inputs), measure
            )

    def time_peer(self, peer: str, workloads: Sequence[Workload]) -> None:
        def measure(trial: Trial) -> Measurement:
            other = self.results.faster_peer(trial.workload.name, besides=peer) if self.cuts_short else None
            to_beat = self.results.of(trial.workload.name)[other].median_seconds if other else math.inf
            return trial.measure(self.runs, self.max_warm_ups, CLEARLY_SLOWER * to_beat)

        if workloads := [workload for workload in workloads if peer in workload.statements]:
            with PEERS[peer](self.lake, self._s3(workloads)) as engine:
                for workload in workloads:
                    self._record(peer, self._trial(engine, workload, self.inputs), measure)

    def time_scans(self, workload: Workload) -> None:
        """DuckDB reads Icewright's output and the faster peer's in turn, so that both meet the same noise."""
        peer = self.results.faster_peer(workload.name)
        if not peer or not self.results.timed(workload.name, ICEWRIGHT):
            return
        outputs = {
            name: sorted(_output_folder(self.inputs, workload, name).glob("*")) for name in (ICEWRIGHT, peer)
        }
        if all(outputs.values()):
            rounds: list[dict[str, float]] = []
            while len(rounds) < MIN_SCANS or sum(sum(times.values()) for times in rounds) < MIN_SCAN_SECONDS:
                rounds.append({name: scan_seconds(files) for name, files in outputs.items()})
            for name in outputs:
                self.results.of(workload.name)[name].scan_seconds = min(times[name] for times in rounds)
            self.results.save()

    def _s3(self, workloads: Sequence[Workload]) -> dict[str, str]:
        return self.remote.properties if self.remote and any(w.on_s3 for w in workloads) else {}

    def _trial(self, engine: Engine, workload: Workload, inputs: Inputs) -> Trial:
        original = inputs.table(workload.dataset, on_s3=workload.on_s3)
        remote = self.remote if workload.on_s3 else None
        return Trial(
            engine, workload, original, self.lake, remote, _output_folder(inputs, workload, engine.name)
        )

    def _record(self, column: str, trial: Trial, measure: Callable[[Trial], Measurement]) -> None:
        """A failure is a result too, and the other workloads go on."""
        name = trial.workload.name
        try:
            measured = measure(trial)
        except Exception as error:
            traceback.print_exc()
            measured = Measurement(trial.engine.version, failure=(str(error) or repr(error)).splitlines()[0])
            self.failures.append(f"{name}, {column}: {measured.failure}")
        self.results.of(name)[column] = measured
        self.results.save()
        if not measured.failure:
            figures = {
                key: value
                for key, value in vars(measured).items()
                if value and isinstance(value, int | float)
            }
            details = ", ".join(f"{key} {round(value, 3):,}" for key, value in figures.items())
            print(f"{name}, {column}: median {measured.median_seconds:.3f} s; {details}", file=sys.stderr)


def _output_folder(inputs: Inputs, workload: Workload, engine: str) -> Path:
    return inputs.folder / "outputs" / workload.name / engine.lower()
