//! An interface's standard statistics, as `ip -s link`, ifconfig, `netstat -i`, /proc/net/dev and sysfs show them.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::blocks::Block;
use super::readings::{Readings, Tool};
use super::tidy::{count, regex};

/// The older tools add errors of length, overrun, CRC and alignment into one column, which so tells no cause.
const MIXED: &str = "frame errors";
const IFF_RUNNING: u64 = 0x40;
const NET_DEV: [(usize, &str); 8] = [
    (1, "rx_packets"),
    (2, "rx_errors"),
    (3, "rx_dropped"),
    (4, "rx_fifo_errors"),
    (5, MIXED),
    (9, "tx_packets"),
    (10, "tx_errors"),
    (11, "tx_dropped"),
];

struct Shapes {
    ip: Regex,
    columns: Regex,
    ifconfig: Regex,
    field: Regex,
    sysfs: Regex,
}

static SHAPES: LazyLock<Shapes> = LazyLock::new(|| Shapes {
    ip: regex(r"^\d+: ([^\s:@]+)(?:@\S+)?: <([^>]*)>(?:.* master (\S+))?"),
    columns: regex(r"^([RT]X)( errors)?: ([a-z][a-z ]+)$"),
    ifconfig: regex(r"^(\S+?):? (?:flags=(\d+)<([^>]*)>|Link encap)"),
    field: regex(r"(packets|errors|dropped|overruns|frame|carrier)[: ](\d[\d,]*)"),
    sysfs: regex(r"^/sys/class/net/([^/]+)/statistics/(\w+): ?(\d+)$"),
});

/// The kernel's name for a column of `ip`. Sending errors are left to their total.
fn ip_name(direction: &str, column: &str) -> Option<&'static str> {
    Some(match (direction, column) {
        ("RX", "packets") => "rx_packets",
        ("RX", "errors") => "rx_errors",
        ("RX", "dropped") => "rx_dropped",
        ("RX", "missed") => "rx_missed_errors",
        ("RX", "overrun") => "rx_over_errors",
        ("RX", "length") => "rx_length_errors",
        ("RX", "crc") => "rx_crc_errors",
        ("RX", "frame") => "rx_frame_errors",
        ("RX", "fifo") => "rx_fifo_errors",
        ("TX", "packets") => "tx_packets",
        ("TX", "errors") => "tx_errors",
        ("TX", "dropped") => "tx_dropped",
        ("TX", "transns") => "carrier_down_count",
        _ => return None,
    })
}

/// Likewise for ifconfig and `netstat -i`.
fn older_name(direction: &str, field: &str) -> Option<&'static str> {
    match (direction, field) {
        ("RX", "overruns" | "OVR") => Some("rx_fifo_errors"),
        ("RX", "frame") => Some(MIXED),
        (_, "OK") => ip_name(direction, "packets"),
        (_, "ERR") => ip_name(direction, "errors"),
        (_, "DRP") => ip_name(direction, "dropped"),
        _ => ip_name(direction, field),
    }
}

/// "554k" or "1.25M", as `ip -h` prints a count.
fn rounded(word: &str) -> Option<u64> {
    let power = "kMGTP".find(word.chars().next_back()?)?;
    let digits = &word[..word.len() - 1];
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let zeros = (3 * (power + 1)).checked_sub(fraction.len())?;
    format!("{whole}{fraction}{}", "0".repeat(zeros)).parse().ok().filter(|_| !whole.is_empty())
}

struct Reader<'a> {
    readings: &'a mut Readings,
    interface: String,
    /// The heading of `ip` that the next line has the numbers for: its direction, and then its columns.
    heading: Vec<String>,
    /// Those of `netstat -i`.
    table: Vec<String>,
}

