mod clang;

fn main() {
    clang::compile("accounting");
}
