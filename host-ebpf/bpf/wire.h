// Counts any packet at tc, and finds its owner.
#pragma once

#include "fast_path.h"
#include "guests.h"

// A container's datagrams can still be on their way here when their socket is closed and its flows are forgotten.
__noinline int recall_closed(struct __sk_buff *skb, struct packet *p, u64 *owner)
{
	if (!p || !owner)
		return 0;
	struct identity before = { flow_before_nat(skb, 1), .sport = p->sport, .dport = p->dport, .protocol = p->protocol };

	if (!before.flow && !(p->flags & LATER_FRAGMENT))
		before.flow = flow_hash(p->inner_src, p->inner_dst, p->sport, p->dport, p->protocol, 1);
	*owner = recall(before.flow);
	if (*owner && (p->flags & FIRST_FRAGMENT))
		join_fragments(skb, p, &before);
	return 0;
}

// For a packet that leaves with no socket, or with one of the kernel's.
__noinline int recall_sender(struct __sk_buff *skb, struct packet *p, u64 flow, u64 *owner)
{
	if (!p || !owner)
		return 0;
	u64 original = flow_before_nat(skb, 0);

	if (original && original != flow && (*owner = recall(original)))
		remember(flow, *owner);
	else
		*owner = recall(flow);
	if (!*owner && p->protocol != IPPROTO_TCP)
		recall_closed(skb, p, owner);
	if (!*owner && !skb->ingress_ifindex)
		*owner = queue_pair_of(skb, p, false);
	return 0;
}

// Every other jiffy, adds a socket's round-trip time and new retransmits to the sum that its packet went into.
static __always_inline void note_fare(struct bpf_sock *sk, struct tag *tag, u32 epoch, u64 key)
{
	u32 now = bpf_jiffies64() | 1;
	struct tcp_sock *tcp = bpf_skc_to_tcp_sock(sk);
	struct count *sum = tcp ? find_count(epoch, key) : NULL;

	if (!sum) {
		tag->looked = now;
		return;
	}
	// An end that only receives has had nothing acknowledged since the handshake, and keeps an estimate of its own.
	u32 rtt = tcp->srtt_us, of_receiver = tcp->rcv_rtt_est.rtt_us, retransmits = tcp->total_retrans;

	if (tcp->bytes_received > tcp->bytes_acked && of_receiver)
		rtt = of_receiver;
	if (tag->looked && retransmits != tag->retransmits)
		__sync_fetch_and_add(&sum->retransmits, retransmits - tag->retransmits);
	tag->looked = now;
	tag->retransmits = retransmits;
	__sync_fetch_and_add(&sum->rtt_samples, rtt != 0);
	__sync_fetch_and_add(&sum->rtt_micros, rtt >> 3);
}

// A tunnel in the kernel keeps the socket of the packet that it wraps, and the flow on the wire is then not the socket's.
static __always_inline bool is_wrapped(struct __sk_buff *skb, struct bpf_sock *sk, const struct identity *identity)
{
	if (sk->type == SOCK_RAW || (sk->family != AF_INET && sk->family != AF_INET6))
		return false;
	if (sk->protocol != identity->protocol)
		return true;
	if (identity->protocol != IPPROTO_UDP || likely(sk->src_port == bpf_ntohs(identity->sport)) || !sk->src_port)
		return false;
	u64 original = flow_before_nat(skb, 0);

	return !original || original == identity->flow;
}

// What a packet that leaves was found to be.
struct sent {
	u64 owner, flow;
	// The current thread, if that has been looked at as the socket's user.
	u64 sender;
	u32 service;
	// The flow's other packets are like it.
	bool is_typical;
	// Its socket's TCP has not been looked at in these two jiffies.
	bool is_fare_due;
};

__noinline int name_sent(struct __sk_buff *skb, struct packet *p, struct sent *sent)
{
	if (!p || !sent)
		return 0;
	struct identity identity = identify(skb, p, false);
	u64 flow = identity.flow, sender = 0;
	u64 owner = skb->ingress_ifindex ? 0 : wireguard_on(identity.protocol, identity.sport);
	struct bpf_sock *sk = owner ? NULL : full_socket(skb);
	// A tap has a socket of its own, which says nothing of its guest.
	struct tag *tag = sk && sk->family != AF_UNSPEC ? tag_of(sk) : NULL;
	bool has_owner = tag && tag->owner, wrapped = has_owner && is_wrapped(skb, sk, &identity);
	bool is_ipsec = unlikely(may_be_ipsec(identity.protocol, identity.sport, identity.dport));

	if (is_ipsec)
		note_ipsec();
	if (likely(has_owner)) {
		// A packet socket passes no cgroup hook, and sends from its own system call.
		bool is_followed = control.follows_senders || (sk->family != AF_INET && sk->family != AF_INET6);

		if (!is_followed || follow_sender(sk, tag))
			sender = current_thread();
		settle_role(sk, tag, true);
		owner = tag->owner;
		if (!wrapped && flow && !tag->closed)
			remember(tag->flow = flow, owner);
	} else if (owner) {
		remember(flow, owner);
	} else if (is_ipsec && skb->hash && (owner = recall(flow_by_hash(skb)))) {
		wrapped = true;
	} else if (flow) {
		recall_sender(skb, p, flow, &owner);
	}
	if (control.has_guest_ports && !has_owner && !without_stand_ins(owner)) {
		u64 before = owner;

		name_guest(skb, p, &owner);
		// IPsec's flow may be this host's own, and shared by others.
		if (owner != before && flow && !is_ipsec)
			rewrite(flow, owner);
	}
	if (!owner && is_ipsec && skb->ingress_ifindex)
		owner = STAND_IN(FORWARDED, 0);
	// In a tunnel that is not read, the ports are the tunnel's, and the socket's role says nothing of them.
	u32 role = wrapped || (has_owner && sk->protocol != identity.protocol) ? ROLE_UNKNOWN : owner & ROLE_MASK;

	*sent = (struct sent){ owner, flow, sender, service_of(identity.protocol, identity.sport, identity.dport, role),
			       .is_typical = role == (owner & ROLE_MASK) && !wrapped };
	if (has_owner && !wrapped && p->protocol == IPPROTO_TCP) {
		u32 now = bpf_jiffies64() | 1;

		// A first SYN has nothing to tell.
		if (!tag->looked && sk->state == BPF_TCP_SYN_SENT)
			tag->looked = now;
		sent->is_fare_due = tag->looked != now;
	}
	return 0;
}

