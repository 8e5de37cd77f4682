//! `reconcile host` and `reconcile hosts`.

use jiff::tz::TimeZone;
use ledger::diagnose::diagnosis::CauseKind;
use ledger::diagnose::fleet_correlation::Occurrence;
use ledger::model::host_sample::HookState;
use ledger::model::text::{count, fit, number, percent, some_of, table, verb};
use ledger::model::time::Span;
use terminal::diagnosis::{self, MARGIN};

use super::{incidents, labelled, sentence, span, stamp};
use crate::answers::hosts::{Elsewhere, Fact, HostAnswer, HostRow, Hosts};
use crate::answers::status::{AgentStatus, Health};

const ROWS: usize = 50;

fn all_share(shared: Option<&Fact>) -> String {
    shared.map(|Fact { key, value }| format!("; all have {key} {value}")).unwrap_or_default()
}

/// What follows the number of those that were affected.
pub(super) fn and_at_risk(affected: usize, at_risk: usize) -> String {
    let are = verb(at_risk, "is", "are");
    match (affected, at_risk) {
        (_, 0) => String::new(),
        (0, _) => format!(", but {} {are} at risk", number(at_risk as u64)),
        _ => format!(", and {} more {are} at risk", number(at_risk as u64)),
    }
}

fn elsewhere(Elsewhere { cause, affected, at_risk, shared }: &Elsewhere) -> String {
    if affected + at_risk == 0 {
        return labelled("ELSEWHERE", MARGIN, &format!("No other host had {} in 7 days.", cause.name()));
    }
    let others = if *affected == 0 { "No other host".into() } else { count(*affected, "other host") };
    let risk = and_at_risk(*affected, *at_risk);
    let text = format!("{others} had {} in 7 days{risk}{}.", cause.name(), all_share(shared.as_ref()));
    let by = shared.as_ref().map_or("image", |fact| &fact.key);
    labelled("ELSEWHERE", MARGIN, &text)
        + &labelled("", MARGIN, &format!("reconcile hosts --cause {} --by {by}", cause.name()))
}

fn agent(agent: &AgentStatus, zone: &TimeZone) -> String {
    let last = agent.heard.last_seen.map(|at| stamp(at, zone)).unwrap_or_default();
    let mut parts = vec![match agent.heard.state {
        Health::Stopped => format!("stopped at {last}"),
        Health::Silent => format!("silent since {last}"),
        state => state.word().into(),
    }];
    let off: Vec<&str> =
        agent.hooks.iter().filter(|hook| hook.state != HookState::Active).map(|hook| hook.name.as_str()).collect();
    if !agent.hooks.is_empty() {
        parts.push(if off.is_empty() { "all hooks on".into() } else { format!("hooks off: {}", off.join(", ")) });
    }
    parts.extend(agent.process_cpu.map(|own| match agent.bpf_cpu {
        Some(bpf) => format!("{} of one core including BPF", percent(own + bpf)),
        None => format!("{} of one core", percent(own)),
    }));
    sentence(&format!("{}: {}.", format!("Agent {}", agent.version).trim_end(), parts.join("; ")))
}

pub fn host(answer: &HostAnswer, zone: &TimeZone) -> String {
    let others = answer.elsewhere.as_ref().map(elsewhere).unwrap_or_default();
    let head = diagnosis::head(&incidents::opening(answer, zone), &answer.host, &answer.diagnosis, zone);
    let list = incidents::list(answer, zone);
    let parts = match answer.from_records {
        true => [head, list, diagnosis::remarks(&answer.diagnosis) + &others],
        false => [head, diagnosis::body(&answer.diagnosis, zone) + &others, list],
    };
    let parts = parts.into_iter().chain([agent(&answer.agent, zone)]).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join("\n")
}

pub fn opening(answer: &Hosts) -> Vec<String> {
    let Hosts { affected, at_risk, total, no_data, .. } = *answer;
    if total + no_data == 0 {
        return vec!["No agent reported in this span. Start one as the manual's setup.md says.".into()];
    } else if total == 0 {
        return vec![format!("UNKNOWN: no data for {} in this span.", count(no_data, "host"))];
    }
    let risk = and_at_risk(affected, at_risk);
    let (checked, what) = (count(answer.total, "host"), answer.cause.map_or("a network fault", CauseKind::name));
    let how_many = if affected == 0 { "None".into() } else { number(affected as u64) };
    let mut lines = vec![format!("{how_many} of {checked} had {what}{risk}{}.", all_share(answer.shared.as_ref()))];
    lines.extend((no_data > 0).then(|| format!("No data for {}.", count(no_data, "other host"))));
    if affected < total && !answer.not_checked.is_empty() {
        lines.push(format!("Not checked: {}.", answer.not_checked.join("; ")));
    }
    lines
}

