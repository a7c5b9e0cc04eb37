//! A profile of a part of a session, for a framework's own profiler.

use crate::Session;
use crate::report::xprof::CaptureRecorder;

impl Session {
    /// From now on it records a profile for XProf, in which each launch is a step.
    pub fn begin_capture(&mut self) {
        self.machine.take_observer::<CaptureRecorder>();
        self.machine.observe(vec![Box::<CaptureRecorder>::default()]);
    }

    /// Ties the next launches to the event that a framework's profiler has for a PJRT call. XProf then joins the
    /// launches that one of the framework's steps has made.
    pub fn capture_under(&mut self, call: Option<u64>) {
        if let Some(recorder) = self.machine.observer::<CaptureRecorder>() {
            recorder.call = call;
        }
    }

    /// The encoded XSpace since [`begin_capture`](Session::begin_capture). There is none if the session has no times.
    pub fn end_capture(&mut self) -> Option<Vec<u8>> {
        let recorder = self.machine.take_observer::<CaptureRecorder>()?;
        self.report().untimed.is_none().then(|| recorder.finish(self, None))
    }
}
