//! `host` and `hosts` on a real server, with invented reports from yesterday and the day before.

use std::time::Duration;

use anyhow::Result;
use lab::harness::product::upload;
use lab::harness::sandbox::binary;
use lab::harness::served::Served;
use lab::harness::waiting::now;
use lab::simulator::feed::psql;
use lab::simulator::{dress, owner};
use ledger::model::host_health::{Burst, Cgroups, Rise, Set, Signal, Source};
use ledger::model::host_sample::{Claim, HostReport, InterfaceReport};
use ledger::model::time::{DAY, HOUR, MINUTE, Span, Time};
use ledger::model::traffic::Traffic;
use serde_json::{Value, json};

const WINDOW: Duration = Duration::from_secs(10);

struct Fleet {
    served: Served,
    /// The day before yesterday, 12:00 UTC.
    noon: Time,
}

impl Fleet {
    fn new() -> Result<Self> {
        let served = Served::start("simulated = true\nlisten = \"127.0.0.1:0\"\nagent_listen = \"127.0.0.1:0\"")?;
        Ok(Self { served, noon: now().floor(DAY) - HOUR * 36 })
    }

    fn at(&self, minutes: u32) -> Time {
        self.noon + MINUTE * minutes
    }

    fn span(&self, from: u32, to: u32) -> String {
        format!("{}..{}", self.at(from), self.at(to))
    }

    /// One run of an agent, from one minute to another. `change` is given each report of a healthy host.
    fn run(&self, host: &str, image: &str, minutes: [u32; 2], change: impl Fn(&mut HostReport)) -> Result<()> {
        let whole = Span::new(self.at(minutes[0]), self.at(minutes[1]));
        let report = |(span, sequence): (Span, u64)| {
            let claim = Claim { tx: Traffic { bytes: 1500, frames: 1, padding: 0 }, ..Claim::default() };
            let mut report = HostReport {
                span,
                sequence,
                run: minutes[0].into(),
                owners: vec![owner(&format!("on-{host}"), "train", None)],
                interfaces: vec![InterfaceReport { name: "eth0".into(), claims: vec![claim], ..Default::default() }],
                ..HostReport::default()
            };
            dress::well(&mut report, image);
            change(&mut report);
            report
        };
        upload(&self.served.agents_url, host, whole.steps(WINDOW).zip(0..).map(report))
    }

    fn json(&self, arguments: &str) -> Result<Value> {
        self.served.json(arguments)
    }

    /// With its lines joined.
    fn text(&self, arguments: &str) -> Result<String> {
        let mut ask = std::process::Command::new(binary("reconcile")?);
        let ended = ask.args(arguments.split(' ')).args(["--server", &self.served.url]).env("TZ", "UTC").output()?;
        let text = String::from_utf8(ended.stdout)?;
        assert!(ended.status.success() && text.lines().all(|line| line.chars().count() <= 100), "{text}");
        eprintln!("$ reconcile {arguments}\n{text}");
        Ok(text.split_whitespace().collect::<Vec<_>>().join(" "))
    }
}

/// The counter rises in the first second of the window that starts `at`.
fn rises(report: &mut HostReport, at: Time, signal: Signal) -> Option<Span> {
    let span = Some(Span::new(at, at + Duration::from_secs(1))).filter(|_| report.span.start == at)?;
    let rise = Rise { signal, counter: "counter".into(), place: None, span, total: 1, worst: 1, packets: 0 };
    report.vitals.nics[0].rises.push(rise);
    Some(span)
}

fn bursts(report: &mut HostReport, at: Time, program: &str) {
    let burst = |span| Burst {
        span,
        slot: Duration::from_millis(8),
        peak: 24_000_000_000,
        mean: 1_000_000_000,
        owner: Some(owner("u1003", program, None)),
        share: 950,
        ..Burst::default()
    };
    let found = rises(report, at, Signal::BandwidthInExceeded).map(burst);
    report.vitals.nics[0].bursts.extend(found);
}

fn leaks(report: &mut HostReport) {
    report.vitals.cgroups = vec![Cgroups { span: report.span, alive: 200, dying: 20_000, ..Cgroups::default() }];
}

/// One field, by its JSON pointer, of each in a list.
fn each(list: &Value, pointer: &str) -> Value {
    list.as_array().unwrap().iter().map(|one| one.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn span_of(value: &Value) -> String {
    format!("{}..{}", value["start"].as_str().unwrap(), value["end"].as_str().unwrap())
}

#[track_caller]
fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "\"{words}\" is not in: {text}");
}

