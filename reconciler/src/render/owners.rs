//! `reconcile who` and `reconcile coverage`.

use jiff::tz::TimeZone;
use ledger::answer::Condition;
use ledger::diagnose::rules::describe;
use ledger::model::text::{count, fit, out_of, percent, some_of, table, verb, volume};
use ledger::model::time::Span;
use ledger::model::traffic::total;
use ledger::query::coverage::{Coverage, Opening};
use ledger::query::owner_usage::{HostUse, LinkUse, Who};
use ledger::topology::PortRole;

use super::{and_more, argument, claims, condition, harm, labelled, sentence, share, span, under};

const ROWS: usize = 15;
/// The most checks that the first lines name as missing.
const UNCHECKED: usize = 6;

pub(super) fn listed(heading: &[&str], rows: impl ExactSizeIterator<Item = Vec<String>>, numbers: &[usize]) -> String {
    let (all, heading) = (rows.len(), heading.iter().map(ToString::to_string).collect());
    let more = if all > ROWS { format!("{}; --json lists all.\n", and_more(all - ROWS)) } else { String::new() };
    if all == 0 {
        more
    } else {
        table(&[heading].into_iter().chain(rows.take(ROWS)).collect::<Vec<_>>(), numbers) + &more
    }
}

/// The first of a list that has only the largest, so that how many more there are is not known.
pub(super) fn largest_of(all: impl ExactSizeIterator<Item = String>) -> String {
    let others = if all.len() > 3 { "; and others" } else { "" };
    all.take(3).collect::<Vec<_>>().join("; ") + others
}

fn findings(answer: &Who) -> Vec<String> {
    let mut found = Vec::new();
    for used in &answer.links {
        let part = share(Some(used.bytes), used.measured_bytes)
            .map(|part| format!(", where it had {}", percent(part.min(1.0))))
            .unwrap_or_default();
        if !used.was_squeezed.is_empty() {
            let by =
                if used.squeezed_by.is_empty() { String::new() } else { format!(" by {}", some_of(&used.squeezed_by)) };
            found.push(format!("was SQUEEZED on {}{by}.", used.link));
        } else if !used.squeezed.is_empty() {
            found.push(format!(
                "SQUEEZED {}, on {}{part}.",
                some_of(used.squeezed.iter().map(|one| claims::subject(&one.row))),
                used.link
            ));
        } else if !matches!(used.condition, Condition::Ok | Condition::Unknown) {
            let verb = if used.condition == Condition::Down { "went" } else { "was" };
            found.push(format!("used {}, which {verb} {}{part}.", used.link, condition(used.condition)));
        }
    }
    let troubled: Vec<&HostUse> = answer.hosts.iter().filter(|host| !host.causes.is_empty()).collect();
    found.extend(troubled.first().map(|first| {
        let others = if troubled.len() > 1 {
            format!(" {} had one too.", count(troubled.len() - 1, "other host"))
        } else {
            String::new()
        };
        format!("ran on {}, which had a fault: {}.{others}", first.host, first.causes[0].summary)
    }));
    found
}

fn not_checked(all: &[String]) -> Option<String> {
    let more = if all.len() > UNCHECKED { format!("; and {} more", all.len() - UNCHECKED) } else { String::new() };
    (!all.is_empty()).then(|| format!("Not checked: {}{more}.", all[..all.len().min(UNCHECKED)].join("; ")))
}

pub fn opening(answer: &Who) -> Vec<String> {
    if let Some(talk) = &answer.traffic {
        return super::talkers::opening(answer, talk);
    }
    let mut found = findings(answer).into_iter();
    let is_quiet = found.len() == 0;
    let first = found.next().unwrap_or_else(|| match answer.hosts.iter().all(|host| host.coverage == Some(0.0)) {
        true => "UNKNOWN: no agent watched the health of its hosts in this span.".into(),
        false => "No network fault found, in what could be checked.".into(),
    });
    let odd = answer.hosts.iter().find_map(|host| Some(format!("{} stands out: {}.", host.host, host.odd.as_ref()?)));
    [format!("{}  {first}", answer.name)]
        .into_iter()
        .chain(found.map(|line| format!("It also {line}")))
        .chain(not_checked(&answer.not_checked).filter(|_| is_quiet))
        .chain(odd)
        .chain(
            answer
                .mounts
                .iter()
                .filter(|used| used.time.slow.is_some())
                .take(2)
                .map(|used| format!("On {}, {}.", used.host, used.time.text)),
        )
        .collect()
}

