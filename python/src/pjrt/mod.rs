//! One session for a whole process: TensorFlow's routines, and for JAX, PJRT's C interface.

mod abi;
mod buffers;
mod callbacks;
mod devices;
mod elements;
mod errors;
mod executables;
mod execute;
mod layouts;
mod process;
mod profiler;
mod protos;
mod runtime;
mod table;

use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::Arc;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tpusim::settings::{Slice, as_flag, with_wording};
use tpusim::{ErrorKind, Files, Session};

use self::devices::Client;
use self::process::Process;
pub use self::protos::dumped_module;
pub use self::runtime::while_in_callback;
use self::runtime::{RUNTIME, Runtime, locked, runtime};
use self::table::Table;
use crate::answers::{advise_for_jax, exception};
use crate::engine::{Hooks, in_background};
use crate::models::Model;
use crate::operands::{from_python, to_python};
use crate::routines::{Interface, Interlude, Routine};
use crate::settings::Settings;
use crate::signals::Signals;

/// A process can have one.
#[pyclass(frozen)]
pub struct Plugin {
    slice: Slice,
}

#[pymethods]
impl Plugin {
    /// It opens the settings' files, of which none may be one of the `inputs`.
    #[new]
    fn new(settings: &Settings, inputs: Vec<PathBuf>, hooks: Py<PyAny>) -> PyResult<Plugin> {
        let (mut settings, signals) = (settings.0.clone(), Arc::<Signals>::default());
        settings.options.caller = Some(signals.clone());
        let start = || {
            let slice = settings.slice()?;
            let mut session = Session::new(&slice.options(&settings.options))?;
            session.refuse_overflow();
            session.compute_small_results();
            if settings.html.is_some() {
                session.follow_critical_path();
            }
            let files = Files::for_session(&settings, &inputs, &mut session)?;
            Ok((slice, Process::new(session, Some(files))))
        };
        let (slice, process) = with_wording(as_flag, start).map_err(exception)?;
        let runtime = Runtime::new(Client::new(&slice), hooks, process, signals);
        RUNTIME.set(runtime).map_err(|_| PyRuntimeError::new_err("this process already has its simulated TPUs"))?;
        Ok(Plugin { slice })
    }

    /// The table, as JAX takes it.
    #[expect(unsafe_code, reason = "a capsule holds a raw pointer")]
    fn capsule<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let table = NonNull::from(Box::leak(Box::new(Table::new())));
        // SAFETY: the table is never freed.
        unsafe { PyCapsule::new_with_pointer(py, table.cast(), c"pjrt_c_api") }
    }

    /// The chips along each axis, the devices of each chip, and the devices in all.
    #[getter]
    fn slice(&self) -> ([usize; 3], usize, usize) {
        let [x, y, z] = self.slice.chips;
        ([x, y, z * self.slice.slices], self.slice.devices_per_chip, self.slice.devices)
    }

    fn prepare(&self, py: Python<'_>, model: &Model, interface: Interface) -> PyResult<Routine> {
        let prepare = || runtime().aside().prepare(&model.0, &interface.signature());
        py.detach(|| with_wording(as_flag, prepare)).map(Routine).map_err(exception)
    }

    /// Calls a routine on the process's session, after the `interlude`.
    fn run(
        &self,
        routine: &Routine,
        arguments: &Bound<'_, PyAny>,
        hooks: Hooks<'_>,
        interlude: Interlude,
    ) -> PyResult<Vec<Py<PyAny>>> {
        let (routine, arguments) = (routine.0.clone(), from_python(arguments)?);
        let results = in_background(hooks.py(), Some(&hooks), move |caller| {
            runtime().with_process(|process| {
                interlude.pass(process.settled());
                let outcome = process.session.call(&routine, arguments, Some(caller));
                process.fault = outcome.as_ref().err().cloned();
                outcome
            })
        })?;
        to_python(hooks.py(), results)
    }

    /// Gives the text of the process's report, and writes its files. If the script `has_failed`, a fault of its last
    /// launch is taken for the reason.
    fn finish(&self, py: Python<'_>, script: String, has_failed: bool, notes: Vec<String>) -> PyResult<String> {
        let finish = |process: &mut Process| {
            let (files, fault) = (process.files.take(), process.fault.take().filter(|_| has_failed));
            let session = process.settled();
            let mut report = session.profile();
            advise_for_jax(&mut report);
            report.notes.extend(notes.iter().cloned());
            report.warnings.extend(std::mem::take(&mut *locked(&runtime().warnings)));
            report.stopped |= fault.as_ref().is_some_and(|fault| fault.kind() == ErrorKind::Stopped);
            report.script = Some(script.clone());
            files.map_or(Ok(()), |files| files.save(&script, session, &report, fault.as_ref()))?;
            Ok(report.to_string())
        };
        py.detach(|| runtime().with_process(finish)).map_err(exception)
    }
}
