// Gives each process a number, and tells the agent what the number stands for.
#pragma once

#include "settings.h"

// An owner is one word: a number, what it is the number of, and the socket's role. 0 is nobody.
enum role { ROLE_UNKNOWN, ROLE_OPENED, ROLE_ACCEPTED };
enum owner_type { OWNER_PROCESS = 1, OWNER_USER, OWNER_KERNEL };
#define ROLE_MASK 3
#define OWNER(type, number) ((u64)(number) << 4 | (type) << 2)

// What stands for an owner where there is no process. The agent works out who is behind it.
enum stand_in {
	NFS_CLIENT = 1,
	NFS_SERVER,
	// The detail is the index of its tap; or its IPv4 address, if it came in by a bridge.
	GUEST,
	GUEST_AT,
	// The detail is the device's index.
	WIREGUARD,
	// What this host put into IPsec for another.
	FORWARDED,
	// The detail is the number of the queue pair at this end, or at the other.
	LOCAL_QUEUE_PAIR,
	REMOTE_QUEUE_PAIR,
};
// Added to a guest's, for a flow that it only passes on.
#define PASSED_ON 0x80
#define STAND_IN(what, detail) OWNER(OWNER_KERNEL, (u64)(detail) << 8 | (what))

// The owner, without its role, if it is a process, a user or NFS; else 0.
static __always_inline u64 without_stand_ins(u64 owner)
{
	return (owner >> 2 & 3) == OWNER_KERNEL && (u8)(owner >> 4) > NFS_SERVER ? 0 : owner & ~ROLE_MASK;
}

#define ARGUMENTS 384
#define CGROUP_NAME 128
#define CGROUP_NAMES 384
#define CGROUP_DEPTH 10

// Everything that names a process, read while it certainly exists. The arguments never leave the agent's memory.
struct process {
	u64 owner;
	u32 pid, uid;
	u32 arguments_length, cgroup_length;
	char comm[16], parent_comm[16], executable[64];
	char arguments[ARGUMENTS];
	// From the leaf upwards, each name ended by a NUL.
	char cgroup[CGROUP_NAMES + CGROUP_NAME];
};

#define PROCESS_RING (1 << 20)

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, PROCESS_RING);
} processes SEC(".maps");

// Each with whether its arguments were read.
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 8192);
	__type(key, u64);
	__type(value, u8);
} announced SEC(".maps");

// The person behind a set-uid program, or the user that a root daemon has become.
static __always_inline u32 uid_of(struct task_struct *task)
{
	const struct cred *cred = task->real_cred;

	return cred->uid.val ?: cred->euid.val;
}

// The same for a task that the verifier does not know to be one, which is slower.
static __always_inline u32 probed_uid(struct task_struct *task)
{
	const struct cred *cred = BPF_CORE_READ(task, real_cred);

	return BPF_CORE_READ(cred, uid.val) ?: BPF_CORE_READ(cred, euid.val);
}

static __always_inline u64 current_start(void)
{
	return bpf_get_current_task_btf()->group_leader->start_time;
}

static __always_inline u32 current_netns(void)
{
	return bpf_get_current_task_btf()->nsproxy->net_ns->ns.inum;
}

// Differs after an exec, a change of user or cgroup, and for a later process with the same PID.
static __always_inline u64 process_number(u64 start, u64 pid, u32 uid, u64 execs, u64 cgroup)
{
	return OWNER(OWNER_PROCESS, mix(mix(seed + start, pid << 32 | uid), execs << 40 ^ cgroup));
}

static __always_inline u64 current_process(void)
{
	struct task_struct *task = bpf_get_current_task_btf();

	return process_number(task->group_leader->start_time, task->tgid, uid_of(task), task->self_exec_id,
			      task->cgroups->dfl_cgrp->kn->id);
}

static __always_inline u64 probed_process(struct task_struct *task, u64 start)
{
	return process_number(start, BPF_CORE_READ(task, tgid), probed_uid(task), BPF_CORE_READ(task, self_exec_id),
			      BPF_CORE_READ(task, cgroups, dfl_cgrp, kn, id));
}

static __always_inline void read_cgroup(struct process *process, struct cgroup *cgroup)
{
	u64 length = 0;

	for (int depth = 0; depth < CGROUP_DEPTH && cgroup && length < CGROUP_NAMES; depth++) {
		opaque(length);
		if (length >= CGROUP_NAMES)
			break;
		long read = bpf_probe_read_kernel_str(process->cgroup + length, CGROUP_NAME, BPF_CORE_READ(cgroup, kn, name));

		if (read <= 1)
			break;
		length += read;
		cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
	}
	process->cgroup_length = length;
}

// Tells the agent about the current process, once; or about the task at `other`, whose arguments cannot be read, so that
// it is told of again. Returns 0 if there is no room to.
__noinline int announce(u64 owner, u64 other)
{
	u8 in_full = !other, *before = bpf_map_lookup_elem(&announced, &owner);

	if (before && *before >= in_full)
		return 1;
	struct process *process = bpf_ringbuf_reserve(&processes, sizeof(*process), 0);

	if (!process)
		return 0;
	struct task_struct *task = (void *)(other ?: bpf_get_current_task());
	struct mm_struct *mm = BPF_CORE_READ(task, mm);
	u64 start = BPF_CORE_READ(mm, arg_start), length = BPF_CORE_READ(mm, arg_end) - start;

	process->owner = owner;
	process->pid = BPF_CORE_READ(task, tgid);
	process->uid = probed_uid(task);
	BPF_CORE_READ_INTO(&process->comm, task, group_leader, comm);
	BPF_CORE_READ_INTO(&process->parent_comm, task, real_parent, group_leader, comm);
	process->executable[0] = 0;
	bpf_probe_read_kernel_str(process->executable, sizeof(process->executable),
				  BPF_CORE_READ(mm, exe_file, f_path.dentry, d_name.name));
	opaque(length);
	if (length > ARGUMENTS)
		length = ARGUMENTS;
	process->arguments_length = other || bpf_probe_read_user(process->arguments, length, (void *)start) ? 0 : length;
	read_cgroup(process, BPF_CORE_READ(task, cgroups, dfl_cgrp));
	// The agent also reads the ring at the end of each window, so it needs waking only when the ring fills.
	bool filling = bpf_ringbuf_query(&processes, BPF_RB_AVAIL_DATA) > PROCESS_RING / 8;

	bpf_ringbuf_submit(process, filling ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
	bpf_map_update_elem(&announced, &owner, &in_full, BPF_ANY);
	return 1;
}
