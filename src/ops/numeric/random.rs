//! Random numbers, from Philox exactly as TensorFlow's CPU kernels draw them. A stateful op draws from its node's stream:
//! by its own seeds if it has any and is on the host, and else by `--seed`. On a TPU, an op that names its algorithm
//! gives [XLA's numbers](super::xla_random).

use std::f64::consts::TAU;

use tpusim_tensor::DType;
use tpusim_tensor::spec::BinaryOp;

use super::common::{bits_type, mantissa_bits, product, result_dims};
use super::generator::{COUNTS_PER_VALUE, Generator, heeded_seeds};
use super::reductions::running_sum;
use super::sorting::{AmongEquals, search};
use super::xla_random;
use crate::Result;
use crate::error::bail;
use crate::ops::{Context, OpDef, Val};

/// The forms of an op that draws from one distribution: from the node's stream, from a `tf.random.Generator`'s variable,
/// from a seed, and from a key and counter.
macro_rules! distributions {
    ($($streamed:literal $in_variable:literal $stateless:literal $draw:ident,)* ; $($other:expr,)*) => {
        &[
            $(
                OpDef::new($streamed, |cx| from_node(cx, $draw)).constant(&[0]).random().shaped_by(0),
                OpDef::new($in_variable, |cx| from_variable(cx, $draw)).constant(&[1, 2]).stateful().shaped_by(2),
                OpDef::new($stateless, |cx| from_seed(cx, $draw)).constant(&[0]).shaped_by(0),
                OpDef::new(concat!($stateless, "V2"), |cx| from_key(cx, $draw)).constant(&[0, 3]).shaped_by(0),
            )*
            $($other,)*
        ]
    };
}

pub(in crate::ops) const OPS: &[OpDef] = distributions! {
    "RandomUniform" "StatefulUniform" "StatelessRandomUniform" uniform,
    "RandomUniformInt" "StatefulUniformInt" "StatelessRandomUniformInt" uniform_integers,
    "RandomStandardNormal" "StatefulStandardNormalV2" "StatelessRandomNormal" normal,
    "TruncatedNormal" "StatefulTruncatedNormal" "StatelessTruncatedNormal" truncated_normal,
    ;
    OpDef::new("StatefulUniformFullInt", |cx| from_variable(cx, any_integers)).constant(&[1, 2]).stateful().shaped_by(2),
    OpDef::new("StatelessRandomUniformFullInt", |cx| from_seed(cx, any_integers)).constant(&[0]).shaped_by(0),
    OpDef::new("StatelessRandomUniformFullIntV2", |cx| from_key(cx, any_integers)).constant(&[0, 3]).shaped_by(0),
    OpDef::new("Multinomial", stateful_multinomial).constant(&[1]).random().by_example(1),
    OpDef::new("StatelessMultinomial", |cx| multinomial(cx, &Generator::seeded(cx.input(2))?)).constant(&[1]).by_example(1),
    OpDef::new("RandomShuffle", shuffle).random(),
    OpDef::new("StatelessShuffle", |cx| swap_rows(cx.input(0), &Generator::keyed(cx)?)).constant(&[3]).host_only(),
    OpDef::new("StatelessRandomGetAlg", |cx| Ok(philox_number(cx))),
    OpDef::many("StatelessRandomGetKeyCounter", key_and_counter),
    OpDef::many("StatelessRandomGetKeyCounterAlg", |cx| Ok([key_and_counter(cx)?, vec![philox_number(cx)]].concat())),
    OpDef::new("RngReadAndSkip", read_and_skip).constant(&[1]).stateful(),
    OpDef::effect("RngSkip", |cx| read_and_skip(cx).map(drop)).constant(&[1]),
};

/// Whether the op's numbers may be others on a TPU than on the host.
pub(crate) fn draws_by_place(op: &str) -> bool {
    OPS.iter().any(|own| own.name == op && own.support.device)
}

/// Draws an array of the given shape.
type Distribution = for<'a> fn(Context<'a>, &Generator<'a>, &[usize]) -> Result<Val<'a>>;

fn from_node(cx: Context, draw: Distribution) -> Result<Val> {
    let dims = result_dims(cx, 0)?;
    draw(cx, &Generator::of_node(cx, product(&[product(&dims), COUNTS_PER_VALUE]))?, &dims)
}

fn from_seed(cx: Context, draw: Distribution) -> Result<Val> {
    draw(cx, &Generator::seeded(cx.input(1))?, &result_dims(cx, 0)?)
}

fn from_key(cx: Context, draw: Distribution) -> Result<Val> {
    draw(cx, &Generator::keyed(cx)?, &result_dims(cx, 0)?)
}

