"""What stands in for NVIDIA's packages where they are absent. The names are rccl4py's."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec

from nccl._hip_compat import cuda_core_shim


def install() -> None:
    """Lets `import cuda.core` find the stand-in, unless it would find something else."""
    if "cuda" not in sys.modules and not find_spec("cuda"):
        sys.modules["cuda"] = module_from_spec(ModuleSpec("cuda", None, is_package=True))
    cuda = import_module("cuda")
    if "cuda.core" in sys.modules or not hasattr(cuda, "__path__") or find_spec("cuda.core"):
        return
    vars(cuda)["core"] = cuda_core_shim
    for name, module in list(sys.modules.items()):
        if name.startswith(cuda_core_shim.__name__):
            sys.modules[name.replace(cuda_core_shim.__name__, "cuda.core")] = module
