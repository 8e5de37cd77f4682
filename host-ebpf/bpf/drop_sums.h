// The sums of dropped packets: one for each reason, interface, owner, pair of ends and core.
//
// As in counts.h there are two tables, and the core is part of the key. A scan or a flood would fill a table, so as it
// fills, first the source is given up and then the destination. Packets that have an owner keep their ends longest.
#pragma once

#include "packet.h"

// src/drops.rs mirrors these.
enum {
	// This host made the packet.
	MARK_SENT = 1,
	// It was on its way through this host, to a container or to another host.
	MARK_PASSING = 2,
	// A broadcast or a multicast.
	MARK_TO_ALL = 4,
	// Any packet that needs no connection: all but TCP's, and of those the ones with SYN.
	MARK_OPENING = 8,
	// TCP is ending the connection.
	MARK_CLOSING = 16,
	// Netfilter has an entry for its connection.
	MARK_TRACKED = 32,
	MARK_NO_SOURCE = 64,
	MARK_NO_DESTINATION = 128,
	// In the place of the source is the route's gateway.
	MARK_GATEWAY = 256,
};

struct drop_sum {
	u64 packets, owner;
	// The address of the code that dropped them, where the reason tells nothing.
	u64 site;
	struct address src, dst;
	char interface[16];
	// The jiffies of the first and the last.
	u64 first, last;
	u32 reason, netns;
	u16 sport, dport;
	u8 family, protocol;
	u16 marks;
};

// Of the table's 4,096 entries.
#define ENTRIES_WITH_SOURCE 2048
#define ENTRIES_WITH_OWNED_SOURCE 2560
#define ENTRIES_WITH_DESTINATION 3072

// Made in advance, so that drops for lack of memory can be counted too.
struct drop_sums {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, u64);
	__type(value, struct drop_sum);
} drops_even SEC(".maps"), drops_odd SEC(".maps");

// The entries of each table; which of the two is being written; and the packets that found no room, which never falls.
enum { DROPS_EPOCH = 2, DROPS_UNSORTED, DROPS_STATES };

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, DROPS_STATES);
	__type(key, u32);
	__type(value, u64);
} drop_state SEC(".maps");

static __always_inline u64 *drop_state_of(u32 key)
{
	return bpf_map_lookup_elem(&drop_state, &key);
}

static __always_inline bool is_flooded(void)
{
	u64 *epoch = drop_state_of(DROPS_EPOCH);
	u64 *used = drop_state_of(epoch ? *epoch & 1 : 0);

	return used && *used >= ENTRIES_WITH_SOURCE;
}

static __always_inline bool add_to_sum(u32 table, u64 key, const struct drop_sum *drop)
{
	struct drop_sum *sum;

	if (table) {
		sum = bpf_map_lookup_elem(&drops_odd, &key);
		opaque(sum);
	} else {
		sum = bpf_map_lookup_elem(&drops_even, &key);
	}
	if (!sum)
		return false;
	sum->packets += drop->packets;
	sum->last = drop->last;
	return true;
}

static __always_inline bool begin_sum(u32 table, u64 key, struct drop_sum *drop, struct net_device *device, u64 *used)
{
	if (device)
		bpf_core_read_str(drop->interface, sizeof(drop->interface), &device->name);
	if (table ? bpf_map_update_elem(&drops_odd, &key, drop, BPF_NOEXIST) :
		    bpf_map_update_elem(&drops_even, &key, drop, BPF_NOEXIST))
		return false;
	__sync_fetch_and_add(used, 1);
	return true;
}

// `index` is that of the `device`, or 0 if there is none.
static __always_inline void book_drop(struct drop_sum *drop, struct net_device *device, u64 index)
{
	u64 *epoch = drop_state_of(DROPS_EPOCH);
	u32 table = epoch ? *epoch & 1 : 0;
	u64 *used = drop_state_of(table);

	if (!used)
		return;
	drop->first = drop->last = bpf_jiffies64();
	u64 kind = (u64)bpf_get_smp_processor_id() << 32 | (u32)drop->marks << 16 | drop->family << 8 | drop->protocol;
	u64 bare = mix(mix(mix(seed, (u64)drop->reason << 32 | drop->netns), kind), drop->owner + drop->site + (index << 32));
	u64 to = mix(mix(mix(bare, drop->dst.word[0]), drop->dst.word[1]), drop->dport);
	bool is_crowded = *used >= (drop->owner ? ENTRIES_WITH_OWNED_SOURCE : ENTRIES_WITH_SOURCE);
	u64 key = to;

	// In a flood from many sources this lookup would nearly always fail.
	if (drop->owner || !is_crowded) {
		key = mix(mix(mix(to, drop->src.word[0]), drop->src.word[1]), drop->sport);
		if (add_to_sum(table, key, drop))
			return;
	}
	if (is_crowded) {
		if (add_to_sum(table, key = to, drop))
			return;
		drop->marks |= MARK_NO_SOURCE;
		if (*used >= ENTRIES_WITH_DESTINATION) {
			if (add_to_sum(table, key = bare, drop))
				return;
			drop->marks |= MARK_NO_DESTINATION;
		}
	}
	u64 *unsorted = begin_sum(table, key, drop, index ? device : NULL, used) ? NULL : drop_state_of(DROPS_UNSORTED);

	if (unsorted)
		__sync_fetch_and_add(unsorted, drop->packets);
}
