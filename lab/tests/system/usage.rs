//! Usage, change, growth, owners' shares and the monthly report, on simulated data through the real server.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use lab::harness::http::Request;
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{now, until};
use lab::simulator::curve::Curve;
use lab::simulator::feed::Feeder;
use lab::simulator::growth_trials::{Shape, score};
use lab::simulator::past::{self, HOSTILE, Past};
use lab::simulator::watching::Watcher;
use lab::simulator::{CHI, Fleet, LINE, NY, WINDOW, month, owner};
use lab::stand_ins::pagerduty::Pager;
use ledger::findings::FindingKind;
use ledger::findings::delivery::Action;
use ledger::findings::shares::Sort;
use ledger::model::time::{DAY, HOUR, MINUTE, Span};
use ledger::usage::cost::Money;
use ledger::usage::diff::{Diff, How};
use ledger::usage::growth::{Growth, Outlook};
use ledger::usage::{Totals, Usage, months};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{assert_refused, assert_within, certify, psql};

fn words(span: Span) -> String {
    format!("{}..{}", span.start, span.end)
}

fn ask<T: DeserializeOwned>(server: &Server, question: &str) -> Result<T> {
    Ok(serde_json::from_value(server.json(question)?)?)
}

/// Starts a mail server, and returns the configuration that sends through it.
fn mail_server(sandbox: &Sandbox) -> Result<(impl Sized, String)> {
    let [cert, key, authority] = certify(sandbox, "mail")?;
    std::fs::create_dir(sandbox.folder.join("inbox"))?;
    std::fs::write(sandbox.folder.join("password"), "s3cret\n")?;
    let inbox = sandbox.folder.join("inbox");
    let mut smtp = sandbox.peer("serve_mail.py")?.arg(cert).arg(key).arg("s3cret").arg(inbox).start()?;
    let address = smtp.await_line("listening on ")?;
    let login = "username = 'reconcile'\npassword_file = 'password'\nfrom = 'reconcile@example.com'";
    Ok((smtp, format!("[smtp]\nserver = '{address}'\nca_file = {authority:?}\n{login}\nto = ['noc@example.com']\n")))
}

fn mails_to(sandbox: &Sandbox, address: &str) -> Vec<Value> {
    let read =
        |number| serde_json::from_slice(&std::fs::read(sandbox.folder.join(format!("inbox/{number}.json"))).ok()?).ok();
    (0..).map_while(read).filter(|mail: &Value| mail["to"][0] == address).collect()
}

fn await_folds(sandbox: &Sandbox, past: &Past) -> Result<()> {
    let left = "SELECT (SELECT count(*) FROM folds_due), (SELECT count(*) FROM link_records WHERE rates_user IS NULL)";
    let mut before = String::new();
    while psql(sandbox, &format!("SELECT {}", past.is_folded()))? != "t" {
        before = until("the days to be folded", || Ok(Some(psql(sandbox, left)?).filter(|now| *now != before)))?;
    }
    Ok(())
}

#[track_caller]
fn assert_adds_up(totals: &Totals, span: Span) {
    let rows: u64 = totals.rows.iter().map(|row| row.bytes).sum();
    assert_eq!(rows.checked_add_signed(totals.unclaimed_bytes.unwrap()), totals.measured_bytes);
    assert_eq!(totals.measured_seconds + totals.unmeasured_seconds, span.duration().as_secs());
    let costs = totals.rows.iter().map(|row| row.cost).chain([totals.unclaimed_cost, totals.unmeasured_cost]);
    assert_eq!(Money::sum(costs), totals.cost);
}

/// The bytes and the 95th percentile of some users together, from each step's truth.
fn truth<'a>(steps: impl Iterator<Item = Vec<&'a BTreeMap<String, u64>>>, users: &[&str]) -> (u64, u64) {
    let of_step = |links: Vec<&BTreeMap<String, u64>>| {
        links.iter().flat_map(|link| users.iter().filter_map(|user| link.get(*user))).sum::<u64>()
    };
    let mut all: Vec<u64> = steps.map(of_step).collect();
    all.sort_unstable();
    (all.iter().sum(), all[(all.len() * 95).div_ceil(100) - 1] * 8 / 300)
}

