"""A read-only package index on the door, holding only what the caller's envelope lists."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote
from weakref import WeakKeyDictionary

from aiohttp import web
from packaging.utils import canonicalize_name

from appliance.caller import Caller
from appliance.errors import NotFound
from appliance.network import Network

if TYPE_CHECKING:
    from appliance.egress.index import File, Index

T = TypeVar("T")
PREFIX = "/packages/"
PATH = re.compile(
    rf"{PREFIX}(?P<project>[A-Za-z0-9][A-Za-z0-9._-]{{0,127}})(?:/(?P<file>[\w.+!-]{{0,255}}))?", re.ASCII
)


class Mirror:
    def __init__(self, url: str | None, cache: Path, network: Network) -> None:
        self._settings = url, cache, network
        self._threads = ThreadPoolExecutor(16, "mirror")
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
        project, name = canonicalize_name(path["project"]), path["file"]
        if not (verdict := caller.grant.package(project)).allowed:
            return await self._refuse(caller, project, str(verdict))
        files = await self._in_thread(caller, self._index.files, project)
        allowed = {
            key: file for key, file in files.items() if caller.grant.package_file(project, file.version, file.sha256)
        }
        if not name:
            links = "\n".join(_link(project, key, file) for key, file in allowed.items())
            return web.Response(
                text=f"<!DOCTYPE html>\n<html><body>\n{links}\n</body></html>\n", content_type="text/html"
            )
        if name not in files:
            raise NotFound(f"the package index has no file {name}")
        if name not in allowed:
            return await self._refuse(caller, project, f"{name} is not a version or hash that the policy pins")
        cached = await self._in_thread(caller, self._index.fetch, name, allowed[name])
        # Installers read a wheel in several ranges. That is one download.
        if cached.name not in (recorded := self._recorded.setdefault(caller, set())):
            download = {"package": project, "file": name, "sha256": cached.name, "bytes": cached.stat().st_size}
            await caller.record("package.served", download)
            recorded.add(cached.name)
        return web.FileResponse(cached)

    async def _in_thread(self, caller: Caller, function: Callable[..., T], *arguments: object) -> T:
        """The caller's share is held until the thread ends, even if the caller hangs up before."""
        await caller.lookups.acquire()
        work = asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)
        work.add_done_callback(lambda _: caller.lookups.release())
        return await asyncio.shield(work)

    async def _refuse(self, caller: Caller, project: str, reason: str) -> web.Response:
        await caller.refuse("package.denied", package=project, reason=reason)
        return web.Response(status=403, text=f"{reason}\n")


def _link(project: str, name: str, file: "File") -> str:
    address = f"{PREFIX}{project}/{quote(name)}" + (f"#sha256={file.sha256}" if file.sha256 else "")
    attributes = f' data-requires-python="{escape(file.requires_python)}"' if file.requires_python else ""
    attributes += ' data-yanked=""' if file.yanked else ""
    return f'<a href="{escape(address)}"{attributes}>{escape(name)}</a><br>'
