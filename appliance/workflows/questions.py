"""A workflow's checkpoints. Only an answer in the ledger lets the script past one."""

import asyncio
import json
from typing import Literal, Self

from pydantic import Field, model_validator

from appliance.errors import BadInput, Failure, NotFound
from appliance.ids import new_id
from appliance.ledger.reader import Reader, Row
from appliance.ledger.writer import Fact, Ledger
from appliance.workflows.children import Fatal, Step
from appliance.workflows.events import QuestionAnswered, QuestionAsked
from appliance.workflows.plan import Label, Plan
from appliance.workflows.reports import AnsweredQuestion, AskedQuestion

ABORTED = "CHECKPOINT_ABORTED"
WORDS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


class Question(Step):
    prompt: str = Field(min_length=1, max_length=20_000)
    kind: Literal["confirm", "input", "select"] = "confirm"
    choices: list[Label] = Field([], max_length=100)
    default: bool | Label | None = None
    """A suggestion, which is shown and never taken."""
    timeout: float | None = Field(None, gt=0, le=10**9)

    @model_validator(mode="after")
    def _has_choices(self) -> Self:
        if (self.kind == "select") != bool(self.choices):
            raise ValueError("choices go with kind='select', which needs them")
        return self


async def ask(ledger: Ledger, plan: Plan, question: Question) -> Row:
    """Ask a question and wait for its answer, unless this very question already has one."""

    def row() -> Row:
        return ledger.row("SELECT * FROM questions WHERE run = ? AND key = ?", plan.id, question.key) or {}

    if not row().get("by"):
        shown = question.model_dump(include={"prompt", "kind", "choices", "default"})
        asked = QuestionAsked(id=row().get("id") or new_id("question", 4), key=question.key, question=shown)
        await ledger.append(Fact(asked, f"{plan.id}/script", plan.id))
        if plan.unattended:
            raise Fatal(ABORTED, f"it is unattended, and asked: {question.prompt[:200]}")
        try:
            async with asyncio.timeout(question.timeout):
                while not row().get("by"):
                    await ledger.grown()
        except TimeoutError:
            raise Fatal(ABORTED, f"nobody answered within {question.timeout:g} s: {question.prompt[:200]}") from None
    await ledger.append()  # the answer must be durable before anything is done on it
    return {"id": row()["id"], "result": json.loads(row()["answer"])}


def understand(question: Row, said: bool | str) -> bool | str:
    if question["kind"] == "confirm":
        if (value := WORDS.get(str(said).strip().lower())) is None:
            raise BadInput("answer this with yes or no")
        return value
    if not isinstance(said, str) or (question["kind"] == "select" and said not in question["choices"]):
        raise BadInput(f"answer this with {' or '.join(question['choices']) or 'text'}")
    return said


async def answer(ledger: Ledger, name: str, said: bool | str, actor: str) -> AnsweredQuestion:
    if not (row := ledger.row("SELECT * FROM questions WHERE id = ?", name)):
        raise NotFound(f"there is no question {name}; `appliance workflow status ID` shows a workflow's")
    if not row["open"]:
        raise Failure(f"{name} was answered by {row['by']}" if row["by"] else f"{row['run']} is no longer asking this")
    value = understand(json.loads(row["question"]), said)
    await ledger.append(Fact(QuestionAnswered(id=name, answer={"value": value}), actor, row["run"]))
    return AnsweredQuestion(id=name, workflow=row["run"], answer=value)


def of(ledger: Reader, run: str) -> list[AskedQuestion]:
    """Return a workflow's questions that are open or were answered, oldest first."""
    return [
        AskedQuestion(
            **json.loads(row["question"]),
            id=row["id"],
            answered=not row["open"],
            by=row["by"],
            answer=json.loads(row["answer"] or "null"),
        )
        for row in ledger.rows("SELECT * FROM questions WHERE run = ? AND (open OR by NOT NULL) ORDER BY seq", run)
    ]
