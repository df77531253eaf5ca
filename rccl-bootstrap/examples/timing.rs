//! Times init, and the news of a death, among processes of this machine.
//!
//! `cargo run --release -p rccl-bootstrap --example timing`

use std::error::Error;
use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rccl_bootstrap::{Event, Options, Session, UniqueId};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const JOBS: usize = 10;
const INITS_PER_JOB: usize = 10;

fn main() -> Result<()> {
    let mut options = Options::default();
    options.socket_ifname = Some("lo".into());
    if let [_, rank, size] = &std::env::args().collect::<Vec<_>>()[..] {
        return be_a_rank(rank.parse()?, size.parse()?, &options);
    }
    println!("| Processes | Init, median | A kill known to all, median |\n|--:|--:|--:|");
    for size in [2, 4, 8, 16] {
        let (mut inits, mut deaths) = (Vec::new(), Vec::new());
        for _ in 0..JOBS {
            let mut ranks = (0..size).map(|rank| spawn(rank, size)).collect::<Result<Vec<_>>>()?;
            for _ in 0..INITS_PER_JOB {
                let began = Instant::now();
                let id = UniqueId::generate(&options)?;
                for stdin in ranks.iter_mut().filter_map(|rank| rank.stdin.as_mut()) {
                    stdin.write_all(id.as_bytes())?;
                }
                hear_from(&mut ranks)?;
                inits.push(began.elapsed());
            }
            let began = Instant::now();
            ranks[0].kill()?;
            hear_from(&mut ranks[1..])?;
            deaths.push(began.elapsed());
            for mut rank in ranks {
                rank.wait()?;
            }
        }
        println!("| {size} | {:.1?} | {:.1?} |", median(inits), median(deaths));
    }
    Ok(())
}

/// For each id on its input, joins a session and leaves the last. Writes a byte then, and at a loss.
fn be_a_rank(rank: usize, size: usize, options: &Options) -> Result<()> {
    let signal = || io::stdout().write_all(b"\n").expect("the parent is reading");
    let on_event = move |event| {
        if matches!(event, Event::Lost { .. }) {
            signal();
        }
    };
    let (mut id, mut sessions) = ([0; 128], Vec::new());
    while io::stdin().read_exact(&mut id).is_ok() {
        let session =
            Session::start(&[UniqueId::from_bytes(id)], rank, size, &[], options, on_event)?;
        session.members()?;
        sessions.clear();
        sessions.push(session);
        signal();
    }
    Ok(())
}

fn spawn(rank: usize, size: usize) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([rank, size].map(|number| number.to_string()));
    Ok(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?)
}

fn hear_from(ranks: &mut [Child]) -> io::Result<()> {
    ranks
        .iter_mut()
        .filter_map(|rank| rank.stdout.as_mut())
        .try_for_each(|out| out.read_exact(&mut [0]))
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
