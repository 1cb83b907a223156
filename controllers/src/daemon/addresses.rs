//! The addresses at which other machines can reach a hub.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

/// A hub that listens on all interfaces has the address of each. The host's name follows them, since it
/// stays valid when DHCP hands out new addresses.
pub fn own_addresses(bound: SocketAddr, host_name: &str) -> io::Result<Vec<String>> {
    if !bound.ip().is_unspecified() {
        return Ok(vec![bound.to_string()]);
    }
    let usable = |ip: &IpAddr| !ip.is_loopback() && (ip.is_ipv4() || bound.is_ipv6());
    let interfaces = if_addrs::get_if_addrs()?.into_iter().filter(|interface| !interface.is_link_local());
    let ips = interfaces.map(|interface| interface.ip()).filter(usable);
    let mut addresses: Vec<_> = ips.map(|ip| SocketAddr::new(ip, bound.port()).to_string()).collect();
    // "localhost" is only for a machine with no network: it would lead another replica back to itself.
    let host = if addresses.is_empty() { "localhost" } else { host_name };
    addresses.push(format!("{host}:{}", bound.port()));
    Ok(addresses)
}
