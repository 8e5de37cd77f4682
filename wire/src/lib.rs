//! The contract between agents, the server and the store, with conversions to and from the ledger's types.
//!
//! A *packed* report is one byte, [`FORMAT`], followed by its protobuf message. The spool, the upload and the
//! database all hold those same bytes, so fields from a newer agent survive an older server.
//!
//! Reports are unpacked field by field, in place, since prost's types take three allocations for each claim. The round
//! trips in `tests/packing.rs` hold those readers to the numbers in `proto/`.

pub mod addresses;
pub mod fields;
pub mod host;
pub mod map;
pub mod secret;
pub mod service;
pub mod switch;
pub mod vitals;

use prost::Message;

#[allow(clippy::all, clippy::cast_possible_truncation)]
pub mod proto {
    tonic::include_proto!("reconcile.v1");
}

pub const FORMAT: u8 = 1;
/// The largest upload, and so the largest report, in bytes.
pub const MAX_UPLOAD: usize = 4 << 20;
pub const MAX_REPORTS_PER_UPLOAD: usize = 256;
/// An upload of more reports than this is from a backlog, and gives way to the others.
pub const FRESH_REPORTS: usize = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is in format {0}, and this release reads only format {FORMAT}; upgrade")]
    Format(u8),
    #[error("it is damaged: {0}")]
    Decode(#[from] prost::DecodeError),
    #[error("it is damaged: {0}")]
    Field(#[from] fields::Damaged),
    #[error("{0}")]
    Invalid(&'static str),
}

pub fn pack(message: &impl Message) -> Vec<u8> {
    let mut packed = Vec::with_capacity(1 + message.encoded_len());
    packed.push(FORMAT);
    message.encode(&mut packed).expect("a vector grows as it needs to");
    packed
}

fn message(packed: &[u8]) -> Result<&[u8], Error> {
    match packed.split_first() {
        Some((&FORMAT, message)) => Ok(message),
        Some((&format, _)) => Err(Error::Format(format)),
        None => Err(Error::Invalid("it is empty")),
    }
}

pub fn unpack<M: Message + Default>(packed: &[u8]) -> Result<M, Error> {
    Ok(M::decode(message(packed)?)?)
}

/// Hands each field of a message to `read`, with its number.
#[inline]
fn each_field<'a>(
    message: &'a [u8],
    mut read: impl FnMut(u64, fields::Value<'a>) -> Result<(), Error>,
) -> Result<(), Error> {
    for field in fields::fields(message) {
        let (number, value) = field?;
        read(number, value)?;
    }
    Ok(())
}

/// The time that a packed report of either kind covers, without unpacking the rest.
pub fn span_of(packed: &[u8]) -> Result<ledger::model::time::Span, Error> {
    unpack(packed).map(|proto::Head { start, duration }| switch::decode_span(start, duration))
}

/// Why `name` cannot be that of a host, switch or site, if it cannot.
pub fn check_name(name: &str) -> Result<(), &'static str> {
    if name.is_empty() || name.len() > 253 {
        Err("a name has 1 to 253 characters")
    } else if !name.chars().all(|c| c.is_alphanumeric() || matches!(c, '.' | '-' | '_')) {
        Err("a name has only letters, digits, '.', '-' and '_'")
    } else {
        Ok(())
    }
}
