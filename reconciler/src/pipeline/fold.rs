//! Folds records into a longer step: five minutes, an hour or a day.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use ledger::answer::Verdict;
use ledger::attribute::grouping::Teams;
use ledger::model::time::{DAY, HOUR, MINUTE, SLOT, Span, Time};
use ledger::query::figures::Asked;
use ledger::samples::books::Books;
use ledger::summary::attendance::Attendance;
use ledger::summary::contacts::{self, Summing};
use ledger::summary::owners::Keep;
use ledger::summary::presence::Gathering;
use ledger::summary::record::{ByLink, Record};
use ledger::summary::shards::SHARDS;
use ledger::summary::tally::Tally;
use ledger::topology::{Bundle, Topology};
use ledger::usage::names::By;
use ledger::usage::rates::{Part, Rates};
use tokio::task::spawn_blocking;

use super::published::published;
use crate::state::Server;
use crate::store::due::Cover;
use crate::store::packing::{pack, unpack};
use crate::store::records::PackedRecord;
use crate::store::roster;
use crate::store::summaries::{ALL_SHARDS, Deriving, FLEET, Kind, Summary};

/// The shards whose records are read at once.
const AT_ONCE: u16 = 64;

/// Each link's name and verdict.
type Verdicts = Vec<(String, Verdict)>;

struct Folding {
    server: Arc<Server>,
    span: Span,
    topology: Arc<Topology>,
    /// The links that are watched, by each of their ports.
    links: BTreeMap<String, Arc<Bundle>>,
    now: Time,
}

impl Folding {
    fn new(server: Arc<Server>, span: Span) -> Self {
        let now = terminal::now();
        let topology = server.topology_at(span.end.min(now));
        let wanted: Vec<Bundle> =
            if span.duration() == SLOT { topology.watched().collect() } else { topology.watched_shared() };
        let by_port =
            |bundle: Arc<Bundle>| bundle.port_keys().into_iter().flatten().map(move |port| (port, Arc::clone(&bundle)));
        let links = wanted.into_iter().map(Arc::new).flat_map(by_port).collect();
        Self { server, span, topology, links, now }
    }

