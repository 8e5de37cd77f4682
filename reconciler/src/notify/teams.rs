//! Tells a team, at its own webhook and mail addresses, that one of its own holds too much of a link.

use ledger::findings::delivery::{Action, Event, Target};
use ledger::findings::{Finding, State};
use ledger::model::text::printable;
use ledger::model::time::Time;

use super::mail::Mail;
use crate::config::Config;
use crate::config::teams::Contact;
use crate::render;

pub fn contact<'a>(config: &'a Config, team: Option<&str>) -> Option<&'a Contact> {
    config.telling.contacts.get(team?)
}

/// Those of its team. An acknowledgement is not worth a mail.
pub fn targets(config: &Config, finding: &Finding, action: Action) -> Option<Vec<Target>> {
    let contact = contact(config, finding.subject.team.as_deref())?;
    let is_mailed = !contact.mail.is_empty() && action != Action::Acknowledge;
    let all = [contact.webhook.as_ref().map(|_| Target::TeamWebhook), is_mailed.then_some(Target::TeamMail)];
    Some(all.into_iter().flatten().collect())
}

pub fn mail(finding: &Finding, action: Action, permalink: &str, at: Time) -> Mail {
    let summary = printable(&finding.summary);
    let (label, news) = match action.event() {
        Event::Trigger => ("", "Others share this link. Please slow the transfer down, or move it to a quieter time."),
        _ if finding.state == State::Resolved => ("Resolved: ", "Nothing more is needed."),
        _ => ("Withdrawn: ", "This no longer holds, and nothing is needed."),
    };
    let why = finding.timeline.last().filter(|_| !finding.state.is_live());
    let news = why.map_or(news.into(), |last| format!("{news} It was {}.", printable(&last.what)));
    let command = render::command(finding, None);
    Mail {
        id: format!("{}.{}", finding.id, at.nanos()),
        subject: format!("{label}{summary} ({})", finding.id),
        text: format!("{summary}\n\n{news}\n\nThe finding: {permalink}\nWho was on the link: {command}\n"),
        html: None,
        files: Vec::new(),
    }
}
