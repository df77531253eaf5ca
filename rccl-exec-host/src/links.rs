//! Messages to and from the ranks of other teams, one at a time for each peer and direction.
//!
//! A large message is cut into one stripe for each lane. Both ends know its length, and so cut it
//! alike. If they disagree, the tag on the first lane shows it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use rccl_device::link::{
    Connector, Dialer, Error, Receiver, Route, Sender, Sleep, Span, Tag, Traffic,
};
use rccl_plan::{Direction, Fault, Signature, Vigil};

use crate::Monitor;

/// A shorter stripe is not worth its system calls.
const MIN_STRIPE: usize = 64 << 10;

/// The tag of a collective's messages.
pub(crate) fn call_tag(sequence: u64, signature: &Signature, scalar: u64) -> Tag {
    let [kind, count] = signature.encode();
    [sequence, kind, count, scalar]
}

/// The tag of the pieces of a transfer of `bytes`.
pub(crate) fn transfer_tag(bytes: usize) -> Tag {
    [0, bytes as u64, 0, 0]
}

/// The links of one kind of traffic. Each is opened by its first message.
pub(crate) struct Links {
    dialer: Option<Arc<dyn Dialer>>,
    traffic: Traffic,
    monitor: Monitor,
    bundles: Vec<Bundle>,
    places: HashMap<(usize, Direction), usize>,
    /// The bundles whose message is under way.
    busy: Vec<usize>,
    stripe: Vec<Span>,
}

/// The lanes to one peer, or from it.
struct Bundle {
    peer: usize,
    lanes: Vec<Lane>,
    /// Ours, for the current message.
    tag: Tag,
    /// The last word of the peer's tag.
    scalar: u64,
    broken: Option<Error>,
    vigil: Vigil,
}

struct Lane {
    end: End,
    /// The length of the stripe that is under way.
    due: Option<usize>,
}

enum End {
    Sender(Box<dyn Sender>),
    Receiver(Box<dyn Receiver>),
}

impl Links {
    pub(crate) fn new(dialer: Option<Arc<dyn Dialer>>, traffic: Traffic, monitor: Monitor) -> Self {
        let (bundles, places, busy, stripe) = Default::default();
        Self { dialer, traffic, monitor, bundles, places, busy, stripe }
    }

    /// Starts to send `parts` to `peer`, or to receive exactly them.
    ///
    /// # Safety
    /// No message is [under way](Self::is_busy) there. The parts are this one's until it has
    /// finished, or until [`Self::hang_up`].
    pub(crate) unsafe fn post(
        &mut self,
        direction: Direction,
        peer: usize,
        tag: Tag,
        parts: &[Span],
    ) -> Result<(), Fault> {
        let dialer = self.dialer.as_deref().ok_or(Fault::Aborted)?;
        // The socket may have room, but nobody will ever read it.
        if direction == Direction::Send && self.monitor.has_departed(peer) {
            return Err(Fault::Departed { peer });
        }
        let place = *self.places.entry((peer, direction)).or_insert_with(|| {
            let (lanes, tag, scalar, broken, vigil) = Default::default();
            self.bundles.push(Bundle { peer, lanes, tag, scalar, broken, vigil });
            self.bundles.len() - 1
        });
        let bundle = &mut self.bundles[place];
        (bundle.tag, bundle.vigil) = (tag, Vigil::default());
        self.busy.push(place);

        let bytes: usize = parts.iter().map(|part| part.bytes).sum();
        let lanes = (bytes / MIN_STRIPE).clamp(1, dialer.lanes(peer));
        for lane in 0..lanes {
            if lane == bundle.lanes.len() {
                let route = Route { peer, traffic: self.traffic, lane };
                let end = match direction {
                    Direction::Send => dialer.sender(route).map(End::Sender),
                    Direction::Receive => dialer.receiver(route).map(End::Receiver),
                };
                let end = end.map_err(|cause| Fault::Link { peer, cause })?;
                bundle.lanes.push(Lane { end, due: None });
            }
            let range = bytes * lane / lanes..bytes * (lane + 1) / lanes;
            bundle.lanes[lane].due = Some(range.len());
            self.stripe.clear();
            self.stripe.extend(slice(parts, range));
            // SAFETY: the caller's contract.
            unsafe {
                match &mut bundle.lanes[lane].end {
                    End::Sender(sender) => sender.send(tag, &self.stripe),
                    End::Receiver(receiver) => receiver.receive(&self.stripe),
                }
            }
        }
        Ok(())
    }