pub fn who(answer: &Who, zone: &TimeZone) -> String {
    if let Some(talk) = &answer.traffic {
        return super::talkers::who(answer, talk, zone);
    }
    let opening = opening(answer).iter().map(|line| sentence(line)).collect();
    let [received, sent] = [|host: &HostUse| host.rx_bytes, |host: &HostUse| host.tx_bytes]
        .map(|bytes| volume(total(answer.hosts.iter().map(bytes))));
    // One guest can have several addresses, and is an owner for each.
    let mut said = std::collections::BTreeSet::new();
    let about = labelled("Span", 7, &span(Span::new(answer.start, answer.end), zone))
        + &labelled(
            "Is",
            7,
            &format!(
                "{}, by its {}",
                some_of(answer.owners.iter().map(describe).filter(|name| said.insert(name.clone()))),
                answer.matched.join(" or ")
            ),
        )
        + &labelled("Moved", 7, &format!("{received} in and {sent} out, on {}", count(answer.hosts.len(), "host")))
        + &answer.peers.first().map_or(String::new(), |_| {
            labelled(
                "With",
                7,
                &largest_of(answer.peers.iter().map(|share| format!("{} ({})", share.peer, volume(share.bytes)))),
            )
        });
    let link = |used: &LinkUse| {
        let part = share(Some(used.bytes), used.measured_bytes).map_or("-".into(), |part| percent(part.min(1.0)));
        vec![
            fit(&used.link, 20),
            fit(&format!("{} -> {}", used.from, used.to), 48),
            volume(used.bytes),
            part,
            condition(used.condition).into(),
        ]
    };
    let mut hosts: Vec<&HostUse> = answer.hosts.iter().collect();
    hosts.sort_by_key(|host| (host.causes.is_empty(), host.warnings.is_empty()));
    let host = |host: &&HostUse| {
        let at_risk = host.warnings.iter().map(|warning| format!("{} (at risk)", warning.cause.name()));
        let mut causes: Vec<String> =
            host.causes.iter().map(|cause| cause.cause.name().into()).chain(at_risk).collect();
        causes.dedup();
        let none = match host.coverage {
            None => "not examined",
            Some(0.0) => "no data",
            Some(_) => "none",
        };
        vec![
            fit(&host.host, 28),
            volume(host.rx_bytes),
            volume(host.tx_bytes),
            fit(&if causes.is_empty() { none.into() } else { causes.join(", ") }, 48),
        ]
    };
    let mut parts = vec![
        opening,
        about,
        listed(&["LINK", "WAY", "BYTES", "SHARE", "STATE"], answer.links.iter().map(link), &[2, 3]),
    ];
    for used in &answer.links {
        parts.push(harm::squeezed_table(&format!("WAS SQUEEZED on {}", used.link), &used.was_squeezed));
        parts.push(harm::squeezed_table(&format!("IT SQUEEZED on {}", used.link), &used.squeezed));
    }
    parts.push(listed(&["HOST", "IN", "OUT", "CAUSES"], hosts.iter().map(host), &[1, 2]));
    let time = format!("{}..{}", answer.start.timestamp().as_second(), answer.end.timestamp().as_second() + 1);
    let link = answer
        .links
        .first()
        .filter(|used| used.condition != Condition::Ok)
        .map(|used| format!("reconcile explain {} {time}", argument(&used.link)));
    let host = hosts
        .first()
        .filter(|host| !host.causes.is_empty())
        .map(|host| format!("reconcile host {} {time}", argument(&host.host)));
    parts.push(under("NEXT", link.into_iter().chain(host)));
    let section = |label: &str, lines: &[String]| {
        lines
            .iter()
            .enumerate()
            .map(|(n, line)| labelled(if n == 0 { label } else { "" }, 10, line))
            .collect::<String>()
    };
    let mounts: Vec<String> =
        answer.mounts.iter().map(|used| format!("on {}: {}", used.host, used.time.text)).collect();
    parts.push(section("MOUNTS", &mounts) + &section("CHECKED", &answer.checked) + &section("NOT SEEN", &answer.blind));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

pub fn coverage(answer: &Coverage, zone: &TimeZone) -> String {
    let when = labelled("Span", 6, &span(Span::new(answer.start, answer.end), zone));
    if answer.ports == 0 {
        return sentence("No switch reported an edge port in this span; see `reconcile status`.") + &when;
    }
    let covered = share(Some(answer.bytes_with_agents), Some(answer.bytes))
        .map(|part| format!(", and carried {} of their bytes", percent(part)));
    let mut opening = match answer.ports_with_agents {
        0 => format!("No agent is on the {}.", count(answer.ports, "edge port")),
        some => format!(
            "{} {} an agent{}.",
            out_of(some, answer.ports, "edge port"),
            verb(some, "has", "have"),
            covered.unwrap_or_default()
        ),
    };
    let can_have_one = |one: &&Opening| one.occupant.role != Some(PortRole::Appliance);
    opening.extend(answer.openings.iter().find(can_have_one).map(|best| {
        format!(
            " An agent on {} would name the most: up to {}.",
            best.occupant.name.as_ref().unwrap_or(&best.occupant.port),
            volume(best.unnamed_bytes)
        )
    }));
    let row = |one: &Opening| {
        let note = match one.occupant.role {
            Some(PortRole::Appliance) => "appliance: put agents on its peers",
            Some(PortRole::Agent) => "agent expected",
            _ => "",
        };
        let gaps = if one.gap_bytes > 0 { volume(one.gap_bytes) } else { String::new() };
        vec![
            fit(&one.occupant.port, 24),
            fit(one.occupant.name.as_deref().unwrap_or("-"), 18),
            volume(one.unnamed_bytes),
            gaps,
            note.into(),
        ]
    };
    let rows = listed(&["PORT", "DEVICE", "UNNAMED", "IN GAPS", ""], answer.openings.iter().map(row), &[2, 3]);
    let caveat =
        sentence("What agents claim to and from a device is taken off only if it is an appliance with its addresses.");
    if rows.is_empty() { sentence(&opening) + &when } else { format!("{}{when}\n{rows}\n{caveat}", sentence(&opening)) }
}
