//! Parsing `tf.train.Example` records, which is how many serving signatures take their inputs.

use tpusim_tensor::{DType, Dims, Tensor};

use super::cells::{cell, cells, checked_len, from_cells};
use super::common::{any_size, indices, left_filled, outputs, shapes, splits};
use crate::Result;
use crate::error::bail;
use crate::format::Example;
use crate::graph::{Node, PartialShape};
use crate::ops::{Context, HostCall, OpDef, Val, Values};

pub(in crate::ops) const OPS: &[OpDef] = &[
    OpDef::host("ParseExample", parse).shapes(parse_shape).sized_by_data(),
    OpDef::host("ParseExampleV2", parse).shapes(parse_shape).sized_by_data(),
];

/// What the attributes ask for. The keys come in this order too.
struct WantedFeatures {
    sparse: Vec<DType>,
    dense: Vec<Dense>,
    /// The types of the values and of the splits.
    ragged: Vec<(DType, DType)>,
}

struct Dense {
    dtype: DType,
    /// Whether each record holds any number of blocks, which are padded to the longest.
    is_sequence: bool,
    block: Dims,
}

impl WantedFeatures {
    fn of(node: &Node) -> Result<WantedFeatures> {
        let types = |name| Ok::<Vec<DType>, crate::Error>(node.attrs.optional(name)?.unwrap_or_default());
        let dense = |(dtype, shape): (DType, &PartialShape)| {
            let is_sequence = shape.0.as_ref().is_some_and(|dims| dims.first() == Some(&None));
            match shape
                .0
                .as_ref()
                .and_then(|dims| dims.iter().skip(is_sequence.into()).copied().collect::<Option<Dims>>())
            {
                Some(block) if checked_len(dtype, &block)? > 0 || !is_sequence => {
                    Ok(Dense { dtype, is_sequence, block })
                }
                _ => bail!("of a dense feature's shape, only the first size may be unknown, not as in {shape}"),
            }
        };
        Ok(WantedFeatures {
            sparse: types("sparse_types")?,
            dense: types("Tdense")?
                .into_iter()
                .zip(node.attrs.get::<Vec<_>>("dense_shapes")?)
                .map(dense)
                .collect::<Result<_>>()?,
            ragged: types("ragged_value_types")?.into_iter().zip(types("ragged_split_types")?).collect(),
        })
    }
}

fn parse_shape(cx: Context) -> Result<Vec<Val>> {
    let (wanted, batch) = (WantedFeatures::of(cx.node)?, cx.input(0).dims()?);
    let mut all = Vec::new();
    let mut add = |dtype: DType, dims: &[usize]| shapes(cx, &[(dtype, dims)]).map(|shape| all.extend(shape));
    wanted.sparse.iter().try_for_each(|_| add(DType::S64, &[any_size(cx)?, batch.len() + 1]))?;
    wanted.sparse.iter().try_for_each(|&dtype| add(dtype, &[any_size(cx)?]))?;
    wanted.sparse.iter().try_for_each(|_| add(DType::S64, &[batch.len() + 1]))?;
    for dense in &wanted.dense {
        let length = dense.is_sequence.then(|| any_size(cx)).transpose()?;
        add(dense.dtype, &[&batch, length.as_slice(), &dense.block].concat())?;
    }
    wanted.ragged.iter().try_for_each(|&(dtype, _)| add(dtype, &[any_size(cx)?]))?;
    wanted.ragged.iter().try_for_each(|&(_, dtype)| add(dtype, &[batch.first().map_or(0, |records| records + 1)]))?;
    Ok(all)
}

/// One feature: its values in each record that has it.
type Column = Vec<Option<Tensor>>;

fn lengths(column: &Column) -> Vec<usize> {
    column.iter().map(|values| values.as_ref().map_or(0, Tensor::len)).collect()
}

fn concatenated(column: &Column, dtype: DType) -> Result<Tensor> {
    from_cells(
        dtype,
        &[lengths(column).iter().sum()],
        column.iter().flatten().flat_map(|values| cells(values, 0..values.len())),
    )
}

fn parse(call: &mut HostCall) -> Result<Values> {
    let (wanted, records) = (WantedFeatures::of(call.node)?, call.strings(0)?);
    let first_default = call.inputs.len().saturating_sub(wanted.dense.len());
    let keys = (2..first_default).map(|input| Ok(call.strings(input)?.strings())).collect::<Result<Vec<_>>>()?.concat();
    if records.rank() > 1 || keys.len() != wanted.sparse.len() + wanted.dense.len() + wanted.ragged.len() {
        bail!("it takes one record or a vector of them, and one key for each feature");
    }
    let examples = records.strings().iter().map(|record| Example::parse(record)).collect::<Result<Vec<_>>>()?;
    let mut keys = keys.iter();
    let mut next_column = |dtype: DType| {
        let key = keys.next().map_or(&[][..], Vec::as_slice);
        Ok::<_, crate::Error>((
            key,
            examples.iter().map(|example| example.feature(key, dtype)).collect::<Result<Column>>()?,
        ))
    };
    let [mut places, mut values, mut dense_shapes, mut dense, mut ragged, mut row_splits] = [const { Vec::new() }; 6];
    for &dtype in &wanted.sparse {
        let (_, column) = next_column(dtype)?;
        let [own_places, shape] = match lengths(&column)[..] {
            [count] if records.rank() == 0 => {
                [indices(DType::S64, 0..count).reshaped(&[count, 1]), indices(DType::S64, [count])]
            }
            ref lengths => left_filled(lengths),
        };
        places.push(own_places);
        values.push(concatenated(&column, dtype)?);
        dense_shapes.push(shape);
    }
    for (default, feature) in (first_default..).zip(&wanted.dense) {
        let (key, column) = next_column(feature.dtype)?;
        let filled = feature.fill(&column, call.tensor(default)?, records.dims());
        dense.push(filled.map_err(|error| error.within(format!("feature `{}`", key.escape_ascii())))?);
    }
    for &(dtype, split_type) in &wanted.ragged {
        let (_, column) = next_column(dtype)?;
        ragged.push(concatenated(&column, dtype)?);
        row_splits.push(if records.rank() == 0 {
            indices(split_type, [])
        } else {
            splits(split_type, lengths(&column))
        });
    }
    outputs([places, values, dense_shapes, dense, ragged, row_splits].concat())
}

impl Dense {
    /// The default stands for a missing feature, or pads a sequence. An empty one makes the feature required.
    fn fill(&self, column: &Column, default: &Tensor, batch: &[usize]) -> Result<Tensor> {
        let block: usize = self.block.iter().product();
        let width = if self.is_sequence { lengths(column).into_iter().max().unwrap_or(0) } else { block };
        let has_default = default.dtype() == self.dtype && default.len() == if self.is_sequence { 1 } else { block };
        for (record, values) in column.iter().enumerate() {
            match values.as_ref().map(Tensor::len) {
                Some(len) if len != block && !(self.is_sequence && len.is_multiple_of(block)) => {
                    bail!("record {record} has {len} values, which don't fill the shape {:?}", self.block)
                }
                len if len != Some(width) && !has_default => bail!("record {record} lacks it, and it has no default"),
                _ => {}
            }
        }
        let elements = column.iter().flat_map(|values| {
            (0..width).map(move |at| {
                values
                    .as_ref()
                    .filter(|own| at < own.len())
                    .map_or_else(|| cell(default, at % default.len()), |own| cell(own, at))
            })
        });
        from_cells(
            self.dtype,
            &[batch, self.is_sequence.then(|| width / block).as_slice(), &self.block].concat(),
            elements,
        )
    }
}
