//! The picture: the PCIe tree on the left, the GPUs' own links on the right, warnings below.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::fmt::{self, Display, Formatter};

use quick_xml::escape::escape;
use rccl_topo::{LinkKind, NodeKind, PathType, Ring, Shape};

use super::view::{Colors, NARROW_COLOR, View, short};

const MARGIN: f64 = 24.0;
/// Where the drawing starts, below the title.
const TOP: f64 = 104.0;
const ROW: f64 = 42.0;
const BOX_HEIGHT: f64 = 34.0;
const BOX_WIDTH: f64 = 92.0;
const LEAF_WIDTH: f64 = 256.0;
/// Between two columns of boxes: room for a fork and a bandwidth.
const GAP: f64 = 52.0;
const GPU_RADIUS: f64 = 17.0;
const LINE: f64 = 20.0;

const WIRE_COLOR: &str = "#868e96";
/// For GPU links, from the slowest up.
const LINK_COLORS: [&str; 4] = ["#2c8a4b", "#1f6feb", "#7a4fd0", "#bf3989"];

const STYLE: &str = "text{font:12px sans-serif;fill:#1f2328}.title{font-size:17px;font-weight:bold}\
.name{font-weight:bold}.small{font-size:10px;fill:#57606a}.mid{text-anchor:middle}\
.end{text-anchor:end}.bad{fill:#d1242f}path{fill:none}";

#[derive(Clone, Copy, Default)]
struct Point {
    x: f64,
    y: f64,
}

pub(super) struct Svg<'a>(pub(super) &'a View<'a>);

impl Display for Svg<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let view = self.0;
        let tree = Tree::new(view);
        let circle = Circle::new(view, tree.right + 2.0 * MARGIN);
        let notes: Vec<_> =
            view.partial().into_iter().chain(view.warnings.iter().cloned()).collect();

        let notes_top = circle.as_ref().map_or(0.0, Circle::bottom).max(tree.bottom) + LINE;
        let height = notes_top + LINE * notes.len() as f64;
        let longest_note = notes.iter().map(|note| text_width(note, 12.0)).fold(0.0, f64::max);
        let width = [longest_note, text_width(&view.name, 19.0), text_width(&view.summary(), 12.0)]
            .map(|text| MARGIN + text)
            .into_iter()
            .fold(circle.as_ref().map_or(tree.right, Circle::right), f64::max)
            + MARGIN;

        let size = format!(r#"width="{width:.0}" height="{height:.0}""#);
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width:.0} {height:.0}">"#
        )?;
        writeln!(f, r#"<style>{STYLE}</style><rect {size} fill="white"/>"#)?;
        text(f, MARGIN, 34.0, "title", &view.name)?;
        text(f, MARGIN, 54.0, "", &view.summary())?;
        tree.draw(f)?;
        circle.map_or(Ok(()), |circle| circle.draw(f))?;
        for (index, note) in notes.iter().enumerate() {
            text(f, MARGIN, notes_top + LINE * index as f64, "bad", note)?;
        }
        writeln!(f, "</svg>")
    }
}

/// CPUs on the left, a column for each level of switches, and a row for each device on the right.
struct Tree<'a> {
    view: &'a View<'a>,
    /// The middle of each box's left edge.
    places: Vec<Point>,
    right: f64,
    bottom: f64,
}

impl<'a> Tree<'a> {
    const LEFT: f64 = MARGIN + 34.0;

    fn new(view: &'a View<'a>) -> Self {
        let places = vec![Point::default(); view.topology.nodes().len()];
        let mut tree = Self { view, places, right: 0.0, bottom: TOP };
        for cpu in view.cpus() {
            tree.place(cpu, Self::LEFT);
            tree.bottom += ROW / 3.0;
        }
        let last_column = tree.places.iter().map(|place| place.x).fold(Self::LEFT, f64::max);
        for node in 0..tree.places.len() {
            if tree.is_leaf(node) {
                tree.places[node].x = last_column;
            }
        }
        tree.right = last_column + LEAF_WIDTH;
        tree
    }

    fn is_leaf(&self, node: usize) -> bool {
        self.view.children[node].is_empty() && self.view.topology.nodes()[node].parent.is_some()
    }

    fn place(&mut self, node: usize, x: f64) {
        let children = &self.view.children[node];
        children.iter().for_each(|&child| self.place(child, x + BOX_WIDTH + GAP));
        let y = match (children.first(), children.last()) {
            (Some(&first), Some(&last)) => (self.places[first].y + self.places[last].y) / 2.0,
            _ => {
                self.bottom += ROW;
                self.bottom - ROW / 2.0
            }
        };
        self.places[node] = Point { x, y };
    }

