//! A containerlab topology. Its nodes' ports are renamed to what each kind calls them inside.

mod kinds;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;
use terminal::BadInput;

use super::document::{beside, items, parse, scalar, truth};
use super::inventory::{Inventory, Keys, slug};
use super::reach::address;
use super::variables::{Environment, expand, settled};
use crate::config::sources::{Source, read_text};
use kinds::{GIGABIT_XR, Kind, Ports, Tls, is_numbered};

const HOSTS: [&str; 3] = ["linux", "ext-container", "generic_vm"];
const TEMPLATE: &str = "it is a template; import the file that `containerlab deploy --export-rendered FILE` writes";
const CONNECTORS: &str =
    "its ports are taken to be 1/1/N; if its card has connectors, write them as 1/1/cN/1 in the topology";

fn text(value: &Value) -> Result<Option<String>, String> {
    match scalar(value) {
        Some(text) if text.contains("{{") => Err(TEMPLATE.into()),
        text => text.map(settled).transpose(),
    }
}

/// A node's settings: its own, its group's, its kind's and the defaults.
struct Settings<'a> {
    kind: String,
    levels: [&'a Value; 4],
}

impl<'a> Settings<'a> {
    fn of(own: &'a Value, topology: &'a Value) -> Result<Self, String> {
        let defaults = &topology["defaults"];
        let group_of = |level: &Value| scalar(&level["group"]).map_or(&Value::Null, |name| &topology["groups"][name]);
        let kind = [own, group_of(own), group_of(defaults), defaults].into_iter().find_map(|level| level.get("kind"));
        let kind = kind.map(text).transpose()?.flatten().unwrap_or_default();
        let of_kind = &topology["kinds"][&kind];
        let group = [own, of_kind, defaults].into_iter().find(|level| !level["group"].is_null());
        Ok(Self { kind: kind.to_lowercase(), levels: [own, group.map_or(&Value::Null, group_of), of_kind, defaults] })
    }

    /// By its path, such as `/labels/site`.
    fn get(&self, pointer: &str) -> Result<Option<String>, String> {
        let found = self.levels.iter().find_map(|level| level.pointer(pointer).filter(|value| !value.is_null()));
        found.map_or(Ok(None), text)
    }
}

/// A node that links may end at.
struct Node {
    /// Its own name, or for a line card its router's.
    device: String,
    ports: Ports,
    /// From cEOS's `EosIntfMapping.json`.
    mapped: Value,
    is_sros: bool,
    has_cards: bool,
}

struct Lab<'a> {
    source: &'a Source,
    /// Of its containers' names.
    prefix: String,
    authority: PathBuf,
    nodes: BTreeMap<String, Node>,
}

