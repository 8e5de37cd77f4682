use gnmi_proto::typed_value::Value;
use gnmi_proto::{Decimal64, EncodedValue, Key, Notification, Path, PathElem, ScalarArray, Update};
use ledger::model::port_sample::Neighbour;

use super::*;
use crate::profile::Profile;

const PORT: &str = "ethernet 1/2:1";
const OCTETS: &str = "oc-if:interfaces/interface[name=ethernet 1/2:1]/state/counters/in-octets";

fn news(notification: &Notification) -> Vec<News> {
    super::Notification::read(&notification.encode_to_vec()).unwrap().news()
}

fn said(update: Vec<Update>) -> Vec<News> {
    news(&Notification { update: [vec![Update::default()], update].concat(), ..Notification::default() })
}

fn json(path: &str, text: &str) -> Vec<News> {
    said(vec![Update::of(Path::of(path), Value::JsonIetfVal(text.to_owned().into()))])
}

fn octets(update: Update) -> Option<u64> {
    ledger::only(said(vec![update])).filter(|news| news.name == PORT)?.sample.get(Field::InOctets)
}

fn fields(news: &News) -> Vec<(Field, u64)> {
    news.sample.fields().collect()
}

#[test]
fn a_counter_too_large_for_a_float_is_exact_in_every_type() {
    const BIG: u64 = 9_007_199_254_740_993;
    let text = |form: &str| form.replace('N', &BIG.to_string()).into();
    for value in [
        Value::UintVal(BIG),
        Value::IntVal(BIG.cast_signed()),
        Value::StringVal(text("N")),
        Value::StringVal(text("\"N\"")),
        Value::AsciiVal(text("N\n")),
        Value::BytesVal(text("N")),
        Value::JsonVal(text("N")),
        Value::JsonIetfVal(text("\"N\"")),
        Value::JsonIetfVal(text("{\"openconfig-interfaces:in-octets\": \"N\"}")),
        Value::DecimalVal(Decimal64 { digits: BIG.cast_signed() * 100, precision: 2 }),
        Value::LeaflistVal(ScalarArray { element: vec![TypedValue { value: Some(Value::UintVal(BIG)) }] }),
    ] {
        assert_eq!(octets(Update::of(Path::of(OCTETS), value.clone())), Some(BIG), "{value:?}");
    }
    let old = Some(EncodedValue { value: text("N"), r#type: 0 });
    assert_eq!(octets(Update { path: Some(Path::of(OCTETS)), value: old, ..Update::default() }), Some(BIG));
}

#[test]
fn a_value_that_is_no_exact_count_is_missing_and_not_zero() {
    let of = |value| octets(Update::of(Path::of(OCTETS), value));
    assert_eq!([Value::DoubleVal(1e15), Value::FloatVal(1e6)].map(of), [Some(10u64.pow(15)), Some(1_000_000)]);
    for value in [
        Value::IntVal(-1),
        Value::DoubleVal(9_007_199_254_740_992.0),
        Value::DoubleVal(f64::NAN),
        Value::FloatVal(2e7),
        Value::DoubleVal(0.5),
        Value::DecimalVal(Decimal64 { digits: 15, precision: 1 }),
        Value::DecimalVal(Decimal64 { digits: 0, precision: u32::MAX }),
        Value::StringVal("n/a".into()),
        Value::JsonVal("18446744073709551616".into()),
        Value::JsonVal("{".into()),
        Value::JsonVal("null".into()),
        Value::ProtoBytes("7".into()),
    ] {
        assert_eq!(said(vec![Update::of(Path::of(OCTETS), value.clone())]), [], "{value:?}");
    }
}

#[test]
fn every_spelling_of_a_path_leads_to_the_same_port_with_its_key_intact() {
    let named = |name: &'static str| PathElem { name: name.into(), key: Vec::new() };
    let key = PathElem { key: vec![Key { name: "oc-if:name".into(), value: PORT.into() }], ..named("") };
    let elements = ["interfaces", "interface[name=ethernet 1/2:1]", "state", "counters", "in_octets"];
    for path in [
        Path { origin: "openconfig-interfaces".into(), ..Path::of(OCTETS) },
        Path { element: elements.map(Into::into).into(), ..Path::default() },
        Path { elem: elements.map(named).into(), ..Path::default() },
        Path { elem: vec![named("/interfaces/interface"), key, named("state/counters/in-octets")], ..Path::default() },
    ] {
        assert_eq!(octets(Update::of(path.clone(), Value::UintVal(5))), Some(5), "{path:?}");
    }
    assert_eq!(json(r"interface[name=phys-[eth1/33\]\\]/mtu", "9000")[0].name, r"phys-[eth1/33]\");
}

#[test]
fn leaves_without_a_key_belong_to_the_one_port_that_is_named_among_them() {
    let leaf = |name: &str, text: &'static str| {
        Update::of(Path::of(&format!("interfaces/interface/state/counters/{name}")), Value::StringVal(text.into()))
    };
    assert_eq!(said(vec![leaf("in-octets", "5"), leaf("name", "\"1\"")])[0].name, "1");
    assert_eq!(said(vec![leaf("in-octets", "5")]), []);
    assert_eq!(said(vec![leaf("name", "1"), leaf("in-octets", "5"), leaf("name", "2"), leaf("in-octets", "6")]), []);
}

#[test]
fn a_whole_container_gives_its_ports_and_never_a_subinterfaces_counters() {
    let text = r#"{"openconfig-interfaces:interface": [{"name": "Et1",
        "state": {"oper-status": "UP", "counters": {"out-octets": "7", "in-unicast-pkts": 1}},
        "openconfig-if-ethernet:ethernet": {"state": {"port-speed": "openconfig-if-ethernet:SPEED_25GB", "aggregate-id": "Po1"}},
        "subinterfaces": {"subinterface": [{"name": "Et1.5", "state": {"counters": {"out-octets": "99"}}}]}}]}"#;
    let mut found = ledger::only(json("interfaces", text)).unwrap();
    assert_eq!((found.name.as_str(), found.lag.as_deref(), found.by_cast[0][0]), ("Et1", Some("Po1"), Some(1)));
    assert_eq!(fields(&found), [(Field::OutOctets, 7), (Field::Speed, 25_000_000_000), (Field::Up, 1)]);
    found.forget_counters();
    assert_eq!((fields(&found).len(), found.by_cast[0][0]), (2, None));
}

