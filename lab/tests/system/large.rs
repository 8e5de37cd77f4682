//! A simulated fleet that is large enough for lots and digests, in the real server.

use std::time::Duration;

use anyhow::Result;
use lab::bench::fleet::model::{Model, WINDOW, windows};
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{now, until};
use lab::simulator::feed::copy_in;
use ledger::model::time::{Span, Time};
use ledger::query::explain::{Options, explain};
use ledger::samples::books::{Books, Timing};
use ledger::summary::rollup::{self, SLOT};
use ledger::topology::history::{History, Version};
use serde_json::{Value, json};

use crate::{number, psql};

/// The parts of an answer that digests keep exactly.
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
fn answers_from_digests_lots_and_sealed_reports_are_those_from_all_the_samples() -> Result<()> {
    let (sandbox, origin) = (Sandbox::new()?, (now() - SLOT * 9).floor(SLOT));
    let (model, all) =
        (Model { hosts: 320, pulls: 3, origin, gap: (origin + SLOT * 3).into() }, Span::new(origin, origin + SLOT * 4));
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
    // The first host's reports make the partitions. The switches are in before the fleet is large, since from then on a
    // question may go by the sources of the latest look.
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

    let bundle = topology.find_bundle("ny-chi").unwrap();
    let [calm, with_gap] =
        [570, 850].map(|start| origin + Duration::from_secs(start)).map(|start| Span::new(start, start + SLOT));
    for (span, verdict) in [(calm, "balanced"), (with_gap, "gap")] {
        let ours = server.json(&format!("explain ny-chi {}..{}", span.start, span.end))?;
        assert_eq!(
            books_of(&ours),
            books_of(&serde_json::to_value(explain(&books, &bundle, span, &Options::default()))?)
        );
        assert_eq!(
            [&ours["directions"][0]["verdict"], &ours["directions"][0]["claims"][0]["user"]],
            [verdict, &model.leader()]
        );
        assert_eq!(ours["late_agents"], if span == calm { json!(["host-3"]) } else { json!([]) });
        assert_eq!(
            ours["directions"][0]["not_seen"].to_string().contains("200 busiest"),
            span == with_gap,
            "digests are what is tested"
        );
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

    let (slot, due) =
        (origin + SLOT * 2, format!("SELECT count(*) FROM slots_due WHERE slot < '{}'", all.end + SLOT * 2));
    let export = format!("export claims --source host-7 {}..{}", all.start, all.end);
    let unsealed = server.ask(&export)?;
    until("the slots to close", || Ok((psql(&sandbox, &due)? == "0").then_some(())))?;
    books.tiled = true;
    let closed = rollup::close(&books, slot);
    let stored = psql(
        &sandbox,
        &format!("SELECT body FROM rollups WHERE link = 'chi ny ' AND NOT hourly AND start = '{slot}'"),
    )?;
    // Round trips are by the minute.
    let untimed = |mut rollup: rollup::Rollup| {
        rollup.ways.iter_mut().flat_map(|way| &mut way.owners).for_each(|row| row.rtt_ms = row.rtt_ms.map(|_| 0.0));
        rollup
    };
    assert_eq!(
        untimed(serde_json::from_str(&stored)?),
        untimed(serde_json::from_str(&serde_json::to_string(&closed.links[0].1)?)?)
    );
    let presence = closed.owners.iter().find(|one| one.name == model.leader()).unwrap();
    let who = server.json(&format!("who {} {slot}..{}", model.leader(), slot + SLOT))?;
    assert_eq!(
        [&who["hosts"][0]["host"], &who["hosts"][0]["rx_bytes"]],
        [&json!(presence.hosts[0].0), &json!(presence.hosts[0].1[0])]
    );

    let (way, of_slot) =
        (&closed.links[0].1.ways[1], format!("WHERE from_site = 'ny' AND to_site = 'chi' AND time = '{slot}'"));
    let rates = psql(&sandbox, &format!("SELECT measured_bytes, claimed_bytes, verdict FROM link_rates {of_slot}"))?;
    assert_eq!(rates, format!("{}|{}|balanced", way.beats[0].measured, way.beats[0].claimed.unwrap()));
    let owners = psql(
        &sandbox,
        &format!(
            "SELECT sum(bytes), (array_agg(user_name ORDER BY bytes DESC))[1] FROM link_owners {of_slot} AND NOT hourly"
        ),
    )?;
    assert_eq!(owners, format!("{}|{}", way.beats[0].claimed.unwrap(), model.leader()));

    // It seals as it starts.
    server.process.stop()?;
    let server = Server::start_with(&sandbox, &configuration)?;
    let sealed = "SELECT (SELECT count(*) FROM host_reports) + (SELECT count(*) FROM switch_reports), sum(reports) FROM sealed_reports";
    let whole = format!("0|{}", (model.hosts + model.switches()) * windows(all).count() - 12);
    until("the reports to be sealed", || Ok((psql(&sandbox, sealed)? == whole).then_some(())))?;
    server.upload("host-7", [model.report(7, slot), model.report(7, slot + WINDOW)])?;
    assert_eq!((server.ask(&export)?, unsealed.lines().count()), (unsealed.clone(), 1 + 120 * 6));
    let samples = |start: Time, end: Time| {
        server.ask(&format!("export samples --source ny-sw {start}..{end}")).unwrap().lines().count() - 1
    };
    assert_eq!([samples(slot, slot + WINDOW), samples(slot + WINDOW, slot + SLOT)], [1, 29]);
    assert!(server.json("status")?["disk"]["days_left"].as_f64() > Some(0.0));

    let listed = |arguments| {
        server.json(arguments).map(|answer| (answer["from_looks"] == true, answer["links"].as_array().unwrap().len()))
    };
    until("a look at all links", || Ok((listed("links")? == (true, 321)).then_some(())))?;
    assert!(server.ask("links")?.contains("`reconcile links now`"));
    assert_eq!(listed("links now")?, (false, 321));
    Ok(())
}
