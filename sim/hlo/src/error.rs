//! Making errors, whose type is that of the kernels.

pub use tpusim_tensor::{Error, Result};

/// For a caller that wants only times, given [`why_untimed`](crate::why_untimed).
pub fn untimed(reason: &str) -> Error {
    Error::new(format!("this program can be run for its values, but not timed: {reason}"))
}

/// Returns an [`Error`] with a formatted message. `past = LIMIT` in front gives its cause.
#[macro_export]
macro_rules! bail {
    (past = $limit:expr, $($message:tt)*) => {
        return Err($crate::Error::past($limit, format!($($message)*)).into())
    };
    ($($message:tt)*) => {
        return Err($crate::Error::new(format!($($message)*)).into())
    };
}
