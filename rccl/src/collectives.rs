//! The typed calls.

use crate::buffer::Place;
use crate::error::ensure;
use crate::raw::{self, Blocks, Call, Collective, Direction, Queue, Transfer};
use crate::{Communicator, Element, Input, Op, Output, Result};

/// Communication between the ranks of a communicator.
///
/// On a `&`[`Communicator`] a call has finished when it returns. In a [`group`](crate::group) or a
/// [`Stream::scope`](crate::Stream::scope) it borrows its buffers, for `'data`, until that ends.
///
/// Every rank makes the same collective calls in the same order, with the same count, type, kind
/// of [`Op`] and root. Buffers are on the communicator's device.
pub trait Collectives<'data>: Issuer {
    /// Every rank gets the reduction of all ranks' inputs.
    fn all_reduce<T: Element>(
        self,
        input: impl Into<Input<'data, T>>,
        output: impl Into<Output<'data, T>>,
        op: Op<T>,
    ) -> Result<()> {
        let call = apart(&self, Collective::AllReduce, input.into(), output.into(), 0)?;
        self.issue(Checked(Request::Call(op.apply(call))))
    }

    /// [`all_reduce`](Self::all_reduce), with the result in place of the input.
    fn all_reduce_in_place<T: Element>(
        self,
        data: impl Into<Output<'data, T>>,
        op: Op<T>,
    ) -> Result<()> {
        let call = in_place(&self, Collective::AllReduce, data.into(), 0)?;
        self.issue(Checked(Request::Call(op.apply(call))))
    }

    /// [`all_reduce`](Self::all_reduce), after which each rank combines the result with its own
    /// `bias`: by `op`, or by addition after an average or a pre-multiplied sum.
    fn all_reduce_with_bias<T: Element>(
        self,
        input: impl Into<Input<'data, T>>,
        bias: impl Into<Input<'data, T>>,
        output: impl Into<Output<'data, T>>,
        op: Op<T>,
    ) -> Result<()> {
        let (input, bias) = (input.into(), bias.into().place);
        let call = apart(&self, Collective::AllReduce, input, output.into(), 0)?;
        fit(&self, "the bias", bias, input.place.len)?;
        self.issue(Checked(Request::Call(op.apply(call).bias(bias.address))))
    }

    /// `root` gets the reduction of all ranks' inputs. Elsewhere the output is unused, and may be empty.
    fn reduce<T: Element>(
        self,
        input: impl Into<Input<'data, T>>,
        output: impl Into<Output<'data, T>>,
        op: Op<T>,
        root: usize,
    ) -> Result<()> {
        let call = apart(&self, Collective::Reduce, input.into(), output.into(), root)?;
        self.issue(Checked(Request::Call(op.apply(call))))
    }

    /// [`reduce`](Self::reduce), with the result in place of the input of `root`. Elsewhere `data`
    /// stays as it is.
    fn reduce_in_place<T: Element>(
        self,
        data: impl Into<Output<'data, T>>,
        op: Op<T>,
        root: usize,
    ) -> Result<()> {
        let call = in_place(&self, Collective::Reduce, data.into(), root)?;
        self.issue(Checked(Request::Call(op.apply(call))))
    }

    /// The input holds a block for each rank, and rank `i` gets the reduction of all blocks `i`.
    fn reduce_scatter<T: Element>(
        self,
        input: impl Into<Input<'data, T>>,
        output: impl Into<Output<'data, T>>,
        op: Op<T>,
    ) -> Result<()> {
        let call = apart(&self, Collective::ReduceScatter, input.into(), output.into(), 0)?;
        self.issue(Checked(Request::Call(op.apply(call))))
    }

    /// [`reduce_scatter`](Self::reduce_scatter), with the result in place of this rank's block.
    fn reduce_scatter_in_place<T: Element>(
        self,
        data: impl Into<Output<'data, T>>,
        op: Op<T>,
    ) -> Result<()> {
        let call = in_place(&self, Collective::ReduceScatter, data.into(), 0)?;
        self.issue(Checked(Request::Call(op.apply(call))))
    }

    /// Every rank gets the input of `root`. Elsewhere the input is unused, and may be empty.
    fn broadcast<T: Element>(
        self,
        input: impl Into<Input<'data, T>>,
        output: impl Into<Output<'data, T>>,
        root: usize,
    ) -> Result<()> {
        let call = apart(&self, Collective::Broadcast, input.into(), output.into(), root)?;
        self.issue(Checked(Request::Call(call)))
    }

    /// Every rank's `data` becomes that of `root`.
    fn broadcast_in_place<T: Element>(
        self,
        data: impl Into<Output<'data, T>>,
        root: usize,
    ) -> Result<()> {
        let call = in_place(&self, Collective::Broadcast, data.into(), root)?;
        self.issue(Checked(Request::Call(call)))
    }

    /// Every rank gets all ranks' inputs, in rank order.
    fn all_gather<T: Element>(
        self,
        input: impl Into<Input<'data, T>>,
        output: impl Into<Output<'data, T>>,
    ) -> Result<()> {
        let call = apart(&self, Collective::AllGather, input.into(), output.into(), 0)?;
        self.issue(Checked(Request::Call(call)))
    }

    /// [`all_gather`](Self::all_gather), with this rank's input already in its block of `data`.
    fn all_gather_in_place<T: Element>(self, data: impl Into<Output<'data, T>>) -> Result<()> {
        let call = in_place(&self, Collective::AllGather, data.into(), 0)?;
        self.issue(Checked(Request::Call(call)))
    }

    /// `root` gets all ranks' inputs, in rank order. Elsewhere the output is unused, and may be empty.
    fn gather<T: Element>(
        self,
        input: impl Into<Input<'data, T>>,
        output: impl Into<Output<'data, T>>,
        root: usize,
    ) -> Result<()> {
        let call = apart(&self, Collective::Gather, input.into(), output.into(), root)?;
        self.issue(Checked(Request::Call(call)))
    }

    /// [`gather`](Self::gather). At `root`, `data` has a block for each rank, with its own input
    /// already there. Elsewhere it is the input alone.
    fn gather_in_place<T: Element>(
        self,
        data: impl Into<Output<'data, T>>,
        root: usize,
    ) -> Result<()> {
        let call = in_place(&self, Collective::Gather, data.into(), root)?;
        self.issue(Checked(Request::Call(call)))
    }

    /// Rank `i` gets block `i` of the input of `root`. Elsewhere the input is unused, and may be empty.
    fn scatter<T: Element>(
        self,
        input: impl Into<Input<'data, T>>,
        output: impl Into<Output<'data, T>>,
        root: usize,
    ) -> Result<()> {
        let call = apart(&self, Collective::Scatter, input.into(), output.into(), root)?;
        self.issue(Checked(Request::Call(call)))
    }

    /// [`scatter`](Self::scatter). At `root`, `data` has a block for each rank and stays as it is.
    /// Elsewhere it is the output alone.
    fn scatter_in_place<T: Element>(
        self,
        data: impl Into<Output<'data, T>>,
        root: usize,
    ) -> Result<()> {
        let call = in_place(&self, Collective::Scatter, data.into(), root)?;
        self.issue(Checked(Request::Call(call)))
    }

    /// Block `j` of the input of rank `i` becomes block `i` of the output of rank `j`.
    fn all_to_all<T: Element>(
        self,
        input: impl Into<Input<'data, T>>,
        output: impl Into<Output<'data, T>>,
    ) -> Result<()> {
        let call = apart(&self, Collective::AlltoAll, input.into(), output.into(), 0)?;
        self.issue(Checked(Request::Call(call)))
    }

    /// [`all_to_all`](Self::all_to_all), with the blocks received in place of those sent.
    fn all_to_all_in_place<T: Element>(self, data: impl Into<Output<'data, T>>) -> Result<()> {
        let call = in_place(&self, Collective::AlltoAll, data.into(), 0)?;
        self.issue(Checked(Request::Call(call)))
    }

    /// [`all_to_all`](Self::all_to_all) with blocks of different lengths, which lie end to end.
    fn all_to_all_v<T: Element>(
        self,
        input: impl Into<Input<'data, T>>,
        input_counts: &[usize],
        output: impl Into<Output<'data, T>>,
        output_counts: &[usize],
    ) -> Result<()> {
        let (input, output) = (input.into().place, output.into().place);
        let input_offsets = offsets(&self, "the input", input, input_counts)?;
        let output_offsets = offsets(&self, "the output", output, output_counts)?;
        self.issue(Checked(Request::Uneven {
            sent: Blocks { address: input.address, counts: input_counts, offsets: &input_offsets },
            received: Blocks {
                address: output.address,
                counts: output_counts,
                offsets: &output_offsets,
            },
            datatype: T::DATA_TYPE,
        }))
    }

    /// Sends to `peer`, whose next receive from this rank has the same length. It may wait for that
    /// receive, so ranks that send to each other do it in a [`group`](crate::group).
    fn send<T: Element>(self, data: impl Into<Input<'data, T>>, peer: usize) -> Result<()> {
        let transfer = transfer::<T>(&self, Direction::Send, data.into().place, peer)?;
        self.issue(Checked(Request::Transfer(transfer)))
    }

    /// Receives the next message from `peer`.
    fn recv<T: Element>(self, data: impl Into<Output<'data, T>>, peer: usize) -> Result<()> {
        let transfer = transfer::<T>(&self, Direction::Receive, data.into().place, peer)?;
        self.issue(Checked(Request::Transfer(transfer)))
    }
}

