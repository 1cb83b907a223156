//! A web server on loopback with a fixed set of answers.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

pub enum Page {
    File(Vec<u8>),
    Redirect(String),
}

/// Serves until the test process ends. Returns the server's `ip:port`.
pub fn serve(pages: BTreeMap<String, Page>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&socket).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
            let (status, body) = match head.first().and_then(|line| pages.get(line.split(' ').nth(1)?)) {
                Some(Page::File(body)) => ("200 OK".into(), &body[..]),
                Some(Page::Redirect(to)) => (format!("302 Found\r\nLocation: {to}"), &[][..]),
                None => ("404 Not Found".into(), &[][..]),
            };
            let head =
                format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            socket.write_all(&[head.as_bytes(), body].concat()).ok();
        }
    });
    address
}

/// Returns the status and the body, or `None` if nothing answers.
pub fn request(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: impl AsRef<[u8]>,
) -> Option<(u16, String)> {
    let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let request = ureq::http::Request::builder().method(method).uri(url);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let mut response = agent.run(request.body(body.as_ref()).unwrap()).ok()?;
    Some((response.status().as_u16(), response.body_mut().with_config().read_to_string().unwrap()))
}

/// A port below the kernel's own range, so that it stays free. So does the one 10,000 lower.
pub fn free_port() -> u16 {
    let is_free = |port: u16| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(12_000..20_000))
        .find(|port| is_free(*port) && is_free(port - 10_000))
        .unwrap()
}
