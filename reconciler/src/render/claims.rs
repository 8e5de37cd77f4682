//! One direction's claims as a table whose columns add up as printed.

use ledger::answer::Grouping;
use ledger::answer::{ClaimRow, Direction, Verdict};
use ledger::model::owner::Kind;
use ledger::model::text::{self, fit};
use ledger::model::traffic::{apportion, total};

use super::{WIDTH, mean_rate, verdict};

/// A column of figures, each a whole number of tenths of its unit.
struct Column {
    unit: String,
    rows: Vec<u64>,
    claimed: u64,
    measured: Option<u64>,
    uncertainty: Option<u64>,
    /// What its unit is of the plain one.
    size: u64,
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
            size,
        }
    }
}

fn figure(tenths: impl Into<i128>) -> String {
    let tenths = tenths.into();
    format!("{}{}.{}", if tenths < 0 { "-" } else { "" }, tenths.abs() / 10, tenths.abs() % 10)
}

/// Its host, or how many.
fn hosts(row: &ClaimRow) -> Option<String> {
    row.host.clone().or_else(|| (row.host_count > 1).then(|| text::count(row.host_count, "host")))
}

/// "u1001's rsync (job 7) on 8 hosts", as far as the row's members share these.
pub fn subject(row: &ClaimRow) -> String {
    let owner = &row.owner;
    let name = match (&owner.user, &owner.program) {
        (Some(user), _) if owner.program.is_some() || owner.through.is_some() => owner.of_user(user),
        (Some(user), _) => user.clone(),
        (None, program) if program.is_some() || owner.through.is_some() => owner.what(),
        (None, _) => row.team.as_ref().map_or("traffic".into(), |team| format!("team {team}")),
    };
    let workload = owner.workload().map(|workload| format!(" ({workload})"));
    format!(
        "{name}{}{}",
        workload.unwrap_or_default(),
        hosts(row).map(|hosts| format!(" on {hosts}")).unwrap_or_default()
    )
}

/// "ny-store1 -> chi-gpu1", the way the data went.
fn flow(row: &ClaimRow) -> String {
    let Some(host) = hosts(row) else { return String::new() };
    let export = row.owner.dataset.as_ref().filter(|_| !row.owner.is_served());
    let far = match row.peers.first() {
        _ if export.is_some() => export.cloned().unwrap_or_default(),
        // Not a stray packet to another peer, but nearly all to this one.
        Some(first) if first.bytes >= row.bytes - row.bytes / 100 => first.peer.clone(),
        Some(first) if row.peer_count > 1 => format!("{} +{}", first.peer, row.peer_count - 1),
        _ => return format!("{} {host}", if row.received { "to" } else { "from" }),
    };
    if row.received { format!("{far} -> {host}") } else { format!("{host} -> {far}") }
}

/// Who, which program and which workload.
pub fn names(row: &ClaimRow, by: Option<Grouping>) -> [String; 3] {
    let (owner, is_several) = (&row.owner, row.owners > 1 && row.owner.kind == Kind::Process);
    let who = match (owner.kind, by) {
        (Kind::Other, _) => text::count(row.owners, "other"),
        (Kind::LostInTransit, _) => String::new(),
        (Kind::Process, Some(Grouping::Team)) => row.team.clone().unwrap_or("no team".into()),
        _ if is_several && owner.user.is_none() => "several".into(),
        _ => owner.who().into(),
    };
    [
        who,
        if is_several && owner.program.is_none() && owner.through.is_none() { "several".into() } else { owner.what() },
        owner.workload().or(owner.dataset.clone().filter(|_| owner.is_served())).unwrap_or_default(),
    ]
}

/// A column of usual rates, in the unit of `rates`, for each row and then the three sums.
fn usual(direction: &Direction, rates: &Column) -> Vec<String> {
    let Some(measured) = direction.usual_bps else { return Vec::new() };
    let tenths = |rate: u64| rate.saturating_mul(10).saturating_add(rates.size / 2) / rates.size;
    let counted = |row: &ClaimRow| row.usual_bps.filter(|_| !row.new).map(tenths);
    let rows = direction
        .claims
        .iter()
        .map(|row| if row.new { "new".into() } else { counted(row).map(figure).unwrap_or_default() });
    // Those who are usually there and now are not have no row, so the claims have no sum.
    ["USUAL".into()].into_iter().chain(rows).chain([String::new(), String::new(), figure(tenths(measured))]).collect()
}

pub fn table(direction: &Direction, by: Option<Grouping>) -> String {
    let columns = [
        Column::new(direction, "b/s", |bytes| mean_rate(bytes, direction).0),
        Column::new(direction, "B", |bytes| bytes),
    ];
    let line =
        |texts: [String; 4], figure: &dyn Fn(&Column) -> String| [&texts[..], &columns.each_ref().map(figure)].concat();
    let heading = [if by == Some(Grouping::Team) { "TEAM" } else { "WHO" }, "PROGRAM", "JOB / UNIT", "DATA FLOWS"];
    let mut rows = vec![line(heading.map(String::from), &|column| column.unit.clone())];
    for (at, row) in direction.claims.iter().enumerate() {
        let [who, program, workload] = names(row, by);
        rows.push(line([who, program, workload, flow(row)].map(|text| text::printable(&text)), &|column| {
            figure(column.rows[at])
        }));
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
    let mut usual = usual(direction, &columns[0]).into_iter();
    rows.iter_mut().for_each(|row| row.insert(5, usual.next().unwrap_or_default()));
    // The widest of the text columns gives way until the table fits.
    let widest = |rows: &[Vec<String>], column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| text::width(cell)).max().unwrap_or(0)
    };
    let mut widths: Vec<usize> = (0..8).map(|column| widest(&rows, column)).collect();
    while widths.iter().sum::<usize>() + 14 > WIDTH {
        let Some(longest) = widths[..4].iter_mut().max().filter(|width| **width > 8) else { break };
        *longest -= 1;
    }
    for (at, row) in rows.iter_mut().enumerate() {
        row.iter_mut().zip(&widths).for_each(|(cell, &width)| *cell = fit(cell, width));
        if at >= listed {
            row[3] = format!("{:>1$}", row[3], widths[3]);
        }
    }
    text::table(&rows, &[4, 5, 6])
}
