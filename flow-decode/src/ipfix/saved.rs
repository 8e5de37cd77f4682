//! Templates and sampling rates as bytes, to keep over a restart of the collector.
//!
//! Numbers are big-endian, and a list begins with its length as a `u32`:
//!
//! ```text
//! saved    = "RFT" version:u8 list(domain) list(rate) crc32:u32
//! domain   = id has_mark:u8 [sequence:u32 time:u32 at_ms:i64] list(template)
//! template = id:u16 is_used:u8 is_of_options:u8 scopes:u16 fields:u16 specifiers, as the exporter sent them
//! rate     = id scope:u8 sampler:u64 port_or_template:u32 rate:u32
//! id       = protocol_version:u8 number:u32
//! ```

use super::Exporter;
use super::domains::Known;
use super::message::DomainId;
use super::progress::{Mark, Progress};
use super::rates::Scope;
use super::template::{Definition, Template};
use crate::decoder::LATEST_MS;
use crate::limits::{FIELDS, TEMPLATES};
use crate::reader::Reader;
use crate::{Counts, Format};

const MAGIC: [u8; 4] = *b"RFT\x01";

impl Exporter {
    pub fn save_if_changed(&mut self) -> Option<Vec<u8>> {
        self.take_changed().then(|| self.save())
    }

    pub fn restore(saved: &[u8]) -> Option<Self> {
        let (body, checksum) = saved.split_last_chunk()?;
        let mut reader = Reader(body);
        if reader.array()? != MAGIC || crc32fast::hash(body) != u32::from_be_bytes(*checksum) {
            return None;
        }
        let mut exporter = Self::default();
        for _ in 0..reader.u32()? {
            exporter.restore_domain(&mut reader)?;
        }
        for _ in 0..reader.u32()? {
            let domain = read_id(&mut reader)?;
            let scope = read_scope(&mut reader)?;
            let rate = reader.u32().filter(|rate| *rate > 0)?;
            exporter.rates.learn(domain, scope, rate, None, &mut Counts::default());
        }
        exporter.take_changed();
        Some(exporter)
    }

    fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.domains.is_changed) | std::mem::take(&mut self.rates.is_changed)
    }

    fn save(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        write_length(self.domains.all.len(), &mut out);
        for (id, domain) in &self.domains.all {
            write_id(*id, &mut out);
            out.push(domain.progress.last.is_some().into());
            if let Some(mark) = domain.progress.last {
                out.extend(mark.sequence.to_be_bytes());
                out.extend(mark.time.to_be_bytes());
                out.extend(mark.at_ms.to_be_bytes());
            }
            write_length(domain.templates.len(), &mut out);
            for (id, known) in &domain.templates {
                let definition = known.template.definition();
                out.extend(id.to_be_bytes());
                out.push(known.is_used.into());
                out.push(definition.scopes.is_some().into());
                out.extend(definition.scopes.unwrap_or(0).to_be_bytes());
                out.extend(definition.fields.to_be_bytes());
                out.extend(definition.specifiers);
            }
        }
        write_length(self.rates.stated.len(), &mut out);
        for ((domain, scope), stated) in &self.rates.stated {
            write_id(*domain, &mut out);
            write_scope(*scope, &mut out);
            out.extend(stated.rate.to_be_bytes());
        }
        out.extend(crc32fast::hash(&out).to_be_bytes());
        out
    }

    fn restore_domain(&mut self, reader: &mut Reader) -> Option<()> {
        let of = read_id(reader)?;
        let mark = match reader.u8()? {
            0 => None,
            _ => Some(Mark { sequence: reader.u32()?, time: reader.u32()?, at_ms: reader.i64()?.clamp(0, LATEST_MS) }),
        };
        for _ in 0..reader.u32()? {
            let id = reader.u16()?;
            let is_used = reader.u8()? != 0;
            let is_of_options = reader.u8()? != 0;
            let scopes = is_of_options.then_some(reader.u16()?);
            let fields = reader.u16()?;
            if usize::from(fields) > FIELDS || self.domains.templates >= TEMPLATES {
                return None;
            }
            let template = Template::new(of.format, Definition::read(of.format, scopes, fields, reader)?)?;
            self.domains.insert(of, id, Known { template, heard_ms: None, is_used, announced_in: None });
        }
        self.domains.all.get_mut(&of)?.progress = Progress::restored(mark);
        Some(())
    }
}

fn write_length(length: usize, out: &mut Vec<u8>) {
    out.extend(u32::try_from(length).unwrap_or(u32::MAX).to_be_bytes());
}

fn write_id(id: DomainId, out: &mut Vec<u8>) {
    out.push(if id.format == Format::Ipfix { 10 } else { 9 });
    out.extend(id.number.to_be_bytes());
}

fn read_id(reader: &mut Reader) -> Option<DomainId> {
    let format = match reader.u8()? {
        9 => Format::NetflowV9,
        10 => Format::Ipfix,
        _ => return None,
    };
    Some(DomainId { format, number: reader.u32()? })
}

fn write_scope(scope: Scope, out: &mut Vec<u8>) {
    let (kind, sampler, number) = match scope {
        Scope::SamplerOnPort(sampler, port) => (0, sampler, port),
        Scope::Sampler(sampler) => (1, sampler, 0),
        Scope::Port(port) => (2, 0, port),
        Scope::Template(template) => (3, 0, template.into()),
        Scope::Domain => (4, 0, 0),
        Scope::System => (5, 0, 0),
    };
    out.push(kind);
    out.extend(sampler.to_be_bytes());
    out.extend(number.to_be_bytes());
}

fn read_scope(reader: &mut Reader) -> Option<Scope> {
    let kind = reader.u8()?;
    let sampler = reader.u64()?;
    let number = reader.u32()?;
    Some(match kind {
        0 => Scope::SamplerOnPort(sampler, number),
        1 => Scope::Sampler(sampler),
        2 => Scope::Port(number),
        3 => Scope::Template(number.try_into().ok()?),
        4 => Scope::Domain,
        5 => Scope::System,
        _ => return None,
    })
}
