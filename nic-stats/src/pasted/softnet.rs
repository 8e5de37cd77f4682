//! /proc/net/softnet_stat, which has no header and is known by its shape.

use std::collections::BTreeMap;

use ledger::model::host_health::{Rise, Signal};
use ledger::model::time::Span;
use ledger::model::traffic::total;

use super::blocks::Block;
use super::readings::{Readings, Series, Tool};

/// From Linux 5.10 a row says whose it is, in this column.
const CORE: usize = 12;

/// Other tables under /proc/net/stat are in hex too, but only this one has four columns that are never used.
fn row(text: &str) -> Option<Vec<u32>> {
    let column = |word: &str| u32::from_str_radix(word, 16).ok().filter(|_| word.len() == 8);
    let columns: Vec<u32> = text.split(' ').map(column).collect::<Option<_>>()?;
    ((9..=16).contains(&columns.len()) && columns[4..8] == [0; 4]).then_some(columns)
}

pub fn read(block: &mut Block, readings: &mut Readings) {
    let mut next = 0;
    let mut is_another_table = false;
    for line in block.open() {
        let Some(columns) = row(&line.text).filter(|_| !is_another_table) else {
            is_another_table = line.text.starts_with("entries ") || (is_another_table && line.text.starts_with('0'));
            next = 0;
            continue;
        };
        let core = columns.get(CORE).copied().unwrap_or(next);
        next += 1;
        readings.add(Tool::Softnet, "", &format!("processed on core {core}"), columns[0].into());
        readings.add(Tool::Softnet, "", &format!("dropped on core {core}"), columns[1].into());
        line.taken = true;
    }
}

pub fn rise(series: &Series, span: Span) -> Option<Rise> {
    let of = |prefix: &str| -> BTreeMap<u32, u64> {
        series.rises().filter_map(|(name, rise)| name.strip_prefix(prefix)?.parse().ok().zip(rise)).collect()
    };
    let processed = of("processed on core ");
    let mut dropped = of("dropped on core ");
    dropped.retain(|_, drops| *drops > 0);
    let (&core, &most) = dropped.iter().max_by_key(|(_, drops)| **drops)?;
    let all = total(dropped.values().copied());
    Some(Rise {
        signal: Signal::BacklogDropped,
        counter: "softnet dropped".into(),
        place: (most > all / 2).then_some(core),
        span,
        total: all,
        worst: all,
        packets: total(dropped.keys().filter_map(|core| processed.get(core).copied())),
    })
}
