//! How the ranks come to be, and how they find each other.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::parent_id;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, Result, bail, ensure};
use rccl::{Backend, Device, UniqueId};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{Signal, geteuid, set_parent_process_death_signal};

use super::options::Args;

/// Each launcher's variables for the rank, the size, and both within the node.
const LAUNCHERS: [[&str; 4]; 4] = [
    ["RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"],
    [
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
    // The last is a plain number only if there is one node.
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"],
];

const MEETING_LIMIT: Duration = Duration::from_secs(60);
/// How long the other ranks get to report a failure themselves.
const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(10);

pub(super) enum Role {
    Launcher { ranks: usize },
    Rank(Place),
}

pub(super) struct Place {
    pub(super) rank: usize,
    pub(super) size: usize,
    local_rank: usize,
    is_one_node: bool,
}

impl Role {
    pub(super) fn of(args: &Args) -> Result<Self> {
        let ranks = args.ranks.map(usize::from);
        if let Some((rank, size)) = args.as_rank.zip(ranks) {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            return Ok(Self::Rank(Place { rank, size, local_rank: rank, is_one_node: true }));
        }
        if let Some(place) = LAUNCHERS.into_iter().find_map(Place::read).filter(|_| ranks.is_none())
        {
            ensure!(
                place.rank < place.size,
                "the launcher says rank {} of {}",
                place.rank,
                place.size
            );
            return Ok(Self::Rank(place));
        }
        let devices = Device::count(args.backend()?)? as usize;
        Ok(Self::Launcher { ranks: ranks.unwrap_or(devices.max(2)) })
    }
}

impl Place {
    fn read(names: [&str; 4]) -> Option<Self> {
        let [rank, size, local_rank, local_size] = names.map(number);
        Some(Self {
            rank: rank?,
            size: size?,
            local_rank: local_rank?,
            is_one_node: local_size == size,
        })
    }

    pub(super) fn device(&self, backend: Backend) -> Result<Device> {
        Ok(Device::new(backend, self.local_rank as u32 % Device::count(backend)?)?)
    }

    /// Call it while the process has one thread.
    pub(super) fn unique_id(&self) -> Result<UniqueId> {
        let settings = rccl::settings::list();
        if settings
            .iter()
            .any(|variable| variable.name == "NCCL_COMM_ID" && variable.value.is_some())
        {
            return Ok(UniqueId::generate()?);
        }
        if self.is_one_node {
            return self.id_from_sibling().context(
                "the ranks of this machine did not meet; if they have different parent processes, \
                 set NCCL_COMM_ID to a host:port for rank 0",
            );
        }
        let Some((host, port)) = env::var("MASTER_ADDR").ok().zip(number("MASTER_PORT")) else {
            bail!("ranks on several nodes need NCCL_COMM_ID, set to a host:port for rank 0");
        };
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        // SAFETY: no other thread exists.
        unsafe { env::set_var("NCCL_COMM_ID", format!("{host}:{}", port + 1)) };
        Ok(UniqueId::generate()?)
    }

    /// Rank 0 hands the id out on a socket that is named after the ranks' common parent.
    fn id_from_sibling(&self) -> Result<UniqueId> {
        let name = format!("rccl-bench-{}-{}", geteuid().as_raw(), parent_id());
        let address = SocketAddr::from_abstract_name(name)?;
        let is_ours =
            |peer: &UnixStream| socket_peercred(peer).is_ok_and(|peer| peer.uid == geteuid());
        if self.rank == 0 {
            let (listener, id) = (UnixListener::bind_addr(&address)?, UniqueId::generate()?);
            let others = self.size - 1;
            thread::spawn(move || {
                let peers = listener.incoming().map_while(io::Result::ok).filter(is_ours);
                // A rank that gets no id is named when init times out.
                peers.take(others).for_each(|mut peer| _ = peer.write_all(id.as_bytes()));
            });
            return Ok(id);
        }
        let start = Instant::now();
        let mut first = loop {
            match UnixStream::connect_addr(&address) {
                Err(_) if start.elapsed() < MEETING_LIMIT => thread::sleep(POLL),
                connected => break connected?,
            }
        };
        ensure!(is_ours(&first), "another user holds the socket");
        let mut bytes = [0; UniqueId::BYTES];
        first.read_exact(&mut bytes)?;
        Ok(UniqueId::from_bytes(bytes))
    }
}

fn number(variable: &str) -> Option<usize> {
    env::var(variable).ok()?.parse().ok()
}

/// Runs this command again as each rank. Ranks that outlive this process are killed.
pub(super) fn launch(ranks: usize) -> Result<()> {
    let start = |rank| {
        let place = [format!("--ranks={ranks}"), format!("--as-rank={rank}")];
        Command::new(env::current_exe()?).args(env::args_os().skip(1)).args(place).spawn()
    };
    let children = (0..ranks).map(start).collect::<io::Result<Vec<Child>>>();
    let mut children = children.context("cannot start the ranks")?;
    let mut first_failure = None;
    loop {
        let statuses = children.iter_mut().map(Child::try_wait).collect::<io::Result<Vec<_>>>()?;
        let ended =
            statuses.iter().enumerate().filter_map(|(rank, status)| Some((rank, (*status)?)));
        let have_ended = ended.clone().count() == ranks;
        // A rank that was killed is the cause of the others' errors.
        let failed = ended.filter(|(_, status)| !status.success());
        match failed.min_by_key(|(_, status)| status.code()) {
            Some((rank, status)) => {
                let is_late = first_failure.get_or_insert_with(Instant::now).elapsed() > GRACE;
                ensure!(!have_ended && !is_late, "rank {rank} failed ({status})");
            }
            None if have_ended => return Ok(()),
            None => {}
        }
        thread::sleep(POLL);
    }
}
