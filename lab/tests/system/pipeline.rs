//! One answer at every span: simulated fleets through the real server and its store.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use lab::harness::database::on_citus;
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{now, until};
use lab::simulator::curve::{Curve, between};
use lab::simulator::feed::is_summarised;
use lab::simulator::{CHI, Fleet, LINE, Loss, NY, Stage, owner};
use ledger::answer::{Baseline, Condition, Direction, Explanation, Verdict};
use ledger::model::time::{HOUR, MINUTE, Span, Time};
use serde_json::Value;
use wire::proto::UploadRequest;
use wire::proto::ingest_client::IngestClient;

use crate::{assert_within, psql};

const STORE: usize = 0;
const GPU: usize = 1;

/// It starts on an hour, and ends at least ten minutes ago.
fn fleet(minutes: u64) -> Fleet {
    let start = (now() - Duration::from_mins(minutes + 10)).floor(HOUR);
    let mut fleet = Fleet { start, cache: 0.0, framing: 0, cabled: true, ..Fleet::new(1, minutes as f64 * 60.0) };
    fleet.add("store", NY, true);
    fleet.add("gpu", CHI, true);
    fleet
}

fn add_flow(fleet: &mut Fleet, time: Range<f64>, share: f64, user: &str) {
    fleet.flow(STORE, Some(GPU), Curve::constant(time, LINE * share), owner(user, "copy", None));
}

fn serve<'a>(sandbox: &'a Sandbox, fleet: &Fleet) -> Result<Server<'a>> {
    let server = Server::start_with(sandbox, &fleet.configuration()?)?;
    fleet.feed(sandbox, &server)?;
    await_summaries(sandbox, fleet)?;
    Ok(server)
}

fn await_summaries(sandbox: &Sandbox, fleet: &Fleet) -> Result<()> {
    let is_done = format!("SELECT {}", is_summarised(fleet.time(fleet.length)));
    let mut left = String::new();
    // For as long as it makes progress.
    while psql(sandbox, &is_done)? != "t" {
        let count = "SELECT (SELECT count(*) FROM minutes_due), (SELECT count(*) FROM folds_due)";
        left = until("the samples to be summarised", || Ok(Some(psql(sandbox, count)?).filter(|now| *now != left)))?;
    }
    Ok(())
}

fn words(span: Span) -> String {
    format!("{}..{}", span.start, span.end)
}

fn ask(server: &Server, question: &str) -> Result<Explanation> {
    Ok(serde_json::from_value(server.json(&format!("explain {question}"))?)?)
}

/// From ny to chi.
fn east(server: &Server, span: Span, options: &str) -> Result<Direction> {
    Ok(ask(server, format!("ny-chi {} {options}", words(span)).trim())?.directions.remove(0))
}

fn of_user(way: &Direction, user: &str) -> u64 {
    way.claims.iter().filter(|row| row.owner.user.as_deref() == Some(user)).map(|row| row.bytes).sum()
}

fn findings(sandbox: &Sandbox, server: &Server, fleet: &Fleet) -> Result<Vec<Value>> {
    let is_done = format!("SELECT looked_at > '{}' FROM watch", fleet.time(fleet.length));
    let mut looked_at = String::new();
    while psql(sandbox, &is_done)? != "t" {
        let latest = || Ok(Some(psql(sandbox, "SELECT looked_at FROM watch")?).filter(|at| *at != looked_at));
        looked_at = until("the next check for findings", latest)?;
    }
    let all = server.json(&format!("findings {}", words(fleet.span(0.0..fleet.length))))?;
    Ok(all["findings"].as_array().unwrap().clone())
}

