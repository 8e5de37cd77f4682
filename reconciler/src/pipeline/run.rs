//! Summarises the shards of some minutes that have one configuration, and merges them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Result;
use ledger::model::time::{MINUTE, Span, Time};
use ledger::samples::books::Books;
use ledger::samples::margins::Margins;
use ledger::summary::contacts::{self, Summing};
use ledger::summary::extract::{self, Fleet};
use ledger::summary::link_samples::Links;
use ledger::summary::merge::{Merged, Merging};
use ledger::summary::shards::{SHARDS, Shard, shards};
use ledger::topology::Topology;
use ledger::topology::discovery::FleetNames;
use tokio::task::{JoinSet, spawn_blocking};

use crate::state::{Server, present};
use crate::store::due::{Marks, Redo};
use crate::store::packing::{pack, pack_extract, unpack_extract};
use crate::store::records::{PackedMinute, PackedRecord};
use crate::store::summaries::{Deriving, FLEET, Kind, Summary};
use crate::store::{Packed, Said, Source, UNASKED, roster};

/// The reports that are decoded at once, by each of so many workers. They take some 6 kB each. There is a worker more
/// than two cores can keep busy, since each waits for the database in turn.
const REPORTS: u128 = 2000;
const WORKERS: usize = 3;
/// An extract that was made by other rules is made again before it is merged.
const EXTRACT_FORMAT: u32 = 2;

/// Minutes in a row with one configuration.
pub struct Run {
    server: Arc<Server>,
    topology: Arc<Topology>,
    /// A minute in which the configuration changed has a part in each of two runs.
    parts: Vec<Span>,
    sources: Arc<Vec<Source>>,
    /// Each source that is present, with its place among them.
    places: HashMap<String, usize>,
    hosts: Arc<FleetNames>,
    shards: Vec<Shard>,
    said: Said,
    now: Time,
}

/// What is due, by the minute's start.
pub type Due = BTreeMap<Time, BTreeSet<Redo>>;

/// What the shards of one batch came to.
#[derive(Default)]
struct Summarised {
    summaries: Vec<Summary>,
    /// The minutes and shards whose agents are still awaited.
    awaiting: Marks,
    unreadable: Vec<(String, Time)>,
    displaced: BTreeSet<IpAddr>,
}

/// Shards that are read together, and the parts that are to be made of them.
struct Batch {
    shards: Vec<usize>,
    parts: Vec<Span>,
}

fn hull(parts: &[Span]) -> Span {
    parts.iter().copied().reduce(Span::hull).unwrap_or_default()
}

impl Run {
    pub async fn new(server: &Arc<Server>, sources: &Arc<Vec<Source>>, parts: Vec<Span>, now: Time) -> Result<Self> {
        let span = hull(&parts);
        let topology = server.topology_at(span.start);
        let names: BTreeSet<&str> = present(sources, span).map(|source| source.name.as_str()).collect();
        let is_present = |one: &Source| {
            names.contains(one.name.as_str()) && one.is_host != topology.switches.contains_key(&one.name)
        };
        let places: HashMap<String, usize> = sources
            .iter()
            .enumerate()
            .filter(|(_, one)| is_present(one))
            .map(|(place, one)| (one.name.clone(), place))
            .collect();
        let hosts: BTreeSet<&str> =
            places.keys().map(String::as_str).filter(|name| !topology.switches.contains_key(*name)).collect();
        let margins = Margins::of(&topology, server.config.timing);
        Ok(Self {
            shards: shards(&topology, hosts.iter().copied(), SHARDS),
            said: server.store.said(&topology, margins.service_hosts(span)).await?,
            hosts: FleetNames::of(hosts.into_iter()).into(),
            server: Arc::clone(server),
            sources: Arc::clone(sources),
            topology,
            parts,
            places,
            now,
        })
    }

    fn margins(&self) -> Margins {
        Margins::of(&self.topology, self.server.config.timing)
    }

