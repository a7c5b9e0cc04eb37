//! The rows of sparse tensors as sets and as sequences of labels.

use std::collections::{BTreeMap, BTreeSet};

use tpusim_tensor::{DType, Tensor};

use super::cells::{cell, checked_len, from_cells, unravel};
use super::common::{any_size, indices, left_filled, outputs, shapes, sparse_matrix};
use super::sparse::{Sparse, common_type, coordinates};
use crate::Result;
use crate::error::bail;
use crate::ops::{Context, HostCall, OpDef, Val, Values, resolve_axis};

pub(in crate::ops) const OPS: &[OpDef] = &[
    OpDef::host("CTCGreedyDecoder", decode_greedily).shapes(decoded_shape).sized_by_data(),
    OpDef::host("DenseToDenseSetOperation", |call| combine(call, Rows::dense(call, 0)?, Rows::dense(call, 1)?))
        .shapes(|cx| combined_shape(cx, cx.input(0).rank()?))
        .sized_by_data(),
    OpDef::host("DenseToSparseSetOperation", |call| combine(call, Rows::dense(call, 0)?, Rows::sparse(call, 1)?))
        .shapes(|cx| combined_shape(cx, cx.input(0).rank()?))
        .sized_by_data(),
    OpDef::host("EditDistance", edit_distance).shapes(distance_shape).constant(&[2, 5]),
    OpDef::host("SetSize", set_size).shapes(size_shape).constant(&[2]),
    OpDef::host("SparseToSparseSetOperation", |call| combine(call, Rows::sparse(call, 0)?, Rows::sparse(call, 3)?))
        .shapes(|cx| combined_shape(cx, cx.input(2).elements()?))
        .sized_by_data(),
];

/// An element's number and its bytes. Integers sort by the one, and strings by the other.
type SortKey<'a> = (i64, &'a [u8]);

/// The stretches of a tensor along its last dimension.
struct Rows<'a> {
    /// The input that has the values.
    input: usize,
    /// The other dimensions.
    dims: Vec<usize>,
    /// By their coordinates, those that are not empty.
    labels: BTreeMap<Vec<usize>, Vec<SortKey<'a>>>,
}

