//! The one table behind parsing, `rccl env` and `docs/settings.md`.

use rccl_bootstrap::Family;
use serde::Serialize;

use super::Settings;
use super::parse::{choice, flag, integer, optional_byte, positive, seconds, within};
use crate::Backend;
use crate::log::{Level, Subsystems};

/// A variable that has an effect.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Setting {
    /// The variable's name.
    pub name: &'static str,
    /// The values that it takes, in words.
    pub takes: &'static str,
    /// The value that holds while it is unset, if one can be written down.
    pub default: Option<&'static str>,
    /// What it does.
    pub help: &'static str,
    /// Stores a value, or gives `None` for a bad one.
    #[serde(skip)]
    pub(super) apply: fn(&mut Settings, &str) -> Option<()>,
}

impl Setting {
    /// Whether a bad value stops a communicator from being made.
    pub(super) fn is_essential(&self) -> bool {
        let is_a_route = rccl_topo::Settings::VARIABLES.contains(&self.name);
        self.name == "NCCL_P2P_DISABLE" || !(is_a_route || self.name.starts_with("NCCL_DEBUG"))
    }

    pub(super) fn is_secret(&self) -> bool {
        self.name.ends_with("_SECRET")
    }
}

const FLAG: &str = "0 or 1";
const POSITIVE: &str = "a positive integer";
const OPTIONAL_BYTE: &str = "an integer from -1 to 255";
const LEVEL: &str = "a path type from LOC to SYS, or a number from 0 to 4";
const SECONDS: &str = "a positive number of seconds";

fn text(value: &str, field: &mut Option<String>) -> Option<()> {
    *field = Some(value.to_owned());
    Some(())
}

/// A row whose value `rccl-topo` reads.
macro_rules! topology {
    ($name:literal, $takes:expr, $default:expr, $help:literal) => {
        Setting {
            name: $name,
            takes: $takes,
            default: $default,
            help: $help,
            apply: |s, v| s.topology.set($name, v).ok(),
        }
    };
}

