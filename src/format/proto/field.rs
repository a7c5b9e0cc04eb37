//! How each kind of value, and each way of holding values in a field, is read and written.

use prost::DecodeError;
use prost::bytes::{Buf, BufMut, Bytes};
use prost::encoding::{self, DecodeContext, WireType, encode_key, encode_varint, encoded_len_varint, key_len};

use super::{Message, Parser, Printer};
use crate::Result;
use crate::graph::{Name, Type};

pub(super) type Decoded = std::result::Result<(), DecodeError>;

pub(super) trait FieldValue: Default + PartialEq {
    const WIRE: WireType = WireType::LengthDelimited;

    fn merge_value(&mut self, wire: WireType, buffer: &mut impl Buf, context: DecodeContext) -> Decoded;
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
    /// The size without key or length.
    fn payload_len(&self) -> usize;
    fn encode_payload(&self, buffer: &mut impl BufMut);
    fn parse_value(&mut self, parser: &mut Parser) -> Result<()>;
    fn print_value(&self, name: &str, printer: &mut Printer);
}

#[inline]
fn framed_len(number: u32, wire: WireType, payload: usize) -> usize {
    key_len(number) + payload + if wire == WireType::LengthDelimited { encoded_len_varint(payload as u64) } else { 0 }
}

#[inline]
fn encode_framed<T: FieldValue>(value: &T, number: u32, buffer: &mut impl BufMut) {
    encode_key(number, T::WIRE, buffer);
    if T::WIRE == WireType::LengthDelimited {
        encode_varint(value.payload_len() as u64, buffer);
    }
    value.encode_payload(buffer);
}

macro_rules! numbers {
    ($($rust:ty: $kind:ident, $wire:ident, $parse:ident, |$value:ident, $buffer:ident| $len:expr, $encode:expr;)*) => {$(
        impl FieldValue for $rust {
            const WIRE: WireType = WireType::$wire;

            fn merge_value(&mut self, wire: WireType, buffer: &mut impl Buf, context: DecodeContext) -> Decoded {
                encoding::$kind::merge(wire, self, buffer, context)
            }

            fn payload_len(&self) -> usize {
                let $value = *self;
                $len
            }

            fn encode_payload(&self, $buffer: &mut impl BufMut) {
                let $value = *self;
                $encode
            }

            fn parse_value(&mut self, parser: &mut Parser) -> Result<()> {
                *self = parser.$parse()?;
                Ok(())
            }

            fn print_value(&self, name: &str, printer: &mut Printer) {
                printer.number(name, self);
            }
        }
    )*};
}

numbers! {
    i32: int32, Varint, integer, |value, buffer| encoded_len_varint(value as u64), encode_varint(value as u64, buffer);
    i64: int64, Varint, integer, |value, buffer| encoded_len_varint(value as u64), encode_varint(value as u64, buffer);
    u32: uint32, Varint, integer, |value, buffer| encoded_len_varint(value.into()), encode_varint(value.into(), buffer);
    u64: uint64, Varint, integer, |value, buffer| encoded_len_varint(value), encode_varint(value, buffer);
    bool: bool, Varint, boolean, |value, buffer| size_of_val(&value), buffer.put_u8(value.into());
    f32: float, ThirtyTwoBit, float, |value, buffer| size_of_val(&value), buffer.put_f32_le(value);
    f64: double, SixtyFourBit, float, |value, buffer| size_of_val(&value), buffer.put_f64_le(value);
}

/// An integer that always takes four bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Fixed32(pub u32);

impl FieldValue for Fixed32 {
    const WIRE: WireType = WireType::ThirtyTwoBit;

    fn merge_value(&mut self, wire: WireType, buffer: &mut impl Buf, context: DecodeContext) -> Decoded {
        encoding::fixed32::merge(wire, &mut self.0, buffer, context)
    }

    fn payload_len(&self) -> usize {
        size_of::<u32>()
    }

    fn encode_payload(&self, buffer: &mut impl BufMut) {
        buffer.put_u32_le(self.0);
    }

    fn parse_value(&mut self, parser: &mut Parser) -> Result<()> {
        self.0.parse_value(parser)
    }

    fn print_value(&self, name: &str, printer: &mut Printer) {
        self.0.print_value(name, printer);
    }
}

impl FieldValue for Type {
    const WIRE: WireType = WireType::Varint;

    fn merge_value(&mut self, wire: WireType, buffer: &mut impl Buf, context: DecodeContext) -> Decoded {
        let mut number = 0_i32;
        number.merge_value(wire, buffer, context)?;
        *self = Type::from_number(number);
        Ok(())
    }

    fn payload_len(&self) -> usize {
        self.number().payload_len()
    }

    fn encode_payload(&self, buffer: &mut impl BufMut) {
        self.number().encode_payload(buffer);
    }

    fn parse_value(&mut self, parser: &mut Parser) -> Result<()> {
        *self = parser.data_type()?;
        Ok(())
    }

    fn print_value(&self, name: &str, printer: &mut Printer) {
        printer.word(name, &self.enum_name().unwrap_or_else(|| self.number().to_string()));
    }
}

impl FieldValue for Bytes {
    fn merge_value(&mut self, wire: WireType, buffer: &mut impl Buf, context: DecodeContext) -> Decoded {
        encoding::bytes::merge(wire, self, buffer, context)
    }

    fn payload_len(&self) -> usize {
        self.len()
    }

    fn encode_payload(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(self);
    }