impl<'a> Rows<'a> {
    fn sparse(call: &'a HostCall, first: usize) -> Result<Rows<'a>> {
        Rows::new(call, first + 1, Sparse::read(call, first)?)
    }

    fn dense(call: &'a HostCall, input: usize) -> Result<Rows<'a>> {
        let values = call.tensor(input)?;
        let points = (0..values.len()).map(|index| unravel(index, values.dims())).collect();
        Rows::new(call, input, Sparse { points, dims: values.dims().to_vec() })
    }

    fn new(call: &'a HostCall, input: usize, Sparse { points, mut dims }: Sparse) -> Result<Rows<'a>> {
        if dims.len() < 2 {
            bail!("expected an operand of rank 2 or more, not of shape {dims:?}");
        }
        dims.pop();
        let (values, mut labels) = (call.tensor(input)?, BTreeMap::<_, Vec<_>>::new());
        let numbers = if values.dtype().is_integer() { values.to_i64_vec() } else { vec![0; values.len()] };
        for (index, mut point) in points.into_iter().enumerate() {
            point.pop();
            labels.entry(point).or_default().push((numbers[index], cell(values, index)));
        }
        Ok(Rows { input, dims, labels })
    }

    fn row(&self, point: &[usize]) -> &[SortKey<'a>] {
        self.labels.get(point).map_or(&[], Vec::as_slice)
    }

    fn set(&self, point: &[usize]) -> BTreeSet<SortKey<'a>> {
        self.row(point).iter().copied().collect()
    }
}

/// A tensor of a number for each point.
fn for_each_row(dtype: DType, dims: &[usize], measure: impl Fn(&[usize]) -> f64) -> Result<Values> {
    let numbers: Vec<f64> = (0..checked_len(DType::F64, dims)?).map(|row| measure(&unravel(row, dims))).collect();
    outputs([Tensor::from_f64s(dtype, dims, &numbers)])
}

fn size_shape(cx: Context) -> Result<Vec<Val>> {
    shapes(cx, &[(DType::S32, cx.sizes(2)?.split_last().map_or(&[][..], |(_, rows)| rows))])
}

fn set_size(call: &mut HostCall) -> Result<Values> {
    let rows = Rows::sparse(call, 0)?;
    for_each_row(DType::S32, &rows.dims, |point| rows.set(point).len() as f64)
}

fn combined_shape(cx: Context, rank: usize) -> Result<Vec<Val>> {
    let count = any_size(cx)?;
    shapes(cx, &[(DType::S64, &[count, rank]), (cx.attr("T")?, &[count]), (DType::S64, &[rank])])
}

/// Each row of the result is sorted, and filled from the left.
fn combine(call: &HostCall, a: Rows, b: Rows) -> Result<Values> {
    let (dtype, operation) = (common_type(call, a.input, [b.input])?, call.attr::<&str>("set_operation")?);
    if a.dims != b.dims {
        bail!("sets in arrays of shapes {:?} and {:?} don't pair up", a.dims, b.dims);
    }
    let (mut points, mut values, mut widest) = (Vec::new(), Vec::new(), 0);
    for point in a.labels.keys().chain(b.labels.keys()).collect::<BTreeSet<_>>() {
        let (a, b) = (&a.set(point), &b.set(point));
        let set = match operation.to_ascii_lowercase().as_str() {
            "a-b" => a - b,
            "b-a" => b - a,
            "intersection" => a & b,
            "union" => a | b,
            _ => bail!("`set_operation` should be a-b, b-a, intersection or union, not `{operation}`"),
        };
        widest = set.len().max(widest);
        points.extend((0..set.len()).map(|column| [&point[..], &[column]].concat()));
        values.extend(set.into_iter().map(|(_, bytes)| bytes));
    }
    let shape = indices(DType::S64, a.dims.into_iter().chain([widest]));
    outputs([coordinates(points, shape.len()), from_cells(dtype, &[values.len()], values)?, shape])
}

fn distance_shape(cx: Context) -> Result<Vec<Val>> {
    let mut dims: Vec<usize> = cx.sizes(2)?.into_iter().zip(cx.sizes(5)?).map(|(a, b)| a.max(b)).collect();
    dims.pop();
    shapes(cx, &[(DType::F32, &dims)])
}

/// Levenshtein's distance of each hypothesis from its truth, perhaps divided by the truth's length.
fn edit_distance(call: &mut HostCall) -> Result<Values> {
    let (guesses, truths, normalizes) = (Rows::sparse(call, 0)?, Rows::sparse(call, 3)?, call.attr("normalize")?);
    if guesses.dims.len() != truths.dims.len() {
        bail!("the hypothesis and the truth should have one rank");
    }
    let dims: Vec<usize> = guesses.dims.iter().zip(&truths.dims).map(|(&a, &b)| a.max(b)).collect();
    for_each_row(DType::F32, &dims, |point| {
        let (guess, truth) = (guesses.row(point).to_vec(), truths.row(point).to_vec());
        let distance = strsim::generic_levenshtein::<Vec<_>, Vec<_>, _, _>(&guess, &truth) as f64;
        if normalizes && distance > 0.0 { distance / truth.len() as f64 } else { distance }
    })
}

fn decoded_shape(cx: Context) -> Result<Vec<Val>> {
    let [_, batch, _] = cx.input(0).dims_of_rank()?;
    Ok([sparse_matrix(cx, DType::S64)?, shapes(cx, &[(cx.input(0).dtype(), &[batch, 1])])?].concat())
}

/// The best class at each time, without the blanks, and the negated sum of those classes' scores.
fn decode_greedily(call: &mut HostCall) -> Result<Values> {
    let (dims, scores, lengths) = (call.of_rank(0, 3)?.dims(), call.reals(0)?, call.sizes(1)?);
    let (batch, classes) = (dims[1], dims[2]);
    let (blank, merges) = (resolve_axis(call.attr("blank_index")?, classes)?, call.attr::<bool>("merge_repeated")?);
    if lengths.len() != batch || lengths.iter().any(|&length| length > dims[0]) {
        bail!("`sequence_length` should have {batch} lengths of at most {}", dims[0]);
    }
    let (mut rows, mut costs) = (Vec::new(), Vec::new());
    for (example, length) in lengths.into_iter().enumerate() {
        let at = |time: usize| &scores[(time * batch + example) * classes..][..classes];
        let best = |row: &[f64]| (1..classes).fold(0, |best, class| if row[class] > row[best] { class } else { best });
        let mut path: Vec<usize> = (0..length).map(at).map(best).collect();
        costs.push(path.iter().enumerate().fold(0.0, |cost, (time, &class)| cost - at(time)[class]));
        path.dedup_by(|a, b| merges && a == b);
        path.retain(|&class| class != blank);
        rows.push(path);
    }
    let [points, shape] = left_filled(&rows.iter().map(Vec::len).collect::<Vec<_>>());
    let costs = Tensor::from_f64s(call.tensor(0)?.dtype(), &[batch, 1], &costs);
    outputs([points, indices(DType::S64, rows.concat()), shape, costs])
}