fn check_usage(server: &Server, past: &Past) -> Result<()> {
    // It starts and ends within hours, so that days, hours and five minutes are all read.
    let span = Span::new(past.span.end - DAY * 7 + MINUTE * 35, past.span.end - MINUTE * 145);
    let steps = |link: usize| past.truth[link].range(span.start..span.end);
    for (by, name, users) in [
        ("user", "u1001", &["u1001"][..]),
        ("user", "u1003", &["u1003"]),
        ("user", HOSTILE, &[HOSTILE]),
        ("team", "vision", &["u1001", "u1003"]),
        ("team", "no team", &["svc-mirror", HOSTILE]),
        ("program", "python3", &["u1002", "u1004"]),
        ("job", "884213", &["u1001"]),
        ("port", "TCP 873 (rsync)", &["u1001"]),
    ] {
        let usage: Usage = ask(server, &format!("usage {} --by {by}", words(span)))?;
        let row = |totals: &Totals| totals.rows.iter().find(|row| row.name.name == name).cloned().expect(name);
        let (bytes, p95) = truth(steps(0).map(|(_, step)| vec![step]), users);
        let own = row(&usage.links[0].totals);
        assert!(own.bytes == bytes && own.p95_bps.unwrap().abs_diff(p95) <= p95 / 1000, "{own:?}: {bytes}, {p95}");
        let (_, p95) = truth(steps(1).map(|(at, step)| vec![step, &past.truth[0][at]]), users);
        let all = row(&usage.totals);
        assert_eq!(all.bytes, bytes + truth(steps(1).map(|(_, step)| vec![step]), users).0);
        assert!(all.p95_bps.unwrap().abs_diff(p95) <= p95 / 1000, "{all:?}: {p95}");
        usage.links.iter().map(|link| &link.totals).chain([&usage.totals]).for_each(|own| assert_adds_up(own, span));
        assert_eq!((usage.links[0].totals.unmeasured_seconds, &usage.links[1].unmeasured), (0, &vec![past.hole]));
        assert_eq!(usage.totals.unlisted_bytes > 0, by == "job");
    }
    let short: Usage = ask(server, &format!("usage {} --link ny-chi --rows 1", words(span)))?;
    assert_eq!((short.totals.rows.len(), short.totals.more_rows, short.links.len()), (2, 5, 1));
    assert_adds_up(&short.totals, span);
    let share = short.totals.rows[0].cost.unwrap().0 as f64 / short.totals.cost.unwrap().0 as f64;
    assert!((share - short.totals.rows[0].share).abs() < 1e-4, "{short:?}");

    let sheet = server.ask(&format!("usage {} --link ny-chi --format csv", words(span)))?;
    let lines: Vec<csv::StringRecord> =
        csv::Reader::from_reader(sheet.as_bytes()).records().collect::<Result<_, _>>()?;
    let bytes: i64 = lines.iter().filter_map(|line| line[7].parse::<i64>().ok()).sum();
    assert_eq!(Some(bytes.unsigned_abs()), short.totals.measured_bytes);
    assert!(lines.iter().any(|line| line[4] == format!("'{HOSTILE}")), "{sheet}");

    // A day's record keeps 250 jobs. So does each five minutes, of the 400 that run then: six times on each of three nights.
    let sheet = server.ask(&format!("usage {} --by job --link ny-chi --format csv", words(span)))?;
    let lines: Vec<csv::StringRecord> =
        csv::Reader::from_reader(sheet.as_bytes()).records().collect::<Result<_, _>>()?;
    let bytes: i64 = lines.iter().filter_map(|line| line[7].parse::<i64>().ok()).sum();
    assert_eq!(Some(bytes.unsigned_abs()), short.totals.measured_bytes);
    let jobs = lines.iter().filter(|line| &line[5] == "u1003").count();
    assert!((240 * 6 * 3..=250 * 6 * 3).contains(&jobs), "{jobs}");

    let empty: Usage = ask(server, &format!("usage {}", words(Span::new(past.span.start - DAY, past.span.start))))?;
    assert_eq!((empty.totals.measured_bytes, empty.totals.unmeasured_seconds), (None, 86_400));
    assert_eq!(empty.totals.unmeasured_cost, empty.totals.cost);
    Ok(())
}