/// Invented messages, in the shapes that the makers' models give.
#[test]
fn each_makers_own_model_gives_counters_state_members_and_neighbours() {
    let models = [
        vec![
            (
                "interfaces/interface[name=P]",
                r#"{"state": {"oper-status": "DOWN", "high-speed": 100000, "counters": {"in-octets": 5}}, "ethernet": {"config": {"aggregate-id": "L"}}}"#,
            ),
            (
                "lldp/interfaces",
                r#"{"interface": [{"name": "P", "neighbors": {"neighbor": [{"id": 1, "name": "x", "state": {"system-name": "S", "port-id": "E"}}]}}]}"#,
            ),
        ],
        vec![
            (
                "srl_nokia-interfaces:interface[name=P]",
                r#"{"oper-state": "down", "statistics": {"in-octets": "5"}, "ethernet": {"port-speed": "100G", "srl_nokia-interfaces-lag:aggregate-id": "L"}}"#,
            ),
            (
                "srl_nokia-system:system/srl_nokia-lldp:lldp/interface[name=P]/neighbor[id=1]",
                r#"{"system-name": "S", "port-id": "E"}"#,
            ),
        ],
        vec![
            (
                "state/port[port-id=P]",
                r#"{"oper-state": "down", "statistics": {"in-octets": "5"}, "ethernet": {"oper-speed": 100000}}"#,
            ),
            (
                "state/port[port-id=P]/ethernet/lldp/dest-mac[mac-type=nearest-bridge]/remote-system[remote-time-mark=9][remote-index=1]",
                r#"{"system-name": "S", "remote-port-id": "E"}"#,
            ),
            ("state/lag[lag-name=L]/port[port-id=P]/sub-group", "1"),
        ],
        vec![
            ("COUNTERS/Ethernet*", r#"{"P": {"SAI_PORT_STAT_IF_IN_OCTETS": "5"}, "Q": {}}"#),
            ("PORT_TABLE", r#"{"P": {"oper_status": "down", "speed": "100000"}, "PortConfigDone": {"count": "32"}}"#),
            ("LAG_MEMBER_TABLE", r#"{"L:P": {"status": "enabled"}}"#),
            ("LLDP_ENTRY_TABLE", r#"{"P": {"lldp_rem_sys_name": "S", "lldp_rem_port_id": "E"}}"#),
        ],
    ];
    for messages in models {
        let update = messages.iter().map(|&(path, text)| Update::of(Path::of(path), Value::JsonVal(text.into())));
        let found = ledger::only(said(update.collect())).unwrap();
        assert_eq!((found.name.as_str(), found.lag.as_deref()), ("P", Some("L")), "{messages:?}");
        assert_eq!(
            fields(&found),
            [(Field::InOctets, 5), (Field::Speed, 100_000_000_000), (Field::Up, 0)],
            "{messages:?}"
        );
        assert_eq!(
            found.neighbours[0].1,
            Neighbour { system: Some("S".into()), port: Some("E".into()), ..Neighbour::default() }
        );
    }
}

#[test]
fn every_path_that_a_profile_asks_for_leads_to_leaves_that_are_understood() {
    for (profile, text) in
        Profile::all().iter().flat_map(|own| own.streams.values().flatten().flatten().map(move |text| (own, text)))
    {
        let dialect = crate::gnmi::ways::Dialect { encoding: gnmi_proto::Encoding::Proto, origin: "" };
        let bytes = dialect.list([(text.as_str(), None)]).subscription.remove(0).path.unwrap().encode_to_vec();
        let place = Place { node: &ROOT, keys: Default::default() }.along(&bytes);
        assert!(place.is_some_and(|place| place.node.has(|_| true)), "{}: {text}", profile.name);
    }
}

#[test]
fn a_delete_takes_away_only_the_label_that_it_names_and_an_empty_one_nothing() {
    let deleted = |prefix: &str, path: &str| {
        news(&Notification { prefix: Some(Path::of(prefix)), delete: vec![Path::of(path)], ..Notification::default() })
    };
    for (prefix, path) in [
        ("", ""),
        ("", "interfaces"),
        ("interfaces/interface[name=P]", ""),
        ("interfaces/interface[name=P]", "state/counters"),
    ] {
        assert_eq!(deleted(prefix, path), []);
    }
    assert_eq!(
        deleted("lldp/interfaces/interface[name=P]", "neighbors/neighbor[id=7]"),
        [News { departed: vec![Some("7".into())], ..News::of("P") }]
    );
    assert_eq!(
        deleted("interface[name=P]", "description"),
        [News { description: Some(String::new()), ..News::of("P") }]
    );
}

#[test]
fn a_text_that_is_not_utf_8_costs_nothing_else() {
    let text = Value::JsonVal(b"{\"description\": \"caf\xe9\", \"mtu\": 9000}"[..].into());
    let found = said(vec![Update::of(Path::of("interface[name=P]"), text)]);
    assert_eq!((found[0].description.as_deref(), fields(&found[0])), (Some("caf\u{fffd}"), vec![(Field::Mtu, 9000)]));
}

#[test]
fn a_notification_that_is_cut_or_damaged_anywhere_is_refused_or_read_to_its_end() {
    let update = vec![Update::of(Path::of(OCTETS), Value::UintVal(7)); 2];
    let whole = Notification { timestamp: 5, update, ..Notification::default() }.encode_to_vec();
    assert_eq!(super::Notification::read(&whole).unwrap().timestamp, 5);
    assert!(super::Notification::read(&whole[..whole.len() - 1]).is_none());
    let mut kept = 0;
    for (at, byte) in (0..whole.len()).flat_map(|at| [0, 0x7f, 0xff].map(|byte| (at, byte))) {
        let mut damaged = whole.clone();
        damaged[at] = byte;
        let news = super::Notification::read(&damaged).map(|read| read.news()).unwrap_or_default();
        kept += usize::from(news.iter().any(|own| own.name == PORT && own.sample.get(Field::InOctets) == Some(7)));
    }
    assert!(kept > whole.len() * 2, "damage within one update costs only that: {kept}");
}

#[test]
fn each_makers_own_model_says_whether_a_port_is_administratively_down() {
    for (path, leaf, up, down) in [
        ("interfaces/interface[name=P]/state", "admin-status", "UP", "DOWN"),
        ("srl_nokia-interfaces:interface[name=P]", "admin-state", "enable", "disable"),
        ("configure/port[port-id=P]", "admin-state", "enable", "disable"),
        ("PORT_TABLE/P", "admin_status", "up", "down"),
    ] {
        let enabled = [up, down].map(|word| json(path, &format!(r#"{{"{leaf}": "{word}"}}"#))[0].enabled);
        assert_eq!(enabled, [Some(true), Some(false)], "{path}");
    }
}
