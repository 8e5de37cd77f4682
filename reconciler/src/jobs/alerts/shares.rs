//! Reads the samples of busy links, for the owners that hold more of them than they may.

use std::sync::Arc;

use anyhow::Result;
use ledger::findings::links::Look;
use ledger::findings::shares::Holding;
use ledger::model::time::Span;
use ledger::query::records::Records;

use super::{EXAMINED, Round, Sighted, examine};
use crate::query::link::Stored;
use crate::query::links;
use crate::state::Server;

impl Sighted {
    pub(super) async fn add_shares(
        &mut self,
        server: &Arc<Server>,
        round: &Arc<Round>,
        answers: &links::Answers,
        span: Span,
    ) -> Result<()> {
        let watch = round.watch(server);
        let mut budget = 0..EXAMINED;
        for (bundle, answer) in answers {
            if !(Holding { look: Look { bundle, answer }, teams: &server.config.teams, watch: &watch })
                .is_worth_reading()
            {
                continue;
            }
            let own = Arc::clone(server);
            let shared = Arc::clone(round);
            let brief = answer.clone();
            let work = move |records: &Stored| {
                let look = Look { bundle: records.asked().bundle, answer: &brief };
                let holding = Holding { look, teams: &own.config.teams, watch: &shared.watch(&own) };
                records.samples(span, true, |samples| (holding.sightings(samples, span), holding.unseen(samples, span)))
            };
            let link = links::link(server, Arc::clone(&round.topology), bundle.clone(), span.end, span);
            let (sightings, unseen) = links::with_records(server, link, span.end, work).await?.unwrap_or_default();
            self.unseen.extend(unseen);
            for sighting in sightings {
                let mut in_full = None;
                if watch.wants_evidence(watch.finding(&sighting)) && budget.next().is_some() {
                    let start = sighting.parts.first().map_or(span.start, |part| part.span.start);
                    in_full = examine(server, bundle.clone(), Span::new(start, span.end), span.end).await.ok();
                }
                self.add(sighting, in_full.as_ref());
            }
        }
        Ok(())
    }
}
