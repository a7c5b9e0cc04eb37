//! A convolution with the features last and no holes in its input. For a few hundred outputs at a time, the input
//! under their windows is copied into the rows of a matrix that fits the cache, and multiplied by the kernel.

use bytemuck::cast_slice_mut;

use super::matmul::{Matrix, Product, TASK_WORK, even_share};
use crate::elementwise::kernel::vectorized;
use crate::{DType, Tensor, View, parallel};

const TILE_ROWS: usize = 192;
/// Longer patches are multiplied in pieces of whole taps.
const PATCH_ELEMENTS: usize = 1024;

/// How the window moves along one axis: tap `t` of output `o` reads element `origin + o · stride + t · dilation`,
/// or zero if there is none.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    pub len: usize,
    pub outputs: usize,
    pub taps: usize,
    pub origin: isize,
    pub stride: isize,
    pub dilation: isize,
}

impl Slide {
    /// Whether no tap falls on padding, of `output` or of the one before it.
    fn only_moves(&self, output: usize) -> bool {
        let last_tap = self.origin + output as isize * self.stride + (self.taps as isize - 1) * self.dilation;
        output > 0 && self.origin + (output as isize - 1) * self.stride >= 0 && last_tap < self.len as isize
    }
}

pub(super) struct Plain<'a> {
    /// `[batch, spatial.., features]`.
    pub input: &'a Tensor,
    /// `[taps.., input features of a group, output features]`.
    pub kernel: &'a Tensor,
    pub slides: &'a [Slide],
    pub groups: usize,
}

/// What a tap reads where it falls on padding.
const PADDING: usize = usize::MAX;

