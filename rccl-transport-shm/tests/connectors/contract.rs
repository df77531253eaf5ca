//! What the connectors of any memory transport must do. The P2P crate runs this file too.

use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use std::{env, fs, io, slice};

use rccl_device::gpu::Runtime;
use rccl_device::{Backend, Device, Handle, Host, Region};

use crate::{RecvConnector, SendConnector, registered};

const SIZES: [usize; 5] = [256, 4 << 10, 16 << 10, 135_168, 256 << 20];
const TRANSFERS: usize = 5;
/// Makes this binary the sender. It holds the handle's message, byte by byte.
const SENDER: &str = "CONNECTOR_HANDLE";
/// Has the sender move the data with a copy engine.
const BY_ENGINE: &str = "CONNECTOR_BY_ENGINE";

/// One period of a transfer's bytes. Its length is prime, which exposes a misplaced page.
fn pattern(transfer: usize) -> Vec<u8> {
    (0..4099).map(|index| (index * 7 + index / 256 + transfer + 1) as u8).collect()
}

fn write(region: &Region, transfer: usize) {
    // SAFETY: the region is host memory, and the two ends take turns.
    let bytes = unsafe { slice::from_raw_parts_mut(region.address() as *mut u8, region.bytes()) };
    let pattern = pattern(transfer);
    bytes.chunks_mut(pattern.len()).for_each(|part| part.copy_from_slice(&pattern[..part.len()]));
}

fn holds(region: &Region, pattern: &[u8]) -> bool {
    // SAFETY: as in `write`.
    let bytes = unsafe { slice::from_raw_parts(region.address() as *const u8, region.bytes()) };
    bytes.chunks(pattern.len()).all(|part| *part == pattern[..part.len()])
}

/// The first GPU, or else the host.
fn engine() -> &'static dyn Device {
    match Runtime::find().unwrap() {
        Some(runtime) => Box::leak(Box::new(runtime.device(0).unwrap())),
        None => &Host,
    }
}

/// Has `device` copy between two regions, which on a GPU is work for a copy engine.
fn copy(device: &dyn Device, to: &Region, from: &Region) {
    // SAFETY: both have that length, and the two ends take turns.
    unsafe { device.copy(to.address(), from.address(), from.bytes()) }.unwrap();
}

/// The child's standard output is the handle's descriptor; its input and error say whose turn it is.
fn be_the_sender(message: &str) -> ! {
    let message = message.split(' ').map(|byte| byte.parse().unwrap()).collect();
    let descriptor = Some(io::stdout().as_fd().try_clone_to_owned().unwrap());
    let engine = env::var_os(BY_ENGINE).map(|_| engine());
    let sender =
        SendConnector::connect(engine.unwrap_or(&Host), &Handle { message, descriptor }).unwrap();
    let bytes = sender.region().bytes();
    let own = engine
        .map(|engine| (engine, Host.allocate(bytes).unwrap(), engine.allocate(bytes).unwrap()));
    for transfer in (0..).take_while(|_| io::stdin().read_exact(&mut [0]).is_ok()) {
        if let Some((engine, draft, source)) = &own {
            write(draft, transfer);
            copy(*engine, source, draft);
            copy(*engine, sender.region(), source);
        } else {
            write(sender.region(), transfer);
        }
        io::stderr().write_all(b".").unwrap();
    }
    std::process::exit(0)
}

/// Runs before `main`, since the test harness would write to standard output.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn start() {
        _ = env::var(SENDER).inspect(|message| be_the_sender(message));
    }
    start
};

/// Has another process fill `region` that many times, by its own stores or by an `engine`.
fn receive(region: &Region, handle: Handle, engine: Option<&dyn Device>, transfers: usize) {
    let Handle { message, descriptor } = handle;
    let mut sender = Command::new(env::current_exe().unwrap())
        .env(SENDER, Vec::from_iter(message.iter().map(u8::to_string)).join(" "))
        .envs(engine.map(|_| (BY_ENGINE, "1")))
        .stdin(Stdio::piped())
        .stdout(descriptor.unwrap())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let seen = engine.map_or(region.clone(), |_| Host.allocate(region.bytes()).unwrap());
    for transfer in 0..transfers {
        sender.stdin.as_mut().unwrap().write_all(b".").unwrap();
        sender.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        engine.inspect(|engine| copy(*engine, &seen, region));
        assert!(holds(&seen, &pattern(transfer)), "{} bytes, #{transfer}", region.bytes());
    }
    assert!(sender.wait().unwrap().success());
}

#[test]
fn five_transfers_in_a_row_reach_another_process_at_every_size() {
    for bytes in SIZES {
        let (receiver, handle) = RecvConnector::new(&Host, bytes).unwrap();
        assert_eq!(receiver.region().bytes(), bytes);
        assert!(holds(receiver.region(), &[0; 4096]), "{bytes} new bytes are not zero");
        receive(receiver.region(), handle, None, TRANSFERS);
    }
}

#[test]
fn transfers_reach_a_registered_buffer_at_every_size() {
    for bytes in SIZES {
        let (buffer, handle) = registered(&Host, bytes);
        receive(&buffer, handle, None, 2);
    }
}

#[test]
fn a_copy_engine_fills_a_connector_and_a_registered_buffer_at_every_size() {
    let engine = engine();
    if engine.info().backend == Backend::Host {
        return eprintln!("not run: needs a GPU, or the stand-in for HIP");
    }
    for bytes in SIZES {
        let (receiver, handle) = RecvConnector::new(engine, bytes).unwrap();
        receive(receiver.region(), handle, Some(engine), 2);
        let (buffer, handle) = registered(engine, bytes);
        receive(&buffer, handle, Some(engine), 1);
    }
}

fn mappings_of(inode: u64) -> usize {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.split(' ').nth(4) == Some(&inode.to_string())).count()
}

fn inode(descriptor: &OwnedFd) -> u64 {
    fs::File::from(descriptor.try_clone().unwrap()).metadata().unwrap().ino()
}

#[test]
fn each_end_frees_its_own_mapping_and_leaves_the_other_working() {
    for receiver_goes_first in [true, false] {
        let (receiver, handle) = RecvConnector::new(&Host, 135_168).unwrap();
        let sender = SendConnector::connect(&Host, &handle).unwrap();
        let inode = inode(handle.descriptor.as_ref().unwrap());
        write(sender.region(), 0);
        assert_eq!(mappings_of(inode), 2);

        let kept = if receiver_goes_first { sender.region() } else { receiver.region() }.clone();
        drop((receiver, sender, handle));
        assert_eq!(mappings_of(inode), 1);
        assert!(holds(&kept, &pattern(0)));
        drop(kept);
        assert_eq!(mappings_of(inode), 0);
    }
}

#[test]
fn a_handle_that_lost_its_descriptor_is_refused() {
    let (_receiver, handle) = RecvConnector::new(&Host, 256).unwrap();
    let refusal = SendConnector::connect(&Host, &Handle { descriptor: None, ..handle });
    assert!(matches!(refusal, Err(rccl_device::Error::BadHandle(_))));
}
