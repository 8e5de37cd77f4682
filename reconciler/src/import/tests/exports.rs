use super::*;

const DEVICES: &str = include_str!("../../../../fixtures/import/netbox-devices.csv");
const CABLES: &str = include_str!("../../../../fixtures/import/netbox-cables.csv");
const CONNECTIONS: &str = include_str!("../../../../fixtures/import/netbox-connections.csv");

#[test]
fn netboxs_exports_give_its_switches_and_their_links_and_tell_the_rest() {
    let switches = imported(CSV, DEVICES, None).unwrap();
    let links = [CABLES, CONNECTIONS].map(|export| imported_beside(&switches, CSV, export).unwrap());
    insta::assert_snapshot!(format!("{switches}-----{}", links.join("-----")));
}

#[test]
fn without_a_configuration_only_what_joins_two_interfaces_is_a_link() {
    for text in [
        "Termination A,Termination B,Device A,Device B,Bundle\nEthernet1,Ethernet7,leaf1,spine1,Tray 4\nEthernet2,7,leaf1,panel,",
        "side_a_device,side_a_type,side_a_name,side_b_device,side_b_type,side_b_name\n\
         leaf1,dcim.interface,Ethernet1,spine1,dcim.interface,Ethernet7\nleaf1,dcim.interface,Ethernet2,panel,dcim.frontport,A7",
    ] {
        let result = imported(CSV, text, None).unwrap();
        assert!(result.starts_with("\n[[link]]\nends = [\"leaf1:Ethernet1\", \"spine1:Ethernet7\"]\n# "), "{result}");
        assert_has(&result, &["leaf1:Ethernet2: left out", "patch panel"]);
    }
}

#[test]
fn labels_and_asset_tags_are_no_part_of_a_name_and_cables_for_management_are_no_links() {
    let switches = ["a", "b", "b-old"].map(|name| format!("[[switch]]\nname = '{name}'\n")).concat();
    let connections = "Device,Interface,Connection\n\
        a (A-1),Et1,\"b > Et1 (to a, rack 4)\"\n\
        b,Et1,a (A-1) > Et1 (uplink)\n\
        a (A-1),Et2,b (old) > Et2\n\
        a (A-1),Et3,\"b > Et3 (x), b > Et4 (y)\"\n\
        a (A-1),Ma1,b > Et9";
    let cables = "Termination A,Termination B,Device A,Device B\n\
        Et1 (uplink),\"Et1 (to a, rack 4)\",a (A-1),b\nEt2,Et2,a (A-1),b (old)\nConsole,Aux,a (A-1),b";
    for text in [connections, cables] {
        let result = imported_beside(&switches, CSV, text).unwrap();
        let ends: Vec<&str> = result.lines().filter_map(|line| line.strip_prefix("ends = ")).collect();
        assert_eq!(ends, [r#"["a:Et1", "b:Et1"]"#, r#"["a:Et2", "b-old:Et2"]"#]);
        assert_has(&result, &["is for management", "a (A-1): what is in brackets"]);
    }
}

#[test]
fn a_switch_for_screens_or_power_is_no_switch() {
    assert_eq!(
        ["KVM Switch", "transfer-switch", "Access Switch"].map(|role| Roles::default().have(role)),
        [false, false, true]
    );
}

#[test]
fn an_export_that_lacks_a_column_says_which() {
    for (text, cause) in [
        (
            "Name,Status,Site,Role,Manufacturer,IP Address\na,Active,ny,Leaf,Acme,198.18.0.1/24",
            "lacks the column Platform",
        ),
        ("Name,Status,Site,Role,IP Address\na,Active,ny,Leaf,198.18.0.1/24", "a column for the port or the platform"),
        ("ID,Label,Termination A,Termination B,Status,Type\n1,,Et1,Et2,Connected,", "Device A and Device B"),
    ] {
        assert_has(&imported(CSV, text, None).unwrap_err(), &[cause]);
    }
}

#[test]
fn accents_and_spaces_are_the_same_however_they_are_encoded() {
    let with = |name: &str| imported(CSV, &DEVICES.replace("chi sw", name), None).unwrap();
    assert_eq!(with("Orle\u{301}ans\u{a0}sw"), with("Orléans sw"));
    assert_has(&with("Orléans sw"), &["name = \"Orléans-sw\""]);
}
