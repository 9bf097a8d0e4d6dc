"""Run the paper's study: mpirun -n 2 python scripts/study.py OUT"""

import sys

from mpi4py import MPI

import adr_inverse

if len(sys.argv) != 2:
    sys.exit(__doc__)
study = adr_inverse.study(sys.argv[1], comm=MPI.COMM_WORLD)
if MPI.COMM_WORLD.rank == 0:
    print(study.posteriors.to_string(index=False))
