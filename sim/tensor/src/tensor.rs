//! The one tensor type: row-major, typed at run time, shared by reference count.

use std::fmt;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use crate::storage::{Buffer, Storage};
use crate::{DType, Element, Error, Result, limit};

pub type Dims = SmallVec<[usize; 4]>;

/// A dense array. Cloning copies no data; a sole owner is updated in place.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    len: usize,
    dims: PlainDims,
    storage: Storage,
}

/// Dimensions that clone as one copy; a `SmallVec` clones item by item.
struct PlainDims(Dims);

impl PlainDims {
    #[inline]
    fn new(dims: &[usize]) -> PlainDims {
        PlainDims(Dims::from_slice(dims))
    }
}

impl Clone for PlainDims {
    #[inline]
    fn clone(&self) -> PlainDims {
        PlainDims::new(&self.0)
    }
}

impl Tensor {
    /// The bytes that such a tensor would take, or an error if it is too large to make. Sizes that come from a
    /// model pass through here before they reach a constructor.
    #[inline]
    pub fn checked_bytes(dtype: DType, dims: &[usize]) -> Result<usize> {
        let element = if dtype == DType::String { size_of::<Vec<u8>>() } else { dtype.size() };
        // An empty tensor's other dimensions must not overflow either: strides are products of them.
        let extent = dims.iter().try_fold(element, |bytes, &size| bytes.checked_mul(size.max(1)));
        match extent {
            Some(bytes) if dims.contains(&0) && isize::try_from(bytes).is_ok() => Ok(0),
            Some(bytes) if !limit::tensor_size().is_passed_by(bytes) => Ok(bytes),
            _ => Err(Error::past(
                limit::tensor_size(),
                format!("a tensor of {dtype}{dims:?} is over {}", limit::tensor_size()),
            )),
        }
    }

    /// All bits zero; for strings, all empty.
    pub fn zeros(dtype: DType, dims: &[usize]) -> Tensor {
        match dtype {
            DType::String => Tensor::from_strings(dims, vec![Vec::new(); dims.iter().product()]),
            _ => Tensor::allocate(dtype, dims, true),
        }
    }

    /// A tensor of numbers with any content, for a caller that writes every element.
    #[inline]
    pub fn blank(dtype: DType, dims: &[usize]) -> Tensor {
        Tensor::allocate(dtype, dims, false)
    }

    #[inline]
    fn allocate(dtype: DType, dims: &[usize], zeroed: bool) -> Tensor {
        let len = dims.iter().product();
        Tensor { dtype, len, dims: PlainDims::new(dims), storage: Storage::new(len * dtype.size(), zeroed) }
    }

    /// Panics unless `bytes` holds exactly the elements, little-endian.
    pub fn from_bytes(dtype: DType, dims: &[usize], bytes: &[u8]) -> Tensor {
        let mut tensor = Tensor::blank(dtype, dims);
        tensor.bytes_mut().copy_from_slice(bytes);
        tensor
    }

