//! The shape rules of tuples, calls, control flow, asynchronous pairs and transfers.

use tpusim_tensor::DType;

use super::RuleInputs;
use crate::{ComputationId, Result, Shape, bail};

impl<'a> RuleInputs<'a> {
    pub(super) fn get_tuple_element(&self, index: usize) -> Result<Shape> {
        match self.exactly()? {
            [Shape::Tuple(parts)] if index < parts.len() => Ok(parts[index].clone()),
            [other] => bail!("the operand must be a tuple with an element {index}, but is {other}"),
        }
    }

    /// The result of `callee`, which must take `arguments`.
    pub(super) fn call(&self, callee: ComputationId, arguments: &[&Shape]) -> Result<&'a Shape> {
        let callee = &self.computations[callee];
        if callee.parameters.len() != arguments.len() {
            bail!("`{}` is {}, but gets {} arguments", callee.name, callee.signature(), arguments.len());
        }
        for (index, (parameter, argument)) in callee.parameter_shapes().zip(arguments).enumerate() {
            if !parameter.matches(argument) {
                bail!("parameter {index} of `{}` is {parameter}, but gets {argument}", callee.name);
            }
        }
        Ok(callee.result_shape())
    }

    fn call_giving(&self, callee: ComputationId, argument: &Shape, wanted: &Shape) -> Result<()> {
        let result = self.call(callee, &[argument])?;
        if !result.matches(wanted) {
            bail!("`{}` must give {wanted}, but gives {result}", self.computations[callee].name);
        }
        Ok(())
    }

    pub(super) fn while_loop(&self, condition: ComputationId, body: ComputationId) -> Result<Shape> {
        let [state] = self.exactly()?;
        self.call_giving(condition, state, &Shape::array(DType::Pred, &[]))?;
        self.call_giving(body, state, state)?;
        Ok(state.clone())
    }

    pub(super) fn conditional(&self, branches: &[ComputationId]) -> Result<Shape> {
        let count = branches.len();
        if count == 0 || self.operands.len() != count + 1 {
            bail!("{count} branches need a selector and an operand each, but there are {}", self.operands.len());
        }
        let (selector, arguments) = (self.operands[0], &self.operands[1..]);
        let is_scalar = |dtype| selector.matches(&Shape::array(dtype, &[]));
        if !(is_scalar(DType::S32) || is_scalar(DType::Pred) && count == 2) {
            bail!("the selector must be s32[], or pred[] for two branches, but is {selector} for {count}");
        }
        let result = self.computations[branches[0]].result_shape();
        branches
            .iter()
            .zip(arguments)
            .try_for_each(|(&branch, argument)| self.call_giving(branch, argument, result))?;
        Ok(result.clone())
    }

    pub(super) fn copy_start(&self) -> Result<Shape> {
        let [x] = self.exactly()?;
        Ok(self.with_contexts(x.clone(), x.clone()))
    }

    pub(super) fn async_start(&self, callee: ComputationId) -> Result<Shape> {
        Ok(self.with_contexts(self.operand_tuple(), self.call(callee, self.operands)?.clone()))
    }

    /// The result of a start: two values, then whatever scratch space the compiler has stated.
    pub(super) fn with_contexts(&self, first: Shape, second: Shape) -> Shape {
        let contexts = (2..).map_while(|index| self.stated?.as_tuple()?.get(index).cloned());
        Shape::Tuple([first, second].into_iter().chain(contexts).collect())
    }

    pub(super) fn after_all(&self) -> Result<Shape> {
        match self.operands.iter().find(|operand| !matches!(operand, Shape::Token)) {
            Some(other) => bail!("the operands must be tokens, but one is {other}"),
            None => Ok(Shape::Token),
        }
    }

    /// The first of two operands, of which the second is a token.
    pub(super) fn value_and_token(&self) -> Result<&'a Shape> {
        match self.exactly()? {
            [value, Shape::Token] => Ok(value),
            [_, other] => bail!("operand 1 must be a token, but is {other}"),
        }
    }

    pub(super) fn send(&self) -> Result<Shape> {
        self.value_and_token().map(transfer_of)
    }

    pub(super) fn recv(&self) -> Result<Shape> {
        self.received().map(transfer_of)
    }

    /// What an op that takes only a token states that it will get.
    pub(super) fn received(&self) -> Result<&'a Shape> {
        self.exactly::<1>()?;
        self.after_all()?;
        let stated = self.stated()?;
        match stated.as_tuple() {
            Some([value, ..]) => Ok(value),
            _ => bail!("the result must be a tuple that starts with the value received, but is {stated}"),
        }
    }

    /// The value that the operand, a `send` or a `recv`, is moving.
    pub(super) fn in_flight(&self) -> Result<&'a Shape> {
        let [started] = self.exactly()?;
        match started.as_tuple() {
            Some([value, _, Shape::Token]) => Ok(value),
            _ => bail!("the operand must be (value, u32[], token[]), but is {started}"),
        }
    }
}

fn transfer_of(value: &Shape) -> Shape {
    Shape::Tuple(vec![value.clone(), Shape::array(DType::U32, &[]), Shape::Token])
}
