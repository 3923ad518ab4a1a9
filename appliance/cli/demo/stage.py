"""A home of its own for a demo, with a supervisor and a scripted model that last as long as the demo does."""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from appliance.cli.client import Client
from appliance.cli.demo.model import ScriptedModel
from appliance.cli.process import start_detached, stop_supervisor
from appliance.home import Home


@contextmanager
def stage(start_options: list[str], answer: Callable[[str, str], str]) -> Iterator[tuple[Client, ScriptedModel]]:
    Home().create()
    home = Home(Home().root / "demo")
    stop_supervisor(home)
    shutil.rmtree(home.root, ignore_errors=True)
    start_detached(home, start_options, ends_with_parent=True)
    with ScriptedModel(answer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            client = Client(home)
            provider = {"name": "scripted", "api": "openai", "url": url, "models": ["scripted-*"]}
            client.ask("POST", "providers", body={"provider": provider, "key": server.key})
            yield client, server
        finally:
            stop_supervisor(home)
            server.shutdown()
