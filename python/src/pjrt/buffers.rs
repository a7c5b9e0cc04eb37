//! Buffers, and their ways to the devices and back.

use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tpusim::Array;

use super::abi::{Items, List, Out, Query, Sized, destructor, function, query};
use super::devices::{Device, Memory};
use super::elements::{Element, dense_tail, gathered, reordered};
use super::errors::{Event, Failure, Outcome};
use super::layouts::{Layout, Stated};
use super::runtime::runtime;
use super::table::Table;

pub struct JaxBuffer {
    element: Element,
    dims: Vec<i64>,
    memory: &'static Memory,
    /// Unless it is row-major.
    layout: Option<Layout>,
    contents: Mutex<Contents>,
}

#[derive(Clone)]
pub enum Contents {
    Array(tpusim::Buffer),
    Token,
    Deleted,
}

impl JaxBuffer {
    pub fn new(
        element: Element,
        contents: Contents,
        memory: &'static Memory,
        layout: Option<Layout>,
    ) -> Box<JaxBuffer> {
        let dims = if let Contents::Array(array) = &contents { array.shape() } else { &[] };
        let dims = dims.iter().map(|&size| size as i64).collect();
        Box::new(JaxBuffer { element, dims, memory, layout, contents: Mutex::new(contents) })
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Nothing for a token.
    pub fn array(&self) -> Outcome<Option<tpusim::Buffer>> {
        match &*self.contents() {
            Contents::Array(array) => Ok(Some(array.clone())),
            Contents::Token => Ok(None),
            Contents::Deleted => Err(Failure::invalid("Buffer has been deleted or donated.")),
        }
    }

    pub fn delete(&self) {
        *self.contents() = Contents::Deleted;
    }

    pub fn layout(&self) -> Layout {
        self.layout.clone().unwrap_or_else(|| Layout::row_major(self.dims.len()))
    }

    fn host_bytes(&self) -> Outcome<usize> {
        Ok(self.element.describe()?.1 * self.dims.iter().product::<i64>() as usize)
    }
}

#[repr(C)]
struct FromHost {
    client: usize,
    data: Items<u8>,
    element: Element,
    dims: List<i64>,
    strides: List<i64>,
    semantics: c_int,
    to: Destination,
    layout: Option<&'static Sized<Stated>>,
    done: Out<Box<Event>>,
    buffer: Out<Box<JaxBuffer>>,
}

#[repr(C)]
struct Uninitialized {
    client: usize,
    dims: List<i64>,
    element: Element,
    layout: Option<&'static Sized<Stated>>,
    to: Destination,
    buffer: Out<Box<JaxBuffer>>,
}

#[repr(C)]
struct Destination {
    device: Option<&'static Device>,
    memory: Option<&'static Memory>,
}

impl Destination {
    fn memory(&self) -> Outcome<&'static Memory> {
        let memory = self.memory.or_else(|| Some(self.device?.memories[0]));
        memory.ok_or_else(|| Failure::invalid("a buffer needs a device or a memory"))
    }
}

#[repr(C)]
struct ToHost {
    buffer: &'static JaxBuffer,
    layout: Option<&'static Sized<Stated>>,
    room: List<u8>,
    done: Out<Option<Box<Event>>>,
}

#[repr(C)]
struct CopyTo<Place: 'static> {
    buffer: &'static JaxBuffer,
    to: &'static Place,
    copy: Out<Box<JaxBuffer>>,
}

pub fn fill(table: &mut Table) {
    table.set("Client_BufferFromHostBuffer", function!(FromHost, from_host));
    table.set("Client_CreateUninitializedBuffer", function!(Uninitialized, uninitialized));
    table.set("Buffer_ToHostBuffer", function!(ToHost, to_host));
    table.set("Buffer_CopyToMemory", function!(CopyTo<Memory>, |call| copy(call.buffer, call.to, &mut call.copy)));
    table.set("Buffer_CopyToDevice", function!(CopyTo<Device>, |it| copy(it.buffer, it.to.memories[0], &mut it.copy)));
    table.set("Buffer_ReadyEvent", function!(Query<JaxBuffer, Box<Event>>, ready));
    table.set("Buffer_Destroy", destructor!(JaxBuffer));
    table.set("Buffer_Delete", function!(&JaxBuffer, delete));
    table.set("Buffer_IsDeleted", query!(JaxBuffer, bool, |buffer| matches!(*buffer.contents(), Contents::Deleted)));
    table.set("Buffer_IsOnCpu", query!(JaxBuffer, bool, |_| false));
    table.set("Buffer_ElementType", query!(JaxBuffer, Element, |buffer| buffer.element));
    table.set("Buffer_DynamicDimensionIndices", query!(JaxBuffer, List<usize>, |_| List::of(&[])));
    table.set("Buffer_Device", query!(JaxBuffer, &Device, |buffer| buffer.memory.device()));
    table.set("Buffer_Memory", query!(JaxBuffer, &Memory, |buffer| buffer.memory));
    table.set("Buffer_OnDeviceSizeInBytes", function!(Query<JaxBuffer, usize>, size));
    table.set("Buffer_UnsafePointer", function!(Query<JaxBuffer, usize>, address));
    for name in ["Buffer_Dimensions", "Buffer_UnpaddedDimensions"] {
        table.set(name, query!(JaxBuffer, List<i64>, |buffer| List::of(&buffer.dims)));
    }
}

