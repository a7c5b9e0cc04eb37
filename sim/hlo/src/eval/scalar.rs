//! Reads reducers and comparators, so that they need not be interpreted for each element.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tpusim_native::{Array, Emitter};
use tpusim_tensor::combine::Combiner;
use tpusim_tensor::elementwise::{self, Builder, Program, Term};
use tpusim_tensor::sort::Key;
use tpusim_tensor::spec::{BinaryOp, Comparison, FloatOrder};
use tpusim_tensor::{DType, Tensor};

use super::Computations;
use super::primitive::elementwise_op;
use crate::{Computation, ComputationId, Op, Shape};

/// Calls are expanded, which could make an expression exponentially larger than its text.
const MAX_NODES: usize = 10_000;

/// The computation as a combiner with loops of its own, if it is just one operation on its two parameters.
pub(super) fn recognize_combiner(computation: &Computation, dtype: DType) -> Option<Combiner<'static>> {
    let [old, new] = computation.parameters[..] else { return None };
    let root = &computation[computation.root];
    match root.op {
        _ if computation.root == new => Some(Combiner::Assign),
        Op::Binary(op) if root.operands[..] == [old, new] || root.operands[..] == [new, old] => {
            Combiner::has_loops(op, dtype).then_some(Combiner::Binary(op))
        }
        _ => None,
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Node {
    Parameter(usize),
    Constant(Tensor),
    Apply(elementwise::Op, SmallVec<[usize; 3]>),
}

/// A computation of nothing but elementwise operations on scalars, with its calls and tuples dissolved.
pub(super) struct Expression {
    /// The parameters come first.
    nodes: Vec<(Node, DType)>,
    results: Vec<usize>,
}

impl Expression {
    pub(super) fn of(computations: &Computations, id: ComputationId) -> Option<Expression> {
        let parameter = |(number, shape): (usize, &Shape)| Some((Node::Parameter(number), shape.as_array()?.dtype));
        let nodes: Vec<_> = computations[id].parameter_shapes().enumerate().map(parameter).collect::<Option<_>>()?;
        let arguments: Vec<_> = (0..nodes.len()).map(|node| vec![node]).collect();
        let mut expression = Expression { nodes, results: Vec::new() };
        expression.results = expression.expand(computations, id, &arguments, &mut { MAX_NODES })?;
        Some(expression)
    }

    /// A value is the list of the nodes of its scalars.
    fn expand(
        &mut self,
        computations: &Computations,
        id: ComputationId,
        arguments: &[Vec<usize>],
        budget: &mut usize,
    ) -> Option<Vec<usize>> {
        let computation = &computations[id];
        *budget = budget.checked_sub(computation.instructions.len())?;
        let mut values = cranelift_entity::PrimaryMap::<_, Vec<usize>>::new();
        for instruction in computation.instructions.values() {
            let operands: Vec<Vec<usize>> = instruction.operands.iter().map(|&id| values[id].clone()).collect();
            let scalar = instruction.shape.as_array().filter(|array| array.elements() == 1);
            let first_type = operands.first().and_then(|nodes| nodes.first()).map(|&node| self.nodes[node].1);
            values.push(match &instruction.op {
                Op::Parameter(number) => arguments[*number].clone(),
                Op::Tuple if operands.iter().all(|nodes| nodes.len() == 1) => operands.concat(),
                Op::GetTupleElement(index) if scalar.is_some() => vec![*operands[0].get(*index)?],
                Op::Call(callee) | Op::Fusion { calls: callee, .. } => {
                    self.expand(computations, *callee, &operands, budget)?
                }
                Op::Constant(tensor) => self.push(Node::Constant(tensor.clone()), scalar?.dtype),
                Op::Reshape | Op::Broadcast { .. } | Op::Copy if first_type == Some(scalar?.dtype) => operands.concat(),
                op => {
                    let op = elementwise_op(op, first_type?, scalar?.dtype)?;
                    self.push(Node::Apply(op, operands.concat().into()), scalar?.dtype)
                }
            });
        }
        Some(std::mem::take(&mut values[computation.root]))
    }

    fn push(&mut self, node: Node, dtype: DType) -> Vec<usize> {
        self.nodes.push((node, dtype));
        vec![self.nodes.len() - 1]
    }

    /// A fused loop that takes one tensor for each parameter.
    pub(super) fn compile(&self) -> Option<Program> {
        self.compile_nodes(&self.results)
    }

    fn compile_nodes(&self, results: &[usize]) -> Option<Program> {
        let (mut builder, mut terms) = (Builder::default(), Vec::<Term>::new());
        for (node, dtype) in &self.nodes {
            terms.push(match node {
                Node::Parameter(_) => builder.input(*dtype, None),
                Node::Constant(element) => builder.constant(element),
                Node::Apply(op, operands) => {
                    builder.apply(*op, &operands.iter().map(|&node| terms[node]).collect::<Vec<_>>(), *dtype).ok()?
                }
            });
        }
        Some(builder.finish(&results.iter().map(|&node| terms[node]).collect::<Vec<_>>()))
    }

    /// The results as machine code, for arguments of one length.
    pub(super) fn emit(&self, emitter: &mut Emitter<'_>, arguments: &[Array]) -> Option<Vec<Array>> {
        let mut arrays: Vec<Array> = Vec::new();
        for (node, dtype) in &self.nodes {
            let array = match node {
                Node::Parameter(number) => arguments.get(*number).filter(|it| it.dtype() == *dtype)?.clone(),
                Node::Constant(element) => Array::constant(element)?.pick(std::iter::repeat_n(0, arguments[0].count())),
                Node::Apply(op, operands) => {
                    emitter.apply(*op, &Vec::from_iter(operands.iter().map(|&node| &arrays[node])), *dtype)?
                }
            };
            arrays.push(array);
        }
        Some(self.results.iter().map(|&node| arrays[node].clone()).collect())
    }

    /// If this is the reducer of JAX's `argmax` or `argmin` on `f32`, whether it is the former.
    pub(super) fn picks_largest(&self) -> Option<bool> {
        let [value, index] = self.results[..] else { return None };
        let spelled = [value, index].map(|node| self.spell(node, 6));
        let is_plain = self.nodes.iter().take(4).map(|node| node.1).eq([DType::F32, DType::S32].repeat(2));
        [("GT", true), ("LT", false)].into_iter().find_map(|(beats, largest)| {
            let wins = format!("or({beats}(0,2),NE(0,0))");
            let expected = [format!("select({wins},0,2)"), format!("select(or({wins},and(EQ(0,2),LT(1,3))),1,3)")];
            (is_plain && spelled == expected).then_some(largest)
        })
    }

    /// A node as text, to a limited depth. Parameters are their numbers.
    fn spell(&self, node: usize, depth: usize) -> String {
        let (name, operands) = match &self.nodes[node].0 {
            Node::Parameter(number) => return number.to_string(),
            _ if depth == 0 => return "?".into(),
            Node::Apply(elementwise::Op::Select, operands) => ("select", operands),
            Node::Apply(elementwise::Op::Binary(op), operands) => (op.name(), operands),
            Node::Apply(elementwise::Op::Compare { direction, order: FloatOrder::Partial }, operands) => {
                (direction.name(), operands)
            }
            _ => return "?".into(),
        };
        format!("{name}({})", Vec::from_iter(operands.iter().map(|&it| self.spell(it, depth - 1))).join(","))
    }

    /// What a comparator sorts `operands` by, if it compares keys that it computes from each side alike, one after
    /// the other. Then the keys are computed once for each element, not for each comparison.
    pub(super) fn sort_keys(&self, operands: &[Tensor]) -> Option<Vec<Key>> {
        let orderings = Comparator::new(self).orderings(*self.results.first()?)?;
        if orderings.iter().any(|ordering| self.nodes[ordering.key].1.is_complex()) {
            return None;
        }
        let twice = operands.iter().flat_map(|x| [x, x]).zip(&self.nodes);
        let arguments: Vec<Tensor> = twice.map(|(x, (_, dtype))| x.convert(*dtype)).collect();
        let program = self.compile_nodes(&orderings.iter().map(|ordering| ordering.key).collect::<Vec<_>>())?;
        let values = program.run(&arguments.iter().collect::<Vec<_>>(), operands[0].dims()).ok()?;
        let key = |(values, by): (Tensor, &KeyComparison)| Key {
            values,
            descending: by.direction == Comparison::Gt,
            order: by.order,
        };
        Some(values.into_iter().zip(&orderings).map(key).collect())
    }
}

/// A comparison of the first element's key with the second's.
#[derive(Clone, Copy, PartialEq)]
struct KeyComparison {
    /// The first node that computes this key, from either side.
    key: usize,
    direction: Comparison,
    order: FloatOrder,
}

/// An expression whose even parameters belong to the first element, and whose odd ones to the second.
struct Comparator<'a> {
    nodes: &'a [(Node, DType)],
    /// For each node, the first one that is the same but for the side.
    alike: Vec<usize>,
    /// For each node, whether it reads the first element, and the second.
    reads: Vec<[bool; 2]>,
}