#[test]
fn a_hole_in_the_samples_loses_the_timing_and_not_the_bytes() -> Result<()> {
    let mut fleet = fleet(250);
    add_flow(&mut fleet, 0.0..15_000.0, 0.001, "svc-mirror");
    // The first is a stop of 310 s, and the second a short one. Each crosses a five-minute boundary.
    for hole in [7400.0..7710.0, 9540.0..9660.0] {
        add_flow(&mut fleet, hole.start + 10.0..hole.end - 10.0, 0.8, "u1001");
        fleet.silent.iter_mut().for_each(|silent| silent.push(hole.clone()));
    }
    let sandbox = Sandbox::new()?;
    let server = serve(&sandbox, &fleet)?;
    let moved = 390 * 1_000_000_000;

    for span in [fleet.span(7200.0..9900.0), fleet.span(300.0..14_700.0)] {
        let way = east(&server, span, "")?;
        assert_within(0.01, "the user's bytes", of_user(&way, "u1001"), moved);
        assert_within(0.01, "the measured bytes", way.measured_bytes.unwrap(), way.claimed_bytes.unwrap());
        assert_eq!((way.verdict, way.unsampled.len(), way.unmeasured.len()), (Verdict::Balanced, 2, 0));
        let report = server.json(&format!("report {}", words(span)))?;
        assert_eq!(report["links"][0]["measured_bytes"].as_u64(), way.measured_bytes);
        assert!(server.ask(&format!("explain ny-chi {}", words(span)))?.contains("the counter was not read"));
    }
    let of_host = ask(&server, &format!("gpu:eth0 {}", words(fleet.span(7500.0..9900.0))))?.directions.remove(0);
    assert_eq!((of_host.verdict, of_host.unmeasured.len()), (Verdict::Unknown, 0), "it starts in the hole");

    let inside = fleet.time(7680.0);
    let way = ask(&server, &format!("ny-chi {inside}"))?.directions.remove(0);
    assert!(Span::new(way.start, way.end).holds(fleet.span(7400.0..7710.0)), "{way:?}");
    assert_within(0.01, "the bytes of the hole", of_user(&way, "u1001"), 290 * 1_000_000_000);
    let way = east(&server, fleet.span(7450.0..7650.0), "")?;
    assert_eq!((way.verdict, way.condition), (Verdict::Unknown, Condition::Unknown));
    Ok(())
}

#[test]
fn many_small_jobs_add_up_to_their_user_and_their_host_at_any_length() -> Result<()> {
    let mut fleet = fleet(190);
    let hosts: Vec<usize> = (0..6).map(|number| fleet.add(&format!("node{number}"), CHI, true)).collect();
    let busy = 600.0..1500.0;
    for job in 0..120 {
        let owner = owner("u1001", "train", Some(&job.to_string()));
        fleet.flow(STORE, Some(hosts[job % 6]), Curve::constant(busy.clone(), LINE * 0.66 / 120.0), owner);
    }
    for user in 0..50 {
        let owner = owner(&format!("small{user}"), "copy", None);
        fleet.flow(STORE, Some(hosts[user % 5]), Curve::constant(busy.clone(), LINE * 0.33 / 50.0), owner);
    }
    fleet.losses.push(Loss { before: Stage::OnTheLink, share: 0.01, time: busy });
    let sandbox = Sandbox::new()?;
    let server = serve(&sandbox, &fleet)?;
    let moved = 825_000_000 * 900 / 100 * 99;

    for span in [179.0, 181.0].map(|minutes| fleet.span(60.0..60.0 + minutes * 60.0)) {
        assert_within(0.05, "the user's bytes", of_user(&east(&server, span, "--by user")?, "u1001"), moved);
        let by_host = east(&server, span, "--by host")?;
        let last = by_host.claims.iter().find(|row| row.host.as_deref() == Some("node5")).unwrap();
        assert_within(0.05, "a host's bytes", last.bytes, moved / 6);
        assert_eq!(server.json(&format!("report {}", words(span)))?["links"][0]["top_users"][0]["name"], "u1001");
        let text = server.ask(&format!("explain ny-chi {}", words(span)))?;
        assert!(text.contains("Ask u1001 to"), "{text}");
    }
    let full = findings(&sandbox, &server, &fleet)?.into_iter().find(|one| one["kind"] == "full").unwrap();
    assert!(full["summary"].as_str().unwrap().contains("67% u1001"), "{full}");
    Ok(())
}

