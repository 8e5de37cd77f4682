mod exports;
mod gnmic_files;
mod labs;

use super::variables::Environment;
use super::*;

type Reader = fn(&Source, Environment, &mut Inventory) -> Result<()>;

const SWITCHES: &str = include_str!("../../../../fixtures/import/switches.csv");
const LINKS: &str = include_str!("../../../../fixtures/import/links.csv");
const CSV: Reader = |source, _, inventory| Ok(sheet::read(source, &Roles::default(), inventory)?);

/// The configuration and the notes, or the mistakes.
fn imported_into(mut inventory: Inventory, reader: Reader, source: &Source) -> Result<String, String> {
    let environment = |name: &str| (name == "SPINE").then(|| "198.18.0.21".into());
    reader(source, &environment, &mut inventory).map_err(|error| error.to_string())?;
    refuse_nothing(&inventory).map_err(|error| error.0)?;
    Ok(inventory.toml() + &inventory.notes.lines().iter().map(|note| format!("# {note}\n")).collect::<String>())
}

fn source(text: &str) -> Source {
    Source { path: "/lab/file".into(), text: text.into() }
}

fn imported(reader: Reader, text: &str, site: Option<&str>) -> Result<String, String> {
    let result = imported_into(Inventory::beside(&[], site.map(String::from)), reader, &source(text));
    result.map_err(|mistakes| mistakes.replace("/lab/", ""))
}

fn imported_beside(configuration: &str, reader: Reader, text: &str) -> Result<String, String> {
    imported_into(Inventory::beside(&[source(configuration)], None), reader, &source(text))
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in:\n{text}");
}

