"""Locks that belong to the process, so that no object has one to pickle or copy."""

import os
import threading


def process_lock() -> "threading.RLock":
    """A lock for a module to keep. A fork waits for it, or it would stay held in the child."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


#: scikit-learn and the optional packages are imported under this lock. Python locks one module at
#: a time, so two threads that enter scikit-learn by different submodules can deadlock.
importing = process_lock()
