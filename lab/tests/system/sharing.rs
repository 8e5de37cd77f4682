//! Three servers that share a simulated fleet, against one that has it alone.

use std::time::Duration;

use anyhow::Result;
use lab::bench::fleet::model::{Model, Shape, windows};
use lab::chaos::servers::{Fault, chaos};
use lab::harness::database::Database;
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{now, until, until_within};
use lab::simulator::feed::{copy_in, is_summarised};
use ledger::model::time::{SLOT, Span};
use serde_json::Value;

use crate::{number, psql};

/// Ten minutes of a fleet with fabrics and a gap, which is too large for one server to do a whole minute when it has others.
pub struct Story {
    pub model: Model,
    pub span: Span,
}

impl Story {
    pub fn new() -> Self {
        let origin = (now() - SLOT * 6).floor(SLOT);
        let model = Model { shape: Shape::Spines, hosts: 480, pulls: 3, origin, gap: (origin + SLOT).into() };
        Self { model, span: Span::new(origin, origin + SLOT * 2) }
    }

    pub fn configuration(&self) -> String {
        let network = self.model.configuration(|_| "127.0.0.1:1".into()).unwrap() + &self.model.fabric_links();
        format!("simulated = true\nlisten = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\n{network}")
    }

    /// `home` has the database. Each host reports to one of the `servers`.
    pub fn feed(&self, home: &Sandbox, servers: &[&Server]) -> Result<()> {
        let Self { model, span } = self;
        for (host, server) in (0..model.hosts).zip(servers.iter().cycle()) {
            server.upload(&Model::name(host), windows(*span).map(|start| model.report(host, start)))?;
        }
        let of_switch = |switch| windows(*span).map(move |start| model.switch_report(switch, start));
        copy_in(&Server::data_dir(home), (0..model.switches()).flat_map(of_switch))?;
        let is_done = format!("SELECT {}", is_summarised(span.end + SLOT));
        until_within(Duration::from_mins(10), "the summaries", || Ok((psql(home, &is_done)? == "t").then_some(())))
    }

    pub fn answers(&self, server: &Server) -> Result<Vec<(String, Value)>> {
        let Span { start, end } = self.span;
        let whole = format!("{start}..{end}");
        let part = format!("{}..{}", start + Duration::from_secs(95), end - Duration::from_secs(70));
        let questions = [
            format!("explain ny-chi {whole}"),
            format!("explain ny-chi {part} --by port"),
            format!("explain ny-leaf1:Up0 {part}"),
            format!("explain host-7:eth0 {part}"),
            format!("links {whole}"),
            format!("coverage {whole}"),
            format!("usage {whole} --by job"),
            format!("who {} {whole}", self.model.leader()),
            format!("who {} {}..{end}", self.model.address(7), end - Duration::from_hours(26)),
            format!("host host-7 {whole}"),
        ];
        let mut answers = Vec::new();
        for question in questions {
            answers.push((question.clone(), server.json(&question)?));
        }
        for what in ["claims", "samples --source ny-leaf1"] {
            answers.push((what.into(), server.ask(&format!("export {what} {whole}"))?.into()));
        }
        Ok(answers)
    }

    /// Those of one server with its private database, which is left in `sandbox`.
    pub fn answers_of_one(&self, sandbox: &Sandbox) -> Result<Vec<(String, Value)>> {
        let server = Server::start_with(sandbox, &self.configuration())?;
        self.feed(sandbox, &[&server])?;
        let answers = self.answers(&server)?;
        assert_eq!(answers[0].1["directions"][0]["verdict"], "gap");
        assert_eq!(answers[0].1["directions"][0]["claims"][0]["user"], self.model.leader());
        server.process.stop()?;
        Ok(answers)
    }
}

