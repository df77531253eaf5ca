//! One rank's buffers, and the loops that time and check a case on them.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use rccl::raw::{self, Call, Direction, Queue, Reduction, Scalar, Transfer};
use rccl::{Buffer, Collectives, Communicator, Device, Element, Op, Stream};

use super::case::Case;
use super::data::{Data, Reach};
use super::options::Args;
use super::registration::Memory;
use super::table::{Row, Timing};

/// Of each call's buffers, before `--offset`.
const ALIGNMENT: usize = 256;
const POISON: u8 = 0xff;

pub(super) struct Bench<'a> {
    comm: &'a Communicator,
    args: &'a Args,
    /// `None` on the host, whose null stream needs no second thread.
    stream: Option<Stream>,
    inputs: Memory<'a>,
    /// Also the one buffer of an in-place call.
    outputs: Memory<'a>,
    seed: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    OutOfPlace,
    InPlace,
    /// Out of place, and with no group round the calls.
    Ungrouped,
}

/// The bytes that one call of an iteration works on.
struct Slot {
    input: Range<usize>,
    output: Range<usize>,
}

impl<'a> Bench<'a> {
    pub(super) fn new(comm: &'a Communicator, args: &'a Args, cases: &[Case]) -> Result<Self> {
        let device = comm.device();
        let widest = cases.iter().map(|case| stride(case, args)).max().unwrap_or(0);
        let bytes = widest * usize::from(args.agg_iters);
        let allocate = || Memory::new(comm, bytes, args.register);
        let stream = (device != Device::HOST).then(|| Stream::new(device)).transpose()?;
        Ok(Self { comm, args, stream, inputs: allocate()?, outputs: allocate()?, seed: 0 })
    }

    pub(super) fn measure(&mut self, case: &Case) -> Result<Row> {
        let is_group = self.args.agg_iters > 1;
        let mut measure = |form| -> Result<Timing> {
            let wrong = self.check(case, form)?;
            Ok(Timing::new(case, self.time(case, form)?, wrong))
        };
        let out_of_place = measure(Form::OutOfPlace)?;
        let in_place = case.in_place(0).map(|_| measure(Form::InPlace)).transpose()?;
        let ungrouped = is_group.then(|| measure(Form::Ungrouped)).transpose()?;
        Ok(Row::new(case, out_of_place, in_place, ungrouped))
    }

    /// Makes a blocking call on a few values of the host.
    pub(super) fn exchange<T: Element>(
        &self,
        own: &[T],
        results: usize,
        call: impl FnOnce(&Buffer<T>, &mut Buffer<T>) -> rccl::Result<()>,
    ) -> Result<Vec<T>> {
        let device = self.comm.device();
        let mut output = Buffer::zeroed(device, results)?;
        call(&Buffer::from_slice(device, own)?, &mut output)?;
        Ok(output.to_vec()?)
    }

    fn combine<T: Element>(&self, own: T, op: Op<T>) -> Result<T> {
        Ok(self.exchange(&[own], 1, |own, all| self.comm.all_reduce(own, all, op))?[0])
    }

    /// The slowest rank's seconds for one call.
    fn time(&mut self, case: &Case, form: Form) -> Result<f64> {
        let Args { iters, warmup_iters, graph, agg_iters, .. } = *self.args;
        let mut work = self.work(case, form);
        let (comm, stream) = (self.comm, &mut self.stream);
        let mut token = Buffer::<u8>::zeroed(comm.device(), 1)?;
        let mut timed = |run: &mut dyn FnMut() -> rccl::Result<()>| -> Result<f64> {
            comm.all_reduce_in_place(&mut token, Op::Max)?;
            let start = Instant::now();
            run()?;
            Ok(start.elapsed().as_secs_f64())
        };
        work.run(stream.as_ref(), warmup_iters)?;
        let seconds = match stream {
            Some(stream) if graph > 0 => {
                let graph = work.capture(stream, iters.get())?;
                replay(&graph, stream, 1)?;
                timed(&mut || replay(&graph, stream, self.args.graph))? / self.args.graph as f64
            }
            _ => timed(&mut || work.run(stream.as_ref(), iters.get()))?,
        };
        self.combine(seconds / iters.get() as f64 / f64::from(agg_iters), Op::Max)
    }

