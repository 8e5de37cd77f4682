//! `ethtool -S`: what each driver's counters mean, and what grep and diff leave of them.

use super::{only, run_files, ticket, ticket_with};
use crate::{assert_causes, assert_says, evidence};

#[test]
fn counters_that_no_table_knows_are_shown_by_name_and_never_added() {
    let cause = only(&["[hw] rx frames: 800000\n[hw] rx nobuffer discards: 9000\nrx_fw_errors: 2000\n"], "unexplained");
    assert_says(evidence(&cause), &["[hw] rx nobuffer discards is 9,000", "rx_fw_errors is 2,000"]);
    assert_eq!(cause["dropped"], 9000);

    let known = ticket(&["rx_packets_phy: 800000\nrx_out_of_buffer: 0\nrx_crc_errors_phy: 0\nrx_wqe_err: 7000\n"]);
    assert_causes(&known, &["unexplained"]);
    assert_says(&known["causes"][0]["summary"], &["rx_wqe_err"]);
    assert!(!known["ruled_out"].to_string().contains("ring"), "{known:#}");

    let copy = only(&["rx_packets: 800000\nrx_missed_errors: 9000\nrx_nodesc_drops: 9000\n"], "ring_overflow");
    assert_eq!(copy["dropped"], 9000);
}

#[test]
fn counters_that_only_look_like_faults_are_none() {
    for (dump, why) in [
        ("rx_comp_busy: 5000\ntx_send_full: 0\n", "sent again"),
        ("rx_header_split: 0\nrx_no_buffer_count: 5000\nrx_missed_errors: 0\n", "the ring was empty"),
        ("rx_total_resets: 3\ntx_total_resets: 0\n", "single receive rings"),
        ("rx_out_of_buffer: 0\nrx_steer_missed_packets: 5000\n", "does not have"),
    ] {
        let answer = ticket(&[dump]);
        assert_causes(&answer, &[]);
        assert_says(&answer["notes"], &[why]);
    }
    let cause = only(&["rx_total_resets: 0\ntx_total_resets: 2\n"], "device_reset");
    assert_says(&cause["summary"], &["bad completions"]);
}

#[test]
fn drivers_that_share_names_are_told_apart() {
    let igb = "rx_queue_0_drops: 0\nrx_queue_0_csum_err: 0\nrx_queue_0_alloc_failed: 0\ntx_queue_0_restart: 0\n";
    for (dump, driver) in [
        ("[0]: rx_ucast_packets: 9\n[0]: rx_discards: 0\nrx_brb_discard: 0\n", "bnx2x"),
        ("[0]: rx_ucast_packets: 9\n[0]: rx_discards: 0\nrx_total_frames: 9\n", "bnxt_en"),
        ("rx_unicast: 9\nrx_discards: 0\nrx-0.packets: 9\n", "iavf"),
        ("rx_unicast: 9\nport.rx_discards: 0\nrx-0.packets: 9\n", "i40e"),
        ("rx_ucast_packets: 9\nrx_discards: 0\nrxbds_empty: 0\n", "tg3"),
        ("rx-dropped_pkts: 0\n", "ice"),
        ("rx_prio5_pause: 0\n", "mlx5_core"),
        (igb, "igb"),
        (&format!("{igb}tx_lpi_counter: 0\nrx_lpi_counter: 0\n"), "igc"),
    ] {
        assert_eq!(ticket(&[dump])["facts"]["driver"], driver);
    }
}

#[test]
fn a_prioritys_discards_count_though_the_ports_do_not_rise() {
    let answer = ticket(&["rx_discards_phy: 0\nrx_prio3_buf_discard: 6000\nrx_prio3_pause: 30000\n"]);
    assert_causes(&answer, &["ring_overflow", "pause_frames"]);
    assert_eq!(answer["causes"][0]["dropped"], 6000);
}

