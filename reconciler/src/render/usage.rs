//! Usage as text and as CSV.

use jiff::tz::TimeZone;
use ledger::answer::Verdict;
use ledger::model::owner::Kind;
use ledger::model::text::{self, fit, percent, printable, volume};
use ledger::model::time::Span;
use ledger::model::traffic::Rate;
use ledger::usage::cost::Money;
use ledger::usage::names::{By, Name};
use ledger::usage::{LinkUsage, Row, Totals, Usage};

use super::report::sheet::name as cell;
use super::{labelled, sentence, span};

pub(super) const SIMULATED: &str = "The data is simulated.";
const ALL_LINKS: &str = "all links";

pub(super) fn signed(value: i64, words: impl Fn(u64) -> String) -> String {
    format!("{}{}", if value < 0 { "-" } else { "" }, words(value.unsigned_abs()))
}

pub(super) fn rate(bps: u64) -> String {
    text::rate(Rate(bps))
}

fn seconds(seconds: u64) -> String {
    text::duration(std::time::Duration::from_secs(seconds))
}

/// For a sentence: "u1001", "team vision" or "job 884213".
pub(super) fn subject(name: &Name, team: Option<&String>, by: By) -> String {
    match by {
        By::Team if team.is_some() => format!("team {}", name.name),
        By::Team if name.kind == Kind::Process && name.name == "no team" => "users in no team".into(),
        By::Job if name.name == "no job" => "traffic outside jobs".into(),
        By::Job if name.name.starts_with(|first: char| first.is_ascii_digit()) => format!("job {}", name.name),
        _ => name.name.clone(),
    }
}

/// The cells that say whose a row is, and with no row their headings.
pub(super) fn whose(row: Option<(&Name, Option<&String>)>, by: By) -> Vec<String> {
    let cells = match row {
        Some((name, team)) => [Some(&name.name), name.user.as_ref(), team].map(|own| own.cloned().unwrap_or_default()),
        None => [by.name(), "user", "team"].map(str::to_uppercase),
    };
    let is_wanted = [true, by == By::Job, matches!(by, By::Job | By::User)];
    let widths = [if by == By::Job { 24 } else { 32 }, 14, 14];
    (0..3).filter(|&at| is_wanted[at]).map(|at| fit(&printable(&cells[at]), widths[at])).collect()
}

fn money(amount: Money, answer: &Usage) -> String {
    answer.currency.as_ref().map_or(amount.to_string(), |currency| format!("{amount} {currency}"))
}

fn share_of(bytes: i64, totals: &Totals) -> String {
    signed(bytes, |own| percent(own as f64 / totals.measured_bytes.unwrap_or(0).max(1) as f64))
}

pub fn opening(answer: &Usage) -> Vec<String> {
    let totals = &answer.totals;
    let what = match &answer.links[..] {
        [] => return vec!["No link between sites was configured in this span.".into()],
        [only] => only.link.clone(),
        all => format!("The {} links between sites", all.len()),
    };
    let Some(measured) = totals.measured_bytes else {
        return vec![format!("{what}: nothing was measured in this span.")];
    };
    let is_somebody = |row: &&Row| row.name.kind == Kind::Process && row.share >= 0.001;
    let largest = totals.rows.iter().filter(is_somebody).take(3);
    let largest: Vec<String> = largest
        .map(|row| format!("{} {}", subject(&row.name, row.team.as_ref(), answer.by), percent(row.share)))
        .collect();
    let mut first = format!("{what} carried {}", volume(measured));
    first += &if largest.is_empty() { ".".into() } else { format!(": {}.", largest.join(", ")) };
    let unclaimed = totals.unclaimed_bytes.filter(|bytes| bytes.saturating_mul(200).unsigned_abs() > measured);
    let holes = answer.links.iter().filter(|link| link.totals.unmeasured_seconds > 0);
    let holes: Vec<String> =
        holes.map(|link| format!("{} for {}", link.link, seconds(link.totals.unmeasured_seconds))).collect();
    let rest = [
        unclaimed.map(|bytes| match bytes {
            0.. => format!("{} has no known owner.", share_of(bytes, totals)),
            _ => format!("Agents claim {} more than was measured.", share_of(-bytes, totals)),
        }),
        (!holes.is_empty()).then(|| format!("Not measured, and left out: {}.", text::some_of(holes))),
        answer.provisional.then(|| "Some of the span is still being summed up, so these figures will change.".into()),
    ];
    let doubts =
        answer.links.iter().flat_map(|link| link.doubts.iter().map(|doubt| format!("On {}: {doubt}", link.link)));
    [first].into_iter().chain(rest.into_iter().flatten()).chain(doubts).collect()
}

