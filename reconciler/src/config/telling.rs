//! Whom to tell, of what, and when: the policy, PagerDuty, the webhook, the heartbeat and the report.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use jiff::civil;
use jiff::tz::TimeZone;
use ledger::findings::policy::{Policy, Settings};
use ledger::findings::shares::Sort;
use ledger::findings::{FindingKind, Severity};
use ledger::usage::cost::Money;
use lettre::message::Mailbox;
use reqwest::Url;

use super::Config;
use super::names::{Once, label, one_of, well_formed};
use super::reader::{At, Table};
use super::server::between;
use super::teams::Contact;

const EVENTS: [&str; 2] = ["https://events.pagerduty.com/v2/enqueue", "https://events.eu.pagerduty.com/v2/enqueue"];

/// One that may hold a secret.
pub enum Address {
    Given(Url),
    InFile(PathBuf),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Security {
    StartTls,
    Tls,
    Off,
}

pub struct Smtp {
    pub host: String,
    pub port: u16,
    pub security: Security,
    pub ca_file: Option<PathBuf>,
    /// The username, and the password's file.
    pub login: Option<(String, PathBuf)>,
    pub from: Mailbox,
    pub to: Vec<Mailbox>,
}

pub struct Telling {
    /// Without a slash at the end.
    pub public_url: String,
    pub policy: Policy,
    pub events_url: Url,
    pub webhook_secret_file: Option<PathBuf>,
    pub webhook: Option<Address>,
    pub heartbeat: Option<(Address, Duration)>,
    pub report_at: civil::Time,
    pub zone: TimeZone,
    pub smtp: Option<Smtp>,
    /// Of the teams that have any.
    pub contacts: BTreeMap<String, Contact>,
    /// By the link's name.
    pub monthly_costs: BTreeMap<String, Money>,
    pub currency: Option<String>,
    /// In place of the nightly report's readers.
    monthly_to: Option<Vec<Mailbox>>,
}

impl Telling {
    /// Who is mailed the monthly report.
    pub fn monthly_to(&self) -> impl Iterator<Item = &Mailbox> {
        self.smtp.iter().flat_map(|smtp| self.monthly_to.as_ref().unwrap_or(&smtp.to))
    }
}

impl Default for Telling {
    fn default() -> Self {
        Self {
            public_url: String::new(),
            policy: Policy::default(),
            events_url: Url::parse(EVENTS[0]).expect("it is a URL"),
            webhook_secret_file: None,
            webhook: None,
            heartbeat: None,
            report_at: civil::time(6, 0, 0, 0),
            zone: TimeZone::system(),
            smtp: None,
            contacts: BTreeMap::new(),
            monthly_costs: BTreeMap::new(),
            currency: None,
            monthly_to: None,
        }
    }
}

/// The text is never repeated in the message.
pub fn url(text: &str) -> Result<Url, String> {
    let url =
        Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && text.len() <= 2000);
    url.ok_or_else(|| "write an address that starts with https://".into())
}

fn outward(table: &mut Table, key: &'static str) -> Option<Url> {
    let At { value, line } = table.text(key, url)?;
    let host = value.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if value.scheme() == "http"
        && host != "localhost"
        && !host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
    {
        table.file.warn(line, format!("{key}: without https, keys and findings cross the network in the clear"));
    }
    Some(value)
}

/// A secret in place of its file's name would be stored and shown with every failure to read it.
fn secret_file(table: &mut Table, key: &'static str, is_the_secret: fn(&str) -> bool) -> Option<PathBuf> {
    let path = table.path(key)?;
    if !path.exists() && is_the_secret(&path.to_string_lossy()) {
        table.file.refuse(table.line, format!("{key}: put the secret in a file, and give that file's name here"));
    }
    Some(path)
}

fn ends_in_a_routing_key(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| name.len() == 32 && name.chars().all(|c| c.is_ascii_alphanumeric()))
}

fn address(table: &mut Table) -> Option<Address> {
    if table.has("url") == table.has("url_file") {
        table.file.refuse(table.line, "give either url, or url_file for an address that is a secret");
    }
    address_under(table, "url", "url_file")
}

