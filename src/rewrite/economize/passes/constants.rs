//! `own-constants`: the graph bridge sends a region even the constants that it reads of the device.

use crate::graph::Output;
use crate::rewrite::Bridge;
use crate::rewrite::economize::editor::{Editor, Shop};
use crate::rewrite::economize::{Scope, Site, Words};
use crate::units::count;

pub(super) fn find(scope: &Scope) -> Vec<Site<'_>> {
    let is_sent_constant = |&input: &Output| {
        let is_spared = scope.bridge == Bridge::Mlir && scope.node(input.node).op == "Const";
        !scope.is_on_host(input.node) && !is_spared && scope.dtype(input).is_some() && scope.is_constant(input)
    };
    let sites = scope.regions.values().filter_map(|nodes| {
        let sent = scope.inputs_of(nodes).into_iter().filter(is_sent_constant).count();
        let words = Words {
            nodes: scope.names(nodes),
            what: format!(
                "{} is sent {} that it could hold itself",
                scope.title(nodes),
                count(sent as u64, "constant")
            ),
            edit: "Create them inside the function that is given to outside_compilation".into(),
            caveat: None,
        };
        let edit =
            move |editor: &mut Editor<'_>, _: &mut Shop| nodes.iter().for_each(|&id| editor.own_constants(scope, id));
        (sent > 0).then(|| Site::new(scope, nodes.clone(), words, edit))
    });
    sites.collect()
}
