//! `reconcile-agent diagnose` on text from a ticket. Needs no privilege.

mod drivers;
mod kernel;
mod logs;
mod tools;

use std::fs;
use std::process::{Command, Output};

use lab::harness::sandbox::binary;
use serde_json::Value;

use crate::{assert_causes, assert_says, capture, evidence, names};

const BEFORE: &str = include_str!("../../../fixtures/pasted/before.txt");
const AFTER: &str = include_str!("../../../fixtures/pasted/after.txt");
const LOG: &str = include_str!("../../../fixtures/pasted/dmesg.txt");

fn run(dumps: &[&[u8]], log: Option<&[u8]>, more: &[&str]) -> Output {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), Command::new(binary("reconcile-agent").unwrap()));
    command.current_dir(folder.path()).arg("diagnose").args(more).args(dumps.first().map(|_| "--ethtool"));
    for (text, name) in dumps.iter().zip(["first", "second"]).chain(log.iter().zip(["log"])) {
        fs::write(folder.path().join(name), text).unwrap();
        command.args((name == "log").then_some("--dmesg")).arg(name);
    }
    command.output().unwrap()
}

#[track_caller]
fn diagnose(dumps: &[&str], log: Option<&str>) -> Value {
    let dumps: Vec<&[u8]> = dumps.iter().map(|text| text.as_bytes()).collect();
    let output = run(&dumps, log.map(str::as_bytes), &["--json"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn assert_refused(dumps: &[&str], log: Option<&str>, more: &[&str], words: &str) {
    let output = run(&dumps.iter().map(|text| text.as_bytes()).collect::<Vec<_>>(), log.map(str::as_bytes), more);
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
    assert_says(String::from_utf8_lossy(&output.stderr), &[words]);
}

/// Runs `diagnose FILE...`.
fn run_files(texts: &[&str], more: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(binary("reconcile-agent").unwrap());
    command.current_dir(folder.path()).arg("diagnose").args(more);
    for (number, text) in texts.iter().enumerate() {
        let name = format!("{}.txt", number + 1);
        fs::write(folder.path().join(&name), text).unwrap();
        command.arg(name);
    }
    command.output().unwrap()
}

#[track_caller]
fn ticket_with(texts: &[&str], more: &[&str]) -> Value {
    let output = run_files(texts, &[more, &["--json"]].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[track_caller]
fn ticket(texts: &[&str]) -> Value {
    ticket_with(texts, &[])
}

/// The only cause, which must be of this kind.
#[track_caller]
fn only(texts: &[&str], kind: &str) -> Value {
    let mut answer = ticket(texts);
    assert_causes(&answer, &[kind]);
    answer["causes"][0].take()
}

fn captured(name: &str) -> Option<String> {
    capture(name).map(|path| fs::read_to_string(path).unwrap())
}

#[test]
fn the_answer_from_a_ticket_reads_well() {
    let printed = |dumps: &[&[u8]], log| String::from_utf8(run(dumps, log, &[]).stdout).unwrap();
    insta::assert_snapshot!(printed(&[BEFORE.as_bytes(), AFTER.as_bytes()], Some(LOG.as_bytes())));
    insta::assert_snapshot!(printed(&[BEFORE.as_bytes()], None));
}

#[test]
fn every_public_dump_is_read_whole_and_known_for_its_driver() {
    let Some(folder) = capture("") else { return };
    let faulty = ["bnxt_en-1", "i40e-2", "ixgbe-2", "mlx5-2", "mlx5-3"];
    let mut dumps = 0;
    for file in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let (name, text) = (file.file_stem().unwrap().to_str().unwrap(), fs::read_to_string(&file).unwrap());
        if name == "SOURCES" || name.contains("dmesg") || name.contains("softnet") {
            continue;
        }
        // node_exporter pull 2187: vmxnet3 repeats its names, and none may be lost.
        let [dump] = &nic_stats::pasted::dump::parse(&text)[..] else { panic!("{name} is not one dump") };
        let rows = text.lines().filter(|line| line.trim_end().ends_with(|c: char| c.is_ascii_digit())).count();
        assert_eq!(dump.names.iter().collect::<std::collections::BTreeSet<_>>().len(), rows, "{name}");

        let (answer, driver) = (diagnose(&[&text], None), name.rsplit_once('-').unwrap().0);
        // The first capture of virtio_net has only names that several drivers share.
        if ["bnx2", "r8169"].contains(&driver) || name == "virtio_net-1" {
            assert_says(&answer["blind"], &["driver was not recognised"]);
        } else {
            assert!(answer["facts"]["driver"].as_str().unwrap_or_default().starts_with(driver), "{name}: {answer:#}");
        }
        let expected: &[&str] = if name == "ena-2" {
            &["bandwidth_allowance"]
        } else if name == "be2net-1" {
            // 115,460 of its 74 million packets had a wrong checksum.
            &["bad_checksum"]
        } else if faulty.contains(&name) {
            &["ring_overflow"]
        } else {
            &[]
        };
        assert_eq!((name, names(&answer, "causes"), &answer["basis"]), (name, expected.to_vec(), &"lifetime".into()));
        assert_says(&answer["blind"], &["lifetime totals"]);
        assert_causes(&diagnose(&[&text, &text], None), &[]);
        dumps += 1;
    }
    assert!(dumps >= 23);
    // The link's rx_dropped repeats the ring's, and each priority's discards repeat the port's.
    assert_eq!(diagnose(&[&captured("i40e-2.txt").unwrap()], None)["causes"][0]["dropped"], 179_160);
    assert_eq!(
        diagnose(&[&captured("mlx5-3.txt").unwrap()], None)["causes"][0]["dropped"],
        534_918_379 + 441_063_206_498u64
    );
}

#[test]
fn every_public_log_gives_its_cause() {
    for (name, causes) in [
        ("ena-dmesg-1.txt", &["cpu_starvation", "device_reset"][..]),
        ("ena-dmesg-2.txt", &["device_reset"]),
        ("ena-dmesg-5.txt", &["device_reset"]),
        ("ena-dmesg-6.txt", &["cpu_starvation"]),
    ] {
        let Some(log) = captured(name) else { return };
        let answer = diagnose(&[], Some(&log));
        assert_causes(&answer, causes);
        let last = &answer["causes"][causes.len() - 1];
        assert!(last["resets"] == 1 || last["core"] == 58, "{answer:#}");
    }
}

/// node_exporter issue 1625 and procfs issue 84.
#[test]
fn softnet_is_read_at_every_width_and_by_the_cores_own_numbers() {
    use nic_stats::watch::cores::{parse_softnet, parse_stat};
    let online = parse_stat("cpu  9 9 9 9\ncpu0 1 0 2 3\ncpu1 1 0 2 3\ncpu8 1 0 2 3\nintr 5\n");
    let row = |dropped: &str, width: usize, core: &str| format!("a {dropped} 0{}{core}\n", " 0".repeat(width - 3));
    let dropped = |text: String| {
        parse_softnet(&text, online.keys().copied())
            .into_iter()
            .map(|(core, row)| (core, row.dropped))
            .collect::<Vec<_>>()
    };
    for width in [9, 10, 11] {
        assert_eq!(dropped(["0", "0", "1f"].map(|count| row(count, width, "")).concat()), [(0, 0), (1, 0), (8, 31)]);
    }
    assert_eq!(dropped(row("2", 12, " 8") + &row("3", 12, " 1a 0 0")), [(8, 2), (26, 3)]);
    for name in ["1", "2a", "2b", "3", "4", "5"] {
        let Some(text) = captured(&format!("softnet_stat-{name}.txt")) else { return };
        assert_eq!(parse_softnet(&text, 0..).len(), text.lines().count());
    }
}

#[test]
fn text_is_read_however_it_was_pasted() {
    let expected = diagnose(&[BEFORE, AFTER], Some(LOG));
    assert_causes(&expected, &["cpu_starvation", "device_reset", "bandwidth_allowance"]);
    let each_line =
        |text: &str, change: fn(&str) -> String| text.lines().map(|line| change(line) + "\n").collect::<String>();
    let habits: [&dyn Fn(&str) -> String; 9] = [
        &|text| text.replace('\n', "\r\n"),
        &|text| each_line(text, |line| line.trim().into()).replace("NIC statistics:\n", ""),
        &|text| {
            format!(
                "On Tue, Dec 15, 2026 at 3:40 AM Support wrote:\n{}\nTicket: open\n",
                each_line(text, |line| format!("> > {line}"))
            )
        },
        &|text| format!("\u{feff}```\n{}```\n", text.replace(' ', "\u{a0}").replace('\'', "\u{2019}")),
        &|text| text.replace("tx_timeout", "\x1b[01;31m\x1b[Ktx_timeout\x1b[m\x1b[K").replace(": ", ":\t"),
        &|text| text.replace('\n', "  \n\n"),
        &|text| text.replace("exceeded: 6200", "exceeded: 6,200   <-- look"),
        &|text| format!("{text}root@gpu-17:~# "),
        &|text| text.trim_end().into(),
    ];
    for (number, habit) in habits.iter().enumerate() {
        assert_eq!(diagnose(&[&habit(BEFORE), &habit(AFTER)], Some(&habit(LOG))), expected, "habit {number}");
    }
    assert_eq!(diagnose(&[&format!("{BEFORE}{AFTER}")], Some(LOG)), expected);
    let wide: Vec<u8> = format!("\u{feff}{AFTER}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(
        serde_json::from_slice::<Value>(&run(&[BEFORE.as_bytes(), &wide], Some(LOG.as_bytes()), &["--json"]).stdout)
            .unwrap(),
        expected
    );
}

#[test]
fn one_bad_byte_does_not_change_how_the_rest_is_read() {
    let spaced = AFTER.replace(' ', "\u{a0}");
    let damaged = [b"Ticket \xff\n", spaced.as_bytes()].concat();
    let output = run(&[BEFORE.as_bytes(), &damaged], Some(LOG.as_bytes()), &["--json"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap(), diagnose(&[BEFORE, AFTER], Some(LOG)));
}

#[test]
fn any_prefix_of_a_log_line_is_read_and_its_time_keeps_a_distant_lockup_from_being_blamed() {
    let (lockup, overdue) = (
        "watchdog: BUG: soft lockup - CPU#7 stuck for 22s! [java:41]",
        "ena 0000:00:05.0 eth0: Found a Tx that wasn't completed on time, qid 1, index 2.",
    );
    for [first, soon, late] in [
        ["[  100.000001] ", "[  104.5] ", "[90000.25] "],
        ["<3>[  100.000001] ", "<3>[  104.5] ", "<3>[90000.25] "],
        ["[Dec15 03:12] ", "[  +4.000000] ", "[Dec16 03:12] "],
        ["[Tue Dec 15 03:12:01 2026] ", "[Tue Dec 15 03:12:05 2026] ", "[Tue Dec 15 09:12:05 2026] "],
        [
            "Dec  5 03:12:01 gpu-17 kernel: [ 9.1] ",
            "Dec  5 03:12:05 gpu-17 kernel: ",
            "Dec  6 03:12:05 gpu-17 kernel: ",
        ],
        [
            "2026-12-15T03:12:01,000001+00:00 ",
            "2026-12-15T03:12:05+0000 h kernel: ",
            "Tue 2026-12-15 04:12:05 UTC h kernel: ",
        ],
        ["kern  :emerg : [100.1] ", "3,77,104000001,-;", "3,78,9104000001,-;"],
    ] {
        assert_eq!(
            diagnose(&[], Some(&format!("{first}{lockup}\n{soon}{overdue}\n")))["causes"][0]["core"],
            7,
            "{first}"
        );
        assert_causes(&diagnose(&[], Some(&format!("{first}{lockup}\n{late}{overdue}\n"))), &[]);
    }
    let twice = format!("{LOG}{}", LOG.replace("[8123", "[9123"));
    let newest_first: String = twice.lines().rev().map(|line| format!("{line}\n")).collect();
    for log in [&twice, &newest_first] {
        assert_eq!(diagnose(&[], Some(log))["causes"][1]["resets"], 2);
    }
}

#[test]
fn dumps_that_do_not_belong_together_are_refused_with_the_reason() {
    assert_refused(&[AFTER, BEFORE], None, &[], "wrong order");
    assert_refused(&["rx_packets: 1000\n", "rx_packets: 10\n"], None, &[], "wrong order");
    assert_refused(
        &[BEFORE, &AFTER.replace("-S eth0", "-S eth1")],
        None,
        &[],
        "different devices: the first is of eth0",
    );
    assert_refused(&[BEFORE, "rx_out_of_buffer: 7\nrx_packets_phy: 9\n"], None, &[], "different devices");
    assert_refused(
        &["rx_packets: 9\ntx_packets: 1\n", "rx_packets: 1\ntx_packets: 9\n"],
        None,
        &[],
        "different devices",
    );
    assert_refused(&["rx_packets: 9\n", "rx_packets: 0\n"], None, &[], "all zeros");
    assert_refused(&[BEFORE], None, &["--driver", "mlx5"], "counters of ena");
    assert_refused(&[LOG], None, &[], "for --dmesg");
    assert_refused(&[], Some(BEFORE), &[], "for --ethtool");
    assert_refused(&["no stats available\n"], None, &[], "has no counters");
    assert_refused(&[], Some("\n"), &[], "empty");
    assert_refused(&[], None, &["--ethtool", "absent"], "cannot read absent");
    assert_refused(&[], None, &["--ethtool", "/dev/zero"], "larger than 32 MiB");
    assert_refused(&[], None, &["--driver", "ena"], "add --ethtool");
    if let Some((ena, other)) = captured("ena-1.txt").zip(captured("ena-2.txt")) {
        assert_refused(&[&ena, &other], None, &[], "different devices");
    }
}

#[test]
fn each_drivers_own_words_for_a_fault_lead_to_the_same_cause() {
    for (driver, counter, cause) in [
        // ethq issues 6 and 7: a name with a colon and brackets.
        ("bnxt_en", "[0]: rx_discards", "ring_overflow"),
        ("bnxt_en", "rx_pfc_frames", "pause_frames"),
        ("mlx5_core", "rx_crc_errors_phy", "physical_errors"),
        ("mlx5_core", "rx_prio3_pause", "pause_frames"),
        ("ice", "rx_dropped.nic", "ring_overflow"),
        ("i40e", "port.link_xoff_tx", "pause_frames"),
        ("ixgbe", "tx_timeout_count", "device_reset"),
        ("igb", "rx_queue_2_drops", "ring_overflow"),
        ("sfc", "port_rx_nodesc_drops", "ring_overflow"),
        ("virtio_net", "rx_drops", "unexplained"),
        ("gve", "reset_cnt", "device_reset"),
        ("mana", "hc_rx_discards_no_wqe", "ring_overflow"),
        ("hv_netvsc", "rx_no_memory", "memory_pressure"),
        ("iavf", "rx_discards", "ring_overflow"),
        ("e1000e", "rx_missed_errors", "ring_overflow"),
        ("igc", "rx_queue_1_drops", "ring_overflow"),
        ("tg3", "rx_fcs_errors", "physical_errors"),
        ("bnx2x", "rx_brb_discard", "ring_overflow"),
        ("be2net", "rxq3: rx_drops_no_frags", "ring_overflow"),
        ("ice", "port-rx-xoff_events", "pause_frames"),
        ("vmxnet3", "Rx Queue#: 0\n  pkts rx OOB", "ring_overflow"),
        ("veth", "rx_queue_0_drops", "unexplained"),
        ("r8152", "rx_crc_errors", "physical_errors"),
    ] {
        let [before, after] = [5, 5005].map(|value| format!("{counter}: {value}\n"));
        let answer: Value = serde_json::from_slice(
            &run(&[before.as_bytes(), after.as_bytes()], None, &["--json", "--driver", driver]).stdout,
        )
        .unwrap();
        assert_causes(&answer, &[cause]);
        assert_says(evidence(&answer["causes"][0]), &["+5,000"]);
        assert_eq!(answer["blind"].to_string().contains("is not known"), driver == "r8152");
    }
}

/// safchain/ethtool issue 45.
#[test]
fn twenty_thousand_statistics_are_read_and_only_a_few_are_kept() {
    let filler: String = (0..20_000).map(|n| format!("tx{}_counter_{}: 7\n", n % 96, n / 96)).collect();
    let answer =
        diagnose(&[&format!("{filler}rx_out_of_buffer: 1\n"), &format!("{filler}rx_out_of_buffer: 901\n")], None);
    assert_eq!(answer["causes"][0]["dropped"], 900);
    assert!(answer.to_string().len() < 2000);
}

#[test]
fn what_a_log_holds_cannot_drive_the_terminal() {
    let log = LOG.replace("but is scheduled", "\x1b]0;owned\x07\u{202e}");
    let printed = String::from_utf8(run(&[], Some(log.as_bytes()), &[]).stdout).unwrap();
    assert!(printed.contains("\\u{1b}]0;owned") && !printed.contains(['\x1b', '\x07', '\u{202e}']), "{printed}");
}
