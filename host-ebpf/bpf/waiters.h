// Finds the process that waits for a socket's data, in a read, in poll or in epoll.
//
// Without the BPF security module a read passes no hook, so a process that was handed a socket and only reads would go
// unseen. It is looked for as a packet arrives, just before it is woken.
#pragma once

#include "owners.h"

// No kernel stack is larger.
#define STACK_SIZE (64 << 10)
// The most looks in one jiffy: at one socket whose reader is not waiting, and on one core.
#define LOOKS_AT_ONE 4
#define LOOKS_IN_ALL 32
// TCP with timestamps and no data, in IPv6.
#define LONGEST_ACK 72

static __always_inline struct wait_queue_entry *newest_entry(struct wait_queue_head *queue)
{
	void *first = BPF_CORE_READ(queue, head.next);

	return first && first != &queue->head ? first - bpf_core_field_offset(struct wait_queue_entry, entry) : NULL;
}

// What a task leaves on a queue while it sleeps is on its own stack, which tells it from all else that can be there.
static __always_inline bool is_on_stack(void *object, struct task_struct *task)
{
	return task && (u64)object - (u64)BPF_CORE_READ(task, stack) < STACK_SIZE;
}

static __always_inline struct task_struct *waiter_on(struct sock *sk)
{
	struct socket_wq *own = BPF_CORE_READ(sk, sk_wq);
	struct wait_queue_entry *entry = own ? newest_entry(&own->wait) : NULL;

	if (!entry)
		return NULL;
	void *private = BPF_CORE_READ(entry, private);

	if (is_on_stack(entry, private))
		return private;
	if (private) {
		struct task_struct *polling = BPF_CORE_READ((struct poll_wqueues *)private, polling_task);

		return is_on_stack(private, polling) ? polling : NULL;
	}
	struct eppoll_entry *watch = (void *)entry - bpf_core_field_offset(struct eppoll_entry, wait);

	if (BPF_CORE_READ(watch, whead) != &own->wait)
		return NULL;
	struct epitem *item = BPF_CORE_READ(watch, base);

	// systemd keeps sockets for its services, and watches them only for their end.
	if (!(BPF_CORE_READ(item, event.events) & EPOLLIN) || !(entry = newest_entry(&BPF_CORE_READ(item, ep)->wq)))
		return NULL;
	private = BPF_CORE_READ(entry, private);
	return is_on_stack(entry, private) ? private : NULL;
}

// Returns whether anybody waits.
__noinline int follow_waiter(struct __sk_buff *skb)
{
	struct bpf_sock *sk = full_socket(skb);

	if (!sk || sk->state == BPF_TCP_LISTEN)
		return 1;
	struct sock *address = as_address(sk);
	struct task_struct *task = waiter_on(address);
	struct tag *tag = task ? tag_of(sk) : NULL;

	if (!tag)
		return 0;
	u64 start = BPF_CORE_READ(task, group_leader, start_time);

	if (likely(start == tag->born) || tag->kernel || (BPF_CORE_READ(task, flags) & PF_KTHREAD))
		return 1;
	// Whoever waits on a socket that is older than the agent is most likely the holder that was found in /proc, whose
	// arguments are known.
	if (tag->adopted && start < tag->born && (tag->owner >> 2 & 3) == OWNER_PROCESS && !tag->last_seen && !tag->glimpsed)
		return 1;
	u64 process = probed_process(task, start);

	if (announce(process, (u64)task)) {
		tag->owner = process | (tag->owner & ROLE_MASK);
		tag->born = start;
		tag->last_seen = 0;
		tag->glimpsed = true;
		forget_flows_of(address, tag);
	}
	return 1;
}

static __always_inline bool is_bare_ack(struct __sk_buff *skb)
{
	u8 *ip = (void *)(long)skb->data;

	if (skb->len > LONGEST_ACK || (void *)ip + 20 > (void *)(long)skb->data_end)
		return false;
	return ip[0] >> 4 == 4 ? ip[9] == IPPROTO_TCP && skb->len <= LONGEST_ACK - 12 : ip[6] == IPPROTO_TCP;
}

// For each packet that reaches a socket. Nearly all of them stop at the stamp.
static __always_inline void watch_waiters(struct __sk_buff *skb, struct core *core)
{
	struct bpf_sock *sk = skb->sk;

	if (!sk || is_bare_ack(skb))
		return;
	u64 now = bpf_jiffies64(), socket = mix(0, number_of(sk));
	struct look *look = &core->waiters[socket & (WAITER_LOOKS - 1)];

	if (likely(look->stamp == socket + now && look->times >= LOOKS_AT_ONE))
		return;
	if (core->waiters_jiffy != (u32)now) {
		core->waiters_jiffy = now;
		core->waiters_sought = 0;
	}
	if (core->waiters_sought >= LOOKS_IN_ALL)
		return;
	core->waiters_sought++;
	if (look->stamp != socket + now)
		*look = (struct look){ socket + now };
	look->times += follow_waiter(skb) ? LOOKS_AT_ONE : 1;
}
