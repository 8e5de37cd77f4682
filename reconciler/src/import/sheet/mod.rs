//! A CSV of switches or of links, as spreadsheets save it and as NetBox exports it.

mod exports;
mod links;
mod switches;

use std::collections::BTreeMap;

use terminal::units;
use unicode_normalization::UnicodeNormalization;

use super::inventory::{Inventory, Keys};
use super::roles::Roles;
use crate::config::sources::Source;
use crate::config::{Mistake, Mistakes};

/// Each column, and its other headings, without spaces or punctuation.
type Columns = &'static [(&'static str, &'static [&'static str])];

const SHAPES: &str =
    "no row has the headings; for switches they are name, site and one of gnmi, snmp and address; for links a and b";
const MAX_MISTAKES: usize = 50;
/// How NetBox's and people's words start for a device or a cable that carries nothing.
const OUT_OF_SERVICE: [&str; 12] = [
    "offline",
    "planned",
    "staged",
    "failed",
    "inventory",
    "decom",
    "retired",
    "inactive",
    "disabled",
    "cancel",
    "removed",
    "spare",
];
const IN_SERVICE: [&str; 9] =
    ["active", "connected", "up", "live", "online", "production", "in service", "enabled", "ok"];

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Switches,
    Links,
    /// NetBox's.
    Devices,
    Cables,
    Connections,
}

/// Its cells that are not empty, by their columns.
struct Row<'a> {
    line: usize,
    cells: BTreeMap<&'static str, &'a str>,
}

impl<'a> Row<'a> {
    fn get(&self, column: &str) -> Option<&'a str> {
        self.cells.get(column).copied()
    }

    fn copied(&self, keys: &[&'static str]) -> Keys {
        keys.iter().filter_map(|&key| Some((key, self.get(key)?.to_string()))).collect()
    }

    fn out_of_service(&self) -> Option<String> {
        let status = self.get("status")?.to_lowercase();
        OUT_OF_SERVICE.iter().any(|start| status.starts_with(start)).then(|| format!("its status is {status}"))
    }

    fn unknown_status(&self) -> Option<String> {
        let status = self.get("status")?.to_lowercase();
        (self.out_of_service().is_none() && !IN_SERVICE.contains(&status.as_str())).then_some(status)
    }
}

/// A heading's name, and the unit of rate after it, as in "Speed (Mbps)" or `capacity_gbps`.
fn name_and_unit(heading: &str) -> (&str, &str) {
    let parts = heading.trim_end_matches([')', '）', ']']).rsplit_once(['(', '（', '[', ' ', '_']);
    let is_unit = |unit: &str| unit.len() > 2 && units::zeros_of_rate(unit).is_some();
    let parts = parts.filter(|(_, unit)| is_unit(unit));
    parts.map_or((heading, ""), |(name, unit)| (name.trim_end().trim_end_matches(" in"), unit))
}

/// The column under each heading.
fn headings(cells: &[String], columns: Columns) -> Vec<Option<&'static str>> {
    let plain = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let column = |cell: &String| {
        let name = plain(name_and_unit(cell).0);
        columns.iter().find(|(own, others)| plain(own) == name || others.contains(&name.as_str()))
    };
    cells.iter().map(|cell| column(cell).map(|(own, _)| *own)).collect()
}

impl Shape {
    fn columns(self) -> Columns {
        match self {
            Self::Switches => switches::COLUMNS,
            Self::Links => links::COLUMNS,
            Self::Devices => exports::DEVICES,
            Self::Cables => exports::CABLES,
            Self::Connections => exports::CONNECTIONS,
        }
    }

