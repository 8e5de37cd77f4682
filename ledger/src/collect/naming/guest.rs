//! The name of the virtual machine that a process runs. Of its arguments, nothing but that name is kept.

use crate::model::text::bounded;

/// The name in QEMU's `-name [guest=]NAME[,OPTION]...`, where two commas stand for one.
fn in_option(value: &str) -> Option<String> {
    let escaped = value.replace(",,", "\0");
    let mut parts = escaped.split(',');
    let named = parts.clone().find_map(|part| part.strip_prefix("guest="));
    Some(named.or(parts.next().filter(|first| !first.contains('=')))?.replace('\0', ","))
}

fn in_arguments(arguments: &[u8]) -> Option<String> {
    let arguments = String::from_utf8_lossy(arguments);
    let mut words = arguments.split('\0');
    let program = words.next()?.rsplit('/').next()?;
    if program.starts_with("qemu") || program == "kvm" {
        in_option(words.skip_while(|word| !["-name", "--name"].contains(word)).nth(1)?)
    } else {
        words.skip_while(|word| *word != "--id").nth(1).filter(|_| program.starts_with("firecracker")).map(String::from)
    }
}

/// libvirt's is `machine-qemu\x2d3\x2dweb1.scope`, or without systemd `qemu-3-web1.libvirt-qemu`.
fn in_cgroup(folder: &str) -> Option<String> {
    let scope = folder.strip_prefix("machine-").and_then(|rest| rest.strip_suffix(".scope"));
    let machine = scope.or(folder.strip_suffix(".libvirt-qemu"))?.replace("\\x2d", "-");
    let (number, name) = machine.strip_prefix("qemu-")?.split_once('-')?;
    number.parse::<u32>().ok().map(|_| name.into())
}

/// From a process's `cmdline` and `cgroup` in /proc. libvirt shortens the name in the second.
pub fn name(arguments: &[u8], cgroups: &str) -> Option<String> {
    let name = in_arguments(arguments).or_else(|| cgroups.split(['/', '\n']).find_map(in_cgroup))?;
    (!name.is_empty()).then(|| bounded(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libvirts_proxmoxs_and_firecrackers_names_are_found_and_no_other_argument() {
        let of = |line: &str, cgroup| name(line.replace(' ', "\0").as_bytes(), cgroup);
        let scope = "0::/machine.slice/machine-qemu\\x2d3\\x2dweb\\x2d1.scope/libvirt/emulator\n";
        assert_eq!(of("/usr/bin/qemu-system-x86_64 -name guest=a,,b,debug-threads=on -S", scope).unwrap(), "a,b");
        assert_eq!(of("/usr/bin/kvm -id 101 -name db,debug-threads=on", "").unwrap(), "db");
        assert_eq!(of("/firecracker --id fc7 --api-sock x", "").unwrap(), "fc7");
        assert_eq!(of("qemu-kvm -name process=x", scope).unwrap(), "web-1");
        assert_eq!(of("", "4:cpu:/machine/qemu-12-db.libvirt-qemu/emulator\n").unwrap(), "db");
        assert_eq!([of("vpn -name secret --id secret", ""), of("qemu-kvm -name", "")], [None, None]);
    }
}
