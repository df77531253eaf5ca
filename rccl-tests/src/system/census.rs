//! What a process holds, to find leaks.

use std::time::{Duration, Instant};
use std::{fs, thread};

use super::Device;

const MIB: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Census {
    pub(crate) descriptors: usize,
    threads: usize,
    shared_objects: usize,
    mappings: usize,
    pub(crate) virtual_bytes: usize,
    resident_bytes: usize,
    /// Of all processes.
    device_bytes: usize,
}

impl Census {
    /// Threads that have ended may stay in sight for a moment, so this takes the leanest of several.
    pub(crate) fn take(device: Device) -> Self {
        let samples = (0..10).map(|_| {
            thread::sleep(Duration::from_millis(5));
            Self::now(device)
        });
        samples.min_by_key(|census| census.threads + census.descriptors).expect("ten samples")
    }

    /// Panics unless the process is back at this level, or gets there soon.
    #[track_caller]
    pub(crate) fn expect_again(self, device: Device) {
        let started = Instant::now();
        loop {
            let now = Self::take(device);
            let exact = |census: Self| (census.descriptors, census.threads, census.shared_objects);
            // The C library keeps some stacks and heaps of ended threads.
            let is_level = exact(now) == exact(self)
                && now.mappings <= self.mappings + 16
                && now.resident_bytes < self.resident_bytes + 8 * MIB
                && now.device_bytes < self.device_bytes + 8 * MIB;
            if is_level {
                return;
            }
            assert!(started.elapsed().as_secs() < 5, "a leak:\nfrom {self:?}\n  to {now:?}");
        }
    }

    /// Whether it has less of a GPU's memory, or else fewer shared objects and links.
    pub(crate) fn holds_less_than(self, other: Self) -> bool {
        match other.device_bytes {
            0 => self.shared_objects + self.descriptors < other.shared_objects + other.descriptors,
            bytes => self.device_bytes < bytes,
        }
    }

    fn now(device: Device) -> Self {
        let entries = |folder| fs::read_dir(folder).expect(folder).count();
        let maps = fs::read_to_string("/proc/self/maps").expect("/proc/self/maps");
        let is_shared = |line: &&str| line.contains("/memfd:") || line.contains("/dev/shm/");
        let pages = fs::read_to_string("/proc/self/statm").expect("/proc/self/statm");
        let bytes = |field| {
            let pages = pages.split(' ').nth(field).and_then(|text| text.parse::<usize>().ok());
            pages.expect("a number of pages") * rustix::param::page_size()
        };
        Self {
            descriptors: entries("/proc/self/fd"),
            threads: entries("/proc/self/task"),
            shared_objects: maps.lines().filter(is_shared).count(),
            mappings: maps.lines().count(),
            virtual_bytes: bytes(0),
            resident_bytes: bytes(1),
            device_bytes: device.used_memory(),
        }
    }
}
