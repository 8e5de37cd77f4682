//! Tickets whose cause is the kernel's own, or the link's.

use super::{only, ticket};
use crate::{assert_causes, assert_says};

fn link(name: &str, flags: &str) -> String {
    format!("2: {name}: <{flags}> mtu 1500\nRX: bytes packets errors dropped missed mcast\n680 4 0 0 0 0\n")
}

#[test]
fn a_line_or_a_counter_leads_to_its_cause() {
    for (text, kind) in [
        ("[9.000000] nf_conntrack: nf_conntrack: table full, dropping packet\n", "conntrack_full"),
        (
            "cpu=0 found=0 insert_failed=0 drop=700 early_drop=0\ncpu=1 found=0 insert_failed=0 drop=90 early_drop=0\n",
            "conntrack_full",
        ),
        ("[9.000000] neighbour: arp_cache: neighbor table overflow!\n", "neighbour_failure"),
        ("[9.0] sshd: page allocation failure: order:0\n[9.1]  __napi_alloc_skb+0x4/0x9\n", "memory_pressure"),
        ("TcpExt:\n    IPReversePathFilter: 9000\n", "reverse_path"),
        ("Ip:\n    9000 dropped because of missing route\n", "no_route"),
        ("Tcp:\n    InCsumErrors: 9000\n", "bad_checksum"),
        ("rx_total_frames: 800000\nrx_total_l4_csum_errors: 9000\n", "bad_checksum"),
        ("rx_packets_phy: 800000\nrx_oversize_pkts_buffer: 9000\n", "mtu_mismatch"),
        ("rx_packets: 800000\nrx_errors: 9000\nrx_length_errors: 9000\nrx_long_length_errors: 9000\n", "mtu_mismatch"),
        ("cpu=0 found=0 invalid=4 insert=0 insert_failed=700 drop=700 early_drop=0\n", "unexplained"),
        ("TcpOutSegs 100000 0.0\nTcpRetransSegs 9000 0.0\n", "unexplained"),
        ("IpInReceives 1000 0.0\nIpInAddrErrors 200 0.0\n", "unexplained"),
        (
            "qdisc ingress ffff: parent ffff:fff1\n Sent 9000000 bytes 9000 pkt (dropped 3000, overlimits 0 requeues 0)\n",
            "unexplained",
        ),
        (&link("eth0", "NO-CARRIER,BROADCAST,UP"), "link_flap"),
        ("link_down_events_phy: 90\n", "link_flap"),
    ] {
        let remedy = only(&[text], kind)["remedy"].to_string();
        assert!(remedy.split('`').skip(1).step_by(2).all(|command| !command.contains("the NIC")), "{remedy}");
    }
}

#[test]
fn flaps_are_counted_once_though_the_bond_tells_of_them_too() {
    let flap = |at: u32| {
        format!(
            "[{at}.0] i40e 0000:17:00.0 eth2: NIC Link is Down\n[{at}.1] bond0: (slave eth2): link status definitely down\n\
             [{at}.8] i40e 0000:17:00.0 eth2: NIC Link is Up, 10 Gbps\n[{at}.9] bond0: (slave eth2): link status definitely up\n"
        )
    };
    let cause = only(&[&[100, 130, 160, 190, 220].map(flap).concat()], "link_flap");
    assert_eq!((&cause["interface"], &cause["flaps"]), (&"eth2".into(), &5.into()));
    assert_causes(&ticket(&["[4.0] i40e 0000:17:00.0 eth2: NIC Link is Up, 10 Gbps\n"]), &[]);
}

#[test]
fn a_reset_that_only_clears_a_dead_links_queues_is_the_links_fault() {
    let thrice = |lines: &[&str]| -> String {
        let once =
            |at: u32| lines.iter().zip(at..).map(|(line, at)| format!("[{at}.0] ixgbe 0000:04:00.0 eth2: {line}\n"));
        [100, 200, 300].into_iter().flat_map(once).collect()
    };
    let flap = ["NIC Link is Down", "Reset adapter", "NIC Link is Up 10 Gbps"];
    assert_eq!(only(&[&thrice(&flap)], "link_flap")["flaps"], 3);
    assert_eq!(only(&[&thrice(&[&["Detected Tx Unit Hang"][..], &flap].concat())], "device_reset")["resets"], 3);
}

#[test]
fn a_martians_sender_is_named() {
    let line = "[9.0] IPv4: martian source 192.0.2.1 from 198.51.100.7, on dev eth1\n";
    assert_says(only(&[&line.repeat(10)], "reverse_path"), &["198.51.100.7"]);
}

#[test]
fn what_any_host_has_from_its_start_is_no_fault() {
    let (down, up) =
        ("[4.0] i40e 0000:17:00.0 eth2: NIC Link is Down\n", "[5.0] i40e 0000:17:00.1 eth3: NIC Link is Up, 10 Gbps\n");
    only(&[down], "link_flap");
    for text in [
        &[down, up].concat(),
        &(link("eth0", "BROADCAST,UP,LOWER_UP") + &link("docker0", "NO-CARRIER,BROADCAST,UP")),
        "IpInReceives 100000 0.0\nIpOutNoRoutes 42 0.0\n",
        "TcpOutSegs 1000000 0.0\nTcpRetransSegs 9000 0.0\n",
    ] {
        assert_causes(&ticket(&[text]), &[]);
    }
}

#[test]
fn an_alarm_in_the_log_takes_the_all_clear_from_sound_counters() {
    let sound = link("eth0", "BROADCAST,UP,LOWER_UP")
        + "IpInReceives 9 0.0\nTcpInSegs 9 0.0\nUdpInDatagrams 0 0.0\nIpExtInOctets 900 0.0\n";
    let ruled_out = |line: &str| ticket(&[&sound, &format!("[9.0] {line}\n")])["ruled_out"].to_string();
    assert!(ruled_out("usb 1-1: new device").contains("rp_filter"));
    assert!(!ruled_out("IPv4: martian source 192.0.2.1 from 198.51.100.7, on dev eth0").contains("rp_filter"));
    for line in [
        "IPv6: eth0: IPv6 duplicate address 2001:db8::9 used by 02:00:00:00:00:42 detected!",
        "br0: received packet on bond0 with own address as source address (addr:02:00:00:00:00:42, vlan:0)",
        "bond0: Warning: No 802.3ad response from the link partner for any adapters in the bond",
    ] {
        assert_eq!(ruled_out(line), "[]", "{line}");
    }
}