#[test]
fn a_long_span_has_the_condition_and_the_certainty_of_its_parts() -> Result<()> {
    let mut fleet = fleet(190);
    add_flow(&mut fleet, 0.0..11_400.0, 0.4, "svc-mirror");
    let filers = [("nas3", NY), ("nas1", CHI)].map(|(name, site)| fleet.add(name, site, false));
    fleet.flow(filers[0], Some(filers[1]), Curve::constant(4000.0..4650.0, LINE * 0.2), Default::default());
    fleet.losses.push(Loss { before: Stage::OnTheLink, share: 0.01, time: 2000.0..2240.0 });
    let sandbox = Sandbox::new()?;
    let server = serve(&sandbox, &fleet)?;

    let short = east(&server, fleet.span(3900.0..4800.0), "")?;
    for span in [179.0, 181.0].map(|minutes| fleet.span(60.0..60.0 + minutes * 60.0)) {
        let long = east(&server, span, "")?;
        assert_eq!((long.verdict, long.condition, long.proof), (Verdict::Gap, Condition::Lossy, short.proof));
        assert!(long.uncertainty_bytes <= short.uncertainty_bytes.map(|bytes| bytes * 2), "{long:?}");
        assert_eq!(long.suspects[0].occupant.name.as_deref(), Some("nas3"));
    }
    Ok(())
}

#[test]
fn an_incident_is_blamed_on_who_filled_the_link_from_any_span_that_meets_it() -> Result<()> {
    let mut fleet = fleet(120);
    let mirror = Curve::of(0.0..7200.0, |at| match at {
        ..3600.0 => (3600.0, LINE * 0.6),
        ..5100.0 => (1500.0, LINE * 0.3),
        _ => (2100.0, LINE * 0.6),
    });
    fleet.flow(STORE, Some(GPU), mirror, owner("svc-mirror", "mirrord", None));
    add_flow(&mut fleet, 3600.0..5100.0, 0.69, "u1001");
    let sandbox = Sandbox::new()?;
    let server = serve(&sandbox, &fleet)?;

    for seconds in [60.0..7100.0, 3000.0..4200.0, 4500.0..4800.0] {
        let span = fleet.span(seconds.clone());
        let way = east(&server, span, "")?;
        assert_eq!(way.culprit().unwrap().owner.who(), "u1001", "{seconds:?}");
        let [squeezed] = &way.squeezed[..] else { panic!("{seconds:?}: {:?}", way.squeezed) };
        assert_eq!(squeezed.row.owner.who(), "svc-mirror");
        assert_within(2.0, "the squeezed rate", squeezed.rate_shift_bps.during, 3_000_000_000);
        assert!(way.full_since.unwrap_or(way.full[0].start).distance(fleet.time(3600.0)) <= Duration::from_secs(11));
        let text = server.ask(&format!("explain ny-chi {}", words(span)))?;
        assert!(text.contains("Ask u1001 to") && !text.contains("Ask svc-mirror"), "{text}");
    }
    Ok(())
}

