// Adds up the bytes of the NFS client's calls by user, process, server and mount. They only divide what tc counted.
//
// A call carries its user's credential. Its process is the one that began it, except for writeback, which any thread may
// do for any user: there it is the one that last dirtied the file.
#include "processes.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Leave out the calls of other network namespaces.
const volatile u32 only_own_netns = 0;

#define NFS_SUPER_MAGIC 0x6969
#define RECORD_MARKER 4

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct address_space {
	struct inode *host;
};

struct rpc_cred {
	const struct cred *cr_cred;
};

struct rpc_xprt {
	struct __kernel_sockaddr_storage___any {
		u8 unused;
	} addr;
	struct net *xprt_net;
};

struct xdr_buf {
	unsigned int page_len, len;
};

struct rpc_rqst {
	struct xdr_buf rq_snd_buf, rq_rcv_buf;
	struct rpc_xprt *rq_xprt;
	struct rpc_cred *rq_cred;
	unsigned long rq_xmit_bytes_sent, rq_reply_bytes_recvd;
};

struct rpc_message {
	const struct cred *rpc_cred;
};

struct rpc_task {
	struct rpc_message tk_msg;
	void *tk_calldata;
	struct rpc_rqst *tk_rqstp;
};

#pragma clang attribute pop

// How struct nfs_pgio_header begins. Its own description is in another module, and one object can use only one's.
struct transfer {
	struct inode *inode;
	const struct cred *cred;
};

// A struct sockaddr_in, whose address is `v4`, or a sockaddr_in6.
struct server {
	u16 family, port;
	u32 v4;
	u32 v6[4];
};

struct caller {
	// 0 if it is not known.
	u64 process;
	u32 fsuid;
	// The mount's device, or 0.
	u32 device;
	// What a read or write that has begun to be sent will receive and send.
	u32 awaited[2];
};

struct calls {
	u64 received, sent;
	// The change in what is awaited.
	__s64 awaited[2];
	// 0 for the kernel's own.
	u64 owner;
	u32 address[4];
	u32 family, device;
};

#define LRU(name, entries)                           \
	struct {                                     \
		__uint(type, BPF_MAP_TYPE_LRU_HASH); \
		__uint(max_entries, entries);        \
		__type(key, u64);                    \
		__type(value, struct caller);        \
	} name SEC(".maps")

// By file and user; by a read or write that is about to begin; by call.
LRU(dirtiers, 8192);
LRU(transfers, 1024);
LRU(callers, 8192);

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 16384);
	__type(key, u64);
	__type(value, struct calls);
} sums SEC(".maps");

static __always_inline struct caller current_caller(void)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct caller caller = { .fsuid = task->cred->fsuid.val };

	if (!(task->flags & PF_KTHREAD)) {
		u64 process = current_process();

		caller.process = announce(process, 0) ? process : 0;
	}
	return caller;
}

static __always_inline u64 file_of(struct inode *inode, u32 fsuid)
{
	return mix(mix(seed + (u64)inode, BPF_CORE_READ(inode, i_ino)), fsuid);
}

SEC("raw_tp/writeback_dirty_folio")
int reconcile_dirty(struct bpf_raw_tracepoint_args *call)
{
	// Inside BPF_CORE_READ the index would be relocated too, which aya cannot do for an array without a length.
	struct address_space *mapping = (void *)call->args[1];
	struct inode *inode = BPF_CORE_READ(mapping, host);

	if (likely(BPF_CORE_READ(inode, i_sb, s_magic) != NFS_SUPER_MAGIC))
		return 0;
	struct caller caller = current_caller();
	u64 file = file_of(inode, caller.fsuid);
	struct caller *last = bpf_map_lookup_elem(&dirtiers, &file);

	if (caller.process && (!last || last->process != caller.process))
		bpf_map_update_elem(&dirtiers, &file, &caller, BPF_ANY);
	return 0;
}

static __always_inline int note_transfer(u64 header, bool writing)
{
	struct transfer transfer = {};

	bpf_probe_read_kernel(&transfer, sizeof(transfer), (void *)header);
	struct inode *inode = transfer.inode;
	const struct cred *cred = transfer.cred;
	u64 file = writing ? file_of(inode, BPF_CORE_READ(cred, fsuid.val)) : 0;
	struct caller *dirtier = writing ? bpf_map_lookup_elem(&dirtiers, &file) : NULL;
	struct caller caller = dirtier ? *dirtier : current_caller();

	caller.device = BPF_CORE_READ(inode, i_sb, s_dev);
	bpf_map_update_elem(&transfers, &header, &caller, BPF_ANY);
	return 0;
}

