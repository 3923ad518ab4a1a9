"""A read-only package index on the door, holding only what the caller's envelope lists."""

import asyncio
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote, urljoin
from weakref import WeakKeyDictionary

from aiohttp import web
from packaging.utils import canonicalize_name

from appliance import workers
from appliance.caller import Caller
from appliance.egress.events import PackageDenied, PackageServed
from appliance.errors import NotFound
from appliance.network import Network
from appliance.policy.decide import Grant
from appliance.policy.model import Package

if TYPE_CHECKING:
    from appliance.egress.index import Index
    from appliance.egress.pages import File

T = TypeVar("T")
PREFIX = "/packages/"
PAGE_SECONDS = 600
KEPT_PAGES = 16
PATH = re.compile(
    rf"{PREFIX}(?P<project>[A-Za-z0-9][A-Za-z0-9._-]{{0,127}})(?:/(?P<file>[\w.+!-]{{0,255}}))?", re.ASCII
)


@dataclass
class Page:
    url: str
    files: dict[str, "File"]
    expires: float
    listing: tuple[tuple[Package, ...], str] | None = None
    """The last listing that was served, and the rules that it was made for."""


class Mirror:
    def __init__(self, url: str | None, cache: Path, network: Network) -> None:
        self._settings = url, cache, network
        self._threads = ThreadPoolExecutor(16, "mirror")
        self._pages: dict[str, Page] = {}
        self._recorded: WeakKeyDictionary[Caller, set[str]] = WeakKeyDictionary()

    @cached_property
    def _index(self) -> "Index":
        from appliance.egress import index  # its libraries are large, and many appliances never install anything

        url, cache, network = self._settings
        return index.Index(url or index.configured_url(), cache, network)

    async def serve(self, caller: Caller, request: web.BaseRequest) -> web.StreamResponse:
        path = PATH.fullmatch(request.path)
        if not path or request.method not in ("GET", "HEAD"):
            raise NotFound(f"the mirror serves only GET {PREFIX}NAME/ and the files listed there")
        project = canonicalize_name(path["project"])
        name = path["file"]
        if not (verdict := caller.grant.package(project)).allowed:
            return await self._refuse(caller, project, str(verdict))
        page = await self._page(caller, project)
        if not name:
            return web.Response(text=await _listing(page, project, caller.grant), content_type="text/html")
        if not (file := page.files.get(name)):
            raise NotFound(f"the package index has no file {name}")
        if not caller.grant.package_file(project, file.version, file.sha256):
            return await self._refuse(caller, project, f"{name} is not a version or hash that the policy pins")
        cached = await self._in_thread(caller, self._index.fetch, name, replace(file, url=urljoin(page.url, file.url)))
        # Installers read a wheel in several ranges. That is one download.
        if cached.name not in (recorded := self._recorded.setdefault(caller, set())):
            size = cached.stat().st_size
            await caller.record(PackageServed(package=project, file=name, sha256=cached.name, bytes=size))
            recorded.add(cached.name)
        return web.FileResponse(cached)

    async def _page(self, caller: Caller, project: str) -> Page:
        from appliance.egress import pages

        page = self._pages.pop(project, None)
        if not page or page.expires < time.monotonic():
            url, content_type, content = await self._in_thread(caller, self._index.page, project)
            files = await workers.run(pages.parse, project, content_type, content)
            page = Page(url, files, time.monotonic() + PAGE_SECONDS)
        self._pages[project] = page
        if len(self._pages) > KEPT_PAGES:
            del self._pages[next(iter(self._pages))]
        return page

    async def _in_thread(self, caller: Caller, function: Callable[..., T], *arguments: object) -> T:
        """Run `function` in a thread.

        The caller's share is held until the thread ends, even if the caller hangs up before.
        """
        await caller.lookups.acquire()
        work = asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)
        work.add_done_callback(lambda _: caller.lookups.release())
        return await asyncio.shield(work)

    async def _refuse(self, caller: Caller, project: str, reason: str) -> web.Response:
        await caller.refuse(PackageDenied(package=project, reason=reason))
        return web.Response(status=403, text=f"{reason}\n")


async def _listing(page: Page, project: str, grant: Grant) -> str:
    if page.listing and page.listing[0] is grant.envelope.packages:
        return page.listing[1]
    links = []
    for number, (name, file) in enumerate(page.files.items(), 1):
        if grant.package_file(project, file.version, file.sha256):
            links.append(f"{_link(project, name, file)}\n")
        if number % 200 == 0:  # some projects have tens of thousands of files
            await asyncio.sleep(0)
    text = f"<!DOCTYPE html>\n<html><body>\n{''.join(links)}</body></html>\n"
    page.listing = grant.envelope.packages, text
    return text


def _link(project: str, name: str, file: "File") -> str:
    address = f"{PREFIX}{project}/{quote(name)}" + (f"#sha256={file.sha256}" if file.sha256 else "")
    attributes = f' data-requires-python="{escape(file.requires_python)}"' if file.requires_python else ""
    if file.yanked:
        attributes += ' data-yanked=""'
    return f'<a href="{escape(address)}"{attributes}>{escape(name)}</a><br>'
