// What the loader sets, and the hash that every table is keyed by. src/layout.rs mirrors the structs.
#pragma once

#include "kernel.h"

// Random, so that nobody can choose flows that collide.
const volatile u64 seed = 1;
// The number of sets in the flow table, less one.
const volatile u32 flow_mask = 0;
// Counts beyond this many in a window lose their peer, which keeps the rest of the table for owners.
const volatile u32 counts_with_peer = 0;
// Counts that have a protocol are on top of those, and have room of their own: with an owner, and with none.
const volatile u32 owned_services = 0, unowned_services = 0;
const volatile u32 own_netns = 0;
// A slot of the peak counters is 2 to this power jiffies.
const volatile u32 slot_shift = 0;

#define TUNNEL_PORTS 4
#define LANES 4

struct control {
	// Which of the two tables of counts is being written.
	u32 epoch;
	// Whether the closing of sockets is seen. If not, only TCP can trust the flow table.
	u32 sees_close;
	// In network order.
	u16 vxlan_ports[TUNNEL_PORTS];
	u16 geneve_ports[TUNNEL_PORTS];
	// The interface whose peaks are kept in each lane.
	u32 lanes[LANES];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct control);
} control SEC(".maps");

static __always_inline void *only_value(void *array)
{
	u32 zero = 0;

	return bpf_map_lookup_elem(array, &zero);
}

static __always_inline u64 mix(u64 hash, u64 word)
{
	hash = (hash ^ word) * 0xd6e8feb86659fd93;
	return hash ^ (hash >> 32);
}
