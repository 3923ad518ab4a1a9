"""How this host reaches the outside: directly or through a company's proxy, and whom it trusts there."""

import ssl
import urllib.request
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from yarl import URL

from appliance.errors import BadInput
from appliance.policy import hosts


@dataclass
class Listeners:
    """Where the appliance itself listens. No policy opens these to a sandbox."""

    ports: set[int] = field(default_factory=set)
    """The ports on loopback."""
    sockets: set[Path] = field(default_factory=set)

    def are_in(self, folder: Path) -> bool:
        """Return whether a socket of ours is below `folder`. Even a read-only mount lets a sandbox connect to it."""
        return any(path.resolve().is_relative_to(folder.resolve()) for path in self.sockets)


@dataclass(frozen=True)
class Network:
    proxy: URL | None = None
    no_proxy: str = ""
    ca: Path | None = None
    """Certificates to trust beside the system's."""
    listeners: Listeners = field(default_factory=Listeners, compare=False)

    def __post_init__(self) -> None:
        if self.proxy and (self.proxy.scheme != "http" or not self.proxy.host):
            raise BadInput("the proxy must be an address such as http://proxy.example.org:3128")

    def proxy_for(self, host: str) -> URL | None:
        address = hosts.literal(host)
        is_local = host == "localhost" or (address is not None and address.is_loopback)
        if not self.proxy or is_local or urllib.request.proxy_bypass_environment(host, {"no": self.no_proxy}):  # type: ignore[attr-defined]
            return None
        return self.proxy

    @cached_property
    def tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        if self.ca:
            try:
                context.load_verify_locations(self.ca)
            except OSError as error:
                raise BadInput(f"{self.ca}: cannot load certificates from it: {error.strerror}") from None
        return context

    @cached_property
    def certificates(self) -> bytes:
        """Return all that we trust, as one PEM bundle with nothing else in it."""
        pem = "".join(map(ssl.DER_cert_to_PEM_cert, self.tls.get_ca_certs(binary_form=True)))
        return pem.encode()
