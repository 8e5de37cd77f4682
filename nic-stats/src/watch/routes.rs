//! What the files under `/proc/net` tell of one network namespace's routes and addresses.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv6Addr};
use std::path::Path;

/// A router's whole table would take seconds to read.
const MOST_LINES: usize = 1000;
const RTF_REJECT: u32 = 0x200;

fn lines(folder: &Path, name: &str) -> impl Iterator<Item = String> + use<> {
    let file = File::open(folder.join(name)).into_iter();
    file.flat_map(|file| BufReader::new(file).lines()).map_while(Result::ok).take(MOST_LINES)
}

/// Whether it has a `blackhole`, `prohibit` or `unreachable` route.
pub fn has_rejecting_route(folder: &Path) -> bool {
    let rejects = |line: String| {
        let columns: Vec<&str> = line.split_ascii_whitespace().collect();
        let flags = columns.get(8).and_then(|flags| u32::from_str_radix(flags, 16).ok());
        // The kernel's own entry for all that has no route has the highest metric.
        flags.is_some_and(|flags| flags & RTF_REJECT != 0) && columns[5] != "ffffffff"
    };
    // In IPv4 only they have no interface.
    lines(folder, "route").any(|line| line.starts_with('*')) || lines(folder, "ipv6_route").any(rejects)
}

pub fn own_addresses(folder: &Path) -> Vec<IpAddr> {
    let trie: Vec<String> = lines(folder, "fib_trie").collect();
    let local = trie.windows(2).filter(|pair| pair[1].trim() == "/32 host LOCAL");
    let v4 = local.filter_map(|pair| pair[0].rsplit(' ').next()?.parse().ok());
    let v6 = lines(folder, "if_inet6").filter_map(|line| u128::from_str_radix(line.get(..32)?, 16).ok());
    v4.chain(v6.map(|bits| Ipv6Addr::from(bits).into())).collect()
}
