//! A message that stays in its binary form until it is wanted.

use std::marker::PhantomData;

use prost::bytes::{Buf, BufMut, Bytes};
use prost::encoding::{DecodeContext, WireType};

use super::field::{Decoded, FieldValue};
use super::{Message, Parser, Printer};
use crate::Result;

/// A large graph's nodes are decoded and encoded one at a time, which is quicker than holding them all twice.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Encoded<M>(Bytes, PhantomData<M>);

impl<M: Message> Encoded<M> {
    pub fn of(message: &M) -> Encoded<M> {
        Encoded(message.encode_to_vec().into(), PhantomData)
    }

    /// One message with the fields of all three, in that order.
    pub fn between(&self, head: &M, tail: &M) -> Encoded<M> {
        let mut bytes = Vec::with_capacity(head.encoded_len() + self.0.len() + tail.encoded_len());
        head.encode_raw(&mut bytes);
        bytes.extend_from_slice(&self.0);
        tail.encode_raw(&mut bytes);
        Encoded(bytes.into(), PhantomData)
    }

    pub fn decode(self) -> Result<M> {
        M::from_binary(self.0).map_err(|error| error.within("the file is damaged"))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Only for repeated fields: a second value replaces the first, where a message would be merged.
impl<M: Message + PartialEq> FieldValue for Encoded<M> {
    fn merge_value(&mut self, wire: WireType, buffer: &mut impl Buf, context: DecodeContext) -> Decoded {
        self.0.merge_value(wire, buffer, context)
    }

    fn payload_len(&self) -> usize {
        self.0.len()
    }

    fn encode_payload(&self, buffer: &mut impl BufMut) {
        buffer.put_slice(&self.0);
    }

    fn parse_value(&mut self, parser: &mut Parser) -> Result<()> {
        let mut message = M::default();
        message.parse_value(parser)?;
        *self = Encoded::of(&message);
        Ok(())
    }

    fn print_value(&self, name: &str, printer: &mut Printer) {
        match M::from_binary(self.0.clone()) {
            Ok(message) => message.print_value(name, printer),
            Err(error) => printer.fail(error),
        }
    }
}
