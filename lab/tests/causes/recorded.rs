//! An ENA host, played second by second to the real readers and a real server. Its counters start from public
//! captures, and its log lines are those of public incidents; what happens when is scripted.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::since_epoch;
use lab::stand_ins::replay::zombie::{self, STARVED, WALK, leak, stall, with_pods};
use lab::stand_ins::replay::{Replay, Second};
use ledger::model::host_health::Burst;
use ledger::model::owner::{Kind, Owner};
use ledger::model::time::Time;
use serde_json::{Value, json};

use crate::{assert_causes, assert_says, capture, evidence, names};

const OUT_OF_TREE: &str = "ena-2.txt";
/// It has no counter of resets and no reason but the keep-alive, like the driver in the kernel's tree.
const WITHOUT_REASONS: &str = "ena-3.txt";

struct Fleet<'a> {
    sandbox: &'a Sandbox,
    server: Server<'a>,
    /// Yesterday, 03:00 UTC.
    start: Time,
}

impl<'a> Fleet<'a> {
    fn new(sandbox: &'a Sandbox) -> Result<Self> {
        let start = Time::from_secs((since_epoch().as_secs() / 86_400 * 86_400 - 21 * 3600).cast_signed());
        Ok(Self { sandbox, server: Server::start(sandbox, "127.0.0.1:0", "")?, start })
    }

    /// A host on which `script` plays after 20 quiet seconds.
    fn host(&self, name: &str, dump: &str, script: impl FnOnce(&mut Replay) -> Result<()>) -> Result<Value> {
        self.host_of_image(name, dump, "1", |host| host.pass(20).and_then(|()| script(host)))
    }

    fn host_of_image(
        &self,
        name: &str,
        dump: &str,
        image: &str,
        script: impl FnOnce(&mut Replay) -> Result<()>,
    ) -> Result<Value> {
        let dump = nic_stats::pasted::dump::parse(&fs::read_to_string(capture(dump).unwrap())?).remove(0);
        let statistics = dump.names.into_iter().zip(dump.values).collect();
        let mut host = Replay::new(self.sandbox.folder.join(name), ("ena", "2.11.0g"), statistics, self.start)?;
        for (path, text) in [
            ("etc/os-release", format!("IMAGE_ID=gpu\nIMAGE_VERSION=\"{image}\"\n")),
            ("proc/sys/kernel/osrelease", "5.15.0-1084-aws\n".into()),
            ("sys/class/dmi/id/product_name", "p4d.24xlarge\n".into()),
            ("run/cloud-init/instance-data.json", json!({"v1": {"availability_zone": "us-east-1a"}}).to_string()),
        ] {
            host.machine.write(path, &text)?;
        }
        script(&mut host)?;
        host.pass(20)?;
        let end = host.reports.last().unwrap().span.end;
        self.server.upload(name, host.finish(&[])?)?;
        self.server.json(&format!("host {name} {}..{end}", self.start))
    }

    /// As it is printed, without the date.
    fn printed(&self, arguments: &str) -> Result<String> {
        let command = self.sandbox.launch(lab::harness::sandbox::binary("reconcile")?).args(arguments).env("TZ", "UTC");
        let text = command.env("RECONCILE_SERVER", &self.server.url).start()?.finish()?;
        assert!(text.lines().all(|line| line.chars().count() <= 100), "{text}");
        let day = |format| self.start.timestamp().strftime(format).to_string();
        Ok(text.replace(&day("%a %F"), "Day YYYY-MM-DD").replace(&day("%F"), "YYYY-MM-DD"))
    }
}

fn reset(host: &mut Replay, counters: &[&str]) -> Result<()> {
    let log = fs::read_to_string(capture("ena-dmesg-1.txt").unwrap())?;
    let lines: Vec<&str> = log.lines().collect();
    zombie::reset(host, [lines[0], lines[1], lines[2]], counters)
}

