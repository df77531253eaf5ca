//! The part of libibverbs' ABI that we use. A test holds it against `infiniband/verbs.h`.
//!
//! Of an object that the library allocates, only the first fields are given.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use libloading::Library;

macro_rules! structs {
    ($($name:ident = $c:literal $extent:ident { $($field:ident $(as $path:literal)?: $type:ty,)* })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub(super) struct $name { $(pub(super) $field: $type),* }

            // SAFETY: every field is an integer, a pointer or an optional function.
            unsafe impl bytemuck::Zeroable for $name {}
        )*

        /// C conditions that hold if the layouts are right. A field with a leading `_` is filler.
        #[cfg(test)]
        fn layouts() -> Vec<String> {
            let mut all = Vec::new();
            $(
                let relation = if stringify!($extent) == "whole" { "==" } else { ">=" };
                all.push(format!("sizeof(struct {}) {relation} {}", $c, size_of::<$name>()));
                $(
                    let field = [$($path,)? stringify!($field)][0];
                    let (offset, size) = (std::mem::offset_of!($name, $field), size_of::<$type>());
                    if !field.starts_with('_') {
                        all.push(format!("offsetof(struct {}, {field}) == {offset}", $c));
                        all.push(format!("sizeof(((struct {} *)0)->{field}) == {size}", $c));
                    }
                )*
            )*
            all
        }
    };
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub(super) const $name: $type = $value;)*

        #[cfg(test)]
        fn values() -> Vec<String> {
            vec![$(format!("IBV_{} == {}", stringify!($name), $name)),*]
        }
    };
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Api {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _library: Library,
        }

        impl Api {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: the library's initialisers are harmless, and the signatures are its own.
                unsafe {
                    let library = Library::new("libibverbs.so.1")?;
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* _library: library })
                }
            }
        }
    };
}

/// The library, which is opened at first use and never closed.
pub(super) fn api() -> Result<&'static Api, &'static str> {
    static API: LazyLock<Result<Api, String>> = LazyLock::new(|| {
        let api = Api::load().map_err(|error| {
            format!("libibverbs 34 or later cannot be loaded: {}", crate::error::root_cause(&error))
        })?;
        // Before Linux 5.12, a fork would otherwise move pages away from under the NIC.
        // SAFETY: it takes no argument.
        unsafe { (api.ibv_fork_init)() };
        Ok(api)
    });
    API.as_ref().map_err(String::as_str)
}

pub(super) type Pd = c_void;
pub(super) type Cq = c_void;
type Post<Request> = unsafe extern "C" fn(*mut Qp, *mut Request, *mut *mut Request) -> c_int;

functions! {
    ibv_fork_init() -> c_int;
    ibv_get_device_list(*mut c_int) -> *mut *mut Device;
    ibv_free_device_list(*mut *mut Device);
    ibv_open_device(*mut Device) -> *mut Context;
    ibv_close_device(*mut Context) -> c_int;
    ibv_query_port(*mut Context, u8, *mut PortAttr) -> c_int;
    _ibv_query_gid_ex(*mut Context, u32, u32, *mut GidEntry, u32, usize) -> c_int;
    ibv_alloc_pd(*mut Context) -> *mut Pd;
    ibv_dealloc_pd(*mut Pd) -> c_int;
    ibv_reg_mr_iova2(*mut Pd, *mut c_void, usize, u64, c_uint) -> *mut Mr;
    ibv_reg_dmabuf_mr(*mut Pd, u64, usize, u64, c_int, c_uint) -> *mut Mr;
    ibv_dereg_mr(*mut Mr) -> c_int;
    ibv_create_cq(*mut Context, c_int, *mut c_void, *mut c_void, c_int) -> *mut Cq;
    ibv_destroy_cq(*mut Cq) -> c_int;
    ibv_create_qp(*mut Pd, *mut QpInitAttr) -> *mut Qp;
    ibv_modify_qp(*mut Qp, *mut QpAttr, c_int) -> c_int;
    ibv_destroy_qp(*mut Qp) -> c_int;
    ibv_wc_status_str(u32) -> *const c_char;
}

constants! {
    TRANSPORT_IB: c_int = 0;
    PORT_ACTIVE: u32 = 4;
    LINK_LAYER_ETHERNET: u8 = 2;
    QPF_GRH_REQUIRED: u8 = 1;
    GID_TYPE_ROCE_V2: u32 = 2;
    ACCESS_LOCAL_WRITE: c_uint = 1;
    ACCESS_REMOTE_WRITE: c_uint = 1 << 1;
    ACCESS_REMOTE_READ: c_uint = 1 << 2;
    ACCESS_RELAXED_ORDERING: c_uint = 1 << 20;
    QPT_RC: u32 = 2;
    QPS_INIT: u32 = 1;
    QPS_RTR: u32 = 2;
    QPS_RTS: u32 = 3;
    QP_STATE: c_int = 1;
    QP_ACCESS_FLAGS: c_int = 1 << 3;
    QP_PKEY_INDEX: c_int = 1 << 4;
    QP_PORT: c_int = 1 << 5;
    QP_AV: c_int = 1 << 7;
    QP_PATH_MTU: c_int = 1 << 8;
    QP_TIMEOUT: c_int = 1 << 9;
    QP_RETRY_CNT: c_int = 1 << 10;
    QP_RNR_RETRY: c_int = 1 << 11;
    QP_RQ_PSN: c_int = 1 << 12;
    QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13;
    QP_MIN_RNR_TIMER: c_int = 1 << 15;
    QP_SQ_PSN: c_int = 1 << 16;
    QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17;
    QP_DEST_QPN: c_int = 1 << 20;
    WR_RDMA_WRITE: u32 = 0;
    WR_SEND: u32 = 2;
    WR_RDMA_READ: u32 = 4;
    WC_SUCCESS: u32 = 0;
    WC_RETRY_EXC_ERR: u32 = 12;
}