impl Lab<'_> {
    fn tls(&self, name: &str, kind: &Kind, settings: &Settings, inventory: &mut Inventory) -> Result<Keys, String> {
        let is_issued = settings.get("/certificate/issue")?.map_or(Ok(false), |text| truth(&text))?;
        Ok(match kind.tls {
            Tls::Own => {
                inventory.note(name, "its certificate is its own; `reconcile doctor` prints a fingerprint to pin");
                vec![("tls", "verify".into())]
            }
            Tls::Off => vec![("tls", "off".into())],
            Tls::IfIssued if !is_issued => vec![("tls", "off".into())],
            Tls::Lab | Tls::IfIssued => {
                vec![("tls", "verify".into()), ("ca_file", self.authority.display().to_string())]
            }
        })
    }

    /// Kinds differ in their passwords, so each has a file. A login in `[switch_defaults]` wins.
    fn login(name: &str, kind: &Kind, settings: &Settings, inventory: &mut Inventory) -> Result<Keys, String> {
        let username = settings.get("/credentials/username")?.or(kind.username.map(String::from));
        let Some(username) = username.filter(|_| !inventory.has_default("username")) else { return Ok(Vec::new()) };
        let file = format!("{}-{}.password", settings.kind, slug(&username));
        inventory.note(name, &format!("put the password of {username} in {file}, beside the result"));
        Ok(vec![("username", username), ("password_file", file)])
    }

    fn mapped_ports(&self, name: &str, settings: &Settings) -> Result<Value, String> {
        let binds = settings.levels.iter().flat_map(|level| items(&level["binds"]));
        let mut files = binds.filter_map(|bind| bind.as_str()?.split_once(":/mnt/flash/EosIntfMapping.json"));
        let Some((file, _)) = files.next() else { return Ok(Value::Null) };
        let path = beside(self.source, &settled(file.replace("__clabNodeName__", name))?);
        let mapping: Result<Value, _> = serde_json::from_str(&read_text(&path).map_err(|why| why.0)?);
        Ok(mapping.map_err(|why| format!("{}: {why}", path.display()))?["EthernetIntf"].take())
    }

    fn add_node(&mut self, name: &str, settings: &Settings, inventory: &mut Inventory) -> Result<(), String> {
        let mut node = Node {
            device: settled(name.into())?,
            ports: Ports::Same,
            mapped: self.mapped_ports(name, settings)?,
            is_sros: settings.kind.ends_with("sros"),
            has_cards: settings.levels.iter().any(|level| level["components"].is_array()),
        };
        let Some(kind) = Kind::named(&settings.kind) else {
            match settings.kind.as_str() {
                "" => inventory.note(name, "left out with its links, since it has no kind"),
                host if HOSTS.contains(&host) => {
                    inventory.note(name, "taken for a host, so only its links to switches are written");
                    self.nodes.insert(name.into(), node);
                }
                other => {
                    inventory.note(name, &format!("left out with its links, since the kind {other} has no profile"))
                }
            }
            return Ok(());
        };
        node.ports = if settings.get("/env/XRD_NIC_TYPE")?.as_deref() == Some("igb") { GIGABIT_XR } else { kind.ports };
        if let Some(router) = settings.get("/network-mode")?.as_ref().and_then(|mode| mode.strip_prefix("container:")) {
            inventory.note(name, &format!("taken as a part of {router}, whose network it shares"));
            node.device = router.into();
        } else {
            let fixed = settings.get("/mgmt-ipv4")?.or(settings.get("/mgmt-ipv6")?);
            let host = fixed.unwrap_or_else(|| format!("{}{name}", self.prefix));
            let mut keys = vec![("gnmi", address(&host, Some(kind.port))?)];
            keys.extend(self.tls(name, kind, settings, inventory)?);
            keys.extend(Self::login(name, kind, settings, inventory)?);
            kind.to_do.inspect(|to_do| inventory.note(name, to_do));
            inventory.add_switch(name, settings.get("/labels/site")?.as_deref(), keys)?;
        }
        self.nodes.insert(name.into(), node);
        Ok(())
    }

    /// A device and its port, or why there is none.
    fn end(&self, end: &str, inventory: &mut Inventory) -> Result<(&str, String), &'static str> {
        let found = end.split_once(':').and_then(|(node, port)| Some((self.nodes.get(node.trim())?, port.trim())));
        let (node, port) = found.ok_or("it does not join a switch to another or to a host")?;
        if node.is_sros && is_numbered(port) {
            if node.has_cards {
                return Err("its port's card is not known; write the port as the router does, such as 2/1/c1/1");
            }
            inventory.note(&node.device, CONNECTORS);
        }
        let inside = node.mapped[port].as_str().map(String::from).or_else(|| node.ports.inside(port));
        Ok((&node.device, inside.ok_or("its port is for management, or is reserved")?))
    }

    fn add_link(&self, link: &Value, inventory: &mut Inventory) -> Result<(), String> {
        let written = |end: &Value| {
            let apart = text(&end["node"])?.zip(text(&end["interface"])?).map(|(node, port)| format!("{node}:{port}"));
            Ok::<_, String>(text(end)?.or(apart).unwrap_or_default())
        };
        let ends = items(&link["endpoints"]).chain(link.get("endpoint")).map(written);
        let ends: Vec<String> = ends.collect::<Result<_, _>>()?;
        let why = match &ends[..] {
            [a, b] => match (self.end(a, inventory), self.end(b, inventory)) {
                (Ok(a), Ok(b)) if inventory.switch(a.0).or(inventory.switch(b.0)).is_some() => {
                    return inventory.add_link([(a.0, Some(&a.1)), (b.0, Some(&b.1))], Vec::new());
                }
                (Err(why), _) | (_, Err(why)) => why,
                _ => "it has no switch",
            },
            [_] => "its other end is outside the lab",
            _ => return Err("it needs two endpoints, such as [\"leaf1:eth1\", \"spine1:eth1\"]".into()),
        };
        inventory.note(&ends.join(" to "), &format!("left out, since {why}"));
        Ok(())
    }
}

fn add_lab(
    document: &Value,
    source: &Source,
    environment: Environment,
    inventory: &mut Inventory,
) -> Result<(), String> {
    let name = text(&document["name"])?.ok_or("it has no name, so it is no containerlab topology")?;
    if name.contains("__git") {
        return Err("its name depends on git; write the name that `containerlab inspect` shows in its place".into());
    }
    let topology = &document["topology"];
    let nodes = topology["nodes"].as_object().filter(|nodes| !nodes.is_empty()).ok_or("it has no topology.nodes")?;
    let prefix = match text(&document["prefix"])?.as_deref().unwrap_or("clab") {
        "" => String::new(),
        "__lab-name" => format!("{name}-"),
        prefix => format!("{prefix}-{name}-"),
    };
    let base = environment("CLAB_LABDIR_BASE").filter(|base| !base.is_empty()).unwrap_or(".".into());
    let authority = text(&document["settings"]["certificate-authority"]["cert"])?;
    let authority = beside(source, &authority.unwrap_or(format!("{base}/clab-{name}/.tls/ca/ca.pem")));
    let mut lab = Lab { source, prefix, authority, nodes: BTreeMap::new() };
    inventory.default_site.get_or_insert(name);
    for (name, own) in nodes {
        let added = Settings::of(own, topology).and_then(|settings| lab.add_node(name, &settings, inventory));
        added.map_err(|cause| format!("the node {name}: {cause}"))?;
    }
    if !topology["links"].is_array() && !topology["links"].is_null() {
        return Err("topology.links is no list; start each link with a dash".into());
    }
    let mut links = items(&topology["links"]).zip(1..);
    links
        .try_for_each(|(link, number)| lab.add_link(link, inventory).map_err(|cause| format!("link {number}: {cause}")))
}

pub fn read(source: &Source, environment: Environment, inventory: &mut Inventory) -> Result<()> {
    let wrong = |cause: String| BadInput(format!("{}: {cause}", source.path.display()));
    // As containerlab does it: in the text, before that is parsed.
    let document = parse(&Source { path: source.path.clone(), text: expand(&source.text, environment) });
    let is_template = source.text.lines().any(|line| line.split('#').next().is_some_and(|code| code.contains("{{")));
    if is_template && !document.as_ref().is_ok_and(|document| scalar(&document["name"]).is_some()) {
        return Err(wrong(TEMPLATE.into()).into());
    }
    Ok(add_lab(&document?, source, environment, inventory).map_err(wrong)?)
}
