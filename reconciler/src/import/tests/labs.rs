use super::*;

fn lab(text: &str) -> Result<String, String> {
    imported(containerlab::read, text, None)
}

#[test]
fn each_kind_has_the_port_tls_login_and_port_names_that_containerlab_gives_it() {
    let kinds = [
        ("nokia_srlinux", "e1-3-1 ethernet-1/4 mgmt0"),
        ("nokia_srsim", "1/1/c1/1 e1-x2-3-c4-5 eth1"),
        ("nokia_sros", "eth2 1/1/c3/1"),
        ("arista_ceos", "eth1 et2 eth3_1 eth0"),
        ("arista_veos", "eth1 Et1/2"),
        ("juniper_vmx", "eth1 et-0/0/1"),
        ("juniper_vjunosrouter", "eth1"),
        ("juniper_vjunosswitch", "eth1 ge-0/0/1"),
        ("juniper_vsrx", "eth3"),
        ("juniper_vqfx", "eth1"),
        ("juniper_vjunosevolved", "eth1"),
        ("juniper_cjunosevolved", "eth4 et-0/0/1 eth3"),
        ("juniper_csrx", "eth1"),
        ("juniper_crpd", "eth1"),
        ("cisco_xrd", "Gi0-0-0-0"),
        ("cisco_xrd_vrouter", "eth1 Te0/0/0/1"),
        ("cisco_c8000", "Hu0_0_0_1 FH0_0_0_2 Fi0_0_0_3"),
        ("cisco_xrv", "eth1"),
        ("vr-xrv9k", "eth1 Gi0/0/0/1"),
        ("cisco_n9kv", "eth1 Et1/2"),
        ("sonic-vm", "eth1 eth2"),
        ("dell_sonic", "eth2"),
        ("sonic-vs", "eth2"),
        ("nvidia_cumulusvx", "eth1 swp2"),
        ("cvx", "swp1"),
    ];
    let row = |(kind, ports): (&str, &str)| {
        let of_port = |port: &str| {
            let nodes = format!("{{a: {{kind: {kind}}}, h: {{kind: linux}}}}");
            let text =
                format!("{{name: t, topology: {{nodes: {nodes}, links: [endpoints: ['a:{port}', 'h:eth1']]}} }}");
            lab(&text).unwrap().parse::<toml::Table>().unwrap()
        };
        let inside = |port| of_port(port).get("link").map_or("none".into(), |links| links[0]["ends"][0].to_string());
        let renamed: Vec<String> = ports.split(' ').map(|port| format!("{port} = {}", inside(port))).collect();
        let switch = &of_port("eth9")["switch"][0];
        let keys = ["gnmi", "tls", "ca_file", "username"].map(|key| switch.get(key).and_then(toml::Value::as_str));
        format!("{kind}: {}\n    {}\n", keys.map(|key| key.unwrap_or("-")).join(" "), renamed.join(", "))
    };
    insta::assert_snapshot!(kinds.map(row).concat());
}

#[test]
fn a_node_takes_its_settings_from_its_group_its_kind_and_the_defaults() {
    let text = "name: 7
prefix: ${PREFIX:=\"\"}
settings: {certificate-authority: {cert: /pki/ca.pem}}
topology:
  defaults: {group: all}
  groups: {all: {kind: nokia_srsim, labels: {site: no}}}
  kinds: {nokia_srsim: {credentials: {username: ops, password: s3cret}, image: $UNSET}}
  nodes:
    a: {certificate: {issue: true}, mgmt-ipv4: $SPINE}
    a-card: {network-mode: 'container:a'}
    b:
    xr: {kind: cisco_xrd_vrouter, env: {XRD_NIC_TYPE: igb}}
    big: {kind: nokia_sros, components: [slot: A]}
    xe: {kind: cisco_c8000v}
  links:
    - endpoints: [a-card:1/1/c1/1, b:e1-1-c1-1]
    - endpoints: [xr:eth1, b:1/1/c2/1]
    - endpoints: [big:eth1, b:1/1/c3/1]
    - {type: dummy, endpoint: {node: b, interface: 1/1/c4/1}}";
    insta::assert_snapshot!(lab(text).unwrap());
    let with_login = imported_beside("[switch_defaults]\nusername = 'me'", containerlab::read, text).unwrap();
    assert!(!with_login.contains("username"), "{with_login}");
}

#[test]
fn ceos_has_the_ports_of_its_mapping_file() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.json"), r#"{"EthernetIntf": {"eth1": "Ethernet27/1"}}"#).unwrap();
    let text = "name: t\ntopology:
  nodes: {a: {kind: ceos, binds: ['__clabNodeName__.json:/mnt/flash/EosIntfMapping.json:ro']}, b: {kind: ceos}}
  links: [endpoints: ['a:eth1', 'b:eth1']]";
    let source = Source { path: folder.path().join("t.clab.yml"), text: text.into() };
    let result = imported_into(Inventory::default(), containerlab::read, &source).unwrap();
    assert_has(&result, &[r#"["a:Ethernet27/1", "b:Ethernet1"]"#]);
}

#[test]
fn a_topology_that_cannot_be_known_or_has_no_switch_is_refused_with_the_cause() {
    for (text, cause) in [
        ("name: t\nprefix: $P\ntopology: {nodes: {a: {kind: srl} } }", "the variable P has no value"),
        ("name: t\ntopology:\n nodes:\n  a:\n   kind: srl\n   mgmt-ipv4: ${IP}", "the node a: the variable IP"),
        ("name: t\ntopology:\n nodes:\n{{- range $n := seq 1 3 }}\n  a{{ $n }}:\n{{- end }}", "--export-rendered"),
        ("name: t-__gitBranch__\ntopology: {nodes: {a: {kind: srl} } }", "depends on git"),
        (
            "name: t\ntopology: {nodes: {a: {kind: vyos} } }",
            "nothing is written\n  a: left out with its links, since the kind vyos",
        ),
    ] {
        assert_has(&lab(text).unwrap_err(), &[cause]);
    }
}
