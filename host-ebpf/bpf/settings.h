// What the loader sets, and the hash that every table is keyed by. src/layout.rs mirrors the structs.
#pragma once

#include "kernel.h"

// Random, so that nobody can choose processes that collide.
const volatile u64 seed = 1;
// Counts beyond this many in a window lose their peer, which keeps the rest of the table for owners.
const volatile u32 counts_with_peer = 0;
// Counts that have a protocol are on top of those, and have room of their own: with an owner, and with none.
const volatile u32 owned_services = 0, unowned_services = 0;
const volatile u32 own_netns = 0;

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
