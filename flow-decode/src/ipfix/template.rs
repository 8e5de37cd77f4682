//! A template, turned into the few steps that find the wanted fields in a record.

use super::fields::{Field, JUNIPER_PROPERTIES, Values};
use crate::Format;
use crate::reader::Reader;

const VARIABLE: u16 = 0xFFFF;

/// A template as the exporter sent it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Definition<'a> {
    /// How many of the fields are scopes, if this is an options template.
    pub scopes: Option<u16>,
    pub fields: u16,
    pub specifiers: &'a [u8],
}

impl<'a> Definition<'a> {
    pub fn read(format: Format, scopes: Option<u16>, fields: u16, reader: &mut Reader<'a>) -> Option<Self> {
        let mut ahead = *reader;
        for _ in 0..fields {
            Specifier::read(format, &mut ahead)?;
        }
        Some(Self { scopes, fields, specifiers: reader.take(reader.0.len() - ahead.0.len())? })
    }
}

struct Specifier {
    enterprise: u32,
    element: u16,
    length: u16,
}

impl Specifier {
    fn read(format: Format, reader: &mut Reader) -> Option<Self> {
        let element = reader.u16()?;
        let length = reader.u16()?;
        Some(match format == Format::Ipfix && element & 0x8000 != 0 {
            true => Self { enterprise: reader.u32()?, element: element & 0x7FFF, length },
            false => Self { enterprise: 0, element, length },
        })
    }
}

pub struct Template {
    scopes: Option<u16>,
    fields: u16,
    specifiers: Box<[u8]>,
    steps: Vec<Step>,
    /// The unwanted bytes after the last step.
    tail: usize,
    /// The length of a record, with its fields of variable length empty. Never 0.
    shortest: usize,
    is_fixed: bool,
    /// Its options are for the whole device. Such a scope is often sent with no value.
    pub has_system_scope: bool,
}

struct Step {
    skip: u32,
    length: u16,
    field: Option<Field>,
}

impl Template {
    /// `None` if its records would have no length.
    pub fn new(format: Format, definition: Definition) -> Option<Self> {
        let mut reader = Reader(definition.specifiers);
        let mut steps: Vec<Step> = Vec::new();
        let mut skip = 0;
        let mut shortest = 0;
        let mut has_system_scope = false;
        for index in 0..definition.fields {
            let Specifier { enterprise, element, length } = Specifier::read(format, &mut reader)?;
            let field = match definition.scopes {
                Some(scopes) if index < scopes && format == Format::Ipfix => Field::of_ipfix_scope(enterprise, element),
                Some(scopes) if index < scopes => Field::of_v9_scope(element),
                _ => Field::of(enterprise, element),
            };
            has_system_scope |= field == Some(Field::SystemScope);
            let is_free = |field: &Field| steps.iter().all(|step| step.field != Some(*field));
            let field = match field {
                Some(Field::JuniperProperty1) => JUNIPER_PROPERTIES.into_iter().find(is_free).filter(|_| length == 2),
                // Of a repeated element, the first describes the outer header.
                _ => field.filter(|field| length > 0 && is_free(field)),
            };
            shortest += if length == VARIABLE { 1 } else { usize::from(length) };
            if field.is_some() || length == VARIABLE {
                steps.push(Step { skip: std::mem::take(&mut skip), length, field });
            } else {
                skip += u32::from(length);
            }
        }
        (shortest > 0).then(|| Self {
            scopes: definition.scopes,
            fields: definition.fields,
            specifiers: definition.specifiers.into(),
            is_fixed: steps.iter().all(|step| step.length != VARIABLE),
            steps,
            tail: skip as usize,
            shortest,
            has_system_scope,
        })
    }

    pub fn definition(&self) -> Definition<'_> {
        Definition { scopes: self.scopes, fields: self.fields, specifiers: &self.specifiers }
    }

    pub fn is_of_options(&self) -> bool {
        self.scopes.is_some()
    }

    /// The number of records in a data set, and the bytes after them. `None` if a record runs past the end.
    pub fn measure<'a>(&self, set: &'a [u8]) -> Option<(usize, &'a [u8])> {
        if self.is_fixed {
            let count = set.len() / self.shortest;
            return Some((count, &set[count * self.shortest..]));
        }
        let mut reader = Reader(set);
        let mut values = Values::new();
        let mut count = 0;
        while reader.0.len() >= self.shortest {
            self.read(&mut reader, &mut values)?;
            count += 1;
        }
        Some((count, reader.0))
    }

    /// Reads the next record into `values`, which must be new or from this same template.
    pub fn read<'a>(&self, reader: &mut Reader<'a>, values: &mut Values<'a>) -> Option<()> {
        for step in &self.steps {
            reader.take(step.skip as usize)?;
            let length = match step.length {
                VARIABLE => match reader.u8()? {
                    255 => reader.u16()?,
                    short => short.into(),
                },
                fixed => fixed,
            };
            let bytes = reader.take(length.into())?;
            if let Some(field) = step.field {
                values.set(field, bytes);
            }
        }
        reader.take(self.tail).map(|_| ())
    }
}
