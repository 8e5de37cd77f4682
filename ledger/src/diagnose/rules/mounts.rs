//! Tells a slow filer from a slow path, by setting the time of its operations against the round trip of their TCP.

use std::collections::BTreeMap;

use super::Case;
use crate::diagnose::diagnosis::{MountTime, Slow};
use crate::model::host_sample::{Mount, Operations};
use crate::model::text::{count, percent};

/// An operation that takes less is not slow.
const SLOW_MS: f64 = 20.0;
/// The transfer of more than this, or the wait behind it, can take that long on a sound path.
const SMALL_BYTES: u64 = 32 << 10;
const FEWEST: u64 = 5;
const LISTED: usize = 8;

fn time(mount: Mount, case: &Case) -> Option<MountTime> {
    let all = mount.operations.into_iter().fold(Operations::default(), Operations::plus);
    let mean = |own: Operations| (own.count > 0).then(|| own.answer_ms as f64 / own.count as f64);
    let (answer_ms, queue_ms) = (mean(all).filter(|_| all.count >= FEWEST)?, all.queue_ms as f64 / all.count as f64);
    let path = mount.server.and_then(|server| case.nfs_paths.get(&server)).filter(|(fare, _)| fare.samples > 0);
    let rtt_ms = path.map(|(fare, _)| fare.rtt_micros as f64 / fare.samples as f64 / 1000.0);
    let resent = path.map_or(0.0, |(fare, frames)| fare.retransmits as f64 / (*frames).max(1) as f64);
    let is_small = all.bytes / all.count <= SMALL_BYTES;
    let (slow, why) = match rtt_ms {
        _ if answer_ms + queue_ms < SLOW_MS => (None, String::new()),
        _ if answer_ms < SLOW_MS && queue_ms > answer_ms && is_small => {
            (Some(Slow::Client), format!(", after {queue_ms:.0} ms in this host's own queue"))
        }
        _ if resent >= 0.01 => {
            (Some(Slow::Path), format!(": the path is slow, with {} of segments sent again", percent(resent.min(1.0))))
        }
        Some(rtt) if rtt * 2.0 >= answer_ms.max(SLOW_MS) => {
            (Some(Slow::Path), format!(": the path is slow, with a round trip of {rtt:.1} ms"))
        }
        Some(rtt) if is_small && rtt * 4.0 <= answer_ms => {
            (Some(Slow::Filer), format!(": the filer is slow, since the round trip is only {rtt:.1} ms"))
        }
        Some(rtt) => (
            Some(Slow::Unknown),
            format!("; the round trip is {rtt:.1} ms, and the rest may be the filer or the transfer itself"),
        ),
        None => (Some(Slow::Unknown), "; no round trip is known, so it may be the filer or the path".into()),
    };
    let text =
        format!("NFS {} took {answer_ms:.1} ms for each of {}{why}", mount.export, count(all.count, "operation"));
    let [read_ms, write_ms, other_ms] = mount.operations.map(mean);
    Some(MountTime {
        export: mount.export,
        operations: all.count,
        answer_ms,
        queue_ms,
        read_ms,
        write_ms,
        other_ms,
        rtt_ms,
        slow,
        text,
    })
}

pub(super) fn judge(case: &Case) -> Vec<MountTime> {
    let mut sums: BTreeMap<&str, Mount> = BTreeMap::new();
    for mount in &case.mounts {
        let sum =
            sums.entry(&mount.export).or_insert_with(|| Mount { operations: Default::default(), ..mount.clone() });
        sum.operations = [0, 1, 2].map(|kind| sum.operations[kind].plus(mount.operations[kind]));
    }
    let mut times: Vec<MountTime> = sums.into_values().filter_map(|mount| time(mount, case)).collect();
    times.sort_by(|a, b| (b.answer_ms + b.queue_ms).total_cmp(&(a.answer_ms + a.queue_ms)));
    times.truncate(LISTED);
    times
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::traffic::Fare;

    /// For 100 operations, each of this size and time, over 1,000 segments.
    fn slow(bytes: u64, [queue, answer]: [u64; 2], rtt_ms: Option<u64>, retransmits: u64) -> Option<Slow> {
        let (server, own) = (
            [198, 18, 0, 1].into(),
            Operations { count: 100, bytes: bytes * 100, queue_ms: queue * 100, answer_ms: answer * 100 },
        );
        let mounts = vec![Mount {
            export: "nas:/data".into(),
            server: Some(server),
            operations: [own, Default::default(), Default::default()],
        }];
        let nfs_paths = rtt_ms
            .map(|rtt| (server, (Fare { retransmits, rtt_micros: rtt * 1000, samples: 1 }, 1000)))
            .into_iter()
            .collect();
        judge(&Case { mounts, nfs_paths, ..Case::default() })[0].slow
    }

    #[test]
    fn the_filer_is_blamed_only_when_neither_the_path_nor_the_size_can_be_the_reason() {
        assert_eq!(slow(4096, [0, 2], Some(1), 0), None);
        assert_eq!(slow(4096, [0, 80], Some(1), 0), Some(Slow::Filer));
        assert_eq!([slow(4096, [0, 80], Some(70), 0), slow(4096, [0, 80], Some(1), 30)], [Some(Slow::Path); 2]);
        assert_eq!(slow(4096, [90, 2], Some(1), 0), Some(Slow::Client));
        assert_eq!(
            [slow(1 << 20, [0, 80], Some(1), 0), slow(4096, [0, 80], None, 0), slow(1 << 20, [90, 2], Some(1), 0)],
            [Some(Slow::Unknown); 3]
        );
    }
}
