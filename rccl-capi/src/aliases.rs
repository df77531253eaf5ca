//! `pncclX` for each `ncclX`, so that a profiler can interpose the one and call the other.

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    ($target:ident) => {
        concat!("jmp ", stringify!($target), "@PLT")
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    ($target:ident) => {
        concat!("b ", stringify!($target))
    };
}

macro_rules! alias {
    ($alias:ident, $target:ident) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $alias() {
            std::arch::naked_asm!(jump!($target))
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/aliases.rs"));
