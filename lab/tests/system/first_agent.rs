//! What `init` and the empty dashboard tell a newcomer to type, typed.

use std::fs;

use anyhow::{Context, Result};
use lab::harness::process::Running;
use lab::harness::product::Server;
use lab::harness::sandbox::{Sandbox, binary};
use serde_json::Value;

use crate::reconcile;

/// In a shell on the server's machine, where we are root already.
fn typed(sandbox: &Sandbox, commands: &str) -> Result<Running> {
    let programs = binary("reconcile")?.with_file_name("");
    let path = format!("{}:{}", programs.display(), std::env::var("PATH")?);
    let script = format!("sudo() {{ \"$@\"; }}; cd {}/home\n{commands}", sandbox.folder.display());
    sandbox.launch("sh").on("a").env("PATH", path).arg("-ec").arg(script).start()
}

#[test]
fn on_a_tls_installation_with_ports_of_its_own_the_dashboards_commands_enrol_an_agent() -> Result<()> {
    let sandbox = Sandbox::new()?;
    sandbox.add_node("a")?;
    sandbox.sh("a", "ip address add 198.18.0.1/32 dev lo")?;
    fs::create_dir(sandbox.folder.join("home"))?;
    let folder = sandbox.folder.display();
    let said =
        reconcile(&sandbox, &format!("init --dir {folder} --name 198.18.0.1 --listen 9443 --agent-listen 9444"))?;
    assert!(said.out.contains("The dashboard is at https://198.18.0.1:9443."), "{said:?}");
    let server = Server::start_on(&sandbox, Some("a"), &fs::read_to_string(sandbox.folder.join("reconcile.toml"))?)?;
    assert_eq!([&server.url, &server.agents_url], ["https://0.0.0.0:9443", "https://0.0.0.0:9444"]);

    let overview = || -> Result<Value> {
        let login = format!("--cacert {folder}/ca.pem --oauth2-bearer $(cat {folder}/admin.token)");
        typed(&sandbox, &format!("curl -fsS --noproxy '*' {login} https://198.18.0.1:9443/api/v1/overview"))?.json()
    };
    let steps = overview()?["first_agent"].take();
    let on_server: Vec<String> = serde_json::from_value(steps["on_server"].clone())?;
    let on_host = steps["on_host"].as_str().context("no command")?;
    assert!(said.out.contains(&on_server[0]) && said.out.contains(on_host), "{steps:#} are not in {}", said.out);
    typed(&sandbox, &on_server.join("\n"))?.finish()?;
    for (command, said) in [
        (on_host.replace(" --ca-file ca.pem", ""), "a copy of this server's ca.pem"),
        (on_host.replace("198.18.0.1", "127.0.0.2"), "a name that the certificate has"),
        (on_host.replace("9444", "9443"), "the dashboard's port"),
        (on_host.into(), "reporting to https://198.18.0.1:9444"),
    ] {
        let command = command.replace("sudo", "exec") + " --counters-only --no-stacks --interface lo --state-dir state";
        typed(&sandbox, &command)?.await_line(said)?;
    }
    Ok(())
}
