//! The RDMA counters of a NIC, whose traffic never reaches the kernel's stack.

use std::fs;
use std::path::Path;

use ledger::model::port_sample::{Field, PortSample};
use ledger::model::time::Time;

/// `sysfs` is normally /sys. `None` if the interface has no RDMA device or that gives no counters.
pub fn sample(sysfs: &Path, interface: &str, at: Time) -> Option<PortSample> {
    let number = |path: &Path| fs::read_to_string(path).ok()?.trim().parse::<u64>().ok();
    let net = sysfs.join("class/net").join(interface);
    let device = fs::read_dir(net.join("device/infiniband")).ok()?.flatten().next()?.path();
    let port = number(&net.join("dev_port")).unwrap_or(0) + 1;
    let counters = device.join(format!("ports/{port}/counters"));
    // The data counters are in words of four bytes.
    let fields = [
        (Field::InOctets, "port_rcv_data", 4),
        (Field::OutOctets, "port_xmit_data", 4),
        (Field::InPackets, "port_rcv_packets", 1),
        (Field::OutPackets, "port_xmit_packets", 1),
    ];
    fields.into_iter().try_fold(PortSample::new(at), |sample, (field, file, unit)| {
        Some(sample.with(field, number(&counters.join(file))?.checked_mul(unit)?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_is_counted_in_words_on_the_interfaces_own_port() {
        let sysfs = tempfile::tempdir().unwrap();
        let net = sysfs.path().join("class/net/eth1");
        let counters = net.join("device/infiniband/mlx4_0/ports/2/counters");
        fs::create_dir_all(&counters).unwrap();
        fs::write(net.join("dev_port"), "1\n").unwrap();
        for (file, value) in
            [("port_rcv_data", 250), ("port_xmit_data", 5), ("port_rcv_packets", 2), ("port_xmit_packets", 1)]
        {
            fs::write(counters.join(file), format!("{value}\n")).unwrap();
        }
        let read = sample(sysfs.path(), "eth1", Time::default()).unwrap();
        assert_eq!((read.get(Field::InOctets), read.get(Field::InPackets)), (Some(1000), Some(2)));
        assert_eq!(sample(sysfs.path(), "eth0", Time::default()), None);
    }
}
