"""What a run found, and its JSON."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from benchmarks.peers.job import Measurement, Settings

_VERSION = 1


@dataclass
class Result:
    """One contender on one workload."""

    cores: list[int]
    settings: Settings = field(default_factory=dict)
    trials: list[dict[str, Any]] = field(default_factory=list)
    """The settings that were tried and their rates, best first."""
    rounds: list[dict[str, float]] = field(default_factory=list)
    error: str | None = None

    def add(self, measurement: Measurement) -> None:
        self.rounds.append(
            {
                "images_per_second": measurement.images / measurement.seconds,
                "cpu_microseconds_per_image": measurement.cpu_seconds / measurement.images * 1e6,
                "peak_bytes": measurement.peak_bytes,
                "first_batch_seconds": measurement.first_batch_seconds,
                "images": measurement.images,
                "seconds": measurement.seconds,
                **measurement.details,
            }
        )

    def values(self, figure: str = "images_per_second") -> list[float]:
        return [each[figure] for each in self.rounds]

    def median(self, figure: str = "images_per_second") -> float:
        return statistics.median(self.values(figure))


@dataclass
class Results:
    about: dict[str, Any]
    """The date, the options, the hardware and the versions."""
    workloads: dict[str, dict[str, Result]] = field(default_factory=dict)

    def save(self, path: Path, targets: list[dict[str, Any]]) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"version": _VERSION, **asdict(self), "targets": targets}, indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        content = json.loads(path.read_text())
        if content["version"] != _VERSION:
            raise ValueError(f"its version is {content['version']}, not {_VERSION}")
        workloads = {
            name: {contender: Result(**result) for contender, result in results.items()}
            for name, results in content["workloads"].items()
        }
        return cls(content["about"], workloads)
