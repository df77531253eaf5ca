//! Work for a stream that takes no compute unit: batches of copies, and of writes and waits.

use std::ptr;

use super::api::{self, CopyAttributes, WordParameters, call};
use super::{Current, Stream};
use crate::{Error, Result};

/// The runtimes take fewer than 256.
const WORDS_PER_CALL: usize = 255;

/// One copy of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct BatchedCopy {
    pub to: usize,
    pub from: usize,
    pub bytes: usize,
}

/// What a stream does with an aligned 64-bit word that its GPU can address.
///
/// Nothing but the word ends a wait. Values stay below 2^63, where the vendors compare differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum WordOperation {
    /// Stores `value`, after all that the stream has written before.
    Write { address: usize, value: u64 },
    /// The same for the low half alone.
    WriteLow { address: usize, value: u32 },
    /// Holds the stream until the word is `value` or more.
    WaitAtLeast { address: usize, value: u64 },
    /// Holds the stream until the word is `value`.
    WaitEqual { address: usize, value: u64 },
}

impl WordOperation {
    fn parameters(&self) -> WordParameters {
        let (operation, flags, address, value) = match *self {
            Self::Write { address, value } => (api::WORD_WRITE, 0, address, value),
            Self::WriteLow { address, value } => (api::WORD_WRITE_LOW, 0, address, value.into()),
            Self::WaitAtLeast { address, value } => {
                (api::WORD_WAIT, api::WAIT_AT_LEAST, address, value)
            }
            Self::WaitEqual { address, value } => (api::WORD_WAIT, api::WAIT_EQUAL, address, value),
        };
        WordParameters { operation, address, value, flags, unused: [0; 2] }
    }
}

impl Current {
    /// Enqueues copies that have no order among themselves. The runtimes refuse this on the null
    /// stream and during a capture, where [`Self::copy`] serves.
    ///
    /// # Safety
    /// As for [`Self::copy`], and no copy writes what another reads or writes.
    pub unsafe fn copy_batch(&self, copies: &[BatchedCopy], stream: Stream) -> Result<()> {
        let vendor = self.gpu.vendor;
        let table = vendor.batches().copies.as_ref().ok_or_else(|| self.lacks("batched copies"))?;
        let copies = copies.iter().filter(|copy| copy.bytes > 0);
        let column = |field: fn(&BatchedCopy) -> usize| Vec::from_iter(copies.clone().map(field));
        let (to, from, bytes) = (column(|c| c.to), column(|c| c.from), column(|c| c.bytes));
        if bytes.is_empty() {
            return Ok(());
        }
        let (count, to, from, bytes) = (bytes.len(), to.as_ptr(), from.as_ptr(), bytes.as_ptr());
        let (source_order, flags) = (api::COPY_IN_STREAM_ORDER, api::COPY_BESIDE_COMPUTE);
        let all = CopyAttributes { source_order, hints: [0; 4], flags };
        // SAFETY: the caller's contract; the lists outlive the call, which reads them.
        unsafe {
            call!(
                vendor,
                table.submit,
                to,
                from,
                bytes,
                count,
                &all,
                &0,
                1,
                ptr::null_mut(),
                stream.0
            )
        }
    }

    /// Enqueues writes and waits, in order. A capture records them.
    ///
    /// # Safety
    /// `stream` is live, and the words stay valid until it has passed them.
    pub unsafe fn word_batch(&self, operations: &[WordOperation], stream: Stream) -> Result<()> {
        let vendor = self.gpu.vendor;
        let table = vendor.batches().words.as_ref();
        let table = table.ok_or_else(|| self.lacks("batched memory operations"))?;
        let parameters = Vec::from_iter(operations.iter().map(WordOperation::parameters));
        parameters.chunks(WORDS_PER_CALL).try_for_each(|some| {
            // SAFETY: the caller's contract; the list outlives the call, which reads it.
            unsafe { call!(vendor, table.submit, stream.0, some.len() as u32, some.as_ptr(), 0) }
        })
    }

    fn lacks(&self, symbol: &'static str) -> Error {
        Error::OldRuntime { backend: self.gpu.info.backend, symbol }
    }
}
