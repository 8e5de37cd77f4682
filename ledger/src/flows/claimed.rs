//! Which sampled conversations the agents claim on a link, and whose they are. Each minute is settled by itself.
//!
//! Where it cannot be told, a conversation counts as claimed: a name that is missing does less harm than a wrong one.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use foldhash::HashMap;

use super::points::{Claimant, Sought, Talker};
use crate::attribute::address_map::Far;
use crate::attribute::entries::Entry;
use crate::model::flow_sample::Conversation;
use crate::model::host_sample::Peer;
use crate::model::intervals::Intervals;
use crate::model::ranking::{Estimate, Ranking};
use crate::model::service_port::ServicePort;
use crate::model::time::{MINUTE, Span, share_within};
use crate::model::traffic::total;

/// An agent's traffic is unclaimed, as RDMA is, only if its claims are under this share of what so many samples show.
const NEXT_TO_NOTHING: f64 = 0.05;
const ENOUGH_SAMPLES: f64 = 16.0;
/// An owner is named for two addresses if it has this share of the claims between them.
const NEARLY_ALL: f64 = 0.9;

/// One account's claims.
struct Pool<'a> {
    entry: Entry<'a>,
    bytes: f64,
    /// With the windows before and after, since the clocks of agents and of the samples differ.
    bytes_around: f64,
    /// What the samples of agents' own addresses account for.
    explained: f64,
}

/// One end of a conversation: its address, that of its tunnel, and the host whose agent counts them on this link.
#[derive(Clone, Copy)]
struct Party<'a> {
    addresses: [IpAddr; 2],
    has_agent: bool,
    /// `None` also for an address that several hosts share.
    host: Option<&'a str>,
}

impl Party<'_> {
    fn is(&self, far: Far) -> bool {
        match far {
            Far::Host(host) => self.host == Some(host),
            Far::Peer(Peer::Address(address) | Peer::Group { group: address, source: None })
            | Far::Peer(Peer::Group { source: Some(address), .. }) => self.addresses.contains(address),
            Far::Peer(_) => false,
        }
    }

    fn may_be(&self, far: Far) -> bool {
        match far {
            Far::Peer(Peer::Folded { prefix, .. }) => self.addresses.iter().any(|own| prefix.contains(own)),
            Far::Peer(Peer::Unknown) => true,
            _ => self.is(far),
        }
    }

    /// A host also claims for addresses that are not its own, such as its containers'.
    fn may_be_on(&self, host: &str) -> bool {
        self.host.is_none_or(|own| own == host || host.is_empty())
    }
}

pub struct Claims<'a, 'c> {
    sought: &'a Sought<'a, 'c>,
    span: Span,
    pools: Vec<Pool<'a>>,
    /// The places of the pools by their far end; `None` for those that have no single one.
    by_far: HashMap<Option<Result<&'a str, IpAddr>>, Vec<usize>>,
    /// Some agent's reports for this time are not in.
    is_awaiting: bool,
    /// The share of its samples that agents may claim of traffic which passed them by. `None` if that cannot be told.
    next_to_nothing: Option<f64>,
}

fn far_end<'a>(far: Far<'a>) -> Option<Result<&'a str, IpAddr>> {
    match far {
        Far::Host(host) => Some(Ok(host)),
        Far::Peer(Peer::Address(address) | Peer::Group { source: Some(address), .. }) => Some(Err(*address)),
        Far::Peer(_) => None,
    }
}

