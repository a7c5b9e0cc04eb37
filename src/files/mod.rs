//! The files that a simulation writes. They are checked before it starts, and appear whole or not at all.

mod profiles;

use std::collections::BTreeMap;
use std::io::Write;

use tpusim_tensor::Setting;

use self::profiles::ProfileFolder;
use crate::format::summary::EventFile;
use crate::format::{self, Claims, Destinations, OutputFile, make_folder};
use crate::profile::profile;
use crate::report::html::{Comparison, Heading, RunPage, Sketch};
use crate::report::perfetto::PerfettoWriter;
use crate::report::xprof::RunRecorder;
use crate::run::{Job, Observers, Simulation};
use crate::session::{Conditions, Listener, Relay};
use crate::wiring::refuse_faults;
use crate::{Array, Error, ErrorKind, Report, Result, Session, Settings};

/// The files that some [`Settings`] ask for.
pub struct Files {
    out: Option<OutputFile>,
    pub(crate) json: Option<OutputFile>,
    xprof: Option<ProfileFolder>,
    /// Until the session has it, to write to as it goes.
    trace: Option<OutputFile>,
    page: Option<(OutputFile, Heading)>,
    /// What the page compares its run with.
    pub(crate) comparison: Option<Comparison>,
    pub(crate) destinations: Destinations,
}

impl std::fmt::Debug for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Files").finish_non_exhaustive()
    }
}

/// A run that was stopped has a report so far. One that failed has none, and leaves older files as they were.
pub(crate) fn has_report(fault: Option<&Error>) -> bool {
    fault.is_none_or(|error| error.kind() == ErrorKind::Stopped)
}

impl Files {
    /// Opens them for a new session, whose trace and page then cover all that it does. None may be one of `inputs`.
    pub fn for_session(settings: &Settings, inputs: &[std::path::PathBuf], session: &mut Session) -> Result<Files> {
        let mut claims = Claims::default();
        inputs.iter().for_each(|path| claims.read("the program", path));
        let mut files = Files::open(settings, claims)?;
        session.machine.observe(files.observers());
        Ok(files)
    }

    /// Finds out now, before any long run, whether all that was asked for can be written.
    pub(crate) fn open(settings: &Settings, mut inputs: Claims) -> Result<Files> {
        settings.claim_inputs(&mut inputs);
        let mut destinations = Destinations::new(inputs)?;
        if let Some(folder) = &settings.options.output_dir {
            let role = Setting::OutputDir.to_string();
            destinations.claims.write_under(&role, folder, EventFile::PREFIX)?;
            make_folder(&role, folder)?;
        }
        Ok(Files {
            out: destinations.open(&Setting::Out.to_string(), &settings.out)?,
            json: destinations.open(&Setting::Json.to_string(), &settings.json)?,
            trace: destinations.open(&Setting::Trace.to_string(), &settings.trace)?,
            page: destinations
                .open(&Setting::Html.to_string(), &settings.html)?
                .map(|file| (file, Heading::of(settings))),
            comparison: None,
            xprof: settings.xprof.as_deref().map(|dir| ProfileFolder::open(dir, &mut destinations)).transpose()?,
            destinations,
        })
    }

    /// Whether any file besides the report is wanted.
    pub(crate) fn wants_run(&self) -> bool {
        self.out.is_some() || self.wants_timeline()
    }

    pub(crate) fn wants_page(&self) -> bool {
        self.page.is_some()
    }

    /// For a page that is not about one run.
    pub(crate) fn take_page(&mut self) -> Option<(OutputFile, Heading)> {
        self.page.take()
    }

    fn wants_timeline(&self) -> bool {
        self.trace.is_some() || self.xprof.is_some() || self.page.is_some()
    }

    pub(crate) fn observers(&mut self) -> Observers {
        let mut observers = Observers::new();
        observers.extend(self.xprof.as_ref().map(|_| Box::<RunRecorder>::default() as _));
        observers.extend(self.trace.take().map(|file| Box::new(PerfettoWriter::new(file)) as _));
        observers.extend(self.page.as_ref().map(|_| Box::<Sketch>::default() as _));
        observers
    }

