//! Keeps the map that agents fold their small peers by.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::attribute::fabric::seats::{Seats, interfaces};
use ledger::collect::asking::MAX_ASKED;
use ledger::model::host_sample::HookState;
use ledger::model::time::{MINUTE, Span};
use ledger::samples::books::Books;
use ledger::topology::Topology;
use prost::Message;
use terminal::now;
use tokio::sync::watch;

use crate::query::samples::Reading;
use crate::state::{Live, Server};
use crate::store::Source;

/// An agent that runs on counters alone cannot say what it received from whom.
fn sees_peers(source: &Source) -> bool {
    source
        .status
        .hooks
        .iter()
        .map(wire::host::decode_hook)
        .any(|hook| hook.name == "packets" && hook.state == HookState::Active)
}

/// Making it takes longer in a larger fleet. So the pause between two is longer too: 2 min at 10,000.
const PAUSE_FOR_EACH: Duration = Duration::from_millis(12);

/// What every agent's map is made from.
pub struct Directory {
    /// It follows from the contents, so servers agree on it without sharing anything.
    version: u64,
    seats: Seats,
    topology: Arc<Topology>,
    window: Duration,
}

impl Directory {
    /// The encoded map for an agent that `asked` about those addresses, unless it holds that one already.
    pub fn map_for(&self, host: &str, asked: &[Vec<u8>], held: u64) -> Option<Vec<u8>> {
        let asked = &asked[..asked.len().min(MAX_ASKED)];
        let mut hasher = DefaultHasher::new();
        (self.version, self.seats.home(host), asked).hash(&mut hasher);
        let version = Some(hasher.finish().max(1)).filter(|&version| version != held)?;
        let asked: Vec<_> = asked.iter().filter_map(|address| wire::addresses::decode(address).ok()).collect();
        Some(wire::map::encode(&self.seats.map_for(&self.topology, host, &asked), self.window, version).encode_to_vec())
    }
}

pub async fn current(server: &Server) -> Result<Directory> {
    let (topology, timing, now) = (Arc::clone(&server.topology), server.config.timing, now());
    let sources = server.sources().await?;
    let in_a_fabric = |source: &&Source| !source.is_host && topology.fabric.group_of(&source.name).is_some();
    let switches: Vec<&Source> = sources.iter().filter(in_a_fabric).collect();
    let (switches, _) = server.store.within_reach(&switches);
    let all = Arc::clone(&sources);
    let work = move |books: &mut Books| {
        let seeing = all.iter().filter(|source| source.is_host && sees_peers(source));
        let known = seeing.filter_map(|source| Some((&source.name, source.enrolment.as_ref()?)));
        let awaited = known.filter(|(_, known)| !known.stopped && known.reported.end + timing.grace > now);
        Seats::of(books, &Vec::from_iter(awaited.flat_map(|(host, known)| interfaces(host, &known.interfaces))))
    };
    let seats = server.with_books(Reading::of(&topology, &switches, Span::new(now, now), now).unasked(), work).await?;
    let mut hasher = DefaultHasher::new();
    seats.hash(&mut hasher);
    let groups = topology.fabric.groups.iter().map(|group| (&group.top, group.parent));
    (timing.window, Vec::from_iter(topology.prefixes.iter()), Vec::from_iter(groups)).hash(&mut hasher);
    Ok(Directory { version: hasher.finish(), seats, topology, window: timing.window })
}

pub async fn keep_current(live: &Live, publish: watch::Sender<Arc<Directory>>) {
    loop {
        let pause = PAUSE_FOR_EACH * u32::try_from(publish.borrow().seats.addresses()).unwrap_or(u32::MAX);
        let has_fabric = !live.now().topology.fabric.is_empty();
        let least = live.now().config.timing.window * if has_fabric { 4 } else { 1 } / 2;
        // Also while few of a large fleet's agents report, or see their peers.
        let least = if live.now().has_many_sources() { least.max(MINUTE) } else { least };
        tokio::time::sleep(pause.clamp(least, Duration::from_mins(10))).await;
        // While the database is away the last map stands; ingest says what is wrong.
        if let Ok(map) = current(&live.now()).await {
            publish.send_replace(Arc::new(map));
        }
    }
}