    /// The wrong elements of all ranks, unless nothing is to be checked.
    fn check(&mut self, case: &Case, form: Form) -> Result<Option<u64>> {
        let (rank, fp8) = (self.comm.rank(), self.comm.device().fp8_format());
        let uses_network = self.comm.report()?.transport.ends_with("NET");
        let reach = if uses_network { Reach::Network } else { Reach::Node };
        let (mut work, mut wrong) = (self.work(case, form), 0);
        // Even an unchecked run starts from this data, since zeros can be faster.
        for _ in 0..self.args.check.max(1) {
            let slots = Vec::from_iter(self.slots(case, form).zip(self.seed..));
            self.seed += slots.len() as u64;
            for (Slot { input, output }, seed) in &slots {
                self.outputs
                    .buffer
                    .slice_mut(output.clone())
                    .copy_from(&vec![POISON; output.len()])?;
                let elements = input.len() / case.datatype.size();
                let memory =
                    if form == Form::InPlace { &mut self.outputs } else { &mut self.inputs };
                let data = Data { case, fp8, seed: *seed };
                memory.buffer.slice_mut(input.clone()).copy_from(&data.input(rank, elements))?;
            }
            if self.args.check == 0 {
                return Ok(None);
            }
            match &mut self.stream {
                Some(stream) if self.args.graph > 0 => {
                    replay(&work.capture(stream, 1)?, stream, 1)?
                }
                stream => work.run(stream.as_ref(), 1)?,
            }
            for (Slot { output, .. }, seed) in slots {
                let mut found = vec![0; output.len()];
                self.outputs.buffer.slice(output).copy_to(&mut found)?;
                wrong += Data { case, fp8, seed }.wrong(rank, &found, reach) as u64;
            }
        }
        self.combine(wrong, Op::Sum).map(Some)
    }

    fn slots(&self, case: &Case, form: Form) -> impl Iterator<Item = Slot> + use<> {
        let (rank, block, stride) = (self.comm.rank(), case.block_bytes(), stride(case, self.args));
        let (inputs, outputs) = case.blocks(rank);
        let (input, output) =
            case.in_place(rank).filter(|_| form == Form::InPlace).unwrap_or((0, 0));
        let offset = usize::from(self.args.offset) * case.datatype.size();
        (0..usize::from(self.args.agg_iters)).map(move |index| {
            let [input, output] = [input, output].map(|start| index * stride + offset + start);
            Slot { input: input..input + inputs * block, output: output..output + outputs * block }
        })
    }

    fn work(&self, case: &Case, form: Form) -> Work<'a> {
        let inputs = if form == Form::InPlace { &self.outputs } else { &self.inputs };
        let (rank, Case { count, datatype, ranks, .. }) = (self.comm.rank(), *case);
        let step = |slot: Slot| {
            let input = inputs.buffer.address() + slot.input.start;
            let output = self.outputs.buffer.address() + slot.output.start;
            let Some(collective) = case.operation.collective() else {
                let end = |direction, peer, address| Transfer {
                    direction,
                    peer,
                    address,
                    count,
                    datatype,
                };
                return Step::Shift([
                    end(Direction::Send, (rank + 1) % ranks, input),
                    end(Direction::Receive, (rank + ranks - 1) % ranks, output),
                ]);
            };
            let call = Call::new(collective, input, output, count, datatype).root(case.root);
            Step::Call(match case.reduction {
                Reduction::PreMulSum => {
                    let data = Data { case, fp8: self.comm.device().fp8_format(), seed: 0 };
                    call.scaled(Scalar::Value(data.factor()))
                }
                reduction => call.reduction(reduction),
            })
        };
        let steps = Vec::from_iter(self.slots(case, form).map(step));
        let per_group = if form == Form::Ungrouped { 1 } else { steps.len() };
        Work { comm: self.comm, steps, per_group, group: raw::Group::new() }
    }
}

fn stride(case: &Case, args: &Args) -> usize {
    (case.size() + usize::from(args.offset) * case.datatype.size()).next_multiple_of(ALIGNMENT)
}

/// One iteration's calls. Their addresses lie in the buffers of a [`Bench`], which leaves those
/// alone until the calls have finished.
struct Work<'a> {
    comm: &'a Communicator,
    steps: Vec<Step>,
    per_group: usize,
    group: raw::Group,
}

enum Step {
    Call(Call),
    Shift([Transfer; 2]),
}

impl Work<'_> {
    fn run(&mut self, stream: Option<&Stream>, iterations: usize) -> rccl::Result<()> {
        let enqueued = self.enqueue(stream.map_or(Queue::NULL, Queue::Own), iterations);
        stream.map_or(Ok(()), Stream::synchronize).and(enqueued)
    }

    fn capture(&mut self, stream: &mut Stream, iterations: usize) -> rccl::Result<rccl::Graph> {
        stream.capture(|scope| self.enqueue(Queue::Own(scope.stream()), iterations))
    }

    fn enqueue(&mut self, queue: Queue, iterations: usize) -> rccl::Result<()> {
        let Self { comm, steps, per_group, group } = self;
        for steps in (0..iterations).flat_map(|_| steps.chunks(*per_group)) {
            if let [Step::Call(call)] = steps {
                // SAFETY: see `Work`.
                unsafe { raw::issue(comm, call, queue)? };
                continue;
            }
            for step in steps {
                match step {
                    Step::Call(call) => group.call(comm, call, queue)?,
                    Step::Shift(ends) => {
                        ends.iter().try_for_each(|end| group.transfer(comm, end, queue))?
                    }
                }
            }
            // SAFETY: see `Work`.
            unsafe { group.launch()? };
        }
        Ok(())
    }
}

fn replay(graph: &rccl::Graph, stream: &Stream, times: usize) -> rccl::Result<()> {
    // SAFETY: the graph is of a `Work`, and has finished when this returns.
    let enqueued = (0..times).try_for_each(|_| unsafe { graph.replay(stream) });
    stream.synchronize().and(enqueued)
}
