// Why the kernel dropped a packet, and whose it was. Nothing here runs for a packet that gets through.
#pragma once

#include "drop_sums.h"
#include "owners.h"

// What to do for each of the kernel's reasons. Their numbers move, so the loader fills this in from BTF.
enum drop_rule { DROP_COUNT, DROP_IGNORE, DROP_BY_SITE, DROP_BY_NEXT_HOP, DROP_IN_READER };
#define DROP_RULES 256
const volatile u8 drop_rules[DROP_RULES] = {};

// Reasons of our own, above any that the kernel has. src/drop_reasons.rs names them.
enum { STALLED = 0x7fff0000, STALLED_LARGE, UNANSWERED, BLACK_HOLE, LOOKUP_FAILED, ROUTE_REJECTED };

#define IFF_LOOPBACK 8
#define LOOPBACK_INDEX 1
#define MAIN_TABLE 254
#define RTF_REJECT 0x200
// What an IPv4 lookup ends in, and the metric that an IPv6 one finds, when a table has no route.
#define NOT_IN_TABLE -11
#define METRIC_OF_NO_ROUTE 0xffffffff
#define TCP_FIN_OR_RST 0x05
// With the usual least timeout of 200 ms, the third comes after 1.4 s of silence.
#define TIMEOUTS_OF_A_STALL 3
// Payloads of less pass any tunnel; and only longer packets can be aggregates.
#define LARGE 1200
// A packet with more than this is not headers alone.
#define LONGEST_HEADERS 120

// The containers' network namespaces. The drops of any other but our own are not this host's.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1024);
	__type(key, u32);
	__type(value, u8);
} drop_namespaces SEC(".maps");

static __always_inline bool is_watched(u32 netns)
{
	return netns == own_netns || bpf_map_lookup_elem(&drop_namespaces, &netns);
}

static __always_inline u64 owner_of(struct sock *sk)
{
	struct tag *tag = find_tag(sk, sk->__sk_common.skc_state);

	if (tag)
		return tag->owner & ~ROLE_MASK;
	// A connection that is half open or has ended has only the first part of a socket.
	if (sk->__sk_common.skc_state == BPF_TCP_NEW_SYN_RECV || sk->__sk_common.skc_state == BPF_TCP_TIME_WAIT)
		return 0;
	u64 inode = sk->sk_socket->file->f_inode->i_ino;
	u64 *owner = bpf_map_lookup_elem(&inherited, &inode);

	return owner ? *owner & ~ROLE_MASK : inode ? OWNER(OWNER_USER, sk->sk_uid.val) : 0;
}

// TCP can drop a segment before it has its IP header.
static __always_inline void ends_of_connection(struct drop_sum *drop, struct sock *sk, u32 length)
{
	struct sock_common *common = &sk->__sk_common;
	u8 state = common->skc_state;

	drop->family = common->skc_family == AF_INET6 ? V6 : V4;
	if (drop->family == V4)
		drop->dst.word[0] = common->skc_daddr;
	else if (bpf_core_field_exists(common->skc_v6_daddr))
		bpf_core_read(&drop->dst, sizeof(drop->dst), &as_address(sk)->__sk_common.skc_v6_daddr);
	drop->protocol = IPPROTO_TCP;
	drop->sport = bpf_htons(common->skc_num);
	drop->dport = common->skc_dport;
	if (state == BPF_TCP_SYN_SENT || state == BPF_TCP_SYN_RECV || state == BPF_TCP_NEW_SYN_RECV)
		drop->marks |= MARK_OPENING;
	else if (state != BPF_TCP_ESTABLISHED && state != BPF_TCP_CLOSE_WAIT && length <= LONGEST_HEADERS)
		drop->marks |= MARK_CLOSING;
}

static __always_inline bool is_connection(struct sock *sk)
{
	u8 state = sk->__sk_common.skc_state;

	return sk->__sk_common.skc_dport &&
	       (state == BPF_TCP_NEW_SYN_RECV || state == BPF_TCP_TIME_WAIT || sk->sk_protocol == IPPROTO_TCP);
}

