//! A host's link in three steps: the switch's port, the NIC's driver, and the agent's hooks.

use std::time::Duration;

use crate::answer::Steps;
use crate::measure::link::{Measurement, Member};
use crate::model::port_sample::Field;
use crate::model::traffic::{Traffic, total};
use crate::topology::End;

/// What the host's drivers counted in the same time, in the port's terms but for padding. `None` if that is not known.
pub fn driver_bytes(members: &[Member], from: usize, part: &Measurement, window: Duration) -> Option<u64> {
    let of_member = |member: &Member| {
        let end = member.link.ends.iter().position(|end| matches!(end, End::Host(_)))?;
        // Its readings are at the ends of the agent's windows, and are split at the span's edges as the claims are.
        let rise = |field| {
            let stretches = member.meters[end].stretches(field);
            let steps = stretches.iter().flat_map(|own| own.steps_in(part.span).map(move |step| (own, own.step(step))));
            let is_whole = stretches.iter().any(|own| own.span().widen(window).holds(part.span));
            is_whole.then(|| total(steps.map(|(own, step)| part.share(step, own.estimate(step)))))
        };
        let [bytes, frames] =
            if end == from { [Field::OutOctets, Field::OutPackets] } else { [Field::InOctets, Field::InPackets] };
        Some(part.counter.habits().framing.bytes(Traffic { bytes: rise(bytes)?, frames: rise(frames)?, padding: 0 }))
    };
    members.iter().map(of_member).collect::<Option<Vec<u64>>>().map(total)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    SwitchToDriver,
    DriverToEbpf,
}

impl Step {
    /// That at which the figures are furthest apart.
    pub fn widest(steps: &Steps) -> Option<Self> {
        let inner = steps.driver_bytes?.abs_diff(steps.ebpf_bytes?);
        let outer = steps.switch_bytes.zip(steps.driver_bytes).map(|(switch, driver)| switch.abs_diff(driver));
        Some(if outer > Some(inner) { Self::SwitchToDriver } else { Self::DriverToEbpf })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::SwitchToDriver => "switch_to_driver",
            Self::DriverToEbpf => "driver_to_ebpf",
        }
    }
}
