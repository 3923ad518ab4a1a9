"""LiteLLM's proxy with its default settings: one worker, no database and no logging of calls."""

import json
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.peers import is_alive, running
from tests.support.appliance import eventually

NAME = "LiteLLM"
VERSION = "1.108.22"
# Without these it fetches each list as it starts.
BUNDLED_LISTS = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


def install() -> Path:
    folder = user_cache_path("appliance") / f"litellm-{VERSION}"
    if not (folder / "installed").exists():
        print(f"Installing {NAME} {VERSION} with pip into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        options = ["--quiet", "--disable-pip-version-check", "--only-binary=:all:"]
        subprocess.run([folder / "bin/pip", "install", *options, f"litellm[proxy]=={VERSION}"], check=True)
        (folder / "installed").touch()
    return folder / "bin/litellm"


@contextmanager
def proxy(folder: Path, provider: str, key: str) -> Iterator[int]:
    """Yields its port."""
    model = {"model": "openai/gpt-5", "api_base": f"{provider}/v1", "api_key": key}
    config = {
        "model_list": [{"model_name": "gpt-5", "litellm_params": model}],
        "general_settings": {"master_key": key},
        "litellm_settings": {"telemetry": False},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    program = install()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def answers() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with socket.socket() as dead_end:  # its proxy for everything but loopback, which accepts no connection
        dead_end.bind(("127.0.0.1", 0))
        env = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{dead_end.getsockname()[1]}")
        env |= {"no_proxy": "127.0.0.1", "HOME": str(folder), "PATH": str(program.parent), "LITELLM_MODE": "PRODUCTION"}
        env |= {f"LITELLM_LOCAL_{name}": "True" for name in BUNDLED_LISTS}
        argv = [program, "--config=config.yaml", "--host=127.0.0.1", f"--port={port}", "--telemetry=False"]
        with running(argv, folder, env) as process:
            eventually(lambda: is_alive(process, folder) and answers(), 180)
            yield port
