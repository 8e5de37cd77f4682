//! One user, program, job or pod: where it ran, what it moved, and what harm it did or came to.

mod rolled;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::explain::{HISTORY, explain};
use super::figures::{Asked, Options};
use crate::answer::{ClaimRow, Condition, Direction, Explanation, PeerShare, Squeezed, Verdict};
use crate::diagnose::diagnosis::Cause;
use crate::diagnose::rules::describe;
use crate::diagnose::{incidents, watched};
use crate::model::host_sample::Peer;
use crate::model::owner::Owner;
use crate::model::series::{Grid, in_bits, percentile};
use crate::model::text::{count, near_matches, percent, some_of};
use crate::model::time::share_within;
use crate::model::time::{Span, Time};
use crate::model::traffic::total;
use crate::samples::books::Books;
use crate::summary::link_samples::Links;
use crate::summary::presence::{Directory, HOSTS_EXAMINED, names};
use crate::summary::summarise::Summariser;
use crate::topology::{Bundle, LinkKind};
pub use rolled::from_rollups;

const STEPS: u32 = 60;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostUse {
    pub host: String,
    pub rx_bytes: u64,
    pub tx_bytes: u64,
    pub causes: Vec<Cause>,
    pub warnings: Vec<Cause>,
    /// The share of the span in which its health was watched; `None` if it was not examined. At 0 an empty `causes` means nothing.
    #[serde(default)]
    pub coverage: Option<f64>,
    /// Both ways, in the answer's steps; `None` where its agent did not report. Empty for all but the busiest hosts.
    pub bps: Vec<Option<u64>>,
    /// How it differs from the others, if they are alike and it is not.
    pub odd: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MountUse {
    pub host: String,
    #[serde(flatten)]
    pub time: crate::diagnose::diagnosis::MountTime,
}

/// Its part in one direction of a link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LinkUse {
    pub link: String,
    pub from: String,
    pub to: String,
    pub condition: Condition,
    pub bytes: u64,
    pub measured_bytes: Option<u64>,
    /// Its own rows, if they were squeezed, and by whom.
    pub was_squeezed: Vec<Squeezed>,
    pub squeezed_by: Vec<String>,
    /// The others, if it had a hand in squeezing them.
    pub squeezed: Vec<Squeezed>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Who {
    pub name: String,
    /// Which of `user`, `program`, `job`, `guest`, `pod`, `container`, `unit`, `service` and `tunnel` have that name; or `address` or `prefix`.
    pub matched: Vec<String>,
    pub start: Time,
    pub end: Time,
    /// Who and what it is, largest first.
    pub owners: Vec<Owner>,
    /// The busiest of `host_count`.
    pub hosts: Vec<HostUse>,
    pub host_count: usize,
    /// The steps of each host's `bps`.
    pub chart_start: Time,
    pub chart_step_seconds: f64,
    /// The filers and other hosts that it exchanged the most with.
    pub peers: Vec<PeerShare>,
    /// The span is long or the fleet large, and it is answered from five-minute sums.
    pub from_rollups: bool,
    pub links: Vec<LinkUse>,
    /// How the NFS mounts that it used did: the slowest, each on its worst host.
    #[serde(default)]
    pub mounts: Vec<MountUse>,
    pub checked: Vec<String>,
    pub blind: Vec<String>,
    /// The same in a few words each.
    #[serde(default)]
    pub not_checked: Vec<String>,
    /// Only for an address or a prefix. The other fields are then of those who talked to it, and name no harm.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<super::talkers::Talk>,
}

/// What stands for all that could not be checked on a host that nobody watched.
const EVERY_CAUSE: &str = "every cause of drops";

/// `job:1001` or `Job 1001` as the sort of name that it is, and the name.
pub fn qualified(wanted: &str) -> Option<(&str, &str)> {
    let (said, name) = wanted.split_once([':', ' '])?;
    let kinds = ["user", "program", "job", "guest", "pod", "container", "unit", "service", "tunnel"];
    Some((kinds.into_iter().find(|kind| kind.eq_ignore_ascii_case(said))?, name.trim_start()))
}

/// What to suggest when nothing is called `wanted`. `known` are names, each after its sort. One that is only of
/// another sort than was asked for is given with its own.
pub fn near_names<'a>(wanted: &str, known: impl IntoIterator<Item = (&'a str, String)>) -> Vec<String> {
    let (asked, bare) = qualified(wanted).map_or((None, wanted), |(kind, name)| (Some(kind), name));
    let (same, others): (BTreeSet<_>, BTreeSet<_>) = known.into_iter().partition(|(_, name)| name == bare);
    let of_another_sort = same.into_iter().filter(|(kind, _)| asked.is_some_and(|asked| asked != *kind));
    let alike = near_matches(bare, others.into_iter().map(|(_, name)| name));
    of_another_sort.map(|(kind, name)| format!("{kind}:{name}")).chain(alike).take(5).collect()
}