pub(super) fn address_under(table: &mut Table, key: &'static str, file_key: &'static str) -> Option<Address> {
    let given = outward(table, key);
    let file = secret_file(table, file_key, |path| path.contains("://"));
    given.map(Address::Given).or(file.map(Address::InFile))
}

pub(super) fn mailbox(text: &str) -> Result<Mailbox, String> {
    text.trim().parse().map_err(|_| format!("\"{text}\" is not one mail address"))
}

fn limit(text: &str) -> Result<f64, String> {
    Some(share(text)?).filter(|share| *share > 0.0).ok_or_else(|| "with 0%, any traffic would be a finding".into())
}

fn share(text: &str) -> Result<f64, String> {
    let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    percent
        .filter(|percent| (0.0..=100.0).contains(percent))
        .map(|percent| percent / 100.0)
        .ok_or_else(|| format!("\"{text}\" is not a share; write it like 5%"))
}

fn severity(text: &str) -> Result<Severity, String> {
    serde_json::from_value(text.trim().to_lowercase().into())
        .map_err(|_| format!("\"{text}\" is none of critical, warning and info, which never pages"))
}

/// Adds what `table` sets to `settings`.
fn settings(table: &mut Table, settings: &mut Settings) {
    settings.after = between(table, "after", "1s", "24h").or(settings.after);
    settings.clear_after = between(table, "clear_after", "1s", "24h").or(settings.clear_after);
    let key_file = secret_file(table, "routing_key_file", ends_in_a_routing_key);
    if let Some(Err(why)) = key_file
        .as_deref()
        .filter(|path| !ends_in_a_routing_key(&path.to_string_lossy()))
        .map(super::secrets::routing_key)
    {
        table.file.warn(table.line, format!("routing_key_file: {why}; pages wait until that is put right"));
    }
    settings.route = key_file.map(|path| path.to_string_lossy().into()).or(settings.route.take());
    settings.runbook = table.text("runbook", url).map(|at| at.value.into()).or(settings.runbook.take());
}

fn read_policies(top: &mut Table, config: &mut Config) {
    let links = config.topology.links().iter().flat_map(|link| [Some(&link.name), link.bundle.as_ref()]).flatten();
    let uplinks = config.topology.fabric_bundles().map(|bundle| bundle.name);
    let (links, mut scopes): (Vec<String>, _) = (links.cloned().chain(uplinks).collect(), Once::default());
    let teams = Vec::from_iter(BTreeSet::from_iter(config.teams.values().cloned()));
    for mut table in top.sections("policy") {
        let (policy, mut mistaken) = (&mut config.telling.policy, Settings::default());
        let link =
            table.text("link", |text| one_of("link", &links, text)).map(|at| config.topology.fails_as(&at.value));
        // A share holds for a team's users, so with a name that no user has it would silently hold for nobody.
        let has_shares = Sort::KEYS.iter().any(|(_, key)| table.has(key));
        let team = table.text("team", |text| if has_shares { one_of("team", &teams, text) } else { well_formed(text) });
        let (scope, own) = match (link, team) {
            (Some(link), None) => (format!("link {link}"), policy.links.entry(link).or_default()),
            (None, Some(team)) => (format!("team {}", team.value), policy.teams.entry(team.value).or_default()),
            (None, None) if !table.has("link") && !table.has("team") => ("everything".into(), &mut policy.all),
            (link, team) => {
                link.zip(team)
                    .inspect(|_| table.file.refuse(table.line, "a policy is for a link or for a team, and not both"));
                (table.line.to_string(), &mut mistaken)
            }
        };
        scopes.add(table.file, "the policy for", &At { value: scope, line: table.line });
        settings(&mut table, own);
        own.gap_share = table.text("gap_share", share).map(|at| at.value);
        own.severities = FindingKind::NAMES
            .into_iter()
            .filter_map(|(kind, name)| Some((kind, table.text(name, severity)?.value)))
            .collect();
        own.program_cause = table.text("program_cause", severity).map(|at| at.value);
        own.shares =
            Sort::KEYS.into_iter().filter_map(|(sort, key)| Some((sort, table.text(key, limit)?.value))).collect();
        own.share_after = between(&mut table, "share_after", "1s", "24h");
    }
}

