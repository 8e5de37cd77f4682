//! The systemd unit, container, Slurm job and Kubernetes pod that a cgroup's path tells of.

use crate::model::text::bounded;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Job {
    Number(String),
    /// From Slurm 26.05 the folder has an opaque name. This is its path, under which the number can be found.
    Opaque(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Workload {
    pub unit: Option<String>,
    /// 64 hexadecimal digits.
    pub container: Option<String>,
    pub job: Option<Job>,
    /// The pod's uid.
    pub pod: Option<String>,
}

fn container_id(folder: &str) -> Option<&str> {
    let name = folder.trim_end_matches(".scope");
    let id = name.rsplit(['-', ':']).next()?;
    // conmon watches a container from outside it.
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) && !name.contains("conmon")).then_some(id)
}

fn pod_uid(folder: &str) -> Option<String> {
    let name = folder.split(':').next()?.trim_end_matches(".slice");
    let uid = name.strip_prefix("pod").or_else(|| Some(name.rsplit_once("-pod")?.1))?.replace('_', "-");
    (matches!(uid.len(), 32 | 36) && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')).then_some(uid)
}

impl Workload {
    pub fn of(path: &str) -> Self {
        let folders: Vec<&str> = path.split('/').filter(|folder| !folder.is_empty()).collect();
        let mut workload = Self::default();
        // Users name the cgroups below their own manager, and must not pass for somebody's job or pod.
        let trusted = folders.iter().position(|folder| folder.starts_with("user@")).unwrap_or(folders.len());
        for (depth, &folder) in folders.iter().enumerate() {
            let under =
                |wanted: fn(&str) -> bool| depth < trusted && folders[..depth].iter().any(|above| wanted(above));
            if let Some(uid) = pod_uid(folder).filter(|_| under(|_| true) && path.contains("kubepods")) {
                workload = Self { pod: Some(uid), job: workload.job, ..Self::default() };
            }
            if let Some(id) = container_id(folder) {
                (workload.container, workload.unit) = (Some(id.into()), None);
            } else if workload.job.is_some() {
                // The job is the name to act on, whatever it makes below itself.
            } else if let Some(number) = folder.strip_prefix("job_").filter(|_| under(|above| above.contains("slurm")))
            {
                (workload.job, workload.unit) = (Some(Job::Number(bounded(number))), None);
            } else if under(|_| true) && folders[depth - 1].ends_with("slurmstepd.scope") && folder != "system" {
                (workload.job, workload.unit) = (Some(Job::Opaque(folders[..=depth].join("/"))), None);
            } else if folder.ends_with(".service") || folder.ends_with(".scope") {
                workload.unit = Some(bounded(folder));
            }
        }
        workload
    }

    /// Fills what is missing from another hierarchy of cgroup v1.
    pub fn or(self, other: Self) -> Self {
        let runs_for_another = other.job.is_some() || other.container.is_some();
        Self {
            unit: if runs_for_another { other.unit } else { self.unit.or(other.unit) },
            container: self.container.or(other.container),
            job: self.job.or(other.job),
            pod: self.pod.or(other.pod),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "1b2c3d4e-0000-4aaa-8bbb-0123456789ab";

    fn id() -> String {
        "ab12".repeat(16)
    }

    #[test]
    fn pods_are_found_under_both_drivers_and_inside_another_container() {
        let (id, slice) = (id(), format!("kubepods-burstable-pod{}.slice", UID.replace('-', "_")));
        for path in [
            format!("/kubepods/burstable/pod{UID}/{id}"),
            format!("/kubepods/pod{UID}/{id}"),
            format!("/kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-{id}.scope"),
            format!("/system.slice/containerd.service/{slice}:cri-containerd:{id}"),
            format!("/system.slice/docker-{}.scope/kubepods/pod{UID}/{id}", "f".repeat(64)),
        ] {
            let expected = Workload { pod: Some(UID.into()), container: Some(id.clone()), ..Workload::default() };
            assert_eq!(Workload::of(&path), expected, "{path}");
        }
    }

    #[test]
    fn containers_are_found_but_not_their_monitors() {
        let id = id();
        for path in [
            format!("/docker/{id}"),
            format!("/system.slice/docker-{id}.scope"),
            format!("/user.slice/user-7.slice/user@7.service/user.slice/libpod-{id}.scope/container"),
        ] {
            assert_eq!(Workload::of(&path), Workload { container: Some(id.clone()), ..Workload::default() });
        }
        assert_eq!(Workload::of(&format!("/machine.slice/libpod-conmon-{id}.scope")).container, None);
    }

    #[test]
    fn slurm_jobs_are_found_in_every_layout() {
        let job = |path| Workload::of(path).job;
        assert_eq!(job("/slurm_n1/uid_1000/job_31/step_0"), Some(Job::Number("31".into())));
        assert_eq!(
            job("/system.slice/n1_slurmstepd.scope/job_123/step_0/user/task_0"),
            Some(Job::Number("123".into()))
        );
        let opaque = Job::Opaque("system.slice/slurmstepd.scope/s5K1KKYAYG5D00".into());
        assert_eq!(job("/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user"), Some(opaque));
        assert_eq!(job("/system.slice/slurmstepd.scope/system"), None);
    }

    #[test]
    fn the_innermost_unit_is_the_name_and_a_user_cannot_forge_a_job() {
        let forged = Workload::of("/user.slice/user-7.slice/user@7.service/slurmstepd.scope/job_5");
        assert_eq!(forged, Workload { unit: Some("slurmstepd.scope".into()), ..Workload::default() });
        assert_eq!(Workload::of("/system.slice/mirror.service/worker").unit.as_deref(), Some("mirror.service"));
    }
}