#[test]
fn a_diff_is_two_readings() {
    for diff in [
        "3c3\n<  rx_pkts_nic: 9000\n---\n>  rx_pkts_nic: 9300\n9c9\n<  rx_no_dma_resources: 50\n---\n>  rx_no_dma_resources: 350\n",
        "--- a\n+++ b\n@@ -1,3 +1,3 @@\n-  rx_pkts_nic: 9000\n+  rx_pkts_nic: 9300\n   lsc_int: 2\n-  rx_no_dma_resources: 50\n+  rx_no_dma_resources: 350\n",
        "rx_pkts_nic: 9000   |   rx_pkts_nic: 9300\nlsc_int: 2     lsc_int: 2\nrx_no_dma_resources: 50 |  rx_no_dma_resources: 350\n",
        "rx_pkts_nic: 9000 -> 9300\nrx_no_dma_resources: 50 -> 350\n",
        "03:12:01 rx_pkts_nic: 9000\n03:12:01 rx_no_dma_resources: 50\n03:12:09 rx_pkts_nic: 9300\n03:12:09 rx_no_dma_resources: 350\n",
        "a.txt:  rx_pkts_nic: 9000\na.txt:  rx_no_dma_resources: 50\nb.txt:  rx_pkts_nic: 9300\nb.txt:  rx_no_dma_resources: 350\n",
        "rx_pkts_nic: 9000\nrx_no_dma_resources: 50\nrx_pkts_nic: 9100\nrx_no_dma_resources: 150\nrx_pkts_nic: 9300\nrx_no_dma_resources: 350\n",
    ] {
        let answer = ticket(&[diff]);
        assert_causes(&answer, &["ring_overflow"]);
        assert_eq!(answer["basis"], "two_dumps", "{diff}");
        assert_says(&answer["causes"][0]["effect"], &["300 of 300 packets"]);
    }
}

#[test]
fn rows_that_grep_took_from_their_queues_are_added() {
    assert_eq!(only(&["pkts rx OOB: 4000\npkts rx OOB: 0\npkts rx OOB: 3000\n"], "ring_overflow")["dropped"], 7000);
    assert_eq!(only(&["rq_drops: 4000\nrq_drops: 0\nrq_drops: 3000\n"], "unexplained")["dropped"], 7000);
    let twice = "rx_packets: 9\n**rx_missed_errors: 4000**\nrx_bytes: 9\nrx_missed_errors: 4000\n";
    assert_eq!(only(&[twice], "ring_overflow")["dropped"], 4000);
    assert_eq!(only(&["41:     rx_out_of_buffer: 4000\n"], "ring_overflow")["dropped"], 4000);
}

#[test]
fn each_interface_of_a_text_is_judged_by_itself() {
    for text in [
        "# ethtool -S eth0 | grep buffer\nrx_out_of_buffer: 0\n# ethtool -S eth1 | grep buffer\nrx_out_of_buffer: 4000\n",
        "eth0: rx_out_of_buffer: 0\neth1: rx_out_of_buffer: 4000\n",
        "eth0: [0]: rx_discards: 0\neth1: [0]: rx_discards: 4000\n",
        "eth0:\nrx_out_of_buffer = 0\neth1:\nrx_out_of_buffer 4000\n",
        "eth0 rx_out_of_buffer: 0\neth1 rx_out_of_buffer: 4000\n",
        "=== eth0 ===\nrx_out_of_buffer: 0\n=== eth1 ===\nrx_out_of_buffer: 4000\n",
        "net/ethtool_-S_eth0:     rx_out_of_buffer: 0\nnet/ethtool_-S_eth1:     rx_out_of_buffer: 4000\n",
    ] {
        let answer = ticket(&[text]);
        assert_causes(&answer, &["ring_overflow"]);
        assert_eq!((&answer["causes"][0]["interface"], &answer["basis"]), (&"eth1".into(), &"lifetime".into()));
        assert_causes(&ticket_with(&[text], &["--interface", "eth0"]), &[]);
        assert_says(String::from_utf8_lossy(&run_files(&[text], &["-i", "eth7"]).stderr), &["none of eth7"]);
    }
}

#[test]
fn two_hosts_are_not_before_and_after() {
    let cause = only(&["node1: rx_out_of_buffer: 0\nnode2: rx_out_of_buffer: 4000\n"], "ring_overflow");
    assert_eq!(cause["interface"], "node2");
}

#[test]
fn a_command_in_a_fix_can_be_typed() {
    let dump = "rx_missed_errors: 5000\nrx_crc_errors: 900\n";
    for (more, name) in [(&[][..], "IFACE"), (&["--interface", "eno1"], "eno1")] {
        let answer = ticket_with(&[dump], more);
        assert_says(&answer["causes"][0]["remedy"], &[&format!("ethtool -G {name} rx 4096")]);
        assert_says(&answer["causes"][1]["remedy"], &[&format!("ethtool -m {name}")]);
    }
}