    fn of(cells: &[String]) -> Option<Self> {
        let fits = |shape: &Self| {
            let found = headings(cells, shape.columns());
            let has = |wanted: &[&str]| found.iter().flatten().any(|own| wanted.contains(own));
            match shape {
                Self::Cables => has(&["a_port"]) && has(&["b_port"]),
                Self::Connections => has(&["a"]) && has(&["a_port"]) && has(&["connection"]),
                Self::Links => has(&["a"]) && has(&["b"]),
                Self::Devices => ["name", "status", "site", "role", "manufacturer"].iter().all(|own| has(&[own])),
                Self::Switches => has(&["name"]) && has(&["gnmi", "snmp", "address"]),
            }
        };
        // A column of our own makes it a table that somebody wrote, or added to.
        let ours = ["gnmi", "snmp", "port", "protocol", "profile", "tls", "fingerprint", "username"];
        let is_ours = headings(cells, switches::COLUMNS).iter().flatten().any(|own| ours.contains(own));
        let shapes = [Self::Cables, Self::Connections, Self::Links, Self::Devices, Self::Switches];
        shapes.into_iter().filter(|shape| *shape != Self::Devices || !is_ours).find(fits)
    }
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

/// Why a row's cells cannot be trusted.
fn damage(cells: &[String], titles: &[String], row: &Row, has_open_quote: bool) -> Option<&'static str> {
    if has_open_quote && cells.iter().any(|cell| cell.contains('\n')) {
        Some("a quote here is never closed, so the rows after it are in this cell")
    } else if cells.iter().skip(titles.len()).any(|cell| !cell.is_empty()) {
        Some("it has more cells than there are headings; put a cell with a separator in quotes")
    } else if row.cells.values().any(|cell| cell.contains('\u{fffd}')) {
        Some("this is not UTF-8; save the file as CSV UTF-8")
    } else if row.cells.values().any(|cell| cell.contains(char::is_control)) {
        Some("a cell holds a line break, a tab or another control character; remove it")
    } else {
        None
    }
}

pub fn read(source: &Source, roles: &Roles, inventory: &mut Inventory) -> Result<(), Mistakes> {
    let mistake = |line, cause: String| Mistake { file: source.path.display().to_string(), line, cause };
    let text: String = source.text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ").nfc().collect();
    let heading = |&delimiter: &u8| {
        rows(&text, delimiter).take(50).find_map(|(line, cells)| Some((line, Shape::of(&cells)?, cells, delimiter)))
    };
    let (first, shape, titles, delimiter) =
        b",;\t|".iter().find_map(heading).ok_or_else(|| Mistakes(vec![mistake(1, SHAPES.into())]))?;
    let known = headings(&titles, shape.columns());
    let twice = known.iter().flatten().find(|&&own| known.iter().filter(|other| **other == Some(own)).count() > 1);
    let twice = twice.map(|twice| format!("two headings stand for {twice}; remove one"));
    if let Some(cause) = twice.or_else(|| exports::missing(shape, &known)) {
        return Err(Mistakes(vec![mistake(first, cause)]));
    }
    let unused = titles.iter().zip(&known).filter(|(title, own)| own.is_none() && !title.is_empty());
    unused.for_each(|(title, _)| inventory.note(title, "not a column that is used"));
    let of_capacity = titles.iter().zip(&known).find(|(_, own)| **own == Some("capacity"));
    let unit = of_capacity.map_or("", |(title, _)| name_and_unit(title).1);

    let lines: Vec<_> = rows(&text, delimiter).filter(|(line, cells)| *line > first && *cells != titles).collect();
    let has_open_quote = text.matches('"').count() % 2 == 1;
    let mut mistakes = Vec::new();
    let mut sound = Vec::new();
    for (line, cells) in &lines {
        let named = known.iter().zip(cells).filter_map(|(own, cell)| Some(((*own)?, cell.as_str())));
        let row = Row { line: *line, cells: named.filter(|(_, cell)| !cell.is_empty()).collect() };
        match damage(cells, &titles, &row, has_open_quote && lines.last().is_some_and(|last| last.0 == *line)) {
            _ if cells[0].starts_with('#') => {
                inventory.note(&format!("line {line}"), "left out, since it starts with #")
            }
            Some(cause) => mistakes.push(mistake(*line, cause.into())),
            None => sound.push(row),
        }
    }
    mistakes.extend(lines.is_empty().then(|| mistake(first, "there is no row under the headings".into())));
    let cabling = exports::Cabling::of(&sound);
    for row in &sound {
        if let Some(status) = row.unknown_status() {
            inventory.note(&format!("line {}", row.line), &format!("the status \"{status}\" is taken for in service"));
        }
        let added = match shape {
            Shape::Switches => switches::add(row, inventory),
            Shape::Links => links::add(row, unit, inventory),
            Shape::Devices => exports::add_device(row, roles, inventory),
            Shape::Cables | Shape::Connections => {
                cabling.add(row, inventory);
                continue;
            }
        };
        mistakes.extend(added.err().map(|cause| mistake(row.line, cause)));
    }
    mistakes.sort_by_key(|one| one.line);
    if let Some(next) = mistakes.get(MAX_MISTAKES) {
        let rest = mistake(next.line, format!("and {} more, from here on", mistakes.len() - MAX_MISTAKES));
        mistakes.splice(MAX_MISTAKES.., [rest]);
    }
    if mistakes.is_empty() { Ok(()) } else { Err(Mistakes(mistakes)) }
}
