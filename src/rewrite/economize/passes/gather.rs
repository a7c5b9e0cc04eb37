//! `gather-logs`: a loop keeps in HBM what it would send one way, and the host goes through the rows afterwards.
//!
//! If the trips are too many for the budget, or are not known, an outer loop repeats that for one buffer at a time.

use rustc_hash::FxHashSet;
use smol_str::format_smolstr;
use tpusim_tensor::{DType, Dims};

use super::logs::{Logs, surfaced};
use crate::Result;
use crate::graph::{CallKind, Function, Name, Node, NodeId, Output, Type};
use crate::rewrite::economize::editor::{DEVICE, Editor, Shop};
use crate::rewrite::economize::effects::Effects;
use crate::rewrite::economize::holder::{Holder, NewHolder, ValueForm, refit};
use crate::rewrite::economize::survey::Trips;
use crate::rewrite::economize::{Draft, Scope, Site, Words, independent};
use crate::units::bytes;

/// The rows of a buffer that may be sent half empty.
const MOST_SPARE_ROWS: usize = 1024;
/// A replay of no more nodes is written out, which spares the host a loop's work between the effects.
const MOST_REPLAY_NODES: usize = 1024;

pub(super) fn find(scope: &Scope) -> Vec<Site<'_>> {
    let sites = scope
        .loops()
        .flat_map(|(id, _, body)| [with_branches(scope, id, body), Gather::plan(scope, id).map(Gather::site)]);
    sites.flatten().collect()
}

/// For a loop that logs on some trips. Its conditionals first give up their logs, one level after another.
fn with_branches<'s>(scope: &'s Scope, id: NodeId, body: &'s Scope) -> Option<Site<'s>> {
    let logs = through_branches(body).into_iter().flat_map(|outer| {
        outer
            .branches()
            .flat_map(move |(id, branches)| branches.iter().filter_map(move |branch| Logs::of(outer, id, branch)))
    });
    let first = logs.into_iter().next()?;
    let words =
        words(scope, id, &first, "some trips", format!("at most {}", bytes(scope.terms.log_buffer_bytes as u64)));
    let site = Site::new(scope, vec![id], words, |_, _| {});
    Some(Site { follow_up: Some((surface_and_gather, body.function.name.clone())), ..site })
}

/// The scope, and those of its conditionals to any depth.
fn through_branches(scope: &Scope) -> Vec<&Scope> {
    scope.branches().flat_map(|(_, branches)| branches).flat_map(through_branches).chain([scope]).collect()
}

fn surface_and_gather(mut draft: Draft, bodies: &FxHashSet<Name>) -> Result<Draft> {
    loop {
        let survey = draft.survey()?;
        let scopes = survey.scopes();
        let loops = scopes.iter().flat_map(|&scope| scope.loops().map(move |(id, _, body)| (scope, id, body)));
        let loops = Vec::from_iter(loops.filter(|(.., body)| bodies.contains(&body.function.name)));
        let sites = independent(loops.iter().flat_map(|(.., body)| through_branches(body)).flat_map(surfaced));
        if sites.is_empty() {
            let sites =
                independent(loops.iter().filter_map(|&(scope, id, _)| Gather::plan(scope, id)).map(Gather::site));
            if sites.is_empty() {
                crate::error::bail!("the loop's logs have to stay in it");
            }
            return draft.with_all(&sites, true);
        }
        draft = draft.with_all(&sites, false)?;
    }
}

fn words(scope: &Scope, id: NodeId, logs: &Logs<'_>, when: &str, room: String) -> Words {
    let (title, name) = (logs.scope.title(&logs.nodes), scope.title(&[id]));
    Words {
        nodes: [logs.scope.names(&logs.nodes), scope.names(&[id])].concat(),
        what: format!(
            "{title} gives no answer on {when} of the loop {name}, so its values can wait in {room} of HBM and cross together"
        ),
        edit: "Write the values into arrays that the loop carries, and log their rows after it".into(),
        caveat: Some(format!(
            "{title} runs later, in the same order. If the step fails within {name}, what was gathered is lost"
        )),
    }
}

struct Gather<'s> {
    scope: &'s Scope,
    id: NodeId,
    logs: Logs<'s>,
    rows: usize,
    row_bytes: usize,
    trips: Trips,
}

