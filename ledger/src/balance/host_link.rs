//! A host's link in three steps: the switch's port, the NIC's driver, and the agent's hooks.

use crate::answer::{Direction, Steps, Verdict};
use crate::measure::link::{Measurement, Meter};
use crate::model::port_sample::Field;
use crate::model::traffic::{Traffic, total};
use crate::samples::books::Books;
use crate::topology::{Bundle, End};

/// Fills in the three figures, and says in the reason which step they part at.
pub fn check(books: &Books, bundle: &Bundle, from: usize, seen: &Measurement, padding: u64, direction: &mut Direction) {
    let spans = seen.spans();
    let by_driver = bundle.members.iter().map(|link| {
        let end = link.ends.iter().position(|end| matches!(end, End::Host(_)))?;
        let (meter, sends) = (Meter::at(books, &link.ends[end]), end == from);
        let [bytes, frames] =
            if sends { [Field::OutOctets, Field::OutPackets] } else { [Field::InOctets, Field::InPackets] };
        // Its readings are at the ends of the agent's windows, and are split at the span's edges as the claims are.
        let rise = |field| {
            let stretches = meter.stretches(field);
            let is_whole = spans.iter().all(|span| {
                stretches.iter().any(|own| own.span().widen(books.timing.window).overlap(*span) == Some(*span))
            });
            is_whole.then(|| {
                total(stretches.iter().flat_map(|own| own.steps()).map(|(window, rise)| seen.share(window, rise)))
            })
        };
        Some(seen.habits().framing.bytes(Traffic { bytes: rise(bytes)?, frames: rise(frames)?, padding: 0 }))
    });
    let padding = if seen.habits().framing.padded { padding } else { 0 };
    let driver_bytes = by_driver.collect::<Option<Vec<u64>>>().map(|each| total(each).saturating_add(padding));
    let at_a_switch = seen.parts.iter().all(|part| matches!(part.meter.end, End::Switch(_)));
    let (switch_bytes, ebpf_bytes) = (direction.measured_bytes.filter(|_| at_a_switch), direction.claimed_bytes);
    let apart = |a: Option<u64>, b: Option<u64>| a.zip(b).map(|(a, b)| a.abs_diff(b));
    let is_out = matches!(direction.verdict, Verdict::Gap | Verdict::Overclaimed);
    let step = match (apart(switch_bytes, driver_bytes), apart(driver_bytes, ebpf_bytes)) {
        (Some(outer), Some(inner)) if is_out && outer > inner => Some((
            "switch_to_driver",
            "the switch's port and the NIC's driver: look at the cabling, the framing and the NIC's own drops",
        )),
        (_, Some(_)) if is_out => {
            Some(("driver_to_ebpf", "the NIC's driver and the agent's hooks: something on the host bypasses them"))
        }
        _ => None,
    };
    if let Some((_, words)) = step {
        direction.reason = format!("{}; the figures part between {words}", direction.reason);
    }
    direction.steps =
        Some(Steps { switch_bytes, driver_bytes, ebpf_bytes, differs_at: step.map(|(name, _)| name.into()) });
}
