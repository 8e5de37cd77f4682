fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    tonic_prost_build::configure()
        .bytes(".")
        .compile_fds(protox::compile(["gnmi.proto", "tunnel.proto"], ["proto"])?)?;
    Ok(())
}
