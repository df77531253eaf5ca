//! Windows: buffers that all ranks register together.

use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;

use rccl_bootstrap::Session;
use rccl_device::Region;
use rccl_device::loans::{Access, Loan};

use crate::Result;
use crate::error::{ensure, failure};
use crate::rank::{Phase, Rank, card};
use crate::raw::Task;
use crate::shareable::Block;
use crate::sync::lock;
use crate::transport::{self, Transport};

const ALIGNMENT: usize = 4096;

/// Names a window on one rank. It is the address of a record in the rank's device's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowId(pub usize);

pub(super) struct Window {
    range: Range<usize>,
    loan: Arc<Loan>,
    _block: Arc<Block>,
    _record: Region,
}

impl Rank {
    pub(crate) fn register_window(
        self: &Arc<Self>,
        address: usize,
        bytes: usize,
    ) -> Result<Task<Option<WindowId>>> {
        self.expect(&[Phase::Ready])?;
        ensure!(address != 0, InvalidArgument, "{self}: buff is NULL");
        ensure!(bytes > 0, InvalidArgument, "{self}: size is 0");
        ensure!(
            address.is_multiple_of(ALIGNMENT),
            InvalidArgument,
            "{self}: buff is {address:#x}, but a window must start at a multiple of {ALIGNMENT}"
        );
        let end = address.checked_add(bytes);
        let end = end.ok_or_else(|| failure!(InvalidArgument, "{self}: size is {bytes}"))?;
        self.task(move |rank| {
            let block = Block::around(rank.device, &(address..end));
            let offer = match &block {
                _ if let Some(obstacle) = rank.sharing_obstacle() => Err(obstacle),
                Some(block) => Ok(address - block.region.address()),
                None => Err("the buffer is not from ncclMemAlloc".to_owned()),
            };
            let offers = rank.roll_call("ncclCommWindowRegister", offer)?;
            let opened = match (unanimous(offers), block) {
                (Ok(offsets), Some(block)) => rank
                    .open_window(&*rank.session()?, address..end, block, &offsets)
                    .map_err(|error| rank.fail(error))?,
                (offsets, _) => Err(offsets.err().unwrap_or_default()),
            };
            let refuse =
                |why: &_| tracing::info!(target: "REG", "{rank}: no window, because {why}");
            Ok(opened.inspect_err(refuse).ok())
        })
    }

    pub(crate) fn deregister_window(&self, id: WindowId) -> Result<()> {
        self.expect_own()?;
        let window = lock(&self.memory.books).windows.remove(&id);
        let window = window.ok_or_else(|| self.no_such_window(id))?;
        self.memory.loans.recall(&window.loan);
        Ok(())
    }

    /// The buffer that this rank registered.
    pub(crate) fn window_range(&self, id: WindowId) -> Result<Range<usize>> {
        self.expect_own()?;
        let range = lock(&self.memory.books).windows.get(&id).map(|window| window.range.clone());
        range.ok_or_else(|| self.no_such_window(id))
    }

    fn no_such_window(&self, WindowId(address): WindowId) -> crate::Error {
        failure!(InvalidArgument, "{self}: win is {address:#x}, which is not one of its windows")
    }

    fn sharing_obstacle(&self) -> Option<String> {
        let transport = self.health.update(|state| Some(state.wiring.as_ref()?.transport));
        (self.device.gpu.is_some() && transport == Some(transport::Shm.name()))
            .then(|| "the GPUs cannot reach each other's memory".to_owned())
    }

    /// The outer error is the session's.
    fn open_window(
        &self,
        session: &Session,
        range: Range<usize>,
        block: Arc<Block>,
        offsets: &[usize],
    ) -> Result<Result<WindowId, String>> {
        let team = Vec::from_iter(0..self.size);
        let descriptor = block.handle.descriptor.as_ref().map(AsFd::as_fd);
        let parcels =
            session.exchange_local(&team, &block.handle.message, descriptor.as_slice())?;
        let map = |(&peer, parcel): (_, rccl_bootstrap::Result<_>)| match peer == self.index {
            true => Ok(block.region.clone()),
            false => Ok(self.device.memory().open(&transport::unpack(parcel?)?)?),
        };
        let mapped = (team.iter().zip(parcels).map(map).collect::<Result<Vec<_>>>())
            .and_then(|regions| Ok((regions, self.device.memory().allocate(256)?)));
        let start = |(region, &peer): (&Region, &usize)| region.address() + offsets[peer];
        let report = (mapped.as_ref().map_err(ToString::to_string))
            .map(|(regions, _)| Vec::from_iter(regions.iter().zip(&team).map(start)));
        let reports = card::decode_all(session.all_gather(&card::encode(&report))?)?;
        let (reports, (mut regions, record)): (Vec<Vec<usize>>, _) = match unanimous(reports) {
            Ok(reports) => (reports, mapped?),
            Err(why) => return Ok(Err(why)),
        };
        let starts = Vec::from_iter(team.iter().map(|&peer| reports[peer][self.index]));
        // SAFETY: the peers keep their mappings until they close.
        let loan = Arc::new(unsafe { Loan::new(range.clone(), &starts, Access::Write) });
        self.memory.loans.lend(Arc::clone(&loan));
        let id = WindowId(record.address());
        regions.remove(self.index);
        let mut books = lock(&self.memory.books);
        books.borrowed.extend(regions);
        books.windows.insert(id, Window { range, loan, _block: block, _record: record });
        Ok(Ok(id))
    }
}

/// Every rank's answer, or the first one's objection.
fn unanimous<T>(answers: Vec<Result<T, String>>) -> Result<Vec<T>, String> {
    let signed =
        |(rank, answer): (_, Result<_, _>)| answer.map_err(|why| format!("on rank {rank}, {why}"));
    answers.into_iter().enumerate().map(signed).collect()
}
