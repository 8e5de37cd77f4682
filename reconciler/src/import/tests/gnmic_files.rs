use super::*;

fn targets(text: &str) -> Result<String, String> {
    imported(gnmic::read, text, Some("ny"))
}

#[test]
fn the_file_of_a_loader_is_read_with_the_configurations_settings() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("targets.yaml"), "198.18.0.11:\nleaf: {address: 'leaf:6030', insecure: true}")
        .unwrap();
    for (name, text) in [
        ("gnmic.yaml", "port: 9339\ntls-ca: ca.pem\nloader: {type: file, path: targets.yaml}"),
        ("gnmic.toml", "port = 9339\ntls-ca = 'ca.pem'\ntargets-file = 'targets.yaml'"),
    ] {
        let source = Source { path: folder.path().join(name), text: text.into() };
        let result = imported_into(Inventory::beside(&[], Some("ny".into())), gnmic::read, &source).unwrap();
        let first = format!("gnmi = \"198.18.0.11:9339\"\nca_file = \"{}/ca.pem\"", folder.path().display());
        assert_has(&result, &[&first, "gnmi = \"leaf:6030\"\ntls = \"off\""]);
    }
}

#[test]
fn targets_are_found_in_each_form_that_gnmic_takes() {
    for (text, parts) in [
        ("address: $SPINE\ninsecure: 'true'", &["198.18.0.21:57400", "tls = \"off\""][..]),
        ("address: ${ROUTER:-r1}\nusername: $WHO", &["r1:57400", "the variable WHO has no value"]),
        ("targets: a b:1", &["a:57400", "b:1"]),
        ("targets: {'lab:57401': , 'lab:57402': }", &["name = \"lab-57401\"", "name = \"lab-57402\""]),
        ("address: [a]\ntargets: {b: }", &["a:57400", "b: left out, since gnmic takes `address`"]),
        ("targets: {a: {address: 'a1,a2', token: s3cret}}", &["a1:57400", "only the first", "without its token"]),
        ("targets: {a: , s: {address: 'unix:///run/s'}}\nloader: {type: consul}", &["s: left out", "asks consul"]),
    ] {
        let result = targets(text).unwrap();
        assert_has(&result, parts);
        assert!(!result.contains("s3cret"));
    }
}

#[test]
fn a_file_that_gives_no_address_is_refused_with_the_cause() {
    for (text, cause) in [
        ("address: $ROUTER", "address: the variable ROUTER has no value"),
        ("targets: {a: {address: '${A}:1'}}", "the target a: the variable A has no value"),
        ("loader: {type: docker}", "it asks docker for them"),
        ("loader: {type: file, path: absent.yaml}", "cannot read absent.yaml"),
        ("subscriptions: {}", "nothing under `targets` or `address`"),
        ("targets:\n\ta:", "indent with spaces"),
        ("targets:\u{a0}a\nport: 1", "line 1 has a no-break space"),
        ("port: gnmi\naddress: a", "is not a port's number"),
    ] {
        assert_has(&targets(text).unwrap_err(), &[cause]);
    }
}
