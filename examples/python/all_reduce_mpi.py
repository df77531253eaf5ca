"""MPI starts the ranks and carries the id: mpirun -n 4 python all_reduce_mpi.py"""

import nccl.core as nccl
import numpy as np
from mpi4py.MPI import COMM_WORLD as world

unique_id = world.bcast(nccl.get_unique_id() if world.rank == 0 else None)
comm = nccl.Communicator.init(world.size, world.rank, unique_id, backend="host")

data = np.arange(1000) * comm.rank
comm.allreduce(data, data, nccl.SUM)
assert (data == np.arange(1000) * sum(range(comm.nranks))).all()
print(f"rank {comm.rank}: every sum is right")
comm.destroy()