// Reads past no options or extension headers, so a packet that has them is known by its addresses alone.
static __always_inline void ends_of_packet(struct drop_sum *drop, struct sk_buff *skb)
{
	u64 copy[7];
	u8 *ip = (u8 *)copy;
	u16 ethertype = skb->protocol, ports[2];
	u8 flags;
	bool has_ports;

	if (ethertype != bpf_htons(ETH_P_IP) && ethertype != bpf_htons(ETH_P_IPV6))
		return;
	// The buffer ends with its shared part, so this much can be read behind any header.
	if (bpf_probe_read_kernel(copy, sizeof(copy), skb->head + skb->network_header))
		return;
	if (ip[0] >> 4 == 4) {
		drop->family = V4;
		drop->protocol = ip[9];
		drop->src.word[0] = ((u32 *)ip)[3];
		drop->dst.word[0] = ((u32 *)ip)[4];
		has_ports = ip[0] == 0x45 && !(((u16 *)ip)[3] & bpf_htons(0x1fff));
		ports[0] = ((u16 *)ip)[10], ports[1] = ((u16 *)ip)[11], flags = ip[33];
	} else if (ip[0] >> 4 == 6) {
		drop->family = V6;
		drop->protocol = ip[6];
		drop->src = (struct address){ { copy[1], copy[2] } };
		drop->dst = (struct address){ { copy[3], copy[4] } };
		has_ports = true;
		ports[0] = ((u16 *)ip)[20], ports[1] = ((u16 *)ip)[21], flags = ip[53];
	} else {
		return;
	}
	if (drop->protocol != IPPROTO_TCP || (has_ports && (flags & TCP_SYN)))
		drop->marks |= MARK_OPENING;
	else if (has_ports && (flags & TCP_FIN_OR_RST))
		drop->marks |= MARK_CLOSING;
	if (has_ports && (drop->protocol == IPPROTO_TCP || drop->protocol == IPPROTO_UDP)) {
		drop->sport = ports[0];
		drop->dport = ports[1];
	}
}

// For a packet that has no socket: the owner of its flow, whichever way it went.
static __always_inline u64 owner_of_flow(struct drop_sum *drop, struct sk_buff *skb)
{
	u64 src = drop->src.word[0], dst = drop->dst.word[0];

	if (drop->family == V6) {
		src = fold_v6(src, drop->src.word[1]);
		dst = fold_v6(dst, drop->dst.word[1]);
	}
	u64 owner = recall(flow_hash(dst, src, drop->dport, drop->sport, drop->protocol, 0));

	if (owner || !(drop->marks & MARK_PASSING))
		return without_stand_ins(owner);
	owner = without_stand_ins(recall(flow_before_nat((void *)as_address(skb), 0) ?:
						 flow_hash(src, dst, drop->sport, drop->dport, drop->protocol, 0)));
	if (owner)
		drop->marks |= MARK_SENT;
	return owner;
}

// The neighbour that does not answer is the gateway, if the route has one.
static __always_inline void add_gateway(struct drop_sum *drop, void *route, bool is_the_peer)
{
	struct rt6_info *v6 = route;
	struct address gateway = {};

	if (drop->family == V4 && BPF_CORE_READ((struct rtable *)route, rt_gw_family) == AF_INET)
		gateway.word[0] = BPF_CORE_READ((struct rtable *)route, rt_gw4);
	else if (drop->family == V6 && bpf_core_field_exists(v6->rt6i_gateway))
		bpf_core_read(&gateway, sizeof(gateway), &v6->rt6i_gateway);
	if (!(gateway.word[0] | gateway.word[1]))
		return;
	if (is_the_peer) {
		drop->dst = gateway;
		drop->sport = drop->dport = drop->protocol = 0;
	} else {
		drop->src = gateway;
		drop->marks |= MARK_GATEWAY;
	}
}

