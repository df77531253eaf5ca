"""Options and descriptions. None leaves an option unset."""

from __future__ import annotations

from dataclasses import dataclass

from nccl import bindings
from nccl.core.constants import CTAPolicy, NcclEncryptionMode, NcclGinType
from nccl.core.cuda import get_event_ptr
from nccl.core.typing import NcclEventSpec, NcclInvalid


@dataclass(kw_only=True)
class NCCLConfig:
    """A communicator's options. rccl.h says which of them have an effect."""

    blocking: bool | None = None
    cga_cluster_size: int | None = None
    min_ctas: int | None = None
    max_ctas: int | None = None
    net_name: str | None = None
    split_share: bool | None = None
    traffic_class: int | None = None
    comm_name: str | None = None
    collnet_enable: bool | None = None
    cta_policy: CTAPolicy | None = None
    shrink_share: bool | None = None
    nvls_ctas: int | None = None
    n_channels_per_net_peer: int | None = None
    nvlink_centric_sched: bool | None = None
    graph_usage_mode: int | None = None
    num_rma_ctx: int | None = None
    max_p2p_peers: int | None = None
    graph_stream_ordering: int | None = None
    launch_order_implicit: bool | None = None
    num_rma_sig: int | None = None
    rma_eager_init: bool | None = None
    host_cft_mode: int | None = None
    nvls_host_mode: int | None = None

    def _lower(self) -> bindings.Config:
        return bindings.Config(**_those_set(vars(self)))


@dataclass(frozen=True)
class VendorOption:
    """An option for some other implementation, which this one ignores."""

    vendor_id: int
    option_id: int
    int_value: int | None = None
    str_value: str | None = None
    raw_value: int | None = None

    def __post_init__(self) -> None:
        if [self.int_value, self.str_value, self.raw_value].count(None) != 2:
            raise NcclInvalid("a VendorOption takes one of int_value, str_value and raw_value")


@dataclass(kw_only=True)
class NCCLCollConfig:
    """One collective's options."""

    min_ctas: int | None = None
    max_ctas: int | None = None
    nvls_ctas: int | None = None
    cga_cluster_size: int | None = None
    alg_selection: str | None = None
    force_alg_selection: bool | None = None
    cta_policy: CTAPolicy | None = None
    user_profiler_tag: int | None = None
    launch_completion_event: NcclEventSpec | None = None
    vendor_options: tuple[VendorOption, ...] = ()

    def __post_init__(self) -> None:
        keys = [(option.vendor_id, option.option_id) for option in self.vendor_options]
        if len(set(keys)) != len(keys):
            raise NcclInvalid("vendor_options repeats a pair of vendor_id and option_id")

    def _lower(self) -> bindings.CollConfig:
        event = get_event_ptr(self.launch_completion_event)
        fields = vars(self) | {"launch_completion_event": event, "vendor_options": None}
        return bindings.CollConfig(**_those_set(fields))


@dataclass(frozen=True)
class NCCLEncryptionConfig:
    mode: NcclEncryptionMode = NcclEncryptionMode.NONE
    psk: str | bytes | None = None


@dataclass(frozen=True)
class WaitSignalDesc:
    peer: int
    op_count: int = 1
    signal_index: int = 0
    context: int = 0


@dataclass(frozen=True)
class NCCLTeam:
    """Every `stride`-th rank, of which the caller is the `rank`-th."""

    n_ranks: int
    rank: int
    stride: int


@dataclass(frozen=True)
class NCCLCommProperties:
    rank: int
    n_ranks: int
    cuda_dev: int
    nvml_dev: int
    device_api_support: bool
    multimem_support: bool
    gin_type: NcclGinType
    n_lsa_teams: int
    host_rma_support: bool
    railed_gin_type: NcclGinType
    comm_hash: int


def _those_set(fields: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}
