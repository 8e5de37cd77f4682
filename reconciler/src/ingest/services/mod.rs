//! Takes in what services say that they moved: by OTLP, by scraping, or as JSON rows.

pub mod otlp;
mod prometheus;
pub mod rows;
mod scrape;

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use ledger::access::local::Account;
use ledger::attribute::services::{Batch, LONGEST, Labels, Point};
use ledger::model::time::SLOT;
use ledger::model::time::Time;
pub use scrape::keep_scraping;
use terminal::now;

use crate::answers::status::Tally;
use crate::config::services::ServiceSource;
use crate::state::Server;
use crate::state::peer::server_user;

pub const MAX_BYTES: usize = 16 << 20;
/// A service's different users, jobs and datasets in an hour. Figures for more lose those names, and keep their bytes.
const MAX_NAMES: usize = 5000;
const FUTURE: Duration = Duration::from_mins(10);

/// Who is writing.
#[derive(Clone, Copy)]
pub enum Writer<'a> {
    /// By its token.
    Service(&'a ServiceSource),
    /// A user of this machine, where no login is needed.
    Local(&'a Account),
}

impl<'a> Writer<'a> {
    /// From the header `Authorization`, or else the local user.
    pub fn of(
        services: &'a [ServiceSource],
        authorization: Option<&str>,
        local: Option<&'a Account>,
    ) -> Result<Self, String> {
        let Some(shown) = authorization else {
            let account = local.ok_or("send the service's token, as Authorization: Bearer TOKEN")?;
            if account.is_operator(server_user()) || services.iter().any(|service| service.uid == Some(account.uid)) {
                return Ok(Self::Local(account));
            }
            return Err(format!(
                "{} may not send a service's figures; give its [[service]] uid = {}, or a token_file and send that \
                 token as Authorization: Bearer TOKEN",
                account.label(),
                account.uid
            ));
        };
        // Digests are compared, so that the time taken says nothing of the token.
        let digest = |token: &str| ring::digest::digest(&ring::digest::SHA256, token.trim().as_bytes());
        let shown = digest(shown.split_once(' ').map_or(shown, |(_, token)| token));
        let fits = |service: &&ServiceSource| {
            service
                .token_file
                .as_deref()
                .and_then(|file| crate::config::secrets::secret(file).ok())
                .is_some_and(|own| digest(&own).as_ref() == shown.as_ref())
        };
        ledger::only(services.iter().filter(fits))
            .map(Self::Service)
            .ok_or_else(|| "that is not the token of one service".into())
    }

    pub fn may_write(self, service: &ServiceSource) -> bool {
        match self {
            Self::Service(own) => own.name == service.name,
            Self::Local(account) => service.token_file.is_none() && account.may_write_for(service.uid, server_user()),
        }
    }

    /// Why a writer may not.
    pub fn refusal(service: &ServiceSource) -> String {
        let needed = match (&service.token_file, service.uid) {
            (Some(_), _) => "its own token".into(),
            (None, Some(uid)) => format!("to come from uid {uid}, or a token_file in its [[service]]"),
            (None, None) => "a uid or a token_file in its [[service]]".into(),
        };
        format!("the figures of {} need {needed}", service.name)
    }
}

/// FNV-1a, since a series must keep its number from one release to the next.
pub fn series<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let bytes = parts.into_iter().flat_map(|part| part.iter().chain(&[0xff]));
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// A batch, and where each of its labels is in it.
type Open = (Batch, HashMap<Labels, usize>);

/// The points of one request, on their way to the database.
pub struct Intake<'a> {
    server: &'a Server,
    now: Time,
    batches: BTreeMap<(&'a str, Time), Open>,
    tallies: BTreeMap<&'a str, Tally>,
}

impl<'a> Intake<'a> {
    pub fn new(server: &'a Server) -> Self {
        Self { server, now: now(), batches: BTreeMap::new(), tallies: BTreeMap::new() }
    }

    pub fn unmapped(&mut self, service: &'a str, points: usize) {
        self.tallies.entry(service).or_default().unmapped += points as u64;
    }

    pub fn refuse(&mut self, service: &'a str, why: String) {
        let tally = self.tallies.entry(service).or_default();
        (tally.refused, tally.last_refusal) = (tally.refused + 1, Some(why));
    }

    /// How many were refused, and why one of them was.
    pub fn refusals(&self) -> Option<(u64, String)> {
        Some((
            self.tallies.values().map(|own| own.refused).sum(),
            self.tallies.values().find_map(|own| own.last_refusal.clone())?,
        ))
    }

    pub fn add(&mut self, service: &'a str, labels: Labels, point: Point) -> Result<(), String> {
        let (config, span) = (&self.server.config, point.span);
        if span.end < self.now - config.retention || span.end > self.now + FUTURE {
            return Err(format!("its time, {}, is older than the retention or in the future", span.end));
        } else if !point.cumulative && (span.is_empty() || span.duration() > LONGEST) {
            return Err("it must end after it starts, and within an hour".into());
        } else if let Some(site) = labels.peer_site.as_ref().filter(|site| !config.sites.contains(site)) {
            return Err(format!("there is no site \"{site}\""));
        }
        wire::check_name(&labels.host).map_err(|why| format!("its host: {why}"))?;
        let is_nameless = [&labels.user, &labels.job, &labels.dataset].iter().all(|name| name.is_none());
        let (batch, places) = self.batches.entry((service, span.end.floor(SLOT))).or_default();
        let labels = *places.entry(labels).or_insert_with_key(|labels| {
            batch.labels.push(labels.clone());
            batch.labels.len() - 1
        });
        batch.points.push(Point { labels, ..point });
        let tally = self.tallies.entry(service).or_default();
        tally.accepted += 1;
        tally.nameless += u64::from(is_nameless);
        Ok(())
    }

    fn fold(&mut self) {
        let (mut all, hour) = (self.server.services.lock(), self.now.floor(Duration::from_hours(1)));
        for (&(service, _), (batch, _)) in &mut self.batches {
            let kept = all.entry(service.into()).or_default();
            if std::mem::replace(&mut kept.hour, hour) != hour {
                kept.names.clear();
            }
            let (mut distinct, mut labels) = (HashMap::new(), Vec::new());
            let mut fold = |own: Labels| {
                let name = BuildHasherDefault::<DefaultHasher>::default().hash_one([&own.user, &own.job, &own.dataset]);
                let is_kept = kept.names.contains(&name) || (kept.names.len() < MAX_NAMES && kept.names.insert(name));
                let own = if is_kept { own } else { Labels { user: None, job: None, dataset: None, ..own } };
                let place = *distinct.entry(own.clone()).or_insert(labels.len());
                labels.extend((place == labels.len()).then_some(own));
                (place, is_kept)
            };
            let fates: Vec<(usize, bool)> = std::mem::take(&mut batch.labels).into_iter().map(&mut fold).collect();
            self.tallies.entry(service).or_default().folded +=
                batch.points.iter().filter(|point| !fates[point.labels].1).count() as u64;
            batch.points.iter_mut().for_each(|point| point.labels = fates[point.labels].0);
            batch.labels = labels;
        }
    }

    pub async fn store(mut self) -> anyhow::Result<()> {
        self.fold();
        let batches: Vec<(String, Batch)> =
            self.batches.into_iter().map(|((service, _), (batch, _))| (service.into(), batch)).collect();
        if !batches.is_empty() {
            self.server.store.add_services(&batches, self.now).await?;
        }
        let mut all = self.server.services.lock();
        for (service, new) in self.tallies {
            let tally = &mut all.entry(service.into()).or_default().tally;
            tally.accepted += new.accepted;
            tally.unmapped += new.unmapped;
            tally.refused += new.refused;
            tally.folded += new.folded;
            tally.nameless += new.nameless;
            tally.last_heard = (new.accepted > 0).then_some(self.now).or(tally.last_heard);
            tally.last_refusal = new.last_refusal.or(tally.last_refusal.take());
        }
        Ok(())
    }
}
