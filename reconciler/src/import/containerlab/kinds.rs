//! containerlab's kinds of node that have a profile, as containerlab and vrnetlab start them.

#[derive(Clone, Copy, PartialEq)]
pub enum Tls {
    Off,
    /// With a certificate from the lab's authority.
    Lab,
    /// The same if the node's `certificate.issue` is set, and else off.
    IfIssued,
    /// With a certificate of the switch's own.
    Own,
}

/// What a node calls the ports that a topology names.
#[derive(Clone, Copy, PartialEq)]
pub enum Ports {
    /// `eth1` is `start` and then `first`. A port that is not named `ethN` has its own name.
    Counted {
        start: &'static str,
        first: u32,
        step: u32,
    },
    /// `ethN` is `start` and a number from 0, after some that are `reserved`. containerlab takes `ge-`, `xe-` and `et-` alike.
    Junos {
        start: &'static str,
        reserved: u32,
    },
    /// containerlab writes `Ethernet1/N` for what the switch calls `EthernetN`.
    Veos,
    /// `eth1_2` and `et1_2` are `Ethernet1/2`.
    Ceos,
    /// `e1-2` is `start` and `1/2`. An `ethN` is for management or the fabric.
    Nokia {
        start: &'static str,
    },
    /// `Gi0-0-0-1`, `Hu0_0_0_1` and the like.
    Xr,
    Same,
}

pub struct Kind {
    /// The first is today's.
    pub names: &'static [&'static str],
    pub port: u16,
    pub tls: Tls,
    pub username: Option<&'static str>,
    pub ports: Ports,
    /// What its user has to do before it can be read.
    pub to_do: Option<&'static str>,
}

const fn counted(start: &'static str, first: u32) -> Ports {
    Ports::Counted { start, first, step: 1 }
}

const USUAL: Kind =
    Kind { names: &[], port: 57_400, tls: Tls::Off, username: Some("admin"), ports: Ports::Same, to_do: None };
const XR: Kind = Kind { port: 9339, username: Some("clab"), ports: Ports::Xr, ..USUAL };
const GIGABIT_JUNOS: Ports = Ports::Junos { start: "ge-0/0/", reserved: 0 };
pub const GIGABIT_XR: Ports = counted("GigabitEthernet0/0/0/", 0);
const JUNOS: Kind = Kind {
    port: 32_767,
    ports: GIGABIT_JUNOS,
    to_do: Some(
        "starts without gNMI; `set system services extension-service request-response grpc clear-text port 32767`",
    ),
    ..USUAL
};
const SONIC: Kind = Kind {
    port: 8080,
    ports: Ports::Counted { start: "Ethernet", first: 0, step: 4 },
    to_do: Some("SONiC may serve gNMI only to itself until it has a certificate; `reconcile doctor` tells"),
    ..USUAL
};
const CUMULUS: Kind = Kind {
    port: 9339,
    tls: Tls::Own,
    username: Some("cumulus"),
    ports: counted("swp", 1),
    to_do: Some("starts without gNMI; `nv set system gnmi-server` with `state enabled` and a `listening-address`"),
    ..USUAL
};

