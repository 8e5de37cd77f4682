//! Notifications to port samples. A counter never passes through a float.

use std::collections::BTreeMap;

use gnmi_proto::typed_value::Value;
use gnmi_proto::{Notification, PathElem};
use ledger::ports::{Field, PortSample};
use ledger::text::bounded;
use ledger::time::Time;
use serde_json::Value as Json;

/// Without a YANG module's prefix, as in `openconfig-interfaces:state`.
pub(super) fn bare(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
}

enum Scalar<'a> {
    Number(u64),
    Text(&'a str),
}

impl Scalar<'_> {
    fn number(&self) -> Option<u64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) => text.trim().trim_matches('"').parse().ok(),
        }
    }

    fn word(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(bare(text.trim_matches('"'))) } else { None }
    }
}

/// `SPEED_100GB` or `SPEED_2500MB`, in bits a second.
fn speed(word: &str) -> Option<u64> {
    let size = word.strip_prefix("SPEED_")?;
    let (digits, unit) =
        size.strip_suffix("GB").map(|n| (n, 1_000_000_000)).or(size.strip_suffix("MB").map(|n| (n, 1_000_000)))?;
    digits.parse::<u64>().ok()?.checked_mul(unit)
}

#[derive(Default)]
struct Port {
    sample: PortSample,
    /// Unicast, multicast and broadcast packets, in and out, for targets that give no total.
    by_cast: [[Option<u64>; 3]; 2],
}

impl Port {
    /// `path` is what follows `interface[name=...]`.
    fn leaf(&mut self, path: &[&str], value: &Scalar) {
        let (field, value) = match *path {
            ["state", "counters", name] => {
                let Some((direction, counter)) = name.split_once('-') else { return };
                let Some(side) = ["in", "out"].iter().position(|known| *known == direction) else { return };
                let fields = match counter {
                    "octets" => [Field::InOctets, Field::OutOctets],
                    "pkts" => [Field::InPackets, Field::OutPackets],
                    "discards" => [Field::InDiscards, Field::OutDiscards],
                    "errors" => [Field::InErrors, Field::OutErrors],
                    _ => {
                        let casts = ["unicast-pkts", "multicast-pkts", "broadcast-pkts"];
                        if let Some(cast) = casts.iter().position(|known| *known == counter) {
                            self.by_cast[side][cast] = value.number();
                        }
                        return;
                    }
                };
                (fields[side], value.number())
            }
            ["state", "mtu"] => (Field::Mtu, value.number().filter(|&mtu| mtu > 0)),
            ["state", "oper-status"] => {
                (Field::Up, value.word().filter(|&word| word != "UNKNOWN").map(|word| (word == "UP").into()))
            }
            ["ethernet", "state", "negotiated-port-speed"] => (Field::Speed, value.word().and_then(speed)),
            ["ethernet", "state", "port-speed"] => {
                (Field::Speed, self.sample.get(Field::Speed).or(value.word().and_then(speed)))
            }
            _ => return,
        };
        if let Some(value) = value {
            self.sample.set(field, value);
        }
    }

    fn finish(mut self, at: Time) -> Option<PortSample> {
        for (field, casts) in [Field::InPackets, Field::OutPackets].into_iter().zip(self.by_cast) {
            if let (None, [Some(unicast), Some(multicast), Some(broadcast)]) = (self.sample.get(field), casts) {
                self.sample.set(field, ledger::traffic::total([unicast, multicast, broadcast]));
            }
        }
        self.sample.at = at;
        (self.sample.fields().count() > 0).then_some(self.sample)
    }
}

#[derive(Default)]
struct Ports(BTreeMap<String, Port>);

impl Ports {
    fn leaf(&mut self, port: Option<&str>, path: &[&str], value: &Scalar) {
        if let (Some(port), ["interfaces", "interface", rest @ ..]) = (port, path) {
            self.0.entry(bounded(port)).or_default().leaf(rest, value);
        }
    }

    /// A leaf, or a whole container of them.
    fn json<'a>(&mut self, port: Option<&'a str>, path: &mut Vec<&'a str>, value: &'a Json) {
        match value {
            Json::String(text) => self.leaf(port, path, &Scalar::Text(text)),
            Json::Number(number) => number.as_u64().into_iter().for_each(|n| self.leaf(port, path, &Scalar::Number(n))),
            Json::Array(entries) if path[..] == ["interfaces", "interface"] => {
                entries.iter().for_each(|entry| self.json(entry["name"].as_str(), path, entry));
            }
            Json::Object(members) => {
                for (name, member) in members {
                    path.push(bare(name));
                    self.json(port, path, member);
                    path.pop();
                }
            }
            _ => {}
        }
    }
}