SEC("tp_btf/kfree_skb")
int reconcile_drop(u64 *arguments)
{
	u64 reason = (u32)arguments[2];

	opaque(reason);
	u8 rule = reason < DROP_RULES ? drop_rules[reason] : DROP_COUNT;

	if (rule == DROP_IGNORE)
		return 0;
	struct sk_buff *skb = (void *)arguments[0];
	struct net_device *device = skb->dev;
	struct sock *sk = skb->sk;
	struct drop_sum drop = { .packets = 1, .reason = reason, .netns = device->nd_net.net->ns.inum };
	// Sockets keep notes of their own in the place of a packet's device, and what is read through those is 0.
	bool has_device = drop.netns;

	if (!has_device && sk && (sk->__sk_common.skc_family == AF_INET || sk->__sk_common.skc_family == AF_INET6))
		drop.netns = sk->__sk_common.skc_net.net->ns.inum;
	if (!drop.netns && !sk && bpf_core_field_exists(struct trace_event_raw_kfree_skb, rx_sk))
		drop.netns = BPF_CORE_READ(as_address((void *)arguments[3]), __sk_common.skc_net.net, ns.inum);
	// UDP checks a long datagram only when its program reads it.
	if (!drop.netns && !sk && skb->skb_iif && (rule == DROP_BY_SITE || rule == DROP_IN_READER))
		drop.netns = current_netns();
	if (!drop.netns || !is_watched(drop.netns))
		return 0;
	struct dst_entry *route = (void *)(skb->_skb_refdst & ~1UL);

	if (!skb->skb_iif)
		drop.marks = MARK_SENT;
	else if (route && has_device && !(BPF_CORE_READ(route, dev, flags) & IFF_LOOPBACK))
		drop.marks = MARK_PASSING;
	if (skb->_nfct & ~NFCT_INFO_MASK)
		drop.marks |= MARK_TRACKED;
	if (!skb->skb_iif && sk && is_connection(sk))
		ends_of_connection(&drop, sk, skb->len);
	else
		ends_of_packet(&drop, skb);
	// Only the first byte of a group's address tells: 224 to 239 and 255, or ff.
	u8 first = drop.dst.word[0] >> (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? 0 : drop.family == V4 ? 24 : 56);

	if (first >= (drop.family == V4 ? 224 : 255) || (skb->skb_iif && BPF_CORE_READ_BITFIELD(skb, pkt_type)))
		drop.marks |= MARK_TO_ALL;
	// A flood from many sources would miss the cache at each look in the table of flows. What needs no connection is
	// then left to its listener's port.
	bool is_for_a_listener = (drop.marks & (MARK_OPENING | MARK_SENT | MARK_PASSING)) == MARK_OPENING;

	if (!skb->skb_iif && sk)
		drop.owner = owner_of(sk);
	else if (drop.dport && !(is_for_a_listener && is_flooded()))
		drop.owner = owner_of_flow(&drop, skb);
	// The source port tells connections apart, which matters only for those of this host.
	if (!drop.owner && !(drop.marks & MARK_SENT))
		drop.sport = 0;
	if (skb->len > LARGE)
		drop.packets = BPF_CORE_READ((struct skb_shared_info *)(skb->head + skb->end), gso_segs) ?: 1;
	if (rule == DROP_BY_SITE)
		drop.site = arguments[1];
	// IPv6 gives no reason when a neighbour fails, and only the reader knows a site's function.
	bool may_be_neighbour = rule == DROP_BY_SITE && drop.family == V6 && (drop.marks & (MARK_SENT | MARK_PASSING));

	if (route && (rule == DROP_BY_NEXT_HOP || may_be_neighbour))
		add_gateway(&drop, route, rule == DROP_BY_NEXT_HOP);
	book_drop(&drop, device, has_device ? device->ifindex : 0);
	return 0;
}