impl Plain<'_> {
    /// The result, which has `dims`: `[batch, spatial.., features]`.
    pub(super) fn run(&self, dims: &[usize]) -> Tensor {
        let (dtype, features) = (self.input.dtype(), dims[dims.len() - 1]);
        let mut out = Tensor::blank(dtype, dims);
        let (pixels, depth) = (out.len() / features, self.kernel.len() / features);
        let is_identity = |slide: &Slide| {
            (slide.taps, slide.origin, slide.outputs) == (1, 0, slide.len) && (slide.stride == 1 || slide.len == 1)
        };
        if self.groups == 1 && self.slides.iter().all(is_identity) {
            let product =
                Product { dtype, rows: pixels, depth, columns: features, out_row_stride: features, accumulate: false };
            product.run(
                out.bytes_mut(),
                row_major(self.input.bytes(), depth),
                row_major(self.kernel.bytes(), features),
            );
            return out;
        }
        let rows = even_share(pixels, TILE_ROWS.max((TASK_WORK / 2).div_ceil(self.kernel.len().max(64))), 6);
        let tiles = out.bytes_mut().chunks_mut(rows * features * dtype.size()).enumerate();
        if (features, self.group_inputs(), dtype) == (1, 1, DType::F32)
            && self.slides.last().is_some_and(|last| last.stride == 1)
        {
            parallel::for_each(tiles, |(tile, out)| self.stencil(cast_slice_mut(out), tile * rows));
        } else if self.groups > 1 && self.group_inputs() == 1 && dtype == DType::F32 {
            let input = self.input_for_each_output_feature(features);
            parallel::for_each(tiles, |(tile, out)| self.depthwise(&input, cast_slice_mut(out), tile * rows));
        } else {
            parallel::for_each(tiles, |(tile, out)| self.multiply_patches(out, tile * rows, features));
        }
        out
    }

    fn group_inputs(&self) -> usize {
        self.kernel.dims()[self.slides.len()]
    }

    /// Puts in `sources` the input pixel under each tap of output `pixel`, or [`PADDING`].
    fn locate(slides: &[Slide], pixel: usize, sources: &mut [usize]) {
        let (mut rest, mut filled, mut stride) = (pixel, 1, 1);
        let image_pixels = |size: fn(&Slide) -> usize| slides.iter().map(size).product::<usize>();
        sources[0] = pixel / image_pixels(|slide| slide.outputs) * image_pixels(|slide| slide.len);
        for slide in slides.iter().rev() {
            let first = slide.origin + (rest % slide.outputs) as isize * slide.stride;
            // The first tap comes last, since it overwrites what the others start from.
            for tap in (0..slide.taps).rev() {
                let index = (first + tap as isize * slide.dilation) as usize;
                let shift = if index < slide.len { index * stride } else { PADDING };
                (0..filled).for_each(|i| sources[tap * filled + i] = sources[i].saturating_add(shift));
            }
            (rest, filled, stride) = (rest / slide.outputs, filled * slide.taps, stride * slide.len);
        }
    }

    /// As [`Plain::locate`] for `count` pixels. Away from the edges a window is the one before it, moved on.
    fn locate_all(&self, first_pixel: usize, count: usize, taps: usize) -> Vec<usize> {
        let mut sources = vec![0_usize; count * taps];
        for (row, pixel) in (first_pixel..first_pixel + count).enumerate() {
            let (before, own) = sources.split_at_mut(row * taps);
            match self.slides.last().filter(|last| row > 0 && last.only_moves(pixel % last.outputs)) {
                Some(last) => {
                    let moved =
                        before[(row - 1) * taps..].iter().map(|source| source.saturating_add(last.stride as usize));
                    own.iter_mut().zip(moved).for_each(|(own, moved)| *own = moved);
                }
                None => Plain::locate(self.slides, pixel, &mut own[..taps]),
            }
        }
        sources
    }

    /// With one feature in and out, the pixels of a line are the vector, and each tap adds a stretch of the input.
    fn stencil(&self, mut out: &mut [f32], mut pixel: usize) {
        let Some((last, outer)) = self.slides.split_last() else { return };
        let (values, kernel) = (self.input.as_slice::<f32>(), self.kernel.as_slice::<f32>());
        let mut lines = vec![0; kernel.len() / last.taps];
        out.fill(0.0);
        while !out.is_empty() {
            let column = pixel % last.outputs;
            let part;
            (part, out) = out.split_at_mut(out.len().min(last.outputs - column));
            Plain::locate(outer, pixel / last.outputs, &mut lines);
            vectorized!(
                for (&line, weights) in lines.iter().zip(kernel.chunks(last.taps)).filter(|it| *it.0 != PADDING) {
                    let line = &values[line * last.len..][..last.len];
                    for (tap, weight) in weights.iter().enumerate() {
                        let first = last.origin + column as isize + tap as isize * last.dilation;
                        let totals = part.get_mut(first.min(0).unsigned_abs()..).unwrap_or_default();
                        for (total, value) in
                            totals.iter_mut().zip(line.get(first.max(0) as usize..).unwrap_or_default())
                        {
                            *total += weight * value;
                        }
                    }
                }
            );
            pixel += part.len();
        }
    }

    fn multiply_patches(&self, out: &mut [u8], first_pixel: usize, features: usize) {
        let (dtype, inputs, columns) = (self.input.dtype(), self.group_inputs(), features / self.groups);
        let (rows, taps) = (out.len() / (features * dtype.size()), self.kernel.len() / (inputs * features));
        let sources = self.locate_all(first_pixel, rows, taps);
        let taps_at_once = even_share(taps, PATCH_ELEMENTS.div_ceil(inputs), 1);
        let mut patches = Tensor::blank(dtype, &[rows, taps_at_once * inputs]);
        for group in 0..self.groups {
            for first_tap in (0..taps).step_by(taps_at_once) {
                let count = taps_at_once.min(taps - first_tap);
                let depth = count * inputs;
                for (patch, sources) in patches.bytes_mut().chunks_mut(depth * dtype.size()).zip(sources.chunks(taps)) {
                    self.copy_patch(patch, &sources[first_tap..][..count], group);
                }
                let kernel = &self.kernel.bytes()[(first_tap * inputs * features + group * columns) * dtype.size()..];
                let product =
                    Product { dtype, rows, depth, columns, out_row_stride: features, accumulate: first_tap > 0 };
                let out = &mut out[group * columns * dtype.size()..];
                product.run(out, row_major(patches.bytes(), depth), row_major(kernel, features));
            }
        }
    }

    /// Neighbouring pixels go in one copy, which counts where the features are few.
    fn copy_patch(&self, mut patch: &mut [u8], sources: &[usize], group: usize) {
        let (input, width) = (self.input.bytes(), self.group_inputs() * self.input.dtype().size());
        let adjoin = |&a: &usize, &b: &usize| self.groups == 1 && a != PADDING && b == a + 1;
        for run in sources.chunk_by(adjoin) {
            let part;
            (part, patch) = patch.split_at_mut(run.len() * width);
            match run[0] {
                PADDING => part.fill(0),
                pixel => part.copy_from_slice(&input[(pixel * self.groups + group) * width..][..part.len()]),
            }
        }
    }

    /// The input with each feature repeated for every output feature that it feeds.
    fn input_for_each_output_feature(&self, features: usize) -> Tensor {
        let repeated = View::dense(&[self.input.len()]).broadcast(&[self.input.len(), features / self.groups], &[0]);
        self.input.read(&repeated).reshaped(&[repeated.len() / features, features])
    }

    /// With one input feature to a group there is no matrix to multiply by, and the features are the vector instead.
    fn depthwise(&self, input: &Tensor, out: &mut [f32], first_pixel: usize) {
        let (features, values, kernel) = (input.dims()[1], input.as_slice::<f32>(), self.kernel.as_slice::<f32>());
        let mut sources = vec![0; kernel.len() / features];
        for (row, out) in out.chunks_mut(features).enumerate() {
            Plain::locate(self.slides, first_pixel + row, &mut sources);
            out.fill(0.0);
            vectorized!(for (&pixel, weights) in sources.iter().zip(kernel.chunks(features)) {
                if pixel != PADDING {
                    for ((total, weight), value) in out.iter_mut().zip(weights).zip(&values[pixel * features..]) {
                        *total += weight * value;
                    }
                }
            });
        }
    }
}

fn row_major(bytes: &[u8], row_stride: usize) -> Matrix<'_> {
    Matrix { bytes, row_stride, column_stride: 1 }
}
