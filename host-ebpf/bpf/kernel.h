// The few kernel fields that the programs read. The loader finds their real offsets in the running kernel's BTF.
#pragma once

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <stdbool.h>
#include <stddef.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
// Stops the compiler from reasoning away a bounds check that the verifier needs to see.
#define opaque(x) asm volatile("" : "+r"(x))

#define SOCK_STREAM 1
#define SOCK_RAW 3
#define AF_UNSPEC 0
#define AF_INET 2
#define AF_INET6 10
#define NFS_PORT 2049
#define IPSEC_NAT_PORT 4500
#define ROCE_PORT 4791
#define EPOLLIN 1
#define TCP_SYN 0x02
#define TCP_ACK 0x10
#define PF_KTHREAD 0x00200000
#define IP_CT_IS_REPLY 3
#define NFCT_INFO_MASK 7UL

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct super_block {
	u32 s_dev;
	unsigned long s_magic;
};

struct inode {
	unsigned long i_ino;
	struct super_block *i_sb;
};

struct qstr {
	const unsigned char *name;
};

struct dentry {
	struct qstr d_name;
};

struct path {
	struct dentry *dentry;
};

struct file {
	struct path f_path;
	struct inode *f_inode;
};

struct fdtable {
	unsigned int max_fds;
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct mm_struct {
	unsigned long arg_start, arg_end;
	struct file *exe_file;
};

struct kuid {
	unsigned int val;
};

struct cred {
	struct kuid uid, euid, fsuid;
};

struct kernfs_node {
	const char *name;
	u64 id;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
};

struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
};

struct css_set {
	struct cgroup *dfl_cgrp;
};

struct task_struct {
	void *stack;
	unsigned int flags;
	int pid, tgid;
	u64 start_time, self_exec_id;
	char comm[16];
	struct task_struct *group_leader, *real_parent;
	struct mm_struct *mm;
	const struct cred *real_cred, *cred;
	struct files_struct *files;
	struct css_set *cgroups;
	struct nsproxy *nsproxy;
};

struct pt_regs___x86 {
	unsigned long di, si, dx;
};

struct pt_regs___arm64 {
	u64 regs[31];
	u64 orig_x0;
};

struct ns_common {
	unsigned int inum;
};

struct net {
	struct ns_common ns;
};

struct possible_net {
	struct net *net;
};

struct nsproxy {
	struct net *net_ns;
};

struct net_device {
	char name[16];
	int ifindex;
	unsigned int flags;
	struct possible_net nd_net;
};

struct sock_common {
	u32 skc_daddr, skc_rcv_saddr;
	u16 skc_dport, skc_num, skc_family;
	u8 skc_state;
	struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
	struct possible_net skc_net;
};

struct socket_lock {
	int owned;
};

struct list_head {
	struct list_head *next;
};

struct wait_queue_entry {
	void *private;
	struct list_head entry;
};

struct wait_queue_head {
	struct list_head head;
};

struct poll_wqueues {
	struct task_struct *polling_task;
};

struct eventpoll {
	struct wait_queue_head wq;
};

struct epoll_event {
	u32 events;
};

struct epitem {
	struct eventpoll *ep;
	struct epoll_event event;
};

struct eppoll_entry {
	struct epitem *base;
	struct wait_queue_entry wait;
	struct wait_queue_head *whead;
};

struct socket_wq {
	struct wait_queue_head wait;
};

struct sock {
	struct sock_common __sk_common;
	struct socket_wq *sk_wq;
	struct socket_lock sk_lock;
	u8 sk_kern_sock : 1;
	u16 sk_type, sk_protocol;
	struct kuid sk_uid;
	struct socket *sk_socket;
};

struct inet_connection_sock {
	// The timeouts in a row, with nothing acknowledged between them.
	u8 icsk_retransmits;
};

struct tcp_sock {
	struct inet_connection_sock inet_conn;
	u32 delivered, sacked_out;
	u64 bytes_received, bytes_acked;
	// Both times are in eighths of a microsecond.
	u32 srtt_us, total_retrans;
	struct {
		u32 rtt_us;
	} rcv_rtt_est;
};

struct socket {
	struct file *file;
	struct sock *sk;
};

struct sk_buff {
	struct net_device *dev;
	struct sock *sk;
	unsigned long _nfct, _skb_refdst;
	unsigned int len, end;
	int skb_iif;
	u16 protocol, network_header, mac_len;
	u8 pkt_type : 3;
	u8 active_extensions;
	unsigned char *head;
	struct skb_ext *extensions;
};

// Each extension is this many times eight bytes from the start.
struct skb_ext {
	u8 offset[2];
};

struct xfrm_state {
	struct {
		u8 mode;
	} props;
};

struct sec_path {
	struct xfrm_state *xvec[1];
};

struct skb_shared_info {
	unsigned short gso_segs;
};

struct dst_entry {
	struct net_device *dev;
};

struct rtable {
	u8 rt_gw_family;
	u32 rt_gw4;
};

struct rt6_info {
	struct in6_addr rt6i_gateway;
};

struct flowi_common {
	int flowic_iif;
	u8 flowic_proto;
};

union flowi_uli {
	struct {
		u16 dport, sport;
	} ports;
};

struct flowi4 {
	struct flowi_common __fl_common;
	u32 daddr;
	union flowi_uli uli;
};

struct flowi6 {
	struct flowi_common __fl_common;
	struct in6_addr daddr, saddr;
	union flowi_uli uli;
};

struct fib6_info {
	u32 fib6_metric;
};

struct fib6_result {
	struct fib6_info *f6i;
	u32 fib6_flags;
};

struct fib6_table {
	u32 tb6_id;
};

// From Linux 6.11 the tracepoint also has the socket that a packet was for.
struct trace_event_raw_kfree_skb {
	void *rx_sk;
};

struct nf_conntrack_tuple_hash {
	struct nf_conntrack_tuple {
		u8 unused;
	} tuple;
};

struct nf_conn {
	struct nf_conntrack_tuple_hash tuplehash[2];
};

#pragma clang attribute pop

enum skb_ext_id { SKB_EXT_SEC_PATH };

// struct nf_conntrack_tuple, whose layout has not changed since Linux 2.6.
struct conntrack_tuple {
	u32 src[4];
	u16 sport, family;
	u32 dst[4];
	u16 dport;
	u8 protocol, direction;
};
