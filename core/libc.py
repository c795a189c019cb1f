"""glibc, whose allocator keeps freed memory for later use."""

import ctypes
import platform
from functools import cache


@cache
def glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def release_freed_memory() -> None:
    if library := glibc():
        library.malloc_trim(0)
