// Packets that carry what others sent, unreadably or past the sockets: WireGuard, IPsec and soft RoCE.
//
// They are counted at the NIC like all others. What goes into a tunnel is counted apart, and the agent divides the
// tunnel's bytes by that.
#pragma once

#include "owners.h"
#include "trail.h"

// Set in the interface's index of a count that is of decrypted packets, and so is no part of the wire's.
#define DECRYPTED (1u << 31)
// The index of the counts that have those packets again, under their own addresses.
#define INSIDE_IPSEC (DECRYPTED | DECRYPTED >> 1)
#define XFRM_MODE_TRANSPORT 0
// From this opcode on, RoCE's packets are datagrams, which name the queue pair that sent them.
#define FIRST_DATAGRAM 0x60
#define LAST_DATAGRAM 0x7f

// The device that listens on each port, which is in network order.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 256);
	__type(key, u16);
	__type(value, u32);
} wireguard_ports SEC(".maps");

static __always_inline bool may_be_ipsec(u8 protocol, u16 sport, u16 dport)
{
	return protocol == IPPROTO_ESP ||
	       (protocol == IPPROTO_UDP && (sport == bpf_htons(IPSEC_NAT_PORT) || dport == bpf_htons(IPSEC_NAT_PORT)));
}

// Every core reads this line, so it is written only once.
static __always_inline void note_ipsec(void)
{
	if (!control.has_ipsec)
		control.has_ipsec = true;
}

static __always_inline u64 wireguard_on(u8 protocol, u16 local_port)
{
	u32 *device = control.has_wireguard && protocol == IPPROTO_UDP ? bpf_map_lookup_elem(&wireguard_ports, &local_port) : NULL;

	return device ? STAND_IN(WIREGUARD, *device) : 0;
}

// The queue pair that a packet of RoCE names.
static __always_inline u64 queue_pair_of(struct __sk_buff *skb, const struct packet *p, bool received)
{
	// The base transport header, and what follows it in a datagram.
	u32 header[5];

	if (p->protocol != IPPROTO_UDP || p->dport != bpf_htons(ROCE_PORT) || bpf_skb_load_bytes(skb, p->offset, header, 12))
		return 0;
	u8 opcode = *(u8 *)header;

	if (received)
		return STAND_IN(LOCAL_QUEUE_PAIR, bpf_ntohl(header[1]) & 0xffffff);
	if (opcode < FIRST_DATAGRAM || opcode > LAST_DATAGRAM)
		return STAND_IN(REMOTE_QUEUE_PAIR, bpf_ntohl(header[1]) & 0xffffff);
	if (bpf_skb_load_bytes(skb, p->offset, header, sizeof(header)))
		return 0;
	return STAND_IN(LOCAL_QUEUE_PAIR, bpf_ntohl(header[4]) & 0xffffff);
}

// A container's packet loses its socket when it is routed, and its ports when it is encrypted, but keeps its hash.
static __always_inline u64 flow_by_hash(struct __sk_buff *skb)
{
	return mix(control.salt, (u64)IPPROTO_ESP << 32 | skb->hash);
}

// In tunnel mode a packet passes tc a second time, decrypted. If this is one, its source becomes the tunnel's far end.
static __always_inline bool was_decrypted(struct __sk_buff *skb, struct packet *p)
{
	struct bpf_xfrm_state state;

	if (!bpf_core_type_exists(struct sec_path) || bpf_skb_get_xfrm_state(skb, 0, &state, sizeof(state), 0))
		return false;
	if (!p)
		return true;
	u8 family = state.family == AF_INET6 ? V6 : V4;

	if (family != p->family)
		p->dst = (struct address){};
	p->family = family;
	p->src = (struct address){ { state.remote_ipv4 } };
	if (family == V6)
		__builtin_memcpy(&p->src, state.remote_ipv6, sizeof(p->src));
	return true;
}

static __always_inline bool came_in_transport_mode(struct sk_buff *buffer)
{
	if (!bpf_core_type_exists(struct sec_path) || !bpf_core_enum_value_exists(enum skb_ext_id, SKB_EXT_SEC_PATH))
		return false;
	u32 extension = bpf_core_enum_value(enum skb_ext_id, SKB_EXT_SEC_PATH);
	u8 offset = 0;

	if (!(BPF_CORE_READ(buffer, active_extensions) >> extension & 1))
		return false;
	void *all = BPF_CORE_READ(buffer, extensions);

	bpf_probe_read_kernel(&offset, 1, all + bpf_core_field_offset(struct skb_ext, offset) + extension);
	struct xfrm_state *state = BPF_CORE_READ((struct sec_path *)(all + offset * 8), xvec[0]);

	return state && BPF_CORE_READ(state, props.mode) == XFRM_MODE_TRANSPORT;
}

// In transport mode it goes straight to its socket, so it is counted there.
__noinline int count_decrypted(struct __sk_buff *skb)
{
	struct bpf_sock *sk = came_in_transport_mode((void *)skb) ? full_socket(skb) : NULL;
	struct tag *tag = sk ? tag_of(sk) : NULL;

	if (!tag)
		return 0;
	settle_role(sk, tag, false);
	struct packet p = {};

	parse_frame(skb, &p, false);
	struct tally tally = on_the_wire(skb, &p, true);
	u32 service = service_of(p.protocol, p.dport, p.sport, tag->owner & ROLE_MASK);

	book(DECRYPTED, &p, &tally, tag->owner, service, control.epoch, true, NULL);
	return 0;
}