    /// With the whole fleet's roster, and no sample.
    fn books(&self) -> Books<'_> {
        let mut books = Books::new(&self.topology, self.server.config.timing, self.now);
        books.roster.extend(roster(self.places.values().map(|&place| &self.sources[place])));
        books
    }

    /// It changes with all that an extract of this part depends on, other than its own shard's samples.
    fn version(&self, fleet: &Fleet, part: Span) -> i64 {
        let era = self.server.eras.start(part.start);
        let text = format!("{EXTRACT_FORMAT} {era} {} {:?} {:?}", part.end, self.server.config.timing, fleet.displaced);
        let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
        i64::from_le_bytes(std::array::from_fn(|place| digest.as_ref()[place]))
    }

    /// `needs` says whether a part of the shard with that number is to be made.
    fn batches(&self, needs: impl Fn(Span, u16) -> bool) -> Vec<Batch> {
        let mut batches: Vec<Batch> = Vec::new();
        let mut devices = 0;
        for (place, shard) in self.shards.iter().enumerate() {
            let parts: Vec<Span> = self.parts.iter().copied().filter(|&part| needs(part, shard.number)).collect();
            let read = self.margins().service_hosts(hull(&parts)).duration();
            let windows = read.as_millis().div_ceil(self.server.config.timing.window.as_millis().max(1));
            devices += shard.own.len() as u128;
            match batches.last_mut() {
                _ if parts.is_empty() => {}
                Some(last) if last.parts == parts && devices * windows <= REPORTS => last.shards.push(place),
                _ => {
                    batches.push(Batch { shards: vec![place], parts });
                    devices = shard.own.len() as u128;
                }
            }
        }
        batches
    }

    fn summarise(&self, fleet: &Fleet, batch: &Batch, packed: Packed) -> Result<Summarised> {
        let mut books = Books::new(&self.topology, self.server.config.timing, self.now);
        books.elsewhere = Arc::clone(&self.hosts);
        let mut done = Summarised { unreadable: packed.enter(&mut books), ..Summarised::default() };
        let shards = || batch.shards.iter().map(|&place| &self.shards[place]);
        let versions: BTreeMap<Span, i64> = batch.parts.iter().map(|&part| (part, self.version(fleet, part))).collect();
        let summary = |kind, span: Span, shard: &Shard, body| Summary {
            kind,
            span,
            shard: shard.number.cast_signed(),
            version: versions[&span],
            body,
        };
        for shard in shards() {
            for (extract, &part) in fleet.extracts(&books, shard, &batch.parts).into_iter().zip(&batch.parts) {
                let is_awaiting = extract.notes.attendance.is_awaiting;
                done.awaiting.extend(is_awaiting.then_some((part.start.floor(MINUTE), Redo::Shard(shard.number))));
                done.displaced.extend(&extract.notes.displaced);
                done.summaries.push(summary(Kind::Extract, part, shard, pack_extract(extract)?));
                done.summaries.push(summary(Kind::Owners, part, shard, pack(&extract::owners(&books, shard, part))?));
            }
        }
        self.said.divide(&mut books);
        let most = (contacts::KEPT / self.shards.len().max(1)).max(contacts::FEWEST);
        for shard in shards() {
            for &part in &batch.parts {
                let hosts = shard.own.iter().filter(|name| self.hosts.contains(name));
                let mut own = Summing::of(&books, hosts.map(String::as_str), part, |_| true);
                own.bound(most, &self.topology.prefixes);
                done.summaries.push(summary(Kind::Contacts, part, shard, pack(&own.finish())?));
            }
        }
        let links = Links::of(&books, hull(&batch.parts));
        for shard in shards().filter(|shard| !shard.bundles.is_empty()) {
            for (records, &part) in extract::records(&links, shard, &batch.parts).iter().zip(&batch.parts) {
                done.summaries.push(summary(Kind::Links, part, shard, pack(records)?));
            }
        }
        Ok(done)
    }

    async fn batch(self: Arc<Self>, fleet: Arc<Fleet>, batch: Batch) -> Result<Summarised> {
        let devices: BTreeSet<&str> = batch.shards.iter().flat_map(|&place| self.shards[place].devices()).collect();
        let sources: Vec<&Source> =
            devices.into_iter().filter_map(|name| Some(&self.sources[*self.places.get(name)?])).collect();
        let kept = self.server.kept(self.now);
        let packed =
            self.server.store.link_samples(&sources, hull(&batch.parts), self.margins(), kept, UNASKED).await?;
        spawn_blocking(move || self.summarise(&fleet, &batch, packed)).await?
    }

    /// Stores what is made, and returns what else came of it. The extracts of shards whose worker is down are among that.
    async fn make(self: &Arc<Self>, deriving: &mut Deriving, fleet: &Fleet, batches: Vec<Batch>) -> Result<Summarised> {
        let fleet = Arc::new(fleet.clone());
        let mut batches = batches.into_iter();
        let mut all = Summarised::default();
        let mut workers = JoinSet::new();
        loop {
            for batch in batches.by_ref().take(WORKERS - workers.len()) {
                workers.spawn(Arc::clone(self).batch(Arc::clone(&fleet), batch));
            }
            let Some(done) = workers.join_next().await else { return Ok(all) };
            let done = done??;
            let (stored, held): (Vec<_>, Vec<_>) =
                done.summaries.into_iter().partition(|one| deriving.layout.has_shard(one.shard));
            deriving.put(MINUTE, &stored).await?;
            self.server.store.note_unreadable(&done.unreadable).await?;
            all.summaries.extend(held.into_iter().filter(|one| one.kind == Kind::Extract));
            all.displaced.extend(done.displaced);
            all.awaiting.extend(done.awaiting);
        }
    }

    fn fleet(&self) -> Fleet {
        Fleet::of(&self.books(), self.margins().hosts(hull(&self.parts)), self.shards.len())
    }

    async fn await_agents(&self, deriving: &mut Deriving, awaiting: &Marks) -> Result<()> {
        deriving.mark(awaiting, self.now + self.server.config.timing.grace / 2).await
    }

    /// Makes the shards that are `due` by their numbers, and no other. One whose worker is down is left to the merge.
    pub async fn summarise_some(self: &Arc<Self>, deriving: &mut Deriving, due: &Due) -> Result<()> {
        let mut wanted = BTreeSet::new();
        for &part in &self.parts {
            let number = |redo: &Redo| if let Redo::Shard(shard) = redo { Some(shard.cast_signed()) } else { None };
            let shards = due[&part.start.floor(MINUTE)].iter().filter_map(number);
            let shards: Vec<i16> = shards.filter(|&shard| deriving.layout.has_shard(shard)).collect();
            deriving.clear_shards(part, &shards).await?;
            wanted.extend(shards.into_iter().map(|shard| (part, shard.cast_unsigned())));
        }
        let fleet = self.fleet();
        let done = self.make(deriving, &fleet, self.batches(|part, shard| wanted.contains(&(part, shard)))).await?;
        // An address has turned up that the shards were not told of. With no extract, the merge makes this one and finds it.
        if !done.displaced.is_subset(&fleet.displaced) {
            for (part, shard) in wanted {
                deriving.clear_shards(part, &[shard.cast_signed()]).await?;
            }
        }
        self.await_agents(deriving, &done.awaiting).await
    }

    /// Makes what is `due` of each shard, what is missing, and what was made with other inputs. Returns the extracts that
    /// could not be stored.
    pub async fn summarise_all(self: &Arc<Self>, deriving: &mut Deriving, due: &Due) -> Result<Vec<Summary>> {
        let mut fleet = self.fleet();
        loop {
            let stored = deriving.versions(hull(&self.parts)).await?;
            let mut current = BTreeSet::new();
            for &part in &self.parts {
                let version = self.version(&fleet, part);
                let own = || stored.iter().filter(|(start, ..)| part.start <= *start && *start < part.end);
                if due[&part.start.floor(MINUTE)].contains(&Redo::All) || own().any(|(.., other)| *other != version) {
                    if own().next().is_some() {
                        deriving.clear(MINUTE, part).await?;
                    }
                } else {
                    current.extend(own().map(|(_, shard, _)| (part, shard.cast_unsigned())));
                }
            }
            let needs = |part: Span, shard: u16| {
                !current.contains(&(part, shard)) || due[&part.start.floor(MINUTE)].contains(&Redo::Shard(shard))
            };
            let done = self.make(deriving, &fleet, self.batches(needs)).await?;
            if done.displaced.is_subset(&fleet.displaced) {
                return self.await_agents(deriving, &done.awaiting).await.map(|()| done.summaries);
            }
            fleet.displaced.extend(done.displaced);
        }
    }

    fn merge(
        &self,
        part: Span,
        extracts: Vec<Summary>,
    ) -> Result<(Vec<Summary>, Vec<PackedMinute>, Vec<PackedRecord>)> {
        let mut merging = Merging::new(self.books(), part);
        let retired = self.sources.iter().filter(|one| one.is_host && !self.places.contains_key(&one.name));
        merging.books.retired.extend(roster(retired));
        for extract in extracts {
            merging.add(unpack_extract(&extract.body)?);
        }
        self.said.divide(&mut merging.books);
        let Merged { links, attendance, ports, service_owners } = merging.finish();
        let summary = |kind, span, body| Summary { kind, span, shard: FLEET, version: 0, body };
        let summaries = vec![
            summary(Kind::Attendance, attendance.span, pack(&attendance)?),
            summary(Kind::Ports, part, pack(&ports)?),
            summary(Kind::Owners, part, pack(&service_owners)?),
        ];
        let minutes = links.iter().map(|(minute, _)| PackedMinute::of(minute)).collect::<Result<_>>()?;
        let records = links.into_iter().map(|(_, record)| PackedRecord::of(record, part.start, MINUTE));
        Ok((summaries, minutes, records.collect::<Result<_>>()?))
    }

    /// `unstored` are the extracts that the database does not have.
    pub async fn merge_shards(self: &Arc<Self>, deriving: &mut Deriving, unstored: Vec<Summary>) -> Result<()> {
        let span = hull(&self.parts);
        let (mut summaries, mut minutes, mut records) = (Vec::new(), Vec::new(), Vec::new());
        let mut extracts = deriving.extracts(span).await?;
        extracts.extend(unstored);
        extracts.sort_by_key(|one| one.shard);
        // One at a time, since each holds all the claims that cross between sites.
        for &part in &self.parts {
            let own = extracts.extract_if(.., |one| one.span.start == part.start).collect();
            let run = Arc::clone(self);
            let merged = spawn_blocking(move || run.merge(part, own)).await??;
            summaries.extend(merged.0);
            minutes.extend(merged.1);
            records.extend(merged.2);
        }
        deriving.put(MINUTE, &summaries).await?;
        deriving.replace_minutes(span, &minutes).await?;
        deriving.replace_records(MINUTE, span, &records).await
    }
}
