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
