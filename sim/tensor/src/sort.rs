//! Stable sorts and top-k.

use std::cmp::Ordering;

use crate::combine::Mapped;
use crate::spec::FloatOrder;
use crate::strided::{self, Axis};
use crate::{DType, Dims, Result, Tensor, View, parallel};

const TASK_ELEMENTS: usize = 8 << 10;

/// Values to sort by, with the dimensions of the operands.
pub struct Key {
    pub values: Tensor,
    pub descending: bool,
    /// The partial order gives NaN no place, so it sorts as the weak one.
    pub order: FloatOrder,
}

pub enum Order<'a> {
    /// Lexicographic.
    Keys(Vec<Key>),
    /// Takes two elements of each operand in turn, and says whether the first ones go before the second ones.
    Less(Mapped<'a>),
}

impl Key {
    /// For each line of `len` elements of `view`, the places of its first `k`.
    fn first(&self, view: &View, len: usize, k: usize) -> Vec<usize> {
        let wide = self.values.dtype().wide();
        if wide.bits() != 32 || u32::try_from(len).is_err() {
            return first_by_rank(&[self.ranks(view)], len, k);
        }
        // A rank and an index then make one integer, which sorts several times as fast as a pair.
        let values = self.values.read(view).convert(wide);
        let (mut picks, lines_per_task) = (vec![0; values.len() / len * k], TASK_ELEMENTS.div_ceil(len));
        parallel::for_each(picks.chunks_mut(lines_per_task * k).enumerate(), |(task, picks)| {
            let (mut ranks, mut entries) = (Vec::new(), Vec::new());
            for (line, picks) in (task * lines_per_task..).zip(picks.chunks_mut(k)) {
                self.short_ranks(&values.as_slice()[line * len..][..len], wide, &mut ranks);
                least_entries(&ranks, k, &mut entries);
                entries.sort_unstable();
                picks.iter_mut().zip(&entries).for_each(|(pick, &entry)| *pick = line * len + entry as u32 as usize);
            }
        });
        picks
    }

    /// As [`Key::ranks`], for the bits of 32-bit elements.
    fn short_ranks(&self, line: &[u32], dtype: DType, ranks: &mut Vec<u32>) {
        const SIGN: u32 = 1 << 31;
        let total = |bits: u32| bits ^ ((bits as i32 >> 31) as u32 | SIGN);
        let weak = |x: f32| if x.is_nan() { u32::MAX } else { total((x + 0.0).to_bits()) };
        let (line, flip) = (line.iter().copied(), if self.descending { u32::MAX } else { 0 });
        ranks.clear();
        match dtype {
            DType::F32 if self.order == FloatOrder::Total => ranks.extend(line.map(|bits| total(bits) ^ flip)),
            DType::F32 => ranks.extend(line.map(|bits| weak(f32::from_bits(bits)) ^ flip)),
            DType::S32 => ranks.extend(line.map(|bits| bits ^ SIGN ^ flip)),
            _ => ranks.extend(line.map(|bits| bits ^ flip)),
        }
    }

    /// Integers that rise in the key's order, for the elements of `view`.
    fn ranks(&self, view: &View) -> Vec<u64> {
        const SIGN: u64 = 1 << 63;
        let values = self.values.read(view);
        let float_rank = |x: f64| {
            let x = if self.order == FloatOrder::Total {
                x
            } else if x.is_nan() {
                f64::NAN.abs()
            } else {
                x + 0.0
            };
            if x.is_sign_negative() { !x.to_bits() } else { x.to_bits() | SIGN }
        };
        let mut ranks: Vec<u64> = match values.dtype() {
            dtype if dtype.is_float() => values.to_f64_vec().into_iter().map(float_rank).collect(),
            dtype if dtype.is_signed() => values.to_i64_vec().into_iter().map(|x| x as u64 ^ SIGN).collect(),
            _ => values.to_vec(),
        };
        if self.descending {
            ranks.iter_mut().for_each(|rank| *rank = !*rank);
        }
        ranks
    }
}

/// Leaves in `entries` the `k` least ranks, each above its index.
fn least_entries(ranks: &[u32], k: usize, entries: &mut Vec<u64>) {
    const GROUP: usize = 32;
    let keep_least = |entries: &mut Vec<u64>| {
        let beaten = entries.select_nth_unstable(k).1;
        let rank = (*beaten >> 32) as u32;
        entries.truncate(k);
        rank
    };
    entries.clear();
    // Soon, most groups have no rank that can be among the least.
    let mut worst = u32::MAX;
    for (group, first) in ranks.chunks(GROUP).zip((0_u64..).step_by(GROUP)) {
        if group.iter().fold(false, |any, &rank| any | (rank <= worst)) {
            let hopeful = group.iter().zip(first..).filter(|&(&rank, _)| rank <= worst);
            entries.extend(hopeful.map(|(&rank, index)| u64::from(rank) << 32 | index));
        }
        if entries.len() > 2 * k + GROUP {
            worst = keep_least(entries);
        }
    }
    if entries.len() > k {
        keep_least(entries);
    }
}

