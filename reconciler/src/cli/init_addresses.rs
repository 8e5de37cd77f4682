//! Where the server that `reconcile init` sets up listens, and how it is reached.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use terminal::BadInput;

/// What is left out keeps its default.
#[derive(Clone, Copy, Default)]
pub struct Place {
    address: Option<IpAddr>,
    port: Option<u16>,
}

impl Place {
    pub fn parse(typed: &str) -> Result<Self, String> {
        let text = typed.trim().replacen("localhost", "127.0.0.1", 1);
        let both = text.parse::<SocketAddr>().ok();
        let address = both.map(|both| both.ip()).or(text.trim_matches(['[', ']']).parse().ok());
        let port = both.map(|both| both.port()).or(text.strip_prefix(':').unwrap_or(&text).parse().ok());
        if port == Some(0) || (address.is_none() && port.is_none()) {
            return Err("write an address of this machine, a port from 1 to 65535, or both, such as 192.0.2.7:8470; \
                        a name goes in --name"
                .into());
        }
        Ok(Self { address, port })
    }
}

pub struct Addresses {
    pub listen: SocketAddr,
    pub agent_listen: SocketAddr,
    /// For the certificate. With none, the server is on loopback without TLS.
    pub names: Vec<String>,
}

impl Addresses {
    pub fn choose(given: &[String], web: Place, agents: Place) -> Result<Self, BadInput> {
        let usual = match given {
            [] => web.address.or(agents.address).unwrap_or(Ipv4Addr::LOCALHOST.into()),
            _ if given.iter().any(|name| name.contains(':')) => Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        };
        let listen = SocketAddr::new(web.address.unwrap_or(usual), web.port.unwrap_or(8470));
        let agent_listen = SocketAddr::new(agents.address.unwrap_or(usual), agents.port.unwrap_or(8471));
        let addresses = [listen.ip(), agent_listen.ip()];
        let is_everywhere = addresses.iter().any(IpAddr::is_unspecified);
        if listen.port() == agent_listen.port() && (is_everywhere || listen.ip() == agent_listen.ip()) {
            let port = listen.port();
            return Err(BadInput(format!(
                "the dashboard and the agents cannot share port {port}; give --listen and --agent-listen one each"
            )));
        } else if is_everywhere && given.is_empty() {
            return Err(BadInput(
                "to listen on every address, add --name with the name by which other machines reach this one".into(),
            ));
        }
        let mut names = given.to_vec();
        if !given.is_empty() || !addresses.iter().all(IpAddr::is_loopback) {
            names.extend(addresses.iter().filter(|address| !address.is_unspecified()).map(IpAddr::to_string));
        }
        Ok(Self { listen, agent_listen, names })
    }

    fn url_of(&self, socket: SocketAddr, is_by_name: bool) -> String {
        match self.names.first() {
            None => format!("http://{socket}"),
            Some(name) if is_by_name && name.contains(':') => format!("https://[{name}]:{}", socket.port()),
            Some(name) if is_by_name => format!("https://{name}:{}", socket.port()),
            Some(_) => format!("https://{socket}"),
        }
    }

    pub fn url(&self) -> String {
        self.url_of(self.listen, !self.listen.ip().is_loopback())
    }

    pub fn agents_url(&self) -> String {
        let address = self.agent_listen.ip();
        let is_the_dashboards = address == self.listen.ip() && !address.is_loopback();
        self.url_of(self.agent_listen, address.is_unspecified() || is_the_dashboards)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(name: &str, web: &str, agents: &str) -> Result<String, String> {
        let place = |text: &str| if text.is_empty() { Ok(Place::default()) } else { Place::parse(text) };
        let names: Vec<String> = name.split_whitespace().map(String::from).collect();
        let all = Addresses::choose(&names, place(web)?, place(agents)?).map_err(|error| error.0)?;
        Ok(format!("{} {} {} {}", all.listen, all.agent_listen, all.url(), all.agents_url()))
    }

    #[test]
    fn an_address_or_a_port_can_be_given_alone_and_one_off_loopback_brings_tls() {
        for (name, web, agents, expected) in [
            ("", "9000", ":9001", "127.0.0.1:9000 127.0.0.1:9001 http://127.0.0.1:9000 http://127.0.0.1:9001"),
            ("", "192.0.2.7", "", "192.0.2.7:8470 192.0.2.7:8471 https://192.0.2.7:8470 https://192.0.2.7:8471"),
            ("", "[::1]:80", "", "[::1]:80 [::1]:8471 http://[::1]:80 http://[::1]:8471"),
            ("r", "localhost:9443", "", "127.0.0.1:9443 0.0.0.0:8471 https://127.0.0.1:9443 https://r:8471"),
            ("r", "", "192.0.2.8", "0.0.0.0:8470 192.0.2.8:8471 https://r:8470 https://192.0.2.8:8471"),
        ] {
            assert_eq!(chosen(name, web, agents).as_deref(), Ok(expected));
        }
        for (web, fix) in [("8471", "one each"), ("0.0.0.0", "add --name"), ("r:80", "goes in --name"), ("0", "1 to")] {
            assert!(chosen("", web, "").unwrap_err().contains(fix), "{web}");
        }
    }
}
