"""What one agent may see of its run. What it may not see does not exist for it: the answers are the same."""

from dataclasses import dataclass

from appliance.errors import NotFound
from appliance.ledger.reader import Reader, Row
from appliance.runs.plan import Plan

MIN_PREFIX = 4


@dataclass(frozen=True)
class View:
    ledger: Reader
    plan: Plan
    agent: str

    @property
    def principal(self) -> str:
        return f"{self.plan.id}/{self.agent}"

    @property
    def island(self) -> int:
        return int(self.ledger.value("SELECT island FROM agents WHERE principal = ?", self.principal))

    @property
    def authors(self) -> list[str]:
        """Return the agents whose attempts this one sees: those on its island, as attempts move with authors."""
        if not self.plan.task.config.sharing.attempts:
            return [self.agent]
        query = "SELECT agent FROM agents WHERE run = ? AND island = ?"
        return [row["agent"] for row in self.ledger.rows(query, self.plan.id, self.island)]

    def attempt(self, name: str) -> Row:
        """Return a visible attempt, by its id or the start of its commit."""
        match = "id = ?2" if name.startswith("attempt-") else """"commit" >= ?2 AND "commit" < ?2 || 'g'"""
        query = f"SELECT * FROM attempts WHERE run = ?1 AND {match} AND NOT archived"
        authors = self.authors
        rows = self.ledger.rows(query, self.plan.id, name) if len(name) >= MIN_PREFIX else ()
        found = [row for row in rows if row["agent"] in authors]
        if len(found) == 1:
            return found[0]
        if found:
            raise NotFound(f"{name[:64]} is ambiguous")
        if len(name) >= MIN_PREFIX and self.plan.seed.startswith(name):
            raise NotFound(f"{name[:64]} is the seed, not an attempt")
        raise NotFound(f"{name[:64]} is not an attempt")

    def holds(self, commit: str) -> bool:
        """Return whether the agent has this commit already, even if its author has left the island since."""
        query = 'SELECT 1 FROM holdings WHERE principal = ? AND "commit" = ?'
        return commit == self.plan.seed or bool(self.ledger.value(query, self.principal, commit))

    def commit(self, name: str) -> str:
        """Resolve a name to a commit that the agent may fetch or build on."""
        return name if self.holds(name) else str(self.attempt(name)["commit"])

    def parent(self, commit: str) -> str:
        """Return the base of a commit that the agent holds."""
        base = self.ledger.value(
            'SELECT base FROM attempts WHERE run = ? AND "commit" = ?', self.plan.id, self.commit(commit)
        )
        if not base:
            raise NotFound("the worktree is at the seed, and there is nothing before that")
        return str(base)
