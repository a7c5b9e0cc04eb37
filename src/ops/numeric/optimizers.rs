//! The fused optimizers. Each rule is written once, and serves resource and reference variables, dense and sparse.

use rustc_hash::FxHashMap;
use tpusim_tensor::DType;

use super::indices::{check_rows, overwrite, scatter_rows};
use crate::Result;
use crate::ops::{Context, OpDef, Val};

/// The ops of each rule, with the inputs that are its variables; `+ sparse` if TensorFlow has those forms too.
macro_rules! optimizers {
    ($($name:literal $rule:ident $variables:tt $(+ $sparse:ident)?,)* ; $($other:expr,)*) => {
        &[
            $(
                OpDef::effect(concat!("ResourceApply", $name), $rule),
                OpDef::effect(concat!("Apply", $name), $rule).by_reference(&$variables),
                $(
                    OpDef::effect(concat!("Resource", stringify!($sparse), "Apply", $name), $rule).host_only(),
                    OpDef::effect(concat!(stringify!($sparse), "Apply", $name), $rule).by_reference(&$variables),
                )?
            )*
            $($other,)*
        ]
    };
}

pub(in crate::ops) const OPS: &[OpDef] = optimizers! {
    "AdaMax" ada_max [0, 1, 2],
    "Adadelta" adadelta [0, 1, 2] + Sparse,
    "Adagrad" adagrad [0, 1] + Sparse,
    "AdagradDA" adagrad_dual_averaging [0, 1, 2] + Sparse,
    "AdagradV2" adagrad_with_epsilon [0, 1] + Sparse,
    "Adam" adam [0, 1, 2],
    "AddSign" add_sign [0, 1],
    "CenteredRMSProp" centered_rms_prop [0, 1, 2, 3] + Sparse,
    "Ftrl" ftrl [0, 1, 2] + Sparse,
    "FtrlV2" ftrl_with_shrinkage [0, 1, 2] + Sparse,
    "GradientDescent" gradient_descent [0],
    "Momentum" momentum [0, 1] + Sparse,
    "PowerSign" power_sign [0, 1],
    "ProximalAdagrad" proximal_adagrad [0, 1] + Sparse,
    "ProximalGradientDescent" proximal_gradient_descent [0] + Sparse,
    "RMSProp" rms_prop [0, 1, 2] + Sparse,
    ;
    OpDef::effect("ResourceApplyAdamWithAmsgrad", amsgrad).host_only(),
    OpDef::effect("ResourceApplyKerasMomentum", keras_momentum),
    OpDef::effect("ResourceSparseApplyKerasMomentum", keras_momentum).host_only(),
};

/// Gives `V` variables their new values, from their old ones, the gradient and `S` scalars.
type UpdateRule<'r, 'a, const V: usize, const S: usize> =
    &'r dyn Fn([Val<'a>; V], Val<'a>, [Val<'a>; S]) -> [Val<'a>; V];

/// The variables are the first inputs, and the gradient comes after `scalars_before` of the scalars. In a sparse op
/// the gradient's row numbers follow it.
fn apply<'a, const V: usize, const S: usize>(
    cx: Context<'a>,
    scalars_before: usize,
    rule: UpdateRule<'_, 'a, V, S>,
) -> Result<()> {
    let (at, is_sparse) = (V + scalars_before, cx.input_count() > V + S + 1);
    cx.update(|variables: [Val; V]| {
        let (dtype, dims) = (variables[0].dtype(), variables[0].dims()?);
        for slot in variables {
            slot.expect_dims(&dims, "each of the optimizer's slots")?;
        }
        let scalars = std::array::from_fn(|number| {
            let skipped = if number < scalars_before { 0 } else { 1 + usize::from(is_sparse) };
            cx.input(V + number + skipped).reshape(&[]).convert(dtype)
        });
        let step = |variables, gradient| rule(variables, gradient, scalars);
        if is_sparse {
            check_rows(cx, variables[0], cx.input(at + 1))?;
            step_rows(variables, cx.input(at), cx.input(at + 1), step)
        } else {
            Ok(step(variables, cx.input(at).expect_dims(&dims, "the gradient")?))
        }
    })
}

