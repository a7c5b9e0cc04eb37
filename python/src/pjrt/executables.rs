//! Compiling, and what JAX asks about a compiled program.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use tpusim::{ArrayInfo, Executable};

use super::abi::{
    Attribute, Attributes, Items, List, Out, Serialized, Sized, destructor, function, function_on_whole, query, text,
};
use super::devices::{Counted, Device, MEMORY_KINDS};
use super::elements::Element;
use super::errors::{Failure, Outcome};
use super::execute::{Execute, execute};
use super::layouts::Layout;
use super::protos::{assigned_devices, with_config};
use super::runtime::runtime;
use super::table::Table;
use crate::models::Model;

/// What the Python half makes of JAX's module.
#[derive(FromPyObject)]
struct Converted {
    model: Py<Model>,
    name: String,
    fingerprint: String,
    /// The model, as an `HloModuleProto`.
    proto: PyBackedBytes,
    assignment: PyBackedBytes,
    replicas: usize,
    partitions: usize,
    /// By parameter: whether it is a token.
    tokens: Vec<bool>,
    /// By result: whether it is a token, its kind of memory, and the layout that was asked for.
    results: Vec<(bool, String, Option<String>)>,
}

/// It serves as the executable and as the loaded executable.
pub struct Program {
    pub executable: Executable,
    pub devices: Vec<&'static Device>,
    /// By array of the executable's arguments: its place among JAX's, which include tokens.
    pub parameters: Vec<usize>,
    pub outputs: Vec<Output>,
    pub lists: OutputLists,
    converted: Converted,
    optimized: Vec<u8>,
    costs: Attributes,
}

pub struct Output {
    pub element: Element,
    /// Among the [`MEMORY_KINDS`].
    pub kind: usize,
    pub layout: Option<Layout>,
}

/// The outputs as PJRT lists them.
#[derive(Default)]
pub struct OutputLists {
    elements: Vec<Element>,
    dims: Vec<i64>,
    ranks: Vec<usize>,
    kinds: Vec<Items<u8>>,
    kind_lengths: Vec<usize>,
    #[expect(clippy::vec_box, reason = "PJRT takes a list of pointers")]
    pub layouts: Vec<Box<Layout>>,
}

impl Program {
    fn new(converted: Converted, executable: Executable, devices: Vec<&'static Device>) -> Outcome<Program> {
        let (mut outputs, mut lists, mut arrays) = (Vec::new(), OutputLists::default(), executable.results().iter());
        for (is_token, kind, layout) in &converted.results {
            let array = if *is_token { None } else { arrays.next() };
            let element = array.map_or(Ok(Element::TOKEN), |array| Element::named(array.dtype()))?;
            let unknown = || Failure::invalid(format!("tpusim has no memory of the kind `{kind}`"));
            let kind = MEMORY_KINDS.iter().position(|own| own == kind).ok_or_else(unknown)?;
            let (dims, layout) =
                (array.map_or(&[][..], ArrayInfo::shape), layout.as_deref().map(|text| Layout(text.into())));
            lists.elements.push(element);
            lists.dims.extend(dims.iter().map(|&size| size as i64));
            lists.ranks.push(dims.len());
            lists.kinds.push(Items::of(MEMORY_KINDS[kind].as_bytes()));
            lists.kind_lengths.push(MEMORY_KINDS[kind].len());
            lists.layouts.push(Box::new(layout.clone().unwrap_or_else(|| Layout::row_major(dims.len()))));
            outputs.push(Output { element, kind, layout });
        }
        let optimized = with_config(&converted.proto, converted.replicas, converted.partitions)?;
        let parameters = (0..converted.tokens.len()).filter(|&number| !converted.tokens[number]).collect();
        let costs = Vec::from_iter(executable.costs().map(|(name, value)| Attribute::float(name, value)));
        Ok(Program { executable, devices, parameters, outputs, lists, converted, optimized, costs })
    }
}

#[repr(C)]
struct ProgramCode {
    bytes: List<u8>,
    format: List<u8>,
}

#[repr(C)]
struct Compile {
    client: usize,
    code: &'static Sized<ProgramCode>,
    options: List<u8>,
    #[expect(clippy::redundant_allocation, reason = "each of PJRT's handles is a pointer that it destroys by itself")]
    program: Out<Box<Arc<Program>>>,
}

#[repr(C)]
struct Optimized {
    program: &'static Arc<Program>,
    code: &'static mut Sized<ProgramCode>,
}

/// Their number, and two lists.
#[repr(C)]
struct ByOutput<First, Second>(usize, Items<First>, Items<Second>);

/// In bytes.
#[repr(C)]
#[derive(Default)]
struct Sizes {
    code: u64,
    arguments: u64,
    outputs: u64,
    aliased: u64,
    temporaries: u64,
}

#[repr(C)]
struct ProgramMemory {
    device: Sizes,
    host: Sizes,
    peak: u64,
    total: u64,
}

