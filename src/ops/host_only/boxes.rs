//! Non-maximum suppression: keeping the best of the boxes that overlap.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use tpusim_tensor::{DType, Tensor};

use super::cells::{checked_count, checked_len};
use super::common::{indices, outputs, shapes};
use crate::Result;
use crate::error::bail;
use crate::graph::Node;
use crate::ops::{Context, HostCall, OpDef, Val, Values};

pub(in crate::ops) const OPS: &[OpDef] = &[
    OpDef::host("CombinedNonMaxSuppression", combined).shapes(combined_shape).constant(&[2, 3]),
    suppression("NonMaxSuppression"),
    suppression("NonMaxSuppressionV2"),
    also_on_device("NonMaxSuppressionV3"),
    also_on_device("NonMaxSuppressionV4"),
    suppression("NonMaxSuppressionV5"),
    suppression("NonMaxSuppressionWithOverlaps"),
];

const fn suppression(name: &'static str) -> OpDef {
    OpDef::host(name, suppress).shapes(suppress_shape).sized_by_data()
}

const fn also_on_device(name: &'static str) -> OpDef {
    OpDef::many(name, crate::ops::numeric::suppression::suppress).on_host(suppress).sized_by_data().bounded()
}

/// Two opposite corners.
type Corners = [f32; 4];

fn intersection_over_union(a: &Corners, b: &Corners) -> f32 {
    let span =
        |corners: &Corners, axis: usize| (corners[axis].min(corners[axis + 2]), corners[axis].max(corners[axis + 2]));
    let area = |corners: &Corners| (corners[2] - corners[0]).abs() * (corners[3] - corners[1]).abs();
    let common = |axis| (span(a, axis).1.min(span(b, axis).1) - span(a, axis).0.max(span(b, axis).0)).max(0.0);
    let shared = common(0) * common(1);
    if area(a) <= 0.0 || area(b) <= 0.0 { 0.0 } else { shared / (area(a) + area(b) - shared) }
}

#[derive(Clone, Copy, PartialEq)]
struct Candidate {
    index: usize,
    score: f32,
    /// How many of the chosen boxes its score already accounts for.
    compared: usize,
}

impl Eq for Candidate {}

