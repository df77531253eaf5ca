//! Four threads sum an array, each as a rank on the host: `cargo run -p rccl --example all_reduce`

use std::thread;

use rccl::{Collectives, Communicator, Config, Device, Op, UniqueId};

const RANKS: usize = 4;

fn run_rank(id: UniqueId, rank: usize) -> rccl::Result<()> {
    let comm = Communicator::join(&id, rank, RANKS, Config::default().device(Device::HOST))?;
    let mut data = vec![rank as f32 + 1.0; 1_000_000];
    comm.all_reduce_in_place(&mut data, Op::Sum)?;
    assert!(data.iter().all(|&sum| sum == 1.0 + 2.0 + 3.0 + 4.0));
    println!("rank {rank}: every sum is right");
    Ok(())
}

fn main() -> rccl::Result<()> {
    // Between processes, send `id.as_bytes()` by any means.
    let id = UniqueId::generate()?;
    let threads = Vec::from_iter((0..RANKS).map(|rank| thread::spawn(move || run_rank(id, rank))));
    threads.into_iter().try_for_each(|thread| thread.join().expect("no rank panics"))
}