pub fn fill(table: &mut Table) {
    type Shared = Arc<Program>;
    table.set("Client_Compile", function!(Compile, compile));
    table.set("LoadedExecutable_Execute", function_on_whole!(Sized<Execute>, execute));
    table.set("ExecuteContext_Create", function!(Out<usize>, no_context));
    table.do_nothing_for(&["ExecuteContext_Destroy", "LoadedExecutable_Delete"]);
    table.set("Executable_Destroy", destructor!(Shared));
    table.set("LoadedExecutable_Destroy", destructor!(Shared));
    table.set("LoadedExecutable_IsDeleted", query!(Shared, bool, |_| false));
    table.set("LoadedExecutable_GetExecutable", query!(Shared, Box<Shared>, |program| Box::new(program.clone())));
    table.set("LoadedExecutable_AddressableDevices", query!(Shared, List<&Device>, |it| List::of(&it.devices)));
    table.set(
        "LoadedExecutable_GetDeviceAssignment",
        query!(Shared, Serialized, |it| Serialized::of(&it.converted.assignment)),
    );
    table.set("Executable_Name", query!(Shared, List<u8>, |program| text(&program.converted.name)));
    table.set("Executable_NumReplicas", query!(Shared, usize, |program| program.converted.replicas));
    table.set("Executable_NumPartitions", query!(Shared, usize, |program| program.converted.partitions));
    table.set("Executable_NumOutputs", query!(Shared, usize, |program| program.outputs.len()));
    table.set("Executable_SizeOfGeneratedCodeInBytes", query!(Shared, i64, |_| 0));
    table.set("Executable_OutputElementTypes", query!(Shared, List<Element>, |it| List::of(&it.lists.elements)));
    table.set("Executable_OutputDimensions", query!(Shared, ByOutput<i64, usize>, dimensions));
    table.set("Executable_OutputMemoryKinds", query!(Shared, ByOutput<Items<u8>, usize>, memory_kinds));
    table.set("Executable_OptimizedProgram", function!(Optimized, optimized));
    table.set("Executable_GetCostAnalysis", query!(Shared, Counted<Sized<Attribute>>, |it| Counted::of(&it.costs)));
    table.set("Executable_GetCompiledMemoryStats", query!(Shared, ProgramMemory, |it| memory_stats(&it.executable)));
    for name in ["Executable_Fingerprint", "LoadedExecutable_Fingerprint"] {
        table.set(name, query!(Shared, List<u8>, |program| text(&program.converted.fingerprint)));
    }
}

fn compile(call: &mut Compile) -> Outcome {
    let ProgramCode { bytes, format } = &call.code.fields;
    if format.get() != b"mlir" {
        return Err(Failure::invalid("tpusim's plug-in compiles only StableHLO"));
    }
    let converted: Converted = Python::attach(|py| {
        let arguments = (PyBytes::new(py, bytes.get()), PyBytes::new(py, call.options.get()));
        runtime().hooks.bind(py).call_method1("convert", arguments)?.extract()
    })?;
    let cores = assigned_devices(&converted.assignment, converted.replicas)?;
    let devices = cores.iter().map(|&core| runtime().client.device(core)).collect::<Outcome<_>>()?;
    let executable = runtime().compile(&converted.model.get().0, &cores)?;
    call.program.set(Box::new(Arc::new(Program::new(converted, executable, devices)?)));
    Ok(())
}

fn no_context(context: &mut Out<usize>) -> Outcome {
    context.set(0);
    Ok(())
}

fn dimensions(program: &Arc<Program>) -> ByOutput<i64, usize> {
    ByOutput(program.outputs.len(), Items::of(&program.lists.dims), Items::of(&program.lists.ranks))
}

fn memory_kinds(program: &Arc<Program>) -> ByOutput<Items<u8>, usize> {
    ByOutput(program.outputs.len(), Items::of(&program.lists.kinds), Items::of(&program.lists.kind_lengths))
}

/// It is called for the size, and again with room for the bytes.
fn optimized(call: &mut Optimized) -> Outcome {
    let (ProgramCode { bytes, format }, own) = (&mut call.code.fields, &call.program.optimized);
    *format = text("hlo_with_config");
    if !bytes.items.is_null() && bytes.count >= own.len() {
        bytes.items.room(own.len()).write_copy_of_slice(own);
    }
    bytes.count = own.len();
    Ok(())
}

fn memory_stats(executable: &Executable) -> ProgramMemory {
    let sizes = |bytes: fn(&ArrayInfo) -> u64| Sizes {
        arguments: executable.arguments().iter().map(bytes).sum(),
        outputs: executable.results().iter().map(bytes).sum(),
        aliased: executable.donated().iter().map(|&number| bytes(&executable.arguments()[number])).sum(),
        ..Sizes::default()
    };
    let (mut device, peak) = (sizes(ArrayInfo::hbm_bytes), executable.peak_hbm_bytes());
    device.temporaries = (peak + device.aliased).saturating_sub(device.arguments + device.outputs);
    ProgramMemory { device, host: sizes(ArrayInfo::host_bytes), peak, total: peak }
}