fn check_diff(server: &Server, past: &Past) -> Result<()> {
    let noon = Span::new(past.span.end - HOUR * 13, past.span.end - HOUR * 11);
    let diff: Diff = ask(server, &format!("diff ny-chi {}", words(noon)))?;
    let east = &diff.directions[0];
    let changes: Vec<_> = east.rows.iter().map(|row| (row.name.name.as_str(), row.change)).collect();
    assert_eq!((diff.after, diff.before.start), (noon, noon.start - DAY));
    assert_eq!(changes[..2], [("u1004", How::New), ("u1002", How::Left)]);
    let after: u64 = east.rows.iter().map(|row| row.after_bytes).sum();
    assert_eq!(after.checked_add_signed(east.after.unclaimed_bytes.unwrap()), east.after.measured_bytes);

    let first = Span::new(past.span.start + HOUR * 11, past.span.start + HOUR * 12);
    let long: Diff = ask(server, &format!("diff ny-chi {} {} --by team", words(noon), words(first)))?;
    let grown = long.directions[0].rows.iter().find(|row| row.name.name == "vision").unwrap();
    assert_eq!((long.before, grown.change), (first, How::Grew));
    // Only five-minute steps are left of that time, so an instant is one of those.
    let coarse: Diff = ask(server, &format!("diff ny-chi {}", noon.start))?;
    assert_eq!((coarse.after.end, &coarse.directions[0].doubts), (noon.start, &Vec::new()));
    // Nobody is new beside a time that was not measured.
    let blind = server.ask(&format!("diff ny-lon {} {}", words(noon), words(past.hole)))?;
    assert!(blind.contains("not measured at the earlier time") && !blind.contains("new"), "{blind}");
    Ok(())
}

fn check_growth(server: &Server, past: &Past) -> Result<()> {
    let growth: Growth = ask(server, "growth --by team")?;
    let outlooks: Vec<_> =
        growth.directions.iter().map(|way| (way.way.as_str(), way.outlook, way.full_on.is_some())).collect();
    assert_eq!(outlooks[..2], [("NY -> CHI", Outlook::Filling, true), ("CHI -> NY", Outlook::NoTrend, false)]);
    assert_eq!(outlooks[2], ("NY -> LON", Outlook::TooLittleData, false));
    let east = &growth.directions[0];
    assert_within(30.0, "the growth in a month", east.monthly_change_bps.unwrap().unsigned_abs(), 1_500_000_000);
    assert_eq!(east.owners.iter().map(|one| one.name.name.as_str()).collect::<Vec<_>>(), ["vision"]);
    let young =
        server.ask(&format!("growth {} --link ny-chi", words(Span::new(past.span.end - DAY * 13, past.span.end))))?;
    assert!(young.contains("only 13 days of data") && !young.contains("would be full about"), "{young}");
    Ok(())
}

