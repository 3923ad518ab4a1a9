"""The few calls that we make to a cluster, each with a deadline."""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import aiohttp
from yarl import URL

from sandbox.engines.daemon import CALL_SECONDS
from sandbox.engines.kubernetes.manifest import Pod
from sandbox.errors import EngineError, LaunchRefused


class Denied(EngineError):
    """The cluster answered with an error status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the cluster answered {status}: {message[:500]}")
        self.status = status


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientResponseError as error:  # whose repr would quote our credentials
        raise Denied(error.status, error.message) from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise EngineError(f"the cluster did not answer: {str(error) or 'it timed out'}") from None


class Api:
    """The pods API. The official client only connects and authenticates: pods stay plain JSON, which is cheaper."""

    def __init__(self, client: Any, namespace: str, log_in: Callable[[], Awaitable[object]]) -> None:
        self._log_in = log_in
        self._client = client
        self._pods = f"/api/v1/namespaces/{namespace}/pods"

    @classmethod
    async def open(cls, kubeconfig: str, namespace: str) -> "Api":
        try:
            from kubernetes.aio import client, config
        except ImportError:
            raise LaunchRefused("the host policy enables Kubernetes; install the extra `kubernetes`") from None
        settings = client.Configuration()
        settings.connection_pool_maxsize = 0  # every pod holds a connection

        async def log_in() -> None:
            try:
                await config.load_kube_config(kubeconfig, client_configuration=settings, persist_config=False)
            except Exception as error:  # its words may quote the file, which holds a credential
                raise LaunchRefused(f"{kubeconfig} is not a usable kubeconfig ({type(error).__name__})") from None

        await log_in()
        with _reaching():
            return cls(client.ApiClient(settings), namespace, log_in)

    async def _prepared(self, method: str, path: str, query: Sequence[tuple[str, str]]) -> tuple[str, dict[str, str]]:
        _, url, headers, *_ = await self._client.param_serialize(
            method, self._pods + path, auth_settings=["BearerToken"]
        )
        return str(URL(url).with_query(query)), headers

    async def _request(
        self, method: str, path: str, body: Pod | None, seconds: float, **query: str
    ) -> aiohttp.ClientResponse:
        for may_log_in in (True, False):
            url, headers = await self._prepared(method, path, list(query.items()))
            answer = await self._client.call_api(
                method, url, headers, body, _request_timeout=aiohttp.ClientTimeout(seconds)
            )
            response: aiohttp.ClientResponse = answer.response
            if response.ok:
                break
            async with response:
                if response.status != 401 or not may_log_in:
                    raise Denied(response.status, (await response.json(content_type=None)).get("message", ""))
            await self._log_in()  # the token has expired, and the kubeconfig may give a new one
        return response

    async def call(self, method: str, path: str = "", body: Pod | None = None, **query: str) -> Pod | None:
        """Call the pods API. Return None if there is no such pod."""
        try:
            with _reaching():
                async with await self._request(method, path, body, CALL_SECONDS, **query) as response:
                    return dict(await response.json())
        except Denied as denied:
            if denied.status == 404 and path:
                return None
            raise

    async def watch(self, name: str, seconds: float) -> AsyncGenerator[Pod | None, None]:
        """Yield the pod as it is and after each change, until the server ends the watch. None once it is gone."""
        with _reaching():
            async with await self._request(
                "GET", "", None, seconds, watch="1", fieldSelector=f"metadata.name={name}"
            ) as response:
                async for line in response.content:
                    if (event := json.loads(line))["type"] == "ERROR":
                        return
                    yield None if event["type"] == "DELETED" else event["object"]

    async def execute(self, name: str, container: str, argv: Sequence[str]) -> aiohttp.ClientWebSocketResponse:
        """Run a command in a container, and return its stream.

        Unlike a container's own, the output of this stream goes to no log on the node.
        """
        query = [
            ("container", container),
            ("stdin", "1"),
            ("stdout", "1"),
            ("stderr", "1"),
            *(("command", word) for word in argv),
        ]
        url, headers = await self._prepared("GET", f"/{name}/exec", query)
        rest = self._client.rest_client
        settings = self._client.configuration
        session: aiohttp.ClientSession = rest.pool_manager  # made by the call that created the pod
        with _reaching():
            return await session.ws_connect(
                url,
                headers=headers,
                protocols=["v4.channel.k8s.io"],
                heartbeat=CALL_SECONDS,
                server_hostname=settings.tls_server_name,
                proxy=settings.proxy,
            )

    async def close(self) -> None:
        await self._client.close()
