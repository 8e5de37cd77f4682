// Count at the wire, name from the socket.
//
// Only the two tc programs count, so the claims add up to the NIC's counter whatever the others do. The cgroup
// programs work out names, which those of drops.h use too. No program drops, delays or changes a packet.
#include "drops.h"
#include "owners.h"
#include "peaks.h"
#include "trail.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Under both tcx and clsact: go on to the next program.
#define TC_NEXT (-1)
#define ALLOW 1

static __always_inline struct bpf_sock *full_socket(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;

	return sk ? bpf_sk_fullsock(sk) : NULL;
}

static __always_inline struct identity identify(struct __sk_buff *skb, struct packet *p, bool received)
{
	struct identity identity = { .sport = p->sport, .dport = p->dport, .protocol = p->protocol };

	if (likely(p->flags & HAS_FLOW))
		identity.flow = flow_of(p, received);
	if (unlikely(p->flags & (FIRST_FRAGMENT | LATER_FRAGMENT)))
		join_fragments(skb, p, &identity);
	return identity;
}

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

// Every other jiffy, adds a socket's round-trip time and new retransmits to the sum that its packet went into.
static __always_inline void note_fare(struct bpf_sock *sk, struct tag *tag, u32 epoch, u64 key)
{
	u32 now = bpf_jiffies64() | 1;

	if (likely(tag->looked == now))
		return;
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
	if (tag->looked)
		sum->retransmits += retransmits - tag->retransmits;
	tag->looked = now;
	tag->retransmits = retransmits;
	sum->rtt_samples += rtt != 0;
	sum->rtt_micros += rtt >> 3;
}

SEC("classifier")
int reconcile_tx(struct __sk_buff *skb)
{
	struct control *settings = only_value(&control);
	struct packet p = {};

	if (!settings)
		return TC_NEXT;
	parse_frame(skb, &p, settings);
	struct identity identity = identify(skb, &p, false);
	u64 flow = identity.flow, owner = 0;
	struct bpf_sock *sk = full_socket(skb);
	struct tag *tag = sk ? tag_of(sk) : NULL;

	if (likely(tag && tag->owner)) {
		// A packet socket passes no cgroup hook, and sends from its own system call.
		if (unlikely(sk->family != AF_INET && sk->family != AF_INET6))
			follow_user(sk, tag);
		settle_role(sk, tag, true);
		owner = tag->owner;
		// Once a window is enough, which spares most packets the flow table's cache line.
		if (unlikely(tag->remembered != flow + owner + settings->epoch) && flow && !tag->closed) {
			tag->remembered = flow + owner + settings->epoch;
			remember(flow, owner);
		}
	} else if (flow) {
		u64 original = flow_before_nat(skb, 0);

		if (original && original != flow && (owner = recall(original)))
			remember(flow, owner);
		else
			owner = recall(flow);
		if (!owner && p.protocol != IPPROTO_TCP)
			recall_closed(skb, &p, &owner);
	}
	// In a tunnel that is not read, the ports are the tunnel's, and the socket's role says nothing of them.
	u32 role = sk && sk->protocol != identity.protocol ? ROLE_UNKNOWN : owner & ROLE_MASK;
	u32 service = service_of(identity.protocol, identity.sport, identity.dport, role);
	struct tally tally = on_the_wire(skb, &p, false);
	u32 epoch = settings->epoch;
	u64 count = book(skb->ifindex, &p, &tally, owner, service, epoch, false);

	if (sk && tag && p.protocol == IPPROTO_TCP)
		note_fare(sk, tag, epoch, count);
	note_peak(lane_of(settings, skb->ifindex, false), tally.bytes, tally.frames, owner & ~ROLE_MASK);
	return TC_NEXT;
}

SEC("classifier")
int reconcile_rx(struct __sk_buff *skb)
{
	struct control *settings = only_value(&control);
	struct packet p = {};

	if (!settings)
		return TC_NEXT;
	parse_frame(skb, &p, settings);
	struct identity identity = identify(skb, &p, true);
	u64 owner = 0;

	if (unlikely(p.flags & OPENS))
		remember(identity.flow, 0);
	else if (identity.flow && (p.protocol == IPPROTO_TCP || settings->sees_close))
		owner = recall(identity.flow);
	u32 service = service_of(identity.protocol, identity.dport, identity.sport, owner & ROLE_MASK);
	struct tally tally = on_the_wire(skb, &p, true);
	u32 epoch = settings->epoch;
	u64 count = book(skb->ifindex, &p, &tally, owner, service, epoch, true);

	note_peak(lane_of(settings, skb->ifindex, true), tally.bytes, tally.frames, owner & ~ROLE_MASK);
	if (unlikely(!owner && identity.flow)) {
		identity.fingerprint = identity.fingerprint ?: fingerprint(skb, &p);
		leave_note(&identity, &tally, count, epoch);
	}
	return TC_NEXT;
}

