//! One interface that is being counted on: squares the hooks' counts with the NIC's, window by window.

use std::net::IpAddr;

use ledger::collect::cardinality::Owners;
use ledger::collect::classify::{Addresses, Count, Sorter};
use ledger::collect::kernel_bypass::{Residue, Silence, between};
use ledger::model::host_sample::{Claim, InterfaceReport, Peer};
use ledger::model::owner::{Kind, Owner};
use ledger::model::port_sample::{Mac, PortSample};
use ledger::model::traffic::Traffic;
use nic_stats::ethtool::Driver;

/// Everything that the NIC counts, at one instant.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub sample: PortSample,
    pub xdp: bool,
    pub functions: Vec<PortSample>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hooked {
    /// By this method.
    Yes(&'static str),
    /// It was lost during this window, for this reason.
    Interrupted(&'static str),
    Failed(String),
    Off,
}

pub struct Interface {
    pub name: String,
    pub driver: Driver,
    pub hooked: Hooked,
    /// Those of the device and of all that are stacked on it.
    pub addresses: Vec<IpAddr>,
    pub mac: Option<Mac>,
    /// If not, this is its last window.
    pub wanted: bool,
    /// The hook came back only after this window had begun.
    pub catching_up: bool,
    last: Reading,
    /// Whether `last` has been in a report.
    reported: bool,
    sorter: Sorter,
    residue: [Residue; 2],
    silence: [Silence; 2],
}

/// A claim for bytes that only the NIC saw.
pub fn unplaced(kind: Kind, path: Option<&str>, [rx, tx]: [Traffic; 2], owners: &mut Owners) -> Option<Claim> {
    (rx.bytes > 0 || tx.bytes > 0).then(|| {
        let owner = owners.intern(&Owner { program: path.map(String::from), ..Owner::of_kind(kind) });
        Claim { owner, peer: Peer::Unknown, rx, tx, ..Claim::default() }
    })
}

fn sum(amounts: impl Iterator<Item = [Traffic; 2]>) -> [Traffic; 2] {
    amounts.fold(Default::default(), |[mut rx, mut tx], more| {
        rx += more[0];
        tx += more[1];
        [rx, tx]
    })
}

impl Interface {
    pub fn new(name: String, hooked: Hooked, first: Reading) -> Self {
        let (addresses, sorter, residue, silence) = Default::default();
        Self {
            name,
            driver: Driver::default(),
            hooked,
            addresses,
            mac: None,
            wanted: true,
            catching_up: false,
            last: first,
            reported: false,
            sorter,
            residue,
            silence,
        }
    }

    pub fn last_sample(&self) -> PortSample {
        self.last.sample
    }

    pub fn own_addresses(&self) -> Vec<IpAddr> {
        self.sorter.addresses(&self.addresses)
    }

    /// What the NIC counted beyond `hooks` since the last reading.
    fn beyond_the_hooks(&mut self, now: &Reading, hooks: [Traffic; 2], owners: &mut Owners) -> Vec<Claim> {
        let mut claims = Vec::new();
        if let Some(driver) = between(&self.last.sample, &now.sample) {
            let xdp = now.xdp || self.last.xdp;
            let silent = [0, 1].map(|n| self.silence[n].is_fault(driver[n], hooks[n])).contains(&true);
            if silent && !xdp && matches!(self.hooked, Hooked::Yes(_)) {
                self.hooked = Hooked::Interrupted("it saw none of the NIC's frames");
            }
            if std::mem::take(&mut self.catching_up) || !matches!(self.hooked, Hooked::Yes(_)) {
                claims.extend(unplaced(Kind::Unseen, None, [0, 1].map(|n| driver[n].saturating_sub(hooks[n])), owners));
            } else if xdp {
                let residue = [0, 1].map(|side| self.residue[side].take(driver[side], hooks[side]));
                claims.extend(unplaced(Kind::Bypass, Some("XDP"), residue, owners));
            }
        }
        let functions =
            self.last.functions.iter().zip(&now.functions).filter_map(|(before, after)| between(before, after));
        claims.extend(unplaced(Kind::Bypass, Some("SR-IOV"), sum(functions), owners));
        claims
    }

    /// Ends a window. `now` is `None` if the interface is gone.
    pub fn close(
        &mut self,
        now: Option<Reading>,
        counts: &[Count],
        host: &Addresses,
        owners: &mut Owners,
    ) -> InterfaceReport {
        let mut claims = self.sorter.sort(counts, host, owners, self.last.sample.at);
        let mut samples = if self.reported { Vec::new() } else { vec![self.last.sample] };
        if let Some(now) = now {
            let hooks = sum(counts.iter().map(|count| [count.rx, count.tx]));
            claims.extend(self.beyond_the_hooks(&now, hooks, owners));
            samples.push(now.sample);
            (self.last, self.reported) = (now, true);
        }
        let guests = self.sorter.guests(&self.addresses);
        InterfaceReport {
            name: self.name.clone(),
            addresses: self.own_addresses(),
            guests,
            samples,
            claims,
            mac: self.mac,
        }
    }
}

#[cfg(test)]
mod tests {
    use ledger::collect::classify::Ends;
    use ledger::model::port_sample::Field;
    use ledger::model::time::Time;

    use super::*;

    /// After receiving this many frames of 1,000 bytes.
    fn sample(second: i64, frames: u64) -> PortSample {
        let sample =
            Field::ALL[..4].iter().fold(PortSample::new(Time::from_secs(second)), |s, &field| s.with(field, 0));
        sample.with(Field::InOctets, frames * 1000).with(Field::InPackets, frames)
    }

    fn received(interface: &mut Interface, now: Reading, hooked_frames: u64) -> Vec<(String, u64)> {
        let rx = Traffic { bytes: hooked_frames * 1000, frames: hooked_frames, padding: 0 };
        let count = Count { ends: Ends::NotIp, rx, ..Count::default() };
        let mut owners = Owners::default();
        let claims = interface.close(Some(now), &[count], &Addresses::default(), &mut owners).claims;
        claims.iter().map(|claim| (owners.list()[claim.owner].what(), claim.rx.bytes)).collect()
    }

    #[test]
    fn virtual_functions_are_claims_beside_the_hooks_and_a_reset_one_adds_nothing() {
        let reading = |second, nic, vfs: [u64; 2]| Reading {
            sample: sample(second, nic),
            functions: vfs.map(|frames| sample(second, frames)).into(),
            xdp: false,
        };
        let mut interface = Interface::new("eth0".into(), Hooked::Yes("tcx"), reading(0, 100, [50, 900]));
        let claims = received(&mut interface, reading(10, 130, [58, 2]), 30);
        let expected = [("kernel", 30_000), ("kernel bypass SR-IOV", 8000)];
        assert_eq!(claims, expected.map(|(what, bytes)| (what.to_owned(), bytes)));
    }

    #[test]
    fn a_driver_that_shows_a_burst_one_window_late_is_no_fault() {
        let reading = |second, frames| Reading { sample: sample(second, frames), ..Reading::default() };
        let mut interface = Interface::new("eth0".into(), Hooked::Yes("tcx"), reading(0, 100));
        received(&mut interface, reading(1, 100), 500);
        assert_eq!(received(&mut interface, reading(2, 600), 0), [("kernel".into(), 0)]);
        assert_eq!(interface.hooked, Hooked::Yes("tcx"));
    }

    #[test]
    fn a_hook_that_falls_silent_is_a_fault_and_not_a_clean_zero() {
        let reading = |second, frames| Reading { sample: sample(second, frames), ..Reading::default() };
        let mut interface = Interface::new("eth0".into(), Hooked::Yes("tcx"), reading(0, 100));
        assert_eq!(received(&mut interface, reading(10, 600), 0).pop(), Some(("unseen".into(), 500_000)));
        assert!(matches!(interface.hooked, Hooked::Interrupted(_)));
    }
}
