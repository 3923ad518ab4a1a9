"""Prometheus metrics. Counters are read from the ledger when asked for, so the hot paths pay nothing.

No label holds text that a sandbox chose, so their number stays small.
"""

import asyncio
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import Metric

from appliance.gateway.tables import USAGE
from appliance.ledger.reader import Reader

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
Series = dict[tuple[str, ...], float]
Family = tuple[str, tuple[str, ...], Series]
"""A metric's description, its labels, and a value for each set of them."""


def _field(name: str) -> str:
    return f"CAST(line AS TEXT) ->> '$.data.{name}'"


_NEW = "FROM events WHERE seq > ?1 AND seq <= ?2"
_ENDED = f"FROM calls WHERE id IN (SELECT subject {_NEW} AND type = 'call.ended')"
COUNTERS = {
    "events": ("Events recorded.", ("type",), f"SELECT type, count(*) {_NEW} GROUP BY 1"),
    "refusals": (
        "Requests and launches refused.",
        ("type",),
        f"""SELECT type, total(coalesce({_field("count")}, 1)) {_NEW}
            AND (type GLOB '*.denied' OR type GLOB '*.refused') GROUP BY 1""",
    ),
    "sandboxes_ended": (
        "Sandboxes ended.",
        ("cause",),
        f"SELECT {_field('cause')}, count(*) {_NEW} AND type = 'sandbox.ended' GROUP BY 1",
    ),
    "attempts": (
        "Attempts graded.",
        ("status",),
        f"SELECT {_field('status')}, count(*) {_NEW} AND type = 'attempt.graded' GROUP BY 1",
    ),
    "model_calls": (
        "Model calls ended.",
        ("provider", "status"),
        f"SELECT provider, coalesce(status, 'none'), count(*) {_ENDED} GROUP BY 1, 2",
    ),
    "model_tokens": (
        "Tokens of model calls.",
        ("provider", "kind"),
        " UNION ALL ".join(f"SELECT provider, '{kind}', total({kind}) {_ENDED} GROUP BY 1" for kind in USAGE),
    ),
    "model_spend_usd": ("Cost of model calls.", ("provider",), f"SELECT provider, total(usd) {_ENDED} GROUP BY 1"),
}


class Counters:
    """The counters' totals since the supervisor started."""

    def __init__(self, folder: Path, position: int) -> None:
        self._folder = folder
        self._position = position
        self._totals: dict[str, Series] = {name: {} for name in COUNTERS}
        self._counting = asyncio.Lock()

    async def until(self, end: int) -> dict[str, Family]:
        async with self._counting:
            if end > self._position:
                for name, rows in (await asyncio.to_thread(self._count, end)).items():
                    for *labels, amount in rows:
                        key = tuple(map(str, labels))
                        self._totals[name][key] = self._totals[name].get(key, 0) + amount
                self._position = end
        return {f"{name}_total": (about, labels, self._totals[name]) for name, (about, labels, _) in COUNTERS.items()}

    def _count(self, end: int) -> dict[str, list[Any]]:
        with closing(Reader.snapshot(self._folder).database) as database:
            span = self._position, end
            return {name: database.execute(query, span).fetchall() for name, (*_, query) in COUNTERS.items()}


class _Exposition:
    def __init__(self, families: dict[str, Family]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        for name, (about, labels, series) in self._families.items():
            kind = "counter" if name.endswith("_total") else "gauge"
            metric = Metric(f"appliance_{name.removesuffix('_total')}", about, kind)
            for values, amount in series.items():
                metric.add_sample(f"appliance_{name}", dict(zip(labels, values, strict=True)), amount)
            yield metric
        yield from ProcessCollector(registry=None).collect()


def render(families: dict[str, Family]) -> bytes:
    return generate_latest(_Exposition(families))
