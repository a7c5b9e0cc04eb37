//! Makes machine code, and runs it. This is the crate's only `unsafe`.

use std::cell::RefCell;
use std::sync::Mutex;

use cranelift_codegen::ir::{AbiParam, InstBuilder, types};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::Module;
use smallvec::SmallVec;
use tpusim_tensor::{DType, Tensor};

use crate::Emitter;
use crate::buffer::Buffers;
use crate::calls::{Call, Callees, Exchange};

/// What the code takes one of its tensors to be.
pub(crate) struct Demand {
    pub dtype: DType,
    pub len: usize,
    pub is_written: bool,
}

thread_local! {
    static EXCHANGE: RefCell<Box<Exchange>> = RefCell::new(bytemuck::zeroed_box());
}

type Function = unsafe extern "C" fn(*mut *const u8, &mut Exchange, &Callees<'_>, u64) -> u64;

pub struct Code {
    function: Function,
    demands: Vec<Demand>,
    twins: Vec<[usize; 2]>,
    calls: Vec<Call>,
    _pages: Pages,
}

/// Holds the function. The lock only makes it shareable.
struct Pages(Mutex<Option<JITModule>>);

impl Code {
    /// Compiles what `write` emits. `None` if that gives up, if Cranelift has no back end for this CPU, or if the system
    /// grants no executable memory.
    pub fn compile<R>(write: impl FnOnce(&mut Emitter<'_>) -> Option<R>) -> Option<(Code, R)> {
        let mut pages = Pages(Mutex::new(Some(new_module()?)));
        let module = pages.0.get_mut().ok()?.as_mut()?;
        let (mut context, mut variables) = (module.make_context(), FunctionBuilderContext::new());
        context.func.signature.params.extend([AbiParam::new(types::I64); 4]);
        context.func.signature.returns.push(AbiParam::new(types::I64));
        let mut builder = FunctionBuilder::new(&mut context.func, &mut variables);
        let entry = builder.create_block();
        builder.append_block_params_for_function_params(entry);
        builder.switch_to_block(entry);
        let [addresses, exchange, callees, most_trips] = *builder.block_params(entry).as_array()?;
        let (trips, way_out, log, buffers, calls) = Default::default();
        let mut emitter =
            Emitter { builder, addresses, exchange, callees, most_trips, trips, way_out, log, buffers, calls };
        let written = write(&mut emitter)?;

        let Emitter { mut builder, trips, buffers, calls, .. } = emitter;
        let Buffers { demands, twins, .. } = buffers;
        if calls.iter().flat_map(Call::tensors).any(|tensor| demands[tensor].is_written) {
            return None;
        }
        builder.ins().return_(&[trips.unwrap_or(most_trips)]);
        builder.seal_all_blocks();
        builder.finalize(module.target_config());
        let id = module.declare_anonymous_function(&context.func.signature).ok()?;
        let defined = module.define_function(id, &mut context);
        debug_assert!(defined.is_ok(), "{defined:?}");
        defined.ok()?;
        module.finalize_definitions().ok()?;
        // SAFETY: the function was declared with these four 64-bit parameters and this result, in the platform's convention.
        #[expect(unsafe_code, reason = "only a cast makes machine code a function")]
        let function = unsafe { std::mem::transmute::<*const u8, Function>(module.get_finalized_function(id)) };
        Some((Code { function, demands, twins, calls, _pages: pages }, written))
    }

    /// Runs the code on `tensors`, and gives the trips that its loop took. Those that it writes are copied first if
    /// they are shared. Panics unless each is as [`Emitter::tensor`] declared it.
    pub fn run(&self, tensors: &mut [Tensor], most_trips: u64) -> u64 {
        assert_eq!(tensors.len(), self.demands.len());
        let mut addresses = SmallVec::<[*const u8; 16]>::new();
        let mut callees = Callees { calls: &self.calls, tensors: SmallVec::new() };
        for (tensor, demand) in tensors.iter_mut().zip(&self.demands) {
            assert!(tensor.dtype() == demand.dtype && tensor.len() == demand.len);
            addresses.push(if demand.is_written { tensor.bytes_mut().as_mut_ptr() } else { tensor.bytes().as_ptr() });
            callees.tensors.push(if demand.is_written { &[] } else { tensor.bytes() });
        }
        // SAFETY: each load and store was checked against the lengths that are asserted above, and only tensors that
        // own their data are written. Twins are alike in both. The code lives as long as `self`, and hands the kernels
        // its two references.
        #[expect(unsafe_code, reason = "the compiler can't check machine code")]
        let trips = EXCHANGE.with_borrow_mut(|exchange| unsafe {
            (self.function)(addresses.as_mut_ptr(), exchange, &callees, most_trips)
        });
        drop(callees);
        for &[first, second] in &self.twins {
            if addresses[first] != tensors[first].bytes().as_ptr() {
                tensors.swap(first, second);
            }
        }
        trips
    }
}

fn new_module() -> Option<JITModule> {
    let mut flags = settings::builder();
    let verifies = if cfg!(debug_assertions) { "true" } else { "false" };
    let probes = [("enable_probestack", "true"), ("probestack_strategy", "inline")];
    for (name, value) in [("opt_level", "speed"), ("enable_verifier", verifies)].into_iter().chain(probes) {
        flags.set(name, value).ok()?;
    }
    let isa = cranelift_native::builder().ok()?.finish(settings::Flags::new(flags)).ok()?;
    let is_usual = isa.pointer_type() == types::I64 && cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
    is_usual.then(|| JITModule::new(JITBuilder::with_isa(isa, cranelift_module::default_libcall_names())))
}

impl Drop for Pages {
    fn drop(&mut self) {
        if let Some(module) = self.0.get_mut().ok().and_then(Option::take) {
            // SAFETY: the only pointer to the function is in the `Code` that is being dropped.
            #[expect(unsafe_code, reason = "the module leaks its pages otherwise")]
            unsafe {
                module.free_memory()
            };
        }
    }
}
