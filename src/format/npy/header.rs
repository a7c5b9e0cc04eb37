//! The start of an `.npy` file: a Python dictionary that gives the array's type, order and shape.

use std::io::{self, Read, Write};

use tpusim_tensor::DType;

use crate::Result;
use crate::error::bail;
use crate::format::input::{io_error, read_all};

const MAGIC: &[u8; 6] = b"\x93NUMPY";

/// The types that NumPy shares with tpusim. NumPy writes the first spelling, and reads them all. Those whose size
/// depends on the writer's platform, such as `l`, are left out.
const SPELLINGS: [(DType, &[&str]); 14] = [
    (DType::Pred, &["b1", "?", "bool"]),
    (DType::S8, &["i1", "b", "int8", "byte"]),
    (DType::S16, &["i2", "h", "int16", "short"]),
    (DType::S32, &["i4", "i", "int32", "intc"]),
    (DType::S64, &["i8", "q", "int64", "longlong"]),
    (DType::U8, &["u1", "B", "uint8", "ubyte"]),
    (DType::U16, &["u2", "H", "uint16", "ushort"]),
    (DType::U32, &["u4", "I", "uint32", "uintc"]),
    (DType::U64, &["u8", "Q", "uint64", "ulonglong"]),
    (DType::F16, &["f2", "e", "float16", "half"]),
    (DType::F32, &["f4", "f", "float32", "single"]),
    (DType::F64, &["f8", "d", "float64", "double", "float"]),
    (DType::C64, &["c8", "F", "complex64", "csingle"]),
    (DType::C128, &["c16", "D", "complex128", "cdouble", "complex"]),
];

#[derive(Clone, Copy)]
pub(super) enum NumpyType {
    Number(DType),
    /// `S`: this many bytes, padded with zeros.
    Bytes(usize),
    /// `U`: this many code points of four bytes each, padded with zeros.
    Text(usize),
}

pub(super) struct Header {
    pub element: NumpyType,
    pub is_big_endian: bool,
    pub is_fortran_order: bool,
    pub sizes: Vec<i64>,
}

impl Header {
    pub fn read(source: &mut impl Read) -> Result<Header> {
        let start = read_all(source.take(MAGIC.len() as u64 + 2), 0)?;
        let mut len = [0; 4];
        match start.strip_prefix(MAGIC) {
            Some([1, _]) => source.read_exact(&mut len[..2]).map_err(io_error)?,
            Some([2 | 3, _]) => source.read_exact(&mut len).map_err(io_error)?,
            Some([version, _]) => bail!("version {version} of NumPy's format is unknown"),
            _ => bail!("this is not a NumPy array; write one with numpy.save"),
        }
        let len = u32::from_le_bytes(len);
        let text = read_all(source.take(len.into()), 0)?;
        if text.len() < len as usize {
            bail!("the array's header is truncated");
        }
        Header::parse(&String::from_utf8_lossy(&text).replace(char::is_whitespace, "").replace('"', "'"))
    }

    /// `text` has no blanks, and single quotes. Python 2 wrote `u'<f4'` for a string, and `3L` for an integer.
    fn parse(text: &str) -> Result<Header> {
        let after = |key: &str| Some(text.rsplit_once(&format!("'{key}':"))?.1);
        // TensorFlow's quantized types are records of one field, such as `[('qint8', '|i1')]`.
        let is_quantized = |name: &str| name.starts_with("[('qint") || name.starts_with("[('quint");
        let field = after("descr").and_then(|rest| rest.split_once(',')).filter(|(name, _)| is_quantized(name));
        let descr = field.map(|(_, rest)| rest).filter(|rest| rest.get(5..7) == Some(")]")).or(after("descr"));
        if descr.is_some_and(|rest| rest.starts_with(['[', '('])) {
            bail!("the array has named fields or subarrays; save each as an array of its own");
        }
        let fields = || {
            let descr = descr?.trim_start_matches('u').strip_prefix('\'')?.split_once('\'')?.0;
            let order = after("fortran_order").filter(|rest| rest.starts_with("True") || rest.starts_with("False"))?;
            let sizes = after("shape")?.strip_prefix('(')?.split_once(')')?.0.split_terminator(',');
            let sizes = sizes.map(|size| size.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
            Some((descr, order.starts_with("True"), sizes))
        };
        let Some((descr, is_fortran_order, sizes)) = fields() else { bail!("the array's header is damaged") };
        Ok(Header { element: parse_element(descr)?, is_big_endian: descr.starts_with('>'), is_fortran_order, sizes })
    }
}

fn parse_element(descr: &str) -> Result<NumpyType> {
    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    if let Some(&(dtype, _)) = SPELLINGS.iter().find(|(_, spellings)| spellings.contains(&code)) {
        return Ok(NumpyType::Number(dtype));
    }
    match code.split_at_checked(1).map(|(kind, width)| (kind, width.parse::<u32>())) {
        Some(("S" | "a", Ok(width))) => Ok(NumpyType::Bytes(width as usize)),
        Some(("U", Ok(width))) => Ok(NumpyType::Text(width as usize)),
        Some(("O", _)) => {
            bail!("the array holds pickled Python objects; save strings with astype(bytes) or astype(str)")
        }
        Some(("V", _) | ("f", Ok(1))) => {
            bail!("NumPy has not recorded the array's type; save bfloat16 and 8-bit floats as float32")
        }
        _ => bail!("tpusim has no type for NumPy's `{descr}`; convert the array with astype"),
    }
}

/// How NumPy writes a type, if it has it.
pub(super) fn descr(dtype: DType) -> Option<String> {
    let (_, spellings) = SPELLINGS.iter().find(|(own, _)| *own == dtype)?;
    Some(format!("{}{}", if dtype.size() == 1 { '|' } else { '<' }, spellings[0]))
}

pub(super) fn write(sink: &mut impl Write, descr: &str, dims: &[usize]) -> io::Result<()> {
    const ALIGNMENT: usize = 64;
    let sizes = dims.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    let comma = if dims.len() == 1 { "," } else { "" };
    let fields = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({sizes}{comma}), }}");
    let preamble = MAGIC.len() + 4;
    let len = (preamble + fields.len() + 1).next_multiple_of(ALIGNMENT) - preamble;
    sink.write_all(&[MAGIC, &[1, 0][..], &(len as u16).to_le_bytes()].concat())?;
    writeln!(sink, "{fields:0$}", len - 1)
}
