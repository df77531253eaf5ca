//! Fails each of a rank's calls to the runtime in turn, from init to destroy. The library has to
//! name the call, give no wrong result, hang on neither rank and leak nothing.
//!
//! Of the uses of each call it takes the first and the last; with `--soak`, all.

use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use libloading::Library;
use rccl::{Backend, Buffer, Collectives, Communicator, Config, Device, Op, Stream, UniqueId};

const TRACE: &str = "stand-in HIP: ";
const PATIENCE: Duration = Duration::from_secs(30);

/// Memory is shared by descriptor, by IPC handle, and through the host.
const MACHINES: [[(&str, &str); 2]; 3] = [
    [("STAND_IN_ROCM", "7.14"), ("STAND_IN_LINK", "xgmi")],
    [("STAND_IN_ROCM", "6.2"), ("STAND_IN_LINK", "xgmi")],
    [("STAND_IN_ROCM", "7.0"), ("STAND_IN_LINK", "none")],
];

fn main() -> ExitCode {
    // SAFETY: there is no other thread yet.
    unsafe { env::set_var("NCCL_SOCKET_IFNAME", "lo") };
    // SAFETY: the type is the stand-in's, and a real runtime has no such symbol.
    let (runtime, count) = unsafe {
        let runtime = Library::new("libamdhip64.so").ok();
        let count = runtime.as_ref().and_then(|it| Some(*it.get("standInLiveObjects").ok()?));
        (runtime, count)
    };
    std::mem::forget(runtime);
    let Some(count) = count else {
        eprintln!("not run: needs the stand-in, which `cargo xtask test` provides");
        return ExitCode::SUCCESS;
    };
    match env::var("FAILURES_RANK") {
        Ok(order) => be_a_rank(serde_json::from_str(&order).unwrap(), count),
        Err(_) => fail_each_call(env::args().any(|argument| argument == "--soak")),
    }
}

fn fail_each_call(soak: bool) -> ExitCode {
    let (mut seen, mut trials, mut failures) = (BTreeMap::new(), 0, 0);
    for machine in MACHINES {
        let clean = run_job(&machine, None).unwrap_or_else(|why| panic!("{machine:?}: {why}"));
        assert!(!clean.contains("error:"), "{machine:?}: {clean}");
        let mut uses = BTreeMap::new();
        for line in clean.lines().filter_map(|line| line.strip_prefix(TRACE)) {
            *uses.entry(line.split(' ').next().unwrap().to_owned()).or_insert(0) += 1;
        }
        for (call, &count) in uses.iter().filter(|(call, _)| soak || !seen.contains_key(*call)) {
            for nth in (1..=count).filter(|&nth| soak || nth == 1 || nth == count) {
                trials += 1;
                if let Err(why) = check_failure(&machine, call, nth) {
                    println!("FAILED: use {nth} of {call} on {machine:?}: {why}\n");
                    failures += 1;
                }
            }
        }
        seen.extend(uses);
    }
    println!("{trials} failures of {} calls were tried, and {failures} went wrong", seen.len());
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn check_failure(machine: &[(&str, &str)], call: &str, nth: usize) -> Result<(), String> {
    let output = run_job(machine, Some(format!("{call}:{nth}")))?;
    // How often the library polls differs from run to run, so a late use may not come.
    let has_failed = output.contains(&format!("{TRACE}{call} gives Err(Unknown)"));
    let words = without_trace(&output);
    match has_failed && !words.contains(&format!("{call} failed")) {
        true => Err(format!("no error or warning names it:\n{words}")),
        false => Ok(()),
    }
}

fn without_trace(output: &str) -> String {
    Vec::from_iter(output.lines().filter(|line| !line.starts_with(TRACE))).join("\n")
}

/// Runs two ranks to their end, and returns what the first, which suffers `failure`, has printed.
fn run_job(machine: &[(&str, &str)], failure: Option<String>) -> Result<String, String> {
    let id = UniqueId::generate().unwrap();
    let ranks = [0, 1].map(|rank| {
        let log = tempfile::tempfile().unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command.env("FAILURES_RANK", serde_json::to_string(&(rank, &id.as_bytes()[..])).unwrap());
        command.envs([("RCCL_BACKEND", "hip"), ("NCCL_DEBUG", "WARN"), ("NCCL_MAX_CTAS", "1")]);
        command.envs(machine.iter().copied());
        if rank == 0 {
            command.env("STAND_IN_TRACE", "1").envs(failure.iter().map(|it| ("STAND_IN_FAIL", it)));
        }
        command.stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap());
        (command.spawn().unwrap(), log)
    });
    let deadline = Instant::now() + PATIENCE;
    let [first, second] = ranks.map(|(mut child, mut log)| {
        while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        let (status, mut output) =
            (child.kill().and_then(|()| child.wait()).unwrap(), String::new());
        log.rewind().and_then(|()| log.read_to_string(&mut output)).unwrap();
        (status, output)
    });
    if first.0.success() && second.0.success() {
        return Ok(first.1);
    }
    let tell =
        |(status, output): (_, String)| format!("ended with {status}\n{}", without_trace(&output));
    Err(format!("rank 0 {}\nrank 1 {}", tell(first), tell(second)))
}