#[test]
fn a_nightly_job_and_a_half_hourly_backup_are_not_new_on_a_page_or_in_an_answer() -> Result<()> {
    let mut fleet = fleet(25 * 60 + 30);
    fleet.cabled = false;
    let day = 86_400.0;
    add_flow(&mut fleet, 0.0..92_000.0, 0.05, "svc-mirror");
    for start in [1200.0, 1200.0 + day] {
        add_flow(&mut fleet, start..start + 600.0, 0.94, "nightly");
        fleet.losses.push(Loss { before: Stage::OnTheLink, share: 0.01, time: start..start + 600.0 });
    }
    for start in [3000.0, 4800.0, 6600.0] {
        add_flow(&mut fleet, start..start + 120.0, 0.3, "backup");
    }
    add_flow(&mut fleet, 6600.0..6720.0, 0.3, "u1001");
    let sandbox = Sandbox::new()?;
    let server = serve(&sandbox, &fleet)?;

    let way = east(&server, fleet.span(6580.0..6740.0), "")?;
    let row = |user: &str| way.claims.iter().find(|row| row.owner.who() == user).unwrap();
    assert!(!row("backup").new && row("backup").usual_bps > Some(0) && row("u1001").new, "{:?}", way.claims);
    let way = east(&server, fleet.span(1200.0 + day..1800.0 + day), "")?;
    assert_eq!(
        (way.baseline, way.claims[0].owner.who(), way.claims[0].new),
        (Some(Baseline::EarlierDays), "nightly", false)
    );
    assert!(way.claims[0].usual_bps > Some(8_000_000_000));
    let all = findings(&sandbox, &server, &fleet)?;
    let full = all.iter().filter(|one| one["kind"] == "full");
    let called_new: Vec<bool> = full.map(|one| one["summary"].as_str().unwrap().contains("(new)")).collect();
    assert_eq!(called_new, [false, true], "the latest is first: {all:?}");
    Ok(())
}

#[test]
fn an_unreadable_report_and_a_wrong_clock_cost_only_their_hosts_own_time_and_are_named() -> Result<()> {
    let mut fleet = fleet(20);
    let filer = fleet.add("nas", NY, false);
    let [damaged, ahead] = ["damaged", "ahead"].map(|name| fleet.add(name, CHI, true));
    add_flow(&mut fleet, 0.0..1200.0, 0.1, "svc-mirror");
    fleet.flow(filer, Some(damaged), Curve::constant(240.0..360.0, LINE * 0.8), owner("u1001", "copy", None));
    fleet.flow(filer, Some(ahead), Curve::constant(660.0..780.0, LINE * 0.5), owner("u1002", "copy", None));
    let mut reports: Vec<_> = fleet.agent(ahead).skip(60).take(24).collect();
    fleet.devices[ahead].missing.push(600.0..1200.0);
    let sandbox = Sandbox::new()?;
    let server = serve(&sandbox, &fleet)?;

    let five = Duration::from_mins(5);
    reports.iter_mut().for_each(|report| report.span = Span::new(report.span.start + five, report.span.end + five));
    let reports = reports.iter().map(wire::host::pack).collect();
    let request =
        UploadRequest { host: "ahead".into(), reports, sent_at: (now() + five).nanos(), ..Default::default() };
    tokio::runtime::Runtime::new()?.block_on(async {
        anyhow::Ok(IngestClient::connect(server.agents_url.clone()).await?.upload(request).await?)
    })?;
    let own = "source = (SELECT id FROM sources WHERE name = 'damaged')";
    let slot = fleet.time(300.0);
    psql(
        &sandbox,
        &format!(
            "UPDATE host_reports SET body = '\\x01ffff' WHERE {own} AND window_start >= '{slot}' AND window_start < '{}';
            UPDATE sealed_reports SET body = '\\x01ffff' WHERE {own} AND slot = '{slot}';
            INSERT INTO minutes_due (minute, shard, due_at) SELECT generate_series('{}'::timestamptz, '{}', '1 min'), -1, now()",
            fleet.time(340.0),
            fleet.start,
            fleet.time(660.0),
        ),
    )?;
    await_summaries(&sandbox, &fleet)?;

    let way = east(&server, fleet.span(180.0..420.0), "")?;
    assert!(way.verdict == Verdict::Unknown && way.reason.contains("report of damaged cannot be read"), "{way:?}");
    assert_within(1.0, "the others' bytes", of_user(&way, "svc-mirror"), 125_000_000 * 240);
    let way = east(&server, fleet.span(640.0..800.0), "")?;
    assert!(way.verdict == Verdict::Unknown && way.reason.contains("clock of ahead is 5 min ahead"), "{way:?}");
    let later = east(&server, fleet.span(940.0..1100.0), "")?;
    assert_eq!((later.verdict, of_user(&later, "u1002")), (Verdict::Balanced, 0));
    let link = ask(&server, &format!("gpu:eth0 {}", words(fleet.span(180.0..420.0))))?;
    assert_eq!(link.verdict(), Verdict::Balanced);
    assert!(server.ask("status")?.contains("cannot be read"));
    Ok(())
}

