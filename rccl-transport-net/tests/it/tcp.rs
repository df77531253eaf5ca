use rccl_transport_net::Endpoint;

use crate::pair::{LOOPBACK, Pair};

fn pair(sockets: u8) -> Pair {
    Pair::new(|options| Endpoint::tcp(options, &[LOOPBACK], sockets).unwrap())
}

crate::body::suite!(Some(pair(1)));

mod striped {
    crate::body::suite!(Some(super::pair(4)));
}
