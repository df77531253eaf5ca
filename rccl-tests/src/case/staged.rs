//! Runs cases: fill the buffers, make the call, compare.

use std::ffi::c_int;
use std::ptr;

use super::Call::*;
use super::Case;
use crate::harness::Rank;
use crate::reference::{Image, Op, Pattern, Values};
use crate::system::abi::{self, Code, Ptr, Versioned};
use crate::system::{Buffer, Comm, Heap, Memory, RedOp, Stream, group};

/// Runs each case and compares every byte. Small cases go out back to back, with no wait between.
pub(crate) fn check(rank: &Rank, comm: &Comm, cases: impl IntoIterator<Item = Case>) {
    let mut cases = cases.into_iter().peekable();
    while cases.peek().is_some() {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < 16 && bytes < 1 << 20 {
            let Some(case) = cases.next() else { break };
            bytes += case.count * case.dtype.size() * case.call.blocks(comm.size);
            batch.push(Staged::new(rank, comm, case));
        }
        batch.iter_mut().for_each(|staged| staged.issue(rank.stream()));
        if let [first, .., last] = &batch[..] {
            rank.announce(format_args!("the wait for [{}] to [{}]", first.case, last.case));
        }
        rank.stream().wait();
        batch.iter().for_each(Staged::verify);
    }
    comm.async_error().expect("the communicator's state");
}

/// Runs a case that may fail. What is reported as a success must be right.
pub(crate) fn attempt(rank: &Rank, comm: &Comm, case: Case) -> Result<(), Code> {
    let mut staged = Staged::new(rank, comm, case);
    let issued = staged.try_issue(rank.stream());
    staged.conclude(issued, rank.stream())
}

/// A buffer, with what it must hold after the call.
struct Watched {
    name: &'static str,
    buffer: Buffer,
    after: Image,
}

/// A case whose buffers are ready.
pub(crate) struct Staged<'a> {
    rank: &'a Rank,
    comm: &'a Comm,
    case: Case,
    /// The output comes first. In place it holds the input too.
    buffers: Vec<Watched>,
    send: Ptr,
    recv: Ptr,
    premul: Option<RedOp<'a>>,
}

impl<'a> Staged<'a> {
    /// Stages the seeded data of the communicator's next round.
    pub(crate) fn new(rank: &'a Rank, comm: &'a Comm, case: Case) -> Self {
        Self::on(&rank.heap, rank, comm, case)
    }

    /// The same in another device's memory.
    pub(crate) fn on(heap: &Heap, rank: &'a Rank, comm: &'a Comm, case: Case) -> Self {
        Self::stage(heap, rank, comm, case, &seeded(comm, case))
    }

    /// Stages the test's own data.
    pub(crate) fn with(rank: &'a Rank, comm: &'a Comm, case: Case, values: &Values) -> Self {
        Self::stage(&rank.heap, rank, comm, case, values)
    }

    fn stage(heap: &Heap, rank: &'a Rank, comm: &'a Comm, case: Case, values: &Values) -> Self {
        let allocate = |(name, _, after): &(&'static str, Image, Image)| {
            let (memory, offset) = match *name {
                "output" => (case.memory[1], case.offsets[1]),
                "scalar" => (Memory::Plain, 0),
                _ => (case.memory[0], case.offsets[0]),
            };
            let buffer = heap.buffer(memory, case.dtype, after.count, offset);
            Watched { name, buffer, after: after.clone() }
        };
        let buffers: Vec<_> = contents(case, comm.rank, values).iter().map(allocate).collect();

        let (send, recv) = if case.in_place {
            let (send, recv) = case.in_place_starts(comm.rank);
            (buffers[0].buffer.at(send), buffers[0].buffer.at(recv))
        } else {
            // A buffer that the call doesn't need is now NULL, now watched for stray writes.
            let null_allowed =
                !case.passes_unused && (case.count + case.root + comm.rank).is_multiple_of(2);
            let pointer = |watched: &Watched| match null_allowed && watched.after.is_all_poison() {
                true => ptr::null_mut(),
                false => watched.buffer.at(0),
            };
            (pointer(&buffers[1]), pointer(&buffers[0]))
        };
        let mut staged = Self { rank, comm, case, buffers, send, recv, premul: None };
        // A scalar on the device gets its value only after the operator exists.
        staged.premul = match case.op {
            Op::HostPreMul => Some(RedOp::with_host_scalar(comm, case.dtype, values.scalar)),
            Op::DevicePreMul => Some(RedOp::with_device_scalar(comm, staged.buffer("scalar"))),
            _ => None,
        };
        staged.load(values);
        staged
    }