#[test]
fn the_zombie_host_is_solved_in_one_command_after_it_is_gone_and_its_like_are_found() -> Result<()> {
    let Some(_) = capture("") else { return Ok(()) };
    let sandbox = Sandbox::new()?;
    let fleet = Fleet::new(&sandbox)?;
    let incident = |host: &mut Replay, seconds| {
        with_pods(host, 68_600)?;
        leak(host, seconds)?;
        stall(host, 41, &WALK)?;
        reset(host, &STARVED)?;
        host.machine.timed_out += 14;
        host.pass(seconds / 5)
    };
    let answer = fleet.host_of_image("gpu-17", OUT_OF_TREE, "2026.11", |host| incident(host, 720))?;
    assert_causes(&answer, &["zombie_cgroups", "cpu_starvation", "device_reset"]);
    let [_, starved, was_reset] = [0, 1, 2].map(|n| &answer["causes"][n]);
    assert_eq!(
        (&starved["core"], &starved["owner"]["program"], &was_reset["resets"]),
        (&41.into(), &"kubelet".into(), &1.into())
    );

    fleet.host_of_image("gpu-18", OUT_OF_TREE, "2026.11", |host| incident(host, 90))?;
    let leaking = fleet
        .host_of_image("gpu-19", OUT_OF_TREE, "2026.11", |host| with_pods(host, 9000).and_then(|()| leak(host, 45)))?;
    assert_eq!((names(&leaking, "causes"), names(&leaking, "warnings")), (vec![], vec!["zombie_cgroups"]));
    for name in ["gpu-01", "gpu-02"] {
        let sound = fleet.host_of_image(name, OUT_OF_TREE, "2026.10", |host| with_pods(host, 400))?;
        assert_eq!((names(&sound, "causes"), names(&sound, "warnings")), (vec![], vec![]));
    }
    insta::assert_snapshot!(fleet.printed("host gpu-17 yesterday 03:12")?);
    insta::assert_snapshot!(
        fleet.printed(&format!("hosts --cause zombie_cgroups --by image {} --for 1h", fleet.start))?
    );
    let groups = &fleet.server.json("hosts --cause device_reset --by image")?["groups"];
    assert_eq!(
        groups[0],
        json!({"value": "gpu-2026.11", "affected": ["gpu-17", "gpu-18"], "at_risk": [], "unaffected": 1, "no_data": 0})
    );
    assert_says(fleet.printed("host gpu-17 now")?, &["UNKNOWN", "stopped at"]);
    for (question, words) in [
        ("host gpu-71 now", "did you mean gpu-"),
        ("hosts --cause zombies", "did you mean zombie_cgroups?"),
        ("hosts --by rack", "group by one of"),
        ("host gpu-17 now --for 500d", "at most 400 days"),
    ] {
        let refused = fleet.server.try_ask(question)?;
        assert!(refused.status.code() == Some(2) && refused.err.contains(words), "{refused:?}");
    }
    Ok(())
}

#[test]
fn a_reset_is_blamed_only_on_what_the_evidence_reaches() -> Result<()> {
    let Some(_) = capture("") else { return Ok(()) };
    let sandbox = Sandbox::new()?;
    let fleet = Fleet::new(&sandbox)?;
    let host = |name, dump, script: &dyn Fn(&mut Replay) -> Result<()>| fleet.host(name, dump, script);

    // amzn-drivers issue 336: three counters and four lines are one reset. The leak is there, but was not being walked.
    let answer = host("other-work", OUT_OF_TREE, &|host| {
        with_pods(host, 30_000)?;
        stall(host, 41, &["isolate_freepages", "compact_zone", "do_syscall_64"])?;
        reset(host, &STARVED)
    })?;
    assert_causes(&answer, &["cpu_starvation", "device_reset"]);
    assert_eq!((&answer["causes"][0]["core"], &answer["causes"][1]["resets"]), (&41.into(), &1.into()));
    assert_eq!(names(&answer, "warnings"), ["zombie_cgroups"]);

    // The log names queue 5, which core 50 does not serve.
    let answer = host("other-core", OUT_OF_TREE, &|host| stall(host, 50, &WALK).and_then(|()| reset(host, &STARVED)))?;
    assert_causes(&answer, &["cpu_starvation", "device_reset"]);
    assert_eq!((&answer["causes"][0]["core"], &answer["causes"][0]["owner"]), (&Value::Null, &Value::Null));

    let answer = host("no-reasons", WITHOUT_REASONS, &|host| {
        stall(host, 41, &WALK).and_then(|()| reset(host, &["tx_timeout"]))
    })?;
    assert_causes(&answer, &["cpu_starvation", "device_reset"]);
    assert_eq!(answer["causes"][1]["resets"], 1);

    let answer = host("keep-alive", OUT_OF_TREE, &|host| {
        stall(host, 41, &WALK)?;
        ["total_resets", "wd_expired"].iter().try_for_each(|name| host.add(name, 1))
    })?;
    assert_causes(&answer, &["device_reset"]);
    assert_says(&answer["causes"][0]["summary"], &["keep-alive"]);

    let answer = host("administered", WITHOUT_REASONS, &|host| {
        ["interface_up", "interface_down"].iter().try_for_each(|name| host.add(name, 1))
    })?;
    assert_causes(&answer, &[]);
    assert_says(&answer["notes"], &["taken down and up"]);

    let answer = host("harmless", OUT_OF_TREE, &|host| stall(host, 41, &WALK))?;
    assert_causes(&answer, &[]);
    assert_says(&answer["notes"], &["ksoftirqd/41 waited 6.6 s", "no loss was counted"]);

    let answer = host("stolen", OUT_OF_TREE, &|host| {
        let usual = std::mem::replace(&mut host.machine.cores[40], Second { steal: 95, ..Second::default() });
        ["link.rx_over_errors", "link.rx_dropped"].iter().try_for_each(|name| host.add(name, 5000))?;
        host.pass(1).map(|()| host.machine.cores[40] = usual)
    })?;
    assert_causes(&answer, &["cpu_starvation"]);
    assert_says(&answer["causes"][0]["summary"], &["the hypervisor took core 40"]);
    assert_eq!(answer["causes"][0]["dropped"], 5000);
    Ok(())
}

