//! Large buffers that are used again, since a fresh one costs a fault for each page.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Spares up to here are kept even if they raise the peak of memory.
const CHEAP_WORDS: usize = (128 << 20) / 8;
const MOST_WORDS: usize = (2 << 30) / 8;
const MOST_BUFFERS: usize = 256;

struct Spares {
    /// Oldest first.
    buffers: Vec<Vec<u64>>,
    words: usize,
    /// The words that tensors hold, and the most that they have held.
    in_use: usize,
    peak: usize,
}

fn spares() -> MutexGuard<'static, Spares> {
    static SPARES: Mutex<Spares> = Mutex::new(Spares { buffers: Vec::new(), words: 0, in_use: 0, peak: 0 });
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Spares {
    fn trim(&mut self, words: usize) {
        while self.words > words || self.buffers.len() > MOST_BUFFERS {
            self.words -= self.buffers.remove(0).len();
        }
    }

    /// The newest spare that fits without much waste: it is the likeliest to be in the cache still.
    fn take(&mut self, len: usize) -> Option<Vec<u64>> {
        let place = self.buffers.iter().rposition(|words| (len..=len + len / 4).contains(&words.len()));
        let spare = place.map(|place| self.buffers.remove(place));
        self.words -= spare.as_ref().map_or(0, Vec::len);
        self.in_use += spare.as_ref().map_or(len, Vec::len);
        self.peak = self.peak.max(self.in_use);
        if spare.is_none() {
            self.trim(CHEAP_WORDS + self.peak - self.in_use);
        }
        spare
    }
}

/// At least `len` words, which hold what their last owner left there unless `zeroed`.
pub(crate) fn take(len: usize, zeroed: bool) -> Vec<u64> {
    let spare = spares().take(len);
    let Some(mut words) = spare else { return fresh_words(len) };
    if zeroed {
        words[..len].fill(0);
    }
    words
}

pub(crate) fn give_back(words: Vec<u64>) {
    let mut spares = spares();
    spares.in_use -= words.len();
    spares.words += words.len();
    spares.buffers.push(words);
    spares.trim(MOST_WORDS);
}

/// Zeros that the system has not yet backed with memory.
fn fresh_words(len: usize) -> Vec<u64> {
    let mut words = vec![0; len];
    prefer_huge_pages(&mut words);
    words
}

/// With small pages, faults take longer than reading a model's weights, and products miss the address cache.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the standard library has no `madvise`")]
fn prefer_huge_pages(words: &mut [u64]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = words.as_ptr().addr().wrapping_neg() % HUGE_PAGE / 8;
    if let Some(aligned) = words.get_mut(skipped..).filter(|aligned| size_of_val(*aligned) >= HUGE_PAGE) {
        // SAFETY: the range lies within `words`, and this advice changes no content. It may fail without harm.
        unsafe { libc::madvise(aligned.as_mut_ptr().cast(), size_of_val(aligned), libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages(_: &mut [u64]) {}