#[test]
fn weeks_of_records_give_their_usage_change_and_growth_a_page_and_one_monthly_mail() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (_smtp, smtp) = mail_server(&sandbox)?;
    let report = "[report]\nzone = 'UTC'\nat = '00:00'\ncurrency = 'USD'\nmonthly_to = ['boss@example.com']\n";
    let configuration = past::configuration(&format!("{report}{smtp}"));
    let server = Server::start_with(&sandbox, &configuration)?;
    // Long enough to reach into last month.
    let past = Past::store(&Server::data_dir(&sandbox), 33, now())?;
    await_folds(&sandbox, &past)?;
    check_usage(&server, &past)?;
    check_diff(&server, &past)?;
    check_growth(&server, &past)?;
    assert_refused(&server.try_ask("usage 2019-01..2019-12 --for 1h")?, 2, &["either A..B or --for"]);
    assert_refused(&server.try_ask("usage 2099-01")?, 2, &["future"]);
    assert_refused(&server.try_ask("usage 7d --link ny-chii")?, 2, &["did you mean ny-chi"]);
    assert!(lab::harness::served::node(&server.url, "--test tests/usage.test.js")?.status()?.success());

    // As an earlier release stored them. The answer is the same before they have been folded again, and after.
    let question = format!("usage {} --by team", words(Span::new(past.span.end - DAY * 3 - HOUR, past.span.end)));
    let expected = server.json(&question)?;
    let forget = format!("UPDATE link_records SET rates_user = NULL WHERE start >= '{}'", past.span.end - DAY * 4);
    psql(&sandbox, &forget)?;
    assert_eq!(server.json(&question)?["rows"][0]["bytes"], expected["rows"][0]["bytes"]);
    await_folds(&sandbox, &past)?;
    assert_eq!(server.json(&question)?, expected);

    let mail = until("the monthly mail", || Ok(mails_to(&sandbox, "boss@example.com").pop()))?;
    let last_month = months::around(now(), &jiff::tz::TimeZone::UTC).unwrap().start - HOUR;
    let text = mail.to_string();
    assert!(
        text.contains(&last_month.timestamp().strftime("Reconcile usage, %B %Y: The 2 links").to_string()),
        "{text}"
    );
    assert!(
        text.contains("16,200.50 USD") && text.contains("reconcile-usage-by-team-") && text.contains("&lt;script&gt;")
    );
    server.process.stop()?;
    let _again = Server::start_with(&sandbox, &configuration)?;
    assert_eq!(psql(&sandbox, "SELECT count(*) FROM outbox WHERE action = 'usage'")?, "1");
    Ok(())
}

#[test]
fn usage_from_samples_is_the_sum_of_explain_and_each_users_truth() -> Result<()> {
    let start = month::days(1).start;
    month::check(1, Span::new(start, start + HOUR + MINUTE * 20))
}

#[test]
fn a_forecasts_range_holds_the_true_date_and_a_flat_link_gets_none() {
    for shape in [Shape::Straight, Shape::Compound] {
        let found = score(0..40, shape, 28..91);
        assert!(found.held * 100 >= found.trials * 80, "{shape:?}: {found:?}");
    }
    assert_eq!(score(0..40, Shape::Flat, 14..91).dated, 0);
    assert_eq!(score(0..10, Shape::Straight, 5..14).dated, 0);
}

