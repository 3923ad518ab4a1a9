"""The skill store at the size of a large public library, and what an ask and a workflow's child cost."""

import random
import statistics
from functools import partial
from itertools import accumulate
from pathlib import Path

from appliance.cli.client import Client
from benchmarks.timing import Figures, spread, timed, verdict
from tests.support.appliance import Appliance, write_files
from tests.support.skills import ask, commit, page, workflow

SKILLS = 5000


class Prose:
    """Made-up words that are as unevenly common as real ones."""

    def __init__(self) -> None:
        self.chance = random.Random(1)
        self.words = [
            "".join(self.chance.choices("abcdefghijklmnopqrstuvwxyz", k=self.chance.randint(3, 9)))
            for _ in range(30_000)
        ]
        self._weights = list(accumulate(1 / rank for rank in range(1, len(self.words) + 1)))

    def __call__(self, count: int) -> str:
        return " ".join(self.chance.choices(self.words, cum_weights=self._weights, k=count))


def collection(folder: Path, count: int, prose: Prose) -> Path:
    """Each skill has 4 KB of text with links and code in it, a reference and a script."""
    for number in range(count):
        name = f"skill-{number}"
        body = (
            "\n\n".join(prose(70) for _ in range(8))
            + "\n\nSee [more](references/more.md).\n\n```python\nprint(rows[1:], table['a'])\nfor row in rows[1:]: pass\n```"
        )
        top = page(name, prose(30), body, area=f"area {number % 20}", family=f"family {number % 178}")
        write_files(
            folder / name,
            {
                "SKILL.md": top.encode(),
                "references/more.md": prose(300).encode(),
                "scripts/run.py": b"print(%d)" % number,
            },
        )
    return folder


def skills(appliance: Appliance, count: int = SKILLS) -> Figures:
    prose, client = Prose(), Client(appliance.home)
    folder = collection(appliance.new_folder(), count, prose)
    seconds = timed(lambda: appliance.cli("skills", "import", folder))
    yield f"import {count} skills, {3 * count} files", f"{seconds:.2f} s; {verdict('10 s', seconds < 10)}"
    queries = {
        "3 words": lambda: prose(3),
        "a word that every skill has": lambda: prose.words[0],
        "a sentence of 12 words": lambda: prose(12),
    }
    for label, query in queries.items():
        times = [timed(partial(client.ask, "GET", "skills", "search", q=query())) for _ in range(200)]
        yield f"search in the API, {label}", f"{spread(times)}; {verdict('20 ms', statistics.median(times) < 0.02)}"
    yield (
        "appliance skills search",
        spread([timed(lambda: appliance.cli("skills", "search", prose(3))) for _ in range(10)]),
    )
    yield "the first ask after that import", f"{timed(lambda: ask(appliance, 'echo x')):.2f} s"
    yield (
        f"a later ask, with {count} skills mounted",
        spread([timed(lambda: ask(appliance, "echo x")) for _ in range(10)]),
    )


def workflows(appliance: Appliance) -> Figures:
    prose = Prose()
    repo = commit(write_files(appliance.new_folder(), {f"{n % 50}/{n}.txt": prose(1500).encode() for n in range(5000)}))
    times = [timed(lambda: ask(appliance, "echo x | tee new", "--repo", repo)) for _ in range(3)]
    yield "appliance ask, a repository of 5000 files and 50 MB", spread(times)
    yield (
        "appliance ask, a trivial agent, start to answer",
        spread([timed(lambda: ask(appliance, "echo x")) for _ in range(10)]),
    )
    source = "parallel(lambda: agent('echo x') for _ in range(100))"
    yield "100 trivial children, 4 at once", f"{timed(lambda: workflow(appliance, source, '--concurrency', 4)):.1f} s"
    name = appliance.last("workflow.ended")["id"]
    yield (
        "resuming them from the journal",
        spread([timed(lambda: appliance.cli("workflow", "resume", name)) for _ in range(5)]),
    )