    fn draw(&self, f: &mut Formatter<'_>) -> fmt::Result {
        text(f, MARGIN, TOP - 14.0, "name", "PCIe and CPU links, GB/s each way")?;
        self.draw_cpu_links(f)?;
        let nodes = self.view.topology.nodes();
        for node in (0..nodes.len()).filter(|&node| nodes[node].kind != NodeKind::NvSwitch) {
            nodes[node].parent.map_or(Ok(()), |parent| self.draw_uplink(f, node, parent))?;
            self.draw_box(f, node)?;
        }
        Ok(())
    }

    /// One rail for each host stands for the links between all pairs of its CPUs.
    fn draw_cpu_links(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(link) = self.view.links(LinkKind::Cpu).next() else { return Ok(()) };
        let (rail, color) = (Self::LEFT - 14.0, self.view.colors(link.from).1);
        let mut last_on_host = BTreeMap::new();
        for cpu in self.view.cpus() {
            let Point { x, y } = self.places[cpu];
            if let Some(above) = last_on_host.insert(self.view.topology.nodes()[cpu].host, y) {
                wire(f, format_args!("M{x} {above}H{rail}V{y}H{x}"), color, 2.0)?;
                text(f, rail - 5.0, (above + y) / 2.0 + 4.0, "small end", &short(link.bw))?;
            }
        }
        Ok(())
    }

    fn draw_uplink(&self, f: &mut Formatter<'_>, node: usize, parent: usize) -> fmt::Result {
        let (from, to) = (self.places[parent], self.places[node]);
        let (start, fork) = (from.x + BOX_WIDTH, from.x + BOX_WIDTH + 14.0);
        let narrow = self.view.topology.is_narrow(node);
        let (color, class) =
            if narrow { (NARROW_COLOR, "small end bad") } else { (WIRE_COLOR, "small end") };
        wire(f, format_args!("M{start} {}H{fork}V{}", from.y, to.y), WIRE_COLOR, 1.3)?;
        wire(f, format_args!("M{fork} {}H{}", to.y, to.x), color, if narrow { 2.5 } else { 1.3 })?;
        let Some(pcie) = self.view.topology.nodes()[node].pcie else { return Ok(()) };
        let guess = if pcie.generation.is_none() { "?" } else { "" };
        text(f, to.x - 6.0, to.y - 5.0, class, &format!("{}{guess}", short(pcie.bw)))
    }

    fn draw_box(&self, f: &mut Formatter<'_>, node: usize) -> fmt::Result {
        let (Point { x, y }, label) = (self.places[node], self.view.label(node));
        let Colors(fill, outline) = self.view.colors(node);
        let width = if self.is_leaf(node) { LEAF_WIDTH } else { BOX_WIDTH };
        let vacant = matches!(self.view.topology.nodes()[node].kind, NodeKind::Vacant(_));
        writeln!(
            f,
            r#"<rect x="{x}" y="{}" width="{width}" height="{BOX_HEIGHT}" rx="6" fill="{fill}" stroke="{outline}"{}><title>{}</title></rect>"#,
            y - BOX_HEIGHT / 2.0,
            if vacant { r#" stroke-dasharray="4 3""# } else { "" },
            escape(&label.detail),
        )?;
        text(f, x + 8.0, y - 2.0, "name", &fitted(&label.title, width - 10.0, 12.0))?;
        text(f, x + 8.0, y + 11.0, "small", &fitted(&label.detail, width - 10.0, 10.0))
    }
}

/// The GPUs on a circle, with their links as chords and an NVSwitch in the middle.
struct Circle<'a> {
    view: &'a View<'a>,
    left: f64,
    radius: f64,
    places: BTreeMap<usize, Point>,
    /// The bandwidths that occur, from the lowest.
    speeds: Vec<f64>,
}

impl<'a> Circle<'a> {
    fn new(view: &'a View<'a>, left: f64) -> Option<Self> {
        let mut speeds: Vec<_> = view.links(LinkKind::Gpu).map(|link| link.bw).collect();
        speeds.sort_by(f64::total_cmp);
        speeds.dedup();
        speeds.first()?;

        let order = Self::order(view);
        let radius = (order.len() as f64 * 4.6 * GPU_RADIUS / TAU).max(140.0);
        let middle = Self::middle(left, radius);
        let around = order.iter().enumerate().map(|(position, &node)| {
            let (sin, cos) = (TAU * position as f64 / order.len() as f64).sin_cos();
            (node, Point { x: middle.x + radius * sin, y: middle.y - radius * cos })
        });
        let hub = view.topology.nodes().iter().position(|node| node.kind == NodeKind::NvSwitch);
        let places = around.chain(hub.map(|hub| (hub, middle))).collect();
        Some(Self { view, left, radius, places, speeds })
    }

