//! The files under `/proc/net` that hold the stack's counters.

use std::collections::BTreeMap;

use ledger::model::host_health::stack::{self, Rises};

/// By `nstat`'s names. Those at zero are left out.
#[derive(Clone, Debug, Default)]
pub struct Counters(BTreeMap<String, u64>);

impl Counters {
    pub fn add(&mut self, group: &str, name: &str, value: u64) {
        if value > 0 {
            let name = [group, name].concat();
            if stack::is_read(&name) {
                *self.0.entry(name).or_default() += value;
            }
        }
    }

    /// `snmp` or `netstat`, where a line of names is followed by a line of values.
    pub fn add_groups(&mut self, text: &str) {
        let mut lines = text.lines().filter_map(|line| line.split_once(": "));
        while let Some(((group, names), (_, values))) = lines.next().zip(lines.next()) {
            for (name, value) in names.split(' ').zip(values.split(' ')) {
                self.add(group, name, value.parse().unwrap_or(0));
            }
        }
    }

    /// `snmp6`, which has a line for each.
    pub fn add_lines(&mut self, text: &str) {
        for (name, value) in text.lines().filter_map(|line| line.split_once([' ', '\t'])) {
            self.add("", name, value.trim().parse().unwrap_or(0));
        }
    }

    /// A file of `stat/`, which has a row for each core. Returns its first column, which is the table's entries.
    pub fn add_rows(&mut self, group: &str, text: &str) -> Option<u64> {
        let mut lines = text.lines();
        let names: Vec<&str> = lines.next()?.split_ascii_whitespace().collect();
        let mut entries = None;
        for row in lines {
            let mut values = row.split_ascii_whitespace().map(|value| u64::from_str_radix(value, 16).unwrap_or(0));
            entries = values.next();
            names.iter().skip(1).zip(values).for_each(|(name, value)| self.add(group, name, value));
        }
        entries
    }

    /// Leaves out a counter that fell.
    pub fn since(&self, earlier: &Self) -> Rises {
        let rise = |(name, now): (&String, &u64)| {
            let rise = now.checked_sub(earlier.0.get(name).copied().unwrap_or(0)).filter(|rise| *rise > 0)?;
            Some((name.clone(), rise))
        };
        self.0.iter().filter_map(rise).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_file_gives_nstats_names_and_the_cores_are_added_up() {
        let mut counters = Counters::default();
        counters.add_groups("Tcp: MaxConn InCsumErrors\nTcp: -1 7\nIpExt: InNoRoutes InMcastPkts\nIpExt: 3 9\n");
        counters.add_lines("Udp6RcvbufErrors                \t12\nUdp6NoPorts   \t0\n");
        let entries = counters
            .add_rows("conntrack ", "entries  found drop\n00000100  00000009 0000000a\n00000100  00000000 00000001\n");
        let expected =
            [("IpExtInNoRoutes", 3), ("TcpInCsumErrors", 7), ("Udp6RcvbufErrors", 12), ("conntrack drop", 11)];
        assert_eq!(counters.since(&Counters::default()), expected.map(|(name, rise)| (name.to_owned(), rise)).into());
        assert_eq!(entries, Some(256));
    }
}
