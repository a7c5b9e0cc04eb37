//! Resizing images. Every method is separable: along each axis, a new pixel is a weighted sum of a few old ones.
//! Positions are computed in single precision, since their rounding decides which pixels TensorFlow takes.

use std::f32::consts::PI;

use tpusim_tensor::{DType, Tensor};

use super::common::with_size;
use super::indices::{ADD, scatter_rows};
use crate::Result;
use crate::error::bail;
use crate::ops::{Context, OpDef, Val};

pub(in crate::ops) const OPS: &[OpDef] = &[
    OpDef::new("ResizeArea", |cx| resize(cx, floats(cx), area)).constant(&[1]).host_only(),
    OpDef::new("ResizeBicubic", |cx| resize(cx, floats(cx), bicubic)).constant(&[1]).host_only(),
    OpDef::new("ResizeBilinear", |cx| resize(cx, floats(cx), bilinear)).constant(&[1]).bounded_batch(),
    OpDef::new("ResizeNearestNeighbor", |cx| resize(cx, cx.input(0), nearest)).constant(&[1]).bounded_batch(),
    OpDef::new("ScaleAndTranslate", |cx| resize(cx, floats(cx), filtered)).constant(&[1, 2, 3]).host_only(),
    OpDef::new("ResizeBicubicGrad", |cx| gradient_for_image(cx, bicubic)).shape_only(&[1]).host_only(),
    OpDef::new("ResizeBilinearGrad", |cx| gradient_for_image(cx, bilinear)).shape_only(&[1]).bounded_batch(),
    OpDef::new("ResizeNearestNeighborGrad", |cx| gradient(cx, cx.input(0), new_size(cx)?, nearest))
        .constant(&[1])
        .bounded_batch(),
    OpDef::new("ScaleAndTranslateGrad", |cx| gradient_for_image(cx, filtered))
        .shape_only(&[1])
        .constant(&[2, 3])
        .host_only(),
];

/// One axis of an image, before and after.
#[derive(Clone, Copy)]
struct ResizedAxis {
    /// 1 for the height, 2 for the width.
    number: usize,
    old: usize,
    new: usize,
}

type Interpolation = fn(Context, ResizedAxis) -> Result<Taps>;

/// For each new pixel, the old pixels that it is made of and their weights; both are `[new, taps]`.
struct Taps {
    pixels: Tensor,
    weights: Tensor,
}

impl Taps {
    /// `of_pixel` fills in the weights of consecutive pixels, and gives the first. Those outside become the edge.
    fn new(axis: ResizedAxis, count: usize, of_pixel: impl Fn(f32, &mut [f32]) -> i64) -> Result<Taps> {
        let dims = [axis.new, count];
        Tensor::checked_bytes(DType::S64, &dims)?;
        let (mut pixels, mut weights) = (Vec::new(), vec![0.0; axis.new * count]);
        for (pixel, weights) in weights.chunks_mut(count).enumerate() {
            let first = of_pixel(pixel as f32, weights);
            // A tap without weight repeats one that has some, lest it bring in a NaN from a pixel that has no part.
            let weighted = weights.iter().position(|&weight| weight != 0.0).unwrap_or(0);
            let taps = (0..count).map(|tap| if weights[tap] == 0.0 { weighted } else { tap });
            pixels.extend(taps.map(|tap| first.saturating_add(tap as i64).clamp(0, axis.old as i64 - 1)));
        }
        Ok(Taps { pixels: Tensor::from_i64s(DType::S32, &dims, &pixels), weights: Tensor::from_slice(&dims, &weights) })
    }

    /// Multiplies an array whose `axis` and the next are the new pixels and their taps.
    fn weigh<'a>(&self, x: Val<'a>, axis: usize) -> Result<Val<'a>> {
        if self.weights.as_slice::<f32>().iter().all(|&weight| weight == 1.0) {
            return Ok(x);
        }
        let weights = x.builder().constant(self.weights.clone()).convert(x.dtype());
        Ok(x * weights.broadcast_in_dim(&x.dims()?, &[axis, axis + 1]))
    }
}

fn floats(cx: Context) -> Val {
    cx.input(0).convert(DType::F32)
}

fn new_size(cx: Context) -> Result<[usize; 2]> {
    cx.input(1).expect_dims(&[2], "the size")?;
    let size = cx.sizes(1)?;
    Ok([size[0], size[1]])
}

fn both_axes(old: [usize; 2], new: [usize; 2]) -> Result<[ResizedAxis; 2]> {
    if old.contains(&0) || new.contains(&0) {
        bail!("cannot resize from {old:?} to {new:?}: an image must have pixels");
    }
    Ok([0, 1].map(|which| ResizedAxis { number: which + 1, old: old[which], new: new[which] }))
}

