"""Gives each pack a jailed process of its own.

A worker forks one helper, which keeps the next checker forked and waiting. So a submission does not wait for a fork,
and the worker's own pages are not copied again after each.
"""

import os
import pickle
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import BinaryIO, NoReturn

from appliance.repos import quarantine
from appliance.workers import confinement

NO_MORE_JOBS = 3


@contextmanager
def check(job: quarantine.Job) -> Iterator[BinaryIO]:
    """Run a checker, and yield its output. If the block is left early, the checker ends at its next write."""
    ours, theirs = socket.socketpair()
    with ours, ours.makefile("rb") as verdict:
        with theirs:
            try:
                socket.send_fds(_requests(), [b"."], [theirs.fileno()])
            except ConnectionError:  # the helper has been killed
                _requests.cache_clear()
                socket.send_fds(_requests(), [b"."], [theirs.fileno()])
        ours.sendall(pickle.dumps(job))
        yield verdict


@cache
def _requests() -> socket.socket:
    ours, theirs = socket.socketpair()
    with theirs:
        if os.fork() == 0:
            _keep_one_ready(theirs)
    return ours


def _keep_one_ready(requests: socket.socket) -> NoReturn:
    try:
        confinement.end_with_parent()
        os.closerange(3, requests.fileno())  # among them the worker's channel to the supervisor
        os.closerange(requests.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        while child := os.fork():
            if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == NO_MORE_JOBS:
                os._exit(0)
        _check_one(requests)
    except Exception:
        sys.excepthook(*sys.exc_info())
        os._exit(NO_MORE_JOBS)
    finally:
        os._exit(0)


def _check_one(requests: socket.socket) -> None:
    with requests:
        _, channels, _, _ = socket.recv_fds(requests, 1, 1)
    if not channels:
        os._exit(NO_MORE_JOBS)
    channel = socket.socket(fileno=channels[0])
    with suppress(ConnectionError, EOFError), channel.makefile("wb") as output:
        job = pickle.load(channel.makefile("rb"))
        confinement.jail(job.folder, confinement.ORDINARY)
        quarantine.check(job, output)
