// Tells of each RDMA queue pair as a program readies it to receive, which all must do before they move a byte. So one
// that ends before the next listing is known too, and so is the address that it leads to, which no listing gives.
#include "processes.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Leave out the programs of other network namespaces.
const volatile u32 only_own_netns = 0;

// From the kernel's ib_verbs.h.
#define IB_QP_STATE (1 << 0)
#define IB_QP_AV (1 << 7)
#define IB_QP_DEST_QPN (1 << 20)
#define IB_QPS_RTR 2
#define IB_AH_GRH 1

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ib_device {
	u32 index;
};

struct rdma_restrack_entry {
	struct task_struct *task;
};

enum ib_qp_type { IB_QPT_SMI };
enum ib_qp_state { IB_QPS_RESET };

struct ib_qp {
	struct ib_device *device;
	struct ib_qp *real_qp;
	u32 qp_num, port;
	enum ib_qp_type qp_type;
	struct rdma_restrack_entry res;
};

union ib_gid {
	u8 raw[16];
};

struct ib_global_route {
	union ib_gid dgid;
};

struct rdma_ah_attr {
	struct ib_global_route grh;
	u8 ah_flags;
};

struct ib_qp_attr {
	enum ib_qp_state qp_state;
	u32 dest_qp_num;
	struct rdma_ah_attr ah_attr;
};

#pragma clang attribute pop

// src/rdma.rs mirrors it.
struct readied {
	// 0 if it is not known.
	u64 owner;
	u32 device, port, number, kind;
	// The thread that made it.
	u32 thread;
	// These two are 0 unless it is connected.
	u32 remote;
	u8 peer[16];
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 19);
} readied SEC(".maps");

// How many found no room there.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, u64);
} missed SEC(".maps");

// The module has no tracepoint for this.
SEC("kprobe/ib_modify_qp_with_udata")
int reconcile_rdma(void *registers)
{
	struct pt_regs___x86 *x86 = registers;
	struct pt_regs___arm64 *arm64 = registers;
	struct ib_qp *qp = NULL;
	struct ib_qp_attr *wanted = NULL;
	u32 mask = 0;

	if (bpf_core_field_exists(x86->di)) {
		qp = (void *)BPF_CORE_READ(x86, di);
		wanted = (void *)BPF_CORE_READ(x86, si);
		mask = BPF_CORE_READ(x86, dx);
	} else if (bpf_core_field_exists(arm64->orig_x0)) {
		qp = (void *)BPF_CORE_READ(arm64, regs[0]);
		wanted = (void *)BPF_CORE_READ(arm64, regs[1]);
		mask = BPF_CORE_READ(arm64, regs[2]);
	}
	if (!(mask & IB_QP_STATE) || BPF_CORE_READ(wanted, qp_state) != IB_QPS_RTR)
		return 0;
	if (only_own_netns && current_netns() != own_netns)
		return 0;
	qp = BPF_CORE_READ(qp, real_qp);
	u64 process = current_process();
	struct readied one = {
		.owner = announce(process, 0) ? process : 0,
		.device = BPF_CORE_READ(qp, device, index),
		.port = BPF_CORE_READ(qp, port),
		.number = BPF_CORE_READ(qp, qp_num),
		.kind = BPF_CORE_READ(qp, qp_type),
		.thread = BPF_CORE_READ(qp, res.task, pid),
		.remote = mask & IB_QP_DEST_QPN ? BPF_CORE_READ(wanted, dest_qp_num) : 0,
	};

	if ((mask & IB_QP_AV) && (BPF_CORE_READ(wanted, ah_attr.ah_flags) & IB_AH_GRH))
		bpf_core_read(one.peer, sizeof(one.peer), &wanted->ah_attr.grh.dgid);
	if (bpf_ringbuf_output(&readied, &one, sizeof(one), BPF_RB_NO_WAKEUP)) {
		u64 *count = only_value(&missed);

		if (count)
			__sync_fetch_and_add(count, 1);
	}
	return 0;
}
