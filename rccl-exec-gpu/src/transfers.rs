//! Turns a group's sends and receives into one launch, so that they all progress together.

use bytemuck::{Zeroable, bytes_of};
use rccl_kernels::layout::{
    BULK_THREADS, INLINE_WORDS, LINE_BYTES, LinkedTransferArgs, MAX_RANKS, MAX_WAVE, Message,
    QUEUE_COPY, QUEUE_RECEIVE, QUEUE_SEND, Queue, TransferArgs, UPLOAD_WORDS, UploadArgs,
};
use rccl_plan::{Direction, Transfer, Work};

use crate::executor::Launcher;
use crate::lender::Lender;
use crate::links::Strands;
use crate::links::tuning::ring_lanes;
use crate::scratch::Layout;
use crate::tuning::Tuning;
use crate::{Error, Options, Result};

pub(crate) const MAX_MESSAGES: usize = 16_384;

/// A message is spread over further lanes only in shares of at least this.
const MIN_SHARE_BYTES: usize = 4096;

/// The device memory for the longest table, in whole uploads, if its strands take `strand_bytes`.
pub(crate) fn table_bytes(strand_bytes: usize) -> usize {
    (2 * MAX_RANKS * size_of::<Queue>() + MAX_MESSAGES * size_of::<Message>() + strand_bytes)
        .next_multiple_of(UPLOAD_WORDS * size_of::<u64>())
}

pub(crate) struct Transfers {
    layout: Layout,
    lanes: usize,
    max_blocks: usize,
    lent_message_bytes: usize,
    /// The group's transfers by peer, sends first. This and the rest are kept for their capacity.
    order: Vec<(usize, u8, usize)>,
    messages: Vec<Message>,
    table: Vec<u64>,
}

impl Transfers {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            layout: Layout::new(options),
            lanes: ring_lanes(options),
            max_blocks: options.max_blocks,
            lent_message_bytes: Tuning::of(options).lent_message_bytes,
            order: Vec::new(),
            messages: Vec::new(),
            table: Vec::new(),
        }
    }

    pub(crate) fn check(work: &Work<'_>) -> Result<()> {
        match work.transfers.len() + work.copies.len() {
            ..=MAX_MESSAGES => Ok(()),
            count => Err(Error::TooManyTransfers { count, limit: MAX_MESSAGES }),
        }
    }

    /// # Safety
    /// The work passed [`Self::check`], its buffers stay valid until it has run, and `table` is
    /// [`table_bytes`] of this executor's device memory. The same goes for the `strands`.
    pub(crate) unsafe fn launch(
        &mut self,
        launcher: &Launcher<'_>,
        work: &Work<'_>,
        strands: Option<&Strands>,
        lender: &Lender<'_>,
        table: usize,
    ) -> Result<()> {
        let queues = self.tabulate(work, lender);
        let longest = self.messages.iter().map(|message| message.bytes as usize).max();
        let near_blocks =
            longest.map_or(0, |bytes| bytes.div_ceil(MIN_SHARE_BYTES).clamp(1, self.lanes));
        let first_word = self.table.len() as u64;
        let strands = strands.map_or(0, |strands| strands.append_to(&mut self.table));
        let blocks = near_blocks + strands.min((self.max_blocks - near_blocks).max(1));
        if blocks == 0 {
            return Ok(());
        }
        let mut args = TransferArgs {
            team: launcher.team(blocks, BULK_THREADS),
            queues: queues as u32,
            lanes: self.lanes as u32,
            area: self.layout.rings as u32,
            ring_bytes: self.layout.ring_bytes as u32,
            ..Zeroable::zeroed()
        };
        if self.table.len() <= INLINE_WORDS {
            args.inline_words = self.table.len() as u64;
            args.words[..self.table.len()].copy_from_slice(&self.table);
        } else {
            args.table = table as u64;
            let addresses = (args.table..).step_by(UPLOAD_WORDS * size_of::<u64>());
            for (words, table) in self.table.chunks(UPLOAD_WORDS).zip(addresses) {
                let mut upload = UploadArgs { table, ..Zeroable::zeroed() };
                upload.words[..words.len()].copy_from_slice(words);
                let team = launcher.team(1, MAX_WAVE);
                // SAFETY: the kernel's own arguments, and the upload ends within the table.
                unsafe { launcher.launch(launcher.kernels.upload, &team, bytes_of(&upload))? };
            }
        }
        if strands == 0 {
            // SAFETY: the kernel's own arguments, over the caller's buffers.
            return unsafe {
                launcher.launch(launcher.kernels.transfers, &args.team, bytes_of(&args))
            };
        }
        let (near_blocks, strands) = (near_blocks as u32, strands as u32);
        let linked = LinkedTransferArgs { near: args, near_blocks, strands, first_word };
        // SAFETY: as above.
        unsafe { launcher.launch(launcher.kernels.linked_transfers, &args.team, bytes_of(&linked)) }
    }

    /// Fills the table with queues and then messages, and returns the number of queues.
    fn tabulate(&mut self, work: &Work<'_>, lender: &Lender<'_>) -> usize {
        let Self { order, messages, table, lent_message_bytes, lanes, .. } = self;
        let message = |from: usize, to: usize, bytes: usize| Message {
            from: from as u64,
            to: to as u64,
            bytes: bytes as u64,
            share: bytes.div_ceil(*lanes).next_multiple_of(LINE_BYTES).max(MIN_SHARE_BYTES) as u64,
        };
        let kind = |transfer: &Transfer| match transfer.direction {
            Direction::Send => QUEUE_SEND,
            Direction::Receive => QUEUE_RECEIVE,
        };
        order.clear();
        order.extend(work.transfers.iter().enumerate().map(|(index, t)| (t.peer, kind(t), index)));
        order.sort_unstable();
        messages.clear();
        table.clear();
        let mut add_queue = |kind, peer: usize, first: usize, count: usize| {
            let queue = Queue {
                first: first as u16,
                count: count as u16,
                kind,
                peer: peer as u8,
                _padding: 0,
            };
            table.extend((count > 0).then(|| bytemuck::cast::<_, u64>(queue)));
        };

        for with_peer in order.chunk_by(|a, b| a.0 == b.0) {
            let (sends, receives) =
                with_peer.split_at(with_peer.partition_point(|entry| entry.1 == QUEUE_SEND));
            let span = |&(.., index): &(usize, u8, usize)| {
                (work.transfers[index].address, work.transfers[index].bytes)
            };
            let peer = with_peer[0].0;
            add_queue(QUEUE_SEND, peer, messages.len(), sends.len());
            messages.extend(sends.iter().map(span).enumerate().map(|(number, (from, bytes))| {
                let in_place = receives.get(number).map(span) == Some((from, bytes));
                let is_worth_lending = !in_place && bytes >= *lent_message_bytes;
                let lent = is_worth_lending.then(|| lender.find(from, bytes));
                message(from, lent.flatten().map_or(0, |lent| lent.address_for(peer)), bytes)
            }));
            add_queue(QUEUE_RECEIVE, peer, messages.len(), receives.len());
            messages.extend(receives.iter().map(span).enumerate().map(|(number, (to, bytes))| {
                let in_place = sends.get(number).map(span) == Some((to, bytes));
                message(if in_place { to } else { 0 }, to, bytes)
            }));
        }
        add_queue(QUEUE_COPY, 0, messages.len(), work.copies.len());
        messages.extend(work.copies.iter().map(|copy| message(copy.from, copy.to, copy.bytes)));

        let queues = table.len();
        table.extend_from_slice(bytemuck::cast_slice(messages));
        queues
    }
}