fn resize<'a>(cx: Context<'a>, images: Val<'a>, method: Interpolation) -> Result<Val<'a>> {
    let [_, height, width, _] = images.dims_of_rank()?;
    both_axes([height, width], new_size(cx)?)?.into_iter().try_fold(images, |images, axis| {
        let taps = method(cx, axis)?;
        let terms = taps.weigh(images.take(cx.builder.constant(taps.pixels.clone()), axis.number)?, axis.number)?;
        let is_single = taps.pixels.dims()[1] == 1;
        Ok(if is_single { terms.index_axis(axis.number + 1, 0) } else { terms.sum(&[axis.number + 1]) })
    })
}

fn gradient<'a>(cx: Context<'a>, gradient: Val<'a>, old: [usize; 2], method: Interpolation) -> Result<Val<'a>> {
    let [_, height, width, _] = gradient.dims_of_rank()?;
    both_axes(old, [height, width])?.into_iter().try_fold(gradient, |gradient, axis| {
        let (taps, mut swap) = (method(cx, axis)?, [0, 1, 2, 3]);
        swap.swap(0, axis.number);
        let rows = gradient.transpose(&swap);
        let dims = rows.dims()?;
        let terms = taps.weigh(rows.expand_dims(1).broadcast_to(&[taps.pixels.dims(), &dims[1..]].concat()), 0)?;
        let zeros = cx.builder.zeros(rows.dtype(), &with_size(&dims, 0, axis.old));
        Ok(scatter_rows(zeros, cx.builder.constant(taps.pixels), terms, ADD)?.transpose(&swap))
    })
}

/// Input 1 is the original image.
fn gradient_for_image(cx: Context, method: Interpolation) -> Result<Val> {
    let [_, height, width, _] = cx.input(1).dims_of_rank()?;
    Ok(gradient(cx, cx.input(0), [height, width], method)?.convert(cx.input(1).dtype()))
}

/// How the new pixels are laid over the old ones.
#[derive(Clone, Copy)]
struct Sampling {
    scale: f32,
    aligns_corners: bool,
    /// Where a pixel's centre lies within it: ½, or 0 in the older convention.
    centre: f32,
}

impl Sampling {
    fn of(cx: Context, axis: ResizedAxis) -> Result<Sampling> {
        let (aligns_corners, half_pixels) = (cx.attr("align_corners")?, cx.attr_or("half_pixel_centers", false)?);
        if aligns_corners && half_pixels {
            bail!("`align_corners` and `half_pixel_centers` exclude each other");
        }
        let ends = usize::from(aligns_corners && axis.new > 1);
        let scale = (axis.old - ends) as f32 / (axis.new - ends) as f32;
        Ok(Sampling { scale, aligns_corners, centre: if half_pixels { 0.5 } else { 0.0 } })
    }

    /// The old pixel at or before a new one, and how far past it the new one lies.
    fn locate(self, pixel: f32) -> (i64, f32) {
        let position = (pixel + self.centre) * self.scale - self.centre;
        (position.floor() as i64, position - position.floor())
    }
}

fn nearest(cx: Context, axis: ResizedAxis) -> Result<Taps> {
    let sampling = Sampling::of(cx, axis)?;
    Taps::new(axis, 1, |pixel, weights| {
        weights[0] = 1.0;
        let position = (pixel + sampling.centre) * sampling.scale;
        (if sampling.aligns_corners { position.round() } else { position.floor() }) as i64
    })
}

fn bilinear(cx: Context, axis: ResizedAxis) -> Result<Taps> {
    let sampling = Sampling::of(cx, axis)?;
    Taps::new(axis, 2, |pixel, weights| {
        let (before, past) = sampling.locate(pixel);
        weights.copy_from_slice(&[1.0 - past, past]);
        before
    })
}

/// The kernel of Keys, "Cubic convolution interpolation for digital image processing", with its parameter `a`.
fn cubic(a: f32, distance: f32) -> f32 {
    match distance {
        ..=1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
        ..2.0 => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a,
        _ => 0.0,
    }
}

/// Gives the pixels outside the image no weight, and makes the other weights add up to 1.
fn normalize(weights: &mut [f32], first: i64, axis: ResizedAxis) {
    let is_outside = |tap: usize| !(0..axis.old as i64).contains(&(first + tap as i64));
    weights.iter_mut().enumerate().filter(|(tap, _)| is_outside(*tap)).for_each(|(_, weight)| *weight = 0.0);
    let total: f32 = weights.iter().sum();
    if total.is_normal() {
        weights.iter_mut().for_each(|weight| *weight /= total);
    }
}

