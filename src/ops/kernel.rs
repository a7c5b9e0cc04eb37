//! Running one op on the host.

use smallvec::{SmallVec, smallvec};
use tpusim_hlo::ArrayShape;
use tpusim_hlo::eval::Numerics;
use tpusim_tensor::spec::BinaryOp;
use tpusim_tensor::{DType, Tensor, elementwise};

use super::call_module::FunctionCompiler;
use super::registry::Implementation;
use super::{Builder, Context, Handle, HostState, Item, Mode, OpDef, Value, own_seeds};
use crate::error::bail;
use crate::graph::{FromAttr, Node, signature};
use crate::suggest::did_you_mean;
use crate::{Error, Result};

/// The outputs of an op.
pub(crate) type Values = SmallVec<[Value; 1]>;

/// What a string counts for in the traffic of a host op.
const BYTES_PER_STRING: usize = 32;
/// An input of this many elements costs too little to find out how much of it is read.
const READ_WHOLE_UP_TO: usize = 1024;

#[derive(Default)]
pub(crate) struct KernelWork {
    pub bytes: f64,
    pub flops: f64,
}

/// How a run wants an op computed. For the values that it does not want, shapes will do.
#[derive(Clone, Copy)]
pub(crate) struct KernelRequest<'a> {
    pub numerics: Numerics,
    /// Any output, or what the op writes to a resource.
    pub wants_values: bool,
    pub wants_output: &'a dyn Fn(usize) -> bool,
    pub compiler: Option<FunctionCompiler<'a>>,
}

impl KernelRequest<'_> {
    pub fn for_all(numerics: Numerics) -> Self {
        KernelRequest { numerics, wants_values: true, wants_output: &|_| true, compiler: None }
    }
}

/// An op that has been looked up, ready to run any number of times.
#[derive(Clone, Copy)]
pub(crate) struct Kernel(&'static OpDef);

impl Kernel {
    /// It hands any node to the run's caller.
    pub fn of_framework() -> Kernel {
        Kernel(&super::framework::OP)
    }

    pub fn is_of_framework(self) -> bool {
        std::ptr::eq(self.0, &super::framework::OP)
    }

    pub fn prepare(node: &Node) -> Result<Kernel> {
        match super::find(&node.op) {
            Some(op) if op.support.host && !op.is_structural() => Ok(Kernel(op)),
            Some(op) if op.support.host => bail!("{node} cannot run here"),
            Some(op) if !op.applied.is_empty() => bail!("{node} runs only in a compiled cluster, not op by op"),
            Some(_) => bail!("{node} runs only on a TPU, but is on the host; move it into the cluster"),
            None => Err(unsupported(node)),
        }
    }

    pub fn is_stateful(self) -> bool {
        self.0.is_stateful
    }

    pub fn is_random(self) -> bool {
        self.0.is_random
    }

    /// Runs the op, which may take its inputs. A stateful op needs `host`. Outputs that depend on a value of which only
    /// the shape is known are such values too.
    pub fn run(self, node: &Node, inputs: &mut [Value], host: Option<&mut HostState>) -> Result<Values> {
        self.run_with(KernelRequest::for_all(Numerics::Exact), node, inputs, host)
    }

    pub fn run_with(
        self,
        request: KernelRequest,
        node: &Node,
        inputs: &mut [Value],
        host: Option<&mut HostState>,
    ) -> Result<Values> {
        let primitive = self.0.primitive.filter(|_| !matches!(request.numerics, Numerics::Nudged(_)));
        if let Some(result) = primitive.and_then(|op| small_arithmetic(op, inputs)) {
            return Ok(Values::from_buf([Value::Tensor(result)]));
        }
        self.dispatch(request, node, inputs, host).map_err(|error| error.within(node).into_failure())
    }

    /// The bytes that the op reads and the arithmetic that it does, from its inputs' shapes alone.
    pub fn work(self, node: &Node, inputs: &[Value]) -> KernelWork {
        let mut work = KernelWork::default();
        for (input, value) in inputs.iter().enumerate() {
            let mut elements = value.dims().map_or(0, |dims| dims.iter().product());
            if input == 0 && self.0.is_picking && elements > READ_WHOLE_UP_TO {
                let picked = |builder: &Builder, outputs: &[Item]| outputs[0].tensor(builder)?.dims();
                elements = self.infer(node, inputs, picked).map_or(elements, |dims| dims.iter().product());
            }
            let each = value.dtype().map_or(0, |dtype| if dtype.size() == 0 { BYTES_PER_STRING } else { dtype.size() });
            work.bytes += elements as f64 * each as f64;
            work.flops = work.flops.max(elements as f64);
        }
        if self.0.is_product {
            let products = self.infer(node, inputs, |builder, _| Ok(builder.product_flops()));
            work.flops = work.flops.max(products.unwrap_or(0.0));
        }
        work
    }

    /// Builds the op on its inputs' shapes, for `read` to look at.
    fn infer<T>(self, node: &Node, inputs: &[Value], read: impl Fn(&Builder, &[Item]) -> Result<T>) -> Result<T> {
        let builder = Builder::new(Mode::Infer);
        let shape_of = |(input, value): (usize, &Value)| match value.array_shape() {
            Some(shape) if !self.0.needs_value(node, input) => Value::Shape(shape),
            _ => value.clone(),
        };
        let items = inputs.iter().enumerate().map(|input| Item::from_value(&builder, shape_of(input)));
        let items: SmallVec<[Item; 3]> = items.collect::<Result<_>>()?;
        read(&builder, &self.0.build(Context::new(&builder, node, &items))?)
    }

    fn dispatch(
        self,
        request: KernelRequest,
        node: &Node,
        inputs: &mut [Value],
        host: Option<&mut HostState>,
    ) -> Result<Values> {
        let op = self.0;
        for (position, input) in inputs.iter_mut().enumerate() {
            if matches!(input, Value::Ref(_)) && !op.takes_reference(node, position) {
                *input = std::mem::take(input).dereferenced()?;
            }
        }
        let lacks_values = || inputs.iter().any(|input| matches!(input, Value::Shape(_)));
        match (op.kernel, op.definition) {
            (Some(kernel), definition)
                if matches!(definition, Some(Implementation::General(_)))
                    || !lacks_values()
                    || self.is_of_framework() =>
            {
                kernel(&mut HostCall { node, inputs, request, host })
            }
            (_, Some(_)) => self.evaluate(request, node, inputs, host),
            // Printing, asserting and the like have nothing to go on.
            (_, None) => Ok(Values::new()),
        }
    }

    pub(super) fn evaluate(
        self,
        request: KernelRequest,
        node: &Node,
        inputs: &mut [Value],
        host: Option<&mut HostState>,
    ) -> Result<Values> {
        let builder = if request.wants_values { Builder::eager(request.numerics) } else { Builder::for_shapes() };
        let reference = inputs.first().filter(|first| matches!(first, Value::Ref(_))).cloned();
        let mut items = SmallVec::<[Item; 3]>::new();
        for input in inputs {
            items.push(Item::from_value(&builder, std::mem::take(input))?);
        }
        let stream = host.filter(|_| self.0.is_random).map(|host| {
            let replica = host.replica.unwrap_or(0);
            Item::Handle(match own_seeds(node) {
                Some([seed, _]) => host.streams.of_site(seed, &host.site, replica),
                None => host.stream(node.user_name(), replica),
            })
        });
        let cx =
            Context { stream: stream.as_ref(), compiler: request.compiler, ..Context::new(&builder, node, &items) };
        if let Some(Implementation::One(definition)) = self.0.definition_for(cx) {
            return Ok(smallvec![definition(cx)?.to_value()?]);
        }
        let outputs = self.0.build(cx)?;
        // An op that updates a variable by reference hands the reference on.
        outputs.iter().map(|output| output.to_value(&builder)).chain(reference.map(Ok)).collect()
    }
}

/// Counters and other small arithmetic fill a host loop, and a builder costs several times what they do.
fn small_arithmetic(op: BinaryOp, inputs: &[Value]) -> Option<Tensor> {
    let [Value::Tensor(x), Value::Tensor(y)] = inputs else { return None };
    elementwise::small_binary(op, x, y)
}

/// The error for a node whose op is not in the registry.
pub(crate) fn unsupported(node: &Node) -> Error {
    if signature::is_known(&node.op) {
        let is_input = node.op.starts_with("IteratorGetNext");
        let cure = if is_input { "; feed its outputs, or run the script with `tpusim exec`" } else { "" };
        return Error::invalid(format!("{node}: tpusim does not implement TensorFlow's op `{}`{cure}", node.op));
    }
    let hint = did_you_mean(&node.op, super::all().map(|op| op.name));
    Error::invalid(format!("{node}: `{}` is neither a TensorFlow op nor a function of the library{hint}", node.op))
}

/// What the kernel of a host-only op is given.
pub(crate) struct HostCall<'a> {
    pub node: &'a Node,
    pub inputs: &'a mut [Value],
    pub request: KernelRequest<'a>,
    host: Option<&'a mut HostState>,
}

