//! Prints what the bootstrap costs at 1,000 to 100,000 ranks, on simulated sockets.
//!
//! `cargo run --release -p rccl-bootstrap --features simulation --example scale`

use rccl_bootstrap::simulation::{Report, measure};

fn main() {
    println!(
        "| Ranks | Nodes | Ids | Rounds: init | all-gather | death | Messages sent: mean | most \
         | kB sent: mean | most | Descriptors: most |"
    );
    println!("{}|", "|--:".repeat(11));
    for ranks in [1_000usize, 10_000, 100_000] {
        for ids in [1, ranks.div_ceil(128)] {
            let Report { init_rounds, gather_rounds, death_rounds, messages, bytes, descriptors } =
                measure(ranks, ids);
            println!(
                "| {ranks} | {} | {ids} | {init_rounds} | {gather_rounds} | {death_rounds} \
                 | {} | {} | {} | {} | {descriptors} |",
                ranks / 8,
                messages.0,
                messages.1,
                bytes.0 / 1000,
                bytes.1 / 1000,
            );
            assert!(init_rounds <= 60 && descriptors <= 1024, "over the design's limits");
        }
    }
}