    /// Refills the same buffers with the next round's data, for a graph to replay.
    pub(crate) fn reload(&mut self) {
        self.load(&seeded(self.comm, self.case));
    }

    fn load(&mut self, values: &Values) {
        let contents = contents(self.case, self.comm.rank, values);
        for (watched, (_, before, after)) in self.buffers.iter_mut().zip(contents) {
            watched.buffer.write(&before);
            watched.after = after;
        }
    }

    /// The buffer called "output", "input", "bias" or "scalar".
    pub(crate) fn buffer(&self, name: &str) -> &Buffer {
        &self.buffers.iter().find(|watched| watched.name == name).expect(name).buffer
    }

    /// Makes the call, once, and destroys its operator straight away.
    pub(crate) fn issue(&mut self, stream: &Stream) {
        self.try_issue(stream).expect(format_args!("rank {}: {}", self.comm.rank, self.case));
    }

    pub(crate) fn try_issue(&mut self, stream: &Stream) -> Code {
        self.rank.announce(self.case);
        let code = self.call(stream);
        self.premul = None;
        code
    }

    /// Makes the call in its `...Config` form.
    pub(crate) fn try_issue_with(&self, config: &Versioned, on: &Stream) -> Code {
        let Self { send, recv, case: Case { count, .. }, .. } = *self;
        let (dtype, root) = (self.case.dtype as c_int, self.case.root as c_int);
        let op = self.case.op.code().expect("a built-in operator");
        let (comm, on) = (self.comm.raw(), on.raw());
        self.rank.announce(self.case);
        // SAFETY: as in `call`.
        unsafe {
            use abi::*;
            match self.case.call {
                AllReduce => ncclAllReduceConfig(send, recv, count, dtype, op, comm, on, config),
                Reduce => ncclReduceConfig(send, recv, count, dtype, op, root, comm, on, config),
                ReduceScatter => {
                    ncclReduceScatterConfig(send, recv, count, dtype, op, comm, on, config)
                }
                Broadcast => ncclBroadcastConfig(send, recv, count, dtype, root, comm, on, config),
                AllGather => ncclAllGatherConfig(send, recv, count, dtype, comm, on, config),
                Gather => ncclGatherConfig(send, recv, count, dtype, root, comm, on, config),
                Scatter => ncclScatterConfig(send, recv, count, dtype, root, comm, on, config),
                AlltoAll => ncclAlltoAllConfig(send, recv, count, dtype, comm, on, config),
                call => panic!("{call:?} has no such form"),
            }
        }
    }

