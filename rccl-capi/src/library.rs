//! Versions, messages and the log.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::LazyLock;

use crate::boundary::{LAST_ERROR, enter, ncclResult_t, read_log_settings};
use crate::convert::present;
use crate::handle::ncclComm_t;

/// The version of NCCL whose behaviour the library provides, coded as by NCCL_VERSION.
#[unsafe(no_mangle)]
extern "C" fn ncclGetVersion(version: Option<&mut c_int>) -> ncclResult_t {
    let [major, minor, patch] = rccl::NCCL_VERSION.map(|part| part as c_int);
    enter("ncclGetVersion", || {
        present("version", version).map(|place| *place = major * 10000 + minor * 100 + patch)
    })
}

/// This library's own name and version. An extension: RCCL and NCCL lack the symbol.
#[unsafe(no_mangle)]
extern "C" fn rcclImplementation() -> *const c_char {
    static NAME: LazyLock<CString> =
        LazyLock::new(|| CString::new(rccl::IMPLEMENTATION).unwrap_or_default());
    NAME.as_ptr()
}

/// What a code means in general. ncclGetLastError says more.
#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(result: ncclResult_t) -> *const c_char {
    const TEXTS: [&CStr; 9] = [
        c"no error",
        c"unhandled cuda error (ncclGetLastError has the details)",
        c"unhandled system error (ncclGetLastError has the details)",
        c"internal error (ncclGetLastError has the details)",
        c"invalid argument (ncclGetLastError has the details)",
        c"invalid usage (ncclGetLastError has the details)",
        c"remote process exited or there was a network error",
        c"NCCL operation in progress",
        c"timeout",
    ];
    TEXTS.get(result as usize).unwrap_or(&c"unknown result code").as_ptr()
}

/// The process's last error, with its rank, cause and remedy, or "". `comm` is not used.
#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(comm: ncclComm_t) -> *const c_char {
    _ = comm;
    LAST_ERROR.latest()
}

/// Reads the NCCL_DEBUG variables again, as every init does.
#[unsafe(no_mangle)]
extern "C" fn ncclResetDebugInit() {
    enter("ncclResetDebugInit", || {
        read_log_settings();
        Ok(())
    });
}

/// cbindgen:ignore
#[unsafe(no_mangle)]
extern "C" fn ncclResetDebugInitInternal() {
    ncclResetDebugInit();
}