/// The higher score is better, and then the lower index.
impl Ord for Candidate {
    fn cmp(&self, other: &Candidate) -> Ordering {
        (self.score + 0.0).total_cmp(&(other.score + 0.0)).then(other.index.cmp(&self.index))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Candidate) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

struct Suppression {
    most: usize,
    overlap_threshold: f32,
    score_threshold: f32,
    /// If positive, an overlap lowers a box's score instead of dropping it.
    sigma: f32,
}

impl Suppression {
    fn choose(&self, scores: impl Iterator<Item = f32>, overlap: impl Fn(usize, usize) -> f32) -> Vec<Candidate> {
        let candidates = scores.enumerate().map(|(index, score)| Candidate { index, score, compared: 0 });
        let mut queue: BinaryHeap<_> = candidates.filter(|candidate| candidate.score > self.score_threshold).collect();
        let mut chosen: Vec<Candidate> = Vec::new();
        while let Some(best) = queue.pop().filter(|_| chosen.len() < self.most) {
            let mut overlaps = chosen[best.compared..].iter().rev().map(|other| overlap(best.index, other.index));
            if self.sigma > 0.0 {
                let score =
                    overlaps.fold(best.score, |score, overlap| score * (-0.5 / self.sigma * overlap * overlap).exp());
                if score == best.score {
                    chosen.push(best);
                } else if score > self.score_threshold {
                    queue.push(Candidate { score, compared: chosen.len(), ..best });
                }
            } else if !overlaps.any(|overlap| overlap > self.overlap_threshold) {
                chosen.push(best);
            }
        }
        chosen
    }
}

/// Of the indices, the scores and the count, the ones that this version of the op gives.
fn results<T>(node: &Node, [places, scores, count]: [T; 3]) -> Vec<T> {
    match node.op.as_str() {
        "NonMaxSuppressionV4" => vec![places, count],
        "NonMaxSuppressionV5" => vec![places, scores, count],
        _ => vec![places],
    }
}

fn suppress_shape(cx: Context) -> Result<Vec<Val>> {
    let count = [if cx.attr_or("pad_to_max_output_size", false)? {
        cx.size(2)?
    } else {
        cx.size_from_data(cx.input(1).elements()?)?
    }];
    shapes(cx, &results(cx.node, [(DType::S32, &count[..]), (cx.input(1).dtype(), &count), (DType::S32, &[])]))
}

fn suppress(call: &mut HostCall) -> Result<Values> {
    let optional = |input, default| {
        if input < call.inputs.len() { call.real(input).map(|value| value as f32) } else { Ok(default) }
    };
    let rule = Suppression {
        most: call.size(2)?,
        overlap_threshold: optional(3, call.node.attrs.optional("iou_threshold")?.unwrap_or(0.0))?,
        score_threshold: optional(4, f32::MIN)?,
        sigma: optional(5, 0.0)?,
    };
    let (boxes, scores) = (call.tensor(0)?.to_vec::<f32>(), call.of_rank(1, 1)?.to_vec::<f32>());
    let has_overlaps = call.node.op.ends_with("WithOverlaps");
    let dims = [scores.len(), if has_overlaps { scores.len() } else { 4 }];
    if call.tensor(0)?.dims() != dims || boxes.len() != dims[0] * dims[1] {
        bail!("for {} scores, input 0 should be floats of shape {dims:?}, not {:?}", dims[0], call.tensor(0)?.dims());
    }
    if !(has_overlaps || (0.0..=1.0).contains(&rule.overlap_threshold)) || rule.sigma < 0.0 {
        bail!("`iou_threshold` should be from 0 to 1, and `soft_nms_sigma` not negative");
    }
    let corners = boxes.as_chunks().0;
    let overlap =
        |a, b| if has_overlaps { boxes[a * dims[1] + b] } else { intersection_over_union(&corners[a], &corners[b]) };
    let mut chosen = rule.choose(scores.into_iter(), overlap);
    let count = Tensor::scalar(chosen.len() as i32);
    if call.node.attrs.optional("pad_to_max_output_size")? == Some(true) {
        chosen.resize(checked_count(&[rule.most])?, Candidate { index: 0, score: 0.0, compared: 0 });
    }
    let scores: Vec<_> = chosen.iter().map(|candidate| candidate.score).collect();
    let scores = Tensor::from_slice(&[scores.len()], &scores).convert(call.tensor(1)?.dtype());
    outputs(results(call.node, [indices(DType::S32, chosen.iter().map(|candidate| candidate.index)), scores, count]))
}

/// How many detections each image gets.
fn detections(node: &Node, per_class: usize, total: usize, classes: usize) -> Result<usize> {
    Ok(if node.attrs.get("pad_per_class")? { total.min(per_class.saturating_mul(classes)) } else { total })
}

fn combined_shape(cx: Context) -> Result<Vec<Val>> {
    let [batch, _, classes] = cx.input(1).dims_of_rank()?;
    let dims = [batch, detections(cx.node, cx.size(2)?, cx.size(3)?, classes)?, 4];
    shapes(cx, &[(DType::F32, &dims), (DType::F32, &dims[..2]), (DType::F32, &dims[..2]), (DType::S32, &dims[..1])])
}

/// Suppresses within each class of each image, then keeps an image's best. Classes may share their boxes.
fn combined(call: &mut HostCall) -> Result<Values> {
    let (dims, box_dims) = (call.of_rank(1, 3)?.dims(), call.of_rank(0, 4)?.dims());
    let (batch, count, classes, variants) = (dims[0], dims[1], dims[2], box_dims[2]);
    if box_dims != [batch, count, 1, 4] && box_dims != [batch, count, classes, 4] {
        bail!("boxes of shape {box_dims:?} don't go with scores of shape {dims:?}");
    }
    let floats =
        |input| Ok::<Vec<f32>, crate::Error>(call.reals(input)?.into_iter().map(|value| value as f32).collect());
    let (boxes, scores, clips) = (floats(0)?, floats(1)?, call.attr::<bool>("clip_boxes")?);
    let rule = Suppression {
        most: call.size(2)?,
        overlap_threshold: call.real(4)? as f32,
        score_threshold: call.real(5)? as f32,
        sigma: 0.0,
    };
    let kept = detections(call.node, rule.most, call.size(3)?, classes)?;
    checked_len(DType::F32, &[batch, kept, 6])?;
    let (mut all_boxes, mut all_scores, mut all_classes, mut counts) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for image in 0..batch {
        let corners =
            |index: usize, class: usize| &boxes.as_chunks().0[(image * count + index) * variants + class % variants];
        let mut found = Vec::new();
        for class in 0..classes {
            let own = (0..count).map(|index| scores[(image * count + index) * classes + class]);
            let chosen = rule.choose(own, |a, b| intersection_over_union(corners(a, class), corners(b, class)));
            found.extend(chosen.iter().map(|best| (*corners(best.index, class), best.score, class as f32)));
        }
        found.sort_by(|a, b| b.1.total_cmp(&a.1));
        counts.push(found.len().min(kept));
        found.resize(kept, Default::default());
        for (corners, score, class) in found {
            all_boxes.extend(corners.map(|value| if clips { value.clamp(0.0, 1.0) } else { value }));
            all_scores.push(score);
            all_classes.push(class);
        }
    }
    let matrix = |values: &[f32]| Tensor::from_slice(&[batch, kept], values);
    outputs([
        Tensor::from_slice(&[batch, kept, 4], &all_boxes),
        matrix(&all_scores),
        matrix(&all_classes),
        indices(DType::S32, counts),
    ])
}
