// Reads a packet's headers: who it is between, and how many frames and bytes it is on the wire.
#pragma once

#include "control.h"

// IPv4 is in the low half of the first word.
struct address {
	u64 word[2];
};

enum {
	// There is a flow to remember: any IP packet but an ICMP message other than echo.
	HAS_FLOW = 1,
	// A SYN without ACK, which starts a new connection whatever used these ports before.
	OPENS = 2,
	FIRST_FRAGMENT = 4,
	LATER_FRAGMENT = 8,
	// A SYN with ACK.
	ACCEPTS = 16,
	// It is inside a tunnel, and has no Ethernet header.
	BARE = 32,
};

enum family { NOT_IP, V4, V6 };

struct packet {
	// The outermost addresses, which are the ones that switches route by.
	struct address src, dst;
	// Each address of the innermost header, folded to a word.
	u64 inner_src, inner_dst;
	// The same for all fragments of a datagram.
	u64 datagram;
	// Where the next header starts. After parsing, the length of the headers that every segment repeats.
	u32 offset;
	// Where the innermost transport header starts, and where the outermost IP packet ends.
	u32 transport, end;
	// Bytes that the wire does not carry or that are not counted: VLAN tags, and the option that BIG TCP adds.
	u32 uncounted;
	// In network order. An ICMP echo's id is the asking end's port.
	u16 sport, dport;
	u16 ip_id;
	u8 family, protocol, flags;
	// The outermost TTL.
	u8 hops_left;
};

struct tally {
	u64 bytes, frames, padding;
};

#define SHORTEST_FRAME 60
#define ARP_FRAME 42
#define MAX_EXTENSION_HEADERS 6
#define MAX_OFFSET 0x3fff

// The packet's bytes in place if they are in its linear part, as they nearly always are, or else a copy.
static __always_inline void *peek(struct __sk_buff *skb, u32 offset, u32 length, void *copy)
{
	u64 bounded = offset & MAX_OFFSET;
	void *start = (void *)(long)skb->data + bounded;

	if (likely(start + length <= (void *)(long)skb->data_end))
		return start;
	return bpf_skb_load_bytes(skb, offset, copy, length) ? NULL : copy;
}

static __always_inline u64 fold_v6(u64 high, u64 low)
{
	return mix(mix(control.salt, high), low);
}

// Returns the ethertype after any VLAN tags.
static __always_inline u16 parse_ethernet(struct __sk_buff *skb, struct packet *p, bool outer)
{
	u16 copy, *type = peek(skb, p->offset + 12, 2, &copy);
	u16 ethertype = type ? *type : 0;

	p->offset += ETH_HLEN;
#pragma unroll
	for (int tag = 0; tag < 2; tag++) {
		if (likely(ethertype != bpf_htons(ETH_P_8021Q) && ethertype != bpf_htons(ETH_P_8021AD)))
			break;
		ethertype = bpf_skb_load_bytes(skb, p->offset + 2, &copy, 2) ? 0 : copy;
		p->offset += 4;
		p->uncounted += outer ? 4 : 0;
	}
	return ethertype;
}

static __always_inline void note_fragment(struct packet *p, u32 id, bool later)
{
	p->datagram = mix(mix(mix(control.salt, p->inner_src), p->inner_dst), id);
	p->flags |= later ? LATER_FRAGMENT : FIRST_FRAGMENT;
}

static __always_inline bool parse_v4(struct __sk_buff *skb, struct packet *p, bool outer)
{
	u32 copy[5];
	u8 *ip = peek(skb, p->offset, 20, copy);

	if (!ip)
		return false;
	u16 fragment = *(u16 *)(ip + 6);

	p->inner_src = *(u32 *)(ip + 12);
	p->inner_dst = *(u32 *)(ip + 16);
	p->ip_id = *(u16 *)(ip + 4);
	p->protocol = ip[9];
	if (outer) {
		p->family = V4;
		p->hops_left = ip[8];
		p->src.word[0] = p->inner_src;
		p->dst.word[0] = p->inner_dst;
		p->end = p->offset + bpf_ntohs(*(u16 *)(ip + 2));
	}
	p->offset += (ip[0] & 15) * 4;
	if (unlikely(fragment & bpf_htons(0x3fff)))
		note_fragment(p, p->ip_id | p->protocol << 16, fragment & bpf_htons(0x1fff));
	return true;
}

