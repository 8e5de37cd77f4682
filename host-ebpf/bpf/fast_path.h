// The usual packet: plain TCP or UDP, of a flow that its core has lately counted, and whose owner is still the same.
//
// A call costs as much as all the rest, and so does each load that has to wait for another. So there is none of the
// first, and the three tables are read side by side. Any other packet is left for wire.h, which prepares the shortcut.
#pragma once

#include "carriers.h"
#include "peaks.h"

#define PLAIN_V4 (ETH_HLEN + 20)
#define PLAIN_V6 (ETH_HLEN + 40)

// Reads what on_the_wire and ends_of need, if the packet has no VLAN tag, option or fragment, and opens no connection.
static __always_inline bool parse_plain(struct __sk_buff *skb, struct packet *p, enum family family)
{
	u8 *frame = (void *)(long)skb->data, *ip = frame + ETH_HLEN, *transport = frame + (family == V4 ? PLAIN_V4 : PLAIN_V6);
	void *end = (void *)(long)skb->data_end;

	if ((void *)transport + 8 > end || ((u16 *)frame)[6] != bpf_htons(family == V4 ? ETH_P_IP : ETH_P_IPV6))
		return false;
	p->offset = transport - frame;
	if (family == V4) {
		if (unlikely(ip[0] != 0x45 || (((u16 *)ip)[3] & bpf_htons(0x3fff))))
			return false;
		p->protocol = ip[9];
		p->inner_src = ((u32 *)ip)[3];
		p->inner_dst = ((u32 *)ip)[4];
		p->end = ETH_HLEN + bpf_ntohs(((u16 *)ip)[1]);
	} else {
		p->protocol = ip[6];
		p->inner_src = fold_v6(((u64 *)ip)[1], ((u64 *)ip)[2]);
		p->inner_dst = fold_v6(((u64 *)ip)[3], ((u64 *)ip)[4]);
		p->end = p->offset + bpf_ntohs(((u16 *)ip)[2]);
	}
	p->sport = ((u16 *)transport)[0];
	p->dport = ((u16 *)transport)[1];
	if (p->protocol != IPPROTO_TCP) {
		p->offset += 8;
		return true;
	}
	if (unlikely((void *)transport + 14 > end))
		return false;
	p->offset += (transport[12] >> 4) * 4;
	return likely((transport[13] & (TCP_SYN | TCP_ACK)) != TCP_SYN);
}

static __always_inline struct shortcut *shortcut_for(struct core *core, u64 flow)
{
	return &core->shortcuts[flow & (SHORTCUTS - 1)];
}

// Differs if the packet is another flow's, on another interface, or in another window, or if its flow has changed hands.
static __always_inline u64 check_of(u64 flow, u64 owner, u32 ifindex, u32 epoch)
{
	return flow + owner + ((u64)ifindex << 32 | epoch);
}

// Lets the flow's next packets skip wire.h, if they are like this one. Those that are sent must also wait for `sender`.
static __always_inline struct shortcut *leave_shortcut(struct __sk_buff *skb, const struct packet *p, u64 flow, u64 owner,
						       u64 wanted, u32 epoch)
{
	struct core *core = only_value(&cores);
	bool is_trusted = p->protocol == IPPROTO_TCP || (p->protocol == IPPROTO_UDP && control.sees_close);

	if (!core || !owner || !is_trusted || p->transport != (p->family == V4 ? PLAIN_V4 : PLAIN_V6) ||
	    (p->flags & (FIRST_FRAGMENT | LATER_FRAGMENT)) || may_be_ipsec(p->protocol, p->sport, p->dport))
		return NULL;
	struct shortcut *shortcut = shortcut_for(core, flow);
	u64 check = check_of(flow, owner, skb->ifindex, epoch);

	if (shortcut->check != check)
		*shortcut = (struct shortcut){ check, .lane = lane_of(skb->ifindex, true) };
	shortcut->wanted = wanted;
	return shortcut;
}

// Whether the flow's socket has been looked at in this jiffy, and no other thread is sending on it now.
static __always_inline bool has_same_sender(struct __sk_buff *skb, const struct shortcut *shortcut, u8 protocol)
{
	struct bpf_sock *sk = skb->sk;

	if (unlikely(shortcut->looked != (u32)bpf_jiffies64()))
		return false;
	if (likely(shortcut->sender == current_thread()) || !sk)
		return true;
	if (protocol != IPPROTO_TCP)
		return false;
	struct sock *tcp = (void *)bpf_skc_to_tcp_sock(sk);

	return !tcp || !tcp->sk_lock.owned;
}

static __always_inline bool count_plain(struct __sk_buff *skb, enum family family, bool received)
{
	struct core *core = only_value(&cores);
	struct packet p = {};

	if (unlikely(!core || !parse_plain(skb, &p, family)))
		return false;
	u32 epoch = control.epoch;
	u64 ends = ends_of(&p, received), flow = ends ^ generation_for(p.protocol, received ? p.dport : p.sport, 0);
	struct shortcut *shortcut = shortcut_for(core, ends);
	u64 wanted = *(volatile u64 *)&shortcut->wanted, owner = recall_in(set_of(ends), flow);
	struct recent_sum *recent = recent_sum_for(epoch, wanted);

	if (unlikely(shortcut->check != check_of(flow, owner, skb->ifindex, epoch) || !recent || recent->wanted != wanted))
		return false;
	if (unlikely(received ? control.has_ipsec && was_decrypted(skb, NULL) : !has_same_sender(skb, shortcut, p.protocol)))
		return false;
	struct tally tally = on_the_wire(skb, &p, received);

	add(received ? &recent->rx : &recent->tx, &tally);
	note_peak(shortcut->lane + !received, tally.bytes, tally.frames, owner & ~ROLE_MASK);
	return true;
}

// Returns whether the packet has been counted.
static __always_inline bool count_usual(struct __sk_buff *skb, bool received)
{
	return likely(skb->protocol == bpf_htons(ETH_P_IP)) ? count_plain(skb, V4, received) : count_plain(skb, V6, received);
}
