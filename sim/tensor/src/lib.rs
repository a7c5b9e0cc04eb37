//! Element types, tensors and the CPU kernels that compute on them. Kernels know no time.
//!
//! The kernels follow XLA's semantics, and rely on their caller for operands that satisfy XLA's shape rules.

pub mod batch_norm;
pub mod combine;
mod dtype;
pub mod elementwise;
mod error;
pub mod fft;
pub mod indexing;
mod interop;
pub mod lanczos;
pub mod limit;
pub mod linalg;
mod minifloat;
pub mod movement;
pub mod parallel;
pub mod product;
pub mod random;
pub mod reduce;
pub mod setting;
pub mod sort;
mod spares;
pub mod spec;
mod storage;
mod stream;
mod strided;
mod tensor;
mod view;
pub mod window;

pub use dtype::{DType, Element};
pub use error::{Error, Result};
pub use half::{bf16, f16};
pub use limit::Limit;
pub use num_complex::{Complex32, Complex64};
pub use setting::Setting;
pub use stream::Stream;
pub use tensor::{Dims, LastSeen, Tensor};
pub use view::View;
