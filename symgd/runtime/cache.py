"""The disk cache of machine code. Any fault in it costs a recompile and nothing else."""

import contextlib
import hashlib
import os
import tempfile
import time
from pathlib import Path

MOST_BYTES = 256 * 2**20
_SUFFIX = ".kernel"
_CHECKSUM = hashlib.sha256().digest_size


def directory() -> Path:
    """The cache's folder: `SYMGD_CACHE_DIR`, or the user's cache folder."""
    if chosen := os.environ.get("SYMGD_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    import platformdirs

    return platformdirs.user_cache_path("symgd")


def _is_ours(status: os.stat_result) -> bool:
    """Code is run only from a file that no other user could have written."""
    return not hasattr(os, "getuid") or (
        status.st_uid == os.getuid() and not status.st_mode & 0o022
    )


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """The code stored under a key, if it is there and whole."""
    path = directory() / (key + _SUFFIX)
    if not os.path.isfile(path):  # opening a pipe would wait for ever
        return None
    try:
        with path.open("rb") as file:
            status, content = os.fstat(file.fileno()), file.read()
    except OSError:
        return None
    code = content[_CHECKSUM:]
    if not _is_ours(status) or content[:_CHECKSUM] != _checksum(key, code):
        return None
    with contextlib.suppress(OSError):  # mark it as used, for `_trim`
        os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))
    return code


def write(key: str, code: bytes) -> None:
    """Store code, by renaming a finished file so that no reader sees half of one."""
    with contextlib.suppress(OSError):
        folder = directory()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, unfinished = tempfile.mkstemp(_SUFFIX, "unfinished-", folder)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_checksum(key, code) + code)
            os.replace(unfinished, folder / (key + _SUFFIX))
        finally:
            Path(unfinished).unlink(missing_ok=True)
        _trim()


def entries() -> dict[Path, os.stat_result]:
    """The cache's files. Nothing else in its folder is ever touched."""
    found = {}
    with contextlib.suppress(OSError):
        for path in directory().glob("*" + _SUFFIX):
            with contextlib.suppress(OSError):
                found[path] = path.stat()
    return found


def _trim() -> None:
    """Remove the longest-unused files until the rest fit the bound."""
    found = entries()
    total = sum(status.st_size for status in found.values())
    for path in sorted(found, key=lambda path: found[path].st_atime_ns):
        if total <= MOST_BYTES:
            break
        path.unlink(missing_ok=True)
        total -= found[path].st_size


def clear() -> int:
    """Remove every cached kernel, and return how many there were."""
    found = entries()
    for path in found:
        path.unlink(missing_ok=True)
    return len(found)