fn first_difference(path: &str, ours: &Value, theirs: &Value) -> Option<String> {
    match (ours, theirs) {
        _ if ours == theirs => None,
        (Value::Object(own), Value::Object(other)) if own.len() == other.len() => {
            own.iter().find_map(|(key, value)| first_difference(&format!("{path}.{key}"), value, &theirs[key]))
        }
        (Value::Array(own), Value::Array(other)) if own.len() == other.len() => {
            (0..own.len()).find_map(|place| first_difference(&format!("{path}[{place}]"), &own[place], &other[place]))
        }
        _ => Some(format!("{path}: {:.500} against {:.500}", ours.to_string(), theirs.to_string())),
    }
}

#[track_caller]
pub fn assert_same(ours: &[(String, Value)], theirs: &[(String, Value)]) {
    let each =
        ours.iter().zip(theirs).filter_map(|((question, own), (_, other))| first_difference(question, own, other));
    assert_eq!(each.collect::<Vec<_>>(), [""; 0]);
}

/// What does not change from one second to the next.
fn steady_parts(server: &Server) -> Result<(Value, Vec<String>)> {
    let mut status = server.json("status")?;
    for key in ["now", "leading", "lag", "looked_at", "disk", "database_bytes", "workers"] {
        status[key].take();
    }
    status["servers"].as_array_mut().unwrap().iter_mut().for_each(|one| drop(one["lag_seconds"].take()));
    let metrics = lab::harness::http::Request::default().send(&format!("{}/metrics", server.url))?.1;
    let varies =
        |line: &str| ["leading", "_seconds", "database_bytes", "days_left"].iter().any(|word| line.contains(word));
    Ok((status, metrics.lines().filter(|line| !varies(line)).map(String::from).collect()))
}

/// `home` has the `database`.
pub fn three_answer_as_one(home: &Sandbox, database: &Database) -> Result<()> {
    let story = Story::new();
    let expected = story.answers_of_one(&Sandbox::new()?)?;
    let sandboxes = [(); 3].map(|()| Sandbox::new().unwrap());
    let configuration = database.setting() + &story.configuration();
    let servers = sandboxes.each_ref().map(|sandbox| Server::start_with(sandbox, &configuration).unwrap());
    let shares = until("the work to be dealt", || {
        let shares = servers[2].json("status")?["servers"].as_array().unwrap().clone();
        Ok((shares.iter().filter(|one| number(&one["shards"]) > 0).count() == 3).then_some(shares))
    })?;
    assert_eq!(shares.iter().map(|one| number(&one["switches"])).collect::<Vec<_>>(), [6, 6, 6]);
    story.feed(home, &servers.each_ref())?;
    for server in &servers {
        assert_same(&story.answers(server)?, &expected);
    }
    until("all to give one status and the same metrics", || {
        let all = servers.iter().map(steady_parts).collect::<Result<Vec<_>>>()?;
        let has_verdicts = all[0].1.iter().any(|line| line.starts_with("reconcile_links{"));
        Ok((has_verdicts && all.iter().all(|one| *one == all[0])).then_some(()))
    })?;
    let shown = servers[1].ask("status")?;
    assert!(shown.contains("SERVER") && shown.contains("findings") && shown.contains("merge"), "{shown}");
    assert!(lab::harness::served::node(&servers[1].url, "--test tests/servers.test.js")?.status()?.success());
    let unsealed = "SELECT (SELECT count(*) FROM host_reports) + (SELECT count(*) FROM switch_reports)";
    until_within(Duration::from_mins(6), "the reports to be sealed", || {
        Ok((database.sql(unsealed)? == "0").then_some(()))
    })?;
    assert_same(&story.answers(&servers[0])?, &expected);
    Ok(())
}

#[test]
fn each_of_three_servers_answers_as_one_alone_does() -> Result<()> {
    let home = Sandbox::new()?;
    three_answer_as_one(&home, &Database::single(&home)?)
}

#[test]
fn when_servers_are_killed_or_cut_off_each_report_is_stored_once_and_each_incident_pages_once() -> Result<()> {
    chaos(None, &[Fault::KillServer("findings"), Fault::CutOffServer("merge"), Fault::KillCoordinator], 440).map(drop)
}
