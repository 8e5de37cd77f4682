//! A host's RDMA devices: their ports and counters in sysfs, and their queue pairs over netlink.

pub(crate) mod health;
pub mod queue_pairs;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ledger::model::port_sample::{Field, PortSample};
use ledger::model::time::Time;

const DEVICES: &str = "class/infiniband";
/// Each field's file under a port's folder, and its unit: as InfiniBand defines them, in words of four bytes, and as EFA does.
const TRAFFIC: [[(Field, &str, u64); 4]; 2] = [
    [
        (Field::InOctets, "counters/port_rcv_data", 4),
        (Field::OutOctets, "counters/port_xmit_data", 4),
        (Field::InPackets, "counters/port_rcv_packets", 1),
        (Field::OutPackets, "counters/port_xmit_packets", 1),
    ],
    [
        (Field::InOctets, "hw_counters/rx_bytes", 1),
        (Field::OutOctets, "hw_counters/tx_bytes", 1),
        (Field::InPackets, "hw_counters/rx_pkts", 1),
        (Field::OutPackets, "hw_counters/tx_pkts", 1),
    ],
];

/// How a port's packets reach the wire.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attachment {
    /// It is a part of the NIC with this interface, and passes the kernel by.
    Nic(String),
    /// Soft RoCE, which sends UDP through this interface.
    Soft(String),
    /// EFA, which has no interface.
    Alone,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port {
    pub device: String,
    pub number: u32,
    pub attachment: Attachment,
    folder: PathBuf,
}

fn number(path: &Path) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// What a folder holds, with the names.
fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

fn attachment(device: &Path, port: u32, folder: &Path) -> Option<Attachment> {
    if let Ok(parent) = fs::read_to_string(device.join("parent")) {
        return Some(Attachment::Soft(parent.trim().into()));
    }
    // A switch's stand-ins for the virtual functions are listed there too.
    let is_the_ports = |net: &Path| {
        let stands_in = fs::read_to_string(net.join("phys_port_name")).is_ok_and(|name| name.contains("pf"));
        number(&net.join("dev_port")).unwrap_or(0) + 1 == u64::from(port) && !stands_in
    };
    let interface = entries(&device.join("device/net")).find(|(_, net)| is_the_ports(net));
    interface
        .map(|(name, _)| Attachment::Nic(name))
        .or(folder.join(TRAFFIC[1][0].1).exists().then_some(Attachment::Alone))
}

/// If the kernel has its RDMA module, with or without a device: a number that changes each time it is loaded.
pub fn loading(sysfs: &Path) -> Option<u64> {
    fs::metadata(sysfs.join(DEVICES)).ok().map(|folder| folder.ino())
}

/// `sysfs` is normally /sys.
pub fn ports(sysfs: &Path) -> Vec<Port> {
    let mut ports = Vec::new();
    for (name, device) in entries(&sysfs.join(DEVICES)) {
        ports.extend(entries(&device.join("ports")).filter_map(|(number, folder)| {
            let number = number.parse().ok()?;
            Some(Port { device: name.clone(), number, attachment: attachment(&device, number, &folder)?, folder })
        }));
    }
    ports.sort();
    ports
}

impl Port {
    /// Whether its device has been deleted, or made again on another interface.
    pub fn is_gone(&self) -> bool {
        let device = self.folder.ancestors().nth(2).unwrap_or(&self.folder);
        attachment(device, self.number, &self.folder).as_ref() != Some(&self.attachment)
    }

    /// `None` if it gives no counters of bytes, and for soft RoCE, whose bytes are counted at tc.
    pub fn sample(&self, at: Time) -> Option<PortSample> {
        let files = match self.attachment {
            Attachment::Nic(_) => &TRAFFIC[0],
            Attachment::Alone => &TRAFFIC[1],
            Attachment::Soft(_) => return None,
        };
        files.iter().try_fold(PortSample::new(at), |sample, &(field, file, unit)| {
            Some(sample.with(field, number(&self.folder.join(file))?.checked_mul(unit)?))
        })
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Writes files under `class/infiniband`.
    pub fn write(sysfs: &Path, files: &[(&str, &str)]) {
        for (path, text) in files {
            let path = sysfs.join("class/infiniband").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
    }

    #[test]
    fn a_nics_data_is_counted_in_words_on_its_own_port_efas_in_bytes_and_soft_roces_not_at_all() {
        let sysfs = tempfile::tempdir().unwrap();
        write(
            sysfs.path(),
            &[
                ("mlx4_0/device/net/eth0/dev_port", "0"),
                ("mlx4_0/device/net/eth1/dev_port", "1"),
                ("mlx4_0/ports/2/counters/port_rcv_data", "250"),
                ("mlx4_0/ports/2/counters/port_xmit_data", "5"),
                ("mlx4_0/ports/2/counters/port_rcv_packets", "2"),
                ("mlx4_0/ports/2/counters/port_xmit_packets", "1"),
                ("efa_0/ports/1/hw_counters/rx_bytes", "700"),
                ("efa_0/ports/1/hw_counters/tx_bytes", "0"),
                ("efa_0/ports/1/hw_counters/rx_pkts", "1"),
                ("efa_0/ports/1/hw_counters/tx_pkts", "0"),
                ("rxe0/parent", "eth2"),
                ("rxe0/ports/1/hw_counters/rcvd_pkts", "9"),
            ],
        );
        let read =
            |port: Port| (port.sample(Time::default()).and_then(|own| own.get(Field::InOctets)), port.attachment);
        let expected = [
            (Some(700), Attachment::Alone),
            (Some(1000), Attachment::Nic("eth1".into())),
            (None, Attachment::Soft("eth2".into())),
        ];
        assert_eq!(ports(sysfs.path()).into_iter().map(read).collect::<Vec<_>>(), expected);
    }
}
