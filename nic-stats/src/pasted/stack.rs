//! The stack's counters, as `nstat`, `netstat -s`, /proc/net and `conntrack -S` show them, under `nstat`'s names.

use std::sync::LazyLock;

use ledger::model::host_health::stack::is_read;
use regex_lite::Regex;

use super::blocks::Block;
use super::readings::{Readings, Tool};
use super::tidy::{count, regex};

const TABLES: [&str; 15] = [
    "Ip", "Ip6", "IpExt", "Icmp", "Icmp6", "IcmpMsg", "Tcp", "TcpExt", "MPTcpExt", "Udp", "Udp6", "UdpLite",
    "UdpLite6", "Sctp", "Xfrm",
];

/// `netstat -s` words some counters. Each has the table that it is in, unless another is open, and N for its number.
const PHRASES: [(&str, &str, &str); 35] = [
    ("Ip", "InReceives", "N total packets received"),
    ("Ip", "InHdrErrors", "N with invalid headers"),
    ("Ip", "InDiscards", "N incoming packets discarded"),
    ("Ip", "OutRequests", "N requests sent out"),
    ("Ip", "OutDiscards", "N outgoing packets dropped"),
    ("Ip", "OutNoRoutes", "N dropped because of missing route"),
    ("Ip", "InNoRoutes", "N incoming packets with no route"),
    ("Ip", "InTooBigErrors", "N with packets too big"),
    ("Ip", "ReasmFails", "N packet reassemblies failed"),
    ("Ip", "ReasmFails", "N packet reassembles failed"),
    ("Ip", "ReasmTimeout", "N fragments dropped after timeout"),
    ("Ip", "FragFails", "N outgoing packets failed fragmentation"),
    ("Ip", "FragFails", "N fragments failed"),
    ("Tcp", "InSegs", "N segments received"),
    ("Tcp", "OutSegs", "N segments sent out"),
    ("Tcp", "OutSegs", "N segments send out"),
    ("Tcp", "RetransSegs", "N segments retransmitted"),
    ("Tcp", "RetransSegs", "N segments retransmited"),
    ("Tcp", "InErrs", "N bad segments received"),
    ("Udp", "InDatagrams", "N packets received"),
    ("Udp", "OutDatagrams", "N packets sent"),
    ("Udp", "NoPorts", "N packets to unknown port received"),
    ("Udp", "InErrors", "N packet receive errors"),
    ("Udp", "RcvbufErrors", "N receive buffer errors"),
    ("Udp", "SndbufErrors", "N send buffer errors"),
    ("TcpExt", "ListenOverflows", "N times the listen queue of a socket overflowed"),
    ("TcpExt", "ListenDrops", "N SYNs to LISTEN sockets dropped"),
    ("TcpExt", "ListenDrops", "N SYNs to LISTEN sockets ignored"),
    ("TcpExt", "PruneCalled", "N packets pruned from receive queue because of socket buffer overrun"),
    ("TcpExt", "RcvPruned", "N packets pruned from receive queue"),
    ("TcpExt", "OfoPruned", "N packets dropped from out-of-order queue because of socket buffer overrun"),
    ("TcpExt", "TCPAbortOnMemory", "N connections aborted due to memory pressure"),
    ("TcpExt", "TCPAbortOnTimeout", "N connections aborted due to timeout"),
    ("TcpExt", "TCPMemoryPressures", "TCP ran low on memory N times"),
    ("TcpExt", "TCPTimeouts", "N other TCP timeouts"),
];

static NSTAT: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^((?:Ip|Icmp|Tcp|Udp|MPTcp|Sctp|Xfrm)\w+) ([\d,]+)(?: \d+[.,]\d+)?(?: \W.*)?$"));

struct Reader<'a> {
    readings: &'a mut Readings,
    /// `nstat` was run without -a.
    resets: bool,
    /// The section of `netstat -s` that is open.
    table: Option<&'static str>,
    /// The last line of names in /proc/net/snmp or netstat.
    names: Vec<String>,
}

/// Levels and settings can fall, and the rest are not needed.
fn matters(name: &str) -> bool {
    is_read(name) || super::host::is_of_drops(name)
}

