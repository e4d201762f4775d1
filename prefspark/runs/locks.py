"""Locks that a killed process cannot leave held."""

import contextlib
import os
import secrets
import threading
import time
from collections.abc import Iterator

import filelock
from py4j.protocol import Py4JJavaError

from prefspark.spark.jvm import Files

RENEW_SECONDS = 10
LEASE_SECONDS = 45


@contextlib.contextmanager
def lock(files: Files, uri: str, wait: float) -> Iterator[None]:
    """Raises TimeoutError if a live process still holds the lock after `wait` seconds."""
    local = files.local_path(uri)
    if local is None:
        with lease(files, uri, wait):
            yield
        return
    os.makedirs(os.path.dirname(local), exist_ok=True)
    with filelock.FileLock(local, timeout=wait):
        yield


@contextlib.contextmanager
def lease(files: Files, uri: str, wait: float) -> Iterator[None]:
    """For file systems without locks: a file that its holder keeps rewriting.

    One that stays the same for a whole lease was left by a dead process. No clocks are compared.
    """
    deadline, last_seen, unchanged_since = time.monotonic() + wait, None, time.monotonic()
    while (content := files.read(uri)) is not None or not _created(files, uri):
        now = time.monotonic()
        if content != last_seen:
            if last_seen is not None and now > deadline:
                raise TimeoutError(uri)
            last_seen, unchanged_since = content, now
        elif now - unchanged_since > LEASE_SECONDS:
            files.delete(uri)
        time.sleep(RENEW_SECONDS / 20)

    def renew() -> None:
        while not released.wait(RENEW_SECONDS):
            with contextlib.suppress(Py4JJavaError):  # A lease outlasts a few failed renewals.
                files.write(uri, secrets.token_hex().encode())

    released, renewer = threading.Event(), threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        files.delete(uri)


def _created(files: Files, uri: str) -> bool:
    try:
        files.create(uri, secrets.token_hex().encode())
    except Py4JJavaError:
        if not files.exists(uri):
            raise
        return False
    return True
