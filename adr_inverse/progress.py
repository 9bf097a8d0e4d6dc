"""Progress of long stages, as log records of the `adr_inverse` logger."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("adr_inverse")
SECONDS_BETWEEN_REPORTS = 5.0
_level = ContextVar("level", default=logging.INFO)


@contextmanager
def stage(name: str, quietly: bool = False) -> Iterator[None]:
    """The stages within one that goes `quietly` are only details."""
    log.log(_level.get(), "%s", name)
    start, outer = time.perf_counter(), _level.set(logging.DEBUG if quietly else _level.get())
    try:
        yield
    finally:
        _level.reset(outer)
    log.debug("%s took %.2f s", name, time.perf_counter() - start)


def tracked[T](items: Sequence[T], name: str) -> Iterator[T]:
    """The `items`, with a note of how far the loop is every few seconds."""
    last = time.perf_counter()
    for done, item in enumerate(items):
        if time.perf_counter() - last > SECONDS_BETWEEN_REPORTS:
            log.info("  %s: %d of %d", name, done, len(items))
            last = time.perf_counter()
        yield item
