//! The name of a program: with its script if it is an interpreter, and its parent's if it is only a transport.
//!
//! Arguments can hold secrets. At most one is kept, the last part of the script's path, and only when every option
//! before it is understood well enough to be sure that it is the script.

use crate::model::text::bounded;

/// What the kernel knows of a process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen<'a> {
    pub comm: &'a str,
    pub parent_comm: &'a str,
    /// The last part of the executable's path.
    pub executable: &'a str,
    /// Each ended by a NUL; the last may be cut off.
    pub arguments: &'a [u8],
}

/// The kernel cuts `comm` to this many bytes.
const COMM_LIMIT: usize = 15;

struct Interpreter {
    names: &'static [&'static str],
    /// One-letter options that take no value.
    flags: &'static str,
    /// Options that take a value, joined or as the next argument.
    valued: &'static [&'static str],
    /// Options whose value is the thing to run.
    naming: &'static [&'static str],
    /// Starts of options that are complete in one argument.
    joined: &'static [&'static str],
}

const PLAIN: Interpreter = Interpreter { names: &[], flags: "", valued: &[], naming: &[], joined: &[] };

const INTERPRETERS: [Interpreter; 8] = [
    Interpreter {
        names: &["python", "pypy"],
        flags: "bBdEiIOPqsSuvx",
        valued: &["-W", "-X"],
        naming: &["-m"],
        ..PLAIN
    },
    Interpreter { names: &["perl"], flags: "tTwWX", valued: &["-I"], joined: &["-M", "-m"], ..PLAIN },
    Interpreter { names: &["ruby"], flags: "dvw", valued: &["-I", "-r"], joined: &["-W", "--yjit"], ..PLAIN },
    Interpreter {
        names: &["node", "nodejs"],
        valued: &["-r", "--require", "--import"],
        joined: &["--no-", "--enable-", "--expose-", "--experimental-vm", "--inspect-brk"],
        ..PLAIN
    },
    Interpreter {
        names: &["java"],
        valued: &["-cp", "-classpath", "--class-path", "-p", "--module-path", "--add-opens", "--add-exports"],
        naming: &["-jar", "-m", "--module"],
        joined: &["-D", "-X", "-ea", "-da", "-server", "-verbose", "-javaagent:", "-agentlib:", "-agentpath:"],
        ..PLAIN
    },
    Interpreter { names: &["bash", "sh", "dash", "zsh", "ksh"], flags: "aeluvx", valued: &["-o"], ..PLAIN },
    Interpreter { names: &["php"], flags: "nq", valued: &["-d", "-c"], naming: &["-f"], ..PLAIN },
    Interpreter { names: &["julia", "lua", "luajit", "tclsh", "Rscript"], ..PLAIN },
];

const TRANSPORTS: [&str; 6] = ["ssh", "dbclient", "rsh", "git-remote-http", "git-remote-https", "git-lfs"];

/// Parents that start a transport for a person, and say nothing of what it is for.
const LAUNCHERS: [&str; 24] = [
    "bash",
    "sh",
    "dash",
    "zsh",
    "ksh",
    "fish",
    "csh",
    "tcsh",
    "systemd",
    "init",
    "sudo",
    "su",
    "runuser",
    "env",
    "timeout",
    "nohup",
    "xargs",
    "time",
    "screen",
    "tmux: server",
    "sshpass",
    "cron",
    "slurmstepd",
    "sshd",
];

fn last_part(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

impl Interpreter {
    /// `python3.11` is `python`.
    fn is(&self, name: &str) -> bool {
        self.names.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
    }

    fn script<'a>(&self, mut arguments: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        while let Some(argument) = arguments.next() {
            let Some(letters) = argument.strip_prefix('-') else { return Some(argument) };
            if argument == "--" || self.naming.contains(&argument) {
                return arguments.next();
            }
            // `-um module` and `-mmodule`.
            let after_flags = letters.trim_start_matches(|c| self.flags.contains(c));
            if let Some(rest) = after_flags.strip_prefix('m').filter(|_| self.is("python")) {
                return if rest.is_empty() { arguments.next() } else { Some(rest) };
            }
            let complete = (!letters.is_empty() && after_flags.is_empty())
                || (argument.starts_with("--") && argument.contains('=') && !argument.starts_with("--eval"))
                || self.joined.iter().any(|start| argument.starts_with(start))
                || self.valued.iter().any(|option| option.len() == 2 && argument.starts_with(option));
            if self.valued.contains(&argument) {
                arguments.next();
            } else if !complete {
                return None;
            }
        }
        None
    }
}

