//! JAX's callbacks as the host of a launch. PJRT has a function for each channel and device; the last send of a callback
//! runs its Python, whose results the receives then find.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tpusim::{Array, Crossing, Error, Peer, Reply};

use super::abi::{Items, List, Out, Status, destructor, function, query};
use super::errors::{ErrorCode, Event, Failure, Outcome};
use super::runtime::runtime;
use super::table::Table;

/// By device.
#[repr(C)]
pub struct CallbackLists {
    senders: Items<Items<Callback<Sender>>>,
    receivers: Items<Items<Callback<Receiver>>>,
    sender_count: usize,
    receiver_count: usize,
}

#[repr(C)]
struct Callback<F> {
    channel: i64,
    argument: usize,
    function: F,
}

type MakeFailure = extern "C" fn(c_int, Items<u8>, usize) -> Box<Failure>;
type Sender = extern "C" fn(&mut Chunk, &MakeFailure, usize, bool, usize) -> Status;
type Receiver = extern "C" fn(Box<Stream>, usize);

/// Bytes, which whoever gets them frees.
#[repr(C)]
struct Chunk {
    bytes: List<u8>,
    free: extern "C" fn(Items<u8>, Option<Box<Array>>),
    owner: Option<Box<Array>>,
}

/// Where a reply is written.
#[derive(Clone)]
struct Stream {
    total: usize,
    bytes: Arc<Mutex<Vec<u8>>>,
}

impl Stream {
    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.bytes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Transfers<'a> {
    lists: &'a CallbackLists,
    /// By member and channel: the receives that have no reply yet.
    open: HashMap<(usize, i64), Stream>,
}

impl Transfers<'_> {
    pub fn new(lists: &CallbackLists) -> Transfers<'_> {
        Transfers { lists, open: HashMap::new() }
    }
}

/// JAX names each transfer by its channel's number.
fn find<'a, F>(by_device: &'a Items<Items<Callback<F>>>, count: usize, at: Crossing<'_>) -> Option<&'a Callback<F>> {
    let channel: i64 = at.name().parse().ok().filter(|_| count > 0)?;
    by_device.get(at.member() + 1)[at.member()].get(count).iter().find(|callback| callback.channel == channel)
}

impl Peer for Transfers<'_> {
    fn accept(&mut self, crossing: Crossing<'_>, value: Option<Array>) -> tpusim::Result<()> {
        extern "C" fn free(_: Items<u8>, _: Option<Box<Array>>) {}
        extern "C" fn make_failure(_: c_int, message: Items<u8>, length: usize) -> Box<Failure> {
            Failure::new(ErrorCode::Internal, String::from_utf8_lossy(message.get(length)))
        }
        let Some(callback) = find(&self.lists.senders, self.lists.sender_count, crossing) else {
            return Err(Error::of_peer(format!(
                "the program sends on `{}`, for which JAX has no callback",
                crossing.name()
            )));
        };
        let array = Box::new(runtime().values(value, crossing.dtype(), crossing.shape())?);
        let (size, bytes) = (array.bytes().len(), List::of(array.bytes()));
        let mut chunk = std::mem::ManuallyDrop::new(Chunk { bytes, free, owner: Some(array) });
        let send = || (callback.function)(&mut chunk, &(make_failure as MakeFailure), size, true, callback.argument);
        runtime().in_callback(send).map_or(Ok(()), |failure| Err(Error::of_peer(failure.message)))
    }

    fn reply(&mut self, crossing: Crossing<'_>) -> tpusim::Result<Reply> {
        let Some(callback) = find(&self.lists.receivers, self.lists.receiver_count, crossing) else {
            return Ok(Reply::Never);
        };
        let stream = match self.open.entry((crossing.member(), callback.channel)) {
            Entry::Occupied(open) => open.remove(),
            Entry::Vacant(_) => {
                let stream = Stream { total: crossing.bytes(), bytes: Arc::default() };
                (callback.function)(Box::new(stream.clone()), callback.argument);
                stream
            }
        };
        if stream.bytes().len() < stream.total {
            self.open.insert((crossing.member(), callback.channel), stream);
            return Ok(Reply::NotYet);
        }
        let bytes = std::mem::take(&mut *stream.bytes());
        Array::from_shared(crossing.dtype(), crossing.shape(), bytes).map(Reply::Value)
    }

    fn excuse(&self, _: Crossing<'_>) -> (String, String) {
        ("JAX".into(), "has no result of a callback for it".into())
    }
}

#[repr(C)]
struct AddChunk {
    stream: &'static Stream,
    chunk: &'static ForeignChunk,
    done: Out<Box<Event>>,
}

#[repr(C)]
struct ForeignChunk {
    bytes: List<u8>,
    free: extern "C" fn(Items<u8>, usize),
    owner: usize,
}

pub fn fill(table: &mut Table) {
    table.set("CopyToDeviceStream_Destroy", destructor!(Stream));
    table.set("CopyToDeviceStream_AddChunk", function!(AddChunk, add_chunk));
    table.set("CopyToDeviceStream_TotalBytes", query!(Stream, usize, |stream| stream.total));
    table.set("CopyToDeviceStream_GranuleSize", query!(Stream, usize, |_| 1));
    table.set("CopyToDeviceStream_CurrentBytes", query!(Stream, usize, |stream| stream.bytes().len()));
}

/// Too many bytes are refused where they become an array.
fn add_chunk(call: &mut AddChunk) -> Outcome {
    let ForeignChunk { bytes, free, owner } = call.chunk;
    call.stream.bytes().extend_from_slice(bytes.get());
    free(bytes.items.offset(0), *owner);
    call.done.set(Box::default());
    Ok(())
}