/// Applies `step` to some rows of the variables, for which `gradient` has a row each.
fn step_rows<'a, const V: usize>(
    mut variables: [Val<'a>; V],
    gradient: Val<'a>,
    rows: Val<'a>,
    step: impl Fn([Val<'a>; V], Val<'a>) -> [Val<'a>; V],
) -> Result<[Val<'a>; V]> {
    gradient.expect_dims(&[&rows.dims_of_rank::<1>()?, &variables[0].dims()?[1..]].concat(), "the gradient")?;
    for round in rounds(rows)? {
        let (rows, mut old) = (rows.take(round, 0)?, variables);
        for part in &mut old {
            *part = part.take(rows, 0)?;
        }
        for (variable, new) in variables.iter_mut().zip(step(old, gradient.take(round, 0)?)) {
            *variable = scatter_rows(variable.given_up(), rows, new, overwrite)?;
        }
    }
    Ok(variables)
}

/// Splits the positions of `rows` into rounds in which no row repeats: a repeated row is updated again, in turn.
fn rounds(rows: Val) -> Result<Vec<Val>> {
    let Some(known) = rows.known()? else { return Ok(vec![rows.positions(0)?]) };
    let (mut seen, mut rounds) = (FxHashMap::<i64, usize>::default(), Vec::<Vec<usize>>::new());
    for (position, row) in known.to_i64_vec().into_iter().enumerate() {
        let round = *seen.entry(row).and_modify(|round| *round += 1).or_default();
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        rounds[round].push(position);
    }
    Ok(rounds.iter().map(|round| rows.builder().vector(DType::S64, round)).collect())
}

/// An exponential moving average, after one more value.
fn averaged<'a>(average: Val<'a>, value: Val<'a>, decay: Val<'a>) -> Val<'a> {
    average + (value - average) * (1.0 - decay)
}

/// Moves toward zero by `amount`, but not past it.
fn shrunk<'a>(x: Val<'a>, amount: Val<'a>) -> Val<'a> {
    x - x.clamp(-amount, amount)
}

fn gradient_descent(cx: Context) -> Result<()> {
    apply(cx, 1, &|[weights], gradient, [rate]| [weights - gradient * rate])
}

fn proximal_step<'a>(weights: Val<'a>, gradient: Val<'a>, [rate, l1, l2]: [Val<'a>; 3]) -> Val<'a> {
    shrunk(weights - gradient * rate, rate * l1.max(0)) / (rate * l2 + 1)
}

fn proximal_gradient_descent(cx: Context) -> Result<()> {
    apply(cx, 3, &|[weights], gradient, scalars| [proximal_step(weights, gradient, scalars)])
}

fn momentum(cx: Context) -> Result<()> {
    let nesterov = cx.attr("use_nesterov")?;
    apply(cx, 1, &|[weights, velocity], gradient, [rate, momentum]| {
        let velocity = velocity * momentum + gradient;
        [weights - if nesterov { gradient + velocity * momentum } else { velocity } * rate, velocity]
    })
}

fn keras_momentum(cx: Context) -> Result<()> {
    let nesterov = cx.attr("use_nesterov")?;
    apply(cx, 1, &|[weights, velocity], gradient, [rate, momentum]| {
        let step = gradient * rate;
        let velocity = velocity * momentum - step;
        [weights + if nesterov { velocity * momentum - step } else { velocity }, velocity]
    })
}

fn adagrad(cx: Context) -> Result<()> {
    let accumulates = cx.attr_or("update_slots", true)?;
    apply(cx, 1, &|[weights, squares], gradient, [rate]| {
        let squares = if accumulates { squares + gradient.square() } else { squares };
        [weights - gradient * rate * squares.rsqrt(), squares]
    })
}

fn adagrad_with_epsilon(cx: Context) -> Result<()> {
    let accumulates = cx.attr_or("update_slots", true)?;
    apply(cx, 2, &|[weights, squares], gradient, [rate, epsilon]| {
        let squares = if accumulates { squares + gradient.square() } else { squares };
        [weights - gradient * rate / (squares.sqrt() + epsilon), squares]
    })
}

fn proximal_adagrad(cx: Context) -> Result<()> {
    apply(cx, 3, &|[weights, squares], gradient, [rate, l1, l2]| {
        let squares = squares + gradient.square();
        [proximal_step(weights, gradient, [rate * squares.rsqrt(), l1, l2]), squares]
    })
}

fn adagrad_dual_averaging(cx: Context) -> Result<()> {
    apply(cx, 0, &|[_, sum, squares], gradient, [rate, l1, l2, step]| {
        let (sum, squares) = (sum + gradient, squares + gradient.square());
        [-rate * shrunk(sum, l1.max(0) * step) / (l2 * step * rate + squares.sqrt()), sum, squares]
    })
}

fn adadelta(cx: Context) -> Result<()> {
    apply(cx, 3, &|[weights, squares, step_squares], gradient, [rate, decay, epsilon]| {
        let squares = averaged(squares, gradient.square(), decay);
        let step = (step_squares + epsilon).sqrt() * (squares + epsilon).rsqrt() * gradient;
        [weights - step * rate, squares, averaged(step_squares, step.square(), decay)]
    })
}

