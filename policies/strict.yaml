# For code that you expect to be hostile: gVisor, small limits and a budget. Name the models
# and packages that you need in a file that extends this one.
extends: default
runtime: runsc

harness:
  limits: {cpus: 1, memory: 1GiB, pids: 256, disk: 1GiB, inodes: 100000, output: 16MiB, time: 30m, requests: 10000}
  models:
    allow: []
    budget: {usd: 5, tokens: 2000000}

grader:
  limits: {cpus: 1, memory: 1GiB, pids: 128, disk: 512MiB, inodes: 50000, time: 10m}

candidate:
  limits: {cpus: 1, memory: 1GiB, pids: 128, disk: 512MiB, inodes: 50000, time: 10m}

setup:
  packages: []
