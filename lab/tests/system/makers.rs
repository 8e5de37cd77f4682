//! Switches that behave as their makers' sources and reports of them say.

use std::time::Duration;

use anyhow::Result;
use gnmi_proto::typed_value::Value::UintVal;
use gnmi_proto::{Encoding, SubscriptionList};
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{pause, until};
use lab::stand_ins::scripted::{Passes, Quirks, Screen, Scripted, notification, text};
use lab::stand_ins::sonic;
use serde_json::{Value, json};
use tonic::Status;

use crate::{assert_refused, during, number, port, probe, reconcile};

/// One port with all that OpenConfig has of it, less the paths that end in one of `lacks`.
fn openconfig(quirks: Quirks, lacks: &'static [&'static str]) -> Result<Scripted> {
    const PORT: &str = "interfaces/interface[name=Et1]";
    Scripted::with(quirks, None, move |_, path| {
        let (entry, leaf, value) = match path {
            _ if lacks.iter().any(|end| path.ends_with(end)) => return None,
            "interfaces/interface/state/counters" => {
                let pass = |number: u64| {
                    vec![notification(PORT, [("state/counters/out-octets", UintVal(number * 1_000_000))])]
                };
                return Some(Box::new(pass) as Passes);
            }
            "interfaces/interface/state/oper-status" => (PORT, "state/oper-status", text("UP")),
            "interfaces/interface/state/admin-status" => (PORT, "state/admin-status", text("UP")),
            "interfaces/interface/state/mtu" => (PORT, "state/mtu", UintVal(9000)),
            "interfaces/interface/state/description" => (PORT, "state/description", text("to the core")),
            "interfaces/interface/ethernet/state/port-speed" => {
                (PORT, "ethernet/state/port-speed", text("SPEED_100GB"))
            }
            "interfaces/interface/ethernet/state/negotiated-port-speed" => return Some(Box::new(|_| Vec::new())),
            "interfaces/interface/ethernet/config/aggregate-id" => (PORT, "ethernet/config/aggregate-id", text("Po1")),
            "lldp/interfaces/interface/neighbors/neighbor/state" => {
                ("lldp/interfaces/interface[name=Et1]/neighbors/neighbor[id=1]", "state/system-name", text("core"))
            }
            "qos/interfaces/interface/output/queues/queue/state" => (
                "qos/interfaces/interface[interface-id=Et1]/output/queues/queue[name=0]",
                "state/dropped-pkts",
                UintVal(7),
            ),
            _ => return None,
        };
        Some(Box::new(move |_| vec![notification(entry, [(leaf, value.clone())])]))
    })
}

fn serve<'a>(sandbox: &'a Sandbox, switches: &[(&str, &Scripted)], rest: &str) -> Result<Server<'a>> {
    let entry = |(name, target): &(&str, &Scripted)| {
        format!(
            "[[switch]]\nname = '{name}'\nsite = '{name}'\ngnmi = '{}'\n[[site]]\nname = '{name}'\n",
            target.address
        )
    };
    let switches: String = switches.iter().map(entry).collect();
    Server::start(sandbox, "127.0.0.1:0", &format!("[switch_defaults]\ntls = 'off'\n{switches}{rest}"))
}

/// Waits until the first switch's status has all of `fields`.
fn await_status(server: &Server, fields: &Value) -> Result<()> {
    until(&format!("the switch to show {fields}"), || {
        let own = &server.json("status")?["switches"][0];
        Ok(fields.as_object().unwrap().iter().all(|(key, value)| own[key] == *value).then_some(()))
    })
}

