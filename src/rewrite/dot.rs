//! Draws a program for Graphviz: the host, the device and the channels between them.

use std::fmt::{self, Write};

use cranelift_entity::EntityRef;
use rustc_hash::{FxHashMap, FxHashSet};
use tpusim_hlo::Direction;

use super::edit::OrderedMap;
use super::host_graphs::{device_functions, is_for_device};
use crate::graph::transfer::{End, Side};
use crate::graph::{Graph, Library, Name, Node, NodeId, Program, callees_first, functions_of, marks};

const STYLE: &str = r##"  graph [compound=true newrank=true fontname="Helvetica" labeljust=l nodesep=0.25 ranksep=0.35 style="rounded,filled"]
  node [shape=box style="rounded,filled" fillcolor=white color="#6b7280" fontname="Helvetica" fontsize=10]
  edge [color="#6b7280" arrowsize=0.6 fontname="Helvetica" fontsize=9]"##;
const HOST_STYLE: &str = r##"label="host" fillcolor="#fff7e6" color="#d9a441""##;
const DEVICE_STYLE: &str = r##"label="device" fillcolor="#eaf2fd" color="#5b8fd6""##;
const FUNCTION_STYLE: &str = r##"fontsize=10 fillcolor="#ffffff80""##;
const TRANSFER_STYLE: &str = r##" fillcolor="#fde2e1" color="#c0392b""##;
const CHANNEL_STYLE: &str = r##"color="#c0392b" fontcolor="#c0392b" penwidth=2"##;

pub(crate) fn to_dot(program: &Program) -> String {
    let mut dot = String::new();
    Drawing::new(program).write(&mut dot).expect("a string takes any text");
    dot
}

/// A node, by the number of its graph.
#[derive(Clone, Copy)]
struct DrawnNode(usize, NodeId);

impl fmt::Display for DrawnNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "n{}_{}", self.0, self.1.index())
    }
}

/// Text within quotes, none of which Graphviz takes for an escape or an entity.
struct Plain<'a>(&'a str);

impl fmt::Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            '"' | '\\' => write!(f, "\\{letter}"),
            '&' => f.write_str("&amp;"),
            _ if letter.is_control() => f.write_char(char::REPLACEMENT_CHARACTER),
            _ => f.write_char(letter),
        })
    }
}

struct Drawing<'a> {
    library: &'a Library,
    /// The main graph, without a name, and each function that it runs.
    graphs: OrderedMap<Name, &'a Graph>,
    on_device: FxHashSet<Name>,
}

/// A transfer names only its shape inference graph, which never runs.
fn runs_its_functions(node: &Node) -> bool {
    !marks::is_device_transfer(&node.op)
}

