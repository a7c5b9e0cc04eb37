//! The shapes in which PJRT's C interface passes things, and the one guard around each of its functions. The layouts
//! follow version 0.90 of OpenXLA's `pjrt_c_api.h`; a struct here may end early, where the rest is not used.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::errors::{ErrorCode, Failure, Outcome};

/// What a function returns: nothing, or an error that the caller destroys.
pub type Status = Option<Box<Failure>>;

/// Every struct begins with its size and a chain of extensions.
#[repr(C)]
pub struct Sized<T> {
    size: usize,
    extension: usize,
    pub fields: T,
}

impl<T> Sized<T> {
    pub fn new(fields: T) -> Sized<T> {
        Sized { size: size_of::<Self>(), extension: 0, fields }
    }

    pub fn extended_by<E: Extending>(self, fields: E) -> Sized<T> {
        let extension = Extension { size: size_of::<Extension<E>>(), kind: E::KIND, next: self.extension, fields };
        Sized { extension: Box::into_raw(Box::new(extension)).expose_provenance(), ..self }
    }
}

/// A link of that chain.
#[repr(C)]
struct Extension<E> {
    size: usize,
    kind: c_int,
    next: usize,
    fields: E,
}

/// The fields of one kind of extension.
pub trait Extending {
    const KIND: c_int;
}

/// A field that the callee fills.
#[repr(transparent)]
pub struct Out<T>(MaybeUninit<T>);

impl<T> Out<T> {
    pub fn set(&mut self, value: T) {
        self.0.write(value);
    }
}

/// The first of some items, whose number is passed apart from it.
#[repr(transparent)]
pub struct Items<T>(*const T);

/// Items and their number.
#[repr(C)]
pub struct List<T> {
    pub items: Items<T>,
    pub count: usize,
}

#[expect(unsafe_code, reason = "C passes arrays and extensions as pointers")]
mod pointers {
    use std::ptr::with_exposed_provenance;

    use super::{Extending, Extension, Items, Sized};

    impl<T> Sized<T> {
        pub fn extension<E: Extending>(&self) -> Option<&E> {
            let mut address = self.extension;
            // SAFETY: the caller vouches for its chain until the call returns, and every link begins alike.
            while let Some(link) = unsafe { with_exposed_provenance::<Extension<()>>(address).as_ref() } {
                if link.kind == E::KIND && link.size >= size_of::<Extension<E>>() {
                    // SAFETY: its kind and its size say that it has these fields.
                    return Some(unsafe { &(*with_exposed_provenance::<Extension<E>>(address)).fields });
                }
                address = link.next;
            }
            None
        }
    }

    // SAFETY: it is a shared reference in all but its lifetime.
    unsafe impl<T: Sync> Send for Items<T> {}
    // SAFETY: likewise.
    unsafe impl<T: Sync> Sync for Items<T> {}

    impl<T> Items<T> {
        /// `count` must be the number that came with them.
        pub fn get(&self, count: usize) -> &[T] {
            // SAFETY: PJRT's caller vouches for its arrays until the call returns, and ours are never freed before
            // their owners.
            if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.0, count) } }
        }

        /// For room that the caller has given for `count` results.
        #[expect(clippy::mut_from_ref, reason = "the room is the callee's alone")]
        pub fn room(&self, count: usize) -> &mut [std::mem::MaybeUninit<T>] {
            // SAFETY: nobody else touches that room until the call returns.
            if count == 0 {
                &mut []
            } else {
                unsafe { std::slice::from_raw_parts_mut(self.0.cast_mut().cast(), count) }
            }
        }
    }
}

impl<T> Items<T> {
    /// They must stay where they are for as long as the caller may look.
    pub fn of(items: &[T]) -> Items<T> {
        Items(items.as_ptr())
    }

    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// For an array with strides, which need not begin at its first element.
    pub fn offset(&self, items: isize) -> Items<T> {
        Items(self.0.wrapping_offset(items))
    }
}

impl<T> List<T> {
    pub fn of(items: &[T]) -> List<T> {
        List { items: Items::of(items), count: items.len() }
    }

    pub fn get(&self) -> &[T] {
        self.items.get(self.count)
    }
}

pub fn text(text: &str) -> List<u8> {
    List::of(text.as_bytes())
}

/// Bytes that the callee keeps, with the owner and the deleter that PJRT expects beside them.
#[repr(C)]
pub struct Serialized(List<u8>, usize, extern "C" fn(usize));

impl Serialized {
    pub fn of(bytes: &[u8]) -> Serialized {
        extern "C" fn keep(_: usize) {}
        Serialized(List::of(bytes), 0, keep)
    }
}

#[repr(C)]
pub struct Attribute {
    name: List<u8>,
    kind: c_int,
    value: u64,
    count: usize,
}

pub type Attributes = Vec<Sized<Attribute>>;

impl Attribute {
    pub fn integer(name: &'static str, value: usize) -> Sized<Attribute> {
        Sized::new(Attribute { name: text(name), kind: 1, value: value as u64, count: 1 })
    }

    pub fn integers(name: &'static str, values: &'static [i64]) -> Sized<Attribute> {
        let value = values.as_ptr().expose_provenance() as u64;
        Sized::new(Attribute { name: text(name), kind: 2, value, count: values.len() })
    }

    pub fn float(name: &'static str, value: f64) -> Sized<Attribute> {
        let mut bytes = [0; 8];
        bytes[..4].copy_from_slice(&(value as f32).to_ne_bytes());
        Sized::new(Attribute { name: text(name), kind: 3, value: u64::from_ne_bytes(bytes), count: 1 })
    }
}

/// The arguments of a function that tells one thing about an object.
#[repr(C)]
pub struct Query<Of: 'static, Answer> {
    pub of: &'static Of,
    pub answer: Out<Answer>,
}

/// No panic may unwind into C.
pub fn guarded(work: impl FnOnce() -> Outcome) -> Status {
    let panicked =
        |_| Err(Failure::new(ErrorCode::Internal, "tpusim has a bug, which it has printed; please report it"));
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked).err()
}

/// The address of a C function that runs `$body` on arguments of the type `$fields`.
macro_rules! function {
    ($fields:ty, $body:expr) => {
        $crate::pjrt::abi::function_on_whole!($crate::pjrt::abi::Sized<$fields>, |call| {
            let body: fn(&mut $fields) -> $crate::pjrt::errors::Outcome = $body;
            body(&mut call.fields)
        })
    };
}

/// As [`function`], for a body that gets the struct with its beginning.
macro_rules! function_on_whole {
    ($call:ty, $body:expr) => {{
        extern "C" fn function(call: &mut $call) -> $crate::pjrt::abi::Status {
            let body: fn(&mut $call) -> $crate::pjrt::errors::Outcome = $body;
            $crate::pjrt::abi::guarded(|| body(call))
        }
        (function as *const ()).expose_provenance()
    }};
}

/// As [`function`], for a [`Query`] that can't fail.
macro_rules! query {
    ($of:ty, $answer:ty, $body:expr) => {
        $crate::pjrt::abi::function!($crate::pjrt::abi::Query<$of, $answer>, |query| {
            let body: fn(&'static $of) -> $answer = $body;
            query.answer.set(body(query.of));
            Ok(())
        })
    };
}

/// As [`function`], for one that frees its only argument.
macro_rules! destructor {
    ($of:ty) => {
        $crate::pjrt::abi::function!(Option<Box<$of>>, |owned| {
            *owned = None;
            Ok(())
        })
    };
}

pub(super) use {destructor, function, function_on_whole, query};
