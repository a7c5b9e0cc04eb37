//! The nodes of a graph that yield or reduce long arrays, as machine code.

use std::iter::repeat_n;

use tpusim_native::{Array, Long, MOST_ELEMENTS};
use tpusim_tensor::{Stream, View, elementwise};

use super::held::Held;
use super::translate::Translator;
use crate::Op;
use crate::eval::plan::graph::{Graph, Kind, Node};

/// How many elements it goes through, if it is a node for [`Translator::long`] as far as the graph shows.
pub(super) fn length(graph: &Graph<'_>, node: &Node<'_>) -> Option<usize> {
    let (dtype, len) = node.array?;
    let len = match (&node.kind, &graph.instruction(node.site).op) {
        (Kind::Reduce { .. }, _) => graph.len(node.operands[0]),
        (Kind::Stream(Stream::Picked { .. }), _) => return None,
        (Kind::View(_) | Kind::Elementwise(_) | Kind::Stream(_), _) => len,
        (Kind::Evaluate, Op::Slice(_) | Op::Concatenate { .. } | Op::Pad(_) | Op::DynamicSlice | Op::Gather(_)) => len,
        _ => return None,
    };
    (len > MOST_ELEMENTS && Long::can_hold(dtype, len)).then_some(len)
}

impl Translator<'_, '_> {
    pub(super) fn long(&mut self, node: &Node<'_>, operands: &[&Held]) -> Option<Held> {
        let (op, (dtype, len)) = (&self.graph.instruction(node.site).op, node.array?);
        let (x, dims) = (operands[0], self.graph.dims_of(node));
        let dense = |held: &&Held| held.dims().map(View::dense);
        let long = match (&node.kind, op) {
            (Kind::View(view), _) => {
                return Some(Held::Long(self.memory.long(self.emitter, x)?.viewed(view), view.dims().into()));
            }
            (Kind::Elementwise(op), _) => {
                let longs = self.longs(operands)?;
                self.emitter.apply_long(*op, &longs, dtype, &dims)?
            }
            (&Kind::Reduce { op, dims: from, axes }, _) => {
                let (x, init) = (self.memory.long(self.emitter, x)?, self.memory.array(self.emitter, operands[1])?);
                let (totals, op) = (self.emitter.fold_long((&x, from), axes, op)?, elementwise::Op::Binary(op));
                if Array::can_hold(dtype, len) {
                    let (inits, totals) = (init.pick(repeat_n(0, len)), self.emitter.load(totals, 0..len)?);
                    return Some(Held::Small(self.emitter.apply(op, &[&inits, &totals], dtype)?, dims));
                }
                let inits = self.emitter.lengthen(&init)?.viewed(&View::dense(&[]).broadcast(&dims, &[]));
                self.emitter.apply_long(op, &[inits, self.emitter.long(totals)], dtype, &dims)?
            }
            (Kind::Stream(stream), _) => self.streamed(stream, operands, &dims)?,
            (_, Op::Concatenate { dimension }) => {
                let parts = operands.iter().map(dense).collect::<Option<_>>()?;
                self.streamed(&Stream::concatenated(parts, *dimension), operands, &dims)?
            }
            (_, Op::Pad(padding)) => self.streamed(&Stream::padded(dense(&x)?, padding)?, operands, &dims)?,
            (_, Op::Slice(ranges)) => self.memory.long(self.emitter, x)?.viewed(&dense(&x)?.slice(ranges)),
            _ => {
                let (buffer, indices, windows) = self.windows(op, operands, &dims)?;
                self.emitter.gather_long(buffer, &indices, &windows)?
            }
        };
        ((long.dtype(), long.count()) == (dtype, len)).then_some(Held::Long(long, dims))
    }

    fn longs(&mut self, operands: &[&Held]) -> Option<Vec<Long>> {
        operands.iter().map(|held| self.memory.long(self.emitter, held)).collect()
    }

    fn streamed(&mut self, stream: &Stream, operands: &[&Held], dims: &[usize]) -> Option<Long> {
        let sources = self.longs(operands)?;
        sources.iter().all(|it| it.dtype() == sources[0].dtype()).then(|| Long::streamed(stream, &sources, dims))?
    }
}
