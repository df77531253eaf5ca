//! The reading, reducing and writing that a round comes down to.

use rccl_kernels::host::{LINE, Reducer, copy, copy_for_peer, copy_streaming, finish_streaming};
use rccl_plan::Op;

/// Work that makes several passes does so on pieces that stay in the first-level cache.
const PIECE: usize = 4 << 10;

#[repr(align(64))]
struct Piece([u8; PIECE]);

/// How a result reaches its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Store {
    Plain,
    ForPeer,
    /// Nobody may touch the target before [`finish_streaming`].
    Streaming,
}

impl Store {
    /// # Safety
    /// Both ranges are valid, and either the same or disjoint.
    #[inline]
    pub(crate) unsafe fn copy(self, from: usize, to: usize, bytes: usize) {
        let (source, target) = (from as *const u8, to as *mut u8);
        // SAFETY: the caller's contract.
        unsafe {
            match self {
                _ if from == to => {}
                Self::Plain => copy(source, target, bytes),
                Self::ForPeer => copy_for_peer(source, target, bytes),
                Self::Streaming => copy_streaming(source, target, bytes),
            }
        }
    }

    /// Copies, and leaves the target ready for anyone to touch.
    ///
    /// # Safety
    /// As for [`Self::copy`].
    #[inline]
    pub(crate) unsafe fn copy_and_finish(self, from: usize, to: usize, bytes: usize) {
        // SAFETY: the caller's contract.
        unsafe { self.copy(from, to, bytes) };
        if self == Self::Streaming {
            finish_streaming();
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) address: usize,
    pub(crate) store: Store,
    /// From here to what is added to the result.
    pub(crate) to_bias: Option<usize>,
}

/// A step, with the addresses of one tile.
#[derive(Default)]
pub(crate) struct Task {
    /// None for a copy.
    pub(crate) fold: Option<Op>,
    /// What is left to do, in bytes of elements.
    pub(crate) bytes: usize,
    /// How many times longer than that the sources are, and the result.
    pub(crate) widenings: (usize, usize),
    pub(crate) sources: Vec<usize>,
    /// One for each source, in a pre-multiplied sum.
    pub(crate) scalars: Vec<u64>,
    pub(crate) targets: Vec<Target>,
    /// A tile for each source that only the kernel can read.
    pub(crate) fetched: Vec<u8>,
}

impl Task {
    fn streamed(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(|target| target.store == Store::Streaming)
    }

    /// A piece ends where a streamed line does: a line written in two parts is first read from memory.
    fn next_length(&self, most: usize, element: usize) -> usize {
        if self.bytes <= most {
            return self.bytes;
        }
        let past_line = self.streamed().map(|target| target.address % LINE).max().unwrap_or(0);
        most - ((past_line / self.widenings.1) & !(element - 1))
    }

    /// Does the next `most` bytes at most.
    ///
    /// # Safety
    /// As for [`Tasks::run`].
    unsafe fn advance(&mut self, most: usize, reducer: Reducer<'_>, spare: &mut Piece) {
        let Some((first, rest)) = self.targets.split_first() else { return self.bytes = 0 };
        let reducer = Reducer { scalars: &self.scalars, ..reducer };
        // A reduction goes straight to its first target, unless that takes more than a plain store.
        let straight = first.store == Store::Plain && first.to_bias.is_none();
        let one_pass = self.fold.is_none() || (straight && rest.is_empty());
        let most = if one_pass { most } else { most.min(PIECE / self.widenings.1) };
        let length = self.next_length(most, reducer.datatype.size());
        let (read, written) = (length * self.widenings.0, length * self.widenings.1);
        let result = match self.fold {
            None => self.sources[0],
            Some(_) if straight => first.address,
            Some(_) => spare.0.as_mut_ptr() as usize,
        };
        // SAFETY: pieces of the task's own places. A bias has the output's length.
        unsafe {
            match self.fold {
                None => {}
                Some(Op::Copy | Op::Reduce) => reducer.reduce(&self.sources, result, length),
                Some(Op::Partial) => reducer.partial(&self.sources, result, length),
                Some(Op::Merge) => reducer.merge(&self.sources, result, length),
                Some(Op::Finish) => reducer.finish(&self.sources, result, length),
            }
            for &Target { address, store, to_bias } in &self.targets {
                match to_bias.map(|distance| address.wrapping_add(distance)) {
                    Some(bias) => reducer.unscaled().reduce(&[result, bias], address, written),
                    None => store.copy(result, address, written),
                }
            }
        }
        self.sources.iter_mut().for_each(|source| *source += read);
        self.targets.iter_mut().for_each(|target| target.address += written);
        self.bytes -= length;
    }
}

/// The tasks of a round. It keeps the memory that it has once needed.
pub(crate) struct Tasks {
    list: Vec<Task>,
    used: usize,
    spare: Box<Piece>,
}

impl Tasks {
    pub(crate) fn new() -> Self {
        Self { list: Vec::new(), used: 0, spare: Box::new(Piece([0; PIECE])) }
    }

    pub(crate) fn clear(&mut self) {
        self.used = 0;
    }

    /// Adds a task with nothing to do, for the caller to fill in.
    pub(crate) fn add(&mut self) -> &mut Task {
        if self.used == self.list.len() {
            self.list.push(Task::default());
        }
        let task = &mut self.list[self.used];
        self.used += 1;
        task.bytes = 0;
        task.sources.clear();
        task.scalars.clear();
        task.targets.clear();
        task
    }

    /// If any of them goes to memory they take short turns, so that those which stay in the cache
    /// run while its stores drain.
    ///
    /// # Safety
    /// Their sources and targets are valid, and none changes what another uses. In place, a target
    /// is a source exactly.
    pub(crate) unsafe fn run(&mut self, reducer: Reducer<'_>) {
        let tasks = &mut self.list[..self.used];
        let streams = tasks.iter().flat_map(Task::streamed).next().is_some();
        let is_one_stream = matches!(tasks, [only] if only.targets.len() == 1);
        let turn = if streams && !is_one_stream { PIECE } else { usize::MAX };
        while tasks.iter().any(|task| task.bytes > 0) {
            for task in tasks.iter_mut().filter(|task| task.bytes > 0) {
                // SAFETY: the caller's contract.
                unsafe { task.advance(turn, reducer, &mut self.spare) };
            }
        }
        if streams {
            finish_streaming();
        }
    }
}
