"""JAX: a psum between processes."""

import os

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from job import RANK, SIZE, TOTAL, expect

coordinator = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
jax.distributed.initialize(
    coordinator, SIZE, RANK, local_device_ids=[0], coordinator_bind_address=coordinator
)
if jax.default_backend() != "gpu":
    raise SystemExit("JAX has found no GPU")

mesh, by_rank = Mesh(np.array(jax.devices()), ("ranks",)), PartitionSpec("ranks")
psum = jax.jit(
    jax.shard_map(
        lambda x: jax.lax.psum(x, "ranks"), mesh=mesh, in_specs=by_rank, out_specs=by_rank
    )
)
for count in (1, 100_003):
    own = np.arange(count, dtype="float32") * (RANK + 1)
    result = psum(jax.make_array_from_process_local_data(NamedSharding(mesh, by_rank), own))
    expect("psum", result.addressable_data(0), [index * TOTAL for index in range(count)])
print(f"JAX {jax.__version__} is right")
jax.distributed.shutdown()
