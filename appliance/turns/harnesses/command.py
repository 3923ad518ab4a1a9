"""Any program as a harness: it runs once a turn in the worktree, with the turn's mail on stdin."""

from appliance.turns.harnesses.adapter import Adapter, Ending
from sandbox.spec import Outcome


class Command(Adapter):
    takes_mail = False
    takes_instructions = False
    needs_command = True

    def argv(self) -> list[str]:
        return self.own_command()

    def env(self) -> dict[str, str]:
        return {"CORAL_MODEL": self.config.model} if self.config.model else {}

    def begin(self, prompt: str) -> None:
        self.outbox += prompt.encode()
        self.finished = True

    def conclude(self, outcome: Outcome) -> Ending:
        return Ending(outcome.succeeded, "" if outcome.succeeded else f"the command {outcome}")
