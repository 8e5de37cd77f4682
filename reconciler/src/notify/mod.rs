//! Tells people: PagerDuty, a plain webhook, mail, and a dead-man's switch.
//!
//! Addresses can hold secrets as keys do, so neither is ever put in an error.

pub mod mail;
pub mod pagerduty;
pub mod routing_keys;
pub mod teams;

use std::error::Error;
use std::time::Duration;

use ledger::findings::delivery::{Action, Event, Target};
use ledger::findings::{Evidence, Finding, FindingKind, number};
use ledger::model::text::{fit, hide};
use ledger::model::time::Time;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde_json::{Value, json};

use crate::config::Config;
use crate::config::secrets::secret;
use crate::config::telling::Address;
use crate::render;
use crate::store::{Letter, Outcome};

pub const PAGERDUTY: &str = "pagerduty";
pub const WEBHOOK: &str = "webhook";
pub const MAIL: &str = "mail";
/// A letter to one of these has its team's name as its route.
pub const TEAM_WEBHOOK: &str = "team_webhook";
pub const TEAM_MAIL: &str = "team_mail";
/// Those that a finding's events go to, by their names in the outbox.
pub const TARGETS: [(Target, &str); 4] = [
    (Target::PagerDuty, PAGERDUTY),
    (Target::Webhook, WEBHOOK),
    (Target::TeamWebhook, TEAM_WEBHOOK),
    (Target::TeamMail, TEAM_MAIL),
];
const PATIENCE: Duration = Duration::from_secs(15);
/// Of a refusal's body, which is enough to have whole any secret that begins in what is kept of it.
const MAX_REFUSAL: usize = 16 << 10;

impl Address {
    pub fn url(&self) -> Result<Url, String> {
        match self {
            Self::Given(url) => Ok(url.clone()),
            Self::InFile(path) => {
                crate::config::telling::url(&secret(path)?).map_err(|cause| format!("in {}, {cause}", path.display()))
            }
        }
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&cause| cause.source()).last().map(ToString::to_string).unwrap_or_default()
}

/// Each part of an address that can be a secret, as it is written and as the far end reads it. The longest first.
fn secrets_in(url: &Url) -> Vec<String> {
    let wholes = [Some(url.path().trim_matches('/')), url.query(), Some(url.username()), url.password()];
    let segments = url.path().split('/').chain(url.query().unwrap_or_default().split(['&', '=']));
    let values = url.query_pairs().map(|(_, value)| value.into_owned());
    // A shorter piece is more likely a plain word, which the answer needs.
    let pieces = segments.map(String::from).chain(values).filter(|piece| piece.len() >= 8);
    let mut all: Vec<String> = wholes.into_iter().flatten().map(String::from).chain(pieces).collect();
    all.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    all
}

/// Makes one request. Only 408, 429, 5xx and a failure of the network are worth another; and with a `routing_key`,
/// a redirect or a web page, which come from a proxy and not from PagerDuty.
pub async fn request(
    url: Url,
    routing_key: Option<&str>,
    build: impl FnOnce(&Client, Url) -> RequestBuilder,
) -> Outcome {
    let mut client = Client::builder().timeout(PATIENCE).redirect(reqwest::redirect::Policy::none());
    if url.scheme() == "http" {
        client = client.no_proxy().tls_certs_only([]);
    }
    let secrets = secrets_in(&url);
    let mut response = match async { build(&client.build()?, url).send().await }.await {
        Ok(response) => response,
        Err(error) => {
            return Outcome::Retry(format!("no answer ({})", fit(&root_cause(&error.without_url()), 200)), None);
        }
    };
    let (status, wait) =
        (response.status(), response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok()));
    let is_a_page =
        response.headers().get("content-type").is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    if routing_key.is_some() && (status.is_redirection() || (status == StatusCode::OK && is_a_page)) {
        return Outcome::Retry(format!("it answered {status}, as a proxy would and PagerDuty does not"), None);
    } else if status.is_success() {
        return Outcome::Delivered;
    }
    let mut body = Vec::new();
    while body.len() < MAX_REFUSAL
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk);
    }
    let said = hide(&String::from_utf8_lossy(&body), routing_key.unwrap_or_default());
    let said = secrets.iter().fold(said, |said, secret| hide(&said, secret));
    let why = format!("it answered {status}: {}", fit(said.trim(), 300));
    if status.is_server_error() || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT) {
        Outcome::Retry(why, wait.map(Duration::from_secs))
    } else {
        Outcome::Refused(why)
    }
}

