//! A model while it is being changed. Each cluster that holds a region is a function of its own, in a normal form:
//!
//! - its control flow is `If`, `Case` and `While`, and the calls that hold regions are inlined where that is safe;
//! - each function that holds a region is run by one node, and is given no resource twice;
//! - only effects have control edges;
//! - no path leaves a region and comes back.
//!
//! Closing it puts the functions' nodes back into their graphs, with their marks.

mod early_text;
mod inputs;
mod outline;
mod settle;
mod splice;
mod tidy;
mod untie;

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::inputs::Usage;
use self::outline::Outline;
use self::settle::Settler;
use super::editor::{Editor, Shop};
use super::effects::Analysis;
use super::passes::{PACKED, pack_marked};
use super::survey::{Survey, Surveyor};
use super::{Site, Terms};
use crate::graph::{Function, Library, Name, Program, callees_first, functions_of, marks, verify};
use crate::rewrite::edit::OrderedMap;
use crate::rewrite::host_graphs::edit_host_graphs;
use crate::rewrite::{MARK_OUTSIDE, PassOptions, mark_outside};
use crate::{Limits, Result};

#[derive(Clone)]
pub(crate) struct Draft {
    origin: Rc<Origin>,
    /// The model's functions, and the draft's own. Only those are ever edited.
    library: Rc<Library>,
    next_number: usize,
}

/// What all drafts of a model share.
struct Origin {
    /// As soft placement has marked it.
    program: Program,
    outlines: Vec<Outline>,
    usage: Usage,
    terms: Terms,
    limits: Limits,
    /// The user's names of the calls that were inlined, and of the host nodes that the device no longer waits for.
    loosened: Vec<Name>,
}

/// A marked graph again.
pub(crate) struct Closed {
    pub program: Program,
    /// How many regions have had values packed.
    pub packed: usize,
}

impl Draft {
    /// Also gives a sentence on each cluster that is left as it is.
    pub fn open(program: &Program, options: &PassOptions, usage: &Usage, terms: Terms) -> Result<(Draft, Vec<String>)> {
        let mut program = program.clone();
        if !options.skipped.iter().any(|name| name == MARK_OUTSIDE) {
            mark_outside::run(&mut program, options)?;
        }
        let mut shop = Shop { next_number: highest_number(&program), functions: Vec::new() };
        let (outlines, remarks) = outline::outline_all(&mut program, options, usage, &mut shop)?;
        let mut origin =
            Origin { program, outlines, usage: usage.clone(), terms, limits: options.limits, loosened: vec![] };
        let (library, loosened) = Settler::run(&origin, origin.program.library.clone(), &mut shop)?;
        origin.loosened = loosened;
        Ok((Draft { origin: Rc::new(origin), library: Rc::new(library), next_number: shop.next_number }, remarks))
    }

    /// Whether no cluster has a region that could be changed.
    pub fn is_empty(&self) -> bool {
        self.origin.outlines.is_empty()
    }

    /// The nodes that the normal form has set free, which by itself may make a head or a tail.
    pub fn loosened(&self) -> &[Name] {
        &self.origin.loosened
    }

    pub fn survey(&self) -> Result<Survey> {
        let Origin { outlines, terms, limits, .. } = &*self.origin;
        let mut surveyor =
            Surveyor { library: self.library.clone(), analysis: Analysis::new(), terms: *terms, limits: *limits };
        let scopes = outlines.iter().map(|it| surveyor.cluster(&it.function, &it.args, it.bridge));
        scopes.collect::<Result<_>>().map(Survey)
    }

    /// With these [independent](super::independent) sites of its survey. Each says whether to pack the regions that it
    /// touches: a change that sends more values and fewer bytes may pay only then.
    pub fn edited(&self, sites: &[(&Site<'_>, bool)]) -> Result<Draft> {
        let mut shop = Shop { next_number: self.next_number, functions: Vec::new() };
        let mut editors = OrderedMap::default();
        for &(site, packs) in sites {
            let editor = editors.entry(&site.scope.function.name).or_insert_with(|| Editor::of(site.scope));
            (site.edit)(editor, &mut shop);
            if packs { editor.pack_touched() } else { editor.touched.clear() }
        }
        shop.functions.extend(editors.into_values().map(Editor::finish));
        let (library, _) = Settler::run(&self.origin, Library::clone(&self.library), &mut shop)?;
        let draft = Draft { origin: self.origin.clone(), library: Rc::new(library), next_number: shop.next_number };
        let follow_ups = || sites.iter().filter_map(|(site, _)| site.follow_up.as_ref());
        match follow_ups().next() {
            Some((finish, _)) => finish(draft, &follow_ups().map(|(_, function)| function.clone()).collect()),
            None => Ok(draft),
        }
    }

    pub(super) fn with_all(&self, sites: &[Site<'_>], packs: bool) -> Result<Draft> {
        self.edited(&Vec::from_iter(sites.iter().map(|site| (site, packs))))
    }

    pub fn close(&self) -> Result<Closed> {
        let mut program = Program { library: Library::clone(&self.library), ..self.origin.program.clone() };
        let is_marked = |function: &Arc<Function>| function.body.iter().any(|(_, node)| node.attrs.contains(PACKED));
        let mut packed = 0;
        if program.library.values().any(is_marked) {
            for scope in self.survey()?.scopes().into_iter().filter(|scope| is_marked(&scope.function)) {
                let (function, regions) = pack_marked(scope);
                program.library.insert(function.name.clone(), Arc::new(function));
                packed += regions;
            }
        }
        let mut by_host = FxHashMap::<_, Vec<_>>::default();
        self.origin.outlines.iter().for_each(|outline| by_host.entry(&outline.host).or_default().push(outline));
        let splice = |host: &mut Function, library: &Library| {
            by_host
                .get(&host.name)
                .map_or(Ok(()), |outlines| splice::splice(host, outlines, library, &self.origin.usage))
        };
        edit_host_graphs(
            &mut program,
            |node| node.op == marks::METADATA_OP,
            |host, functions| splice(host, functions),
        )?;
        self.drop_unused(&mut program);
        verify(&program).map(|()| Closed { program, packed })
    }

    /// Of the model's own functions it drops only those that the draft has replaced, and that nothing else may name.
    fn drop_unused(&self, program: &mut Program) {
        let original = &self.origin.program;
        let reached = |program: &Program, mut roots: Vec<Name>| -> FxHashSet<Name> {
            roots.extend(functions_of(&program.graph, &program.library, |_| true));
            callees_first(&program.library, roots, |_| true).into_iter().collect()
        };
        let keeps_all = self.origin.usage.keeps_functions || !original.gradients.is_empty();
        let once_reached = if keeps_all { FxHashSet::default() } else { reached(original, Vec::new()) };
        let used =
            reached(program, original.library.keys().filter(|it| !once_reached.contains(*it)).cloned().collect());
        program.library.retain(|name, _| used.contains(name));
    }
}

/// Among the names that an earlier [`Shop`] has handed out, since a model may be optimized twice.
fn highest_number(program: &Program) -> usize {
    let graphs = program.library.values().map(|function| &function.body).chain([&program.graph]);
    let labels = graphs.flat_map(|graph| graph.iter().filter_map(|(_, node)| node.region()));
    let number = |name: &Name| name.rsplit_once(Shop::TAG)?.1.parse::<u32>().ok();
    labels.chain(program.library.keys()).filter_map(number).max().unwrap_or(0) as usize
}
