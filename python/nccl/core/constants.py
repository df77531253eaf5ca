"""Flags and enumerations, with their values in C. Mixed-case members are older spellings."""

from enum import IntEnum, IntFlag


class CTAPolicy(IntFlag):
    DEFAULT = Default = 0
    EFFICIENCY = Efficiency = 1
    ZERO = Zero = 2


class CommShrinkFlag(IntEnum):
    DEFAULT = Default = 0
    ABORT = Abort = 1


class CommSuspendFlag(IntFlag):
    MEM = Mem = 1


class WindowFlag(IntFlag):
    DEFAULT = Default = 0
    COLL_SYMMETRIC = CollSymmetric = 1
    STRICT_ORDERING = StrictOrdering = 2
    GIN_ONLY = 4
    CFT_COUNTED = 8


class NcclCommMemStat(IntEnum):
    GPU_MEM_SUSPEND = GpuMemSuspend = 0
    GPU_MEM_SUSPENDED = GpuMemSuspended = 1
    GPU_MEM_PERSIST = GpuMemPersist = 2
    GPU_MEM_TOTAL = GpuMemTotal = 3


class NcclGinType(IntEnum):
    NONE = 0
    PROXY = 2
    GDAKI = 3
    GPI = 4


class NcclGinConnectionType(IntEnum):
    NONE = 0
    FULL = 1
    RAIL = 2


class NcclEncryptionMode(IntEnum):
    NONE = 0
    PSK = 1
