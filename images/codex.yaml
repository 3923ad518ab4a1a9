about: base, with Codex
extends: base
debian: [ripgrep, procps]
npm: # pinned in codex/package-lock.json
  codex: "@openai/codex-linux-*/vendor/*/bin/codex"
