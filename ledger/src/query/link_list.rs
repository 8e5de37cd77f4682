//! A link in one row of a list, and the order of such rows.

use std::borrow::Borrow;
use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answer::{Condition, Direction, Explanation, Verdict};
use crate::model::series::whole;
use crate::topology::LinkKind;

const IDLE_BPS: u64 = 50_000;

/// One direction. What is not known is `None`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Glance {
    pub from: String,
    pub to: String,
    pub from_site: Option<String>,
    pub to_site: Option<String>,
    pub way: String,
    pub verdict: Verdict,
    pub reason: String,
    pub condition: Condition,
    pub measured_bps: Option<u64>,
    pub capacity_bps: Option<u64>,
    pub load: Option<f64>,
    pub full_seconds: Option<f64>,
    /// The share that was dropped at the port or lost in transit.
    pub loss: Option<f64>,
    /// 0 if the verdict is that there is none.
    pub gap_bps: Option<u64>,
    pub gap_share: Option<f64>,
    pub named_share: Option<f64>,
    /// Some traffic came onto it from another path, or left it for one.
    pub rerouted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LinkGlance {
    pub link: String,
    pub kind: LinkKind,
    /// As an answer's.
    pub uplinks_of: Vec<String>,
    /// The one that ranks higher is first.
    pub ways: Vec<Glance>,
}

/// What a list is sorted by. Each but `name` has the highest first, and what is not known last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sort {
    #[default]
    Concern,
    Name,
    Load,
    Full,
    Loss,
    Gap,
}

fn share(part: Option<u64>, whole: Option<u64>) -> Option<f64> {
    Some(part? as f64 / whole.filter(|&whole| whole > 0)? as f64)
}

impl Direction {
    /// How much it deserves attention: harm, then books that are out, and nothing for the rest.
    pub fn concern(&self) -> u8 {
        match (self.condition, self.verdict) {
            (Condition::Down, _) => 5,
            (Condition::Full, _) => 4,
            (Condition::Lossy | Condition::Degraded, _) => 3,
            (_, Verdict::Gap) => 2,
            (_, Verdict::Overclaimed) => 1,
            _ => 0,
        }
    }

    fn bps(&self, bytes: Option<u64>) -> Option<u64> {
        bytes.map(|bytes| whole(bytes as f64 * 8.0 / self.seconds.max(0.001)))
    }

    pub fn full_seconds(&self) -> Option<f64> {
        self.utilisation.map(|_| self.full.iter().fold(0.0, |sum, span| sum + span.seconds()))
    }

    pub fn loss(&self) -> Option<f64> {
        let offered =
            self.dropped_frames.zip(self.measured_frames).map(|(dropped, sent)| dropped.saturating_add(sent).max(1));
        let in_transit = share(self.transit.map(|transit| transit.lost_bytes), self.measured_bytes);
        share(self.dropped_frames, offered).into_iter().chain(in_transit).reduce(|a, b| a + b)
    }

    fn gap_bytes(&self) -> Option<u64> {
        match self.verdict {
            Verdict::Gap => {
                Some(self.unclaimed_bytes?.max(0).unsigned_abs().max(self.proof.map_or(0, |proof| proof.bytes)))
            }
            Verdict::Unknown => None,
            _ => Some(0),
        }
    }

    pub fn gap_bps(&self) -> Option<u64> {
        self.bps(self.gap_bytes())
    }

    fn glance(&self) -> Glance {
        Glance {
            from: self.from.clone(),
            to: self.to.clone(),
            from_site: self.from_site.clone(),
            to_site: self.to_site.clone(),
            way: self.way(),
            verdict: self.verdict,
            reason: self.reason.clone(),
            condition: self.condition,
            measured_bps: self.bps(self.measured_bytes),
            capacity_bps: self.capacity_bps,
            load: self.utilisation,
            full_seconds: self.full_seconds(),
            loss: self.loss(),
            gap_bps: self.gap_bps(),
            rerouted: !self.rerouted.is_empty(),
            gap_share: share(self.gap_bytes(), self.measured_bytes),
            named_share: share(
                self.named_bytes,
                self.measured_bytes.map(|all| all.max(self.claimed_bytes.unwrap_or(0))),
            ),
        }
    }
}

impl Explanation {
    /// Nothing is wrong with it, and it carries no more than the chatter of its protocols.
    pub fn is_idle(&self) -> bool {
        let is_idle = |way: &Direction| way.bps(way.measured_bytes).is_some_and(|rate| rate < IDLE_BPS);
        !self.needs_attention() && self.directions.iter().all(is_idle)
    }

    pub fn needs_attention(&self) -> bool {
        self.directions.iter().any(|way| way.concern() > 0 || !way.rerouted.is_empty())
    }

    /// Higher for what is to be listed first: trouble, then links that many hosts share and that have no verdict, and
    /// idle links last.
    pub fn prominence(&self) -> impl Ord + use<> {
        let concern = self.directions.iter().map(Direction::concern).max();
        let is_unjudged = self.kind != LinkKind::Host && self.verdict() == Verdict::Unknown;
        let rate = self.directions.iter().map(|way| way.bps(way.measured_bytes)).max();
        let reach = (self.kind == LinkKind::Wan, self.is_shared());
        (concern, self.needs_attention(), !self.is_idle(), is_unjudged, reach, rate)
    }
}

impl Sort {
    fn rank(self, way: &Direction) -> (Option<u64>, Option<u64>) {
        let fine = |value: Option<f64>| value.map(|value| whole(value * 1e9));
        let figure = match self {
            Self::Concern | Self::Name => Some(way.concern().into()),
            Self::Load => fine(way.utilisation),
            Self::Full => fine(way.full_seconds()),
            Self::Loss => fine(way.loss()),
            Self::Gap => way.gap_bps(),
        };
        (figure, way.bps(way.measured_bytes))
    }

    pub fn arrange<T: Borrow<Explanation>>(self, links: &mut [T]) {
        links.sort_by(|a, b| a.borrow().link.cmp(&b.borrow().link));
        if self == Self::Concern {
            links.sort_by_cached_key(|link| Reverse(link.borrow().prominence()));
        } else if self != Self::Name {
            links.sort_by_cached_key(|link| Reverse(link.borrow().directions.iter().map(|way| self.rank(way)).max()));
        }
    }

    pub fn glance(self, link: &Explanation) -> LinkGlance {
        let mut ways: Vec<&Direction> = link.directions.iter().collect();
        ways.sort_by_key(|way| Reverse(self.rank(way)));
        LinkGlance {
            link: link.link.clone(),
            kind: link.kind,
            uplinks_of: link.uplinks_of.clone(),
            ways: ways.into_iter().map(Direction::glance).collect(),
        }
    }
}
