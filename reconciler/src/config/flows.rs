//! How a switch's flow samples are known and scaled.

use std::net::IpAddr;

use super::names::Once;
use super::reader::Table;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlowExport {
    /// Where its datagrams come from, if that is not the address that it is read at.
    pub exporter: Option<IpAddr>,
    /// One packet in so many is sampled, whatever it says.
    pub sampling: Option<u32>,
}

pub fn sampling(table: &mut Table) -> Option<u32> {
    table.integer("flow_sampling", 1..=1 << 24).map(i32::unsigned_abs)
}

/// `earlier` has the other switches' addresses.
pub fn read(table: &mut Table, is_listening: bool, earlier: &mut Once<String>) -> FlowExport {
    let address = |text: &str| match text.trim().parse::<IpAddr>() {
        Ok(address) if is_listening => Ok(address.to_canonical()),
        Ok(_) => Err("nothing listens for flows; set flow_listen".into()),
        Err(_) => Err(format!("\"{text}\" is not one address, such as 198.18.0.111; write no port and no name")),
    };
    let exporter = table.text("flow_exporter", address);
    if let Some(at) = &exporter {
        earlier.add_as(table.file, &format!("the flow_exporter {}", at.value), at.value.to_string(), at.line);
    }
    FlowExport { exporter: exporter.map(|at| at.value), sampling: sampling(table) }
}
