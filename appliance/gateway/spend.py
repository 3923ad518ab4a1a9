"""Queries on the running totals of model calls. Their cost does not grow with the number of calls."""

from appliance.gateway.reports import Cost, ModelSpend, Spend
from appliance.ledger.reader import Reader, where

_COST = ", ".join(f"total({name}) AS {name}" for name in Cost.model_fields)
_SPEND = ", ".join(f"total({name}) AS {name}" for name in Spend.model_fields)


def by_work(ledger: Reader) -> dict[str, Cost]:
    """Return the cost of each piece of work that has made a call."""
    costs = {}
    for row in ledger.rows(f"SELECT run, {_COST} FROM spend GROUP BY run"):
        work = row.pop("run")
        costs[work] = Cost(**row)
    return costs


def of_agent(ledger: Reader, work: str, agent: str) -> Cost:
    """Return the cost of an agent and of the principals within it."""
    query = f"SELECT {_COST} FROM spend WHERE run = ?1 AND instr(principal || '/', ?1 || '/' || ?2 || '/') = 1"
    [row] = ledger.rows(query, work, agent)
    return Cost(**row)


def total(ledger: Reader, work: str | None) -> Spend:
    """Return what one piece of work has spent, or with None what all have."""
    clause, parameters = where({"run = ?": work})
    [row] = ledger.rows(f"SELECT {_SPEND} FROM spend{clause}", *parameters)
    return Spend(**row)


def by_model(ledger: Reader, work: str | None, limit: int, *, per_principal: bool = False) -> list[ModelSpend]:
    """Return what was spent on each model, dearest first."""
    clause, parameters = where({"run = ?": work})
    columns = "principal, model" if per_principal else "model"
    query = f"SELECT {columns}, {_SPEND} FROM spend{clause} GROUP BY {columns} ORDER BY usd DESC, calls DESC LIMIT ?"
    return [ModelSpend(**row) for row in ledger.rows(query, *parameters, limit)]