    /// A miswired model is refused. But if a trace or a page is wanted, it first runs into its fault, for them to show.
    pub(crate) fn check(&mut self, name: &str, job: &Job) -> Result<()> {
        if self.wants_timeline() {
            job.check_timed()?;
        }
        let Err(fault) = refuse_faults(job.warnings()) else { return Ok(()) };
        if self.wants_timeline() {
            let quiet = &mut Relay::quiet(&job.setup.options);
            let (mut simulation, report) = job.run(job.setup.conditions(), self.observers(), quiet);
            self.save_timelines(name, &mut simulation.session, job.regions(), &report, Some(&fault))?;
        }
        Err(fault)
    }

    /// Runs a job. A page has the critical path and the advice.
    pub(crate) fn run(
        &mut self,
        job: &Job,
        conditions: Conditions,
        listener: &mut dyn Listener,
    ) -> (Simulation, Report) {
        match self.page {
            Some(_) => profile(job, conditions, self.observers(), listener),
            None => job.run(conditions, self.observers(), listener),
        }
    }

    /// Writes the report, and the trace and the page of the session that they were opened for, which is then over. `name`
    /// heads the page. After a `fault` the two show it, and an older report stays.
    pub fn save(self, name: &str, session: &mut Session, report: &Report, fault: Option<&Error>) -> Result<()> {
        session.end_step();
        let routines = Vec::from_iter(session.called_routines().map(|called| called.routine.clone()));
        let regions = routines.iter().flat_map(|it| it.facts().graphs).flat_map(|graph| graph.regions).collect();
        self.save_reports(name, session, regions, report, fault).map(drop)
    }

    /// Ends with the run's own fault, if it had one.
    pub(crate) fn save_job(self, name: &str, job: &Job, simulation: &mut Simulation, report: &Report) -> Result<()> {
        let Simulation { outcome, session, .. } = simulation;
        let out = self.save_reports(name, session, job.regions(), report, outcome.as_ref().err())?;
        let outputs = crate::run::computed(outcome.clone()?, &job.setup.options);
        out.map_or(Ok(()), |file| file.save(|file| write_arrays(file, &outputs)))
    }

    /// Gives the file that is left, which is for the outputs.
    fn save_reports(
        mut self,
        name: &str,
        session: &mut Session,
        regions: BTreeMap<&str, Vec<&str>>,
        report: &Report,
        fault: Option<&Error>,
    ) -> Result<Option<OutputFile>> {
        if fault.is_none_or(|fault| fault.kind() != ErrorKind::Invalid) && report.untimed.is_none() {
            self.save_timelines(name, session, regions, report, fault)?;
        }
        self.json.filter(|_| has_report(fault)).map(|file| save_json(file, report)).transpose()?;
        Ok(self.out)
    }

    fn save_timelines(
        &mut self,
        name: &str,
        session: &mut Session,
        regions: BTreeMap<&str, Vec<&str>>,
        report: &Report,
        fault: Option<&Error>,
    ) -> Result<()> {
        if let Some((file, heading)) = self.page.take() {
            let (sketch, chip) = (&session.machine.take_observer().unwrap_or_default(), &session.conditions.chip);
            let page = RunPage { report, fault, sketch, chip, regions, comparison: self.comparison.as_ref() };
            save_text(file, &page.html(name, &heading))?;
        }
        let fault = fault.map(ToString::to_string);
        let first_line = fault.as_deref().and_then(|text| text.lines().next());
        if let Some((folder, recorder)) = self.xprof.take().zip(session.machine.take_observer::<RunRecorder>()) {
            folder.add(&recorder.finish(session, first_line))?;
        }
        let Some(trace) = session.machine.take_observer::<PerfettoWriter<OutputFile>>() else { return Ok(()) };
        trace.finish(first_line).map_err(|error| Error::invalid(error.to_string()))?.commit()
    }
}

pub(crate) fn write_arrays(file: impl Write, arrays: &[(String, Array)]) -> std::io::Result<()> {
    format::write_npz(file, arrays.iter().map(|(name, array)| (name.as_str(), &array.0)))
}

pub(crate) fn save_text(file: OutputFile, text: &str) -> Result<()> {
    file.save(|file| file.write_all(text.as_bytes()))
}

pub(crate) fn save_json(file: OutputFile, value: &impl serde::Serialize) -> Result<()> {
    file.save(|file| {
        serde_json::to_writer_pretty(&mut *file, value)?;
        writeln!(file)
    })
}
