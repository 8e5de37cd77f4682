//! The output of the tools other than `ethtool`, alone and mixed.

use super::{diagnose, only, run_files, ticket};
use crate::{assert_causes, assert_says, evidence};

fn ip(name: &str, packets: u64, missed: u64, crc: u64) -> String {
    format!(
        "2: {name}: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 qdisc mq state UP mode DEFAULT
    link/ether 02:00:00:00:00:01 brd ff:ff:ff:ff:ff:ff
    RX:  bytes packets errors dropped  missed   mcast
     900000000 {packets} {crc}       0 {missed}      12
    RX errors:  length    crc   frame    fifo overrun
                     0  {crc}       0       0       0
    TX:  bytes packets errors dropped carrier collsns
     700000000  600000      0       0       0       0
    TX errors: aborted   fifo  window heartbt transns
                     0      0       0       0       2
"
    )
}

fn softnet(dropped: u32) -> String {
    let row =
        |dropped: u32, core: u32| format!("000f0000 {dropped:08x} 00000009{} {core:08x}\n", " 00000000".repeat(9));
    row(0, 0) + &row(dropped, 5)
}

fn tc(dropped: u64) -> String {
    format!(
        "qdisc mq 0: dev eth0 root\n Sent 9000000 bytes 70000 pkt (dropped {dropped}, overlimits 0 requeues 3)\n \
         backlog 0b 0p requeues 3\nqdisc fq_codel 0: dev eth0 parent :1 limit 10240p flows 1024\n \
         Sent 9000000 bytes 70000 pkt (dropped {dropped}, overlimits 0 requeues 3)\n  maxpacket 1514 drop_overlimit {dropped}\n"
    )
}

#[test]
fn each_tool_is_read_once_as_totals_and_twice_as_a_rise() {
    let tools: [(&dyn Fn(u32) -> String, &str); 12] = [
        (&|n| ip("eth0", 800_000, n.into(), 0), "ring_overflow"),
        (&|n| ip("eth0", 800_000, 0, n.into()), "physical_errors"),
        (
            &|n| {
                format!(
                    "eth0: flags=4163<UP>  mtu 1500\n RX packets 800000  bytes 9 (9.0 B)\n RX errors 0  dropped {n}  overruns 0  frame 0\n"
                )
            },
            "unexplained",
        ),
        (
            &|n| format!("eth0  Link encap:Ethernet\n RX packets:800000 errors:0 dropped:0 overruns:{n} frame:0\n"),
            "ring_overflow",
        ),
        (&|n| format!("  eth0:9000 800000 0 {n} 0 0 0 0 9000 70000 0 0 0 0 0 0\n"), "unexplained"),
        (
            &|n| {
                format!(
                    "Iface MTU RX-OK RX-ERR RX-DRP RX-OVR TX-OK TX-ERR TX-DRP TX-OVR Flg\neth0 1500 800000 0 {n} 0 9 0 0 0 BMRU\n"
                )
            },
            "unexplained",
        ),
        (&|n| tc(n.into()), "qdisc_drop"),
        (&softnet, "backlog_overflow"),
        (&|n| format!("#kernel\nUdpInErrors {n} 0.0\nUdpRcvbufErrors {n} 0.0\n"), "slow_reader"),
        (
            &|n| {
                format!(
                    "Udp:\n    800000 packets received\n    {n} packet receive errors\n    {n} receive buffer errors\n"
                )
            },
            "slow_reader",
        ),
        (
            &|n| {
                format!(
                    "    {n} times the listen queue of a socket overflowed\n    {n} SYNs to LISTEN sockets dropped\n"
                )
            },
            "slow_reader",
        ),
        (&|n| format!("Udp: InDatagrams NoPorts InErrors RcvbufErrors\nUdp: 800000 0 {n} {n}\n"), "slow_reader"),
    ];
    for (tool, kind) in tools {
        let [before, after] = [4000, 9000].map(tool);
        for (texts, basis, dropped) in [
            (&[after.as_str()][..], "lifetime", 9000),
            (&[&before, &after], "two_dumps", 5000),
            (&[&format!("{before}{after}")], "two_dumps", 5000),
        ] {
            let answer = ticket(texts);
            assert_causes(&answer, &[kind]);
            assert_eq!(
                (&answer["basis"], &answer["causes"][0]["dropped"]),
                (&basis.into(), &dropped.into()),
                "{after}"
            );
            assert!(!answer["blind"].to_string().contains("could not be read"), "{answer:#}");
        }
        assert_causes(&diagnose(&[&before, &after], None), &[kind]);
        assert_causes(&ticket(&[&after, &after]), &[]);
        assert_causes(&ticket(&[&tool(0)]), &[]);
    }
}

