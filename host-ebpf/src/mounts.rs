//! The host's NFS mounts: which export each is, and how long its operations take.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ledger::model::host_sample::{MAX_MOUNTS, Mount, Operations};
use ledger::model::text::bounded;

/// The host's own if the agent may see it, and else the agent's.
fn read(file: &str) -> String {
    let bytes = std::fs::read(format!("/proc/1/{file}")).or_else(|_| std::fs::read(format!("/proc/self/{file}")));
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

fn export(source: &str) -> String {
    bounded(&source.replace("\\040", " "))
}

fn server(options: &str) -> Option<IpAddr> {
    options.split(',').find_map(|option| option.strip_prefix("addr=")?.split('%').next()?.parse().ok())
}

/// Each device's export and server. Exports of one file system share a device, which is then the folder above them all.
#[derive(Debug, Default)]
pub struct Exports(BTreeMap<u32, (String, Option<IpAddr>)>);

impl Exports {
    pub fn of_this_host() -> Self {
        Self::parse(&read("mountinfo"))
    }

    fn parse(mountinfo: &str) -> Self {
        let mut all = Self::default();
        let mount = |line: &str| {
            let (own, rest) = line.split_once(" - ")?;
            let ((major, minor), mut rest) = (own.split(' ').nth(2)?.split_once(':')?, rest.split(' '));
            rest.next().filter(|kind| matches!(*kind, "nfs" | "nfs4"))?;
            Some((
                major.parse::<u32>().ok()? << 20 | minor.parse::<u32>().ok()?,
                export(rest.next()?),
                server(rest.next()?),
            ))
        };
        for (device, export, server) in mountinfo.lines().filter_map(mount) {
            let (known, _) = all.0.entry(device).or_insert((export.clone(), server));
            let shared: Vec<&str> =
                known.split('/').zip(export.split('/')).take_while(|(a, b)| a == b).map(|(a, _)| a).collect();
            *known = if shared.len() > 1 {
                shared.join("/")
            } else {
                format!("{}/", known.split('/').next().unwrap_or_default())
            };
        }
        all
    }

    pub fn of(&self, device: u32) -> Option<String> {
        self.0.get(&device).map(|(export, _)| export.clone())
    }

    pub fn only(&self, server: IpAddr) -> Option<String> {
        ledger::only(self.0.values().filter(|(_, own)| *own == Some(server))).map(|(export, _)| export.clone())
    }
}

/// Totals since each was mounted, by export.
fn totals(mountstats: &str) -> BTreeMap<String, Mount> {
    let mut all = BTreeMap::new();
    for text in format!("\n{mountstats}")
        .split("\ndevice ")
        .filter(|text| text.lines().next().is_some_and(|first| first.contains(" with fstype nfs")))
    {
        let Some((head, operations)) = text.split_once("per-op statistics") else { continue };
        let options = head.lines().find_map(|line| line.trim().strip_prefix("opts:")).unwrap_or_default();
        let mut mount = Mount {
            export: export(head.split(' ').next().unwrap_or_default()),
            server: server(options.trim()),
            ..Mount::default()
        };
        for (name, figures) in operations.lines().filter_map(|line| line.trim().split_once(':')) {
            let figures: Vec<u64> = figures.split_whitespace().map_while(|figure| figure.parse().ok()).collect();
            let [count, _, _, sent, received, queue_ms, answer_ms, ..] = figures[..] else { continue };
            let own = &mut mount.operations[match name {
                "READ" | "READ_PLUS" => 0,
                "WRITE" | "COMMIT" => 1,
                _ => 2,
            }];
            *own = own.plus(Operations { count, bytes: sent.saturating_add(received), queue_ms, answer_ms });
        }
        all.entry(mount.export.clone()).or_insert(mount);
    }
    all
}

#[derive(Debug, Default)]
pub struct Mounts(BTreeMap<String, Mount>);

impl Mounts {
    /// What was done since the last call, on the busiest.
    pub fn take(&mut self) -> Vec<Mount> {
        if !crate::nfs::is_in_use() {
            return self.since("");
        }
        let mut used = self.since(&read("mountstats"));
        // mountstats gives the server's address only for version 3.
        let exports =
            if used.iter().any(|mount| mount.server.is_none()) { Exports::of_this_host() } else { Exports::default() };
        for mount in used.iter_mut().filter(|mount| mount.server.is_none()) {
            mount.server =
                exports.0.values().find(|(export, _)| mount.export.starts_with(export)).and_then(|(_, server)| *server);
        }
        used
    }

    fn since(&mut self, mountstats: &str) -> Vec<Mount> {
        let before = std::mem::replace(&mut self.0, totals(mountstats));
        let rise = |(export, now): (&String, &Mount)| {
            let (mut mount, then) = (now.clone(), before.get(export)?);
            for (own, then) in mount.operations.iter_mut().zip(then.operations) {
                let rises: Option<Vec<u64>> =
                    own.all().into_iter().zip(then.all()).map(|(now, then)| now.checked_sub(then)).collect();
                *own = Operations::of(rises?.try_into().ok()?);
            }
            mount.operations.iter().any(|own| own.count > 0).then_some(mount)
        };
        let mut used: Vec<Mount> = self.0.iter().filter_map(rise).collect();
        used.sort_by_key(|mount| std::cmp::Reverse(mount.operations.map(|own| own.answer_ms).into_iter().max()));
        // Mounts of one file system share their figures.
        used.dedup_by(|a, b| (a.server, a.operations) == (b.server, b.operations));
        used.truncate(MAX_MOUNTS);
        used
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exports_that_share_a_device_are_the_folder_above_them() {
        let line = |device: &str, source: &str| {
            format!("9 1 {device} / /mnt rw shared:1 - nfs4 {source} rw,clientaddr=198.18.0.9,addr=198.18.0.1\n")
        };
        let all = Exports::parse(
            &[
                line("0:50", "nas:/home/a"),
                line("0:50", "nas:/home/b"),
                line("0:51", "nas:/my\\040data"),
                line("0:52", "nas:/"),
            ]
            .concat(),
        );
        assert_eq!([50, 51, 52].map(|device| all.of(device).unwrap()), ["nas:/home", "nas:/my data", "nas:/"]);
        assert_eq!(all.only([198, 18, 0, 1].into()), None);
    }

    #[test]
    fn a_mount_gives_only_what_rose_and_nothing_across_a_remount() {
        let stats = |reads: u64| {
            format!(
                "device tmpfs mounted on /run with fstype tmpfs\ndevice nas:/data mounted on /mnt with fstype nfs statvers=1.1
                 opts:\trw,vers=3,mountaddr=198.18.0.7\n per-op statistics\n NULL: 1 1 0 44 24 0 9 9 0\n READ: {reads} {reads} 0 0 {0} 0 {0} {0} 0\n",
                reads * 10
            )
        };
        let mut mounts = Mounts::default();
        let seen = [100, 105, 105, 2]
            .map(|reads| mounts.since(&stats(reads)).first().map(|mount| mount.operations.map(Operations::all)));
        assert_eq!(seen, [None, Some([[5, 50, 0, 50], [0; 4], [0; 4]]), None, None]);
    }
}
