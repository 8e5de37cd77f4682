//! The kernel's log. The lines are worded as in the drivers' source, with invented numbers.

use ledger::model::host_health::Event;
use ledger::model::time::Time;
use nic_stats::kernel_log::Reader;

use super::{only, ticket};
use crate::{assert_causes, assert_says, evidence};

/// A log in which each line has `prefix`, and comes at its second.
fn log(prefix: &str, lines: &[(u32, &str)]) -> String {
    lines.iter().map(|(second, line)| format!("[{second}.000000] {prefix}{line}\n")).collect()
}

fn events(text: &str) -> Vec<(Event, String)> {
    let mut reader = Reader::default();
    let found = text.lines().filter_map(|line| reader.read(line, Time::default()));
    found.map(|one| (one.line.event, one.line.interface)).collect()
}

#[test]
fn each_drivers_own_line_for_a_hang_is_a_reset_on_its_interface() {
    for (line, interface) in [
        ("e1000e 0000:00:19.0 em1: Detected Hardware Unit Hang:", "em1"),
        ("igc 0000:02:00.0 enp2s0: Detected Tx Unit Hang", "enp2s0"),
        ("ice 0000:17:00.1 ens2f1: tx_timeout: VSI_num: 6, Q 3, NTC: 0x1, HW_HEAD: 0x1, NTU: 0x9, INT: 0x0", "ens2f1"),
        ("iavf 0000:17:02.0: Reset indication received from the PF", "0000:17:02.0"),
        ("mlx5_core 0000:08:00.0 uplink: TX timeout detected", "uplink"),
        ("mlx5_core 0000:08:00.1: poll_health:803:(pid 0): Fatal error 1 detected", "0000:08:00.1"),
        ("bnxt_en 0000:19:00.0 eno1np0: TX timeout detected, starting reset task!", "eno1np0"),
        ("tg3 0000:01:00.0: eth3: transmit timed out, resetting", "eth3"),
        ("bnx2x: [bnx2x_sp_rtnl_task:10300(eno2)]Indicating link is down due to Tx-timeout", "eno2"),
        ("be2net 0000:04:00.0: Unrecoverable Error detected in the adapter", "0000:04:00.0"),
        ("sfc 0000:41:00.0 sf0: TX stuck with port_enabled=1: resetting channels", "sf0"),
        ("gve 0000:00:04.0 ens4: Timeout on tx queue, 2", "ens4"),
        ("vmxnet3 0000:0b:00.0 ens192: tx hang", "ens192"),
        ("virtio_net virtio0 eth0: TX timeout on queue: 0, sq: output.0, vq: 0x1, name: output.0, 5 usecs ago", "eth0"),
        ("macb 1f00100000.ethernet end0: NETDEV WATCHDOG: CPU: 0: transmit queue 0 timed out 5100 ms", "end0"),
        ("ax88179_178a 4-2.1:1.0 lab: NETDEV WATCHDOG: CPU: 0: transmit queue 0 timed out 5100 ms", "lab"),
    ] {
        assert_eq!(only(&[&log("", &[(50, line)])], "device_reset")["interface"], interface, "{line}");
    }
}

#[test]
fn other_devices_links_and_resets_are_not_a_nics() {
    let lines = "ata3: SATA link down (SStatus 0 SControl 300)\npcieport 0000:00:1c.0: pciehp: Slot(0): Link Down\n\
                 aacraid 0000:03:00.0: Reset adapter\nusb 1-1: reset high-speed USB device number 2\n\
                 We saw a TX timeout detected last week\neth0: hw csum failure\nIPv6: ADDRCONF(NETDEV_UP): eth0: link is not ready";
    assert_eq!(events(lines), []);
}

#[test]
fn a_links_changes_are_read_in_every_wording_and_a_bonds_echo_is_not_a_second() {
    for (prefix, down, up) in [
        ("mlx5_core 0000:08:00.0 eth1: ", "Link down", "Link up"),
        ("igb 0000:01:00.0 eth1: igb: eth1 ", "NIC Link is Down", "NIC Link is Up 1000 Mbps Full Duplex"),
        ("e1000e: eth1 ", "NIC Link is Down", "NIC Link is Up 1000 Mbps Full Duplex"),
        ("tg3 0000:01:00.0 eth1: ", "Link is down", "Link is up at 1000 Mbps, full duplex"),
        ("gve 0000:00:04.0 eth1: ", "Device link is down.", "Device link is up."),
        ("bcmgenet fd580000.ethernet eth1: ", "Link is Down", "Link is Up - 1Gbps/Full - flow control off"),
        ("bond0: (slave eth1): link status definitely ", "down, disabling slave", "up, 10000 Mbps full duplex"),
        ("bonding: bond0: link status definitely ", "down for interface eth1, disabling it", "up for interface eth1."),
    ] {
        let expected = [Event::LinkDown, Event::LinkUp].map(|event| (event, "eth1".to_owned()));
        assert_eq!(events(&log(prefix, &[(1, down), (2, up)])), expected, "{prefix}");
    }
    let both = "ixgbe 0000:04:00.0 eth1: NIC Link is Down\nbond0: (slave eth1): link status definitely down, disabling slave\n";
    assert_eq!(events(&both.repeat(3)).len(), 3);
}

#[test]
fn the_kernels_own_drops_are_read() {
    for (line, event) in [
        ("nf_conntrack: table full, dropping packet", Event::ConntrackFull),
        ("neighbour: arp_cache: neighbor table overflow!", Event::NeighbourTableFull),
        ("TCP: out of memory -- consider tuning tcp_mem", Event::TcpOutOfMemory),
        ("IPv4: martian source 192.0.2.1 from 198.51.100.7, on dev eth1", Event::Martian),
        ("openvswitch: eth1: dropped over-mtu packet: 1600 > 1500", Event::OverMtu),
        ("TCP: request_sock_TCP: Possible SYN flooding on port 0.0.0.0:80. Dropping request.", Event::OtherDrop),
    ] {
        assert_eq!(events(line).iter().map(|(event, _)| *event).collect::<Vec<_>>(), [event], "{line}");
    }
}