/// The heading, each row, and the lines that make it add up.
pub fn cells(totals: &Totals, by: By, is_of_several: bool) -> Vec<Vec<String>> {
    let width = whose(None, by).len();
    let line = |mut cells: Vec<String>, figures: [String; 3], cost: Option<Money>| {
        cells.resize(width, String::new());
        cells.extend(figures);
        cells.extend(totals.cost.map(|_| cost.map(|own| own.to_string()).unwrap_or_default()));
        cells
    };
    let mut heading = whose(None, by);
    heading.extend(["BYTES", "SHARE", "P95"].into_iter().chain(totals.cost.map(|_| "COST")).map(String::from));
    let mut lines = vec![heading];
    for row in &totals.rows {
        let mut names = whose(Some((&row.name, row.team.as_ref())), by);
        if row.name.kind == Kind::Other && totals.unlisted_bytes == 0 {
            names[0] = format!("{} more", text::number(totals.more_rows as u64));
        }
        let p95 = row.p95_bps.map(rate).unwrap_or_default();
        lines.push(line(names, [volume(row.bytes), percent(row.share), p95], row.cost));
    }
    if let Some(bytes) = totals.unclaimed_bytes {
        let figures = [signed(bytes, volume), share_of(bytes, totals), String::new()];
        lines.push(line(vec!["Unclaimed".into()], figures, totals.unclaimed_cost));
    }
    if totals.unmeasured_seconds > 0 {
        let label =
            format!("Not {}measured: {}", if is_of_several { "all " } else { "" }, seconds(totals.unmeasured_seconds));
        lines.push(line(vec![label], Default::default(), totals.unmeasured_cost));
    }
    let measured = totals.measured_bytes.map_or("unknown".into(), volume);
    let figures = [measured, String::new(), totals.p95_bps.map(rate).unwrap_or_default()];
    lines.push(line(vec!["Total".into()], figures, totals.cost));
    lines
}

fn table(totals: &Totals, by: By, is_of_several: bool) -> String {
    let first = whose(None, by).len();
    text::table(&cells(totals, by, is_of_several), &Vec::from_iter(first..first + 4))
}

/// What is known of the link beside its rows.
pub fn about(link: &LinkUsage, answer: &Usage) -> Vec<String> {
    let contract = [
        (!link.circuits.is_empty()).then(|| format!("circuit {}", link.circuits.join(", "))),
        link.monthly_cost.map(|cost| format!("{} a month", money(cost, answer))),
    ];
    let contract = contract.into_iter().flatten().collect::<Vec<_>>().join("; ");
    let ways = link.directions.iter().map(|way| {
        let Some(bytes) = way.measured_bytes else { return format!("{}: not measured", way.way) };
        let of_capacity = |bps: u64| {
            way.capacity_bps.map(|all| format!(" ({} of {})", percent(bps as f64 / all.max(1) as f64), rate(all)))
        };
        let p95 = way.p95_bps.map(|bps| format!(", p95 {}{}", rate(bps), of_capacity(bps).unwrap_or_default()));
        let doubt = match way.verdict {
            Verdict::Balanced => String::new(),
            Verdict::Gap => "; it had a GAP".into(),
            Verdict::Overclaimed => "; it was OVERCLAIMED".into(),
            Verdict::Unknown => format!("; its claims are unchecked: {}", way.reason),
        };
        format!("{}: {}{}{doubt}", way.way, volume(bytes), p95.unwrap_or_default())
    });
    (!contract.is_empty()).then_some(contract).into_iter().chain(ways).collect()
}

