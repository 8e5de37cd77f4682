//! IPFIX (RFC 7011) and NetFlow v9 (RFC 3954).

use super::{length, shorts, words};

pub const EXPORT_SECONDS: u32 = 1_700_000_000;

/// A field's specifier, and its value in one record.
#[derive(Clone)]
pub struct Field {
    specifier: Vec<u8>,
    value: Vec<u8>,
}

pub fn bytes(element: u16, value: &[u8]) -> Field {
    Field { specifier: shorts(&[element, length(value.len())]), value: value.to_vec() }
}

pub fn sized(element: u16, size: usize, value: u64) -> Field {
    bytes(element, &value.to_be_bytes()[8 - size..])
}

pub fn number(element: u16, value: u64) -> Field {
    sized(element, if value > u32::MAX.into() { 8 } else { 4 }, value)
}

pub fn numbers(pairs: &[(u16, u64)]) -> Vec<Field> {
    pairs.iter().map(|(element, value)| number(*element, *value)).collect()
}

pub fn variable(element: u16, value: &[u8]) -> Field {
    let prefix = match value.len() {
        short @ ..255 => vec![length(short)],
        long => [vec![255], shorts(&[length(long)])].concat(),
    };
    Field { specifier: shorts(&[element, 65535]), value: [&prefix[..], value].concat() }
}

pub fn of_enterprise(enterprise: u32, mut field: Field) -> Field {
    field.specifier[0] |= 0x80;
    field.specifier.extend(enterprise.to_be_bytes());
    field
}

/// UDP from 192.0.2.1:40000 on ifIndex 3 to 192.0.2.2:53 on ifIndex 4.
pub fn keys() -> Vec<Field> {
    let addresses = vec![bytes(8, &[192, 0, 2, 1]), bytes(12, &[192, 0, 2, 2])];
    [addresses, vec![sized(4, 1, 17), sized(7, 2, 40000), sized(11, 2, 53), number(10, 3), number(14, 4)]].concat()
}

pub fn set(id: u16, body: &[u8]) -> Vec<u8> {
    [&shorts(&[id, length(4 + body.len())])[..], body].concat()
}

pub fn data(template: u16, records: &[&[Field]]) -> Vec<u8> {
    let mut body: Vec<u8> = records.iter().copied().flatten().flat_map(|field| field.value.clone()).collect();
    if body.len() > 3 * records.len() {
        body.resize(body.len().next_multiple_of(4), 0);
    }
    set(template, &body)
}

#[derive(Clone, Copy)]
pub struct Heading {
    pub version: u16,
    pub domain: u32,
    pub sequence: u32,
    pub export_seconds: u32,
    pub uptime_ms: u32,
}

pub const IPFIX: Heading =
    Heading { version: 10, domain: 1, sequence: 0, export_seconds: EXPORT_SECONDS, uptime_ms: 86_400_000 };
pub const V9: Heading = Heading { version: 9, ..IPFIX };

impl Heading {
    pub fn at(self, sequence: u32) -> Self {
        Self { sequence, ..self }
    }

    pub fn message(self, sets: &[Vec<u8>]) -> Vec<u8> {
        let body = sets.concat();
        let start = match self.version {
            9 => [shorts(&[9, length(sets.len())]), words(&[self.uptime_ms])].concat(),
            _ => shorts(&[10, length(16 + body.len())]),
        };
        [start, words(&[self.export_seconds, self.sequence, self.domain]), body].concat()
    }

    pub fn template(self, id: u16, fields: &[Field]) -> Vec<u8> {
        set(if self.version == 9 { 0 } else { 2 }, &[shorts(&[id, length(fields.len())]), specifiers(fields)].concat())
    }

    /// A template, and one record of it.
    pub fn record(self, id: u16, fields: &[Field]) -> Vec<u8> {
        [self.template(id, fields), data(id, &[fields])].concat()
    }

    /// An options template with one scope, and one record of it.
    pub fn options(self, id: u16, scope: (u16, u64), options: &[(u16, u64)]) -> Vec<u8> {
        let fields = numbers(&[&[scope], options].concat());
        let template = match self.version {
            9 => set(1, &[shorts(&[id, 4, length(4 * options.len())]), specifiers(&fields), vec![0; 2]].concat()),
            _ => set(3, &[shorts(&[id, length(fields.len()), 1]), specifiers(&fields)].concat()),
        };
        [template, data(id, &[&fields])].concat()
    }
}

fn specifiers(fields: &[Field]) -> Vec<u8> {
    fields.iter().flat_map(|field| field.specifier.clone()).collect()
}