/// Where the [`Collectives`] put their work. No other crate can name it or make its argument.
#[allow(unreachable_pub)]
pub trait Issuer: Sized {
    fn communicator(&self) -> &Communicator;

    /// The work must have ended before the borrows of its [`Collectives`] do.
    fn issue(self, request: Checked<'_>) -> Result<()>;
}

/// A request whose addresses are those of borrowed buffers, which are on the right device and as
/// long as it takes them to be.
#[allow(unreachable_pub)]
pub struct Checked<'a>(Request<'a>);

enum Request<'a> {
    Call(Call),
    Transfer(Transfer),
    Uneven { sent: Blocks<'a>, received: Blocks<'a>, datatype: crate::DataType },
}

impl Checked<'_> {
    pub(crate) fn add_to(
        self,
        group: &mut raw::Group,
        comm: &Communicator,
        queue: Queue<'_>,
    ) -> Result<()> {
        match self.0 {
            Request::Call(call) => group.call(comm, &call, queue),
            Request::Transfer(transfer) => group.transfer(comm, &transfer, queue),
            Request::Uneven { sent, received, datatype } => {
                group.all_to_all_v(comm, sent, received, datatype, queue)
            }
        }
    }

    /// # Safety
    /// The buffers stay borrowed until the work has ended.
    pub(crate) unsafe fn launch(self, comm: &Communicator, queue: Queue<'_>) -> Result<()> {
        if let Request::Call(call) = &self.0 {
            // SAFETY: the caller's contract, and this type's.
            return unsafe { raw::issue(comm, call, queue) };
        }
        let mut group = raw::Group::new();
        self.add_to(&mut group, comm, queue)?;
        // SAFETY: as above.
        unsafe { group.launch() }
    }
}

