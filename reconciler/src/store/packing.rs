//! How derived values are stored: as MessagePack, compressed.

use anyhow::{Context, Result};
use ledger::summary::extract::{Extract, Notes};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

use super::sealed::{compress, expand};

pub fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    compress(&rmp_serde::to_vec(value)?)
}

pub fn unpack<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    expand(body).and_then(|bytes| Ok(rmp_serde::from_slice(&bytes)?)).context("a stored record cannot be read")
}

/// For what running servers tell each other. Fields are named, so that servers of two releases can.
pub fn pack_json(value: &impl Serialize) -> Result<Vec<u8>> {
    compress(&serde_json::to_vec(value)?)
}

pub fn unpack_json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    Ok(serde_json::from_slice(&expand(body)?)?)
}

/// Its samples are packed as they are on the wire.
type StoredExtract = (Vec<(String, Vec<ByteBuf>)>, Vec<(String, ByteBuf)>, Notes);

pub fn pack_extract(Extract { hosts, switches, notes }: Extract) -> Result<Vec<u8>> {
    let hosts =
        hosts.into_iter().map(|(name, all)| (name, all.iter().map(|one| wire::host::pack(one).into()).collect()));
    let switches = switches.into_iter().map(|(name, report)| (name, wire::switch::pack(&report).into()));
    let stored: StoredExtract = (hosts.collect(), switches.collect(), notes);
    pack(&stored)
}

pub fn unpack_extract(body: &[u8]) -> Result<Extract> {
    let (hosts, switches, notes): StoredExtract = unpack(body)?;
    let host = |(name, all): (String, Vec<ByteBuf>)| {
        Ok((name, all.iter().map(|one| wire::host::unpack(one)).collect::<Result<_, _>>()?))
    };
    let switch = |(name, report): (String, ByteBuf)| Ok((name, wire::switch::unpack(&report)?));
    Ok(Extract {
        hosts: hosts.into_iter().map(host).collect::<Result<_>>()?,
        switches: switches.into_iter().map(switch).collect::<Result<_>>()?,
        notes,
    })
}

#[cfg(test)]
mod tests {
    use ledger::model::port_sample::{Field, PortSample};
    use ledger::model::time::Time;

    #[test]
    fn a_sample_that_was_stored_with_fewer_fields_keeps_those_and_lacks_the_rest() {
        let (at, values) = (Time::from_secs(5), [7u64, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9]);
        let stored = super::pack(&(at, 0b1000_0000_0001u16, values)).unwrap();
        let expected = PortSample::new(at).with(Field::InOctets, 7).with(Field::QueueDrops, 9);
        assert_eq!(super::unpack::<PortSample>(&stored).unwrap(), expected);
    }
}
