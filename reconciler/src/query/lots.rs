//! Goes through a large fleet's samples a lot at a time, so that memory does not grow with the fleet.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use ledger::answer::Explanation;
use ledger::model::time::{Span, Time};
use ledger::samples::books::{Books, MAX_WINDOW};
use ledger::summary::digest::sieve::Sieve;
use ledger::summary::digest::{Digested, minutes};
use ledger::summary::lots::{self, Lot};
use ledger::summary::rollup::{Closed, Closing};
use ledger::topology::{Bundle, Topology};
use tokio::runtime::Handle;

use super::samples::UNASKED;
use crate::state::Server;
use crate::store::{Reach, Source, roster};

/// The sources that reported around `span`, or were expected to.
fn present(sources: &[Source], span: Span) -> impl Iterator<Item = &Source> {
    sources.iter().filter(move |source| {
        source.enrolment.as_ref().is_some_and(|known| {
            let expected = Duration::from_mins(if known.stopped { 10 } else { 24 * 60 });
            known.reported.start < span.end + Duration::from_mins(10) && span.start < known.reported.end + expected
        })
    })
}

/// One pass. Its methods block, so it is used on a thread of its own.
pub struct Pass<'a> {
    server: &'a Server,
    pub topology: &'a Topology,
    span: Span,
    now: Time,
    sources: HashMap<&'a str, &'a Source>,
    hosts: Arc<BTreeSet<String>>,
}

impl Server {
    /// As they are now.
    pub async fn sources(&self) -> Result<Arc<Vec<Source>>> {
        let (sources, now) = (Arc::new(self.store.sources().await?), terminal::now());
        self.was_large.store(self.is_large(&sources, Span::new(now, now)), Ordering::Relaxed);
        self.counted.send_replace((now, Arc::clone(&sources)));
        Ok(sources)
    }

    /// For a question that needs only who they are. A large fleet's are slow to read, and may be from the latest look.
    pub async fn recent_sources(&self) -> Result<Arc<Vec<Source>>> {
        let (at, sources) = self.counted.borrow().clone();
        let will_do = self.was_large.load(Ordering::Relaxed) && terminal::now().distance(at) < super::digests::PATIENCE;
        if will_do { Ok(sources) } else { self.sources().await }
    }

    pub fn is_large(&self, sources: &[Source], span: Span) -> bool {
        present(sources, span).count() > lots::size(self.config.timing.window)
    }

    /// Runs `work` on a thread that may block.
    pub async fn pass<T: Send + 'static>(
        self: &Arc<Self>,
        sources: &Arc<Vec<Source>>,
        (span, now): (Span, Time),
        work: impl FnOnce(&Pass) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (server, sources) = (Arc::clone(self), Arc::clone(sources));
        let done = tokio::task::spawn_blocking(move || {
            let topology = &server.topology_at(span.end.min(now));
            let hosts = present(&sources, span).filter(|one| one.is_host).map(|one| one.name.clone()).collect();
            let sources = present(&sources, span).map(|source| (source.name.as_str(), source)).collect();
            work(&Pass { server: &server, topology, span, now, sources, hosts: Arc::new(hosts) })
        });
        done.await?
    }
}

impl<'a> Pass<'a> {
    pub fn size(&self) -> usize {
        // Half of what could be read at once, since the next lot is fetched meanwhile; and less for a longer span.
        let slots = usize::try_from(self.span.duration().as_secs().div_ceil(300)).unwrap_or(usize::MAX);
        lots::size(self.server.config.timing.window).div_ceil(slots.max(1) * 2)
    }

    pub fn lots(&self) -> Vec<Lot> {
        lots::lots(self.topology, self.hosts.iter().map(String::as_str), self.size())
    }

    /// All that a verdict on the span can rest on.
    fn whole(&self) -> Reach {
        let hosts = self.span.widen(Books::margin(self.topology, self.server.config.timing) - MAX_WINDOW);
        Reach { hosts, switches: self.span.widen(Books::margin(self.topology, self.server.config.timing)) }
    }