#[test]
fn a_host_links_gap_of_hours_is_retracted_when_its_reports_come() -> Result<()> {
    let mut fleet = fleet(200);
    fleet.flow(STORE, None, Curve::constant(0.0..12_000.0, LINE), owner("u1001", "copy", None));
    let late: Vec<_> = fleet.agent(STORE).collect();
    let mut claiming_nothing = late.clone();
    for report in &mut claiming_nothing {
        report.run = 2;
        report.interfaces[0].claims.clear();
    }
    fleet.devices[STORE].missing.push(0.0..12_000.0);
    let sandbox = Sandbox::new()?;
    let server = Server::start_with(&sandbox, &fleet.configuration()?)?;
    server.upload("store", claiming_nothing)?;
    fleet.feed(&sandbox, &server)?;
    let gap = findings(&sandbox, &server, &fleet)?.into_iter().find(|one| one["kind"] == "gap").unwrap();
    let [start, end]: [Time; 2] = ["start", "end"].map(|key| serde_json::from_value(gap[key].clone()).unwrap());
    assert!(end.since(start) > HOUR * 3 && gap["state"] != "retracted", "{gap}");

    server.upload("store", late)?;
    // The waits grow with a finding's age. Its memory too, since each look saves a finding that it cannot confirm.
    let hurry = "UPDATE findings SET reconsider_at = ended_at, memory = jsonb_set(memory::jsonb, '{examined_at}', body::jsonb->'end')
        WHERE reconsider_at IS NOT NULL";
    until("the gap to be retracted", || {
        psql(&sandbox, hurry)?;
        Ok((server.json(&format!("finding {}", gap["id"].as_str().unwrap()))?["state"] == "retracted").then_some(()))
    })
}

/// Bursts by many owners, with a gap, drops, holes, a reset and a restarted agent.
fn troubled(seed: u64) -> Fleet {
    let random = &mut Rng::with_seed(seed);
    let mut fleet = Fleet { seed, ..fleet(75) };
    let all = 0.0..fleet.length;
    let anytime = |random: &mut Rng, length: Range<f64>| {
        let start = between(random, 200.0..3900.0);
        start..start + between(random, length)
    };
    let hosts = [GPU, fleet.add("gpu2", CHI, true), fleet.add("gpu3", CHI, true)];
    for number in 0..12 {
        let job = (number % 3 > 0).then(|| (number / 2).to_string());
        let owner = owner(&format!("u{}", number % 4), ["rsync", "train", "scp"][number % 3], job.as_deref());
        let curve = Curve::bursty(random, all.clone(), LINE / 16.0, [20.0, 40.0], false);
        fleet.flow(STORE, Some(hosts[random.usize(..3)]), curve, owner);
    }
    let filers = [("nas3", NY), ("nas1", CHI)].map(|(name, site)| fleet.add(name, site, false));
    fleet.flow(
        filers[0],
        Some(filers[1]),
        Curve::constant(anytime(random, 200.0..400.0), LINE * 0.2),
        Default::default(),
    );
    fleet.losses.push(Loss { before: Stage::OnTheLink, share: 0.02, time: anytime(random, 30.0..200.0) });
    let stopped = anytime(random, 100.0..500.0);
    fleet.silent = [vec![stopped.clone(), anytime(random, 100.0..300.0)], vec![stopped]];
    fleet.resets[NY].push(anytime(random, 1.0..2.0).start);
    fleet.devices[hosts[1]].missing.push(anytime(random, 30.0..300.0));
    fleet
}

