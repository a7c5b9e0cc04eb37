//! Keywords, as the library's settings.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping, PyString};
use tpusim::RandomStreams;
use tpusim::settings::{Given, Setting};

use crate::command::Jaxlib;
use crate::wording::in_python;

#[pyclass(frozen)]
pub struct Settings(pub tpusim::Settings);

#[pymethods]
impl Settings {
    /// With `draws_on`, each call that has these settings draws new random numbers.
    #[new]
    #[pyo3(signature = (keywords, draws_on = false))]
    fn new(keywords: &Bound<'_, PyDict>, draws_on: bool) -> PyResult<Settings> {
        let mut settings = tpusim::Settings::default();
        settings.options.streams = draws_on.then(RandomStreams::default);
        settings.options.partitioner = Some(Arc::new(Jaxlib));
        Settings(settings).updated(keywords)
    }

    /// A list gets the new items after its own.
    fn updated(&self, keywords: &Bound<'_, PyDict>) -> PyResult<Settings> {
        let mut settings = self.0.clone();
        for (keyword, value) in keywords.iter().filter(|(_, value)| !value.is_none()) {
            let keyword: String = keyword.extract()?;
            let Some(&setting) = tpusim::Settings::ALL.iter().find(|setting| setting.name() == keyword) else {
                return Err(PyTypeError::new_err(format!("there is no setting {keyword:?}")));
            };
            if let Err(expected) = in_python(|| set(&mut settings, setting, &value))? {
                let message = format!("invalid value {} for '{keyword}': {expected}", value.repr()?);
                let errors = value.py().import("tpusim._errors")?;
                return Err(PyErr::from_value(errors.call_method1("ModelError", (message,))?));
            }
        }
        Ok(Settings(settings))
    }

    fn for_bench(&self) -> Settings {
        Settings(self.0.for_bench())
    }

    #[getter]
    fn has_files(&self) -> bool {
        [&self.0.json, &self.0.trace, &self.0.xprof, &self.0.html].iter().any(|path| path.is_some())
    }
}

/// The inner error says what was expected.
fn set(settings: &mut tpusim::Settings, setting: Setting, value: &Bound<'_, PyAny>) -> PyResult<Result<(), String>> {
    use Setting::{Fetches, Inits, SkipPasses, Tags, Targets, Trips};
    Ok(match setting {
        Trips => {
            let wanted = |_| {
                PyTypeError::new_err(format!(
                    "trips takes the names of loops, as in trips={{\"while\": 100}}, not {value:?}"
                ))
            };
            let entries: Vec<(String, i128)> = value.cast::<PyMapping>().map_err(wanted)?.items()?.extract()?;
            entries.iter().try_for_each(|(name, count)| settings.set(setting, Given::Entry(name, *count)))
        }
        Tags | SkipPasses | Fetches | Targets | Inits if !value.is_instance_of::<PyString>() => {
            let items = value.try_iter()?.collect::<PyResult<Vec<_>>>()?;
            items.iter().try_for_each(|item| set_one(settings, setting, item))
        }
        _ => set_one(settings, setting, value),
    })
}

fn set_one(settings: &mut tpusim::Settings, setting: Setting, value: &Bound<'_, PyAny>) -> Result<(), String> {
    if let Ok(text) = value.extract::<PathBuf>() {
        return settings.set(setting, Given::Text(text.as_os_str()));
    }
    let given = (value.extract().map(Given::Switch))
        .or_else(|_| value.extract().map(Given::Integer))
        .or_else(|_| value.extract().map(Given::Float));
    settings.set(setting, given.map_err(|_| "expected text, a number, True or False")?)
}
