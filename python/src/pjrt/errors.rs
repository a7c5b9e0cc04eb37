//! Errors and events. All work is done when its call returns, so an event is ready from the start.

use std::ffi::c_int;

use tpusim::ErrorKind;

use super::abi::{List, Status, destructor, function, query, text};
use super::table::Table;

pub type Outcome<T = ()> = Result<T, Box<Failure>>;

#[derive(Clone, Copy)]
pub enum ErrorCode {
    Cancelled = 1,
    InvalidArgument = 3,
    ResourceExhausted = 8,
    Unimplemented = 12,
    Internal = 13,
}

pub struct Failure {
    code: ErrorCode,
    pub message: String,
}

impl Failure {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Box<Failure> {
        Box::new(Failure { code, message: message.into() })
    }

    pub fn invalid(message: impl Into<String>) -> Box<Failure> {
        Failure::new(ErrorCode::InvalidArgument, message)
    }
}

impl From<tpusim::Error> for Box<Failure> {
    fn from(error: tpusim::Error) -> Box<Failure> {
        let code = match error.kind() {
            _ if error.is_out_of_memory() => ErrorCode::ResourceExhausted,
            ErrorKind::Invalid => ErrorCode::InvalidArgument,
            ErrorKind::Stopped => ErrorCode::Cancelled,
            _ => ErrorCode::Internal,
        };
        Failure::new(code, format!("tpusim: {error}"))
    }
}

impl From<pyo3::PyErr> for Box<Failure> {
    fn from(error: pyo3::PyErr) -> Box<Failure> {
        Failure::new(ErrorCode::Internal, format!("tpusim: {error}"))
    }
}

#[derive(Default)]
pub struct Event;

#[repr(C)]
struct OnReady {
    event: &'static Event,
    callback: extern "C" fn(Status, usize),
    argument: usize,
}

/// They destroy an error, and tell its message and its code.
pub fn functions() -> [usize; 3] {
    [
        destructor!(Failure),
        query!(Failure, List<u8>, |failure| text(&failure.message)),
        query!(Failure, c_int, |failure| failure.code as c_int),
    ]
}

pub fn fill(table: &mut Table) {
    for (name, function) in ["Error_Destroy", "Error_Message", "Error_GetCode"].into_iter().zip(functions()) {
        table.set(name, function);
    }
    table.set("Event_Destroy", destructor!(Event));
    table.set("Event_IsReady", query!(Event, bool, |_| true));
    table.do_nothing_for(&["Event_Error", "Event_Await"]);
    table.set("Event_OnReady", function!(OnReady, on_ready));
}

fn on_ready(call: &mut OnReady) -> Outcome {
    (call.callback)(None, call.argument);
    Ok(())
}
