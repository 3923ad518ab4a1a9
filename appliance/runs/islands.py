"""Migration as facts and mail. Where an agent lives is one column, so a move is one event."""

from collections.abc import Mapping
from dataclasses import replace
from random import Random

from appliance.launch.controls import Controls
from appliance.ledger.reader import Reader
from appliance.ledger.writer import Fact
from appliance.runs import migration, prompts
from appliance.runs.events import AgentsMigrated
from appliance.runs.migration import Resident
from appliance.runs.plan import Plan
from appliance.runs.standing import Standing
from appliance.turns.mail import Mail


def migrate(
    ledger: Reader, controls: Controls, plan: Plan, standings: Mapping[str, Standing]
) -> tuple[list[Fact], list[Mail]]:
    """Return what to record along with the real attempt that has just been counted."""
    config = plan.task.config
    rules = config.islands.migration
    real = sum(len(each.real) for each in standings.values())
    if config.islands.count < 2 or not rules.enabled or real % rules.every:
        return [], []
    sign = 1 if config.grader.direction == "maximize" else -1
    residents = [
        Resident(
            row["agent"],
            row["island"],
            [score and sign * score for score in standings.get(row["agent"], Standing()).real],
            row["moved_at"] and real - row["moved_at"],
            row["state"] in ("paused", "failed") or controls.is_halted(row["principal"]),
        )
        for row in ledger.rows("SELECT * FROM agents WHERE run = ? ORDER BY rowid", plan.id)
    ]
    cycle = real // rules.every - 1
    moves = migration.choose(residents, config.islands.count, rules, cycle, Random(f"{plan.id} {cycle}"))
    if not moves:
        return [], []

    moving = {move.agent for move in moves}
    mail = [
        Mail(f"{plan.id}/{move.agent}", "migration", prompts.MOVED.format(island=move.destination)) for move in moves
    ]
    mail += [
        Mail(f"{plan.id}/{each.agent}", "migration", prompts.ARRIVED.format(agent=move.agent))
        for move in moves
        for each in residents
        if rules.notify_island and each.island == move.destination and each.agent not in moving
    ]
    moves = [replace(move, score=sign * move.score) for move in moves]
    return [Fact(AgentsMigrated(cycle=cycle, at=real, moves=moves), "appliance", plan.id)], mail
