//! A child process that does what it is told, a line at a time, and answers with a line.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::process::{self, Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;
use std::{env, thread};

use rccl_bootstrap::{Event, Family, Options, Result, Session, UniqueId};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::dup;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, kill_process, setrlimit, waitpid,
};

pub(crate) const FLAG: &str = "--puppet";
const PATIENCE: Duration = Duration::from_secs(30);

/// The test's end. Dropping it kills the child.
pub(crate) struct Puppet {
    child: Child,
    answers: Receiver<String>,
}

impl Puppet {
    pub(crate) fn spawn() -> Self {
        Self::spawn_under(&[])
    }

    /// Starts it as the argument of the command `wrapper`, and waits until it runs.
    pub(crate) fn spawn_under(wrapper: &[&str]) -> Self {
        let mut command = Command::new("env");
        command.args(wrapper).arg(env::current_exe().unwrap()).arg(FLAG);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let puppet = Self { child, answers };
        puppet.order("ifname lo");
        puppet
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn send(&self, command: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{command}").unwrap();
    }

    #[track_caller]
    pub(crate) fn answer(&self) -> String {
        self.answers.recv_timeout(PATIENCE).expect("the child neither hangs nor dies")
    }

    #[track_caller]
    pub(crate) fn ask(&self, command: &str) -> String {
        self.send(command);
        self.answer()
    }

    #[track_caller]
    pub(crate) fn order(&self, command: &str) {
        assert_eq!(self.ask(command), "ok", "{command}");
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Puppet {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// The child's end. Commands apply to its newest session.
struct State {
    options: Options,
    sessions: Vec<Session>,
    sender: Sender<Event>,
    events: Receiver<Event>,
}

pub(crate) fn obey() {
    limit_descriptors(256);
    let (sender, events) = mpsc::channel();
    let mut state = State { options: Options::default(), sessions: Vec::new(), sender, events };
    for line in io::stdin().lines() {
        let line = line.unwrap();
        match state.perform(&line.split(' ').collect::<Vec<_>>()) {
            Ok(None) => println!("ok"),
            Ok(Some(answer)) => println!("{answer}"),
            Err(error) => println!("{error:?}"),
        }
    }
}

impl State {
    fn perform(&mut self, words: &[&str]) -> Result<Option<String>> {
        let number = |word: &str| word.parse::<usize>().unwrap();
        let millis = |word| Duration::from_millis(number(word) as u64);
        let numbers = |words: &[&str]| words.iter().map(|word| number(word)).collect::<Vec<_>>();
        let sender = self.sender.clone();
        let on_event = move |event| drop(sender.send(event));
        match *words {
            ["ifname", rule] => self.options.socket_ifname = Some(rule.into()),
            ["family", "4"] => self.options.socket_family = Some(Family::Ipv4),
            ["family", "6"] => self.options.socket_family = Some(Family::Ipv6),
            ["comm_id", address] => self.options.comm_id = Some(address.into()),
            ["secret", text] => self.options.secret = Some(text.into()),
            ["host", name] => self.options.host_id = Some(name.into()),
            ["timeout", time] => self.options.init_timeout = millis(time),
            ["heartbeat", time] => self.options.heartbeat_limit = millis(time),
            ["descriptors", count] => limit_descriptors(number(count) as u64),
            ["spare_descriptors", count] => {
                limit_descriptors(256);
                // Each takes the lowest free number, so those that were inherited do not count.
                let spare: Vec<_> = (0..number(count)).map(|_| dup(io::stdin()).unwrap()).collect();
                limit_descriptors(spare.last().unwrap().as_raw_fd() as u64 + 1);
            }
            // SAFETY: `setuid` has no preconditions.
            ["become_nobody"] => assert_eq!(unsafe { libc::setuid(65534) }, 0),
            ["id"] => {
                let id = UniqueId::generate(&self.options)?;
                return Ok(Some(id.as_bytes().map(|byte| format!("{byte:02x}")).concat()));
            }
            ["start", ids, rank, size] => {
                let ids: Vec<_> = ids.split(',').map(parse_id).collect();
                let session =
                    Session::start(&ids, number(rank), number(size), &[], &self.options, on_event);
                self.sessions.push(session?);
            }
            ["derive", ref ranks @ ..] => {
                let child = self.session().derive(&numbers(ranks), &[], on_event)?;
                self.sessions.push(child);
            }
            ["members"] => drop(self.session().members()?),
            ["describe"] => return Ok(Some(format!("{:?}", self.session().members()?))),
            ["gather", len] => gather(self.session(), number(len))?,
            ["exchange", ref peers @ ..] => exchange(self.session(), &numbers(peers))?,
            ["goodbye"] => self.session().goodbye(&[self.session().rank() as u8]),
            ["drop"] => self.sessions.clear(),
            ["event"] => return Ok(Some(format!("{:?}", self.events.recv().unwrap()))),
            ["no_event"] => {
                return Ok(self.events.try_recv().ok().map(|event| format!("{event:?}")));
            }
            ["census"] => {
                let count = |path| fs::read_dir(path).unwrap().count();
                return Ok(Some(format!(
                    "{} fds, {} threads",
                    count("/proc/self/fd"),
                    count("/proc/self/task")
                )));
            }
            ["fork", how] => self.fork_worker(how),
            ["fork_ranks", size] => self.fork_ranks(number(size))?,
            _ => panic!("unknown command {words:?}"),
        }
        Ok(None)
    }

    fn session(&self) -> &Session {
        self.sessions.last().unwrap()
    }

    /// Forks a worker that `exits` at once, or `stays` until the test ends; a `raw` one does that
    /// without libc's knowledge.
    fn fork_worker(&mut self, how: &str) {
        // SAFETY: the child of a raw clone only reads and exits; libc prepares for the others.
        let pid = unsafe {
            match how {
                "raw" => libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) as i32,
                _ => libc::fork(),
            }
        };
        match (pid, how) {
            (0, "exits") => {
                assert!(self.session().all_gather(&[]).is_err());
                self.session().report_fault("from a worker");
                self.sessions.clear();
                process::exit(0);
            }
            (0, _) => {
                let stdin = io::stdin();
                let hangup = rustix::event::PollFd::new(&stdin, rustix::event::PollFlags::empty());
                let _ = rustix::event::poll(&mut [hangup], None);
                // SAFETY: `_exit` has no preconditions.
                unsafe { libc::_exit(0) }
            }
            (_, "exits") => expect_success(pid),
            _ => {}
        }
    }

    fn fork_ranks(&self, size: usize) -> Result<()> {
        let id = UniqueId::generate(&self.options)?;
        let fork_rank = |rank| {
            // SAFETY: the only other thread is the library's, which prepares for a fork.
            let pid = unsafe { libc::fork() };
            if pid == 0 {
                let session = Session::start(&[id], rank, size, &[], &self.options, drop).unwrap();
                let members = session.members().unwrap();
                let process = members[rank].process;
                assert_eq!(members.iter().filter(|member| member.process == process).count(), 1);
                gather(&session, 1).unwrap();
                drop(session);
                process::exit(0);
            }
            pid
        };
        (0..size).map(fork_rank).collect::<Vec<_>>().into_iter().for_each(expect_success);
        Ok(())
    }
}

fn limit_descriptors(limit: u64) {
    setrlimit(Resource::Nofile, Rlimit { current: Some(limit), maximum: Some(256) }).unwrap();
}

fn expect_success(pid: i32) {
    let (_, status) = waitpid(Pid::from_raw(pid), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
}

fn parse_id(hex: &str) -> UniqueId {
    let byte =
        |i: usize| hex.get(2 * i..2 * i + 2).map_or(0, |it| u8::from_str_radix(it, 16).unwrap());
    UniqueId::from_bytes(std::array::from_fn(byte))
}

fn gather(session: &Session, len: usize) -> Result<()> {
    let part = |rank: usize| (0..len).map(|i| (i % 251 + rank) as u8).collect::<Vec<_>>();
    let expected: Vec<_> = (0..session.size()).map(part).collect();
    assert!(session.all_gather(&part(session.rank()))? == expected);
    Ok(())
}

fn exchange(session: &Session, peers: &[usize]) -> Result<()> {
    let files = [0, 1, 2, 3].map(|index| {
        let file = File::from(memfd_create("test", MemfdFlags::CLOEXEC).unwrap());
        file.write_all_at(&[session.rank() as u8, index], 0).unwrap();
        file
    });
    let parcels = session.exchange_local(
        peers,
        &[session.rank() as u8],
        &files.each_ref().map(File::as_fd),
    )?;
    for (&peer, parcel) in peers.iter().zip(parcels) {
        let parcel = parcel?;
        assert_eq!((parcel.bytes, parcel.fds.len()), (vec![peer as u8], files.len()));
        for (index, fd) in parcel.fds.iter().enumerate() {
            let mut content = [0; 2];
            rustix::io::pread(fd, &mut content, 0).unwrap();
            assert_eq!(content, [peer as u8, index as u8]);
        }
    }
    Ok(())
}
