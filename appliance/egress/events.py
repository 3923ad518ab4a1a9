"""Events of the proxy and the package mirror."""

from appliance.caller import DoorEvent, Refusal


class EgressOpened(DoorEvent):
    TYPE = "egress.opened"
    id: str
    via: str
    host: str
    port: int
    rule: str


class EgressClosed(DoorEvent):
    TYPE = "egress.closed"
    id: str
    address: str | None
    sent: int
    received: int


class EgressDenied(Refusal):
    TYPE = "egress.denied"
    via: str | None = None
    host: str | None = None
    port: int | None = None


class PackageServed(DoorEvent):
    TYPE = "package.served"
    package: str
    file: str
    sha256: str
    bytes: int


class PackageDenied(Refusal):
    TYPE = "package.denied"
    package: str | None = None
