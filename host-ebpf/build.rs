mod clang;

fn main() {
    clang::compile("accounting");
    clang::compile("nfs");
    clang::compile("rdma");
}