fn apart<T: Element>(
    issuer: &impl Issuer,
    collective: Collective,
    input: Input<'_, T>,
    output: Output<'_, T>,
    root: usize,
) -> Result<Call> {
    let (comm, input, output) = (issuer.communicator(), input.place, output.place);
    let (inputs, outputs) = collective.blocks(comm.rank(), comm.size(), root);
    let count =
        if inputs == 0 || (outputs == 1 && inputs > 1) { output.len } else { input.len / inputs };
    for (name, place, blocks) in [("the input", input, inputs), ("the output", output, outputs)] {
        if blocks > 0 {
            fit(issuer, name, place, count.saturating_mul(blocks))?;
        }
    }
    Ok(Call::new(collective, input.address, output.address, count, T::DATA_TYPE).root(root))
}

/// The smaller side of the call is this rank's block of `data`.
fn in_place<T: Element>(
    issuer: &impl Issuer,
    collective: Collective,
    data: Output<'_, T>,
    root: usize,
) -> Result<Call> {
    let (comm, data) = (issuer.communicator(), data.place);
    let (inputs, outputs) = collective.blocks(comm.rank(), comm.size(), root);
    let blocks = inputs.max(outputs);
    let count = data.len / blocks;
    fit(issuer, "the data", data, count * blocks)?;
    let own_block = data.address + comm.rank() * count * size_of::<T>();
    let start = |side| if side == 1 && blocks > 1 { own_block } else { data.address };
    Ok(Call::new(collective, start(inputs), start(outputs), count, T::DATA_TYPE).root(root))
}

fn transfer<T: Element>(
    issuer: &impl Issuer,
    direction: Direction,
    data: Place,
    peer: usize,
) -> Result<Transfer> {
    fit(issuer, "the data", data, data.len)?;
    Ok(Transfer { direction, peer, address: data.address, count: data.len, datatype: T::DATA_TYPE })
}

fn offsets(issuer: &impl Issuer, name: &str, place: Place, counts: &[usize]) -> Result<Vec<usize>> {
    let (given, size) = (counts.len(), issuer.communicator().size());
    ensure!(given == size, InvalidArgument, "{name} has {given} counts for {size} ranks");
    let mut end = 0_usize;
    let start = |&count| {
        let next = end.saturating_add(count);
        std::mem::replace(&mut end, next)
    };
    let offsets = counts.iter().map(start).collect();
    fit(issuer, name, place, end).map(|()| offsets)
}

fn fit(issuer: &impl Issuer, name: &str, place: Place, wanted: usize) -> Result<()> {
    let (rank, Place { device, len, .. }) = (&issuer.communicator().rank, place);
    ensure!(
        len == wanted,
        InvalidArgument,
        "{rank}: {name} has {len} elements, but needs {wanted}"
    );
    ensure!(
        device == rank.device || len == 0,
        InvalidArgument,
        "{rank}: {name} is on {device}, but the communicator is on {}",
        rank.device
    );
    Ok(())
}