    /// The link that a record is of, as the configuration had it at the end.
    fn asked(&self, record: &Record) -> Option<Asked<'_>> {
        let bundle = record.ports.iter().flatten().find_map(|port| self.links.get(port))?;
        Some(Asked { topology: &self.topology, bundle, timing: self.server.config.timing, now: self.now })
    }

    fn verdict(&self, record: &Record) -> Option<(String, Verdict)> {
        let asked = self.asked(record)?;
        let verdicts = [0, 1].map(|from| asked.judge(record, from).reason.verdict());
        Some((asked.bundle.name.clone(), Verdict::worst(&verdicts)))
    }

    /// By each grouping. `None` for five minutes, which need none, and if some part has yet to get its own.
    fn rates(&self, packed: &[&PackedRecord], parts: &mut [Part]) -> Result<Option<Vec<Rates>>> {
        let mut all = Vec::new();
        for by in By::STORED.into_iter().filter(|_| self.span.duration() > SLOT) {
            for (part, packed) in parts.iter_mut().zip(packed) {
                part.rates = packed.rates(by)?;
                if part.rates.is_none() && packed.step > SLOT {
                    return Ok(None);
                }
            }
            all.push(Rates::of(self.span, parts, by, &Teams::new()));
        }
        Ok(Some(all).filter(|all| !all.is_empty()))
    }

    /// `packed` are in order of time, and have the same ports.
    fn of_shared_link(&self, packed: &[&PackedRecord], verdicts: &mut Verdicts) -> Result<PackedRecord> {
        let part = |one: &&PackedRecord| Ok(Part { start: one.start, record: one.unpack(|_, _| true)?, rates: None });
        let mut parts = packed.iter().map(part).collect::<Result<Vec<Part>>>()?;
        let ports = parts[0].record.ports.clone();
        parts.iter_mut().for_each(|part| part.record.face(&ports));
        let rates = self.rates(packed, &mut parts)?;
        let mut record = Record::of_all(parts.into_iter().map(|part| part.record));
        verdicts.extend(self.verdict(&record));

        let step = self.span.duration();
        let kind = self.asked(&record).map(|asked| asked.topology.kind(asked.bundle));
        record.fold(kind.map_or(Keep::ByEachGrouping, Keep::of));
        let mut shown = None;
        if let Some(asked) = self.asked(&record).filter(|_| step < DAY) {
            record.face(&asked.bundle.port_keys());
            if step == SLOT {
                asked.mark_gaps(&mut record);
            }
            shown = published(asked, &record, self.span);
        }
        let rates: Vec<_> =
            rates.into_iter().flatten().zip(By::STORED).map(|(own, by)| own.stored_with(&record, by)).collect();
        let mut one = PackedRecord::of(record, self.span.start, step)?;
        one.set_rates(&rates)?;
        one.published = shown;
        Ok(one)
    }

    /// A link whose ports change gets a second record, since its old ports may go to several others.
    fn of_shared_links(&self, parts: &[PackedRecord]) -> Result<(Vec<PackedRecord>, Verdicts)> {
        let mut by_ports: BTreeMap<&[String], Vec<&PackedRecord>> = BTreeMap::new();
        parts.iter().for_each(|part| by_ports.entry(&part.ports).or_default().push(part));
        let mut verdicts = Verdicts::new();
        let packed = by_ports.values().map(|own| self.of_shared_link(own, &mut verdicts)).collect::<Result<_>>()?;
        Ok((packed, verdicts))
    }

    fn within_shards(&self, mut parts: Vec<Summary>) -> Result<(Vec<Summary>, Verdicts)> {
        parts.sort_by_key(|part| (part.shard, part.span.start));
        let mut summaries = Vec::new();
        let mut verdicts = Verdicts::new();
        for parts in parts.chunk_by(|a, b| a.shard == b.shard) {
            let mut links = ByLink::default();
            for part in parts {
                unpack::<Vec<Record>>(&part.body)?.into_iter().for_each(|record| links.add(record));
            }
            links.records.iter_mut().for_each(|record| record.fold(Keep::Few));
            verdicts.extend(links.records.iter().filter_map(|record| self.verdict(record)));
            summaries.push(Summary {
                kind: Kind::Links,
                span: self.span,
                shard: parts[0].shard,
                version: 0,
                body: pack(&links.records)?,
            });
        }
        Ok((summaries, verdicts))
    }

    /// Who talked to each address. A few steps are read at a time, and their sum is kept bounded.
    async fn contacts(self: &Arc<Self>, deriving: &mut Deriving, cover: &Cover) -> Result<()> {
        let mut all = Summing::default();
        for piece in cover.pieces(3) {
            let parts = deriving.summaries(Kind::Contacts, &piece, ALL_SHARDS).await?;
            let own = Arc::clone(self);
            let add = move || {
                for part in parts {
                    all.add(&unpack(&part.body)?, |_| true);
                }
                if all.contact_count() > contacts::KEPT * 6 {
                    all.bound(contacts::KEPT * 2, &own.topology.prefixes);
                }
                anyhow::Ok(all)
            };
            all = spawn_blocking(add).await??;
        }
        let own = Arc::clone(self);
        let divide = move || {
            all.bound(contacts::KEPT, &own.topology.prefixes);
            let summary = |(part, contacts): (Option<u8>, _)| {
                let shard = part.map_or(FLEET, i16::from);
                Ok(Summary { kind: Kind::Contacts, span: own.span, shard, version: 0, body: pack(&contacts)? })
            };
            all.into_parts().into_iter().map(summary).collect::<Result<Vec<_>>>()
        };
        deriving.put(self.span.duration(), &spawn_blocking(divide).await??).await
    }

    /// What is kept only by five minutes: how all links and sources did, and where each owner was.
    async fn tally_and_owners(
        self: &Arc<Self>,
        deriving: &mut Deriving,
        cover: &Cover,
        verdicts: Verdicts,
    ) -> Result<()> {
        let mut attendance = Attendance::default();
        for minute in deriving.summaries(Kind::Attendance, cover, ALL_SHARDS).await? {
            attendance.merge(unpack(&minute.body)?);
        }
        // Sources take a few windows to find a server that is back.
        let margin = self.server.config.timing.window * 3;
        let downtime = self.server.downtime(self.span.widen(margin)).await?;
        let mut tally = Tally::of(attendance, &downtime.widen(margin));
        let mut by_link: BTreeMap<String, Vec<Verdict>> = BTreeMap::new();
        verdicts.into_iter().for_each(|(link, verdict)| by_link.entry(link).or_default().push(verdict));
        by_link.iter().for_each(|(link, verdicts)| tally.add_link(link, Verdict::worst(verdicts)));
        deriving.replace_tally(self.span.start, &tally).await?;

        let parts = deriving.summaries(Kind::Owners, cover, ALL_SHARDS).await?;
        let sources = self.server.recent_sources().await?;
        let own = Arc::clone(self);
        let gather = move || {
            let mut all = Gathering::default();
            for part in parts {
                all.merge(unpack(&part.body)?);
            }
            let mut books = Books::new(&own.topology, own.server.config.timing, own.now);
            books.roster.extend(roster(sources.iter()));
            anyhow::Ok(all.finish(&books))
        };
        deriving.replace_owners(self.span.start, &spawn_blocking(gather).await??).await
    }
}

