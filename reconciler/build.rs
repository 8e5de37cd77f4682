fn main() {
    // The migrations are compiled in, and the compiler cannot see a new file by itself.
    println!("cargo::rerun-if-changed=../migrations");
}
