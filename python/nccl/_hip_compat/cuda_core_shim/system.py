"""What the machine has."""

from ctypes import c_uint

from nccl.bindings._library import ask, lib


def get_num_devices() -> int:
    return ask(c_uint, lib.rcclPyDeviceCount)