/// TensorFlow looks the weights up in a table of 1,024 steps.
fn bicubic(cx: Context, axis: ResizedAxis) -> Result<Taps> {
    let sampling = Sampling::of(cx, axis)?;
    let is_modern = sampling.centre > 0.0;
    Taps::new(axis, 4, |pixel, weights| {
        let (before, past) = sampling.locate(pixel);
        let past = (past * 1024.0).round_ties_even() / 1024.0;
        let distances = [1.0 + past, past, 1.0 - past, 2.0 - past];
        weights.copy_from_slice(&distances.map(|distance| cubic(if is_modern { -0.5 } else { -0.75 }, distance)));
        if is_modern {
            normalize(weights, before - 1, axis);
        }
        before - 1
    })
}

/// Each old pixel counts by how much of the new one it covers.
fn area(cx: Context, axis: ResizedAxis) -> Result<Taps> {
    let scale = Sampling::of(cx, axis)?.scale;
    Taps::new(axis, scale.ceil() as usize + 1, |pixel, weights| {
        let (from, to) = (pixel * scale, (pixel + 1.0) * scale);
        for (tap, weight) in weights.iter_mut().enumerate() {
            let edge = from.floor() + tap as f32;
            *weight = (to.min(edge + 1.0) - from.max(edge)).max(0.0) / scale;
        }
        from.floor() as i64
    })
}

fn lanczos(radius: f32, distance: f32) -> f32 {
    let sinc = |x: f32| if x < 1e-3 { 1.0 } else { (PI * x).sin() / (PI * x) };
    if distance > radius { 0.0 } else { sinc(distance) * sinc(distance / radius) }
}

/// Mitchell and Netravali's cubic with B = C = ⅓.
fn mitchell(x: f32) -> f32 {
    match x {
        ..1.0 => (7.0 / 6.0 * x - 2.0) * x * x + 8.0 / 9.0,
        ..2.0 => ((-7.0 / 18.0 * x + 2.0) * x - 10.0 / 3.0) * x + 16.0 / 9.0,
        _ => 0.0,
    }
}

/// The weight of a pixel at some distance.
type Filter = fn(f32) -> f32;

/// A filter, with its radius.
fn filter_named(name: &str) -> Result<(f32, Filter)> {
    Ok(match name.to_ascii_lowercase().as_str() {
        "box" => (1.0, |x| if x == 0.5 { 0.5 } else { f32::from(x < 0.5) }),
        "triangle" => (1.0, |x| (1.0 - x).max(0.0)),
        "gaussian" => (1.5, |x| if x < 1.5 { (-2.0 * x * x).exp() } else { 0.0 }),
        "keyscubic" => (2.0, |x| cubic(-0.5, x)),
        "mitchellcubic" => (2.0, mitchell),
        "lanczos1" => (1.0, |x| lanczos(1.0, x)),
        "lanczos3" => (3.0, |x| lanczos(3.0, x)),
        "lanczos5" => (5.0, |x| lanczos(5.0, x)),
        _ => bail!("the kernel type `{name}` is unknown"),
    })
}

/// Scales by input 2 and shifts by input 3. To antialias, the filter is widened as much as the image shrinks.
fn filtered(cx: Context, axis: ResizedAxis) -> Result<Taps> {
    let (radius, filter) = filter_named(cx.attr("kernel_type")?)?;
    let component = |input| -> Result<f32> {
        cx.input(input).expect_dims(&[2], "each of the scale and the translation")?;
        Ok(cx.constant(input)?.to_f64_vec()[axis.number - 1] as f32)
    };
    let (step, shift) = (1.0 / component(2)?, component(3)?);
    if !(step > 0.0 && step.is_finite()) {
        bail!("the scale should be positive");
    }
    let width = if cx.attr("antialias")? { step.max(1.0) } else { 1.0 };
    let count = ((2.0 * (radius * width).ceil() + 1.0) as usize).min(axis.old);
    Taps::new(axis, count, |pixel, weights| {
        let position = (pixel + 0.5) * step - step * shift;
        if !(0.0..=axis.old as f32).contains(&position) {
            return 0;
        }
        let first = (position - radius * width - 0.5).ceil().max(0.0);
        for (tap, weight) in weights.iter_mut().enumerate() {
            *weight = filter(((first + tap as f32 + 0.5 - position) * (1.0 / width)).abs());
        }
        normalize(weights, first as i64, axis);
        first as i64
    })
}
