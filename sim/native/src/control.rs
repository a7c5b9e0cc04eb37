//! Loops and branches, and the log of the ways that they take.
//!
//! The code always returns soon. Its outermost loop counts its trips, and each loop within fills the log. When that is
//! full the code gives up the present trip of the outermost, whose state is then as that trip found it.

use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, Value, condcodes::IntCC, types};
use cranelift_frontend::Variable;
use tpusim_tensor::DType;

use crate::array::Lane;
use crate::memory::Shift;
use crate::{Array, Buffer, Emitter};

/// The log's first entry says where the last finished trip's end. The ways follow.
pub const LOG_ENTRIES: usize = 1 << 14;
/// So many ways may be [noted](Emitter::note) in one function.
pub const MOST_WAYS: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct Log {
    buffer: Buffer,
    end: Variable,
}

/// A loop that is being written.
pub struct Loop {
    /// As a trip finds it, and as the loop leaves it.
    pub state: Vec<Array>,
    head: Block,
    after: Block,
    counted: Option<Counted>,
}

/// What the outermost loop has done before the present trip.
struct Counted {
    counter: Variable,
    trips: Value,
    log_end: Option<Value>,
}

/// A branch that is being written.
pub struct Fork {
    ways: Vec<Block>,
    after: Block,
    results: Option<Vec<Array>>,
}

impl Emitter<'_> {
    /// `buffer` has [`LOG_ENTRIES`] of `u32`.
    pub fn keep_log(&mut self, buffer: Buffer) {
        self.log = Some(Log { buffer, end: self.variable(1) });
    }

    /// Adds to the log.
    pub fn note(&mut self, way: usize) -> Option<()> {
        let Log { buffer, end } = self.log?;
        let place = self.builder.use_var(end);
        let next = self.builder.ins().iadd_imm_u(place, 1);
        self.builder.def_var(end, next);
        let most = LOG_ENTRIES - 1;
        let shift = Shift { value: self.builder.ins().band_imm_u(place, most as i64), most };
        self.store_shifted(buffer, Some(shift), &[0], &Array::filled(DType::U32, 1, way as i64)?)
    }

    /// The first is the outermost, which takes no more trips than [`Code::run`](crate::Code::run) allows. A loop within it
    /// must note a way on each trip, and no tensor may be written before it ends.
    pub fn begin_loop(&mut self, first: &[Array]) -> Option<Loop> {
        let [head, after] = [(); 2].map(|()| self.builder.create_block());
        let counter = self.way_out.is_none().then(|| self.variable(0));
        let state = self.jump(head, first, None)?;
        self.builder.switch_to_block(head);
        let (way_out, log_end) = (*self.way_out.get_or_insert(after), self.log.map(|it| self.builder.use_var(it.end)));
        let counted = counter.map(|counter| Counted { counter, trips: self.builder.use_var(counter), log_end });
        if let Some(Counted { trips, .. }) = counted {
            let may_go_on = self.builder.ins().icmp(IntCC::UnsignedLessThan, trips, self.most_trips);
            self.go_on_if(may_go_on, way_out);
        }
        if counted.is_none() || log_end.is_some() {
            // A trip begins only with half the log to itself, so few are given up.
            let limit = if counted.is_some() { LOG_ENTRIES / 2 } else { LOG_ENTRIES - MOST_WAYS };
            let has_room = self.builder.ins().icmp_imm_u(IntCC::UnsignedLessThan, log_end?, limit as i64);
            self.go_on_if(has_room, way_out);
        }
        Some(Loop { state, head, after, counted })
    }

    /// Leaves the loop unless a `pred` is true.
    pub fn test(&mut self, written: &Loop, holds: &Array) -> Option<()> {
        let holds = (holds.dtype == DType::Pred).then(|| self.scalar(DType::Pred, holds.lanes[0]))?;
        self.go_on_if(holds, written.after);
        Some(())
    }

    /// Gives the state that it leaves.
    pub fn end_loop(&mut self, written: Loop, next: &[Array]) -> Option<Vec<Array>> {
        if let Some(Counted { counter, trips, .. }) = written.counted {
            let more = self.builder.ins().iadd_imm_u(trips, 1);
            self.builder.def_var(counter, more);
        }
        let last = self.jump(written.head, next, Some(written.state))?;
        self.builder.switch_to_block(written.after);
        if let Some(Counted { trips, log_end, .. }) = written.counted {
            self.trips = Some(trips);
            if let Some((log, end)) = self.log.zip(log_end) {
                let lanes = vec![Lane::Scalar(self.builder.ins().ireduce(types::I32, end))];
                self.store_all(log.buffer, &Array { dtype: DType::U32, lanes })?;
            }
        }
        Some(last)
    }

    /// A true `pred` takes the first way. An `s32` that is out of range takes the last.
    pub fn fork(&mut self, selector: &Array, count: usize) -> Option<Fork> {
        let ways = Vec::from_iter((0..count).map(|_| self.builder.create_block()));
        let (value, (&last, others)) = (self.scalar(selector.dtype, selector.lanes[0]), ways.split_last()?);
        for (index, &way) in others.iter().enumerate() {
            let is_other = match selector.dtype {
                DType::Pred => self.builder.ins().icmp_imm_u(IntCC::Equal, value, index as i64),
                DType::S32 => self.builder.ins().icmp_imm_u(IntCC::NotEqual, value, index as i64),
                _ => return None,
            };
            self.go_on_if(is_other, way);
        }
        self.builder.ins().jump(last, &[]);
        Some(Fork { ways, after: self.builder.create_block(), results: None })
    }

    pub fn begin_way(&mut self, fork: &Fork, index: usize) {
        self.builder.switch_to_block(fork.ways[index]);
    }

    pub fn end_way(&mut self, fork: &mut Fork, results: &[Array]) -> Option<()> {
        fork.results = Some(self.jump(fork.after, results, fork.results.take())?);
        Some(())
    }

    /// Gives the results of the way that was taken.
    pub fn join(&mut self, fork: Fork) -> Option<Vec<Array>> {
        self.builder.switch_to_block(fork.after);
        fork.results
    }

    fn variable(&mut self, first: i64) -> Variable {
        let (variable, value) = (self.builder.declare_var(types::I64), self.builder.ins().iconst(types::I64, first));
        self.builder.def_var(variable, value);
        variable
    }

    fn go_on_if(&mut self, holds: Value, otherwise: Block) {
        let next = self.builder.create_block();
        self.builder.ins().brif(holds, next, &[], otherwise, &[]);
        self.builder.switch_to_block(next);
    }

    /// Hands arrays to a block, and gives them as that sees them. An earlier jump to it has given `seen`.
    fn jump(&mut self, block: Block, arrays: &[Array], seen: Option<Vec<Array>>) -> Option<Vec<Array>> {
        let values = Vec::from_iter(arrays.iter().map(|array| self.values(array)));
        let mut as_parameters = |(array, values): (&Array, &Vec<Value>)| {
            let parameter = |&value: &Value| self.builder.append_block_param(block, self.type_of(value));
            Array::of_values(array.dtype, array.count(), &Vec::from_iter(values.iter().map(parameter)))
        };
        let seen = seen.unwrap_or_else(|| arrays.iter().zip(&values).map(&mut as_parameters).collect());
        self.builder.ins().jump(block, &Vec::from_iter(values.concat().into_iter().map(BlockArg::from)));
        let form = |array: &Array| (array.dtype, array.count());
        arrays.iter().map(form).eq(seen.iter().map(form)).then_some(seen)
    }
}
