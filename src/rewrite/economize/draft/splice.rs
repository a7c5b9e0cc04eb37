//! Puts the draft's functions back into a host graph, in place of the clusters' members.

use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use super::outline::{CLUSTER_MARKS, Outline};
use super::{Usage, early_text};
use crate::Result;
use crate::error::bail;
use crate::graph::{Function, Library, Name, Node, NodeId, Output};
use crate::rewrite::Bridge;
use crate::rewrite::economize::editor::Editor;
use crate::rewrite::edit::{OrderedSet, drop_stale_colocation, identity};

pub(super) fn splice(host: &mut Function, outlines: &[&Outline], library: &Library, usage: &Usage) -> Result<()> {
    let is_main = host.name.is_empty();
    let mut editor = Editor::new(std::mem::take(host), library);
    // All leave first, so that their names are free.
    let mut members = FxHashMap::default();
    for &id in outlines.iter().flat_map(|outline| &outline.members) {
        members.insert(id, editor.function.body.remove(id).name().clone());
    }
    let named = FxHashMap::from_iter(members.iter().filter(|(_, name)| is_main && usage.named.contains(*name)));
    for outline in outlines {
        let function = &library[&outline.function];
        let mut splicer = Splicer { editor: &mut editor, outline, function, copies: FxHashMap::default() };
        splicer.copy_nodes();
        if outline.bridge == Bridge::Graph {
            for (maker, awaited) in early_text::delays(function, library)? {
                splicer.editor.node(splicer.copies[&maker]).controls.push(splicer.copies[&awaited]);
            }
        }
        splicer.hand_over_results(&named)?;
        splicer.hand_over_effects(&named);
    }
    *host = editor.finish();
    drop_stale_colocation(&mut host.body);
    Ok(())
}

/// The members that the user names.
type Named<'a> = FxHashMap<&'a NodeId, &'a Name>;

struct Splicer<'a, 'library> {
    editor: &'a mut Editor<'library>,
    outline: &'a Outline,
    function: &'a Function,
    copies: FxHashMap<NodeId, NodeId>,
}

impl Splicer<'_, '_> {
    fn copy_nodes(&mut self) {
        let (Outline { metadata, border, .. }, function) = (self.outline, self.function);
        self.editor.node(*metadata).controls.extend(border.controls.iter().copied());
        let head = self.editor.node(*metadata).clone();
        let nodes = || function.body.iter().filter(|(_, node)| !matches!(&*node.op, "_Arg" | "_Retval"));
        let graph = &mut self.editor.function.body;
        self.copies =
            nodes().map(|(id, node)| (id, graph.add(node.clone().with_attrs_of(&head, CLUSTER_MARKS)))).collect();
        let args: FxHashMap<NodeId, Output> =
            function.args.iter().copied().zip(border.inputs.iter().copied()).collect();
        for (id, node) in nodes() {
            let copy = &mut graph[self.copies[&id]];
            for input in &mut copy.inputs {
                *input =
                    self.copies.get(&input.node).map_or_else(|| args[&input.node], |&node| Output { node, ..*input });
            }
            copy.controls = node.controls.iter().filter_map(|source| self.copies.get(source)).copied().collect();
            // As in a graph that TensorFlow has traced, each member follows the metadata.
            copy.controls
                .extend((!node.sources().any(|source| self.copies.contains_key(&source))).then_some(*metadata));
        }
    }

    fn hand_over_results(&mut self, named: &Named<'_>) -> Result<()> {
        let (Outline { metadata, border, .. }, function) = (self.outline, self.function);
        for (index, &old) in border.outputs.iter().enumerate() {
            let (returned, name) = (function.returned(index), named.get(&old.node).copied());
            let copy = self.copies.get(&returned.node).map(|&node| Output { node, ..returned });
            let namesake = name.and_then(|name| self.editor.function.body.find(name));
            let new = match (copy, name) {
                (Some(copy), None) => copy,
                (Some(copy), _) if namesake == Some(copy.node) && copy.slot == old.slot => copy,
                (_, Some(name)) if namesake.is_some() || old.slot > 0 => bail!("`{name}` would lose its name"),
                // A result is a member's, even if it is only an input that is handed on.
                _ => {
                    let arg = function.args.iter().position(|&arg| arg == returned.node);
                    let source = copy.or(arg.map(|arg| border.inputs[arg])).expect("it is a node's or an argument");
                    let result = &function.body[function.results[index]];
                    let node = identity(name.unwrap_or(result.name()).clone(), source, result.attrs.get("T")?);
                    let node =
                        node.with_attrs_of(self.editor.node(*metadata), CLUSTER_MARKS).with_controls([*metadata]);
                    self.editor.function.body.add(node).output(0)
                }
            };
            self.editor.read_instead(old, new);
        }
        Ok(())
    }

    /// If other nodes than before have to run, all that follows the cluster waits for them.
    fn hand_over_effects(&mut self, named: &Named<'_>) {
        let (Outline { metadata, border, .. }, function) = (self.outline, self.function);
        let mut gone = OrderedSet::default();
        for (&old, id) in &border.awaited {
            match self.copies.get(id) {
                Some(&copy) => self.editor.wait_instead(old, [copy]),
                None => drop(gone.insert(old)),
            }
        }
        let was_awaited = rustc_hash::FxHashSet::from_iter(border.awaited.values());
        if gone.is_empty() && function.control_results.iter().all(|id| was_awaited.contains(id)) {
            return;
        }
        let name = format_smolstr!("{}/done", self.editor.node(*metadata).cluster().cloned().unwrap_or_default());
        let effects = function.control_results.iter().filter_map(|id| self.copies.get(id)).copied();
        let done = self.editor.function.body.add(Node::new(name, "NoOp").with_controls(effects.chain([*metadata])));
        for &name in gone.iter().filter_map(|old| named.get(old)) {
            self.editor.function.body.add(Node::new(name.clone(), "NoOp").with_controls([done]));
        }
        gone.iter().for_each(|&old| self.editor.wait_instead(old, [done]));
        border.identities.iter().for_each(|&id| self.editor.node(id).controls.retain(|old| !gone.contains(old)));
        let host = &mut self.editor.function;
        host.control_results.push(done);
        for &follower in &border.followers {
            // One that is gone is a member of another cluster, whose launch waits for this one's.
            if host.body.get(follower).is_some_and(|node| node.op != "_Retval") {
                host.body[follower].controls.push(done);
            }
        }
    }
}