SEC("raw_tp/nfs_initiate_read")
int reconcile_fetch(struct bpf_raw_tracepoint_args *call)
{
	return note_transfer(call->args[0], false);
}

SEC("raw_tp/nfs_initiate_write")
int reconcile_store(struct bpf_raw_tracepoint_args *call)
{
	return note_transfer(call->args[0], true);
}

SEC("raw_tp/rpc_task_begin")
int reconcile_call(struct bpf_raw_tracepoint_args *call)
{
	u64 task = call->args[0], header = (u64)BPF_CORE_READ((struct rpc_task *)task, tk_calldata);
	struct caller *known = bpf_map_lookup_elem(&transfers, &header);
	struct caller caller = known ? *known : current_caller();

	if (known)
		bpf_map_delete_elem(&transfers, &header);
	bpf_map_update_elem(&callers, &task, &caller, BPF_ANY);
	return 0;
}

static __always_inline struct calls *sum_of(struct rpc_task *task, struct rpc_rqst *request, struct caller *caller)
{
	struct rpc_xprt *transport = BPF_CORE_READ(request, rq_xprt);
	struct server server = {};

	if (!transport || (only_own_netns && BPF_CORE_READ(transport, xprt_net, ns.inum) != own_netns))
		return NULL;
	bpf_probe_read_kernel(&server, sizeof(server), __builtin_preserve_access_index(&transport->addr));
	if (server.port != bpf_htons(NFS_PORT))
		return NULL;
	const struct cred *cred = BPF_CORE_READ(task, tk_msg.rpc_cred) ?: BPF_CORE_READ(request, rq_cred, cr_cred);
	u32 fsuid = BPF_CORE_READ(cred, fsuid.val);
	struct calls first = { .family = server.family, .device = caller ? caller->device : 0 };

	// A process may do another user's work, and then only that user is known. Root's is the kernel's, unless it is a file's.
	if (cred && caller && caller->process && caller->fsuid == fsuid)
		first.owner = caller->process;
	else if (cred && (fsuid || first.device))
		first.owner = OWNER(OWNER_USER, fsuid);
	if (server.family == AF_INET6)
		__builtin_memcpy(first.address, server.v6, sizeof(server.v6));
	else
		first.address[0] = server.v4;
	u64 *words = (u64 *)first.address;
	u64 key = mix(mix(mix(mix(seed, first.owner), words[0]), words[1]), first.device);
	struct calls *sum = bpf_map_lookup_elem(&sums, &key);

	if (sum)
		return sum;
	bpf_map_update_elem(&sums, &key, &first, BPF_NOEXIST);
	return bpf_map_lookup_elem(&sums, &key);
}

SEC("raw_tp/rpc_xdr_sendto")
int reconcile_send(struct bpf_raw_tracepoint_args *call)
{
	u64 address = call->args[0];
	struct rpc_task *task = (void *)address;
	struct caller *caller = bpf_map_lookup_elem(&callers, &address);

	// This runs again each time the socket was full.
	if (!caller || !caller->device || caller->awaited[1])
		return 0;
	struct rpc_rqst *request = BPF_CORE_READ(task, tk_rqstp);
	struct calls *sum = sum_of(task, request, caller);

	if (!sum)
		return 0;
	caller->awaited[0] = BPF_CORE_READ(request, rq_rcv_buf.page_len);
	caller->awaited[1] = BPF_CORE_READ(request, rq_snd_buf.len);
	for (int way = 0; way < 2; way++)
		__sync_fetch_and_add(&sum->awaited[way], caller->awaited[way]);
	return 0;
}

SEC("raw_tp/rpc_stats_latency")
int reconcile_reply(struct bpf_raw_tracepoint_args *call)
{
	u64 address = call->args[0];
	struct rpc_task *task = (void *)address;
	struct rpc_rqst *request = BPF_CORE_READ(task, tk_rqstp);
	struct caller *caller = bpf_map_lookup_elem(&callers, &address);
	struct calls *sum = sum_of(task, request, caller);

	if (!sum)
		return 0;
	__sync_fetch_and_add(&sum->received, BPF_CORE_READ(request, rq_reply_bytes_recvd) + RECORD_MARKER);
	__sync_fetch_and_add(&sum->sent, BPF_CORE_READ(request, rq_xmit_bytes_sent));
	for (int way = 0; caller && way < 2; way++) {
		__sync_fetch_and_add(&sum->awaited[way], -(__s64)caller->awaited[way]);
		caller->awaited[way] = 0;
	}
	return 0;
}
