// Remembers each flow's owner for the packets that reach tc without a socket: all that are received, and those
// that a container sent through a router or NAT.
//
// The table is a cache. It has no locks and is written only when an owner changes, and an entry that is pushed out
// comes back with the flow's next packet.
#pragma once

#include "packet.h"

#define WAYS 4

// `check` is the flow's hash xor the owner, so an entry that another core has half written matches no flow.
struct flow_set {
	struct {
		u64 check, owner;
	} way[WAYS];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	// Page-aligned, so that a set is one cache line.
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct flow_set);
} flows SEC(".maps");

// Part of the hash of every flow that is not TCP. Such a flow has no SYN to say that its ports have a new owner, so
// all the flows of a local port are forgotten at once when its socket is closed or changes hands.
u16 port_generation[65536];

static __always_inline u16 *generation_of(u64 port)
{
	opaque(port);
	return &port_generation[port & 0xffff];
}

static __always_inline void forget_port(u16 port)
{
	++*generation_of(port);
}

// A flow's hash is that of its ends, xor this. It is kept out of the bits that choose a set, so that the two can be
// read at once. `age` is 0, or 1 for the port's generation before this one.
static __always_inline u64 generation_for(u8 protocol, u16 local_port, u16 age)
{
	return protocol == IPPROTO_TCP ? 0 : (u64)(u16)(*generation_of(local_port) - age) << 48;
}

static __always_inline u64 ends_hash(u64 local, u64 peer, u16 local_port, u16 peer_port, u8 protocol)
{
	return mix(mix(mix(control.salt, local), peer), (u64)protocol << 32 | (u32)local_port << 16 | peer_port);
}

static __always_inline u64 flow_hash(u64 local, u64 peer, u16 local_port, u16 peer_port, u8 protocol, u16 age)
{
	return ends_hash(local, peer, local_port, peer_port, protocol) ^ generation_for(protocol, local_port, age);
}

static __always_inline u64 ends_of(const struct packet *p, bool received)
{
	return received ? ends_hash(p->inner_dst, p->inner_src, p->dport, p->sport, p->protocol) :
			  ends_hash(p->inner_src, p->inner_dst, p->sport, p->dport, p->protocol);
}

static __always_inline u64 flow_of(const struct packet *p, bool received)
{
	return ends_of(p, received) ^ generation_for(p->protocol, received ? p->dport : p->sport, 0);
}

static __always_inline struct flow_set *set_of(u64 flow)
{
	u32 index = flow & control.flow_mask;

	return bpf_map_lookup_elem(&flows, &index);
}

static __always_inline u64 recall_in(struct flow_set *set, u64 flow)
{
	if (!set)
		return 0;
#pragma unroll
	for (int n = 0; n < WAYS; n++) {
		u64 owner = *(volatile u64 *)&set->way[n].owner;

		if ((set->way[n].check ^ owner) == flow)
			return owner;
	}
	return 0;
}

static __always_inline u64 recall(u64 flow)
{
	return recall_in(set_of(flow), flow);
}

__noinline int rewrite(u64 flow, u64 owner)
{
	struct flow_set *set = set_of(flow);
	u64 choice = WAYS;

	if (!set)
		return 0;
#pragma unroll
	for (int n = 0; n < WAYS; n++) {
		if ((set->way[n].check ^ set->way[n].owner) == flow)
			set->way[n].check = set->way[n].owner = 0;
		if (!set->way[n].owner)
			choice = n;
	}
	if (!owner)
		return 0;
	if (choice == WAYS)
		choice = bpf_get_prandom_u32();
	opaque(choice);
	set->way[choice & (WAYS - 1)].owner = owner;
	set->way[choice & (WAYS - 1)].check = flow ^ owner;
	return 0;
}

// With owner 0, forgets the flow.
static __always_inline void remember(u64 flow, u64 owner)
{
	if (unlikely(recall(flow) != owner))
		rewrite(flow, owner);
}

// A packet's ends as its sender had them, if netfilter tracks its connection.
static __always_inline bool read_before_nat(struct __sk_buff *skb, struct conntrack_tuple *tuple)
{
	struct sk_buff *buffer = (void *)skb;

	if (!bpf_core_field_exists(buffer->_nfct) || !bpf_core_type_exists(struct nf_conn))
		return false;
	unsigned long tracked = BPF_CORE_READ(buffer, _nfct);
	struct nf_conn *connection = (void *)(tracked & ~NFCT_INFO_MASK);

	if (!connection)
		return false;
	void *as_sent = &connection->tuplehash[0].tuple;

	if ((tracked & NFCT_INFO_MASK) >= IP_CT_IS_REPLY)
		as_sent += bpf_core_type_size(struct nf_conntrack_tuple_hash);
	return !bpf_probe_read_kernel(tuple, sizeof(*tuple), as_sent);
}

// The flow as its socket knows it, if this host translated the packet's addresses; else 0.
static __always_inline u64 flow_before_nat(struct __sk_buff *skb, u16 age)
{
	struct conntrack_tuple tuple;

	if (!read_before_nat(skb, &tuple))
		return 0;
	u64 src[2], dst[2];

	__builtin_memcpy(src, tuple.src, 16);
	__builtin_memcpy(dst, tuple.dst, 16);
	bool v6 = tuple.family == AF_INET6;

	return flow_hash(v6 ? fold_v6(src[0], src[1]) : tuple.src[0], v6 ? fold_v6(dst[0], dst[1]) : tuple.dst[0],
			 tuple.sport, is_icmp(tuple.protocol) ? 0 : tuple.dport, tuple.protocol, age);
}
