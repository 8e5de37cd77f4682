//! What some traffic is: its IP protocol, and the port of the end that listens.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
/// The UDP port of RDMA over Ethernet.
pub const ROCE: u16 = 4791;
const SCTP: u8 = 132;
/// Linux picks a client's port from here up. Other systems start higher.
const FIRST_EPHEMERAL: u16 = 32_768;

const PROTOCOLS: [(u8, &str); 13] = [
    (1, "icmp"),
    (2, "igmp"),
    (4, "ipip"),
    (TCP, "tcp"),
    (UDP, "udp"),
    (47, "gre"),
    (50, "esp"),
    (51, "ah"),
    (58, "icmpv6"),
    (89, "ospf"),
    (103, "pim"),
    (112, "vrrp"),
    (SCTP, "sctp"),
];

/// A port's usual service: what is customary, and no proof of what ran there.
fn usual_service(protocol: u8, port: u16) -> Option<&'static str> {
    Some(match (protocol, port) {
        (TCP, 20 | 21) => "FTP",
        (TCP, 22) => "SSH",
        (TCP, 25 | 465 | 587) => "SMTP",
        (TCP | UDP, 53) => "DNS",
        (UDP, 67 | 68) => "DHCP",
        (UDP, 69) => "TFTP",
        (TCP, 80 | 8080) => "HTTP",
        (TCP | UDP, 88) => "Kerberos",
        (TCP | UDP, 111) => "rpcbind",
        (UDP, 123) => "NTP",
        (UDP, 161 | 162) => "SNMP",
        (TCP, 179) => "BGP",
        (UDP, 319 | 320) => "PTP",
        (TCP, 389 | 636) => "LDAP",
        (TCP, 443 | 8443) => "HTTPS",
        (UDP, 443) => "QUIC",
        (TCP, 445) => "SMB",
        (UDP, 500 | 4500) => "IPsec",
        (TCP | UDP, 514) => "syslog",
        (TCP, 873) => "rsync",
        (TCP, 988) => "Lustre",
        (TCP, 1191) => "GPFS",
        (TCP | UDP, 1194) => "OpenVPN",
        (TCP, 1433) => "SQL Server",
        (TCP, 1521) => "Oracle",
        (TCP | UDP, 2049) => "NFS",
        (TCP, 2379 | 2380) => "etcd",
        (TCP, 3260) => "iSCSI",
        (TCP, 3300 | 6789) => "Ceph",
        (TCP, 3306) => "MySQL",
        (TCP | UDP, 3389) => "RDP",
        (TCP, 4420) => "NVMe over TCP",
        (UDP, 4789) => "VXLAN",
        (UDP, ROCE) => "RoCE",
        (TCP | UDP, 5201) => "iperf3",
        (TCP, 5432) => "PostgreSQL",
        (TCP, 5672) => "AMQP",
        (UDP, 6081) => "Geneve",
        (UDP, 6343) => "sFlow",
        (TCP, 6379) => "Redis",
        (TCP, 6443) => "Kubernetes API",
        (TCP, 6817 | 6818) => "Slurm",
        (TCP, 9042) => "Cassandra",
        (TCP, 9092) => "Kafka",
        (TCP, 9200 | 9300) => "Elasticsearch",
        (TCP, 9339) => "gNMI",
        (TCP | UDP, 11_211) => "memcached",
        (TCP, 27_017) => "MongoDB",
        (TCP, 50_051) => "gRPC",
        (UDP, 51_820) => "WireGuard",
        _ => return None,
    })
}

/// These are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ServicePort {
    pub protocol: u8,
    /// 0 if the protocol has no ports, or it is not known which end listens.
    pub port: u16,
}

impl ServicePort {
    /// For a packet seen on the way, where nothing says which end listens.
    ///
    /// The lower port is not always the service's: an NFS client sends from one under 1024.
    pub fn between(protocol: u8, ports: [u16; 2]) -> Self {
        let [low, high] = [ports[0].min(ports[1]), ports[0].max(ports[1])];
        let is_known = |port| usual_service(protocol, port).is_some();
        let is_nfs_client = (665..1024).contains(&low) && high == 2049;
        let port = match () {
            () if !matches!(protocol, TCP | UDP | SCTP) => 0,
            () if is_nfs_client => high,
            () if is_known(low) => low,
            () if is_known(high) && (high < FIRST_EPHEMERAL || low >= FIRST_EPHEMERAL) => high,
            () if low < FIRST_EPHEMERAL || low == high => low,
            () => 0,
        };
        Self { protocol, port }
    }

