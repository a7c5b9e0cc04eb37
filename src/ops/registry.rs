//! The table of all ops: how each is defined, and what must be known about it before it runs.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tpusim_tensor::spec::BinaryOp;

use super::bounds::{self, Bounds};
use super::host_only;
use super::{Context, HostCall, Item, Val, Values, numeric};
use crate::Result;
use crate::graph::Node;

/// Each family's heading in the manual, and its ops.
pub(super) const FAMILIES: &[(&str, &[OpDef])] = &[
    ("Constants and identities", super::plumbing::OPS),
    ("Control flow, calls and transfers", super::structure::OPS),
    ("Collectives", super::collectives::OPS),
    ("Variables", super::variables::OPS),
    ("Lists", super::lists::LIST_OPS),
    ("TensorArrays and stacks", super::lists::ARRAY_OPS),
    ("Optionals", super::lists::OPTIONAL_OPS),
    ("Math of one operand, and casts", numeric::unary::OPS),
    ("Math of several operands", numeric::binary::OPS),
    ("Special functions", numeric::special::OPS),
    ("Reductions and scans", numeric::reductions::OPS),
    ("Sorting and searching", numeric::sorting::OPS),
    ("Matrix products", numeric::products::OPS),
    ("Linear algebra and Fourier transforms", numeric::linear_algebra::OPS),
    ("Tridiagonal systems", numeric::tridiagonal::OPS),
    ("Diagonals", numeric::diagonals::OPS),
    ("Shapes and fills", numeric::shapes::OPS),
    ("Slices", numeric::slices::OPS),
    ("Joining and padding", numeric::joins::OPS),
    ("Block rearrangements", numeric::blocks::OPS),
    ("Shards", numeric::shards::OPS),
    ("Arguments and results in pieces", super::partitioned::OPS),
    ("Gathers and scatters", numeric::gathers::OPS),
    ("Segments and histograms", numeric::segments::OPS),
    ("Activations and losses", numeric::activations::OPS),
    ("Convolutions", numeric::convolutions::OPS),
    ("Pooling", numeric::pooling::OPS),
    ("Normalization", numeric::normalization::OPS),
    ("Fake quantization", numeric::quantization::OPS),
    ("Quantized types", numeric::quantized::OPS),
    ("Resizing", numeric::resizing::OPS),
    ("Images", numeric::images::OPS),
    ("Random numbers", numeric::random::OPS),
    ("Gamma and Poisson numbers", numeric::rejection::OPS),
    ("Optimizers", numeric::optimizers::OPS),
    ("Fused products", numeric::fused::OPS),
    ("XLA's own operations", numeric::xla::OPS),
    ("StableHLO modules", super::call_module::OPS),
    ("Printing and assertions", host_only::printing::OPS),
    ("Strings", host_only::strings::OPS),
    ("Words and characters", host_only::tokens::OPS),
    ("Encodings", host_only::encodings::OPS),
    ("Image and sound files", host_only::media::OPS),
    ("Regular expressions", host_only::patterns::OPS),
    ("Hashing and crossing", host_only::hashing::OPS),
    ("Lookup tables", host_only::tables::OPS),
    ("Selection by value", numeric::selection::OPS),
    ("Non-maximum suppression", host_only::boxes::OPS),
    ("Sparse tensors", host_only::sparse::OPS),
    ("Sparse tensors with dense ones", numeric::sparse::OPS),
    ("Sets and sequences", host_only::sequences::OPS),
    ("Ragged tensors", host_only::ragged::OPS),
    ("Example records", host_only::examples::OPS),
    ("Summaries", host_only::summaries::OPS),
    ("Files and checkpoints", host_only::files::OPS),
    ("Python functions, through the Python package", host_only::python::OPS),
];

