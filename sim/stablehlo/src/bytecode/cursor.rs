//! A stretch of the file, and the encodings of its numbers. No count is believed that the stretch could not hold.

use std::borrow::Cow;
use std::fmt::Display;

use tpusim_hlo::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct ByteCursor<'a> {
    rest: &'a [u8],
    /// In the whole file.
    offset: usize,
}

impl<'a> ByteCursor<'a> {
    pub fn new(bytes: &'a [u8]) -> ByteCursor<'a> {
        ByteCursor { rest: bytes, offset: 0 }
    }

    pub fn offset(&self) -> usize {
        self.offset
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        let (bytes, rest) = self.rest.split_at_checked(count).ok_or_else(|| self.damaged("the data ends early"))?;
        *self = ByteCursor { rest, offset: self.offset + count };
        Ok(bytes)
    }

    pub fn part(&mut self, size: usize) -> Result<ByteCursor<'a>> {
        let offset = self.offset;
        self.bytes(size).map(|rest| ByteCursor { rest, offset })
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.bytes(1).map(|bytes| bytes[0])
    }

    /// The trailing zeros of the first byte count the bytes that follow it.
    pub fn varint(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros();
        let high = self.bytes(more as usize)?.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte));
        Ok(if first == 0 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    /// The sign is the lowest bit.
    pub fn signed(&mut self) -> Result<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn flagged(&mut self) -> Result<(u64, bool)> {
        self.varint().map(|both| (both >> 1, both & 1 == 1))
    }

    /// For a flag that only later formats have.
    pub fn flagged_if(&mut self, has_flag: bool, otherwise: bool) -> Result<(u64, bool)> {
        if has_flag { self.flagged() } else { self.varint().map(|number| (number, otherwise)) }
    }

    /// A number of things that follow, of a byte or more each.
    pub fn count(&mut self) -> Result<usize> {
        self.varint().and_then(|count| self.plausible(count))
    }

    pub fn plausible(&self, count: u64) -> Result<usize> {
        let count = usize::try_from(count).ok().filter(|&count| count <= self.rest.len());
        count.ok_or_else(|| self.damaged("the data ends early"))
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    pub fn blob(&mut self) -> Result<&'a [u8]> {
        self.count().and_then(|size| self.bytes(size))
    }

    pub fn terminated_text(&mut self) -> Result<Cow<'a, str>> {
        let length = self.rest.iter().take_while(|&&byte| byte != 0).count();
        self.bytes(length + 1).map(|bytes| String::from_utf8_lossy(&bytes[..length]))
    }

    /// The member of a table whose number comes next.
    pub fn entry<'t, T>(&mut self, table: &'t [T]) -> Result<&'t T> {
        self.varint().and_then(|index| self.pick(table, index))
    }

    pub fn pick<'t, T>(&self, table: &'t [T], index: u64) -> Result<&'t T> {
        let entry = usize::try_from(index).ok().and_then(|index| table.get(index));
        entry.ok_or_else(|| self.damaged(format_args!("it names entry {index} of a table of {}", table.len())))
    }

    /// Its id and its content, which may be aligned.
    pub fn section(&mut self) -> Result<(u8, ByteCursor<'a>)> {
        const IS_ALIGNED: u8 = 0x80;
        let (id, size) = (self.byte()?, self.count()?);
        if id & IS_ALIGNED != 0 {
            let alignment = self.varint()? as usize;
            let start = self.offset.checked_next_multiple_of(alignment);
            self.bytes(start.ok_or_else(|| self.damaged("a section's alignment is out of range"))? - self.offset)?;
        }
        Ok((id & !IS_ALIGNED, self.part(size)?))
    }

    pub fn error(&self, message: impl Display) -> Error {
        Error::new(format!("offset {}: {message}", self.offset))
    }

    pub fn damaged(&self, how: impl Display) -> Error {
        self.error(format_args!("{how}, so the bytecode is truncated or damaged; save or copy it again, as binary"))
    }
}