impl Reader<'_> {
    fn add(&mut self, tool: Tool, subject: &str, name: &str, value: u64) {
        if matters(name) {
            self.readings.add(tool, subject, name, value);
        }
    }

    fn nstat(&mut self, text: &str) -> Option<()> {
        let parts = text.starts_with(char::is_uppercase).then(|| NSTAT.captures(text))??;
        // /proc/net/snmp6 has no column of rates, and never starts again.
        let tool = if text.split(' ').count() > 2 { Tool::Nstat } else { Tool::Snmp };
        self.readings.nstat_resets |= self.resets;
        self.add(tool, "", &parts[1], count(&parts[2])?);
        Some(())
    }

    fn snmp(&mut self, text: &str) -> Option<()> {
        let (table, rest) = text.split_once(": ").filter(|(table, _)| TABLES.contains(table))?;
        let words: Vec<&str> = rest.split(' ').collect();
        if rest.starts_with(char::is_alphabetic) {
            self.names = words.iter().map(|name| format!("{table}{name}")).collect();
            return Some(());
        }
        let names = std::mem::take(&mut self.names);
        if names.len() != words.len() || !names[0].starts_with(table) {
            return None;
        }
        for (name, value) in names.iter().zip(words).filter_map(|(name, word)| Some((name, count(word)?))) {
            self.add(Tool::Snmp, table, name, value);
        }
        Some(())
    }

    fn conntrack(&mut self, text: &str) -> Option<()> {
        let (core, rest) = text.strip_prefix("cpu=")?.split_once(' ')?;
        let fields =
            rest.split(' ').map(|field| field.split_once('=').and_then(|(name, value)| Some((name, count(value)?))));
        for (name, value) in fields.collect::<Option<Vec<_>>>()? {
            if ["drop", "early_drop", "insert_failed"].contains(&name) {
                self.readings.add(Tool::Conntrack, core, &format!("conntrack {name}"), value);
            }
        }
        Some(())
    }

    /// "TCPBacklogDrop: 5". Where grep has taken the section away, the name must tell it.
    fn netstat_name(&mut self, text: &str) -> Option<()> {
        let is_plain =
            |name: &str| name.starts_with(char::is_uppercase) && name.chars().all(|c| c.is_ascii_alphanumeric());
        let (name, value) = text.split_once(": ").filter(|(name, _)| is_plain(name))?;
        let value = count(value.split(' ').next()?)?;
        let told = match name {
            _ if TABLES.iter().any(|table| table.ends_with('6') && name.starts_with(table)) => Some(""),
            _ if name.starts_with("TCP") || is_read(&format!("TcpExt{name}")) => Some("TcpExt"),
            "RcvbufErrors" | "SndbufErrors" | "MemErrors" if self.table.is_none() => Some("Udp"),
            "InNoRoutes" | "InTruncatedPkts" | "InOctets" => Some("IpExt"),
            _ => None,
        };
        let table = told.or(self.table)?;
        self.add(Tool::Netstat, "", &format!("{table}{name}"), value);
        Some(())
    }

    fn netstat_phrase(&mut self, text: &str) -> Option<()> {
        let words: Vec<&str> = text.trim_end_matches('.').split(' ').take(16).collect();
        let place = words.iter().position(|word| word.starts_with(|c: char| c.is_ascii_digit()))?;
        let value = count(words[place])?;
        let phrase = [&words[..place], &["N"], &words[place + 1..]].concat().join(" ");
        let known = PHRASES.iter().find(|(_, _, known)| phrase == *known || phrase.starts_with(&format!("{known} <")));
        let Some(&(usual, name, _)) = known else {
            // The others of a section tell of no drop, or of one that is also counted under a name.
            return self.table.filter(|_| !text.contains('_')).map(drop);
        };
        let table = self.table.filter(|open| open.starts_with(usual) && !open.ends_with("Ext")).unwrap_or(usual);
        self.add(Tool::Netstat, "", &format!("{table}{name}"), value);
        Some(())
    }

    /// `None` if the line is none of these tools'.
    fn line(&mut self, text: &str) -> Option<()> {
        if let Some(&table) = TABLES.iter().find(|table| text.strip_suffix(':') == Some(**table)) {
            self.table = Some(table);
            return Some(());
        } else if text.starts_with("#kernel") || text.ends_with("histogram:") {
            return Some(());
        }
        let other = self.nstat(text).or_else(|| self.snmp(text)).or_else(|| self.conntrack(text));
        let own = other.is_none().then(|| self.netstat_name(text).or_else(|| self.netstat_phrase(text))).flatten();
        self.table = self.table.filter(|_| own.is_some());
        other.or(own)
    }
}

pub fn read(block: &mut Block, readings: &mut Readings) {
    let keeps = |word: &str| {
        word == "--ignore"
            || word == "--noupdate"
            || (word.starts_with('-') && !word.starts_with("--") && word.contains(['a', 's']))
    };
    let flags = block.command.split_once("nstat").and_then(|(_, rest)| rest.split('|').next());
    let resets = flags.is_some_and(|flags| !flags.split(' ').any(keeps));
    let mut reader = Reader { readings, resets, table: None, names: Vec::new() };
    block.open().for_each(|line| line.taken = reader.line(&line.text).is_some());
}
