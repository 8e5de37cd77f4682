//! What else can make a counter differ from the claims, on a link in a ring or in a fabric.

use std::time::Duration;

use crate::answer::Proof;
use crate::attribute::notes::Note;
use crate::model::time::Time;
use crate::model::traffic::{Rate, total};
use crate::summary::record::Way;

/// The bytes that VXLAN adds to a frame, over IPv4 and IPv6, without a VLAN tag and with one.
const VXLAN: [f64; 4] = [50.0, 54.0, 70.0, 74.0];
const LONGEST_HEADER: f64 = 78.0;
/// How far from a change of routes the bytes that it misplaced can be.
const NEAR: Duration = Duration::from_mins(3);
const BRIEF: Duration = Duration::from_mins(1);
/// The part of a span that its ends are taken to be.
const EDGES: Duration = Duration::from_secs(20);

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
        // Timing moves bytes between neighbouring windows. That cancels, but for those at the span's ends.
        let (opposite, time) = (way.noted(&opposite), way.usage.time.max(EDGES));
        let at_the_ends = Rate::of(noted.bytes.saturating_add(opposite), time).bytes_in(EDGES);
        let net = noted.bytes.saturating_add(at_the_ends).saturating_sub(opposite);
        // Late news of a failover and of its end err in opposite ways, and hide each other in the sum.
        Some((noted.bytes.min(net.max(late)), port))
    });
    mirrored.max().filter(|(bytes, _)| *bytes >= proof.bytes / 2).map(|(_, port)| port.clone())
}

/// Whether a brief gap lies where a detour over this link, of at least its size, begins or ends. The counters alone
/// cannot tell that moment exactly.
pub fn is_at_the_edge_of_a_detour(way: &Way, proof: Proof) -> bool {
    let Some(whole) = way.usage.span().filter(|_| proof.span.duration() <= BRIEF) else { return false };
    let near = proof.span.widen(EDGES);
    let is_near = |at: Time| whole.start.max(near.start) < at && at < whole.end.min(near.end);
    way.notes.iter().any(|(note, noted)| {
        matches!(note, Note::Detour(detour) if detour.is_added)
            && noted.bytes >= proof.bytes
            && noted.during.spans().iter().any(|span| is_near(span.start) || is_near(span.end))
    })
}

/// The link whose failure can have lost traffic during `proof`: after this one, or with `is_gap` false before it.
pub fn lost_at(way: &Way, proof: Proof, is_gap: bool) -> Option<String> {
    way.notes.iter().find_map(|(note, noted)| match (note, is_gap) {
        (Note::LostAfter(link), true) | (Note::LostBefore(link), false) => {
            (noted.during.within(proof.span) > Duration::ZERO).then(|| link.clone())
        }
        _ => None,
    })
}

pub enum Tunnel {
    /// The port counts the agents' frames, each longer by this.
    Headers(u64),
    /// Longer frames explain much of the difference, and further frames the rest.
    Perhaps,
}

/// Whether a gap on a group's uplinks is the headers of a tunnel between leaves. `uncertainty` is the width of its bound.
pub fn tunnel(way: &Way, proof: Proof, uncertainty: u64) -> Option<Tunnel> {
    let (claimed, frames) = (way.claimed.raw.frames as f64, way.usage.frames.unwrap_or(0) as f64);
    let lost = way.notes.iter().filter(|(note, _)| matches!(note, Note::LostAfter(_) | Note::LostBefore(_)));
    let uncertainty = uncertainty.saturating_add(total(lost.map(|(_, noted)| noted.bytes)));
    // The claims beside the span's edges have headers too.
    let per_byte = (claimed / way.claimed.bytes.max(1) as f64).max(frames / way.usage.bytes.max(1) as f64);
    let could_be_headers = proof.bytes as f64 <= (claimed + uncertainty as f64 * per_byte) * LONGEST_HEADER;
    if claimed == 0.0 || frames == 0.0 {
        return could_be_headers.then_some(Tunnel::Perhaps);
    }
    // A difference of means, so that it depends little on which frames fell at the span's edges.
    let longer = way.usage.bytes as f64 / frames - way.claimed.bytes as f64 / claimed;
    let is_a_header = (1.0..=LONGEST_HEADER).contains(&longer);
    let further = (frames / claimed - 1.0).abs();
    let is_vxlan = VXLAN.iter().any(|size| (longer - size).abs() <= 2.5);
    // Where only a part of the traffic is in a tunnel, the frames must agree more closely.
    let allowed = longer * claimed / way.claimed.bytes.max(1) as f64 / if is_vxlan { 4.0 } else { 10.0 };
    if is_a_header && further <= allowed && proof.bytes as f64 <= longer * claimed * 1.05 {
        return Some(Tunnel::Headers(crate::model::series::whole(longer * claimed)));
    }
    // Frames of another size at the edges can hide that the rest are longer.
    let may_be_longer =
        (longer * frames + uncertainty as f64) >= proof.bytes as f64 / 2.0 || uncertainty >= proof.bytes / 8;
    (may_be_longer && could_be_headers).then_some(Tunnel::Perhaps)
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
