//! Windows at places that the code computes: dynamic slices and their updates, gathers and scatters.

use cranelift_codegen::ir::{InstBuilder, condcodes::IntCC, types};
use tpusim_tensor::elementwise::Op;
use tpusim_tensor::indexing::{Component, Windows};
use tpusim_tensor::spec::BinaryOp;
use tpusim_tensor::{DType, View};

use crate::array::{Array, Lane};
use crate::long::MOST_FOR_ANY_WORK;
use crate::memory::Shift;
use crate::{Buffer, Emitter, Long, MOST_ELEMENTS};

impl Emitter<'_> {
    /// A window that would stick out is moved back in.
    pub fn gather(&mut self, operand: Buffer, indices: &Array, windows: &Windows) -> Option<Array> {
        let len = windows.packed_dims.iter().product();
        let mut out = Array::can_hold(operand.dtype(), len).then(|| Array::filled(operand.dtype(), len, 0))??;
        for window in self.locate(indices, windows)? {
            let elements = self.load_shifted(operand, Some(window.shift), &window.in_operand)?;
            window.in_packed.into_iter().zip(elements.lanes).for_each(|(place, lane)| out.lanes[place] = lane);
        }
        Some(out)
    }

    /// The index vectors of a gather, which may have a few times as many elements as its result.
    pub fn load_indices(&mut self, buffer: Buffer) -> Option<Array> {
        const MOST_COMPONENTS: usize = 4;
        let places = (buffer.count() <= MOST_COMPONENTS * MOST_ELEMENTS).then(|| Vec::from_iter(0..buffer.count()))?;
        self.load_shifted(buffer, None, &places)
    }

    /// Overwrites the windows, or merges by `op`. One that would stick out is moved back in, or else dropped.
    pub fn scatter(
        &mut self,
        operand: Buffer,
        [indices, updates]: [&Array; 2],
        windows: &Windows,
        op: Option<BinaryOp>,
        moves_in: bool,
    ) -> Option<()> {
        for Window { shift, fits, in_operand, in_packed } in self.locate(indices, windows)? {
            let (old, mut new) = (self.load_shifted(operand, Some(shift), &in_operand)?, updates.pick(in_packed));
            if let Some(op) = op {
                new = self.apply(Op::Binary(op), &[&old, &new], old.dtype)?;
            }
            if !moves_in {
                let fits = Array { dtype: DType::Pred, lanes: vec![fits; new.count()] };
                new = self.apply(Op::Select, &[&fits, &new, &old], old.dtype)?;
            }
            self.store_shifted(operand, Some(shift), &in_operand, &new)?;
        }
        Some(())
    }

    /// As [`Emitter::gather`], of one window.
    pub fn gather_long(&mut self, operand: Buffer, indices: &Array, windows: &Windows) -> Option<Long> {
        let (shift, _) =
            self.locate_only(indices, windows).filter(|_| windows.in_operand.len() <= MOST_FOR_ANY_WORK)?;
        Some(self.long_from(operand, Some(shift)).viewed(&windows.in_operand))
    }

    /// As [`Emitter::scatter`], of one window.
    pub fn scatter_long(
        &mut self,
        operand: Buffer,
        (indices, updates): (&Array, &Long),
        windows: &Windows,
        op: Option<BinaryOp>,
        moves_in: bool,
    ) -> Option<()> {
        let ((shift, fits), view) = (self.locate_only(indices, windows)?, &windows.in_operand);
        let (old, mut new) = (self.long_from(operand, Some(shift)).viewed(view), updates.clone());
        if let Some(op) = op {
            new = self.apply_long(Op::Binary(op), &[old.clone(), new], old.dtype(), view.dims())?;
        }
        if !moves_in && !is_surely_within(indices, windows) {
            let fits = Long::repeated(DType::Pred, view.dims(), fits);
            new = self.apply_long(Op::Select, &[fits, new, old], operand.dtype(), view.dims())?;
        }
        self.fill_window(operand, shift, view, &new)
    }

    /// If there is only one window, and the packed array has its elements in their order.
    fn locate_only(&mut self, indices: &Array, windows: &Windows) -> Option<(Shift, Lane)> {
        windows.in_packed.is_whole(windows.packed_dims.iter().product()).then_some(())?;
        self.clamp(indices.dtype, &indices.viewed(&windows.vectors).lanes, &windows.components)
    }

    fn locate(&mut self, indices: &Array, windows: &Windows) -> Option<Vec<Window>> {
        let vectors = indices.viewed(&windows.vectors);
        let from = |start: usize, view: &View| view.offsets().map(|offset| start + offset).collect();
        let mut located = Vec::new();
        let starts = windows.operand_starts.offsets().zip(windows.packed_starts.offsets());
        for ((operand_start, packed_start), vector) in starts.zip(vectors.lanes.chunks(windows.components.len().max(1)))
        {
            let (shift, fits) = self.clamp(indices.dtype, vector, &windows.components)?;
            let (in_operand, in_packed) =
                (from(operand_start, &windows.in_operand), from(packed_start, &windows.in_packed));
            located.push(Window { shift, fits, in_operand, in_packed });
        }
        Some(located).filter(|located| located.len() == windows.packed_starts.len())
    }

    /// Where an index vector leads once each component is within its range, and whether all were.
    fn clamp(&mut self, dtype: DType, vector: &[Lane], components: &[Component]) -> Option<(Shift, Lane)> {
        let zero = self.builder.ins().iconst(types::I64, 0);
        let (mut shift, mut fits) = (Shift { value: zero, most: 0 }, self.builder.ins().iconst(types::I8, 1));
        for (&lane, &Component { last, stride }) in vector.iter().zip(components) {
            let index = self.scalar(dtype, lane);
            let wanted = match dtype {
                DType::S32 => self.builder.ins().sextend(types::I64, index),
                DType::U32 => self.builder.ins().uextend(types::I64, index),
                DType::S64 | DType::U64 => index,
                _ => return None,
            };
            let raised = if dtype.is_signed() { self.builder.ins().smax(wanted, zero) } else { wanted };
            let limit = self.builder.ins().iconst(types::I64, i64::try_from(last).ok()?);
            let start = self.builder.ins().umin(raised, limit);
            let is_kept = self.builder.ins().icmp(IntCC::Equal, start, wanted);
            fits = self.builder.ins().band(fits, is_kept);
            let elements = self.builder.ins().imul_imm_u(start, i64::try_from(stride).ok()?);
            let most = shift.most.checked_add(last.checked_mul(stride)?)?;
            shift = Shift { value: self.builder.ins().iadd(shift.value, elements), most };
        }
        Some((shift, Lane::Scalar(fits)))
    }
}

fn is_surely_within(indices: &Array, windows: &Windows) -> bool {
    let fits = |(lane, component): (&Lane, &Component)| match *lane {
        Lane::Constant(index) => index <= component.last as u64,
        _ => false,
    };
    indices.viewed(&windows.vectors).lanes.iter().zip(&windows.components).all(fits)
}

struct Window {
    shift: Shift,
    fits: Lane,
    /// The places of its elements; those in the operand count from `shift`.
    in_operand: Vec<usize>,
    in_packed: Vec<usize>,
}
