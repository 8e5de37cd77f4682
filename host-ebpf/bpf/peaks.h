// The last two seconds of an interface's traffic in slots of about 10 ms, so that a burst shows and has a name.
//
// Each core has its own ring, and the agent adds the rings up slot by slot. Time is told by jiffies, which cost nothing
// to read. A slot has no room for a list of owners, so it holds a majority vote: `lead` is never more than `owner`'s
// true amount, and whoever has more than half of the slot is certain to be `owner`.
#pragma once

#include "control.h"

#define SLOTS 256

struct vote {
	u64 owner;
	u32 lead, total;
};

struct slot {
	u64 number;
	struct vote bytes, frames;
};

// Two for each lane: received, then sent.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 2 * LANES);
	__type(key, u32);
	__type(value, struct slot[SLOTS]);
} peaks SEC(".maps");

// The key in `peaks`, which is past its end if the interface has no lane.
static __always_inline u32 lane_of(u32 ifindex, bool received)
{
#pragma unroll
	for (u32 lane = 0; lane < LANES; lane++)
		if (control.lanes[lane] == ifindex)
			return 2 * lane + !received;
	return 2 * LANES;
}

static __always_inline void vote(struct vote *vote, u64 owner, u32 amount)
{
	vote->total += amount;
	if (likely(vote->owner == owner)) {
		vote->lead += amount;
	} else if (vote->lead >= amount) {
		vote->lead -= amount;
	} else {
		vote->owner = owner;
		vote->lead = amount - vote->lead;
	}
}

static __always_inline void note_peak(u32 lane, u32 bytes, u32 frames, u64 owner)
{
	struct slot *ring = bpf_map_lookup_elem(&peaks, &lane);

	if (!ring)
		return;
	u64 number = bpf_jiffies64() >> control.slot_shift;
	struct slot *slot = &ring[number & (SLOTS - 1)];

	if (unlikely(slot->number != number))
		*slot = (struct slot){ number };
	vote(&slot->bytes, owner, bytes);
	vote(&slot->frames, owner, frames);
}