    fn parse_value(&mut self, parser: &mut Parser) -> Result<()> {
        *self = parser.bytes()?.into();
        Ok(())
    }

    fn print_value(&self, name: &str, printer: &mut Printer) {
        printer.string(name, self);
    }
}

impl FieldValue for Name {
    fn merge_value(&mut self, wire: WireType, buffer: &mut impl Buf, context: DecodeContext) -> Decoded {
        // Nearly all names have a length of one byte, and are taken without a String in between.
        if let (WireType::LengthDelimited, [len @ ..0x80, rest @ ..]) = (wire, buffer.chunk())
            && let Some(Ok(text)) = rest.get(..usize::from(*len)).map(str::from_utf8)
        {
            *self = text.into();
            buffer.advance(1 + self.len());
            return Ok(());
        }
        let mut text = String::new();
        encoding::string::merge(wire, &mut text, buffer, context)?;
        *self = text.into();
        Ok(())
    }

    #[inline]
    fn is_default(&self) -> bool {
        self.is_empty()
    }

    #[inline]
    fn payload_len(&self) -> usize {
        self.len()
    }

    fn encode_payload(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(self.as_bytes());
    }

    fn parse_value(&mut self, parser: &mut Parser) -> Result<()> {
        *self = parser.text()?.into();
        Ok(())
    }

    fn print_value(&self, name: &str, printer: &mut Printer) {
        printer.string(name, self.as_bytes());
    }
}

impl<M: Message + PartialEq> FieldValue for M {
    fn merge_value(&mut self, wire: WireType, buffer: &mut impl Buf, context: DecodeContext) -> Decoded {
        encoding::message::merge(wire, self, buffer, context)
    }

    fn payload_len(&self) -> usize {
        self.encoded_len()
    }

    fn encode_payload(&self, buffer: &mut impl BufMut) {
        self.encode_raw(buffer);
    }

    fn parse_value(&mut self, parser: &mut Parser) -> Result<()> {
        parser.message(&mut |name, parser| Message::parse_field(self, name, parser))
    }

    fn print_value(&self, name: &str, printer: &mut Printer) {
        printer.open(name);
        self.print_fields(printer);
        printer.close();
    }
}

impl<M: Message> Message for Box<M> {
    fn parse_field(&mut self, name: &str, parser: &mut Parser) -> Result<()> {
        M::parse_field(self, name, parser)
    }

    fn print_fields(&self, printer: &mut Printer) {
        M::print_fields(self, printer);
    }
}

pub(super) trait Field {
    type Item: FieldValue;
    const IS_REPEATED: bool = false;
    /// Repeated numbers are written as one run.
    const IS_PACKED: bool = Self::IS_REPEATED && !matches!(Self::Item::WIRE, WireType::LengthDelimited);

    /// The values that are written.
    fn items(&self) -> &[Self::Item];

    /// Where the next value that is read goes.
    fn next_item(&mut self) -> &mut Self::Item;

    fn merge_field(&mut self, wire: WireType, buffer: &mut impl Buf, context: DecodeContext) -> Decoded {
        if Self::IS_PACKED && wire == WireType::LengthDelimited {
            return encoding::merge_loop(&mut &mut *self, buffer, context, |field, buffer, context| {
                field.next_item().merge_value(Self::Item::WIRE, buffer, context)
            });
        }
        self.next_item().merge_value(wire, buffer, context)
    }

    #[inline]
    fn field_len(&self, number: u32) -> usize {
        let payloads = self.items().iter().map(FieldValue::payload_len);
        if Self::IS_PACKED && !self.items().is_empty() {
            return framed_len(number, WireType::LengthDelimited, payloads.sum());
        }
        payloads.map(|payload| framed_len(number, Self::Item::WIRE, payload)).sum()
    }

    fn encode_field(&self, number: u32, buffer: &mut impl BufMut) {
        if Self::IS_PACKED && !self.items().is_empty() {
            encode_key(number, WireType::LengthDelimited, buffer);
            encode_varint(self.items().iter().map(FieldValue::payload_len).sum::<usize>() as u64, buffer);
            self.items().iter().for_each(|item| item.encode_payload(buffer));
        } else {
            self.items().iter().for_each(|item| encode_framed(item, number, buffer));
        }
    }

    fn parse_values(&mut self, parser: &mut Parser) -> Result<()> {
        parser.values(Self::IS_REPEATED, &mut |parser| self.next_item().parse_value(parser))
    }

    fn print_field(&self, name: &str, printer: &mut Printer) {
        self.items().iter().for_each(|item| item.print_value(name, printer));
    }
}

/// A plain field, which is not written if it has its type's default.
impl<T: FieldValue> Field for T {
    type Item = T;

    fn items(&self) -> &[T] {
        if self.is_default() { &[] } else { std::slice::from_ref(self) }
    }

    fn next_item(&mut self) -> &mut T {
        self
    }
}

impl<T: FieldValue> Field for Option<T> {
    type Item = T;

    fn items(&self) -> &[T] {
        self.as_slice()
    }

    fn next_item(&mut self) -> &mut T {
        self.get_or_insert_default()
    }
}

impl<T: FieldValue> Field for Vec<T> {
    type Item = T;
    const IS_REPEATED: bool = true;

    fn items(&self) -> &[T] {
        self
    }

    fn next_item(&mut self) -> &mut T {
        // Most of a graph's repeated fields hold one item.
        if self.is_empty() {
            self.reserve_exact(1);
        }
        self.push_mut(T::default())
    }
}
