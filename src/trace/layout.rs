//! Gives the boxes of a graph their places, with the crate `dagre`.
//!
//! Its time grows faster than a graph does, so a large one is cut where few edges cross. The pieces are laid out apart,
//! equal ones once, and then stand one below the other.

use dagre::{EdgeLabel, LayoutOptions, NodeLabel};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A piece has at most so many boxes, and but for the last at least half as many.
const MOST_BOXES: usize = 80;
/// Between boxes, in pixels.
const GAP: i32 = 28;

pub type Point = [i32; 2];

#[derive(Default)]
pub struct Layout {
    pub centres: Vec<Point>,
    /// For each edge, the points that it passes. One between pieces has none.
    pub bends: Vec<Vec<Point>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Piece {
    sizes: Vec<[u32; 2]>,
    edges: Vec<[usize; 2]>,
}

#[derive(Default)]
pub struct Layouts(FxHashMap<Piece, Layout>);

impl Piece {
    fn layout(&self) -> Layout {
        let mut graph = dagre::graph::Graph::<NodeLabel, EdgeLabel>::new();
        for (place, [width, height]) in self.sizes.iter().enumerate() {
            let label = NodeLabel { width: f64::from(*width), height: f64::from(*height), ..NodeLabel::default() };
            graph.set_node(place.to_string(), Some(label));
        }
        for [from, to] in &self.edges {
            graph.set_edge(from.to_string(), to.to_string(), Some(EdgeLabel::default()), None);
        }
        let gap = f64::from(GAP);
        let options = LayoutOptions { nodesep: gap, ranksep: gap, tie_keep_first: true, ..LayoutOptions::default() };
        dagre::layout(&mut graph, Some(options));

        let centre = |place: usize| {
            let node = graph.node(&place.to_string()).expect("it was added");
            [node.x, node.y].map(|at| at.unwrap_or(0.0) as i32)
        };
        let bends = |[from, to]: &[usize; 2]| {
            let points = graph.edge(&from.to_string(), &to.to_string(), None).map_or(&[][..], |edge| &edge.points);
            // The page makes its own ends, and needs no bend between neighbouring rows.
            let inner = if points.len() > 3 { &points[1..points.len() - 1] } else { &[] };
            inner.iter().map(|point| [point.x as i32, point.y as i32]).collect()
        };
        Layout { centres: (0..self.sizes.len()).map(centre).collect(), bends: self.edges.iter().map(bends).collect() }
    }
}

fn pieces(count: usize, edges: &[[usize; 2]]) -> Vec<Range<usize>> {
    // How many edges a cut before each box would cross.
    let mut crossings = vec![0i32; count + 1];
    for [from, to] in edges {
        crossings[from.min(to) + 1] += 1;
        crossings[from.max(to) + 1] -= 1;
    }
    (1..count).for_each(|place| crossings[place] += crossings[place - 1]);
    let mut pieces = Vec::new();
    let mut start = 0;
    while start < count {
        let cuts = start + MOST_BOXES / 2..=start + MOST_BOXES;
        let end = if *cuts.end() >= count { None } else { cuts.min_by_key(|cut| crossings[*cut]) };
        pieces.push(start..end.unwrap_or(count));
        start = end.unwrap_or(count);
    }
    pieces
}

impl Layouts {
    /// The boxes should mostly come after those that lead to them.
    pub fn of(&mut self, sizes: &[[u32; 2]], edges: &[[usize; 2]]) -> Layout {
        let mut whole = Layout { centres: Vec::new(), bends: vec![Vec::new(); edges.len()] };
        let mut top = 0;
        for boxes in pieces(sizes.len(), edges) {
            let is_inside = |edge: &usize| edges[*edge].iter().all(|end| boxes.contains(end));
            let inside: Vec<usize> = (0..edges.len()).filter(is_inside).collect();
            let own_edges = inside.iter().map(|edge| edges[*edge].map(|end| end - boxes.start)).collect();
            let piece = Piece { sizes: sizes[boxes.clone()].to_vec(), edges: own_edges };
            let layout = self.0.entry(piece).or_insert_with_key(Piece::layout);

            // The edge from the latest box above runs straight down.
            let joining = edges.iter().filter(|[from, to]| *from < boxes.start && boxes.contains(to)).max();
            let left = joining.map_or(0, |[from, to]| whole.centres[*from][0] - layout.centres[to - boxes.start][0]);
            let moved = |point: &Point| [point[0] + left, point[1] + top];
            whole.centres.extend(layout.centres.iter().map(moved));
            for (edge, bends) in inside.into_iter().zip(&layout.bends) {
                whole.bends[edge] = bends.iter().map(moved).collect();
            }
            top = boxes.map(|place| whole.centres[place][1] + sizes[place][1] as i32 / 2 + GAP).max().unwrap_or(top);
        }
        whole
    }
}
