//! Batch normalization and local response normalization, with their gradients.

use tpusim_tensor::Dims;
use tpusim_tensor::spec::{BinaryOp, WindowDim};

use super::window::Layout;
use crate::Result;
use crate::ops::{Context, OpDef, Val};

pub(in crate::ops) const OPS: &[OpDef] = &OpDef::all_bounded([
    OpDef::many("FusedBatchNorm", batch_norm),
    OpDef::many("FusedBatchNormV2", batch_norm),
    OpDef::many("FusedBatchNormV3", |cx| Ok([batch_norm(cx)?, vec![cx.input(1).scalar_like(0)]].concat())),
    OpDef::many("FusedBatchNormGrad", batch_norm_gradient),
    OpDef::many("FusedBatchNormGradV2", batch_norm_gradient),
    OpDef::many("FusedBatchNormGradV3", batch_norm_gradient),
    OpDef::new("LRN", local_response),
    OpDef::new("LRNGrad", local_response_gradient),
]);

/// Goes between an array and vectors that have an element for each of its channels.
struct PerChannel {
    dims: Dims,
    layout: Layout,
}

impl PerChannel {
    fn of(cx: Context, x: Val) -> Result<PerChannel> {
        Ok(PerChannel { dims: x.dims()?, layout: Layout::of(cx, x.rank()?)? })
    }

    fn input<'a>(&self, cx: Context<'a>, input: usize, what: &str) -> Result<Val<'a>> {
        cx.input(input).expect_dims(&[self.dims[self.layout.channels]], what)
    }

    /// The number of elements in each channel.
    fn count<'a>(&self, x: Val<'a>) -> Result<Val<'a>> {
        Ok(x.count_along(&self.layout.all_but_channels())?.value_as(x.builder(), x.dtype()))
    }

    fn sum<'a>(&self, x: Val<'a>) -> Val<'a> {
        x.sum(&self.layout.all_but_channels())
    }

    fn spread<'a>(&self, vector: Val<'a>) -> Val<'a> {
        vector.along(&self.dims, self.layout.channels)
    }
}

/// The result, the running mean and variance, and the mean and variance that the gradient needs.
fn batch_norm(cx: Context) -> Result<Vec<Val>> {
    let channels = PerChannel::of(cx, cx.input(0))?;
    let (scale, offset) = (channels.input(cx, 1, "the scale")?, channels.input(cx, 2, "the offset")?);
    let (x, is_training) = (cx.input(0).convert(scale.dtype()), cx.attr("is_training")?);
    let count = channels.count(x)?;
    let given = || Ok::<_, crate::Error>([channels.input(cx, 3, "the mean")?, channels.input(cx, 4, "the variance")?]);
    let mean = if is_training { channels.sum(x) / count } else { given()?[0] };
    let centered = x - channels.spread(mean);
    let variance = if is_training { channels.sum(centered.square()) / count } else { given()?[1] };
    let factor = scale * (variance + cx.attr::<f32>("epsilon")?).rsqrt();
    let y = (centered * channels.spread(factor) + channels.spread(offset)).convert(cx.input(0).dtype());

    let mut running = [mean, variance];
    if is_training {
        // The running variance is the unbiased estimate.
        running[1] = variance * (count / (count - 1).max(1));
        let weight: f32 = cx.attr_or("exponential_avg_factor", 1.0)?;
        if weight != 1.0 {
            let old = given()?;
            running = [0, 1].map(|which| old[which] * (1.0 - weight) + running[which] * weight);
        }
    }
    Ok(vec![y, running[0], running[1], mean, variance])
}

/// The gradients of the input, the scale and the offset, and two outputs that nothing reads.
fn batch_norm_gradient(cx: Context) -> Result<Vec<Val>> {
    let channels = PerChannel::of(cx, cx.input(1))?;
    let scale = channels.input(cx, 2, "the scale")?;
    let (mean, variance) = (channels.input(cx, 3, "the mean")?, channels.input(cx, 4, "the variance")?);
    let [dy, x] = cx.inputs().map(|input: Val| input.convert(scale.dtype()));
    let centered = x - channels.spread(mean);
    let inverse_deviation = (variance + cx.attr::<f32>("epsilon")?).rsqrt();
    let d_offset = channels.sum(dy.expect_dims(&channels.dims, "the gradient")?);
    let d_scale = channels.sum(dy * centered) * inverse_deviation;
    let mut dx = dy;
    if cx.attr("is_training")? {
        let count = channels.count(x)?;
        dx = dy - channels.spread(d_offset / count) - centered * channels.spread(d_scale * inverse_deviation / count);
    }
    let dx = (dx * channels.spread(scale * inverse_deviation)).convert(cx.input(1).dtype());
    let unused = cx.builder.zeros(scale.dtype(), &[0]);
    Ok(vec![dx, d_scale, d_offset, unused, unused])
}

/// The sum over each element's neighbours among the channels.
fn neighbourhood<'a>(cx: Context<'a>, x: Val<'a>) -> Result<Val<'a>> {
    let [_, _, _, depth] = x.dims_of_rank()?;
    let radius = cx.attr::<usize>("depth_radius")?.min(depth);
    let mut window = vec![WindowDim::default(); 4];
    window[3] = WindowDim { size: 2 * radius + 1, pad_low: radius as i64, pad_high: radius as i64, ..window[3] };
    Ok(x.reduce_window(BinaryOp::Add, window))
}

fn local_norm<'a>(cx: Context<'a>, x: Val<'a>) -> Result<Val<'a>> {
    Ok(neighbourhood(cx, x.square())? * cx.attr::<f32>("alpha")? + cx.attr::<f32>("bias")?)
}

fn local_response(cx: Context) -> Result<Val> {
    let x = cx.input(0).widened();
    Ok((x * local_norm(cx, x)?.pow(-cx.attr::<f32>("beta")?)).convert(cx.input(0).dtype()))
}

fn local_response_gradient(cx: Context) -> Result<Val> {
    let [dy, x, y] = cx.inputs().map(Val::widened);
    let (norm, alpha, beta): (_, f32, f32) = (local_norm(cx, x)?, cx.attr("alpha")?, cx.attr("beta")?);
    let through_norm = x * neighbourhood(cx, dy * y / norm)? * (-2.0 * alpha * beta);
    Ok((dy * norm.pow(-beta) + through_norm).convert(cx.input(0).dtype()))
}
