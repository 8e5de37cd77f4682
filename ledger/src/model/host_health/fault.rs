//! Which rises of a counter are faults. A steady trickle is normal on any busy link, so a count must also be a share of the traffic.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Rise, Signal};

/// Fewer packets than this in a second are no fault, whatever their share.
pub const FEWEST: u64 = 10;

/// What a diagnosis was made from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// One dump of the driver's statistics, which are totals since it was loaded.
    Lifetime,
    /// The difference between two dumps.
    TwoDumps,
    /// A pasted kernel log alone.
    Log,
    /// An agent's readings, second by second.
    #[default]
    #[serde(other)]
    Samples,
}

/// The least count, and the least share of the packets, at which a signal is a fault. `None` if any count is.
pub fn floor(signal: Signal) -> Option<(u64, f64)> {
    use Signal::*;
    match signal {
        RingFull | NicBufferFull | NoMemory | PeerDropped | BacklogDropped | Oversized => Some((FEWEST, 1e-4)),
        // These also count what is dropped on purpose: unknown protocols, and a queue's signals to TCP.
        DroppedIn | DroppedOut | QdiscDropped => Some((FEWEST, 1e-3)),
        // Any host that faces the Internet is sent a few malformed packets.
        Unmapped | ErrorsIn | BadChecksum => Some((FEWEST, 1e-3)),
        PauseReceived | PauseSent => Some((100, 1e-4)),
        RdmaResent | RdmaOutOfSequence | RdmaNoBuffer => Some((FEWEST, 1e-4)),
        // RoCE finds its rate by these, so any busy fabric has some.
        RdmaMarked | RdmaSlowed => Some((100, 1e-2)),
        _ => None,
    }
}

/// Signals that say something only beside another.
pub fn is_context(signal: Signal) -> bool {
    use Signal::*;
    matches!(
        signal,
        Retransmitted | OutOfOrder | TimedOut | BroughtUp | LinkLost | RingRestarted | Arrived | RdmaPeerNotReady
    )
}

pub fn is_fault(rise: &Rise, basis: Basis) -> bool {
    let Some((fewest, least_share)) = floor(rise.signal) else { return !is_context(rise.signal) };
    let share = |lost: u64, packets: f64| lost as f64 / (packets + lost as f64);
    match basis {
        Basis::Samples => {
            rise.worst >= fewest && share(rise.worst, rise.packets as f64 / rise.span.seconds().max(1.0)) >= least_share
        }
        // A dump spreads a bad second over a long time.
        Basis::Lifetime if rise.total >= fewest * 100 && least_share < 1e-3 => true,
        _ => rise.total >= fewest && share(rise.total, rise.packets as f64) >= least_share / 10.0,
    }
}

/// Whether a rise that an agent saw could be part of a cause.
pub fn may_matter(rise: &Rise) -> bool {
    is_fault(rise, Basis::Samples)
}