const KINDS: [Kind; 24] = [
    Kind { names: &["nokia_srlinux", "srl"], tls: Tls::Lab, ports: Ports::Nokia { start: "ethernet-" }, ..USUAL },
    Kind { names: &["nokia_srsim"], tls: Tls::IfIssued, ports: Ports::Nokia { start: "" }, ..USUAL },
    Kind { names: &["nokia_sros", "vr-sros", "vr-nokia_sros"], ports: counted("1/1/", 1), ..USUAL },
    Kind { names: &["arista_ceos", "ceos"], port: 6030, ports: Ports::Ceos, ..USUAL },
    Kind { names: &["arista_veos", "vr-veos", "vr-arista_veos"], port: 6030, ports: Ports::Veos, ..USUAL },
    Kind { names: &["juniper_vmx", "vr-vmx", "vr-juniper_vmx"], ports: GIGABIT_JUNOS, ..USUAL },
    Kind { names: &["juniper_vjunosrouter"], ..JUNOS },
    Kind { names: &["juniper_vjunosswitch"], ..JUNOS },
    Kind { names: &["juniper_vsrx", "vr-vsrx", "vr-juniper_vsrx"], ..JUNOS },
    Kind {
        names: &["juniper_vqfx", "vr-vqfx", "vr-juniper_vqfx"],
        ports: Ports::Junos { start: "xe-0/0/", reserved: 0 },
        ..JUNOS
    },
    Kind { names: &["juniper_vjunosevolved"], ports: Ports::Junos { start: "et-0/0/", reserved: 0 }, ..JUNOS },
    Kind {
        names: &["juniper_cjunosevolved", "cjunosevolved"],
        ports: Ports::Junos { start: "et-0/0/", reserved: 3 },
        ..JUNOS
    },
    Kind { names: &["juniper_csrx"], username: Some("root"), ..JUNOS },
    Kind { names: &["juniper_crpd", "crpd"], username: Some("root"), ports: Ports::Same, ..JUNOS },
    Kind { names: &["cisco_xrd", "xrd"], ..XR },
    Kind { names: &["cisco_xrd_vrouter"], ports: counted("TenGigE0/0/0/", 0), ..XR },
    Kind { names: &["cisco_c8000", "c8000"], username: Some("cisco"), ..XR },
    Kind { names: &["cisco_xrv", "vr-xrv", "vr-cisco_xrv"], port: 57_400, ports: GIGABIT_XR, ..XR },
    Kind { names: &["cisco_xrv9k", "vr-xrv9k", "vr-cisco_xrv9k"], port: 57_400, ports: GIGABIT_XR, ..XR },
    Kind {
        names: &["cisco_n9kv", "vr-n9kv", "vr-cisco_n9kv"],
        port: 50_051,
        tls: Tls::Own,
        ports: counted("Ethernet1/", 1),
        to_do: Some("starts without `feature openconfig`; turn it on"),
        ..USUAL
    },
    Kind { names: &["sonic-vm", "dell_sonic", "plvision_sonic"], ..SONIC },
    Kind {
        names: &["sonic-vs"],
        username: None,
        to_do: Some("containerlab starts no gNMI server on this kind"),
        ..SONIC
    },
    Kind { names: &["nvidia_cumulusvx"], ..CUMULUS },
    Kind { names: &["cumulus_cvx", "cvx"], username: None, ..CUMULUS },
];

impl Kind {
    pub fn named(name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.names.contains(&name))
    }
}

fn number_after(name: &str, starts: &[&str]) -> Option<u32> {
    starts.iter().find_map(|start| name.strip_prefix(start)?.parse::<u16>().ok()).map(u32::from)
}

pub fn is_numbered(name: &str) -> bool {
    number_after(name, &["eth"]).is_some()
}

impl Ports {
    /// `None` for one that carries no traffic of the lab's.
    pub fn inside(self, name: &str) -> Option<String> {
        let numbered = number_after(name, &["eth"]);
        if numbered == Some(0) || name == "mgmt0" {
            return None;
        }
        let (word, numbers) = name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(0));
        Some(match (self, numbered) {
            (Self::Counted { start, first, step }, Some(number)) => format!("{start}{}", first + (number - 1) * step),
            (Self::Counted { start: "Ethernet1/", .. }, None) => format!("Ethernet{numbers}"),
            (Self::Junos { start, reserved }, Some(number)) => format!("{start}{}", number.checked_sub(reserved + 1)?),
            (Self::Junos { start, .. }, None) if numbers.starts_with("0/0/") => format!("{start}{}", &numbers[4..]),
            (Self::Veos, _) => format!("Ethernet{}", numbers.strip_prefix("1/").unwrap_or(numbers)),
            (Self::Ceos, _) => format!("Ethernet{}", numbers.replace('_', "/")),
            (Self::Nokia { .. } | Self::Xr, Some(_)) => return None,
            (Self::Nokia { start }, None) => format!("{start}{}", numbers.replace('-', "/")),
            (Self::Xr, None) => {
                let words =
                    [("Gi", "GigabitEthernet"), ("Fi", "FiftyGigE"), ("Hu", "HundredGigE"), ("FH", "FourHundredGigE")];
                let word = words.iter().find(|(short, _)| *short == word).map_or(word, |(_, whole)| whole);
                format!("{word}{}", numbers.replace(['-', '_'], "/"))
            }
            _ => name.into(),
        })
    }
}
