//! Custom calls, and the targets whose meaning is known.

use smol_str::SmolStr;
use tpusim_tensor::linalg::EighForm;

use super::{ComputationId, PallasKernel};
use crate::{Result, bail};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CustomCall {
    pub target: SmolStr,
    pub called: Vec<ComputationId>,
    /// `backend_config`, as written.
    pub config: String,
    pub has_side_effect: bool,
}

/// What a custom call does, where that is public.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Builtin {
    /// A hint to the compiler, whose value is its operand.
    Annotation,
    /// tpusim's own: its second operand, or a failure unless the first holds.
    Require,
    /// tpusim's own: see [`PallasKernel`].
    PallasKernel,
    AllocateBuffer,
    /// Readies a SparseCore for a call, or releases it. It gives tokens and flags, which hold no data.
    PrepareAsyncCall,
    /// Joins the slices in which the compiler has fetched an array.
    ConcatBitcast,
    Eigh,
    HouseholderProduct,
    Lu,
    Qr,
    TopK,
    /// The first stage of an approximate top-k.
    PartialReduce,
    X64Combine,
    X64SplitHigh,
    X64SplitLow,
    /// Makes the padding of an array's tiles a part of it, filled with zeros.
    ZeroCrop,
}

impl CustomCall {
    /// A [`Builtin::Require`] that fails with `message`.
    pub fn require(message: &str) -> CustomCall {
        let config = crate::syntax::quoted(message).to_string();
        CustomCall { target: "Require".into(), called: Vec::new(), config, has_side_effect: false }
    }

    pub fn builtin(&self) -> Option<Builtin> {
        Some(match self.target.as_str() {
            "annotate_device_placement"
            | "AssumeGatherIndicesInBound"
            | "GatherScatterIndicesBitpacked"
            | PallasKernel::INTERPRETED
            | "LayoutConstraint"
            | "MoveToDevice"
            | "MoveToHost"
            | "Sharding"
            | "xla.sdy.FuncResultSharding" => Builtin::Annotation,
            "AllocateBuffer" => Builtin::AllocateBuffer,
            "ConcatBitcast" => Builtin::ConcatBitcast,
            "Eigh" => Builtin::Eigh,
            "LuDecomposition" => Builtin::Lu,
            "PallasKernel" => Builtin::PallasKernel,
            "PartialReduce" => Builtin::PartialReduce,
            "PrepareAsyncCallDone" | "PrepareAsyncCallStart" => Builtin::PrepareAsyncCall,
            "ProductOfElementaryHouseholderReflectors" => Builtin::HouseholderProduct,
            "Qr" => Builtin::Qr,
            "Require" => Builtin::Require,
            "TopK" => Builtin::TopK,
            "X64Combine" => Builtin::X64Combine,
            "X64SplitHigh" => Builtin::X64SplitHigh,
            "X64SplitLow" => Builtin::X64SplitLow,
            "ZeroCrop" => Builtin::ZeroCrop,
            _ => return None,
        })
    }

    /// The `lower,sort,sweeps,tolerance` of an `Eigh`; older text has no `sort`. The kernel always converges, as XLA's
    /// does unless it is given less room than TensorFlow's default.
    pub(crate) fn eigh_form(&self) -> Result<EighForm> {
        const LEAST_SWEEPS: f64 = 15.0;
        const MOST_TOLERANCE: f64 = 1e-5;
        let text = self.config_text();
        let numbers: Result<Vec<f64>, _> = text.split(',').map(|number| number.trim().parse()).collect();
        let [lower, sort, sweeps, tolerance] = match numbers.as_deref() {
            _ if text.is_empty() => return Ok(EighForm { lower: true, sorts: true }),
            Ok(&[lower, sort, sweeps, tolerance]) => [lower, sort, sweeps, tolerance],
            Ok(&[lower, sweeps, tolerance]) => [lower, 1.0, sweeps, tolerance],
            _ => bail!("the `backend_config` of `Eigh` must be \"lower,sort,sweeps,tolerance\", not {}", self.config),
        };
        if sweeps < LEAST_SWEEPS || tolerance > MOST_TOLERANCE {
            bail!(
                "an `Eigh` that stops before it converges is not supported: allow it at least {LEAST_SWEEPS} sweeps, \
                 and a tolerance of at most {MOST_TOLERANCE:e}"
            );
        }
        Ok(EighForm { lower: lower != 0.0, sorts: sort != 0.0 })
    }

    /// The configuration without the quotes and escapes that it may have.
    pub(crate) fn config_text(&self) -> String {
        crate::syntax::Cursor::new(&self.config).string().unwrap_or_else(|_| self.config.clone())
    }
}