/// Where two rows set one field, the later row wins.
pub(super) static TABLE: &[Setting] = &[
    Setting {
        name: "RCCL_BACKEND",
        takes: "auto, hip, cuda or host",
        default: Some("auto"),
        help: "What executes the work. `auto` takes the GPU runtime that the process has loaded, \
               else one that finds a device, else the host.",
        apply: |s, v| {
            let (hip, cuda, host) = (Some(Backend::Hip), Some(Backend::Cuda), Some(Backend::Host));
            let backends = [("auto", None), ("hip", hip), ("cuda", cuda), ("host", host)];
            choice(v, &backends).map(|backend| s.backend = backend)
        },
    },
    Setting {
        name: "NCCL_DEBUG",
        takes: "NONE, ERROR, VERSION, WARN, INFO or TRACE",
        default: None,
        help: "How much to log to standard output. While it is unset, failures and stalls go to \
               standard error.",
        apply: |s, v| choice(v, &Level::NAMES).map(|level| s.log.level = Some(level)),
    },
    Setting {
        name: "NCCL_DEBUG_SUBSYS",
        takes: "a comma list of subsystems such as INIT, COLL, P2P, SHM, NET, GRAPH, TUNING, ENV, \
                ALLOC, BOOTSTRAP, REG or ALL",
        default: Some("INIT,BOOTSTRAP,ENV"),
        help: "What `INFO` and `TRACE` cover. A leading `^` inverts the list. `COLL` logs each call.",
        apply: |s, v| Subsystems::parse(v).map(|subsystems| s.log.subsystems = subsystems),
    },
    Setting {
        name: "NCCL_DEBUG_FILE",
        takes: "a path",
        default: None,
        help: "Where to log instead. `%h` stands for the host and `%p` for the process id. The file \
               is overwritten.",
        apply: |s, v| text(v, &mut s.log.file),
    },
    Setting {
        name: "RCCL_TRACE",
        takes: "a path",
        default: None,
        help: "Where all ranks write a timeline of their calls, for Perfetto. A new job overwrites it.",
        apply: |s, v| text(v, &mut s.trace),
    },
    Setting {
        name: "NCCL_CONF_FILE",
        takes: "a path",
        default: None,
        help: "A configuration file to read instead of `~/.rccl.conf` and `~/.nccl.conf`.",
        apply: |_, _| Some(()),
    },
    Setting {
        name: "RCCL_TIMEOUT",
        takes: SECONDS,
        default: None,
        help: "How long a call may wait for other ranks before the communicator fails. While it is \
               unset, init and shrink wait 600 seconds, as does the set-up that follows once all \
               ranks have come to a call. Any other wait has no end.",
        apply: |s, v| {
            seconds(v)
                .map(|limit| (s.bootstrap.init_timeout, s.call_timeout) = (limit, Some(limit)))
        },
    },
    Setting {
        name: "RCCL_STALL_WARNING",
        takes: SECONDS,
        default: Some("60"),
        help: "How long a call waits before it logs who is missing.",
        apply: |s, v| seconds(v).map(|limit| s.stall_warning = limit),
    },
    Setting {
        name: "RCCL_HEARTBEAT_LIMIT",
        takes: SECONDS,
        default: Some("600"),
        help: "How long a rank's process may be silent, as under a debugger or on a host that lost \
               power, before it counts as lost. A process that ends is noticed at once.",
        apply: |s, v| seconds(v).map(|limit| s.bootstrap.heartbeat_limit = limit),
    },
    Setting {
        name: "NCCL_COMM_BLOCKING",
        takes: FLAG,
        default: None,
        help: "Overrides `blocking` in every communicator's configuration.",
        apply: |s, v| flag(v).map(|blocking| s.blocking = Some(blocking)),
    },
    Setting {
        name: "NCCL_SOCKET_IFNAME",
        takes: "a comma list of interface prefixes",
        default: None,
        help: "The network interfaces to use. A leading `^` excludes, and `=` asks for whole names.",
        apply: |s, v| text(v, &mut s.bootstrap.socket_ifname),
    },
    Setting {
        name: "NCCL_SOCKET_FAMILY",
        takes: "AF_INET or AF_INET6",
        default: None,
        help: "Use only IPv4, or only IPv6.",
        apply: |s, v| {
            let families = [("AF_INET", Family::Ipv4), ("AF_INET6", Family::Ipv6)];
            choice(v, &families).map(|family| s.bootstrap.socket_family = Some(family))
        },
    },
    Setting {
        name: "NCCL_COMM_ID",
        takes: "host:port or [address]:port",
        default: None,
        help: "Where rank 0 listens during init, so that no unique id has to travel.",
        apply: |s, v| text(v, &mut s.bootstrap.comm_id),
    },
    Setting {
        name: "RCCL_SECRET",
        takes: "any text",
        default: None,
        help: "With `NCCL_COMM_ID`, what a rank must know to join.",
        apply: |s, v| text(v, &mut s.bootstrap.secret),
    },
    Setting {
        name: "NCCL_HOSTID",
        takes: "any text",
        default: None,
        help: "Overrides the identity that decides which ranks share a node.",
        apply: |s, v| text(v, &mut s.bootstrap.host_id),
    },
    Setting {
        name: "NCCL_P2P_DISABLE",
        takes: FLAG,
        default: Some("0"),
        help: "Keeps ranks out of each other's memory, so that data goes through shared host memory.",
        apply: |s, v| flag(v).map(|disabled| s.p2p_disabled = disabled),
    },
    Setting {
        name: "NCCL_SHM_DISABLE",
        takes: FLAG,
        default: Some("0"),
        help: "Keeps GPUs' data out of shared host memory.",
        apply: |s, v| flag(v).map(|disabled| s.shm_disabled = disabled),
    },
    Setting {
        name: "NCCL_P2P_DIRECT_DISABLE",
        takes: FLAG,
        default: Some("0"),
        help: "Keeps the GPUs of one process from reading each other's unregistered buffers.",
        apply: |s, v| flag(v).map(|disabled| s.direct_disabled = disabled),
    },
    Setting {
        name: "NCCL_LOCAL_REGISTER",
        takes: FLAG,
        default: Some("1"),
        help: "With 0, `ncclCommRegister` does nothing and gives a NULL handle. On HIP, copy \
               engines are used only with 0, as in RCCL.",
        apply: |s, v| flag(v).map(|enabled| s.local_register = enabled),
    },
    Setting {
        name: "NCCL_WIN_ENABLE",
        takes: FLAG,
        default: Some("1"),
        help: "With 0 on any rank, `ncclCommWindowRegister` gives a NULL window on all.",
        apply: |s, v| flag(v).map(|enabled| s.windows = enabled),
    },
    Setting {
        name: "NCCL_CTA_POLICY",
        takes: "0, 1 or 2, or DEFAULT, EFFICIENCY or ZERO, alone or joined by bars",
        default: None,
        help: "With 2 or `ZERO` on every rank, copy engines run all-gather, all-to-all, scatter and \
               gather into symmetric windows. Overrides `CTAPolicy`.",
        apply: |s, v| {
            let names = [("DEFAULT", 0), ("EFFICIENCY", 1), ("ZERO", 2)];
            let bits = |word: &str| {
                choice(word.trim(), &names).or(integer(word.trim()).filter(|&bits| bits < 4))
            };
            v.split('|')
                .try_fold(0, |all, word| Some(all | bits(word)?))
                .map(|all| s.cta_policy = Some(all))
        },
    },
    Setting {
        name: "NCCL_CUMEM_ENABLE",
        takes: "an integer",
        default: Some("0"),
        help: "On HIP, copy engines are used only with 1, as in RCCL. It has no other effect.",
        apply: |s, v| integer::<i32>(v).map(|value| s.cumem_enable = value == 1),
    },
    Setting {
        name: "NCCL_NET",
        takes: "Socket, IB or a plugin's name",
        default: None,
        help: "The network between nodes. While it is unset, the first that works of a plugin, \
               verbs and TCP. Overrides `netName`.",
        apply: |s, v| text(v, &mut s.network.network),
    },
    Setting {
        name: "NCCL_NET_PLUGIN",
        takes: "a comma list of files or suffixes, or none",
        default: None,
        help: "The network plugins to try. A suffix `x` stands for `librccl-net-x.so` and \
               `libnccl-net-x.so`. While it is unset, `librccl-net.so` and `libnccl-net.so`.",
        apply: |s, v| text(v, &mut s.network.plugins),
    },
    Setting {
        name: "RCCL_SOCKETS_PER_LINK",
        takes: "an integer from 1 to 16",
        default: Some("1"),
        help: "Over how many TCP connections a large message is cut, for networks that limit \
               each flow.",
        apply: |s, v| {
            within(v, 1..=rccl_transport_net::Settings::MAX_SOCKETS)
                .map(|count| s.network.sockets = count)
        },
    },
    Setting {
        name: "NCCL_IB_DISABLE",
        takes: FLAG,
        default: Some("0"),
        help: "Leaves InfiniBand and RoCE alone, unless a plugin uses them.",
        apply: |s, v| flag(v).map(|disabled| s.network.verbs.disabled = disabled),
    },
    Setting {
        name: "NCCL_IB_HCA",
        takes: "a comma list of device prefixes, each with an optional :port",
        default: None,
        help: "The RDMA ports to use. A leading `^` excludes, and `=` asks for whole names.",
        apply: |s, v| text(v, &mut s.network.verbs.ports),
    },
    Setting {
        name: "NCCL_IB_GID_INDEX",
        takes: OPTIONAL_BYTE,
        default: Some("-1"),
        help: "Which of a RoCE port's addresses to use. -1 prefers RoCE v2, and IPv4.",
        apply: |s, v| optional_byte(v).map(|index| s.network.verbs.gid_index = index),
    },
    Setting {
        name: "NCCL_IB_TC",
        takes: OPTIONAL_BYTE,
        default: Some("-1"),
        help: "The traffic class of RoCE packets. With -1 it is `trafficClass`, or else 0.",
        apply: |s, v| optional_byte(v).map(|class| s.network.verbs.traffic_class = class),
    },
    Setting {
        name: "NCCL_IB_SL",
        takes: "an integer from 0 to 15",
        default: Some("0"),
        help: "The InfiniBand service level.",
        apply: |s, v| within(v, 0..=15).map(|level| s.network.verbs.service_level = level),
    },
    Setting {
        name: "NCCL_IB_TIMEOUT",
        takes: "an integer from 0 to 31",
        default: Some("20"),
        help: "An RDMA packet is sent again after 4.096 µs times 2 to this power; with 0, never.",
        apply: |s, v| within(v, 0..=31).map(|power| s.network.verbs.timeout = power),
    },
    Setting {
        name: "NCCL_IB_RETRY_CNT",
        takes: "an integer from 0",
        default: Some("7"),
        help: "How often it is sent again before the link fails. NICs count to 7 at most.",
        apply: |s, v| integer::<u32>(v).map(|count| s.network.verbs.retries = count.min(7) as u8),
    },
    Setting {
        name: "NCCL_DMABUF_ENABLE",
        takes: FLAG,
        default: Some("1"),
        help: "With 0, a NIC reaches GPU memory only through a peer-memory kernel module.",
        apply: |s, v| flag(v).map(|enabled| s.dma_buf_enabled = enabled),
    },
    topology!("NCCL_TOPO_FILE", "a path", None, "A topology file, which detection completes."),
    topology!("NCCL_TOPO_DUMP_FILE", "a path", None, "Where rank 0 writes the topology."),
    topology!("NCCL_P2P_LEVEL", LEVEL, None, "The worst path over which GPUs use P2P."),
    topology!("NCCL_NVB_DISABLE", FLAG, Some("0"), "No path between GPUs leads through a third."),
    topology!(
        "NCCL_NETDEVS_POLICY",
        "AUTO, ALL or MAX:N",
        Some("AUTO"),
        "How many NICs a GPU uses."
    ),
    topology!("NCCL_CROSS_NIC", "0, 1 or 2", Some("2"), "With 0, both ends stay on one rail."),
    topology!(
        "NCCL_PXN_DISABLE",
        FLAG,
        None,
        "Turns off PXN, upstream's route through another GPU, which only `rccl topo` shows."
    ),
    topology!(
        "NCCL_P2P_PXN_LEVEL",
        "0, 1 or 2",
        Some("2"),
        "How readily sends take PXN, upstream's route, which only `rccl topo` shows."
    ),
    topology!(
        "NCCL_PXN_C2C",
        FLAG,
        None,
        "Whether C2C may be part of PXN, upstream's route, which only `rccl topo` shows."
    ),
    topology!("NCCL_NET_GDR_LEVEL", LEVEL, None, "The worst path for GPU-direct RDMA."),
    topology!("NCCL_NET_GDR_READ", FLAG, None, "Whether sends use GPU-direct RDMA."),
    topology!("NCCL_NET_GDR_C2C", FLAG, Some("1"), "Whether GPU-direct RDMA may cross C2C."),
    Setting {
        name: "NCCL_MAX_NCHANNELS",
        takes: POSITIVE,
        default: None,
        help: "The older name of `NCCL_MAX_CTAS`.",
        apply: |s, v| positive(v).map(|blocks| s.max_blocks = Some(blocks)),
    },
    Setting {
        name: "NCCL_MAX_CTAS",
        takes: POSITIVE,
        default: None,
        help: "The most thread blocks that a kernel may occupy. Overrides `maxCTAs`; the lowest \
               limit of any rank holds for all.",
        apply: |s, v| positive(v).map(|blocks| s.max_blocks = Some(blocks)),
    },
    Setting {
        name: "NCCL_GRAPH_MIXING_SUPPORT",
        takes: FLAG,
        default: Some("1"),
        help: "With 0, replays of captured calls are not ordered against the communicator's other \
               work: the program has to order them.",
        apply: |s, v| flag(v).map(|ordered| s.order_graphs = ordered),
    },
    Setting {
        name: "RCCL_REDUCING_RINGS",
        takes: FLAG,
        default: Some("0"),
        help: "With 1 on every rank, float sums and products within a node that has no full mesh \
               may take a faster order. Their last bits then depend on the size of the call.",
        apply: |s, v| flag(v).map(|allowed| s.reducing_rings = allowed),
    },
    Setting {
        name: "NCCL_MULTI_RANK_GPU_ENABLE",
        takes: FLAG,
        default: Some("0"),
        help: "With 1, ranks may share a GPU without a warning.",
        apply: |s, v| flag(v).map(|expected| s.sharing_expected = expected),
    },
    Setting {
        name: "CUDA_DEVICE_MAX_CONNECTIONS",
        takes: POSITIVE,
        default: Some("8"),
        help: "CUDA's own count of hardware queues. No more ranks of one process may share a GPU.",
        apply: |s, v| positive(v).map(|queues| s.cuda_queues = queues.get()),
    },
    Setting {
        name: "GPU_MAX_HW_QUEUES",
        takes: POSITIVE,
        default: Some("4"),
        help: "HIP's own count of hardware queues. No more ranks of one process may share a GPU.",
        apply: |s, v| positive(v).map(|queues| s.hip_queues = queues.get()),
    },
    Setting {
        name: "RCCL_FIRST_SEQUENCE",
        takes: "an integer from 0",
        default: Some("0"),
        help: "Where the protocols' counters start, so that tests can watch them wrap. The highest \
               value of any rank holds for all.",
        apply: |s, v| integer(v).map(|sequence| s.first_sequence = sequence),
    },
];