    /// Moves every message on, and says whether one has finished.
    pub(crate) fn poll(&mut self) -> Result<bool, Fault> {
        let (before, mut index) = (self.busy.len(), 0);
        while let Some(&place) = self.busy.get(index) {
            let bundle = &mut self.bundles[place];
            bundle.poll(self.traffic)?;
            if bundle.is_busy() {
                let has_departed = self.monitor.has_departed(bundle.peer);
                bundle.vigil.check(bundle.peer, bundle.broken.as_ref(), has_departed)?;
                index += 1;
            } else {
                self.busy.swap_remove(index);
            }
        }
        Ok(self.busy.len() < before)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    pub(crate) fn is_busy(&self, direction: Direction, peer: usize) -> bool {
        self.places.get(&(peer, direction)).is_some_and(|&place| self.bundles[place].is_busy())
    }

    /// The scalar that came with the last message from `peer`.
    pub(crate) fn scalar(&self, peer: usize) -> u64 {
        self.bundles[self.places[&(peer, Direction::Receive)]].scalar
    }

    /// The peers of the messages that are under way.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = usize> {
        self.busy.iter().map(|&place| self.bundles[place].peer)
    }

    /// Ends `sleep` when a message can move.
    pub(crate) fn watch<'a>(&'a self, sleep: &mut Sleep<'a>) {
        let bundles = self.busy.iter().map(|&place| &self.bundles[place]);
        for lane in bundles.filter(|bundle| bundle.broken.is_none()).flat_map(|it| &it.lanes) {
            match &lane.end {
                _ if lane.due.is_none() => {}
                End::Sender(sender) => sender.watch(sleep),
                End::Receiver(receiver) => receiver.watch(sleep),
            }
        }
    }

    /// Closes every link for good, and so takes back all memory.
    pub(crate) fn hang_up(&mut self) {
        *self = Self::new(None, self.traffic, self.monitor.clone());
    }
}

impl Bundle {
    fn is_busy(&self) -> bool {
        self.lanes.iter().any(|lane| lane.due.is_some())
    }

    fn poll(&mut self, traffic: Traffic) -> Result<(), Fault> {
        for lane in &mut self.lanes {
            let Some(due) = lane.due.filter(|_| self.broken.is_none()) else { continue };
            let connector: &mut dyn Connector = match &mut lane.end {
                End::Sender(sender) => &mut **sender,
                End::Receiver(receiver) => &mut **receiver,
            };
            let error = match connector.poll() {
                Ok(None) => continue,
                Ok(Some(message))
                    if (&message.tag[..3], message.bytes) == (&self.tag[..3], due) =>
                {
                    (lane.due, self.scalar) = (None, message.tag[3]);
                    continue;
                }
                Ok(Some(message)) | Err(Error::TooLong { message, .. }) => {
                    disagreement(traffic, self.peer, self.tag, message.tag).map_or(Ok(()), Err)?;
                    Error::stray_message()
                }
                Err(error) => error,
            };
            self.broken = Some(error);
        }
        Ok(())
    }
}

/// What two tags for the same message prove.
fn disagreement(traffic: Traffic, peer: usize, ours: Tag, theirs: Tag) -> Option<Fault> {
    if ours[0] != theirs[0] || ours[1..3] == theirs[1..3] {
        return None;
    }
    let signature = |[_, kind, count, _]: Tag| Signature::decode([kind, count]);
    Some(match traffic {
        Traffic::Collectives => Fault::Mismatch {
            peer,
            sequence: ours[0],
            ours: signature(ours)?,
            theirs: signature(theirs)?,
        },
        Traffic::Transfers | Traffic::Puts => {
            Fault::Length { peer, sent: theirs[1] as usize, expected: ours[1] as usize }
        }
    })
}

/// The pieces of `parts` that hold `range` of their concatenation.
fn slice(parts: &[Span], range: Range<usize>) -> impl Iterator<Item = Span> {
    let mut end = 0;
    parts.iter().filter_map(move |part| {
        let start = end;
        end += part.bytes;
        let (from, to) = (range.start.max(start), range.end.min(end));
        (from < to).then(|| Span { address: part.address + (from - start), bytes: to - from })
    })
}
