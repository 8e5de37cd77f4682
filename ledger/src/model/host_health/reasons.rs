//! What each of the kernel's reasons for a drop means, and each of the stack's counters.

use super::drops::KernelDrops;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meaning {
    /// A rule of netfilter's, or a tc, XDP or cgroup program.
    Filtered,
    /// Netfilter could not track a new connection.
    Untracked,
    /// It made room for one by forgetting another.
    Evicted,
    ReversePath,
    NoRoute,
    NoNeighbour,
    NeighbourTableFull,
    BadChecksum,
    TooBig,
    /// TCP resent a large segment again and again, to a peer that small ones reach.
    BlackHole,
    NoMemory,
    /// TCP had no room for a segment: in its own socket, or in `tcp_mem`.
    NoRoom,
    /// TCP came under `tcp_mem`'s pressure, which is no drop yet.
    Pressure,
    /// A retransmission timer fired.
    Timeout,
    /// TCP resent a large part of what it sent.
    Resent,
    /// TCP resent a segment again and again, or gave up.
    Stalled,
    /// The same, for the segment that opens a connection.
    Unanswered,
    QueueFull,
    /// A program held its TCP socket, or left it unread, for so long that segments found no room.
    SocketBusy,
    /// A socket, a listener or a backlog was full. Their own counters are exact, and are what is used.
    CountedElsewhere,
    /// Nothing listens on the port.
    NoSocket,
    /// What a sound host drops all day: duplicates, what is left when a socket closes, and what is for others.
    Routine,
    /// None of these. It is shown by its name.
    Other,
}

/// The tracer's own names for what it sees of TCP's timeouts.
pub const STALLED: &str = "TCP_STALLED";
pub const STALLED_LARGE: &str = "TCP_STALLED_ON_LARGE_SEGMENT";
pub const UNANSWERED: &str = "TCP_SYN_UNANSWERED";
pub const BLACK_HOLE: &str = "TCP_LARGE_SEGMENT_LOST";
/// And for a program's lookup of a route that is not there or that rejects, and for drops that found no room in its table.
pub const LOOKUP_FAILED: &str = "ROUTE_LOOKUP_FAILED";
pub const ROUTE_REJECTED: &str = "ROUTE_REJECTED";
pub const UNSORTED: &str = "TOO_MANY_KINDS";
/// Stands for netfilter's drops of new connections while its table is full.
pub const CONNTRACK_HOOK: &str = "nf_conntrack_in";
/// The kernel's name for a drop that it gives no reason for.
pub const UNSPECIFIED: &str = "NOT_SPECIFIED";

/// `None` unless it counts drops, or tells why.
pub fn of_counter(name: &str) -> Option<Meaning> {
    use Meaning::*;
    Some(match name {
        "conntrack drop" => Untracked,
        "conntrack early_drop" => Evicted,
        "TcpExtIPReversePathFilter" => ReversePath,
        "IpExtInNoRoutes" | "IpOutNoRoutes" | "Ip6InNoRoutes" | "Ip6OutNoRoutes" => NoRoute,
        "neighbour res_failed" | "neighbour unresolved_discards" => NoNeighbour,
        "neighbour table_fulls" => NeighbourTableFull,
        "IpExtInCsumErrors" | "TcpInCsumErrors" | "UdpInCsumErrors" | "Udp6InCsumErrors" | "IcmpInCsumErrors"
        | "Icmp6InCsumErrors" => BadChecksum,
        "IpFragFails" | "Ip6InTooBigErrors" => TooBig,
        "UdpMemErrors" | "Udp6MemErrors" | "TcpExtTCPAbortOnMemory" => NoMemory,
        "TcpExtTCPRcvQDrop" | "TcpExtTCPOFODrop" => NoRoom,
        "TcpExtTCPMemoryPressures" => Pressure,
        "TcpExtTCPTimeouts" => Timeout,
        "TcpExtTCPAbortOnTimeout" => Stalled,
        "TcpRetransSegs" => Resent,
        "UdpNoPorts" | "Udp6NoPorts" => NoSocket,
        "TcpExtTCPBacklogDrop" | "TcpExtTCPZeroWindowDrop" => SocketBusy,
        "conntrack insert_failed" | "TcpExtTCPReqQFullDrop" | "TcpExtPFMemallocDrop" => Other,
        "IpInHdrErrors" | "Ip6InHdrErrors" | "IpReasmFails" | "Ip6ReasmFails" | "IpExtInTruncatedPkts" => Other,
        "IpInAddrErrors" | "Ip6InAddrErrors" => Other,
        "TcpExtTCPMD5Failure" | "TcpExtTCPMD5NotFound" | "TcpExtTCPMinTTLDrop" => Other,
        _ => return None,
    })
}

