//! The general dot product, as a batch of matrix multiplications.

use super::matmul::{Matrix, Product, TASK_WORK};
use super::{accumulator, tiny};
use crate::spec::DotDims;
use crate::{DType, Dims, Tensor, View, parallel};

/// Starting on a matrix takes about as long as this many multiplications in a large one.
const WORK_OF_A_CALL: usize = 1024;

/// An operand of a product. Transposes and slices cost nothing as part of the view.
#[derive(Clone, Copy)]
pub struct Factor<'a> {
    pub tensor: &'a Tensor,
    pub view: &'a View,
}

/// An operand as matrices of free by contracted elements.
struct Matrices {
    tensor: Tensor,
    /// Each matrix's first element.
    batch: View,
    free: Dims,
    free_stride: usize,
    depth_stride: usize,
}

impl Matrices {
    fn new(x: Factor<'_>, batch: &[usize], contracting: &[usize], dtype: DType) -> Matrices {
        let free = x.view.other_axes(&[batch, contracting]);
        let free_dims: Dims = free.iter().map(|&axis| x.view.dims[axis]).collect();
        if let (Some(free_stride), Some(depth_stride)) =
            (single_stride(x.view, &free), single_stride(x.view, contracting))
            && (x.tensor.dtype() == dtype || x.view.len() >= x.tensor.len())
        {
            let (tensor, batch) = (x.tensor.convert(dtype), x.view.select_axes(batch));
            return Matrices { tensor, batch, free: free_dims, free_stride, depth_stride };
        }
        let order: Dims = batch.iter().chain(&free).chain(contracting).copied().collect();
        let tensor = x.tensor.read(&x.view.select_axes(&order)).convert(dtype);
        let batch = tensor.whole().select_axes(&(0..batch.len()).collect::<Dims>());
        let depth = contracting.iter().map(|&axis| x.view.dims[axis]).product();
        Matrices { tensor, batch, free: free_dims, free_stride: depth, depth_stride: 1 }
    }

    /// The matrices from number `first` on.
    fn bytes_from(&self, first: usize) -> impl Iterator<Item = &[u8]> {
        let (bytes, size) = (self.tensor.bytes(), self.tensor.dtype().size());
        self.batch.offsets_from(first).map(move |offset| &bytes[offset * size..])
    }
}

/// From one element along these axes to the next, if that is always the same.
fn single_stride(view: &View, axes: &[usize]) -> Option<usize> {
    match view.select_axes(axes).merged()[..] {
        [] => Some(1),
        [(_, stride)] if stride > 0 => Some(stride as usize),
        _ => None,
    }
}

/// A [`dot`] of two matrices that are read where they lie, worked out once for a loop that has it on each trip.
#[derive(Clone)]
pub struct PlainDot {
    product: Product,
    /// Each operand's first element, and the strides of its free and its contracted elements.
    layouts: [[usize; 3]; 2],
    dims: Dims,
}

impl PlainDot {
    /// For operands and a result that are all of `dtype`.
    pub fn new([lhs, rhs]: [&View; 2], dims: &DotDims, dtype: DType) -> Option<PlainDot> {
        if !matches!(dtype, DType::F32 | DType::F64) || !dims.lhs_batch.is_empty() || lhs.is_empty() || rhs.is_empty() {
            return None;
        }
        let side = |view: &View, contracting: &[usize]| {
            let free = view.other_axes(&[contracting]);
            let layout = [view.offset, single_stride(view, &free)?, single_stride(view, contracting)?];
            Some((layout, view.select_axes(&free).dims))
        };
        let ((left, rows), (right, columns)) = (side(lhs, &dims.lhs_contracting)?, side(rhs, &dims.rhs_contracting)?);
        let dims = rows.iter().chain(&columns).copied().collect();
        let [rows, columns] = [rows, columns].map(|free| free.iter().product());
        let product =
            Product { dtype, rows, depth: lhs.len() / rows, columns, out_row_stride: columns, accumulate: false };
        Some(PlainDot { product, layouts: [left, right], dims })
    }

    pub fn dtype(&self) -> DType {
        self.product.dtype
    }

    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// How many elements an operand must have.
    pub fn extent(&self, side: usize) -> usize {
        let ([first, free, contracted], Product { rows, depth, columns, .. }) = (self.layouts[side], self.product);
        first + ([rows, columns][side] - 1) * free + (depth - 1) * contracted + 1
    }

    /// Whether it keeps to the thread that runs it.
    pub fn is_one_task(&self) -> bool {
        self.product.is_one_tile()
    }

    pub fn run(&self, out: &mut [u8], operands: [&[u8]; 2]) {
        let [lhs, rhs] = [0, 1].map(|side| &operands[side][self.layouts[side][0] * self.dtype().size()..]);
        let [[_, row_stride, left_depth], [_, column_stride, right_depth]] = self.layouts;
        self.product.run(
            out,
            Matrix { bytes: lhs, row_stride, column_stride: left_depth },
            Matrix { bytes: rhs, row_stride: right_depth, column_stride },
        );
    }
}

/// The result's axes are the batch, then the left operand's free ones, then the right one's.
pub fn dot(lhs: Factor<'_>, rhs: Factor<'_>, dims: &DotDims, dtype: DType) -> Tensor {
    let depth: usize = dims.lhs_contracting.iter().map(|&axis| lhs.view.dims[axis]).product();
    let exact = accumulator(lhs.tensor.dtype(), rhs.tensor.dtype(), dtype);
    // Sums of so few products of bytes are whole numbers that `f32` holds, and its kernel is the fastest.
    let has_bytes = [lhs, rhs].iter().all(|x| x.tensor.dtype() == DType::S8);
    let wide = if has_bytes && exact == DType::S32 && depth <= 1024 { DType::F32 } else { exact };
    let a = Matrices::new(lhs, &dims.lhs_batch, &dims.lhs_contracting, wide);
    let b = Matrices::new(rhs, &dims.rhs_batch, &dims.rhs_contracting, wide);
    let out_dims: Dims = a.batch.dims.iter().chain(&a.free).chain(&b.free).copied().collect();
    if depth == 0 || out_dims.contains(&0) {
        return Tensor::zeros(dtype, &out_dims);
    }
    let (rows, columns) = (a.free.iter().product(), b.free.iter().product());
    let product = Product { dtype: wide, rows, depth, columns, out_row_stride: columns, accumulate: false };
    let mut out = Tensor::blank(wide, &out_dims);
    let (matrix_bytes, work) = (rows * columns * wide.size(), rows * columns * depth);
    // A few large matrices share the threads among their tiles instead.
    let per_task = if work >= 64 * TASK_WORK { a.batch.len() } else { TASK_WORK.div_ceil(work + WORK_OF_A_CALL) };
    let tiny_loop = tiny::loop_for(&product);
    parallel::for_each(out.bytes_mut().chunks_mut(per_task * matrix_bytes).enumerate(), |(task, out)| {
        let operands = a.bytes_from(task * per_task).zip(b.bytes_from(task * per_task));
        for (out, (left, right)) in out.chunks_mut(matrix_bytes).zip(operands) {
            let lhs = Matrix { bytes: left, row_stride: a.free_stride, column_stride: a.depth_stride };
            let rhs = Matrix { bytes: right, row_stride: b.depth_stride, column_stride: b.free_stride };
            match tiny_loop {
                Some(multiply) => multiply(out, lhs, rhs),
                None => product.run(out, lhs, rhs),
            }
        }
    });
    if wide == dtype { out } else { out.convert(exact).convert(dtype) }
}