/// In total, and of each row.
fn bytes(way: &Direction, by: &str) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    if let Some(measured) = way.measured_bytes {
        sums.insert("measured".into(), measured);
        sums.insert("dropped".into(), way.dropped_frames.unwrap_or(0));
        for row in &way.claims {
            let name = match by {
                "user" => format!("{:?}", row.owner.user),
                "program" | "service" => format!("{:?}", row.owner.program),
                "host" => format!("{:?}", row.host),
                "team" => format!("{:?}", row.team),
                _ => format!("{:?}", (&row.owner.user, &row.owner.job)),
            };
            *sums.entry(name).or_default() += row.bytes;
        }
    }
    sums.retain(|_, bytes| *bytes > 0);
    sums
}

#[test]
fn adjoining_spans_add_up_to_the_whole_and_a_gap_in_a_part_is_one_in_the_whole() -> Result<()> {
    let mut fleet = troubled(7);
    let random = &mut Rng::with_seed(8);
    let sandbox = Sandbox::new()?;
    let first = fleet.configuration()? + "[[team]]\nname = 'vision'\nusers = ['u0', 'u1']\n";
    let late: Vec<_> = fleet.agent(GPU).skip(100).take(50).collect();
    fleet.devices[GPU].missing.push(1000.0..1500.0);
    let server = Server::start_with(&sandbox, &first)?;
    fleet.feed(&sandbox, &server)?;
    await_summaries(&sandbox, &fleet)?;
    let all = fleet.span(30.0..fleet.length - 30.0);
    server.upload("gpu", late)?;
    let before = east(&server, all, "")?;

    // With a restart each: a label, a site's name and a bundle, and then the link's own name with its ends turned.
    let wan = "name = \"ny-chi\"\nends = [\"ny-sw:Wan1\", \"chi-sw:Wan1\"]\n";
    let labelled = first.replace(wan, &format!("{wan}circuit = 'WAN-7'\n"));
    let renamed = labelled.replace("\"chi\"", "\"ord\"").replace(wan, &format!("{wan}bundle = 'east'\n"));
    let turned = renamed.replace(wan, "name = \"ord-ny\"\nends = [\"chi-sw:Wan1\", \"ny-sw:Wan1\"]\n");
    let mut server = server;
    for configuration in [&labelled, &renamed, &turned] {
        server.process.stop()?;
        server = Server::start_with(&sandbox, configuration)?;
    }
    let through_the_changes =
        ask(&server, &format!("ord-ny {}", words(Span::new(all.start, now()))))?.directions.remove(1);
    assert!(through_the_changes.measured_bytes >= before.measured_bytes && through_the_changes.verdict == Verdict::Gap);
    // As if those changes had been made while the samples came in.

    let moved = format!(
        "UPDATE topologies SET adopted = '{}'::timestamptz + place * interval '1013.5 s' FROM (
            SELECT adopted AS old, row_number() OVER (ORDER BY adopted) - 1 AS place FROM topologies) AS all_versions WHERE adopted = old;
        INSERT INTO minutes_due (minute, shard, due_at) SELECT generate_series('{0}'::timestamptz, now(), '1 min'), -1, now() + '1 h'",
        fleet.start
    );
    psql(&sandbox, &moved)?;
    server.process.stop()?;
    let server = Server::start_with(&sandbox, &turned)?;
    psql(&sandbox, "UPDATE minutes_due SET due_at = now()")?;
    await_summaries(&sandbox, &fleet)?;
    let way = |link: &str, span: Span, by: &str| {
        let ways = ask(&server, &format!("{link} {} --by {by}", words(span))).unwrap().directions;
        ways.into_iter().find(|way| way.from.starts_with(if link == "ord-ny" { "ny-sw" } else { "chi-sw" })).unwrap()
    };
    let after = way("ord-ny", all, "user");
    assert_eq!(
        (&after.unmeasured, &after.unsampled, after.measured_bytes),
        (&before.unmeasured, &before.unsampled, before.measured_bytes)
    );

    let mut gaps = 0;
    for (case, by) in ["user", "program", "job", "host", "team", "service"].into_iter().cycle().take(36).enumerate() {
        let mut times = [(); 3].map(|()| between(random, 30.0..fleet.length - 30.0));
        if case % 3 == 0 {
            times[0] = between(random, fleet.silent[NY][case % 2].clone());
        }
        times.sort_by(f64::total_cmp);
        let link = if case % 5 == 4 { "gpu:eth0" } else { "ord-ny" };
        let [left, right, whole] =
            [(0, 1), (1, 2), (0, 2)].map(|(from, to)| way(link, fleet.span(times[from]..times[to]), by));
        let mut sum = bytes(&left, by);
        bytes(&right, by).into_iter().for_each(|(name, more)| *sum.entry(name).or_default() += more);
        assert_eq!(sum, bytes(&whole, by), "{link} by {by} at {times:?}");
        if [left.verdict, right.verdict].contains(&Verdict::Gap) {
            assert_eq!(whole.verdict, Verdict::Gap, "{link} at {times:?}");
            gaps += 1;
        }
    }
    assert!(gaps >= 5, "{gaps} spans had the gap");
    Ok(())
}