/// The program's name, and the transport that it runs if the socket is really that transport's.
pub fn name(seen: Seen) -> (String, Option<String>) {
    let whole = seen.arguments.split_inclusive(|&byte| byte == 0).map_while(|argument| argument.strip_suffix(&[0]));
    let mut arguments = whole.map_while(|argument| str::from_utf8(argument).ok());
    let started_as = last_part(arguments.next().unwrap_or(""));
    let longer = [seen.executable, started_as].into_iter().find(|name| name.starts_with(seen.comm));
    let own = longer.filter(|_| seen.comm.len() == COMM_LIMIT).unwrap_or(seen.comm);

    // A process that has rewritten its arguments no longer starts them with the interpreter's name.
    if let Some(interpreter) = INTERPRETERS.iter().find(|known| known.is(started_as)) {
        let plausible = |script: &&str| !script.is_empty() && !script.contains(['=', '\n', '@']);
        if let Some(script) = interpreter.script(arguments).filter(plausible) {
            return (bounded(&format!("{started_as} {}", last_part(script))), None);
        }
    }
    let parent = seen.parent_comm;
    if TRANSPORTS.contains(&own) && !parent.is_empty() && parent != seen.comm && !LAUNCHERS.contains(&parent) {
        return (bounded(parent), Some(own.into()));
    }
    (bounded(own), None)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(command: &str) -> String {
        let arguments = command.replace(' ', "\0") + "\0";
        let executable = last_part(command.split(' ').next().unwrap());
        let comm = &executable[..executable.len().min(COMM_LIMIT)];
        name(Seen { comm, executable, arguments: arguments.as_bytes(), parent_comm: "bash" }).0
    }

    #[test]
    fn an_interpreter_is_named_with_its_script_or_module() {
        for (command, expected) in [
            ("/usr/bin/python3 -u -W ignore /home/a/train.py --token s3cret", "python3 train.py"),
            ("python3.11 -um http.server 8000", "python3.11 http.server"),
            ("python -mtorch.distributed.run x.py", "python torch.distributed.run"),
            ("java -Xmx4g -Dpw=s3cret -cp a.jar:b.jar org.x.Main s3cret", "java org.x.Main"),
            ("java -jar /opt/kafka.jar", "java kafka.jar"),
            ("node --max-old-space-size=4096 server.js", "node server.js"),
            ("perl -w -Ilib sync.pl", "perl sync.pl"),
            ("bash -eu ./push.sh", "bash push.sh"),
        ] {
            assert_eq!(named(command), expected);
        }
    }

    #[test]
    fn inline_code_and_the_values_of_unknown_options_are_never_kept() {
        for command in [
            "python3 -c s3cret",
            "python3 -uc s3cret",
            "python3 - s3cret",
            "perl -e s3cret",
            "perl -we s3cret",
            "node --token s3cret app.js",
            "node --eval=1 s3cret",
            "bash -ec s3cret",
            "bash -s s3cret",
            "php -r s3cret",
            "curl s3cret",
            "java @s3cret",
        ] {
            assert_eq!(named(command), command.split(' ').next().unwrap());
        }
    }

    #[test]
    fn a_script_cut_off_in_the_middle_is_not_guessed() {
        assert_eq!(name(Seen { comm: "python3", arguments: b"python3\0/home/al", ..Seen::default() }).0, "python3");
    }

    #[test]
    fn a_long_name_is_not_cut_to_the_kernels_fifteen_bytes() {
        assert_eq!(named("/opt/dataset-mirror-daemon"), "dataset-mirror-daemon");
    }

    #[test]
    fn a_transport_is_named_after_its_parent_unless_that_is_a_shell() {
        let through = |parent_comm| name(Seen { comm: "ssh", parent_comm, arguments: b"ssh\0a\0", ..Seen::default() });
        assert_eq!(through("rsync"), ("rsync".into(), Some("ssh".into())));
        assert_eq!(through("bash"), ("ssh".into(), None));
    }
}