impl Reader<'_> {
    fn open(&mut self, name: &str, flags: &str, master: &str) {
        self.interface = name.into();
        if flags.contains("SLAVE") {
            self.readings.members.insert(name.into(), master.into());
        } else if flags.contains("MASTER") && !self.readings.bonds.iter().any(|bond| bond == name) {
            self.readings.bonds.push(name.into());
        }
    }

    fn ip_row(&mut self, heading: &[String], text: &str) -> Option<()> {
        let (direction, columns) = heading.split_first()?;
        let values: Vec<u64> =
            text.split(' ').map(|word| count(word).or_else(|| rounded(word))).collect::<Option<_>>()?;
        if values.len() != columns.len() {
            return None;
        } else if text.contains(char::is_alphabetic) {
            self.readings.note("`ip -h` rounds its counts, so a small rise does not show");
        }
        for (column, value) in columns.iter().zip(values) {
            // A link's first one or two changes are its coming up.
            let value = if column == "transns" { value.saturating_sub(1) / 2 } else { value };
            if let Some(name) = ip_name(direction, column) {
                self.readings.add(Tool::Ip, &self.interface, name, value);
            }
        }
        Some(())
    }

    fn ifconfig_row(&mut self, text: &str) -> Option<()> {
        let direction = text.get(..3).filter(|start| matches!(*start, "RX " | "TX "))?.trim_end();
        let fields: Vec<_> = SHAPES.field.captures_iter(text).collect();
        for parts in &fields {
            if let Some((name, value)) = older_name(direction, &parts[1]).zip(count(&parts[2])) {
                self.readings.add(Tool::Ifconfig, &self.interface, name, value);
            }
        }
        (!fields.is_empty() || text.contains("bytes")).then_some(())
    }

    fn net_dev_row(&mut self, text: &str) -> Option<()> {
        let (name, rest) = text.split_once(':').filter(|(name, _)| !name.contains(' '))?;
        let values: Vec<u64> = rest.split_whitespace().map(|word| word.parse().ok()).collect::<Option<_>>()?;
        let values = values.first_chunk::<16>().filter(|_| values.len() == 16)?;
        NET_DEV.iter().for_each(|&(place, counter)| self.readings.add(Tool::NetDev, name, counter, values[place]));
        Some(())
    }

    fn table_row(&mut self, text: &str) -> Option<()> {
        let words: Vec<&str> = text.split(' ').collect();
        let cells = self.table.iter().zip(&words).filter_map(|(column, word)| Some((column.split_once('-')?, word)));
        let cells: Vec<_> = cells.map(|(column, word)| Some((column, count(word)?))).collect::<Option<_>>()?;
        if cells.is_empty() || words.len() != self.table.len() {
            return None;
        }
        for ((direction, field), value) in cells {
            if let Some(name) = older_name(direction, field) {
                self.readings.add(Tool::NetstatInterfaces, words[0], name, value);
            }
        }
        Some(())
    }

    /// `None` if the line is none of these tools'.
    fn line(&mut self, text: &str) -> Option<()> {
        let heading = std::mem::take(&mut self.heading);
        let shaped = |hint: &str, shape: &'static Regex| text.contains(hint).then(|| shape.captures(text)).flatten();
        if let Some(parts) = shaped(": <", &SHAPES.ip) {
            self.open(&parts[1], &parts[2], parts.get(3).map_or("", |master| master.as_str()));
            self.readings.is_down.insert(parts[1].into(), text.contains("NO-CARRIER") || text.contains(" state DOWN"));
        } else if let Some(parts) = shaped("flags=", &SHAPES.ifconfig).or_else(|| shaped("encap", &SHAPES.ifconfig)) {
            self.open(&parts[1], parts.get(3).map_or("", |flags| flags.as_str()), "");
            let bits = parts.get(2).and_then(|bits| count(bits.as_str()));
            self.readings.is_down.extend(bits.map(|bits| (parts[1].into(), bits & IFF_RUNNING == 0)));
        } else if let Some(parts) = shaped("X", &SHAPES.columns) {
            self.heading = [&parts[1]].into_iter().chain(parts[3].split(' ')).map(String::from).collect();
        } else if let Some(function) = text.strip_prefix("vf ").and_then(|rest| rest.split(' ').next()) {
            let own = self.interface.split(" vf ").next().unwrap_or_default();
            self.interface = format!("{own} vf {function}");
        } else if let Some(parts) = shaped("/statistics/", &SHAPES.sysfs) {
            self.readings.add(Tool::Sysfs, &parts[1], &parts[2], count(&parts[3])?);
        } else if text.starts_with("Iface ") && text.contains("RX-OK") {
            self.table = text.split(' ').map(String::from).collect();
        } else if !text.starts_with("collisions:") {
            return self
                .ip_row(&heading, text)
                .or_else(|| self.ifconfig_row(text))
                .or_else(|| self.net_dev_row(text))
                .or_else(|| self.table_row(text));
        }
        Some(())
    }
}

pub fn read(block: &mut Block, readings: &mut Readings) {
    let interface = block.interface.clone().unwrap_or_default();
    let mut reader = Reader { readings, interface, heading: Vec::new(), table: Vec::new() };
    block.open().for_each(|line| line.taken = reader.line(&line.text).is_some());
}