#[test]
fn an_agent_that_was_paused_is_not_missing_once_its_long_report_is_in() -> Result<()> {
    let start = (now() - Duration::from_mins(12)).floor(MINUTE);
    let mut fleet = Fleet { start, cache: 0.0, framing: 0, ..Fleet::new(1, 600.0) };
    fleet.add("store", NY, true);
    fleet.add("gpu", CHI, true);
    add_flow(&mut fleet, 0.0..600.0, 0.3, "u1001");
    fleet.devices[GPU].missing.push(480.0..600.0);
    let sandbox = Sandbox::new()?;
    let server = serve(&sandbox, &fleet)?;
    let question = format!("ny-chi {}", words(fleet.span(490.0..530.0)));
    assert_eq!(ask(&server, &question)?.late_agents, ["gpu"]);

    // It ends now, so only its start shows that it is late.
    let mut long = fleet.agent(GPU).last().unwrap();
    long.span = Span::new(long.span.end, now());
    long.sequence += 1;
    server.upload("gpu", [long])?;
    assert_eq!(ask(&server, &question)?.late_agents, [""; 0]);
    Ok(())
}

#[test]
fn on_citus_with_three_servers_holes_owners_conditions_and_incidents_are_as_on_one() -> Result<()> {
    on_citus(&[
        a_hole_in_the_samples_loses_the_timing_and_not_the_bytes,
        many_small_jobs_add_up_to_their_user_and_their_host_at_any_length,
        a_long_span_has_the_condition_and_the_certainty_of_its_parts,
        an_incident_is_blamed_on_who_filled_the_link_from_any_span_that_meets_it,
        a_nightly_job_and_a_half_hourly_backup_are_not_new_on_a_page_or_in_an_answer,
    ])
}

#[test]
fn on_citus_with_three_servers_bad_late_and_long_reports_and_sums_of_spans_are_as_on_one() -> Result<()> {
    on_citus(&[
        an_unreadable_report_and_a_wrong_clock_cost_only_their_hosts_own_time_and_are_named,
        a_host_links_gap_of_hours_is_retracted_when_its_reports_come,
        adjoining_spans_add_up_to_the_whole_and_a_gap_in_a_part_is_one_in_the_whole,
        an_agent_that_was_paused_is_not_missing_once_its_long_report_is_in,
    ])
}
