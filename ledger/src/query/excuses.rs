//! What else can make a counter differ from the claims, on a link in a ring or in a fabric.

use std::time::Duration;

use crate::answer::Proof;
use crate::attribute::notes::Note;
use crate::summary::record::Way;

/// The bytes that VXLAN adds to a frame, over IPv4 and IPv6, without a VLAN tag and with one.
const VXLAN: [f64; 4] = [50.0, 54.0, 70.0, 74.0];
pub const LONGEST_HEADER: u64 = 78;
/// How far from a change of routes the bytes that it misplaced can be.
const NEAR: Duration = Duration::from_mins(3);

fn excess(way: &Way) -> f64 {
    way.usage.bytes as f64 - way.claimed.bytes as f64
}

/// The port of the same ring that lacks what this link has too much of, or with `is_gap` false has what it lacks.
pub fn rerouted_at(way: &Way, proof: Proof, is_gap: bool) -> Option<String> {
    let changes =
        way.notes.get(&Note::RouteChange).filter(|noted| noted.during.widen(NEAR).within(proof.span) > Duration::ZERO);
    let late = changes.map_or(0, |noted| noted.bytes);
    let mirrored = way.notes.iter().filter_map(|(note, noted)| {
        let (port, opposite) = match note {
            Note::Short(port) if is_gap => (port, Note::Over(port.clone())),
            Note::Over(port) if !is_gap => (port, Note::Short(port.clone())),
            _ => return None,
        };
        // Late news of a failover and of its end err in opposite ways, and hide each other in the sum.
        Some((noted.bytes.saturating_sub(way.noted(&opposite)).max(noted.bytes.min(late)), port))
    });
    mirrored.max().filter(|(bytes, _)| *bytes >= proof.bytes / 2).map(|(_, port)| port.clone())
}

pub enum Tunnel {
    /// The port counts the agents' frames, each longer by this.
    Headers(u64),
    /// Longer frames explain much of the difference, and further frames the rest.
    Perhaps,
}

/// Whether the unclaimed bytes of a group's uplinks are the headers of a tunnel between leaves.
pub fn tunnel(way: &Way) -> Option<Tunnel> {
    let claimed = Some(way.claimed.raw.frames as f64).filter(|&frames| frames > 0.0)?;
    let extra = excess(way);
    let Some(frames) = way.usage.frames.map(|frames| frames as f64).filter(|&frames| frames > 0.0) else {
        return (extra <= claimed * LONGEST_HEADER as f64).then_some(Tunnel::Perhaps);
    };
    // A difference of means, so that it does not depend on which frames fell at the span's edges.
    let longer = way.usage.bytes as f64 / frames - way.claimed.bytes as f64 / claimed;
    let further = (frames / claimed - 1.0).abs();
    let is_vxlan = VXLAN.iter().any(|size| (longer - size).abs() <= 2.5);
    // Where only a part of the traffic is in a tunnel, the frames must agree more closely.
    let allowed = longer * claimed / way.claimed.bytes.max(1) as f64 / if is_vxlan { 4.0 } else { 10.0 };
    match longer {
        _ if !(1.0..=LONGEST_HEADER as f64).contains(&longer) => None,
        _ if further <= allowed => Some(Tunnel::Headers(crate::model::series::whole(longer * claimed))),
        _ => (longer * frames >= extra / 2.0).then_some(Tunnel::Perhaps),
    }
}

/// Whether a group's uplinks have the same gap both ways, and its ports without agents cannot be the source. That is
/// traffic which only passes through it, or which goes between its own hosts by a router above it.
pub fn passes_through(way: &Way, back: &Way, uncertainty: u64) -> bool {
    let [own, other] = [way, back].map(excess);
    let is_mirrored =
        back.is_measured() && other >= own / 2.0 && (own - other).abs() <= (own / 20.0).max(uncertainty as f64);
    let spare = way.noted(&Note::WithoutAgents).saturating_sub(way.noted(&Note::OfAgentless));
    let stayed = way.noted(&Note::Stayed).max(back.noted(&Note::Stayed));
    own > 0.0 && is_mirrored && ((spare as f64) < own / 2.0 || stayed as f64 >= own * 0.9)
}

/// The busy ports of a group that may lead to switches that are not configured.
pub fn strangers(way: &Way) -> Vec<String> {
    way.notes
        .keys()
        .filter_map(|note| if let Note::Stranger(port) = note { Some(port.clone()) } else { None })
        .collect()
}