#[test]
fn an_owner_over_its_share_is_told_to_its_own_team_once_and_pages_nobody() -> Result<()> {
    let start = (now() - MINUTE * 6).floor(MINUTE);
    let mut fleet = Fleet { start, cache: 0.0, framing: 0, ..Fleet::new(1, 3600.0) };
    let store = fleet.add("store", NY, true);
    let gpu = fleet.add("gpu", CHI, true);
    let mut flow =
        |from, to, time, share: f64, owner| fleet.flow(from, Some(to), Curve::constant(time, LINE * share), owner);
    flow(store, gpu, 0.0..3600.0, 0.6, owner("u1001", "rsync", Some("884213")));
    flow(store, gpu, 0.0..3600.0, 0.1, owner("u1002", "scp", None));
    // The other way: one who is under the share, and one who is over it too briefly.
    flow(gpu, store, 0.0..3600.0, 0.3, owner("u1002", "scp", None));
    flow(gpu, store, 270.0..330.0, 0.55, owner("u1004", "scp", None));

    let sandbox = Sandbox::new()?;
    let pager = Pager::start()?;
    let (_smtp, smtp) = mail_server(&sandbox)?;
    std::fs::write(sandbox.folder.join("key"), "0123456789abcdef0123456789abcdef")?;
    let url = &pager.url;
    let configuration = format!(
        "{}{smtp}[pagerduty]\nevents_url = '{url}/v2/enqueue'\nrouting_key_file = 'key'\n[webhook]\nurl = '{url}/noc'
         [[team]]\nname = 'vision'\nusers = ['u1001']\nwebhook_url = '{url}/vision'\nmail = ['vision@example.com']
         [[team]]\nname = 'speech'\nusers = ['u1002', 'u1004']\nwebhook_url = '{url}/speech'
         [[team]]\nname = 'idle'\nusers = ['u1005']\n[[policy]]\nuser_share = '50%'\njob_share = '50%'\nteam_share = '90%'",
        fleet.configuration()?
    );
    let server = Server::start_with(&sandbox, &configuration)?;
    let mut feeder = Feeder::new(&fleet, |_| Box::new(|_| {}));
    let mut follow =
        || feeder.feed(&server.agents_url, &Server::data_dir(&sandbox), now().floor(Duration::from_secs_f64(WINDOW)));
    let mail = until("the team's mail", || follow().map(|()| mails_to(&sandbox, "vision@example.com").pop()))?;
    assert!(mail.to_string().contains("ny-chi NY->CHI: job 884213 holds 60% of the link for "), "{mail}");
    let findings = until("its deliveries", || {
        let mut all = server.json("findings")?["findings"].as_array().unwrap().clone();
        all.retain(|one| one["kind"] == "over_share");
        Ok(Some(all).filter(|all| all[0]["sent"].as_array().unwrap().iter().all(|sent| sent["state"] == "delivered")))
    })?;
    assert_eq!((findings.len(), &findings[0]["why"]), (1, &"not paged: it goes to team vision".into()));
    assert!(findings[0]["summary"].as_str().unwrap().ends_with("(limit 50%): 6 Gb/s, led by u1001's rsync"));

    let metrics = Request::default().send(&format!("{}/metrics", server.url))?.1;
    let rate = |team: &str| -> f64 {
        let key =
            format!("reconcile_link_team_bytes_per_second{{link=\"ny-chi\",from=\"ny-sw:Wan1\",team=\"{team}\"}} ");
        metrics.lines().find_map(|line| line.strip_prefix(&key)).expect(&metrics).parse().unwrap()
    };
    assert!((rate("vision") / LINE - 0.6).abs() < 0.01 && rate("idle") == 0.0 && rate("") == 0.0, "{metrics}");

    server.ask(&format!("resolve {}", findings[0]["id"].as_str().unwrap()))?;
    until("the team to hear that", || Ok(mails_to(&sandbox, "vision@example.com").get(1).cloned()))?;
    until("its webhook to", || {
        Ok(pager.desk().others.iter().any(|(_, body)| body["event"] == "resolve").then_some(()))
    })?;
    let desk = pager.desk();
    let of_shares = desk.others.iter().filter(|(_, body)| body["finding"]["kind"] == "over_share");
    let heard: Vec<_> = of_shares.map(|(path, body)| (path.as_str(), body["event"].as_str().unwrap())).collect();
    assert_eq!(heard[..2], [("/vision", "trigger"), ("/vision", "resolve")]);
    assert!(heard.iter().all(|(path, _)| *path == "/vision") && desk.events.is_empty(), "{heard:?}");
    Ok(())
}

/// u1001 pulls from svc-files until 900 s. The agents in `stopped` say nothing from 300 to 660 s.
fn pull_without(stopped: &[usize]) -> Fleet {
    let start = (now() - HOUR).floor(MINUTE * 5);
    let mut fleet = Fleet { start, cache: 0.0, framing: 0, ..Fleet::new(1, 1200.0) };
    let store = fleet.add("store", NY, true);
    let gpu = fleet.add("gpu", CHI, true);
    fleet.add("idle", CHI, true);
    fleet.flow(store, Some(gpu), Curve::constant(0.0..900.0, LINE * 0.6), owner("u1001", "rsync", None));
    stopped.iter().for_each(|&host| fleet.devices[host].missing.push(300.0..660.0));
    fleet
}

#[test]
fn an_agent_that_stops_neither_ends_its_owners_finding_nor_blames_the_server() {
    for stopped in [&[1][..], &[0, 1]] {
        let mut watcher = Watcher::default();
        watcher.policy.all.shares.insert(Sort::User, 0.5);
        watcher.policy.all.clear_after = Some(MINUTE);
        let watcher = watcher.watch(&pull_without(stopped), 10.0);
        let own = watcher.sent.iter().filter(|(.., finding)| finding.subject.kind == FindingKind::OverShare);
        let sent: Vec<_> =
            own.map(|(at, action, one)| (*action, one.subject.owner.as_deref().unwrap(), *at > 900.0)).collect();
        assert_eq!(
            sent,
            [(Action::Trigger, "user u1001", false), (Action::Resolve, "user u1001", true)],
            "{stopped:?}"
        );
    }
}

