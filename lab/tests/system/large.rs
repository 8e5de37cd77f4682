//! A simulated fleet that is large enough for several batches of shards, in the real server.

use std::time::Duration;

use anyhow::Result;
use lab::bench::fleet::model::{Model, Shape, WINDOW, windows};
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{now, until};
use lab::simulator::feed::{copy_in, is_summarised};
use ledger::model::host_sample::KnownInterface;
use ledger::model::time::{SLOT, Span, Time};
use ledger::query::figures::Options;
use ledger::query::in_memory::explain;
use ledger::query::peer_names::Fleet;
use ledger::samples::books::{Books, Enrolment, Timing};
use ledger::topology::history::{History, Version};
use serde_json::{Value, json};

use crate::{number, psql};

/// The parts of an answer that do not depend on the way to it.
fn books_of(answer: &Value) -> Vec<Value> {
    let of = |way: &Value| {
        let claims = way["claims"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| json!([row["user"], row["job"], row["hosts"], row["peers"], row["bytes"]]));
        let figures =
            ["verdict", "start", "end", "measured_bytes", "claimed_bytes", "named_bytes", "uncertainty_bytes"]
                .map(|key| &way[key]);
        json!([figures, claims.collect::<Vec<_>>(), way["suspects"][0]["port"]])
    };
    answer["directions"].as_array().unwrap().iter().map(of).collect()
}

