//! Finds what is valid HLO but can't be run here, before anything runs.

use rustc_hash::FxHashMap;
use tpusim_tensor::{Setting, Tensor};

use crate::annotations::marks::Mark;
use crate::annotations::sharding::{self, Divisions};
use crate::annotations::{self, why_untimed};
use crate::findings::Findings;
use crate::{CustomCall, Error, Instruction, Module, Op, Result};

const UNPARTITIONED: &str = "the module is not yet partitioned, and has the shapes of all cores together";
pub(crate) const PRINT_CONSTANTS: &str = "Take the text from `lowered.as_text(\"hlo\")`, or dump it with \
    `xla_dump_large_constants=true`";

/// Gives every reason why a verified module can't run, each with its cure. The few values that a run for times alone
/// computes are left to [`Steering`](crate::steering::Steering).
pub fn check_runnable(module: &Module, timing_only: bool) -> Result<()> {
    annotations::check_header(module)?;
    let (mut findings, mut channels) = (Findings::default(), Channels::default());
    let (divisions, mut is_unpartitioned) = (Divisions::of(module), false);
    for id in module.reachable_computations().iter() {
        let computation = &module.computations[id];
        for instruction in computation.instructions.values() {
            if awaits_partitioner(module, &divisions, instruction) {
                if !std::mem::replace(&mut is_unpartitioned, true) {
                    findings.add(computation, instruction, format_args!("{UNPARTITIONED}. {}", sharding::CURE));
                }
                continue;
            }
            let reason = why_unsupported(&instruction.op)
                .or_else(|| annotations::check_instruction(module, instruction).err().map(|error| error.message))
                .or_else(|| channels.why_taken(instruction))
                .or_else(|| (!timing_only).then(|| why_no_value(instruction)).flatten());
            if let Some(reason) = reason {
                findings.add(computation, instruction, reason);
            }
        }
    }
    findings.into_result()?;
    timing_only.then(|| why_untimed(module)).flatten().map_or(Ok(()), |reason| Err(crate::untimed(&reason)))
}

/// Whether the instruction shows that the module waits for the partitioner. A wish alone for where a value should
/// be leaves one core's values right, and costs the module only its times.
fn awaits_partitioner(module: &Module, divisions: &Divisions, instruction: &Instruction) -> bool {
    match Mark::of(instruction) {
        Some(Mark::Hint) if module.num_partitions == 1 => false,
        None | Some(Mark::Hint) => divisions.are_pending_at(instruction),
        Some(Mark::Border) => true,
    }
}

/// The first transfer on each `channel_id`.
#[derive(Default)]
struct Channels<'a>(FxHashMap<u64, (&'a Instruction, &'a str)>);

impl<'a> Channels<'a> {
    /// Copies of one transfer may share an id, and so may a send and the receive of its reply.
    fn why_taken(&mut self, instruction: &'a Instruction) -> Option<String> {
        let (Op::Send(transfer) | Op::Recv(transfer)) = &instruction.op else { return None };
        // 0 stands for none.
        let id = Some(transfer.channel_id).filter(|&id| id != 0)?;
        let (first, key) = *self.0.entry(id).or_insert((instruction, &transfer.name.whole));
        let carries_another = first.op.opcode() == instruction.op.opcode() && !first.shape.matches(&instruction.shape);
        (key != transfer.name.whole || carries_another).then(|| {
            let first = first.describe();
            format!("it differs from {first}, but both have `channel_id={id}`, which XLA refuses; give each its own")
        })
    }
}

fn why_unsupported(op: &Op) -> Option<String> {
    match op {
        Op::Send(transfer) | Op::Recv(transfer) if !transfer.is_host_transfer => Some(
            "a transfer between two cores is not supported; use `collective-permute`, or mark a transfer with the \
             host `is_host_transfer=true`"
                .into(),
        ),
        Op::CustomCall(call) if call.builtin().is_none() => Some(call.refusal().message),
        _ => None,
    }
}

impl CustomCall {
    /// Why it can't run, and the cure, given that its meaning is not known.
    pub fn refusal(&self) -> Error {
        Error::new(format!("the custom call `{}` {}", self.target, why_opaque(&self.target)))
    }
}

fn why_opaque(target: &str) -> &'static str {
    const OTHER_PLATFORMS: [&str; 7] = ["lapack_", "blas_", "ducc_", "__onednn", "__cu", "cusolver", "hip"];
    if target == "tpu_custom_call" {
        "is a Pallas or Mosaic kernel, whose body is opaque; run the script with `tpusim exec`, pass `interpret=True` to \
         `pallas_call`, or give the module from before the compiler if that added the kernel"
    } else if target.contains("python") && target.contains("callback") {
        "is a callback in a lowering for CPU or GPU; lower for TPU, where callbacks become `send` and `recv`, or run \
         the function with `tpusim.jax.simulate`"
    } else if OTHER_PLATFORMS.iter().any(|prefix| target.starts_with(prefix)) {
        "calls a CPU or GPU library; lower for TPU, with `lowering_platforms=(\"tpu\",)`"
    } else if target.starts_with("DynamicConvolution") {
        "pads for sizes that are known only at run time; give the convolution static spatial sizes"
    } else {
        "has no public definition; if the compiler added it, give the module from before compiling"
    }
}

fn why_no_value(instruction: &Instruction) -> Option<String> {
    if instruction.op == Op::ElidedConstant {
        return Some(format!("its values were elided as {{...}}. {PRINT_CONSTANTS}; or use {}", Setting::TimingOnly));
    }
    let mut arrays = instruction.shape.arrays().into_iter();
    arrays.find_map(|array| Tensor::checked_bytes(array.dtype, &array.dims).err()).map(|error| error.to_string())
}
