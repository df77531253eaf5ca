//! Connections that are no rank's, as a port scanner or a health check makes them.

use std::fs;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use socket2::{SockAddr, SockRef, Socket, Type};

use crate::reference::hash;

/// Calls only on sockets that the library opens in this process, after this was made.
pub(crate) struct Strangers {
    others: Vec<SockAddr>,
    lingering: Vec<Socket>,
}

impl Strangers {
    pub(crate) fn new() -> Self {
        Self { others: listeners(), lingering: Vec::new() }
    }

    /// Leaves silent and chatty connections on each socket, and says how many sockets there were.
    pub(crate) fn visit(&mut self) -> usize {
        let mut addresses = listeners();
        addresses.retain(|address| !self.others.contains(address));
        let noise = Vec::from_iter((0..70_000).map(|index| hash([index]) as u8));
        let words: [&[u8]; 5] = [b"", b"\xff", b"GET / HTTP/1.1\r\n\r\n", &[0xff; 64], &noise];
        for address in &addresses {
            for words in words.iter().cycle().take(50) {
                let socket = Socket::new(address.domain(), Type::STREAM, None).expect("a socket");
                // The library may hang up on a stranger at any moment.
                _ = socket.connect_timeout(address, Duration::from_secs(1));
                _ = socket.send_with_flags(words, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
                self.lingering.push(socket);
            }
        }
        addresses.len()
    }
}

fn listeners() -> Vec<SockAddr> {
    let entries = fs::read_dir("/proc/self/fd").expect("/proc/self/fd").flatten();
    let address = |entry: fs::DirEntry| {
        // SAFETY: it is only asked about, which fails harmlessly if it was closed meanwhile.
        let descriptor =
            unsafe { BorrowedFd::borrow_raw(entry.file_name().to_str()?.parse().ok()?) };
        let socket = SockRef::from(&descriptor);
        socket.is_listener().ok()?.then(|| socket.local_addr().ok())?
    };
    entries.filter_map(address).collect()
}
