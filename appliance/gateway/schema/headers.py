"""Which of a request's headers go to the provider.

A header outside the providers' own names is left behind. One within them changes what the request means, so
it is not dropped in silence: unless it is listed here, the policy must name it.
"""

from collections.abc import Iterable

from appliance.gateway.schema.rules import Need, name_of, words

FORWARDED = frozenset({"accept", "user-agent", "anthropic-version", "x-openai-internal-codex-responses-lite"})
FLAG_HEADERS = frozenset({"anthropic-beta", "openai-beta"})
PROVIDERS_OWN = ("anthropic-", "x-anthropic-", "openai-", "x-openai-")
LEFT_BEHIND = frozenset(
    {
        "anthropic-dangerous-direct-browser-access",
        "openai-organization",  # the key decides the account
        "openai-project",
        "x-openai-subagent",
        "x-openai-memgen-request",
    }
)

# These flags only allow more in the body, which is checked separately.
INERT_FLAGS = words("""
    advanced-tool-use-2025-11-20 advisor-tool-2026-03-01 cache-diagnosis-2026-04-07 claude-code-20250219
    code-execution-2025-05-22 code-execution-2025-08-25 compact-2026-01-12 compact-2026-09-04
    computer-use-2024-10-22 computer-use-2025-01-24 computer-use-2025-11-24 context-1m-2025-08-07
    context-management-2025-06-27 dev-full-thinking-2025-05-14 effort-2025-11-24 extended-cache-ttl-2025-04-11
    fallback-credit-2026-06-01 fallback-credit-2026-07-01 fast-mode-2026-02-01 files-api-2025-04-14
    fine-grained-tool-streaming-2025-05-14 inline-tools-2026-09-15 interleaved-thinking-2025-05-14
    max-tokens-3-5-sonnet-2024-07-15 mcp-client-2025-04-04 mcp-client-2025-11-20 mcp-client-2026-09-15
    mcp-client-2026-11-21 message-threads-2026-08-12 mid-conversation-output-config-2026-07-01
    mid-conversation-system-2026-04-07 mid-conversation-system-clear-at-2026-08-21
    mid-conversation-tool-changes-2026-07-01 model-context-window-exceeded-2025-08-26 output-128k-2025-02-19
    output-300k-2026-03-24 pdfs-2024-09-25 per-turn-control-2026-07-01 prompt-caching-2024-07-31
    prompt-caching-scope-2026-01-05 redact-thinking-2026-02-12 resumption-2026-10-08
    server-side-fallback-2026-06-01 server-side-fallback-2026-07-01 skills-2025-10-02
    structured-outputs-2025-11-13 structured-outputs-2025-12-15 task-budgets-2026-03-13
    thinking-binding-controls-2026-08-01 thinking-display-titles-2026-12-01 thinking-display-updates-2026-08-18
    thinking-token-count-2026-05-13 token-counting-2024-11-01 token-efficient-tools-2025-02-19
    tool-search-tool-2025-10-19 web-fetch-2025-09-10 web-search-2025-03-05
    assistants=v2 responses=experimental responses=v1 responses_multi_agent=v1
    """)


def select(headers: Iterable[tuple[str, str]]) -> tuple[dict[str, str], set[Need]]:
    """Return the headers to send, and what the policy must grant first. Raises: Malformed."""
    kept: dict[str, str] = {}
    needs: set[Need] = set()
    for written, value in headers:
        name = written.lower()
        if name in FLAG_HEADERS:
            flags = filter(None, (flag.strip() for flag in value.split(",")))
            needs.update(("tool", name_of(f"beta:{flag}")) for flag in flags if flag not in INERT_FLAGS)
            kept[name] = f"{kept[name]},{value}" if name in kept else value
        elif name in FORWARDED:
            kept[name] = value
        elif name.startswith(PROVIDERS_OWN) and name not in LEFT_BEHIND:
            needs.add(("tool", name_of(f"header:{name}")))
            kept[name] = value
    return kept, needs