static __always_inline bool is_extension(u8 protocol)
{
	return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING || protocol == IPPROTO_FRAGMENT ||
	       protocol == IPPROTO_DSTOPTS || protocol == IPPROTO_AH;
}

// Global, so that the verifier checks the loop once and not once for each path that leads to it.
__noinline int skip_extensions(struct __sk_buff *skb, struct packet *p)
{
	if (!p)
		return 0;
	for (int n = 0; n < MAX_EXTENSION_HEADERS && is_extension(p->protocol) && !(p->flags & LATER_FRAGMENT); n++) {
		struct {
			u8 next, length;
			u16 detail;
			u32 id;
		} header;

		if (bpf_skb_load_bytes(skb, p->offset, &header, sizeof(header)))
			break;
		if (p->protocol == IPPROTO_FRAGMENT) {
			note_fragment(p, header.id, header.detail & bpf_htons(0xfff8));
			p->offset += 8;
		} else {
			if (p->protocol == IPPROTO_HOPOPTS && header.detail == bpf_htons(0xc204) && skb->gso_size)
				p->uncounted += 8;
			p->offset += p->protocol == IPPROTO_AH ? (header.length + 2) * 4 : (header.length + 1) * 8;
		}
		p->protocol = header.next;
	}
	return 0;
}

static __always_inline bool parse_v6(struct __sk_buff *skb, struct packet *p, bool outer)
{
	u64 copy[5];
	u64 *ip = peek(skb, p->offset, 40, copy);

	if (!ip)
		return false;
	p->inner_src = fold_v6(ip[1], ip[2]);
	p->inner_dst = fold_v6(ip[3], ip[4]);
	p->ip_id = 0;
	p->protocol = ((u8 *)ip)[6];
	p->offset += 40;
	if (outer) {
		p->family = V6;
		p->hops_left = ((u8 *)ip)[7];
		p->src = (struct address){ { ip[1], ip[2] } };
		p->dst = (struct address){ { ip[3], ip[4] } };
		p->end = p->offset + bpf_ntohs(((u16 *)ip)[2]);
	}
	if (unlikely(is_extension(p->protocol)))
		skip_extensions(skb, p);
	return true;
}

static __always_inline bool is_icmp(u8 protocol)
{
	return protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6;
}

static __always_inline void parse_transport(struct __sk_buff *skb, struct packet *p)
{
	u16 copy[7], *header;

	p->transport = p->offset;
	p->flags |= HAS_FLOW;
	if (unlikely(p->flags & LATER_FRAGMENT))
		return;
	if (p->protocol == IPPROTO_TCP) {
		if (!(header = peek(skb, p->offset, 14, copy)))
			return;
		p->sport = header[0];
		p->dport = header[1];
		p->offset += (((u8 *)header)[12] >> 4) * 4;
		if (((u8 *)header)[13] & TCP_SYN)
			p->flags |= ((u8 *)header)[13] & TCP_ACK ? ACCEPTS : OPENS;
	} else if (p->protocol == IPPROTO_UDP || p->protocol == IPPROTO_UDPLITE || p->protocol == IPPROTO_SCTP) {
		if (!(header = peek(skb, p->offset, 4, copy)))
			return;
		p->sport = header[0];
		p->dport = header[1];
		p->offset += p->protocol == IPPROTO_SCTP ? 12 : 8;
	} else if (is_icmp(p->protocol) && !bpf_skb_load_bytes(skb, p->offset, copy, 6)) {
		u8 type = *(u8 *)copy;

		if (type == (p->protocol == IPPROTO_ICMP ? 8 : 128))
			p->sport = copy[2];
		else if (type == (p->protocol == IPPROTO_ICMP ? 0 : 129))
			p->dport = copy[2];
		else
			p->flags &= ~HAS_FLOW;
	}
}

static __always_inline void parse_ip(struct __sk_buff *skb, struct packet *p, u16 ethertype, bool outer)
{
	if (ethertype == bpf_htons(ETH_P_IP) ? parse_v4(skb, p, outer) :
					       ethertype == bpf_htons(ETH_P_IPV6) && parse_v6(skb, p, outer))
		parse_transport(skb, p);
	else if (outer && ethertype == bpf_htons(ETH_P_ARP))
		p->end = ARP_FRAME + p->uncounted;
}

static __always_inline bool listed(const u16 ports[TUNNEL_PORTS], u16 port)
{
	return port == ports[0] || port == ports[1] || port == ports[2] || port == ports[3];
}

