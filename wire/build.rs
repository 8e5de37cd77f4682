fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    // As JSON too, so that the agent can show every field that it would send.
    let builder = tonic_prost_build::configure().type_attribute(".", "#[derive(serde::Serialize)]");
    builder.compile_fds(protox::compile(["reconcile.proto"], ["proto"])?)?;
    Ok(())
}
