"""Export a case's source-receptor matrix: mpirun -n 2 python scripts/export_maps.py CASE OUT"""

import sys

from mpi4py import MPI

import adr_inverse

if len(sys.argv) != 3:
    sys.exit(__doc__)
maps = adr_inverse.export(sys.argv[1], sys.argv[2], comm=MPI.COMM_WORLD)
if MPI.COMM_WORLD.rank == 0:
    print("{} readings by {} history nodes".format(*maps.source_map.shape))