structs! {
    Device = "ibv_device" whole {
        _ops: [usize; 2],
        node_type: c_int,
        transport_type: c_int,
        name: [u8; 64],
        dev_name: [u8; 64],
        dev_path: [u8; 256],
        ibdev_path: [u8; 256],
    }
    Context = "ibv_context" start {
        _before_poll: [usize; 12],
        poll_cq as "ops.poll_cq": Option<unsafe extern "C" fn(*mut Cq, c_int, *mut Wc) -> c_int>,
        _before_post: [usize; 13],
        post_send as "ops.post_send": Option<Post<SendWr>>,
        post_recv as "ops.post_recv": Option<Post<RecvWr>>,
    }
    PortAttr = "ibv_port_attr" start {
        state: u32,
        max_mtu: u32,
        active_mtu: u32,
        gid_tbl_len: u32,
        _before_lid: [u16; 9],
        lid: u16,
        _before_width: [u8; 7],
        active_width: u8,
        active_speed: u8,
        phys_state: u8,
        link_layer: u8,
        flags: u8,
        port_cap_flags2: u16,
    }
    GidEntry = "ibv_gid_entry" whole {
        gid: [u64; 2],
        gid_index: u32,
        port_num: u32,
        gid_type: u32,
        ndev_ifindex: u32,
    }
    Mr = "ibv_mr" whole {
        _before_keys: [usize; 4],
        handle: u32,
        lkey: u32,
        rkey: u32,
    }
    Qp = "ibv_qp" start {
        _before_number: [usize; 6],
        handle: u32,
        qp_num: u32,
    }
    QpInitAttr = "ibv_qp_init_attr" whole {
        qp_context: *mut c_void,
        send_cq: *mut Cq,
        recv_cq: *mut Cq,
        srq: *mut c_void,
        max_send_wr as "cap.max_send_wr": u32,
        max_recv_wr as "cap.max_recv_wr": u32,
        max_send_sge as "cap.max_send_sge": u32,
        max_recv_sge as "cap.max_recv_sge": u32,
        max_inline_data as "cap.max_inline_data": u32,
        qp_type: u32,
        sq_sig_all: c_int,
    }
    GlobalRoute = "ibv_global_route" whole {
        dgid: [u64; 2],
        flow_label: u32,
        sgid_index: u8,
        hop_limit: u8,
        traffic_class: u8,
    }
    AhAttr = "ibv_ah_attr" whole {
        grh: GlobalRoute,
        dlid: u16,
        sl: u8,
        src_path_bits: u8,
        static_rate: u8,
        is_global: u8,
        port_num: u8,
    }
    QpAttr = "ibv_qp_attr" whole {
        qp_state: u32,
        cur_qp_state: u32,
        path_mtu: u32,
        path_mig_state: u32,
        qkey: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: c_uint,
        cap: [u32; 5],
        ah_attr: AhAttr,
        alt_ah_attr: AhAttr,
        pkey_index: u16,
        _before_reads: [u8; 4],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        _rest: [u8; 9],
    }
    Sge = "ibv_sge" whole {
        addr: u64,
        length: u32,
        lkey: u32,
    }
    SendWr = "ibv_send_wr" whole {
        wr_id: u64,
        next: *mut SendWr,
        sg_list: *mut Sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: c_uint,
        imm_data: u32,
        remote_addr as "wr.rdma.remote_addr": u64,
        rkey as "wr.rdma.rkey": u32,
        _rest: [u64; 9],
    }
    RecvWr = "ibv_recv_wr" whole {
        wr_id: u64,
        next: *mut RecvWr,
        sg_list: *mut Sge,
        num_sge: c_int,
    }
    Wc = "ibv_wc" whole {
        wr_id: u64,
        status: u32,
        opcode: u32,
        vendor_err: u32,
        byte_len: u32,
        _rest: [u32; 6],
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn layouts_and_constants_are_the_headers() {
        if !std::path::Path::new("/usr/include/infiniband/verbs.h").exists() {
            return eprintln!("not run: it needs libibverbs' header");
        }
        let conditions = super::layouts().into_iter().chain(super::values());
        let checks: String =
            conditions.map(|it| format!("_Static_assert({it}, \"{it}\");\n")).collect();
        let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&source, format!("#include <infiniband/verbs.h>\n{checks}")).unwrap();
        let output = Command::new("cc").arg("-fsyntax-only").arg(source.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
