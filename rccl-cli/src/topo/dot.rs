//! The graph in the language of Graphviz.

use std::fmt::{self, Display, Formatter};

use rccl_topo::LinkKind;

use super::view::{Colors, NARROW_COLOR, View, short};

pub(super) struct Dot<'a>(pub(super) &'a View<'a>);

impl Display for Dot<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let view = self.0;
        let nodes = view.topology.nodes();
        writeln!(f, "graph topology {{")?;
        writeln!(
            f,
            "  label=\"{}: {}\"; labelloc=t; rankdir=LR;",
            quoted(&view.name),
            view.summary()
        )?;
        writeln!(f, "  node [shape=box, style=\"rounded,filled\", fontname=\"sans-serif\"];")?;
        for node in 0..nodes.len() {
            let (label, Colors(fill, outline)) = (view.label(node), view.colors(node));
            let label = format!("{}\\n{}", quoted(&label.title), quoted(&label.detail));
            writeln!(
                f,
                "  n{node} [label=\"{label}\", fillcolor=\"{fill}\", color=\"{outline}\"];"
            )?;
        }
        for link in view.topology.links().iter().filter(|link| link.from < link.to) {
            let in_tree = link.kind == LinkKind::Pcie && nodes[link.to].parent == Some(link.from);
            let color = match link.kind {
                _ if in_tree && view.topology.is_narrow(link.to) => NARROW_COLOR,
                _ if in_tree => "gray40",
                _ => view.colors(link.to).1,
            };
            // Only the PCIe tree decides the layout.
            let style = format!("color=\"{color}\", constraint={in_tree}");
            writeln!(
                f,
                "  n{} -- n{} [label=\"{}\", {style}];",
                link.from,
                link.to,
                short(link.bw)
            )?;
        }
        writeln!(f, "}}")
    }
}

/// In a label, Graphviz gives a meaning to backslashes and to HTML entities.
fn quoted(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