pub fn sort(operands: &[Tensor], axis: usize, order: &Order<'_>) -> Result<Vec<Tensor>> {
    let whole = operands[0].whole();
    if whole.is_empty() {
        return Ok(operands.to_vec());
    }
    let mut axes = whole.other_axes(&[&[axis]]);
    axes.push(axis);
    let (lines, len) = (whole.select_axes(&axes), whole.dims[axis]);
    let rows: Vec<Tensor> = operands.iter().map(|x| x.read(&lines)).collect();
    let picks = match order {
        Order::Keys(keys) if let [key] = &keys[..] => key.first(&lines, len, len),
        Order::Keys(keys) => first_by_rank(&keys.iter().map(|key| key.ranks(&lines)).collect::<Vec<_>>(), len, len),
        Order::Less(less) => merge_sort(&rows, len, *less)?,
    };
    let back: Dims = (0..axis).chain([axes.len() - 1]).chain(axis..axes.len() - 1).collect();
    Ok(rows.iter().map(|x| crate::movement::transpose(&take(x, &picks, x.dims()), &back)).collect())
}

/// The `k` largest or smallest of each line along the last axis, in total order, and their `s32` indices. Among
/// equals the lower index comes first.
pub fn top_k(x: &Tensor, k: usize, largest: bool) -> [Tensor; 2] {
    let mut dims = Dims::from_slice(x.dims());
    let len = std::mem::replace(&mut dims[x.rank() - 1], k);
    let key = Key { values: x.clone(), descending: largest, order: FloatOrder::Total };
    let picks = if dims.contains(&0) { Vec::new() } else { key.first(&x.whole(), len, k) };
    let indices: Vec<i64> = picks.iter().map(|&pick| (pick % len) as i64).collect();
    [take(x, &picks, &dims), Tensor::from_i64s(DType::S32, &dims, &indices)]
}

/// For each line of `len` elements, the places of its first `k` by the lists of ranks.
fn first_by_rank(ranks: &[Vec<u64>], len: usize, k: usize) -> Vec<usize> {
    let compare = |a: &(u64, usize), b: &(u64, usize)| {
        let later_keys = || ranks[1..].iter().map(|key| key[a.1].cmp(&key[b.1])).find(|order| order.is_ne());
        a.0.cmp(&b.0).then_with(|| later_keys().unwrap_or(Ordering::Equal)).then(a.1.cmp(&b.1))
    };
    let mut picks = vec![0; ranks[0].len() / len * k];
    let lines_per_task = TASK_ELEMENTS.div_ceil(len);
    parallel::for_each(picks.chunks_mut(lines_per_task * k).enumerate(), |(task, picks)| {
        let mut entries = Vec::with_capacity(len);
        for (line, picks) in (task * lines_per_task..).zip(picks.chunks_mut(k)) {
            entries.clear();
            entries.extend((line * len..(line + 1) * len).map(|place| (ranks[0][place], place)));
            if k < len {
                entries.select_nth_unstable_by(k, compare);
            }
            entries[..k].sort_unstable_by(compare);
            picks.iter_mut().zip(&entries).for_each(|(pick, entry)| *pick = entry.1);
        }
    });
    picks
}

/// Two sorted stretches of places, `left..middle` and `right..end`, on their way to becoming one.
struct Merge {
    left: usize,
    middle: usize,
    right: usize,
    end: usize,
}

/// Sorts each line of `len` elements with a comparator that may be no order at all, which the standard library's
/// sorts answer with a panic. All merges of one width advance together, so one call of `less` serves them all.
fn merge_sort(rows: &[Tensor], len: usize, less: Mapped<'_>) -> Result<Vec<usize>> {
    let mut picks: Vec<usize> = (0..rows[0].len()).collect();
    for width in (0..).map(|level| 1 << level).take_while(|&width| width < len) {
        let mut merges = Vec::new();
        for line in (0..picks.len()).step_by(len) {
            let pair =
                |middle| Merge { left: middle - width, middle, right: middle, end: (middle + width).min(line + len) };
            merges.extend((line + width..line + len).step_by(2 * width).map(pair));
        }
        let old = picks.clone();
        while !merges.is_empty() {
            parallel::heed_stop();
            let (rights, lefts): (Vec<_>, Vec<_>) = merges.iter().map(|m| (old[m.right], old[m.left])).unzip();
            let heads = rows.iter().flat_map(|x| [take(x, &rights, &[rights.len()]), take(x, &lefts, &[lefts.len()])]);
            let verdicts = less(&heads.collect::<Vec<_>>())?.remove(0);
            for (merge, &right_first) in merges.iter_mut().zip(verdicts.bytes()) {
                let next = merge.left + merge.right - merge.middle;
                let head = if right_first != 0 { &mut merge.right } else { &mut merge.left };
                picks[next] = old[*head];
                *head += 1;
                // If the left stretch ends first, the rest of the right one is in its place already.
                if merge.right == merge.end {
                    picks[next + 1..merge.end].copy_from_slice(&old[merge.left..merge.middle]);
                }
            }
            merges.retain(|merge| merge.left < merge.middle && merge.right < merge.end);
        }
    }
    Ok(picks)
}

/// The elements of `x` at the row-major `places`.
fn take(x: &Tensor, places: &[usize], dims: &[usize]) -> Tensor {
    let mut out = Tensor::blank(x.dtype(), dims);
    let size = x.dtype().size();
    let tasks = out.bytes_mut().chunks_mut(TASK_ELEMENTS * size).zip(places.chunks(TASK_ELEMENTS));
    parallel::for_each(tasks, |(target, places)| {
        let origins: Vec<_> = places.iter().copied().enumerate().collect();
        strided::copier(size)(Axis::SINGLE, target, x.bytes(), &origins);
    });
    out
}
