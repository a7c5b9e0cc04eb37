//! Sorts and top-k.

use tpusim_tensor::elementwise::{self, Op};
use tpusim_tensor::sort::{self, Key, Order};
use tpusim_tensor::spec::{Comparison, FloatOrder};
use tpusim_tensor::{DType, Dims, Tensor, movement};

use crate::support::{Array, assert_elements, for_seeds};

#[test]
fn both_ways_of_sorting_are_stable() {
    let greater = Op::Compare { direction: Comparison::Gt, order: FloatOrder::Partial };
    let less = |pairs: &[Tensor]| Ok(vec![elementwise::apply(greater, &[&pairs[0], &pairs[1]], DType::Pred)?]);
    for_seeds(100, |draw| {
        let (dtype, mut dims) = (draw.pick(&[DType::F32, DType::S32, DType::U8]), draw.dims(0..=2));
        let axis = draw.size(0..=dims.len());
        dims.insert(axis, draw.size(0..=19));
        let operands = [draw.tensor(dtype, &dims), movement::iota(DType::S32, &dims, axis)];
        let x = Array::of(&operands[0]);
        let key = Key { values: operands[0].clone(), descending: true, order: FloatOrder::Partial };
        for order in [Order::Keys(vec![key]), Order::Less(&less)] {
            assert_elements(&sort::sort(&operands, axis, &order).unwrap()[1], DType::S32, &dims, |index| {
                let (mut line, mut at): (Vec<usize>, Dims) = ((0..dims[axis]).collect(), index.into());
                line.sort_by_key(|&i| {
                    at[axis] = i;
                    -x.at(&at)
                });
                line[index[axis]] as i64
            });
        }
    });
}

#[test]
fn a_comparator_that_is_no_order_still_gives_a_permutation() {
    let always = |pairs: &[Tensor]| Ok(vec![movement::fill(&Tensor::from_bools(&[], &[true]), pairs[0].dims())]);
    let mut sorted =
        sort::sort(&[movement::iota(DType::S32, &[50], 0)], 0, &Order::Less(&always)).unwrap()[0].to_i64_vec();
    sorted.sort();
    assert_eq!(sorted, (0..50).collect::<Vec<_>>());
}

#[test]
fn top_k_uses_the_total_order_and_prefers_lower_indices() {
    let x = Tensor::from_slice(&[6], &[1.0, -0.0, f32::NAN, 0.0, 1.0, -7.0]);
    assert_eq!(sort::top_k(&x, 5, true)[1].to_i64_vec(), [2, 0, 4, 3, 1]);
    assert_eq!(sort::top_k(&x, 2, false)[1].to_i64_vec(), [5, 1]);
}

#[test]
fn top_k_of_a_long_line_is_the_start_of_its_sort() {
    let lines: [fn(i64) -> i64; 3] = [|i| i, |i| -i / 3, |i| i * i % 101];
    for (line, k) in lines.into_iter().flat_map(|line| [1, 7, 400, 999].map(|k| (line, k))) {
        let mut expected = Vec::from_iter(0..1000);
        let x = Tensor::from_i64s(DType::F32, &[1000], &Vec::from_iter((0..1000).map(line)));
        expected.sort_by_key(|&index| -line(index));
        assert_eq!(sort::top_k(&x, k, true)[1].to_i64_vec(), expected[..k]);
    }
}
