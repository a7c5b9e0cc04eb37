//! Reads what `jax.export.Exported.serialize` writes: a FlatBuffer around the bytecode.
//!
//! The `flatbuffers` crate reads a table only through generated or `unsafe` code, and three kinds of field are needed.

use smol_str::{SmolStr, format_smolstr};
use tpusim_hlo::{Error, Result};

use crate::ir::Wrapper;
use crate::{Program, is_bytecode};

/// The numbers of the fields that are read. The others repeat what the module says, or serve JAX's own calls.
mod field {
    pub const ARGUMENT_TREE: usize = 2;
    pub const RESULT_TREE: usize = 4;
    pub const PLATFORMS: usize = 9;
    pub const MODULE: usize = 13;
    pub const KEPT_ARGUMENTS: usize = 15;

    pub const TREE_KIND: usize = 0;
    pub const TREE_CHILDREN: usize = 1;
    pub const TREE_KEYS: usize = 2;
}

const MOST_TREE_DEPTH: usize = 64;

pub fn is_exported(bytes: &[u8]) -> bool {
    // A file that is cut short still counts, if the bytecode starts in what is left.
    let module = || FlatTable::root(bytes)?.target(field::MODULE).and_then(|at| bytes.get(at + 4..));
    module().is_some_and(is_bytecode)
}

impl Program {
    /// An offset in an error counts from the start of the bytecode.
    pub fn from_exported(bytes: &[u8]) -> Result<Program> {
        let read = || {
            let root = FlatTable::root(bytes)?;
            Some((root.vector(field::MODULE, 1)?, wrapper(root)?))
        };
        let cure = "save or copy it again, as binary";
        let damaged =
            || Error::new(format!("this `jax.export` file of {} bytes is truncated or damaged; {cure}", bytes.len()));
        let (module, wrapper) = read().ok_or_else(damaged)?;
        let mut program = Program::from_bytecode(module).map_err(|error| error.within("in the exported module"))?;
        program.wrapper = Some(wrapper);
        Ok(program)
    }
}

fn wrapper(root: FlatTable) -> Option<Wrapper> {
    let mut walk = Walk { leaves: Vec::new(), has_keys: false, bytes_left: root.bytes.len().saturating_mul(64) };
    let [positional, keywords] = root.table(field::ARGUMENT_TREE)?.tables(field::TREE_CHILDREN)?[..] else {
        return None;
    };
    walk.visit(positional, "args", 0)?;
    walk.visit(keywords, "kwargs", 0)?;
    let arguments = std::mem::take(&mut walk.leaves);
    walk.has_keys = false;
    walk.visit(root.table(field::RESULT_TREE)?, "result", 0)?;
    let kept = root.vector(field::KEPT_ARGUMENTS, 2)?.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair).into());
    let kept: Vec<usize> = kept.collect();
    let is_sound = kept.iter().all(|&place| place < arguments.len());
    let platforms = root.strings(field::PLATFORMS)?;
    is_sound.then_some(Wrapper { platforms, arguments, kept, names_results: walk.has_keys })
}

/// Lists the leaves of one of JAX's trees.
struct Walk {
    leaves: Vec<SmolStr>,
    has_keys: bool,
    /// Tables may be shared, so a small file could hold a huge tree.
    bytes_left: usize,
}

impl Walk {
    fn visit(&mut self, node: FlatTable, path: &str, depth: usize) -> Option<()> {
        const LEAF: u8 = 0;
        self.bytes_left = self.bytes_left.checked_sub(path.len()).filter(|_| depth < MOST_TREE_DEPTH)?;
        if node.field(field::TREE_KIND).map_or(Some(&LEAF), |at| node.bytes.get(at))? == &LEAF {
            self.leaves.push(path.into());
            return Some(());
        }
        let keys = node.strings(field::TREE_KEYS)?;
        self.has_keys |= !keys.is_empty();
        for (index, child) in node.tables(field::TREE_CHILDREN)?.into_iter().enumerate() {
            let step = keys.get(index).map_or_else(|| format_smolstr!("{index}"), |key| format_smolstr!("'{key}'"));
            self.visit(child, &format!("{path}[{step}]"), depth + 1)?;
        }
        Some(())
    }
}

/// Each accessor gives nothing if the data is damaged. A vector that is left out is empty.
#[derive(Clone, Copy)]
struct FlatTable<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> FlatTable<'a> {
    fn root(bytes: &'a [u8]) -> Option<FlatTable<'a>> {
        FlatTable { bytes, at: 0 }.follow(0).map(|at| FlatTable { bytes, at })
    }

    fn read<const N: usize>(self, at: usize) -> Option<[u8; N]> {
        self.bytes.get(at..)?.first_chunk().copied()
    }

    fn follow(self, at: usize) -> Option<usize> {
        at.checked_add(u32::from_le_bytes(self.read(at)?) as usize)
    }

    /// Where the field is, if the table has it.
    fn field(self, number: usize) -> Option<usize> {
        let layout = self.at.checked_add_signed(-(i32::from_le_bytes(self.read(self.at)?) as isize))?;
        let short = |at| self.read(layout + at).map(|pair| usize::from(u16::from_le_bytes(pair)));
        let slot = Some(4 + 2 * number).filter(|&slot| Some(slot) < short(0))?;
        short(slot).filter(|&offset| offset != 0).map(|offset| self.at + offset)
    }

    fn target(self, number: usize) -> Option<usize> {
        self.follow(self.field(number)?)
    }

    fn table(self, number: usize) -> Option<FlatTable<'a>> {
        self.target(number).map(|at| FlatTable { at, ..self })
    }

    fn vector(self, number: usize, width: usize) -> Option<&'a [u8]> {
        self.target(number).map_or(Some(&[]), |at| self.items(at, width))
    }

    fn items(self, at: usize, width: usize) -> Option<&'a [u8]> {
        self.bytes.get(at + 4..)?.get(..width.checked_mul(u32::from_le_bytes(self.read(at)?) as usize)?)
    }

    fn tables(self, number: usize) -> Option<Vec<FlatTable<'a>>> {
        let Some(start) = self.target(number) else { return Some(Vec::new()) };
        let places = (start + 4..).step_by(4).take(self.items(start, 4)?.len() / 4);
        places.map(|place| self.follow(place).map(|at| FlatTable { at, ..self })).collect()
    }

    fn strings(self, number: usize) -> Option<Vec<SmolStr>> {
        const LONGEST: usize = 1 << 10;
        let string =
            |it: FlatTable| Some(str::from_utf8(self.items(it.at, 1).filter(|it| it.len() <= LONGEST)?).ok()?.into());
        self.tables(number)?.into_iter().map(string).collect()
    }
}