async fn work(server: Arc<Server>, span: Span) -> Result<()> {
    let step = span.duration();
    let has_samples = span.end > server.oldest_sample(terminal::now());
    if has_samples && step < DAY {
        server.store.prepare_for(span.start).await?;
    }
    let mut deriving = server.store.derive_fold(span.start).await?;
    let Some(mark) = deriving.fold_mark(span).await? else { return Ok(()) };
    // Once the minutes are gone, what was folded from them is all there is.
    if step == SLOT && span.start < server.kept(terminal::now()).start {
        return deriving.commit_fold(span, mark).await;
    }
    let shorter = [HOUR, SLOT].into_iter().find(|&other| other < step).unwrap_or(MINUTE);
    let cover = server.store.cover(span, shorter).await?;
    let folding = spawn_blocking(move || Arc::new(Folding::new(server, span))).await?;

    let parts = deriving.records(&cover).await?;
    let own = Arc::clone(&folding);
    let (records, mut verdicts) = spawn_blocking(move || own.of_shared_links(&parts)).await??;
    deriving.replace_records(step, span, &records).await?;

    if has_samples && step < DAY {
        deriving.clear(step, span).await?;
        for first in (0..SHARDS).step_by(AT_ONCE.into()).map(u16::cast_signed) {
            let parts = deriving.summaries(Kind::Links, &cover, first..=first + AT_ONCE.cast_signed() - 1).await?;
            let own = Arc::clone(&folding);
            let (summaries, more) = spawn_blocking(move || own.within_shards(parts)).await??;
            deriving.put(step, &summaries).await?;
            verdicts.extend(more);
        }
        folding.contacts(&mut deriving, &cover).await?;
    }
    if step == SLOT {
        folding.tally_and_owners(&mut deriving, &cover, verdicts).await?;
    }
    deriving.commit_fold(span, mark).await
}

pub async fn fold(server: &Arc<Server>, step: Span) -> Result<()> {
    let own = Arc::clone(server);
    server
        .background
        .fold
        .spawn(async move { own.store.unless_a_worker_goes(work(Arc::clone(&own), step)).await })
        .await?
}
