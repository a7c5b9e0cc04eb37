//! The containers of the IR: flat tables indexed by typed ids.

use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap, entity_impl};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::{Labels, Op, Shape};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ComputationId(u32);
entity_impl!(ComputationId, "computation");

/// An instruction's place within its computation.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InstrId(u32);
entity_impl!(InstrId, "instruction");

/// A whole device program. Callees come before their callers, so no call is recursive.
#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    pub name: SmolStr,
    pub computations: PrimaryMap<ComputationId, Computation>,
    pub entry: ComputationId,
    pub replica_count: usize,
    pub num_partitions: usize,
    /// The device of each core, if the program says. Otherwise core `c` runs on device `c`. Text has none.
    pub devices: Vec<usize>,
    /// The slice that it is meant for, if it says: the chips along each axis, and the devices of each.
    pub topology: Option<([usize; 3], usize)>,
    /// The compiler has been over it: its order, fusions and layouts are final.
    pub is_scheduled: bool,
    pub donations: Vec<Donation>,
    /// Text has none.
    pub labels: Labels,
    /// The header's other attributes, as written.
    pub other_attributes: Vec<(SmolStr, String)>,
}

/// An array of an argument whose buffer the caller gives up. Arrays are numbered as [`Shape::arrays`] lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Donation {
    pub parameter: usize,
    pub leaf: usize,
    /// The array of the result that takes the buffer. A `buffer_donor` leaves that choice to the compiler.
    pub result: Option<usize>,
    /// `must-alias`: a launch that does not give the buffer up fails.
    pub is_required: bool,
}

impl Module {
    /// Whatever the limit on cores is raised to.
    pub const MAX_CORES: usize = crate::mesh::MAX_CORES;

    /// A module for one core, whose header says nothing more.
    pub fn new(name: &str, computations: PrimaryMap<ComputationId, Computation>, entry: ComputationId) -> Module {
        Module {
            name: name.into(),
            computations,
            entry,
            replica_count: 1,
            num_partitions: 1,
            devices: Vec::new(),
            topology: None,
            is_scheduled: false,
            donations: Vec::new(),
            labels: Labels::default(),
            other_attributes: Vec::new(),
        }
    }

    pub fn entry(&self) -> &Computation {
        &self.computations[self.entry]
    }

    /// The number of cores that run the program: core `c` is replica `c / num_partitions`.
    pub fn cores(&self) -> usize {
        self.replica_count * self.num_partitions
    }

    /// Whether `core` makes a transfer that is pinned to `device`. On the others a send does nothing, and a receive gives
    /// zeros. Without partitions, `device` picks among the cores of each replica.
    pub fn makes_transfer(&self, core: usize, device: Option<usize>) -> bool {
        self.num_partitions == 1 || device.is_none_or(|device| device == core % self.num_partitions)
    }

    /// The entry, and all that it calls in any way.
    pub fn reachable_computations(&self) -> EntitySet<ComputationId> {
        let mut reached = EntitySet::new();
        reached.insert(self.entry);
        for (id, computation) in self.computations.iter().rev() {
            if reached.contains(id) {
                reached.extend(computation.instructions.values().flat_map(|instruction| instruction.op.callees()));
            }
        }
        reached
    }

    /// How many levels of computations lie below the entry.
    pub fn call_depth(&self) -> usize {
        let mut depths = SecondaryMap::<ComputationId, usize>::new();
        for (id, computation) in &self.computations {
            let callees = computation.instructions.values().flat_map(|instruction| instruction.op.callees());
            depths[id] = callees.map(|callee| depths[callee] + 1).max().unwrap_or(0);
        }
        depths[self.entry]
    }

    pub fn reachable_instructions(&self) -> impl Iterator<Item = &Instruction> {
        let reached = self.reachable_computations();
        let computations = self.computations.iter().filter(move |&(id, _)| reached.contains(id));
        computations.flat_map(|(_, computation)| computation.instructions.values())
    }

    /// The computations that do more than give a result.
    pub fn effectful_computations(&self) -> EntitySet<ComputationId> {
        let mut effectful = EntitySet::new();
        for (id, computation) in &self.computations {
            if computation.instructions.values().any(|instruction| instruction.op.has_effect(&effectful)) {
                effectful.insert(id);
            }
        }
        effectful
    }
}

/// A function. Operands and control predecessors come before their users.
#[derive(Clone, Debug, PartialEq)]
pub struct Computation {
    pub name: SmolStr,
    pub instructions: PrimaryMap<InstrId, Instruction>,
    /// By parameter number.
    pub parameters: Vec<InstrId>,
    pub root: InstrId,
}

