# What untrusted code may do unless you say otherwise. docs/policy.md describes every key.
# Whatever an envelope does not list is refused: no models, no hosts, no packages.
runtime: runc
default_budget: {usd: 20} # for each piece of work, until you set `run_budget: {usd: N}`

harness: # agents, and `appliance exec`
  limits: {cpus: 2, memory: 2GiB, pids: 512, disk: 10GiB, inodes: 500000, output: 64MiB, time: 2h, requests: 200000}
  models:
    allow: ["*"] # any that you named in `appliance provider add --models`

grader:
  limits: {cpus: 2, memory: 2GiB, pids: 256, disk: 2GiB, inodes: 200000, output: 8MiB, time: 1h, requests: 10000}
  allow_shared: false

candidate: # an agent's submission, while it is graded
  limits: {cpus: 2, memory: 2GiB, pids: 256, disk: 2GiB, inodes: 200000, output: 8MiB, time: 1h, requests: 10000}

setup: # installs a task's dependencies, and sees nothing that an agent wrote
  limits: {cpus: 2, memory: 4GiB, pids: 512, disk: 20GiB, inodes: 1000000, output: 8MiB, time: 30m, requests: 20000}
  packages: ["*"]

plugin:
  limits: {cpus: 1, memory: 512MiB, pids: 128, disk: 256MiB, inodes: 20000, output: 64MiB, time: 30d, requests: 200000}

script:
  limits: {cpus: 1, memory: 512MiB, pids: 128, disk: 256MiB, inodes: 20000, output: 8MiB, time: 12h, requests: 20000}
