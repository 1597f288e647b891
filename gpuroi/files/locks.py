"""A folder's lock, which lapses when its holder dies."""

import errno
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from gpuroi.errors import OutputError

LOCK_FILE = ".gpuroi.lock"
LEASE_SECONDS = 30.0
"""Without flock, a holder that has given no sign of life for this long counts as dead."""

_LEASE_FILE = ".gpuroi.lease"
_HEARTBEATS_PER_LEASE = 10
_POLL_SECONDS = 0.05
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class FolderLock:
    """An flock, or else a lease: filelock's own fallback is a marker that no other node may break."""

    def __init__(self, folder: Path, leaves_file: bool = True) -> None:
        """The lock's file should stay where runs on many nodes contend for it."""
        self._folder, self._leaves_file = folder, leaves_file or (folder / LOCK_FILE).exists()
        self._lock: BaseFileLock = FileLock(folder / LOCK_FILE, thread_local=False, fallback_to_soft=False)
        self._first_heartbeat: int | None = None
        self._made = time.monotonic()
        self._empty_since: dict[int, float] = {}

    def acquire(self, blocking: bool = True) -> bool:
        self._folder.mkdir(parents=True, exist_ok=True)
        while not (is_held := self._try()) and blocking:
            time.sleep(_POLL_SECONDS)
        return is_held

    def _try(self) -> bool:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            self._expire_empty_lease()
            return False
        except OSError as error:
            if error.errno not in _NO_FLOCK or isinstance(self._lock, SoftFileLease):
                raise
            self._use_lease()
            return self._try()
        return True

    def _use_lease(self) -> None:
        self._lock = SoftFileLease(
            self._folder / _LEASE_FILE,
            lease_duration=LEASE_SECONDS,
            heartbeat_interval=LEASE_SECONDS / _HEARTBEATS_PER_LEASE,
            thread_local=False,
        )

    def take_over(self) -> None:
        """Take a dead holder's kind of lock, as an flock and a lease ignore each other, or raise OSError."""
        if (self._folder / _LEASE_FILE).exists():
            self._use_lease()
        self._lock.acquire(blocking=False)

    def _expire_empty_lease(self) -> None:
        """filelock never does, and a node that dies before its first write has gone out leaves one."""
        with suppress(FileNotFoundError):
            lease, now = (self._folder / _LEASE_FILE).stat(), time.monotonic()
            if lease.st_size:
                return
            if now - self._empty_since.setdefault(lease.st_mtime_ns, now) > LEASE_SECONDS:
                (self._folder / _LEASE_FILE).unlink()

    def release(self) -> None:
        if self._lock.is_locked and not self._leaves_file:
            with suppress(OSError):  # A run that waits for the lock notices, and makes the file again.
                (self._folder / LOCK_FILE).unlink()
        self._lock.release()

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def holder_is_alive(self) -> bool:
        """After `acquire` has failed. Of a lease, that is known only once it has been seen to be renewed."""
        if not isinstance(self._lock, SoftFileLease):
            return True
        with suppress(FileNotFoundError):
            heartbeat = (self._folder / _LEASE_FILE).stat().st_mtime_ns
            self._first_heartbeat = self._first_heartbeat or heartbeat
            # One that is dead and yet cannot be taken, such as another user's, must not hold a run up.
            waited = time.monotonic() - self._made
            return heartbeat != self._first_heartbeat or waited > 2 * LEASE_SECONDS
        return False

    def check_held(self) -> None:
        """A job that was suspended for longer than its lease wakes to find the folder taken."""
        lock = self._lock
        if isinstance(lock, SoftFileLease) and getattr(lock.owner, "token", None) != lock.token:
            raise OutputError(
                f"{self._folder}: another run took over while this one was suspended; run it again"
            )
