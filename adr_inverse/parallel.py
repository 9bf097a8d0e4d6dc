"""The ranks that work on one job. MPI is loaded only when there is more than one, or for the PDE."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .errors import InputError, SolverError, not_installed

_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")
_SHARED_MARK = "raised_on_every_rank"
log = logging.getLogger(__name__)


def launched_rank() -> int | None:
    """This process's rank according to mpirun or srun, or None if neither started it."""
    return next((int(os.environ[name]) for name in _RANK_VARIABLES if os.getenv(name)), None)


def _world() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second is pip's mpi4py without an MPI library
        raise not_installed(
            "This install works only without mpirun, which needs mpi4py and an MPI library "
            f"({str(error).splitlines()[0]})."
        ) from None
    return MPI.COMM_WORLD


class Team:
    """A communicator, or none for a serial job, with collectives that carry errors to every rank."""

    def __init__(self, comm: Any = None) -> None:
        if comm is None and (sys.modules.get("mpi4py.MPI") or launched_rank() is not None):
            comm = _world()
        self._comm = comm
        self.rank: int = comm.rank if comm else 0
        self.size: int = comm.size if comm else 1

    @property
    def comm(self) -> Any:
        from mpi4py import MPI

        return self._comm or MPI.COMM_SELF

    def alone(self) -> "Team":
        """This rank as a team of one."""
        if self.size == 1:
            return self
        from mpi4py import MPI

        return Team(MPI.COMM_SELF)

    def share[T](self, value: T) -> T:
        """The first rank's `value`, on every rank."""
        if self.size == 1:
            return value
        from mpi4py.util import pkl5  # messages may pass 2 GB

        return pkl5.Intracomm(self._comm).bcast(value)

    def everyone[T](self, value: T) -> list[T]:
        """Each rank's `value`, on every rank."""
        return self._comm.allgather(value) if self.size > 1 else [value]

    def first[T](self, work: Callable[[], T]) -> T:
        """Do `work` on the first rank. Every rank gets its result or its error."""
        if self.size == 1:
            return work()
        return _unwrap(self.share(_attempt(work) if self.rank == 0 else (None, None)))

    def spread[A, T](self, work: Callable[[A], T], tasks: Sequence[A]) -> list[T]:
        """Deal `tasks` out over the ranks. Every rank gets all results in order, or the first error."""
        if self.size == 1:
            return [work(task) for task in tasks]
        mine = _attempt(lambda: [work(task) for task in tasks[self.rank :: self.size]])
        parts = [_unwrap(outcome) for outcome in self.everyone(mine)]
        return [parts[index % self.size][index // self.size] for index in range(len(tasks))]

    def lead[A, R, T](
        self, plan: Callable[[Callable[[Sequence[A]], list[R]]], T], work: Callable[[A], R]
    ) -> T:
        """Run `plan` on the first rank, and give it a function that spreads `work` over all ranks."""
        if self.rank:
            while (tasks := self.share(None)) is not None:
                _attempt(lambda: self.spread(work, tasks))  # the leader sees the same error
            return _unwrap(self.share((None, None)))
        outcome = _attempt(lambda: plan(lambda tasks: self.spread(work, self.share(tasks))))
        self.share(None)
        return _unwrap(self.share(outcome))

    @contextmanager
    def guard(self) -> Iterator[None]:
        """End the whole job when one rank fails alone, since the others would wait for it for ever."""
        try:
            yield
        except BaseException as error:
            if self.size == 1 or isinstance(error, InputError | SolverError) or hasattr(error, _SHARED_MARK):
                raise
            reason = "interrupted" if isinstance(error, KeyboardInterrupt) else f"failed: {error!r}"
            log.debug("Traceback", exc_info=True)
            print(f"error: rank {self.rank} {reason}", file=sys.stderr, flush=True)
            time.sleep(0.2)  # the launcher drops output that it has not forwarded yet
            self._comm.Abort(1)
            raise


def _attempt(work: Callable[[], Any]) -> tuple[Any, Exception | None]:
    try:
        return work(), None
    except Exception as error:
        return None, error


def _unwrap(outcome: tuple[Any, Exception | None]) -> Any:
    value, error = outcome
    if error is not None:
        setattr(error, _SHARED_MARK, True)
        raise error
    return value
