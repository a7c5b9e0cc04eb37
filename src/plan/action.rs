//! What the executor does for a node.

use tpusim_hlo::Module;
use tpusim_machine::{ChannelName, Direction, Scope};
use tpusim_tensor::{DType, Setting, Tensor, setting};

use super::PlanId;
use crate::error::bail;
use crate::format::tpu::Topology;
use crate::graph::transfer::{End, Side};
use crate::graph::{CallKind, FunctionRef, Library, Name, Node, PartialShape, marks};
use crate::lower::Spread;
use crate::ops::{Kernel, Value};
use crate::{Bridge, Result};

pub(crate) enum Action {
    Kernel(Kernel),
    /// Yields this, at no cost.
    Constant(Value),
    /// As `Constant`, for a few values that repeat over a large shape. It is made only if its values are needed.
    LargeConstant,
    /// Hands a loop's predicate on, or stands in for it where the trips are given.
    LoopCond,
    /// Hands its inputs on, at no cost.
    Forward {
        keeps_references: bool,
    },
    Switch {
        keeps_references: bool,
    },
    Merge {
        keeps_references: bool,
    },
    /// Runs even after a branch that was not taken.
    ControlTrigger,
    Call(CallKind, Vec<PlanId>),
    /// A Switch/Merge loop. Its plan takes the values that enter and then those carried over from the trip before, and
    /// yields those that exit and then those carried on.
    Loop {
        plan: PlanId,
        exits: usize,
        /// By value that enters: whether every trip gets it.
        constants: Vec<bool>,
    },
    Transfer(Box<Transfer>),
    Compile(Box<PlannedCluster>),
    Execute {
        replica: usize,
        logical_core: usize,
        read_only: Vec<usize>,
    },
    /// The plans' foreign ops run it.
    Foreign,
}

/// The host's end of some channels.
pub(crate) struct Transfer {
    pub direction: Direction,
    /// None for an infeed or outfeed.
    pub key: Option<Name>,
    pub types: Vec<DType>,
    /// What a feed op states of its values' shapes.
    pub shapes: Vec<PartialShape>,
    /// None where the last input names it.
    pub core: Option<usize>,
}

pub(crate) struct PlannedCluster {
    pub name: Name,
    pub function: FunctionRef,
    pub cores_per_replica: usize,
    /// Replica by replica.
    pub cores: Vec<usize>,
    /// Where they lie, if the model says.
    pub topology: Option<Topology>,
    pub bridge: Bridge,
}

impl Action {
    /// For any node that runs no function.
    pub(super) fn of(node: &Node) -> Result<Action> {
        let keeps_references = node.op.starts_with("Ref");
        let constant = |tensor: Tensor| Action::Constant(tensor.into());
        Ok(match node.op.strip_prefix("Ref").unwrap_or(&node.op) {
            "Identity"
            | "IdentityN"
            | "StopGradient"
            | "PlaceholderWithDefault"
            | "Enter"
            | "Exit"
            | "NextIteration"
            | "NoOp"
            | "ShutdownDistributedTPU" => Action::Forward { keeps_references },
            "Switch" => Action::Switch { keeps_references },
            "Merge" => Action::Merge { keeps_references },
            "ControlTrigger" => Action::ControlTrigger,
            "LoopCond" => Action::LoopCond,
            "Const" if node.large_constant().is_some() => Action::LargeConstant,
            "Const" => Action::Constant(Kernel::prepare(node)?.run(node, &mut [], None)?.pop().unwrap_or_default()),
            "TPUCompileSucceededAssert" => Action::Constant(Value::Nothing),
            "ConfigureDistributedTPU" | "TPUCompilationResult" => constant(Tensor::zeros(DType::String, &[])),
            "TPUOrdinalSelector" => constant(Tensor::zeros(DType::S32, &[1])),
            "Placeholder" | "PlaceholderV2" => {
                bail!("the input {node} is not fed; add `{}`", Setting::Feed.at(setting::Value::Entry(node.name())))
            }
            "TPUCompile" => Action::Compile(Box::new(PlannedCluster::of(node).map_err(|error| error.within(node))?)),
            "TPUExecute" => Action::execute(node).map_err(|error| error.within(node))?,
            _ => match Transfer::of(node).map_err(|error| error.within(node))? {
                Some(transfer) => Action::Transfer(Box::new(transfer)),
                None => Action::Kernel(Kernel::prepare(node)?),
            },
        })
    }

