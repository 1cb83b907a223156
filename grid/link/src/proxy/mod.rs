//! Which proxy a connection goes through. The rules are those that kubectl has from Go's standard library.
//!
//! The matchers of kube, hyper and ureq each differ from those rules, and from each other.

mod tunnel;

use std::{env, fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use percent_encoding::percent_decode_str;
pub use tunnel::Proxied;
use ureq::http::Uri;

#[derive(Debug, thiserror::Error)]
#[error(
    "the proxy in HTTPS_PROXY, HTTP_PROXY or proxy-url is unusable: write http://HOST:PORT, or https:// or socks5:// in its place, and put \
     USER:PASSWORD@ before the host with special characters percent-encoded"
)]
pub struct BadProxy;

/// The values of `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. Each may be empty.
#[derive(Clone, Default)]
pub struct Proxies {
    pub https: String,
    pub http: String,
    pub exceptions: String,
}

impl Proxies {
    pub fn from_environment() -> Self {
        let read = |name: &str| {
            let values = [name, &name.to_lowercase()].map(env::var);
            values.into_iter().flatten().find(|value| !value.is_empty()).unwrap_or_default()
        };
        Self { https: read("HTTPS_PROXY"), http: read("HTTP_PROXY"), exceptions: read("NO_PROXY") }
    }

    /// `None` if `target` is dialled directly. A target with no scheme counts as https.
    pub fn choose(&self, target: &Uri) -> Result<Option<Proxy>, BadProxy> {
        let (proxy, usual_port) =
            if target.scheme_str() == Some("http") { (&self.http, 80) } else { (&self.https, 443) };
        let (host, port) = (bare_host(target).to_ascii_lowercase(), target.port_u16().unwrap_or(usual_port));
        let ip = host.parse().ok().map(|ip: IpAddr| ip.to_canonical());
        let is_direct = proxy.trim().is_empty()
            || host == "localhost"
            || ip.is_some_and(|ip| ip.is_loopback())
            || self.exceptions.to_ascii_lowercase().split(',').any(|it| excepts(it.trim(), &host, ip, port));
        if is_direct { Ok(None) } else { proxy.trim().parse().map(Some) }
    }
}

/// Whether one entry of `NO_PROXY` covers a host, which is `ip` if it is an address.
fn excepts(entry: &str, host: &str, ip: Option<IpAddr>, port: u16) -> bool {
    if let Ok(network) = entry.parse().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
        return ip.is_some_and(|ip| network.contains(&ip));
    }
    let name = match entry.rsplit_once(':').filter(|_| !entry.ends_with(']')) {
        Some((name, only)) if only.parse() == Ok(port) => name,
        Some(_) => return false,
        None => entry,
    };
    let is_below = |domain: &str| host.strip_suffix(domain).is_some_and(|rest| rest.ends_with('.'));
    match (ip, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
        _ if name == "*" => true,
        (Some(ip), _) => name.trim_matches(['[', ']']).parse() == Ok(ip),
        (None, Some(domain)) => is_below(domain),
        (None, None) => !name.is_empty() && (host == name || is_below(name)),
    }
}

fn bare_host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Http,
    Https,
    Socks5,
}

/// A proxy's address. It is displayed without its credentials.
#[derive(Clone)]
pub struct Proxy {
    protocol: Protocol,
    /// With a scheme and a port.
    uri: Uri,
}

impl FromStr for Proxy {
    type Err = BadProxy;

    fn from_str(text: &str) -> Result<Self, BadProxy> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        // Under `socks5h` the proxy looks names up, which Go has it do under `socks5` too.
        let (protocol, scheme, usual_port) = match &*scheme.to_ascii_lowercase() {
            "http" => (Protocol::Http, "http", 80),
            "https" => (Protocol::Https, "https", 443),
            "socks5" | "socks5h" => (Protocol::Socks5, "socks5h", 1080),
            _ => return Err(BadProxy),
        };
        let (user, address) = match rest.trim_end_matches('/').rsplit_once('@') {
            Some((user, address)) => (format!("{}@", user.replace('@', "%40")), address),
            None => (String::new(), rest.trim_end_matches('/')),
        };
        let has_port = !address.ends_with(']') && address.contains(':');
        let port = if has_port { String::new() } else { format!(":{usual_port}") };
        let uri: Uri = format!("{scheme}://{user}{address}{port}").parse().map_err(|_| BadProxy)?;
        let is_whole =
            uri.port().is_some() && uri.path() == "/" && uri.query().is_none() && !text.contains('#');
        if is_whole && !bare_host(&uri).is_empty() { Ok(Self { protocol, uri }) } else { Err(BadProxy) }
    }
}

impl Proxy {
    /// For libraries that dial the proxy themselves. It holds the credentials.
    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    fn credentials(&self) -> Option<[String; 2]> {
        let (both, _) = self.uri.authority()?.as_str().rsplit_once('@')?;
        let (user, password) = both.split_once(':').unwrap_or((both, ""));
        Some([user, password].map(|text| percent_decode_str(text).decode_utf8_lossy().into()))
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.uri.host().unwrap_or_default(), self.uri.port_u16().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exceptions_follow_gos_rules() {
        for (exceptions, direct, proxied) in [
            ("", "localhost:1 127.0.0.2:1 [::1]:1 https://LOCALHOST", "hub:1 10.0.0.1:1"),
            ("a.test, ,B.test,", "a.test:1 x.y.a.test:1 b.test:1", "xa.test:1 test:1"),
            (".a.test,*.b.test", "x.a.test:1 x.b.test:1", "a.test:1 b.test:1"),
            ("a.test:443,10.0.0.1:7", "https://a.test x.a.test:443 10.0.0.1:7", "a.test:1 10.0.0.1:8"),
            ("10.0.0.0/8,fd00::/8,0.1", "10.2.3.4:1 [fd00::1]:1", "11.0.0.1:1 [fe00::1]:1"),
            ("fd00::1,[fd00::2]:7", "[fd00::1]:1 [fd00::2]:7", "[fd00::2]:8"),
            ("*", "hub:1 10.0.0.1:1", ""),
        ] {
            let proxies =
                Proxies { https: "proxy:3128".into(), http: String::new(), exceptions: exceptions.into() };
            let is_direct = |target: &str| proxies.choose(&target.parse().unwrap()).unwrap().is_none();
            assert!(direct.split_whitespace().all(is_direct), "{exceptions}");
            assert!(!proxied.split_whitespace().any(is_direct), "{exceptions}");
            assert!(is_direct("http://plain.test"));
        }
    }

    #[test]
    fn addresses_are_read_as_people_type_them_and_shown_without_the_password() {
        for (typed, meant) in [
            ("proxy:3128", "http://proxy:3128/"),
            ("HTTP://proxy/", "http://proxy:80/"),
            ("socks5://[fd00::1]", "socks5h://[fd00::1]:1080/"),
            ("ann@corp:p%2Fw@proxy:1", "http://ann%40corp:p%2Fw@proxy:1/"),
        ] {
            assert_eq!(typed.parse::<Proxy>().unwrap().uri.to_string(), meant);
        }
        let proxy: Proxy = "ann@corp:p%2Fw@proxy:1".parse().unwrap();
        assert_eq!(
            (proxy.credentials().unwrap(), &*proxy.to_string()),
            (["ann@corp".into(), "p/w".into()], "proxy:1")
        );
        for bad in
            ["ftp://proxy", "proxy:port", "http://", "http://proxy/wpad.dat", "a:1/b@proxy", "a:1#b@proxy"]
        {
            assert!(bad.parse::<Proxy>().is_err(), "{bad}");
        }
    }
}
