//! C's values as Rust's, each checked and named in its error.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::NonNull;
use std::slice;

use rccl::{Backend, DataType, Result};

use crate::boundary::invalid;

pub(crate) type ncclDataType_t = c_int;
pub(crate) type rcclBackend_t = c_int;

/// By their `rcclBackend_t`.
pub(crate) const BACKENDS: [Option<Backend>; 4] =
    [None, Some(Backend::Hip), Some(Backend::Cuda), Some(Backend::Host)];

#[inline]
pub(crate) fn present<T>(name: &str, pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| invalid!("{name} is NULL"))
}

#[inline]
pub(crate) fn natural(name: &str, value: c_int) -> Result<usize> {
    value.try_into().map_err(|_| invalid!("{name} is {value}, but must not be negative"))
}

/// The entry of `table` that the C enumerator `value` stands for.
#[inline]
pub(crate) fn enumerator<T: Copy>(name: &str, value: c_int, table: &[T]) -> Result<T> {
    let last = table.len() - 1;
    let entry = table.get(value as usize).copied();
    entry.ok_or_else(|| invalid!("{name} is {value}, but must be from 0 to {last}"))
}

#[inline]
pub(crate) fn data_type(datatype: ncclDataType_t) -> Result<DataType> {
    enumerator("datatype", datatype, &DataType::ALL)
}

/// # Safety
/// `first` is NULL or points at `len` elements, which nothing changes during `'a`.
pub(crate) unsafe fn array<'a, T>(name: &str, first: *const T, len: usize) -> Result<&'a [T]> {
    let first = present(name, NonNull::new(first.cast_mut()))?;
    // SAFETY: the caller's contract.
    Ok(unsafe { slice::from_raw_parts(first.as_ptr(), len) })
}

/// # Safety
/// `text` is NULL or a C string.
pub(crate) unsafe fn string(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's contract.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
