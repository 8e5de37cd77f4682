//! The files under `/proc/net` that list one network namespace's sockets.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

#[derive(Clone, Copy, Debug)]
pub struct Socket {
    pub inode: u64,
    pub local: SocketAddr,
    /// Drops so far, or for a listener the connections that wait to be accepted.
    pub count: u64,
}

fn rows(folder: &Path, protocol: &str) -> impl Iterator<Item = impl Iterator<Item = String> + use<>> + use<> {
    let files = ["", "6"].map(|family| File::open(folder.join(format!("{protocol}{family}"))).ok());
    files.into_iter().flatten().map(|file| BufReader::new(file).lines().map_while(Result::ok).skip(1))
}

/// An address is printed as words of 32 bits, each in the machine's own order.
fn address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let word = |n: usize| u32::from_str_radix(words.get(n * 8..n * 8 + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes: Vec<u8> = (0..4).map_while(word).flatten().collect();
    let ip = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from).or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    Some((ip.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?).into())
}

fn socket(row: &str, count: impl Fn(&[&str]) -> Option<u64>) -> Option<Socket> {
    let columns: Vec<&str> = row.split_ascii_whitespace().collect();
    Some(Socket { inode: columns.get(9)?.parse().ok()?, local: address(columns.get(1)?)?, count: count(&columns)? })
}

pub fn udp(folder: &Path) -> impl Iterator<Item = Socket> + use<> {
    rows(folder, "udp").flatten().filter_map(|row| socket(&row, |columns| columns.get(12)?.parse().ok()))
}

/// Listeners come first in their files, so the many connections are not read.
pub fn tcp_listeners(folder: &Path) -> impl Iterator<Item = Socket> + use<> {
    let listeners =
        rows(folder, "tcp").flat_map(|rows| rows.take_while(|row| row.split_ascii_whitespace().nth(3) == Some("0A")));
    listeners
        .filter_map(|row| socket(&row, |columns| u64::from_str_radix(columns.get(4)?.rsplit(':').next()?, 16).ok()))
}

/// The UDP sockets that have ever dropped a datagram.
pub fn dropping(folder: &Path) -> Vec<Socket> {
    udp(folder).filter(|socket| socket.count > 0).collect()
}

/// The TCP listeners that have connections waiting.
pub fn backed_up(folder: &Path) -> Vec<Socket> {
    tcp_listeners(folder).filter(|socket| socket.count > 0).collect()
}

impl Socket {
    /// Whether it takes what is sent to `address`. One that is bound to `::` takes IPv4 too.
    pub fn takes(&self, address: SocketAddr) -> bool {
        let own = self.local.ip();
        let takes_all = own.is_unspecified() && (own.is_ipv6() || address.is_ipv4());
        self.local.port() == address.port() && (takes_all || own == address.ip())
    }
}