fn from_variable(cx: Context, draw: Distribution) -> Result<Val> {
    let (dims, generator) = (result_dims(cx, 2)?, Generator::in_variable(cx)?);
    let values = draw(cx, &generator, &dims)?;
    generator.move_on(cx, cx.builder.scalar(DType::U64, product(&dims))).map(|()| values)
}

fn philox_number(cx: Context) -> Val {
    cx.builder.scalar(DType::S32, 1)
}

fn key_and_counter(cx: Context) -> Result<Vec<Val>> {
    let state = Generator::seeded(cx.input(0))?.state();
    Ok(vec![state.slice_axis(0, 0..1), state.slice_axis(0, 1..3)])
}

/// Gives the state as it was, padded to the longest that an algorithm has.
fn read_and_skip(cx: Context) -> Result<Val> {
    let state = cx.variable(0)?;
    Generator::in_variable(cx)?.move_on(cx, cx.input(2).reshape(&[]).convert(DType::U64))?;
    Ok(cx.builder.concat(&[state, state.zeros_like()], 0).slice_axis(0, 0..3))
}

/// How many 32-bit words make one value.
fn words_per_value(dtype: DType) -> usize {
    dtype.bits().div_ceil(32)
}

/// Turns a vector of words into floats in [0, 1): they become the mantissa of a number in [1, 2).
fn unit_floats(words: Val, dtype: DType) -> Result<Val> {
    let Some(mantissa) = mantissa_bits(dtype) else { bail!("cannot draw floats of type {dtype}") };
    let bits = match dtype {
        DType::F64 => words.reshape(&[words.elements()? / 2, 2]).reverse(&[1]).bitcast(DType::U64),
        _ => words.convert(bits_type(dtype)),
    };
    let one = words.builder().scalar(dtype, 1);
    Ok(((bits & ((1_u64 << mantissa) - 1)) | one.bitcast(bits.dtype())).bitcast(dtype) - one)
}

fn draw_units<'a>(generator: &Generator<'a>, dtype: DType, dims: &[usize]) -> Result<Val<'a>> {
    Ok(unit_floats(generator.words(product(&[product(dims), words_per_value(dtype)])), dtype)?.reshape(dims))
}

fn uniform<'a>(cx: Context<'a>, generator: &Generator<'a>, dims: &[usize]) -> Result<Val<'a>> {
    if generator.is_xlas {
        xla_random::uniform(generator, cx.attr("dtype")?, dims)
    } else {
        draw_units(generator, cx.attr("dtype")?, dims)
    }
}

/// Unsigned integers with all bits random, as wide as `dtype` but of at least 32 bits.
fn draw_bits<'a>(generator: &Generator<'a>, dtype: DType, dims: &[usize]) -> Val<'a> {
    generator.bits(if words_per_value(dtype) == 2 { DType::U64 } else { DType::U32 }, dims)
}

fn any_integers<'a>(cx: Context<'a>, generator: &Generator<'a>, dims: &[usize]) -> Result<Val<'a>> {
    let dtype = cx.attr("dtype")?;
    Ok(draw_bits(generator, dtype, dims).convert(dtype))
}

/// The bounds are the last two inputs.
fn uniform_integers<'a>(cx: Context<'a>, generator: &Generator<'a>, dims: &[usize]) -> Result<Val<'a>> {
    let [low, high] = [2, 1].map(|back| cx.input(cx.input_count().saturating_sub(back)).reshape(&[]));
    let bits = draw_bits(generator, low.dtype(), dims);
    if bits.elements()? > 0 {
        cx.require(|| low.lt(high), || "`minval` should be less than `maxval`".into())?;
    }
    Ok(low + (bits % (high - low).convert(bits.dtype())).convert(low.dtype()))
}

/// The Box-Muller transform: each pair of uniform values gives a pair of normal ones.
fn normals(words: Val, dtype: DType) -> Result<Val> {
    let units = unit_floats(words, dtype)?;
    let count = units.elements()?;
    let pairs = units.reshape(&[count / 2, 2]);
    let (radius, angle) = ((pairs.index_axis(1, 0).max(1e-7).log() * -2.0).sqrt(), pairs.index_axis(1, 1) * TAU);
    Ok(words.builder().stack(&[radius * angle.sin(), radius * angle.cos()], 1).reshape(&[count]))
}