fn groups(answer: &Hosts, by: &str) -> String {
    let heading = [&fit(&by.to_uppercase(), 28), "AFFECTED", "AT RISK", "UNAFFECTED", "NO DATA", "SHARE", "SUCH AS"]
        .map(String::from);
    let rows = answer.groups.iter().take(ROWS).map(|group| {
        let (affected, at_risk) = (group.affected.len(), group.at_risk.len());
        let watched = (affected + at_risk) as f64 + group.unaffected as f64;
        let share = if watched > 0.0 { percent(affected as f64 / watched) } else { "-".into() };
        let value = group.value.as_deref().map_or("(not set)".into(), |value| fit(value, 28));
        let examples = fit(&some_of(group.affected.iter().chain(&group.at_risk)), 23);
        vec![
            value,
            affected.to_string(),
            at_risk.to_string(),
            group.unaffected.to_string(),
            group.no_data.to_string(),
            share,
            examples,
        ]
    });
    table(&[heading.to_vec()].into_iter().chain(rows).collect::<Vec<_>>(), &[1, 2, 3, 4, 5])
        + &more(answer.groups.len(), "group")
}

fn more(all: usize, noun: &str) -> String {
    if all > ROWS {
        format!("And {}; --json lists all.\n", count(all - ROWS, &format!("more {noun}")))
    } else {
        String::new()
    }
}

fn list(answer: &Hosts, zone: &TimeZone) -> String {
    let row = |HostRow { host, state, coverage, .. }: &HostRow| {
        let name = |had: &Occurrence| match had {
            Occurrence { warning: true, .. } => format!("{} (at risk)", had.cause.name()),
            Occurrence { minor: true, .. } => format!("{} (minor)", had.cause.name()),
            _ => had.cause.name().into(),
        };
        let is_news = |had: &&Occurrence| !had.warning || host.is_at_risk(Some(had.cause));
        let mut causes: Vec<&Occurrence> = host.causes.iter().filter(is_news).collect();
        // The line can be cut short, and must keep the cause that was asked about.
        causes.sort_by_key(|had| Some(had.cause) != answer.cause);
        let causes: Vec<String> = causes.into_iter().map(name).collect();
        let causes = match (host.no_data, coverage.filter(|share| *share < 0.995)) {
            (Some(why), _) => format!("no data: {}", why.words()),
            _ if !causes.is_empty() => causes.join(", "),
            (None, Some(share)) => format!("none; data for {} of the span", percent(share)),
            (None, None) => "none".into(),
        };
        let last = host.latest(answer.cause).map(|had| stamp(had.end, zone)).unwrap_or_default();
        vec![fit(&host.name, 22), state.word().into(), last, fit(&causes, 44)]
    };
    let heading = ["HOST", "AGENT", "LAST", "CAUSES"].map(String::from).to_vec();
    table(&[heading].into_iter().chain(answer.hosts.iter().take(ROWS).map(row)).collect::<Vec<_>>(), &[])
        + &more(answer.matched, "host")
}

pub fn hosts(answer: &Hosts, zone: &TimeZone) -> String {
    let span = labelled("Span", 6, &span(Span::new(answer.start, answer.end), zone));
    let mut parts = vec![opening(answer).iter().map(|line| sentence(line)).collect::<String>() + &span];
    parts.extend(answer.by.as_deref().filter(|_| !answer.groups.is_empty()).map(|by| groups(answer, by)));
    let is_filtered = answer.cause.is_some() || answer.matched < answer.total + answer.no_data;
    if !answer.hosts.is_empty() && (answer.by.is_none() || is_filtered) {
        parts.push(list(answer, zone));
    }
    let late = answer.provisional.then(|| {
        sentence("Provisional: some reports are late, or still being worked through. See `reconcile status`.")
    });
    parts.extend(late);
    parts.join("\n")
}