__noinline int book_sent(struct __sk_buff *skb, struct packet *p, struct sent *sent)
{
	if (!p || !sent)
		return 0;
	struct tally tally = on_the_wire(skb, p, false);
	u32 epoch = control.epoch;
	u64 wanted, count = book(skb->ifindex, p, &tally, sent->owner, sent->service, epoch, false, &wanted);
	struct shortcut *shortcut = sent->is_typical ? leave_shortcut(skb, p, sent->flow, sent->owner, wanted, epoch) : NULL;

	if (shortcut) {
		shortcut->looked = bpf_jiffies64();
		shortcut->sender = sent->sender;
	}
	note_peak(lane_of(skb->ifindex, false), tally.bytes, tally.frames, sent->owner & ~ROLE_MASK);
	struct bpf_sock *sk = sent->is_fare_due ? full_socket(skb) : NULL;
	struct tag *tag = sk ? find_tag(sk, sk->state) : NULL;

	if (tag)
		note_fare(sk, tag, epoch, count);
	return 0;
}

// tc's programs never run on top of each other on one core.
static __always_inline struct packet *read_packet(struct __sk_buff *skb, struct core *core, bool has_ethernet)
{
	struct packet *p = (void *)core->packet;

	_Static_assert(sizeof(*p) <= sizeof(core->packet), "a packet must fit");
	*p = (struct packet){};
	parse_frame(skb, p, has_ethernet);
	return p;
}

__noinline int count_sent(struct __sk_buff *skb, int has_ethernet)
{
	struct core *core = only_value(&cores);
	struct sent sent = {};

	if (!core)
		return 0;
	struct packet *p = read_packet(skb, core, has_ethernet);

	name_sent(skb, p, &sent);
	book_sent(skb, p, &sent);
	return 0;
}

__noinline int book_received(struct __sk_buff *skb, struct packet *p)
{
	if (!p)
		return 0;
	struct identity identity = identify(skb, p, true);
	u32 ifindex = skb->ifindex;
	u64 owner = 0;

	if (unlikely(p->flags & OPENS))
		remember(identity.flow, 0);
	else if (identity.flow && (p->protocol == IPPROTO_TCP || control.sees_close))
		owner = recall(identity.flow);
	bool is_named = owner;

	// These stand in only until a socket takes the packet.
	if (!is_named) {
		owner = wireguard_on(identity.protocol, identity.dport) ?: queue_pair_of(skb, p, true);
		identity.fingerprint = identity.fingerprint ?: fingerprint(skb, p);
	}
	u32 service = service_of(identity.protocol, identity.dport, identity.sport, owner & ROLE_MASK);
	struct tally tally = on_the_wire(skb, p, true);
	u32 epoch = control.epoch;

	if (unlikely(control.has_ipsec) && was_decrypted(skb, NULL)) {
		book(INSIDE_IPSEC, p, &tally, owner, 0, epoch, true, NULL);
		was_decrypted(skb, p);
		ifindex |= DECRYPTED;
	}
	u64 wanted, count = book(ifindex, p, &tally, owner, service, epoch, true, is_named ? &wanted : NULL);

	if (is_named && ifindex == skb->ifindex)
		leave_shortcut(skb, p, identity.flow, owner, wanted, epoch);
	note_peak(lane_of(ifindex, true), tally.bytes, tally.frames, owner & ~ROLE_MASK);
	if (unlikely(!is_named && identity.flow))
		leave_note(&identity, &tally, count, epoch);
	return 0;
}

static __always_inline void count_received(struct __sk_buff *skb, bool has_ethernet)
{
	struct core *core = only_value(&cores);

	if (!core)
		return;
	struct packet *p = read_packet(skb, core, has_ethernet);

	if (unlikely(may_be_ipsec(p->protocol, p->sport, p->dport))) {
		core->ipsec_arrived = bpf_jiffies64();
		note_ipsec();
	}
	book_received(skb, p);
}
