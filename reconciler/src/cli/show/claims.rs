//! One direction's claims as a table whose columns add up as printed.

use ledger::explanation::{ClaimRow, Direction, Verdict};
use ledger::owner::Kind;
use ledger::text::{self, fit};
use ledger::traffic::{apportion, total};

use super::{WIDTH, mean_rate, verdict};

/// A column of figures, each a whole number of tenths of its unit.
struct Column {
    unit: String,
    rows: Vec<u64>,
    claimed: u64,
    measured: Option<u64>,
    uncertainty: Option<u64>,
}

impl Column {
    fn new(direction: &Direction, unit: &str, convert: impl Fn(u64) -> u64) -> Self {
        let bytes: Vec<u64> = direction.claims.iter().map(|row| row.bytes).collect();
        let claimed = convert(total(bytes.iter().copied()));
        let measured = direction.measured_bytes.map(&convert);
        let largest = claimed.max(measured.unwrap_or(0));
        // The unit in which the largest figure has two to four digits before the point.
        let units =
            [("P", 5), ("T", 4), ("G", 3), ("M", 2), ("k", 1)].map(|(prefix, power)| (prefix, 1000u64.pow(power)));
        let (prefix, size) = units.into_iter().find(|&(_, size)| largest / size >= 5).unwrap_or(("", 1));
        let tenths = |value: u64| value.saturating_mul(10).saturating_add(size / 2) / size;
        // Smallest first, so that what rounding leaves over goes to the largest row and never inflates a tiny one.
        let mut order: Vec<usize> = (0..bytes.len()).collect();
        order.sort_by_key(|&row| bytes[row]);
        let mut rows = vec![0; bytes.len()];
        for (&row, share) in
            order.iter().zip(apportion(tenths(claimed), &order.iter().map(|&row| bytes[row]).collect::<Vec<_>>()))
        {
            rows[row] = share;
        }
        let uncertainty = direction.uncertainty_bytes.map(|bytes| convert(bytes).saturating_mul(10).div_ceil(size));
        Self {
            unit: format!("{prefix}{unit}"),
            rows,
            claimed: tenths(claimed),
            measured: measured.map(tenths),
            uncertainty,
        }
    }
}

fn figure(tenths: impl Into<i128>) -> String {
    let tenths = tenths.into();
    format!("{}{}.{}", if tenths < 0 { "-" } else { "" }, tenths.abs() / 10, tenths.abs() % 10)
}

/// "ny-store1 -> chi-gpu1", the way the data went.
fn flow(row: &ClaimRow) -> String {
    let Some(host) = &row.host else { return String::new() };
    let far = match row.peers.first() {
        // Not a stray packet to another peer, but nearly all to this one.
        Some(first) if first.bytes >= row.bytes - row.bytes / 100 => first.peer.clone(),
        Some(first) if row.peer_count > 1 => format!("{} +{}", first.peer, row.peer_count - 1),
        _ => return format!("{} {host}", if row.received { "to" } else { "from" }),
    };
    if row.received { format!("{far} -> {host}") } else { format!("{host} -> {far}") }
}

pub fn table(direction: &Direction) -> String {
    let columns = [
        Column::new(direction, "b/s", |bytes| mean_rate(bytes, direction).0),
        Column::new(direction, "B", |bytes| bytes),
    ];
    let line =
        |texts: [String; 4], figure: &dyn Fn(&Column) -> String| [&texts[..], &columns.each_ref().map(figure)].concat();
    let mut rows =
        vec![line(["WHO", "PROGRAM", "JOB / UNIT", "DATA FLOWS"].map(String::from), &|column| column.unit.clone())];
    for (at, row) in direction.claims.iter().enumerate() {
        let who = if row.owner.kind == Kind::Other { text::count(row.owners, "other") } else { row.owner.who().into() };
        let texts = [who, row.owner.what(), row.owner.workload().unwrap_or_default(), flow(row)];
        rows.push(line(texts.map(|text| text::printable(&text)), &|column| figure(column.rows[at])));
    }
    let listed = rows.len();
    let mut sum = |label: String, figure: &dyn Fn(&Column) -> String| {
        rows.push(line([String::new(), String::new(), String::new(), label], figure))
    };
    sum("Claimed".into(), &|column| figure(column.claimed));
    if direction.measured_bytes.is_some() {
        let label = if direction.verdict == Verdict::Balanced {
            "Unclaimed".into()
        } else {
            format!("Unclaimed: {}", verdict(direction.verdict))
        };
        sum(label, &|column| figure(i128::from(column.measured.unwrap_or(0)) - i128::from(column.claimed)));
        sum("Measured".into(), &|column| figure(column.measured.unwrap_or(0)));
        rows[listed + 1].extend(columns[1].uncertainty.map(|tenths| format!("+/-{}", figure(tenths))));
    }
    // The widest of the text columns gives way until the table fits.
    let widest = |rows: &[Vec<String>], column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| text::width(cell)).max().unwrap_or(0)
    };
    let mut widths: Vec<usize> = (0..7).map(|column| widest(&rows, column)).collect();
    while widths.iter().sum::<usize>() + 12 > WIDTH {
        let Some(longest) = widths[..4].iter_mut().max().filter(|width| **width > 8) else { break };
        *longest -= 1;
    }
    for (at, row) in rows.iter_mut().enumerate() {
        row.iter_mut().zip(&widths).for_each(|(cell, &width)| *cell = fit(cell, width));
        if at >= listed {
            row[3] = format!("{:>1$}", row[3], widths[3]);
        }
    }
    text::table(&rows, &[4, 5])
}