impl<'s> Gather<'s> {
    fn plan(scope: &'s Scope, id: NodeId) -> Option<Gather<'s>> {
        let [condition, body] = scope.inner(id) else { return None };
        let (logs, terms) = (Logs::of(scope, id, body)?, &scope.terms);
        let moved = FxHashSet::from_iter(&logs.nodes);
        let staying = body.order.iter().filter(|it| !moved.contains(it)).map(|&it| body.effects(it));
        if logs.effects.conflicts_with(&Effects::sum(staying.chain([condition.all_effects(), &scope.unforeseen(id)]))) {
            return None;
        }
        let row_bytes: usize = logs.computed.iter().filter_map(|&value| body.bytes(value)).sum();
        let affordable = (terms.log_buffer_bytes / row_bytes.max(1)).min(i32::MAX as usize);
        let spare = (terms.small_bytes() / row_bytes.max(1)).clamp(2, MOST_SPARE_ROWS).min(affordable);
        let (rows, trips) = match scope.trips(id) {
            trips @ Trips::Exactly(rows) if rows <= affordable => (rows, trips),
            trips @ Trips::AtMost(rows) if rows <= spare => (rows, trips),
            Trips::Exactly(all) => (all.div_ceil(all.div_ceil(affordable.max(1))).min(affordable), Trips::Unknown),
            _ => (spare, Trips::Unknown),
        };
        // The outer loop asks the condition once more for each buffer.
        let is_plain =
            condition.all_effects().is_repeatable() && condition.and_within().iter().all(|it| it.regions.is_empty());
        (rows >= 2 && (trips != Trips::Unknown || is_plain)).then_some(Gather {
            scope,
            id,
            logs,
            rows,
            row_bytes,
            trips,
        })
    }

    fn site(self) -> Site<'s> {
        let mut words = words(self.scope, self.id, &self.logs, "any trip", bytes((self.rows * self.row_bytes) as u64));
        if self.trips == Trips::Unknown {
            words.what += &format!(", {} trips at a time", self.rows);
        }
        Site::new(self.scope, vec![self.id], words, move |editor, shop| match self.trips {
            Trips::Unknown => self.in_rounds(editor, shop),
            _ => self.at_once(editor, shop),
        })
    }

    fn at_once(&self, editor: &mut Editor<'s>, shop: &mut Shop) {
        let holder = Holder::open(editor, self.scope, self.id);
        let last = self.gather_and_replay(self.id, holder, editor, shop);
        editor.follow_too(self.scope, self.id, &last);
    }

    /// The loop keeps its condition, and gets a body that fills one buffer and sends it.
    fn in_rounds(&self, editor: &mut Editor<'s>, shop: &mut Shop) {
        let (condition, body) = (&self.scope.inner(self.id)[0], self.logs.scope);
        let forms = Vec::from_iter(body.function.args.iter().map(|arg| body.form(arg.output(0))));
        let ((mut round, args), mut holder) =
            (editor.begin("round", &forms, shop), Holder::open(editor, self.scope, self.id));
        (holder.node.inputs, holder.node.controls) = (args.iter().copied().collect(), Default::default());
        let inner = round.function.body.add(holder.node.clone());
        round.function.control_results = self.gather_and_replay(inner, holder, &mut round, shop);
        round.function.control_results.push(inner);
        for (slot, arg) in body.function.args.iter().enumerate() {
            let is_unchanged = self.scope.passed_as(self.id, body, arg.output(0)).is_some();
            round.give(if is_unchanged { args[slot] } else { inner.output(slot) });
        }
        round.pack_touched();
        let condition = Function { name: shop.function_name("more"), ..Function::clone(&condition.function) };
        let functions = [condition, round.finish()];
        refit(editor.node(self.id), CallKind::While, &functions, |_| {});
        shop.functions.extend(functions);
    }

