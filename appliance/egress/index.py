"""The host's Python package index, behind a cache. The methods block, so callers run them in threads."""

import configparser
import hashlib
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pypi_simple
import requests
from yarl import URL

from appliance.errors import Failure, NotFound
from appliance.home import write_private
from appliance.network import Network

PAGE_SECONDS = 600
CALL_SECONDS = 60
MAX_FILE_BYTES = 4 << 30
MAX_CACHE_BYTES = 20 << 30
PIP_CONFIGS = ("/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf")


def configured_url() -> str:
    """The index that pip or uv would use on this host."""
    config = configparser.ConfigParser(interpolation=None, strict=False)
    config.read([*map(os.path.expanduser, PIP_CONFIGS), os.environ.get("PIP_CONFIG_FILE", "")])
    choices = [os.environ.get(name) for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL")]
    choices += [
        config.get(part, key, fallback=None) for part in ("install", "global") for key in ("index-url", "index_url")
    ]
    return next(filter(None, choices), pypi_simple.PYPI_SIMPLE_ENDPOINT)


@dataclass(frozen=True, slots=True)
class File:
    url: str
    version: str | None
    sha256: str | None
    requires_python: str | None
    yanked: bool


class Index:
    """No error quotes an address, because an index's address may hold a password."""

    def __init__(self, url: str, cache: Path, network: Network) -> None:
        self._url, self._cache, self._network = url, cache, network
        self._bundle = cache.with_suffix(".pem")
        write_private(self._bundle, network.certificates)
        cache.mkdir(exist_ok=True)
        self._page = lru_cache(16)(self._fetch_page)

    def _session(self, url: str) -> requests.Session:
        session = requests.Session()
        session.trust_env, session.verify = False, str(self._bundle)
        if proxy := self._network.proxy_for(URL(url).host or ""):
            session.proxies = dict.fromkeys(("http", "https"), str(proxy))
        return session

    def files(self, project: str) -> dict[str, File]:
        return self._page(project, time.monotonic() // PAGE_SECONDS)

    def _fetch_page(self, project: str, _period: float) -> dict[str, File]:
        try:
            with pypi_simple.PyPISimple(self._url, session=self._session(self._url)) as client:
                page = client.get_project_page(project, timeout=CALL_SECONDS)
        except pypi_simple.NoSuchProjectError:
            raise NotFound(f"the package index has no {project}") from None
        except (OSError, ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
            raise Failure(f"the package index did not answer for {project} ({type(error).__name__})") from None
        return {
            file.filename: File(
                file.url, file.version, file.digests.get("sha256"), file.requires_python, file.is_yanked
            )
            for file in page.packages
        }

    def fetch(self, name: str, file: File) -> Path:
        """The file in the cache, where its name is its SHA-256."""
        if file.sha256 and file.sha256.isalnum() and (cached := self._cache / file.sha256).exists():
            cached.touch()
            return cached
        digest = hashlib.sha256()
        with tempfile.NamedTemporaryFile(dir=self._cache, prefix=".") as draft, self._session(file.url) as session:
            try:
                with session.get(
                    file.url, stream=True, timeout=CALL_SECONDS, headers={"Accept-Encoding": "identity"}
                ) as answer:
                    answer.raise_for_status()
                    for chunk in answer.iter_content(1 << 20):
                        digest.update(chunk)
                        draft.write(chunk)
                        if draft.tell() > MAX_FILE_BYTES:
                            raise Failure(f"{name} is larger than {MAX_FILE_BYTES >> 30} GiB")
            except OSError as error:
                raise Failure(f"{name} could not be downloaded ({type(error).__name__})") from None
            if file.sha256 not in (None, digest.hexdigest()):
                raise Failure(f"{name} does not have the hash that the index gives for it")
            draft.flush()
            self._make_room()
            cached = self._cache / digest.hexdigest()
            with suppress(FileExistsError):
                os.link(draft.name, cached)
        return cached

    def _make_room(self) -> None:
        total = 0
        with suppress(FileNotFoundError):  # another download is doing the same
            for path in sorted(self._cache.glob("[0-9a-f]*"), key=os.path.getmtime, reverse=True):
                total += path.stat().st_size
                if total > MAX_CACHE_BYTES:
                    path.unlink()
