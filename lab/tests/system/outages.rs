//! Links that are cut, shut down, renamed or hit by bursts, on real packets and ports.

use std::time::Duration;

use anyhow::Result;
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{pause, until};
use lab::netns::network::*;
use lab::stand_ins::pagerduty::Pager;
use ledger::model::time::Time;
use serde_json::Value;

use crate::paging::{await_history, of_kind, telling};
use crate::psql;

fn actions(pager: &Pager) -> Vec<String> {
    let events = &pager.desk().events;
    events.iter().map(|event| format!("{} {}", event["event_action"], event["dedup_key"]).replace('"', "")).collect()
}

fn summary(pager: &Pager, event: usize) -> String {
    pager.desk().events[event]["payload"]["summary"].as_str().unwrap().into()
}

/// Over the last hour, which unlike a day has no midnight to fall across.
fn report(server: &Server) -> Result<(Value, String)> {
    let now = lab::harness::waiting::since_epoch().as_secs();
    let question = format!("report {}..{now}", now - 3600);
    Ok((server.json(&question)?, server.ask(&question)?))
}

#[test]
fn a_cut_link_is_one_trigger_and_one_resolve_and_a_port_or_host_that_is_shut_down_is_none() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let pager = Pager::start()?;
    let network = Network::build(&sandbox)?;
    police(&sandbox, 100)?;
    let server = Server::start(&sandbox, "127.0.0.1:0", &(network.configuration()? + &telling(&sandbox, &pager, "")?))?;
    let agent = server.agent(CHI_GPU.name)?.start()?;
    server.await_sources(4)?;

    sandbox.sh("carrier", "ip link set ny down; ip link set chi down")?;
    await_history(&pager, 1)?;
    sandbox.sh("carrier", "ip link set ny up; ip link set chi up")?;
    await_history(&pager, 2)?;
    assert!(summary(&pager, 0).starts_with("ny-chi DOWN "), "{}", summary(&pager, 0));
    assert_eq!(pager.desk().events[0]["payload"]["severity"], "critical");

    sandbox.sh("ny-sw", "ip link set Ethernet50 down")?;
    agent.stop()?;
    sandbox.sh(CHI_GPU.name, "ip link set eth0 down")?;
    pause(Duration::from_secs(16))?;
    for (link, words) in [("oslo-ny", "is administratively DOWN, since"), ("ny-chi", "was DOWN for")] {
        let text = server.ask(&format!("explain {link}"))?;
        assert!(text.contains(words), "{text}");
    }
    assert_eq!(actions(&pager), ["trigger reconcile/down/ny-chi", "resolve reconcile/down/ny-chi"]);
    assert_eq!(server.json("findings")?["total"], 1, "{}", server.ask("findings")?);

    let (report, text) = report(&server)?;
    assert!(report["exceptions"][0]["kind"] == "down" && report["pages"]["sent"] == 1, "{text}");
    let said = ["ny-chi down ", "ny-chi was down ", "oslo-ny is still administratively down: "];
    assert!(said.iter().all(|words| text.contains(words)), "{text}");
    Ok(())
}

#[test]
fn a_link_that_stays_down_is_one_unbroken_finding_although_each_summary_takes_longer_than_a_window() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let pager = Pager::start()?;
    let network = Network::build(&sandbox)?;
    police(&sandbox, 100)?;
    let server = Server::start(&sandbox, "127.0.0.1:0", &(network.configuration()? + &telling(&sandbox, &pager, "")?))?;
    server.await_sources(3)?;
    sandbox.sh("carrier", "ip link set ny down; ip link set chi down")?;
    await_history(&pager, 1)?;

    let slow_down =
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(6); RETURN NULL; END';
        CREATE TRIGGER dawdle AFTER DELETE ON minutes_due FOR EACH STATEMENT EXECUTE FUNCTION dawdle()";
    psql(&sandbox, slow_down)?;
    let later = lab::harness::waiting::now() + Duration::from_secs(25);
    let finding = until("the finding to go on", || {
        let finding = of_kind(&server, "down")?.unwrap();
        let end: Time = serde_json::from_value(finding["end"].clone())?;
        Ok((end > later).then_some(finding))
    })?;
    assert_eq!(finding["spells"].as_array().unwrap().len(), 1, "{finding:#}");
    assert_eq!(actions(&pager), ["trigger reconcile/down/ny-chi"]);
    Ok(())
}

