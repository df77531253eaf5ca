//! The unique id: magic, version, and a ticket to a desk.

use std::fmt;
use std::net::SocketAddr;

use crate::options::given;
use crate::proto::{Endpoint, Key, Origin, Ticket, VERSION};
use crate::{Error, Options, Result, driver, identity};

const MAGIC: &[u8] = b"RCCL-rs\0";

/// What ranks share to find each other. It holds a secret, and serves one init.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UniqueId([u8; 128]);

impl UniqueId {
    /// Makes an id, and serves it from this process until its ranks have met. This process need
    /// not be one of them. With [`Options::comm_id`] the id only names that address.
    pub fn generate(options: &Options) -> Result<Self> {
        let ticket = match options.fixed_address()? {
            Some(socket) => fixed_ticket(socket, None),
            None => {
                let (ip, host) = (options.local_address(None)?, identity::host(options)?);
                let key = Key(identity::random()?);
                let endpoint = driver::start(|reactor| {
                    let endpoint = reactor.listen((ip, 0).into(), host, key.desk_slot())?;
                    reactor.node.open_desk(key, host);
                    Ok(endpoint)
                })?;
                Ticket { endpoint, key, origin: Origin::Generated }
            }
        };
        Ok(Self::new(VERSION, &ticket))
    }

    /// The bytes to hand to the other ranks.
    pub fn as_bytes(&self) -> &[u8; 128] {
        &self.0
    }

    /// Takes any bytes: `Session::start` checks them ([`Error::BadId`]), if it needs them.
    pub fn from_bytes(bytes: [u8; 128]) -> Self {
        Self(bytes)
    }

    fn new(version: &str, ticket: &Ticket) -> Self {
        let mut bytes = [0; 128];
        let (magic, rest) = bytes.split_at_mut(MAGIC.len());
        magic.copy_from_slice(MAGIC);
        postcard::to_slice(&(version, ticket), rest).expect("a ticket takes at most 73 bytes");
        Self(bytes)
    }

    pub(crate) fn ticket(&self) -> Result<Ticket> {
        let bad = |why: &str| Error::BadId(format!("the unique id {why}"));
        let Some(rest) = self.0.strip_prefix(MAGIC) else {
            return Err(bad(if self.0 == [0; 128] {
                "is all zeros; one rank makes it, and the program must copy it to the others"
            } else {
                "was not made by this library: it comes from the vendor's NCCL or RCCL, or was \
                 damaged on its way; every rank must load the same library"
            }));
        };
        match postcard::take_from_bytes::<&str>(rest) {
            Ok((VERSION, rest)) => postcard::from_bytes(rest).map_err(|_| bad("is damaged")),
            Ok((other, _)) => Err(bad(&format!(
                "was made by version {other:?} of this library, and this is {VERSION:?}; \
                 every rank must load the same version"
            ))),
            Err(_) => Err(bad("is damaged")),
        }
    }
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UniqueId").field(&self.ticket().ok()).finish()
    }
}

/// The desks that `ids` lead to. With a fixed address there is one, and no id is needed.
pub(crate) fn tickets(ids: &[UniqueId], options: &Options) -> Result<Vec<Ticket>> {
    let socket = match ids.iter().map(UniqueId::ticket).collect::<Result<Vec<_>>>() {
        Ok(tickets) if tickets[0].origin == Origin::Fixed => tickets[0].endpoint.socket,
        Ok(tickets) => {
            let mut slots: Vec<_> = tickets.iter().map(|ticket| ticket.key.desk_slot()).collect();
            slots.sort();
            if slots.windows(2).any(|pair| pair[0] == pair[1]) {
                return Err(Error::InvalidArgument("a unique id is listed twice".into()));
            }
            return Ok(tickets);
        }
        Err(error) => options.fixed_address()?.ok_or(error)?,
    };
    let secret = given(&options.secret);
    if secret.is_none() {
        tracing::warn!(
            target: "BOOTSTRAP",
            "NCCL_COMM_ID is set and RCCL_SECRET is not: anyone who can reach {socket} can join this job"
        );
    }
    Ok(vec![fixed_ticket(socket, secret)])
}

fn fixed_ticket(socket: SocketAddr, secret: Option<&str>) -> Ticket {
    // Hosts may know rank 0 by different addresses, so only the port goes into the key.
    let key = Key(blake3::hash(secret.unwrap_or("").as_bytes()).into())
        .derive("fixed", &socket.port().to_le_bytes());
    Ticket { endpoint: Endpoint { socket, host: 0, node: 0 }, key, origin: Origin::Fixed }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_that_is_not_ours_says_whose_it_is() {
        let mut ticket = fixed_ticket("[ffff::1]:65535".parse().unwrap(), None);
        (ticket.endpoint.host, ticket.endpoint.node) = (u64::MAX, u64::MAX);
        assert_eq!(UniqueId::new(VERSION, &ticket).ticket().unwrap().endpoint, ticket.endpoint);

        let mut damaged = UniqueId::new(VERSION, &ticket);
        damaged.0[20..].fill(0xff);
        for (id, expected) in [
            (UniqueId([0; 128]), "all zeros"),
            (UniqueId([0x5a; 128]), "vendor's NCCL or RCCL"),
            (UniqueId::new("9.9.9", &ticket), "version \"9.9.9\""),
            (damaged, "is damaged"),
        ] {
            let error = id.ticket().unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
