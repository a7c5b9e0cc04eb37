//! Where a tensor's elements live: in place, on the heap, in a large buffer that is used again, or with the caller.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use crate::{spares, strided};

const INLINE_WORDS: usize = 2;
/// From about here on, the allocator hands memory back to the system, and using it anew costs a fault for each page.
const LARGE_WORDS: usize = (32 << 10) / 8;
const LEAST_BORROWED_WORDS: usize = 512;
const CACHE_LINE_WORDS: usize = 8;

/// Vector loads and stores that straddle two lines are slower.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct CacheLine([u64; CACHE_LINE_WORDS]);

/// Numbers are kept in words rather than bytes, so that every element type is aligned.
#[derive(Clone, Debug)]
pub(crate) enum Storage {
    Inline([u64; INLINE_WORDS]),
    Small(Arc<[CacheLine]>),
    Large(Arc<Buffer>),
    /// Whole aligned words that belong to somebody else, and are never written.
    Borrowed(Borrowed),
    /// Strings exist only on the host; kernels never see them.
    Strings(Arc<[Vec<u8>]>),
}

#[derive(Clone)]
pub(crate) struct Borrowed(Arc<dyn AsRef<[u8]> + Send + Sync>);

impl std::fmt::Debug for Borrowed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Borrowed")
    }
}

impl Storage {
    /// Gives the owner back unless its bytes are aligned words, and so many that a copy would cost more than sharing.
    pub(crate) fn borrowed<T: AsRef<[u8]> + Send + Sync + 'static>(owner: T) -> Result<Storage, T> {
        match bytemuck::try_cast_slice::<u8, u64>(owner.as_ref()) {
            Ok(words) if words.len() >= LEAST_BORROWED_WORDS => Ok(Storage::Borrowed(Borrowed(Arc::new(owner)))),
            _ => Err(owner),
        }
    }

    #[cold]
    fn make_own(&mut self) -> &mut [u64] {
        let words = self.words();
        let mut own = Storage::new(size_of_val(words), false);
        own.words_mut()[..words.len()].copy_from_slice(words);
        *self = own;
        self.words_mut()
    }

    /// Room for `bytes`, which hold what an earlier tensor left there unless `zeroed`.
    #[inline]
    pub(crate) fn new(bytes: usize, zeroed: bool) -> Storage {
        match bytes.div_ceil(8) {
            0..=INLINE_WORDS => Storage::Inline([0; INLINE_WORDS]),
            words @ ..LARGE_WORDS => Storage::Small(bytemuck::zeroed_arc_slice(words.div_ceil(CACHE_LINE_WORDS))),
            words => Storage::Large(Arc::new(Buffer::new(words, zeroed))),
        }
    }

    #[inline]
    pub(crate) fn words(&self) -> &[u64] {
        match self {
            Storage::Inline(words) => words,
            Storage::Small(lines) => bytemuck::cast_slice(lines),
            Storage::Large(buffer) => &buffer.words[buffer.start..],
            Storage::Borrowed(Borrowed(owner)) => bytemuck::cast_slice((**owner).as_ref()),
            Storage::Strings(_) => &[],
        }
    }

    /// Copies first if the words are shared.
    #[inline]
    pub(crate) fn words_mut(&mut self) -> &mut [u64] {
        match self {
            Storage::Inline(words) => words,
            Storage::Small(lines) => bytemuck::cast_slice_mut(Arc::make_mut(lines)),
            Storage::Large(buffer) => {
                let buffer = Arc::make_mut(buffer);
                &mut buffer.words[buffer.start..]
            }
            Storage::Borrowed(_) => self.make_own(),
            Storage::Strings(_) => &mut [],
        }
    }
}

/// Words that go to the spares when their last owner drops them.
#[derive(Debug)]
pub(crate) struct Buffer {
    words: Vec<u64>,
    /// The first word on a cache line's boundary.
    start: usize,
    pub len: usize,
}

impl Buffer {
    fn new(len: usize, zeroed: bool) -> Buffer {
        let words = spares::take(len + CACHE_LINE_WORDS, zeroed);
        let start = (words.as_ptr().addr() / 8).wrapping_neg() % CACHE_LINE_WORDS;
        Buffer { words, start, len }
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Buffer {
        let mut copy = Buffer::new(self.len, false);
        let (target, source) = (&mut copy.words[copy.start..][..self.len], &self.words[self.start..][..self.len]);
        strided::copy_bytes(bytemuck::cast_slice_mut(target), bytemuck::cast_slice(source));
        copy
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        spares::give_back(std::mem::take(&mut self.words));
    }
}
