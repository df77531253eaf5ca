//! Windows: buffers that all ranks register together, and that peers may also write.

use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rccl_bootstrap::Session;
use rccl_device::loans::{self, Loan};
use rccl_device::{Handle, Region};
use serde::{Deserialize, Serialize};

use super::{Debt, new_number, span};
use crate::error::{ensure, failure};
use crate::rank::{Phase, Rank, card};
use crate::raw::Task;
use crate::shareable::{Mapping, Offer};
use crate::sync::lock;
use crate::{Error, Result, transport, watch};

const REGISTER: &str = "ncclCommWindowRegister";
const ALIGNMENT: usize = 4096;
/// The unit of [`Record::stride`].
const STRIDE_UNIT: usize = 4 << 30;

/// Names a window on one rank. It is the address, on the rank's device, of a record that begins
/// like NCCL's `ncclWindow_vidmem`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowId(#[doc(hidden)] pub usize);

/// What the ranks promise about their use of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum WindowKind {
    /// Nothing.
    General,
    /// In a collective, all pass the same offsets. Copy engines need this.
    Symmetric,
}

/// What a [`WindowId`] points at. PyTorch's kernels read it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    _host_record: u64,
    /// The window of the team's first rank, or 0 if the windows are not evenly spaced.
    base: u64,
    seat: u32,
    rank: u32,
    /// From one rank's window to the next.
    stride: u32,
    _rest: [u32; 25],
}

pub(super) struct Window {
    pub(super) range: Range<usize>,
    /// By rank.
    pub(super) sizes: Vec<usize>,
    pub(super) debt: Debt,
    _record: Region,
}

/// What a rank tells all others about its part of a window.
#[derive(Serialize, Deserialize)]
struct Terms {
    number: u64,
    kind: WindowKind,
    bytes: usize,
    lead: usize,
    pieces: usize,
    /// The length of all its pieces, if they can be mapped at a chosen address.
    placeable: Option<usize>,
}

/// The team's windows, as one rank has mapped them.
struct View {
    /// By seat.
    mappings: Vec<Mapping>,
    record: Region,
}

impl Rank {
    /// # Safety
    /// The memory stays allocated until the window is deregistered.
    pub(crate) unsafe fn register_window(
        self: &Arc<Self>,
        address: usize,
        bytes: usize,
        kind: WindowKind,
    ) -> Result<Task<Option<WindowId>>> {
        self.expect(&[Phase::Ready])?;
        ensure!(address != 0, InvalidArgument, "{self}: buff is NULL");
        ensure!(bytes > 0, InvalidArgument, "{self}: size is 0");
        ensure!(
            address.is_multiple_of(ALIGNMENT),
            InvalidArgument,
            "{self}: buff is {address:#x}, but a window must start at a multiple of {ALIGNMENT}"
        );
        let range = span(address, bytes).map_err(|error| self.sign(error))?;
        self.task(move |rank| {
            // SAFETY: the caller's contract.
            let offer = unsafe { rank.offer_window(&range) };
            let terms = offer.as_ref().map(|offer| Terms::new(offer, bytes, kind));
            let terms = rank.roll_call(REGISTER, terms.map_err(Error::to_string))?;
            let opened = match unanimous(terms) {
                Ok(terms) => {
                    let offer = offer?;
                    let opened = rank.attend(REGISTER, || rank.open_window(range, offer, &terms));
                    opened.map_err(|error| rank.fail(error))?
                }
                Err(why) => Err(why),
            };
            let refuse =
                |why: &_| tracing::info!(target: "REG", "{rank}: the window is NULL: {why}");
            Ok(opened.inspect_err(refuse).ok())
        })
    }

    pub(crate) fn deregister_window(&self, id: WindowId) -> Result<()> {
        self.expect_own()?;
        let window = lock(&self.memory.books).windows.remove(&id);
        self.retire(window.ok_or_else(|| self.no_such_window(id))?.debt);
        Ok(())
    }

    /// The buffer that this rank registered.
    pub(crate) fn window_range(&self, id: WindowId) -> Result<Range<usize>> {
        self.with_window(id, |window| Ok(window.range.clone()))
    }