#[test]
fn sonic_is_read_by_its_ports_names_with_one_subscription_on_each_connection() -> Result<()> {
    // The first port's alias is the second's name, and two cables leave LLDP only the aliases to go by.
    let ports = |other| {
        let own = |name, alias, bytes| sonic::Port { name, alias, bytes, neighbour: Some([other, alias]), lag: None };
        let member = sonic::Port { neighbour: None, lag: Some("PortChannel1"), ..own("Ethernet8", "etp3", 0) };
        [own("Ethernet0", "Ethernet4", 1_000_000), own("Ethernet4", "etp2", 7), member]
    };
    let (sandbox, ny, chi) = (Sandbox::new()?, sonic::start(&ports("chi"))?, sonic::start(&ports("ny"))?);
    let probed = probe(&sandbox, &format!("--gnmi {} --tls off --for 4s", ny.address))?;
    assert_eq!((&probed["profile"], probed["ports"].as_array().unwrap().len()), (&json!("sonic"), 3), "{probed}");
    let first = port(&probed, "Ethernet0");
    assert_eq!(
        [&first["up"], &first["speed_bps"], &first["queues"][0]["octets"], &first["neighbours"][0]["system"]],
        [&json!(true), &json!(100_000_000_000u64), &json!("1000000"), &json!("chi")]
    );
    assert!(number(&first["out_bytes"]) >= 1_000_000 && number(&port(&probed, "Ethernet4")["out_bytes"]) < 100);
    assert_eq!(port(&probed, "Ethernet8")["lag"], "PortChannel1");

    let server = serve(&sandbox, &[("chi", &chi), ("ny", &ny)], "")?;
    until("both cables to be found", || Ok((server.json("status")?["discovered_links"] == 2).then_some(())))?;
    let (span, ()) = during(|| pause(Duration::from_secs(1)))?;
    until("the link to be measured", || {
        let answer = server.json(&format!("explain ny:Ethernet0 {span}"))?;
        let members = answer["directions"][0]["members"].as_array().cloned().unwrap_or_default();
        let is_it = |one: &Value| {
            one.to_string().matches(":Ethernet0").count() >= 2 && one["measured_bytes"].as_u64() >= Some(1_000_000)
        };
        Ok(members.iter().any(is_it).then_some(()))
    })?;
    await_status(&server, &json!({"lacks": [], "error": null}))?;
    assert_eq!([ny.calls().displaced, chi.calls().displaced], [0, 0]);
    Ok(())
}

fn refuse_json_ietf(list: &SubscriptionList) -> Result<bool, Status> {
    let refusal = || Status::unimplemented("Encoding 4 not supported, Only PROTO/JSON encoding supported");
    if list.encoding() == Encoding::JsonIetf { Err(refusal()) } else { Ok(true) }
}

fn refuse_under_30_s(list: &SubscriptionList) -> Result<bool, Status> {
    let is_short = list.subscription.iter().any(|one| one.sample_interval < 30_000_000_000);
    if is_short { Err(Status::invalid_argument("the least interval is 30 s")) } else { Ok(true) }
}

fn want_an_origin(list: &SubscriptionList) -> Result<bool, Status> {
    let has_one = list.subscription.iter().flat_map(|one| &one.path).all(|path| path.origin == "openconfig");
    if has_one { Ok(true) } else { Err(Status::internal("no origin")) }
}

#[test]
fn what_a_switch_refuses_aloud_or_in_silence_is_asked_for_in_another_way() -> Result<()> {
    let screens: [(&str, Screen); 6] = [
        ("junos-conf-root", refuse_json_ietf),
        ("", refuse_json_ietf),
        ("", |list| Ok(list.encoding() == Encoding::Proto)),
        ("", |list| Ok(list.subscription.len() == 1 || refuse_under_30_s(list).is_ok())),
        ("", refuse_under_30_s),
        ("", want_an_origin),
    ];
    let try_one = |place: usize| {
        let (model, screen) = screens[place];
        let quirks = Quirks { model, offers: vec![Encoding::JsonIetf], screen: Some(screen), ..Quirks::default() };
        let target = openconfig(quirks, &[])?;
        let sandbox = Sandbox::new()?;
        let server = serve(&sandbox, &[("sw", &target)], "")?;
        await_status(&server, &json!({"state": "reporting", "ports": 1, "neighbours": 1, "error": null}))?;
        anyhow::Ok(target.calls().asked[0].encoding())
    };
    let first_asked = std::thread::scope(|scope| {
        let all = [0, 1, 2, 3, 4, 5].map(|place| scope.spawn(move || try_one(place)));
        all.into_iter().map(|one| one.join().unwrap()).collect::<Result<Vec<_>>>()
    })?;
    assert_eq!(first_asked[..2], [Encoding::Proto, Encoding::JsonIetf]);
    Ok(())
}

