//! Holds a port's scaled flow samples against its counter.

use serde::{Deserialize, Serialize};

use crate::model::ranking::Estimate;
use crate::model::time::Span;

/// The share by which the two may always differ, for frames that are not IP, and flows that time out late.
const TOLERANCE: f64 = 0.02;
/// The same in bytes: a frame, for VLAN tags that the framing may lack; and a second, for LLDP, LACP and the like.
const PER_FRAME: f64 = 8.0;
const PER_SECOND: f64 = 1250.0;
/// The standard deviations that chance may account for: in one minute, and in all the minutes of a span. A fleet's
/// ports are checked all the time, so they are more than those of a figure's error.
pub const IN_A_MINUTE: f64 = 4.5;
pub const IN_A_SPAN: f64 = 3.5;
/// With fewer samples, a rate that is out by half would pass.
const ENOUGH_SAMPLES: f64 = 30.0;
/// The share of a difference that may be put down to timing. More could as well be a wrong rate.
const BY_TIMING: f64 = 0.15;

/// The bytes by which the samples may be under the counter, and over it.
pub type Slack = [f64; 2];

fn plus(a: Slack, b: Slack) -> Slack {
    [a[0] + b[0], a[1] + b[1]]
}

/// A counter and the samples of the same time. It is a part of a stored record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub span: Span,
    pub seconds: f64,
    pub counted: f64,
    pub sampled: Estimate,
    /// The variance that the samples would have if they were of what was counted.
    pub variance: f64,
    /// For a cached counter and the clocks, at the start and at the end. Two times that adjoin need none between them.
    pub edges: [Slack; 2],
    /// For the edges within it, and the framing.
    pub slack: Slack,
    /// The bytes that may have been sampled, and then dropped before the counter.
    pub dropped: f64,
}

impl Comparison {
    pub fn merge(&mut self, later: &Self) {
        if self.seconds == 0.0 {
            *self = *later;
            return;
        } else if later.seconds == 0.0 {
            return;
        } else if self.span.end != later.span.start {
            self.slack = plus(self.slack, plus(self.edges[1], later.edges[0]));
        }
        self.span = self.span.hull(later.span);
        self.seconds += later.seconds;
        self.counted += later.counted;
        self.sampled += later.sampled;
        self.variance += later.variance;
        self.edges[1] = later.edges[1];
        self.slack = plus(self.slack, later.slack);
        self.dropped += later.dropped;
    }

    pub fn ratio(&self) -> Option<f64> {
        (self.counted > 0.0).then(|| self.sampled.bytes / self.counted)
    }

    /// Whether what was counted should have given so many samples.
    pub fn expects(&self, samples: f64) -> bool {
        self.counted > self.seconds * PER_SECOND && self.counted * self.counted >= samples * self.variance
    }

    /// How far the two differ beyond what timing and so many standard deviations explain.
    pub fn unexplained(&self, deviations: f64) -> f64 {
        let over = self.sampled.bytes - self.counted;
        let timing = plus(self.edges[0], self.edges[1])[usize::from(over > 0.0)];
        (over.abs() - timing - deviations * self.variance.sqrt()).max(0.0)
    }

    /// Whether its agreeing means anything.
    pub fn is_telling(&self) -> bool {
        let timeless = Self { edges: Default::default(), ..*self };
        let most = self.counted * BY_TIMING;
        self.sampled.samples >= ENOUGH_SAMPLES && timeless.allows(IN_A_SPAN, [most, most + self.dropped])
    }

    pub fn agrees(&self, deviations: f64) -> bool {
        self.allows(deviations, plus(self.slack, [0.0, self.dropped]))
    }

    fn allows(&self, deviations: f64, slack: Slack) -> bool {
        // A count of few samples is often further over its mean than a normal law says.
        let skew = deviations * deviations / 3.0 * self.sampled.grain();
        let slack = slack[usize::from(self.sampled.bytes > self.counted)];
        let always = self.counted * TOLERANCE + self.sampled.frames * PER_FRAME + self.seconds * PER_SECOND;
        self.unexplained(deviations) <= skew + slack + always
    }
}
