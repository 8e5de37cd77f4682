//! PagerDuty's Events API v2, and its V3 webhooks.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use ledger::findings::delivery;
use ledger::findings::{Finding, State};
use ledger::model::text::fit;
use ledger::model::time::Time;
use reqwest::Url;
use ring::{digest, hmac};
use serde::Deserialize;
use serde_json::{Value, json};

use super::request;
use super::routing_keys::RoutingKeys;
use crate::store::{Outcome, Taken};

/// PagerDuty drops larger webhooks itself.
pub const MAX_WEBHOOK: usize = 256 * 1024;
/// It takes about 120 events a minute for each routing key.
const EVENTS_A_MINUTE: usize = 100;
const MAX_KEY: usize = 255;
/// Of the answer in a page's details. A whole event may be 512 KB, and escapes can make text six times longer.
const MAX_ANSWER: usize = 60_000;
const MAX_NAMES: usize = 100;

pub fn dedup_key(key: &str) -> String {
    let key = format!("reconcile/{key}");
    if key.len() <= MAX_KEY {
        return key;
    }
    let digest = hex::encode(digest::digest(&digest::SHA256, key.as_bytes()));
    format!("{}/{digest}", &key[..key.floor_char_boundary(MAX_KEY - 1 - digest.len())])
}

pub struct Page<'a> {
    pub finding: &'a Finding,
    pub answer: String,
    pub command: String,
    pub permalink: &'a str,
    pub runbook: Option<String>,
}

impl Page<'_> {
    /// Less the routing key, which is added as it is sent.
    pub fn event(&self, action: delivery::Event, key: &str) -> Value {
        let (finding, subject) = (self.finding, &self.finding.subject);
        if action != delivery::Event::Trigger {
            return json!({ "event_action": action.name(), "dedup_key": key });
        }
        let links = [(Some(self.permalink), "The finding in Reconcile"), (self.runbook.as_deref(), "Runbook")];
        let named = |sort| finding.paged_for(sort).take(MAX_NAMES).collect::<Vec<_>>();
        let source = subject.link.as_ref().or(subject.site.as_ref()).or(finding.hosts.first());
        json!({
            "event_action": action.name(),
            "dedup_key": key,
            "client": "Reconcile",
            "client_url": self.permalink,
            "links": links.iter().filter_map(|(href, text)| Some(json!({ "href": (*href)?, "text": text }))).collect::<Vec<_>>(),
            "payload": {
                // The id comes back in a webhook's title, where the key may not.
                "summary": format!("{} [{}]", &finding.summary[..finding.summary.floor_char_boundary(1000)], finding.id),
                "source": fit(source.map_or("reconcile", String::as_str), 200),
                "severity": finding.severity.name(),
                "timestamp": finding.start.floor(Duration::from_secs(1)),
                "class": subject.kind.name(),
                "custom_details": {
                    "explain": &self.answer[..self.answer.floor_char_boundary(MAX_ANSWER)],
                    "command": self.command,
                    "links": named("link"),
                    "switches": named("switch"),
                    "hosts": named("host"),
                    "permalink": self.permalink,
                    "runbook": self.runbook,
                },
            },
        })
    }
}

/// Sends events, no faster than PagerDuty takes them.
#[derive(Default)]
pub struct Sender(HashMap<String, VecDeque<Instant>>);

impl Sender {
    /// How long `routing_key` must wait; if not at all, this counts as its call.
    fn wait(&mut self, routing_key: &str, now: Instant) -> Option<Duration> {
        let (calls, minute) = (self.0.entry(routing_key.into()).or_default(), Duration::from_secs(60));
        calls.retain(|&call| now - call < minute);
        let wait = calls.front().filter(|_| calls.len() >= EVENTS_A_MINUTE).map(|&oldest| minute - (now - oldest));
        calls.extend(wait.is_none().then_some(now));
        wait
    }

    pub async fn send(&mut self, url: &Url, taken: &Taken, keys: &RoutingKeys<'_>) -> Outcome {
        let Ok(mut event) = serde_json::from_str::<Value>(&taken.letter.body) else {
            return Outcome::Refused("it cannot be read".into());
        };
        let routing_key = match keys.of(taken) {
            Ok(key) => key,
            Err(outcome) => return outcome,
        };
        if let Some(wait) = self.wait(&routing_key, Instant::now()) {
            return Outcome::Retry(format!("held back, to keep to {EVENTS_A_MINUTE} events a minute"), Some(wait));
        }
        event["routing_key"] = routing_key.clone().into();
        request(url.clone(), Some(&routing_key), |http, url| http.post(url).json(&event)).await
    }
}