impl<'a, 'c> Claims<'a, 'c> {
    /// `sums` are what each point sampled in the windows of `sampled`, from records of up to that `length`.
    pub fn of(
        sought: &'a Sought<'a, 'c>,
        sampled: &Intervals,
        length: Duration,
        sums: &[Ranking<Conversation>],
    ) -> Self {
        let span = sampled.hull().unwrap_or_default();
        let while_sampled = |window, bytes| total(sampled.spans().iter().map(|&own| share_within(own, window, bytes)));
        let (entries, timing) = (&sought.crossing.entries, sought.census.books.timing);
        let around = span.widen(timing.window + timing.clock_error);
        let near = around.widen(length);
        let within: HashMap<Entry, u64> = entries.by_account(while_sampled).collect();
        let pool = |(entry, bytes): (Entry<'a>, u64)| Pool {
            entry,
            bytes: within.get(&entry).map_or(0.0, |&bytes| bytes as f64),
            bytes_around: bytes as f64,
            explained: 0.0,
        };
        let pools: Vec<Pool> =
            entries.by_account(|window, bytes| share_within(near, window, bytes)).map(pool).collect();
        let mut by_far: HashMap<_, Vec<usize>> = HashMap::default();
        pools
            .iter()
            .enumerate()
            .for_each(|(place, pool)| by_far.entry(far_end(pool.entry.far)).or_default().push(place));
        let is_awaiting = sought.crossing.late.iter().any(|(window, _)| window.overlap(around).is_some())
            || span.end > timing.horizon(sought.census.books.now);
        // A long record is spread over times in which its flow paused, and the claims at hand reach little beyond the minute.
        let next_to_nothing = match length {
            _ if length <= timing.window * 2 => Some(NEXT_TO_NOTHING),
            _ => (length <= MINUTE * 3 / 2).then_some(0.0),
        };
        let mut claims = Self { sought, span, pools, by_far, is_awaiting, next_to_nothing };
        for one in sums.iter().flat_map(Ranking::ranked) {
            let parties = claims.parties(one.key);
            let places =
                if parties.iter().any(|party| party.has_agent) { claims.likeliest(parties) } else { Vec::new() };
            let whole: f64 = places.iter().map(|&place| claims.pools[place].bytes).sum();
            for place in places.into_iter().filter(|_| whole > 0.0) {
                let pool = &mut claims.pools[place];
                pool.explained += one.estimate.bytes * pool.bytes / whole;
            }
        }
        claims
    }

    fn parties(&self, one: &Conversation) -> [Party<'a>; 2] {
        let inner = [one.source, one.destination];
        [0, 1].map(|end| {
            let addresses = [inner[end], one.tunnel.unwrap_or(inner)[end]];
            let present = addresses.iter().flat_map(|&own| self.sought.census.hosts_at(own, self.span));
            let mut hosts: Vec<&str> = present.map(|(host, _)| host).collect();
            hosts.dedup();
            let has_agent = hosts.iter().any(|host| self.sought.claimers.has(host));
            Party { addresses, has_agent, host: crate::only(hosts) }
        })
    }

    /// The pools that may hold the traffic from one party to the other.
    fn fitting(&self, parties: [Party<'a>; 2]) -> Vec<usize> {
        let of_party = |party: &Party<'a>| {
            party.addresses.map(Err).into_iter().chain(party.host.map(Ok)).map(Some).collect::<Vec<_>>()
        };
        let mut keys: Vec<_> = parties.iter().flat_map(of_party).chain([None]).collect();
        keys.sort_unstable();
        keys.dedup();
        let fits = |place: &usize| {
            let Entry { host, far, received, .. } = self.pools[*place].entry;
            let [near, other] = if received { [parties[1], parties[0]] } else { parties };
            near.may_be_on(host) && other.may_be(far)
        };
        keys.iter().filter_map(|key| self.by_far.get(key)).flatten().copied().filter(fits).collect()
    }

