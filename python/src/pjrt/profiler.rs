//! The plug-in's part in `jax.profiler.trace`: the simulated devices' planes, which JAX adds to its own.

use std::ffi::c_int;

use super::abi::{Extending, List, Out, Sized, function_on_whole};
use super::errors::{self, Outcome};
use super::runtime::runtime;

/// It extends the table with the profiler's functions, and a launch's arguments with the id of JAX's event for it.
#[repr(C)]
pub struct Profiling {
    functions: Option<&'static Sized<Functions>>,
    call: u64,
}

impl Extending for Profiling {
    const KIND: c_int = 1;
}

/// jaxlib 0.10 crashes unless this has just the size that it knows. 0.12 knows three more functions, and does without.
#[repr(C)]
struct Functions {
    of_errors: [usize; 3],
    create: usize,
    destroy: usize,
    start: usize,
    stop: usize,
    collect: usize,
}

/// The profiler's own structs have a size, but no extensions.
#[repr(C)]
struct Bare<T> {
    size: usize,
    fields: T,
}

#[derive(Default)]
struct Profiler {
    xspace: Vec<u8>,
}

#[repr(C)]
struct CreateProfiler {
    options: List<u8>,
    profiler: Out<Box<Profiler>>,
}

#[repr(C)]
struct Collect {
    profiler: &'static Profiler,
    xspace: Out<List<u8>>,
}

impl Profiling {
    pub fn new() -> Profiling {
        let functions = Functions {
            of_errors: errors::functions(),
            create: function_on_whole!(Bare<CreateProfiler>, create),
            destroy: function_on_whole!(Bare<Option<Box<Profiler>>>, destroy),
            start: function_on_whole!(Bare<()>, start),
            stop: function_on_whole!(Bare<&mut Profiler>, stop),
            collect: function_on_whole!(Bare<Collect>, collect),
        };
        Profiling { functions: Some(Box::leak(Box::new(Sized::new(functions)))), call: 0 }
    }

    pub fn call(&self) -> u64 {
        self.call
    }
}

fn create(call: &mut Bare<CreateProfiler>) -> Outcome {
    call.fields.profiler.set(Box::default());
    Ok(())
}

fn destroy(call: &mut Bare<Option<Box<Profiler>>>) -> Outcome {
    call.fields = None;
    Ok(())
}

fn start(_: &mut Bare<()>) -> Outcome {
    runtime().with_process(|process| process.settled().begin_capture());
    Ok(())
}

fn stop(call: &mut Bare<&mut Profiler>) -> Outcome {
    call.fields.xspace = runtime().with_process(|process| process.settled().end_capture()).unwrap_or_default();
    Ok(())
}

fn collect(call: &mut Bare<Collect>) -> Outcome {
    call.fields.xspace.set(List::of(&call.fields.profiler.xspace));
    Ok(())
}
