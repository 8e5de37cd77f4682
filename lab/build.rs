#[path = "../host-ebpf/clang.rs"]
mod clang;

fn main() {
    clang::compile("foreign");
}
