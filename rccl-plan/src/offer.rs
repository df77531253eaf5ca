//! The choice of an algorithm within a node.

use crate::{Algorithm, Collective, Cost, Machine, Order, Plan, Signature, Way, Wiring};

/// A way that serves a collective on a machine.
#[derive(Clone, Debug)]
pub struct Offer {
    /// Which it is.
    pub way: Way,
    /// What it costs with root 0, whichever rank asked.
    pub cost: Cost,
    /// The plans of the rank that asked, by root.
    pub plans: Vec<Plan>,
}

impl Offer {
    /// Every way that serves a collective on a machine whose links are known.
    pub fn all(wiring: &Wiring, machine: &Machine, kind: Collective, rank: usize) -> Vec<Self> {
        let ranks = wiring.ranks();
        let offer = |way: Way| {
            let cost = wiring.estimate(machine, &way.plans(wiring, kind, 0)?).cost;
            let plan = |root| match way {
                Way::Plain(algorithm) => algorithm.plan(kind, rank, ranks, root),
                _ => Some(way.plans(wiring, kind, root)?.swap_remove(rank)),
            };
            Some(Self { way, cost, plans: roots(kind, ranks).map(plan).collect::<Option<_>>()? })
        };
        Algorithm::ALL.map(Way::Plain).into_iter().chain(Way::ROUTED).filter_map(offer).collect()
    }

    /// Every way that serves a collective where only the kind of machine is known.
    pub fn plain(machine: &Machine, kind: Collective, rank: usize, ranks: usize) -> Vec<Self> {
        let offer = |algorithm: Algorithm| {
            let cost = machine.cost(algorithm, kind, ranks)?;
            let plans = roots(kind, ranks).map(|root| algorithm.plan(kind, rank, ranks, root));
            Some(Self { way: Way::Plain(algorithm), cost, plans: plans.collect::<Option<_>>()? })
        };
        Algorithm::ALL.into_iter().filter_map(offer).collect()
    }

    /// The fastest of `offers` that serves any buffers, and that the call [allows](Order::allowed).
    pub fn choose<'a>(offers: &'a [Self], signature: &Signature, reducing_rings: bool) -> &'a Self {
        let allowed = Order::allowed(signature, reducing_rings);
        let seconds = |offer: &Self| offer.cost.seconds(signature.bytes());
        (offers.iter().filter(|offer| !offer.way.is_zero_copy() && offer.way.order() <= allowed))
            .min_by(|a, b| seconds(a).total_cmp(&seconds(b)))
            .expect("one-shot serves every call")
    }
}

fn roots(collective: Collective, ranks: usize) -> impl Iterator<Item = usize> {
    0..if collective.has_root() { ranks } else { 1 }
}
