// The sums that the agent reads: one for each interface, owner, pair of addresses and service.
//
// There are two tables: the agent switches the programs to the other one, waits until none can still be running, and
// empties this one. No byte is lost when a table fills: first the port is given up, then the protocol, the peer and
// the owner.
//
// In front of each table every core has a small cache, which holds what is yet to be added to its recent sums. So
// cores seldom write to a sum that they share. What has no owner goes past the cache, and has a sum for each core.
#pragma once

#include "services.h"

struct count {
	struct tally rx, tx;
	u64 owner;
	struct address local, peer;
	u32 ifindex;
	// An enum family, or PEER_UNKNOWN.
	u8 family;
	// 0 if it is not known. The port is in the host's order.
	u8 protocol;
	u16 port;
	u32 retransmits, rtt_samples;
	u64 rtt_micros;
};

// What is added to a sum. Smaller than one, since a program and all that it calls share 512 bytes of stack.
struct booking {
	struct tally tally;
	u64 owner;
	struct address local, peer;
	u32 ifindex;
	u16 port;
	u8 protocol;
	u8 family : 2, received : 1;
};

#define PEER_UNKNOWN 3

struct counts {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1);
	__type(key, u64);
	__type(value, struct count);
} counts_even SEC(".maps"), counts_odd SEC(".maps");

// Each sort has its own room. So ports never cost a peer its address, and a scan of closed ports costs no program its port.
struct used {
	u64 plain, owned_services, unowned_services;
};

// The entries in each table. Written only when one is added.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 2);
	__type(key, u32);
	__type(value, struct used);
} counts_used SEC(".maps");

// Where a sum is made, since the stack has no room for one.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct count);
} new_count SEC(".maps");

#define RECENT_SUMS 256

struct recent_sum {
	// The key that the packets ask for, and that of their sum, which is another if the table had no room for it.
	u64 wanted, key;
	struct tally rx, tx;
};

// One for each table. The agent empties it with the table.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 2);
	__type(key, u32);
	__type(value, struct recent_sum[RECENT_SUMS]);
} recent_sums SEC(".maps");

struct overflow {
	struct tally rx, tx;
};

// By interface. The agent adds the entry before it attaches, and never resets it.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_HASH);
	__uint(max_entries, 128);
	__type(key, u32);
	__type(value, struct overflow);
} overflow SEC(".maps");

static __always_inline struct count *find_count(u32 epoch, u64 key)
{
	if (epoch & 1) {
		struct count *count = bpf_map_lookup_elem(&counts_odd, &key);

		// Keeps the two calls apart: the kernel inlines a lookup only where it knows the map.
		opaque(count);
		return count;
	}
	return bpf_map_lookup_elem(&counts_even, &key);
}

static __always_inline void add(struct tally *sum, const struct tally *more)
{
	sum->bytes += more->bytes;
	sum->frames += more->frames;
	sum->padding += more->padding;
}

static __always_inline void add_shared(struct tally *sum, const struct tally *more)
{
	if (!more->frames)
		return;
	__sync_fetch_and_add(&sum->bytes, more->bytes);
	__sync_fetch_and_add(&sum->frames, more->frames);
	if (more->padding)
		__sync_fetch_and_add(&sum->padding, more->padding);
}

// A sum's key is this, mixed with its service.
static __always_inline u64 ends_key(u64 owner, u32 ifindex, u32 family, const struct address *local,
				    const struct address *peer)
{
	u32 core = owner ? 0 : bpf_get_smp_processor_id();
	u64 key = mix(mix(control.salt, (u64)ifindex << 32 | core << 2 | family), owner);

	if (family == V4)
		return mix(key, local->word[0] << 32 | peer->word[0]);
	if (family == V6)
		return mix(mix(key, fold_v6(local->word[0], local->word[1])), fold_v6(peer->word[0], peer->word[1]));
	return key;
}

// Takes from `amounts` what there is no room for, and leaves the key of what remains in `key`.
// It is apart from `book_slowly` so that their stacks do not add up.
__noinline int fit_booking(struct booking *amounts, u32 epoch, u64 *key)
{
	u32 table = epoch & 1;
	struct used *used = bpf_map_lookup_elem(&counts_used, &table);

	if (!amounts || !key || !used)
		return 0;
	u64 ends = ends_key(amounts->owner, amounts->ifindex, amounts->family, &amounts->local, &amounts->peer);
	u64 services = amounts->owner ? used->owned_services : used->unowned_services;
	u32 room = amounts->owner ? owned_services : unowned_services;

	*key = mix(ends, amounts->protocol << 16 | amounts->port);
	if (amounts->port && services >= room - room / 8 && !find_count(epoch, *key)) {
		amounts->port = 0;
		*key = mix(ends, amounts->protocol << 16);
	}
	if (amounts->protocol && services >= room && !find_count(epoch, *key)) {
		amounts->protocol = amounts->port = 0;
		*key = mix(ends, 0);
	}
	if (!amounts->protocol && amounts->family != NOT_IP && used->plain >= counts_with_peer && !find_count(epoch, *key)) {
		amounts->family = PEER_UNKNOWN;
		*key = mix(ends_key(amounts->owner, amounts->ifindex, PEER_UNKNOWN, NULL, NULL), 0);
	}
	return 0;
}

