//! The answers about one link, and about all of them. The API, the alerts and the reports all come here.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::iter::repeat;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::answer::Explanation;
use ledger::model::time::{DAY, HOUR, MINUTE, SLOT, Span, Time};
use ledger::query::detours;
use ledger::query::explain::explain as explain_from;
use ledger::query::figures::{Asked, Options};
use ledger::samples::books::Books;
use ledger::samples::margins::Margins;
use ledger::summary::link_samples::Links;
use ledger::summary::record::Record;
use ledger::summary::summarise::Summariser;
use ledger::topology::{Bundle, LinkKind, Topology};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::link::{Link, PATIENCE, Stored};
use super::samples::reports_for;
use super::uplinks;
use crate::pipeline::{self, Rhythm};
use crate::state::Server;
use crate::store::packing::unpack;
use crate::store::summaries::{ALL_SHARDS, Summary};
use crate::store::{Source, UNASKED};

/// Each link with its answer.
pub type Answers = Vec<(Bundle, Explanation)>;

/// The present, as far as stored records know it. In a large fleet that is up to a minute ago.
pub async fn present(server: &Server) -> Result<Time> {
    let now = terminal::now();
    if Rhythm::of(server).await?.is_cheap() {
        return Ok(now);
    }
    let latest = server.store.summarised(Span::new(now - MINUTE * 3, now)).await?.last().map(|last| last.end);
    Ok(latest.map_or(now, |end| now.min(end + Duration::from_secs(1))))
}

/// The link as `topology`, that of the time `at`, has it, for a question about `span`.
pub fn link(server: &Server, topology: Arc<Topology>, bundle: Bundle, at: Time, span: Span) -> Link {
    let around = Span::new(span.start - DAY, span.end.max(at + Duration::from_nanos(1)));
    Link { changes: server.history.changes(&bundle, &topology, around), topology, bundle, at }
}

/// Runs `work` on a thread that may block.
pub async fn with_records<T: Send + 'static>(
    server: &Arc<Server>,
    link: Link,
    now: Time,
    work: impl FnOnce(&Stored) -> Result<T> + Send + 'static,
) -> Result<T> {
    let server = Arc::clone(server);
    spawn_blocking(move || work(&Stored::new(&server, &link, now)?)).await?
}

/// Adds what only the store knows of an answer.
pub fn qualified(mut answer: Explanation, records: &Stored, span: Span) -> Explanation {
    records.fleet(span).name_peers(&mut answer);
    let from_rollups = answer.is_shared() && span.start < records.oldest_sample();
    Explanation { provisional: answer.provisional || records.is_behind(), from_rollups, ..answer }
}

pub async fn explain(server: &Arc<Server>, link: Link, span: Span, options: Options, now: Time) -> Result<Explanation> {
    let work =
        move |records: &Stored| Ok(qualified(explain_from(records, records.asked(), span, &options)?, records, span));
    with_records(server, link, now, work).await
}

/// With the harm that the traffic which left the link did on its other paths.
pub async fn with_detours(
    server: &Arc<Server>,
    mut answer: Explanation,
    options: &Options,
    now: Time,
) -> Result<Explanation> {
    let span = Span::new(answer.start, answer.end);
    let topology = server.topology_at(span.end);
    let mut others = Vec::new();
    for bundle in answer
        .detour_links()
        .iter()
        .filter_map(|name| topology.wan_bundles().find(|one| one.name == *name))
        .collect::<Vec<_>>()
    {
        let link = link(server, Arc::clone(&topology), bundle, span.end, span);
        others.push(explain(server, link, span, options.clone(), now).await?);
    }
    answer.follow_detours(others.iter());
    Ok(answer)
}

/// Of each link between sites.
pub async fn between_sites(server: &Arc<Server>, span: Span, options: &Options, now: Time) -> Result<Answers> {
    let at = span.end.min(now);
    let topology = server.topology_at(at);
    let mut all = Vec::new();
    for bundle in topology.watched_wan() {
        let link = link(server, Arc::clone(&topology), bundle.clone(), at, span);
        all.push((bundle, explain(server, link, span, options.clone(), now).await?));
    }
    detours::follow_all(all.iter_mut().map(|(_, answer)| answer));
    Ok(all)
}

pub fn in_whole_minutes(span: Span, now: Time) -> Span {
    let start = span.start.floor(MINUTE);
    let end = if span.end >= now { span.end.ceil(MINUTE) } else { span.end.floor(MINUTE) };
    Span::new(start, end.max(start + MINUTE))
}

/// Summarises what a list needs of `span`, if that can be done while it waits.
pub(super) async fn catch_up(server: &Arc<Server>, span: Span, now: Time) -> Result<()> {
    let is_cheap = Rhythm::of(server).await?.is_cheap();
    let deadline = Instant::now() + if is_cheap || span.duration() <= SLOT * 6 { PATIENCE } else { Duration::ZERO };
    pipeline::catch_up_for(server, span, now, deadline).await.map(drop)
}

/// The links that few hosts use, for one span.
struct Listing {
    server: Arc<Server>,
    topology: Arc<Topology>,
    bundles: Vec<Bundle>,
    span: Span,
    options: Options,
    now: Time,
}

impl Listing {
    fn answer(&self, bundle: &Bundle, record: &Record, span: Span) -> Explanation {
        let asked = Asked { topology: &self.topology, bundle, timing: self.server.config.timing, now: self.now };
        asked.brief(record, span, &self.options)
    }

