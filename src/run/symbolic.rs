//! Fixes the sizes that a StableHLO module leaves open, from the feeds.

use std::borrow::Cow;

use tpusim_hlo::{ArrayShape, Module};
use tpusim_stablehlo::{Argument, Program, Request};
use tpusim_tensor::{DType, Setting, Tensor};

use super::feeds::{self, OPEN_DIMENSION};
use crate::error::bail;
use crate::format::{Loaded, stablehlo};
use crate::graph::PartialShape;
use crate::{Options, Result};

impl Loaded {
    /// As it is, unless it is open.
    pub(crate) fn fixed(&self, options: &Options) -> Result<Cow<'_, Loaded>> {
        Ok(match self {
            Loaded::Open(program) => Cow::Owned(Loaded::Hlo(fixed(program, options)?)),
            _ => Cow::Borrowed(self),
        })
    }
}

/// A verified module.
pub(crate) fn fixed(program: &Program, options: &Options) -> Result<Module> {
    let Sizes { arguments, leading } = &Sizes::of(program, options)?;
    let translate = |sizes| program.translate(Request { arguments, sizes, ..stablehlo::request(&options.limits) });
    let translated = translate(&[]).or_else(|error| if leading.is_empty() { Err(error) } else { translate(leading) });
    let module = translated.map_err(|error| match options.feeds {
        None if error.past.is_none() => error.within(format_args!(
            "with {OPEN_DIMENSION} for each symbolic size, since no {} gives them",
            Setting::Feed
        )),
        _ => error,
    })?;
    options.limits.check_cores_of(&module)?;
    tpusim_hlo::verify(&module)?;
    Ok(module)
}

/// All of the feeds that a module's sizes may depend on.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Sizes {
    arguments: Vec<ArrayShape>,
    /// The whole numbers that the arguments begin with. A module may take its sizes so, though `jax.export`'s don't.
    leading: Vec<Tensor>,
}

impl Sizes {
    /// An argument that is not fed has, for each open size, the first that a feed fixes.
    pub fn of(program: &Program, options: &Options) -> Result<Sizes> {
        let (arguments, labels, given) =
            (program.arguments()?, program.labels(), feeds::by_name(options.feeds.as_deref()));
        let feed = |number| given.get(&*labels.argument(number)).or(given.get(&*labels.positional(number))).copied();
        let mut fed = Vec::new();
        for (number, argument) in arguments.iter().enumerate() {
            fed.push(feed(number).map(|feed| sizes(&labels.argument(number), argument, feed)).transpose()?);
        }
        let pairs =
            arguments.iter().zip(&fed).filter_map(|(argument, fed)| Some(argument.dims.as_ref()?.iter().zip((*fed)?)));
        let usual =
            pairs.flatten().find_map(|(stated, &size)| stated.is_none().then_some(size)).unwrap_or(OPEN_DIMENSION);
        let shape = |(number, Argument { dtype, dims }): (usize, &Argument)| match (dims, fed[number]) {
            (Some(dims), fed) => {
                let size =
                    |(axis, stated): (usize, &Option<usize>)| stated.or(fed.map(|fed| fed[axis])).unwrap_or(usual);
                Ok(ArrayShape::new(*dtype, &dims.iter().enumerate().map(size).collect::<Vec<_>>()))
            }
            (None, Some(fed)) => Ok(ArrayShape::new(*dtype, fed)),
            (None, None) => bail!("the rank of `{}` is open; give it with {}", labels.argument(number), Setting::Feed),
        };
        let arguments: Vec<ArrayShape> = arguments.iter().enumerate().map(shape).collect::<Result<_>>()?;
        let is_number = |dtype: DType, rank| dtype.is_integer() && rank == 0 && labels.arguments.is_empty();
        let number = |(place, shape): (usize, &ArrayShape)| {
            let feed = feed(place)
                .filter(|feed| is_number(feed.dtype(), feed.rank()) && is_number(shape.dtype, shape.rank()))?;
            Some(feed.convert(shape.dtype))
        };
        Ok(Sizes { leading: arguments.iter().enumerate().map_while(number).collect(), arguments })
    }
}

/// The feed's last sizes, since it may have an axis of cores before them. Whether it fits is judged with any other feed.
fn sizes<'a>(name: &str, argument: &Argument, feed: &'a Tensor) -> Result<&'a [usize]> {
    let Some(dims) = &argument.dims else { return Ok(feed.dims()) };
    match feed.rank().checked_sub(dims.len()) {
        Some(leading) => Ok(&feed.dims()[leading..]),
        None => {
            let (given, dtype) = (PartialShape::known(feed.dims()), argument.dtype);
            bail!("the feed `{name}` is {}{given}, but the model takes {dtype} of rank {}", feed.dtype(), dims.len())
        }
    }
}