// Adds `amounts` to the sum whose key is in `booked`, and which may be new. Leaves 0 there if they overflowed.
__noinline int book_slowly(struct booking *amounts, u32 epoch, u64 *booked)
{
	u32 table = epoch & 1;
	struct used *used = bpf_map_lookup_elem(&counts_used, &table);

	if (!amounts || !booked || !used)
		return 0;
	// Older kernels take a key only from this function's own stack.
	u64 key = *booked;
	struct count *sum = find_count(epoch, key);

	if (sum) {
		add_shared(amounts->received ? &sum->rx : &sum->tx, &amounts->tally);
		return 0;
	}
	struct count *entry = only_value(&new_count);

	if (!entry)
		return 0;
	*entry = (struct count){ .owner = amounts->owner, .local = amounts->local, .peer = amounts->peer,
				 .ifindex = amounts->ifindex, .family = amounts->family,
				 .protocol = amounts->protocol, .port = amounts->port };
	*(amounts->received ? &entry->rx : &entry->tx) = amounts->tally;
	if (!bpf_map_update_elem(table ? &counts_odd : &counts_even, &key, entry, BPF_NOEXIST)) {
		if (!entry->protocol)
			__sync_fetch_and_add(&used->plain, 1);
		else if (entry->owner)
			__sync_fetch_and_add(&used->owned_services, 1);
		else
			__sync_fetch_and_add(&used->unowned_services, 1);
		return 0;
	}
	// Another core may have made it meanwhile.
	if ((sum = find_count(epoch, key))) {
		add_shared(amounts->received ? &sum->rx : &sum->tx, &amounts->tally);
		return 0;
	}
	// Full, busy or out of memory.
	struct overflow *rest = bpf_map_lookup_elem(&overflow, &entry->ifindex);

	if (rest) {
		add(&rest->rx, &entry->rx);
		add(&rest->tx, &entry->tx);
	}
	*booked = 0;
	return 0;
}

static __always_inline u64 wanted_key(u32 ifindex, const struct packet *p, u64 owner, u32 service, bool received)
{
	return mix(ends_key(owner, ifindex, p->family, received ? &p->dst : &p->src, received ? &p->src : &p->dst), service);
}

static __always_inline struct recent_sum *recent_sum_for(u32 epoch, u64 wanted)
{
	u32 table = epoch & 1;
	struct recent_sum *all = bpf_map_lookup_elem(&recent_sums, &table);

	return all ? &all[wanted & (RECENT_SUMS - 1)] : NULL;
}

// Hands a place in the cache to another sum.
__noinline int replace_recent(u32 epoch, u64 wanted, u64 key)
{
	struct recent_sum *recent = recent_sum_for(epoch, wanted);

	if (!recent)
		return 0;
	struct count *sum = recent->rx.frames | recent->tx.frames ? find_count(epoch, recent->key) : NULL;

	if (sum) {
		add_shared(&sum->rx, &recent->rx);
		add_shared(&sum->tx, &recent->tx);
	}
	*recent = (struct recent_sum){ wanted, key };
	return 0;
}

// Counts a packet, and returns the key of the sum that holds it. The key that it asked for is left in `settled`; without
// that, the packet may yet be moved to an owner, and goes past the cache.
static __always_inline u64 book(u32 ifindex, const struct packet *p, const struct tally *tally, u64 owner, u32 service,
				u32 epoch, bool received, u64 *settled)
{
	u64 wanted = wanted_key(ifindex, p, owner, service, received), key = wanted;
	struct recent_sum *recent = settled ? recent_sum_for(epoch, wanted) : NULL;

	if (settled)
		*settled = wanted;
	if (recent && recent->wanted == wanted) {
		add(received ? &recent->rx : &recent->tx, tally);
		return recent->key;
	}
	struct count *sum = find_count(epoch, key);

	if (sum) {
		add_shared(received ? &sum->rx : &sum->tx, tally);
	} else {
		struct booking entry = { *tally, owner, received ? p->dst : p->src, received ? p->src : p->dst,
					 ifindex, service, service >> 16, p->family, received };

		fit_booking(&entry, epoch, &key);
		book_slowly(&entry, epoch, &key);
	}
	if (recent && key)
		replace_recent(epoch, wanted, key);
	return key;
}
