about: base, with Claude Code
extends: base
npm: # pinned in claude-code/package-lock.json
  claude: "@anthropic-ai/claude-code-linux-*/claude"
