// What a packet is: its protocol, and the port of the end that listens. A client's port is never kept.
#pragma once

#include "packet.h"
#include "processes.h"

#define FIRST_EPHEMERAL 32768
#define PORT_MASK 0xffff

// A bit for each port that has a usual service: TCP's, then UDP's.
const volatile u8 usual_ports[2 * 65536 / 8] = {};

static __always_inline bool is_usual(u32 protocol, u32 port)
{
	u64 bit = (protocol == IPPROTO_UDP ? 65536 : 0) | port;

	opaque(bit);
	return protocol != IPPROTO_SCTP && (usual_ports[bit >> 3 & (sizeof(usual_ports) - 1)] >> (bit & 7) & 1);
}

// The listening port, or 0. With no role, this is the ledger's ServicePort::between.
static __always_inline u32 choose_port(u32 protocol, u32 local, u32 peer, u32 role)
{
	if (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP && protocol != IPPROTO_SCTP)
		return 0;
	if (role == ROLE_ACCEPTED)
		return local;
	// A server that once sent first seems to have opened, and goes on to answer clients from the same socket.
	if (role == ROLE_OPENED)
		return peer >= FIRST_EPHEMERAL && local < FIRST_EPHEMERAL && !is_usual(protocol, peer) ? local : peer;
	u32 low = local < peer ? local : peer, high = local < peer ? peer : local;

	if (low >= 665 && low < 1024 && high == NFS_PORT)
		return high;
	if (is_usual(protocol, low))
		return low;
	if (is_usual(protocol, high) && (high < FIRST_EPHEMERAL || low >= FIRST_EPHEMERAL))
		return high;
	return low < FIRST_EPHEMERAL || low == high ? low : 0;
}

// The protocol above the port, in the host's order; 0 for what is not IP. The two ports are in network order.
static __always_inline u32 service_of(u8 protocol, u16 local, u16 peer, u32 role)
{
	if (likely(protocol == IPPROTO_TCP && role))
		return IPPROTO_TCP << 16 | bpf_ntohs(role == ROLE_OPENED ? peer : local);
	return protocol << 16 | (choose_port(protocol, bpf_ntohs(local), bpf_ntohs(peer), role) & PORT_MASK);
}
