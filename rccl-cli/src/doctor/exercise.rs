//! One rank of the self-test. Its data differs by rank, index and round, and it checks every element.

use std::fmt::Debug;
use std::io::{self, Read};

use anyhow::{Context, Result, bail};
use rccl::{
    Backend, Buffer, Collectives, Communicator, Config, Device, Element, Op, Stream, UniqueId, bf16,
};
use rustix::process::{Signal, set_parent_process_death_signal};

/// Starts the line that tells the parent which transport was chosen.
pub(super) const TRANSPORT: &str = "transport: ";

/// Elements and rounds: each kind of kernel, several times over the same scratch memory.
const SIZES: [(usize, usize); 3] = [(1, 10), (1001, 10), (300_001, 2)];

pub(super) fn run(rank: usize, ranks: usize) -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    rccl::log::install();
    let mut id = [0; UniqueId::BYTES];
    io::stdin().read_exact(&mut id)?;
    let backend = Device::default_backend()?;
    let config =
        Config::default().device(Device::new(backend, rank as u32 % Device::count(backend)?)?);
    let comm = Communicator::join(&UniqueId::from_bytes(id), rank, ranks, config)?;
    println!("{TRANSPORT}{}", comm.report()?.transport);
    for (count, rounds) in SIZES {
        for round in 0..rounds {
            Round { comm: &comm, count, round }
                .play()
                .with_context(|| format!("at {count} elements"))?;
        }
    }
    Ok(())
}

struct Round<'a> {
    comm: &'a Communicator,
    count: usize,
    round: usize,
}

impl Round<'_> {
    fn play(&self) -> Result<()> {
        let &Self { comm, count, .. } = self;
        let (device, rank, size) = (comm.device(), comm.rank(), comm.size());
        let sum = |index| (0..size).fold(0_u32, |sum, any| sum.wrapping_add(self.word(any, index)));
        let input = self.buffer(|index| self.word(rank, index))?;
        let mut output = Buffer::zeroed(device, count)?;
        comm.all_reduce(&input, &mut output, Op::Sum)?;
        check("an all-reduce of uint32", &output, sum)?;

        // The sum is taken in fp32, where it is exact, and rounded once.
        let small = |any, index| (self.word(any, index) >> 24) as f32;
        let mut floats = self.buffer(|index| bf16::from_f32(small(rank, index)))?;
        comm.all_reduce_in_place(&mut floats, Op::Sum)?;
        let total = |index| bf16::from_f32((0..size).map(|any| small(any, index)).sum());
        check("an all-reduce of bfloat16", &floats, total)?;

        let mut all = Buffer::zeroed(device, size * count)?;
        comm.all_gather(&input, &mut all)?;
        check("an all-gather", &all, |index| self.word(index / count, index % count))?;

        let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
        rccl::group(|group| {
            group.on(comm).send(&input, next)?;
            group.on(comm).recv(&mut output, previous)
        })?;
        check("a message", &output, |index| self.word(previous, index))?;

        if device.backend() != Backend::Host {
            let mut stream = Stream::new(device)?;
            let graph =
                stream.capture(|scope| scope.on(comm).all_reduce(&input, &mut output, Op::Sum))?;
            // SAFETY: the buffers are left alone until the stream has finished.
            unsafe { graph.replay(&stream)? };
            stream.synchronize()?;
            comm.status()?;
            check("a replayed all-reduce", &output, sum)?;
        }
        Ok(())
    }

    fn word(&self, rank: usize, index: usize) -> u32 {
        let seed = ((index * 64 + rank) * 16 + self.round + 1) as u64;
        (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
    }

    fn buffer<T: Element>(&self, value: impl Fn(usize) -> T) -> Result<Buffer<T>> {
        Ok(Buffer::from_slice(self.comm.device(), &Vec::from_iter((0..self.count).map(value)))?)
    }
}

fn check<T: Element + PartialEq + Debug>(
    call: &str,
    buffer: &Buffer<T>,
    wanted: impl Fn(usize) -> T,
) -> Result<()> {
    let values = buffer.to_vec()?;
    let mut wrong = values.iter().enumerate().filter(|&(index, value)| *value != wanted(index));
    let Some((index, value)) = wrong.next() else { return Ok(()) };
    let (wanted, others) = (wanted(index), wrong.count());
    bail!("{call} gave {value:?} for {wanted:?} at index {index}, and {others} more wrong elements")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_element_is_named() {
        let buffer = Buffer::from_slice(Device::HOST, &[0_u32, 1, 7, 3, 9]).unwrap();
        let error = check("a call", &buffer, |index| index as u32).unwrap_err();
        assert_eq!(error.to_string(), "a call gave 7 for 2 at index 2, and 1 more wrong elements");
    }
}
