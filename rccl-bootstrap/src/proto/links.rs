//! Links: streams of frames between two slots that know the same key.
//!
//! This layer turns the driver's connections into links and keeps strangers from the rest. A link
//! within one process needs no connection.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;

use super::auth::{HELLO_LEN, Hello, Nonce, REFUSAL, WELCOME_LEN};
use super::wire::{Chunk, Decoder, Frame, Malformed};
use super::{Endpoint, Key, Slot, Time};

/// How many connections may be waiting to prove themselves. The oldest makes room for a new one;
/// if it was ours after all, it calls again.
pub(super) const MAX_STRANGERS: usize = 32;
pub(super) const HELLO_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LinkId(pub(crate) u64);

/// What the driver is to do.
#[derive(Debug)]
pub(crate) enum Action {
    /// Connect; if `same_host`, by Unix socket where that reaches.
    Dial {
        link: LinkId,
        to: Endpoint,
        same_host: bool,
    },
    Send(LinkId, Chunk),
    /// Write out what was sent, then close.
    Close(LinkId),
}

/// How a link ended, when this side did not close it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// Nothing listens there.
    Refused,
    /// Something listens there that does not know the slot or the key.
    Unknown,
    /// The other side hung up.
    Closed,
    /// Nothing got through, and another try may.
    Unreachable(String),
    /// This process cannot make the call.
    Failed(String),
}

pub(super) enum Input {
    Frame(Frame),
    Ended(End),
}

enum State {
    Stranger,
    Calling { welcome: Key },
    Open,
    InProcess { twin: LinkId },
}

struct Link {
    owner: Option<Slot>,
    state: State,
    decoder: Decoder,
    passes_descriptors: bool,
}

/// A slot that takes calls.
struct Door {
    key: Key,
    host: u64,
    seen: HashSet<Nonce>,
}

pub(super) struct Links {
    pub(super) now: Time,
    node: u64,
    issued: u64,
    doors: BTreeMap<Slot, Door>,
    links: BTreeMap<LinkId, Box<Link>>,
    /// Each with the time at which it is turned away.
    strangers: BTreeMap<LinkId, Time>,
    inputs: VecDeque<(LinkId, Input)>,
    pub(super) actions: VecDeque<Action>,
}

impl Links {
    pub(super) fn new(node: u64) -> Self {
        Self {
            now: Time::ZERO,
            node,
            issued: 0,
            doors: BTreeMap::new(),
            links: BTreeMap::new(),
            strangers: BTreeMap::new(),
            inputs: VecDeque::new(),
            actions: VecDeque::new(),
        }
    }

    pub(super) fn after(&self, pause: Duration) -> Time {
        self.now.saturating_add(pause)
    }

    pub(super) fn open_door(&mut self, slot: Slot, key: Key, host: u64) {
        self.doors.insert(slot, Door { key, host, seen: HashSet::new() });
    }