    /// Hands over the books of each lot's `devices`, while those of the next are being fetched.
    fn each<'l, D: Iterator<Item = &'l String>>(
        &self,
        lots: &'l [Lot],
        (devices, reach): (impl Fn(&'l Lot) -> D + Send + Sync, Reach),
        mut take: impl FnMut(&Lot, Books<'a>),
    ) -> Result<()> {
        let (runtime, (fetched, all)) = (Handle::current(), std::sync::mpsc::sync_channel(0));
        let fetch = |lot| {
            let sources: Vec<&Source> =
                devices(lot).filter_map(|name| self.sources.get(name.as_str()).copied()).collect();
            runtime.block_on(self.server.store.reports(&sources, reach, UNASKED))
        };
        std::thread::scope(|scope| {
            scope.spawn(move || lots.iter().try_for_each(|lot| fetched.send(fetch(lot))).ok());
            lots.iter().zip(all).try_for_each(|(lot, packed)| {
                let mut books = Books::new(self.topology, self.server.config.timing, self.now);
                books.elsewhere = Arc::clone(&self.hosts);
                packed?.enter(&mut books).map(|()| take(lot, books))
            })
        })
    }

    /// Each link of these lots, with what `judge` says of it.
    pub fn judge(
        &self,
        lots: &[Lot],
        judge: impl Fn(&Books, &[Bundle]) -> Vec<Explanation>,
    ) -> Result<Vec<(Bundle, Explanation)>> {
        let (ends, mut all): (Vec<Lot>, _) =
            (lots.iter().flat_map(|lot| lots::of_bundles(&lot.bundles, usize::MAX)).collect(), Vec::new());
        self.each(&ends, (|lot| lot.others.iter(), self.whole()), |Lot { bundles, .. }, books| {
            all.extend(bundles.iter().cloned().zip(judge(&books, bundles)));
        })?;
        Ok(all)
    }

    /// Sifts every lot and stores the span's digests. With a `slot` it also sums that up.
    pub fn digest(&self, slot: Option<Time>) -> Result<Option<Closed>> {
        let (server, topology, runtime, lots) = (self.server, self.topology, Handle::current(), self.lots());
        let (window, whole) = (server.config.timing.window, self.whole());
        let least = Reach {
            hosts: self.span.widen(window),
            switches: Span::new(whole.switches.start, self.span.end + window * 2),
        };
        let mut surprises = Vec::new();
        let (mut sieve, mut closing) = loop {
            let mut kept = Books::new(topology, server.config.timing, self.now);
            kept.roster.extend(roster(self.sources.values().copied()));
            let (mut sieve, mut closing) =
                (Sieve::new(kept, self.span, wire::host::CODEC, &surprises), slot.map(Closing::of));
            let reach = if slot.is_some() { whole } else { least };
            let devices = (|lot| Lot::devices(lot, slot.is_some()), reach);
            self.each(&lots, devices, |Lot { own, bundles, .. }, mut books| {
                if let Some(closing) = &mut closing {
                    books.tiled = true;
                    closing.judge(&books, bundles);
                    closing
                        .gather(&books, self.span, |host, owner| own.contains(host) && !topology.is_a_services(owner));
                }
                sieve.take(books, own);
            })?;
            if sieve.surprises.is_empty() {
                break (sieve, closing);
            }
            surprises.append(&mut sieve.surprises);
        };
        let (said, mut digested) = (runtime.block_on(server.said(topology, whole.hosts))?, Digested::default());
        // A slot's verdict needs its margins too, which are not stored.
        let (batches, wanted) = (said.unpack()?, if slot.is_some() { whole.hosts } else { self.span });
        for part in minutes(wanted).filter_map(|minute| minute.overlap(wanted)).filter(|part| part.start < self.now) {
            let sifted = sieve.digest(part, |books| {
                // Only here are all of a service's hosts at hand.
                books.divide_services(&batches, said.since);
                closing.iter_mut().for_each(|own| own.gather(books, part, |_, owner| topology.is_a_services(owner)));
            });
            if part.overlap(self.span).is_some() {
                runtime.block_on(server.store.put_digests(&sifted, self.now))?;
            }
            for (link, digest) in sifted.2.into_iter().filter(|_| slot.is_some()) {
                digested.links.entry(link).or_default().push(digest);
            }
        }
        (sieve.books.digested, sieve.books.tiled) = (digested, true);
        Ok(closing.map(|mut closing| {
            closing.judge(&sieve.books, &topology.watched_wan());
            closing.finish(&sieve.books)
        }))
    }
}