impl Computation {
    pub fn parameter_shapes(&self) -> impl Iterator<Item = &Shape> {
        self.parameters.iter().map(|&parameter| &self[parameter].shape)
    }

    pub fn result_shape(&self) -> &Shape {
        &self[self.root].shape
    }

    /// Keeps the instructions of `order`, numbered in that order. Panics unless each comes after its inputs, and the
    /// parameters and the root are among them.
    pub fn reorder(&mut self, order: &[InstrId]) {
        let mut old: PrimaryMap<InstrId, Option<Instruction>> =
            std::mem::take(&mut self.instructions).into_iter().map(|(_, instruction)| Some(instruction)).collect();
        let mut new_ids: SecondaryMap<InstrId, Option<InstrId>> = SecondaryMap::with_capacity(old.len());
        for &id in order {
            let mut instruction = old[id].take().expect("an instruction is listed once");
            instruction.inputs_mut().for_each(|input| *input = new_ids[*input].expect("inputs come first"));
            new_ids[id] = Some(self.instructions.push(instruction));
        }
        for id in self.parameters.iter_mut().chain([&mut self.root]) {
            *id = new_ids[*id].expect("the parameters and the root stay");
        }
    }

    /// `(f32[], f32[]) -> pred[]`.
    pub fn signature(&self) -> String {
        format!("{} -> {}", Shape::Tuple(self.parameter_shapes().cloned().collect()), self.result_shape())
    }
}

impl std::ops::Index<InstrId> for Computation {
    type Output = Instruction;

    fn index(&self, id: InstrId) -> &Instruction {
        &self.instructions[id]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub name: SmolStr,
    pub op: Op,
    pub operands: SmallVec<[InstrId; 4]>,
    pub shape: Shape,
    pub control_predecessors: Vec<InstrId>,
    pub metadata: Metadata,
    /// For a `while`: its trips, where the user has given them in place of the values that steer it. Text has none.
    pub given_trips: Option<u64>,
    /// The attributes that the op doesn't hold, as written. [`check_runnable`](crate::check_runnable) judges them.
    pub other_attributes: Vec<(SmolStr, String)>,
}

impl Instruction {
    pub fn new(name: impl Into<SmolStr>, op: Op, operands: &[InstrId], shape: Shape) -> Instruction {
        Instruction {
            name: name.into(),
            op,
            operands: SmallVec::from_slice(operands),
            shape,
            control_predecessors: Vec::new(),
            metadata: Metadata::default(),
            given_trips: None,
            other_attributes: Vec::new(),
        }
    }

    /// All that must come before it: the operands, then the control predecessors.
    pub fn inputs(&self) -> impl Iterator<Item = InstrId> {
        self.operands.iter().chain(&self.control_predecessors).copied()
    }

    pub fn inputs_mut(&mut self) -> impl Iterator<Item = &mut InstrId> {
        self.operands.iter_mut().chain(&mut self.control_predecessors)
    }

    /// An attribute that the op doesn't hold, as written.
    pub fn other_attribute(&self, name: &str) -> Option<&str> {
        self.other_attributes.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    /// What a `get-dimension-size` gives, if its operand's shape says so without its value.
    pub(crate) fn static_size(&self, within: &Computation) -> Option<usize> {
        let Op::GetDimensionSize { dimension } = self.op else { return None };
        let array = within[self.operands[0]].shape.as_array()?;
        (!array.is_bound(dimension)).then(|| array.dims[dimension])
    }

    /// The instruction as messages name it: `` `dot.3` (dot, from jit(f)/matmul at model.py:12) ``.
    pub fn describe(&self) -> String {
        let origin = self.metadata.phrase();
        format!("`{}` ({}{}{origin})", self.name, self.op.opcode(), if origin.is_empty() { "" } else { ", " })
    }
}

/// Where an instruction came from in the user's program. Empty where unknown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    /// The user's TensorFlow node, or JAX's path to the primitive.
    pub op_name: SmolStr,
    pub source_file: SmolStr,
    pub source_line: u32,
}

impl Metadata {
    /// `from jit(f)/matmul at model.py:12`, or as much of that as is known.
    pub fn phrase(&self) -> String {
        let Metadata { op_name, source_file, source_line } = self;
        match (op_name.is_empty(), source_file.is_empty()) {
            (true, true) => String::new(),
            (false, true) => format!("from {op_name}"),
            (true, false) => format!("at {source_file}:{source_line}"),
            (false, false) => format!("from {op_name} at {source_file}:{source_line}"),
        }
    }
}
