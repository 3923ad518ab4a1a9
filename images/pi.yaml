about: base, with Pi
extends: base
release: trixie # the first Debian with Node 20
debian: [nodejs, fd-find]
npm: # pinned in pi/package-lock.json
  pi: "@mariozechner/pi-coding-agent/dist/cli.js"