// Goes one level into VXLAN, Geneve, GRE or IP in IP.
__noinline int parse_tunnel(struct __sk_buff *skb, struct packet *p, int geneve)
{
	u16 ethertype;
	struct {
		u8 flags, version;
		u16 ethertype;
	} header;

	if (!p || bpf_skb_load_bytes(skb, p->offset, &header, sizeof(header)))
		return 0;
	if (p->protocol == IPPROTO_IPIP || p->protocol == IPPROTO_IPV6) {
		ethertype = p->protocol == IPPROTO_IPIP ? bpf_htons(ETH_P_IP) : bpf_htons(ETH_P_IPV6);
	} else if (p->protocol == IPPROTO_GRE) {
		if (header.version & 7)
			return 0;
		// A checksum, a key and a sequence number take four bytes each.
		p->offset += 4 + 4 * ((header.flags >> 7) + (header.flags >> 5 & 1) + (header.flags >> 4 & 1));
		ethertype = header.ethertype;
	} else if (geneve) {
		if (header.flags >> 6)
			return 0;
		p->offset += 8 + (header.flags & 0x3f) * 4;
		ethertype = header.ethertype;
	} else {
		if (!(header.flags & 0x08))
			return 0;
		p->offset += 8;
		ethertype = bpf_htons(ETH_P_TEB);
	}
	if (ethertype == bpf_htons(ETH_P_TEB))
		ethertype = parse_ethernet(skb, p, false);
	p->flags &= ~HAS_FLOW;
	p->sport = p->dport = 0;
	parse_ip(skb, p, ethertype, false);
	return 0;
}

static __always_inline bool is_tunnel_port(u16 port)
{
	return listed(control.vxlan_ports, port) || listed(control.geneve_ports, port);
}

// For tc, where the packet starts with its Ethernet header, unless the device has none.
__noinline int parse_frame(struct __sk_buff *skb, struct packet *p, int has_ethernet)
{
	if (!p)
		return 0;
	if (!has_ethernet)
		p->flags |= BARE;
	parse_ip(skb, p, has_ethernet ? parse_ethernet(skb, p, true) : skb->protocol, true);
	if (p->protocol == IPPROTO_TCP || unlikely(p->flags & LATER_FRAGMENT))
		return 0;
	if (p->protocol == IPPROTO_UDP) {
		if (unlikely(is_tunnel_port(p->dport)))
			parse_tunnel(skb, p, listed(control.geneve_ports, p->dport));
	} else if (p->protocol == IPPROTO_IPIP || p->protocol == IPPROTO_IPV6 || p->protocol == IPPROTO_GRE) {
		parse_tunnel(skb, p, false);
	}
	return 0;
}

// For the cgroup hooks, where it starts with its IP header.
__noinline int parse_datagram(struct __sk_buff *skb, struct packet *p)
{
	if (p)
		parse_ip(skb, p, skb->protocol, false);
	return 0;
}

// What Ethernet adds to a frame; or inside a tunnel, what WireGuard would.
static __always_inline u32 padding_of(const struct packet *p, u32 frame)
{
	if (p->flags & BARE)
		return -frame & 15;
	return frame < SHORTEST_FRAME ? SHORTEST_FRAME - frame : 0;
}

// tc sees an aggregate of many segments (GSO, GRO) with one copy of the headers; the wire carries one in each.
static __always_inline struct tally on_the_wire(struct __sk_buff *skb, const struct packet *p, bool received)
{
	u32 length = skb->len, size = skb->gso_size;

	if (!size || length <= p->offset) {
		// A short frame arrives with its padding.
		if (received && length <= SHORTEST_FRAME + p->uncounted && p->end >= p->offset && p->end < length)
			length = p->end;
		length -= p->uncounted;
		return (struct tally){ length, 1, padding_of(p, length) };
	}
	u32 headers = p->offset - p->uncounted, payload = length - p->offset;
	// Aggregates from a virtual machine or resized by another program do not say how many segments they hold.
	u64 frames = skb->gso_segs ?: (payload + size - 1) / size;
	u64 before_last = (frames - 1) * size;
	u32 last = payload > before_last ? payload - before_last : size;

	return (struct tally){ payload + frames * headers, frames,
			       (frames - 1) * padding_of(p, headers + size) + padding_of(p, headers + last) };
}
