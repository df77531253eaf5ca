//! Spreads chunks over the links, so that the busiest has little to do.
//!
//! A hop's price is what it adds to the sum of a high power of every link's load. Each chunk in
//! turn is taken out and sent the cheapest way again. The arithmetic is only sums and products in a
//! fixed order, so every rank finds the same routes.

use std::iter::successors;

use super::journey::Journey;
use super::{Hop, Path};
use crate::Wiring;

const PASSES: usize = 4;

pub(super) struct Router<'a> {
    wiring: &'a Wiring,
    /// By wire, in seconds for a byte of every chunk.
    load: Vec<f64>,
}

impl<'a> Router<'a> {
    pub(super) fn balance(
        wiring: &'a Wiring,
        chunks: usize,
        mut route: impl FnMut(&mut Self, usize) -> Journey,
    ) -> Vec<Journey> {
        let mut router = Self { wiring, load: vec![0.0; wiring.wires.len()] };
        let mut journeys = Vec::from_iter((0..chunks).map(|chunk| route(&mut router, chunk)));
        for chunk in (1..PASSES).flat_map(|_| 0..chunks) {
            journeys[chunk].hops().for_each(|hop| router.book(hop, -1.0));
            journeys[chunk] = route(&mut router, chunk);
        }
        journeys
    }

    /// Books the cheapest path, by Dijkstra's method.
    pub(super) fn path(&mut self, from: usize, to: usize) -> Path {
        let ranks = self.wiring.ranks();
        let (mut price, mut before) = (vec![f64::INFINITY; ranks], vec![None; ranks]);
        let (mut open, mut nearest) = (Vec::from_iter(0..ranks), from);
        price[from] = 0.0;
        while nearest != to {
            open.retain(|&rank| rank != nearest);
            for &next in &open {
                let through = price[nearest] + self.price((nearest, next));
                if through < price[next] {
                    (price[next], before[next]) = (through, Some(nearest));
                }
            }
            nearest =
                open.iter().copied().min_by(|&a, &b| price[a].total_cmp(&price[b])).unwrap_or(to);
        }
        let mut path = Vec::from_iter(successors(Some(to), |&rank| before[rank]));
        path.reverse();
        super::hops(&path).for_each(|hop| self.book(hop, 1.0));
        path
    }

    /// Books a cheap tree that reaches every rank, by Prim's method. Parents come first.
    pub(super) fn tree(&mut self, origin: usize) -> Vec<Hop> {
        let mut open = Vec::from_iter((0..self.wiring.ranks()).filter(|&rank| rank != origin));
        let (mut reached, mut tree) = (vec![origin], Vec::new());
        loop {
            let hops = reached.iter().flat_map(|&from| open.iter().map(move |&to| (from, to)));
            let priced = hops.map(|hop| (self.price(hop), hop));
            let Some((_, hop)) = priced.min_by(|a, b| a.0.total_cmp(&b.0)) else { return tree };
            self.book(hop, 1.0);
            open.retain(|&rank| rank != hop.1);
            reached.push(hop.1);
            tree.push(hop);
        }
    }

    fn price(&self, (from, to): Hop) -> f64 {
        if !self.wiring.adjacent[from][to] {
            return f64::INFINITY;
        }
        let eighth_power = |load: f64| (0..3).fold(load, |power, _| power * power);
        let rise = |&(wire, more): &(usize, f64)| {
            eighth_power(self.load[wire] + more) - eighth_power(self.load[wire])
        };
        self.wiring.tolls[from][to].iter().map(rise).sum()
    }

    fn book(&mut self, (from, to): Hop, times: f64) {
        for &(wire, seconds) in &self.wiring.tolls[from][to] {
            self.load[wire] += times * seconds;
        }
    }
}
