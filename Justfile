# Use these through ./run, which first installs what they need.
set positional-arguments

[private]
list:
    @just --list --unsorted 

# Install npm and build the base image, or take yours with --base IMAGE
setup *options:
    #!/usr/bin/env bash
    set -euo pipefail
    export APPLIANCE_HOME=$(mktemp -d)
    trap 'appliance stop >/dev/null; rm -rf "$APPLIANCE_HOME"' EXIT
    appliance start --detach "$@" >/dev/null
    appliance image build base >/dev/null
    echo "Ready. To use the appliance command: source .venv/bin/activate"

# Watch sandboxed agents improve a task, with no key and no account
demo *options:
    @appliance demo "$@"

# Lint, then test on real containers
test *options: lint setup
    pytest -q -m "not full and not kubernetes and not hosts" "$@"

# The slower suites: Docker, gVisor, real harnesses and real packages
test-full *options: setup
    pytest -q -m full "$@"

# Grade on a real one-node Kubernetes cluster, which needs root and cgroup v1
test-kubernetes *options: setup
    pytest -q -m kubernetes tests/kubernetes "$@"

# Install on stock Debian 12 and 13 in virtual machines, as the docs say, which needs root
test-hosts *options:
    pytest -v -m hosts tests/hosts "$@"

# Check style, types and the direction of imports
lint:
    ruff check .
    ruff format --check .
    mypy
    lint-imports --no-logo

# Measure this machine
bench *names: setup
    python -m benchmarks "$@"

# Update requirements.lock from pyproject.toml
lock:
    uv pip compile --quiet pyproject.toml --group dev --universal --python-version 3.11 --generate-hashes --no-header --no-annotate -o requirements.lock
