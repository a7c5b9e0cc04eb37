//! Ops in which the replicas take part together.

use smallvec::smallvec;
use tpusim_hlo::eval::Numerics;
use tpusim_hlo::{Collective, CollectiveKind, Op, Shape};
use tpusim_tensor::spec::BinaryOp;
use tpusim_tensor::{DType, Dims, Tensor};

use super::{Builder, Context, HostCall, Item, OpDef, Trace, Val, Values};
use crate::Result;
use crate::error::bail;
use crate::graph::Node;

pub(super) const OPS: &[OpDef] = &[
    OpDef::new("AllToAll", all_to_all).constant(&[1]).device_only(),
    OpDef::new("CollectivePermute", permute).constant(&[1]).device_only(),
    OpDef::new("CollectiveReduceV2", collective_reduce).constant(&[1]).device_only(),
    OpDef::new("CrossReplicaSum", |cx| all_reduce(cx, "Add", groups(cx)?)).constant(&[1]).device_only(),
    OpDef::new("XlaAllReduce", |cx| all_reduce(cx, cx.attr("reduce_op")?, groups(cx)?)).constant(&[1]).device_only(),
    OpDef::new("XlaReduceScatter", reduce_scatter).constant(&[1, 2]).device_only(),
    OpDef::new("XlaReplicaId", |cx| Ok(cx.builder.op(Op::ReplicaId, &[]).convert(DType::S32)))
        .on_host(host_replica)
        .stateful(),
];

type ReplicaGroups = Vec<Vec<usize>>;

pub(crate) fn is_collective(op: &str) -> bool {
    OPS.iter().any(|own| own.name == op && !own.support.host)
}

/// Computes a collective on the host, as a graph that has not been partitioned needs: each replica's result, from each
/// replica's inputs.
pub(crate) fn run_collective(node: &Node, inputs: &[Vec<Tensor>], numerics: Numerics) -> Result<Vec<Tensor>> {
    let op = super::find(&node.op).filter(|op| is_collective(op.name)).ok_or_else(|| super::unsupported(node))?;
    let (builder, trace) = (Builder::eager(numerics), Trace::new(inputs.len(), None));
    let build = |own: &Vec<Tensor>| {
        let items: Vec<Item> = own.iter().map(|input| builder.constant(input.clone()).into()).collect();
        op.build(Context { trace: Some(&trace), ..Context::new(&builder, node, &items) })?[0].tensor(&builder)
    };
    let results = inputs.iter().map(build).collect::<Result<Vec<Val>>>();
    results.and_then(|results| builder.complete_collective(&results)).map_err(|error| error.within(node).into_failure())
}

fn host_replica(call: &mut HostCall) -> Result<Values> {
    Ok(smallvec![Tensor::scalar(call.host()?.replica.unwrap_or(0) as i32).into()])
}

/// The rows of input 1. Without any, all replicas are one group.
fn groups(cx: Context) -> Result<ReplicaGroups> {
    let ([_, size], members) = (cx.input(1).dims_of_rank()?, cx.sizes(1)?);
    if members.is_empty() {
        return Ok(vec![(0..cx.trace()?.replicas.max(1)).collect()]);
    }
    Ok(members.chunks(size).map(<[usize]>::to_vec).collect())
}

/// The `Collective…` ops know only their group's size, which says who is in it if it is everyone.
fn everyone(cx: Context) -> Result<ReplicaGroups> {
    let (size, replicas) = (cx.size(1)?, cx.trace()?.replicas);
    if size != replicas {
        bail!("its group has {size} members, but the cluster has {replicas} replicas; use XlaAllReduce for subgroups");
    }
    Ok(vec![(0..replicas).collect()])
}

/// Applies a collective to input 0.
fn exchange<'a>(cx: Context<'a>, kind: CollectiveKind, groups: ReplicaGroups, dims: &[usize]) -> Result<Val<'a>> {
    let collective = Collective { kind, groups, channel_id: None, use_global_device_ids: false };
    // Shape inference does not know how many replicas there are.
    if let replicas @ 1.. = cx.trace()?.replicas {
        collective.core_groups(replicas, 1)?;
    }
    let x = cx.input(0);
    Ok(cx.builder.op_as(Op::Collective(Box::new(collective)), &[x], &Shape::array(x.dtype(), dims)))
}

/// Reduces by TensorFlow's name for the operation.
fn reduce<'a>(
    cx: Context<'a>,
    name: &str,
    groups: ReplicaGroups,
    dims: &[usize],
    kind: impl FnOnce(tpusim_hlo::ComputationId) -> CollectiveKind,
) -> Result<Val<'a>> {
    let op = match name {
        "Add" | "Mean" => BinaryOp::Add,
        "Mul" => BinaryOp::Multiply,
        "Max" => BinaryOp::Maximum,
        "Min" => BinaryOp::Minimum,
        _ => bail!("the reduction must be Add, Mean, Mul, Max or Min, not `{name}`"),
    };
    let members = groups[0].len();
    let reduced = exchange(cx, kind(cx.builder.reducer(op, cx.input(0).dtype())?), groups, dims)?;
    Ok(if name == "Mean" { reduced / members } else { reduced })
}

fn all_reduce<'a>(cx: Context<'a>, name: &str, groups: ReplicaGroups) -> Result<Val<'a>> {
    reduce(cx, name, groups, &cx.input(0).dims()?, |reducer| CollectiveKind::AllReduce { reducer })
}

fn collective_reduce(cx: Context) -> Result<Val> {
    let reduced = all_reduce(cx, cx.attr("merge_op")?, everyone(cx)?)?;
    Ok(if cx.attr::<&str>("final_op")? == "Div" { reduced / cx.size(1)? } else { reduced })
}

fn reduce_scatter(cx: Context) -> Result<Val> {
    let (groups, mut dims) = (groups(cx)?, cx.input(0).dims()?);
    let dimension = cx.axis(2, dims.len())?;
    dims[dimension] = share(dims[dimension], groups[0].len())?;
    reduce(cx, cx.attr("reduce_op")?, groups, &dims, |reducer| CollectiveKind::ReduceScatter { dimension, reducer })
}

fn permute(cx: Context) -> Result<Val> {
    let pairs = cx.sizes(1)?.chunks(2).map(<[usize]>::to_vec).collect();
    exchange(cx, CollectiveKind::Permute, pairs, &cx.input(0).dims()?)
}

/// HLO's all-to-all leaves the pieces along the dimension that it split. They are moved to the one to be joined.
fn all_to_all(cx: Context) -> Result<Val> {
    let (x, groups, count) = (cx.input(0), groups(cx)?, cx.attr::<usize>("split_count")?);
    if count != groups[0].len() {
        bail!("split_count is {count}, but a group has {} replicas", groups[0].len());
    }
    let (split, join) = (x.axis(cx.attr("split_dimension")?)?, x.axis(cx.attr("concat_dimension")?)?);
    let mut dims = x.dims()?;
    let dealt = exchange(cx, CollectiveKind::AllToAll { dimension: Some(split) }, groups, &dims)?;

    dims[split] = share(dims[split], count)?;
    let mut pieces = dims.clone();
    pieces.insert(split, count);
    let mut order: Dims = (0..pieces.len()).filter(|&axis| axis != split).collect();
    order.insert(join, split);
    dims[join] *= count;
    Ok(dealt.reshape(&pieces).transpose(&order).reshape(&dims))
}

fn share(size: usize, members: usize) -> Result<usize> {
    if !size.is_multiple_of(members) {
        bail!("a dimension of size {size} cannot be shared among {members} replicas");
    }
    Ok(size / members)
}
