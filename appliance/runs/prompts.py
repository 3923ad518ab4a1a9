"""What agents are told."""

from collections.abc import Mapping
from typing import Any

from appliance.tasks.config import Config

INSTRUCTIONS = """\
# {name}

{description}
{tips}
## How you work here

You are {agent}, one of {count} on this task. A grader scores what you submit, and {direction} is better.
Nobody is waiting to answer questions: decide for yourself, and keep going until you are stopped.

1. **Plan.** `coral log` lists the best attempts so far and `coral show HASH --diff` opens one. Choose one idea.
2. **Edit** the files in /work. Try it yourself first where you can.{editable}
3. **Evaluate** with `coral eval -m "what changed and why"`. It commits everything and prints the score.
4. If it got worse, `coral revert`. To build on any attempt, `coral checkout HASH`. Then plan again.

`coral eval --tune` is a trial that does not count. `coral show HASH --logs` has an attempt's output.

You are in a sandbox. /work and your HOME are kept between turns, and /tmp is not. The network is closed except
for what the operator allowed, and a refusal is final. The grader runs elsewhere and sees only what your code returns.
"""

BEGIN = "Begin work on the task."
CONTINUE = "Carry on with the task. `coral log` shows where things stand."

HEARTBEATS = {
    "reflect": (
        "Stop for a moment. What did you expect from your last attempt, what happened, and what explains the "
        "difference? Decide what that means for your next one."
    ),
    "consolidate": (
        "Look over everyone's attempts with `coral log`. Work out what is now known to help, what is known not to, "
        "and what nobody has tried."
    ),
    "pivot": (
        "Your score has stopped improving, so small changes to this approach are unlikely to pay. List approaches "
        "that differ from it in kind, check `coral log --search` for each, and try the most promising."
    ),
    "lint_wiki": "Check your notes against the latest results. Correct what is wrong and remove what is stale.",
}


def instructions(config: Config, agent: str) -> str:
    task = config.task
    count = len(config.agents.roster())
    return INSTRUCTIONS.format(
        name=task.name,
        description=task.description.strip(),
        tips=f"\n## Tips\n\n{task.tips.strip()}\n" if task.tips else "",
        agent=agent,
        count=f"{count} agent{'s' * (count > 1)}",
        direction="higher" if config.grader.direction == "maximize" else "lower",
        editable=f" You may change only: {', '.join(task.editable)}." if task.editable else "",
    )


def result(attempt: Mapping[str, Any]) -> str:
    score = "no score" if attempt["score"] is None else f"score {attempt['score']:.10g}"
    headline = f"Attempt {attempt['commit'][:12]} ({attempt['title']}): {score}, {attempt['status']}."
    return f"{headline}\n{attempt['feedback']}".strip()


def heartbeat(name: str, prompt: str) -> str:
    return f"Heartbeat {name}: {prompt or HEARTBEATS[name]}"