#[test]
fn each_allowance_is_named_and_loss_is_claimed_only_when_something_bears_it_out() -> Result<()> {
    let Some(_) = capture("") else { return Ok(()) };
    let sandbox = Sandbox::new()?;
    let fleet = Fleet::new(&sandbox)?;
    let only = |name, cause, script: &dyn Fn(&mut Replay) -> Result<()>| -> Result<Value> {
        let mut answer = fleet.host(name, OUT_OF_TREE, script)?;
        assert_causes(&answer, &[cause]);
        Ok(answer["causes"][0].take())
    };

    // courtlistener issue 2155: exceeded at 5% load.
    let cause = only("bursty", "bandwidth_allowance", &|host| {
        let owner = Owner {
            uid: Some(1003),
            user: Some("u1003".into()),
            program: Some("s5cmd".into()),
            ..Owner::of_kind(Kind::Process)
        };
        let (slot, peak, mean) = (Duration::from_millis(8), 24_000_000_000, 1_250_000_000);
        host.burst(Burst { slot, peak, mean, owner: Some(owner), share: 960, ..Burst::default() });
        host.add("bw_in_allowance_exceeded", 1000)
    })?;
    assert_eq!(
        (&cause["loss"], &cause["dropped"], &cause["owner"]["program"]),
        (&"possible".into(), &Value::Null, &"s5cmd".into())
    );
    assert_says(
        evidence(&cause),
        &["24 Gb/s over 8 ms", "5.0% load", "queued or dropped: bw_in_allowance_exceeded +1,000"],
    );

    let with_retransmits = |host: &mut Replay, usual, then| {
        for second in 0..120 {
            host.machine.retransmitted += if second == 60 { then } else { usual };
            host.add("bw_out_allowance_exceeded", if second == 60 { 4000 } else { 0 })?;
            host.pass(1)?;
        }
        Ok(())
    };
    assert_eq!(only("lossy", "bandwidth_allowance", &|host| with_retransmits(host, 2, 900))?["loss"], "seen");
    assert_eq!(
        only("always-resending", "bandwidth_allowance", &|host| with_retransmits(host, 200, 260))?["loss"],
        "possible"
    );

    // amzn-drivers issue 185: the number of queues and their skew are part of the answer.
    let cause = only("skewed", "pps_allowance", &|host| {
        [("pps_allowance_exceeded", 700), ("queue_0_rx_cnt", 9000), ("queue_1_rx_cnt", 91_000)]
            .iter()
            .try_for_each(|(name, rise)| host.add(name, *rise))
    })?;
    assert_says(evidence(&cause), &["2 receive queues; queue 1 took 91%"]);

    // coredns issue 4327 and karpenter issue 8070: these are real drops, and a gauge that falls is a warning.
    let cause = only("resolver", "linklocal_allowance", &|host| host.add("linklocal_allowance_exceeded", 50))?;
    assert_eq!((&cause["loss"], &cause["dropped"]), (&"seen".into(), &50.into()));
    let run_down = |host: &mut Replay| {
        [1000, 10]
            .iter()
            .try_for_each(|&left| host.change("conntrack_allowance_available", |_| left).and_then(|()| host.pass(1)))
    };
    let answer = fleet.host("running-out", OUT_OF_TREE, run_down)?;
    assert_eq!((names(&answer, "causes"), names(&answer, "warnings")), (vec![], vec!["conntrack_allowance"]));
    assert!(!answer["blind"].to_string().contains("were reset"), "{answer:#}");
    let cause = only("ran-out", "conntrack_allowance", &|host| {
        run_down(host).and_then(|()| host.add("conntrack_allowance_exceeded", 3))
    })?;
    assert_eq!((&cause["loss"], &cause["dropped"]), (&"seen".into(), &3.into()));
    Ok(())
}