#[test]
fn microbursts_are_one_trigger_and_one_resolve() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let pager = Pager::start()?;
    let network = Network::build(&sandbox)?;
    let server = Server::start(&sandbox, "127.0.0.1:0", &(network.configuration()? + &telling(&sandbox, &pager, "")?))?;
    let _agent = server.agent(NY_STORE.name)?.start()?;
    server.await_sources(4)?;
    let _sink =
        sandbox.traffic(CHI_GPU.name, 1001, "sink", "udp --listen 0.0.0.0:9000 --via addressed --for 90")?.ready()?;
    let bursts = format!("udp --connect {}:9000 --send 1400000 --repeat 360 --per-second 4 --for 90", CHI_GPU.v4());
    let source = sandbox.traffic(NY_STORE.name, 1001, "bursts", &bursts)?.start()?;
    await_history(&pager, 1)?;
    drop(source);
    await_history(&pager, 2)?;
    let key = "reconcile/lossy/ny-chi/ny-sw:Ethernet49";
    assert_eq!(actions(&pager), [format!("trigger {key}"), format!("resolve {key}")]);
    eprintln!("{}", summary(&pager, 0));
    assert!(summary(&pager, 0).starts_with("ny-chi NY->CHI LOSSY "));
    let (report, text) = report(&server)?;
    assert!(report["exceptions"].as_array().unwrap().iter().any(|one| one["kind"] == "lossy"), "{text}");
    Ok(())
}

#[test]
fn a_renamed_port_is_a_finding_with_its_new_name_until_the_link_is_corrected() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let pager = Pager::start()?;
    let network = Network::build(&sandbox)?;
    let configuration = network.configuration()? + &telling(&sandbox, &pager, "")?;
    let mut server = Server::start(&sandbox, "127.0.0.1:0", &configuration)?;
    server.await_sources(3)?;
    // Linux allows no slash in a name, so this is a breakout as Cumulus writes it.
    sandbox.sh(
        "oslo-sw",
        "ip link set Ethernet49 down; ip link set Ethernet49 name Ethernet49s0; ip link set Ethernet49s0 up",
    )?;
    await_history(&pager, 1)?;
    let page = summary(&pager, 0);
    assert!(page.starts_with("oslo-ny NOT MEASURED") && page.contains("likely Ethernet49s0 now"), "{page}");
    until("status to give the fix", || Ok(server.ask("status")?.contains("Ethernet49s0?").then_some(())))?;
    assert_eq!(of_kind(&server, "unmeasured")?.unwrap()["state"], "open");
    server.reload(&configuration.replace("oslo-sw:Ethernet49", "oslo-sw:Ethernet49s0"))?;
    await_history(&pager, 2)?;
    assert_eq!(pager.desk().history, ["opened", "resolved"]);
    Ok(())
}

#[test]
fn a_link_that_is_renamed_while_it_is_down_keeps_its_finding_its_page_and_its_silence() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let pager = Pager::start()?;
    let network = Network::build(&sandbox)?;
    police(&sandbox, 100)?;
    let configuration = network.configuration()? + &telling(&sandbox, &pager, "")?;
    let mut server = Server::start(&sandbox, "127.0.0.1:0", &configuration)?;
    server.await_sources(3)?;
    sandbox.sh("carrier", "ip link set ny down; ip link set chi down")?;
    await_history(&pager, 1)?;
    server.ask("silence ny-chi --for 1h")?;
    server.reload(&configuration.replace("\"ny-chi\"", "\"wan-1\""))?;
    let is_renamed = |one: &Value| one["summary"].as_str().unwrap().starts_with("wan-1 DOWN");
    let finding = until("the new name", || Ok(of_kind(&server, "down")?.filter(is_renamed)))?;
    assert!(finding["id"] == "F-1" && finding["silenced_by"][0] == "S-1", "{finding}");
    assert!(server.ask("silences")?.contains("link:wan-1"));
    sandbox.sh("carrier", "ip link set ny up; ip link set chi up")?;
    await_history(&pager, 2)?;
    assert_eq!(actions(&pager), ["trigger reconcile/down/ny-chi", "resolve reconcile/down/ny-chi"]);
    Ok(())
}

#[test]
fn a_member_that_is_moved_out_of_its_bundle_while_all_is_down_resolves_nothing() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let pager = Pager::start()?;
    let network = Network::build(&sandbox)?;
    for switch in ["ny-sw", "chi-sw"] {
        for port in ["Ethernet61", "Ethernet62"] {
            sandbox.sh(switch, &format!("ip link add {port} type veth peer name far{port}; ip link set {port} up"))?;
        }
    }
    let link = |port: u8, bundle: &str| {
        format!(
            "[[link]]\nname = \"m{port}\"\nends = [\"ny-sw:Ethernet{port}\", \"chi-sw:Ethernet{port}\"]\nbundle = \"{bundle}\"\n"
        )
    };
    let rest = network.configuration()? + &telling(&sandbox, &pager, "")? + &link(61, "po1");
    let mut server = Server::start(&sandbox, "127.0.0.1:0", &(rest.clone() + &link(62, "po1")))?;
    await_history(&pager, 1)?;
    server.reload(&(rest + &link(62, "po2")))?;
    await_history(&pager, 2)?;
    // Until a look no longer reaches back to the reload.
    pause(Duration::from_secs(14))?;
    assert_eq!(actions(&pager), ["trigger reconcile/down/po1", "trigger reconcile/down/po2"]);
    Ok(())
}
