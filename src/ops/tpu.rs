//! What TensorFlow runs on a TPU, whether tpusim has it or not: its kernels' types, and its MLIR bridge's choices.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tpusim_tensor::DType;

use crate::Result;
use crate::error::bail;
use crate::graph::{Node, Type};

/// An op that has a kernel, or that the MLIR bridge keeps on the device and compiles itself.
struct TpuKernel {
    is_moved: bool,
    /// By attribute.
    types: Vec<(&'static str, &'static str)>,
}

static TABLE: LazyLock<FxHashMap<&str, TpuKernel>> = LazyLock::new(|| {
    let (mut table, mut sets) = (FxHashMap::default(), FxHashMap::default());
    for line in include_str!("tpu_kernels.txt").lines().filter(|line| !line.starts_with('#')) {
        let [op, _, placement, types] = line.split('|').collect::<Vec<_>>()[..] else {
            unreachable!("it has four columns")
        };
        let mut allowed = |set: &'static str| match set.split_once(':') {
            Some((name, listed)) => *sets.entry(name).or_insert(listed),
            None => sets[set],
        };
        let types = types.split(' ').filter_map(|it| it.split_once('=')).map(|(attr, set)| (attr, allowed(set)));
        table.insert(op, TpuKernel { is_moved: placement == "moves", types: types.collect() });
    }
    table
});

/// If tpusim lacks such an op, it refuses it: moving it to the host would price transfers that a TPU doesn't make.
pub(crate) fn runs_on_tpu(op: &str) -> bool {
    super::support(op).device || TABLE.contains_key(op)
}

/// Whether soft placement in the MLIR bridge moves an op to the host although a TPU has a kernel for it.
pub(crate) fn is_moved_despite_kernel(op: &str) -> bool {
    TABLE.get(op).is_some_and(|entry| entry.is_moved) && super::support(op).host
}

/// Refuses a node whose numbers are of a type that its kernel is not registered for. Soft placement doesn't look at
/// types, so it is no cure.
pub(crate) fn check_types(node: &Node) -> Result<()> {
    for &(attr, allowed) in TABLE.get(&*node.op).map_or(&[][..], |entry| &entry.types) {
        let named = |name: &str| Type::from_enum_name(&format!("DT_{name}"));
        let Ok(own @ Type::Tensor(dtype)) = node.attrs.get(attr) else { continue };
        let name = own.enum_name().unwrap_or_default();
        if dtype != DType::String && !allowed.split(',').any(|listed| Some(listed) == name.strip_prefix("DT_")) {
            let numbers = allowed.split(',').filter_map(named).filter(|it| matches!(it, Type::Tensor(_)));
            let numbers: Vec<String> = numbers.map(|it| it.to_string()).collect();
            bail!(
                "a TPU has no kernel for it where `{attr}` is {dtype}, only for {}; cast the values, or wrap it in \
                 tf.compat.v1.tpu.outside_compilation",
                numbers.join(", ")
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ops that tpusim has on the device although the table doesn't list them.
    const UNLISTED: [&str; 11] = [
        // Their kernels come with the TPU's library, without which the table was made.
        "InfeedDequeue",
        "XlaHostCompute",
        "XlaRecvFromHost",
        "XlaSendToHost",
        "_XlaHostComputeMlir",
        // TensorFlow's passes take them out of a cluster before it is compiled.
        "GuaranteeConst",
        "XlaClusterOutput",
        // They have no kernel. But control flow that was traced for a gradient is full of them, mostly unread, and to
        // move those would take its branches and loops to the host.
        "OptionalFromValue",
        "OptionalGetValue",
        "OptionalHasValue",
        "OptionalNone",
    ];

    #[test]
    fn an_op_is_on_the_device_just_if_a_tpu_runs_it() {
        let differs =
            |op: &&crate::ops::OpDef| op.support.device != (TABLE.contains_key(op.name) || UNLISTED.contains(&op.name));
        assert_eq!(crate::ops::all().filter(differs).map(|op| op.name).collect::<Vec<_>>(), [""; 0]);
    }

    #[test]
    fn a_type_without_a_kernel_is_refused() {
        let inverse = |dtype| check_types(&Node::new("n", "MatrixInverse").with_attr("T", Type::Tensor(dtype)));
        assert!(inverse(DType::F32).is_ok());
        let error = inverse(DType::C64).unwrap_err().to_string();
        assert!(error.contains("where `T` is c64, only for f32, f64, f16"), "{error}");
    }
}
