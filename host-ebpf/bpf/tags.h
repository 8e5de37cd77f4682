// Each socket has a tag that outlives its process, so bytes still queued at exit have a name.
//
// The kernel's storage on the socket is the tag's usual home. Making that costs more than all the packets of a short
// connection, so a TCP socket that a program opens has its tag in a small table instead, if its place there is free.
#pragma once

#include "control.h"

struct tag {
	u64 owner;
	// The process that was last seen working on the socket, whether or not it became the owner.
	u64 last_seen;
	// The flow that it last sent on, as the wire has it.
	u64 flow;
	// When the owner started.
	u64 born;
	// The jiffy in which its TCP was last looked at, and its count of retransmits then.
	u32 looked, retransmits;
	// The port that its packets have on the wire, if NAT changes it.
	u16 wire_port;
	// It is in another network namespace, so its packets may reach tc without it.
	bool foreign;
	// It is older than its tag, so its first packet says nothing of its role.
	bool adopted;
	// Its owner was seen only asleep, and has yet to be announced in full.
	bool glimpsed;
	bool kernel, closed;
};

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	// An accepted socket starts with its listener's tag.
	__uint(map_flags, BPF_F_NO_PREALLOC | BPF_F_CLONE);
	__type(key, int);
	__type(value, struct tag);
} tags SEC(".maps");

#define SEATS 4096

// `holder` is the socket's number, with this bit while it is open. After that the tag stays until the seat is needed.
#define SEAT_TAKEN 1

struct seat {
	u64 holder;
	struct tag tag;
	u64 unused;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	// Page-aligned, so that a seat is one cache line.
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, SEATS);
	__type(key, u32);
	__type(value, struct seat);
} seats SEC(".maps");

static __always_inline struct seat *seat_of(u64 socket)
{
	u32 index = mix(control.salt, socket) & (SEATS - 1);

	return bpf_map_lookup_elem(&seats, &index);
}

static __always_inline bool is_closing(u32 state)
{
	return state == BPF_TCP_FIN_WAIT1 || state == BPF_TCP_FIN_WAIT2 || state == BPF_TCP_CLOSING ||
	       state == BPF_TCP_LAST_ACK;
}

static __always_inline struct tag *find_tag(void *sk, u32 state)
{
	u64 socket = number_of(sk);
	struct seat *seat = seat_of(socket);

	if (seat && seat->holder == (socket | SEAT_TAKEN))
		return &seat->tag;
	struct tag *stored = bpf_sk_storage_get(&tags, sk, NULL, 0);

	// Any later socket at this address has a tag of its own by the time that it closes.
	return stored || !seat || seat->holder != socket || !is_closing(state) ? stored : &seat->tag;
}

// An empty tag for a socket that has just been opened.
static __always_inline struct tag *new_tag(struct bpf_sock *sk)
{
	u64 socket = number_of(sk);
	struct seat *seat = sk->protocol == IPPROTO_TCP ? seat_of(socket) : NULL;
	u64 holder = seat ? seat->holder : 0;

	if (!seat || (holder & SEAT_TAKEN && holder != (socket | SEAT_TAKEN)) ||
	    __sync_val_compare_and_swap(&seat->holder, holder, socket | SEAT_TAKEN) != holder) {
		// One that another program refused was never closed, and may have left its seat taken.
		seat = seat_of(socket);
		if (seat && seat->holder == (socket | SEAT_TAKEN))
			seat->holder = 0;
		return bpf_sk_storage_get(&tags, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	}
	seat->tag = (struct tag){};
	return &seat->tag;
}

static __always_inline void free_seat(void *sk)
{
	u64 socket = number_of(sk);
	struct seat *seat = seat_of(socket);

	if (seat && seat->holder == (socket | SEAT_TAKEN))
		seat->holder = socket;
}

// Moves the tag of a socket that may listen to the kernel's storage, from which its connections inherit it.
static __always_inline void store_tag(void *sk)
{
	u64 socket = number_of(sk);
	struct seat *seat = seat_of(socket);

	if (seat && seat->holder == (socket | SEAT_TAKEN) &&
	    bpf_sk_storage_get(&tags, sk, &seat->tag, BPF_SK_STORAGE_GET_F_CREATE))
		seat->holder = 0;
}