#[test]
fn a_host_with_no_data_is_never_counted_as_sound() -> Result<()> {
    let fleet = Fleet::new()?;
    for host in ["leak-1", "leak-2"] {
        fleet.run(host, "bad", [60, 70], leaks)?;
    }
    fleet.run("ended", "good", [0, 5], |report| report.last = report.span.end == fleet.at(5))?;
    fleet.run("later", "good", [120, 125], |_| {})?;
    fleet.run("silent", "good", [120, 125], |_| {})?;
    fleet.run("silent", "good", [0, 5], |_| {})?;
    fleet.run("old", "good", [60, 70], |report| (report.vitals, report.facts) = Default::default())?;

    let span = fleet.span(60, 70);
    let answer = fleet.json(&format!("hosts {span} --by image"))?;
    assert_eq!(each(&answer["hosts"], "/name"), json!(["leak-1", "leak-2", "old", "silent", "ended", "later"]));
    assert_eq!(
        each(&answer["hosts"], "/no_data"),
        json!([null, null, "agent_too_old", "silent", "ended_before", "began_after"])
    );
    assert_eq!([&answer["total"], &answer["no_data"]], [2, 4]);
    assert_eq!(each(&answer["groups"], "/unaffected"), json!([0, 0, 0]));
    assert_eq!(each(&answer["groups"], "/no_data"), json!([0, 1, 3]));
    let shared = || anyhow::Ok(fleet.json(&format!("hosts {span} --cause zombie_cgroups"))?["shared"].take());
    assert_eq!(shared()?, Value::Null, "nothing shows that the other image is sound");
    assert_has(&fleet.text(&format!("hosts {span}"))?, "no data: it did not report");
    assert_has(&fleet.text(&format!("hosts {}", fleet.span(20, 30)))?, "UNKNOWN: no data for 6 hosts");
    assert_has(&fleet.text(&format!("who on-old {span}"))?, "on-old UNKNOWN");
    assert_has(&fleet.text(&format!("who on-old {}", fleet.span(0, 1600)))?, "on-old UNKNOWN");
    let report = fleet.text(&format!("report {span}"))?;
    assert_has(&report, "no health data for 2 hosts");
    assert_has(&report, "no data for 2 hosts (old, silent)");

    let unprivileged: Set = Source::ALL.iter().copied().filter(|&source| source != Source::KernelLog).collect();
    fleet.run("sound", "good", [65, 70], |report| report.vitals.seen = unprivileged)?;
    assert_eq!(shared()?, json!({"key": "image", "value": "bad"}));
    let lacking = "part of the span (on sound); the kernel's log (on sound)";
    assert_has(&fleet.text(&format!("hosts {span} --cause device_reset"))?, &format!("Not checked: {lacking}."));
    assert_has(&fleet.text(&format!("hosts {span}"))?, "none; data for 50% of the span");
    assert_has(&fleet.text(&format!("report {span}"))?, &format!("not checked: {lacking}"));
    for question in [format!("who on-sound {span}"), format!("host sound {}", fleet.span(0, 1600))] {
        let text = fleet.text(&question)?;
        let first_lines = text.split(" Span ").next().unwrap();
        for words in ["No network fault found", "Not checked:", "the kernel's log"] {
            assert_has(first_lines, words);
        }
    }

    let untraced: Set = Source::ALL.iter().copied().filter(|&source| source != Source::DropReasons).collect();
    fleet.run("untraced", "plain", [60, 70], |report| report.vitals.seen = untraced)?;
    for (cause, counts) in [("firewall_drop", [0, 1]), ("no_route", [1, 0])] {
        let groups = fleet.json(&format!("hosts {span} --cause {cause} --by image"))?["groups"].take();
        let own = groups.as_array().unwrap().iter().find(|group| group["value"] == "plain").unwrap();
        assert_eq!([&own["unaffected"], &own["no_data"]], counts);
    }
    Ok(())
}

#[test]
fn an_upgrade_counts_the_hosts_that_had_been_watched() -> Result<()> {
    let fleet = Fleet::new()?;
    fleet.run("sound", "a", [0, 10], |_| {})?;
    fleet.run("old", "a", [0, 10], |report| (report.vitals, report.facts) = Default::default())?;
    let migration = include_str!("../../../migrations/0016_host_watches.sql");
    psql(&fleet.served.data_dir(), &format!("BEGIN; DROP TABLE host_watches; {migration} COMMIT;"))?;
    let answer = fleet.json(&format!("hosts {}", fleet.span(0, 10)))?;
    assert_eq!(each(&answer["hosts"], "/no_data"), json!(["agent_too_old", null]));
    assert_has(&answer["not_checked"].to_string(), "not on record (on sound)");
    Ok(())
}

