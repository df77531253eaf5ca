//! Safe types over the library, the GPU runtime and the operating system.

pub(crate) mod abi;
mod census;
mod comm;
mod device;
mod gpu;
mod handle;
mod log;
mod memory;
pub(crate) mod process;
pub(crate) mod registration;
mod strangers;

pub(crate) use self::abi::UniqueId;
pub(crate) use self::census::Census;
pub(crate) use self::comm::{Comm, RedOp, group, last_error};
pub(crate) use self::device::{Backend, Device, Graph, Stream};
pub(crate) use self::handle::{Handle, Place, abort_in_time};
pub(crate) use self::log::Log;
pub(crate) use self::memory::{Buffer, Heap, Memory};
pub(crate) use self::registration::{Registration, Window};
pub(crate) use self::strangers::Strangers;

/// Declares C functions that `$find` looks up at their first call, from their own name and from
/// any others given after `=`.
macro_rules! dynamic {
    ($find:path; $(
        fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty $(= $($other:literal)|+)?;
    )*) => {$(
        #[allow(non_snake_case, clippy::too_many_arguments)]
        pub(crate) unsafe fn $name($($arg: $type),*) -> $result {
            type Function = unsafe extern "C" fn($($type),*) -> $result;
            static FUNCTION: std::sync::LazyLock<Function> = std::sync::LazyLock::new(|| {
                let (library, name) = $find(stringify!($name) $($(, $other)+)?);
                // SAFETY: the signature is the one in the C header; the library is never closed.
                *unsafe { library.get(name) }.unwrap_or_else(|error| panic!("{name}: {error:?}"))
            });
            // SAFETY: the caller keeps the C function's contract.
            unsafe { FUNCTION($($arg),*) }
        }
    )*};
}
use dynamic;