/// Whether any of the signatures in an `X-PagerDuty-Signature` header is that of `body`.
pub fn is_signed(secret: &str, header: &str, body: &[u8]) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
    let mut signatures = header.split(',').take(8).filter_map(|one| hex::decode(one.trim().strip_prefix("v1=")?).ok());
    signatures.any(|signature| hmac::verify(&key, body, &signature).is_ok())
}

#[derive(Deserialize)]
pub struct Webhook {
    pub event: Event,
}

#[derive(Deserialize)]
pub struct Event {
    pub id: String,
    event_type: String,
    pub occurred_at: Option<Time>,
    /// Their shapes differ with the type.
    #[serde(default)]
    agent: Value,
    #[serde(default)]
    data: Value,
}

impl Event {
    /// What it makes of a finding, if anything.
    pub fn state(&self) -> Option<State> {
        match self.event_type.as_str() {
            "incident.acknowledged" => Some(State::Acknowledged),
            "incident.unacknowledged" => Some(State::Open),
            "incident.resolved" => Some(State::Resolved),
            _ => None,
        }
    }

    /// For the resolve of an incident whose alerts were moved to another: that one's id, if it is given.
    pub fn merge(&self) -> Option<Option<String>> {
        let reason = &self.data["resolve_reason"];
        let is_a_merge = reason["type"].as_str().or(reason.as_str()) == Some("merge_resolve_reason");
        (is_a_merge && self.event_type == "incident.resolved")
            .then(|| reason["incident"]["id"].as_str().map(|id| fit(id, 64)))
    }

    pub fn by(&self) -> String {
        self.agent["summary"]
            .as_str()
            .map_or("in PagerDuty".into(), |name| format!("in PagerDuty by {}", fit(name, 64)))
    }

    /// Ids are used again after a restore. Format 1 kept no record of what was sent.
    fn is_titled_as_sent(&self, finding: &Finding) -> bool {
        let title = self.data["title"].as_str().unwrap_or_default();
        let is_it = |sent: &delivery::Sent| title.starts_with(&sent.summary[..sent.summary.floor_char_boundary(80)]);
        let mut pages = finding.sent.iter().filter(|sent| sent.action == delivery::Event::Trigger).peekable();
        pages.peek().is_none() || pages.any(is_it)
    }

    /// A key is used again, so news of an earlier incident must not touch the finding that has it now.
    pub fn is_about(&self, finding: &Finding) -> bool {
        let titled = self.data["title"]
            .as_str()
            .and_then(|title| title.trim_end().strip_suffix(']')?.rsplit_once(" ["))
            .map(|(_, id)| id);
        let is_keyed =
            self.data["incident_key"].as_str().filter(|key| !key.is_empty()).map(|key| key == dedup_key(&finding.key));
        let is_later = |paged: Time| self.occurred_at.is_none_or(|at| at >= paged.floor(Duration::from_secs(1)));
        let is_its_own = match titled.filter(|id| id.starts_with("F-")) {
            Some(id) => id == finding.id && is_keyed.unwrap_or_else(|| self.is_titled_as_sent(finding)),
            None => is_keyed == Some(true),
        };
        let has_its_alert = finding.merged_into().map_or(is_its_own, |id| self.data["id"] == id);
        // Clocks differ, so the time decides only where the title cannot: a finding can page twice.
        let has_paged_once = finding.delivered().filter(|sent| sent.target == delivery::Target::PagerDuty).count() <= 1;
        let is_current = (titled == Some(&finding.id) && has_paged_once) || finding.paged_at.is_some_and(is_later);
        finding.is_at_pagerduty() && has_its_alert && is_current
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_key_is_cut_to_fit_and_stays_its_own() {
        let [a, b] = ["a", "b"].map(|end| dedup_key(&format!("gap/{}{end}", "数".repeat(100))));
        assert!(a != b && a.len() <= MAX_KEY);
    }

    #[test]
    fn each_routing_key_gets_a_hundred_calls_in_any_minute() {
        let (mut sender, start) = (Sender::default(), Instant::now());
        let allowed =
            (0..600).filter(|tenth| sender.wait("a", start + Duration::from_millis(tenth * 100)).is_none()).count();
        assert_eq!(
            (allowed, sender.wait("b", start), sender.wait("a", start + Duration::from_secs(60))),
            (100, None, None)
        );
    }

    #[test]
    fn the_signature_is_that_of_rfc_4231_and_any_of_several_will_do() {
        let right = "v1=5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
        assert!(is_signed("Jefe", &format!("v1=00, {right}"), b"what do ya want for nothing?"));
        assert!(!is_signed("Jefe", right, b"what do ya want for nothing!") && !is_signed("Jefe", "v1=", b""));
    }
}