#[test]
fn answers_from_stored_records_and_sealed_reports_are_those_from_all_the_samples() -> Result<()> {
    let (sandbox, origin) = (Sandbox::new()?, (now() - SLOT * 9).floor(SLOT));
    let (model, all) = (
        Model { shape: Shape::Leaves, hosts: 320, pulls: 3, origin, gap: (origin + SLOT * 3).into() },
        Span::new(origin, origin + SLOT * 4),
    );
    let configuration = format!(
        "simulated = true\nlisten = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\n{}",
        model.configuration(|_| "127.0.0.1:1".into())?
    );
    let server = Server::start_with(&sandbox, &configuration)?;
    // One of those that use the link misses two minutes.
    let arrives =
        |host, start: &Time| host != 3 || !(origin + SLOT * 2..origin + Duration::from_mins(12)).contains(start);
    let reports = |host| {
        windows(all)
            .filter(move |start| arrives(host, start))
            .map(|start| model.report(host, start))
            .collect::<Vec<_>>()
    };
    let reports = |host: usize| (Model::name(host), reports(host));
    let switches = || {
        (0..model.switches())
            .flat_map(|switch| windows(all).map(|start| model.switch_report(switch, start)).collect::<Vec<_>>())
    };
    // The first host's reports make the partitions.
    let upload =
        |hosts: std::ops::Range<usize>| hosts.map(reports).try_for_each(|(name, own)| server.upload(&name, own));
    upload(0..1)?;
    copy_in(&Server::data_dir(&sandbox), switches())?;
    upload(1..model.hosts)?;

    let entries = serde_json::from_str(&psql(&sandbox, "SELECT entries FROM topologies")?)?;
    let topology = History { versions: vec![Version { adopted: origin, entries }], cables: Vec::new() }.at(origin);
    let mut books = Books::new(&topology, Timing::default(), now());
    (0..model.hosts)
        .map(reports)
        .for_each(|(name, own)| own.into_iter().for_each(|report| books.add_host(&name, report)));
    switches().for_each(|(name, report)| books.add_switch(&name, report));

    let addresses = model.report(3, origin).interfaces.remove(0).addresses;
    let interfaces = vec![KnownInterface { name: "eth0".into(), addresses, speed: None, mac: None }];
    let missed = Enrolment { reported: all, stopped: false, interfaces };
    books.roster.insert("host-3".into(), missed.clone());
    let bundle = topology.find_bundle("ny-chi").unwrap();
    let [calm, with_gap] =
        [570, 850].map(|start| origin + Duration::from_secs(start)).map(|start| Span::new(start, start + SLOT));
    for (span, verdict) in [(calm, "balanced"), (with_gap, "gap")] {
        let ours = server.json(&format!("explain ny-chi {}..{}", span.start, span.end))?;
        // A peer has its name also in the minutes that its agent missed.
        let mut expected = explain(&books, &bundle, span, &Options::default());
        Fleet { hosts: vec![("host-3", &missed)], topology: &topology, span }.name_peers(&mut expected);
        assert_eq!(books_of(&ours), books_of(&serde_json::to_value(expected)?));
        assert_eq!(
            [&ours["directions"][0]["verdict"], &ours["directions"][0]["claims"][0]["user"]],
            [verdict, &model.leader()]
        );
        assert_eq!(ours["late_agents"], if span == calm { json!(["host-3"]) } else { json!([]) });
    }
    let span = format!("{}..{}", with_gap.start, with_gap.end);
    let traced = &server.json(&format!("coverage {span}"))?["openings"][0];
    assert!(
        traced["port"].as_str().unwrap().ends_with(":Ethernet21") && number(&traced["unnamed_bytes"]) > 0,
        "{traced}"
    );
    let links = server.json(&format!("links {span}"))?;
    assert_eq!(
        links["links"].as_array().unwrap().iter().filter(|link| link["directions"][0]["verdict"] == "balanced").count(),
        320
    );

    let slot = Span::new(origin + SLOT * 2, origin + SLOT * 3);
    let export = format!("export claims --source host-7 {}..{}", all.start, all.end);
    let unsealed = server.ask(&export)?;
    let is_done = format!("SELECT {}", is_summarised(all.end + SLOT * 2));
    until("the slots to close", || Ok((psql(&sandbox, &is_done)? == "t").then_some(())))?;
    let way = explain(&books, &bundle, slot, &Options::default()).directions.remove(0);
    let of_slot = format!("WHERE from_site = 'ny' AND to_site = 'chi' AND time = '{}'", slot.start);
    let rates = psql(&sandbox, &format!("SELECT measured_bytes, claimed_bytes, verdict FROM link_rates {of_slot}"))?;
    assert_eq!(rates, format!("{}|{}|balanced", way.measured_bytes.unwrap(), way.claimed_bytes.unwrap()));
    let owners = format!(
        "SELECT sum(bytes), (array_agg(user_name ORDER BY bytes DESC))[1] FROM link_owners {of_slot} AND NOT hourly"
    );
    assert_eq!(psql(&sandbox, &owners)?, format!("{}|{}", way.claimed_bytes.unwrap(), model.leader()));

    // Over a day an owner is found by five-minute sums, and over less from its hosts' reports.
    let busiest = |span: Span| {
        let who = server.json(&format!("who {} {}..{}", model.leader(), span.start, span.end)).unwrap();
        (
            who["from_rollups"] == true,
            json!([who["hosts"][0]["host"], who["hosts"][0]["rx_bytes"], who["links"][0]["bytes"]]),
        )
    };
    let [summed, sampled] = [Span::new(all.end - Duration::from_hours(26), all.end), all].map(busiest);
    assert_eq!((summed.0, sampled.0, summed.1), (true, false, sampled.1));

    // So is an address, and a prefix.
    for name in [model.address(7).to_string(), format!("{}/16", model.address(7))] {
        let ask = |span: Span| server.json(&format!("who {name} {}..{}", span.start, span.end)).unwrap();
        let [summed, sampled] = [Span::new(all.end - Duration::from_hours(26), all.end), all].map(ask);
        assert_eq!([&summed["from_rollups"], &sampled["from_rollups"]], [true, false]);
        assert!(number(&sampled["traffic"]["rx_bytes"]) > 0);
        assert_eq!([&summed["traffic"], &summed["hosts"]], [&sampled["traffic"], &sampled["hosts"]]);
    }
    let by_port = &server.json(&format!("explain ny-chi --by port {}..{}", all.start, all.end))?["directions"][0];
    assert_eq!(crate::claimed(by_port, json!({"protocol": "tcp"})), number(&by_port["claimed_bytes"]));

    // Twenty minutes are too many reports to list every link from, so the stored minutes answer.
    let listed = server.json(&format!("links {}..{}", all.start, all.end))?;
    for link in listed["links"].as_array().unwrap().iter().step_by(64) {
        let alone = server.json(&format!("explain {} {}..{}", link["link"].as_str().unwrap(), all.start, all.end))?;
        let figures = |answer: &Value| {
            let way = &answer["directions"][0];
            json!([way["verdict"], way["measured_bytes"], way["claims"][0]["user"]])
        };
        assert_eq!(figures(link), figures(&alone));
        // The window at each end is split for each of its six claims in the one, and for each owner in the other.
        let [listed, alone] = [link, &alone].map(|answer| number(&answer["directions"][0]["claimed_bytes"]));
        assert!(listed.abs_diff(alone) <= 6, "{listed} and {alone}");
    }
    for minutes in [60, 120, 179, 181] {
        let report = server.json(&format!("report {}..{}", all.end - Duration::from_mins(minutes), all.end))?;
        assert_eq!(report["links"][0]["top_users"][0]["name"], model.leader(), "{minutes}");
    }
    let slot = slot.start;

    // It seals as it starts.
    server.process.stop()?;
    let server = Server::start_with(&sandbox, &configuration)?;
    let sealed = "SELECT (SELECT count(*) FROM host_reports) + (SELECT count(*) FROM switch_reports),
                         (SELECT sum(reports) FROM sealed_reports)";
    let whole = format!("0|{}", (model.hosts + model.switches()) * windows(all).count() - 12);
    until("the reports to be sealed", || Ok((psql(&sandbox, sealed)? == whole).then_some(())))?;
    server.upload("host-7", [model.report(7, slot), model.report(7, slot + WINDOW)])?;
    assert_eq!((server.ask(&export)?, unsealed.lines().count()), (unsealed.clone(), 1 + 120 * 6));
    let samples = |start: Time, end: Time| {
        server.ask(&format!("export samples --source ny-sw {start}..{end}")).unwrap().lines().count() - 1
    };
    assert_eq!([samples(slot, slot + WINDOW), samples(slot + WINDOW, slot + SLOT)], [1, 29]);
    assert!(server.json("status")?["disk"]["days_left"].as_f64() > Some(0.0));

    assert_eq!(server.json("links")?["links"].as_array().unwrap().len(), 321);
    Ok(())
}

#[test]
fn on_citus_with_three_servers_those_answers_are_the_same() -> Result<()> {
    lab::harness::database::on_citus(&[answers_from_stored_records_and_sealed_reports_are_those_from_all_the_samples])
}
