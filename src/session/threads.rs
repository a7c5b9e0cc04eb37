//! The real threads behind the modeled ones. They compute values, and never decide an order.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, OnceLock};
use std::thread;

use crossbeam_channel::{Receiver, Sender};
use rustc_hash::FxHashMap;
use tokio::runtime::{Builder, Runtime};
use tpusim_tensor::Setting;

use super::{Session, Setup};
use crate::{Error, Result};

/// Tokio's worker threads, which start with the first work.
pub(super) struct HostThreads {
    count: usize,
    runtime: OnceLock<std::io::Result<Runtime>>,
}

impl HostThreads {
    pub fn new(count: usize) -> HostThreads {
        HostThreads { count, runtime: OnceLock::new() }
    }

    fn runtime(&self) -> Result<&Runtime> {
        let start = || Builder::new_multi_thread().worker_threads(self.count).thread_name("host").build();
        let refused = |error| Error::failed(format!("no threads: {error}; lower {}", Setting::Threads));
        self.runtime.get_or_init(start).as_ref().map_err(refused)
    }
}

/// Dropping a runtime blocks, which a caller that is itself asynchronous must not do.
impl Drop for HostThreads {
    fn drop(&mut self) {
        if let Some(Ok(runtime)) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Hands work that yields a `T` to a session's threads.
pub(crate) struct Workers<T> {
    setup: Arc<Setup>,
    sender: Sender<(WorkId, thread::Result<T>)>,
    receiver: Receiver<(WorkId, thread::Result<T>)>,
    /// Results that came before they were asked for.
    early: FxHashMap<WorkId, thread::Result<T>>,
    started: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WorkId(u64);

impl<T: Send + 'static> Workers<T> {
    pub fn new(session: &Session) -> Workers<T> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Workers { setup: session.setup.clone(), sender, receiver, early: FxHashMap::default(), started: 0 }
    }

    pub fn start(&mut self, work: impl FnOnce() -> T + Send + 'static) -> Result<WorkId> {
        self.started += 1;
        let (id, sender, pool) = (WorkId(self.started), self.sender.clone(), self.setup.pool.clone());
        #[cfg(test)]
        let work = tests::meeting_first(work);
        self.setup.host_threads.runtime()?.spawn(async move {
            // If the run has already ended with a fault, nobody listens, and that is fine.
            sender.send((id, catch_unwind(AssertUnwindSafe(|| pool.enter(work))))).ok();
        });
        Ok(id)
    }

    pub fn finish(&mut self, work: WorkId) -> T {
        loop {
            if let Some(result) = self.early.remove(&work) {
                return result.unwrap_or_else(|panic| resume_unwind(panic));
            }
            let (done, result) = self.receiver.recv().expect("this end holds a sender");
            self.early.insert(done, result);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::sync::{Arc, Condvar, Mutex};
    use std::thread::ThreadId;
    use std::time::Duration;

    use crate::run::Job;
    use crate::{Model, Options};

    type Meeting = Arc<(Mutex<Vec<ThreadId>>, Condvar)>;

    thread_local! {
        static MEETING: RefCell<Option<Meeting>> = const { RefCell::new(None) };
    }

    /// Where a test has called a meeting, a job goes on only once a second one is under way.
    pub(super) fn meeting_first<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
        let meeting = MEETING.with_borrow(Clone::clone);
        move || {
            if let Some((present, changed)) = meeting.as_deref() {
                present.lock().unwrap().push(std::thread::current().id());
                changed.notify_all();
                let patience = Duration::from_secs(60);
                let waited = changed.wait_timeout_while(present.lock().unwrap(), patience, |present| present.len() < 2);
                assert!(!waited.unwrap().1.timed_out(), "no other op ran meanwhile");
            }
            work()
        }
    }

    #[test]
    fn two_large_host_ops_run_on_two_threads_at_once() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let graph = r#"
            node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
                   attr { key: "shape" value { shape { dim { size: 256 } dim { size: 256 } } } } }
            node { name: "one" op: "MatMul" input: "x" input: "x" }
            node { name: "other" op: "MatMul" input: "x" input: "x" }"#;
        std::io::Write::write_all(&mut file, graph.as_bytes()).unwrap();
        let meeting = Meeting::default();
        MEETING.set(Some(meeting.clone()));

        let (model, options) = (Model::load(file.path()).unwrap(), Options { threads: Some(2), ..Options::default() });
        let job = Job::prepare(&model.loaded, &options).unwrap();
        let outputs = job.simulate(job.setup.conditions(), Vec::new(), &mut ()).outcome.unwrap();
        let [(_, one), (_, other)] = &crate::run::computed(outputs, &options)[..] else { panic!("two outputs") };
        assert_eq!(one, other);
        let threads = meeting.0.lock().unwrap();
        assert!(threads.len() == 2 && threads[0] != threads[1] && !threads.contains(&std::thread::current().id()));
    }
}
