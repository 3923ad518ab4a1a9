about: base, with OpenCode
extends: base
npm: # pinned in opencode/package-lock.json
  opencode: "opencode-linux-*/bin/opencode"
without: [opencode-linux-x64] # needs AVX2; its baseline build runs on every processor