/// What of `owner` has the name `wanted`, which can say what it is of: `job:1001` is no uid.
fn matches(owner: &Owner, wanted: &str) -> Option<&'static str> {
    names(owner).find(|(kind, name)| wanted == name || qualified(wanted) == Some((kind, name))).map(|(kind, _)| kind)
}

/// Marks the hosts that moved far less or more than the rest, where the rest are alike as a job's tasks are.
fn mark_the_odd(hosts: &mut [HostUse]) {
    let moved = |host: &HostUse| total([host.rx_bytes, host.tx_bytes]) as f64;
    let median = percentile(hosts.iter().map(moved), 50);
    let alike = hosts.iter().filter(|host| (0.75..1.33).contains(&(moved(host) / median))).count();
    if hosts.len() >= 4 && alike * 3 >= hosts.len() * 2 {
        for host in hosts.iter_mut().filter(|host| !(0.5..2.0).contains(&(moved(host) / median))) {
            host.odd = Some(format!("it moved {} of what the others did", percent(moved(host) / median)));
        }
    }
}

/// Its rate on one host, and what it exchanged with each peer.
fn follow<'a>(
    books: &'a Books,
    host: &str,
    wanted: &str,
    grid: &Grid,
    mut peer: impl FnMut(&'a Peer, Span, u64),
) -> Vec<Option<u64>> {
    let mut series = vec![f64::NAN; grid.len];
    for report in books.reports(host) {
        let is_own: Vec<bool> = report.owners.iter().map(|owner| matches(owner, wanted).is_some()).collect();
        let mut sum = 0.0;
        for claim in report.interfaces.iter().flat_map(|own| &own.claims).filter(|claim| is_own[claim.owner]) {
            let bytes = total([claim.rx.bytes, claim.tx.bytes]);
            peer(&claim.peer, report.span, bytes);
            sum += bytes as f64;
        }
        for (step, share) in grid.shares(report.span) {
            series[step] = series[step].max(0.0) + sum * share / grid.step.as_secs_f64();
        }
    }
    in_bits(&series)
}

/// Whether it has a row in a direction of the link that was full.
pub fn was_in_a_crowd(answer: &Explanation, wanted: &str) -> bool {
    let is_there = |way: &Direction| way.claims.iter().any(|row| matches(&row.owner, wanted).is_some());
    answer.directions.iter().any(|way| way.condition == Condition::Full && is_there(way))
}

fn link_use(link: &str, direction: Direction, wanted: &str) -> Option<LinkUse> {
    let is_own = |row: &ClaimRow| matches(&row.owner, wanted).is_some();
    let bytes = total(direction.claims.iter().filter(|row| is_own(row)).map(|row| row.bytes));
    let failover = direction.failover().and_then(|one| one.detour.down.clone());
    let (was_squeezed, others): (Vec<_>, Vec<_>) = direction.squeezed.into_iter().partition(|one| is_own(&one.row));
    let squeezers = direction.claims.iter().filter(|row| row.squeezing && failover.is_none());
    let mut squeezed_by: Vec<String> =
        squeezers.clone().filter(|row| !is_own(row)).map(|row| describe(&row.owner)).collect();
    let gap_weighs = direction
        .unclaimed_bytes
        .zip(direction.measured_bytes)
        .is_some_and(|(gap, all)| gap > 0 && gap.unsigned_abs() >= all / 10);
    squeezed_by
        .extend((direction.verdict == Verdict::Gap && gap_weighs).then(|| "traffic that no agent claims".into()));
    squeezed_by.extend(failover.as_ref().map(|link| format!("the traffic of {link}, which had gone down")));
    squeezed_by.retain(|_| !was_squeezed.is_empty());
    let squeezed = if squeezers.clone().any(is_own) { others } else { Vec::new() };
    let Direction { from, to, condition, measured_bytes, .. } = direction;
    (bytes > 0).then(|| LinkUse {
        link: link.into(),
        from,
        to,
        condition,
        bytes,
        measured_bytes,
        was_squeezed,
        squeezed_by,
        squeezed,
    })
}

