about: base, with Codex
extends: base
npm: # pinned in codex/package-lock.json
  codex: "@openai/codex-linux-*/vendor/*/bin/codex"
