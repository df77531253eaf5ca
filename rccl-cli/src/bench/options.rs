//! The command line, and the cases that it asks for.

use std::iter::successors;
use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use rccl::raw::Reduction;
use rccl::{Backend, DataType, Device};

use super::case::{Case, Operation};
use super::registration::Registration;

const EXAMPLES: &str = "\
Examples:
  rccl bench                                    all-reduce from 8 B to 32 MiB, on this machine
  rccl bench all_gather alltoall --ranks 4 -b 1K -e 256M -f 2
  rccl bench -d float,half,bfloat16 -o sum,max  several types and operators
  rccl bench -f 1.19 -G 10                      four sizes to a doubling, replayed from a graph
  rccl bench --odd --offset 1                   counts and addresses that fit no vector
  rccl bench -b 1K -e 1K -m 64                  a group of 64 calls against 64 separate ones
  mpirun -n 8 rccl bench                        or torchrun --no-python, or srun";

const LARGEST_BY_DEFAULT: usize = 32 << 20;
const MOST_BYTES: usize = 1 << 40;
const MOST_SIZES: usize = 100_000;

/// Time collectives and check every element of their results
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct Args {
    /// What to time
    #[arg(default_value = "all_reduce", value_name = "OPERATION")]
    operations: Vec<Operation>,
    /// Start this many processes [default: the launcher's ranks; else one a GPU, and at least 2]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub(super) ranks: Option<u16>,
    /// Where the buffers are [default: RCCL_BACKEND; else a GPU if there is one]
    #[arg(long)]
    backend: Option<BackendName>,
    /// The smallest size, in bytes or with K, M or G
    #[arg(short = 'b', long, default_value = "8", value_parser = bytes, value_name = "SIZE")]
    minbytes: usize,
    /// The largest size [default: 32M]
    #[arg(short = 'e', long, value_parser = bytes, value_name = "SIZE")]
    maxbytes: Option<usize>,
    /// Multiply the size by this; it need not be whole
    #[arg(short = 'f', long, default_value_t = 4.0, value_name = "FACTOR")]
    stepfactor: f64,
    /// Add this to the size instead
    #[arg(short = 'i', long, value_parser = bytes, conflicts_with = "stepfactor", value_name = "SIZE")]
    stepbytes: Option<usize>,
    /// Make each even count odd, by adding an element
    #[arg(long)]
    odd: bool,
    /// Start each buffer this many elements past an aligned address
    #[arg(long, default_value_t = 0, value_name = "ELEMENTS")]
    pub(super) offset: u16,
    /// Element types: all, or some of int8, uint8, int32, uint32, int64, uint64, half, float, double,
    /// bfloat16, f8e4m3, f8e5m2
    #[arg(short = 'd', long, default_value = "float", value_parser = datatypes, value_name = "LIST")]
    datatype: List<DataType>,
    /// Operators: all, or some of sum, prod, max, min, avg, mulsum
    #[arg(short = 'o', long, default_value = "sum", value_parser = reductions, value_name = "LIST")]
    op: List<Reduction>,
    /// The root, for operations that have one
    #[arg(short = 'r', long, default_value_t = 0)]
    root: usize,
    /// Timed iterations
    #[arg(short = 'n', long, default_value = "20", value_name = "N")]
    pub(super) iters: NonZeroUsize,
    /// Untimed iterations before them
    #[arg(short = 'w', long, alias = "warmup_iters", default_value_t = 5, value_name = "N")]
    pub(super) warmup_iters: usize,
    /// Put this many calls in each iteration's group, and also time them ungrouped
    #[arg(short = 'm', long, alias = "agg_iters", default_value_t = 1, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub(super) agg_iters: u16,
    /// Iterations whose every element is checked
    #[arg(short = 'c', long, default_value_t = 1, value_name = "N")]
    pub(super) check: usize,
    /// Capture the iterations in a GPU graph, and replay it this many times
    #[arg(short = 'G', long, alias = "cudagraph", alias = "hipgraph", default_value_t = 0)]
    #[arg(value_name = "N")]
    pub(super) graph: usize,
    /// How the buffers are registered; 0, 1 and 2 stand for the same
    #[arg(
        short = 'R',
        long,
        alias = "local_register",
        default_value = "plain",
        value_name = "KIND"
    )]
    pub(super) register: Registration,
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
    /// nccl-tests' GPUs a thread; each process here has one
    #[arg(short = 'g', long, hide = true, value_parser = one_gpu)]
    ngpus: Option<()>,
    /// Marks a process that `rccl bench` started
    #[arg(long, hide = true, requires = "ranks")]
    pub(super) as_rank: Option<usize>,
}

/// Hides the `Vec` from clap, which would take it for a repeated option.
type List<T> = Vec<T>;

#[derive(Clone, Copy, ValueEnum)]
enum BackendName {
    Hip,
    Cuda,
    Host,
}

