//! What only one server knows. Each leaves it in the database, so that all give the same `status`.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use ledger::access::certificate::Validity;
use ledger::model::time::Time;
use ledger::topology::discovery::Disagreement;
use serde::{Deserialize, Serialize};
use switch_clients::feed::Feed;

use super::Server;
use super::exporters::lock;
use crate::answers::flows::FlowStatus;
use crate::answers::status::Tally;
use crate::config::Digests;
use crate::store::Member;
use crate::store::packing::unpack_json;

/// Of a switch that is streaming. See `SwitchStatus`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SwitchNotes {
    pub warnings: Vec<String>,
    pub neighbours: Option<usize>,
    pub routes: Option<usize>,
    pub routes_error: Option<String>,
    pub lacks: Vec<String>,
}

impl SwitchNotes {
    fn of(feed: &Feed) -> Option<Self> {
        let received = feed.lock();
        received.health.streaming_since.map(|_| Self {
            warnings: received.health.warnings.iter().cloned().chain(received.ports.warning()).collect(),
            neighbours: Some(received.ports.neighbour_count()),
            routes: received.routes().map(|table| table.len()),
            routes_error: received.health.no_routes.as_ref().map(|failure| failure.cause()),
            lacks: received.health.missing.keys().map(|stream| stream.words().into()).collect(),
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CertificateNotes {
    pub file: String,
    pub validity: Validity,
    /// Why what is now in its files is not in force.
    pub refusal: Option<String>,
}

/// What only the server that leads knows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LeadersNotes {
    pub look_error: Option<String>,
    pub heartbeat_error: Option<String>,
    pub disagreements: Vec<Disagreement>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    pub version: String,
    pub configuration: Digests,
    pub agents: u64,
    pub switches: BTreeMap<String, SwitchNotes>,
    pub flows: Option<FlowStatus>,
    pub services: BTreeMap<String, Tally>,
    pub refused_tunnels: Vec<String>,
    pub certificates: Vec<CertificateNotes>,
    pub reload_error: Option<String>,
    pub webhook_error: Option<String>,
    pub leader: Option<LeadersNotes>,
}

/// Counts the agents that report to this server, by the window.
#[derive(Default)]
pub struct Uploads(Mutex<BTreeMap<Time, u64>>);

impl Uploads {
    pub fn count(&self, window: Duration, now: Time) {
        let mut counts = lock(&self.0);
        *counts.entry(now.floor(window)).or_default() += 1;
        if counts.len() > 2 {
            counts.pop_first();
        }
    }

    fn in_the_last(&self, window: Duration, now: Time) -> u64 {
        lock(&self.0).get(&(now.floor(window) - window)).copied().unwrap_or(0)
    }
}

/// The servers in order of their names, each with its notes.
pub struct AllNotes(pub Vec<(Member, Notes)>);

impl AllNotes {
    pub fn each(&self) -> impl Iterator<Item = &Notes> {
        self.0.iter().map(|(_, notes)| notes)
    }

    pub fn leader(&self) -> LeadersNotes {
        self.each().find_map(|notes| notes.leader.clone()).unwrap_or_default()
    }

    /// What the servers say of one thing. If there are several, each is named.
    pub fn join(&self, said: impl Fn(&Notes) -> Option<&String>) -> Option<String> {
        let told = |(member, notes): &(Member, Notes)| Some(self.said_by(member, said(notes)?));
        self.0.iter().filter_map(told).reduce(|all, more| format!("{all}; {more}"))
    }

    pub fn said_by(&self, member: &Member, text: &str) -> String {
        if self.0.len() > 1 { format!("on {}, {text}", member.name) } else { text.into() }
    }

    /// Each file once. If servers differ on it, the one that is in trouble or ends first.
    pub fn certificates(&self) -> Vec<(&Member, &CertificateNotes)> {
        let each = self.0.iter().flat_map(|(member, notes)| notes.certificates.iter().map(move |one| (member, one)));
        let mut all: Vec<_> = each.collect();
        all.sort_by_key(|(_, one)| (&one.file, one.validity.until, one.refusal.is_none()));
        all.dedup_by_key(|(_, one)| &one.file);
        all
    }
}

impl Server {
    pub fn notes(&self, now: Time) -> Notes {
        let is_leading = self.is_leading();
        let feeds = self.feeds.borrow().clone();
        let certificate = |(file, validity): (std::path::PathBuf, Validity)| CertificateNotes {
            refusal: self.certificate_refusal(&file),
            file: file.display().to_string(),
            validity,
        };
        let mut services: BTreeMap<String, Tally> =
            self.services.lock().iter().map(|(name, kept)| (name.clone(), kept.tally.clone())).collect();
        services.values_mut().filter(|_| !is_leading).for_each(|tally| tally.scrape_errors.clear());
        Notes {
            version: env!("CARGO_PKG_VERSION").into(),
            configuration: self.config.digests.clone(),
            agents: self.uploads.in_the_last(self.config.timing.window, now),
            switches: feeds.into_iter().filter_map(|(name, feed)| Some((name, SwitchNotes::of(&feed)?))).collect(),
            flows: self.flow_address.map(|address| self.exporters.status(address, now)),
            services,
            refused_tunnels: self.tunnels.refusals(),
            certificates: self.certificates().into_iter().map(certificate).collect(),
            reload_error: self.reload_error.borrow().clone(),
            webhook_error: self.webhook_error.borrow().clone(),
            leader: is_leading.then(|| LeadersNotes {
                look_error: self.latest.borrow().error.clone(),
                heartbeat_error: self.heartbeat_error.borrow().clone(),
                disagreements: self.disagreements.borrow().iter().take(1000).cloned().collect(),
            }),
        }
    }

    /// This server's as they are now, and the others' as they were a second or two ago.
    pub async fn all_notes(&self) -> Result<AllNotes> {
        let id = self.store.server_id;
        let mut members = self.store.members().await?;
        if members.iter().all(|member| member.id != id) {
            let (name, started) = (self.name.clone(), self.started);
            members.push(Member { id, name, started, silent_for: Duration::ZERO, dealt_at: None, clock: None });
        }
        let stored: BTreeMap<_, _> = self.store.notes().await?.into_iter().collect();
        let with_notes = |member: Member| {
            let of_another = || stored.get(&member.id).and_then(|body| unpack_json(body).ok()).unwrap_or_default();
            let notes = if member.id == id { self.notes(terminal::now()) } else { of_another() };
            (member, notes)
        };
        Ok(AllNotes(members.into_iter().map(with_notes).collect()))
    }
}
