//! The pairwise tree in which nodes are combined.

/// A vertex of the tree: the consecutive nodes below it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Span {
    first: usize,
    nodes: usize,
}

/// A vertex, as a node below it sees it.
#[derive(Clone, Copy)]
pub(super) struct Fork {
    pub(super) whole: Span,
    /// The child that holds the node.
    pub(super) near: Span,
    pub(super) far: Span,
}

impl Span {
    pub(super) const fn all(nodes: usize) -> Self {
        Self { first: 0, nodes }
    }

    /// The height of the tree.
    pub(super) const fn levels(self) -> usize {
        self.nodes.next_power_of_two().ilog2() as usize
    }

    /// The forks from here down to `node`.
    pub(super) fn path(mut self, node: usize) -> Vec<Fork> {
        let mut path = Vec::new();
        while self.nodes > 1 {
            let half = self.nodes.next_power_of_two() / 2;
            let left = Self { nodes: half, ..self };
            let right = Self { first: self.first + half, nodes: self.nodes - half };
            let (near, far) = if node < right.first { (left, right) } else { (right, left) };
            path.push(Fork { whole: self, near, far });
            self = near;
        }
        path
    }

    /// The node that works at this vertex for chunks bound for `home`. It also works at one of the
    /// children, so one tile travels at each fork. A home past the last node borrows another.
    pub(super) const fn host(self, home: usize) -> usize {
        let width = self.nodes.next_power_of_two();
        let offset = home % width;
        self.first + if offset < self.nodes { offset } else { offset - width / 2 }
    }

    /// The most vertices at which one node works, for `homes` consecutive homes. Those are a power
    /// of two, and start on a multiple of it.
    pub(super) fn most_hosted(self, homes: usize) -> usize {
        let borrowed = if self.nodes.is_power_of_two() { 1 } else { 2 };
        (1..=self.levels()).map(|level| (borrowed * (homes >> level)).max(1)).sum()
    }
}

impl Fork {
    /// The children's values, in the order of their nodes.
    pub(super) fn ordered<T>(self, near: T, far: T) -> [T; 2] {
        if self.near.first < self.far.first { [near, far] } else { [far, near] }
    }
}
