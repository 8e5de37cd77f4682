// Names a virtual machine's packets by the port that they came into this host by. No program is put on a tap: before
// Linux 6.6 that takes a qdisc, beside which libvirt cannot set its limits.
//
// A guest can also be a router, whose packets are other hosts'. So its own addresses are noted: those that it gives in
// ARP, and those of packets whose TTL no other router has touched.
#pragma once

#include "flows.h"
#include "services.h"

// src/layout.rs mirrors these three.
enum port_kind { PORT_TAP, PORT_BRIDGE_OF_TAPS, PORT_OTHER };

struct guest_port {
	u32 index;
	u8 kind;
	// What this host takes off the TTL of a packet that comes in by it.
	u8 hops;
	u16 unused;
};

struct guest_address {
	struct address address;
	u64 family;
};

// The taps, veths and bridges that lead to no wire, by their index. A macvtap is known by its MAC address instead.
#define BY_MAC (1ULL << 63)

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 4096);
	__type(key, u64);
	__type(value, struct guest_port);
} guest_ports SEC(".maps");

// Each with the index of its port.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 2048);
	__type(key, struct guest_address);
	__type(value, u32);
} guest_addresses SEC(".maps");

#define ARP_SENDER (ETH_HLEN + 14)

static __always_inline struct guest_port *port_of(struct __sk_buff *skb)
{
	u64 key = skb->ingress_ifindex;

	if (!key) {
		if (bpf_skb_load_bytes(skb, ETH_ALEN, &key, ETH_ALEN))
			return NULL;
		key |= BY_MAC;
	}
	return bpf_map_lookup_elem(&guest_ports, &key);
}

// A packet's source as its guest had it, before any NAT of this host's.
static __always_inline void read_source(struct __sk_buff *skb, const struct packet *p, struct guest_address *source)
{
	struct conntrack_tuple tuple;

	*source = (struct guest_address){ p->src, p->family };
	if (!p->family || !read_before_nat(skb, &tuple))
		return;
	if (p->family == V4 && tuple.family == AF_INET)
		source->address.word[0] = tuple.src[0];
	else if (p->family == V6 && tuple.family == AF_INET6)
		__builtin_memcpy(&source->address, tuple.src, sizeof(source->address));
}

static __always_inline u32 role_of_guest(const struct packet *p)
{
	if (p->protocol == IPPROTO_TCP)
		return p->flags & OPENS ? ROLE_OPENED : p->flags & ACCEPTS ? ROLE_ACCEPTED : ROLE_UNKNOWN;
	return bpf_ntohs(p->sport) >= FIRST_EPHEMERAL && bpf_ntohs(p->dport) < FIRST_EPHEMERAL ? ROLE_OPENED : ROLE_UNKNOWN;
}

// For a packet that leaves with no socket's name. `owner` is its flow's, if a guest has it, and becomes its guest.
__noinline int name_guest(struct __sk_buff *skb, struct packet *p, u64 *owner)
{
	struct guest_port *port = port_of(skb);

	if (!p || !owner || !port)
		return 0;
	struct guest_address source;
	u32 index = port->index, hops = p->hops_left + port->hops, sender;
	bool is_its_own = p->family && (hops == 64 || hops == 128 || hops == 255);

	read_source(skb, p, &source);
	if (skb->protocol == bpf_htons(ETH_P_ARP) && !bpf_skb_load_bytes(skb, ARP_SENDER, &sender, sizeof(sender))) {
		source = (struct guest_address){ { { sender } }, V4 };
		is_its_own = true;
	}
	u32 *known = is_its_own ? bpf_map_lookup_elem(&guest_addresses, &source) : NULL;

	if (is_its_own && (!known || *known != index))
		bpf_map_update_elem(&guest_addresses, &source, &index, BPF_ANY);
	u32 passed_on = is_its_own ? 0 : PASSED_ON;
	u64 guest = 0;

	if (port->kind == PORT_TAP)
		guest = STAND_IN(GUEST | passed_on, index);
	else if (port->kind == PORT_BRIDGE_OF_TAPS && source.family == V4)
		guest = STAND_IN(GUEST_AT | passed_on, (u32)source.address.word[0]);
	if (guest && ((*owner & ~ROLE_MASK) != guest || (p->flags & (OPENS | ACCEPTS))))
		*owner = guest | role_of_guest(p);
	return 0;
}