impl<'a> Drawing<'a> {
    fn new(program: &'a Program) -> Drawing<'a> {
        let library = &program.library;
        let names =
            callees_first(library, functions_of(&program.graph, library, runs_its_functions), runs_its_functions);
        let functions = names.into_iter().rev().map(|name| (name.clone(), &library[&name].body));
        let graphs = [(Name::default(), &program.graph)].into_iter().chain(functions).collect();
        Drawing { library, graphs, on_device: device_functions(program).into_iter().collect() }
    }

    fn nodes(&self) -> impl Iterator<Item = (DrawnNode, &'a Node)> {
        let graphs = self.graphs.values().enumerate();
        graphs.flat_map(|(number, graph)| graph.iter().map(move |(id, node)| (DrawnNode(number, id), node)))
    }

    fn write(&self, dot: &mut String) -> fmt::Result {
        writeln!(dot, "digraph partition {{\n{STYLE}")?;
        self.write_side(dot, false)?;
        self.write_side(dot, true)?;
        self.write_edges(dot)?;
        self.write_channels(dot)?;
        writeln!(dot, "}}")
    }

    fn write_side(&self, dot: &mut String, device: bool) -> fmt::Result {
        let (side, style) = if device { ("device", DEVICE_STYLE) } else { ("host", HOST_STYLE) };
        writeln!(dot, "  subgraph cluster_{side} {{\n    graph [{style}]")?;
        for (number, (name, graph)) in self.graphs.iter().enumerate() {
            let is_on_device = |node: &Node| {
                let is_member = is_for_device(node) && node.cluster().is_some() && !marks::is_cluster_call(&node.op);
                is_member || (self.on_device.contains(name) && node.region().is_none())
            };
            let nodes = Vec::from_iter(graph.iter().filter(|(_, node)| is_on_device(node) == device));
            let is_boxed = number > 0 && !nodes.is_empty();
            if is_boxed {
                writeln!(
                    dot,
                    "    subgraph cluster_{side}_{number} {{ graph [label=\"{}\" {FUNCTION_STYLE}]",
                    Plain(name)
                )?;
            }
            for (id, node) in nodes {
                let is_transfer = marks::is_host_transfer(&node.op) || marks::is_device_transfer(&node.op);
                let style = if is_transfer { TRANSFER_STYLE } else { "" };
                writeln!(
                    dot,
                    "      {} [label=\"{}\\n{}\"{style}]",
                    DrawnNode(number, id),
                    Plain(node.name()),
                    Plain(&node.op)
                )?;
            }
            if is_boxed {
                writeln!(dot, "    }}")?;
            }
        }
        writeln!(dot, "  }}")
    }

    /// Data edges are solid, control edges dotted, and calls dashed.
    fn write_edges(&self, dot: &mut String) -> fmt::Result {
        for (vertex, node) in self.nodes() {
            for input in &node.inputs {
                writeln!(dot, "  {} -> {vertex}", DrawnNode(vertex.0, input.node))?;
            }
            for &control in &node.controls {
                writeln!(dot, "  {} -> {vertex} [style=dotted]", DrawnNode(vertex.0, control))?;
            }
            for callee in node.functions(self.library).filter(|_| runs_its_functions(node)) {
                let first = callee.args.first().copied().or_else(|| callee.body.iter().next().map(|(id, _)| id));
                if let Some((number, first)) = self.graphs.get_index_of(&callee.name).zip(first) {
                    let side = if self.on_device.contains(&callee.name) { "device" } else { "host" };
                    writeln!(
                        dot,
                        "  {vertex} -> {} [style=dashed lhead=cluster_{side}_{number}]",
                        DrawnNode(number, first)
                    )?;
                }
            }
        }
        Ok(())
    }

    fn write_channels(&self, dot: &mut String) -> fmt::Result {
        let mut device_ends = FxHashMap::<(Name, Direction), Vec<DrawnNode>>::default();
        let ends =
            self.nodes().flat_map(|(vertex, node)| End::of(node).into_iter().map(move |end| (vertex, node, end)));
        let (on_device, on_host): (Vec<_>, Vec<_>) =
            ends.filter(|(.., end)| !end.is_feed).partition(|(.., end)| end.side == Side::Device);
        for (vertex, _, end) in on_device {
            device_ends.entry((end.key, end.direction)).or_default().push(vertex);
        }
        let clusters = self.clusters_of_functions();
        for (host, node, End { key, direction, .. }) in on_host {
            let is_own =
                |end: &&DrawnNode| node.cluster().zip(clusters.get(&end.0)).is_none_or(|(own, theirs)| own == *theirs);
            for &device in device_ends.get(&(key.clone(), direction)).into_iter().flatten().filter(is_own) {
                // Drawn backwards, a reply stays beside its request.
                let direction = if direction == Direction::ToHost { "forward" } else { "back" };
                writeln!(dot, "  {device} -> {host} [label=\"{}\" dir={direction} {CHANNEL_STYLE}]", Plain(&key))?;
            }
        }
        Ok(())
    }

    /// The cluster that runs each graph, since two clusters may use equal keys.
    fn clusters_of_functions(&self) -> FxHashMap<usize, &'a Name> {
        let mut clusters = FxHashMap::default();
        for (_, node) in self.nodes().filter(|(_, node)| is_for_device(node)) {
            let roots = node.functions(self.library).map(|function| function.name.clone()).collect();
            let numbers = callees_first(self.library, roots, runs_its_functions)
                .into_iter()
                .filter_map(|name| self.graphs.get_index_of(&name));
            let cluster = node.cluster().or_else(|| node.mark(marks::COMPILED_CLUSTER));
            clusters.extend(numbers.filter_map(|number| Some((number, cluster?))));
        }
        clusters
    }
}