    /// As [`from_bytes`](Tensor::from_bytes), without a copy where that pays. The bytes must not change meanwhile.
    pub fn from_shared(dtype: DType, dims: &[usize], owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Tensor {
        let len = dims.iter().product();
        assert_eq!(owner.as_ref().len(), len * dtype.size());
        match Storage::borrowed(owner) {
            Ok(storage) => Tensor { dtype, len, dims: PlainDims::new(dims), storage },
            Err(owner) => Tensor::from_bytes(dtype, dims, owner.as_ref()),
        }
    }

    /// Whether it still reads the bytes that it was [lent](Tensor::from_shared).
    pub fn is_borrowed(&self) -> bool {
        matches!(self.storage, Storage::Borrowed(_))
    }

    /// Panics unless `values` fills `dims`.
    pub fn from_slice<T: Element>(dims: &[usize], values: &[T]) -> Tensor {
        Tensor::from_bytes(T::DTYPE, dims, bytemuck::cast_slice(values))
    }

    /// Panics unless `values` fills `dims`.
    pub fn from_bools(dims: &[usize], values: &[bool]) -> Tensor {
        Tensor::from_bytes(DType::Pred, dims, bytemuck::cast_slice(values))
    }

    /// Panics unless `values` fills `dims`.
    pub fn from_strings(dims: &[usize], values: Vec<Vec<u8>>) -> Tensor {
        assert_eq!(values.len(), dims.iter().product::<usize>());
        Tensor {
            dtype: DType::String,
            len: values.len(),
            dims: PlainDims::new(dims),
            storage: Storage::Strings(values.into()),
        }
    }

    pub fn scalar<T: Element>(value: T) -> Tensor {
        Tensor::from_slice(&[], &[value])
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn dims(&self) -> &[usize] {
        &self.dims.0
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.dims.0.len()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same elements under other dimensions. Panics if their number differs.
    pub fn reshaped(mut self, dims: &[usize]) -> Tensor {
        assert_eq!(self.len(), dims.iter().product::<usize>());
        self.dims = PlainDims::new(dims);
        self
    }

    /// The same bytes as another type. Panics if its size differs.
    pub fn reinterpreted(mut self, dtype: DType) -> Tensor {
        assert_eq!(self.dtype.size(), dtype.size());
        self.dtype = dtype;
        self
    }

    /// The elements' bytes; empty for strings.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(self.storage.words())[..self.len * self.dtype.size()]
    }

    /// Copies first if the data is shared.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(self.storage.words_mut())[..self.len * self.dtype.size()]
    }

    /// The elements, read as `T`, which must have their size.
    pub fn as_slice<T: bytemuck::Pod>(&self) -> &[T] {
        debug_assert_eq!(size_of::<T>(), self.dtype.size());
        bytemuck::cast_slice(self.bytes())
    }

    /// Copies first if the data is shared.
    pub fn as_mut_slice<T: bytemuck::Pod>(&mut self) -> &mut [T] {
        debug_assert_eq!(size_of::<T>(), self.dtype.size());
        bytemuck::cast_slice_mut(self.bytes_mut())
    }

    /// The elements of a string tensor; empty for any other type.
    pub fn strings(&self) -> &[Vec<u8>] {
        match &self.storage {
            Storage::Strings(strings) => strings,
            _ => &[],
        }
    }
}

/// The large tensor that was seen last, for as long as something else holds it.
#[derive(Default)]
pub struct LastSeen(Weak<Buffer>);

impl LastSeen {
    /// Lets `tensor` share that one's memory if their bytes are equal. Otherwise it is now the last.
    pub fn share(&mut self, tensor: &mut Tensor) {
        let Storage::Large(own) = &tensor.storage else { return };
        let (own, bytes) = (Arc::downgrade(own), tensor.bytes());
        let is_equal = |last: &Storage| bytemuck::cast_slice(last.words()).get(..bytes.len()) == Some(bytes);
        match self.0.upgrade().filter(|last| last.len == bytes.len().div_ceil(8)).map(Storage::Large).filter(is_equal) {
            Some(last) => tensor.storage = last,
            None => self.0 = own,
        }
    }
}

/// Equality of type, dimensions and bits: a NaN equals itself, and 0 differs from -0.
impl PartialEq for Tensor {
    fn eq(&self, other: &Tensor) -> bool {
        self.dtype == other.dtype
            && self.dims() == other.dims()
            && (std::ptr::eq(self.bytes(), other.bytes()) || self.bytes() == other.bytes())
            && self.strings() == other.strings()
    }
}

impl Eq for Tensor {}

impl std::hash::Hash for Tensor {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.dtype, self.dims(), self.bytes(), self.strings()).hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} ", self.dtype, self.dims())?;
        match self.dtype {
            DType::String => f.debug_list().entries(self.strings().iter().map(|s| String::from_utf8_lossy(s))).finish(),
            dtype if dtype.is_complex() => write!(f, "{:?}", self.convert(DType::C128).as_slice::<crate::Complex64>()),
            dtype if dtype.is_float() => write!(f, "{:?}", self.to_f64_vec()),
            _ => write!(f, "{:?}", self.to_i64_vec()),
        }
    }
}
