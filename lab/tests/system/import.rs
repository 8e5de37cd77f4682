//! `reconcile import`, against the stand-in for NetBox.

use std::fs;

use anyhow::Result;
use lab::harness::process::Ended;
use lab::harness::sandbox::Sandbox;
use lab::stand_ins::netbox::{self, TOKENS};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::{assert_refused, reconcile};

const MAIN: &str = "include = ['imported.toml']\n[switch_defaults]\ncommunity_file = 'c'\n\
                    [[site]]\nname = 'aws'\nprefixes = ['198.19.128.0/17']\n";

struct Scene {
    sandbox: Sandbox,
    url: String,
    _runtime: Runtime,
}

impl Scene {
    fn new() -> Result<Self> {
        let runtime = Runtime::new()?;
        let url = runtime.block_on(netbox::start(include_str!("../../../fixtures/import/netbox.toml")))?;
        let sandbox = Sandbox::new()?;
        fs::write(sandbox.folder.join("main.toml"), MAIN)?;
        Ok(Self { sandbox, url, _runtime: runtime })
    }

    /// `@` stands for the folder.
    fn run(&self, arguments: &str) -> Result<Ended> {
        reconcile(&self.sandbox, &arguments.replace('@', &self.sandbox.folder.to_string_lossy()))
    }

    fn import(&self, token: &str, more: &str) -> Result<Ended> {
        fs::write(self.sandbox.folder.join("token"), format!("{token}\n"))?;
        self.run(&format!("import netbox --url {} --token-file @/token --config @/main.toml {more}", self.url))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.sandbox.folder.join(name)).unwrap()
    }
}

#[test]
fn netbox_becomes_a_configuration_that_passes_the_check_with_either_token_and_can_be_imported_again() -> Result<()> {
    let mut scene = Scene::new()?;
    let first = scene.import(TOKENS[0], "-o @/imported.toml")?;
    let written = scene.read("imported.toml");
    insta::assert_snapshot!(first.err.replace(&format!("{}/", scene.sandbox.folder.display()), "") + &written);
    assert!(scene.run("check --config @/main.toml")?.out.contains("4 sites, 4 switches, 8 links"));
    assert!(scene.import(TOKENS[1], "-o @/imported.toml")?.status.success());

    assert_refused(&scene.import("wrong", "-o @/imported.toml")?, 1, &["the token was refused (Invalid v1 token)"]);
    assert_refused(&scene.import(TOKENS[1], "-o @/main.toml")?, 2, &["left alone"]);
    let nothing = scene.import(TOKENS[1], "-o @/imported.toml --role laef")?;
    assert_refused(&nothing, 2, &["nothing is written", "laef: no device has this role"]);
    scene.url = scene.url.replace("netbox", "moved");
    assert_refused(&scene.import(TOKENS[1], "-o @/imported.toml")?, 1, &["it redirects to", "/netbox/"]);
    assert_eq!(["imported.toml", "main.toml"].map(|name| scene.read(name)), [&written, MAIN]);
    Ok(())
}

#[test]
fn every_cable_at_a_switch_is_in_a_link_or_in_a_note() -> Result<()> {
    let answer: Value = serde_json::from_str(&Scene::new()?.import(TOKENS[0], "--hosts --json")?.out)?;
    let written = answer["toml"].as_str().unwrap();
    assert!(written.contains("[\"ny-sw:Ethernet1\", \"store1:eth0\"]\n"), "{written}");
    assert!(written.contains("\"firewall:in\"]\n\n") && !written.contains("FW-8"), "{written}");
    let told = format!("{written}{}", answer["notes_in_full"]);
    let inventory: Value = toml::from_str(include_str!("../../../fixtures/import/netbox.toml"))?;
    let ends = inventory["cables"].as_array().unwrap().iter().map(|cable| cable["a"].as_str().unwrap());
    let ends: Vec<&str> = ends.filter(|end| end.split(':').next().unwrap().ends_with("sw")).collect();
    assert_eq!(ends.len(), 23);
    for end in ends {
        let is_told = [end.to_owned(), end.replace(' ', "-")].iter().any(|end| told.contains(&format!("\"{end}\"")));
        assert!(is_told, "{end} is not in {told}");
    }
    Ok(())
}
