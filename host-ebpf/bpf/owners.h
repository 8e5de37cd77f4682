// Who uses a socket. Each socket carries a tag that outlives the process, so bytes still queued at exit have a name.
#pragma once

#include "flows.h"
#include "processes.h"

#define KERNEL_NFS_CLIENT 1
#define KERNEL_NFS_SERVER 2

struct tag {
	u64 owner;
	// The process that was last seen working on the socket, whether or not it became the owner.
	u64 last_seen;
	// Stands for the flow, owner and window that were last put in the flow table.
	u64 remembered;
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

// The owners of sockets older than the agent, by inode, as it found them in /proc.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1);
	__type(key, u64);
	__type(value, u64);
} inherited SEC(".maps");

static __always_inline void give_to_current(struct tag *tag, u64 process)
{
	u64 owner = announce(process, 0) ? process : OWNER(OWNER_USER, uid_of(bpf_get_current_task_btf()));

	tag->owner = owner | (tag->owner & ROLE_MASK);
	tag->last_seen = owner;
	tag->born = current_start();
	tag->glimpsed = false;
}

// The verifier allows no arithmetic on a socket pointer; a copy of it can be read through like any kernel address.
static __always_inline struct sock *as_address(void *sk)
{
	struct sock *address = NULL;

	bpf_probe_read_kernel(&address, sizeof(address), &sk);
	return address;
}

static __always_inline bool is_foreign(struct sock *sk)
{
	return BPF_CORE_READ(sk, __sk_common.skc_net.net, ns.inum) != own_netns;
}

static __always_inline void forget_flows_of(struct sock *sk, struct tag *tag)
{
	u16 type = BPF_CORE_READ(sk, sk_type);

	if (type == SOCK_STREAM)
		return;
	forget_port(type == SOCK_RAW ? 0 : bpf_htons(BPF_CORE_READ(sk, __sk_common.skc_num)));
	if (tag->wire_port)
		forget_port(tag->wire_port);
}

#define DESCRIPTORS_SEARCHED 256

// Whether the current process has a descriptor for the socket at `address`.
__noinline int current_holds(u64 address)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct file *file = BPF_CORE_READ((struct sock *)address, sk_socket, file), *found[16];
	struct fdtable *table = BPF_CORE_READ(task, files, fdt);
	struct file **files = BPF_CORE_READ(table, fd);
	u32 size = BPF_CORE_READ(table, max_fds), arguments[2] = {};

	if (!file || (task->flags & PF_KTHREAD))
		return 0;
	// Nearly always it is the system call's first argument, or for splice its third.
	struct pt_regs___x86 *x86 = (void *)as_address((void *)bpf_task_pt_regs(task));
	struct pt_regs___arm64 *arm64 = (void *)x86;

	if (bpf_core_field_exists(x86->di)) {
		arguments[0] = BPF_CORE_READ(x86, di);
		arguments[1] = BPF_CORE_READ(x86, dx);
	} else if (bpf_core_field_exists(arm64->orig_x0)) {
		arguments[0] = BPF_CORE_READ(arm64, orig_x0);
		arguments[1] = BPF_CORE_READ(arm64, regs[2]);
	}
	for (int n = 0; n < 2; n++)
		if (arguments[n] < size && !bpf_probe_read_kernel(found, 8, files + arguments[n]) && found[0] == file)
			return 1;
	for (u32 first = 0; first < DESCRIPTORS_SEARCHED && first < size; first += 16) {
		bpf_probe_read_kernel(found, sizeof(found), files + first);
		for (int n = 0; n < 16; n++)
			if (found[n] == file)
				return 1;
	}
	return 0;
}

// Called where the current process is working on the socket. A socket passes to whoever uses it: sshd and systemd
// accept connections for other users. But the process must hold it, for `ss` too locks sockets and sends their ACKs.
static __always_inline void follow_user(void *sk, struct tag *tag)
{
	u64 process = current_process();

	if (likely(process == tag->last_seen) || tag->kernel)
		return;
	struct sock *address = as_address(sk);

	tag->last_seen = process;
	if ((process != (tag->owner & ~ROLE_MASK) || tag->glimpsed) && current_holds((u64)address)) {
		give_to_current(tag, process);
		forget_flows_of(address, tag);
	}
}

