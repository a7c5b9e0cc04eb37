//! Launching a program on JAX's buffers.

use std::ffi::c_int;
use std::sync::Arc;

use super::abi::{Items, List, Sized};
use super::buffers::{Contents, JaxBuffer};
use super::callbacks::{CallbackLists, Transfers};
use super::devices::Device;
use super::elements::Element;
use super::errors::{Event, Failure, Outcome};
use super::executables::Program;
use super::profiler::Profiling;
use super::runtime::runtime;

#[repr(C)]
pub struct Execute {
    program: &'static Arc<Program>,
    options: &'static Sized<Options>,
    /// By device, then by parameter.
    arguments: Items<Items<&'static JaxBuffer>>,
    device_count: usize,
    argument_count: usize,
    outputs: Items<Items<Box<JaxBuffer>>>,
    /// Null if the caller wants none.
    events: Items<Box<Event>>,
    /// For a program of one core that may run on any.
    device: Option<&'static Device>,
}

#[repr(C)]
struct Options {
    callbacks: CallbackLists,
    launch: c_int,
    /// The parameters that the caller keeps, although the program would take them over.
    kept: List<i64>,
}

pub fn execute(call: &mut Sized<Execute>) -> Outcome {
    let (profiled_as, call) = (call.extension().map(Profiling::call), &call.fields);
    let (program, options) = (&**call.program, &call.options.fields);
    let devices = if call.device.is_some() { call.device.as_slice() } else { &program.devices };
    let given = call.arguments.get(if call.argument_count == 0 { 0 } else { call.device_count });
    if call.device_count != devices.len() || program.parameters.last().is_some_and(|&last| last >= call.argument_count)
    {
        return Err(Failure::invalid(format!("`{}` is given too few arguments or devices", program.executable.name())));
    }
    let mut arguments = vec![Vec::new(); devices.len()];
    for (arrays, buffers) in arguments.iter_mut().zip(given) {
        *arrays = take_arguments(program, buffers.get(call.argument_count), options.kept.get())?;
    }
    let cores = Vec::from_iter(devices.iter().map(|device| device.core));
    let results = runtime().launch(&program.executable, |session| {
        session.capture_under(profiled_as);
        let mut results =
            session.launch(&program.executable, &cores, arguments, &mut Transfers::new(&options.callbacks))?;
        // The partitioner drops what says that a result goes to the host's memory.
        for (device, own) in devices.iter().zip(&mut results) {
            let arrays = program.outputs.iter().filter(|output| output.element != Element::TOKEN);
            for (result, place) in own.iter_mut().zip(arrays.map(|output| device.memories[output.kind].place())) {
                if result.place() != place {
                    *result = session.copy(result, place)?;
                }
            }
        }
        Ok(results)
    })?;

    let lists = call.outputs.get(if program.outputs.is_empty() { 0 } else { devices.len() });
    for ((device, own), list) in devices.iter().zip(results).zip(lists) {
        let mut arrays = own.into_iter().map(Contents::Array);
        for (output, slot) in program.outputs.iter().zip(list.room(program.outputs.len())) {
            let contents = if output.element == Element::TOKEN { None } else { arrays.next() };
            let memory = device.memories[output.kind];
            slot.write(JaxBuffer::new(
                output.element,
                contents.unwrap_or(Contents::Token),
                memory,
                output.layout.clone(),
            ));
        }
    }
    for slot in call.events.room(if call.events.is_null() { 0 } else { devices.len() }) {
        slot.write(Box::default());
    }
    Ok(())
}

/// One core's arrays. Those that it donates are deleted, so that the program can update them in place.
fn take_arguments(program: &Program, buffers: &[&JaxBuffer], kept: &[i64]) -> Outcome<Vec<tpusim::Buffer>> {
    let array =
        |&number: &usize| buffers[number].array()?.ok_or_else(|| Failure::invalid("a token is given for an array"));
    let arrays = program.parameters.iter().map(array).collect::<Outcome<Vec<_>>>()?;
    let donated = program.executable.donated().iter().map(|&array| program.parameters[array]);
    let donated = Vec::from_iter(donated.filter(|&number| !kept.contains(&(number as i64))));
    if !donated.is_empty() {
        let address = |buffer: &&JaxBuffer| std::ptr::from_ref(*buffer);
        let mut addresses = Vec::from_iter(buffers.iter().map(address));
        addresses.sort_unstable();
        let is_repeated = |&&number: &&usize| {
            let own = address(&buffers[number]);
            addresses.get(addresses.partition_point(|&other| other < own) + 1) == Some(&own)
        };
        if let Some(number) = donated.iter().find(is_repeated) {
            return Err(Failure::invalid(format!(
                "the buffer that is donated as flattened argument {number} is given twice; pass a copy for one of the two"
            )));
        }
    }
    donated.into_iter().for_each(|number| buffers[number].delete());
    Ok(arrays)
}
