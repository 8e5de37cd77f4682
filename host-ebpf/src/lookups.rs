//! Turns the ids in a cgroup's path into the names that people use, from files on the host. No daemon is asked.

use std::fs;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use ledger::model::text::bounded;

use crate::{HostRoot, cgroup};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    Pod(String),
    Container(String),
    /// By the path of its cgroup.
    SlurmJob(String),
}

pub struct Lookups {
    /// Where `proc` is.
    pub root: PathBuf,
    pub files: HostRoot,
    pub cgroups: PathBuf,
}

fn entries(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok())
}

impl Lookups {
    pub fn answer(&self, question: &Question) -> Option<String> {
        let name = match question {
            Question::Pod(uid) => self.pod(uid),
            Question::Container(id) => self.container_in_pod(id).or_else(|| self.docker_container(id)),
            Question::SlurmJob(path) => self.slurm_job(path),
        };
        name.as_deref().map(bounded)
    }

    /// The kubelet keeps a folder NAMESPACE_NAME_UID for each pod's logs.
    fn pod(&self, uid: &str) -> Option<String> {
        self.files.entries("var/log/pods").iter().find_map(|folder| match folder.split('_').collect::<Vec<_>>()[..] {
            [namespace, name, found] if found.replace('-', "") == uid.replace('-', "") => {
                Some(format!("{namespace}/{name}"))
            }
            _ => None,
        })
    }

    /// And a link POD_NAMESPACE_CONTAINER-ID.log for each container's.
    fn container_in_pod(&self, id: &str) -> Option<String> {
        let ending = format!("-{id}.log");
        self.files
            .entries("var/log/containers")
            .iter()
            .find_map(|link| link.strip_suffix(&ending)?.rsplit('_').next().map(String::from))
    }

    fn docker_container(&self, id: &str) -> Option<String> {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Config {
            name: String,
        }
        let file = self.files.open(&format!("var/lib/docker/containers/{id}/config.v2.json")).ok()?;
        let config: Config = serde_json::from_reader(BufReader::new(file.take(1 << 20))).ok()?;
        Some(config.name.trim_start_matches('/').into())
    }

    /// Each step's daemon has the title `slurmstepd: [JOB.STEP]`.
    fn slurm_job(&self, path: &str) -> Option<String> {
        let job = self.cgroups.join(path);
        entries(&job).flat_map(|step| cgroup::processes(&job.join(step).join("slurm"))).find_map(|pid| {
            let title = fs::read_to_string(self.root.join(format!("proc/{pid}/cmdline"))).ok()?;
            let number = title.strip_prefix("slurmstepd: [")?.split('.').next()?;
            number.parse::<u64>().ok().map(|number| number.to_string())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_containers_and_opaque_slurm_jobs_get_their_names() {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("var/log/pods/research_train-7f9c_aa-11/0.log", ""),
            ("var/log/containers/train-7f9c_research_main-worker-c1.log", ""),
            ("var/lib/docker/containers/c2/config.v2.json", r#"{"Config": {"Env": ["KEY=s3cret"]}, "Name": "/web"}"#),
            ("cg/slurmstepd.scope/s5K/step_batch/slurm/cgroup.procs", "41\n"),
            ("proc/41/cmdline", "slurmstepd: [884213.batch]\0"),
        ] {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        let files = HostRoot::at(root.path().into());
        let lookups = Lookups { root: root.path().into(), files, cgroups: root.path().join("cg") };
        for (question, name) in [
            (Question::Pod("aa11".into()), Some("research/train-7f9c")),
            (Question::Container("c1".into()), Some("main-worker")),
            (Question::Container("c2".into()), Some("web")),
            (Question::SlurmJob("slurmstepd.scope/s5K".into()), Some("884213")),
            (Question::Pod("bb22".into()), None),
        ] {
            assert_eq!(lookups.answer(&question).as_deref(), name);
        }
    }
}
