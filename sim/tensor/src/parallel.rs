//! The threads that kernels share. Sums are cut by shape alone, so results are the same at any thread count.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crate::setting::{Wording, with_wording, wording};
use crate::{Limit, limit};

/// How long a thread stays awake for want of work. Waking one takes as long as a small kernel, and kernels come in bursts.
const PATIENCE: Duration = Duration::from_micros(100);

/// A number of threads for kernels: the caller's own, and helpers that start on first use. Clones share the helpers.
#[derive(Clone, Debug)]
pub struct Pool {
    helpers: usize,
    /// Of the thread that made the pool. It holds for whichever thread enters it.
    tensor_size: Limit,
    /// Likewise.
    wording: Wording,
    /// `None` inside if the system refused the threads; the caller then works alone.
    started: Arc<OnceLock<Option<rayon::ThreadPool>>>,
    /// The helpers that stay awake.
    awake: Arc<AtomicUsize>,
    stop: Option<Arc<dyn Stop>>,
}

/// Asked between the tasks of a large kernel, from any thread.
pub trait Stop: Debug + Send + Sync {
    /// Why the kernel is to be given up, if it is.
    fn reason(&self) -> Option<String>;
}

/// A kernel that is given up unwinds with this, so that nothing can read its unfinished result.
struct Stopped(String);

thread_local! {
    static CURRENT: RefCell<Option<Pool>> = const { RefCell::new(None) };
}

impl Pool {
    pub fn new(threads: usize) -> Pool {
        Pool {
            helpers: threads.saturating_sub(1),
            tensor_size: limit::tensor_size(),
            wording: wording(),
            started: Arc::default(),
            awake: Arc::default(),
            stop: None,
        }
    }

    /// Work in such a pool must be within [`until_stopped`].
    pub fn stopped_by(self, stop: impl Stop + 'static) -> Pool {
        Pool { stop: Some(Arc::new(stop)), ..self }
    }

    pub fn threads(&self) -> usize {
        self.helpers + 1
    }

    /// Runs `work` with this pool serving the kernels that it calls. Outside any pool, kernels are serial.
    pub fn enter<R>(&self, work: impl FnOnce() -> R) -> R {
        let _restore = Restore(CURRENT.replace(Some(self.clone())));
        with_wording(self.wording, || limit::with_tensor_size(self.tensor_size, work))
    }
}

/// What `work` gives, or the reason for which one of its kernels was given up.
pub fn until_stopped<R>(work: impl FnOnce() -> R) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| match panic.downcast::<Stopped>() {
        Ok(stopped) => stopped.0,
        Err(panic) => resume_unwind(panic),
    })
}

/// Gives up the kernel, if its pool says so. A long serial kernel calls it now and then.
pub(crate) fn heed_stop() {
    if let Some(reason) = CURRENT.with_borrow(|pool| pool.as_ref()?.stop.as_ref()?.reason()) {
        resume_unwind(Box::new(Stopped(reason)));
    }
}

struct Restore(Option<Pool>);

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

/// Runs `worker` on this thread and on up to `wanted - 1` helpers. Kernels that it calls are serial.
fn run_workers(wanted: usize, worker: &(dyn Fn() + Sync)) {
    let Some(pool) = CURRENT.with_borrow(|pool| pool.clone().filter(|pool| pool.helpers > 0)) else { return worker() };
    let serial = Pool { helpers: 0, ..pool.clone() };
    let worker = || serial.enter(worker);
    let start = || rayon::ThreadPoolBuilder::new().num_threads(pool.helpers).thread_name(|i| format!("kernel-{i}"));
    let Some(threads) = pool.started.get_or_init(|| start().build().ok()) else { return worker() };
    let helpers = pool.helpers.min(wanted - 1);
    let unfinished = AtomicUsize::new(helpers);
    threads.in_place_scope(|scope| {
        for _ in 0..helpers {
            scope.spawn(|_| {
                worker();
                unfinished.fetch_sub(1, Ordering::Relaxed);
            });
        }
        for _ in pool.awake.fetch_max(helpers, Ordering::Relaxed)..helpers {
            let awake = pool.awake.clone();
            threads.spawn(move || stay_awake(&awake));
        }
        worker();
        let since = Instant::now();
        while unfinished.load(Ordering::Relaxed) > 0 && since.elapsed() < PATIENCE {
            std::hint::spin_loop();
        }
    });
}

/// Keeps a helper taking jobs until none has come for a while.
fn stay_awake(awake: &AtomicUsize) {
    let mut since = Instant::now();
    while since.elapsed() < PATIENCE {
        match rayon::yield_now() {
            Some(rayon::Yield::Executed) => since = Instant::now(),
            _ => std::hint::spin_loop(),
        }
    }
    awake.fetch_sub(1, Ordering::Relaxed);
}

/// How many threads a kernel that starts here may use.
pub(crate) fn threads() -> usize {
    CURRENT.with_borrow(|pool| pool.as_ref().map_or(1, Pool::threads))
}

/// Runs `work` on every task, in any order.
pub(crate) fn for_each<T: Send>(tasks: impl ExactSizeIterator<Item = T>, work: impl Fn(T) + Sync) {
    if tasks.len() <= 1 {
        return tasks.for_each(work);
    }
    share(tasks.collect(), |claims| claims.for_each(&work));
}

/// Runs `worker` on each thread that takes part. It is to do tasks until none is left.
pub(crate) fn share<T: Send>(tasks: VecDeque<T>, worker: impl Fn(Claims<'_, T>) + Sync) {
    let (workers, caller) = (tasks.len().min(threads()), std::thread::current().id());
    let tasks = Mutex::new(tasks);
    run_workers(workers, &|| {
        worker(Claims { tasks: &tasks, workers, is_caller: std::thread::current().id() == caller })
    });
}

/// One thread's end of a queue of tasks.
pub(crate) struct Claims<'a, T> {
    tasks: &'a Mutex<VecDeque<T>>,
    workers: usize,
    is_caller: bool,
}

impl<T> Claims<'_, T> {
    /// A task for later, if that leaves one for each other thread.
    pub fn one_to_spare(&mut self) -> Option<T> {
        self.one_of_at_least(self.workers)
    }

    fn one_of_at_least(&mut self, least: usize) -> Option<T> {
        heed_stop();
        let mut tasks = self.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        // With the caller at one end and the helpers at the other, each meets the data that the last kernel left in its cache.
        let pop = if self.is_caller { VecDeque::pop_front } else { VecDeque::pop_back };
        if tasks.len() >= least { pop(&mut tasks) } else { None }
    }
}

impl<T> Iterator for Claims<'_, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.one_of_at_least(1)
    }
}
