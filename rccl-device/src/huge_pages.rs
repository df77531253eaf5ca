//! Puts a user's shared buffer in huge pages, over which a long pass is up to a sixth faster.
//!
//! Most systems give shared memory none of their own accord, but from Linux 6.1 they do on request.

use crate::Region;

/// A mapping can use them only if it starts at a multiple of this.
pub(crate) const BYTES: usize = 2 << 20;
/// What is converted takes up RAM at once, which a vast buffer that is hardly used must not.
const MOST_BYTES: usize = 1 << 30;

/// Converts the start of `memory`, as far as the system will.
pub(crate) fn gather(memory: &Region) {
    // SAFETY: a part of the region, whose contents neither advice changes.
    let advise = |at, bytes, advice| unsafe { libc::madvise(at as _, bytes, advice) == 0 };
    for page in (memory.address()..).step_by(BYTES).take(memory.bytes().min(MOST_BYTES) / BYTES) {
        // Linux does not collapse a range that is all hole.
        if !(advise(page, 1, libc::MADV_POPULATE_WRITE) && advise(page, BYTES, libc::MADV_COLLAPSE))
        {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, slice};

    use super::*;
    use crate::{Device, Host};

    fn huge_kib(memory: &Region) -> usize {
        let maps = fs::read_to_string("/proc/self/smaps").unwrap();
        let (_, entry) = maps.split_once(&format!("\n{:x}-", memory.address())).unwrap();
        let (_, field) = entry.split_once("ShmemPmdMapped:").unwrap();
        field.split_whitespace().next().unwrap().parse().unwrap()
    }

    #[test]
    fn a_buffer_is_zeroed_and_in_huge_pages_for_its_peers_too() {
        let bytes = 2 * BYTES + 4096;
        let (own, handle) = Host.allocate_buffer(bytes).unwrap();
        let range = Host.reserve(bytes).unwrap();
        let peers = [Host.open(&handle).unwrap(), Host.open_within(&handle, &range, 0).unwrap()];
        for peer in &peers {
            // SAFETY: a live region that nobody writes.
            let contents = unsafe { slice::from_raw_parts(peer.address() as *const u8, bytes) };
            assert!(contents.iter().all(|&byte| byte == 0));
        }
        let huge = huge_kib(&own);
        // SAFETY: a part of a live region, whose contents stay.
        if unsafe { libc::madvise(own.address() as _, 2 * BYTES, libc::MADV_COLLAPSE) } != 0 {
            assert_eq!(own.address() % BYTES, 0);
            return eprintln!("not run: this system gives shared memory no huge pages");
        }
        assert_eq!([huge, huge_kib(&peers[0]), huge_kib(&peers[1])], [4096; 3]);
    }

    #[test]
    fn a_vast_buffer_takes_little_ram_before_it_is_used() {
        let file = Host.allocate_buffer(2 * MOST_BYTES).unwrap().1.descriptor.unwrap();
        let taken = rustix::fs::fstat(file).unwrap().st_blocks as usize * 512;
        assert!(taken <= MOST_BYTES, "{taken}");
    }
}
