//! Addresses and prefixes as bytes.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::Error;

pub fn encode(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(v4) => v4.octets().into(),
        IpAddr::V6(v6) => v6.octets().into(),
    }
}

pub fn decode(bytes: &[u8]) -> Result<IpAddr, Error> {
    let address = <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
    address.map_err(|_| Error::Invalid("an address has neither 4 nor 16 bytes"))
}

pub fn encode_prefix(prefix: IpNet) -> Vec<u8> {
    [encode(prefix.addr()), vec![prefix.prefix_len()]].concat()
}

pub fn decode_prefix(bytes: &[u8]) -> Result<IpNet, Error> {
    let (&length, address) = bytes.split_last().ok_or(Error::Invalid("a prefix is empty"))?;
    IpNet::new(decode(address)?, length).map_err(|_| Error::Invalid("a prefix is longer than its address"))
}
