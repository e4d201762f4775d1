"""Locks that a killed process cannot leave held."""

import contextlib
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator

import filelock
from py4j.protocol import Py4JJavaError

from prefspark.errors import SetupError
from prefspark.spark.files import Files

RENEW_SECONDS = 10.0
LEASE_SECONDS = 45.0
RELEASED = b"released"
# Called before a write. It raises if the lock has passed to another process.
Confirm = Callable[[], None]


@contextlib.contextmanager
def lock(files: Files, uri: str, wait: float) -> Iterator[Confirm]:
    """Raises TimeoutError if a live process still holds the lock after `wait` seconds."""
    local = files.local_path(uri)
    if local is None:
        with lease(files, uri, wait) as confirm:
            yield confirm
        return
    os.makedirs(os.path.dirname(local), exist_ok=True)
    with filelock.FileLock(local, timeout=wait):
        yield lambda: None


@contextlib.contextmanager
def lease(files: Files, uri: str, wait: float) -> Iterator[Confirm]:
    """A lock for file systems that have none. It expires unless its holder keeps renewing it."""
    held, is_done = Lease(files, f"{uri}.lease"), threading.Event()
    held.acquire(wait)

    def keep_renewing() -> None:
        while not is_done.wait(RENEW_SECONDS):
            with contextlib.suppress(Py4JJavaError):  # A lease outlasts a few failed renewals.
                held.renew()

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    try:
        yield held.confirm
    finally:
        is_done.set()
        renewer.join()
        held.renew(RELEASED)


class Lease:
    """A folder of numbered files. Whoever created the one with the highest number is the holder.

    Taking, renewing and releasing all create the next number, which only one process can do. No
    file is overwritten, so a holder that was stalled cannot undo its successor's claim.
    """

    def __init__(self, files: Files, folder: str) -> None:
        self._files, self._folder, self._token = files, folder, secrets.token_hex().encode()
        self._number, self._is_lost, self._renewing = 0, False, threading.Lock()
        self._renewed_at = 0.0

    def acquire(self, wait: float) -> None:
        """A number that stays the highest for a whole lease was left by a dead process."""
        deadline, last_seen, unchanged_since = time.monotonic() + wait, None, 0.0
        while True:
            highest, now = max(self._numbers(), default=0), time.monotonic()
            is_free = not highest or self._files.read(f"{self._folder}/{highest}") == RELEASED
            if highest != last_seen:
                if last_seen is not None and now > deadline and not is_free:
                    raise TimeoutError(self._folder)
                last_seen, unchanged_since = highest, now
            is_expired = now - unchanged_since > LEASE_SECONDS
            if (is_free or is_expired) and self._create(highest + 1, self._token):
                return
            time.sleep(RENEW_SECONDS / 20)

    def renew(self, content: bytes | None = None) -> None:
        with self._renewing:
            if not self._is_lost:
                self._is_lost = not self._create(self._number + 1, content or self._token)

    def confirm(self) -> None:
        # By the wall clock, which also counts the time that a machine was suspended.
        if not 0 <= time.time() - self._renewed_at < LEASE_SECONDS / 3:
            self.renew()
        if self._is_lost:
            raise SetupError(
                f"This job stalled, and another process has taken over {self._folder}. "
                "It stops here, so as not to overwrite that one's work."
            )

    def _create(self, number: int, content: bytes) -> bool:
        uri, started = f"{self._folder}/{number}", time.time()
        try:
            self._files.create(uri, content)
        except Py4JJavaError:
            if max(self._numbers(), default=0) < number:
                raise
        numbers = self._numbers()
        if max(numbers, default=0) != number or self._files.read(uri) != content:
            return False
        self._number, self._renewed_at = number, started
        # The one before stays, so that a listing made meanwhile never finds the folder empty.
        for old in (each for each in numbers if each < number - 1):
            self._files.delete(f"{self._folder}/{old}")
        return True

    def _numbers(self) -> list[int]:
        return [int(name) for name in self._files.names(self._folder) if name.isdigit()]
