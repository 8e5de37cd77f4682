//! The brief answers of all the books inside sites, from one reading of their stored records.

use std::collections::HashMap;
use std::iter::repeat;
use std::sync::Arc;

use anyhow::Result;
use ledger::answer::Grouping;
use ledger::model::time::{DAY, MINUTE, SLOT, Span, Time};
use ledger::query::figures::{Asked, Options};
use ledger::summary::owners::Rest;
use ledger::summary::record::Record;
use ledger::topology::{Bundle, LinkKind};

use super::links::{Answers, catch_up, in_whole_minutes};
use crate::state::Server;
use crate::store::records::Beside;

/// In the order of the configuration. Unless `is_exact`, they are of whole minutes.
pub async fn all(server: &Arc<Server>, span: Span, options: &Options, now: Time, is_exact: bool) -> Result<Answers> {
    let topology = server.topology_at(span.end.min(now));
    if topology.fabric.is_empty() {
        return Ok(Vec::new());
    }
    let is_inside = |bundle: &Bundle| topology.is_shared(bundle) && topology.kind(bundle) != LinkKind::Wan;
    let bundles: Vec<Bundle> = topology.watched().filter(is_inside).collect();
    let span = match () {
        () if span.start < server.oldest_sample(terminal::now()) => {
            Span::new(span.start.floor(SLOT), span.end.ceil(SLOT))
        }
        () if is_exact => span,
        () => in_whole_minutes(span, now),
    };
    catch_up(server, span, now).await?;
    let keys = |(place, bundle): (usize, &Bundle)| bundle.port_keys().into_iter().flatten().zip(repeat(place));
    let places: HashMap<String, usize> = bundles.iter().enumerate().flat_map(keys).collect();
    let ports: Vec<String> = places.keys().cloned().collect();
    let minutes = Span::new(span.start.ceil(MINUTE), span.end.floor(MINUTE)).overlap(span);
    let mut edges = Vec::new();
    for edge in span.without(minutes) {
        edges.extend(server.store.link_minutes(edge, &ports, true).await?.into_iter().zip(repeat(edge)));
    }
    let rests = [options.by, Some(Grouping::User)].map(Rest::place);
    let rests = if options.claims_only_in_trouble && options.by != Some(Grouping::Port) { &[][..] } else { &rests };
    let stored = match minutes {
        Some(minutes) => {
            server.store.records(&server.store.cover(minutes, DAY).await?, &ports, Beside { rests, rates: &[] }).await?
        }
        None => Vec::new(),
    };
    let (timing, options) = (server.config.timing, options.clone());
    let work = move || {
        let mut parts: Vec<Vec<Record>> = vec![Vec::new(); bundles.len()];
        let at_edges = edges.iter().map(|(minute, edge)| anyhow::Ok(minute.unpack()?.record(*edge)));
        for record in stored.iter().map(|packed| packed.unpack(|_, _| true).map(Some)).chain(at_edges) {
            let Some(mut record) = record? else { continue };
            let Some(&place) = record.ports.iter().flatten().find_map(|port| places.get(port)) else { continue };
            record.face(&bundles[place].port_keys());
            parts[place].push(record);
        }
        let answer = |(bundle, mut parts): (Bundle, Vec<Record>)| {
            parts.sort_by_key(|part| part.ways.iter().filter_map(|way| way.usage.span()).min());
            let asked = Asked { topology: &topology, bundle: &bundle, timing, now };
            let answer = asked.brief(&Record::of_all(parts), Span::new(span.start, span.end.min(now)), &options);
            (bundle, answer)
        };
        Ok(bundles.into_iter().zip(parts).map(answer).collect())
    };
    tokio::task::spawn_blocking(work).await?
}
