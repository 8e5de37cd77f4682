//! Splits an IPFIX or NetFlow v9 message into templates and data sets, before any of it is acted on.

use super::template::Definition;
use crate::Format;
use crate::reader::Reader;

const FIRST_DATA_SET: u16 = 256;

/// An observation domain, which NetFlow v9 calls a source id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DomainId {
    pub format: Format,
    pub number: u32,
}

#[derive(Clone, Copy)]
pub struct Heading {
    pub domain: DomainId,
    pub sequence: u32,
    pub export_seconds: u32,
    /// Only NetFlow v9 has it.
    pub uptime_ms: Option<u32>,
}

pub struct Message<'a> {
    pub heading: Heading,
    pub parts: Vec<Part<'a>>,
}

pub enum Part<'a> {
    Template { id: u16, definition: Definition<'a> },
    Withdrawal { id: u16 },
    WithdrawalOfAll { of_options: bool },
    Data { id: u16, bytes: &'a [u8] },
}

impl<'a> Message<'a> {
    pub fn read(format: Format, reader: &mut Reader<'a>) -> Option<Self> {
        let version = reader.u16()?;
        let length = usize::from(reader.u16()?);
        let is_ipfix = format == Format::Ipfix;
        if is_ipfix && version != 10 {
            return None;
        }
        // In the place of a length, v9 has a count of records, which exporters fill in too many ways to rely on.
        let mut body = Reader(reader.take(if is_ipfix { length.checked_sub(4)? } else { reader.0.len() })?);
        let uptime_ms = if is_ipfix { None } else { Some(body.u32()?) };
        let export_seconds = body.u32()?;
        let sequence = body.u32()?;
        let domain = DomainId { format, number: body.u32()? };
        let mut parts = Vec::new();
        while !body.only_zeros_remain() {
            let id = body.u16()?;
            let length = usize::from(body.u16()?).checked_sub(4)?;
            let bytes = body.take(length)?;
            match (is_ipfix, id) {
                (true, 2) | (false, 0) => read_templates(format, false, Reader(bytes), &mut parts)?,
                (true, 3) | (false, 1) => read_templates(format, true, Reader(bytes), &mut parts)?,
                (_, FIRST_DATA_SET..) => parts.push(Part::Data { id, bytes }),
                _ => {}
            }
        }
        Some(Self { heading: Heading { domain, sequence, export_seconds, uptime_ms }, parts })
    }
}

fn read_templates<'a>(format: Format, of_options: bool, mut set: Reader<'a>, parts: &mut Vec<Part<'a>>) -> Option<()> {
    while set.0.len() >= 4 && !set.only_zeros_remain() {
        let id = set.u16()?;
        let count = set.u16()?;
        if format == Format::Ipfix && count == 0 {
            parts.push(match id {
                2 | 3 => Part::WithdrawalOfAll { of_options: id == 3 },
                _ => Part::Withdrawal { id },
            });
            continue;
        }
        let (scopes, fields) = match (format, of_options) {
            (_, false) => (0, count),
            (Format::Ipfix, true) => (set.u16()?, count),
            // Here v9 gives two lengths in bytes.
            (_, true) => (count / 4, count / 4 + set.u16()? / 4),
        };
        if id < FIRST_DATA_SET || scopes > fields {
            return None;
        }
        let definition = Definition::read(format, of_options.then_some(scopes), fields, &mut set)?;
        parts.push(Part::Template { id, definition });
    }
    Some(())
}
