//! The files that tpusim reads and writes.

mod checkpoint;
mod claims;
mod destinations;
mod elements;
mod example;
mod foreign;
mod graph_def;
mod in_kind;
mod input;
mod load;
pub(crate) mod media;
mod npy;
mod npz;
mod output;
mod proto;
mod saved_model;
pub(crate) mod stablehlo;
pub(crate) mod summary;
mod temporary;
#[cfg(test)]
mod tests;
pub(crate) mod tpu;

pub(crate) use checkpoint::Checkpoint;
pub(crate) use claims::{Claims, is_same_file};
pub(crate) use destinations::{Destinations, is_standard_output, make_folder};
pub(crate) use elements::{MAX_RANK, normalized};
pub(crate) use example::Example;
#[cfg(test)]
pub(crate) use graph_def::parse_graph_text;
pub(crate) use graph_def::{graph_bytes, graph_text, node_bytes, parse_listing, tensor_bytes};
pub(crate) use in_kind::GraphFile;
pub(crate) use input::{ReadOptions, file_in_model};
pub(crate) use load::{Loaded, holds_model, load, load_from_memory};
pub(crate) use npz::{read_npy, read_npz, write_npz};
pub(crate) use output::{OutputFile, OutputFolder, unless_closed};
pub(crate) use saved_model::{GRAPH_FILES, SavedGraph, SavedSignature, open_folder};
pub(crate) use temporary::exit_without_leftovers;
