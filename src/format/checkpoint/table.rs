//! A checkpoint's index file, which is a LevelDB table: blocks of sorted keys and values, and a block that lists them.

use prost::encoding::decode_varint;

use super::{INDEX_MAGIC, masked};
use crate::format::proto::Bytes;

const FOOTER_BYTES: usize = 48;
/// A block is followed by a byte for its compression and four for its checksum.
const TRAILER_BYTES: usize = 5;
/// Keys share prefixes, but every 16th is whole, so together they are at most this many times the size of the block.
const MAX_KEY_EXPANSION: usize = 32;
/// Snappy's longest copy is 64 bytes, and takes three to write.
const MAX_SNAPPY_EXPANSION: usize = 22;

const UNCOMPRESSED: u8 = 0;
const SNAPPY: u8 = 1;

type KeysAndValues = Vec<(Vec<u8>, Bytes)>;

/// None if the file is damaged.
pub(in crate::format) fn read_table(file: &Bytes) -> Option<KeysAndValues> {
    let mut footer = file.slice(file.len().checked_sub(FOOTER_BYTES)?..);
    if !footer.ends_with(INDEX_MAGIC) {
        return None;
    }
    let _unused_meta_block = (size(&mut footer)?, size(&mut footer)?);
    let (mut entries, mut read_up_to) = (Vec::new(), 0);
    for (_, handle) in read_block(file, footer, &mut 0)? {
        entries.extend(read_block(file, handle, &mut read_up_to)?);
    }
    Some(entries)
}

fn size(bytes: &mut Bytes) -> Option<usize> {
    decode_varint(bytes).ok()?.try_into().ok()
}

fn take(bytes: &mut Bytes, len: usize) -> Option<Bytes> {
    (len <= bytes.len()).then(|| bytes.split_to(len))
}

/// `handle` holds the block's offset and size. Blocks follow each other, so that none is read twice.
fn read_block(file: &Bytes, mut handle: Bytes, read_up_to: &mut usize) -> Option<KeysAndValues> {
    let (start, len) = (size(&mut handle)?, size(&mut handle)?);
    let end = start.checked_add(len)?;
    let (checked, checksum) = file.get(start..end.checked_add(TRAILER_BYTES)?)?.split_last_chunk()?;
    if start < *read_up_to || masked(crc32c::crc32c(checked)) != u32::from_le_bytes(*checksum) {
        return None;
    }
    *read_up_to = end;
    let block = match checked[len] {
        UNCOMPRESSED => file.slice(start..end),
        SNAPPY => decompressed(&checked[..len])?,
        _ => return None,
    };

    // The block ends with the offsets of the whole keys, and their count. Only a search would need them.
    let restarts = u32::from_le_bytes(*block.last_chunk()?) as usize;
    let mut rest = block.slice(..block.len().checked_sub(4 * (restarts + 1))?);
    let (mut entries, mut key, mut budget) = (Vec::new(), Vec::new(), MAX_KEY_EXPANSION * block.len());
    while !rest.is_empty() {
        let (shared, own, value_len) = (size(&mut rest)?, size(&mut rest)?, size(&mut rest)?);
        key = [key.get(..shared)?, &take(&mut rest, own)?].concat();
        budget = budget.checked_sub(key.len())?;
        entries.push((key.clone(), take(&mut rest, value_len)?));
    }
    Some(entries)
}

/// The block states its own size, which is checked before that much is allocated.
fn decompressed(block: &[u8]) -> Option<Bytes> {
    if snap::raw::decompress_len(block).ok()? > MAX_SNAPPY_EXPANSION * block.len() {
        return None;
    }
    snap::raw::Decoder::new().decompress_vec(block).ok().map(Bytes::from)
}
