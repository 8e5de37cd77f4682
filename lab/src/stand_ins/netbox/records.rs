//! An inventory as NetBox's serializers give it, and its cables' paths as NetBox traces them.

use serde_json::{Value, json};

pub struct Records {
    inventory: Value,
    /// Each as `DEVICE:PORT`. Its id is its place, from 1.
    interfaces: Vec<String>,
}

/// The ends of one cable, from the near side. Where a circuit ends at a site or a network, there is no cable.
struct Segment {
    near: Vec<Value>,
    cable: Value,
    far: Vec<Value>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn split(end: &str) -> (&str, &str) {
    end.split_once(':').unwrap_or((end, ""))
}

fn status(record: &Value, usual: &str) -> Value {
    json!({"value": record["status"].as_str().unwrap_or(usual)})
}

/// As a record is given inside another.
fn brief(list: &str, id: usize, mut fields: Value) -> Value {
    fields["id"] = id.into();
    fields["url"] = format!("http://127.0.0.1:1/api/{list}/{id}/").into();
    fields
}

/// `dcim.frontport`, of a record in `dcim/front-ports`.
fn kind(record: &Value) -> Value {
    let parts: Vec<&str> = text(&record["url"]).rsplit('/').collect();
    parts.get(3).map(|app| format!("{app}.{}", parts[2].replace('-', "").trim_end_matches('s'))).into()
}

impl Records {
    pub fn new(inventory: Value) -> Self {
        let mut records = Self { inventory, interfaces: Vec::new() };
        let cabled = records.all("cables").flat_map(|(_, cable)| ["a", "b"].map(|side| text(&cable[side])));
        let mut ends: Vec<String> = cabled.flat_map(|ends| ends.split(',')).map(String::from).collect();
        for (_, device) in records.all("devices") {
            let ports = device["ports"].as_array().into_iter().flatten();
            ends.extend(ports.map(|port| format!("{}:{}", text(&device["name"]), text(port))));
        }
        ends.retain(|end| records.device(split(end).0).is_some_and(|(_, device)| device["positions"].is_null()));
        records.interfaces = ends;
        records
    }

    fn all(&self, list: &str) -> impl Iterator<Item = (usize, &Value)> {
        (1..).zip(self.inventory[list].as_array().into_iter().flatten())
    }

    fn device(&self, key: &str) -> Option<(usize, &Value)> {
        self.all("devices").find(|(_, device)| device.get("key").unwrap_or(&device["name"]) == key)
    }

    fn circuit(&self, cid: &str) -> Option<(usize, &Value)> {
        self.all("circuits").find(|(_, circuit)| circuit["cid"] == cid)
    }

    /// A region, a site group, a site or a location.
    fn place(&self, list: &str, slug: &Value) -> Value {
        let found = self.all(list).find(|(_, place)| place["slug"] == *slug);
        found.map(|(id, _)| brief(&format!("dcim/{}", list.replace('_', "-")), id, json!({"slug": slug}))).into()
    }

    fn brief_device(&self, key: &str) -> Value {
        self.device(key).map(|(id, device)| brief("dcim/devices", id, json!({"name": device["name"]}))).into()
    }

    fn end(&self, end: &str) -> Value {
        let (owner, port) = split(end);
        if let Some((id, _)) = self.circuit(owner) {
            let fields = json!({"term_side": port, "circuit": brief("circuits/circuits", id, json!({"cid": owner}))});
            return brief("circuits/circuit-terminations", 2 * id + usize::from(port == "Z"), fields);
        }
        let fields = json!({"name": port, "device": self.brief_device(owner)});
        let device = self.device(owner).map_or(0, |(id, _)| id);
        match (self.interfaces.iter().position(|known| known == end), port.parse::<usize>()) {
            (Some(place), _) => brief("dcim/interfaces", place + 1, fields),
            (None, Ok(position)) => brief("dcim/front-ports", 100 * device + position, fields),
            (None, Err(_)) => brief("dcim/rear-ports", device, fields),
        }
    }

    /// What a circuit's side is at.
    fn termination(&self, side: &Value) -> Value {
        match side["network"].as_str() {
            Some(name) => brief("circuits/provider-networks", 1, json!({ "name": name })),
            None => self.place("sites", &side["site"]),
        }
    }

    /// The cable at an end, and the ends at its other side.
    fn cable(&self, end: &str) -> Option<(Value, Vec<&str>)> {
        self.all("cables").find_map(|(id, cable)| {
            let [a, b] = ["a", "b"].map(|side| text(&cable[side]).split(',').collect::<Vec<_>>());
            let far = if a.contains(&end) { b } else { b.contains(&end).then_some(a)? };
            Some((brief("dcim/cables", id, json!({"status": status(cable, "connected")["value"]})), far))
        })
    }