// What the path drops shows here only as a connection that resends one segment again and again.
SEC("tp_btf/tcp_retransmit_skb")
int reconcile_stall(u64 *arguments)
{
	struct sock *sk = (void *)arguments[0];
	struct tcp_sock *tcp = bpf_skc_to_tcp_sock(sk);

	if (!tcp || tcp->inet_conn.icsk_retransmits < TIMEOUTS_OF_A_STALL)
		return 0;
	struct drop_sum drop = { .packets = 1, .marks = MARK_SENT, .netns = sk->__sk_common.skc_net.net->ns.inum };
	u32 length = ((struct sk_buff *)arguments[1])->len;

	if (!is_watched(drop.netns))
		return 0;
	ends_of_connection(&drop, sk, length);
	if (drop.marks & MARK_CLOSING)
		return 0;
	// Small segments pass if the handshake did and no large one ever has, or if the short tail of a write came through
	// on a connection that has carried little else.
	bool small_pass = tcp->bytes_acked < length ||
			  (tcp->sacked_out && tcp->sacked_out <= 2 && tcp->bytes_acked < (u64)tcp->delivered * length / 2);

	drop.reason = drop.marks & MARK_OPENING ? UNANSWERED : length < LARGE ? STALLED : small_pass ? BLACK_HOLE : STALLED_LARGE;
	drop.owner = owner_of(sk);
	book_drop(&drop, NULL, 0);
	return 0;
}

// A program that has no route gets an error, and no packet is made. The two programs below would run for every lookup,
// so they are attached only while the counter of such errors rises, or there is a route that rejects, which has none.
static __always_inline void book_lookup(struct drop_sum *drop, int from)
{
	// Any other lookup can run on top of a process that has nothing to do with it.
	bool by_process = drop->protocol == IPPROTO_TCP ? !drop->sport : drop->protocol == IPPROTO_UDP;

	if (from != LOOPBACK_INDEX || !by_process || is_tunnel_port(drop->dport))
		return;
	drop->netns = current_netns();
	if (!is_watched(drop->netns))
		return;
	u64 process = current_process();

	drop->owner = announce(process, 0) ? process : 0;
	drop->packets = 1;
	drop->marks = MARK_SENT | MARK_OPENING;
	book_drop(drop, NULL, 0);
}

SEC("tp_btf/fib_table_lookup")
int reconcile_route4(u64 *arguments)
{
	struct flowi4 *flow = (void *)arguments[1];
	int error = arguments[3];

	if (!error || (error == NOT_IN_TABLE && (u32)arguments[0] != MAIN_TABLE))
		return 0;
	struct drop_sum drop = { .family = V4, .protocol = flow->__fl_common.flowic_proto, .dst = { { flow->daddr } },
				 .sport = flow->uli.ports.sport, .dport = flow->uli.ports.dport };

	drop.reason = error == NOT_IN_TABLE ? LOOKUP_FAILED : ROUTE_REJECTED;
	book_lookup(&drop, flow->__fl_common.flowic_iif);
	return 0;
}

SEC("tp_btf/fib6_table_lookup")
int reconcile_route6(u64 *arguments)
{
	struct flowi6 *flow = (void *)as_address((void *)arguments[3]);
	struct fib6_result *result = (void *)arguments[1];
	struct address source = {};

	if (!(result->fib6_flags & RTF_REJECT))
		return 0;
	bool is_missing = result->f6i->fib6_metric == METRIC_OF_NO_ROUTE;

	bpf_core_read(&source, sizeof(source), &flow->saddr);
	// A socket with no address looks up twice, and has chosen one by the second time.
	if (!(source.word[0] | source.word[1]) || (is_missing && ((struct fib6_table *)arguments[2])->tb6_id != MAIN_TABLE))
		return 0;
	struct drop_sum drop = { .family = V6, .protocol = BPF_CORE_READ(flow, __fl_common.flowic_proto),
				 .sport = BPF_CORE_READ(flow, uli.ports.sport), .dport = BPF_CORE_READ(flow, uli.ports.dport) };

	drop.reason = is_missing ? LOOKUP_FAILED : ROUTE_REJECTED;
	bpf_core_read(&drop.dst, sizeof(drop.dst), &flow->daddr);
	book_lookup(&drop, BPF_CORE_READ(flow, __fl_common.flowic_iif));
	return 0;
}
