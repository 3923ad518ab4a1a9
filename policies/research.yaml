# For long runs on work that is not secret: agents may read the public web, install any Python
# package and search through their provider. Whatever they can read, they can send out.
extends: default

harness:
  limits: {cpus: 4, memory: 4GiB, pids: 2048, disk: 50GiB, inodes: 2000000, time: 12h}
  models:
    provider_tools: ["web_search*", "web_fetch*"]
  egress:
    - {host: "*", port: 443}
    - {host: "*", port: 80}
  packages: ["*"]

grader:
  limits: {cpus: 4, memory: 4GiB, pids: 1024, time: 6h}
  models:
    allow: ["*"]

candidate:
  limits: {cpus: 4, memory: 4GiB, pids: 1024, time: 6h}
