//! What people type and paste into the search box.

use ledger::query::search::{Hit, Known, Search};
use ledger::topology::Port;

fn known() -> Vec<Known> {
    let cabled = |name: &str, port: &str| Known {
        ports: vec![Port::parse(port).unwrap()],
        only_whole: true,
        ..Known::new("link", name)
    };
    let addresses = ["198.18.0.1", "2001:db8::1"].map(|address| address.parse().unwrap()).into();
    vec![
        Known { aliases: vec!["ny->chi".into(), "WAN-0042".into()], ..Known::new("link", "ny-chi") },
        cabled("nas:eth0", "ny-sw:Ethernet10"),
        cabled("store1:eth0", "ny-sw:Ethernet1"),
        cabled("gpu1:eth0", "chi-sw:Ethernet4"),
        cabled("gpu2:eth0", "chi-sw:xe-0/0/0:1"),
        Known { addresses, macs: vec![[2, 0, 0, 0, 0xab, 1]], ..Known::new("host", "store1") },
        Known::new("host", "gpu1"),
        Known::new("switch", "ny-sw"),
        Known::new("switch", "chi-sw"),
        Known::new("team", "vision"),
        Known::new("finding", "F-12"),
        Known::new("user", "884213"),
        Known::new("job", "884213"),
        Known::new("user", "u1001"),
        Known::new("program", "job runner"),
        Known::new("pod", "research/train-7"),
    ]
}

fn names(hits: &[Hit]) -> Vec<String> {
    hits.iter().map(|hit| format!("{} {}", hit.kind, hit.name)).collect()
}

fn found(text: &str) -> Vec<String> {
    let search = Search::read(text).unwrap();
    let hits = search.as_a_whole(&known());
    names(&if hits.is_empty() { search.otherwise(&known()).hits } else { hits })
}

#[test]
fn each_way_to_write_a_name_finds_it_first() {
    let cases: [(&str, &[&str]); 12] = [
        ("link store1:eth0", &["ny-sw:Et1", "NY-SW Ethernet 1", "ny-sw.example.com:e1", "Et1", "store1:eth0"]),
        ("link gpu1:eth0", &["Ethernet4", "ethernet 4", "interface Et4"]),
        ("link gpu2:eth0", &["xe-0/0/0:1", "chi-sw:xe-0/0/0:1"]),
        ("link ny-chi", &["NY -> CHI", "ny → chi", "circuit WAN-0042", "`ny-chi`,"]),
        ("job 884213", &["Job 884213", "JobId=884213", "job #884213", "job: 884213", "(job 8842)"]),
        ("program job runner", &["job runner"]),
        ("host store1", &["store1", "store1.example.com", "198.18.0.1:22", "[2001:DB8:0::1]:443", "198.18.0."]),
        ("host store1", &["0200.0000.ab01", "02:00:00:00:AB:01", "store1:/data", "https://store1/status"]),
        ("user u1001", &["u1001's", "u1001@gpu1", "User=u1001"]),
        ("pod research/train-7", &["pod/train-7", "research/train"]),
        ("team vision", &["Vision", "team vision"]),
        ("finding F-12", &["f12", "[F-12]", "finding 12", "ny-chi NY->CHI FULL 5m: 62% u1001 rsync (new) [F-12]"]),
    ];
    for (expected, text) in cases.iter().flat_map(|(expected, all)| all.iter().map(move |text| (expected, text))) {
        assert_eq!(found(text).first().map(String::as_str), Some(*expected), "{text}");
    }
}

#[test]
fn a_port_comes_before_those_that_it_is_the_start_of_and_a_label_keeps_other_sorts_out() {
    assert_eq!(found("ny-sw:Et1"), ["link store1:eth0", "link nas:eth0"]);
    assert_eq!(found("Job 884213"), ["job 884213"]);
    assert_eq!(found("198.18.0.1"), ["host store1", "address 198.18.0.1"]);
    assert!(found("slurm-884213.out").contains(&"job 884213".to_owned()));
}

#[test]
fn what_does_not_exist_is_no_hit_and_is_not_suggested() {
    for text in ["ny-sw:Ethernet99", "ny-sw Et99", "Ethernet99", "gpu9", "F-13"] {
        assert_eq!(found(text), [""; 0], "{text}");
        let near = Search::read(text).unwrap().otherwise(&known()).near;
        assert!(near.iter().all(|hit| hit.name != text && hit.detail.as_deref() != Some(text)), "{near:?}");
    }
    assert_eq!(names(&Search::read("gpu9").unwrap().otherwise(&known()).near), ["host gpu1"]);
    assert!(Search::read(" ").is_none());
}
