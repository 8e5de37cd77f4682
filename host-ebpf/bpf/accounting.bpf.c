// Count at the wire, name from the socket.
//
// Only the two tc programs on a NIC count its bytes, so the claims add up to the NIC's counter whatever the others do.
// Those work out names, which the programs of drops.h use too. No program drops, delays or changes a packet.
#include "drops.h"
#include "waiters.h"
#include "wire.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Under both tcx and clsact: go on to the next program.
#define TC_NEXT (-1)
#define ALLOW 1

SEC("classifier")
int reconcile_tx(struct __sk_buff *skb)
{
	if (unlikely(!count_usual(skb, false)))
		count_sent(skb, true);
	return TC_NEXT;
}

SEC("classifier")
int reconcile_rx(struct __sk_buff *skb)
{
	if (unlikely(!count_usual(skb, true)))
		count_received(skb, true);
	return TC_NEXT;
}

// The same two on a tunnel's device.
SEC("classifier")
int reconcile_seal(struct __sk_buff *skb)
{
	count_sent(skb, false);
	return TC_NEXT;
}

SEC("classifier")
int reconcile_peel(struct __sk_buff *skb)
{
	// What IPsec has decrypted keeps the Ethernet header that it came with.
	count_received(skb, BPF_CORE_READ((struct sk_buff *)skb, mac_len) == ETH_HLEN);
	return TC_NEXT;
}

SEC("cgroup/sock_create")
int reconcile_open(struct bpf_sock *sk)
{
	struct core *core = only_value(&cores);
	struct tag *tag = new_tag(sk);

	if (core && tag) {
		u64 process = current_process();

		tag->foreign = current_netns() != own_netns;
		give_to_current(tag, process, core->opener == process);
		core->opener = tag->owner;
	}
	return ALLOW;
}

SEC("cgroup/post_bind4")
int reconcile_bind4(struct bpf_sock *sk)
{
	store_tag(sk);
	return ALLOW;
}

SEC("cgroup/post_bind6")
int reconcile_bind6(struct bpf_sock *sk)
{
	store_tag(sk);
	return ALLOW;
}

SEC("cgroup/sock_release")
int reconcile_close(struct bpf_sock *sk)
{
	if (sk->type == SOCK_STREAM) {
		free_seat(sk);
		return ALLOW;
	}
	struct tag *tag = bpf_sk_storage_get(&tags, sk, NULL, 0);

	if (tag) {
		tag->closed = true;
		forget_flows_of(as_address(sk), tag);
	}
	return ALLOW;
}

// Returns whether the socket's next packets in this jiffy can be left alone.
__noinline int name_for_the_router(struct __sk_buff *skb)
{
	struct bpf_sock *sk = full_socket(skb);
	struct tag *tag = sk ? tag_of(sk) : NULL;

	if (!tag || !tag->foreign)
		return true;
	follow_sender(sk, tag);
	settle_role(sk, tag, true);
	if (!tag->owner || tag->closed)
		return false;
	struct packet p = {};

	parse_datagram(skb, &p);
	if (p.flags & HAS_FLOW)
		remember(flow_of(&p, false), tag->owner);
	if (control.has_ipsec && skb->hash)
		remember(flow_by_hash(skb), tag->owner);
	return false;
}

// A container's packet loses its socket where the host routes it. This is attached only once there are containers.
SEC("cgroup_skb/egress")
int reconcile_send(struct __sk_buff *skb)
{
	struct core *core = only_value(&cores);
	struct bpf_sock *sk = skb->sk;

	if (!core || !sk)
		return ALLOW;
	// The port tells a socket from the one that had its memory a moment ago.
	u64 stamp = mix(number_of(sk), sk->src_port) + bpf_jiffies64();

	if (unlikely(core->sender_seen != stamp) && name_for_the_router(skb))
		core->sender_seen = stamp;
	return ALLOW;
}

__noinline int name_by_note(struct __sk_buff *skb)
{
	struct core *core = only_value(&cores);
	struct packet p = {};

	parse_datagram(skb, &p);
	struct note *note = find_note(skb, &p);
	struct bpf_sock *sk = note ? full_socket(skb) : NULL;

	// A raw socket gets a copy of every packet of its protocol, whoever it is for.
	if (!core || !sk || (sk->type == SOCK_RAW && (is_icmp(p.protocol) || p.sport || p.dport)))
		return 0;
	// A listener that was never bound.
	if (sk->state == BPF_TCP_LISTEN)
		store_tag(sk);
	struct tag *tag = tag_of(sk);

	take_note(core, note);
	if (!tag || !tag->owner || !note->flow)
		return 0;
	settle_role(sk, tag, false);
	if (note->local_port != p.dport)
		tag->wire_port = note->local_port;
	remember(note->flow, tag->owner);
	transfer(note, tag->owner, service_of(p.protocol, note->local_port, p.sport, tag->owner & ROLE_MASK));
	return 0;
}

SEC("cgroup_skb/ingress")
int reconcile_recv(struct __sk_buff *skb)
{
	struct core *core = only_value(&cores);

	if (!core)
		return ALLOW;
	if (control.follows_waiters)
		watch_waiters(skb, core);
	if (unlikely(has_notes(core)))
		name_by_note(skb);
	if (unlikely(control.has_ipsec) && is_fresh(core->ipsec_arrived))
		count_decrypted(skb);
	return ALLOW;
}

// The only sign that a socket has changed hands, if its new user never sends.
SEC("lsm_cgroup/socket_recvmsg")
int reconcile_read(u64 *arguments)
{
	struct sock *sk = ((struct socket *)arguments[0])->sk;
	struct tag *tag = sk ? find_tag(sk, BPF_TCP_ESTABLISHED) : NULL;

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
	struct core *core = only_value(&cores);
	u64 stamp = mix(number_of(sk), current_thread()) + bpf_jiffies64();

	if (!core || (reading && likely(core->reader_seen == stamp)))
		return ALLOW;
	struct tag *tag = find_tag(sk, BPF_TCP_ESTABLISHED);

	if (tag && (reading || current_start() >= tag->born))
		follow_user(sk, tag);
	if (reading)
		core->reader_seen = stamp;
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
