"""What a grader returns."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass
class Score:
    value: float | None
    name: str
    explanation: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class ScoreBundle:
    scores: dict[str, Score]
    aggregated: float | None = None
    """The attempt's score. None means that it failed."""
    is_public: bool = True
    """When false, the agent sees `aggregated` and `feedback` but not the parts."""
    feedback: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)

    def get(self, name: str) -> Score | None:
        return self.scores.get(name)

    def get_score_value(self, name: str, default: float = 0.0) -> float:
        value = self.scores[name].value if name in self.scores else None
        return default if value is None else float(value)

    def compute_aggregated(self, weights: dict[str, float] | None = None) -> float:
        """Return the weighted mean of the parts that have a value. A part with no weight given has 1."""
        parts = [((weights or {}).get(name, 1.0), s.value) for name, s in self.scores.items() if s.value is not None]
        total = sum(weight for weight, _ in parts)
        return sum(weight * value for weight, value in parts) / total if total > 0 else 0.0

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass
class Task:
    id: str
    name: str
    description: str
    metadata: dict[str, Any] = field(default_factory=dict)
