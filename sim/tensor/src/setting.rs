//! What a message may tell the user to set. The message holds a [`Setting`], and the front end chooses its words.

use std::cell::Cell;
use std::fmt;

/// Something that the user chooses. It displays in the [`Wording`] of the thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Setting {
    /// One input.
    Feed,
    /// Several.
    Feeds,
    FeedsOfAnyKind,
    Fetches,
    Targets,
    Inits,
    Signature,
    Tags,
    Steps,
    Chip,
    Cores,
    Topology,
    Slices,
    Optimize,
    Numerics,
    TimingOnly,
    Trips,
    SoftPlacement,
    Bridge,
    SkipPasses,
    AutoCluster,
    HostLatency,
    HostBandwidth,
    HostThreads,
    HostTime,
    Jitter,
    Schedule,
    Seed,
    Threads,
    OutputDir,
    MaxTime,
    MaxNesting,
    MaxCallDepth,
    MaxCopies,
    MaxCores,
    MaxTensorSize,
    MaxSteeringSize,
    MaxDecompressed,
    Trials,
    Tolerance,
    Out,
    Json,
    Trace,
    Html,
    Xprof,
    /// The way to run a model.
    Run,
    /// The way to an answer as data, which leaves out none of its rows.
    WholeAnswer,
    /// The way to a model's inspection as data.
    WholeInspection,
}

/// What a message says that a setting is, or should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    On,
    Number(u64),
    Text(&'a str),
    /// One of a few words, in lower case.
    Choice(&'static str),
    /// The entry of this name, whose value is for the user to fill in.
    Entry(&'a str),
}

/// How a front end spells a setting.
pub type Wording = fn(Setting, Option<Value<'_>>) -> String;

impl Setting {
    /// The variant's name in snake case, from which each front end makes most of its own.
    pub fn name(self) -> String {
        let mut name = String::new();
        for letter in format!("{self:?}").chars() {
            name.extend((letter.is_ascii_uppercase() && !name.is_empty()).then_some('_'));
            name.push(letter.to_ascii_lowercase());
        }
        name
    }

    /// The words for the setting at this value.
    pub fn at(self, value: Value<'_>) -> String {
        wording()(self, Some(value))
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&wording()(*self, None))
    }
}

/// The wording where no front end has chosen another: the names of the Rust API.
fn in_rust(setting: Setting, value: Option<Value<'_>>) -> String {
    use Setting::*;
    let name = setting.name();
    let path = match setting {
        MaxNesting | MaxCallDepth | MaxCopies | MaxCores | MaxTensorSize | MaxSteeringSize | MaxDecompressed => {
            format!("Limits::{name}")
        }
        Trials | Tolerance => format!("VerifyOptions::{name}"),
        FeedsOfAnyKind => "Options::feeds".into(),
        Run => "Model::run".into(),
        WholeInspection => "Model::inspect".into(),
        WholeAnswer => "the value itself".into(),
        HostTime => "Options::measure_host_time".into(),
        Out | Json | Trace | Html | Xprof | Cores => format!("Settings::{name}"),
        _ => format!("Options::{name}"),
    };
    let value = match value {
        None => return path,
        Some(Value::Entry(key)) if setting == Feed => return format!("{path}({key:?}, ...)"),
        Some(Value::Entry(key)) => return format!("{path}.push(({key:?}.into(), N))"),
        Some(Value::On) => "true".into(),
        Some(Value::Number(number)) => number.to_string(),
        Some(Value::Text(text)) => format!("{text:?}.into()"),
        Some(Value::Choice(word)) => format!("{setting:?}::{}{}", word[..1].to_uppercase(), &word[1..]),
    };
    let is_optional = matches!(setting, SoftPlacement | Bridge | Schedule | Signature);
    if is_optional { format!("{path} = Some({value})") } else { format!("{path} = {value}") }
}

thread_local! {
    static WORDING: Cell<Wording> = const { Cell::new(in_rust) };
}

/// The wording of the front end that this thread works for. Whoever starts a thread hands it on.
pub fn wording() -> Wording {
    WORDING.get()
}

/// Runs `work` with this as its [`wording`].
pub fn with_wording<R>(wording: Wording, work: impl FnOnce() -> R) -> R {
    struct Restore(Wording);

    impl Drop for Restore {
        fn drop(&mut self) {
            WORDING.set(self.0);
        }
    }

    let _restore = Restore(WORDING.replace(wording));
    work()
}