type Count = unsafe extern "C" fn(&mut usize, &mut usize);

fn be_a_rank((rank, id): (usize, Vec<u8>), count: Count) -> ExitCode {
    rccl::log::install();
    let report = |error: &rccl::Error| println!("error: {error}");
    // Not the current device, so that the library has to switch. Without it, the rank comes anyway.
    let device = Device::new(Backend::Hip, rank as u32 + 1).inspect_err(report).ok();
    let config = device.into_iter().fold(Config::default(), Config::device);
    let id = UniqueId::from_bytes(id.try_into().unwrap());
    _ = Communicator::join(&id, rank, 2, config).and_then(|comm| work(&comm)).inspect_err(report);

    // A device keeps one stream for the library's own copies.
    let (mut objects, mut streams, deadline) = (0, 0, Instant::now() + PATIENCE / 3);
    loop {
        // SAFETY: the outputs are locals.
        unsafe { count(&mut objects, &mut streams) };
        let files = memory_files();
        if objects == 0 && streams <= 1 && files == 0 {
            // The warning about a release comes after it.
            rccl_device::retire::flush(PATIENCE);
            return ExitCode::SUCCESS;
        }
        assert!(
            Instant::now() < deadline,
            "left: {objects} objects, {streams} streams, {files} files"
        );
        thread::sleep(Duration::from_millis(1));
    }
}

fn memory_files() -> usize {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap();
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.filter(|target| target.to_string_lossy().starts_with("/memfd:")).count()
}

/// A collective, an exchange of messages, and a replay of two collectives.
fn work(comm: &Communicator) -> rccl::Result<()> {
    let (device, peer) = (comm.device(), 1 - comm.rank());
    let mut data = Buffer::from_slice(device, &[comm.rank() as u32 + 1; 4])?;
    let mut inbox = Buffer::<u32>::zeroed(device, 4)?;
    comm.all_reduce_in_place(&mut data, Op::Sum)?;
    rccl::group(|group| {
        group.on(comm).send(&data, peer)?;
        group.on(comm).recv(&mut inbox, peer)
    })?;
    assert_eq!(inbox.to_vec()?, [3; 4]);

    let mut stream = Stream::new(device)?;
    let graph = stream.capture(|scope| {
        scope.on(comm).all_reduce_in_place(&mut data, Op::Sum)?;
        scope.on(comm).all_reduce_in_place(&mut inbox, Op::Sum)
    })?;
    // SAFETY: the buffers outlive the wait, or else the abort.
    unsafe { graph.replay(&stream) }
        .and_then(|()| stream.synchronize())
        .inspect_err(|_| comm.abort())?;
    comm.status()?;
    assert_eq!(data.to_vec()?, [6; 4]);
    Ok(())
}
