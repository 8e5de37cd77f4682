//! The files under `/proc/net` that tell of one network namespace's sockets.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use super::files::field;

/// One of the counters in `snmp` or `netstat`, where a line of names is followed by a line of values.
pub fn counter(text: &str, group: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines().filter_map(|line| line.strip_prefix(group)?.strip_prefix(": "));
    let column = lines.next()?.split(' ').position(|heading| heading == name)?;
    lines.next()?.split(' ').nth(column)?.parse().ok()
}

/// The datagrams that found a socket's buffer full, in both versions of IP.
pub fn buffer_errors(snmp: &str, snmp6: Option<&str>) -> Option<u64> {
    Some(counter(snmp, "Udp", "RcvbufErrors")? + snmp6.and_then(|text| field(text, "Udp6RcvbufErrors")).unwrap_or(0))
}

#[derive(Clone, Copy, Debug)]
pub struct Socket {
    pub inode: u64,
    pub port: u32,
    /// Drops so far, or for a listener the connections that wait to be accepted.
    pub count: u64,
}

fn rows(folder: &Path, protocol: &str) -> impl Iterator<Item = impl Iterator<Item = String> + use<>> + use<> {
    let files = ["", "6"].map(|family| File::open(folder.join(format!("{protocol}{family}"))).ok());
    files.into_iter().flatten().map(|file| BufReader::new(file).lines().map_while(Result::ok).skip(1))
}

fn socket(row: &str, count: impl Fn(&[&str]) -> Option<u64>) -> Option<Socket> {
    let columns: Vec<&str> = row.split_ascii_whitespace().collect();
    let port = u32::from_str_radix(columns.get(1)?.rsplit(':').next()?, 16).ok()?;
    Some(Socket { inode: columns.get(9)?.parse().ok()?, port, count: count(&columns).filter(|&count| count > 0)? })
}

/// The UDP sockets that have ever dropped a datagram.
pub fn dropping(folder: &Path) -> Vec<Socket> {
    rows(folder, "udp").flatten().filter_map(|row| socket(&row, |columns| columns.get(12)?.parse().ok())).collect()
}

/// The TCP listeners that have connections waiting. Listeners come first, so the many connections are not read.
pub fn backed_up(folder: &Path) -> Vec<Socket> {
    let listeners =
        rows(folder, "tcp").flat_map(|rows| rows.take_while(|row| row.split_ascii_whitespace().nth(3) == Some("0A")));
    listeners
        .filter_map(|row| socket(&row, |columns| u64::from_str_radix(columns.get(4)?.rsplit(':').next()?, 16).ok()))
        .collect()
}
