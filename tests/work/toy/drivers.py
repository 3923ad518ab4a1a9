from appliance.ids import new_id, volume_of
from appliance.launch.controls import Interrupted, PolicyChoice
from appliance.launch.launcher import Job
from appliance.ledger.events import Event
from appliance.ledger.writer import Fact
from appliance.policy.model import Policy
from appliance.work.driver import Driver, Ending
from appliance.work.events import Ended
from sandbox.live import Capture
from sandbox.spec import Command
from tests.work.toy import TOY


class ToyRequest(PolicyChoice):
    script: str


class ToyStarted(Event):
    TYPE = "toy.started"
    TEXTS = ("script",)
    id: str
    script: str
    policy: Policy


class ToyResumed(Event):
    TYPE = "toy.resumed"
    id: str


class ToyEnded(Ended):
    TYPE = "toy.ended"


class Toys(Driver):
    kind = TOY
    Request = ToyRequest

    def __init__(self, parts):
        self._parts = parts

    async def submit(self, asked, actor, say):
        name = new_id("toy", 4)
        folder = self._parts.home.folder_of(TOY, name)
        folder.mkdir()
        (folder / "script").write_text(asked.script)
        policy = await self._parts.controls.requested(asked.policy)
        await self._parts.work.begin(Fact(ToyStarted(id=name, script=asked.script, policy=policy), actor, name))
        return name

    async def drive(self, name):
        parts = self._parts
        started = ToyStarted(**parts.ledger.event(parts.work.get(name).seq)["data"])
        image = await parts.images.resolve("base", lambda _: None)
        principal = f"{name}/agent"
        volume = parts.volumes.open(volume_of(principal), "/work", "/home/agent")
        command = Command(["sh"], {"HOME": "/home/agent"}, "/work")
        job = Job(principal, "harness", started.policy, image, command, name, volume=volume)
        while True:
            await parts.controls.until_released(principal)
            output = Capture()
            try:
                outcome = await parts.launcher.run(job, output, started.script.encode())
            except Interrupted:
                continue
            return Ending("completed" if outcome.succeeded else "failed", blobs={"stdout": bytes(output.stdout)})

    def ended(self, name, ending):
        return ToyEnded(id=name, state=ending.state, detail=ending.detail)

    async def resume(self, work, asked, actor, say):
        await self._parts.work.begin(Fact(ToyResumed(id=work.id), actor, work.id))


def create(parts):
    return [Toys(parts)]
