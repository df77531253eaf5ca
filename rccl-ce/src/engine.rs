//! Puts calls on a stream.

use std::collections::HashMap;
use std::sync::Arc;

use rccl_device::gpu::{BatchedCopy, Current, Stream};
use rccl_device::loans::Loans;
use rccl_device::{Backend, Device, Gpu, Region, Result};
use rccl_plan::{Call, Collective, Signature};

use crate::batch::{self, BATCH_SIZE, Move};
use crate::board::{Board, Word};
use crate::{Facts, Monitor, Refusal, Route, gate};

/// The handles of the null, legacy and per-thread streams, on both runtimes.
const LAST_IMPLICIT_STREAM: usize = 2;

/// One rank's use of its GPU's copy engines.
pub struct Engine {
    facts: Facts,
    board: Board,
    /// The board, as the GPU has it.
    pinned: Region,
    monitor: Monitor,
    /// By collective and root.
    moves: HashMap<(Collective, usize), Vec<Move>>,
    calls: u32,
}

impl Engine {
    /// `board` is [`board_bytes`](crate::board_bytes) of zeroed host memory that the `ranks` share.
    /// They are at least two, and all have passed the [`gate`].
    pub fn new(
        gpu: &'static Gpu,
        facts: Facts,
        rank: usize,
        ranks: usize,
        board: Region,
    ) -> Result<Self> {
        let pinned = gpu.map_host(board.clone())?;
        let monitor = Monitor::new(board, rank, ranks);
        let board = Board { address: pinned.address(), rank, ranks };
        let [ready, complete] = [0, 1].map(|set| board.address(rank, Word::Flag { set, from: 0 }));
        tracing::info!(
            target: "INIT",
            "Init CE, rank {rank} baseUCSymReadyPtr {ready:#x}, baseUCSymComplPtr {complete:#x}, seq num 0"
        );
        Ok(Self { facts, board, pinned, monitor, moves: HashMap::new(), calls: 0 })
    }

    /// A handle that other threads can use.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// How to run `call`, unless a kernel has to.
    pub fn route<'a>(&self, call: &'a Call, loans: &Loans, captured: bool) -> Option<Route<'a>> {
        let Board { rank, ranks, .. } = self.board;
        if !batch::is_served(call.signature.collective) {
            return None;
        }
        let route = Route::new(call, rank, ranks, loans, captured);
        let overwrites =
            call.signature.collective == Collective::AlltoAll && call.output == call.input;
        if let Some(why) =
            gate(&self.facts, route.is_some()).err().or(overwrites.then_some(Refusal::InPlace))
        {
            tracing::info!(target: "TUNING", "{} runs as a kernel: {why}", call.signature);
            return None;
        }
        route
    }

    /// Enqueues the communicator's collective number `sequence`.
    ///
    /// # Safety
    /// `stream` is live and follows this engine's earlier calls. Until it has done this one, the
    /// call's buffers stay valid, and the engine and the route's window are not dropped.
    pub unsafe fn enqueue(
        &mut self,
        current: &Current,
        stream: Stream,
        route: Route<'_>,
        sequence: u64,
    ) -> Result<()> {
        let (board @ Board { rank, ranks, .. }, signature) = (self.board, route.call.signature);
        let Signature { collective, root, .. } = signature;
        let moves = self
            .moves
            .entry((collective, root))
            .or_insert_with(|| batch::lower(collective, rank, ranks, root));
        let copies = route.copies(moves, rank);
        let is_synchronised = batch::is_synchronised(collective, copies.len(), signature.bytes());
        let per_batch = if is_synchronised { BATCH_SIZE } else { usize::MAX };
        let barriers = copies.len().div_ceil(per_batch).max(1);
        self.calls = self.calls.wrapping_add(1);
        let opening =
            board.opening(&signature, route.stamp(barriers), [sequence as u32, self.calls]);

        // SAFETY: the caller's contract, and a graph keeps the board and the windows by itself.
        unsafe {
            let capture = current.capture(stream)?;
            // The runtimes take a batch only on an ordinary stream.
            let is_ordinary = capture.is_none() && stream.0 > LAST_IMPLICIT_STREAM;
            if let Some(capture) = capture {
                capture.retain(Arc::new((self.pinned.clone(), route.output)))?;
            }
            self.log(&signature, copies.len(), is_ordinary, is_synchronised);
            current.word_batch(&opening, stream)?;
            for (number, batch) in copies.chunks(per_batch).enumerate() {
                if number > 0 {
                    current.word_batch(&board.pause(number), stream)?;
                }
                match is_ordinary && self.facts.has_batched_copies {
                    true => current.copy_batch(batch, stream)?,
                    false => batch.iter().try_for_each(|&BatchedCopy { to, from, bytes }| {
                        current.copy(to, from, bytes, stream)
                    })?,
                }
            }
            current.word_batch(&board.closing(barriers), stream)
        }
    }

    /// RCCL's and NCCL's lines, which their tests look for.
    fn log(&self, signature: &Signature, copies: usize, is_ordinary: bool, is_synchronised: bool) {
        let (rank, is_batched) = (self.board.rank, is_ordinary && self.facts.has_batched_copies);
        let vendor = if self.facts.backend == Backend::Hip { "hip" } else { "cuda" };
        if rank == 0 {
            let (collective, bytes) = (signature.collective, signature.bytes());
            let call = if is_batched { "MemcpyBatchAsync" } else { "MemcpyAsync" };
            tracing::info!(target: "TUNING", "{collective:?} [Copy Engine]: {bytes} Bytes -> {vendor}{call}");
        }
        match (is_batched, is_synchronised) {
            _ if copies == 0 || !is_ordinary => {}
            (true, false) => tracing::info!(
                target: "COLL",
                "CE: rank {rank} -> Batch path without intraBatchSync ({vendor}MemcpyBatchAsync), numOps={copies}"
            ),
            (true, true) => tracing::info!(
                target: "COLL",
                "CE: rank {rank} -> Batch path with intraBatchSync ({vendor}MemcpyBatchAsync, intraBatchSync), \
                 numOps={copies}, batchSize={BATCH_SIZE}"
            ),
            (false, _) => tracing::info!(
                target: "COLL",
                "CE: rank {rank} -> No-Batch Single-Stream path (cudaMemcpyAsync), numOps={copies}"
            ),
        }
    }
}
