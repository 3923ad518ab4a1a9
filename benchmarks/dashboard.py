"""How long the dashboard's views take to open in Chromium, over a long history."""

import asyncio
import random
import statistics
from contextlib import closing

import appliance.runs.events
import appliance.supervisor  # noqa: F401  # it imports the events that are copied here
from appliance.ledger.events import MODELS
from appliance.ledger.writer import Fact, Ledger
from benchmarks.timing import Figures, spread, verdict
from tests.support import scene
from tests.support.appliance import Appliance
from tests.support.browser import Visitor, chromium
from tests.support.model import ModelServer

ATTEMPTS, CALLS_EACH, AGENTS, ROUNDS, TARGET = 10_000, 10, 4, 7, 0.3
VIEWS = [
    *("/runs", "/runs/{run}", "/runs/{run}/leaderboard", "/runs/{run}/leaderboard?search=nothing"),
    *("/runs/{run}/lineage", "/runs/{run}/lineage?show=best", "/runs/{run}/transcripts", "/runs/{run}/notes"),
    *("/attempts/{attempt}", "/turns/{turn}", "/calls/{call}", "/sandboxes", "/sandboxes/{sandbox}"),
    *("/audit", "/audit?run={run}", "/audit/refusals", "/audit/calls", "/audit/calls?model=nothing"),
    *("/audit/accounts", "/audit/ledger"),
    *("/swarms", "/swarms/{swarm}", "/swarms/{swarm}/history", "/swarms/{swarm}/events", "/swarms/{swarm}/chat"),
    *("/swarms/{swarm}/plugins", "/forks/{swarm}/{fork}"),
    *("/skills", "/skills/brewing", "/drafts/{draft}", "/workflows", "/workflows/{workflow}", "/asks/{ask}"),
]
# `painted` is when the frame after the view's arrival was drawn.
STOPWATCH = """new MutationObserver(() => requestAnimationFrame(() => setTimeout(() => window.painted ??= performance.now())))
    .observe(document, {subtree: true, attributeFilter: ["data-shown"]})"""
FOLLOW = "(path) => { window.painted = null; location.hash = path; return performance.now() }"


def add_history(appliance: Appliance, run: str) -> None:
    """Copies of the run's real events. Each attempt comes with a turn, three sandboxes and its calls; one in five with a refusal."""
    real = {event["type"]: event["data"] for event in appliance.events(run=run)}
    heads, chance = dict.fromkeys(range(AGENTS), real["run.started"]["seed"]), random.Random(1)

    def facts(number: int) -> list[Fact]:
        seat, turn = number % AGENTS, f"turn-{number:012x}"
        agent, base = f"agent-{seat + 1}", heads[seat if chance.random() < 0.9 else chance.randrange(AGENTS)]
        heads[seat] = f"{number:040x}"

        def copy(kind: str, serial: int = number, **changes: object) -> Fact:
            name = f"{kind.partition('.')[0]}-{serial:012x}"
            model = MODELS[kind]
            data = real[kind] | {"id": name, "turn": turn} | changes
            return Fact(
                model(**{key: data[key] for key in data.keys() & model.model_fields.keys()}), f"{run}/{agent}", run
            )

        def pairs(thing: str, count: int) -> list[Fact]:
            return [
                copy(f"{thing}.{stage}", number * count + at) for at in range(count) for stage in ("started", "ended")
            ]

        return [
            copy("turn.started"),
            *pairs("call", CALLS_EACH),
            *[copy("egress.denied")] * (number % 5 == 0),
            copy("attempt.submitted", agent=agent, commit=heads[seat], base=base),
            *pairs("sandbox", 3),
            copy("attempt.graded", score=3 * number / ATTEMPTS - chance.random() ** 3),
            copy("turn.ended"),
        ]

    async def fill() -> None:
        with closing(Ledger(appliance.home.ledger, appliance.home.keys)) as ledger:
            for start in range(0, ATTEMPTS, 100):
                await ledger.append(*(fact for number in range(start, start + 100) for fact in facts(number)))

    asyncio.run(fill())


def prepare(appliance: Appliance) -> dict[str, str]:
    with ModelServer() as model:
        appliance.add_providers(model)
        names = {"run": scene.play_run(appliance, model, agents=AGENTS)}
    appliance.cli("runs", "stop", names["run"])
    kinds = {"attempt": "attempt.graded", "call": "call.ended", "sandbox": "sandbox.started"}
    names |= {name: appliance.last(kind)["id"] for name, kind in kinds.items()}
    names["turn"] = appliance.last("call.ended")["turn"]
    swarm, names["fork"] = scene.play_swarm(appliance)
    names["ask"], names["draft"] = scene.play_skills(appliance)
    names |= {"swarm": swarm.name, "workflow": scene.play_workflow(appliance)}
    appliance.cli("stop")
    add_history(appliance, names["run"])
    appliance.start()
    return names


def measure(appliance: Appliance, names: dict[str, str]) -> Figures:
    with chromium() as browser:
        visitor = Visitor(browser, appliance.json("ui")["url"])
        page = visitor.page
        page.add_init_script(STOPWATCH)

        def painted() -> float:
            moment = page.wait_for_function("() => window.painted", polling=50).json_value()
            assert not page.locator(".page > .empty").count(), page.inner_text("#view")
            return moment / 1000

        def follow(path: str) -> float:
            visitor.open("/nowhere")
            page.wait_for_timeout(50)
            started = page.evaluate(FOLLOW, path) / 1000
            return painted() - started

        def load() -> float:
            page.reload(wait_until="commit")
            return painted()

        page.reload()
        for view in VIEWS:
            followed = [follow(view.format(**names)) for _ in range(ROUNDS)]
            loaded = [load() for _ in range(ROUNDS)]
            met = verdict("300 ms", max(map(statistics.median, (followed, loaded))) < TARGET)
            yield view, f"by a link {spread(followed)}; with the whole page {spread(loaded)}; {met}"


def views(appliance: Appliance) -> Figures:
    yield from measure(appliance, prepare(appliance))
