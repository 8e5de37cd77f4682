//! A CSV of switches or of links, as spreadsheets save it.

use std::collections::BTreeMap;

use switch_clients::gnmi::Fingerprint;
use switch_clients::profile::Profile;
use terminal::units;

use super::inventory::{Inventory, Keys, address, capacity};
use crate::config::sources::Source;
use crate::config::{Mistake, Mistakes};

/// Each column, and its other headings, without spaces or punctuation.
type Columns = &'static [(&'static str, &'static [&'static str])];

const SWITCHES: Columns = &[
    ("name", &["switch", "switchname", "hostname", "device", "devicename"]),
    ("site", &["sitename"]),
    ("gnmi", &["gnmiaddress"]),
    ("snmp", &["snmpaddress"]),
    ("address", &["ip", "ipaddress", "host", "managementip", "mgmtip", "primaryip"]),
    ("port", &[]),
    ("protocol", &[]),
    ("profile", &[]),
    ("platform", &["os"]),
    ("tls", &[]),
    ("fingerprint", &[]),
    ("username", &["user"]),
    ("password_file", &[]),
    ("ca_file", &[]),
    ("community_file", &[]),
];
const LINKS: Columns = &[
    ("name", &["link", "linkname"]),
    ("a", &["enda", "aend", "from", "switcha", "aswitch", "devicea", "adevice"]),
    ("b", &["endb", "bend", "zend", "z", "to", "switchb", "bswitch", "deviceb", "bdevice", "devicez", "zdevice"]),
    ("a_port", &["porta", "fromport", "interfacea", "ainterface"]),
    ("b_port", &["portb", "toport", "interfaceb", "binterface", "portz", "zport"]),
    ("capacity", &["speed", "bandwidth"]),
    ("circuit", &["circuitid", "cid"]),
    ("bundle", &[]),
    ("team", &[]),
];
const SHAPES: &str =
    "no row has the headings; for switches they are name, site and one of gnmi, snmp and address; for links a and b";

type Row<'a> = BTreeMap<&'static str, &'a str>;

/// The column under each heading.
fn headings(cells: &[String], columns: Columns) -> Vec<Option<&'static str>> {
    let plain = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let column = |cell: &String| {
        columns.iter().find(|(own, others)| plain(own) == plain(cell) || others.contains(&plain(cell).as_str()))
    };
    cells.iter().map(|cell| column(cell).map(|(own, _)| *own)).collect()
}

fn shape(cells: &[String]) -> Option<Columns> {
    let has = |columns, wanted: &[&str]| headings(cells, columns).iter().flatten().any(|own| wanted.contains(own));
    let of_switches = has(SWITCHES, &["name"]) && has(SWITCHES, &["gnmi", "snmp", "address"]);
    (has(LINKS, &["a"]) && has(LINKS, &["b"])).then_some(LINKS).or(of_switches.then_some(SWITCHES))
}

/// The rows that are not blank, each with its line.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = (usize, Vec<String>)> {
    let reader =
        csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let row = |record: csv::StringRecord| {
        let place = record.position().map_or(0, |place| usize::try_from(place.byte()).unwrap_or(0));
        // A record's position is that of the blank lines before it.
        let skipped = text[place..].bytes().take_while(|&byte| byte == b'\n').count();
        let line = record.position().map_or(1, |place| usize::try_from(place.line()).unwrap_or(0)) + skipped;
        (line, record.iter().map(|cell| cell.trim().trim_matches('"').trim().to_owned()).collect::<Vec<_>>())
    };
    reader.into_records().flatten().map(row).filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty()))
}

