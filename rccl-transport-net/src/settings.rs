//! The user's choices, under the names that NCCL gives them.

/// Which network to take, and how to use it.
#[derive(Clone, Debug)]
pub struct Settings {
    /// `NCCL_NET`: `Socket`, `IB` or a plugin's name, in any case.
    pub network: Option<String>,
    /// `NCCL_NET_PLUGIN`: a comma list of files or suffixes, or `none`.
    pub plugins: Option<String>,
    /// `RCCL_SOCKETS_PER_LINK`: over how many TCP connections a large message is cut, up to
    /// [`Self::MAX_SOCKETS`]. A link takes the lesser number of its two ends.
    pub sockets: u8,
    /// The `NCCL_IB_` variables.
    pub verbs: VerbsSettings,
}

impl Settings {
    /// The most [`sockets`](Self::sockets).
    pub const MAX_SOCKETS: u8 = 16;
}

impl Default for Settings {
    fn default() -> Self {
        Self { network: None, plugins: None, sockets: 1, verbs: VerbsSettings::default() }
    }
}

/// How to use InfiniBand and RoCE.
#[derive(Clone, Debug)]
pub struct VerbsSettings {
    /// `NCCL_IB_DISABLE`.
    pub disabled: bool,
    /// `NCCL_IB_HCA`.
    pub ports: Option<String>,
    /// `NCCL_IB_GID_INDEX`.
    pub gid_index: Option<u8>,
    /// `NCCL_IB_TC`. Plugins are told it too.
    pub traffic_class: Option<u8>,
    /// `NCCL_IB_SL`, up to 15.
    pub service_level: u8,
    /// `NCCL_IB_TIMEOUT`, up to 31: a packet is sent again after 4.096 µs times 2 to this power.
    pub timeout: u8,
    /// `NCCL_IB_RETRY_CNT`, up to 7.
    pub retries: u8,
}

impl Default for VerbsSettings {
    fn default() -> Self {
        Self {
            disabled: false,
            ports: None,
            gid_index: None,
            traffic_class: None,
            service_level: 0,
            timeout: 20,
            retries: 7,
        }
    }
}