/// `Err` has the names that are like `wanted`, if nothing of that name moved a byte. `shared` are the
/// answers for the links that many hosts share, with all their rows.
pub fn who(books: &Books, wanted: &str, span: Span, shared: Vec<Explanation>) -> Result<Who, Vec<String>> {
    let (mut moved, mut owners, mut everyone) =
        (BTreeMap::<&str, [u64; 2]>::new(), BTreeMap::<&Owner, u64>::new(), BTreeSet::new());
    for (host, report) in books.hosts().flat_map(|host| books.reports(host).map(move |report| (host, report))) {
        if report.span.overlap(span).is_none() {
            continue;
        }
        everyone.extend(report.owners.iter().filter(|owner| owner.is_a_workload()));
        let is_own: Vec<bool> = report.owners.iter().map(|owner| matches(owner, wanted).is_some()).collect();
        for claim in
            report.interfaces.iter().flat_map(|interface| &interface.claims).filter(|claim| is_own[claim.owner])
        {
            let both = [claim.rx, claim.tx].map(|traffic| share_within(span, report.span, traffic.bytes));
            let (sums, sum) = (moved.entry(host).or_default(), owners.entry(&report.owners[claim.owner]).or_default());
            (*sums, *sum) = ([0, 1].map(|way| sums[way].saturating_add(both[way])), sum.saturating_add(total(both)));
        }
    }
    if moved.is_empty() {
        return Err(near_names(wanted, everyone.into_iter().flat_map(names)));
    }
    let (mut moved, mut owners): (Vec<_>, Vec<_>) = (moved.into_iter().collect(), owners.into_iter().collect());
    moved.sort_by_key(|(_, both)| Reverse(total(*both)));
    owners.sort_by_key(|(_, bytes)| Reverse(*bytes));
    let matched: BTreeSet<&str> = owners.iter().filter_map(|(owner, _)| matches(owner, wanted)).collect();
    let exports: BTreeSet<String> = owners.iter().filter_map(|(owner, _)| owner.dataset.clone()).collect();
    let window = books.timing.window;
    let (grid, mut peers) =
        (Grid::aligned(span, window, window, STEPS).up_to(books.timing.horizon(books.now)), Vec::new());
    let mut answer = Who {
        name: wanted.into(),
        host_count: moved.len(),
        chart_start: grid.span(0..0).start,
        chart_step_seconds: grid.step.as_secs_f64(),
        matched: matched.into_iter().map(String::from).collect(),
        start: span.start,
        end: span.end,
        owners: owners.into_iter().take(20).map(|(owner, _)| owner.clone()).collect(),
        ..Who::default()
    };

    let (mut everywhere, mut unseen): (Option<Vec<String>>, BTreeMap<String, Vec<&str>>) = (None, BTreeMap::new());
    let mut unchecked: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (place, &(host, [rx_bytes, tx_bytes])) in moved.iter().enumerate() {
        let is_examined = place < HOSTS_EXAMINED;
        let diagnosis = is_examined.then(|| incidents::diagnose(books, host, span, Default::default()));
        let diagnosis = diagnosis.unwrap_or_default();
        let lacking = if diagnosis.coverage == Some(0.0) { vec![EVERY_CAUSE.into()] } else { diagnosis.not_checked };
        lacking.into_iter().for_each(|what| unchecked.entry(what).or_default().push(host));
        if is_examined {
            everywhere
                .get_or_insert_with(|| diagnosis.ruled_out.clone())
                .retain(|check| diagnosis.ruled_out.contains(check));
        }
        diagnosis.blind.into_iter().for_each(|what| unseen.entry(what).or_default().push(host));
        let used = diagnosis.mounts.into_iter().filter(|time| exports.contains(&time.export));
        answer.mounts.extend(used.map(|time| MountUse { host: host.into(), time }));
        let note = |peer, window, bytes| peers.push((peer, share_within(span, window, bytes)));
        answer.hosts.push(HostUse {
            host: host.into(),
            bps: if is_examined { follow(books, host, wanted, &grid, note) } else { Vec::new() },
            odd: None,
            rx_bytes,
            tx_bytes,
            causes: diagnosis.causes,
            warnings: diagnosis.warnings,
            coverage: diagnosis.coverage,
        });
    }
    answer.mounts.sort_by(|a, b| b.time.answer_ms.total_cmp(&a.time.answer_ms));
    let mut listed = BTreeSet::new();
    answer.mounts.retain(|used| listed.len() < 8 && listed.insert(used.time.export.clone()));
    mark_the_odd(&mut answer.hosts);
    answer.peers = Directory::of(books).largest(peers.into_iter());
    let examined: BTreeSet<&str> = moved.iter().take(HOSTS_EXAMINED).map(|(host, _)| *host).collect();
    let own_links = books
        .topology
        .links()
        .iter()
        .filter(|link| link.host().is_some_and(|end| examined.contains(end.device.as_str())));
    let links = Links::of(books, Span::new(span.start - HISTORY, span.end));
    let of_own = |bundle: Bundle| {
        let asked = Asked { topology: books.topology, bundle: &bundle, timing: books.timing, now: books.now };
        let options = Options { rows: usize::MAX, ..Options::default() };
        let Ok(answer) = explain(&Summariser::of(&links.samples(&bundle, true)), asked, span, &options);
        answer
    };
    let mut judged = BTreeSet::new();
    let mut unjudged = BTreeSet::new();
    for Explanation { link, kind, directions, .. } in
        shared.into_iter().chain(own_links.cloned().map(Bundle::from).map(of_own))
    {
        for direction in directions {
            let is_known = direction.claimed_bytes.is_some() && direction.condition != Condition::Unknown;
            let used = link_use(&link, direction, wanted);
            if !is_known {
                unjudged.insert(link.clone());
            } else if used.is_some() {
                judged.insert(link.clone());
            }
            // A host's own link says nothing that its row does not, unless it is in trouble.
            let is_notable = |used: &LinkUse| {
                kind != LinkKind::Host || !matches!(used.condition, Condition::Ok | Condition::Unknown)
            };
            answer.links.extend(used.filter(is_notable));
        }
    }
    answer.links.sort_by_key(|used| (used.condition == Condition::Ok, Reverse(used.bytes)));
    let ruled_out = everywhere.filter(|checks| !checks.is_empty());
    answer.checked.extend((!judged.is_empty()).then(|| format!("load, loss and squeezing on {}", some_of(&judged))));
    answer
        .checked
        .extend(ruled_out.map(|checks| format!("on {}: {}", count(examined.len(), "host"), checks.join(", "))));
    answer.not_checked.extend((!unjudged.is_empty()).then(|| format!("the load on {}", some_of(&unjudged))));
    answer
        .not_checked
        .extend((moved.len() > HOSTS_EXAMINED).then(|| format!("all but its {HOSTS_EXAMINED} busiest hosts")));
    answer.not_checked.extend(watched::on_hosts(unchecked));
    answer.blind.extend(
        (!unjudged.is_empty()).then(|| format!("whose traffic was on {}, or how loaded that was", some_of(&unjudged))),
    );
    answer.blind.extend(unseen.into_iter().take(8).map(|(what, hosts)| format!("on {}: {what}", some_of(hosts))));
    answer.blind.extend(
        (moved.len() > HOSTS_EXAMINED).then(|| format!("causes on all but its {HOSTS_EXAMINED} busiest hosts")),
    );
    Ok(answer)
}
