about: base, with Node and esbuild, for a swarm's context.ts and .mjs plugins
extends: base
release: trixie # the first Debian with Node 20
debian: [nodejs, esbuild]
