//! Takes a plugin's `printf`-style messages into our log, and its warnings into our errors.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_ulong};

use super::ffi::Status;

thread_local! {
    static LAST_WARNING: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Makes a call of the plugin's, and puts a failure in words.
pub(super) fn call(name: &str, function: impl FnOnce() -> Status) -> Result<(), String> {
    _ = LAST_WARNING.try_with(RefCell::take);
    match function() {
        0 => Ok(()),
        status => Err(match LAST_WARNING.try_with(RefCell::take) {
            Ok(Some(warning)) => format!("{name} failed with error {status}: {warning}"),
            _ => format!("{name} failed with error {status}"),
        }),
    }
}

/// Stable Rust cannot define a variadic function. On Linux, x86-64 and AArch64 pass variadic
/// arguments as they do fixed ones, so this takes more than any message has, and hands them all on.
macro_rules! logger {
    ($($word:ident)*; $($float:ident)*) => {
        pub(super) type Logger = unsafe extern "C" fn(
            c_int, c_ulong, *const c_char, c_int, *const c_char, $($word: usize,)* $($float: f64,)*
        );

        pub(super) unsafe extern "C" fn logger(
            level: c_int,
            subsystems: c_ulong,
            _file: *const c_char,
            _line: c_int,
            format: *const c_char,
            $($word: usize,)*
            $($float: f64,)*
        ) {
            // SAFETY: the plugin passes a format.
            let raw = unsafe { CStr::from_ptr(format) };
            let wanted = raw.to_bytes().iter().filter(|byte| b"%*".contains(byte)).count();
            if wanted > [$($word),*].len() {
                return emit(level, subsystems, raw);
            }
            let mut text = [0_u8; 1024];
            // SAFETY: the format's arguments are among these, where `snprintf` looks for them.
            unsafe { libc::snprintf(text.as_mut_ptr().cast(), text.len(), format, $($word,)* $($float),*) };
            emit(level, subsystems, CStr::from_bytes_until_nul(&text).unwrap_or(raw));
        }
    };
}
logger!(a b c d e f g h i j k l m n o p q r s t; f0 f1 f2 f3 f4 f5 f6 f7);

fn emit(level: c_int, subsystems: c_ulong, text: &CStr) {
    let text = text.to_string_lossy();
    let text = text.trim_end();
    // 3 is NCCL's INFO and RCCL's WARN. A warning is addressed to all subsystems.
    if level < 3 || (level == 3 && subsystems as u32 == u32::MAX) {
        tracing::warn!(target: "NET", "{text}");
        _ = LAST_WARNING.try_with(|last| last.replace(Some(text.to_owned())));
    } else if level < 5 {
        tracing::info!(target: "NET", "{text}");
    } else {
        tracing::trace!(target: "NET", "{text}");
    }
}