fn smtp(mut table: Table) -> Option<Smtp> {
    for (key, example) in
        [("server", "\"mail.example:587\""), ("from", "\"reconcile@example.com\""), ("to", "[\"noc@example.com\"]")]
    {
        table.require(key, example);
    }
    let server = table.text("server", |text| {
        let parts = text
            .trim()
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host.trim_matches(['[', ']']).to_owned(), port.parse::<u16>().ok()?)));
        parts
            .filter(|(host, _)| !host.is_empty() && !host.contains(['/', '@']))
            .ok_or("write HOST:PORT, such as mail.example:587".into())
    });
    let security = table.text("tls", |text| match text.trim().to_lowercase().as_str() {
        "starttls" => Ok(Security::StartTls),
        "tls" => Ok(Security::Tls),
        "off" => Ok(Security::Off),
        _ => Err(format!("\"{text}\" is none of starttls, tls and off")),
    });
    if table.has("username") || table.has("password_file") {
        table.require("username", "\"reconcile\"");
        table.require("password_file", "\"/etc/reconcile/smtp.password\"");
    }
    let login = table.text("username", label).map(|at| at.value).zip(table.path("password_file"));
    if let Some(off) = security.as_ref().filter(|at| at.value == Security::Off && login.is_some()) {
        table.file.refuse(off.line, "tls is off, so the password would cross the network in the clear");
    }
    let (from, to, ca_file) = (table.text("from", mailbox), table.list("to", mailbox)?, table.path("ca_file"));
    if to.value.is_empty() {
        table.file.refuse(to.line, "to: name at least one address");
    }
    let ((host, port), to) = (server?.value, to.value.into_iter().flatten().map(|at| at.value).collect());
    let security = security.map_or(if port == 465 { Security::Tls } else { Security::StartTls }, |at| at.value);
    Some(Smtp { host, port, security, ca_file, login, from: from?.value, to })
}

pub fn read(top: &mut Table, config: &mut Config) {
    let telling = &mut config.telling;
    telling.public_url =
        top.text("public_url", url).map(|at| at.value.as_str().trim_end_matches('/').into()).unwrap_or_default();
    if let Some(mut table) = top.section("pagerduty") {
        let region = table.text("region", |text| {
            let place = ["us", "eu"].iter().position(|region| text.trim().eq_ignore_ascii_case(region));
            place.ok_or_else(|| format!("\"{text}\" is neither \"us\" nor \"eu\"")).and_then(|place| url(EVENTS[place]))
        });
        region
            .iter()
            .filter(|_| table.has("events_url"))
            .for_each(|at| table.file.refuse(at.line, "give either region or events_url"));
        telling.events_url =
            outward(&mut table, "events_url").or(region.map(|at| at.value)).unwrap_or(telling.events_url.clone());
        telling.webhook_secret_file = table.path("webhook_secret_file");
        settings(&mut table, &mut telling.policy.all);
    }
    telling.webhook = top.section("webhook").and_then(|mut table| address(&mut table));
    telling.heartbeat = top.section("heartbeat").and_then(|mut table| {
        let every = between(&mut table, "every", "1s", "1h").unwrap_or(Duration::from_secs(60));
        Some((address(&mut table)?, every))
    });
    if let Some(mut table) = top.section("report") {
        let at = table.text("at", |text| {
            let time =
                ["%H:%M", "%H:%M:%S"].into_iter().find_map(|format| civil::Time::strptime(format, text.trim()).ok());
            time.ok_or_else(|| format!("\"{text}\" is not a time of day; write it like 06:00"))
        });
        let zone = table.text("zone", |text| {
            TimeZone::get(text.trim())
                .map_err(|_| format!("\"{text}\" is not a zone; write it like America/Chicago or UTC"))
        });
        telling.currency = table.text("currency", label).map(|at| at.value);
        let readers = table.list("monthly_to", mailbox);
        telling.monthly_to = readers.map(|all| all.value.into_iter().flatten().map(|at| at.value).collect());
        (telling.report_at, telling.zone) =
            (at.map_or(telling.report_at, |at| at.value), zone.map_or(telling.zone.clone(), |at| at.value));
    }
    telling.smtp = top.section("smtp").and_then(smtp);
    read_policies(top, config);
}