#[test]
fn counters_that_lie_give_no_cause() -> Result<()> {
    let Some(_) = capture("") else { return Ok(()) };
    let sandbox = Sandbox::new()?;
    let fleet = Fleet::new(&sandbox)?;
    let sound = |name, script: &dyn Fn(&mut Replay) -> Result<()>| -> Result<Value> {
        let answer = fleet.host(name, OUT_OF_TREE, script)?;
        assert_eq!((names(&answer, "causes"), names(&answer, "warnings")), (vec![], vec![]), "{answer:#}");
        Ok(answer)
    };
    let series = |host: &mut Replay, name, values: &[u64]| {
        values.iter().try_for_each(|&value| host.change(name, |_| value).and_then(|()| host.pass(1)))
    };

    // tailscale pull 11138: the capture has 11,072 in bw_in_allowance_exceeded from before.
    assert_says(
        &sound("lifetime", &|_| Ok(()))?["ruled_out"],
        &["the cloud's allowances", "a device reset", "ring overflow"],
    );
    // Diamond issue 663: a reset is no wrap, and the interval is marked unknown.
    assert_says(&sound("reset", &|host| series(host, "link.rx_over_errors", &[10]))?["blind"], &["counters for 1 s"]);
    // fritz_exporter issue 208, and node_exporter issue 1849: a dip, and a rise faster than the link.
    sound("dip", &|host| series(host, "bw_in_allowance_exceeded", &[11_000, 11_072]))?;
    sound("wild", &|host| series(host, "link.rx_over_errors", &[471_000_000_000_000, 4000]))?;
    sound("zeros", &|host| {
        host.blank(true);
        host.pass(3).map(|()| host.blank(false))
    })?;
    sound("failed-query", &|host| {
        host.change("conntrack_allowance_available", |_| 0)?;
        series(host, "bw_in_allowance_exceeded", &[0, 0])?;
        host.change("conntrack_allowance_available", |_| 51_286)
            .and_then(|()| series(host, "bw_in_allowance_exceeded", &[11_072]))
    })?;
    // netdata issue 988: a steady trickle.
    let trickle = sound("trickle", &|host| {
        (0..60).try_for_each(|_| host.add("link.rx_dropped", 12).and_then(|()| host.pass(1)))
    })?;
    assert_says(&trickle["notes"], &["720 packets"]);

    // safchain/ethtool pull 48 and vnstat issue 188: fewer statistics, and a new name. The series goes on.
    let answer = fleet.host("changed", OUT_OF_TREE, |host| {
        host.keep(|name| !name.starts_with("queue_0_") && name != "reset_fail");
        host.interface.name = "wan0".into();
        host.add("linklocal_allowance_exceeded", 7)
    })?;
    assert_causes(&answer, &["linklocal_allowance"]);
    assert_eq!((&answer["causes"][0]["dropped"], &answer["causes"][0]["interface"]), (&7.into(), &"wan0".into()));
    Ok(())
}

