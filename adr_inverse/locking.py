"""Keep two jobs out of one folder at once, where the file system can."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


@contextmanager
def exclusive(path: Path) -> Iterator[bool]:
    """Wait for the lock on the file `path`, and say whether it is held.

    The system frees it when its holder dies. Some network file systems have no locks, and each reports
    that with an error of its own.
    """
    with ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context(path.open("a")), fcntl.LOCK_EX)
            held = True
        except OSError:
            held = False
        yield held