    fn execute(node: &Node) -> Result<Action> {
        Ok(Action::Execute {
            replica: node.attrs.get(marks::REPLICA)?,
            logical_core: node.attrs.get(marks::LOGICAL_CORE)?,
            read_only: node.attrs.optional(marks::READ_ONLY_ARGS)?.unwrap_or_default(),
        })
    }

    /// The plans that it may run.
    pub fn children(&self) -> &[PlanId] {
        match self {
            Action::Call(_, plans) => plans,
            Action::Loop { plan, .. } => std::slice::from_ref(plan),
            _ => &[],
        }
    }
}

impl PlannedCluster {
    pub(super) fn of(node: &Node) -> Result<PlannedCluster> {
        let Some(name) = node.mark(marks::COMPILED_CLUSTER).cloned() else {
            bail!(
                "TensorFlow's own compile nodes can't be run; save the graph as it is before its distributed rewrite"
            );
        };
        let (cores, cores_per_replica): (Vec<usize>, usize) =
            (node.attrs.get(marks::CORES)?, node.attrs.get("num_cores_per_replica")?);
        let distinct: rustc_hash::FxHashSet<usize> =
            cores.iter().map(|&core| checked_core(core as i64)).collect::<Result<_>>()?;
        if cores.is_empty() || distinct.len() < cores.len() || !cores.len().is_multiple_of(cores_per_replica) {
            bail!("`{}` should list {cores_per_replica} cores for each replica, all different", marks::CORES);
        }
        let function = node.attrs.get::<&FunctionRef>("function")?.clone();
        let topology = node.attrs.optional::<&[u8]>("topology")?.filter(|bytes| !bytes.is_empty());
        let topology = topology.map(Topology::decode).transpose()?;
        Ok(PlannedCluster { name, function, cores_per_replica, cores, topology, bridge: Bridge::recorded(node) })
    }

    /// Tells its module where the cores lie. Unless the work `is_divided`, a replica's first core stands for the others.
    pub fn place(&self, module: &mut Module, is_divided: bool) {
        let cores = self.cores.iter().copied().step_by(if is_divided { 1 } else { self.cores_per_replica });
        let placed = |topology: &Topology| {
            Some((cores.clone().map(|core| topology.device(core)).collect::<Option<_>>()?, topology.shape()))
        };
        (module.devices, module.topology) =
            self.topology.as_ref().and_then(placed).unwrap_or_else(|| (cores.clone().collect(), None));
    }

    /// The first node that gives work to a replica's other cores.
    pub fn spread(&self, library: &Library) -> Result<Option<Spread>> {
        if self.cores_per_replica > 1 { Spread::find(library, &self.function) } else { Ok(None) }
    }

    pub fn replicas(&self) -> usize {
        self.cores.len() / self.cores_per_replica
    }
}

impl Transfer {
    fn of(node: &Node) -> Result<Option<Transfer>> {
        let Some(end) = End::of(node).pop().filter(|end| end.side == Side::Host) else { return Ok(None) };
        Ok(Some(Transfer {
            direction: end.direction,
            key: (!end.is_feed).then(|| end.key.clone()),
            types: end.dtypes()?,
            shapes: end.shapes().into_iter().cloned().collect(),
            core: end.ordinal()?.map(checked_core).transpose()?,
        }))
    }

    /// The channel of each message that it sends or awaits.
    pub fn channels(&self, scope: Scope, core: usize) -> impl Iterator<Item = ChannelName> {
        (0..self.types.len()).map(move |index| match &self.key {
            Some(key) => ChannelName { scope, core, key: key.clone(), index, direction: self.direction },
            None => ChannelName::feed(core, self.direction),
        })
    }

    pub fn key(&self) -> Name {
        self.key.clone().unwrap_or_else(|| self.direction.feed_key().into())
    }
}

pub(crate) fn checked_core(ordinal: i64) -> Result<usize> {
    match usize::try_from(ordinal) {
        Ok(core) if core < Module::MAX_CORES => Ok(core),
        _ => bail!("there is no core {ordinal}: ordinals run from 0 to {}", Module::MAX_CORES - 1),
    }
}
