//! Who talked to an address or a prefix: from the reports where they are few, and otherwise from stored contacts.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use ipnet::IpNet;
use ledger::model::time::{HOUR, MINUTE, Span, Time};
use ledger::query::owner_usage::Who;
use ledger::query::talkers::{Question, bears_on};
use ledger::samples::books::Books;
use ledger::summary::contacts::{self, Contacts, Summing};
use ledger::topology::{PortRole, PortUse};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::owners::MOST_REPORTS;
use super::{Api, Refusal, asked};
use crate::pipeline;
use crate::query::link::PATIENCE;
use crate::query::links::{in_whole_minutes, present};
use crate::query::samples::{Reading, reports_for};
use crate::state::Server;
use crate::store::packing::unpack;
use crate::store::summaries::{ALL_SHARDS, FLEET, Kind};
use crate::store::{MAX_BYTES, Source, TooMuch, roster};

/// The steps that are read at once.
const AT_ONCE: u32 = 12;
/// A prefix in more parts than this has them all read in one statement.
const FEW_PARTS: usize = 16;

/// `None` if they are too many.
async fn of_reports(
    server: &Server,
    sources: &[Source],
    wanted: IpNet,
    span: Span,
    now: Time,
) -> Result<Option<Contacts>> {
    if span.duration() > asked::MAX_SPAN || reports_for(server, sources, span, now) > MOST_REPORTS {
        return Ok(None);
    }
    let hosts: Vec<&Source> = sources.iter().filter(|source| source.is_host).collect();
    let work = move |books: &mut Books| {
        Summing::of(books, books.roster.keys().map(String::as_str), span, |peer| bears_on(wanted, peer)).finish()
    };
    match server.with_books(Reading::of(&server.topology_at(span.end), &hosts, span, now), work).await {
        Err(error) if error.is::<TooMuch>() => Ok(None),
        found => found.map(Some),
    }
}

/// `span` is of whole minutes.
async fn stored(server: &Server, wanted: IpNet, span: Span) -> Result<Contacts> {
    let parts = contacts::parts_with(wanted);
    let few: Vec<RangeInclusive<i16>> =
        parts.iter().map(|&part| i16::from(part)).chain([FLEET]).map(|one| one..=one).collect();
    let topology = server.topology_at(span.end);
    let mut all = Summing::default();
    let mut bytes = 0;
    for piece in server.store.cover(span, HOUR).await?.pieces(AT_ONCE) {
        let is_by_shard = piece.0.iter().any(|(step, _)| *step == MINUTE);
        let mut read = Vec::new();
        for shards in if is_by_shard || parts.len() > FEW_PARTS { vec![ALL_SHARDS] } else { few.clone() } {
            read.extend(server.store.summaries(Kind::Contacts, &piece, shards).await?);
        }
        bytes += read.iter().map(|one| one.body.len()).sum::<usize>();
        if bytes > MAX_BYTES {
            return Err(TooMuch.into());
        }
        let topology = Arc::clone(&topology);
        let add = move || {
            for one in read {
                all.add(&unpack(&one.body)?, |peer| bears_on(wanted, peer));
                if all.contact_count() > contacts::KEPT * 8 {
                    all.bound(contacts::KEPT * 2, &topology.prefixes);
                }
            }
            anyhow::Ok(all)
        };
        all = spawn_blocking(add).await??;
    }
    Ok(all.finish())
}

pub async fn who(api: &Api, wanted: IpNet, mut span: Span, sources: &[Source]) -> Result<Who, Refusal> {
    let _turn = api.turn().await?;
    let server = Arc::clone(&api.server);
    let mut now = terminal::now();
    let exact = of_reports(&server, sources, wanted, span, now).await?;
    let from_rollups = exact.is_none();
    let contacts = match exact {
        Some(contacts) => contacts,
        None => {
            now = present(&server).await?;
            span = in_whole_minutes(span, now);
            pipeline::catch_up_for(&server, span, now, Instant::now() + PATIENCE).await?;
            stored(&server, wanted, span).await?
        }
    };
    let roster = roster(sources).collect();
    let answer = move || {
        let [earlier, topology] = [span.start, span.end].map(|at| server.topology_at(at));
        let mut books = Books::new(&topology, server.config.timing, now);
        books.roster = roster;
        Question { wanted, span, books: &books, earlier: &earlier.prefixes, from_rollups }.answer(&contacts)
    };
    let mut answer = spawn_blocking(answer).await.map_err(anyhow::Error::from)?;
    let topology = api.server.topology_at(span.end);
    let has_it =
        |port: &&PortUse| port.role == PortRole::Appliance && port.addresses.iter().any(|&own| wanted == own.into());
    if let Some((talk, port)) = answer.traffic.as_mut().zip(topology.ports.values().find(has_it)) {
        talk.on_port = Some(api.device(port.into(), span).await?);
    }
    Ok(answer)
}