    /// Makes the loop at `id` fill buffers, and adds the region that reads them. Gives its last effects.
    fn gather_and_replay(
        &self,
        id: NodeId,
        mut holder: Holder<'s>,
        editor: &mut Editor<'s>,
        shop: &mut Shop,
    ) -> Vec<NodeId> {
        let (body, like) = (self.logs.scope, self.scope.node(self.id));
        let count =
            holder.carry(editor.maker(DEVICE, like).int(0), &count_form(), |part, count| add_one(part, like, count));
        let (mut values, mut forms) = (Vec::new(), Vec::new());
        for &(value, _) in &self.logs.passed {
            values.extend(body.arg_number(value).map(|slot| holder.node.inputs[slot]));
            forms.push(body.form(value));
        }
        for &value in &self.logs.computed {
            let (dtype, row) = body.dtype(value).zip(body.dims(value)).expect("a logged value has a type and a shape");
            let [dims, one_row] =
                [self.rows, 1].map(|rows| Dims::from_iter([rows].into_iter().chain(row.iter().copied())));
            let (empty, form) =
                (editor.maker(DEVICE, like).zeros(dtype, &dims), ValueForm(Type::Tensor(dtype), Some(dims)));
            let buffer = holder.carry(empty, &form, |part, buffer| {
                let mut maker = part.maker(DEVICE, body.node(value.node));
                let inputs = [buffer, maker.reshape(count.in_body, &[1, 1]), maker.reshape(value, &one_row)];
                maker.op("TensorScatterUpdate", &inputs)
            });
            values.push(id.output(buffer.slot));
            forms.push(form);
        }
        if self.trips == Trips::Unknown {
            stop_when_full(&mut holder.parts[0], like, count.in_condition, self.rows);
        }
        self.logs.remove_from(&mut holder.parts[1]);
        *editor.node(id) = holder.close(shop);

        let (label, earlier) = (shop.label(), Vec::from_iter(editor.node(id).sources().chain([id])));
        let is_short = self.rows * self.logs.nodes.len() <= MOST_REPLAY_NODES && !self.logs.effects.draws;
        let rows = match self.trips {
            Trips::Exactly(_) if is_short => return self.replay_written_out(&values, earlier, &label, editor),
            Trips::Exactly(rows) => editor.maker(Some(&label), like).int(rows),
            _ => id.output(count.slot),
        };
        let replay = self.replay_in_loop(rows, values, forms, &label, editor, shop);
        editor.node(replay).controls.extend(earlier);
        vec![replay]
    }

    fn replay_written_out(
        &self,
        values: &[Output],
        mut earlier: Vec<NodeId>,
        label: &Name,
        editor: &mut Editor<'_>,
    ) -> Vec<NodeId> {
        let ((passed, buffers), like) =
            (values.split_at(self.logs.passed.len()), self.logs.scope.node(self.logs.nodes[0]));
        let rows =
            Vec::from_iter(buffers.iter().map(|&buffer| editor.maker(Some(label), like).unpack(buffer, self.rows)));
        for trip in 0..self.rows {
            let values = Vec::from_iter(passed.iter().copied().chain(rows.iter().map(|rows| rows[trip])));
            let prefix = format_smolstr!("{}/trip_{trip}/", self.scope.node(self.id).name());
            earlier = self.logs.copy(editor, Some(label), prefix, &values, &earlier);
        }
        earlier
    }

    fn replay_in_loop(
        &self,
        rows: Output,
        values: Vec<Output>,
        forms: Vec<ValueForm>,
        label: &Name,
        editor: &mut Editor<'s>,
        shop: &mut Shop,
    ) -> NodeId {
        let (like, forms) = (self.logs.scope.node(self.logs.nodes[0]), [vec![count_form(); 2], forms].concat());
        let (mut condition, args) = editor.begin("has_row", &forms, shop);
        let goes_on = condition.maker(DEVICE, like).op("Less", &args[..2]);
        condition.give(goes_on);

        let (mut body, args) = editor.begin("log_row", &forms, shop);
        let ((passed, buffers), axis) = (args[2..].split_at(self.logs.passed.len()), body.maker(DEVICE, like).int(0));
        let row =
            Vec::from_iter(buffers.iter().map(|&it| body.maker(DEVICE, like).op("GatherV2", &[it, args[0], axis])));
        body.function.control_results =
            self.logs.copy(&mut body, DEVICE, Name::default(), &[passed, &row].concat(), &[]);
        let next = add_one(&mut body, like, args[0]);
        [next].iter().chain(&args[1..]).for_each(|&value| body.give(value));

        let inputs = [vec![editor.maker(Some(label), like).int(0), rows], values].concat();
        let new = NewHolder {
            kind: CallKind::While,
            inputs,
            functions: vec![condition.finish(), body.finish()],
            results: &forms,
        };
        let replay = editor.hold(Some(label), like, new, shop);
        editor.node(replay).attrs.set("parallel_iterations", 1_i64);
        replay
    }
}

fn count_form() -> ValueForm {
    ValueForm(Type::Tensor(DType::S32), Some(Dims::new()))
}

fn add_one(editor: &mut Editor<'_>, like: &Node, count: Output) -> Output {
    let mut maker = editor.maker(DEVICE, like);
    let one = maker.int(1);
    maker.op("AddV2", &[count, one])
}

fn stop_when_full(condition: &mut Editor<'_>, like: &Node, count: Output, rows: usize) {
    let (own, result) = (condition.function.returned(0), condition.function.results[0]);
    let mut maker = condition.maker(DEVICE, like);
    let rows = maker.int(rows);
    let has_room = maker.op("Less", &[count, rows]);
    condition.node(result).inputs[0] = maker.op("LogicalAnd", &[own, has_room]);
}
