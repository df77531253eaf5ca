//! The switchboard's thread. It sleeps unless a connection is being made.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use rccl_device::link::Sleep;
use socket2::Socket;

use super::handshake::{ANSWER, Arrival, CALL, Greeting};
use super::interface::Interface;
use super::{LineId, Shared};
use crate::Options;
use crate::error::failed;

/// Callers that have yet to prove themselves. One more pushes out the oldest, and a rank that is
/// pushed out calls again.
const MAX_CALLERS: usize = 64;
/// Between the attempts of a call, and while no descriptor is free.
const PAUSE: Duration = Duration::from_millis(20);

pub(super) enum Request {
    Dial(LineId, SocketAddr),
    Stop,
}

/// A call of ours.
struct Call {
    id: LineId,
    to: SocketAddr,
    began: Instant,
    stage: Stage,
}

enum Stage {
    PausedUntil(Instant),
    Connecting(Socket),
    Greeted(Socket, Arrival),
}

pub(super) struct Operator {
    options: Options,
    interfaces: Vec<Interface>,
    shared: Arc<Shared>,
    calls: Vec<Call>,
    callers: VecDeque<(Socket, Arrival)>,
}

impl Operator {
    pub(super) fn new(options: Options, interfaces: Vec<Interface>, shared: Arc<Shared>) -> Self {
        Self { options, interfaces, shared, calls: Vec::new(), callers: VecDeque::new() }
    }

    pub(super) fn run(mut self, requests: &mpsc::Receiver<Request>) {
        loop {
            _ = rustix::io::read(&self.shared.bell, &mut [0; 8]);
            for request in requests.try_iter() {
                let Request::Dial(id, to) = request else { return };
                let began = Instant::now();
                self.calls.push(Call { id, to, began, stage: Stage::PausedUntil(began) });
            }
            mem::take(&mut self.callers).into_iter().for_each(|caller| self.hear(caller));
            let listening = self.accept();
            self.calls =
                mem::take(&mut self.calls).into_iter().flat_map(|it| self.pursue(it)).collect();
            self.sleep(listening);
        }
    }

    fn sleep(&self, listening: bool) {
        let idle = listening && self.calls.is_empty();
        let mut sleep = Sleep::new(if idle { Duration::MAX } else { PAUSE });
        sleep.until_readable(self.shared.bell.as_fd());
        for interface in self.interfaces.iter().filter(|_| listening) {
            sleep.until_readable(interface.listener.as_fd());
        }
        self.callers.iter().for_each(|(socket, _)| sleep.until_readable(socket.as_fd()));
        for call in &self.calls {
            match &call.stage {
                Stage::PausedUntil(_) => {}
                Stage::Connecting(socket) => sleep.until_writable(socket.as_fd()),
                Stage::Greeted(socket, _) => sleep.until_readable(socket.as_fd()),
            }
        }
        sleep.wait();
    }

    /// Takes a bounded number of callers, so that a flood starves nothing. False if it cannot.
    fn accept(&mut self) -> bool {
        let mut healthy = true;
        for index in 0..self.interfaces.len() {
            for _ in 0..MAX_CALLERS {
                match self.interfaces[index].accept() {
                    Ok(socket) => self.hear((socket, Arrival::new())),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(_) => healthy &= self.callers.pop_front().is_some(),
                }
            }
        }
        healthy
    }

    fn hear(&mut self, (socket, mut arrival): (Socket, Arrival)) {
        match arrival.read(&socket) {
            Ok(greeting) => match greeting.verify(CALL, &self.options) {
                Some(id) => self.answer(id, socket),
                // Any answer that proves nothing stops a rank of another job from calling again.
                None if greeting.kind == CALL => _ = Greeting::zeroed().send(&socket),
                None => {}
            },
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                if self.callers.len() == MAX_CALLERS {
                    self.callers.pop_front();
                }
                self.callers.push_back((socket, arrival));
            }
            Err(_) => {}
        }
    }

    fn answer(&self, id: LineId, socket: Socket) {
        let mut entries = self.shared.entries();
        let entry = entries.entry(id).or_default();
        let ours_stands = entry.dialled && self.options.rank < id.link.peer;
        if let Some(outcome) = entry.outcome.upgrade()
            && outcome.get().is_none()
            && !ours_stands
            && Greeting::new(ANSWER, &self.options, id).send(&socket).is_ok()
        {
            _ = outcome.set(Ok(socket));
        }
    }

    /// Takes a call as far as it goes, and returns it unless its line is settled.
    fn pursue(&self, mut call: Call) -> Option<Call> {
        let outcome = self.shared.entries()[&call.id].outcome.upgrade();
        let outcome = outcome.filter(|outcome| outcome.get().is_none())?;
        let result = match self.advance(&mut call) {
            Ok(None) if call.began.elapsed() < self.options.timeout => return Some(call),
            Ok(None) => Err(io::Error::other(format!("no answer in {:?}", self.options.timeout))),
            Ok(Some(socket)) => Ok(socket),
            Err(error) => Err(error),
        };
        let (from, to) = (self.interface(&call).address.ip(), call.to);
        _ = outcome.set(result.map_err(failed(format_args!("connect from {from} to {to}"))));
        None
    }

    fn advance(&self, call: &mut Call) -> io::Result<Option<Socket>> {
        let again = Stage::PausedUntil(Instant::now() + PAUSE);
        let hung_up = |error: &io::Error| {
            use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
            matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
        };
        let waits = |error: &io::Error| error.kind() == ErrorKind::WouldBlock;
        call.stage = match mem::replace(&mut call.stage, again) {
            Stage::PausedUntil(time) if time > Instant::now() => Stage::PausedUntil(time),
            Stage::PausedUntil(_) => Stage::Connecting(self.interface(call).dial(call.to)?),
            Stage::Connecting(socket) => {
                match Greeting::new(CALL, &self.options, call.id).send(&socket) {
                    Ok(()) => Stage::Greeted(socket, Arrival::new()),
                    Err(error) if waits(&error) => Stage::Connecting(socket),
                    Err(error) if hung_up(&error) => return Ok(None),
                    Err(error) => return Err(error),
                }
            }
            Stage::Greeted(socket, mut arrival) => match arrival.read(&socket) {
                Ok(answer) if answer.verify(ANSWER, &self.options) == Some(call.id) => {
                    return Ok(Some(socket));
                }
                Ok(_) => return Err(io::Error::other("it does not know this job's secret")),
                Err(error) if waits(&error) => Stage::Greeted(socket, arrival),
                Err(error) if hung_up(&error) => return Ok(None),
                Err(error) => return Err(error),
            },
        };
        Ok(None)
    }

    fn interface(&self, call: &Call) -> &Interface {
        &self.interfaces[call.id.link.rail as usize % self.interfaces.len()]
    }
}
