//! One direction's claims as a table. Each figure is rounded by itself, so a column may not add up as printed.

use ledger::answer::Grouping;
use ledger::answer::{ClaimRow, Direction, Verdict};
use ledger::model::owner::Kind;
use ledger::model::service_port::ServicePort;
use ledger::model::text::{self, fit};
use ledger::model::traffic::{Rate, total};

use super::{WIDTH, verdict};

const ZERO: &str = "0.0";
/// A figure of this many of its column's unit is given with a unit of its own.
const UNREADABLE: f64 = 10_000.0;

/// A column of rates or of volumes.
struct Column {
    unit: String,
    /// What one byte is in the plain unit, b/s or B.
    per_byte: f64,
    /// What its unit is of the plain one.
    size: f64,
}

impl Column {
    /// In the unit in which `largest` bytes have up to four digits before the point.
    fn new(unit: &str, per_byte: f64, largest: u64) -> Self {
        let units = [("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)];
        let (prefix, size) =
            units.into_iter().find(|&(_, size)| largest as f64 * per_byte >= 5.0 * size).unwrap_or(("", 1.0));
        Self { unit: format!("{prefix}{unit}"), per_byte, size }
    }

    /// `value`, which is in the plain unit, to the nearest tenth of the column's.
    fn figure(&self, value: f64) -> String {
        let tenths = (value * 10.0 / self.size).round();
        if tenths == 0.0 { ZERO.into() } else { format!("{:.1}", tenths / 10.0) }
    }

    /// For a figure that can be far from the bytes by which the unit was chosen.
    fn fits(&self, value: u64) -> bool {
        value as f64 / self.size < UNREADABLE
    }

    fn of_bytes(&self, bytes: impl Into<i128>) -> String {
        self.figure(bytes.into() as f64 * self.per_byte)
    }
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
    let name = match row.port {
        None => name,
        port if name == "traffic" => ServicePort::label(port),
        port => format!("{} of {name}", ServicePort::label(port)),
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

/// Who, which program and which workload; or which port, who and which program.
pub fn names(row: &ClaimRow, by: Option<Grouping>) -> [String; 3] {
    let (owner, is_several) = (&row.owner, row.owners > 1 && row.owner.kind == Kind::Process);
    let who = match (owner.kind, by) {
        (Kind::Other, _) => text::count(row.owners, "other"),
        (Kind::LostInTransit | Kind::Encapsulation, _) => String::new(),
        (Kind::Process, Some(Grouping::Team)) => row.team.clone().unwrap_or("no team".into()),
        _ if is_several && owner.user.is_none() => "several".into(),
        _ => owner.who().into(),
    };
    let program =
        if is_several && owner.program.is_none() && owner.through.is_none() { "several".into() } else { owner.what() };
    match by {
        Some(Grouping::Port) if owner.kind == Kind::Other => ["other ports".into(), String::new(), String::new()],
        Some(Grouping::Port) if owner.kind.is_the_links() => [program, String::new(), String::new()],
        // A record from before ports does not say whose these were.
        Some(Grouping::Port) if row.port.is_none() && row.host_count == 0 && owner.user.is_none() => {
            [ServicePort::label(None), String::new(), String::new()]
        }
        Some(Grouping::Port) => [ServicePort::label(row.port), who, program],
        _ => {
            [who, program, owner.workload().or(owner.dataset.clone().filter(|_| owner.is_served())).unwrap_or_default()]
        }
    }
}

/// A column of usual rates, in the unit of `rates`, for each row and then the three sums.
fn usual(direction: &Direction, columns @ [rates, _]: &[Column; 2]) -> Vec<String> {
    let Some(measured) = direction.usual_bps else { return Vec::new() };
    let figure = |rate: u64| if rates.fits(rate) { rates.figure(rate as f64) } else { text::rate(Rate(rate)) };
    let is_new = |row: &ClaimRow| row.new && columns.iter().all(|column| column.of_bytes(row.bytes) != ZERO);
    let rows = direction
        .claims
        .iter()
        .map(|row| if is_new(row) { "new".into() } else { row.usual_bps.map(figure).unwrap_or_default() });
    // Those who are usually there and now are not have no row, so the claims have no sum.
    ["USUAL".into()].into_iter().chain(rows).chain([String::new(), String::new(), figure(measured)]).collect()
}

pub fn table(direction: &Direction, by: Option<Grouping>) -> String {
    let claimed = total(direction.claims.iter().map(|row| row.bytes));
    let largest = claimed.max(direction.measured_bytes.unwrap_or(0));
    let rate_per_byte = if direction.seconds > 0.0 { 8.0 / direction.seconds } else { 0.0 };
    let columns = [Column::new("b/s", rate_per_byte, largest), Column::new("B", 1.0, largest)];
    let line =
        |texts: [String; 4], figure: &dyn Fn(&Column) -> String| [&texts[..], &columns.each_ref().map(figure)].concat();
    let heading = match by {
        Some(Grouping::Port) => ["PORT", "WHO", "PROGRAM", "DATA FLOWS"],
        Some(Grouping::Team) => ["TEAM", "PROGRAM", "JOB / UNIT", "DATA FLOWS"],
        _ => ["WHO", "PROGRAM", "JOB / UNIT", "DATA FLOWS"],
    };
    let mut rows = vec![line(heading.map(String::from), &|column| column.unit.clone())];
    for row in &direction.claims {
        let [who, program, workload] = names(row, by);
        rows.push(line([who, program, workload, flow(row)].map(|text| text::printable(&text)), &|column| {
            column.of_bytes(row.bytes)
        }));
    }
    let listed = rows.len();
    let mut sum = |label: String, figure: &dyn Fn(&Column) -> String| {
        rows.push(line([String::new(), String::new(), String::new(), label], figure))
    };
    sum("Claimed".into(), &|column| column.of_bytes(claimed));
    if let Some(measured) = direction.measured_bytes {
        let label = if direction.verdict == Verdict::Balanced {
            "Unclaimed".into()
        } else {
            format!("Unclaimed: {}", verdict(direction.verdict))
        };
        sum(label, &|column| column.of_bytes(i128::from(measured) - i128::from(claimed)));
        sum("Measured".into(), &|column| column.of_bytes(measured));
        rows[listed + 1].extend(direction.uncertainty_bytes.map(|bytes| {
            let figure = columns[1].of_bytes(bytes);
            let is_telling = columns[1].fits(bytes) && (figure != ZERO || bytes == 0);
            format!("+/-{}", if is_telling { figure } else { text::volume(bytes) })
        }));
    }
    let mut usual = usual(direction, &columns).into_iter();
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
