//! `If` and `Case`.

use tpusim_tensor::DType;

use super::tokens::{self, Token};
use super::tracer::Tracer;
use crate::error::bail;
use crate::graph::{CallKind, Callees, FunctionRef, Node};
use crate::ops::{self, Item, TapeBlock, Val};
use crate::{Error, Result};

/// A branch that has been built.
struct BuiltBranch {
    block: TapeBlock,
    /// Its results, then the contents of all cells.
    state: Vec<Item>,
    token: Token,
}

impl<'a> Tracer<'a> {
    pub fn branches(
        &mut self,
        node: &Node,
        callees: &Callees,
        inputs: &[Item],
        token: Token,
    ) -> Result<(Vec<Item>, Token)> {
        let ([selector, args @ ..], Some(last)) = (inputs, callees.functions.len().checked_sub(1)) else {
            bail!("it needs a selector and at least one branch")
        };
        let selector = match callees.kind {
            CallKind::If => self.predicate(selector)?,
            _ => self.or_unknown(selector, DType::S32)?.reshape(&[]),
        };
        if let Some(known) = selector.known()? {
            let value = known.to_i64_vec()[0];
            let taken = if callees.kind == CallKind::If { 1 - value } else { value };
            return self.call(&callees.functions[usize::try_from(taken).unwrap_or(last).min(last)], args, token);
        }

        let branches = callees.functions.iter().map(|callee| self.branch(callee, args, token));
        let branches: Vec<BuiltBranch> = branches.collect::<Result<_>>()?;
        self.builder.set_origin(node.user_name());
        self.join_branches(node, selector, branches, token)
    }

    /// Emits the conditional, which chooses only among the arrays in which the branches differ.
    fn join_branches(
        &mut self,
        node: &Node,
        selector: Val<'a>,
        mut branches: Vec<BuiltBranch>,
        token: Token,
    ) -> Result<(Vec<Item>, Token)> {
        let slots = branches[0].state.len();
        if branches.iter().any(|branch| branch.state.len() != slots) {
            bail!("its branches differ in the number of their results");
        }
        let mut merge = Merge { results: vec![Vec::new(); branches.len()] };
        let mut forms = Vec::new();
        for slot in 0..slots {
            let items: Vec<Item> = branches.iter().map(|branch| branch.state[slot].clone()).collect();
            forms.push(match self.common_form(&items) {
                Ok(form) => merge.add(self, form, &items),
                Err(error) => {
                    let differs = || Error::invalid(format!("{node}: between its branches, value {slot} {error}"));
                    (Item::Fault(self.faults.blame(differs, &items)), Vec::new())
                }
            });
        }
        let has_effects = branches.iter().any(|branch| branch.block.has_effects());
        for (branch, results) in branches.iter_mut().zip(&mut merge.results) {
            results.extend(has_effects.then(|| tokens::operand(self.builder, branch.token)));
            branch.block.set_results(results);
        }

        let blocks: Vec<TapeBlock> = branches.into_iter().map(|branch| branch.block).collect();
        let mut chosen = self.builder.finish_branches(selector, &blocks)?.into_iter();
        let mut state = Vec::new();
        for (form, settled) in forms {
            state.push(
                form.with_leaves(self.builder, &mut settled.iter().filter_map(|leaf| leaf.or_else(|| chosen.next()))),
            );
        }
        let results = slots - self.trace.cells.borrow().len();
        self.trace.cells.replace(state.split_off(results));
        Ok((state, chosen.next().map_or(token, |done| self.tokens.advance(token, done))))
    }

