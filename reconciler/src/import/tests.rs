use super::*;

type Reader = fn(&Source, &mut Inventory) -> Result<()>;

const SWITCHES: &str = include_str!("../../../fixtures/import/switches.csv");
const LINKS: &str = include_str!("../../../fixtures/import/links.csv");
const CSV: Reader = |source, inventory| Ok(sheet::read(source, inventory)?);

/// The configuration and the notes, or the mistakes.
fn imported(reader: Reader, text: &str, site: Option<&str>) -> Result<String, String> {
    let mut inventory = Inventory::beside(&[], site.map(String::from));
    reader(&Source { path: "file".into(), text: text.into() }, &mut inventory).map_err(|error| error.to_string())?;
    Ok(inventory.toml() + &inventory.notes().iter().map(|note| format!("# {note}\n")).collect::<String>())
}

#[test]
fn each_format_gives_its_switches_and_links_and_no_password() {
    let gnmic = imported(gnmic::read, include_str!("../../../fixtures/import/gnmic.yaml"), Some("oslo")).unwrap();
    let lab = imported(containerlab::read, include_str!("../../../fixtures/import/lab.clab.yml"), None).unwrap();
    assert!(!gnmic.contains("s3cret") && Config::parse(&[Source { path: "lab".into(), text: lab.clone() }]).is_ok());
    insta::assert_snapshot!(
        [imported(CSV, SWITCHES, None).unwrap(), imported(CSV, LINKS, None).unwrap(), gnmic, lab].join("-----")
    );
}

#[test]
fn a_table_as_people_save_it_gives_what_a_clean_one_does() {
    for clean in [SWITCHES, LINKS] {
        let (heading, rest) = clean.split_once('\n').unwrap();
        let apart = |with: &str| clean.replace(", ", "\0").replace(',', with).replace('\0', ", ");
        for saved in [
            apart(";").replace('\n', "\r\n"),
            format!("sep=;\r\n{}", apart(";")),
            apart("\t").replace('\n', "\r"),
            format!("Our network, December,,\n\n{}\n,,,,\n\n{rest},,\n", heading.to_uppercase()),
            format!("{clean}{clean}"),
            clean
                .replace("10G", " 10 Gbps ")
                .replace("2500M", "2.5 Gb/s")
                .replace(",ny,", ", NY ,")
                .replace("off", "FALSE")
                .replace("snmp", "SNMP"),
        ] {
            assert_eq!(imported(CSV, &saved, None), imported(CSV, clean, None), "{saved}");
        }
    }
}

#[test]
fn a_bad_row_is_named_with_its_line_and_cause() {
    let switches = "Title\r\n\r\nName;Site;gNMI;Profile\r\n\r\na;ny;198.18.0.1\r\nb;;b:1\r\nc d;ny;c:1\r\n\r\ne;ny;e:1;vyos\r\nf;ny;f:1\r\nF;ny;f:2\r\ng;ny;g:1;;x";
    let links = "a,b,capacity\na:1,b:1,10\na:Et2,b:2,10GB\na:Et3,b:3\na:Ethernet3,c:3\na:4\nny,chi";
    let refused = [switches, links, "name,colour\nx,red", "name,ip,address\n", "a,b\n"]
        .map(|text| imported(CSV, text, None).unwrap_err());
    let others = [
        (gnmic::read as Reader, "targets:\n  a:\n   password: s3cret: x"),
        (gnmic::read, "targets:\n  a:\n"),
        (containerlab::read, "[1]"),
    ];
    insta::assert_snapshot!(
        [&refused[..], &others.map(|(reader, text)| imported(reader, text, None).unwrap_err())].concat().join("\n")
    );
}
