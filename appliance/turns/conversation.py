"""Carries messages between an adapter and its harness for one turn."""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import suppress

from appliance import workers
from appliance.launch.launcher import Session
from appliance.turns import lines
from appliance.turns.harnesses.adapter import Adapter
from appliance.turns.mail import Mail, Mailboxes, as_prompt
from sandbox.live import Stream

LINES_AT_ONCE = 200
MAX_LOG = 8 << 20


class Conversation:
    def __init__(
        self, adapter: Adapter, on_named: Callable[[str], object], on_mailed: Callable[[list[Mail]], object]
    ) -> None:
        """`on_named` is told the harness's id for the conversation, and `on_mailed` of mail that joins the turn."""
        self._adapter = adapter
        self._on_named = on_named
        self._on_mailed = on_mailed
        self.logs = {"stdout": bytearray(), "stderr": bytearray()}
        self.given: list[Mail] = []
        self._last_output = time.monotonic()
        self._named = False
        self._line = bytearray()
        self._activity = asyncio.Event()

    @property
    def answer(self) -> str:
        """Return the harness's last message, or a plain command's stdout."""
        return "".join(self._adapter.said) if self._adapter.takes_mail else self.logs["stdout"].decode(errors="replace")

    @property
    def printed(self) -> dict[str, bytes]:
        return {name: bytes(log) for name, log in self.logs.items() if log}

    async def on_output(self, stream: Stream, data: bytes) -> None:
        adapter = self._adapter
        log = self.logs[stream]
        self._last_output = time.monotonic()
        log += data
        del log[:-MAX_LOG]
        if stream != "stdout" or not adapter.takes_mail:
            return
        first, *rest = data.split(b"\n")
        if len(self._line) < lines.MAX_LINE:
            self._line += first
        for number, part in enumerate(rest, 1):
            line = bytes(self._line)
            self._line[:] = part
            await self._receive(line)
            if number % LINES_AT_ONCE == 0:
                await asyncio.sleep(0)
        if not self._named and adapter.conversation != adapter.config.conversation:
            self._named = True
            self._on_named(ascii(str(adapter.conversation)[:200])[1:-1])
        self._activity.set()

    async def _receive(self, line: bytes) -> None:
        """Pass a line to the adapter, ignoring any that it does not understand."""
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError, workers.TooCostly):
            if len(line) > lines.MAX_INLINE:
                line = await workers.run(lines.abridge, line, limits=workers.QUICK)
            self._adapter.receive(json.loads(line))

    async def send_input(self, session: Session, mailboxes: Mailboxes, prompt: str | None) -> None:
        """Send what the adapter has to say and, unless the driver wrote the `prompt`, mail as it comes."""
        adapter = self._adapter
        arrival = None
        adapter.begin(prompt or as_prompt(self.given))
        try:
            while True:
                if pause := adapter.pause:
                    adapter.pause = 0
                    await asyncio.sleep(pause)
                self._activity.clear()
                if arrival and arrival.done() and not adapter.finished and adapter.deliver(as_prompt(arrival.result())):
                    self.given += arrival.result()
                    self._on_mailed(arrival.result())
                    arrival = None
                if adapter.takes_mail and not prompt and not arrival:
                    arrival = asyncio.create_task(mailboxes.until_urgent(session.job.principal, self.given[-1].seq))
                    arrival.add_done_callback(lambda _: self._activity.set())
                data = bytes(adapter.outbox)
                finished = adapter.finished
                adapter.outbox.clear()
                await session.sandbox.write(data)
                if finished:
                    await session.sandbox.close_stdin()
                    return
                await self._activity.wait()
        finally:
            if arrival:
                arrival.cancel()

    async def watch(self, session: Session, seconds: float, is_waiting: Callable[[], bool]) -> None:
        """End a harness that has been silent for too long, unless it is waiting for a grader or a model."""
        self._last_output = time.monotonic()
        while seconds:
            await asyncio.sleep(seconds / 10)
            if is_waiting() or session.door.caller.is_calling_a_model:
                self._last_output = time.monotonic()
            elif time.monotonic() - self._last_output >= seconds:
                session.end("silence")
                return
