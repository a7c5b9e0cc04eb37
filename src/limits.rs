//! What a model may ask of the computer, and the thread on which that holds.

use std::thread::{Scope, ScopedJoinHandle};

use tpusim_tensor::setting::{with_wording, wording};
use tpusim_tensor::{Limit, limit};

use crate::error::bail;
use crate::{Error, Result};

/// Enough for the highest limit on nesting, in a build without optimization. Only the part in use takes memory.
const STACK_BYTES: usize = 256 << 20;

/// The most that a model may ask for. The defaults are well above real models. Past one, a call fails with
/// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid), and names the method here that raises it.
///
/// ```
/// let mut options = tpusim::Options::default();
/// options.limits = options.limits.max_tensor_size(64 << 30).max_cores(8);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Limits {
    pub(crate) nesting: Limit,
    pub(crate) call_depth: Limit,
    pub(crate) copies: Limit,
    pub(crate) tensor_size: Limit,
    pub(crate) steering_size: Limit,
    pub(crate) cores: Limit,
    pub(crate) decompressed: Limit,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            nesting: Limit::NESTING,
            call_depth: Limit::CALL_DEPTH,
            copies: Limit::COPIES,
            tensor_size: Limit::TENSOR_SIZE,
            steering_size: Limit::STEERING_SIZE,
            cores: Limit::CORES,
            decompressed: Limit::DECOMPRESSED,
        }
    }
}

impl Limits {
    /// How deep calls, branches and loops may nest in what is compiled or placed: 256 by default, and 2,000 at most.
    pub fn max_nesting(self, levels: usize) -> Limits {
        Limits { nesting: self.nesting.at(levels), ..self }
    }

    /// How deep the host's calls may go while it runs: 10,000 by default.
    pub fn max_call_depth(self, calls: usize) -> Limits {
        Limits { call_depth: self.call_depth.at(calls), ..self }
    }

    /// The nodes or instructions that inlining, cloning or replicating may make: 4,000,000 by default.
    pub fn max_copies(self, nodes: usize) -> Limits {
        Limits { copies: self.copies.at(nodes), ..self }
    }

    /// The size of one tensor whose values are read or computed: 16 GiB by default.
    pub fn max_tensor_size(self, bytes: usize) -> Limits {
        Limits { tensor_size: self.tensor_size.at(bytes), ..self }
    }

    /// In a run for times alone: the size of one tensor that steers control flow or shapes, and of all the made-up
    /// inputs that do. 1 GiB by default.
    pub fn max_steering_size(self, bytes: usize) -> Limits {
        Limits { steering_size: self.steering_size.at(bytes), ..self }
    }

    /// The cores of one cluster or HLO module: 65,536 by default, and 262,144 at most.
    pub fn max_cores(self, cores: usize) -> Limits {
        Limits { cores: self.cores.at(cores), ..self }
    }

    /// What a compressed file or a pipe may give: 1 GiB by default.
    pub fn max_decompressed(self, bytes: usize) -> Limits {
        Limits { decompressed: self.decompressed.at(bytes), ..self }
    }

    /// All that reads, rewrites or compiles a model goes through here. `work` gets a thread whose stack suffices for
    /// any nesting within the limit, and whose tensors are limited in size.
    pub(crate) fn enforce<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let Limits { nesting, call_depth, copies, tensor_size, steering_size, cores, decompressed } = *self;
        for limit in [nesting, call_depth, copies, tensor_size, steering_size, cores, decompressed] {
            if limit.most > limit.ceiling {
                bail!("{} can be at most {}", limit.setting, limit.spell(limit.ceiling));
            }
        }
        std::thread::scope(|scope| {
            let thread = spawn_engine(scope, || limit::with_tensor_size(tensor_size, work));
            let thread = thread.map_err(|error| Error::failed(format!("can't start a thread: {error}")))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// The limit on the tensors that a run makes.
    pub(crate) fn on_tensors(&self, timing_only: bool) -> Limit {
        if timing_only && self.steering_size.most < self.tensor_size.most {
            self.steering_size
        } else {
            self.tensor_size
        }
    }

    pub(crate) fn check_cores_of(&self, module: &tpusim_hlo::Module) -> Result<()> {
        self.check_asked(&"the module", (module.replica_count, module.num_partitions))
    }

    pub(crate) fn check_asked(&self, who: &dyn std::fmt::Display, (replicas, cores): (usize, usize)) -> Result<()> {
        if self.cores.is_passed_by(replicas.saturating_mul(cores)) {
            bail!(
                past = self.cores,
                "{who} asks for {replicas} x {cores} cores (replicas x cores of each), over {}",
                self.cores
            );
        }
        Ok(())
    }
}

/// Runs a program whose computations nest `depth` levels on the caller's own thread. A deep one gets a larger stack.
pub(crate) fn with_stack_for<T>(depth: usize, work: impl FnOnce() -> T) -> T {
    const FITS_ANY_THREAD: usize = 8;
    if depth <= FITS_ANY_THREAD { work() } else { stacker::grow(STACK_BYTES, work) }
}

/// Starts a thread that compiles or simulates, and words its messages as this one does.
pub(crate) fn spawn_engine<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> std::io::Result<ScopedJoinHandle<'scope, T>> {
    let (thread, wording) = (std::thread::Builder::new().name("engine".into()).stack_size(STACK_BYTES), wording());
    thread.spawn_scoped(scope, move || with_wording(wording, work))
}
