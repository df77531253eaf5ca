//! Values as expressions over the inputs, and the expression that defines each result.

use std::collections::HashMap;

use super::Claim;
use crate::{Collective, Op, Order};

/// Two terms are equal if they come from the same inputs by the same operations in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Term {
    Input { rank: usize, chunk: usize },
    Fold(usize),
}

#[derive(Default)]
pub(super) struct Terms {
    folds: Vec<(Op, Vec<Term>)>,
    known: HashMap<(Op, Vec<Term>), usize>,
    /// The defined reduction of each chunk.
    reductions: HashMap<usize, Term>,
}

impl Terms {
    /// The result of `op`, or `None` if it does not take such operands.
    pub(super) fn apply(&mut self, order: Order, op: Op, operands: &[Term]) -> Option<Term> {
        let is_wire =
            |term: &Term| matches!(*term, Term::Fold(at) if self.folds[at].0.writes_wire());
        if operands.iter().any(|term| is_wire(term) != op.reads_wire()) {
            return None;
        }
        match (op, operands) {
            (Op::Copy | Op::Merge, &[only]) => Some(only),
            (Op::Reduce, [_, ..]) => Some(self.fold(op, self.regroup(order, operands))),
            (Op::Partial, [_, ..]) | (Op::Merge | Op::Finish, [_, _]) => {
                Some(self.fold(op, operands.to_vec()))
            }
            _ => None,
        }
    }

    /// The operands of one fold that gives the same bits, where the call allows `order`.
    fn regroup(&self, order: Order, operands: &[Term]) -> Vec<Term> {
        let opens = |index| order == Order::Any || (order == Order::Stepwise && index == 0);
        let parts = operands.iter().enumerate().flat_map(|(index, term)| match *term {
            Term::Fold(at) if opens(index) && self.folds[at].0 == Op::Reduce => &self.folds[at].1,
            _ => std::slice::from_ref(term),
        });
        let mut parts = Vec::from_iter(parts.copied());
        if order == Order::Any {
            parts.sort_unstable();
        }
        parts
    }

    fn fold(&mut self, op: Op, operands: Vec<Term>) -> Term {
        Term::Fold(*self.known.entry((op, operands)).or_insert_with_key(|fold| {
            self.folds.push(fold.clone());
            self.folds.len() - 1
        }))
    }

    /// What a chunk of the output of `rank` must hold.
    pub(super) fn defined(&mut self, claim: &Claim<'_>, rank: usize, chunk: usize) -> Term {
        match claim.collective {
            Collective::AllReduce | Collective::Reduce => self.reduction(claim, chunk),
            Collective::ReduceScatter => self.reduction(claim, rank),
            Collective::Broadcast => Term::Input { rank: claim.root, chunk },
            Collective::AllGather | Collective::Gather => Term::Input { rank: chunk, chunk: 0 },
            Collective::Scatter => Term::Input { rank: claim.root, chunk: rank },
            Collective::AlltoAll => Term::Input { rank: chunk, chunk: rank },
        }
    }

    /// Each node's ranks in rank order, and then the nodes in pairs.
    fn reduction(&mut self, claim: &Claim<'_>, chunk: usize) -> Term {
        if let Some(&term) = self.reductions.get(&chunk) {
            return term;
        }
        let nodes = &claim.cluster.nodes.members;
        let op = if nodes.len() == 1 { Op::Reduce } else { Op::Partial };
        let inputs =
            |node: &[usize]| node.iter().map(|&rank| Term::Input { rank, chunk }).collect();
        let mut level: Vec<_> = nodes.iter().map(|node| self.fold(op, inputs(node))).collect();
        while level.len() > 1 {
            let op = if level.len() == 2 { Op::Finish } else { Op::Merge };
            let join = |pair: &[Term]| match pair {
                &[unpaired] => unpaired,
                _ => self.fold(op, pair.to_vec()),
            };
            level = level.chunks(2).map(join).collect();
        }
        self.reductions.insert(chunk, level[0]);
        level[0]
    }

    pub(super) fn show(&self, term: Term) -> String {
        match term {
            Term::Input { rank, chunk } => format!("rank{rank}[{chunk}]"),
            Term::Fold(at) => {
                let (op, operands) = &self.folds[at];
                let operands: Vec<_> = operands.iter().map(|&term| self.show(term)).collect();
                format!("{op:?}({})", operands.join(", "))
            }
        }
    }
}