// Past this many bytes a reader has surely opened the window itself, and so has been seen.
#define YOUNG (1 << 20)
// No kernel stack is larger.
#define STACK_SIZE (64 << 10)

// The address of the task that sleeps in a call on a young TCP socket that mostly receives; else 0.
static __always_inline u64 sleeper_on(struct tcp_sock *tcp)
{
	if (tcp->bytes_received <= tcp->bytes_acked || tcp->bytes_received > YOUNG)
		return 0;
	struct socket_wq *queue = BPF_CORE_READ(as_address(tcp), sk_wq);
	void *first = queue ? BPF_CORE_READ(queue, wait.head.next) : NULL;

	if (!first || first == &queue->wait.head)
		return 0;
	struct wait_queue_entry *entry = first - bpf_core_field_offset(struct wait_queue_entry, entry);
	struct task_struct *task = BPF_CORE_READ(entry, private);

	// In the entries of poll, epoll and io_uring it is no task. A sleeper's entry is on its own stack.
	return task && (u64)entry - (u64)BPF_CORE_READ(task, stack) < STACK_SIZE ? (u64)task : 0;
}

// A process that was handed a socket and only reads can otherwise go unseen for hundreds of kilobytes.
__noinline int follow_sleeper(u64 address, struct tag *tag)
{
	struct task_struct *task = (void *)address;
	u64 start = BPF_CORE_READ(task, group_leader, start_time);

	if (!tag || likely(start == tag->born) || tag->kernel || (BPF_CORE_READ(task, flags) & PF_KTHREAD))
		return 0;
	u64 process = probed_process(task, start);

	if (announce(process, address)) {
		tag->owner = process | (tag->owner & ROLE_MASK);
		tag->born = start;
		tag->last_seen = 0;
		tag->glimpsed = true;
	}
	return 0;
}

// The first tag of a socket that was not seen being made: an old one, the kernel's own, or not an IP socket.
__noinline int adopt(u64 address, struct tag *tag)
{
	struct sock *sk = (void *)address;

	if (!tag)
		return 0;
	tag->adopted = true;
	tag->born = bpf_ktime_get_ns();
	tag->foreign = is_foreign(sk);
	tag->kernel = BPF_CORE_READ_BITFIELD_PROBED(sk, sk_kern_sock);
	if (tag->kernel) {
		if (BPF_CORE_READ(sk, __sk_common.skc_dport) == bpf_htons(NFS_PORT))
			tag->owner = OWNER(OWNER_KERNEL, KERNEL_NFS_CLIENT) | ROLE_OPENED;
		else if (BPF_CORE_READ(sk, __sk_common.skc_num) == NFS_PORT)
			tag->owner = OWNER(OWNER_KERNEL, KERNEL_NFS_SERVER) | ROLE_ACCEPTED;
		return 0;
	}
	u64 inode = BPF_CORE_READ(sk, sk_socket, file, f_inode, i_ino);
	u64 *owner = bpf_map_lookup_elem(&inherited, &inode);

	tag->owner = owner ? *owner : OWNER(OWNER_USER, BPF_CORE_READ(sk, sk_uid.val));
	if (owner)
		bpf_map_delete_elem(&inherited, &inode);
	return 0;
}

static __always_inline struct tag *tag_of(struct bpf_sock *sk)
{
	struct tag *tag = bpf_sk_storage_get(&tags, sk, NULL, 0);

	if (likely(tag))
		return tag;
	struct tag first = {};

	adopt((u64)as_address(sk), &first);
	return bpf_sk_storage_get(&tags, sk, &first, BPF_SK_STORAGE_GET_F_CREATE);
}

// A socket's first packet settles its role: the end that speaks first opened.
static __always_inline void settle_role(struct bpf_sock *sk, struct tag *tag, bool sending)
{
	if (likely(tag->owner & ROLE_MASK) || !tag->owner)
		return;
	if (sk->state == BPF_TCP_SYN_SENT)
		tag->owner |= ROLE_OPENED;
	else if (sk->state == BPF_TCP_LISTEN)
		tag->owner |= ROLE_ACCEPTED;
	else if (!tag->adopted)
		tag->owner |= sending && sk->type != SOCK_STREAM ? ROLE_OPENED : ROLE_ACCEPTED;
}