/// Draws normal values in a wide type, perhaps a few too many, and gives them the op's type and shape.
fn shaped<'a>(cx: Context<'a>, dims: &[usize], draw: impl FnOnce(DType, usize) -> Result<Val<'a>>) -> Result<Val<'a>> {
    let (dtype, count): (DType, _) = (cx.attr("dtype")?, product(dims));
    Ok(draw(dtype.wide(), count)?.slice_axis(0, 0..count).convert(dtype).reshape(dims))
}

fn normal<'a>(cx: Context<'a>, generator: &Generator<'a>, dims: &[usize]) -> Result<Val<'a>> {
    if generator.is_xlas {
        return xla_random::normal(generator, cx.attr("dtype")?, dims);
    }
    shaped(cx, dims, |dtype, count| normals(generator.words(count.next_multiple_of(2) * words_per_value(dtype)), dtype))
}

/// Each group of values comes from a stretch of the stream of its own, and is the first normal values there that lie
/// within two deviations. Of sixteen candidates, too few do so once in 10^15 groups; the missing ones are then zero.
fn truncated_normal<'a>(cx: Context<'a>, generator: &Generator<'a>, dims: &[usize]) -> Result<Val<'a>> {
    const CANDIDATES: usize = 16;
    if generator.is_xlas {
        return xla_random::truncated_normal(generator, cx.attr("dtype")?, dims);
    }
    shaped(cx, dims, |dtype, count| {
        let group = 4 / words_per_value(dtype);
        let groups = count.div_ceil(group);
        let index = |axis| cx.builder.iota(DType::U64, &[groups, CANDIDATES / group], axis);
        let words = generator.words_at(index(0) * (group * COUNTS_PER_VALUE / 4) + index(1))?;
        let candidates = normals(words, dtype)?.reshape(&[groups, CANDIDATES]);
        let is_kept = candidates.abs().lt(2);
        let place = is_kept.select(running_sum(is_kept.convert(DType::S32), 1)?, 0);
        let values: Vec<Val> = (1..=group).map(|nth| place.equal(nth).select(candidates, 0).sum(&[1])).collect();
        Ok(cx.builder.stack(&values, 1).reshape(&[groups * group]))
    })
}

fn stateful_multinomial(cx: Context) -> Result<Val> {
    let [batch, _] = cx.input(0).dims_of_rank()?;
    multinomial(cx, &Generator::of_node(cx, product(&[batch, cx.size(1)?.div_ceil(4), 8 * COUNTS_PER_VALUE]))?)
}

/// Inverts the cumulative distribution. A logit that is not finite is never drawn.
fn multinomial<'a>(cx: Context<'a>, generator: &Generator<'a>) -> Result<Val<'a>> {
    let logits = cx.input(0).convert(DType::F64);
    let [batch, classes] = logits.dims_of_rank()?;
    if classes == 0 {
        bail!("there are no classes to draw from");
    }
    let logits = logits.is_finite().select(logits, f64::NEG_INFINITY);
    let cumulative = running_sum((logits - logits.reduce_keeping(BinaryOp::Maximum, &[1])).exp(), 1)?;
    let points =
        draw_units(generator, DType::F64, &[batch, cx.size(1)?])? * cumulative.slice_axis(1, classes - 1..classes);
    Ok(search(cumulative, points, AmongEquals::After)?.convert(cx.attr_or("output_dtype", DType::S64)?))
}

/// Without seeds to heed, it sorts the rows by random keys, as XLA does.
fn shuffle(cx: Context) -> Result<Val> {
    let x = cx.input(0);
    let Some(&rows) = x.dims()?.first() else { return Ok(x) };
    let swaps = if x.elements()? > 1 { rows - 1 } else { 0 };
    let generator = Generator::of_node(cx, swaps.div_ceil(4))?;
    if heeded_seeds(cx).is_some() {
        return swap_rows(x, &generator);
    }
    let keys = draw_bits(&generator, DType::U64, &[rows]);
    let [_, order] = cx.builder.sort([keys, keys.positions(0)?], 0, |pair| pair[0].lt(pair[1]))?;
    x.take(order, 0)
}

/// The shuffle of Fisher and Yates, whose swaps depend on each other; only the host does it.
fn swap_rows<'a>(x: Val<'a>, generator: &Generator<'a>) -> Result<Val<'a>> {
    let Some(&rows) = x.dims()?.first() else { return Ok(x) };
    let Some(words) = generator.words(rows).known()? else { return Ok(x.builder().unknown(x.dtype(), &x.dims()?)) };
    let mut order: Vec<usize> = (0..rows).collect();
    for (row, &word) in words.as_slice::<u32>().iter().enumerate() {
        order.swap(row, row + word as usize % (rows - row));
    }
    x.take(x.builder().vector(DType::S64, &order), 0)
}
