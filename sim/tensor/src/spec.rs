//! What a kernel is told besides its operands. The meanings are XLA's.

use crate::Dims;

macro_rules! named {
    ($(#[$doc:meta])* $enum:ident { $($variant:ident $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $enum {
            $($variant,)*
        }

        impl $enum {
            pub const ALL: &[$enum] = &[$($enum::$variant,)*];

            /// The spelling in HLO text.
            pub fn name(self) -> &'static str {
                match self {
                    $($enum::$variant => $name,)*
                }
            }

            pub fn from_name(name: &str) -> Option<$enum> {
                match name {
                    $($name => Some($enum::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

named! {
    UnaryOp {
        Abs "abs",
        Acos "acos",
        Acosh "acosh",
        Asin "asin",
        Asinh "asinh",
        Atanh "atanh",
        Cbrt "cbrt",
        Ceil "ceil",
        Clz "count-leading-zeros",
        Cos "cosine",
        Cosh "cosh",
        Erf "erf",
        Exp "exponential",
        Exp2 "exp2",
        Expm1 "exponential-minus-one",
        Floor "floor",
        Imag "imag",
        IsFinite "is-finite",
        Log "log",
        Log1p "log-plus-one",
        Log2 "log2",
        Logistic "logistic",
        Negate "negate",
        Not "not",
        Popcnt "popcnt",
        Real "real",
        RoundAwayFromZero "round-nearest-afz",
        RoundToEven "round-nearest-even",
        Rsqrt "rsqrt",
        Sign "sign",
        Sin "sine",
        Sinh "sinh",
        Sqrt "sqrt",
        Tan "tan",
        Tanh "tanh",
    }
}

named! {
    BinaryOp {
        Add "add",
        And "and",
        Atan2 "atan2",
        Complex "complex",
        Divide "divide",
        Maximum "maximum",
        Minimum "minimum",
        MulHi "mulhi",
        Multiply "multiply",
        Or "or",
        Power "power",
        Remainder "remainder",
        ShiftLeft "shift-left",
        ShiftRightArithmetic "shift-right-arithmetic",
        ShiftRightLogical "shift-right-logical",
        Subtract "subtract",
        Xor "xor",
    }
}

named! {
    Comparison {
        Eq "EQ",
        Ne "NE",
        Lt "LT",
        Le "LE",
        Gt "GT",
        Ge "GE",
    }
}

named! {
    /// How floats compare. The partial order is IEEE 754's, in which a NaN is unordered. In the weak one the NaNs are
    /// equal, and the largest. The total one is -NaN < -∞ < -0 < 0 < ∞ < NaN.
    FloatOrder {
        Partial "PARTIAL",
        Weak "WEAK",
        Total "TOTAL",
    }
}

named! {
    /// How many bfloat16 passes the matrix unit spends on a float32 operand.
    Precision {
        Default "default",
        High "high",
        Highest "highest",
        // One pass, which the program itself asks for, so that a CPU rounds the operands too.
        Bf16 "bf16",
    }
}

named! {
    FftKind {
        Fft "FFT",
        Ifft "IFFT",
        Rfft "RFFT",
        Irfft "IRFFT",
    }
}

named! {
    Transpose {
        None "NO_TRANSPOSE",
        Transpose "TRANSPOSE",
        Adjoint "ADJOINT",
    }
}

named! {
    RngAlgorithm {
        Default "rng_default",
        Philox "rng_philox",
        ThreeFry "rng_three_fry",
    }
}

named! {
    Distribution {
        Uniform "rng_uniform",
        Normal "rng_normal",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SliceRange {
    pub start: usize,
    pub limit: usize,
    pub stride: usize,
}

/// Negative edges remove elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Padding {
    pub low: i64,
    pub high: i64,
    pub interior: usize,
}

/// One dimension of a sliding window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowDim {
    pub size: usize,
    pub stride: usize,
    pub pad_low: i64,
    pub pad_high: i64,
    pub base_dilation: usize,
    pub window_dilation: usize,
    pub reversed: bool,
}

impl Default for WindowDim {
    fn default() -> Self {
        WindowDim { size: 1, stride: 1, pad_low: 0, pad_high: 0, base_dilation: 1, window_dilation: 1, reversed: false }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DotDims {
    pub lhs_batch: Dims,
    pub rhs_batch: Dims,
    pub lhs_contracting: Dims,
    pub rhs_contracting: Dims,
}

impl DotDims {
    /// For the same operands the other way round.
    pub fn swapped(&self) -> DotDims {
        let DotDims { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } = self.clone();
        DotDims {
            lhs_batch: rhs_batch,
            rhs_batch: lhs_batch,
            lhs_contracting: rhs_contracting,
            rhs_contracting: lhs_contracting,
        }
    }
}

/// Which dimension of each array plays which part in a convolution.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ConvDims {
    pub input_batch: usize,
    pub input_feature: usize,
    pub input_spatial: Dims,
    pub kernel_input_feature: usize,
    pub kernel_output_feature: usize,
    pub kernel_spatial: Dims,
    pub output_batch: usize,
    pub output_feature: usize,
    pub output_spatial: Dims,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub window: Vec<WindowDim>,
    pub dims: ConvDims,
    pub feature_groups: usize,
    pub batch_groups: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct GatherDims {
    pub offset_dims: Dims,
    pub collapsed_slice_dims: Dims,
    pub start_index_map: Dims,
    pub operand_batching_dims: Dims,
    pub start_indices_batching_dims: Dims,
    pub index_vector_dim: usize,
    pub slice_sizes: Dims,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ScatterDims {
    pub update_window_dims: Dims,
    pub inserted_window_dims: Dims,
    pub scatter_dims_to_operand_dims: Dims,
    pub input_batching_dims: Dims,
    pub scatter_indices_batching_dims: Dims,
    pub index_vector_dim: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TriangularSolve {
    pub left_side: bool,
    pub lower: bool,
    pub unit_diagonal: bool,
    pub transpose_a: Transpose,
}
