"""The host's Python package index, behind a cache. The methods block, so callers run them in threads."""

import configparser
import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import pypi_simple
import requests
from yarl import URL

from appliance.egress.pages import File
from appliance.errors import Failure, NotFound
from appliance.home import write_private
from appliance.network import Network

MAX_PAGE_BYTES = 64 << 20
CALL_SECONDS = 60
MAX_FILE_BYTES = 4 << 30
MAX_CACHE_BYTES = 20 << 30
PIP_CONFIGS = ("/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", "~/.config/pip/pip.conf")


def configured_url() -> str:
    """Return the index that pip or uv would use on this host."""
    config = configparser.ConfigParser(interpolation=None, strict=False)
    config.read([*map(os.path.expanduser, PIP_CONFIGS), os.environ.get("PIP_CONFIG_FILE", "")])
    choices = [os.environ.get(name) for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL")]
    choices += [
        config.get(part, key, fallback=None) for part in ("install", "global") for key in ("index-url", "index_url")
    ]
    return next(filter(None, choices), pypi_simple.PYPI_SIMPLE_ENDPOINT)


class Index:
    """A client of the index. Its errors never quote an address, which may hold a password."""

    def __init__(self, url: str, cache: Path, network: Network) -> None:
        self._url = url
        self._cache = cache
        self._network = network
        self._bundle = cache.with_suffix(".pem")
        write_private(self._bundle, network.certificates)
        cache.mkdir(exist_ok=True)

    def _session(self, url: str) -> requests.Session:
        session = requests.Session()
        session.trust_env = False
        session.verify = str(self._bundle)
        if proxy := self._network.proxy_for(URL(url).host or ""):
            session.proxies = dict.fromkeys(("http", "https"), str(proxy))
        return session

    def page(self, project: str) -> tuple[str, str, bytes]:
        """Fetch a project's page. Return its address after any redirect, its content type and its content."""
        address = f"{self._url.rstrip('/')}/{project}/"
        content = bytearray()
        headers = {"Accept": pypi_simple.ACCEPT_ANY}
        try:
            with (
                self._session(address) as session,
                session.get(address, stream=True, timeout=CALL_SECONDS, headers=headers) as answer,
            ):
                if answer.status_code == 404:
                    raise NotFound(f"the package index has no {project}")
                answer.raise_for_status()
                for chunk in answer.iter_content(1 << 20):
                    content += chunk
                    if len(content) > MAX_PAGE_BYTES:
                        raise Failure(f"the page of {project} is larger than {MAX_PAGE_BYTES >> 20} MiB")
        except (OSError, ValueError) as error:
            raise Failure(f"the package index did not answer for {project} ({type(error).__name__})") from None
        return answer.url, answer.headers.get("content-type", "text/html"), bytes(content)

    def fetch(self, name: str, file: File) -> Path:
        """Return the file's path in the cache, downloading it if need be. Its name there is its SHA-256."""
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