type One = for<'a> fn(Context<'a>) -> Result<Val<'a>>;
type Many = for<'a> fn(Context<'a>) -> Result<Vec<Val<'a>>>;
type NoOutput = for<'a> fn(Context<'a>) -> Result<()>;
type General = fn(Context) -> Result<Vec<Item>>;
pub(super) type HostKernel = fn(&mut HostCall) -> Result<Values>;

#[derive(Clone, Copy)]
pub(super) enum Implementation {
    One(One),
    Many(Many),
    NoOutput(NoOutput),
    General(General),
}

/// Some of a node's inputs.
#[derive(Clone, Copy)]
enum InputSet {
    /// Negative positions count from the end.
    Listed(&'static [isize]),
    Where(fn(&Node, usize) -> bool),
}

impl InputSet {
    fn contains(self, node: &Node, input: usize) -> bool {
        match self {
            InputSet::Listed(listed) => {
                listed.contains(&(input as isize)) || listed.contains(&(input as isize - node.inputs.len() as isize))
            }
            InputSet::Where(holds) => holds(node, input),
        }
    }
}

/// Where an op can run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Support {
    pub host: bool,
    pub device: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct OpDef {
    pub name: &'static str,
    pub support: Support,
    pub is_stateful: bool,
    pub is_random: bool,
    pub is_sized_by_data: bool,
    /// For a host-only op, its shape rule.
    pub(super) definition: Option<Implementation>,
    pub(super) kernel: Option<HostKernel>,
    for_variants: Option<General>,
    pub(super) is_product: bool,
    pub(super) is_picking: bool,
    /// The one primitive that its definition is, if so: the host then needs no builder for small tensors.
    pub(super) primitive: Option<BinaryOp>,
    /// The attributes that name functions on scalars, which the lowering builds into [`Context::computations`].
    pub applied: &'static [&'static str],
    references: InputSet,
    constant: InputSet,
    steering: InputSet,
    shape_only: InputSet,
    pub(super) bounds: Bounds,
    pub(super) result_shape: Option<usize>,
}

impl OpDef {
    const fn defined_by(name: &'static str, definition: Option<Implementation>) -> OpDef {
        OpDef {
            name,
            support: Support { host: true, device: true },
            is_stateful: false,
            is_random: false,
            is_sized_by_data: false,
            definition,
            kernel: None,
            for_variants: None,
            applied: &[],
            references: InputSet::Listed(&[]),
            is_product: false,
            is_picking: false,
            primitive: None,
            constant: InputSet::Listed(&[]),
            steering: InputSet::Listed(&[]),
            shape_only: InputSet::Listed(&[]),
            bounds: Bounds::None,
            result_shape: None,
        }
    }

    /// An op with one output.
    pub const fn new(name: &'static str, definition: One) -> OpDef {
        OpDef::defined_by(name, Some(Implementation::One(definition)))
    }

    /// An op with several outputs.
    pub const fn many(name: &'static str, definition: Many) -> OpDef {
        OpDef::defined_by(name, Some(Implementation::Many(definition)))
    }

    /// An op without outputs, which is there for what it does to variables.
    pub const fn effect(name: &'static str, definition: NoOutput) -> OpDef {
        OpDef::defined_by(name, Some(Implementation::NoOutput(definition))).stateful()
    }

    /// An op whose outputs may be lists, optionals or resources.
    pub const fn general(name: &'static str, definition: General) -> OpDef {
        OpDef::defined_by(name, Some(Implementation::General(definition)))
    }

    /// An op that the executor and the lowering see to themselves: control flow, calls and transfers.
    pub const fn structural(name: &'static str) -> OpDef {
        OpDef::defined_by(name, None)
    }

    /// A kernel for the host, where it holds the op's resource in another form than a device program does.
    pub const fn on_host(self, kernel: HostKernel) -> OpDef {
        OpDef { kernel: Some(kernel), ..self }
    }

    /// The definition for when the first input is a list or an optional.
    pub const fn for_variants(self, definition: General) -> OpDef {
        OpDef { for_variants: Some(definition), ..self }
    }

