//! tpusim's own form of a Pallas kernel: a custom call that states its work, and calls a computation for its values.

use smol_str::SmolStr;

use super::{Builtin, CustomCall, Op};
use crate::syntax::{Cursor, fields};
use crate::{Error, Result, bail};

/// The `backend_config` of a [`Builtin::PallasKernel`]. The counts are those of one execution.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PallasKernel {
    pub name: SmolStr,
    /// The counts are its author's `cost_estimate`. Otherwise they come from its grid and blocks.
    pub is_estimated: bool,
    pub matrix_flops: u64,
    pub vector_flops: u64,
    pub transcendentals: u64,
    pub bytes_accessed: u64,
    /// Each operand that it updates in place, with the array of its result that this becomes.
    pub aliases: Vec<(usize, usize)>,
}

impl PallasKernel {
    /// The target of an annotation on the first result of a kernel whose interpreter is a part of the program. Its
    /// `backend_config` is the kernel's name.
    pub(super) const INTERPRETED: &str = "InterpretedPallasKernel";

    pub(crate) fn read(call: &CustomCall) -> Result<PallasKernel> {
        let (mut kernel, text) = (PallasKernel::default(), call.config_text());
        let basis = |word: &str| matches!(word, "cost_estimate" | "grid").then(|| word == "cost_estimate");
        let read = fields(&mut Cursor::new(&text), |field, cursor| match field {
            "name" => cursor.string().map(|name| kernel.name = name.into()),
            "basis" => cursor.choice("`cost_estimate` or `grid`", basis).map(|basis| kernel.is_estimated = basis),
            "matrix_flops" => cursor.integer().map(|count| kernel.matrix_flops = count),
            "vector_flops" => cursor.integer().map(|count| kernel.vector_flops = count),
            "transcendentals" => cursor.integer().map(|count| kernel.transcendentals = count),
            "bytes_accessed" => cursor.integer().map(|count| kernel.bytes_accessed = count),
            "aliases" => cursor.list("{}", alias).map(|aliases| kernel.aliases = aliases),
            _ => bail!("a kernel has no `{field}`"),
        });
        read.map_err(|error| Error::new(format!("within `backend_config`, {error}")))?;
        if kernel.name.is_empty() {
            bail!("its `backend_config` must give the kernel's `name`");
        }
        Ok(kernel)
    }
}

fn alias(cursor: &mut Cursor) -> Result<(usize, usize)> {
    match cursor.integers("{}")?[..] {
        [operand, result] => Ok((operand, result)),
        _ => bail!("an alias must be {{operand,result}}"),
    }
}

impl Op {
    /// The op must be verified.
    pub fn pallas_kernel(&self) -> Option<PallasKernel> {
        match self {
            Op::CustomCall(call) if call.builtin() == Some(Builtin::PallasKernel) => PallasKernel::read(call).ok(),
            _ => None,
        }
    }

    /// The name of the kernel whose result it marks, if JAX's interpreter runs that as a part of the program.
    pub fn interpreted_kernel(&self) -> Option<String> {
        let Op::CustomCall(call) = self else { return None };
        (call.target == PallasKernel::INTERPRETED).then(|| call.config_text())
    }
}
