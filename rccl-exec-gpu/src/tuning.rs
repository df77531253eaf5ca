//! Sizes and thresholds, for each kind of machine.
//!
//! Those of a shared GPU are measured, on an H100 and an H200. The others come from link speeds and have not
//! met their hardware.

use rccl_plan::{Fabric, Machine};

use crate::Options;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    pub(crate) machine: Machine,
    /// Packets serve a call while a rank sends or receives at most this much in one shot.
    pub(crate) packet_bytes: usize,
    /// The same for a broadcast, in which only one rank sends.
    pub(crate) broadcast_packet_bytes: usize,
    /// An all-reduce by packets takes one shot while a rank receives at most this much in it.
    pub(crate) one_shot_bytes: usize,
    /// A call is spread over more blocks before one receives more packets than this.
    pub(crate) packets_per_block: usize,
    /// One lane's cells in one round. More hides the barrier; less stays in the cache.
    pub(crate) slot_bytes: usize,
    /// The largest ring for one lane of sends to one peer. A power of two.
    pub(crate) ring_bytes: usize,
    /// A shorter message goes through the ring even if its buffer is lent, and so need not wait.
    pub(crate) lent_message_bytes: usize,
}

const KIB: usize = 1 << 10;

pub(crate) fn machine(fabric: Fabric) -> Machine {
    let over_links = |link| Machine { fabric, barrier: 4e-6, memory: 1.5e12, link };
    match fabric {
        Fabric::Memory => Machine { fabric, barrier: 3e-6, memory: 1e12, link: f64::INFINITY },
        Fabric::Switch => over_links(250e9),
        _ => over_links(48e9),
    }
}

impl Tuning {
    pub(crate) fn of(options: &Options) -> Self {
        let over_links = Self {
            machine: machine(options.fabric),
            packet_bytes: 512 * KIB,
            broadcast_packet_bytes: 512 * KIB,
            one_shot_bytes: 192 * KIB,
            packets_per_block: 128,
            slot_bytes: 256 * KIB,
            ring_bytes: 256 * KIB,
            lent_message_bytes: 256 * KIB,
        };
        match options.fabric {
            // The ranks share one memory's bandwidth, and one cache.
            Fabric::Memory => {
                let peers = (options.ranks - 1).max(1);
                let blocks = (options.ranks * options.max_blocks).next_power_of_two();
                // With a shorter tile for each peer, a round is mostly its barrier.
                let least_slot = (peers * 16 * KIB).clamp(64 * KIB, 128 * KIB);
                let all_slots = (options.ranks * 4096 * KIB).min(12_288 * KIB);
                Self {
                    packet_bytes: 3584 * KIB / peers,
                    broadcast_packet_bytes: 18_432 * KIB / options.ranks,
                    slot_bytes: (all_slots / blocks).clamp(least_slot, 512 * KIB),
                    ring_bytes: (16_384 * KIB / blocks).clamp(128 * KIB, 512 * KIB),
                    ..over_links
                }
            }
            _ => over_links,
        }
    }
}