    /// For an op that would otherwise be host-only. If it has only a kernel, XLA compiles it to nothing.
    pub const fn on_device_too(self) -> OpDef {
        OpDef { support: Support { host: true, device: true }, ..self }
    }

    /// An op that no TPU has. One with outputs also needs [`shapes`](Self::shapes).
    pub const fn host(name: &'static str, kernel: HostKernel) -> OpDef {
        OpDef { kernel: Some(kernel), ..OpDef::defined_by(name, None).host_only() }
    }

    /// The shape rule of a host-only op, which gives an unknown value for each output.
    pub const fn shapes(self, rule: Many) -> OpDef {
        OpDef { definition: Some(Implementation::Many(rule)), ..self }
    }

    /// For an op that is defined with the builder, but that XLA does not compile.
    pub const fn host_only(self) -> OpDef {
        OpDef { support: Support { host: true, device: false }, ..self }
    }

    pub const fn device_only(self) -> OpDef {
        OpDef { support: Support { host: false, device: true }, ..self }
    }

    /// It reads or changes state, so it is never folded and runs in the engine's order.
    pub const fn stateful(self) -> OpDef {
        OpDef { is_stateful: true, ..self }
    }

    /// It calls [`Context::draw`].
    pub const fn random(self) -> OpDef {
        OpDef { is_random: true, ..self.stateful() }
    }

    /// A TensorFlow 1 op that takes these inputs as references to variables. If it is defined as an
    /// [`effect`](Self::effect), its output is its first input.
    pub const fn by_reference(self, inputs: &'static [isize]) -> OpDef {
        OpDef { references: InputSet::Listed(inputs), ..self.stateful().host_only() }
    }