    /// Through panels and circuits. A rear port's position is kept on a stack, to choose the front port at the far end.
    fn path(&self, interface: &str) -> Vec<Segment> {
        let mut segments = Vec::new();
        let mut positions = Vec::new();
        let mut at = interface.to_owned();
        loop {
            let near = vec![self.end(&at)];
            let Some((cable, far)) = self.cable(&at) else {
                let (owner, side) = split(&at);
                let last = self.circuit(owner).map(|(_, circuit)| self.termination(&circuit[side.to_lowercase()]));
                let far = last.into_iter().collect();
                segments.extend((!segments.is_empty()).then_some(Segment { near, cable: json!([]), far }));
                return segments;
            };
            segments.push(Segment { near, cable, far: far.iter().map(|end| self.end(end)).collect() });
            let (owner, port) = split(far[0]);
            let next = match (self.device(owner).map(|(_, device)| device["positions"].as_u64()), port) {
                (None, "A") => "Z",
                (None, _) => "A",
                (Some(None), _) => return segments,
                (Some(Some(1)), "rear") => "1",
                (Some(Some(_)), "rear") => match positions.pop() {
                    Some(position) => position,
                    None => return segments,
                },
                (Some(Some(count)), front) => {
                    positions.extend((count > 1).then_some(front));
                    "rear"
                }
            };
            at = format!("{owner}:{next}");
        }
    }

    /// Unlike a path, a trace goes on through a bridge.
    pub fn trace(&self, id: usize) -> Option<Vec<Value>> {
        let mut segments = self.path(self.interfaces.get(id.checked_sub(1)?)?);
        let bridged = segments.last().and_then(|last| {
            let end = last.far.first()?;
            let owner = text(&end["device"]["name"]);
            let bridge = &self.device(owner)?.1["bridge"];
            (bridge[0] == *end.get("name")?).then(|| format!("{owner}:{}", text(&bridge[1])))
        });
        segments.extend(bridged.iter().flat_map(|next| self.path(next)));
        Some(segments.into_iter().map(|segment| json!([segment.near, segment.cable, segment.far])).collect())
    }

    fn interface(&self, end: &str) -> Value {
        let path = self.path(end);
        let peers = path.first().map_or(&[][..], |first| &first.far);
        let is_endpoint = |end: &Value| ["dcim.interface", "circuits.providernetwork"].contains(&text(&kind(end)));
        let ends = path.last().map(|last| &last.far).filter(|ends| ends.first().is_some_and(is_endpoint));
        let is_active = path.iter().all(|segment| segment.cable.get("status").is_none_or(|own| own == "connected"));
        let mut record = self.end(end);
        record["type"] = json!({"value": "100gbase-x-qsfp28"});
        record["speed"] = Value::Null;
        record["mgmt_only"] = split(end).1.starts_with("Management").into();
        record["cable"] = path.first().map(|first| json!({"id": first.cable["id"]})).into();
        record["link_peers"] = peers.into();
        record["link_peers_type"] = peers.first().map(kind).into();
        record["connected_endpoints"] = ends.cloned().into();
        record["connected_endpoints_type"] = ends.map(|ends| kind(&ends[0])).into();
        record["connected_endpoints_reachable"] = (ends.is_some() && is_active).into();
        record
    }

    fn full_device(&self, device: &Value) -> Value {
        let chassis = self.device(text(&device["master"])).map(|(id, master)| {
            json!({"id": id, "name": master["name"], "master": self.brief_device(text(&device["master"]))})
        });
        json!({
            "name": device["name"],
            "status": status(device, "active"),
            "site": self.place("sites", &device["site"]),
            "role": {"slug": device["role"]},
            "platform": device.get("platform").map(|slug| json!({ "slug": slug })),
            "primary_ip": device.get("ip").map(|address| json!({ "address": address })),
            "oob_ip": null,
            "virtual_chassis": chassis,
        })
    }

    fn full_circuit(&self, circuit: &Value) -> Value {
        let side = |side: &Value| {
            let termination = self.termination(side);
            json!({
                "termination_type": kind(&termination),
                "termination": termination,
                "port_speed": side["port_speed"],
                "upstream_speed": side["upstream_speed"],
            })
        };
        json!({
            "cid": circuit["cid"],
            "status": status(circuit, "active"),
            "commit_rate": circuit["commit_rate"],
            "termination_a": side(&circuit["a"]),
            "termination_z": side(&circuit["z"]),
        })
    }

    fn prefix(&self, prefix: &Value) -> Value {
        let lists = [("site", "sites"), ("location", "locations"), ("region", "regions"), ("sitegroup", "site_groups")];
        let scope: Value = lists.iter().find_map(|(key, list)| Some(self.place(list, prefix.get(key)?))).into();
        json!({"prefix": prefix["prefix"], "status": status(prefix, "active"), "scope_type": kind(&scope), "scope": scope})
    }

    /// Such as `dcim/devices`.
    pub fn list(&self, path: &str) -> Option<Vec<Value>> {
        let own = path.split_once('/')?.1.replace('-', "_");
        let fields = |record: &Value| match path {
            "dcim/devices" => Some(self.full_device(record)),
            "circuits/circuits" => Some(self.full_circuit(record)),
            "ipam/prefixes" => Some(self.prefix(record)),
            "dcim/sites" => Some(json!({
                "slug": record["slug"],
                "region": self.place("regions", &record["region"]),
                "group": self.place("site_groups", &record["group"]),
            })),
            "dcim/locations" => Some(json!({"slug": record["slug"], "site": self.place("sites", &record["site"])})),
            "dcim/regions" | "dcim/site-groups" => {
                Some(json!({"slug": record["slug"], "parent": self.place(&own, &record["parent"])}))
            }
            _ => None,
        };
        match path {
            "dcim/interfaces" => Some(self.interfaces.iter().map(|end| self.interface(end)).collect()),
            _ => self.all(&own).map(|(id, record)| Some(brief(path, id, fields(record)?))).collect(),
        }
    }
}