#[test]
fn a_failed_allocation_is_the_networks_only_in_the_receive_path() {
    let failure = |frames: &str| events(&format!("kswapd0: page allocation failure: order:0\nCall Trace:\n{frames}"));
    assert_eq!(failure(" try_fill_recv+0x10/0x90 [virtio_net]\n net_rx_action+0x1/0x2").len(), 1);
    assert_eq!(failure(" xfs_buf_alloc+0x10/0x90\n ? net_rx_action+0x1/0x2"), []);
    assert_eq!(failure(" xfs_buf_alloc+0x10/0x90\nMem-Info:\n net_rx_action+0x1/0x2"), []);
}

#[test]
fn enas_word_that_a_queue_was_not_polled_is_starvation_in_every_wording() {
    let lost = "Lost TX completions are above the threshold (200 > 128).";
    let ena = |overdue: &str, more: &str| {
        ticket(&[&log(
            "ena 0000:00:05.0 eth0: ",
            &[(90, overdue), (91, more), (98, lost), (99, "Trigger reset is on")],
        )])
    };
    let old = "Found a Tx that wasn't completed on time, qid 3, index 1. 9000000 usecs have passed since last napi execution.";
    for overdue in [
        old,
        "TX hasn't completed, qid 3, index 1. 9000000 usecs from last napi execution, napi scheduled: 1",
        "TX hasn't completed, qid 3, index 1. 20 msecs since last interrupt, 9000 msecs since last napi execution, napi scheduled: 1",
        "[1/2] 4 new missed TX completions, qid: 3, 20 msecs since interrupt, 9000 msecs since napi, napi scheduled: 1",
    ] {
        let answer = ena(overdue, "");
        assert_causes(&answer, &["cpu_starvation", "device_reset"]);
        assert_eq!(answer["causes"][0]["leads_to"], "device_reset");
        assert_says(evidence(&answer["causes"][0]), &["queue 3 was not polled for 9"]);
    }
    for (overdue, more) in [
        ("TX hasn't completed, qid 3, index 1. 9000000 usecs from last napi execution, napi scheduled: 0", ""),
        ("TX hasn't completed, qid 3, index 1. 4000 usecs from last napi execution, napi scheduled: 1", ""),
        (old, "Potential MSIX issue on Tx side Queue = 3. Reset the device"),
    ] {
        assert_causes(&ena(overdue, more), &["device_reset"]);
    }
}

#[test]
fn a_reset_that_was_asked_for_and_failed_says_both() {
    let asked = log("gve 0000:00:04.0: ", &[(9, "Device requested reset."), (9, "Performing reset")]);
    let failed = log("gve 0000:00:04.0: ", &[(14, "Reset failed! !!! DISABLING ALL QUEUES !!!")]);
    let cause = only(&[&(asked + &failed)], "device_reset");
    assert_says(&cause, &["the device asked to be reset", "the reset FAILED, so it is down"]);
    assert_eq!(cause["resets"], 1);
}

#[test]
fn a_timeout_that_the_driver_lays_to_pause_frames_is_no_reset() {
    let timeout = "ice 0000:17:00.0 eth4: NETDEV WATCHDOG: CPU: 1: transmit queue 2 timed out 5300 ms";
    let verdict = "ice 0000:17:00.0: Fake Tx hang detected on queue 2, timeout caused by PFC storm";
    assert_eq!(only(&[&log("", &[(9, timeout), (9, verdict)])], "pause_frames")["interface"], "eth4");
    let later = ticket(&[&log("", &[(9, timeout), (9, verdict), (500, timeout)])]);
    assert_causes(&later, &["device_reset", "pause_frames"]);
}

#[test]
fn a_line_that_is_printed_once_a_boot_does_not_understate_the_count() {
    let watchdog = log("", &[(9, "NETDEV WATCHDOG: eth0 (e1000e): transmit queue 0 timed out")]);
    assert_says(&only(&[&watchdog], "device_reset")["effect"], &["at least once"]);
    let hang = log("e1000e 0000:00:19.0: ", &[(7, "Detected Hardware Unit Hang:")]);
    assert_eq!(only(&[&format!("{hang}{watchdog}")], "device_reset")["interface"], "eth0");
    let reset = "Reset adapter unexpectedly";
    let own = log("e1000e 0000:00:19.0 eth0: ", &[(9, reset), (25, reset), (900, reset)]);
    assert_eq!(only(&[&format!("{watchdog}{own}")], "device_reset")["resets"], 3);
    assert_eq!(only(&[&watchdog, "rx_header_split: 0\ntx_timeout_count: 40\n"], "device_reset")["resets"], 40);
}

#[test]
fn an_interface_is_one_through_a_rename_and_through_two_copies_of_the_log() {
    let dmesg = log(
        "igb 0000:01:00.0 ",
        &[(2, "eth0: Reset adapter"), (3, "lan: renamed from eth0"), (400, "lan: Reset adapter")],
    );
    let journal = "Dec 15 03:12:01 h kernel: igb 0000:01:00.0 lan: Reset adapter\n";
    for texts in [&[dmesg.as_str()][..], &[&dmesg, &dmesg], &[journal, &dmesg]] {
        let cause = only(texts, "device_reset");
        assert_eq!((&cause["interface"], &cause["resets"]), (&"lan".into(), &2.into()));
    }
}
