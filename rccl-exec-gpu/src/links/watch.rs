//! Decides when a kernel's wait for a link is hopeless, and who is to blame.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rccl_device::Region;
use rccl_device::fifo::Fifo;
use rccl_device::link::Error;
use rccl_kernels::layout::FIFO_REFUSED;
use rccl_plan::{Direction, Fault, Vigil};

/// What the monitor knows about a rank's links. It also keeps all memory that their kernels touch.
#[derive(Debug)]
pub(crate) struct Watch {
    /// The ranks of the team, by seat.
    team: Vec<usize>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    ports: Vec<Port>,
    programs: Vec<Region>,
    departed: BTreeSet<usize>,
    /// By peer: the first failure of a link.
    causes: HashMap<usize, Error>,
}

#[derive(Debug)]
struct Port {
    peer: usize,
    direction: Direction,
    fifo: Fifo,
    vigil: Vigil,
}

impl Watch {
    pub(super) fn new(team: &[usize]) -> Self {
        Self { team: team.to_vec(), state: Mutex::default() }
    }

    pub(crate) fn seat(&self, rank: usize) -> Option<usize> {
        self.team.binary_search(&rank).ok()
    }

    pub(crate) fn member(&self, seat: usize) -> usize {
        self.team[seat]
    }

    /// For a rank of another team.
    pub(crate) fn depart(&self, peer: usize) {
        self.lock().departed.insert(peer);
    }

    /// The peers that a kernel has been waiting for.
    pub(crate) fn awaited(&self) -> Vec<usize> {
        let state = self.lock();
        let awaited = state.ports.iter().filter(|port| port.fifo.control().awaited() != 0);
        awaited.map(|port| port.peer).collect()
    }

    /// Why a wait cannot end well, if that is so.
    pub(crate) fn verdict(&self) -> Option<Fault> {
        let State { ports, departed, causes, .. } = &mut *self.lock();
        let judge = |port: &mut Port| {
            port.judge(causes.get(&port.peer), departed.contains(&port.peer)).err()
        };
        ports.iter_mut().find_map(judge)
    }

    pub(super) fn add(&self, peer: usize, direction: Direction, fifo: Fifo) {
        self.lock().ports.push(Port { peer, direction, fifo, vigil: Vigil::default() });
    }

    pub(super) fn keep(&self, programs: Region) {
        self.lock().programs.push(programs);
    }

    /// Says why a link to `peer` has ended, before its FIFO is marked.
    pub(super) fn explain(&self, peer: usize, cause: Error) {
        self.lock().causes.entry(peer).or_insert(cause);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Port {
    fn judge(&mut self, cause: Option<&Error>, has_departed: bool) -> Result<(), Fault> {
        let control = self.fifo.control();
        // Once it is broken, the proxy's counter is final.
        let (is_broken, awaited) = (control.is_broken(), control.awaited());
        let reached = match self.direction {
            Direction::Send => control.freed(),
            Direction::Receive => control.posted(),
        };
        let ending = match awaited {
            FIFO_REFUSED => Some(Error::stray_message()),
            _ if awaited <= reached => {
                self.vigil = Vigil::default();
                return Ok(());
            }
            _ => is_broken.then(|| cause.cloned().unwrap_or(Error::Closed)),
        };
        self.vigil.check(self.peer, ending.as_ref(), has_departed)
    }
}

#[cfg(test)]
mod tests {
    use rccl_device::Host;
    use rccl_device::fifo::Control;
    use rccl_device::link::Message;

    use super::*;

    /// Does what a kernel does in a long wait.
    fn wait_for(fifo: &Fifo, count: u64) {
        // SAFETY: a word of the FIFO's control, which no other thread uses.
        unsafe { *((fifo.layout().control as usize + Control::AWAITED) as *mut u64) = count };
    }

    #[test]
    fn a_broken_link_is_blamed_if_no_news_of_its_peer_comes() {
        let (watch, fifo) = (Watch::new(&[0]), Fifo::new(&Host, 4096).unwrap());
        let cause = Error::Failed("no route".to_owned());
        watch.add(70, Direction::Send, fifo.clone());
        fifo.control().post(0, Message::default());
        wait_for(&fifo, 1);
        watch.explain(70, cause.clone());
        fifo.control().set_broken();
        assert_eq!(watch.verdict(), None);
        std::thread::sleep(std::time::Duration::from_millis(2100));
        assert_eq!(watch.verdict(), Some(Fault::Link { peer: 70, cause }));
    }

    #[test]
    fn a_peer_that_has_left_is_blamed_only_for_what_it_has_not_sent() {
        for (posted, is_broken, awaited, expected) in [
            (1, true, 0, None),
            (1, true, 1, None),
            (1, false, 2, None),
            (1, true, 2, Some(Fault::Departed { peer: 70 })),
            (1, false, FIFO_REFUSED, Some(Fault::Departed { peer: 70 })),
        ] {
            let (watch, fifo) = (Watch::new(&[0]), Fifo::new(&Host, 4096).unwrap());
            watch.add(70, Direction::Receive, fifo.clone());
            watch.depart(70);
            fifo.control().post(posted - 1, Message::default());
            if is_broken {
                fifo.control().set_broken();
            }
            wait_for(&fifo, awaited);
            assert_eq!(watch.verdict(), expected, "broken: {is_broken}, awaited: {awaited}");
            assert_eq!(watch.awaited(), Vec::from_iter((awaited != 0).then_some(70)));
        }
    }
}