#[test]
fn a_drop_that_two_tools_show_is_counted_once() {
    let link = ip("eth0", 800_000, 9000, 0);
    let ifconfig = "eth0: flags=4163<UP>  mtu 1500\n RX errors 0  dropped 9000  overruns 0  frame 0\n";
    let dump = "NIC statistics:\n rx_out_of_buffer: 9000\n";
    for texts in [&[link.as_str(), ifconfig, dump][..], &[ifconfig, dump], &[&format!("{dump}{link}")]] {
        let cause = only(texts, "ring_overflow");
        assert_eq!((&cause["interface"], &cause["dropped"]), (&"eth0".into(), &9000.into()));
    }
    assert_eq!(
        only(&["UdpRcvbufErrors 9000 0.0\n", "Udp:\n 9000 receive buffer errors\n"], "slow_reader")["dropped"],
        9000
    );
    assert_eq!(only(&[&softnet(9000), ifconfig], "backlog_overflow")["core"], 5);

    let member = link.replace("UP,LOWER_UP> mtu 1500", "SLAVE,UP> mtu 1500 master bond0");
    let bond = ip("bond0", 800_000, 9000, 0).replace("UP,LOWER_UP", "MASTER,UP");
    assert_eq!(only(&[&(member + &bond)], "ring_overflow")["interface"], "eth0");
}

#[test]
fn ifconfigs_frame_column_is_not_taken_for_a_bad_cable() {
    let cause = only(
        &["eth0 Link encap:Ethernet\n RX packets:800000 errors:3000 dropped:50000 overruns:0 frame:3000\n"],
        "unexplained",
    );
    assert_says(&cause["effect"], &["50,000 packets", "3,000 errors"]);
    assert_says(evidence(&cause), &["frame errors is 3,000"]);
}

#[test]
fn rows_that_grep_took_from_their_interfaces_are_not_two_readings() {
    let rows = [0, 7000, 0].map(|dropped| format!("RX errors 0  dropped {dropped}  overruns 0  frame 0\n"));
    let cause = only(&[&rows.concat()], "unexplained");
    assert_eq!((&cause["interface"], &cause["dropped"]), (&"interface 2 of ifconfig".into(), &7000.into()));
}

#[test]
fn a_second_nstat_shows_the_rise_itself() {
    for text in [
        "$ nstat\nUdpRcvbufErrors 400 0.0\n$ nstat\nUdpRcvbufErrors 700 0.0\n",
        "UdpRcvbufErrors 9000 0.0\nUdpRcvbufErrors 700 0.0\n",
    ] {
        assert_eq!(only(&[text], "slow_reader")["dropped"], 700);
    }
    let totals = "$ nstat -az\nUdpRcvbufErrors 400 0.0\n$ nstat -az\nUdpRcvbufErrors 700 0.0\n";
    assert_eq!(only(&[totals], "slow_reader")["dropped"], 300);
}

#[test]
fn a_lifetime_total_beside_two_readings_is_neither_a_rise_nor_lost() {
    let sockets = "UdpRcvbufErrors 9000 0.0\n";
    let both = ticket(&[&tc(1000), &tc(6000), sockets]);
    assert_causes(&both, &["qdisc_drop", "slow_reader"]);
    assert_says(&both["causes"][1]["effect"], &["lifetime total"]);
    let quiet = ticket(&[&tc(1000), &tc(1000), sockets]);
    assert_causes(&quiet, &["slow_reader"]);
    assert_eq!(quiet["basis"], "lifetime");
}

#[test]
fn what_cannot_be_read_is_said_first_and_earns_no_all_clear() {
    let sound = "rx_packets_phy: 800000\nrx_out_of_buffer: 0\n";
    let printed = |texts: &[&str]| String::from_utf8(run_files(texts, &[]).stdout).unwrap();
    assert!(printed(&[sound]).starts_with("No fault shows"));
    for (other, words) in [
        ("port 1: rx pkts=900, bytes=9, drop=700, errs=0\n", "1 line of 2.txt that could not be read"),
        (
            "entries allocs destroys\n00000020 00000001 00000700 00000000 00000000 00000000 00000000 00000000 00000000\n",
            "1 line of 2.txt",
        ),
        ("[9.000000] mlx5_core 0000:08:00.0 eth0: Error cqe on cqn 0x4, ci 0x1\n", "1 line of 2.txt"),
        ("Hello, is the network well?\n", "2.txt"),
        ("TcpExt:\n 700 packets pruned from receive queue\n", "700 in TcpExtRcvPruned"),
        ("UdpSndbufErrors 700 0.0\n", "700 in UdpSndbufErrors"),
    ] {
        let answer = printed(&[sound, other]);
        assert!(answer.starts_with("UNKNOWN"), "{answer}");
        assert_says(answer.lines().nth(1).unwrap(), &["Not checked", words]);
    }
}

#[test]
fn text_with_nothing_to_read_and_readings_in_the_wrong_order_are_refused() {
    for (texts, words) in [(&["Hello\n"][..], "could be read in 1.txt"), (&[&tc(9000), &tc(4000)], "wrong order")] {
        let output = run_files(texts, &[]);
        assert_eq!(output.status.code(), Some(2));
        assert_says(String::from_utf8_lossy(&output.stderr), &[words]);
    }
}
