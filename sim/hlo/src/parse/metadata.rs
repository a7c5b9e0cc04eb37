//! Reads where instructions came from: `metadata={...}`, and the tables of stack frames that it may point into.

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use crate::syntax::{Cursor, fields};
use crate::{Metadata, Result};

/// A dangling reference loses a location, and nothing more.
#[derive(Default)]
pub(super) struct SourceTables {
    files: FxHashMap<i64, SmolStr>,
    /// A file and a line.
    locations: FxHashMap<i64, (i64, u32)>,
    /// The location of each frame.
    frames: FxHashMap<i64, i64>,
}

impl SourceTables {
    pub(super) fn read(cursor: &mut Cursor) -> Result<SourceTables> {
        let mut tables = SourceTables::default();
        table(cursor, "FileNames", |id, cursor| cursor.string().map(|name| _ = tables.files.insert(id, name.into())))?;
        table(cursor, "FunctionNames", |_, cursor| cursor.skip_value())?;
        table(cursor, "FileLocations", |id, cursor| {
            let (file, line) = tables.locations.entry(id).or_default();
            fields(cursor, |name, cursor| match name {
                "file_name_id" => cursor.integer().map(|id| *file = id),
                "line" => line_number(cursor).map(|number| *line = number),
                _ => cursor.skip_value(),
            })
        })?;
        table(cursor, "StackFrames", |id, cursor| {
            fields(cursor, |name, cursor| match name {
                "file_location_id" => cursor.integer().map(|location| _ = tables.frames.insert(id, location)),
                _ => cursor.skip_value(),
            })
        })?;
        Ok(tables)
    }

    pub(super) fn metadata(&self, cursor: &mut Cursor) -> Result<Metadata> {
        let (mut metadata, mut frame) = (Metadata::default(), None);
        fields(cursor, |name, cursor| match name {
            "op_name" => cursor.string().map(|name| metadata.op_name = name.into()),
            "source_file" => cursor.string().map(|file| metadata.source_file = file.into()),
            "source_line" => line_number(cursor).map(|line| metadata.source_line = line),
            "stack_frame_id" => cursor.integer().map(|id| frame = Some(id)),
            _ => cursor.skip_value(),
        })?;
        if let Some(location) = frame.and_then(|frame| self.location(frame)) {
            (metadata.source_file, metadata.source_line) = location;
        }
        Ok(metadata)
    }

    fn location(&self, frame: i64) -> Option<(SmolStr, u32)> {
        let (file, line) = self.locations.get(self.frames.get(&frame)?)?;
        Some((self.files.get(file)?.clone(), *line))
    }
}

/// An unknown line may be written as -1.
fn line_number(cursor: &mut Cursor) -> Result<u32> {
    cursor.integer().map(|line: i64| line.try_into().unwrap_or(0))
}

/// A title and numbered rows, if they come next.
fn table(cursor: &mut Cursor, title: &str, mut row: impl FnMut(i64, &mut Cursor) -> Result<()>) -> Result<()> {
    if cursor.eat_word(title) {
        while cursor.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            row(cursor.integer()?, cursor)?;
        }
    }
    Ok(())
}