/// Slack reads `text`, in which these three would make links and mentions.
fn for_webhook(finding: &Finding, action: Action, permalink: &str) -> Value {
    let state = match action.event() {
        Event::Trigger => finding.severity.name(),
        Event::Resolve if finding.state.is_live() => "accepted",
        _ => finding.state.name(),
    };
    let text = format!("[{}] {} ({}) {permalink}", state.to_uppercase(), finding.summary, finding.id);
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({ "text": text, "mrkdwn": false, "event": action.event(), "url": permalink, "finding": finding })
}

/// Those that a finding's events may go to. One that is for a team goes where the others do only if that has no address.
pub fn targets(config: &Config, finding: &Finding, action: Action) -> Vec<Target> {
    let of_team = teams::targets(config, finding, action).filter(|_| finding.subject.kind == FindingKind::OverShare);
    let webhook = config.telling.webhook.as_ref().map(|_| Target::Webhook);
    of_team.unwrap_or_else(|| [Target::PagerDuty].into_iter().chain(webhook).collect())
}

/// What is to be sent to `target` of one step in a finding's life.
pub fn letter(
    config: &Config,
    finding: &Finding,
    action: Action,
    target: Target,
    evidence: Option<&Evidence>,
    at: Time,
) -> Letter {
    let telling = &config.telling;
    let rules = telling.policy.rules(finding.subject.link.as_deref(), finding.subject.team.as_deref());
    let permalink = format!("{}/findings/{}", telling.public_url, finding.id);
    let key = pagerduty::dedup_key(&finding.key);
    let body = match target {
        Target::Webhook | Target::TeamWebhook => for_webhook(finding, action, &permalink),
        Target::TeamMail => json!(teams::mail(finding, action, &permalink, at)),
        Target::PagerDuty => {
            let page = pagerduty::Page {
                finding,
                answer: evidence.map(|evidence| render::evidence(evidence, &telling.zone, at)).unwrap_or_default(),
                command: render::command(finding, evidence),
                permalink: &permalink,
                runbook: rules.runbook,
            };
            page.event(action.event(), &key)
        }
    };
    Letter {
        target: TARGETS[target as usize].1,
        key,
        action: if action == Action::Update { "update" } else { action.event().name() }.into(),
        finding: number(&finding.id),
        route: match target {
            Target::PagerDuty => rules.route,
            Target::Webhook => None,
            Target::TeamWebhook | Target::TeamMail => finding.subject.team.clone(),
        },
        body: body.to_string(),
        at,
    }
}

pub async fn send_to_webhook(address: Option<&Address>, letter: &Letter) -> Outcome {
    match address.map(Address::url) {
        None => Outcome::Refused("its webhook is no longer in the configuration".into()),
        Some(Err(why)) => Outcome::Retry(why, None),
        Some(Ok(url)) => {
            request(url, None, |http, url| {
                http.post(url).header("content-type", "application/json").body(letter.body.clone())
            })
            .await
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_mention_a_slack_channel() {
        let finding = Finding { summary: "62% <!channel> & <http://x|y>".into(), ..Finding::default() };
        let text = for_webhook(&finding, Action::Trigger, "")["text"].to_string();
        assert!(text.contains("&lt;!channel&gt; &amp;") && !text.contains('<'));
    }
}
