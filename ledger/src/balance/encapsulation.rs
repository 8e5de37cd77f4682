//! What switches add to each frame, and the sign that a link has some that nobody declared.
//!
//! It is only ever suggested: a fitted figure, adopted unasked, would hide real gaps.

use crate::answer::{Direction, Suggestion};
use crate::model::traffic::Traffic;

pub const KNOWN: [(&str, i32); 7] =
    [("vxlan", 50), ("vxlan6", 70), ("geneve", 50), ("gre", 24), ("macsec", 32), ("vlan", 4), ("mpls", 4)];

/// If the port saw the frames that the agents claim and only their size differs, by how much.
///
/// `timing` is the share of the traffic that the span's edges leave in doubt.
pub(crate) fn suggest(direction: &Direction, link: &str, claimed: Traffic, timing: f64) -> Option<Suggestion> {
    let (bytes, frames) =
        (direction.measured_bytes? as f64, direction.measured_frames.filter(|&frames| frames >= 1000)? as f64);
    let (claimed_bytes, claimed_frames) = (direction.claimed_bytes? as f64, claimed.frames as f64);
    let extra = bytes / frames - claimed_bytes / claimed_frames;
    // Traffic that nobody claims would bring frames of its own, in at least this proportion.
    let (more_frames, more_bytes) = ((frames / claimed_frames - 1.0).abs(), (extra * frames / claimed_bytes).abs());
    if more_frames > (more_bytes / 4.0).max(timing.min(more_bytes / 2.0)) {
        return None;
    }
    let near = |size: i32| (extra - f64::from(size)).abs() <= 1.0 + f64::from(size) / 50.0;
    let known = KNOWN.into_iter().find(|(_, size)| near(*size));
    let size = known
        .map(|(_, size)| size)
        .or((-100..=200).find(|&size| size != 0 && (extra - f64::from(size)).abs() <= 0.5))?;
    let why = format!(
        "the port counts the same frames as the agents, each {} B {}",
        size.abs(),
        if size > 0 { "longer" } else { "shorter" }
    );
    let add = match known.filter(|_| size > 4) {
        Some((name, _)) => format!("encapsulation = \"{name}\"  # in the [[link]] {link}"),
        None => format!(
            "framing = {}  # in the [[link]] {link}, in place of any encapsulation",
            direction.framing_bytes + size
        ),
    };
    Some(Suggestion { why, add })
}
