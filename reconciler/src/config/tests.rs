use ledger::model::traffic::Rate;
use ledger::topology::End;
use switch_clients::target::Protocol;

use super::*;

const EXAMPLE: &str = include_str!("../../../fixtures/reconcile.toml");

fn parse(text: &str) -> Result<Config, Mistakes> {
    Config::parse(&[sources::Source { path: "etc/reconcile.toml".into(), text: text.into() }])
}

fn password_file(switch: &SwitchSource) -> &Path {
    let Protocol::Gnmi(access) = &switch.target.protocol else { panic!("{switch:?}") };
    &access.login.as_ref().unwrap().password_file
}

/// Writes the files into a new folder, and loads the first.
fn load(files: &[(&str, &str)]) -> (tempfile::TempDir, Result<Config, String>) {
    let folder = tempfile::Builder::new().prefix("odd [name]").tempdir().unwrap();
    std::fs::create_dir(folder.path().join("more")).unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let inside = format!("{}/", folder.path().display());
    let config = Config::load(&folder.path().join(files[0].0)).map_err(|error| error.to_string().replace(&inside, ""));
    (folder, config)
}

const MAIN: &str = "include = ['more/*.toml', '*.toml']
[switch_defaults]\nsite = 'ny'\nusername = 'u'\npassword_file = 'p'\nca_file = 'ca'\ncommunity_file = 'c'
[[site]]\nname = 'ny'\n[[link]]\nends = ['a:Et1', 'b:1']";

#[test]
fn included_switches_take_the_defaults_that_apply_and_paths_start_where_they_are_written() {
    let a = "[[switch]]\nname = 'a'\ngnmi = 'a:1'\ntls = 'off'\n[[switch]]\nname = 'b'\nsnmp = 'b:161'";
    let (folder, config) = load(&[
        ("main.toml", MAIN),
        ("more/a.toml", a),
        ("more/c.toml", "[[switch]]\nname = 'c'\ngnmi = 'c:1'\npassword_file = 'own'"),
    ]);
    let switches = config.unwrap().switches;
    assert_eq!([0, 2].map(|n| password_file(&switches[n])), ["p", "more/own"].map(|name| folder.path().join(name)));
    assert_eq!(
        switches[1].target.protocol,
        Protocol::Snmp(switch_clients::snmp::Access::Community(folder.path().join("c")))
    );
}

#[test]
fn a_mistake_in_an_included_file_is_named_by_that_file_and_its_line() {
    let a = "window = '1s'\n[[switch]]\nname = 'a'\nsnmp = 'a:1'\ntls = 'off'\n[[link]]\nends = ['a:Ethernet1', 'x:y']\n[[link]]\nends = ['a:Et1.5', 'x:z']";
    let mistakes = load(&[("main.toml", &MAIN.replace("b:1", "h:1")), ("more/a.toml", a)]).1.err().unwrap();
    let expected = [
        "more/a.toml:1: unknown key \"window\" in an included file",
        "more/a.toml:5: it is read by SNMP, so tls would not be used",
        "more/a.toml:7: the port a:Ethernet1 is already on line 11 of main.toml",
        "more/a.toml:8: ends: a:Et1.5 is a part of a port",
    ];
    assert!(
        mistakes.lines().count() == 4 && mistakes.lines().zip(expected).all(|(line, start)| line.starts_with(start)),
        "{mistakes}"
    );
    assert!(
        load(&[("main.toml", "\ninclude = ['gone.toml']")])
            .1
            .err()
            .unwrap()
            .starts_with("main.toml:2: include: cannot read gone.toml")
    );
}

