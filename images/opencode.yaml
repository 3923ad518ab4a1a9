about: base, with OpenCode
extends: base
debian: [ripgrep, procps]
npm: # pinned in opencode/package-lock.json
  opencode: "opencode-linux-*/bin/opencode"