    /// Of those, the ones of the parties' own hosts, if there are any. An address without an agent may be a container's
    /// on any host, but not if the other party's agent claims the traffic itself.
    fn likeliest(&self, parties: [Party<'a>; 2]) -> Vec<usize> {
        let is_own = |place: &usize| {
            let Pool { entry, bytes, .. } = self.pools[*place];
            bytes > 0.0 && parties[usize::from(entry.received)].host == Some(entry.host)
        };
        let mut places = self.fitting(parties);
        if places.iter().any(is_own) {
            places.retain(is_own);
        }
        places
    }

    /// The owner of nearly all that the pools with just these two ends and this port hold, or else their host.
    fn claimant(&self, parties: [Party; 2], service: ServicePort, places: &[usize]) -> Option<Talker> {
        let pools = || places.iter().map(|&place| &self.pools[place]).filter(|pool| !pool.entry.host.is_empty());
        let is_exact = |pool: &Pool| parties[usize::from(!pool.entry.received)].is(pool.entry.far);
        let fit = |pool: &Pool| (is_exact(pool), pool.entry.port == Some(service));
        let best = pools().map(fit).max()?;
        let mut owners = BTreeMap::new();
        for pool in pools().filter(|pool| fit(pool) == best) {
            *owners.entry((pool.entry.host, pool.entry.owner)).or_insert(0.0) += pool.bytes_around;
        }
        let least = owners.values().sum::<f64>() * NEARLY_ALL;
        let (&(host, owner), &bytes) = owners.iter().max_by(|a, b| a.1.total_cmp(b.1))?;
        let on_its_host: f64 = owners.iter().filter(|((own, _), _)| *own == host).map(|(_, bytes)| bytes).sum();
        let owner = (bytes >= least).then_some(owner);
        let claimant = Claimant {
            host: host.into(),
            user: owner.and_then(|owner| owner.user.clone()),
            program: owner.map(|owner| owner.what()),
            workload: owner.and_then(|owner| owner.workload()),
        };
        (on_its_host >= least).then(|| Talker::Claimed(claimant.into()))
    }

    /// `tail` is the bytes of the conversations that were too small to keep.
    fn unclaimed_share(&self, parties: [Party; 2], places: &[usize], sampled: Estimate, tail: f64) -> f64 {
        let sum = |of: fn(&Pool) -> f64| places.iter().map(|&place| of(&self.pools[place])).sum::<f64>();
        if parties.iter().any(|party| party.has_agent) {
            let is_unclaimed = sampled.samples >= ENOUGH_SAMPLES
                && self.next_to_nothing.is_some_and(|share| sum(|pool| pool.bytes_around) <= sampled.bytes * share)
                && !self.is_awaiting;
            return if is_unclaimed { 1.0 } else { 0.0 };
        }
        // Claims on either address that no agent's own traffic accounts for: a container's, or a service's own figure.
        let claimed = sum(|pool| pool.bytes);
        let left = claimed - sum(|pool| pool.explained) - tail;
        let by_chance = (sampled.grain() * claimed).sqrt();
        // Where agents' own traffic accounts for most of the claims, the rest is more likely chance.
        let deviations = if left > claimed * 0.75 { 2.0 } else { 4.0 };
        match left / sampled.bytes {
            _ if left <= by_chance * deviations + claimed * NEXT_TO_NOTHING => 1.0,
            0.5.. => 0.0,
            share => 1.0 - share,
        }
    }

    /// The share of `window` in which no agent ran at either end, if one did at another time of the minute.
    fn without_its_agent(&self, one: &Conversation, window: Span) -> Option<f64> {
        let answered = |span: Span| {
            let addresses = [one.source, one.destination].into_iter().chain(one.tunnel.into_iter().flatten());
            let present = addresses.flat_map(|own| self.sought.census.hosts_at(own, span));
            present.filter(|(host, _)| self.sought.claimers.has(host)).map(|(_, time)| time).max()
        };
        answered(self.span)?;
        let share = 1.0 - answered(window).unwrap_or_default().div_duration_f64(window.duration());
        (share > NEXT_TO_NOTHING && !self.is_awaiting).then_some(share)
    }

    /// Who the conversations of each of one point's windows are. `sum` is all of its minute. Owners matter only on a
    /// bundle's members.
    pub fn divider(
        &self,
        sum: &Ranking<Conversation>,
    ) -> impl Fn(Span, &Ranking<Conversation>) -> Ranking<Talker> + use<'_, 'a, 'c> {
        let unclaimed = |one: &Conversation| Talker::Unclaimed(Conversation { tunnel: None, ..*one });
        let talker = |one: &Conversation, sampled: Estimate| {
            let parties = self.parties(one);
            let places = self.fitting(parties);
            match self.unclaimed_share(parties, &places, sampled, sum.rest.bytes) {
                0.0 if self.sought.members.len() > 1 => Some((self.claimant(parties, one.service, &places)?, 1.0)),
                0.0 => None,
                share => Some((unclaimed(one), share)),
            }
        };
        let talkers = sum.ranked().into_iter().filter_map(|one| Some((*one.key, talker(one.key, one.estimate)?)));
        let talkers: HashMap<Conversation, (Talker, f64)> = talkers.collect();
        move |window, flows| {
            flows.changed(|one, estimate| {
                let usual = talkers.get(one).cloned();
                let is_unclaimed = matches!(usual, Some((Talker::Unclaimed(_), _)));
                let stopped = self.without_its_agent(one, window).filter(|_| !is_unclaimed);
                let (talker, share) = stopped.map(|share| (unclaimed(one), share)).or(usual)?;
                Some((talker, estimate.times(share)))
            })
        }
    }
}