    /// Following the ring that stays most on GPU links keeps the chords of a partial mesh short.
    fn order(view: &View<'_>) -> Vec<usize> {
        let topology = view.topology;
        let gpus = |ring: &Ring| {
            ring.order.iter().filter_map(|&rank| topology.gpu(rank)).collect::<Vec<_>>()
        };
        let on_links = |gpus: &Vec<_>| {
            let steps = gpus.iter().zip(gpus.iter().cycle().skip(1));
            let paths = steps.map(|(&from, &to)| topology.gpu_path(from, to));
            paths.filter(|path| path.kind == PathType::Nvl).map(|path| path.bw as u64).sum::<u64>()
        };
        let rings = view.rings.iter().rev().filter(|_| topology.shape() == Shape::PartialMesh);
        let mut order = Vec::new();
        for gpu in rings.map(gpus).max_by_key(on_links).iter().flatten().chain(&view.gpus) {
            if !order.contains(&gpu.node) {
                order.push(gpu.node);
            }
        }
        order
    }

    fn right(&self) -> f64 {
        self.left + 2.0 * (self.radius + GPU_RADIUS)
    }

    fn legend_top(&self) -> f64 {
        TOP + 2.0 * (self.radius + GPU_RADIUS) + 1.6 * LINE
    }

    fn bottom(&self) -> f64 {
        self.legend_top() + LINE * (self.speeds.len() + 1) as f64
    }

    /// A chord's control point. One that would graze the GPUs between its ends curves inwards.
    fn bend(&self, a: &Point, b: &Point) -> Point {
        let (middle, half) = (
            Self::middle(self.left, self.radius),
            Point { x: (a.x + b.x) / 2.0, y: (a.y + b.y) / 2.0 },
        );
        let clearance = self.radius - (half.x - middle.x).hypot(half.y - middle.y);
        let between_neighbours = self.radius * (1.0 - (TAU / 2.0 / self.places.len() as f64).cos());
        let grazes = clearance > 1.5 * between_neighbours && clearance < 2.0 * GPU_RADIUS;
        let pull = if grazes { 4.0 * GPU_RADIUS / self.radius } else { 0.0 };
        Point { x: half.x + (middle.x - half.x) * pull, y: half.y + (middle.y - half.y) * pull }
    }

    fn middle(left: f64, radius: f64) -> Point {
        Point { x: left + GPU_RADIUS + radius, y: TOP + GPU_RADIUS + 4.0 + radius }
    }

    fn stroke(&self, bw: f64) -> (&'static str, f64) {
        let step = self.speeds.partition_point(|&slower| slower < bw).min(LINK_COLORS.len() - 1);
        (LINK_COLORS[step], 1.5 + 1.5 * step as f64)
    }

    fn draw(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let view = self.view;
        text(f, self.left, TOP - 14.0, "name", &format!("{}, by rank", view.gpu_links_name()))?;
        for link in view.links(LinkKind::Gpu) {
            if let (Some(a), Some(b)) = (self.places.get(&link.from), self.places.get(&link.to)) {
                let (color, width) = self.stroke(link.bw);
                let Point { x, y } = self.bend(a, b);
                let path =
                    format_args!("M{:.1} {:.1}Q{x:.1} {y:.1} {:.1} {:.1}", a.x, a.y, b.x, b.y);
                wire(f, path, color, width)?;
            }
        }
        for (&node, &Point { x, y }) in &self.places {
            let Colors(fill, outline) = view.colors(node);
            let (radius, name) = match view.topology.nodes()[node].kind {
                NodeKind::NvSwitch => (2.4 * GPU_RADIUS, view.label(node).title),
                _ => (GPU_RADIUS, fitted(&view.ranks_on(node), 2.0 * GPU_RADIUS, 12.0)),
            };
            writeln!(
                f,
                r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius}" fill="{fill}" stroke="{outline}"/>"#
            )?;
            text(f, x, y + 4.0, "name mid", &name)?;
        }
        let mut y = self.legend_top();
        for &bw in &self.speeds {
            let (color, width) = self.stroke(bw);
            wire(f, format_args!("M{} {:.1}h30", self.left, y - 4.0), color, width)?;
            text(f, self.left + 38.0, y, "", &format!("{} GB/s each way", short(bw)))?;
            y += LINE;
        }
        text(f, self.left, y, "", &view.ring_summary().unwrap_or_default())
    }
}

fn wire(f: &mut Formatter<'_>, path: fmt::Arguments<'_>, color: &str, width: f64) -> fmt::Result {
    writeln!(f, r#"<path d="{path}" stroke="{color}" stroke-width="{width}"/>"#)
}

fn text(f: &mut Formatter<'_>, x: f64, y: f64, class: &str, content: &str) -> fmt::Result {
    writeln!(f, r#"<text x="{x:.1}" y="{y:.1}" class="{class}">{}</text>"#, escape(content))
}

/// An estimate, since the viewer chooses the font.
fn text_width(text: &str, size: f64) -> f64 {
    text.chars().count() as f64 * size * 0.56
}

fn fitted(text: &str, width: f64, size: f64) -> String {
    let room = (width / text_width("x", size)) as usize;
    if text.chars().count() <= room {
        text.into()
    } else {
        text.chars().take(room - 1).chain(['…']).collect()
    }
}