SEC("cgroup/sock_create")
int reconcile_open(struct bpf_sock *sk)
{
	struct tag *tag = bpf_sk_storage_get(&tags, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);

	if (tag) {
		tag->foreign = is_foreign(as_address(sk));
		give_to_current(tag, current_process());
	}
	return ALLOW;
}

SEC("cgroup/sock_release")
int reconcile_close(struct bpf_sock *sk)
{
	struct tag *tag = sk->type == SOCK_STREAM ? NULL : bpf_sk_storage_get(&tags, sk, NULL, 0);

	if (tag) {
		tag->closed = true;
		forget_flows_of(as_address(sk), tag);
	}
	return ALLOW;
}

SEC("cgroup_skb/egress")
int reconcile_send(struct __sk_buff *skb)
{
	struct bpf_sock *sk = full_socket(skb);

	if (!sk)
		return ALLOW;
	// TCP also sends from interrupts, on top of any process; but never while a process has the socket locked.
	struct sock *tcp = sk->type == SOCK_STREAM ? (void *)bpf_skc_to_tcp_sock(sk) : NULL;
	bool by_user = tcp ? tcp->sk_lock.owned : sk->type != SOCK_STREAM;
	u64 sleeper = tcp && !by_user ? sleeper_on((void *)tcp) : 0;

	if (tcp && !by_user && !sleeper && tcp->__sk_common.skc_net.net->ns.inum == own_netns)
		return ALLOW;
	struct tag *tag = tag_of(sk);

	if (!tag)
		return ALLOW;
	if (by_user)
		follow_user(sk, tag);
	else if (sleeper)
		follow_sleeper(sleeper, tag);
	settle_role(sk, tag, true);
	if (unlikely(tag->foreign) && tag->owner && !tag->closed) {
		struct packet p = {};

		parse_datagram(skb, &p);
		if (p.flags & HAS_FLOW)
			remember(flow_of(&p, false), tag->owner);
	}
	return ALLOW;
}

SEC("cgroup_skb/ingress")
int reconcile_recv(struct __sk_buff *skb)
{
	struct trail *own = only_value(&trail);

	if (likely(!own || !own->waiting))
		return ALLOW;
	if (!is_fresh(own->written)) {
		own->waiting = 0;
		return ALLOW;
	}
	struct packet p = {};

	parse_datagram(skb, &p);
	u64 wanted = fingerprint(skb, &p);
	struct note *note = note_for(own, wanted);
	struct bpf_sock *sk = note->fingerprint == wanted && is_fresh(note->written) ? full_socket(skb) : NULL;

	// A raw socket gets a copy of every packet of its protocol, whoever it is for.
	if (!sk || (sk->type == SOCK_RAW && (is_icmp(p.protocol) || p.sport || p.dport)))
		return ALLOW;
	struct tag *tag = tag_of(sk);

	note->fingerprint = 0;
	own->waiting--;
	if (!tag || !tag->owner || !note->flow)
		return ALLOW;
	settle_role(sk, tag, false);
	if (note->local_port != p.dport)
		tag->wire_port = note->local_port;
	remember(note->flow, tag->owner);
	transfer(note, tag->owner, service_of(p.protocol, note->local_port, p.sport, tag->owner & ROLE_MASK));
	return ALLOW;
}

// The only sign that a socket has changed hands, if its new user never sends.
SEC("lsm_cgroup/socket_recvmsg")
int reconcile_read(u64 *arguments)
{
	struct sock *sk = ((struct socket *)arguments[0])->sk;
	struct tag *tag = sk ? bpf_sk_storage_get(&tags, sk, NULL, 0) : NULL;

	if (tag)
		follow_user(sk, tag);
	return ALLOW;
}

// Where that program is not allowed, the next best signs: a datagram read with its sender's address, and the look
// that a process takes at a socket it was handed. A look proves less than a read, since systemd looks at sockets
// that it has handed on, so it gives the socket only to a process younger than the owner.
static __always_inline int on_address(struct bpf_sock_addr *call, bool reading)
{
	struct bpf_sock *sk = call->sk;
	struct tag *tag = bpf_sk_storage_get(&tags, sk, NULL, 0);

	if (tag && (reading || current_start() >= tag->born))
		follow_user(sk, tag);
	return ALLOW;
}

#define ON_ADDRESS(name, hook, reading) \
	SEC("cgroup/" hook) int reconcile_##name(struct bpf_sock_addr *call) { return on_address(call, reading); }

ON_ADDRESS(from4, "recvmsg4", true)
ON_ADDRESS(from6, "recvmsg6", true)
ON_ADDRESS(name4, "getsockname4", false)
ON_ADDRESS(name6, "getsockname6", false)
ON_ADDRESS(peer4, "getpeername4", false)
ON_ADDRESS(peer6, "getpeername6", false)
