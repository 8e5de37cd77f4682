// Programs that stand for other people's: a container network's and a firewall's.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// TC_ACT_OK, which ends the chain as Cilium's verdict does.
SEC("classifier")
int foreign_verdict(struct __sk_buff *skb)
{
	return 0;
}

SEC("xdp")
int foreign_filter(struct xdp_md *frame)
{
	return frame->data_end - frame->data > 1000 ? XDP_DROP : XDP_PASS;
}

// These two only allow. The benchmarks set the agent's cost beside theirs.
SEC("cgroup_skb/ingress")
int foreign_receive(struct __sk_buff *skb)
{
	return 1;
}

SEC("cgroup/recvmsg4")
int foreign_read(struct bpf_sock_addr *call)
{
	return 1;
}
