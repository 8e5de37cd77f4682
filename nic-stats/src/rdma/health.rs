//! The counters of an RDMA port that tell of congestion, loss and slow receivers.

use std::path::{Path, PathBuf};

use ledger::model::host_health::nic::{Counter, Meter};
use ledger::model::host_health::{Nic, Signal};
use ledger::model::time::Time;

use super::{Attachment, Port, number};

/// Under a port's folder. A driver has only its own.
const COUNTERS: [(&str, Signal); 26] = [
    // mlx5, and the drivers that took its names.
    ("counters/port_rcv_packets", Signal::PacketsIn),
    ("counters/port_xmit_packets", Signal::PacketsOut),
    ("hw_counters/np_ecn_marked_roce_packets", Signal::RdmaMarked),
    ("hw_counters/rp_cnp_handled", Signal::RdmaSlowed),
    ("hw_counters/packet_seq_err", Signal::RdmaResent),
    ("hw_counters/local_ack_timeout_err", Signal::RdmaResent),
    ("hw_counters/roce_adp_retrans", Signal::RdmaResent),
    ("hw_counters/out_of_sequence", Signal::RdmaOutOfSequence),
    ("hw_counters/out_of_buffer", Signal::RdmaNoBuffer),
    ("hw_counters/rnr_nak_retry_err", Signal::RdmaPeerNotReady),
    ("hw_counters/req_transport_retries_exceeded", Signal::RdmaGaveUp),
    // EFA. Its packets are reordered by design, and not counted so.
    ("hw_counters/rx_pkts", Signal::PacketsIn),
    ("hw_counters/tx_pkts", Signal::PacketsOut),
    ("hw_counters/retrans_pkts", Signal::RdmaResent),
    ("hw_counters/rx_drops", Signal::RdmaNoBuffer),
    ("hw_counters/unresponsive_remote_events", Signal::RdmaGaveUp),
    ("hw_counters/impaired_remote_conn_events", Signal::RdmaGaveUp),
    ("hw_counters/rdma_read_wr_err", Signal::RdmaGaveUp),
    ("hw_counters/rdma_write_wr_err", Signal::RdmaGaveUp),
    // Soft RoCE.
    ("hw_counters/rcvd_pkts", Signal::PacketsIn),
    ("hw_counters/sent_pkts", Signal::PacketsOut),
    ("hw_counters/completer_retry_err", Signal::RdmaResent),
    ("hw_counters/out_of_seq_request", Signal::RdmaOutOfSequence),
    ("hw_counters/send_rnr_err", Signal::RdmaNoBuffer),
    ("hw_counters/rcvd_rnr_err", Signal::RdmaPeerNotReady),
    ("hw_counters/retry_exceeded_err", Signal::RdmaGaveUp),
];

/// Follows the ports that are watched with one interface.
#[derive(Default)]
pub struct Health {
    meter: Meter,
    files: Vec<PathBuf>,
}

impl Health {
    /// Those of `interface`; and if it is the host's first, those that have no interface.
    pub fn choose(&mut self, sysfs: &Path, interface: &str, is_the_first: bool) {
        let is_its_own = |port: &Port| match &port.attachment {
            Attachment::Nic(name) | Attachment::Soft(name) => name == interface,
            Attachment::Alone => is_the_first,
        };
        let mut counters = Vec::new();
        self.files.clear();
        for port in super::ports(sysfs).into_iter().filter(is_its_own) {
            for (file, signal) in COUNTERS.into_iter().filter(|(file, _)| port.folder.join(file).exists()) {
                let name = format!("{} {}", port.device, file.rsplit('/').next().unwrap_or(file));
                counters.push(Counter { signal, family: name.clone(), name, queue: None, view: 0 });
                self.files.push(port.folder.join(file));
            }
        }
        self.meter.watch(counters);
    }

    /// Adds what rose since the last call to its interface's own.
    pub fn add_to(&mut self, nic: &mut Nic, at: Time) {
        if self.files.is_empty() {
            return;
        }
        let own = self.meter.read(at, None, self.files.iter().map(|file| number(file)).collect());
        Signal::ALL
            .iter()
            .filter(|&&signal| signal.is_rdma() && own.known.has(signal))
            .for_each(|&signal| nic.known.add(signal));
        nic.rises.extend(own.rises);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rdma::tests::write;

    #[test]
    fn a_ports_counters_go_with_its_own_interface_and_efas_with_the_first() {
        let sysfs = tempfile::tempdir().unwrap();
        let set = |value| {
            let files = [
                "mlx5_0/ports/1/hw_counters/packet_seq_err",
                "mlx5_0/ports/1/counters/port_xmit_packets",
                "efa_0/ports/1/hw_counters/rx_bytes",
                "efa_0/ports/1/hw_counters/rx_drops",
            ];
            write(sysfs.path(), &files.map(|file| (file, value)));
        };
        write(sysfs.path(), &[("mlx5_0/device/net/eth1/dev_port", "0")]);
        let rises = |interface, is_the_first| {
            let (mut health, mut nic) = (Health::default(), Nic::default());
            set("100");
            health.choose(sysfs.path(), interface, is_the_first);
            health.add_to(&mut nic, Time::from_secs(1));
            set("130");
            health.add_to(&mut nic, Time::from_secs(2));
            nic.rises.into_iter().map(|rise| (rise.signal, rise.counter, rise.total, rise.packets)).collect::<Vec<_>>()
        };
        assert_eq!(rises("eth1", false), [(Signal::RdmaResent, "mlx5_0 packet_seq_err".into(), 30, 30)]);
        assert_eq!(rises("eth0", true), [(Signal::RdmaNoBuffer, "efa_0 rx_drops".into(), 30, 0)]);
    }
}
