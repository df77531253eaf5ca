//! Sockets whose traffic leaves by a chosen interface.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use std::{fs, io};

use if_addrs::IfAddr;
use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::Result;
use crate::error::cannot;

/// The kernel cuts it down to `net.core.somaxconn`.
const BACKLOG: i32 = 1 << 16;
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

pub(super) struct Interface {
    pub(super) listener: Socket,
    pub(super) address: SocketAddr,
    /// Its name, where the source address alone would not steer packets to it.
    device: Option<String>,
    /// This host's addresses, which no interface leads to.
    local: Vec<IpAddr>,
}

pub(super) fn listen(addresses: &[IpAddr]) -> Result<Vec<Interface>> {
    let all = if_addrs::get_if_addrs().map_err(cannot("list the network interfaces"))?;
    let listen = |ip| {
        let device = device_to_bind(ip, &all);
        let listener = socket(SocketAddr::new(ip, 0), device.as_deref())?;
        listener.bind(&SocketAddr::new(ip, 0).into())?;
        listener.listen(BACKLOG)?;
        let address = listener.local_addr()?.as_socket().expect("it is an IP socket");
        let local = all.iter().map(if_addrs::Interface::ip).collect();
        io::Result::Ok(Interface { listener, address, device, local })
    };
    addresses.iter().map(|&ip| listen(ip).map_err(cannot(format!("listen at {ip}")))).collect()
}

impl Interface {
    /// Starts to connect.
    pub(super) fn dial(&self, to: SocketAddr) -> io::Result<Socket> {
        let steer = to.is_ipv6() == self.address.is_ipv6() && !self.local.contains(&to.ip());
        let socket = socket(to, self.device.as_deref().filter(|_| steer))?;
        if steer {
            socket.bind(&SocketAddr::new(self.address.ip(), 0).into())?;
        }
        match socket.connect(&to.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(socket),
        }
    }

    pub(super) fn accept(&self) -> io::Result<Socket> {
        Ok(self.listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)?.0)
    }
}

impl Drop for Interface {
    fn drop(&mut self) {
        // A forked child's copy would go on taking calls that nobody answers.
        _ = self.listener.shutdown(std::net::Shutdown::Both);
    }
}

/// Accepted sockets inherit these options.
fn socket(family: SocketAddr, device: Option<&str>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(family), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    if let Some(device) = device {
        socket.bind_device(Some(device.as_bytes()))?;
    }
    Ok(socket)
}

/// Routes cannot tell apart interfaces that share a subnet, so there a socket is bound to its
/// device. It then hears only that device, which is safe only if no other answers ARP for it.
fn device_to_bind(ip: IpAddr, all: &[if_addrs::Interface]) -> Option<String> {
    let subnet = |interface: &if_addrs::Interface| match &interface.addr {
        IfAddr::V4(address) => IpAddr::from(address.ip & address.netmask),
        IfAddr::V6(address) => IpAddr::from(address.ip & address.netmask),
    };
    let ours = all.iter().find(|interface| interface.ip() == ip)?;
    let mut twins = all.iter().filter(|it| it.index != ours.index && subnet(it) == subnet(ours));
    let ignores_arp = |name: &str| {
        fs::read_to_string(format!("/proc/sys/net/ipv4/conf/{name}/arp_ignore"))
            .is_ok_and(|value| matches!(value.trim(), "1" | "2"))
    };
    let twin = twins.clone().next()?;
    if ip.is_ipv6() || ignores_arp("all") || twins.all(|twin| ignores_arp(&twin.name)) {
        return Some(ours.name.clone());
    }
    tracing::info!(
        target: "NET",
        "{} shares a subnet with {}, so the routes decide which one sends; to use both, set \
         net.ipv4.conf.all.arp_ignore=1 or route by source address",
        ours.name,
        twin.name
    );
    None
}