pub fn of_reason(name: &str) -> Meaning {
    use Meaning::*;
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match name {
        "NETFILTER_DROP" | "TC_INGRESS" | "TC_EGRESS" | "XDP" | "BPF_CGROUP_EGRESS" | "SECURITY_HOOK" => Filtered,
        "IP_RPFILTER" => ReversePath,
        "IP_INNOROUTES" | "IP_OUTNOROUTES" | LOOKUP_FAILED | ROUTE_REJECTED => NoRoute,
        "NEIGH_FAILED" | "NEIGH_QUEUEFULL" | "NEIGH_DEAD" => NoNeighbour,
        "NEIGH_CREATEFAIL" => NeighbourTableFull,
        "PKT_TOO_BIG" => TooBig,
        "NOMEM" => NoMemory,
        "PROTO_MEM" | "TCP_OFO_DROP" | "TCP_OFO_QUEUE_PRUNE" => NoRoom,
        "SOCKET_BACKLOG" | "TCP_ZEROWINDOW" => SocketBusy,
        STALLED | STALLED_LARGE => Stalled,
        UNANSWERED => Unanswered,
        BLACK_HOLE => BlackHole,
        "SOCKET_RCVBUFF" | "CPU_BACKLOG" | "TCP_LISTEN_OVERFLOW" => CountedElsewhere,
        "NO_SOCKET" => NoSocket,
        "TCP_OFOMERGE"
        | "TCP_CLOSE"
        | "TCP_RESET"
        | "TCP_FLAGS"
        | "TCP_ABORT_ON_DATA"
        | "TCP_TOO_OLD_ACK"
        | "TCP_OVERWINDOW"
        | "TCP_FASTOPEN"
        | "SOCKET_CLOSE"
        | "SOCKET_FILTER"
        | "QUEUE_PURGE"
        | "OTHERHOST"
        | "MAC_IEEE_MAC_CONTROL"
        | "PACKET_SOCK_ERROR"
        | "SKB_UCOPY_FAULT"
        | "UNICAST_IN_L2_MULTICAST"
        | "IP_NOPROTO"
        | "IPV6DISABLED"
        | "DUP_FRAG"
        | "TAP_FILTER"
        | "TAP_TXFILTER"
        | "NO_TX_TARGET"
        | "BRIDGE_INGRESS_STP_STATE"
        | "ARP_PVLAN_DISABLE"
        | "IP_LOCAL_SOURCE" => Routine,
        _ if starts(&["TCP_OLD_", "TCP_INVALID_", "TCP_RFC7323_", "UNIX_", "IPV6_NDISC_"]) => Routine,
        _ if starts(&["OVS_DROP_LAST_ACTION", "OVS_DROP_EXPLICIT", "OVS_DROP_METER"]) => Filtered,
        _ if starts(&["QDISC_", "FQ_", "CAKE_"]) => QueueFull,
        _ if name.ends_with("_CSUM") => BadChecksum,
        _ => Other,
    }
}

/// For a drop with no reason: what its function does.
fn of_function(name: &str) -> Meaning {
    let is_in = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    match name {
        "udp_recvmsg" | "udpv6_recvmsg" | "__first_packet_length" | "first_packet_length" => Meaning::BadChecksum,
        "ip_fragment" | "ip6_fragment" | "ip_do_fragment" => Meaning::TooBig,
        "__dev_forward_skb2" | "__dev_forward_skb" | "dev_forward_skb" => Meaning::TooBig,
        "ip_error" | "ip6_pkt_drop" | "dst_discard" | "dst_discard_out" => Meaning::NoRoute,
        CONNTRACK_HOOK => Meaning::Untracked,
        "ipv4_link_failure" | "arp_error_report" | "ndisc_error_report" | "neigh_invalidate" => Meaning::NoNeighbour,
        // Soft RoCE frees each packet that it has delivered as if it dropped it. Its real drops are in `rxe_rcv`.
        "rxe_responder" | "rxe_receiver" | "rxe_completer" | "free_pkt" => Meaning::Routine,
        // Sockets that close, copies for listeners, multicast that nobody joined, and TCP's strays.
        _ if is_in(&["purge", "destruct", "release", "kill", "packet_rcv", "raw", "_mc_", "mcast", "igmp"]) => {
            Meaning::Routine
        }
        _ if name.starts_with("tcp_") || name.starts_with("icmp") || name.starts_with("br_") => Meaning::Routine,
        _ => Meaning::Other,
    }
}

pub fn of_traced(reason: &str, function: Option<&str>) -> Meaning {
    function.map_or_else(|| of_reason(reason), of_function)
}

/// What to look for, if it is an everyday reason or counter that has no cause of its own.
pub fn advice(name: &str) -> Option<&'static str> {
    Some(match name {
        "IP_INADDRERRORS" | "IpInAddrErrors" | "Ip6InAddrErrors" => {
            "They were for an address that is not this host's, and forwarding is off. If they are a container's or a \
             guest's, set net.ipv4.ip_forward or net.ipv6.conf.all.forwarding to 1. Otherwise mend the sender's route."
        }
        "IP_INHDR" | "IpInHdrErrors" | "Ip6InHdrErrors" => {
            "Their TTL ran out here, or their IP header was wrong. Look for a routing loop with traceroute."
        }
        "FRAG_REASM_TIMEOUT" | "IpReasmFails" | "Ip6ReasmFails" => {
            "Some of their fragments never came. Look for a firewall on the path that drops fragments, or send \
             smaller datagrams."
        }
        "VXLAN_VNI_NOT_FOUND" => "No VXLAN interface here has their VNI. Compare `ip -d link` at both ends.",
        "XFRM_POLICY" => "An IPsec policy refused them. Compare `ip xfrm policy` at both ends.",
        _ if name.contains("MD5") => "Their TCP MD5 signature was wrong or missing. Give both ends the same key.",
        _ => return None,
    })
}

impl KernelDrops {
    pub fn meaning(&self) -> Meaning {
        match self.traced {
            true => of_traced(&self.reason, self.function.as_deref()),
            false => of_counter(&self.reason).unwrap_or(Meaning::Other),
        }
    }

    /// The kernel's name for them.
    pub fn name(&self) -> String {
        self.function.as_ref().map_or_else(|| self.reason.clone(), |function| format!("{} in {function}", self.reason))
    }
}
