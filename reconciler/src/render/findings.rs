//! `reconcile findings` and `finding`.

use jiff::tz::TimeZone;
use ledger::answer::Explanation;
use ledger::findings::delivery::{self, Event, Fate, Target};
use ledger::findings::{Evidence, Finding, FindingKind, Paging, Severity};
use ledger::model::text::{self, count, some_of};
use ledger::model::time::{Span, Time};

use super::{and_more, argument, labelled, sentence, span, stamp};
use crate::answers::findings::{FindingAnswer, Findings, TestPage};

/// A start moves back to a counter sample, so to give the same figures it must not be before the direction's first.
fn asked_start(finding: &Finding, answer: &Explanation) -> Time {
    let own = answer.directions.iter().find(|way| Some(&way.from) == finding.subject.from.as_ref());
    own.map_or(answer.start, |way| way.start).ceil(std::time::Duration::from_secs(1))
}

/// What to type for a finding's answer.
pub fn command(finding: &Finding, evidence: Option<&Evidence>) -> String {
    let time =
        |start: Time, end: Time| format!("{}..{}", start.timestamp().as_second(), end.timestamp().as_second() + 1);
    let (answer, diagnosis) = (
        evidence.and_then(|one| one.explanation.as_ref()),
        evidence.and_then(|one| Some((one.host.as_ref()?, one.diagnosis.as_ref()?))),
    );
    match (&finding.subject.link, diagnosis) {
        _ if finding.subject.kind == FindingKind::Unmeasured => "reconcile status".into(),
        (Some(link), _) => format!(
            "reconcile explain {} {}",
            argument(link),
            answer.map_or(time(finding.start, finding.end), |one| time(asked_start(finding, one), one.end))
        ),
        (None, Some((host, one))) => format!(
            "reconcile host {} {}",
            argument(host),
            time(one.start.unwrap_or(finding.start), one.end.unwrap_or(finding.end))
        ),
        (None, None) => match &finding.subject.service {
            Some(service) => format!(
                "reconcile who {} {}",
                argument(&format!("service:{service}")),
                time(finding.start, finding.end)
            ),
            None => "reconcile status".into(),
        },
    }
}

pub fn evidence(evidence: &Evidence, zone: &TimeZone, now: Time) -> String {
    match (&evidence.explanation, evidence.host.as_ref().zip(evidence.diagnosis.as_ref())) {
        (Some(answer), _) => super::explain(answer, zone, now),
        (None, Some((host, diagnosis))) => terminal::diagnosis::render(host, diagnosis, zone),
        (None, None) => sentence(&evidence.summary),
    }
}

fn standing(finding: &Finding) -> String {
    let severity = if finding.severity == Severity::Critical { "CRITICAL" } else { finding.severity.name() };
    let silences = Some(&finding.silenced_by).filter(|ids| !ids.is_empty() && finding.paging != Paging::Silenced);
    let silenced = silences.map(|ids| format!(", now silenced by {}", some_of(ids))).unwrap_or_default();
    format!("{severity}, {}{silenced}", finding.state.name())
}

fn sent(one: &delivery::Sent, zone: &TimeZone) -> String {
    let target = match one.target {
        Target::PagerDuty => "PagerDuty",
        Target::Webhook => "the webhook",
        Target::TeamWebhook => "the team's webhook",
        Target::TeamMail => "the team's mail",
    };
    let error = one.error.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
    let fate = match one.state {
        Fate::Delivered if one.action == Event::Trigger => format!("delivered: \"{}\"", one.summary),
        Fate::Delivered => "delivered".into(),
        Fate::Waiting => format!("NOT DELIVERED YET{error}"),
        Fate::Refused => format!("REFUSED{error}"),
    };
    format!("{} {} to {target}, {fate}", stamp(one.done_at.unwrap_or(one.at), zone), one.action.name())
}

pub fn findings(answer: &Findings, zone: &TimeZone) -> String {
    let live = answer.findings.iter().filter(|one| one.state.is_live()).count();
    // What began after the span is not in the answer.
    let is_past = terminal::now().since(answer.end).as_secs() >= 60;
    let opening = match (live, is_past) {
        (0, false) => "Nothing is open".into(),
        (0, true) => "Nothing from this span is still open".into(),
        (_, false) => format!("{} open", count(live, "finding")),
        (_, true) => format!("{} from this span still open", count(live, "finding")),
    };
    let closed = match answer.total - live {
        0 => String::new(),
        closed => format!("; {} closed", text::number(closed as u64)),
    };
    let mut out = sentence(&format!("{opening}{closed}. {}", span(Span::new(answer.start, answer.end), zone)));
    for one in answer.findings.iter().take(50) {
        out += &format!("\n{}", labelled(&one.id, 8, &one.summary));
        out += &labelled("", 8, &format!("{}; since {}; {}", standing(one), stamp(one.start, zone), one.why));
    }
    if answer.total > 50 {
        out += &format!("\n{}; --json lists up to 1,000.\n", and_more(answer.total - 50));
    }
    out
}

pub fn finding_line(finding: &Finding) -> String {
    sentence(&format!("{} is {}: {}", finding.id, finding.state.name(), finding.summary))
}

pub fn finding(FindingAnswer { finding, answers, command }: &FindingAnswer, zone: &TimeZone, now: Time) -> String {
    let mut out = sentence(&format!("{}  {}", finding.id, finding.summary)) + "\n";
    out += &labelled("State", 10, &format!("{}; {}", standing(finding), finding.why));
    out += &labelled("Span", 10, &span(Span::new(finding.start, finding.end), zone));
    let lists = [("Links", &finding.links), ("Switches", &finding.switches), ("Hosts", &finding.hosts)];
    for (label, names) in lists.into_iter().filter(|(_, names)| !names.is_empty()) {
        out += &labelled(label, 10, &some_of(names));
    }
    out.extend(finding.sent.iter().map(|one| labelled("Sent", 10, &sent(one, zone))));
    out += &format!("Command   {}\n\n", text::printable(command));
    out.extend(finding.timeline.iter().map(|step| labelled(&stamp(step.at, zone), 21, &step.what)));
    let latest = answers.latest.as_ref().filter(|latest| Some(*latest) != answers.when_opened.as_ref());
    for (title, one) in [("WHEN IT OPENED", answers.when_opened.as_ref()), ("THE LATEST ANSWER", latest)] {
        if let Some(one) = one.filter(|one| one.explanation.is_some() || one.diagnosis.is_some()) {
            out += &format!("\n==== {title}, {} ====\n{}", stamp(one.at, zone), evidence(one, zone, now));
        }
    }
    out
}

pub fn test_page(answer: &TestPage, zone: &TimeZone) -> String {
    let lines = answer.sent.iter().map(|sent| match &sent.error {
        None => sentence(&format!(
            "{}: delivered. It resolves itself at {}.",
            sent.target,
            super::clock(answer.resolves_at, zone)
        )),
        Some(error) => sentence(&format!("{}: NOT delivered: {error}", sent.target)),
    });
    lines.collect()
}