impl Comparator<'_> {
    fn new(expression: &Expression) -> Comparator<'_> {
        let (mut first_seen, mut alike, mut reads) = (FxHashMap::default(), Vec::new(), Vec::<[bool; 2]>::new());
        for (index, (node, dtype)) in expression.nodes.iter().enumerate() {
            let (sideless, sides) = match node {
                Node::Parameter(number) => (Node::Parameter(number / 2), [number % 2 == 0, number % 2 == 1]),
                Node::Constant(_) => (node.clone(), [false; 2]),
                Node::Apply(op, operands) => (
                    Node::Apply(*op, operands.iter().map(|&operand| alike[operand]).collect()),
                    [0, 1].map(|side| operands.iter().any(|&operand| reads[operand][side])),
                ),
            };
            alike.push(*first_seen.entry((sideless, *dtype)).or_insert(index));
            reads.push(sides);
        }
        Comparator { nodes: &expression.nodes, alike, reads }
    }

    fn operands_of(&self, node: usize, wanted: elementwise::Op) -> Option<&[usize]> {
        match &self.nodes[node].0 {
            Node::Apply(op, operands) if *op == wanted => Some(operands),
            _ => None,
        }
    }

    fn comparison(&self, node: usize) -> Option<KeyComparison> {
        let Node::Apply(elementwise::Op::Compare { direction, order }, operands) = &self.nodes[node].0 else {
            return None;
        };
        let direction = match (self.reads[operands[0]], self.reads[operands[1]], *direction) {
            ([true, false], [false, true], direction) | ([false, true], [true, false], direction @ Comparison::Eq) => {
                direction
            }
            ([false, true], [true, false], Comparison::Lt) => Comparison::Gt,
            ([false, true], [true, false], Comparison::Gt) => Comparison::Lt,
            _ => return None,
        };
        let key = self.alike[operands[0]];
        (key == self.alike[operands[1]]).then_some(KeyComparison { key, direction, order: *order })
    }

    fn strict(&self, node: usize) -> Option<KeyComparison> {
        self.comparison(node).filter(|it| matches!(it.direction, Comparison::Lt | Comparison::Gt))
    }

    /// Whether `node` says that the keys of `by` are equal, or that neither goes first.
    fn is_tie(&self, node: usize, by: KeyComparison) -> bool {
        let equal = elementwise::Op::Compare { direction: Comparison::Eq, order: FloatOrder::Partial };
        let either_way = [Comparison::Lt, Comparison::Gt].map(|direction| Some(KeyComparison { direction, ..by }));
        let neither =
            |operands: &[usize]| either_way.iter().all(|way| operands.iter().any(|&it| self.strict(it) == *way));
        self.comparison(node) == Some(KeyComparison { direction: Comparison::Eq, ..by })
            || self.operands_of(node, equal).is_some_and(neither)
    }

    /// Follows `less || (tie && rest)` and `tie ? rest : less` down to a plain comparison.
    fn orderings(&self, mut node: usize) -> Option<Vec<KeyComparison>> {
        let mut orderings = Vec::new();
        loop {
            if let Some(last) = self.strict(node) {
                orderings.push(last);
                return Some(orderings);
            }
            let (less, tie, rest) = match self.operands_of(node, elementwise::Op::Select) {
                Some(select) => (select[2], select[0], select[1]),
                None => {
                    let or = self.operands_of(node, elementwise::Op::Binary(BinaryOp::Or))?;
                    let and = self.operands_of(or[1], elementwise::Op::Binary(BinaryOp::And))?;
                    (or[0], and[0], and[1])
                }
            };
            orderings.push(self.strict(less).filter(|&by| self.is_tie(tie, by))?);
            node = rest;
        }
    }
}
