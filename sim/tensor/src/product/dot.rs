//! The general dot product, as a batch of matrix multiplications.

use super::accumulator;
use super::matmul::{Matrix, Product, TASK_WORK};
use crate::spec::DotDims;
use crate::{DType, Dims, Tensor, View, parallel};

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
        let single_stride = |axes: &[usize]| match x.view.select_axes(axes).merged()[..] {
            [] => Some(1),
            [(_, stride)] if stride > 0 => Some(stride as usize),
            _ => None,
        };
        let free_dims: Dims = free.iter().map(|&axis| x.view.dims[axis]).collect();
        if let (Some(free_stride), Some(depth_stride)) = (single_stride(&free), single_stride(contracting))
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

    fn bytes_from(&self, offset: usize) -> &[u8] {
        &self.tensor.bytes()[offset * self.tensor.dtype().size()..]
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
    let per_task = if work >= 64 * TASK_WORK { a.batch.len() } else { TASK_WORK.div_ceil(work) };
    parallel::for_each(out.bytes_mut().chunks_mut(per_task * matrix_bytes).enumerate(), |(task, out)| {
        let offsets = a.batch.offsets_from(task * per_task).zip(b.batch.offsets_from(task * per_task));
        for (out, (left, right)) in out.chunks_mut(matrix_bytes).zip(offsets) {
            let lhs = Matrix { bytes: a.bytes_from(left), row_stride: a.free_stride, column_stride: a.depth_stride };
            let rhs = Matrix { bytes: b.bytes_from(right), row_stride: b.depth_stride, column_stride: b.free_stride };
            product.run(out, lhs, rhs);
        }
    });
    if wide == dtype { out } else { out.convert(exact).convert(dtype) }
}