    /// The rank of this process that has the window.
    pub(crate) fn with_the_window(id: WindowId) -> Result<Arc<Self>> {
        let has_it = |rank: &Arc<Self>| lock(&rank.memory.books).windows.contains_key(&id);
        let unknown = || failure!(InvalidArgument, "{:#x} is not a registered window", id.0);
        watch::ranks().into_iter().find(has_it).ok_or_else(unknown)
    }

    /// Where this rank finds `bytes` at `offset` in the window of `peer`, if that one is in its team.
    pub(crate) fn window_address(
        &self,
        id: WindowId,
        peer: usize,
        offset: usize,
        bytes: usize,
    ) -> Result<Option<usize>> {
        let size = self.size;
        ensure!(peer < size, InvalidArgument, "{self}: peer is {peer}, but must be below {size}");
        let seat = self.team().0.binary_search(&peer).ok();
        self.with_window(id, |window| {
            let size = window.sizes[peer];
            ensure!(
                offset <= size && bytes <= size - offset,
                InvalidArgument,
                "{self}: {bytes} bytes at offset {offset} lie outside the window of rank {peer}, \
                 which has {size}"
            );
            Ok(seat.map(|seat| window.shared().starts[seat] + offset))
        })
    }

    /// The `seat`-th rank of this one's team.
    pub(crate) fn team_member(&self, seat: usize) -> Result<usize> {
        let (team, _) = self.team();
        let outside = || {
            failure!(InvalidArgument, "{self}: lsaRank is {seat}, but must be below {}", team.len())
        };
        team.get(seat).copied().ok_or_else(outside)
    }

    pub(super) fn with_window<T>(
        &self,
        id: WindowId,
        read: impl FnOnce(&Window) -> Result<T>,
    ) -> Result<T> {
        self.expect_own()?;
        read(lock(&self.memory.books).windows.get(&id).ok_or_else(|| self.no_such_window(id))?)
    }

    fn no_such_window(&self, WindowId(address): WindowId) -> Error {
        failure!(InvalidArgument, "{self}: {address:#x} is not one of its windows")
    }

    /// # Safety
    /// As for [`Self::register_window`].
    unsafe fn offer_window(&self, range: &Range<usize>) -> Result<Offer> {
        ensure!(self.settings.windows, InvalidUsage, "NCCL_WIN_ENABLE is 0");
        self.expect_direct_access()?;
        // SAFETY: the caller's contract, and only memory that is free at any time gets further.
        let offer =
            unsafe { Offer::new(self.device, range) }.map_err(|why| why.at("the buffer"))?;
        ensure!(
            offer.source.is_durable(),
            InvalidArgument,
            "the buffer is neither from ncclMemAlloc nor from the virtual-memory calls"
        );
        Ok(offer)
    }

    /// The outer error is the session's. The inner one is the same on all ranks.
    fn open_window(
        &self,
        range: Range<usize>,
        offer: Offer,
        terms: &[Terms],
    ) -> Result<Result<WindowId, String>> {
        let (session, (team, seat)) = (self.session()?, self.team());
        let of_team = Vec::from_iter(team.iter().map(|&rank| &terms[rank]));
        let view = swap_pieces(&session, &team, &offer.pieces, &of_team)?
            .and_then(|pieces| self.map_windows(&pieces, &of_team, seat));
        let start = |(mapping, terms): (&Mapping, &&Terms)| mapping.address + terms.lead;
        let report = (view.as_ref().map_err(Error::to_string))
            .map(|view| Vec::from_iter(view.mappings.iter().zip(&of_team).map(start)));
        let reports = card::decode_all(session.all_gather(&card::encode(&report))?)?;
        let (mut reports, View { mappings, record }): (Vec<Vec<usize>>, _) =
            match unanimous(reports) {
                Ok(reports) => (reports, view?),
                Err(why) => return Ok(Err(why)),
            };

        let mut books = lock(&self.memory.books);
        books.window_count += 1;
        let shared = loans::Window {
            number: books.window_count,
            is_symmetric: terms.iter().all(|terms| terms.kind == WindowKind::Symmetric),
            shortest: of_team.iter().map(|terms| terms.bytes).fold(usize::MAX, usize::min),
            starts: reports[self.index].clone(),
            regions: mappings.iter().flat_map(|mapping| mapping.regions.clone()).collect(),
        };
        reports[self.index][seat] = range.start;
        let starts = Vec::from_iter(team.iter().map(|&peer| reports[peer][seat]));
        // SAFETY: the peers keep their mappings until `recall_retired` tells them otherwise.
        let loan = unsafe { Loan::new(range.clone(), &starts) }.of_window(shared);
        let loan = Arc::new(offer.source.restrict(loan));
        self.memory.loans.lend(Arc::clone(&loan));
        for (&peer, mapping) in team.iter().zip(mappings).filter(|&(&peer, _)| peer != self.index) {
            books.borrowed.insert((peer, terms[peer].number), mapping.regions);
        }
        let (number, source) = (terms[self.index].number, Arc::new(offer.source));
        let (id, debt) = (WindowId(record.address()), Debt { number, source, loan: Some(loan) });
        let sizes = terms.iter().map(|terms| terms.bytes).collect();
        books.windows.insert(id, Window { range, sizes, debt, _record: record });
        drop(books);
        // No recall, and no put, may reach a rank before its books know the window.
        session.all_gather(&[])?;
        Ok(Ok(id))
    }

