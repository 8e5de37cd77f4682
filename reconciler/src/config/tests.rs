use ledger::topology::End;
use ledger::traffic::Rate;

use super::*;

const EXAMPLE: &str = include_str!("../../../fixtures/reconcile.toml");

fn parse(text: &str) -> Result<Config, Mistakes> {
    Config::parse("etc/reconcile.toml".as_ref(), text)
}

#[test]
fn the_example_reads_as_it_says_also_from_windows() {
    for text in [EXAMPLE.to_owned(), format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"))] {
        let config = parse(&text).unwrap();
        assert_eq!((config.timing.window, &config.warnings[..]), (Duration::from_secs(10), &[][..]));
        assert_eq!(config.topology.find("chi-sw:Ethernet49").unwrap().capacity, Some(Rate(10_000_000_000)));
        assert_eq!(config.topology.find("ny-aws").unwrap().ends[1], End::Site("aws".into()));
        assert_eq!(config.topology.find("ny-sw:Ethernet1").unwrap().name, "ny-store1:eth0");
        assert_eq!(config.switches[1].target.login.as_ref().unwrap().password_file, Path::new("etc/switch.password"));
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
