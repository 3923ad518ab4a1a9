"""Full-text search, in a cache that can be made again from the store.

It holds versions by digest, and a search names those that it may see. So a version is added before it
goes live, and a turn searches exactly what it has mounted.
"""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from appliance.skills.graphs import PAGE, Skill, pages_of
from appliance.skills.manifest import Manifest
from graders.archive import FILE, Entry

MAX_WORDS = 24
MAX_INDEXED = 64 << 10
SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS pages (id INTEGER PRIMARY KEY, digest TEXT, name TEXT, path TEXT, description TEXT);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(name, description, body, content='', tokenize='porter unicode61');
"""
RANKED = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words, 20, 5, 1)"
FILLER = frozenset(
    re.findall(
        r"\w+",
        """a about an and any are as at be by can do does for from how i in into is it me my need of on or
        our please should some that the their them this to use using want we what when which with you your""",
    )
)


class Page(NamedTuple):
    digest: str
    name: str
    """`root`, or `root/sub-skill`."""
    path: str
    description: str

    @property
    def root(self) -> str:
        return self.name.partition("/")[0]


def terms(query: str) -> list[str]:
    """Return the query's words, quoted so that none is taken for syntax."""
    words = list(dict.fromkeys(re.findall(r"[^\W_]+", query.lower())))
    return [f'"{word}"' for word in [word for word in words if word not in FILLER][:MAX_WORDS]]


class Index:
    """The search index. Its methods block, so workers run them. `among` has the digest of each visible name."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def add(self, graphs: Iterable[tuple[Skill, Mapping[str, Manifest]]]) -> None:
        with closing(self._create()) as database, database:
            for skill, pages in graphs:
                for path, found in pages.items():
                    name = skill.name if path == PAGE else f"{skill.name}/{found.name}"
                    page = Page(skill.digest, name, f"{skill.name}/{path}", found.description)
                    number = database.execute("INSERT INTO pages VALUES (NULL, ?, ?, ?, ?)", page).lastrowid or 0
                    texts = (number, name, found.description, found.body[:MAX_INDEXED])
                    database.execute("INSERT INTO words (rowid, name, description, body) VALUES (?, ?, ?, ?)", texts)

    def fill(self, versions: Iterable[tuple[Skill, Path]]) -> None:
        """Add the versions that the index lacks, from their folders."""
        with closing(self._create()) as database:
            known = set(database.execute("SELECT name, digest FROM pages"))
        self.add(
            (skill, pages_of(skill.name, _pages_in(folder)))
            for skill, folder in versions
            if (skill.name, skill.digest) not in known
        )

    def search(self, query: str, among: Mapping[str, str], limit: int) -> list[Page]:
        """Return pages with every word, best first.

        Failing that, those whose name and description have most of them.
        """
        words = terms(query)
        if not words:
            return []
        with closing(sqlite3.connect(self._path)) as database:
            ranked = (number for (number,) in database.execute(RANKED, (" ".join(words),)))
            if found := list(islice(_visible(database, ranked, among), limit)):
                return found
            matching = "SELECT rowid FROM words WHERE words MATCH '{name description}: ' || ?"
            votes = Counter(number for word in words for (number,) in database.execute(matching, (word,)))
            best = (number for number, count in votes.most_common() if 2 * count > len(words))
            return list(islice(_visible(database, best, among), limit))

    def named(self, name: str, among: Mapping[str, str]) -> list[Page]:
        """Return the page of exactly this name, or else the sub-skills that have it."""
        query = "SELECT id FROM pages WHERE name = ?1 OR substr(name, -length(?1) - 1) = '/' || ?1"
        with closing(sqlite3.connect(self._path)) as database:
            pages = list(_visible(database, (number for (number,) in database.execute(query, (name,))), among))
        return [page for page in pages if page.name == name] or pages

    def _create(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self._path)
        database.executescript(SCHEMA)
        return database


def _pages_in(folder: Path) -> Iterator[Entry]:
    for path in sorted(folder.rglob(PAGE)):
        if path.is_file():
            yield Entry(str(path.relative_to(folder)), FILE, path.read_bytes())


def _visible(database: sqlite3.Connection, numbers: Iterable[int], among: Mapping[str, str]) -> Iterator[Page]:
    query = "SELECT digest, name, path, description FROM pages WHERE id = ?"
    pages = (Page(*database.execute(query, (number,)).fetchone()) for number in numbers)
    return (page for page in pages if among.get(page.root) == page.digest)