    async fn by_samples(self, sources: &[Source]) -> Result<Answers> {
        let store = &self.server.store;
        let margins = Margins::of(&self.topology, self.server.config.timing);
        let devices: BTreeSet<&str> = self.bundles.iter().flat_map(Bundle::devices).collect();
        let sources: Vec<&Source> = sources.iter().filter(|source| devices.contains(source.name.as_str())).collect();
        let packed =
            store.link_samples(&sources, self.span, margins, self.server.kept(terminal::now()), UNASKED).await?;
        let said = store.said(&self.topology, margins.service_hosts(self.span)).await?;
        let work = move || {
            let mut books = Books::new(&self.topology, self.server.config.timing, self.now);
            packed.enter(&mut books);
            said.divide(&mut books);
            let links = Links::of(&books, self.span);
            let record = |bundle| Summariser::of(&links.samples(bundle, true)).record(self.span);
            self.bundles
                .iter()
                .map(|bundle| (bundle.clone(), self.answer(bundle, &record(bundle), self.span)))
                .collect()
        };
        Ok(spawn_blocking(work).await?)
    }

    /// The records of one shard, merged, by the place of their link.
    fn merged(&self, summaries: &[&Summary], places: &HashMap<String, usize>) -> Result<BTreeMap<usize, Record>> {
        let mut merged: BTreeMap<usize, Record> = BTreeMap::new();
        for summary in summaries {
            for mut record in unpack::<Vec<Record>>(&summary.body)? {
                let Some(&place) = record.ports.iter().flatten().find_map(|port| places.get(port)) else { continue };
                if let Some(whole) = merged.get_mut(&place) {
                    record.face(&whole.ports);
                    whole.merge(record);
                } else {
                    record.face(&self.bundles[place].port_keys());
                    merged.insert(place, record);
                }
            }
        }
        Ok(merged)
    }

    /// Shard by shard, so that few records are in memory at once, and on two cores.
    fn answers(&self, summaries: &[Summary], span: Span) -> Result<Vec<Explanation>> {
        let ports = |(place, bundle): (usize, &Bundle)| bundle.port_keys().into_iter().flatten().zip(repeat(place));
        let places: HashMap<String, usize> = self.bundles.iter().enumerate().flat_map(ports).collect();
        let mut shards: BTreeMap<i16, Vec<&Summary>> = BTreeMap::new();
        summaries.iter().for_each(|summary| shards.entry(summary.shard).or_default().push(summary));
        let half = |first: usize| {
            let mut answers = Vec::new();
            for (&shard, own) in shards.iter().skip(first).step_by(2) {
                let answer = |(place, record): (usize, Record)| {
                    (place, shard, Box::new(self.answer(&self.bundles[place], &record, span)))
                };
                answers.extend(self.merged(own, &places)?.into_iter().map(answer));
            }
            anyhow::Ok(answers)
        };
        let [mut all, others] = std::thread::scope(|scope| {
            let other = scope.spawn(|| half(1));
            anyhow::Ok([half(0)?, other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?])
        })?;
        all.extend(others);
        all.sort_by_key(|&(place, ..)| place);
        let mut all = all.into_iter().peekable();
        let answer = |(place, bundle): (usize, &Bundle)| {
            let mut own: Vec<_> = std::iter::from_fn(|| all.next_if(|one| one.0 == place)).collect();
            if own.len() == 1 {
                return Ok(*own.remove(0).2);
            }
            // It has no records, or its host was moved to another rack.
            let mut theirs: Vec<&Summary> = own.iter().flat_map(|(_, shard, _)| &shards[shard]).copied().collect();
            theirs.sort_by_key(|summary| summary.span.start);
            Ok(self.answer(bundle, &self.merged(&theirs, &places)?.remove(&place).unwrap_or_default(), span))
        };
        self.bundles.iter().enumerate().map(answer).collect()
    }

    /// In whole minutes, with each link's largest owners.
    async fn by_records(self) -> Result<Answers> {
        let span = in_whole_minutes(self.span, self.now);
        catch_up(&self.server, span, self.now).await?;
        let cover = self.server.store.cover(span, HOUR).await?;
        let summaries = self.server.store.link_summaries(&cover, ALL_SHARDS).await?;
        let work = move || {
            let answers = self.answers(&summaries, Span::new(span.start, span.end.min(self.now)))?;
            Ok(self.bundles.into_iter().zip(answers).collect())
        };
        spawn_blocking(work).await?
    }
}

/// Every link's brief answer, in the order of the configuration. Those inside sites are worked out from their samples if
/// that takes no more than `most_reports`, and are otherwise in whole minutes.
pub async fn all(server: &Arc<Server>, span: Span, options: &Options, now: Time, most_reports: f64) -> Result<Answers> {
    let options = Options { brief: true, ..options.clone() };
    let mut between = between_sites(server, span, &options, now).await?.into_iter();
    let sources = server.recent_sources().await?;
    let is_quick = reports_for(server, &sources, span, now) <= most_reports;
    let uplinks = uplinks::all(server, span, &options, now, is_quick).await?;
    let topology = server.topology_at(span.end.min(now));
    let watched: Vec<Bundle> = topology.watched().collect();
    let kinds: Vec<_> = watched.iter().map(|bundle| (topology.kind(bundle), topology.is_shared(bundle))).collect();
    let bundles: Vec<Bundle> = watched.into_iter().filter(|bundle| !topology.is_shared(bundle)).collect();
    let listing = Listing { server: Arc::clone(server), topology, bundles, span, options, now };
    let others = if listing.bundles.is_empty() {
        Vec::new()
    } else if is_quick {
        listing.by_samples(&sources).await?
    } else {
        listing.by_records().await?
    };
    let (mut others, mut uplinks) = (others.into_iter(), uplinks.into_iter());
    let next = |kind| match kind {
        (LinkKind::Wan, _) => between.next(),
        (_, true) => uplinks.next(),
        (_, false) => others.next(),
    };
    Ok(kinds.into_iter().filter_map(next).collect())
}