/// A host with any driver, on which `script` plays between quiet seconds.
fn played(
    fleet: &Fleet,
    name: &str,
    driver: &str,
    counters: &[&str],
    script: impl FnOnce(&mut Replay) -> Result<()>,
) -> Result<Value> {
    let statistics = counters.iter().map(|&name| (name.into(), 7)).collect();
    let mut host = Replay::new(fleet.sandbox.folder.join(name), (driver, "1"), statistics, fleet.start)?;
    host.machine.write("proc/sys/kernel/osrelease", "5.15.0-100\n")?;
    host.pass(20)?;
    script(&mut host)?;
    host.pass(20)?;
    let end = host.reports.last().unwrap().span.end;
    fleet.server.upload(name, host.finish(&[])?)?;
    fleet.server.json(&format!("host {name} {}..{end}", fleet.start))
}

#[test]
fn an_unknown_drivers_drops_are_shown_by_name_and_counted_once() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let fleet = Fleet::new(&sandbox)?;
    let counters = ["rx_ok", "q0_nobuf_discards", "q1_nobuf_discards", "rx_fw_drops"];
    let answer = played(&fleet, "named", "acme", &counters, |host| {
        [("q0_nobuf_discards", 3000), ("q1_nobuf_discards", 1000), ("link.rx_dropped", 4000), ("rx_ok", 90_000)]
            .iter()
            .try_for_each(|(name, rise)| host.add(name, *rise))
    })?;
    assert_causes(&answer, &["unexplained"]);
    assert_eq!(answer["causes"][0]["dropped"], 4000);
    assert_says(evidence(&answer["causes"][0]), &["qN_nobuf_discards +4,000"]);

    let answer = played(&fleet, "copied", "acme", &counters, |host| {
        ["rx_fw_drops", "link.rx_missed_errors"].iter().try_for_each(|name| host.add(name, 4000))
    })?;
    assert_causes(&answer, &["ring_overflow"]);
    assert_eq!(answer["causes"][0]["dropped"], 4000);

    // Its kernel may have used up the watchdog's only line before the agent started.
    let quiet = played(&fleet, "quiet", "acme", &counters, |_| Ok(()))?;
    assert_causes(&quiet, &[]);
    assert!(!["reset", "ring"].iter().any(|word| quiet["ruled_out"].to_string().contains(word)), "{quiet:#}");
    assert_says(&quiet["not_checked"], &["transmit timeouts of eth0", "eth0's driver counters"]);
    Ok(())
}

#[test]
fn a_full_ring_is_not_ruled_out_by_a_counter_that_the_driver_never_sets() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let fleet = Fleet::new(&sandbox)?;
    let in_tree = played(&fleet, "in-tree", "ena", &["wd_expired", "tx_timeout"], |_| Ok(()))?;
    assert!(!in_tree["ruled_out"].to_string().contains("ring overflow"), "{in_tree:#}");
    assert_says(&in_tree["not_checked"], &["ring drops on eth0"]);
    let amazons = played(&fleet, "amazons", "ena", &["wd_expired", "total_resets"], |_| Ok(()))?;
    assert_says(&amazons["ruled_out"], &["ring overflow"]);
    Ok(())
}

#[test]
fn a_full_ring_and_a_full_backlog_are_told_apart_and_no_drop_is_counted_twice() -> Result<()> {
    let Some(_) = capture("") else { return Ok(()) };
    let sandbox = Sandbox::new()?;
    let fleet = Fleet::new(&sandbox)?;
    let for_a_second = |host: &mut Replay, core: usize, second| {
        let usual = std::mem::replace(&mut host.machine.cores[core], second);
        host.add("link.rx_dropped", 3000).and_then(|()| host.pass(1)).map(|()| host.machine.cores[core] = usual)
    };
    let answer = fleet.host("ring", OUT_OF_TREE, |host| {
        host.add("link.rx_over_errors", 3000)?;
        for_a_second(host, 37, Second { softirq: 99, processed: 90_000, ..Second::default() })
    })?;
    assert_causes(&answer, &["ring_overflow"]);
    assert_eq!((&answer["causes"][0]["core"], &answer["causes"][0]["dropped"]), (&37.into(), &3000.into()));
    let answer = fleet.host("backlog", OUT_OF_TREE, |host| {
        for_a_second(host, 7, Second { processed: 50_000, dropped: 3000, ..Second::default() })
    })?;
    assert_causes(&answer, &["backlog_overflow"]);
    assert_eq!((&answer["causes"][0]["core"], &answer["causes"][0]["dropped"]), (&7.into(), &3000.into()));
    Ok(())
}