#[test]
fn what_worked_is_asked_for_first_on_the_next_connection_and_in_one_subscription() -> Result<()> {
    let quirks = Quirks { offers: vec![Encoding::JsonIetf], screen: Some(refuse_json_ietf), ..Quirks::default() };
    let (sandbox, target) = (Sandbox::new()?, openconfig(quirks, &["queue/state"])?);
    let server = serve(&sandbox, &[("sw", &target)], "")?;
    await_status(&server, &json!({"neighbours": 1, "lacks": ["queue drops"]}))?;
    until("the rest to share a subscription", || {
        Ok((target.calls().asked.last().unwrap().subscription.len() > 5).then_some(()))
    })?;
    let before = target.calls().asked.len();
    target.end_subscriptions();
    let again = until("it to be asked again", || Ok(target.calls().asked.get(before).cloned()))?;
    // The counters, three paths of state, two of speed, the description, the LAG and LLDP.
    assert_eq!((again.encoding(), again.subscription.len()), (Encoding::Proto, 9));
    Ok(())
}

#[test]
fn one_call_is_taken_from_a_switch_that_has_every_path_and_two_from_one_that_has_not() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let nxos =
        |max_calls, passes_over| Quirks { model: "Cisco-NX-OS-device", max_calls, passes_over, ..Quirks::default() };
    let whole = openconfig(nxos(Some(1), false), &[])?;
    let lacking = openconfig(nxos(None, false), &["queue/state", "admin-status"])?;
    let quiet = openconfig(nxos(None, true), &["queue/state"])?;
    let server = serve(&sandbox, &[("a", &whole), ("b", &lacking), ("c", &quiet)], "")?;
    until("each to give all that it has", || {
        let status = server.json("status")?;
        let shown = |one: &Value| json!([one["neighbours"], one["lacks"], one["state"]]);
        let all: Vec<Value> = status["switches"].as_array().unwrap().iter().map(shown).collect();
        let is_so =
            json!(all) == json!([[1, [], "reporting"], [1, ["queue drops"], "reporting"], [1, [], "reporting"]]);
        Ok((is_so && [&whole, &lacking, &quiet].map(|target| target.calls().open) == [1, 2, 1]).then_some(()))
    })?;
    assert_eq!(whole.calls().asked.len(), 1);
    let refused = reconcile(&sandbox, &format!("probe --gnmi {} --tls off --for 2s", whole.address))?;
    assert_refused(&refused, 1, &["takes no more calls", "raise the switch's limit"]);
    let probed = probe(&sandbox, &format!("--gnmi {} --tls off --for 3s", lacking.address))?;
    let own = port(&probed, "Et1");
    assert_eq!([&own["up"], &own["description"], &own["lag"]], [&json!(true), &json!("to the core"), &json!("Po1")]);
    Ok(())
}

#[test]
fn a_switch_that_samples_less_often_than_it_is_asked_to_keeps_its_subscription_and_its_link_is_measured() -> Result<()>
{
    let quirks = Quirks { model: "Cisco-NX-OS-device", floor: Duration::from_secs(10), ..Quirks::default() };
    let (sandbox, target) = (Sandbox::new()?, openconfig(quirks, &[])?);
    let far = "[[site]]\nname = 'far'\n[[link]]\nends = ['sw:Et1', 'far']";
    let server = serve(&sandbox, &[("sw", &target)], far)?;
    await_status(&server, &json!({"interval_seconds": 10.0, "state": "reporting"}))?;
    let is_counters =
        |list: &&SubscriptionList| list.subscription[0].path.as_ref().unwrap().elem.last().unwrap().name == "counters";
    assert_eq!(target.calls().asked.iter().filter(is_counters).count(), 1);
    assert!(!server.process.log().contains("sw at "), "{}", server.process.log());
    until("the link to be measured", || {
        Ok((server.json("explain sw:Et1")?["directions"][0]["measured_bytes"].as_u64() >= Some(1_000_000))
            .then_some(()))
    })?;
    assert!(server.ask("status")?.contains("sw every 10 s"));
    Ok(())
}

#[test]
fn updates_without_a_counter_are_told_from_silence() -> Result<()> {
    let pass = |_| vec![notification("vendor/port[id=1]", [("bytes", UintVal(1))])];
    let target = Scripted::start("", None, move |_, _| Some(Box::new(pass)))?;
    let ended = reconcile(&Sandbox::new()?, &format!("probe --gnmi {} --tls off --for 2s", target.address))?;
    assert_refused(&ended, 1, &["sends updates", "/vendor/port/bytes", "set its profile"]);
    Ok(())
}
