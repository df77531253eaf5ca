"""One function for each C call, named in snake case without the prefix.

Arguments are in C's order, with addresses as integers. What C stores through a pointer is returned.
"""

from nccl.bindings._types import *
from nccl.bindings.nccl import *
from nccl.bindings.rocm_extensions import *