fn copied(row: &Row, keys: &[&'static str]) -> Keys {
    keys.iter().filter_map(|&key| Some((key, row.get(key)?.to_string()))).collect()
}

fn switch(row: &Row, inventory: &mut Inventory) -> Result<(), String> {
    let cell = |key: &str| row.get(key).copied();
    let (name, profile) = (cell("name").ok_or("it has no name")?, cell("profile").map(Profile::named).transpose()?);
    let protocol = match (cell("gnmi"), cell("snmp"), cell("protocol").map(str::to_lowercase).as_deref()) {
        (Some(_), Some(_), _) => return Err(format!("{name} has both gnmi and snmp; keep one")),
        (None, Some(_), _) | (None, None, Some("snmp")) => "snmp",
        (.., None | Some("gnmi")) | (Some(_), ..) => "gnmi",
        (.., Some(other)) => return Err(format!("the protocol \"{other}\" is neither gnmi nor snmp")),
    };
    let port = cell("port")
        .map(|text| text.trim_end_matches(".0").parse().map_err(|_| format!("\"{text}\" is not a port's number")));
    let usual = if protocol == "snmp" {
        Some(161)
    } else {
        profile.or(cell("platform").and_then(|text| Profile::named(text).ok())).map(|own| own.port)
    };
    let host = cell(protocol).or(cell("address")).ok_or_else(|| format!("{name} has no address"))?;
    let mut keys = vec![(protocol, address(host, port.transpose()?.or(usual))?)];
    keys.extend(profile.map(|profile| ("profile", profile.name.clone())));
    keys.extend(cell("fingerprint").map(Fingerprint::parse).transpose()?.map(|own| ("fingerprint", own.to_string())));
    match cell("tls").map(str::to_lowercase).as_deref() {
        Some("off" | "no" | "false") => keys.push(("tls", "off".into())),
        Some("verify" | "on" | "yes" | "true") => keys.push(("tls", "verify".into())),
        Some(other) => return Err(format!("tls: \"{other}\" is neither verify nor off")),
        None => {}
    }
    keys.extend(copied(row, &["username", "password_file", "ca_file", "community_file"]));
    inventory.add_switch(name, cell("site"), keys)
}

fn link(row: &Row, inventory: &mut Inventory) -> Result<(), String> {
    let end = |device: &str, port: &str| {
        let text = row.get(device).ok_or_else(|| format!("it has no end {device}"))?;
        let whole = text
            .split_once(':')
            .filter(|_| !row.contains_key(port))
            .map(|(device, port)| (device.trim(), Some(port.trim())));
        Ok::<_, String>(whole.unwrap_or((text, row.get(port).copied())))
    };
    let mut keys = copied(row, &["name", "bundle", "team"]);
    keys.iter()
        .try_for_each(|(key, name)| wire::check_name(name).map_err(|why| format!("{key}: \"{name}\": {why}")))?;
    keys.extend(
        row.get("capacity").map(|text| units::rate(text)).transpose()?.map(|rate| ("capacity", capacity(rate.0))),
    );
    keys.extend(copied(row, &["circuit"]));
    inventory.add_link([end("a", "a_port")?, end("b", "b_port")?], keys)
}

pub fn read(source: &Source, inventory: &mut Inventory) -> Result<(), Mistakes> {
    let mistake = |line, cause: String| Mistake { file: source.path.display().to_string(), line, cause };
    let text = source.text.replace("\r\n", "\n").replace('\r', "\n");
    let heading = |&delimiter: &u8| {
        rows(&text, delimiter).take(50).find_map(|(line, cells)| Some((line, shape(&cells)?, cells, delimiter)))
    };
    let (first, columns, titles, delimiter) =
        b",;\t|".iter().find_map(heading).ok_or_else(|| Mistakes(vec![mistake(1, SHAPES.into())]))?;
    let known = headings(&titles, columns);
    if let Some(twice) =
        known.iter().flatten().find(|&&own| known.iter().filter(|other| **other == Some(own)).count() > 1)
    {
        return Err(Mistakes(vec![mistake(first, format!("two headings stand for {twice}; remove one"))]));
    }
    titles
        .iter()
        .zip(&known)
        .filter(|(title, own)| own.is_none() && !title.is_empty())
        .for_each(|(title, _)| inventory.note(title, "not a column that is used"));
    let (mut mistakes, mut count) = (Vec::new(), 0);
    for (line, cells) in
        rows(&text, delimiter).filter(|(line, cells)| *line > first && *cells != titles && !cells[0].starts_with('#'))
    {
        let row: Row = known
            .iter()
            .zip(&cells)
            .filter_map(|(own, cell)| Some(((*own)?, cell.as_str())))
            .filter(|(_, cell)| !cell.is_empty())
            .collect();
        let added = if cells.iter().skip(titles.len()).any(|cell| !cell.is_empty()) {
            Err("it has more cells than there are headings; put a cell with a separator in quotes".into())
        } else if row.values().any(|cell| cell.contains('\u{fffd}')) {
            Err("this is not UTF-8; save the file as CSV UTF-8".into())
        } else if columns == LINKS {
            link(&row, inventory)
        } else {
            switch(&row, inventory)
        };
        mistakes.extend(added.err().filter(|_| mistakes.len() < 50).map(|cause| mistake(line, cause)));
        count += 1;
    }
    mistakes.extend((count == 0).then(|| mistake(first, "there is no row under the headings".into())));
    if mistakes.is_empty() { Ok(()) } else { Err(Mistakes(mistakes)) }
}