/// What `notification` says of each port, as of `at`. Anything else in it is passed over.
pub fn samples(notification: &Notification, at: Time) -> impl Iterator<Item = (String, PortSample)> + use<> {
    let mut ports = Ports::default();
    for update in &notification.update {
        let elements: Vec<&PathElem> =
            notification.prefix.iter().chain(&update.path).flat_map(|path| &path.elem).collect();
        let port = elements.get(1).and_then(|element| element.key.get("name")).map(String::as_str);
        let path: Vec<&str> = elements.iter().map(|element| bare(&element.name)).collect();
        match update.val.as_ref().and_then(|typed| typed.value.as_ref()) {
            Some(Value::UintVal(number)) => ports.leaf(port, &path, &Scalar::Number(*number)),
            Some(Value::IntVal(number @ 0..)) => ports.leaf(port, &path, &Scalar::Number(number.cast_unsigned())),
            Some(Value::StringVal(text) | Value::AsciiVal(text)) => ports.leaf(port, &path, &Scalar::Text(text)),
            Some(Value::JsonVal(bytes) | Value::JsonIetfVal(bytes)) => {
                if let Ok(json) = serde_json::from_slice(bytes) {
                    ports.json(port, &mut path.clone(), &json);
                }
            }
            _ => {}
        }
    }
    ports.0.into_iter().filter_map(move |(name, port)| Some((name, port.finish(at)?)))
}

/// The same without counters, which some switches send on any stream, asked or not.
pub fn states(notification: &Notification, at: Time) -> impl Iterator<Item = (String, PortSample)> + use<> {
    samples(notification, at).filter_map(move |(name, sample)| {
        let mut fields = sample.fields().filter(|(field, _)| !field.is_counter()).peekable();
        fields.peek()?;
        Some((name, fields.fold(PortSample::new(at), |state, (field, value)| state.with(field, value))))
    })
}

#[cfg(test)]
mod tests {
    use gnmi_proto::{Path, TypedValue, Update};

    use super::*;

    const PORT: &str = "ethernet 1/2:1";

    fn decoded(path: &str, value: Value) -> Vec<(String, Vec<(Field, u64)>)> {
        let mut path = Path::of(path);
        path.elem.get_mut(1).map(|element| element.key.insert("name".into(), PORT.into()));
        let update = Update { path: Some(path), val: Some(TypedValue { value: Some(value) }), duplicates: 0 };
        let notification = Notification { update: vec![Update::default(), update], ..Notification::default() };
        samples(&notification, Time::default()).map(|(name, sample)| (name, sample.fields().collect())).collect()
    }

    #[test]
    fn a_counter_too_large_for_a_float_is_exact_in_every_type() {
        const BIG: u64 = 9_007_199_254_740_993;
        for value in [
            Value::UintVal(BIG),
            Value::IntVal(BIG.cast_signed()),
            Value::StringVal(BIG.to_string()),
            Value::JsonVal(BIG.to_string().into()),
            Value::JsonIetfVal(format!("\"{BIG}\"").into()),
        ] {
            let found = decoded("oc-if:interfaces/interface/state/counters/in-octets", value);
            assert_eq!(found, [(PORT.into(), vec![(Field::InOctets, BIG)])]);
        }
    }

    #[test]
    fn a_whole_container_gives_its_ports_and_never_a_subinterfaces_counters() {
        let json = r#"{"openconfig-interfaces:interface": [{"name": "Et1",
            "state": {"oper-status": "UP", "counters": {"out-octets": "7", "in-unicast-pkts": 1, "in-multicast-pkts": 2,
                "in-broadcast-pkts": 3, "out-unicast-pkts": 9}},
            "openconfig-if-ethernet:ethernet": {"state": {"port-speed": "openconfig-if-ethernet:SPEED_25GB"}},
            "subinterfaces": {"subinterface": [{"name": "Et1.5", "state": {"counters": {"out-octets": "99"}}}]}}]}"#;
        let expected =
            vec![(Field::OutOctets, 7), (Field::InPackets, 6), (Field::Speed, 25_000_000_000), (Field::Up, 1)];
        assert_eq!(decoded("interfaces", Value::JsonIetfVal(json.into())), [("Et1".into(), expected)]);
    }

    #[test]
    fn counters_that_come_unasked_with_the_state_are_not_taken_twice() {
        let json = r#"{"interface": [{"name": "Et1", "state": {"mtu": 9000, "counters": {"in-octets": 5}}},
            {"name": "Et2", "state": {"counters": {"in-octets": 5}}}]}"#;
        let val = Some(TypedValue { value: Some(Value::JsonVal(json.into())) });
        let update = vec![Update { path: Some(Path::of("interfaces")), val, duplicates: 0 }];
        let found: Vec<_> = states(&Notification { update, ..Notification::default() }, Time::default()).collect();
        assert_eq!(found, [("Et1".into(), PortSample::default().with(Field::Mtu, 9000))]);
    }

    #[test]
    fn a_value_that_is_no_count_is_missing_and_not_zero() {
        for value in
            [Value::IntVal(-1), Value::DoubleVal(1e3), Value::StringVal("n/a".into()), Value::JsonVal(b"{".into())]
        {
            assert_eq!(decoded("interfaces/interface/state/counters/in-octets", value), []);
        }
    }
}