#[test]
fn each_format_gives_its_switches_and_links_and_no_password() {
    let gnmic = imported(gnmic::read, include_str!("../../../../fixtures/import/gnmic.yaml"), Some("oslo")).unwrap();
    let lab = imported(containerlab::read, include_str!("../../../../fixtures/import/lab.clab.yml"), None).unwrap();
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

#[test]
fn a_capacity_needs_a_unit_in_its_cell_or_its_heading() {
    let with = |heading: &str, cell: &str| imported(CSV, &format!("a;b;{heading}\nx:1;y:1;{cell}"), None);
    for (heading, cell) in [
        ("capacity", "10GE"),
        ("speed", "10 GbE"),
        ("capacity", "10000000000"),
        ("Speed (Mbps)", "10000"),
        ("Speed in Mb/s", "10000.0"),
        ("capacity_gbps", "10"),
        ("LINK SPEED （GBPS）", "10"),
        ("Commit rate (Kbps)", "10000000"),
        ("Bandwidth [Mbit/s]", "10G"),
    ] {
        assert_has(&with(heading, cell).unwrap(), &["capacity = \"10G\""]);
    }
    for (heading, cell, cause) in [
        ("capacity", "10000", "has no unit"),
        ("capacity", "10000000", "has no unit"),
        ("Speed (Mbps)", "10.000", "thousands or decimals"),
        ("Speed (MB/s)", "1250", "reads as bytes"),
    ] {
        assert_has(&with(heading, cell).unwrap_err(), &["file:2", cause]);
    }
}

#[test]
fn a_bare_capacity_in_the_configuration_is_refused_or_its_reading_is_told() {
    let with = |capacity: &str| {
        let switch = "[[site]]\nname = 'ny'\n[[switch]]\nname = 'a'\nsite = 'ny'\ngnmi = 'a:1'";
        Config::parse(&[source(&format!("{switch}\n[[link]]\nends = ['a:1', 'store1:eth0']\ncapacity = '{capacity}'"))])
    };
    assert_has(&with("10000").err().unwrap().to_string(), &["has no unit; write 10000M"]);
    assert_has(&with("10000000").unwrap().warnings[0].to_string(), &["taken as 10 Mb/s"]);
    assert!(with("10GE").unwrap().warnings.is_empty());
}

#[test]
fn what_a_spreadsheet_or_a_slip_would_lose_is_named() {
    for (text, cause) in [
        ("a,b,notes\nx:1,y:1,\"new\nx:2,y:2,old\n", "file:2: a quote here is never closed"),
        ("a,b,capacity\nx:1,y:1,10G\ny:1,x:1,1G", "file:3: the link has been given already, with the capacity 10G"),
        ("a,b,circuit\nx:1,y:1,\"W\n1\"", "file:2: a cell holds a line break"),
        ("switch a,port a,b\nx,02-Jan,y:1", "has been made a date"),
        ("switch a,port a,b\nx,1/1/2001,y:1", "has been made a date"),
        ("switch a,port a,b\nx,45658,y:1", "has been made a date"),
        ("switch a,port a,b\nx,\"Et9, Et10\",y:1", "is several ports"),
        ("name,site,ip,platform\nx,ny,TBD,EOS", "neither an IP address nor"),
        ("name,site,gnmi,status\nx,ny,x:1,Retired", "x: left out, since its status is retired"),
        ("name,site,gnmi\nx,ny,198.180.11:6030", "neither an IP address nor"),
        ("name,site,ip,platform\nx,ny,198.18.0.1,SonicOS", "\"SonicOS\" has no profile"),
        ("a,b,status\n#x:1,y:1\nx:2,y:2,Planned", "line 2: left out, since it starts with #"),
        ("a,b,status\nx:2,y:2,Planned", "no switch and no link was found, so nothing is written\n  line 2: left out"),
        (&format!("a,b\n{}", "x:1\n".repeat(60)), "file:52: and 10 more"),
    ] {
        assert_has(&imported(CSV, text, None).unwrap_err(), &[cause]);
    }
    assert_has(&imported(CSV, "a,b,capacity\nx:1,y:1\ny:1,x:1,1G", None).unwrap(), &["capacity = \"1G\""]);
}

#[test]
fn what_is_taken_on_trust_is_noted() {
    let links = imported(CSV, "a,b,status\nx:Et7-8,y:e1-1,down\nx:Et9,y:ge-0/0/1,Up", None).unwrap();
    let notes: Vec<&str> = links.lines().filter(|line| line.starts_with('#')).collect();
    assert!(notes.len() == 2 && notes[0].starts_with("# x:Et7-8: taken for one port"), "{notes:?}");
    assert_eq!(notes[1], "# line 2: the status \"down\" is taken for in service");

    let mut inventory = Inventory::default();
    CSV(&source("name,site,gnmi\na,ny,s:1\nb,ny,s:2\nc,ny,s:1"), &|_| None, &mut inventory).unwrap();
    inventory.note_shared_addresses();
    assert!(matches!(&inventory.notes.lines()[..], [only] if only.starts_with("a, c: they have one address, s:1")));

    let own = source("[[site]]\nname = 'ny'\n[[switch]]\nname = 'sw'\nsite = 'ny'\ngnmi = 'a:1'");
    let result = Source { path: "result".into(), text: "[[link]]\nends = ['sw:1', 'sw.example.com:2']".into() };
    assert_has(&still_to_do(&[own, result]).concat(), &["result:2", "did you mean the switch sw?"]);
}

#[test]
fn a_table_of_links_does_not_replace_one_of_switches() {
    let [switches, links] = [SWITCHES, LINKS].map(|text| imported(CSV, text, None).unwrap());
    let pairs = [(&switches, &links), (&links, &switches), (&links, &links), (&switches, &String::new())];
    assert_eq!(
        pairs.map(|(old, new)| refuse_other_kind("file".as_ref(), old, new).is_ok()),
        [false, false, true, true]
    );
}

#[test]
fn what_the_configuration_has_already_is_not_nothing() {
    let result = imported_beside("[[switch]]\nname = 'x'", CSV, "name,site,gnmi\nx,ny,x:1");
    assert_eq!(result.unwrap(), "# x: left out, since the configuration has it\n");
}

#[test]
fn a_prefix_gives_way_to_the_configuration_and_to_other_sites_longer_ones() {
    let known =
        "[[site]]\nname = 'dc'\nprefixes = ['198.18.1.0/24', '0.0.0.0/0']\n[[subnet]]\nprefix = '198.18.9.0/24'";
    let mut inventory = Inventory::beside(&[source(known)], None);
    inventory.add_switch("a", Some("ny"), vec![("gnmi", "a:1".into())]).unwrap();
    let found = [
        ("ny", "198.18.0.0/22"),
        ("far", "198.18.2.0/23"),
        ("ny", "198.18.3.0/24"),
        ("ny", "198.18.1.0/25"),
        ("ny", "198.18.9.0/24"),
        ("dc", "198.18.7.0/24"),
    ];
    inventory.add_prefixes(&found.map(|(site, prefix)| (site.into(), prefix.parse().unwrap())));
    assert_has(&inventory.toml(), &["prefixes = [\"198.18.0.0/24\", \"198.18.3.0/24\"]"]);
    assert_has(
        &inventory.notes.lines().join("\n"),
        &[
            "198.18.0.0/22: taken without",
            "198.18.2.0/23: left out",
            "198.18.1.0/25: left out",
            "198.18.7.0/24: left out",
        ],
    );
}
