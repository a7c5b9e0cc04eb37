//! JPEG. Decoders differ in their pixels, so this is libjpeg, as in TensorFlow.

use std::io::{self, BufReader, Read};
use std::panic::{catch_unwind, resume_unwind};

use mozjpeg::{ColorSpace, DctMethod, Decompress};
use tpusim_tensor::{DType, Tensor};

use crate::{Error, Result};

pub(crate) const MAGIC: &[u8] = b"\xff\xd8\xff";

#[derive(Clone, Copy)]
pub(crate) struct JpegSettings {
    /// 1 or 3, or 0 for those that the file has.
    pub channels: usize,
    /// Each side is this many times smaller: 1, 2, 4 or 8.
    pub ratio: u8,
    pub smooths_chroma: bool,
    pub is_accurate: bool,
}

/// What follows a file's last byte. At a plain end, the library would make up the rest of the image.
struct PastTheEnd;

impl Read for PastTheEnd {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        resume_unwind(Box::new(String::from("it ends early")))
    }
}

pub(crate) fn decode(encoded: &[u8], settings: JpegSettings) -> Result<Tensor> {
    // The library reports most faults by unwinding, with a message.
    let outcome = catch_unwind(|| decompress(encoded, settings)).unwrap_or_else(|payload| {
        Err(io::Error::other(*payload.downcast::<String>().unwrap_or_else(|other| resume_unwind(other))))
    });
    outcome.map_err(|error| Error::invalid(format!("can't decode the JPEG: {error}")))
}

fn decompress(encoded: &[u8], settings: JpegSettings) -> io::Result<Tensor> {
    let mut file = Decompress::new_reader(BufReader::new(encoded.chain(PastTheEnd)))?;
    let channels = if settings.channels == 0 { file.components().len().min(3) } else { settings.channels };
    // A progressive file is held whole, at two bytes a coefficient.
    Tensor::checked_bytes(DType::U16, &[file.height(), file.width(), file.components().len().max(channels)])
        .map_err(|error| io::Error::other(error.message))?;
    file.dct_method(if settings.is_accurate { DctMethod::IntegerSlow } else { DctMethod::IntegerFast });
    file.do_fancy_upsampling(settings.smooths_chroma);
    file.scale(8 / settings.ratio);
    let mut started =
        file.to_colorspace(if channels == 1 { ColorSpace::JCS_GRAYSCALE } else { ColorSpace::JCS_RGB })?;
    let dims = [started.height(), started.width(), if channels == 1 { 1 } else { 3 }];
    Ok(Tensor::from_slice(&dims, &started.read_scanlines::<u8>()?))
}
