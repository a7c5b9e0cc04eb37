//! Gives a function's effects the control edges that keep those which conflict in the program's order.

use rustc_hash::FxHashMap;

use super::behavior::Behavior;
use super::variables::Variables;
use crate::graph::{Function, Name, NodeId, Output};
use crate::rewrite::edit::{OrderedMap, remove_repeats};

/// The latest uses of one piece of state.
#[derive(Default)]
struct History {
    write: Option<NodeId>,
    reads_since: Vec<NodeId>,
}

impl History {
    /// Gives the earlier uses that this one must follow.
    fn add(&mut self, id: NodeId, writes: bool) -> Vec<NodeId> {
        if writes {
            return self.write.replace(id).into_iter().chain(self.reads_since.drain(..)).collect();
        }
        self.reads_since.push(id);
        Vec::from_iter(self.write)
    }
}

/// State that the effects which name none, such as printing, may touch too.
#[derive(PartialEq, Eq, Hash)]
enum UnnamedState {
    /// A table or a writer.
    Resource(Output),
    Stream(Name),
}

/// A lifted variable conflicts only with itself.
pub(super) fn order_effects(
    function: &mut Function,
    nodes: impl Iterator<Item = (NodeId, Behavior)>,
    variables: &Variables,
) {
    let (mut lifted, mut shared) = (FxHashMap::<Output, History>::default(), OrderedMap::<_, History>::default());
    let mut last_unnamed = None;
    for (id, behavior) in nodes {
        function.control_results.extend(behavior.must_run().then_some(id));
        let (mut earlier, mut is_unnamed) = (Vec::new(), behavior.has_other_effect);
        let mut uses = Vec::from_iter(behavior.streams.into_iter().map(|name| (UnnamedState::Stream(name), true)));
        let handles = function.body[id].inputs.iter().zip(&behavior.handles).filter(|(_, used)| used.is_read);
        for (&handle, used) in handles {
            if variables.is_lifted(handle) {
                earlier.extend(lifted.entry(handle).or_default().add(id, used.is_written));
            } else if function.body[handle.node].op == "_Arg" && !used.is_variable {
                uses.push((UnnamedState::Resource(handle), used.is_written));
            } else {
                is_unnamed = true;
            }
        }
        for (state, writes) in uses {
            earlier.extend(shared.entry(state).or_default().add(id, writes).into_iter().chain(last_unnamed));
        }
        if is_unnamed {
            earlier.extend(last_unnamed.replace(id));
            earlier.extend(shared.drain(..).flat_map(|(_, mut history)| history.add(id, true)));
        }
        earlier.sort_unstable();
        function.body[id].controls = earlier.into_iter().filter(|&other| other != id).collect();
        remove_repeats(&mut function.body[id].controls);
    }
}
