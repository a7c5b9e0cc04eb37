//! Encoding and decoding images and sound.

use tpusim_tensor::{DType, Tensor, movement};

use super::cells::checked_count;
use super::common::{any_size, one_string, outputs, shapes, string_output};
use crate::Result;
use crate::error::bail;
use crate::format::media::{jpeg, png, wav};
use crate::ops::{Context, HostCall, OpDef, Val, Values};

pub(in crate::ops) const OPS: &[OpDef] = &[
    OpDef::host("DecodeImage", decode).shapes(decoded_shape).sized_by_data(),
    OpDef::host("DecodeJpeg", decode).shapes(decoded_shape).sized_by_data(),
    OpDef::host("DecodePng", decode).shapes(decoded_shape).sized_by_data(),
    OpDef::host("EncodePng", encode_png).shapes(|cx| shapes(cx, &[(DType::String, batch_of(&cx.input(0).dims()?)?)])),
    OpDef::host("EncodeWav", |call| string_output(wav::encode(call.tensor(0)?, call.int(1)?)?)).shapes(one_string),
];

fn batch_of(dims: &[usize]) -> Result<&[usize]> {
    let [batch @ .., _, _, _] = dims else { bail!("an image has a height, a width and channels, not shape {dims:?}") };
    Ok(batch)
}

/// One of the arrays that a tensor's first dimension lists.
pub(super) fn member(batch: &Tensor, index: usize) -> Tensor {
    movement::slice_axis(batch, 0, index, 1).reshaped(&batch.dims()[1..])
}

fn encode_png(call: &mut HostCall) -> Result<Values> {
    let (images, level) = (call.tensor(0)?, call.attr("compression")?);
    let batch = batch_of(images.dims())?;
    let count = checked_count(batch)?;
    let images = images.clone().reshaped(&[&[count], &images.dims()[batch.len()..]].concat());
    let encoded = (0..count).map(|index| png::encode(&member(&images, index), level));
    outputs([Tensor::from_strings(batch, encoded.collect::<Result<_>>()?)])
}

fn decoded_shape(cx: Context) -> Result<Vec<Val>> {
    let channels = match cx.attr("channels")? {
        0 => cx.size_from_data(4)?,
        stated => stated,
    };
    shapes(cx, &[(cx.attr_or("dtype", DType::U8)?, &[any_size(cx)?, any_size(cx)?, channels])])
}

/// As in TensorFlow, the contents decide the format, whichever the op names.
fn decode(call: &mut HostCall) -> Result<Values> {
    let (encoded, attrs) = (call.string(0)?, &call.node.attrs);
    let (channels, dtype) = (call.attr("channels")?, attrs.optional("dtype")?.unwrap_or(DType::U8));
    if ![0, 1, 3, 4].contains(&channels) || ![DType::U8, DType::U16, DType::F32].contains(&dtype) {
        bail!("an image is decoded to 0, 1, 3 or 4 channels of u8, u16 or f32, not to {channels} of {dtype}");
    }
    let image = if encoded.starts_with(png::MAGIC) {
        png::decode(encoded, channels, if dtype == DType::U8 { dtype } else { DType::U16 })?
    } else if encoded.starts_with(jpeg::MAGIC) {
        jpeg::decode(encoded, jpeg_settings(call, channels)?)?
    } else {
        bail!("the contents are neither PNG nor JPEG, the formats that tpusim decodes");
    };
    let scale = match (image.dtype(), dtype) {
        (DType::U8, DType::U16) => 256.0,
        (DType::U8, DType::F32) => 1.0 / 255.0,
        (DType::U16, DType::F32) => 1.0 / 65535.0,
        _ => return outputs([image]),
    };
    let scaled = Vec::from_iter(image.to_vec::<f32>().into_iter().map(|sample| sample * scale));
    outputs([Tensor::from_slice(image.dims(), &scaled).convert(dtype)])
}

fn jpeg_settings(call: &HostCall, channels: usize) -> Result<jpeg::JpegSettings> {
    let attrs = &call.node.attrs;
    let ratio: usize = attrs.optional("ratio")?.unwrap_or(1);
    if channels == 4 {
        bail!("a JPEG has no alpha channel; decode it to 0, 1 or 3 channels");
    } else if ![1, 2, 4, 8].contains(&ratio) {
        bail!("`ratio` should be 1, 2, 4 or 8, not {ratio}");
    }
    Ok(jpeg::JpegSettings {
        channels,
        ratio: ratio as u8,
        smooths_chroma: attrs.optional("fancy_upscaling")?.unwrap_or(true),
        is_accurate: attrs.optional("dct_method")? == Some("INTEGER_ACCURATE"),
    })
}
