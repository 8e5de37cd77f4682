//! The nightly report of a simulated day, from the real server to a real SMTP server.

use anyhow::Result;
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{since_epoch, until};
use lab::simulator::curve::Curve;
use lab::simulator::{CHI, Fleet, LINE, NY, owner};
use ledger::model::port_sample::Field;
use ledger::model::time::Time;
use serde_json::Value;

use crate::{assert_refused, assert_within, certify, number};

const HOUR: f64 = 3600.0;
const HOSTILE: &str = "=1+1,\"<script>\r\nBcc: x@example.com\u{1b}[2J";

#[test]
fn a_days_report_is_made_once_agrees_with_explain_is_mailed_and_is_revised_by_late_data() -> Result<()> {
    // In a zone where it is now about noon, so that the hour of the report can be put before or after.
    let (now, sandbox) = (since_epoch().as_secs().cast_signed(), Sandbox::new()?);
    let ahead = 12 - now % 86_400 / 3600;
    let (zone, midnight) =
        (format!("Etc/GMT{:+}", -ahead), (now + ahead * 3600) / 86_400 * 86_400 - ahead * 3600 - 86_400);
    let date = jiff::Timestamp::from_second(midnight)?.in_tz(&zone)?.date();
    // Only its first six hours have data, and for two of those both switches are off.
    let mut fleet = Fleet { start: Time::from_secs(midnight), ..Fleet::new(1, 6.0 * HOUR) };
    let [store, gpu, late] =
        [("store", NY), ("gpu", CHI), ("late", CHI)].map(|(name, site)| fleet.add(name, site, true));
    let filer = fleet.add("filer", NY, false);
    fleet.flow(store, Some(gpu), Curve::constant(0.0..6.0 * HOUR, LINE * 0.4), owner(HOSTILE, "rsync", None));
    fleet.flow(store, Some(gpu), Curve::constant(HOUR..1.5 * HOUR, LINE * 0.58), owner("u1002", "scp", None));
    fleet.flow(filer, Some(late), Curve::constant(5.0 * HOUR..5.1 * HOUR, LINE * 0.2), owner("u1003", "curl", None));
    fleet.silent = [NY, CHI].map(|_| [2.0 * HOUR..4.0 * HOUR].into());
    fleet.resets = [NY, CHI].map(|_| vec![3.0 * HOUR]);
    fleet.devices[late].missing.push(4.9 * HOUR..5.2 * HOUR);

    let ([cert, key, authority], inbox) = (certify(&sandbox, "mail")?, sandbox.folder.join("inbox"));
    std::fs::create_dir(&inbox)?;
    std::fs::write(sandbox.folder.join("password"), "s3cret\n")?;
    let mut smtp = sandbox.peer("serve_mail.py")?.arg(cert).arg(key).arg("s3cret").arg(&inbox).start()?;
    let configuration = format!(
        "grace = \"2s\"\n{}[[team]]\nname = \"vision\"\nusers = [\"u1002\"]\n[report]\nmonthly_to = []\nzone = \"{zone}\"\nat = \"23:00\"
         [smtp]\nserver = \"{}\"\nca_file = {authority:?}\nusername = \"reconcile\"\npassword_file = \"password\"
         from = \"Reconcile <reconcile@example.com>\"\nto = [\"noc@example.com\"]",
        fleet.configuration()?,
        smtp.await_line("listening on ")?
    );
    let server = Server::start_with(&sandbox, &configuration)?;
    fleet.feed(&sandbox, &server)?;
    server.process.stop()?;
    // The hour passes while no server runs. Two start after it, one after the other.
    let start = || Server::start_with(&sandbox, &configuration.replace("23:00", "01:00"));
    let server = start()?;
    let mail: Value = serde_json::from_slice(&until("the mail", || Ok(std::fs::read(inbox.join("0.json")).ok()))?)?;
    until("its delivery to be recorded", || {
        Ok((server.json("status")?["deliveries"][0]["waiting"] == 0).then_some(()))
    })?;
    assert!(!server.process.log().contains("s3cret"));
    server.process.stop()?;
    let server = start()?;

    let day = format!("{midnight}..{}", midnight + 86_400);
    let agreed = || -> Result<Value> {
        let (report, explained) =
            (server.json(&format!("report {date}"))?, server.json(&format!("explain ny-chi {day}"))?);
        for (way, field) in [0, 1].into_iter().flat_map(|way| {
            ["measured_bytes", "claimed_bytes", "named_bytes", "unclaimed_bytes", "verdict"].map(|field| (way, field))
        }) {
            assert_eq!(report["links"][way][field], explained["directions"][way][field], "{field}");
        }
        Ok(report)
    };
    let (report, samples) = (agreed()?, fleet.switch(NY).remove(0).samples);
    let (east, second_run) =
        (&report["links"][0], samples.partition_point(|sample| sample.at < fleet.time(3.0 * HOUR)));
    let rise = |run: &[ledger::model::port_sample::PortSample]| {
        run[run.len() - 1].get(Field::OutOctets).unwrap() - run[0].get(Field::OutOctets).unwrap()
    };
    assert_eq!(number(&east["measured_bytes"]), rise(&samples[..second_run]) + rise(&samples[second_run..]));
    assert_within(
        1.0,
        "the time measured",
        east["measured_seconds"].as_f64().unwrap().to_string().split('.').next().unwrap().parse()?,
        4 * 3600,
    );
    // Half an hour in four is over 5% of the time. In twenty-four it would not be.
    assert_within(1.0, "the 95th percentile", number(&east["p95_bps"]), 9_800_000_000);
    assert!(
        report["revision"] == 1
            && east["verdict"] == "gap"
            && east["chart_bps"][30].is_null()
            && east["top_teams"][0]["name"] == "vision"
    );
    assert!(
        (0.15..0.17).contains(&report["completeness"].as_f64().unwrap())
            && (east["full_seconds"].as_f64().unwrap() - 1800.0).abs() < 150.0,
        "{report:#}"
    );

    let by_team = east["teams"].as_array().unwrap();
    assert_eq!([&by_team[0]["team"], &by_team[1]["whose"]], ["vision", "no_team"]);
    assert_eq!(east["measured_bytes"], by_team.iter().map(|row| row["bytes"].as_i64().unwrap()).sum::<i64>());

    let parts: Vec<&str> =
        mail["parts"].as_array().unwrap().iter().map(|part| part["text"].as_str().unwrap()).collect();
    let [text, html, _, csv] = parts[..] else { panic!("{mail}") };
    eprintln!("{text}");
    assert_eq!(text.replace("\r\n", "\n").trim(), server.ask("report")?.trim());
    assert!(
        mail["headers"]["Subject"].as_str().unwrap().contains("ny-chi full")
            && mail["to"] == serde_json::json!(["noc@example.com"])
    );
    assert!(
        html.contains("&lt;script&gt;") && !html.contains("<script") && !html.contains("http") && html.contains("<svg")
    );
    assert!(
        csv.contains(",\"'=1+1,\"\"<script>\\r\\n") && csv.lines().count() == 3 && !parts.concat().contains('\u{1b}'),
        "{csv}"
    );

    // The gap is proven in the five minutes that both of these spans end in, but not in their first seconds.
    let gaps = |seconds: i64| -> Result<Value> {
        let began = midnight + 5 * 3600;
        Ok(server.json(&format!("report {}..{}", began - 1800, began + seconds))?["books"]["gap"].take())
    };
    assert_eq!([gaps(3)?, gaps(290)?], [0, 1]);

    fleet.devices[late].missing.clear();
    server
        .upload("late", fleet.agent(late).filter(|one| fleet.span(4.9 * HOUR..5.2 * HOUR).contains(one.span.start)))?;
    until("a second revision", || Ok((server.json("report")?["revision"] == 2).then_some(())))?;
    assert_eq!(agreed()?["links"][0]["verdict"], "balanced");
    assert_eq!(server.json("report --revision 1")?, report);
    assert!(!inbox.join("1.json").exists() && server.json("status")?["deliveries"][0]["waiting"] == 0);

    let range = format!("{}..{}", midnight + 600, midnight + 4000);
    assert_eq!(
        server.json(&format!("report {range}"))?["links"][0]["claimed_bytes"],
        server.json(&format!("explain ny-chi {range}"))?["directions"][0]["claimed_bytes"]
    );
    // Both switches are silent throughout, and for longer on both sides.
    let hour = format!("{}..{}", midnight + 9130, midnight + 12_730);
    let silent = server.json(&format!("report {hour}"))?;
    assert_eq!([0, 1].map(|switch| silent["blind"]["silent_switches"][switch]["seconds"].as_f64()), [Some(3600.0); 2]);
    let in_tokyo = server.ask(&format!("report {hour} --zone Asia/Tokyo"))?;
    let start = jiff::Timestamp::from_second(midnight + 9130)?.in_tz("Asia/Tokyo")?;
    assert!(in_tokyo.starts_with(&start.strftime("Reconcile %a %-d %b").to_string()), "{in_tokyo}");
    assert!(in_tokyo.contains(&start.strftime("%F %T").to_string()), "{in_tokyo}");
    let empty = server.json(&format!("report {}", date.yesterday()?))?;
    assert!(
        empty["summary"] == "no data"
            && empty["links"][0]["measured_bytes"].is_null()
            && empty["links"][0]["full_seconds"].is_null(),
        "{empty:#}"
    );
    for (question, words) in [
        ("report 2026-02-30", "not a date"),
        ("report 2100-01-01", "not come yet"),
        ("report 2020-01-01..today", "400 days"),
        ("report --zone Mars", "not a zone"),
        ("report --revision 7", "no revision 7"),
    ] {
        assert_refused(&server.try_ask(question)?, 2, &[words]);
    }
    Ok(())
}
