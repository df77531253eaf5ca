"""Arrays over `mem_alloc`, for PyTorch and CuPy. Each framework is imported on first use."""