    /// Whether a condition holds, as TensorFlow reads a tensor of any type and shape.
    pub fn predicate(&self, condition: &Item) -> Result<Val<'a>> {
        ops::truth_of(self.or_unknown(condition, DType::Pred)?)
    }

    /// Shapes can be inferred without knowing anything of a selector.
    fn or_unknown(&self, selector: &Item, dtype: DType) -> Result<Val<'a>> {
        match selector {
            Item::Fault(_) if !self.is_lowering() => Ok(self.builder.unknown(dtype, &[])),
            _ => selector.tensor(self.builder),
        }
    }

    fn branch(&mut self, callee: &FunctionRef, args: &[Item], token: Token) -> Result<BuiltBranch> {
        let (block, built) = self.block(|tracer| tracer.call(callee, args, token));
        let (state, token) = built?;
        Ok(BuiltBranch { block, state, token })
    }

    /// Builds a branch, or a part of a loop, and leaves the cells as they were. What `build` gives is followed by the
    /// contents that it left in them.
    pub fn block(
        &mut self,
        build: impl FnOnce(&mut Self) -> Result<(Vec<Item>, Token)>,
    ) -> (TapeBlock, Result<(Vec<Item>, Token)>) {
        let before = self.trace.cells.borrow().clone();
        let count = before.len();
        let last_uses = self.channels.as_mut().map(|channels| std::mem::take(&mut channels.last_uses));
        let scope = self.builder.open();
        let built = build(self);
        let block = self.builder.close(scope, &[]);
        if let Some((channels, last_uses)) = self.channels.as_mut().zip(last_uses) {
            channels.last_uses = last_uses;
        }
        let cells = self.trace.cells.replace(before).into_iter().take(count);
        let unless_local = |item: Item| match item {
            Item::Cell(cell) if cell.index >= count => Item::Absent,
            other => other,
        };
        (block, built.map(|(results, token)| (results.into_iter().map(unless_local).chain(cells).collect(), token)))
    }

    /// A form that fits all of `items`.
    fn common_form(&self, items: &[Item]) -> Result<Item> {
        if items.iter().any(|item| item.fault().is_some()) {
            bail!("is missing");
        }
        items.iter().try_fold(Item::Blank, |form, item| {
            form.fitted(self.builder, item).or_else(|error| self.of_varying_shape(&form, item).ok_or(error))
        })
    }

    /// For the host, where a value may have now one shape and now another: a stand-in whose sizes depend on the world
    /// wherever the two differ.
    pub fn of_varying_shape(&self, a: &Item, b: &Item) -> Option<Item> {
        let (a, b) = (a.tensor(self.builder).ok()?, b.tensor(self.builder).ok()?);
        let (world, a_dims, b_dims) = (self.trace.guess()?, a.dims().ok()?, b.dims().ok()?);
        let size = |(&a, &b): (&usize, &usize)| if a == b { a } else { world.size(a.max(b) + 1) };
        let dims: Vec<usize> = a_dims.iter().zip(&b_dims).map(size).collect();
        (a_dims.len() == b_dims.len()).then(|| self.builder.unknown(a.dtype(), &dims).into())
    }
}

/// The arrays that each branch gives.
struct Merge<'a> {
    results: Vec<Vec<Val<'a>>>,
}

impl<'a> Merge<'a> {
    /// Adds what the branches give in one slot. For each leaf of the form, says what it is if no choice is needed.
    fn add(&mut self, tracer: &Tracer<'a>, form: Item, items: &[Item]) -> (Item, Vec<Option<Val<'a>>>) {
        let builder = tracer.builder;
        let Ok(fitted) = items.iter().map(|item| item.fitted(builder, &form)).collect::<Result<Vec<_>>>() else {
            // Only a stand-in for varying shapes fits no branch.
            let stand_ins = form.leaves(builder).into_iter().map(Some).collect();
            return (form, stand_ins);
        };
        let leaves: Vec<Vec<Val>> = fitted.iter().map(|item| item.leaves(builder)).collect();
        // A blank is never read, so a shape that only one branch computes stays known.
        let written: Vec<&Vec<Val>> =
            leaves.iter().zip(items).filter(|(_, item)| !matches!(item, Item::Blank)).map(|pair| pair.0).collect();
        let mut settled = Vec::new();
        for leaf in 0..leaves[0].len() {
            let first = written[0][leaf];
            let same_constant = || {
                let value = first.known_if_small()?;
                let agree = written.iter().all(|other| other[leaf].known_if_small().as_ref() == Some(&value));
                agree.then(|| builder.constant(value))
            };
            let is_shared = leaves.len() > 1 && leaves.iter().all(|other| other[leaf] == first);
            settled.push(if is_shared { Some(first) } else { same_constant() });
            if settled[leaf].is_none() {
                self.results.iter_mut().zip(&leaves).for_each(|(results, leaves)| results.push(leaves[leaf]));
            }
        }
        (form, settled)
    }
}