    /// It applies the functions that these attributes name. Only a cluster's lowering has the library at hand.
    pub const fn applying(self, applied: &'static [&'static str]) -> OpDef {
        OpDef { applied, ..self.device_only() }
    }

    pub const fn primitive(self, op: BinaryOp) -> OpDef {
        OpDef { primitive: Some(op), ..self }
    }

    /// It multiplies matrices or convolves, so its cost is not linear in its inputs.
    pub const fn product(self) -> OpDef {
        OpDef { is_product: true, ..self }
    }

    /// It reads of its first input only the elements that it gives.
    pub const fn picking(self) -> OpDef {
        OpDef { is_picking: true, ..self }
    }

    /// The inputs whose values decide a shape. Negative positions count from the end.
    pub const fn constant(self, inputs: &'static [isize]) -> OpDef {
        OpDef { constant: InputSet::Listed(inputs), ..self }
    }

    pub const fn constant_where(self, holds: fn(&Node, usize) -> bool) -> OpDef {
        OpDef { constant: InputSet::Where(holds), ..self }
    }

    /// The inputs whose values the host needs even when it only times the op: they decide the size of a result, or
    /// which element of a list is meant.
    pub const fn steered_by(self, inputs: &'static [isize]) -> OpDef {
        OpDef { steering: InputSet::Listed(inputs), ..self }
    }

    /// The size of an output depends on the inputs' values, so all of them steer.
    pub const fn sized_by_data(self) -> OpDef {
        OpDef { is_sized_by_data: true, ..self.steered_where(|_, _| true) }
    }

    pub const fn steered_where(self, holds: fn(&Node, usize) -> bool) -> OpDef {
        OpDef { steering: InputSet::Where(holds), ..self }
    }

    /// The inputs of which only the shape is read.
    pub const fn shape_only(self, inputs: &'static [isize]) -> OpDef {
        OpDef { shape_only: InputSet::Listed(inputs), ..self }
    }

    pub const fn shape_only_where(self, holds: fn(&Node, usize) -> bool) -> OpDef {
        OpDef { shape_only: InputSet::Where(holds), ..self }
    }

    /// Any dimension of its inputs may be bounded: the definition takes no dimension's bound for its length.
    pub const fn bounded(self) -> OpDef {
        OpDef { bounds: Bounds::All, ..self }
    }

    pub const fn all_bounded<const N: usize>(mut ops: [OpDef; N]) -> [OpDef; N] {
        let mut index = 0;
        while index < N {
            ops[index] = ops[index].bounded();
            index += 1;
        }
        ops
    }

    /// As [`bounded`](Self::bounded), for the first dimension alone.
    pub const fn bounded_batch(self) -> OpDef {
        OpDef { bounds: Bounds::Batch, ..self }
    }

    /// It treats each entry of its first input's first dimension by itself, if `rank` more dimensions follow that one. So
    /// that dimension may be bounded, whatever the definition makes of it.
    pub const fn by_example(self, rank: usize) -> OpDef {
        OpDef { bounds: Bounds::Examples(rank), ..self }
    }

    /// This input is the shape of the first result. If it is bounded, the definition is given its bounds, and the
    /// result is then given its sizes.
    pub const fn shaped_by(self, input: usize) -> OpDef {
        OpDef { result_shape: Some(input), ..self }
    }

    pub fn needs_value(&self, node: &Node, input: usize) -> bool {
        self.constant.contains(node, input)
    }

    pub fn takes_reference(&self, node: &Node, input: usize) -> bool {
        self.references.contains(node, input)
    }

    pub fn is_structural(&self) -> bool {
        self.definition.is_none() && self.kernel.is_none()
    }

    /// Whether it may change a variable: such an op has no output, unless it works by reference.
    pub fn is_update(&self) -> bool {
        matches!(self.definition, Some(Implementation::NoOutput(_)))
    }

    pub(super) fn definition_for(&self, cx: Context) -> Option<Implementation> {
        match (self.for_variants, cx.items.first()) {
            (Some(definition), Some(first @ (Item::Group(..) | Item::HostList(_)))) if !first.is_bounded() => {
                Some(Implementation::General(definition))
            }
            _ => self.definition,
        }
    }

    /// Applies the definition, or for a host-only op the shape rule.
    pub fn build(&self, cx: Context) -> Result<Vec<Item>> {
        if cx.on_device() { bounds::build(self, cx) } else { self.apply(cx) }
    }

    pub(super) fn apply(&self, cx: Context) -> Result<Vec<Item>> {
        let outputs = match self.definition_for(cx) {
            Some(Implementation::One(definition)) => definition(cx).map(|output| vec![output.into()]),
            Some(Implementation::Many(definition)) => {
                definition(cx).map(|all| all.into_iter().map(Item::from).collect())
            }
            Some(Implementation::NoOutput(definition)) => definition(cx).map(|()| Vec::new()),
            Some(Implementation::General(definition)) => definition(cx),
            None => Ok(Vec::new()),
        };
        cx.builder.take_status().and(outputs)
    }
}

pub(crate) fn all() -> impl Iterator<Item = &'static OpDef> {
    FAMILIES.iter().flat_map(|(_, ops)| *ops)
}

pub(crate) fn find(op: &str) -> Option<&'static OpDef> {
    static BY_NAME: LazyLock<FxHashMap<&str, &OpDef>> = LazyLock::new(|| all().map(|op| (op.name, op)).collect());
    BY_NAME.get(op).copied()
}

pub(crate) fn support(op: &str) -> Support {
    find(op).map_or_else(Support::default, |op| op.support)
}

/// Whether the host needs the value of an input even when it only times the node.
pub(crate) fn steers(node: &Node, input: usize) -> bool {
    find(&node.op).is_some_and(|op| op.needs_value(node, input) || op.steering.contains(node, input))
}

/// Whether the node's results depend on more of an input than its shape.
pub(crate) fn reads_value(node: &Node, input: usize) -> bool {
    find(&node.op).is_none_or(|op| !op.shape_only.contains(node, input))
}