    fn call(&self, on: &Stream) -> Code {
        let Self { send, recv, case: Case { count, .. }, .. } = *self;
        let (rank, size) = (self.comm.rank, self.comm.size);
        let (dtype, root) = (self.case.dtype as c_int, self.case.root as c_int);
        let op = self.case.op.code().or(self.premul.as_ref().map(|op| op.code));
        let (op, comm, stream) = (op.expect("a case is issued once"), self.comm.raw(), on.raw());
        // SAFETY: the handles are live, and the buffers have the sizes that `Case::images` gives
        // for this call. They live until the test has waited for the stream and verified them.
        unsafe {
            match self.case.call {
                AllReduce => abi::ncclAllReduce(send, recv, count, dtype, op, comm, stream),
                AllReduceWithBias => {
                    let bias = self.buffer("bias").at(0);
                    abi::ncclAllReduceWithBias(send, recv, count, dtype, op, comm, stream, bias)
                }
                Reduce => abi::ncclReduce(send, recv, count, dtype, op, root, comm, stream),
                ReduceScatter => abi::ncclReduceScatter(send, recv, count, dtype, op, comm, stream),
                Broadcast => abi::ncclBroadcast(send, recv, count, dtype, root, comm, stream),
                Bcast => abi::ncclBcast(recv, count, dtype, root, comm, stream),
                AllGather => abi::ncclAllGather(send, recv, count, dtype, comm, stream),
                Gather => abi::ncclGather(send, recv, count, dtype, root, comm, stream),
                Scatter => abi::ncclScatter(send, recv, count, dtype, root, comm, stream),
                AlltoAll => abi::ncclAlltoAll(send, recv, count, dtype, comm, stream),
                AllToAll => abi::ncclAllToAll(send, recv, count, dtype, comm, stream),
                AlltoAllv | AllToAllv => {
                    let old = self.case.call == AllToAllv;
                    let call = if old { abi::ncclAllToAllv } else { abi::ncclAlltoAllv };
                    // The arrays are freed on return, even inside a group.
                    let (sent, received) = self.case.blocks(rank, size);
                    let [a, b, c, d] =
                        [&sent.counts, &sent.starts, &received.counts, &received.starts]
                            .map(|array| array.as_ptr());
                    call(send, a, b, recv, c, d, dtype, comm, stream)
                }
                SendRecv => group(|| {
                    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
                    // The group's end repeats the first error.
                    _ = abi::ncclSend(send, count, dtype, next as _, comm, stream);
                    _ = abi::ncclRecv(recv, count, dtype, previous as _, comm, stream);
                }),
            }
        }
    }

    /// Checks the output, and that nothing else has changed. The stream must have been waited for.
    pub(crate) fn verify(&self) {
        verify(self.comm.rank, self.case, &self.buffers);
    }

    /// Waits for a call that returned `issued` and may fail. After a failure its output is
    /// undefined, but nothing else may have changed.
    pub(crate) fn conclude(&self, issued: Code, stream: &Stream) -> Result<(), Code> {
        let mut outcome = issued.ok().and(stream.try_wait().ok());
        if stream.device().is_gpu() {
            outcome = outcome.and_then(|()| self.comm.handle().state().ok());
        }
        if outcome.is_ok() {
            self.verify();
        } else {
            let name = format_args!("rank {}: failed {}: output", self.comm.rank, self.case);
            self.buffers[0].buffer.expect_guards(name);
            verify(self.comm.rank, self.case, &self.buffers[1..]);
        }
        outcome
    }

    /// Keeps the buffers beyond the communicator's life, in a closure that verifies them.
    pub(crate) fn into_outcome(self) -> impl Fn() + use<> {
        let (rank, case, buffers) = (self.comm.rank, self.case, self.buffers);
        move || verify(rank, case, &buffers)
    }

    /// Issues it on the rank's stream, waits and verifies.
    pub(crate) fn run(&mut self) {
        self.issue(self.rank.stream());
        self.rank.stream().wait();
        self.verify();
    }
}

fn verify(rank: usize, case: Case, buffers: &[Watched]) {
    for Watched { name, buffer, after } in buffers {
        buffer.expect(after, format_args!("rank {rank}: {case}: {name}"));
    }
}

fn seeded(comm: &Comm, case: Case) -> Values {
    Values::seeded(case.dtype, case.op, comm.rank, &comm.nodes, comm.next_round())
}

/// Each buffer's name, with what it holds before the call and after.
fn contents(case: Case, rank: usize, values: &Values) -> Vec<(&'static str, Image, Image)> {
    let unchanged = |name, image: Image| (name, image.clone(), image);
    let (input, output) = case.images(rank, values);
    let mut contents = if case.in_place {
        let (send, recv) = case.in_place_starts(rank);
        let count = (send + input.count).max(recv + output.count);
        let before = Image::poison(case.dtype, count).overlay(send, &input);
        vec![("output", before.clone(), before.overlay(recv, &output))]
    } else {
        vec![("output", Image::poison(case.dtype, output.count), output), unchanged("input", input)]
    };
    if case.call == AllReduceWithBias {
        contents.push(unchanged("bias", values.bias.take(case.count)));
    }
    if case.op == Op::DevicePreMul {
        contents.push(unchanged("scalar", Pattern::new(case.dtype, [values.scalar]).take(1)));
    }
    contents
}