impl<'a> HostCall<'a> {
    pub fn input(&self, input: usize) -> Result<&Value> {
        self.inputs.get(input).ok_or_else(|| Error::invalid(format!("input {input} is missing")))
    }

    /// Zeros, or only their shape if no value is wanted.
    pub fn zeros(&self, dtype: DType, dims: &[usize]) -> Result<Value> {
        if !self.request.wants_values {
            return Ok(Value::Shape(ArrayShape::new(dtype, dims)));
        }
        Tensor::checked_bytes(dtype, dims)?;
        Ok(Tensor::zeros(dtype, dims).into())
    }

    /// Takes an input, so that a sole owner can be updated in place.
    pub fn take(&mut self, input: usize) -> Result<Value> {
        self.input(input)?;
        Ok(std::mem::take(&mut self.inputs[input]))
    }

    pub fn tensor(&self, input: usize) -> Result<&Tensor> {
        self.input(input)?.tensor()
    }

    /// An input that is one integer.
    pub fn int(&self, input: usize) -> Result<i64> {
        let tensor = self.tensor(input)?;
        if !tensor.dtype().is_integer() || tensor.len() != 1 {
            bail!("input {input} should be one integer, not {}{:?}", tensor.dtype(), tensor.dims());
        }
        Ok(tensor.to_i64_vec()[0])
    }

    pub fn handle(&self, input: usize) -> Result<&Handle> {
        self.input(input)?.handle()
    }

    pub fn attr<T: FromAttr<'a>>(&self, name: &str) -> Result<T> {
        self.node.attrs.get(name)
    }

    /// Only an op that the registry lists as stateful has it.
    pub fn host(&mut self) -> Result<&mut HostState> {
        self.host.as_deref_mut().ok_or_else(|| Error::invalid("a stateful op was run without the host's state"))
    }

    pub fn named_resource(&mut self) -> Result<Handle> {
        let node = self.node;
        self.host()?.resource_of(node)
    }
}
