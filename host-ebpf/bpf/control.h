// What nearly every packet reads, kept together: a page that is touched costs more than all the arithmetic.
#pragma once

#include "settings.h"

#define TUNNEL_PORTS 4
#define LANES 4

// The agent sets these while the programs run. src/layout.rs mirrors the struct.
struct control {
	// Random, so that nobody can choose flows that collide.
	u64 salt;
	// Which of the two tables of counts is being written.
	u32 epoch;
	// The number of sets in the flow table, less one.
	u32 flow_mask;
	// In network order.
	u16 vxlan_ports[TUNNEL_PORTS];
	u16 geneve_ports[TUNNEL_PORTS];
	// The interface whose peaks are kept in each lane.
	u32 lanes[LANES];
	// A slot of the peak counters is 2 to this power jiffies.
	u8 slot_shift;
	// Whether the closing of sockets is seen. If not, only TCP can trust the flow table.
	bool sees_close;
	// Whether a socket passes to a process that sends on it, and to one that waits for it.
	bool follows_senders, follows_waiters;
	bool has_wireguard, has_guest_ports;
	// The programs set this one, with the first packet that may be IPsec.
	bool has_ipsec;
	u8 unused;
};

struct control control SEC(".data.control");

// What fast_path.h needs to count a flow's packet.
struct shortcut {
	u64 check;
	// The key that its sum is asked for by.
	u64 wanted;
	// The thread that last sent on its socket, and the jiffy in which that was looked at.
	u64 sender;
	u32 looked;
	// Of the peak counters, for what is received.
	u32 lane;
};

// How often a socket's waiters have been looked for, in the jiffy that the stamp holds with it.
struct look {
	u64 stamp, times;
};

#define SHORTCUTS 128
#define WAITER_LOOKS 16

struct core {
	// The notes of trail.h that wait on this core, and the jiffy of the last.
	u32 notes, noted;
	// The jiffy in which an IPsec packet last arrived.
	u32 ipsec_arrived;
	// The jiffy in which sockets' waiters were last looked for, and how often.
	u32 waiters_jiffy, waiters_sought;
	// Stamps of the socket that last passed the cgroup's egress, and of the one that was last read.
	u64 sender_seen, reader_seen;
	// The process that last opened a socket, which has therefore been announced.
	u64 opener;
	// The struct packet that a tc program is working on, since the stack has no room for it.
	u64 packet[11];
	struct look waiters[WAITER_LOOKS];
	struct shortcut shortcuts[SHORTCUTS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct core);
} cores SEC(".maps");

// A number that stands for a kernel object. The verifier allows no arithmetic on its pointer but this.
static __always_inline u64 number_of(const void *object)
{
	long number = (long)object, base = (long)&control;

	asm("%0 -= %1" : "+r"(number) : "r"(base));
	return number;
}