/// How to read it.
pub fn notes(answer: &Usage) -> Vec<String> {
    let totals = &answer.totals;
    let unpriced: Vec<&String> =
        answer.links.iter().filter(|own| own.monthly_cost.is_none()).map(|own| &own.link).collect();
    let all = [
        totals
            .measured_bytes
            .map(|_| "Rows add both directions. P95 is the 95th percentile of five-minute rates.".into()),
        (answer.links.len() > 1).then(|| "Bytes that cross two links count on both.".into()),
        totals.cost.map(|cost| {
            let cost = money(cost, answer);
            format!(
                "The span's cost, {cost}, is divided by bytes. Nobody is charged for what is unclaimed or not measured."
            )
        }),
        totals.cost.filter(|_| !unpriced.is_empty()).map(|_| format!("No monthly_cost: {}.", text::some_of(unpriced))),
        (totals.unlisted_bytes > 0)
            .then(|| format!("Of the others, {} was too small to be stored by name.", volume(totals.unlisted_bytes))),
        answer.simulated.then(|| SIMULATED.into()),
    ];
    all.into_iter().flatten().collect()
}

pub fn text(answer: &Usage, zone: &TimeZone) -> String {
    let mut out: String = opening(answer).iter().map(|line| sentence(line)).collect();
    out += &format!("\n{}", labelled("Span", 6, &span(Span::new(answer.start, answer.end), zone)));
    if answer.links.len() > 1 {
        out += &format!("\nALL LINKS\n{}", table(&answer.totals, answer.by, true));
    }
    for link in &answer.links {
        let about: String = about(link, answer).iter().map(|line| labelled("", 2, line)).collect();
        out += &format!("\n{}{about}{}", sentence(&link.link), table(&link.totals, answer.by, false));
    }
    let notes: String = notes(answer).iter().map(|line| sentence(line)).collect();
    if notes.is_empty() { out } else { format!("{out}\n{notes}") }
}

pub fn file_name(answer: &Usage, zone: &TimeZone) -> String {
    let [from, to] =
        [answer.start, answer.end].map(|at| at.timestamp().to_zoned(zone.clone()).strftime("%F-%H%M").to_string());
    let only = ledger::only(&answer.links).map(|own| own.link.replace(|c: char| !c.is_ascii_alphanumeric(), "-") + "-");
    format!("reconcile-usage-{}by-{}-{from}-to-{to}.csv", only.unwrap_or_default(), answer.by.name())
}

#[derive(Default, serde::Serialize)]
struct Line {
    start: String,
    end: String,
    link: String,
    /// The grouping; or `others`, `no_owner`, `unclaimed` or `unmeasured`.
    kind: &'static str,
    name: String,
    user: Option<String>,
    team: Option<String>,
    bytes: Option<i128>,
    share: Option<String>,
    p95_bps: Option<u64>,
    seconds: u64,
    cost: Option<String>,
}

/// Each link's lines add up to its measured bytes and its cost. With several links, those of `all links` come first.
pub fn csv(answer: &Usage) -> anyhow::Result<String> {
    let mut sheet = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    sheet.write_record("start,end,link,kind,name,user,team,bytes,share,p95_bps,seconds,cost".split(','))?;
    let all = (answer.links.len() > 1).then_some((ALL_LINKS, &answer.totals));
    for (link, totals) in all.into_iter().chain(answer.links.iter().map(|own| (own.link.as_str(), &own.totals))) {
        let line = |kind: &'static str, bytes: Option<i128>, cost: Option<Money>| Line {
            start: answer.start.to_string(),
            end: answer.end.to_string(),
            link: cell(link),
            kind,
            name: kind.into(),
            bytes,
            share: bytes.map(|own| format!("{:.6}", own as f64 / totals.measured_bytes.unwrap_or(0).max(1) as f64)),
            seconds: totals.measured_seconds,
            cost: cost.map(|own| own.to_string().replace(',', "")),
            ..Line::default()
        };
        for row in &totals.rows {
            let kind = match row.name.kind {
                Kind::Process => answer.by.name(),
                Kind::Other => "others",
                _ => "no_owner",
            };
            sheet.serialize(Line {
                name: cell(&row.name.name),
                user: row.name.user.as_deref().map(cell),
                team: row.team.as_deref().map(cell),
                p95_bps: row.p95_bps,
                ..line(kind, Some(row.bytes.into()), row.cost)
            })?;
        }
        sheet.serialize(line("unclaimed", totals.unclaimed_bytes.map(i128::from), totals.unclaimed_cost))?;
        sheet.serialize(Line {
            seconds: totals.unmeasured_seconds,
            ..line("unmeasured", None, totals.unmeasured_cost)
        })?;
    }
    Ok(String::from_utf8(sheet.into_inner()?)?)
}