    /// Also closes the slot's links.
    pub(super) fn close_door(&mut self, slot: Slot) {
        self.doors.remove(&slot);
        let owned = self.links.iter().filter(|(_, link)| link.owner == Some(slot));
        for id in owned.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.close(id);
        }
    }

    /// Calls `slot` at `to`. Frames may be sent at once.
    pub(super) fn dial(&mut self, from: Slot, to: Endpoint, slot: Slot, key: &Key) -> LinkId {
        let id = self.issue();
        if to.node != self.node {
            let hello = Hello::new(key, slot, [self.node, id.0]);
            self.insert(id, Some(from), State::Calling { welcome: hello.welcome(key) }, false);
            let same_host = self.doors.get(&from).is_some_and(|door| door.host == to.host);
            self.actions.push_back(Action::Dial { link: id, to, same_host });
            self.send_raw(id, &hello.0);
            return id;
        }
        let twin = self.issue();
        self.insert(id, Some(from), State::InProcess { twin }, true);
        if self.doors.get(&slot).is_some_and(|door| door.key.matches(&key.0)) {
            self.insert(twin, Some(slot), State::InProcess { twin: id }, true);
        } else {
            self.inputs.push_back((id, Input::Ended(End::Unknown)));
        }
        id
    }

    pub(super) fn send(&mut self, id: LinkId, frame: impl Into<Frame>) {
        match self.links.get(&id).map(|link| &link.state) {
            Some(&State::InProcess { twin }) => {
                self.inputs.push_back((twin, Input::Frame(frame.into())));
            }
            Some(_) => self.actions.extend(frame.into().encode().map(|c| Action::Send(id, c))),
            None => {}
        }
    }

    /// The owner hears nothing more of the link.
    pub(super) fn close(&mut self, id: LinkId) {
        self.strangers.remove(&id);
        match self.links.remove(&id).map(|link| link.state) {
            Some(State::InProcess { twin }) => {
                self.inputs.push_back((twin, Input::Ended(End::Closed)));
            }
            Some(_) => self.actions.push_back(Action::Close(id)),
            None => {}
        }
    }

    pub(super) fn owner(&self, id: LinkId) -> Option<Slot> {
        self.links.get(&id)?.owner
    }

    pub(super) fn passes_descriptors(&self, id: LinkId) -> bool {
        self.links.get(&id).is_some_and(|link| link.passes_descriptors)
    }

    pub(super) fn handle_accept(&mut self) -> LinkId {
        if self.strangers.len() == MAX_STRANGERS
            && let Some((oldest, _)) = self.strangers.pop_first()
        {
            self.close(oldest);
        }
        let id = self.issue();
        self.insert(id, None, State::Stranger, false);
        self.strangers.insert(id, self.after(HELLO_LIMIT));
        id
    }

    pub(super) fn allow_descriptors(&mut self, id: LinkId) {
        if let Some(link) = self.links.get_mut(&id) {
            link.passes_descriptors = true;
        }
    }

    pub(super) fn handle_data(&mut self, id: LinkId, mut chunk: Chunk) {
        let Some(link) = self.links.get_mut(&id) else { return };
        if link.owner.is_none() {
            chunk.fds.clear();
        }
        link.decoder.push(chunk);
        match link.state {
            State::Stranger => {
                let hello = link.decoder.take(HELLO_LEN).and_then(|b| b.first_chunk().copied());
                let Some(hello) = hello else { return };
                self.answer(id, &Hello(hello));
            }
            State::Calling { welcome } => match link.decoder.take(WELCOME_LEN) {
                Some(proof) if welcome.matches(&proof) => link.state = State::Open,
                Some(_) => return self.inputs.push_back((id, Input::Ended(End::Unknown))),
                None => return,
            },
            State::Open | State::InProcess { .. } => {}
        }
        let Some(link) = self.links.get_mut(&id) else { return };
        loop {
            match link.decoder.next_frame() {
                Ok(Some(frame)) => self.inputs.push_back((id, Input::Frame(frame))),
                Ok(None) => return,
                Err(Malformed) => return self.inputs.push_back((id, Input::Ended(End::Closed))),
            }
        }
    }

    pub(super) fn handle_end(&mut self, id: LinkId, end: End) {
        let end = match (self.links.get(&id).map(|link| &link.state), end) {
            (Some(State::Stranger), _) => return self.close(id),
            (Some(State::Calling { .. }), End::Closed) => {
                End::Unreachable("the connection closed without an answer".into())
            }
            (Some(State::Open), End::Refused) => End::Closed,
            (_, end) => end,
        };
        self.inputs.push_back((id, Input::Ended(end)));
    }

    pub(super) fn handle_timeout(&mut self) {
        while let Some((&id, &limit)) = self.strangers.first_key_value()
            && limit <= self.now
        {
            self.close(id);
        }
    }

    pub(super) fn next_timeout(&self) -> Option<Time> {
        self.strangers.values().next().copied()
    }

    pub(super) fn poll_input(&mut self) -> Option<(Slot, LinkId, Input)> {
        loop {
            let (id, input) = self.inputs.pop_front()?;
            let Some(owner) = self.owner(id) else { continue };
            if matches!(input, Input::Ended(_)) {
                self.close(id);
            }
            return Some((owner, id, input));
        }
    }

    fn answer(&mut self, id: LinkId, hello: &Hello) {
        if let Some(door) = self.doors.get_mut(&hello.slot())
            && hello.proves(&door.key)
            && door.seen.insert(hello.nonce())
            && let Some(link) = self.links.get_mut(&id)
        {
            (link.owner, link.state) = (Some(hello.slot()), State::Open);
            let welcome = hello.welcome(&door.key);
            self.strangers.remove(&id);
            self.send_raw(id, &welcome.0);
        } else {
            self.send_raw(id, &REFUSAL);
            self.close(id);
        }
    }

    fn issue(&mut self) -> LinkId {
        self.issued += 1;
        LinkId(self.issued)
    }

    fn insert(&mut self, id: LinkId, owner: Option<Slot>, state: State, passes_descriptors: bool) {
        let link = Link { owner, state, decoder: Decoder::default(), passes_descriptors };
        self.links.insert(id, Box::new(link));
    }

    fn send_raw(&mut self, id: LinkId, bytes: &[u8]) {
        self.actions.push_back(Action::Send(id, Bytes::copy_from_slice(bytes).into()));
    }
}
