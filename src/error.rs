//! The one error type, whose kind decides the exit status.

use std::collections::BTreeSet;
use std::fmt;

use tpusim_tensor::Limit;

/// What every call of the library gives.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The model failed while running. Exit status 1.
    Failed,
    /// The call or the model is invalid or unsupported. Exit status 2.
    Invalid,
    /// The transfers are broken: a deadlock, a value never received, or ends that disagree. Exit status 3.
    Transfer,
    /// The run reached its time limit, or was told to stop. Exit status 1, or 130 after Ctrl-C.
    Stopped,
}

/// What a fault comes from, where code acts on that. No code reads a message, which may quote any text of the model's.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Cause {
    Other,
    PastLimit(Limit),
    OutOfMemory,
    /// The keys of the transfers that are broken.
    Channels(BTreeSet<String>),
    /// A pass asked for an edit that would break the graph.
    BadEdit,
}

/// A fault, worded for the user: it names their node, file or option, and the cure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<ErrorParts>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct ErrorParts {
    kind: ErrorKind,
    cause: Cause,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error(Box::new(ErrorParts { kind, cause: Cause::Other, message: message.into() }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn failed(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Failed, message)
    }

    pub(crate) fn past(limit: Limit, message: String) -> Error {
        Error(Box::new(ErrorParts { kind: ErrorKind::Invalid, cause: Cause::PastLimit(limit), message }))
    }

    pub(crate) fn out_of_memory(message: String) -> Error {
        Error(Box::new(ErrorParts { kind: ErrorKind::Failed, cause: Cause::OutOfMemory, message }))
    }

    /// For a [`Peer`](crate::Peer) whose own work has failed. Its kind is [`ErrorKind::Failed`].
    pub fn of_peer(message: impl Into<String>) -> Error {
        Error::failed(message)
    }

    /// Whether a core had no room for a buffer or a program.
    pub fn is_out_of_memory(&self) -> bool {
        self.0.cause == Cause::OutOfMemory
    }

    /// The transfers of these keys are broken.
    pub(crate) fn transfer(keys: impl IntoIterator<Item = impl ToString>, message: String) -> Error {
        let cause = Cause::Channels(keys.into_iter().map(|key| key.to_string()).collect());
        Error(Box::new(ErrorParts { kind: ErrorKind::Transfer, cause, message }))
    }

    pub(crate) fn bad_edit(message: String) -> Error {
        Error(Box::new(ErrorParts { kind: ErrorKind::Invalid, cause: Cause::BadEdit, message }))
    }

    /// Says where it happened, in front of the message.
    pub(crate) fn within(mut self, place: impl fmt::Display) -> Error {
        self.0.message = format!("{place}: {self}");
        self
    }

    pub(crate) fn followed_by(mut self, more: impl AsRef<str>) -> Error {
        self.0.message += more.as_ref();
        self
    }

    /// For a fault of an op that was running: the model has failed, unless it is past a limit and so is refused.
    pub(crate) fn into_failure(self) -> Error {
        self.unless_past_limit(ErrorKind::Failed)
    }

    /// For a fault that is the model's or its files', though an op met it while running.
    pub(crate) fn into_invalid(self) -> Error {
        self.unless_past_limit(ErrorKind::Invalid)
    }

    fn unless_past_limit(self, kind: ErrorKind) -> Error {
        if self.limit_passed().is_some() { self } else { Error::new(kind, self.0.message) }
    }

    pub(crate) fn limit_passed(&self) -> Option<Limit> {
        if let Cause::PastLimit(limit) = self.0.cause { Some(limit) } else { None }
    }

    pub(crate) fn is_bad_edit(&self) -> bool {
        self.0.cause == Cause::BadEdit
    }

    /// Whether the transfers of this key are among the broken ones.
    pub(crate) fn is_about_channel(&self, key: &str) -> bool {
        matches!(&self.0.cause, Cause::Channels(keys) if keys.contains(key))
    }

    /// On the command line, this decides the exit status.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<tpusim_tensor::Error> for Error {
    fn from(error: tpusim_tensor::Error) -> Error {
        match error.past {
            Some(limit) => Error::past(*limit, error.message),
            None => Error::invalid(error.message),
        }
    }
}

/// Returns an [`ErrorKind::Invalid`] error with a formatted message. `past = LIMIT` in front gives its cause.
macro_rules! bail {
    (past = $limit:expr, $($message:tt)*) => {
        return Err($crate::Error::past($limit, format!($($message)*)))
    };
    ($($message:tt)*) => {
        return Err($crate::Error::invalid(format!($($message)*)))
    };
}
pub(crate) use bail;