fn sizes(dims: &List<i64>) -> Vec<usize> {
    dims.get().iter().map(|&size| size as usize).collect()
}

fn asked_for(layout: Option<&Sized<Stated>>) -> Option<Layout> {
    Stated::order(layout).map(|order| Layout::of_order(order.iter()))
}

fn from_host(call: &mut FromHost) -> Outcome {
    let ((dtype, size), dims, memory) = (call.element.describe()?, sizes(&call.dims), call.to.memory()?);
    let contents = if call.element == Element::TOKEN {
        Contents::Token
    } else {
        let array = match dense_tail(&dims, call.strides.get(), size) {
            (0, bytes) => Array::from_bytes(dtype, &dims, call.data.get(bytes)),
            _ => Array::from_shared(dtype, &dims, gathered(&call.data, &dims, call.strides.get(), size)),
        }?;
        Contents::Array(runtime().request(|session| session.upload(array, memory.place()))?)
    };
    call.buffer.set(JaxBuffer::new(call.element, contents, memory, asked_for(call.layout)));
    call.done.set(Box::default());
    Ok(())
}

fn uninitialized(call: &mut Uninitialized) -> Outcome {
    let ((dtype, size), dims, memory) = (call.element.describe()?, sizes(&call.dims), call.to.memory()?);
    let array = runtime().request(|session| match session.options().timing_only {
        true => session.put_unknown(dtype, &dims, memory.place()),
        false => session
            .put(Array::from_shared(dtype, &dims, vec![0; size * dims.iter().product::<usize>()])?, memory.place()),
    })?;
    call.buffer.set(JaxBuffer::new(call.element, Contents::Array(array), memory, asked_for(call.layout)));
    Ok(())
}

fn to_host(call: &mut ToHost) -> Outcome {
    let (held, bytes) = (call.buffer.array()?, call.buffer.host_bytes()?);
    if call.room.items.is_null() {
        call.room.count = bytes;
    } else if call.room.count < bytes {
        return Err(Failure::invalid(format!("a buffer of {bytes} bytes does not fit in {}", call.room.count)));
    } else if let Some(held) = held {
        let site = runtime().site();
        runtime().with_process(|process| process.download(&held, site));
        let array = runtime().values(held.peek(), held.dtype(), held.shape())?;
        let size = call.buffer.element.describe()?.1;
        let in_order = Stated::order(call.layout).map(|order| reordered(&array, order, size));
        call.room.items.room(bytes).write_copy_of_slice(in_order.as_deref().unwrap_or(array.bytes()));
    }
    call.done.set(Some(Box::default()));
    Ok(())
}

fn copy(buffer: &JaxBuffer, to: &'static Memory, copy: &mut Out<Box<JaxBuffer>>) -> Outcome {
    let contents = match buffer.array()? {
        Some(array) => Contents::Array(runtime().request(|session| session.copy(&array, to.place()))?),
        None => Contents::Token,
    };
    copy.set(JaxBuffer::new(buffer.element, contents, to, buffer.layout.clone()));
    Ok(())
}

/// JAX asks for this event only when it is about to wait.
fn ready(query: &mut Query<JaxBuffer, Box<Event>>) -> Outcome {
    if let Ok(Some(array)) = query.of.array()
        && let Some(site) = runtime().site()
    {
        runtime().with_process(|process| process.await_later(array, site));
    }
    query.answer.set(Box::default());
    Ok(())
}

fn delete(buffer: &mut &JaxBuffer) -> Outcome {
    buffer.delete();
    Ok(())
}

fn size(query: &mut Query<JaxBuffer, usize>) -> Outcome {
    let in_hbm = query.of.array()?.map(|array| array.hbm_bytes() as usize).filter(|&bytes| bytes > 0);
    query.answer.set(in_hbm.map_or_else(|| query.of.host_bytes(), Ok)?);
    Ok(())
}

/// A TPU's addresses can only be compared, so any number that tells buffers apart will do.
fn address(query: &mut Query<JaxBuffer, usize>) -> Outcome {
    query.of.array()?;
    query.answer.set(std::ptr::from_ref(query.of).addr());
    Ok(())
}
