// Who uses a socket.
#pragma once

#include "flows.h"
#include "processes.h"
#include "tags.h"

// The owners of sockets older than the agent, by inode, as it found them in /proc.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1);
	__type(key, u64);
	__type(value, u64);
} inherited SEC(".maps");

static __always_inline void give_to_current(struct tag *tag, u64 process, bool is_announced)
{
	u64 owner = is_announced || announce(process, 0) ? process : OWNER(OWNER_USER, uid_of(bpf_get_current_task_btf()));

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

// After a change of hands or a close. A connection's one flow goes to its new owner.
static __always_inline void forget_flows_of(struct sock *sk, struct tag *tag)
{
	u16 type = BPF_CORE_READ(sk, sk_type);

	if (type == SOCK_STREAM) {
		if (tag->flow)
			rewrite(tag->flow, tag->owner);
		return;
	}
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
		give_to_current(tag, process, false);
		forget_flows_of(address, tag);
	}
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
			tag->owner = STAND_IN(NFS_CLIENT, 0) | ROLE_OPENED;
		else if (BPF_CORE_READ(sk, __sk_common.skc_num) == NFS_PORT)
			tag->owner = STAND_IN(NFS_SERVER, 0) | ROLE_ACCEPTED;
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
	struct tag *tag = find_tag(sk, sk->state);

	if (likely(tag))
		return tag;
	struct tag first = {};

	adopt((u64)as_address(sk), &first);
	return bpf_sk_storage_get(&tags, sk, &first, BPF_SK_STORAGE_GET_F_CREATE);
}

// Where a packet leaves, which is mostly in its sender's own system call. TCP also sends from interrupts, on top of
// any process; but never while a process has the socket locked. Returns whether the current process was looked at.
static __always_inline bool follow_sender(struct bpf_sock *sk, struct tag *tag)
{
	struct sock *tcp = sk->type == SOCK_STREAM ? (void *)bpf_skc_to_tcp_sock(sk) : NULL;
	bool by_user = tcp ? tcp->sk_lock.owned : sk->type != SOCK_STREAM;

	if (by_user)
		follow_user(sk, tag);
	return by_user;
}

// Differs for another thread, and after an exec.
static __always_inline u64 current_thread(void)
{
	struct task_struct *task = bpf_get_current_task_btf();

	return number_of(task) ^ task->self_exec_id << 48;
}

static __always_inline struct bpf_sock *full_socket(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;

	return sk ? bpf_sk_fullsock(sk) : NULL;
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
