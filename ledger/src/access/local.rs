//! Which users of the server's own machine need no login.

/// The user that the agent's package runs it as.
pub const AGENT_USER: &str = "reconcile-agent";

/// Whom the server runs as.
#[derive(Clone, Copy, Debug)]
pub struct ServerUser {
    pub uid: u32,
    pub gid: u32,
}

/// A user as the machine's lists of users and groups have them.
#[derive(Clone, Debug)]
pub struct Account {
    pub uid: u32,
    pub name: Option<String>,
    /// The primary one and the supplementary ones.
    pub groups: Vec<u32>,
}

impl Account {
    pub fn is_operator(&self, server: ServerUser) -> bool {
        self.uid == 0 || self.uid == server.uid || self.groups.contains(&server.gid)
    }

    /// As an agent, for any host.
    pub fn may_report(&self, server: ServerUser) -> bool {
        self.is_operator(server) || self.name.as_deref() == Some(AGENT_USER)
    }

    /// The figures of a service that has no token, and perhaps a `uid`.
    pub fn may_write_for(&self, service_uid: Option<u32>, server: ServerUser) -> bool {
        self.is_operator(server) || service_uid == Some(self.uid)
    }

    pub fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| format!("uid {}", self.uid))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVER: ServerUser = ServerUser { uid: 900, gid: 800 };

    /// Whether they may ask, report, write for a service of uid 990, and for one that has no uid.
    fn rights(uid: u32, name: &str, groups: &[u32]) -> [bool; 4] {
        let account = Account { uid, name: Some(name.into()), groups: groups.into() };
        [
            account.is_operator(SERVER),
            account.may_report(SERVER),
            account.may_write_for(Some(990), SERVER),
            account.may_write_for(None, SERVER),
        ]
    }

    #[test]
    fn the_agents_user_and_a_services_may_do_only_their_own_job() {
        assert_eq!([rights(0, "root", &[]), rights(900, "own", &[]), rights(1, "a", &[1, 800])], [[true; 4]; 3]);
        assert_eq!(rights(901, AGENT_USER, &[901]), [false, true, false, false]);
        assert_eq!(rights(990, "mirror", &[990]), [false, false, true, false]);
        assert_eq!(rights(800, "stranger", &[0, 900]), [false; 4]);
    }
}
