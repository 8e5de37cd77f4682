//! `reconcile host` and `reconcile hosts`.

use jiff::tz::TimeZone;
use ledger::diagnose::diagnosis::CauseKind;
use ledger::diagnose::fleet_correlation::Occurrence;
use ledger::model::host_sample::HookState;
use ledger::model::text::{count, fit, percent, some_of, table};
use ledger::model::time::Span;
use terminal::diagnosis::{MARGIN, render};

use super::{labelled, sentence, span, stamp};
use crate::answers::hosts::{Elsewhere, Fact, HostAnswer, HostRow, Hosts};
use crate::answers::status::{AgentStatus, Health};

const ROWS: usize = 50;

fn all_share(shared: Option<&Fact>) -> String {
    shared.map(|Fact { key, value }| format!("; all have {key} {value}")).unwrap_or_default()
}

fn elsewhere(Elsewhere { cause, affected, at_risk, shared }: &Elsewhere) -> String {
    if affected + at_risk == 0 {
        return labelled("ELSEWHERE", MARGIN, &format!("No other host had {} in 7 days.", cause.name()));
    }
    let risk = if *at_risk > 0 {
        format!(", and {at_risk} {} at risk", if *at_risk == 1 { "is" } else { "are" })
    } else {
        String::new()
    };
    let text = format!(
        "{} had {} in 7 days{risk}{}.",
        count(*affected, "other host"),
        cause.name(),
        all_share(shared.as_ref())
    );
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
    format!("{}{others}\n{}", render(&answer.host, &answer.diagnosis, zone), agent(&answer.agent, zone))
}

pub fn opening(answer: &Hosts) -> String {
    let Hosts { affected, at_risk, .. } = *answer;
    if answer.total == 0 {
        return "No agent reported in this span. Start one with `reconcile-agent run --server URL`.".into();
    }
    let risk = if at_risk > 0 {
        format!(", and {at_risk} more {} at risk", if at_risk == 1 { "is" } else { "are" })
    } else {
        String::new()
    };
    let (checked, what) = (count(answer.total, "host"), answer.cause.map_or("a network fault", CauseKind::name));
    let how_many = if affected == 0 { "None".into() } else { affected.to_string() };
    format!("{how_many} of {checked} had {what}{risk}{}.", all_share(answer.shared.as_ref()))
}

fn groups(answer: &Hosts, by: &str) -> String {
    let heading =
        [&fit(&by.to_uppercase(), 30), "AFFECTED", "AT RISK", "UNAFFECTED", "SHARE", "SUCH AS"].map(String::from);
    let rows = answer.groups.iter().take(ROWS).map(|group| {
        let (affected, at_risk) = (group.affected.len(), group.at_risk.len());
        let share = percent(affected as f64 / ((affected + at_risk) as f64 + group.unaffected as f64));
        let value = group.value.as_deref().map_or("(not set)".into(), |value| fit(value, 32));
        let examples = fit(&some_of(group.affected.iter().chain(&group.at_risk)), 26);
        vec![value, affected.to_string(), at_risk.to_string(), group.unaffected.to_string(), share, examples]
    });
    table(&[heading.to_vec()].into_iter().chain(rows).collect::<Vec<_>>(), &[1, 2, 3, 4])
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
    let row = |HostRow { host, state, .. }: &HostRow| {
        let name = |had: &Occurrence| format!("{}{}", had.cause.name(), if had.warning { " (at risk)" } else { "" });
        let is_news = |had: &&Occurrence| !had.warning || host.is_at_risk(Some(had.cause));
        let causes: Vec<String> = host.causes.iter().filter(is_news).map(name).collect();
        let causes = if causes.is_empty() { "none".into() } else { causes.join(", ") };
        let asked = host.causes.iter().filter(|had| answer.cause.is_none_or(|cause| had.cause == cause));
        let last = asked.max_by_key(|had| (!had.warning, had.end)).map(|had| stamp(had.end, zone)).unwrap_or_default();
        vec![fit(&host.name, 22), state.word().into(), last, fit(&causes, 44)]
    };
    let heading = ["HOST", "AGENT", "LAST", "CAUSES"].map(String::from).to_vec();
    table(&[heading].into_iter().chain(answer.hosts.iter().take(ROWS).map(row)).collect::<Vec<_>>(), &[])
        + &more(answer.matched, "host")
}

pub fn hosts(answer: &Hosts, zone: &TimeZone) -> String {
    let span = labelled("Span", 6, &span(Span::new(answer.start, answer.end), zone));
    let mut parts = vec![sentence(&opening(answer)) + &span];
    parts.extend(answer.by.as_deref().filter(|_| answer.total > 0).map(|by| groups(answer, by)));
    if !answer.hosts.is_empty() && (answer.by.is_none() || answer.cause.is_some()) {
        parts.push(list(answer, zone));
    }
    let late =
        answer.provisional.then(|| sentence("Provisional: the server is still working through the latest reports."));
    parts.extend(late);
    parts.join("\n")
}