#[test]
fn a_leak_stays_with_the_image_that_had_it_and_a_cause_leads_to_its_own_incident() -> Result<()> {
    let fleet = Fleet::new()?;
    for host in ["gpu-1", "gpu-2"] {
        // Both images are within one record's five minutes.
        fleet.run(host, "bad", [0, 2], leaks)?;
        fleet.run(host, "fixed", [2, 40], |report| {
            report.vitals.cgroups = vec![Cgroups { span: report.span, alive: 200, ..Cgroups::default() }];
            rises(report, fleet.at(30), Signal::LinkLocalExceeded);
        })?;
    }
    fleet.run("gpu-3", "fixed", [0, 40], |_| {})?;
    for (cause, image, list) in [("zombie_cgroups", "bad", "warnings"), ("linklocal_allowance", "fixed", "causes")] {
        let answer = fleet.json(&format!("hosts --cause {cause} --by image"))?;
        assert_eq!([&answer["groups"][0]["value"], &answer["hosts"][0]["facts"]["image"]], [image, image]);
        let own = fleet.json(&format!("host gpu-1 {}", span_of(&answer["hosts"][0]["diagnose"])))?;
        assert_eq!([&own[list][0]["cause"], &own["facts"]["image"]], [cause, image]);
    }
    assert_has(&fleet.text("hosts --cause zombie_cgroups")?, "all have image bad");
    assert_has(&fleet.text(&format!("report {}", fleet.span(0, 40)))?, "(gpu-1, gpu-2); all have image bad");
    let incidents = &fleet.json("host gpu-1 --for 7d")?["incidents"];
    assert_eq!(each(incidents, "/facts/image"), json!(["fixed", "bad"]));
    assert_has(&fleet.text(&format!("host gpu-1 {}", fleet.span(0, 20)))?, "Warning: zombie_cgroups (at risk), until");

    fleet.run("gpu-4", "bad", [0, 10], |report| _ = rises(report, fleet.at(5), Signal::Reset))?;
    fleet.run("gpu-4", "fixed", [10, 40], |_| {})?;
    assert_eq!(fleet.json(&format!("host gpu-4 {}", fleet.span(0, 40)))?["facts"]["image"], "bad");
    Ok(())
}

#[test]
fn separate_bursts_keep_their_own_owners_and_dates_and_are_listed_after_their_samples_are_gone() -> Result<()> {
    let fleet = Fleet::new()?;
    fleet.run("etl", "a", [0, 5], |report| bursts(report, fleet.at(1), "s5cmd"))?;
    fleet.run("etl", "a", [1200, 1205], |report| {
        bursts(report, fleet.at(1201), "rclone");
        bursts(report, fleet.at(1204), "curl");
    })?;
    fleet.run("etl", "a", [1440, 1445], |_| {})?;
    let owners = json!(["curl", "rclone", "s5cmd"]);
    let day = fleet.span(0, 1440);
    assert_eq!(each(&fleet.json(&format!("host etl {day}"))?["causes"], "/owner/program"), owners);
    let text = fleet.text(&format!("host etl {day}"))?;
    for at in [1, 1201] {
        assert_has(&text, &fleet.at(at).timestamp().strftime(", %b %d %T to").to_string());
        assert_has(&text, &fleet.at(at).timestamp().strftime("%b %d %T seen").to_string());
    }

    let week = fleet.json("host etl --for 7d")?;
    assert_eq!((each(&week["incidents"], "/owner/program"), &week["from_records"]), (owners.clone(), &json!(true)));
    assert_eq!(each(&week["causes"], "/owner/program"), owners);
    for incident in week["incidents"].as_array().unwrap() {
        let own = fleet.json(&format!("host etl {}", span_of(&incident["diagnose"])))?;
        assert_eq!(each(&own["causes"], "/owner"), json!([incident["owner"]]));
    }
    assert_has(&fleet.text("host etl --for 7d")?, "etl 3 incidents on record.");
    let quiet = fleet.text(&format!("host etl {}", fleet.span(1440, 1444)))?;
    assert_has(&quiet, "No network fault found. Data for 100% of the span. Its last incident was 4 h earlier:");

    // As if they were a month older, when only the records are left.
    let month = "interval '720 hours'";
    let older = format!(
        "UPDATE host_causes SET slot = slot - {month}, began_at = began_at - {month}, ended_at = ended_at - {month},
            instances = NULL"
    );
    psql(&fleet.served.data_dir(), &older)?;
    let then = format!("{}..{}", fleet.at(0) - DAY * 30, fleet.at(5) - DAY * 30);
    let text = fleet.text(&format!("host etl {then}"))?;
    for words in ["1 incident on record", "s5cmd", "the samples of that time have expired"] {
        assert_has(&text, words);
    }
    Ok(())
}