    /// Spaces the windows evenly where the memory allows it.
    fn map_windows(&self, pieces: &[Vec<Handle>], terms: &[&Terms], seat: usize) -> Result<View> {
        let (device, memory) = (self.device, self.device.memory());
        let mut record =
            Record { seat: seat as u32, rank: self.index as u32, ..Zeroable::zeroed() };
        let longest =
            terms.iter().try_fold(0, |longest, terms| Some(terms.placeable?.max(longest)));
        let stride = (longest.filter(|_| terms.iter().all(|other| other.lead == terms[0].lead)))
            .map(|longest| longest.next_multiple_of(STRIDE_UNIT));
        let range =
            stride.and_then(|stride| Some((stride, memory.reserve(stride * terms.len()).ok()?)));
        let map = |(seat, pieces): (usize, &Vec<_>)| match &range {
            Some((stride, range)) => Mapping::within(device, pieces, range, seat * stride),
            None => Mapping::new(device, pieces),
        };
        let mappings = pieces.iter().enumerate().map(map).collect::<Result<_>>()?;
        if let Some((stride, range)) = range {
            record.base = (range.address() + terms[0].lead) as u64;
            record.stride = (stride / STRIDE_UNIT) as u32;
        }
        let region = memory.allocate(size_of::<Record>())?;
        // SAFETY: a local, and a new region of its size.
        unsafe { memory.copy(region.address(), &raw const record as usize, size_of::<Record>())? };
        Ok(View { mappings, record: region })
    }
}

impl Window {
    pub(super) fn shared(&self) -> &loans::Window {
        self.debt
            .loan
            .as_ref()
            .and_then(|loan| loan.window())
            .expect("a window is lent from the start")
    }
}

impl Terms {
    fn new(Offer { pieces, lead, .. }: &Offer, bytes: usize, kind: WindowKind) -> Self {
        let placeable = pieces.iter().map(Handle::placeable_bytes).sum();
        Self { number: new_number(), kind, bytes, lead: *lead, pieces: pieces.len(), placeable }
    }
}

/// Every member's pieces, by seat. The outer error is the session's.
fn swap_pieces(
    session: &Session,
    team: &[usize],
    own: &[Handle],
    terms: &[&Terms],
) -> Result<Result<Vec<Vec<Handle>>>> {
    let mut arrived = Vec::from_iter(team.iter().map(|_| Vec::new()));
    for index in 0..terms.iter().map(|terms| terms.pieces).fold(0, usize::max) {
        let message = own.get(index).map_or(&[][..], |piece| &piece.message);
        let descriptor = own.get(index).and_then(|piece| Some(piece.descriptor.as_ref()?.as_fd()));
        let parcels = session.exchange_local(team, message, descriptor.as_slice())?;
        for (seat, parcel) in
            parcels.into_iter().enumerate().filter(|&(seat, _)| index < terms[seat].pieces)
        {
            arrived[seat].push(parcel.map_err(Error::from).and_then(transport::unpack));
        }
    }
    Ok(arrived.into_iter().map(Result::from_iter).collect())
}

/// Every rank's answer, or the first one's objection.
fn unanimous<T>(answers: Vec<Result<T, String>>) -> Result<Vec<T>, String> {
    let sign =
        |(rank, answer): (_, Result<_, _>)| answer.map_err(|why| format!("on rank {rank}, {why}"));
    answers.into_iter().enumerate().map(sign).collect()
}
