"""What a browser may ask of the dashboard, and what it is told to forbid. Nothing here touches the system."""

import re
from collections.abc import Mapping

LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]{1,5})?")  # any port, since a tunnel has its own

CHANGES = re.compile(
    r"""/v1/(
        runs/[^/]+/(mail|stop)
      | swarms/[^/]+/(messages|stop|resume)
      | workflows/[^/]+/(stop|pause) | asks/[^/]+/stop | questions/[^/]+/answer
      | ui/(runs|workflows)/[^/]+/resume
      | halt | release
    )""",
    re.VERBOSE,
)
"""All that a browser can change. None of it names a path, so a stolen session is not an operator's account."""
LIMITS = ("run.stop.", "policy.run_budget.", "policy.harness.models.budget.")
"""What it may override as a run resumes. The rest of a policy could open the sandbox to the network."""

COMMON_HEADERS = {
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-dns-prefetch-control": "off",
}
PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; frame-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
FRAME = re.compile(r"/frames/(?P<ticket>[\w-]+)/(?P<action>[\w-]*)", re.ASCII)


def policy_for(path: str, host: str) -> str:
    """Return the content security policy for a path.

    A frame has no origin and no scripts, because no policy stops WebRTC. Its forms can post only to its own plugin.
    """
    if not (frame := FRAME.fullmatch(path)) or not LOOPBACK.fullmatch(host):
        return PAGE_POLICY
    return (
        "sandbox allow-forms; default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
        f"form-action http://{host}/frames/{frame['ticket']}/; frame-ancestors 'self'"
    )


def why_refused(method: str, path: str, headers: Mapping[str, str]) -> str | None:
    """Return why a request is refused, if it is. Host stops DNS rebinding, and Origin stops any other page."""
    host, origin = headers.get("host", ""), headers.get("origin")
    if not LOOPBACK.fullmatch(host):
        return "the dashboard answers only to 127.0.0.1 and localhost"
    if origin != ("null" if FRAME.fullmatch(path) else f"http://{host}") and (origin is not None or method != "GET"):
        return "the request did not come from the dashboard's own page"
    return None


def may_relay(method: str, path: str) -> bool:
    return method == "GET" or (method == "POST" and bool(CHANGES.fullmatch(path)))
