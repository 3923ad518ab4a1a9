"""Reads one commit of a repository that is no part of the appliance's home."""

from pathlib import Path

import pygit2

from appliance.errors import BadInput
from appliance.home import Home
from appliance.repos.foreign import open_repository
from appliance.skills import sources
from appliance.tasks import seed


def read(home: Home, path: Path | str, commit: str) -> seed.Seed:
    root = sources.outside(home, path)
    try:
        sources.outside(home, open_repository(root).path)
        return seed.of_commit(root, commit)
    except (pygit2.GitError, KeyError, ValueError, RecursionError) as error:
        raise BadInput(f"{path} is damaged or incomplete: {error!r}") from None
