// Names a received packet whose flow is not known yet.
//
// tc counts such a packet as nobody's and leaves a note. Moments later, on the same core, the packet reaches its
// socket; the cgroup hook there finds the note, moves the count to the socket's owner and teaches the flow table.
// The note is found by what routing and destination NAT leave unchanged, so this works for containers too, and the
// kernel's own choice of socket is never second-guessed.
#pragma once

#include "counts.h"
#include "flows.h"

#define NOTES 512
#define FRAGMENT_NOTES 1024
// In jiffies. An older note was for a packet that no socket took.
#define NOTE_LIFE 25

// What is needed to treat a packet as part of a flow.
struct identity {
	u64 flow, fingerprint;
	u16 sport, dport;
	u8 protocol;
};

struct note {
	u64 fingerprint;
	// 0 if packets of two flows had this fingerprint, so that neither can be named.
	u64 flow;
	u64 count;
	u32 bytes, frames, padding;
	u32 epoch, written;
	u16 local_port;
};

struct trail {
	struct note notes[NOTES];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct trail);
} trail SEC(".maps");

static __always_inline u64 fingerprint(struct __sk_buff *skb, const struct packet *p)
{
	// TCP's sequence numbers, or the start of the payload where there is that much.
	u64 sample = 0;

	bpf_skb_load_bytes(skb, p->transport + (p->protocol == IPPROTO_TCP ? 4 : 8), &sample, sizeof(sample));
	if (p->protocol != IPPROTO_TCP && p->family == V4 && p->end < p->transport + 16)
		sample = 0; // It was Ethernet's padding, which the socket will not see.
	return mix(mix(mix(control.salt, p->inner_src), (u64)p->protocol << 32 | (u32)p->sport << 16 | p->ip_id), sample) | 1;
}

// Only a datagram's first fragment has ports; the others take its identity from here. They may come on any core.
// As in the flow table, `check` covers the rest, so that a half-written entry matches nothing.
struct {
	u64 check;
	struct identity identity;
} fragments[FRAGMENT_NOTES];

static __always_inline u64 digest_of(const struct identity *identity)
{
	return identity->flow ^ identity->fingerprint ^
	       ((u64)identity->protocol << 32 | (u32)identity->sport << 16 | identity->dport);
}

// Gives a fragment the identity of its datagram. A fragment that overtook the first is left with none.
__noinline int join_fragments(struct __sk_buff *skb, struct packet *p, struct identity *identity)
{
	if (!p || !identity)
		return 0;
	u64 slot = p->datagram & (FRAGMENT_NOTES - 1);

	if (!(p->flags & LATER_FRAGMENT)) {
		identity->fingerprint = fingerprint(skb, p);
		fragments[slot].identity = *identity;
		fragments[slot].check = p->datagram ^ digest_of(identity);
		return 0;
	}
	*identity = fragments[slot].identity;
	if ((fragments[slot].check ^ digest_of(identity)) != p->datagram)
		*identity = (struct identity){ .protocol = p->protocol };
	return 0;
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

static __always_inline bool is_fresh(u32 written)
{
	return (u32)bpf_jiffies64() - written <= NOTE_LIFE;
}

// A fingerprint has two places. Returns the one that holds it, or else the one to overwrite.
static __always_inline struct note *note_for(struct trail *own, u64 fingerprint)
{
	struct note *first = &own->notes[(fingerprint >> 8) & (NOTES - 1)];
	struct note *second = &own->notes[(fingerprint >> 24) & (NOTES - 1)];

	if (first->fingerprint == fingerprint)
		return first;
	return second->fingerprint == fingerprint || (first->fingerprint && is_fresh(first->written)) ? second : first;
}

__noinline int leave_note(struct identity *identity, struct tally *tally, u64 count, u32 epoch)
{
	struct trail *own = only_value(&trail);
	struct core *core = only_value(&cores);

	if (!own || !core || !identity || !tally)
		return 0;
	struct note *note = note_for(own, identity->fingerprint);
	bool repeated = note->fingerprint == identity->fingerprint && is_fresh(note->written);

	if (!repeated) {
		*note = (struct note){ identity->fingerprint, identity->flow, .local_port = identity->dport };
		core->notes++;
	} else if (note->flow != identity->flow) {
		note->flow = 0;
	}
	if (note->count != count || note->epoch != epoch)
		note->bytes = note->frames = note->padding = 0;
	note->count = count;
	note->epoch = epoch;
	note->bytes += tally->bytes;
	note->frames += tally->frames;
	note->padding += tally->padding;
	note->written = core->noted = bpf_jiffies64();
	return 0;
}

static __always_inline bool has_notes(struct core *core)
{
	if (likely(!core->notes))
		return false;
	if (!is_fresh(core->noted))
		core->notes = 0;
	return core->notes;
}

// The note that was left for this packet, if any.
static __always_inline struct note *find_note(struct __sk_buff *skb, const struct packet *p)
{
	struct trail *own = only_value(&trail);
	u64 wanted = fingerprint(skb, p);
	struct note *note = own ? note_for(own, wanted) : NULL;

	return note && note->fingerprint == wanted && is_fresh(note->written) ? note : NULL;
}

static __always_inline void take_note(struct core *core, struct note *note)
{
	note->fingerprint = 0;
	core->notes--;
}

// Moves what `note` describes from nobody to `owner`, unless the agent has begun to read that window.
static __always_inline void transfer(const struct note *note, u64 owner, u32 service)
{
	struct count *nobodys = control.epoch == note->epoch ? find_count(note->epoch, note->count) : NULL;

	if (!nobodys || nobodys->rx.bytes < note->bytes)
		return;
	struct booking entry = { { note->bytes, note->frames, note->padding }, owner, nobodys->local, nobodys->peer,
				 nobodys->ifindex, service, service >> 16, nobodys->family, true };
	u64 key = 0;

	add_shared(&nobodys->rx, &(struct tally){ -entry.tally.bytes, -entry.tally.frames, -entry.tally.padding });
	fit_booking(&entry, note->epoch, &key);
	book_slowly(&entry, note->epoch, &key);
}