#[test]
fn the_example_reads_as_it_says_also_from_windows() {
    for text in [EXAMPLE.to_owned(), format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"))] {
        let config = parse(&text).unwrap();
        let [only] = &config.warnings[..] else { panic!("{:?}", config.warnings) };
        assert!(only.to_string().contains("routing_key_file: cannot read etc/pagerduty.key"), "{only}");
        assert_eq!(config.timing.window, Duration::from_secs(10));
        assert_eq!(config.topology.find("chi-sw:Ethernet49").unwrap().capacity, Some(Rate(10_000_000_000)));
        assert_eq!(config.topology.find("ny-aws").unwrap().ends[1], End::Site("aws".into()));
        assert_eq!(config.topology.find("ny-sw:Ethernet1").unwrap().name, "ny-store1:eth0");
        assert_eq!(password_file(&config.switches[1]), Path::new("etc/switch.password"));
    }
}

#[test]
fn every_mistake_is_named_with_its_line_and_cause() {
    let mistakes = parse(include_str!("../../../fixtures/mistakes.toml")).err().unwrap().to_string();
    assert!(!mistakes.contains("s3cret"));
    insta::assert_snapshot!(mistakes);
}

#[test]
fn broken_toml_is_refused_at_its_line() {
    assert_eq!(parse("window = \"10s\"\n\n[[site]\n").err().unwrap().0[0].line, 3);
}

#[test]
fn a_second_path_and_a_host_named_like_a_switch_are_warned_of() {
    let extra = "[[link]]\nends = [\"chi-sw:7\", \"aws\"]\n[[link]]\nends = [\"ny-sw:8\", \"chi-ws:8\"]\n";
    let warnings = Mistakes(parse(&format!("{EXAMPLE}{extra}")).unwrap().warnings).to_string();
    assert!(
        warnings.contains("the books of ny-chi will be unknown")
            && warnings.contains("did you mean the switch chi-sw?")
    );
}

#[test]
fn a_second_outside_network_goes_behind_the_first_and_one_that_costs_a_verdict_is_warned_of() {
    let with = |more: &str| parse(&format!("{EXAMPLE}[[site]]\nname = 'net'\nprefixes = ['0.0.0.0/0']\n{more}"));
    let before = parse(EXAMPLE).unwrap().topology;
    let behind = with("behind = 'aws'").unwrap().topology;
    assert!(behind.behind["net"] == "aws" && behind.unjudged().is_empty());
    let port = before.find("ny-aws").unwrap().ends[0].to_string();
    for (more, cause) in [
        (format!("[[link]]\nends = ['{port}', 'net']"), "give the site net `behind"),
        ("behind = 'asw'".into(), "did you mean aws"),
        ("behind = 'net'".into(), "behind itself"),
        ("behind = 'aws'\n[[link]]\nends = ['ny-sw:9', 'net']".into(), "net has links of its own"),
        ("behind = 'aws'\n[[site]]\nname = 'far'\nbehind = 'net'".into(), "net is itself behind aws"),
    ] {
        let said = with(&more).err().unwrap().to_string();
        assert!(said.contains(cause), "{said}");
    }
    let at_both = with("[[link]]\nends = ['ny-sw:9', 'net']\n[[link]]\nends = ['chi-sw:9', 'net']").unwrap();
    let lost = at_both.topology.newly_unjudged(&before);
    assert!(lost.iter().all(|one| one.is_partial), "ny and chi do not talk through the Internet");
    assert!(lost[0].words().contains("ny-chi will be unknown while"), "{}", lost[0].words());
    assert!(Mistakes(at_both.warnings).to_string().contains(&lost[0].words()));
}

#[test]
fn a_share_or_a_teams_address_that_would_silently_do_nothing_is_named() {
    let with = |more: &str| parse(&format!("[[team]]\nname = 'vision'\nusers = ['u1001']\n{more}"));
    for (more, cause) in [
        ("[[policy]]\nteam = 'visoin'\nuser_share = '50%'", "did you mean vision"),
        ("[[policy]]\njob_share = '0%'", "any traffic would be a finding"),
        ("mail = ['vision@example.com']", "add an [smtp]"),
    ] {
        let said = with(more).err().unwrap().to_string();
        assert!(said.contains(cause), "{said}");
    }
    let warnings = with("webhook_url_file = 'no-such-file'").unwrap().warnings;
    assert!(Mistakes(warnings).to_string().contains("webhook_url_file"));
}