    /// "tcp", or the number of a protocol without a name here.
    pub fn protocol_name(self) -> String {
        let known = PROTOCOLS.iter().find(|(number, _)| *number == self.protocol);
        known.map_or_else(|| self.protocol.to_string(), |(_, name)| (*name).into())
    }

    pub fn known_port(self) -> Option<u16> {
        (self.port != 0).then_some(self.port)
    }

    pub fn usual_service(self) -> Option<&'static str> {
        usual_service(self.protocol, self.port)
    }
}

/// "TCP 2049 (NFS)".
impl fmt::Display for ServicePort {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        let name = self.protocol_name().to_uppercase().replace("V6", "v6");
        write!(to, "{}{name}", if name.starts_with(|c: char| c.is_ascii_digit()) { "IP protocol " } else { "" })?;
        if let Some(port) = self.known_port() {
            write!(to, " {port}")?;
        }
        self.usual_service().map_or(Ok(()), |service| write!(to, " ({service})"))
    }
}

impl ServicePort {
    /// Whether its protocol has ports.
    pub fn has_ports(self) -> bool {
        matches!(self.protocol, TCP | UDP | SCTP)
    }

    /// For a row of a list, which has those that are not known too.
    pub fn label(port: Option<Self>) -> String {
        match port {
            None => "port not recorded".into(),
            Some(own) if own.has_ports() && own.port == 0 => format!("{own}, port not known"),
            Some(own) => own.to_string(),
        }
    }
}

/// A port as JSON has it. What is not known is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PortFields {
    /// `tcp`, `udp`, `icmp` and so on, or the number of an IP protocol that has no name here.
    pub protocol: Option<String>,
    /// Of the end that listens.
    pub port: Option<u16>,
    /// What is customary on that port, which is no proof of what ran there.
    pub usual_service: Option<String>,
}

impl From<Option<ServicePort>> for PortFields {
    fn from(port: Option<ServicePort>) -> Self {
        Self {
            protocol: port.map(ServicePort::protocol_name),
            port: port.and_then(ServicePort::known_port),
            usual_service: port.and_then(ServicePort::usual_service).map(String::from),
        }
    }
}

/// For `#[serde(flatten, with = "as_fields")]` on an optional port.
pub mod as_fields {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{PROTOCOLS, PortFields, ServicePort};

    pub fn serialize<S: Serializer>(port: &Option<ServicePort>, to: S) -> Result<S::Ok, S::Error> {
        PortFields::from(*port).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<ServicePort>, D::Error> {
        let PortFields { protocol, port, .. } = PortFields::deserialize(from)?;
        let number = |name: String| PROTOCOLS.iter().find(|own| own.1 == name).map(|own| own.0).or(name.parse().ok());
        Ok(protocol.and_then(number).map(|protocol| ServicePort { protocol, port: port.unwrap_or(0) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_services_port_is_the_same_both_ways_and_is_never_guessed_between_two_ephemeral_ones() {
        for (protocol, ports, expected) in [
            (TCP, [41_000, 2049], "TCP 2049 (NFS)"),
            (TCP, [873, 2049], "TCP 2049 (NFS)"),
            (TCP, [1025, 5432], "TCP 5432 (PostgreSQL)"),
            (TCP, [7000, 50_051], "TCP 7000"),
            (TCP, [40_000, 50_051], "TCP 50051 (gRPC)"),
            (UDP, [7001, 55_000], "UDP 7001"),
            (TCP, [40_000, 55_000], "TCP"),
            (58, [0, 32_768], "ICMPv6"),
            (253, [1, 2], "IP protocol 253"),
        ] {
            assert_eq!(ServicePort::between(protocol, ports).to_string(), expected);
            assert_eq!(ServicePort::between(protocol, [ports[1], ports[0]]).to_string(), expected);
        }
    }
}
