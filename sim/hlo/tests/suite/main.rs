//! The crate's tests, in one binary.

mod analysis;
mod annotations;
mod collectives;
mod evaluation;
mod header;
mod lockstep;
mod long_arrays;
mod machine_code;
mod mutation;
mod passes;
mod plans;
mod random;
mod runnable;
mod samples;
mod semantics;
mod text;
mod verify;
mod writer;