#[test]
fn while_the_asking_ends_agent_is_not_running_the_servers_owner_is_not_charged() -> Result<()> {
    let fleet = pull_without(&[1]);
    let sandbox = Sandbox::new()?;
    let route = format!("[[route]]\nfrom = 'ny'\nto = 'chi'\nlinks = ['ny-chi']\nsince = '{}'", fleet.time(780.0));
    let team = "[[team]]\nname = 'storage'\nusers = ['svc-files']\n";
    let server = Server::start_with(&sandbox, &(fleet.configuration()? + team + &route))?;
    fleet.feed(&sandbox, &server)?;
    let [before, during, after] = [60.0..240.0, 480.0..600.0, 960.0..1140.0].map(|time| words(fleet.span(time)));
    let doubts = |span: &str| {
        let settled = || Ok(Some(ask::<Usage>(&server, &format!("usage {span}"))?).filter(|usage| !usage.provisional));
        until("the samples to be summarised", settled).map(|usage| usage.links[0].doubts.concat())
    };
    assert_eq!([doubts(&before)?, doubts(&after)?], ["", ""]);
    assert!(doubts(&during)?.contains("served to gpu while its agent was not running"), "{}", doubts(&during)?);
    // From the minutes at its edges, and from five-minute records between them.
    let whole = words(fleet.span(30.0..1110.0));
    let rate = LINE * 0.6;
    for (by, asker) in [("user", "u1001"), ("program", "rsync"), ("team", "no team")] {
        let usage: Usage = ask(&server, &format!("usage {whole} --by {by}"))?;
        let mut rows = usage.totals.rows.iter().filter(|row| row.bytes as f64 > rate / 10.0);
        let flowing = usage.totals.measured_bytes.unwrap() as f64 / rate;
        for (name, seconds) in [(asker, flowing - 360.0), ("no owner: agent not running", 360.0)] {
            let row = rows.next().unwrap();
            assert!(row.name.name == name && (row.bytes as f64 / rate - seconds).abs() < 2.0, "{usage:#?}");
            // A step starts at a counter sample, so up to a window of it is the other's.
            assert!((row.p95_bps.unwrap() as f64 / 8.0 / rate - 1.0).abs() <= WINDOW / 300.0, "{row:?}");
        }
        assert!(rows.next().is_none(), "{usage:#?}");
    }
    let report = server.json(&format!("report {whole}"))?["links"][0].clone();
    assert!(!report.to_string().contains("storage") && report["top_users"][0]["name"] == "u1001", "{report:#}");
    assert!(server.ask(&format!("report {whole}"))?.contains("no agent ran on gpu for some of the time"));
    let claims = server.json(&format!("explain ny-chi {during}"))?["directions"][0]["claims"].clone();
    assert_eq!((&claims[0]["user"], &claims[0]["for_unknown_bytes"]), (&"svc-files".into(), &claims[0]["bytes"]));
    let changes = |later: &str| -> Result<Vec<How>> {
        let diff: Diff = ask(&server, &format!("diff ny-chi {before} {later}"))?;
        Ok(diff.directions[0].rows.iter().map(|row| row.change).filter(|how| *how != How::Rest).collect())
    };
    assert_eq!((changes(&during)?, changes(&after)?), (vec![How::Unsure; 2], vec![How::Left]));
    let told = server.ask(&format!("diff ny-chi {before} {during}"))?.replace('\n', " ");
    assert!(told.contains("traffic of hosts whose agents were not running grew by 6 Gb/s"), "{told}");
    let lists_the_route = |later: &str| {
        server.ask(&format!("diff ny-chi {before} {later}")).map(|text| text.contains("route ny -> chi was added"))
    };
    assert_eq!((lists_the_route(&during)?, lists_the_route(&after)?), (false, true));
    Ok(())
}
