//! `reconcile import`, against a stand-in for NetBox that speaks its documented API.

use std::collections::HashMap;
use std::fs;

use anyhow::Result;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router, routing};
use lab::harness::sandbox::Sandbox;
use serde_json::{Value, json};

use crate::{assert_refused, reconcile};

fn records(what: &str) -> Vec<Value> {
    let device = |id: u32, name: &str, site: &str, role: &str, platform: &str| {
        let address = (id != 5).then(|| json!({"address": format!("198.18.0.{id}/24")}));
        json!({"id": id, "name": name, "site": {"slug": site}, "role": {"slug": role}, "platform": {"slug": platform}, "primary_ip": address})
    };
    let end = |text: &str| {
        text.split_once(':').map(|(device, name)| json!({"device": {"name": device}, "name": name})).unwrap()
    };
    let cabled = |near: &str, far: &str, peer: Value| {
        let mut own = end(near);
        (own["connected_endpoints"], own["connected_endpoints_type"], own["link_peers"]) =
            (json!([end(far)]), json!("dcim.interface"), json!([peer]));
        own
    };
    let circuit = || json!({"circuit": {"id": 7, "cid": "WAVE \"17\""}});
    match what {
        "devices" => vec![
            device(1, "ny-sw", "ny", "leaf-switch", "arista-eos-4-30"),
            device(2, "store1", "ny", "storage", "debian"),
            device(3, "chi sw", "chi", "core", "procurve"),
            device(5, "spare", "chi", "switch", "junos"),
        ],
        "prefixes" => vec![
            json!({"prefix": "198.18.1.0/24", "scope_type": "dcim.site", "scope": {"slug": "ny"}}),
            json!({"prefix": "198.18.0.0/16", "scope_type": "dcim.region", "scope": {"slug": "ny"}}),
            json!({"prefix": "2001:db8:2::/48", "site": {"slug": "chi"}}),
        ],
        "circuits" => vec![json!({"id": 7, "commit_rate": 2_500_000})],
        _ => vec![
            cabled("ny-sw:Ethernet49", "chi sw:49", circuit()),
            cabled("ny-sw:Ethernet1", "store1:eth0", json!({})),
            cabled("chi sw:49", "ny-sw:Ethernet49", circuit()),
        ],
    }
}

/// Two records a page. Its `next` has another host, as it does behind a proxy.
async fn list(
    Path((_, what)): Path<(String, String)>,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> (StatusCode, Json<Value>) {
    if !["Bearer nbt_key.secret", "Token 0123abcd"].iter().any(|known| headers["authorization"] == known) {
        return (StatusCode::FORBIDDEN, Json(json!({"detail": "Invalid token"})));
    }
    let (all, start) = (records(&what), query.get("offset").map_or(0, |offset| offset.parse().unwrap()));
    let next =
        (start + 2 < all.len()).then(|| format!("http://127.0.0.1:1/api/x/{what}/?limit=2&offset={}", start + 2));
    (StatusCode::OK, Json(json!({"count": null, "next": next, "results": all[start..all.len().min(start + 2)]})))
}

#[test]
fn netbox_becomes_a_configuration_that_passes_the_check_with_either_token_and_can_be_imported_again() -> Result<()> {
    let (sandbox, runtime) = (Sandbox::new()?, tokio::runtime::Runtime::new()?);
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let (url, folder) = (format!("http://{}/netbox/", listener.local_addr()?), sandbox.folder.display());
    runtime.spawn(async {
        axum::serve(listener, Router::new().route("/netbox/api/{app}/{what}/", routing::get(list))).await
    });
    let main = "include = ['netbox.toml']\n[switch_defaults]\ncommunity_file = 'c'\n";
    fs::write(sandbox.folder.join("main.toml"), main)?;
    let import = |token: &str, output: &str| {
        fs::write(sandbox.folder.join("token"), token)?;
        reconcile(
            &sandbox,
            &format!(
                "import netbox --url {url} --token-file {folder}/token --config {folder}/main.toml --output {folder}/{output}"
            ),
        )
    };
    let first = import("nbt_key.secret\n", "netbox.toml")?;
    let written = fs::read_to_string(sandbox.folder.join("netbox.toml"))?;
    insta::assert_snapshot!(format!("{}{written}", first.err));
    assert!(
        reconcile(&sandbox, &format!("check --config {folder}/main.toml"))?.out.contains("2 sites, 2 switches, 1 link")
    );
    assert!(import("0123abcd", "netbox.toml")?.status.success());
    assert_refused(&import("wrong", "netbox.toml")?, 1, &["the token was refused (Invalid token)"]);
    assert_refused(&import("0123abcd", "main.toml")?, 2, &["left alone"]);
    assert_eq!(
        ["netbox.toml", "main.toml"].map(|name| fs::read_to_string(sandbox.folder.join(name)).unwrap()),
        [&written, main]
    );
    Ok(())
}
