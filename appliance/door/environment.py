"""How programs in a sandbox find its door."""

from appliance.egress import mirror
from appliance.policy.model import DOOR_PORT, Envelope
from sandbox.spec import HOSTNAME

SOCKET = "door"
FORWARD = "FORWARD"
# By name, so that NO_PROXY can exempt it even where the policy makes 127.0.0.1 mean the host's.
URL = f"http://localhost:{DOOR_PORT}"
PLACEHOLDER_KEY = "added-by-the-gateway"
OWN_NAMES = ("localhost", HOSTNAME, "0.0.0.0", "::")
LOOPBACK_ADDRESSES = ("127.0.0.1", "::1")
CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
)


def _own_names(envelope: Envelope) -> list[str]:
    """Return what servers in the sandbox call it. A loopback address that the policy grants means the host instead."""
    names = list(OWN_NAMES)
    for address in LOOPBACK_ADDRESSES:
        if not any(rule.host == address or (rule.host == "*" and rule.private) for rule in envelope.egress):
            names.append(address)
    return names


def variables(envelope: Envelope) -> dict[str, str]:
    proxy = {"http_proxy": URL, "https_proxy": URL, "no_proxy": ",".join(_own_names(envelope))}
    index = URL + mirror.PREFIX
    return {
        "ANTHROPIC_BASE_URL": URL,
        "ANTHROPIC_API_KEY": PLACEHOLDER_KEY,
        "OPENAI_BASE_URL": f"{URL}/v1",
        "OPENAI_API_KEY": PLACEHOLDER_KEY,
        **proxy,
        **{name.upper(): value for name, value in proxy.items()},
        "NODE_USE_ENV_PROXY": "1",
        "PIP_INDEX_URL": index,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "UV_DEFAULT_INDEX": index,
        "UV_PYTHON_DOWNLOADS": "never",
        **{f"FORWARD_{name.upper()}": f"localhost:{rule.local_port}" for name, rule in envelope.forwards.items()},
    }


def relays(envelope: Envelope) -> dict[int, tuple[str, str]]:
    forwards = {rule.local_port: (SOCKET, f"{FORWARD} {name}\r\n\r\n") for name, rule in envelope.forwards.items()}
    return {DOOR_PORT: (SOCKET, ""), **forwards}
