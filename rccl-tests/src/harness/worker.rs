//! A child process: runs its part of each test that it is sent.

use std::process::ExitCode;
use std::{io, panic, thread};

use anyhow::{Context, Result};

use super::{Body, Order, Rank, Test};
use crate::OPTIONS;
use crate::system::process;

/// Follows the driver's orders until it hangs up.
pub(crate) fn serve(tests: &[Test]) -> Result<ExitCode> {
    process::die_with_parent();
    // Unwinding would destroy communicators whose peers still wait.
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit_at_once();
    }));
    for line in io::stdin().lines() {
        let order: Order = serde_json::from_str(&line?)?;
        let test = tests.iter().find(|test| test.name == order.test).context("no such test")?;
        run(test.body, &order);
        rustix::io::write(io::stdin(), b".")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn run(body: Body, order: &Order) {
    let _place = order.layout.enter(order.rank, order.size);
    let rank = |index| Rank::new(index, order, OPTIONS.backend);
    match body {
        Body::Processes(body) | Body::NewProcesses(body) => body(&rank(order.rank)),
        Body::OneThread(body) => body(&(0..order.size).map(rank).collect::<Vec<_>>()),
        Body::Threads(body) => thread::scope(|scope| {
            for index in 0..order.size {
                scope.spawn(move || {
                    // Allocating and freeing may wait for the whole GPU, so no kernel may be
                    // waiting for this thread then.
                    let rank = rank(index);
                    rank.barrier();
                    body(&rank);
                    rank.barrier();
                });
            }
        }),
    }
}
