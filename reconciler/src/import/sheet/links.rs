//! A row that is a link.

use terminal::units;

use super::{Columns, Row};
use crate::import::inventory::{Inventory, capacity};

pub const COLUMNS: Columns = &[
    ("name", &["link", "linkname"]),
    ("a", &["enda", "aend", "from", "switcha", "aswitch", "devicea", "adevice"]),
    ("b", &["endb", "bend", "zend", "z", "to", "switchb", "bswitch", "deviceb", "bdevice", "devicez", "zdevice"]),
    ("a_port", &["porta", "fromport", "interfacea", "ainterface"]),
    ("b_port", &["portb", "toport", "interfaceb", "binterface", "portz", "zport"]),
    ("capacity", &["speed", "bandwidth", "linkspeed", "linkcapacity", "commitrate", "portspeed"]),
    ("circuit", &["circuitid", "cid"]),
    ("bundle", &[]),
    ("team", &[]),
    ("status", &[]),
];
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// `unit` is the heading's, for a cell that has none.
fn rate(text: &str, unit: &str) -> Result<String, String> {
    let (number, own_unit) = units::split_rate(text);
    // A spreadsheet writes 10000 as 10000.0 or, in some countries, 10.000.
    let number = number.strip_suffix(".0").unwrap_or(number);
    if number.split_once('.').is_some_and(|(whole, rest)| whole != "0" && rest.len() == 3 && rest.ends_with("00")) {
        return Err(format!("the dot in \"{text}\" may mark thousands or decimals; write it like 2500M or 2.5G"));
    }
    let whole = if own_unit.is_empty() { format!("{number}{unit}") } else { text.into() };
    if let Some(doubt) = units::doubt_of_rate(&whole) {
        return Err(format!("{doubt}, or put the unit in the heading, as in \"capacity (Mb/s)\""));
    }
    units::rate(&whole).map(|rate| capacity(rate.0))
}

/// A spreadsheet takes the ports 1/2 and 1/1/1 for dates, and saves them as 2-Jan, 1/1/2001 or the days since 1900.
fn is_a_date(port: &str) -> bool {
    let numbers: Option<Vec<u32>> = port.split(['/', '-', '.']).map(|part| part.parse().ok()).collect();
    matches!(numbers.as_deref(), Some([36_526..=73_050] | [_, _, 1930..=2099] | [1930..=2099, _, _]))
        || port.split(['-', ' ']).any(|word| MONTHS.contains(&word.to_lowercase().as_str()))
}

/// Such as Ethernet7-8. Some ports are named so.
fn may_be_a_range(port: &str) -> bool {
    let bounds = port.rsplit_once('-').and_then(|(start, last)| {
        let first = start.rsplit(|c: char| !c.is_ascii_digit()).next()?;
        Some((first.parse::<u32>().ok()?, last.parse::<u32>().ok()?))
    });
    bounds.is_some_and(|(first, last)| first < last)
}

fn check_port(port: &str) -> Result<&str, String> {
    if is_a_date(port) {
        return Err(format!("the port \"{port}\" has been made a date; format its column as text, and type it again"));
    } else if port.contains([',', ';', '&', '+']) {
        return Err(format!("\"{port}\" is several ports; give each cable a row, and them all one bundle"));
    }
    Ok(port.strip_suffix(".0").filter(|number| number.parse::<u32>().is_ok()).unwrap_or(port))
}

pub fn add(row: &Row, unit: &str, inventory: &mut Inventory) -> Result<(), String> {
    let end = |device: &str, port: &str| {
        let text = row.get(device).ok_or_else(|| format!("it has no end {device}"))?;
        let whole = text.split_once(':').filter(|_| row.get(port).is_none());
        let (device, port) = whole.map_or((text, row.get(port)), |(device, port)| (device.trim(), Some(port.trim())));
        Ok::<_, String>((device, port.map(check_port).transpose()?))
    };
    if let Some(why) = row.out_of_service() {
        inventory.note(&format!("line {}", row.line), &format!("left out, since {why}"));
        return Ok(());
    }
    let mut keys = row.copied(&["name", "bundle", "team"]);
    keys.iter()
        .try_for_each(|(key, name)| wire::check_name(name).map_err(|why| format!("{key}: \"{name}\": {why}")))?;
    keys.extend(row.get("capacity").map(|text| rate(text, unit)).transpose()?.map(|rate| ("capacity", rate)));
    keys.extend(row.copied(&["circuit"]));
    let ends = [end("a", "a_port")?, end("b", "b_port")?];
    inventory.add_link(ends, keys)?;
    for (name, port) in ends {
        if port.is_none() && !inventory.has_site(name) {
            inventory.note(name, "taken for a site, since it has no port");
        } else if let Some(port) = port.filter(|port| may_be_a_range(port)) {
            inventory.note(&format!("{name}:{port}"), "taken for one port; if it is a range, give each cable a row");
        }
    }
    Ok(())
}
