//! What a link's verdict or answer needs to know of some bytes, beyond whose claims they are.

use serde::{Deserialize, Serialize};

use crate::answer::Detour;

/// These are stored: add variants, and change none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Note {
    /// They may have crossed. With why that is not known, and the fix.
    Doubt(String),
    /// They went between the hosts of the group whose uplinks these are.
    Stayed,
    /// They passed the group's ports that have no agent, and agents elsewhere claim `OfAgentless` of them.
    WithoutAgents,
    OfAgentless,
    /// This port of the group is busy, is in no link, and has an LLDP neighbour that is not known.
    Stranger(String),
    /// They took another path than usual, of which this link is a part or was one.
    Detour(Detour),
    /// The counter at this other port of a ring shows that much less than the claims on it, or more.
    Short(String),
    Over(String),
    /// The routes or the ports of its ring changed then. The bytes are what the link carries while such news can be late.
    RouteChange,
    /// They may have been lost at the link of that name while routes went round it: after this one, or before it.
    LostAfter(String),
    LostBefore(String),
    /// They were served to this host while its agent was not running. It is empty for all that a record has no room for.
    AgentNotRunning(String),
}
