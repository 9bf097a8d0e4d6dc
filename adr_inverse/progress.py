"""Progress of long stages, as log records of the `adr_inverse` logger."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

log = logging.getLogger("adr_inverse")
SECONDS_BETWEEN_REPORTS = 5.0


@contextmanager
def stage(name: str) -> Iterator[None]:
    log.info("%s", name)
    start = time.perf_counter()
    yield
    log.debug("%s took %.2f s", name, time.perf_counter() - start)


def tracked[T](items: Sequence[T], name: str) -> Iterator[T]:
    """The `items`, with a note of how far the loop is every few seconds."""
    last = time.perf_counter()
    for done, item in enumerate(items):
        if time.perf_counter() - last > SECONDS_BETWEEN_REPORTS:
            log.info("  %s: %d of %d", name, done, len(items))
            last = time.perf_counter()
        yield item