impl Args {
    pub(super) fn backend(&self) -> Result<Backend> {
        let backend = match self.backend {
            Some(BackendName::Hip) => Backend::Hip,
            Some(BackendName::Cuda) => Backend::Cuda,
            Some(BackendName::Host) => Backend::Host,
            None => Device::default_backend()?,
        };
        ensure!(
            backend != Backend::Host || self.graph == 0,
            "-G needs a GPU: the host has no graphs"
        );
        Ok(backend)
    }

    pub(super) fn sizes(&self) -> Result<Vec<usize>> {
        let first = self.minbytes;
        let last = self.maxbytes.unwrap_or(first.max(LARGEST_BY_DEFAULT));
        ensure!(first <= last, "-b is {first}, which is more than -e, {last}");
        ensure!(self.stepfactor > 1.0, "-f is {}, but must be more than 1", self.stepfactor);
        ensure!(self.stepbytes != Some(0), "-i must be more than 0");
        let next = |&size: &f64| match self.stepbytes {
            Some(step) => Some(size + step as f64),
            None => Some((size * self.stepfactor).max(size + 1.0)),
        };
        let sizes = successors(Some(first as f64), next).map(|size| size.round() as usize);
        let sizes = Vec::from_iter(sizes.take_while(|&size| size <= last).take(MOST_SIZES + 1));
        ensure!(sizes.len() <= MOST_SIZES, "that is over {MOST_SIZES} sizes: take larger steps");
        Ok(sizes)
    }

    pub(super) fn cases(&self, sizes: &[usize], ranks: usize) -> Result<Vec<Case>> {
        let root = self.root;
        ensure!(root < ranks, "-r is {root}, but the ranks are 0 to {}", ranks - 1);
        let mut cases = Vec::new();
        for &operation in &self.operations {
            let reductions = if operation.reduces() { &self.op[..] } else { &[Reduction::Sum] };
            for &datatype in &self.datatype {
                for &reduction in reductions {
                    cases.extend(sizes.iter().map(|size| {
                        let count = size / datatype.size() / operation.blocks_in_size(ranks);
                        let count = count.max(1) | usize::from(self.odd);
                        Case { operation, datatype, reduction, root, count, ranks }
                    }));
                }
            }
        }
        cases.dedup();
        Ok(cases)
    }
}

pub(crate) fn bytes(text: &str) -> Result<usize, String> {
    let upper = text.trim().to_ascii_uppercase();
    let number = upper.trim_end_matches(char::is_alphabetic);
    let shift = match upper[number.len()..].trim_end_matches("IB").trim_end_matches('B') {
        "" => 0,
        "K" => 10,
        "M" => 20,
        "G" => 30,
        _ => return Err("the unit must be K, M or G".into()),
    };
    let bytes = number.trim().parse::<f64>().map(|number| number * f64::from(1 << shift));
    let bytes = bytes.ok().filter(|bytes| (0.0..=MOST_BYTES as f64).contains(bytes));
    bytes.map(|bytes| bytes as usize).ok_or("it must be a size from 0 to 1024G".into())
}

/// nccl-tests' name for a type.
pub(crate) fn datatype_name(datatype: DataType) -> &'static str {
    match datatype {
        DataType::F16 => "half",
        DataType::F32 => "float",
        DataType::F64 => "double",
        DataType::F8E4M3 => "f8e4m3",
        DataType::F8E5M2 => "f8e5m2",
        other => other.name(),
    }
}

/// nccl-tests' name for an operator.
pub(crate) fn reduction_name(reduction: Reduction) -> String {
    reduction.to_string().replace("premul", "mul")
}

pub(crate) fn datatypes(list: &str) -> Result<Vec<DataType>, String> {
    choose(list, &DataType::ALL, |datatype| datatype_name(datatype).into())
}

pub(crate) fn reductions(list: &str) -> Result<Vec<Reduction>, String> {
    choose(list, &Reduction::ALL, reduction_name)
}

/// Takes nccl-tests' names and the library's own.
fn choose<T: Copy + ToString>(
    list: &str,
    all: &[T],
    name: fn(T) -> String,
) -> Result<Vec<T>, String> {
    if list == "all" {
        return Ok(all.to_vec());
    }
    let find = |word: &str| {
        let word = word.trim().to_lowercase();
        all.iter().copied().find(|&item| name(item) == word || item.to_string() == word).ok_or_else(
            || {
                let names = Vec::from_iter(all.iter().copied().map(name));
                format!("{word:?} is none of {}", names.join(", "))
            },
        )
    };
    list.split(',').map(find).collect()
}

fn one_gpu(text: &str) -> Result<(), &'static str> {
    (text == "1").then_some(()).ok_or("each process has one GPU; use --ranks")
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (text, size) in
            [("8", 8), ("8B", 8), ("4k", 4096), ("1.5M", 3 << 19), ("2 GiB", 2 << 30)]
        {
            assert_eq!(super::bytes(text), Ok(size), "{text}");
        }
        for text in ["", "M", "-1", "8X", "nan", "inf", "1e30", "2000G", "4é"] {
            assert!(super::bytes(text).is_err(), "{text}");
        }
    }
}
