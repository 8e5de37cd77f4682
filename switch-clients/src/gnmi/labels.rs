//! Notifications to what is on each port: its description, and its LLDP neighbour.

use std::collections::BTreeMap;

use gnmi_proto::typed_value::Value;
use gnmi_proto::{Notification, PathElem};
use ledger::ports::Labels;
use ledger::text::bounded;
use serde_json::Value as Json;

use super::decode::bare;

#[derive(Default)]
struct Found(BTreeMap<String, Labels>);

impl Found {
    /// A leaf, or a whole container of them.
    fn add<'a>(&mut self, port: Option<&'a str>, path: &mut Vec<&'a str>, value: &'a Json) {
        match (value, port, &path[..]) {
            (Json::String(text), Some(port), ["interfaces", "interface", "state", "description"]) => {
                self.0.entry(bounded(port)).or_default().description = Some(bounded(text.trim()));
            }
            (Json::String(text), Some(port), ["lldp", .., "neighbor", "state", "system-name"]) => {
                self.0.entry(bounded(port)).or_default().neighbour = Some(bounded(text.trim()));
            }
            (Json::Array(entries), _, [.., list]) => {
                let is_of_ports = *list == "interface";
                entries
                    .iter()
                    .for_each(|entry| self.add(if is_of_ports { entry["name"].as_str() } else { port }, path, entry));
            }
            (Json::Object(members), ..) => {
                for (name, member) in members {
                    path.push(bare(name));
                    self.add(port, path, member);
                    path.pop();
                }
            }
            _ => {}
        }
    }
}

pub fn of(notification: &Notification) -> Vec<(String, Labels)> {
    let mut found = Found::default();
    for update in &notification.update {
        let elements: Vec<&PathElem> =
            notification.prefix.iter().chain(&update.path).flat_map(|path| &path.elem).collect();
        let port = elements
            .iter()
            .find(|element| bare(&element.name) == "interface")
            .and_then(|element| element.key.get("name"));
        let value = match update.val.as_ref().and_then(|typed| typed.value.as_ref()) {
            Some(Value::StringVal(text) | Value::AsciiVal(text)) => Json::String(text.clone()),
            Some(Value::JsonVal(bytes) | Value::JsonIetfVal(bytes)) => {
                serde_json::from_slice(bytes).unwrap_or_default()
            }
            _ => continue,
        };
        found.add(port.map(String::as_str), &mut elements.iter().map(|element| bare(&element.name)).collect(), &value);
    }
    found.0.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use gnmi_proto::{Path, TypedValue, Update};

    use super::*;

    #[test]
    fn a_whole_container_gives_each_port_its_own_neighbour() {
        let json = r#"{"openconfig-lldp:interface": [{"name": "Et7", "neighbors": {"neighbor": [
            {"id": "1", "name": "not-a-port", "state": {"system-name": "nas3.example", "port-description": "e0a"}}]}},
            {"name": "Et8", "state": {"enabled": true}}]}"#;
        let val = Some(TypedValue { value: Some(Value::JsonIetfVal(json.into())) });
        let update = vec![Update { path: Some(Path::of("lldp/interfaces")), val, duplicates: 0 }];
        let expected = Labels { neighbour: Some("nas3.example".into()), description: None };
        assert_eq!(of(&Notification { update, ..Notification::default() }), [("Et7".into(), expected)]);
    }
}
