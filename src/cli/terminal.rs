//! Standard output and error, and the progress line. A closed pipe is no error: the files still get written.

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressStyle};

use super::signals;
use crate::format::unless_closed;
use crate::ops::Effect;
use crate::profile::sweep::Overseer;
use crate::report::table::{printable, wrapped};
use crate::session::{Listener, RunProgress};
use crate::{Error, Result};

/// A run that is over sooner shows no progress at all.
const QUIET_FOR: Duration = Duration::from_millis(700);

/// A file has taken standard output, so the text goes to standard error.
static IS_DISPLACED: AtomicBool = AtomicBool::new(false);
/// The first fault in printing. It is kept to the end, so that the files still get written.
static FAULT: Mutex<Option<io::Error>> = Mutex::new(None);

pub(super) fn leave_standard_output() {
    IS_DISPLACED.store(true, Ordering::Relaxed);
}

pub(super) fn print(text: &str) {
    if IS_DISPLACED.load(Ordering::Relaxed) {
        anstream::stderr().write_all(text.as_bytes()).ok();
    } else {
        keep_fault(anstream::stdout().write_all(text.as_bytes()));
    }
}

pub(super) fn keep_fault(printed: io::Result<()>) {
    if let Err(error) = printed.and_then(|()| io::stdout().flush()).or_else(unless_closed) {
        FAULT.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
    }
}

/// Ends a command's output. It is an error if some of that was lost.
pub(super) fn finish() -> Result<()> {
    IS_DISPLACED.store(false, Ordering::Relaxed);
    let fault = FAULT.lock().unwrap_or_else(PoisonError::into_inner).take();
    fault.map_or(Ok(()), |error| Err(Error::invalid(format!("can't write standard output: {error}"))))
}

pub(super) fn print_error(error: &Error) {
    let (red, message) = (Style::new().bold().fg_color(Some(AnsiColor::Red.into())), format!("error: {error}"));
    // In a log, a sentence stays on one line, where a search can find it.
    let wraps = io::stderr().is_terminal();
    let lines = message.lines().map(|line| {
        let sentence = line.trim_start_matches(|c: char| c == ' ' || c == '.' || c.is_ascii_digit());
        // An excerpt of a file, and the mark beneath it, must stay aligned.
        if wraps && !sentence.contains("  ") {
            wrapped(&line[..line.len() - sentence.len()], sentence)
        } else {
            printable(line)
        }
    });
    let text = lines.collect::<Vec<_>>().join("\n").replacen("error:", &format!("{red}error:{red:#}"), 1);
    writeln!(anstream::stderr(), "{text}").ok();
}

/// Shows a bar for work that several threads share.
pub(super) fn with_bar<T>(work: impl FnOnce(&Overseer<'_>) -> T) -> T {
    signals::await_them();
    let (began, bar) = (Instant::now(), ProgressBar::no_length());
    let result = work(&|done, all| {
        if began.elapsed() >= QUIET_FOR {
            bar.set_length(all);
            bar.set_position(done);
        }
    });
    bar.finish_and_clear();
    result
}

/// Shows a run as it goes: what the host prints, and how far it has come.
pub(super) struct Console {
    steps: u64,
    began: Instant,
    bar: Option<ProgressBar>,
    shows_effects: bool,
    pub has_printed: bool,
}

impl Console {
    pub fn new(steps: u64) -> Console {
        signals::await_them();
        Console { steps, began: Instant::now(), bar: None, shows_effects: true, has_printed: false }
    }

    /// For a benchmark, whose every step would print the same.
    pub fn without_effects(steps: u64) -> Console {
        let mut console = Console::new(steps);
        console.shows_effects = false;
        console
    }
}

impl Listener for Console {
    fn effect(&mut self, effect: Effect) {
        let Some(text) = effect.printed().filter(|_| self.shows_effects) else { return };
        let text: String = text.lines().map(|line| printable(&line.replace('\t', "    ")) + "\n").collect();
        self.has_printed = true;
        match &self.bar {
            Some(bar) => bar.suspend(|| print(&text)),
            None => print(&text),
        }
    }

    fn progress(&mut self, progress: RunProgress) -> ControlFlow<()> {
        if self.began.elapsed() >= QUIET_FOR {
            let layout = if self.steps > 1 {
                "{bar:40} step {pos}/{len}, {msg}, {eta} left"
            } else {
                "{spinner} {msg}; Ctrl-C stops"
            };
            let fresh =
                || ProgressBar::new(self.steps).with_style(ProgressStyle::with_template(layout).expect("it is valid"));
            let bar = self.bar.get_or_insert_with(fresh);
            bar.set_position(progress.steps_done);
            bar.set_message(format!("{} simulated", progress.simulated));
        }
        if signals::has_come() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
