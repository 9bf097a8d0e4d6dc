"""Infer a case's sources: mpirun -n 2 python scripts/run_case.py CASE OUT"""

import sys

from mpi4py import MPI

import adr_inverse

if len(sys.argv) != 3:
    sys.exit(__doc__)
results = adr_inverse.run(sys.argv[1], sys.argv[2], comm=MPI.COMM_WORLD)
if MPI.COMM_WORLD.rank == 0:
    print(results.totals.dropna(axis="columns").to_string(index=False), *results.warnings, sep="\n")