/// Adam's rate, corrected for the bias of averages that start at zero.
fn adam_rate<'a>(rate: Val<'a>, beta1_power: Val<'a>, beta2_power: Val<'a>) -> Val<'a> {
    rate * (1.0 - beta2_power).sqrt() / (1.0 - beta1_power)
}

fn adam(cx: Context) -> Result<()> {
    let nesterov = cx.attr_or("use_nesterov", false)?;
    apply(cx, 6, &|[weights, m, v], gradient, [beta1_power, beta2_power, rate, beta1, beta2, epsilon]| {
        let (m, v) = (averaged(m, gradient, beta1), averaged(v, gradient.square(), beta2));
        let direction = if nesterov { averaged(m, gradient, beta1) } else { m };
        [weights - direction * adam_rate(rate, beta1_power, beta2_power) / (v.sqrt() + epsilon), m, v]
    })
}

fn amsgrad(cx: Context) -> Result<()> {
    apply(cx, 6, &|[weights, m, v, peak], gradient, [beta1_power, beta2_power, rate, beta1, beta2, epsilon]| {
        let (m, v) = (averaged(m, gradient, beta1), averaged(v, gradient.square(), beta2));
        let peak = peak.max(v);
        [weights - m * adam_rate(rate, beta1_power, beta2_power) / (peak.sqrt() + epsilon), m, v, peak]
    })
}

fn ada_max(cx: Context) -> Result<()> {
    apply(cx, 5, &|[weights, m, peak], gradient, [beta1_power, rate, beta1, beta2, epsilon]| {
        let (m, peak) = (averaged(m, gradient, beta1), (peak * beta2).max(gradient.abs()));
        [weights - rate / (1.0 - beta1_power) * (m / (peak + epsilon)), m, peak]
    })
}

fn rms_prop(cx: Context) -> Result<()> {
    apply(cx, 4, &|[weights, squares, velocity], gradient, [rate, decay, momentum, epsilon]| {
        let squares = averaged(squares, gradient.square(), decay);
        let velocity = velocity * momentum + gradient * rate * (squares + epsilon).rsqrt();
        [weights - velocity, squares, velocity]
    })
}

fn centered_rms_prop(cx: Context) -> Result<()> {
    apply(cx, 4, &|[weights, mean, squares, velocity], gradient, [rate, decay, momentum, epsilon]| {
        let (mean, squares) = (averaged(mean, gradient, decay), averaged(squares, gradient.square(), decay));
        let velocity = velocity * momentum + gradient * rate * (squares - mean.square() + epsilon).rsqrt();
        [weights - velocity, mean, squares, velocity]
    })
}

/// Follow the regularized leader. With `scales_linear`, the linear term is kept multiplied by the rate.
fn ftrl_step<'a>(
    [weights, squares, linear]: [Val<'a>; 3],
    gradient: Val<'a>,
    [rate, l1, l2, shrinkage, power]: [Val<'a>; 5],
    scales_linear: bool,
) -> [Val<'a>; 3] {
    let scale = if scales_linear { rate } else { rate.scalar_like(1) };
    let new_squares = squares + gradient.square();
    let [old, new] = [squares, new_squares].map(|squares| squares.pow(-power) * (scale / rate));
    let linear = linear + (gradient + weights * shrinkage * 2) * scale - (new - old) * weights;
    [-shrunk(linear, l1 * scale) / (new + l2 * scale * 2), new_squares, linear]
}

fn ftrl(cx: Context) -> Result<()> {
    let scales_linear = cx.attr_or("multiply_linear_by_lr", false)?;
    apply(cx, 0, &|variables, gradient, [rate, l1, l2, power]| {
        ftrl_step(variables, gradient, [rate, l1, l2, l2.scalar_like(0), power], scales_linear)
    })
}

fn ftrl_with_shrinkage(cx: Context) -> Result<()> {
    let scales_linear = cx.attr_or("multiply_linear_by_lr", false)?;
    apply(cx, 0, &|variables, gradient, scalars| ftrl_step(variables, gradient, scalars, scales_linear))
}

/// Scales each step by whether the gradient agrees in sign with its average.
fn by_sign<'a>(cx: Context<'a>, scale: fn(Val<'a>, Val<'a>) -> Val<'a>) -> Result<()> {
    apply(cx, 4, &|[weights, m], gradient, [rate, base, sign_decay, beta]| {
        let m = averaged(m, gradient, beta);
        [weights - rate * scale(base, sign_decay * gradient.sign() * m.sign()) * gradient, m]
    })
}

fn add_sign(cx: Context) -> Result<()> {
    by_sign(cx, |alpha, agreement| alpha + agreement)
}

fn power_sign(cx: Context) -> Result<()> {
    by_sign(cx, |log_base, agreement| (log_base * agreement).exp())
}
